"""Hugging Face models as parts of a tool: fetched once, then rebuilt offline from stored JSON."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tensorcode import checks
from tensorcode.artifacts import hub
from tensorcode.checks import Json
from tensorcode.errors import InputError, NotFoundError, TensorCodeError, is_out_of_memory
from tensorcode.files import PathLike, read_json
from tensorcode.limits import MAX_TOKENS
from tensorcode.networks.backbones.conversion import converted_revision
from tensorcode.networks.speedups.dropout import cheapen_dropout
from tensorcode.networks.speedups.linear import use_quick_linears

_WEIGHTS = ("model.safetensors", "model-*.safetensors")
# Of the subfolders, only the numbered ones of sentence-transformers and chat templates are wanted.
_FILES = ("*.json", "*.jinja", "*.txt", "*.model", *_WEIGHTS, "[0-9]*/model.safetensors")
_OTHER_FOLDERS = ("[!0-9a]*/*", "a[!d]*/*")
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


def without_code(config: Json) -> Json:
    return {
        key: without_code(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not any(selector in key for selector in _CODE_SELECTORS)
    }


def build_model(auto_class: str, stored_config: object, field: str = "foundation_config") -> Any:
    """A float32 model with fresh weights, in training mode. `auto_class` is like "AutoModel"."""
    settings = without_code(checks.fields(checks.plain(stored_config), field, ["model_type"]))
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
            options = {"ignore_patterns": _OTHER_FOLDERS, "local_files_only": local_files_only}
            folder = hub.download(str(repo), _FILES, revision=revision, **options)
            may_ask = not (local_files_only or _has_weights(folder))
            if may_ask and (converted := converted_revision(str(repo), folder.name)):
                folder = hub.download(str(repo), _FILES, revision=converted, **options)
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
        with quiet_transformers(self._refusal("AutoModel")):
            return int(self._config().hidden_size)

    @property
    def settings(self) -> Json:
        """Its `config.json`."""
        return checks.fields(read_json(self.folder / "config.json"), "config.json")

    @property
    def is_encoder_decoder(self) -> bool:
        return bool(self._config().is_encoder_decoder)

    def _config(self) -> Any:
        with quiet_transformers(f"{self.repository} cannot be a foundation. The cause") as library:
            return library.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)

    def load_model(self, auto_class: str, **config_overrides: Any) -> Any:
        """The pretrained model in float32, whatever was stored, from safetensors only.

        No weight is left random, but for an unused pooler and, with `ignore_mismatched_sizes`,
        a classifier's head where the foundation has none of that size.
        """
        if not _has_weights(self.folder):
            raise InputError(
                f"{self.repository} has no model.safetensors, and pickled weights (.bin) are never "
                "opened. If you trust them, convert them with transformers, as in "
                "AutoModel.from_pretrained(NAME).save_pretrained(FOLDER) with the model's own "
                "class, put its other files beside them and name that folder. For a conversion on "
                "the Hub, set revision=refs/pr/NUMBER."
            )
        with quiet_transformers(self._refusal(auto_class)) as library:
            model, report = getattr(library, auto_class).from_pretrained(
                self.folder,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                attn_implementation="eager",
                output_loading_info=True,
                **config_overrides,
            )
        may_add_head = config_overrides.get("ignore_mismatched_sizes", False)
        if random := sorted(self._random_weights(model, report, may_add_head)):
            unused = sorted(report["unexpected_keys"])
            raise InputError(
                f"{self.repository} lacks {len(random):,} of the weights of a "
                f"{type(model).__name__}, such as {', '.join(random[:3])}, which would be random. "
                + (f"It has others, such as {', '.join(unused[:3])}. " if unused else "")
                + f"Choose {_kind(auto_class)}, or save this one with save_pretrained."
            )
        return model

    def _random_weights(self, model: Any, report: Json, may_add_head: bool) -> Iterator[str]:
        body = "" if model.base_model is model else f"{model.base_model_prefix}."
        has_head = type(model).__name__ in (self.settings.get("architectures") or ())
        for name in report["missing_keys"]:
            is_pooler = name.startswith(f"{body}pooler.")
            is_head = is_pooler or not name.startswith(body)
            if not ((is_pooler and not body) or (is_head and may_add_head and not has_head)):
                yield name
        yield from (name for name, *_ in report["mismatched_keys"] if name.startswith(body))

    def _refusal(self, auto_class: str) -> str:
        advice = f"Choose {_kind(auto_class)}"
        return f"{self.repository} cannot be the foundation here. {advice}. The cause"

    @cached_property
    def _tokenizer(self) -> tuple[Any, Any]:
        with quiet_transformers(f"{self.repository} has no usable tokenizer") as library:
            tokenizer = library.AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
            return tokenizer, tokenizer.backend_tokenizer

    def chat_fields(self) -> Json:
        """Its `chat_template`, which may be None, and the `end_ids` at which it stops writing."""
        path = self.folder / "generation_config.json"
        settings = checks.fields(read_json(path), path.name) if path.is_file() else self.settings
        ends = settings.get("eos_token_id")
        ends = ends if isinstance(ends, list) else [] if ends is None else [ends]
        return {"chat_template": self._tokenizer[0].chat_template, "end_ids": ends}

    def tokenizer_fields(self, prefix: str = "") -> Json:
        """`tokenizer_json` and `tokenizer_special_tokens`, as a configuration holds them."""
        tokenizer, backend = self._tokenizer
        if backend.get_vocab_size() <= len(tokenizer.all_special_tokens):
            raise InputError(f"{self.repository} has no tokenizer files; save them beside it")
        backend.no_padding()
        backend.no_truncation()
        if tokenizer.truncation_side == "left":  # only the side is read, never the length
            backend.enable_truncation(MAX_TOKENS, direction="left")
        roles = tokenizer.special_tokens_map
        return {
            f"{prefix}tokenizer_json": backend.to_str(),
            f"{prefix}tokenizer_special_tokens": {
                role: token for role, token in roles.items() if isinstance(token, str)
            },
        }


def _has_weights(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _WEIGHTS)


def _kind(auto_class: str) -> str:
    return _KINDS.get(auto_class, f"a model for {auto_class}")


def max_positions(model: Any) -> int | None:
    """The longest input that a model's position table allows."""
    positions = getattr(model.config, "max_position_embeddings", None)
    return positions and int(positions - first_position(model))


def first_position(model: Any) -> int:
    """RoBERTa and its kin count positions from just after the padding id."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    reserved = table.padding_idx if isinstance(table, nn.Embedding) else None
    return 0 if reserved is None else reserved + 1


def ignores_left_padding(model: Any, pad_id: int) -> bool:
    """Whether its positions skip the padding, so that a text reads the same on either side."""
    return first_position(model) == pad_id + 1
