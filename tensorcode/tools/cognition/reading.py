"""Putting a question to each source by itself, and checking what each one answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

from tensorcode.checks import Json
from tensorcode.errors import DialogueError
from tensorcode.networks.batches import Ragged
from tensorcode.text.claims import is_statement, statement
from tensorcode.text.cues import asks_yes_or_no
from tensorcode.text.prompts import UNANSWERABLE, largest
from tensorcode.text.quotes import occurrences, stems, terms
from tensorcode.text.sentences import LONGEST, Span, sentences
from tensorcode.tools.cognition.embedding import Embedder
from tensorcode.tools.cognition.policy import MAJORITY
from tensorcode.tools.cognition.reasoner import Reasoner
from tensorcode.tools.cognition.records import Evidence
from tensorcode.tools.cognition.relevance import excerpts
from tensorcode.tools.part_config import owned
from tensorcode.tools.proposer import ProposalPrompt
from tensorcode.tools.verifier import Pair

_PLACES = 2  # in a source, at which an answer is checked
_CONTEXT = 3  # sentences, up to the cited one, that a doubted quote is confirmed on
_NOWHERE = Span(0, 0)


@dataclass(eq=False)
class Reading:
    """What one source says to one question."""

    question: str
    record: Evidence
    prompt: ProposalPrompt
    shown: int  # characters of the source that are in the prompt
    answer: str | None = None
    likelihood: float = 0.0
    quoted: bool = False  # the answer is in the source's words, and is no near miss
    span: Span = _NOWHERE  # the sentences that the answer rests on
    check: Json | None = None  # the verifier's, of those sentences

    @property
    def claim(self) -> str:
        return statement(self.question, self.answer or "")

    @property
    def cited(self) -> str:
        return self.span.of(self.record.text)


def prepared(tool: Reasoner, question: str, record: Evidence, dialogue: str = "") -> Reading:
    """A reading that is yet to be made. A source that is too long keeps its closest sentences."""
    generator, wording = owned(tool.generator, "generator"), tool.wording
    key = "yes_or_no" if asks_yes_or_no(question) else "reading"
    values = {"task": question, "dialogue": dialogue, "claim": statement(question, "yes")}

    def prompt(text: str) -> ProposalPrompt:
        evidence = wording.evidence([{"source_id": record.source_id, "text": text}])
        worded = wording.render(key, evidence=evidence, **values)
        (tokens,) = generator.tokenizer.encode([worded], generator.limit("max_input_tokens"))
        return ProposalPrompt(worded, tokens, text != record.text)

    def fits(text: str) -> bool:
        return not prompt(text).tokens.cut

    if not (whole := prompt(record.text)).tokens.cut:
        return Reading(question, record, whole, len(record.text))
    if dialogue and not fits(record.text[:LONGEST]):
        raise DialogueError("with conversation_context, the generator's prompt is too long")
    (part,) = excerpts(Embedder(tool), [record.as_source()], question, lambda p: fits(p[0]["text"]))
    text = part["text"][: largest(len(part["text"]), lambda size: fits(part["text"][:size]))]
    return Reading(question, record, prompt(text), len(text))


def read(tool: Reasoner, readings: Sequence[Reading]) -> None:
    """Fill in what each source answers, and the check of that answer."""
    asked = [reading for reading in readings if reading.shown]
    replies = ask(tool, [reading.prompt.text for reading in asked])
    for reading, (text, likelihood) in zip(asked, replies, strict=True):
        reading.answer, reading.likelihood = _answer(reading.question, text), likelihood
    answering = [reading for reading in asked if reading.answer]
    places = list(map(_places, answering))
    pairs = [
        [(span.of(reading.record.text), reading.claim) for span in spans]
        for reading, spans in zip(answering, places, strict=True)
    ]
    found = check(tool, list(chain(*pairs)))
    for reading, spans, own in zip(answering, places, pairs, strict=True):
        checked = [(span, found[pair]) for span, pair in zip(spans, own, strict=True)]
        if checked:
            reading.span, reading.check = _deciding(checked)
    _confirm(tool, [r for r in answering if r.quoted and r.check and not _supports(r.check)])


def _confirm(tool: Reasoner, doubted: Sequence[Reading]) -> None:
    """A reader also quotes a near miss, such as a shop's founder for its landlord.

    Where the verifier finds no support, a quote counts only if the reader affirms its claim.
    """
    prompts = []
    for reading in doubted:
        text, end = reading.record.text, reading.span.end
        start = [span.start for span in sentences(text) if span.start < end][-_CONTEXT:][0]
        source = {"source_id": reading.record.source_id, "text": text[start:end]}
        values = {"task": reading.question, "claim": reading.claim, "dialogue": ""}
        prompts.append(
            tool.wording.render("yes_or_no", evidence=tool.wording.evidence([source]), **values)
        )
    for reading, (reply, _) in zip(doubted, ask(tool, prompts), strict=True):
        reading.quoted = terms(reply)[:1] == ["yes"]


def _supports(checked: Json) -> bool:
    return bool(checked["distribution"]["support"] > MAJORITY)


def ask(tool: Reasoner, prompts: Sequence[str]) -> list[tuple[str, float]]:
    """The generator's reply to each prompt, and its probability."""
    generator, distinct = owned(tool.generator, "generator"), list(dict.fromkeys(prompts))
    if not distinct:
        return []
    tokens = generator.tokenizer.encode(distinct, generator.limit("max_input_tokens"))
    replies = dict(zip(distinct, generator.likely_beams(Ragged.of_ids(tokens), 1), strict=True))
    return [(text.strip(), share) for ((text, share),) in map(replies.__getitem__, prompts)]


