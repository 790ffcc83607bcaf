"""An evaluation record as one table, for the terminal, the card and the report."""

from collections.abc import Iterator
from typing import NamedTuple

from tensorcode.checks import Json


class ResultsTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def results_table(record: Json, *, all_intervals: bool = True) -> ResultsTable:
    """Without `all_intervals`, only the main metric has its interval."""
    split = record["compared_on"]
    names = sorted(record["metrics"][split], key=lambda name: name != record["main_metric"])
    titles = {"metrics": "model, {}", "baselines": "baseline: {}", "ablations": "ablation: {}"}
    rows = []
    for section, title in titles.items():
        for row, values in record[section].items():
            cells = [title.format(row)]
            for name in names:
                cell = f"{values[name]:.4g}" if name in values else ""
                if cell and (all_intervals or name == record["main_metric"]):
                    low, high = record["intervals"][section][row][name]
                    cell += f" [{low:.3g}, {high:.3g}]"
                cells.append(cell)
            rows.append(cells)
    return ResultsTable(["", *names], rows)


def table_caption(record: Json) -> str:
    split = record["compared_on"]
    return (
        f"Brackets hold 95% intervals. Baselines and ablations are on the {split} split "
        f"({record['data'][split]['rows']:,} rows)."
    ) + "".join(f" {sentence}" for sentence in _how_it_was_validated(record))


def _how_it_was_validated(record: Json) -> Iterator[str]:
    validation, metric = record["data"].get("val", {}), record["main_metric"]
    if validation.get("cross_validated"):
        yield (
            "The model was fitted on all training rows, so its val figures are those of "
            "cross-validation: each row was judged by a model that was fitted without it."
        )
    if validation.get("learnt_afterwards"):
        yield "The val figures were taken during training, before their rows were learnt too."
    if folds := record.get("folds"):
        found = folds["metrics"][metric]
        yield (
            f"Over {folds['count']} folds, {metric} is {found['mean']:.4g} with a standard "
            f"deviation of {found['std']:.2g}."
        )
    for split, change in record.get("against_start", {}).items():
        yield (
            f"Against init_from on {split}: {change['verdict']}; {change['fixed']:,} rows got "
            f"better and {change['broken']:,} worse."
        )


def print_table(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def print_results(record: Json) -> None:
    print_table(*results_table(record, all_intervals=False))
    print(table_caption(record))
    for warning in record["warnings"]:
        print(f"Note: {warning}")
