"""A question and its short answer as one statement, which is what an NLI model can judge.

The rules are for English and ignore grammar that does not change the meaning. A question in
another language is joined to its answer as it stands.
"""

import re

from tensorcode.text.answer_scores import answer_words

_AUXILIARY = "is|are|was|were|do|does|did|has|have|had|can|could|will|would|should"
_ASKING = re.compile(
    rf"\b(?:how(?: (?!(?:{_AUXILIARY})\b)\w+)?|what|which|whom?|whose|when|where|why)\b", re.I
)
_INVERTED = re.compile(rf"(.*?)\b({_AUXILIARY}) (.+)", re.I | re.S)
_LINKS = {"why": "because", "when": "in", "where": "in", "how": "by"}
_LINKED = re.compile(r"(?:because|to|for|in|on|at|by|after|before|during|with)\b", re.I)
_POLARITY = {"yes": "", "no": "It is not true that "}


def statement(question: str, answer: str) -> str:
    if is_statement(question, answer):
        return answer
    asked, answer = question.strip().rstrip("?"), answer.strip().rstrip(".")
    if answer.lower() in _POLARITY and (inverted := _INVERTED.match(asked)):
        return f"{_POLARITY[answer.lower()]}{inverted[1]}{inverted[3]}."
    if asking := _ASKING.search(asked):
        parts = _filled(asked[: asking.start()], asking[0].lower(), asked[asking.end() :], answer)
        return " ".join(" ".join(parts).split()) + "."
    return f"{question.strip()} {answer}."


def is_statement(question: str, answer: str) -> bool:
    """Whether the answer repeats enough of its question to stand alone."""
    asked, said = set(answer_words(question)), set(answer_words(answer))
    return len(said) > 2 and 2 * len(asked & said) >= len(asked)


def _filled(before: str, word: str, after: str, answer: str) -> list[str]:
    noun, _, others = after.strip().partition(" ")
    if noun.lower() in answer.lower().split():  # "which service", "the billing service"
        after = others
    inverted = _INVERTED.match(after)
    if not inverted or len(before.split()) > 1:
        return [before, answer, after]
    noun, verb, rest = inverted.groups()
    if word in _LINKS:
        return [rest, before.lower(), "" if _LINKED.match(answer) else _LINKS[word], answer, noun]
    if verb.lower().startswith("d"):
        return [rest, before.lower(), answer, noun]
    return [before, answer, noun, verb, rest]