def check(tool: Reasoner, pairs: Sequence[Pair]) -> dict[Pair, Json]:
    verifier, distinct = owned(tool.verifier, "verifier"), list(dict.fromkeys(pairs))
    found = verifier.checks_of(verifier.tokenize(distinct)) if distinct else []
    return dict(zip(distinct, found, strict=True))


def _answer(question: str, reply: str) -> str | None:
    words = terms(reply)
    if asks_yes_or_no(question):
        return words[0] if words[:1] in (["yes"], ["no"]) else None
    return reply if reply and UNANSWERABLE not in words else None


def _places(reading: Reading) -> list[Span]:
    """Where to check the answer: each likely sentence alone, and with the one before it."""
    text, answer, spans = reading.record.text, reading.answer or "", sentences(reading.record.text)
    quotes = [] if asks_yes_or_no(reading.question) else occurrences(answer, text)
    runs = [
        [n for n, span in enumerate(spans) if span.start < quote.end and quote.start < span.end]
        for quote in quotes
    ]
    touched = [spans[n].of(text) for n in runs[0]] if runs else []
    copies = any(_is_sentence(own) and occurrences(own, answer) for own in touched)
    if copies and (len(touched) > 1 or not is_statement(reading.question, answer)):
        return []  # a text supports itself, whatever was asked
    reading.quoted = bool(runs) and not copies and not stems(answer) <= stems(reading.question)
    wanted = stems(reading.claim)
    ranked = sorted(
        dict.fromkeys([(run[0], run[-1]) for run in runs] or [(n, n) for n in range(len(spans))]),
        key=lambda run: -len(wanted & stems(text[spans[run[0]].start : spans[run[1]].end])),
    )
    return [
        Span(spans[start].start, spans[last].end)
        for first, last in ranked[:_PLACES]
        for start in dict.fromkeys((first, max(first - 1, 0)))
    ]


def _is_sentence(line: str) -> bool:
    """A name or an item of a list may be an answer as a whole."""
    return len(terms(line)) > (2 if line.endswith((".", "!", "?")) else 6)


def _deciding(checked: list[tuple[Span, Json]]) -> tuple[Span, Json]:
    """The place that supports the answer best, or else the likeliest, read the kinder way."""

    def score(label: str) -> Callable[[tuple[Span, Json]], float]:
        return lambda place: round(place[1]["distribution"][label], 1)  # a tie keeps the shorter

    checked = [place for place in checked if not place[1]["input_truncated"]] or checked
    best = max(checked, key=score("support"))
    return best if _supports(best[1]) else min(checked[:2], key=score("contradiction"))


def citation(record: Evidence, span: Span | None = None) -> Json:
    span = span or Span(0, len(record.text))
    place = {"evidence_id": record.id, "source_id": record.source_id}
    return place | {"text": span.of(record.text), **span._asdict()}
