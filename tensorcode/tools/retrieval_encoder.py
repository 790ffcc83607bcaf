"""The Investigator's retrieval encoder: texts as unit vectors, compared by their dot product."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tensorcode import checks
from tensorcode.artifacts.sentence_transformer import save_sentence_transformer
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike
from tensorcode.networks.backbones.encoder import TextEncoder
from tensorcode.networks.backbones.foundation import Foundation, build_model, config_json
from tensorcode.networks.batches import Ragged
from tensorcode.networks.inference import by_packs
from tensorcode.networks.layers import Wrapped, evaluating
from tensorcode.networks.retrieval.contrastive import contrastive_losses, similarities, unit_vectors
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


class RetrievalEncoder(nn.Module):
    def __init__(self, config: Json, model: Any = None) -> None:
        """Fill and check `config` in place, and build it, around `model` if one is given."""
        super().__init__()
        checks.fields(config, "retrieval_encoder", _REQUIRED, optional=(*_DEFAULTS, "foundation"))
        fill_defaults(config, _DEFAULTS)
        checks.choice(config["pooling"], "retrieval_encoder.pooling", ["masked_mean"])
        checks.choice(config["normalize"], "retrieval_encoder.normalize", [True])
        frozen = checks.boolean(config["freeze_foundation"], "retrieval_encoder.freeze_foundation")
        self.provenance = provenance(config.get("foundation"))
        self.tokenizer = StoredTokenizer(
            config["tokenizer_json"], config["tokenizer_special_tokens"]
        )
        model = model or build_model("AutoModel", config["foundation_config"])
        self.encode = Wrapped(TextEncoder(model, frozen=frozen))
        self.token_limit = checked_token_limit(
            config["max_tokens"], "retrieval_encoder.max_tokens", model
        )

    @property
    def description(self) -> Json:
        return {
            "encoder": "owned_retrieval_encoder",
            "pooling": "masked_mean",
            "normalized": True,
            "max_tokens": self.token_limit,
            "dimensions": self.encode.module.width,
            "foundation": copy.deepcopy(self.provenance),
            "compatibility": "Suits encoders that were trained with mean pooling and cosines.",
            "semantics": "Closeness suggests a shared topic. It does not show that a text is true.",
        }

    def forward(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors [n, dimensions], with gradients and in the current mode."""
        return self.vectors(Ragged.of_ids(self.tokenize(texts)))

    def embed(self, texts: Sequence[str]) -> Tensor:
        """The same without dropout or gradients, for any number of texts."""
        with evaluating(self):
            return self.forward(texts)

    def receipt(self, texts: Sequence[str]) -> Json:
        tokens = self.tokenize(texts)
        with evaluating(self):
            vectors = self.vectors(Ragged.of_ids(tokens))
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
        scores = similarities(*self(queries + documents).split([len(queries), len(documents)]))
        return contrastive_losses(scores, torch.tensor(marks, device=scores.device)).mean()

    def save_sentence_transformer(self, directory: PathLike) -> Path:
        """Write a folder from which sentence-transformers gives the same embeddings."""
        model = self.encode.module.model
        return save_sentence_transformer(directory, model, self.tokenizer, self.token_limit)

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        return self.tokenizer.encode(checks.texts(texts, "texts"), self.token_limit)

    def vectors(self, rows: Ragged) -> Tensor:
        encoder = self.encode.module
        return by_packs(partial(unit_vectors, encoder), rows, encoder.model.device)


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


def pretrained_encoder(source: Foundation) -> tuple[Json, Any]:
    """The `retrieval_encoder` configuration for a foundation, and its model."""
    model = owned_model(source, "AutoModel")
    origin = {"pooling_contract": "caller_declared_masked_mean_l2", "weights": "loaded_foundation"}
    config = {
        "foundation_config": config_json(model),
        "foundation": source.provenance | origin,
        "pooling": "masked_mean",
        "normalize": True,
        "max_tokens": usual_token_limit(model, _DEFAULTS["max_tokens"]),
    }
    return config | source.tokenizer_fields(), model
