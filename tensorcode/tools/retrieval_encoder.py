"""The Investigator's retrieval encoder: texts as vectors that lie close when they match."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tensorcode import checks
from tensorcode.artifacts.sentence_transformer import (
    is_sentence_transformer,
    read_sentence_transformer,
    save_sentence_transformer,
)
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike, blaming
from tensorcode.limits import MAX_TOKENS
from tensorcode.networks.backbones.encoder import TextEncoder
from tensorcode.networks.backbones.foundation import Foundation, build_model, config_json
from tensorcode.networks.batches import Batch, Ragged
from tensorcode.networks.inference import by_packs
from tensorcode.networks.layers import Wrapped, evaluating
from tensorcode.networks.retrieval.contrastive import TEMPERATURE, contrastive_losses, similarities
from tensorcode.networks.retrieval.pooling import Pooling
from tensorcode.text.tokenizer import StoredTokenizer, Tokens
from tensorcode.tools.base import fill_defaults
from tensorcode.tools.part_config import (
    checked_token_limit,
    owned_model,
    provenance,
    usual_token_limit,
)

_REQUIRED = ("foundation_config", "tokenizer_json", "pooling", "normalize")
_DEFAULTS: Json = {"max_tokens": 256, "freeze_foundation": False, "tokenizer_special_tokens": {}}
_ROLES = ("query", "document")
#: All that the public package's format can hold. Anything else is architecture version 2.
PLAIN: Json = {
    "pooling": "masked_mean",
    "normalize": True,
    "similarity": "cosine",
    "dense": [],
    **{f"{role}_prefix": "" for role in (*_ROLES, "default")},
}
_FIELDS = (*_DEFAULTS, *PLAIN, "foundation", "architecture_version")


class Pretrained(NamedTuple):
    model: Any
    dense: dict[str, Tensor]


class RetrievalEncoder(nn.Module):
    """A `role` is "query" or "document", and puts that role's prefix before each text."""

    def __init__(self, config: Json, pretrained: Pretrained | None = None) -> None:
        """Fill and check `config` in place, and build it, around pretrained weights if given."""
        super().__init__()
        checks.fields(config, "retrieval_encoder", _REQUIRED, optional=_FIELDS)
        fill_defaults(config, _DEFAULTS)
        self.settings = _settings(config)
        frozen = checks.boolean(config["freeze_foundation"], "retrieval_encoder.freeze_foundation")
        self.provenance = provenance(config.get("foundation"))
        self.tokenizer = StoredTokenizer(
            config["tokenizer_json"], config["tokenizer_special_tokens"]
        )
        model = (
            pretrained.model
            if pretrained
            else build_model("AutoModel", config["foundation_config"])
        )
        self.encode = Wrapped(TextEncoder(model, frozen=frozen))
        self.pool = Pooling(self.encode.module.width, config["pooling"], self.settings["dense"])
        if pretrained and self.pool.dense:
            _fill_dense(self.pool, pretrained.dense)
        self.token_limit = checked_token_limit(
            config["max_tokens"], "retrieval_encoder.max_tokens", model
        )

    @property
    def dimensions(self) -> int:
        return self.pool.dimensions

    @property
    def is_plain(self) -> bool:
        """Whether the public package loads it."""
        return self.settings == PLAIN

    @property
    def compares_by_dot(self) -> bool:
        return bool(self.settings["similarity"] == "dot" and not self.settings["normalize"])

    @property
    def temperature(self) -> float:
        """The usual one for its scores."""
        return 1.0 if self.compares_by_dot else TEMPERATURE

    @property
    def description(self) -> Json:
        described = {
            "encoder": "owned_retrieval_encoder",
            "pooling": copy.copy(self.settings["pooling"]),
            "normalized": self.settings["normalize"],
            "max_tokens": self.token_limit,
            "dimensions": self.dimensions,
            "foundation": copy.deepcopy(self.provenance),
            "compatibility": "Suits encoders that were trained with mean pooling and cosines.",
            "semantics": "Closeness suggests a shared topic. It does not show that a text is true.",
        }
        if self.is_plain:
            return described
        measure = "dot products" if self.compares_by_dot else "cosines"
        prefixes = {name: text for name, text in self.settings.items() if name.endswith("_prefix")}
        return described | prefixes | {"compatibility": f"Compare its embeddings by {measure}."}

    def forward(self, texts: Sequence[str], role: str | None = None) -> Tensor:
        """Embeddings [n, dimensions], with gradients and in the current mode."""
        return self._embeddings(self.tokenize(texts, role))

    def embed(self, texts: Sequence[str], role: str | None = None) -> Tensor:
        """The same without dropout or gradients, for any number of texts."""
        with evaluating(self):
            return self.forward(texts, role)

    def scores(self, queries: Sequence[str], documents: Sequence[str]) -> Tensor:
        """[queries, documents], each with its prefix and by the model's own measure."""
        with evaluating(self):
            return self._scores(queries, documents)

    def receipt(self, texts: Sequence[str], role: str | None = None) -> Json:
        tokens = self.tokenize(texts, role)
        with evaluating(self):
            vectors = self._embeddings(tokens)
        if not vectors.isfinite().all():
            raise InputError("the embeddings are not finite: the encoder's weights are damaged")
        return self.description | {
            "embeddings": vectors.tolist(),
            "input_truncated": [encoded.cut for encoded in tokens],
            "input_token_counts": [encoded.full_length for encoded in tokens],
        }

    def loss(self, inputs: Mapping[str, Any], targets: Any) -> Tensor:
        """For `{queries, documents}` and a boolean matrix that marks each query's positives."""
        queries, documents, marks = checked_feedback(inputs, targets)
        scores = self._scores(queries, documents)
        positive = torch.tensor(marks, device=scores.device)
        return contrastive_losses(scores, positive, temperature=self.temperature).mean()

    def save_sentence_transformer(self, directory: PathLike) -> Path:
        """Write a folder from which sentence-transformers gives the same embeddings."""
        model, fields = self.encode.module.model, self.settings | {"max_tokens": self.token_limit}
        return save_sentence_transformer(
            directory, model, [*self.pool.dense], self.tokenizer, fields
        )

    def tokenize(self, texts: Sequence[str], role: str | None = None) -> list[Tokens]:
        name = "default" if role is None else checks.choice(role, "role", _ROLES)
        prefix = self.settings[f"{name}_prefix"]
        prefixed = [prefix + text for text in checks.texts(texts, "texts")]
        return self.tokenizer.encode(prefixed, self.token_limit)

    def vectors(self, rows: Ragged) -> Tensor:
        """Vectors whose dot products are the scores: unit ones, unless `compares_by_dot`."""
        return by_packs(self.vectors_of_pack, rows, self.encode.module.model.device)

    def vectors_of_pack(self, packed: Batch) -> Tensor:
        pooled = self._pooled(packed)
        return pooled if self.compares_by_dot else nn.functional.normalize(pooled, dim=1)

    def _pooled(self, packed: Batch) -> Tensor:
        pooled: Tensor = self.pool(self.encode.module(packed), packed)
        return pooled

    def _embeddings(self, tokens: Sequence[Tokens]) -> Tensor:
        network = self.vectors_of_pack if self.settings["normalize"] else self._pooled
        return by_packs(network, Ragged.of_ids(tokens), self.encode.module.model.device)

    def _scores(self, queries: Sequence[str], documents: Sequence[str]) -> Tensor:
        tokens = self.tokenize(queries, "query") + self.tokenize(documents, "document")
        vectors = self.vectors(Ragged.of_ids(tokens))
        return similarities(*vectors.split([len(queries), len(documents)]))


