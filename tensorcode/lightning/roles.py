"""The two parts of a job that do not train: predicting for records, and describing the result."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.contract import Details, Example, Rows
from tensorcode.networks.batches import Array

Tool = TypeVar("Tool")
_DIAGNOSTICS = ("attention", "attention_source_ids", "patch_coordinates", "relations", "workspace")


class Predictor(Generic[Tool]):
    """Works through the tool's public interface, and needs no data and no module."""

    def predict(self, tool: Tool, records: Sequence[Example]) -> list[Json]:
        """What `tensorcode predict` writes."""
        raise NotImplementedError

    def example(self, tool: Tool) -> Json:
        """Made-up inputs of one record, for `tensorcode validate`."""
        raise NotImplementedError

    def reproduces(self, tool: Tool, prediction: Json, row: Mapping[str, Any]) -> bool:
        """Whether a public prediction matches what evaluation found for the same record."""
        return True

    def unbiased_vectors(self, tool: Tool, records: Sequence[Example]) -> Array | None:
        """For `tensorcode review`, from weights that no label has shaped; None to use words."""
        raise InputError("`tensorcode review` needs a classifier: a tool trained on a table")


class Reporter:
    """Words the card, the record and the report."""

    def usage(self) -> str:
        """Python for the card that goes on from `tool = ….from_pretrained(…)`."""
        raise NotImplementedError

    def details(self, rows: Rows, split: str) -> Details:
        return Details()

    def facts(self) -> Json:
        """More for the evaluation record; no training text and no paths."""
        return {}

    def warnings(self) -> list[str]:
        """Sentences that the terminal shows too."""
        return []

    def notes(self) -> list[str]:
        """Sentences for the card's list of limits."""
        return []


def brief(receipts: list[Json]) -> list[Json]:
    """Without the attention maps, which are larger than all the rest."""
    return [{k: v for k, v in receipt.items() if k not in _DIAGNOSTICS} for receipt in receipts]


def all_text(inputs: Json) -> str:
    """A table row's question and evidence."""
    sources = (source["text"] for source in inputs.get("evidence", ()))
    return " ".join([inputs.get("question", ""), *sources])
