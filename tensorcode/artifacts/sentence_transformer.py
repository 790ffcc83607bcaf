"""The folder layout of sentence-transformers, read and written. Nothing that it names is run."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor, nn

from tensorcode import checks
from tensorcode.artifacts.folder import inside_name, replace_files
from tensorcode.artifacts.manifest import MANIFEST, WEIGHTS
from tensorcode.artifacts.weights import save_weights
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike, read_json, write_json, write_text
from tensorcode.networks.backbones.foundation import config_json
from tensorcode.text.tokenizer import StoredTokenizer

# Our name, theirs, and the flag of their earlier releases, in the order in which flags are joined.
_POOLINGS = (
    ("cls", "cls", "cls_token"),
    ("max", "max", "max_tokens"),
    ("masked_mean", "mean", "mean_tokens"),
    ("mean_sqrt_length", "mean_sqrt_len_tokens", "mean_sqrt_len_tokens"),
    ("weighted_mean", "weightedmean", "weightedmean_tokens"),
    ("last_token", "lasttoken", "lasttoken"),
)
_OWN_NAMES = {theirs: ours for ours, theirs, _ in _POOLINGS}
_SETTINGS, _TRANSFORMER = "config_sentence_transformers.json", "sentence_bert_config.json"
_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}
_POOLED = "sentence_embedding"


def is_sentence_transformer(folder: Path) -> bool:
    return (folder / "modules.json").is_file()


def read_sentence_transformer(folder: Path, tokenizer_json: str) -> tuple[Json, dict[str, Tensor]]:
    """The fields of `retrieval_encoder` that the folder settles, and its dense layers' weights."""
    listed = checks.items(read_json(folder / "modules.json"), "modules.json", 2)
    modules = [checks.fields(module, "a module", ("type", "path")) for module in listed]
    kinds = [str(module["type"]).rpartition(".")[2] for module in modules]
    normalize = kinds[-1] == "Normalize"
    layers = modules[2 : len(modules) - normalize]
    expected = ["Transformer", "Pooling", *["Dense"] * len(layers), *["Normalize"] * normalize]
    own_code = not all(str(m["type"]).startswith("sentence_transformers.") for m in modules)
    if kinds != expected or own_code or modules[0]["path"]:
        raise InputError(
            f"its modules are {[m['type'] for m in modules]!r:.400}. Only sentence-transformers' "
            "own Transformer, Pooling, Dense and Normalize, in that order, can be reproduced"
        )
    pooling = _settings(folder / inside_name(modules[1]["path"]) / "config.json", required=True)
    settings, transformer = _settings(folder / _SETTINGS), _settings(folder / _TRANSFORMER)
    fields = _prefixes(settings) | {"pooling": _pooling(pooling), "normalize": normalize}
    if not pooling.get("include_prompt", True) and any(_prefixes(settings).values()):
        raise InputError("it pools without its prompt (include_prompt), which is not supported")
    if settings.get("truncate_dim"):
        raise InputError("it shortens its embeddings (truncate_dim), which is not supported")
    if not normalize:  # between unit vectors, every measure gives the same order
        similarity = settings.get("similarity_fn_name") or "cosine"
        fields["similarity"] = checks.choice(similarity, "similarity_fn_name", ("cosine", "dot"))
    limit = _settings(folder / "tokenizer_config.json").get("model_max_length")
    if limit := transformer.get("max_seq_length") or limit:
        fields["max_tokens"] = int(checks.number(limit, "max_seq_length", 1))
    if transformer.get("do_lower_case"):
        fields["tokenizer_json"] = _lower_casing(tokenizer_json)
    dense = [_dense(folder / inside_name(layer["path"])) for layer in layers]
    weights = {f"dense.{n}.{k}": v for n, (_, own) in enumerate(dense) for k, v in own.items()}
    return fields | {"dense": [layer for layer, _ in dense]}, weights


def _settings(path: Path, *, required: bool = False) -> Json:
    return checks.fields(read_json(path), path.name) if required or path.is_file() else {}


def _pooling(config: Json) -> str | list[str]:
    flagged = [name for _, name, flag in _POOLINGS if config.get(f"pooling_mode_{flag}")]
    named = config.get("pooling_mode") or flagged or "mean"
    listed = [named] if isinstance(named, str) else checks.items(named, "pooling_mode")
    kinds = [_OWN_NAMES[checks.choice(name, "pooling_mode", _OWN_NAMES)] for name in listed]
    return kinds if len(kinds) > 1 else kinds[0]


