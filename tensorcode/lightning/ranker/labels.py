"""Turning the labels of a table into hypotheses that the encoder can tell apart."""

from collections.abc import Sequence

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.tools.ranker import Ranker


def label_text(label: str, *, has_foundation: bool) -> str:
    """A foundation knows words. A vocabulary learns `card_lost` best as a word of its own."""
    return (label.replace("_", " ").strip() or label) if has_foundation else label


def hypotheses_for(labels: Sequence[str], tool: Ranker) -> list[Json]:
    """The tool's labels and the new ones. Texts that would encode alike are marked with stars."""
    hypotheses, has_foundation = tool.labels, tool.rank.foundation is not None

    def signature(text: str) -> tuple[tuple[int, float], ...]:
        ids = tool.tokenize([text])[0].ids
        if has_foundation:
            return tuple((id_, 1) for id_ in ids)
        return tuple((id_, ids.count(id_) / len(ids)) for id_ in sorted(set(ids)))

    taken = {signature(hypothesis["text"]) for hypothesis in hypotheses}
    known = {hypothesis["id"] for hypothesis in hypotheses}
    for label in (label for label in labels if label not in known):
        text = label_text(label, has_foundation=has_foundation)
        variants = (f"{'* ' * stars}{text}" for stars in range(tool.token_limit // 2))
        distinct = next((variant for variant in variants if signature(variant) not in taken), None)
        if distinct is None:
            raise InputError(
                f"the model reads the label {label!r:.60} as it reads others; rename it"
            )
        taken.add(signature(distinct))
        hypotheses.append({"id": label, "text": distinct})
    if len(hypotheses) < 2:
        raise InputError(
            f"every training row has the label {hypotheses[0]['id']!r:.60}; at least two are "
            "needed. If another column holds the labels, name it: data.columns.target=COLUMN"
        )
    return hypotheses
