"""How a table is learnt, which is settled when its tool is built."""

import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Literal

from torch import nn

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.classifier import writing
from tensorcode.lightning.contract import Start
from tensorcode.lightning.ranker.data import FeedbackData
from tensorcode.lightning.ranker.labels import hypotheses_for
from tensorcode.lightning.ranker.start import starting_ranker
from tensorcode.limits import MAX_DIMENSIONS
from tensorcode.networks.backbones.foundation import Foundation
from tensorcode.text.vocabulary import words
from tensorcode.tools.confidence import SeveralLabels
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.ranker import Ranker

#: A linear model; one that stays near the tool's own; or a tuned encoder with a vector a label.
Recipe = Literal["linear", "near", "prototypes"]
#: The key in a tool's extras, from `classifier` until the recipe is carried out.
PENDING = "pending_recipe"
# Up to here all rows are fitted. Beyond, a tenth is plenty to judge further training by.
_MOST_POOLED_ROWS = 50_000
_MOST_POOLED_SCORES = 20_000_000
_FEWEST_DIMENSIONS = 128
_GROWN = 2  # a table that has grown by this much has its strengths chosen anew


def classifier(kind: type[Investigator], start: Start, data: FeedbackData) -> Ranker:
    settings = dict(start.model)
    is_wanted = checks.boolean(settings.pop("linear_start", True), "model.linear_start")
    start = replace(start, model=settings)
    earlier = kind.from_pretrained(start.init_from) if start.init_from else None
    is_plain = start.architecture == "standard" and not (start.teacher or data.as_in_0_2)
    is_possible = is_plain and settings.get("warm_start") is not False and data.is_table("train")
    recipe = _recipe(start, data, earlier) if is_wanted and is_possible else None
    rows = sum(data.describe()[split]["rows"] for split in ("train", "val"))
    fits = rows <= _MOST_POOLED_ROWS and rows * len(data.label_counts) <= _MOST_POOLED_SCORES
    tunes = start.freeze_foundation is False or _is_tuned(start, earlier)
    if recipe is None:
        start.refuse_forgetting()
    labels = {*data.label_counts, *(label["id"] for label in (earlier.labels if earlier else ()))}
    is_last_word = not (tunes or start.asks_for_steps) and len(labels) <= _room(start, earlier)
    if recipe == "near" or (recipe and fits and is_last_word):
        if data.may_pool and not data.is_pooled:
            data.pool()
    elif data.is_pooled:
        raise InputError("too few rows have one label to set any aside; give data.val=FILE")

    on_words = not (start.foundation or (earlier and earlier.rank.foundation))
    if recipe and on_words:
        tool = _word_classifier(kind, start, data, earlier)
    else:
        is_new = not (earlier and earlier.has_ranker)
        start = _with_plain_workspace(start) if recipe and is_new else start
        tool = starting_ranker(kind, start, data, [*data.label_counts, "*"], warm_scale=1.0)
        tool.extras["labels"] = hypotheses_for(list(data.label_counts), tool)
    foundation = tool.rank.foundation
    if foundation and not foundation.frozen and not data.is_pooled:
        tool.extras["was_tuned"] = True
    if start.share_of_earlier_rows > _GROWN:
        tool.extras.pop("strengths", None)
    if recipe == "linear":
        writing.reset_head(tool)
        if foundation and not foundation.frozen and len(tool.labels) <= tool.config["dimensions"]:
            recipe = "prototypes"
    if recipe:
        tool.extras[PENDING] = recipe
    if recipe != "near":
        tool.label_centres = None
        tool.extras.pop("confidence", None)
    elif earlier and (centres := earlier.label_centres) is not None:  # a new label has none yet
        tool.label_centres = nn.functional.pad(centres, (0, 0, 0, len(tool.labels) - len(centres)))
    if data.label_counts.total():
        tool.extras.setdefault("majority_label", data.label_counts.most_common(1)[0][0])
    if any(map(data.has_several_labels, ("train", "val"))):
        tool.extras.setdefault("several_labels", asdict(SeveralLabels()))
    return tool


def _room(start: Start, earlier: Investigator | None) -> int:
    """The most labels for which the tensors hold any linear classifier."""
    given = checks.integer(start.model.get("dimensions", MAX_DIMENSIONS), "model.dimensions")
    if start.foundation:
        return min(given, Foundation.find(start.foundation, revision=start.revision).width)
    if earlier and earlier.rank.foundation:
        return min(int(earlier.config["dimensions"]), earlier.rank.foundation.width)
    return min(given // 2, writing.MOST_RANK)


def _is_tuned(start: Start, earlier: Investigator | None) -> bool:
    foundation = earlier.rank.foundation if earlier else None
    return bool(foundation and not foundation.frozen and start.freeze_foundation is None)


def _recipe(start: Start, data: FeedbackData, earlier: Investigator | None) -> Recipe | None:
    """A fit from nothing would throw away whatever the earlier tool knows and the data does not."""
    if earlier is None or not earlier.has_ranker:
        return "linear"
    if not (earlier.labels and earlier.rank.reads_texts_alone):
        return None
    missing = [label["id"] for label in earlier.labels if label["id"] not in data.label_counts]
    if not missing and start.has_earlier_data:
        return "linear"
    has_vectors = earlier.rank.foundation and earlier.rank.score.is_dot_product()
    if has_vectors and earlier.label_centres is not None and "several_labels" not in earlier.extras:
        return None if start.asks_for_steps or data.has_several_labels("train") else "near"
    if missing and not start.may_forget:
        raise start.forgetting(
            f"it has no row of {len(missing)} of its labels, as {missing[0]!r:.60}"
        )
    return None


def _with_plain_workspace(start: Start) -> Start:
    """A mean needs one slot and one step."""
    return replace(start, model={"slots": 1, "steps": 1} | start.model)


def _word_classifier(
    kind: type[Investigator], start: Start, data: FeedbackData, earlier: Investigator | None
) -> Ranker:
    """An earlier vocabulary is replaced, as the data holds all that it was built from."""
    settings, old = dict(start.model), earlier.labels if earlier else []
    if earlier and earlier.has_ranker:
        start.require_same_model()
        settings = {name: earlier.config[name] for name in ("slots", "steps", "max_tokens")}
    labels = _one_word_each(list(dict.fromkeys([*(one["id"] for one in old), *data.label_counts])))
    own = [text for label in labels for text in (label["text"], name_in_words(label["id"]))]
    settings.setdefault("dimensions", max(writing.dimensions_for(len(labels)), _FEWEST_DIMENSIONS))
    fresh = _with_plain_workspace(replace(start, init_from=None, model=settings))
    tool = starting_ranker(kind, fresh, data, own, warm_scale=1.0)
    if earlier:
        assert isinstance(tool, Investigator)
        tool.take_parts_from(earlier)
        tool.extras = earlier.extras | tool.extras
        for part in tool.children():
            part.requires_grad_(part is tool.rank)
    tool.extras["labels"] = labels
    if len(labels) < 2:
        hypotheses_for([], tool)  # says what is wrong
    return tool


def name_in_words(label: str) -> str:
    return label.replace("_", " ")


def _one_word_each(labels: Sequence[str]) -> list[Json]:
    """Texts that share words, as "a b", "a c", "d b" and "d c" do, would tie their vectors."""
    taken, hypotheses = set(), []
    for label in labels:
        text = label
        if len(words(text)) != 1 or not re.match(r"\w", text):
            text = "_".join(re.findall(r"\w+", label.casefold())) or "_"
        while text.casefold() in taken:
            text += "_"
        taken.add(text.casefold())
        hypotheses.append({"id": label, "text": text})
    return hypotheses
