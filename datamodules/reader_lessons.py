"""What an answered question teaches the generator: to give its answer, and when to decline."""

from typing import NamedTuple

from tensorcode.lightning.generator.prediction import case_of
from tensorcode.text.cues import asks_yes_or_no
from tensorcode.text.prompts import UNANSWERABLE
from tensorcode.text.quotes import occurrences, stems
from tensorcode.text.sentences import sentences
from tensorcode.text.tokenizer import Tokens
from tensorcode.tools.cognition.reading import prepared
from tensorcode.tools.cognition.records import Evidence
from tensorcode.tools.investigator import Investigator

from .record import Record

#: For data that has no other text to offer.
UNRELATED = "The lighthouse keeper painted his boat."
_CANNOT_SAY = "It's impossible to say"  # among the options of the `yes_or_no` prompt


class ReaderLesson(NamedTuple):
    prompt: Tokens
    reply: str
    declined: Tokens  # a prompt whose source lacks the answer; empty if there is none
    refusal: str


def reader_lesson(tool: Investigator, record: Record) -> ReaderLesson:
    """Data without unanswerable questions would teach a reader that every source answers."""
    question, answer, nothing = record.inputs["question"], record.target[0], Tokens([], 0)
    if not (tool.screening and tool.screening.read_apart):
        prompt = tool.proposal_prompt(case_of(tool, record)).tokens
        return ReaderLesson(prompt, answer, nothing, UNANSWERABLE)

    def prompt_for(text: str) -> Tokens:
        return prepared(tool, question, Evidence("source", text, "source")).prompt.tokens

    def closest(texts: list[str]) -> str:
        return max(texts, key=lambda text: len(stems(question) & stems(text)), default=UNRELATED)

    texts = [source["text"] for source in record.inputs["evidence"]]
    telling = prompt_for(closest([text for text in texts if occurrences(answer, text)] or texts))
    refusal = _CANNOT_SAY if asks_yes_or_no(question) else UNANSWERABLE
    if answer == UNANSWERABLE:
        return ReaderLesson(telling, refusal, nothing, refusal)
    parts = [span.of(text) for text in texts for span in sentences(text)]
    silent = [part for part in parts if not any(occurrences(a, part) for a in record.target)]
    # Which sentence an answer rests on is known only if it is quoted.
    declined = prompt_for(closest(silent if len(silent) < len(parts) else []))
    return ReaderLesson(telling, answer, declined, refusal)
