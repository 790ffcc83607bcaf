"""A cognitive Chatbot put together from pretrained models and artifacts, with no training."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from tensorcode.artifacts.manifest import MANIFEST
from tensorcode.errors import InputError
from tensorcode.files import PathLike, blaming
from tensorcode.tools.chatbot import Chatbot
from tensorcode.tools.cognition.session import SCREENED_MAX_RECORDS
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.loading import load_tool
from tensorcode.tools.part_config import owned
from tensorcode.tools.ranker import Ranker
from tensorcode.tools.ranker_config import RANKER_FIELDS
from tensorcode.tools.verifier import VERIFIER_FIELDS

Tool = TypeVar("Tool")


def assemble(
    *,
    foundation: PathLike = "google/flan-t5-base",
    retriever: PathLike = "sentence-transformers/all-MiniLM-L6-v2",
    verifier: PathLike = "cross-encoder/nli-deberta-v3-small",
    writer: PathLike = "google/flan-t5-small",
    reranker: PathLike | None = None,
    screening: Mapping[str, Any] | None = None,
    **cognition: Any,
) -> Chatbot:
    """Each part is a pretrained model or the folder of an artifact; a reranker is an artifact.

    Args:
        foundation: Reads each source.
        retriever: Finds the passages and memories for a question.
        verifier: Checks each answer against its sentences.
        writer: May word the answer as a sentence.
        reranker: Chooses among the passages that the retriever finds.
        cognition: Fields of `cognition`, such as `memory` and `policy`.
    """
    with blaming("reranker"):
        tool = Investigator.without_ranker() if reranker is None else _around(reranker)
    with blaming("retriever"):
        if _is_artifact(retriever):
            trained = _loaded(retriever, Investigator)
            tool.episodic_encoder = owned(trained.episodic_encoder, "retrieval encoder")
            tool.config["retrieval_encoder"] = trained.config["retrieval_encoder"]
        else:
            tool.add_retrieval_encoder(retriever)
    with blaming("verifier"):
        if _is_artifact(verifier):
            trained = _loaded(verifier, Investigator)
            tool.verifier = owned(trained.verifier, "verifier")
            tool.config |= {k: v for k, v in trained.config.items() if k in VERIFIER_FIELDS}
        else:
            tool.add_verifier(verifier)
    tool.set_screening({"read_apart": True, "rerank": reranker is not None, **(screening or {})})
    with blaming("foundation"):
        tool.own_generator(_writer(foundation))
    with blaming("writer"):
        bot = _writer(writer)
    bot.extras.pop("job", None)
    bot.add_cognition(tool, {"max_records": SCREENED_MAX_RECORDS} | cognition)
    return bot.eval()


def _is_artifact(name: PathLike) -> bool:
    return (Path(name).expanduser() / MANIFEST).is_file()


def _loaded(name: PathLike, kind: type[Tool]) -> Tool:
    tool = load_tool(name)
    if not isinstance(tool, kind):
        raise InputError(f"{name} holds a {type(tool).__name__}, which cannot be this part")
    return tool


def _around(reranker: PathLike) -> Investigator:
    trained = _loaded(reranker, Ranker)
    if isinstance(trained, Investigator) and not trained.has_ranker:
        raise InputError(f"{reranker} holds no trained ranker")
    tool = Investigator({k: v for k, v in trained.config.items() if k in RANKER_FIELDS})
    tool.rank.load_state_dict(trained.rank.state_dict())
    return tool


def _writer(name: PathLike) -> Chatbot:
    bot = _loaded(name, Chatbot) if _is_artifact(name) else Chatbot.from_foundation(name)
    if bot.investigator:
        raise InputError(f"{name} has cognition already; name a plain Chatbot")
    return bot