def _settings(config: Json) -> Json:
    """The fields of `PLAIN`. In `config`, only those that say something are left."""
    settings: Json = checks.plain({name: config.get(name, plain) for name, plain in PLAIN.items()})
    checks.boolean(settings["normalize"], "retrieval_encoder.normalize")
    checks.choice(settings["similarity"], "retrieval_encoder.similarity", ("cosine", "dot"))
    if settings["normalize"]:
        settings["similarity"] = PLAIN["similarity"]
    for name, value in settings.items():
        if name.endswith("_prefix") and not isinstance(value, str):
            raise checks.refusal(f"retrieval_encoder.{name}", "a text", value)
        if value == PLAIN[name] and name not in _REQUIRED:
            config.pop(name, None)
    version = config.pop("architecture_version", 2)
    checks.choice(version, "retrieval_encoder.architecture_version", [2])
    if settings != PLAIN:
        config["architecture_version"] = version
    return settings


def _fill_dense(pool: Pooling, weights: dict[str, Tensor]) -> None:
    wanted, found = ({k: v.shape for k, v in own.items()} for own in (pool.state_dict(), weights))
    if wanted != found:
        raise InputError("the foundation's dense layers do not fit this pooling or their settings")
    pool.load_state_dict(weights)


def checked_feedback(
    inputs: object, targets: object
) -> tuple[list[str], list[str], list[list[bool]]]:
    """Queries, documents and, for each query, which documents are its positives."""
    given = checks.fields(inputs, "the input", ("queries", "documents"), optional=())
    queries, documents = (checks.texts(given[key], key) for key in ("queries", "documents"))
    marks = []
    for index, row in enumerate(checks.items(targets, "targets", len(queries), len(queries))):
        field = f"targets[{index}]"
        cells = checks.items(row, field, len(documents), len(documents))
        marks.append([checks.boolean(cell, field) for cell in cells])
        if not any(marks[-1]):
            raise InputError(f"{field} marks no document as a positive")
    return queries, documents, marks


def pretrained_encoder(source: Foundation) -> tuple[Json, Pretrained]:
    """The `retrieval_encoder` configuration of a foundation as published, and its weights."""
    model = owned_model(source, "AutoModel")
    config: Json = source.tokenizer_fields() | {
        "foundation_config": config_json(model),
        "pooling": PLAIN["pooling"],
        "normalize": PLAIN["normalize"],
        "max_tokens": _DEFAULTS["max_tokens"],
    }
    contract, dense = "caller_declared_masked_mean_l2", dict[str, Tensor]()
    if is_sentence_transformer(source.folder):
        with blaming(source.repository):
            fields, dense = read_sentence_transformer(source.folder, config["tokenizer_json"])
        if any(fields.get(name, plain) != plain for name, plain in PLAIN.items()):
            contract = "sentence_transformers_modules"
        config |= fields
    config["max_tokens"] = usual_token_limit(model, min(config["max_tokens"], MAX_TOKENS))
    origin = {"pooling_contract": contract, "weights": "loaded_foundation"}
    return config | {"foundation": source.provenance | origin}, Pretrained(model, dense)
