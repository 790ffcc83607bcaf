"""A history of ranking calls that shows when the choice changes."""

import copy
import threading
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol, Self

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike, blaming, fingerprint, read_json, write_json
from tensorcode.tools.ranking_inputs import Case, RankingKeys, checked_case

VERSION = 1
_ADDED_BY_THE_TOOL = ("predicted_score", "probability", "verifications", "joint_verification")
# These follow from the inputs, so the file stays standard and loading adds them again.
_NOT_IN_THE_FORMAT = ("input_truncated", "truncated", "unknown_token_share")


class RankingTool(Protocol):
    keys: ClassVar[RankingKeys]
    config: Json

    def identity(self) -> str: ...

    def __call__(self, inputs: Any, *, context: object) -> Any: ...

    def coverage(self, case: Case) -> Json: ...


class RankingSession:
    """Each call supplies all of its evidence; only inputs and receipts accumulate."""

    def __init__(self, tool: RankingTool) -> None:
        self.tool = tool
        self._history: list[Json] = []
        self._lock = threading.Lock()

    def __getstate__(self) -> Json:
        return {"tool": self.tool, "_history": self._history}

    def __setstate__(self, state: Json) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @property
    def history(self) -> list[Json]:
        return copy.deepcopy(self._history)

    def __call__(self, inputs: Mapping[str, Any] | str, *, context: object = None) -> Json:
        given = {self.tool.keys.task: inputs} if isinstance(inputs, str) else inputs
        recorded: Json = checks.plain(given, "inputs")
        receipt: Json = self.tool(recorded, context=context)
        if receipt["candidates"]:
            supplied = [_without(one, _ADDED_BY_THE_TOOL) for one in receipt["candidates"]]
            recorded.setdefault(self.tool.keys.candidates, copy.deepcopy(supplied))
        with self._lock:
            receipt |= self._revision(receipt["selected_id"])
            self._history.append({"inputs": recorded, "receipt": copy.deepcopy(receipt)})
        return receipt

    def save(self, path: PathLike) -> None:
        history = [
            entry | {"receipt": _without(entry["receipt"], _NOT_IN_THE_FORMAT)}
            for entry in self._history
        ]
        write_json(path, {"version": VERSION, "identity": _identity(self.tool), "history": history})

    @classmethod
    def load(cls, path: PathLike, tool: RankingTool) -> Self:
        stored, session = read_json(path), cls(tool)
        with blaming(path):
            stored = checks.fields(stored, "the session", ("version", "identity", "history"), ())
            checks.choice(stored["version"], "version", [VERSION])
            if stored["identity"] != _identity(tool):
                raise InputError("the session was saved with another tool or configuration")
            for index, entry in enumerate(checks.items(stored["history"], "history")):
                with blaming(f"history[{index}]"):
                    session._history.append(session._checked_entry(entry))
        return session

    def _revision(self, selected_id: object) -> Json:
        previous = self._history[-1]["receipt"]["selected_id"] if self._history else None
        return {"previous_selected_id": previous, "revised": previous not in (None, selected_id)}

    def _checked_entry(self, value: object) -> Json:
        entry = checks.fields(value, "the entry", ("inputs", "receipt"), ())
        keys, inputs = self.tool.keys, checks.fields(entry["inputs"], "inputs")
        # Sessions of the reference may hold input keys that it ignored.
        known = {key: inputs[key] for key in keys.inputs if key in inputs}
        if known.get(keys.candidates) == []:
            del known[keys.candidates]
        case = checked_case(known, keys, needs_candidates=False)
        receipt = checks.fields(entry["receipt"], "receipt", ("selected_id", "candidates"))
        ranked = [
            checks.fields(candidate, "receipt.candidates", ("id", "text", "predicted_score"))
            for candidate in checks.items(receipt["candidates"], "receipt.candidates")
        ]
        if [(c["id"], c["text"]) for c in ranked] != [
            (c["id"], c["text"]) for c in case.candidates
        ]:
            raise InputError("receipt.candidates disagree with the inputs")
        scores = [checks.number(c["predicted_score"], "predicted_score") for c in ranked]
        selected = ranked[scores.index(max(scores))]["id"] if ranked else None
        expected = {"selected_id": selected, "evidence": case.evidence} | self._revision(selected)
        for key, wanted in expected.items():
            if key not in receipt or receipt[key] != wanted:
                raise InputError(f"receipt.{key} disagrees with the inputs or the previous receipt")
        return entry | {"receipt": receipt | (self.tool.coverage(case) if ranked else {})}


def _without(fields: Json, keys: tuple[str, ...]) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}


def _identity(tool: RankingTool) -> str:
    return fingerprint({"tool": tool.identity(), "config": tool.config}, compact=True)
