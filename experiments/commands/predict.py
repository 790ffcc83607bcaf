"""`tensorcode predict`: one result for each row, in step with the input, streamed."""

import heapq
import sys
from collections.abc import Iterator, Sequence
from itertools import islice

from omegaconf import DictConfig

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.contract import Example, Unreadable

from ..configuration.settings import PredictSettings
from ..run.data import data_for
from .artifact_loading import open_artifact
from .documents import open_documents
from .output_files import checked_output, is_table, write_rows

_CUT = "were cut at the token limit"
_SHORTENED = "have sources that were shortened to fit; see their source_truncation"
_UNKNOWN = "are mostly tokens that the model does not know; see their unknown_token_share"
_BLANK = "are blank, and have an `error` in place of a result"
_LISTED_LABELS = 5
_LISTED_FAULTS = 10


def run(config: DictConfig) -> None:
    settings = PredictSettings.of(config)
    predictions = Predictions(settings)
    output = checked_output(settings.output, predictions.inputs)
    write_rows(output, predictions.rows(with_texts=is_table(output)))
    count = predictions.count
    lines = predictions.inputs.summary()
    lines.append(f"{count:,} predictions written to {output or 'standard output'}")
    lines += [f"Note: {n:,} of {count:,} records {k}." for k, n in predictions.found.items() if n]
    if predictions.fault_count and settings.data.get("skip_bad_rows"):
        lines.append(f"Note: {predictions.faults_in_words()}")
    print(*lines, sep="\n", file=sys.stderr)
    if predictions.fault_count and not settings.data.get("skip_bad_rows"):
        raise InputError(
            f"{predictions.faults_in_words()}\nAll other rows have their results. "
            "With data.skip_bad_rows=true, this is only a note."
        )


class Predictions:
    def __init__(self, settings: PredictSettings) -> None:
        self.settings = settings
        _, self.tool, self.module_class = open_artifact(settings)
        open_documents(self.tool, settings.plain.get("documents"))
        self.inputs = data_for(settings, self.tool.extras).inputs(settings.input)
        self.count = self.fault_count = 0
        self.found = dict.fromkeys((_BLANK, _CUT, _SHORTENED, _UNKNOWN), 0)
        self._faults: list[str] = []

    def rows(self, *, with_texts: bool = False) -> Iterator[Json]:
        items = iter(self.inputs)
        while chunk := list(islice(items, self.settings.batch_size)):
            results = iter(self._results([one for one in chunk if not isinstance(one, Unreadable)]))
            for item in chunk:
                row: Json = {} if item.id is None else {"id": item.id}
                if isinstance(item, Unreadable):
                    row["error"] = item.error
                else:
                    texts = item.inputs.items() if with_texts else ()
                    row |= {name: text for name, text in texts if isinstance(text, str)}
                    row |= self._shortened(next(results), item)
                self._tally(row, isinstance(item, Unreadable) and item.is_blank)
                yield row
        if self.fault_count and self.fault_count + self.found[_BLANK] == self.count:
            raise InputError("\n  ".join(["no row can be scored:", *self._faults]))

    def _results(self, records: Sequence[Example]) -> list[Json]:
        """A batch that is refused is halved until the rows at fault stand alone."""
        try:
            return self.module_class.predict_records(self.tool, records) if records else []
        except InputError as error:
            if half := len(records) // 2:
                return self._results(records[:half]) + self._results(records[half:])
            place = records[0].place
            return [{"error": str(error) if place in str(error) else f"{place}: {error}"}]

    def _shortened(self, result: Json, record: Example) -> Json:
        """The best candidates first. Without `top_k`, those that a row brings stay as given."""
        candidates = result.get("candidates")
        if not (candidates and "predicted_score" in candidates[0]):
            return result
        are_labels = record.inputs.keys().isdisjoint(("hypotheses", "plans", "candidates"))
        count = self.settings.top_k or (_LISTED_LABELS if are_labels and self._has_labels else 0)
        if count:
            result["candidates"] = heapq.nlargest(count, candidates, lambda c: c["predicted_score"])
        return result

    @property
    def _has_labels(self) -> bool:
        return "labels" in self.tool.extras

    def _tally(self, row: Json, is_blank: bool) -> None:
        self.count += 1
        self.found[_BLANK] += is_blank
        self.found[_CUT] += bool(row.get("input_truncated", row.get("truncated")))
        self.found[_SHORTENED] += bool(row.get("source_truncation"))
        self.found[_UNKNOWN] += row.get("unknown_token_share", 0) > 0.5
        if "error" in row and not is_blank:
            self.fault_count += 1
            self._faults += [row["error"]] * (len(self._faults) < _LISTED_FAULTS)

    def faults_in_words(self) -> str:
        heading = f"{self.fault_count:,} of {self.count:,} rows have an `error` and no result:"
        return "\n  ".join([heading, *self._faults])