def _prefixes(settings: Json) -> Json:
    prompts = checks.fields(settings.get("prompts") or {}, "prompts")
    default = prompts.get(str(settings.get("default_prompt_name"))) or ""
    return {"default_prefix": default} | {
        f"{role}_prefix": next((prompts[name] for name in names if prompts.get(name)), "")
        for role, names in _PROMPT_NAMES.items()
    }


def _lower_casing(tokenizer_json: str) -> str:
    fields = json.loads(tokenizer_json)
    steps = [{"type": "Lowercase"}, *filter(None, [fields["normalizer"]])]
    return json.dumps(fields | {"normalizer": {"type": "Sequence", "normalizers": steps}})


def _dense(folder: Path) -> tuple[Json, dict[str, Tensor]]:
    config = checks.fields(read_json(folder / "config.json"), folder.name, ["out_features"])
    activation = str(config.get("activation_function", "torch.nn.Tanh"))
    ends = {config.get(f"module_{end}_name") or _POOLED for end in ("input", "output")}
    if config.get("use_residual") or ends != {_POOLED} or not activation.startswith("torch.nn."):
        raise InputError(f"{folder.name} is not a plain dense layer on the pooled vector")
    if not (folder / WEIGHTS).is_file():
        raise InputError(
            f"{folder.name} has no {WEIGHTS}, and pickled weights are never opened. Convert the "
            "model with SentenceTransformer(NAME).save(FOLDER), and name that folder"
        )
    layer = {"dimensions": config["out_features"], "bias": config.get("bias", True)}
    return layer | {"activation": activation.rpartition(".")[2]}, load_file(folder / WEIGHTS)


def save_sentence_transformer(
    directory: PathLike,
    model: Any,
    dense: Sequence[nn.Module],
    tokenizer: StoredTokenizer,
    fields: Json,
) -> Path:
    """`fields` are those of `retrieval_encoder`, with every default filled in."""
    folder = Path(directory).expanduser().absolute()
    if (folder / MANIFEST).exists():
        raise InputError(f"{folder} holds an artifact, whose weights would be replaced")
    kinds = ["Pooling", *["Dense"] * len(dense), *["Normalize"] * fields["normalize"]]
    modules = {"": "Transformer"} | {f"{n}_{kind}": kind for n, kind in enumerate(kinds, 1)}
    prompts = {role: fields[f"{role}_prefix"] for role in ("query", "document", "default")}
    files = {
        "config.json": config_json(model),
        "modules.json": [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (path, kind) in enumerate(modules.items())
        ],
        _TRANSFORMER: {"max_seq_length": fields["max_tokens"], "do_lower_case": False},
        _SETTINGS: {
            "prompts": {role: prefix for role, prefix in prompts.items() if prefix},
            "default_prompt_name": "default" if prompts["default"] else None,
            "similarity_fn_name": fields["similarity"],
        },
        "1_Pooling/config.json": {"word_embedding_dimension": model.config.hidden_size}
        | _pooling_fields(fields["pooling"]),
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", "attention_mask"],
            "model_max_length": fields["max_tokens"],
            "truncation_side": "left" if tokenizer.cuts_left else "right",
            "pad_token": tokenizer.backend.id_to_token(tokenizer.pad_id),
        },
    }

    def write(staging: Path) -> list[str]:
        save_weights(model, staging / WEIGHTS)
        write_text(staging / "tokenizer.json", tokenizer.backend.to_str())
        for name, content in files.items():
            write_json(staging / name, content)
        for number, (layer, given) in enumerate(zip(dense, fields["dense"], strict=True), 2):
            write_json(staging / f"{number}_Dense/config.json", _dense_fields(layer, given))
            save_weights(layer, staging / f"{number}_Dense" / WEIGHTS)
        return []

    replace_files(folder, write)
    return folder


def _pooling_fields(pooling: str | list[str]) -> Json:
    """As flags, which every release reads, unless those would give another order."""
    kinds = [pooling] if isinstance(pooling, str) else pooling
    if kinds == [ours for ours, _, _ in _POOLINGS if ours in kinds]:
        return {f"pooling_mode_{flag}": ours in kinds for ours, _, flag in _POOLINGS}
    names = {ours: theirs for theirs, ours in _OWN_NAMES.items()}
    return {"pooling_mode": [names[kind] for kind in kinds]}


def _dense_fields(layer: nn.Module, given: Json) -> Json:
    outputs, inputs = layer.get_parameter("linear.weight").shape
    activation = getattr(nn, given["activation"])
    return {
        "in_features": inputs,
        "out_features": outputs,
        "bias": given["bias"],
        "activation_function": f"{activation.__module__}.{activation.__name__}",
    }
