"""The ranker that a run starts from: a new one, or that of an earlier artifact."""

from tensorcode import checks
from tensorcode.errors import InputError
from tensorcode.lightning.contract import Start
from tensorcode.lightning.ranker.data import RankingData
from tensorcode.networks.backbones.foundation import Foundation
from tensorcode.text.prompts import Prompts
from tensorcode.text.vocabulary import Vocabulary, build_vocabulary
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.ranker import Ranker
from tensorcode.tools.ranker_config import ARCHITECTURES

_VOCABULARY_DIMENSIONS = 128

VOCABULARY_SIZE = 50_000


def starting_ranker(
    kind: type[Ranker], start: Start, data: RankingData, own_texts: list[str], warm_scale: float
) -> Ranker:
    """A vocabulary has to hold the words of `own_texts`. See `warm_start` for the scale."""
    checks.choice(start.architecture, "architecture", ARCHITECTURES)
    if not start.init_from:
        return _new_tool(kind, start, data, own_texts, warm_scale)
    earlier = kind.from_pretrained(start.init_from, prompts=start.prompts)
    if isinstance(earlier, Investigator) and not earlier.has_ranker:
        tool = _new_tool(kind, start, data, own_texts, warm_scale)
        assert isinstance(tool, Investigator)
        tool.take_parts_from(earlier)
        tool.extras, tool.prompts = earlier.extras | tool.extras, earlier.prompts
    else:
        tool = _continued_tool(earlier, start, own_texts)
    for part in tool.children():
        if part is not tool.rank:
            part.requires_grad_(False)
    return tool


def _new_tool(
    kind: type[Ranker], start: Start, data: RankingData, own_texts: list[str], warm_scale: float
) -> Ranker:
    settings = dict(start.model)
    warm = checks.boolean(settings.pop("warm_start", True), "model.warm_start")
    size = checks.integer(settings.pop("vocabulary_size", VOCABULARY_SIZE), "vocabulary_size")
    settings["architecture_version"] = ARCHITECTURES[start.architecture].version
    if start.foundation:
        source = Foundation.find(start.foundation, revision=start.revision)
        settings.setdefault("dimensions", source.width)
        if start.freeze_foundation is not None:
            settings["freeze_foundation"] = start.freeze_foundation
        tool = kind.from_foundation(
            start.foundation,
            revision=source.revision,
            architecture=start.architecture,
            **settings,
        )
    else:
        vocabulary = data.vocabulary(own_texts, size)
        settings.setdefault("dimensions", _VOCABULARY_DIMENSIONS)
        tool = kind(settings | {"vocabulary": vocabulary})
    tool.prompts = Prompts(start.prompts)
    if warm:
        tool.rank.warm_start(warm_scale)
    return tool


def _continued_tool(tool: Ranker, start: Start, own_texts: list[str]) -> Ranker:
    start.require_same_model()
    if ARCHITECTURES[start.architecture].version > tool.config["architecture_version"]:
        raise InputError(f"init_from is a standard ranker and cannot become {start.architecture}")
    if tool.rank.foundation and start.freeze_foundation is not None:
        tool.config["freeze_foundation"] = start.freeze_foundation
        tool.rank.foundation.freeze(start.freeze_foundation)
    tool.rank.float()
    if tool.rank.foundation is None:
        _add_words(tool, own_texts)
    return tool


def _add_words(tool: Ranker, texts: list[str]) -> None:
    """New labels would otherwise all be the unknown word."""
    known = set(tool.config["vocabulary"])
    if new := [word for word in build_vocabulary(texts, VOCABULARY_SIZE) if word not in known]:
        tool.config["vocabulary"] += new
        tool.tokenizer = Vocabulary(tool.config["vocabulary"])
        tool.rank.add_rows(len(new))
