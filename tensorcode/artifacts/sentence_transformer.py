"""An encoder with mean pooling and unit length, in the layout that sentence-transformers loads."""

from pathlib import Path
from typing import Any

from tensorcode.artifacts.folder import replace_files
from tensorcode.artifacts.manifest import MANIFEST, WEIGHTS
from tensorcode.artifacts.weights import save_weights
from tensorcode.errors import InputError
from tensorcode.files import PathLike, write_json, write_text
from tensorcode.networks.backbones.foundation import config_json
from tensorcode.text.tokenizer import StoredTokenizer

_MODULES = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}


def save_sentence_transformer(
    directory: PathLike, model: Any, tokenizer: StoredTokenizer, max_tokens: int
) -> Path:
    folder = Path(directory).expanduser().absolute()
    if (folder / MANIFEST).exists():
        raise InputError(f"{folder} holds an artifact, whose weights would be replaced")
    files = {
        "config.json": config_json(model),
        "modules.json": [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (path, kind) in enumerate(_MODULES.items())
        ],
        "sentence_bert_config.json": {"max_seq_length": max_tokens, "do_lower_case": False},
        "1_Pooling/config.json": {
            "word_embedding_dimension": model.config.hidden_size,
            "pooling_mode_mean_tokens": True,
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", "attention_mask"],
            "model_max_length": max_tokens,
            "truncation_side": "left" if tokenizer.cuts_left else "right",
            "pad_token": tokenizer.backend.id_to_token(tokenizer.pad_id),
        },
    }

    def write(staging: Path) -> list[str]:
        save_weights(model, staging / WEIGHTS)
        write_text(staging / "tokenizer.json", tokenizer.backend.to_str())
        for name, content in files.items():
            write_json(staging / name, content)
        return []

    replace_files(folder, write)
    return folder
