"""The batch of a cross ranker: each candidate in one sequence with its context, and nothing cut.

What does not fit the encoder's window is split into overlapping pieces. Every piece of the
context meets every piece of the candidate, and each such sequence is called a reading.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from tensorcode.errors import InputError
from tensorcode.limits import MAX_CROSS_TOKENS
from tensorcode.networks.batches import EXACT, Array, Batch, Padding, Ragged, offsets_of, runs
from tensorcode.networks.packing import pack

# Links are looked for in this many first tokens of a candidate, and of all that a case has.
_LINKED_TOKENS, _LINKED_IN_ALL = 256, 65_536


class _Span(NamedTuple):
    """A run of tokens for each reading, or one that all of them share."""

    start: Array | int
    length: Array | int


class _Windows(NamedTuple):
    """Stretches of tokens, each to be read in windows that overlap by a quarter."""

    start: Array
    length: Array
    size: Array

    @property
    def stride(self) -> Array:
        return np.asarray(self.size - self.size // 4)

    @property
    def pieces(self) -> Array:
        return np.asarray(-(-np.maximum(self.length - self.size, 0) // self.stride) + 1)

    @property
    def tokens_read(self) -> Array:
        return np.asarray(self.length + (self.pieces - 1) * (self.size - self.stride))

    def span(self, stretch: Array, window: Array) -> _Span:
        skipped = window * self.stride[stretch]
        length = np.minimum(self.size[stretch], self.length[stretch] - skipped)
        return _Span(self.start[stretch] + skipped, length)


class _Plan(NamedTuple):
    has_evidence: Array  # by case
    lead: Array  # by case: how many tokens of the task each of its readings repeats
    context: _Windows  # by case: the rest, counted from the start of its context
    candidate: _Windows  # by candidate
    case_of: Array  # by candidate


@dataclass(frozen=True)
class Pairing:
    """How a foundation wants a pair framed. Every text comes with `between` at its end."""

    before: list[int]
    between: list[int]
    after: list[int]
    segments: tuple[int, int]
    room: int  # for ordinary tokens

    def costs(self, contexts: Ragged, candidates: Ragged) -> Array:
        """The tokens that each case takes to read, from the lengths of its texts."""
        return self._checked_costs(self._plan(contexts, candidates))

    def batch(
        self, texts: Ragged, contexts: Ragged, candidates: Ragged, padding: Padding = EXACT
    ) -> Batch:
        """The pack of all readings, from the arguments of `ranking_batch`.

        `row_of` [T] is the row that each token is averaged into: B × N of the contexts, B × C of
        the candidates, and a spare. `candidate_of` [U] does the same for each reading's score.
        """
        candidates = _each(candidates, len(contexts))
        lengths = texts.lengths
        plan = self._plan(*(Ragged(lengths[x.values], x.offsets) for x in (contexts, candidates)))
        self._checked_costs(plan)
        joined, options = texts.take(contexts.values), texts.take(candidates.values)
        joined = Ragged(joined.values, joined.offsets[contexts.offsets])
        # A floor on the width spares CUDA graphs for lengths that cost next to nothing.
        width = padding.coarse(max(joined.lengths.max(), 128 * padding.static))
        context, context_mask = joined.padded(width, fill=-1)
        numbers = Ragged(np.arange(len(options)), candidates.offsets)
        _, candidate_mask = numbers.padded(padding.exact_if_even(candidates.lengths))
        places = np.flatnonzero(candidate_mask.numpy())

        spare = context.numel() + (choices := candidate_mask.numel())
        specials = np.array(self.before + self.after)
        ids = np.concatenate([joined.values, options.values, specials])
        rows = np.concatenate(
            [
                np.flatnonzero(context_mask.numpy()),
                np.repeat(context.numel() + places, options.lengths),
                np.full(len(specials), spare),
            ]
        )
        tokens, segments, owners = self._readings(plan, joined, options)
        packed = pack(Ragged(ids[tokens.values], tokens.offsets), padding, segments)
        return packed | {
            "row_of": _filled(rows[tokens.values], len(packed["ids"]), spare),
            "candidate_of": _filled(places[owners], len(packed["bounds"]) - 1, choices),
            "context_ids": context,
            "context_mask": context_mask,
            "task_length": torch.from_numpy(lengths[contexts.values[contexts.offsets[:-1]]]),
            "candidate_ids": _openings(options, plan, candidate_mask, padding),
            "candidate_mask": candidate_mask,
        }

    def _plan(self, contexts: Ragged, candidates: Ragged) -> _Plan:
        """A side gets what it needs of half the room, and whatever the other side leaves."""
        firsts, closing = contexts.offsets[:-1], len(self.between)
        context = contexts.sums - closing
        own = candidates.values.astype(np.int64) - closing
        longest = np.maximum.reduceat(own, candidates.offsets[:-1])
        for_candidate = np.clip(longest, 1, np.maximum(self.room - context, self.room // 2))
        for_context = self.room - for_candidate
        most = np.where(context <= for_context, context, for_context // 2)
        task, has_evidence = contexts.values[firsts] - closing, contexts.lengths > 1
        lead = np.minimum(task, most)
        rest = lead + closing * (has_evidence & (lead == task))
        case_of = np.repeat(np.arange(len(contexts)), candidates.lengths)
        return _Plan(
            has_evidence,
            lead,
            _Windows(rest, context - rest, np.maximum(for_context - lead, 1)),
            _Windows(np.zeros_like(own), own, for_candidate[case_of]),
            case_of,
        )

    def _checked_costs(self, plan: _Plan) -> Array:
        case, specials = plan.case_of, len(self.before + self.between + self.after)
        context = plan.context.tokens_read + plan.context.pieces * (plan.lead + specials)
        tokens = context[case] * plan.candidate.pieces
        tokens += plan.candidate.tokens_read * plan.context.pieces[case]
        costs = np.bincount(case, tokens).astype(np.int64)
        if costs.max() > MAX_CROSS_TOKENS:
            raise TooMuchToRead(int(costs.argmax()), int(costs.max()))
        return costs

    def _readings(
        self, plan: _Plan, joined: Ragged, options: Ragged
    ) -> tuple[Ragged, Array, Array]:
        """Each reading as places in the contexts, options and specials laid end to end."""
        counts = plan.context.pieces[plan.case_of] * plan.candidate.pieces
        owners = np.repeat(np.arange(len(counts)), counts)
        case, number = plan.case_of[owners], runs(np.zeros_like(counts), offsets_of(counts))
        of_context, of_candidate = np.divmod(number, plan.candidate.pieces[owners])
        context = plan.context.span(case, of_context)
        candidate = plan.candidate.span(owners, of_candidate)
        specials = len(joined.values) + len(options.values)
        context = _Span(joined.offsets[case] + context.start, context.length)
        options_start = len(joined.values) + options.offsets[owners]
        candidate = _Span(options_start + candidate.start, candidate.length)
        # With evidence the pair is a claim (task and candidate) and what may bear it out.
        is_claim = plan.has_evidence[case]
        parts = [
            _Span(specials, len(self.before)),
            _Span(joined.offsets[case], plan.lead[case]),
            _either(is_claim, candidate, context),
            _Span(joined.offsets[case + 1] - len(self.between), len(self.between)),
            _either(is_claim, context, candidate),
            _Span(specials + len(self.before), len(self.after)),
        ]
        table = np.empty((3, len(owners), len(parts)), np.int64)
        for column, span in enumerate(parts):
            table[0, :, column], table[1, :, column] = span
        table[2] = np.repeat(self.segments, (4, 2))
        starts, lengths, segments = table.reshape(3, -1)
        ends = offsets_of(lengths)
        return Ragged(runs(starts, ends), ends[:: len(parts)]), segments.repeat(lengths), owners


class TooMuchToRead(InputError):
    """`case` is an index, until `among` has been given a place for it."""

    def __init__(self, case: int, tokens: int) -> None:
        super().__init__(
            f"reading each candidate with the context takes {tokens:,} tokens, and the limit is "
            f"{MAX_CROSS_TOKENS:,}. Give fewer or shorter texts, or use the standard architecture."
        )
        self.case: Any = case

    def __str__(self) -> str:
        return f"{self.case}: " * isinstance(self.case, str) + super().__str__()


@contextmanager
def among(names: Sequence[int] | Sequence[str]) -> Iterator[None]:
    """Say what the caller calls the cases of the block, should one be refused."""
    try:
        yield
    except TooMuchToRead as error:
        error.case = names[error.case]
        raise


def _either(condition: Array, one: _Span, other: _Span) -> _Span:
    return _Span(*(np.where(condition, a, b) for a, b in zip(one, other, strict=True)))


def _each(candidates: Ragged, cases: int) -> Ragged:
    return candidates if len(candidates) == cases else candidates.take(np.zeros(cases, np.int64))


def _filled(values: Array, size: int, fill: int) -> torch.Tensor:
    return torch.from_numpy(np.concatenate([values, np.full(size - len(values), fill)]))


def _openings(options: Ragged, plan: _Plan, mask: torch.Tensor, padding: Padding) -> torch.Tensor:
    """[B, C, L]: the first ids of each candidate, padded with −1."""
    most = np.minimum(_LINKED_IN_ALL // np.bincount(plan.case_of) + 1, _LINKED_TOKENS)
    ends = offsets_of(np.minimum(plan.candidate.length, most[plan.case_of]))
    openings = Ragged(options.values[runs(options.offsets[:-1], ends)], ends)
    width = padding.coarse(max(openings.lengths.max(), 32))
    ids = np.full((*mask.shape, width), -1)
    ids[mask.numpy()] = openings.padded(width, fill=-1)[0].numpy()
    return torch.from_numpy(ids)
