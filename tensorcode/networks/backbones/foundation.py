"""Hugging Face models as parts of a tool: fetched once, then rebuilt offline from stored JSON."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tensorcode import checks
from tensorcode.artifacts import hub
from tensorcode.checks import Json
from tensorcode.errors import InputError, NotFoundError, TensorCodeError, is_out_of_memory
from tensorcode.files import PathLike
from tensorcode.networks.speedups.dropout import cheapen_dropout
from tensorcode.networks.speedups.linear import use_quick_linears

_FILES = ("*.json", "*.jinja", "*.txt", "*.model", "model.safetensors", "model-*.safetensors")
# Settings through which a stored configuration could choose code to fetch or run.
_CODE_SELECTORS = ("auto_map", "attn_implementation", "experts_implementation", "quantization")
_KINDS = {
    "AutoModel": "an encoder, such as sentence-transformers/all-MiniLM-L6-v2",
    "AutoModelForCausalLM": "a causal model, such as HuggingFaceTB/SmolLM2-135M-Instruct",
    "AutoModelForSeq2SeqLM": "an encoder-decoder, such as google/flan-t5-small",
    "AutoModelForSequenceClassification": "a text classifier, such as a BERT or a DeBERTa",
}


@contextmanager
def quiet_transformers(summary: str) -> Iterator[Any]:
    import transformers

    log = transformers.utils.logging
    level, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:  # transformers reports a bad configuration in many ways
        if isinstance(error, TensorCodeError) or is_out_of_memory(error):
            raise
        cause = str(error).strip().split("\n")[0]
        raise InputError(f"{summary}: {cause:.300}") from error
    finally:
        log.set_verbosity(level)
        if bars:
            log.enable_progress_bar()


def _without_code(config: Json) -> Json:
    return {
        key: _without_code(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not any(selector in key for selector in _CODE_SELECTORS)
    }


def build_model(auto_class: str, stored_config: object, field: str = "foundation_config") -> Any:
    """A float32 model with fresh weights, in training mode. `auto_class` is like "AutoModel"."""
    settings = _without_code(checks.fields(checks.plain(stored_config), field, ["model_type"]))
    checks.integer(settings.get("num_labels", 1), f"{field}.num_labels", maximum=100_000)
    with quiet_transformers(f"{field} does not describe a model for {auto_class}") as library:
        kind = settings.pop("model_type")
        if kind not in library.CONFIG_MAPPING:
            raise InputError(f"{field}.model_type {kind!r:.60} is unknown to transformers")
        config = library.CONFIG_MAPPING[kind](**settings)
        model = getattr(library, auto_class).from_config(
            config, dtype=torch.float32, trust_remote_code=False
        )
    return sped_up(model)


def sped_up(model: Any) -> Any:
    """With our dropout and linear layers, which are faster on a CPU."""
    cheapen_dropout(model)
    use_quick_linears(model)
    return model


def config_json(model: Any) -> Json:
    """A model's configuration for a manifest, without the folder that it came from."""

    def anonymous(fields: Json) -> Json:
        return fields | {"_name_or_path": ""} if "_name_or_path" in fields else fields

    config: Json = json.loads(model.config.to_json_string(use_diff=False), object_hook=anonymous)
    return config


@dataclass(frozen=True)
class Foundation:
    """A pretrained model's files on disk, and where they came from."""

    folder: Path
    repository: str  # a Hub id, or the last part of a local path
    revision: str | None  # the commit

    @classmethod
    def find(
        cls, repo: PathLike, *, revision: str | None = None, local_files_only: bool = False
    ) -> "Foundation":
        if folder := hub.local_folder(repo):
            found = cls(folder, folder.resolve().name, revision)
        else:
            folder = hub.download(
                str(repo),
                _FILES,
                ignore_patterns=["*/*"],
                revision=revision,
                local_files_only=local_files_only,
            )
            found = cls(folder, str(repo), folder.name)
        if not (folder / "config.json").is_file():
            raise NotFoundError(
                f"{repo} has no config.json, so it is not a transformers model. "
                "To go on from a TensorCode artifact, use init_from or from_pretrained."
            )
        return found

    @property
    def provenance(self) -> Json:
        return {"repository": self.repository, "revision": self.revision}

    @property
    def width(self) -> int:
        """The hidden size."""
        with quiet_transformers(self._refusal("AutoModel")) as library:
            config = library.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
            return int(config.hidden_size)

    def load_model(self, auto_class: str, **config_overrides: Any) -> Any:
        """The pretrained model in float32, whatever was stored, from safetensors only."""
        with quiet_transformers(self._refusal(auto_class)) as library:
            return getattr(library, auto_class).from_pretrained(
                self.folder,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                attn_implementation="eager",
                **config_overrides,
            )

    def _refusal(self, auto_class: str) -> str:
        kind = _KINDS.get(auto_class, f"a model for {auto_class}")
        return f"{self.repository} cannot be the foundation here. Choose {kind}. The cause"

    def tokenizer_fields(self, prefix: str = "") -> Json:
        """`tokenizer_json` and `tokenizer_special_tokens`, as a configuration holds them."""
        with quiet_transformers(f"{self.repository} has no usable tokenizer") as library:
            tokenizer = library.AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
            backend = tokenizer.backend_tokenizer
        if backend.get_vocab_size() <= len(tokenizer.all_special_tokens):
            raise InputError(f"{self.repository} has no tokenizer files; save them beside it")
        backend.no_padding()
        backend.no_truncation()
        roles = tokenizer.special_tokens_map
        return {
            f"{prefix}tokenizer_json": backend.to_str(),
            f"{prefix}tokenizer_special_tokens": {
                role: token for role, token in roles.items() if isinstance(token, str)
            },
        }


def max_positions(model: Any) -> int | None:
    """The longest input that a model's position table allows."""
    positions = getattr(model.config, "max_position_embeddings", None)
    return positions and int(positions - first_position(model))


def first_position(model: Any) -> int:
    """RoBERTa and its kin count positions from just after the padding id."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    reserved = table.padding_idx if isinstance(table, nn.Embedding) else None
    return 0 if reserved is None else reserved + 1
