"""Checks on what rankers are given: cases, candidates and targets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.limits import MAX_CANDIDATES, MAX_SOURCES, MAX_TEXT_CHARACTERS


class RankingKeys(NamedTuple):
    """What a tool calls its task and its candidates."""

    task: str
    candidates: str

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.task, self.candidates, "evidence", "conversation_context")


#: What a training record may have besides its inputs. A tool that is given one ignores these.
RECORD_KEYS = ("target", "source", "group", "weight", "id")
HYPOTHESES = RankingKeys("question", "hypotheses")
PLANS = RankingKeys("goal", "plans")


@dataclass(slots=True)
class Case:
    """Checked copies of one call's inputs."""

    task: str
    evidence: list[Json]
    candidates: list[Json]  # empty if the inputs name none
    dialogue: list[Json]

    @property
    def candidate_ids(self) -> list[str]:
        return [candidate["id"] for candidate in self.candidates]


class Target(NamedTuple):
    """Probabilities or outcomes, for the candidates that have one."""

    indices: list[int]
    values: list[float]


def checked_case(inputs: object, keys: RankingKeys, *, needs_candidates: bool = True) -> Case:
    given = inputs if type(inputs) is dict else checks.fields(inputs, "the input")
    _refuse_unknown_keys(given, keys)
    if keys.task not in given or (needs_candidates and keys.candidates not in given):
        checks.fields(given, "the input", keys)
    return Case(
        checks.text(given[keys.task], keys.task),
        checked_evidence(given["evidence"]) if "evidence" in given else [],
        checked_candidates(given[keys.candidates], keys.candidates)
        if keys.candidates in given
        else [],
        checked_dialogue(given["conversation_context"]) if "conversation_context" in given else [],
    )


def _refuse_unknown_keys(given: Json, keys: RankingKeys) -> None:
    # Ignoring a misspelt `evidences` would rank without the evidence and say nothing.
    valid = keys.inputs
    if unknown := [key for key in given if key not in valid and key not in RECORD_KEYS]:
        raise checks.unknown_names("input fields", unknown, valid)


def checked_evidence(value: object) -> list[Json]:
    return _named_texts(checks.items(value, "evidence", 0, MAX_SOURCES), "evidence", "source_id")


def checked_candidates(value: object, field: str, maximum: int = MAX_CANDIDATES) -> list[Json]:
    return _named_texts(checks.items(value, field, 1, maximum), field, "id")


def _named_texts(entries: list[Any], field: str, id_key: str) -> list[Json]:
    if _are_simple(entries, id_key):
        return list(map(dict.copy, entries))
    copies, seen = [], set()
    for index, entry in enumerate(entries):
        where = f"{field}[{index}]"
        copy = checks.plain(checks.fields(entry, where, (id_key, "text")), where)
        checks.identifier(copy[id_key], f"{where}.{id_key}")
        checks.text(copy["text"], f"{where}.text")
        if copy[id_key] in seen:
            raise InputError(f"{where}.{id_key} repeats {copy[id_key]!r:.60}")
        seen.add(copy[id_key])
        copies.append(copy)
    return copies


def _are_simple(entries: list[Any], id_key: str) -> bool:
    """The usual, faultless entries, which need no deep copy and no names for errors."""
    names = set()
    for entry in entries:
        if type(entry) is not dict or len(entry) != 2:
            return False
        name, text = entry.get(id_key), entry.get("text")
        if type(name) is not str or type(text) is not str or not name:
            return False
        if not (name.isascii() or checks.is_encodable(name)):
            return False
        if not text or len(text) > MAX_TEXT_CHARACTERS or text.isspace():
            return False
        if not (text.isascii() or checks.is_encodable(text)):
            return False
        names.add(name)
    return len(names) == len(entries)


def checked_dialogue(value: object) -> list[Json]:
    turns = []
    for index, entry in enumerate(checks.items(value, "conversation_context", 0, MAX_SOURCES)):
        where = f"conversation_context[{index}]"
        turn = checks.fields(entry, where, ("role", "text"), optional=())
        checks.choice(turn["role"], f"{where}.role", ("user", "assistant"))
        checks.text(turn["text"], f"{where}.text")
        turns.append(turn)
    return turns


def candidate_index(target: object, ids: Sequence[str], field: str = "target") -> int:
    """The candidate that an id or an index names."""
    if not isinstance(target, str):
        return checks.integer(target, f"{field} (an id or an index)", 0, len(ids) - 1)
    if target not in ids:
        raise InputError(f"{field} {target!r:.60} is not among the candidate ids {ids!r:.200}")
    return ids.index(target)


def feedback_target(target: Any, ids: Sequence[str]) -> Target:
    """From an id, an index or a distribution."""
    if not _is_vector(target):
        return Target([candidate_index(target, ids)], [1.0])
    shares = [
        checks.number(share, f"target[{index}]", minimum=0)
        for index, share in enumerate(_one_each(target, ids))
    ]
    if abs((total := math.fsum(shares)) - 1) > 2e-5:
        raise InputError(f"target is a distribution, so it must sum to 1, not {total:g}")
    indices = [index for index, share in enumerate(shares) if share]
    return Target(indices, [shares[index] for index in indices])


def outcome_target(target: Any, ids: Sequence[str], *, complete: bool = False) -> Target:
    """From one observation, or one outcome a plan. Unless `complete`, None is unobserved."""
    if isinstance(target, Mapping):
        observed = checks.fields(target, "target", ("candidate_id", "outcome"), optional=())
        name = checks.identifier(observed["candidate_id"], "target.candidate_id")
        index = candidate_index(name, ids, "target.candidate_id")
        return Target([index], [_outcome(observed["outcome"], "target.outcome")])
    if not _is_vector(target):
        raise checks.refusal("target", "{candidate_id, outcome} or one outcome a plan", target)
    outcomes = _one_each(target, ids)
    indices = [i for i, outcome in enumerate(outcomes) if complete or outcome is not None]
    return Target(indices, [_outcome(outcomes[i], f"target[{i}]") for i in indices])


def _outcome(value: object, field: str) -> float:
    return checks.number(value, field, -1e30, 1e30)  # scores are float32


def _is_vector(value: object) -> bool:
    return bool(getattr(value, "ndim", 0)) or (
        isinstance(value, Sequence) and not isinstance(value, str)
    )


def _one_each(target: object, ids: Sequence[str]) -> list[Any]:
    values = checks.items(target, "target")
    if len(values) != len(ids):
        raise InputError(f"target has {len(values)} numbers for {len(ids)} candidates")
    return values
