"""What the wording of an English question or sentence shows. Other languages show no cue."""

import re

_PRESENT = "is|are|am|do|does|has|have|can|could|will|would|should|must|may"
_PAST = "was|were|did|had"
_PRONOUN = "he|she|it|they|his|her|its|their|him|them|this|that|these|those"
_YES_OR_NO = re.compile(rf"\s*(?:{_PRESENT}|{_PAST})\b(?!.* or (?!not\b))", re.I | re.S)
_TENSE = re.compile(rf"\b(?:({_PRESENT})|{_PAST}|\w{{2,}}[^\We]ed)\b", re.I)
_OPENS_WITH_PRONOUN = re.compile(rf"\W*(?:{_PRONOUN})\b", re.I)
_SUBJECT = r"(?:he|she|it|they|(?:this|that) (?:is|was|has))\b"
_OPENS_WITH_SUBJECT = re.compile(rf"\W*{_SUBJECT}", re.I)
_POINTS_BACK = re.compile(
    rf"^\W*(?:{_SUBJECT}|\w+ that\b|(?:\w+\W+){{1,4}}(?:he|she|him|it)\b)|since then|from now on",
    re.I,
)
_RETRACTS = re.compile(
    r"\b(?:correction|mistake|typo|wrong|incorrect|not true|sorry|(?:scra(?:p|tch)|ignore) th)"
    r"|^\W*(?:actually|no,|update|make that|I meant?\b)",
    re.I,
)
_CHANGES = re.compile(
    r"(?<!\ba )\b(?:(?:chang|replac|renam|reschedul|relocat|postpon|cancell?|delay|switch"
    r"|swapp|extend|shorten|rais|lower|reduc|increas|revis|updat|upgrad|revok|overturn"
    r"|transferr|reassign|resign|retir|discontinu|supersed)ed|withdrawn|quit"
    r"|(?:moved|cut)(?: it)? to"
    r"|(?:called|put)(?: it)? off|(?:pushed|put)(?: it)? back|brought(?: it)? forward"
    r"|(?:took|taken) over|stepped down|fell through|no longer|any ?more|instead|after all"
    r"|from now on|since then)\b",
    re.I,
)
# "That" may join two clauses, and "this week" or "is it possible" point to nothing.
_POINTING = re.compile(
    r"\b(?:he|she|they|his|her|its|their|him|them|it(?! (?:take|possible|true)\b))\b"
    r"|\b(?:that|this|those|these|there|then)(?: one)?\W*$|^\s*(?:[Aa]nd|(?:What|How) about)\b"
)
_NAME = re.compile(r"(?<=\s)(?!I\b)[A-Z]")


def asks_yes_or_no(question: str) -> bool:
    return bool(_YES_OR_NO.match(question))


def asks_about_the_past(question: str) -> bool:
    """By its first verb that shows a tense."""
    verb = _TENSE.search(question)
    return bool(verb and not verb[1])


def opens_with_pronoun(sentence: str) -> bool:
    return bool(_OPENS_WITH_PRONOUN.match(sentence))


def opens_with_subject(sentence: str) -> bool:
    """Whether a pronoun alone is its subject, so that it goes on about the same thing."""
    return bool(_OPENS_WITH_SUBJECT.match(sentence))


def points_back(sentence: str) -> bool:
    return bool(_POINTS_BACK.search(sentence))


def retracts(sentence: str) -> bool:
    """Whether it calls something wrong, which may also be something that happened long ago."""
    return bool(_RETRACTS.search(sentence))


def tells_of_change(sentence: str) -> bool:
    return retracts(sentence) or bool(_CHANGES.search(sentence))


def follows_up(question: str) -> bool:
    """Whether it points to something that it has not named."""
    pointer = _POINTING.search(question)
    return bool(pointer and not _NAME.search(question[: pointer.start()]))
