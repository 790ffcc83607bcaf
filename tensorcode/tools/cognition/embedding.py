"""The space in which an Investigator compares texts, for memory and for relevance."""

import zlib
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import fingerprint
from tensorcode.networks.backbones.encoder import TextEncoder
from tensorcode.networks.batches import Batch, Ragged
from tensorcode.networks.inference import by_packs
from tensorcode.networks.layers import evaluating
from tensorcode.networks.packing import mean_by_text
from tensorcode.networks.weight_changes import weights_digest
from tensorcode.text.answer_scores import answer_words
from tensorcode.text.tokenizer import Tokens
from tensorcode.tools.cognition.reasoner import Reasoner
from tensorcode.tools.part_config import provenance
from tensorcode.tools.ranker_config import RANKER_FIELDS

_WORD_BUCKETS = 2048
# Encoders that were not trained for retrieval put all texts close together. These show how close.
_UNRELATED = (
    "The soup needs more salt.",
    "Interest rates rose again in March.",
    "Which planet has the most moons?",
    "She tuned her violin before the concert.",
    "Our train leaves from platform four.",
)


class Embedder:
    """The retrieval encoder, or else the ranker's encoder. Make one for each piece of work.

    With screening on, the ranker's own layers are left out, as they may be untrained: texts are
    compared by its bare foundation, or by their words if it has none.
    """

    def __init__(self, tool: Reasoner) -> None:
        self._tool, rank = tool, tool.rank
        self._known: dict[str, Tensor] = {}
        self._layers: list[nn.Module]
        if tool.episodic_encoder is not None:
            self._layers = [tool.episodic_encoder]
        elif not rank.reads_texts_alone:
            self._layers = []
        elif tool.screening:
            self._layers = [rank.foundation] if rank.foundation else []
        else:
            self._layers = [rank.encode.module, *([rank.projection] if rank.foundation else [])]

    def tokenize(self, texts: Sequence[str], role: str | None = None) -> list[Tokens]:
        """A retrieval encoder may mark a text with its `role`: "query" or "document"."""
        encoder = self._tool.episodic_encoder
        return encoder.tokenize(texts, role) if encoder else self._tool.tokenize(texts)

    def embed(self, texts: Sequence[str], role: str | None = None) -> Tensor:
        """Unit vectors on the CPU."""
        if not self._layers:
            return nn.functional.normalize(torch.stack([_word_counts(text) for text in texts]))
        rows = Ragged.of_ids(self.tokenize(texts, role))
        device, encoder = self._tool.device, self._tool.episodic_encoder
        network = encoder.vectors_of_pack if encoder else self._means
        # Vectors are kept, so they must not depend on the caller's precision.
        with evaluating(self._layers[0]), torch.autocast(device.type, enabled=False):
            means = by_packs(network, rows, device).float().cpu()
        if not means.isfinite().all():
            raise InputError("the embeddings are not finite: the encoder's weights are damaged")
        return nn.functional.normalize(means)

    def _means(self, packed: Batch) -> Tensor:
        encoder, *projections = self._layers
        states = encoder(packed if isinstance(encoder, TextEncoder) else packed["ids"])
        means = mean_by_text(states, packed)
        for projection in projections:
            means = projection(means.to(states.dtype))
        return means

    def recall(self, texts: Sequence[str]) -> Tensor:
        """`embed`, for texts that tend to come again."""
        cache, known = self._tool.sentence_cache, self._known
        if wanted := [text for text in dict.fromkeys([*texts, *_UNRELATED]) if text not in known]:
            known |= cache.known(wanted, self._layers[0] if self._layers else self._tool.rank)
        if missing := [text for text in wanted if text not in known]:
            found = dict(zip(missing, map(torch.clone, self.embed(missing)), strict=True))
            cache.add(found)
            known |= found
        return torch.stack([known[text] for text in texts])

    def relevance(self, cosines: Tensor) -> Tensor:
        """Cosines on a scale from 0, as between unrelated texts, to 1."""
        vectors, count = self.recall(_UNRELATED), len(_UNRELATED)
        usual = ((vectors @ vectors.T).sum() - count) / (count * (count - 1))
        # An encoder that cannot tell texts apart must not make any of them look unrelated.
        return (cosines - usual) / (1 - usual) if usual < 1 - 1e-4 else torch.ones_like(cosines)

    def digest(self) -> str:
        return "".join(map(weights_digest, self._layers))

    def identity(self) -> str:
        """It changes with anything that would change a vector."""
        config = self._tool.config
        own = config.get("retrieval_encoder") or {k: config.get(k) for k in RANKER_FIELDS}
        return fingerprint([self.digest(), own])

    def description(self) -> Json:
        tool = self._tool
        if tool.episodic_encoder is not None:
            return tool.episodic_encoder.description
        return {
            "encoder": "rank_encoder_pooling" if self._layers else "word_counts",
            "pooling": "masked_mean",
            "normalized": True,
            "max_tokens": tool.token_limit,
            "dimensions": self._width(),
            "foundation": provenance(tool.config.get("foundation")),
            "semantics": "Closeness suggests a shared topic; the tool has no retrieval encoder.",
        }

    def _width(self) -> int:
        if not self._layers:
            return _WORD_BUCKETS
        last = self._layers[-1]
        return last.width if isinstance(last, TextEncoder) else int(self._tool.config["dimensions"])


def _word_counts(text: str) -> Tensor:
    """Hashed word stems. Short words say little in any language, so they weigh less."""
    counts = torch.zeros(_WORD_BUCKETS)
    for word in set(answer_words(text)):
        counts[zlib.crc32(word[:5].encode()) % _WORD_BUCKETS] += min(len(word), 5)
    return counts
