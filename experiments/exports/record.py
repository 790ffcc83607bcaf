"""An export's `evaluation.json`: what it is, which files it has and what they must give."""

import json
from importlib import import_module
from pathlib import Path
from typing import Any

from tensorcode import checks
from tensorcode.artifacts.folder import inside_name
from tensorcode.artifacts.manifest import CARD, MANIFEST, RECORD
from tensorcode.checks import Json
from tensorcode.errors import InputError, NotFoundError, RunError, WeightsError
from tensorcode.files import PathLike, blaming, file_sha256, read_json

from .formats import require_libraries

FORMAT, FORMAT_VERSION = "tensorcode.export", 1
_RUNNERS = Path(__file__).with_name("runners")
# int8 kernels round differently from one processor to another.
_INT8_TOLERANCE = 0.1


def is_export(folder: PathLike) -> bool:
    record = Path(folder).expanduser() / RECORD
    if not record.is_file() or record.with_name(MANIFEST).exists():
        return False
    return checks.fields(read_json(record), str(record)).get("format") == FORMAT


def read_export(folder: Path) -> Json:
    stored = read_json(folder / RECORD)
    with blaming(folder / RECORD):
        record = checks.fields(stored, "the record", ("format_version", "export", "files", "probe"))
        checks.choice(record["format_version"], "format_version", [FORMAT_VERSION])
        export = checks.fields(record["export"], "export", ("format", "quantize", "runner"))
        checks.choice(export["runner"], "runner", [p.stem for p in _RUNNERS.glob("[a-z]*.py")])
        checks.fields(record["probe"], "probe", ("input", "output"))
        for name in checks.fields(record["files"], "files"):
            inside_name(name)
    return record


def digests(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): file_sha256(path) for path in files}


def file_names(folder: Path) -> list[str]:
    return [*read_export(folder)["files"], CARD, RECORD]


def runner_source(name: str) -> str:
    return (_RUNNERS / f"{name}.py").read_text(encoding="utf-8")


def load_runner(name: str, folder: Path) -> Any:
    """With as many threads as PyTorch has, so that their times can be compared."""
    import torch

    from tensorcode.networks.backbones.foundation import quiet_transformers

    model = import_module(f".runners.{name}", __package__).Model
    with quiet_transformers("the export cannot be loaded"):
        if not name.startswith("onnx"):
            return model(str(folder))
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
        return model(str(folder), options)


def probe_result(run: Any, item: Any) -> Json:
    """As JSON. Of a chat model, the first greedy tokens."""
    few = {"do_sample": False, "max_new_tokens": 4}
    result = run.reply(**item, **few) if hasattr(run, "reply") else run([item])[0]
    plain: Json = json.loads(json.dumps(result, default=lambda array: array.tolist()))
    return plain


def validate_export(folder: Path) -> None:
    from tensorcode.networks.backbones.foundation import quiet_transformers

    from .target import TOLERANCE, largest_gap

    record = read_export(folder)
    export, probe = record["export"], record["probe"]
    for name, digest in record["files"].items():
        if not (folder / name).is_file():
            raise NotFoundError(f"{folder / name} is missing")
        if file_sha256(folder / name) != digest:
            raise WeightsError(f"{folder / name} is damaged or was replaced: it is not as recorded")
    print(f"ok  {RECORD} describes these {len(record['files'])} files")
    require_libraries(export["format"], *["peft"] * ("adapter_config.json" in record["files"]))
    _refuse_code(folder)
    run = load_runner(export["runner"], folder)
    print(f"ok  loads as {export['format']}")
    with quiet_transformers(f"{folder} cannot run the probe in its {RECORD}"):
        found, wanted = probe_result(run, probe["input"]), probe["output"]
        tolerance = _INT8_TOLERANCE if export["quantize"] else TOLERANCE
        is_same = found == wanted or (
            "ids" not in found and largest_gap(found, wanted) <= tolerance
        )
    if not is_same:
        raise RunError(f"{folder} gives other results here than when it was exported")
    print("ok  gives the results that it gave when it was exported")


def _refuse_code(folder: Path) -> None:
    """The libraries would import what these files name, or unpickle weights."""
    from tensorcode.artifacts import sentence_transformer
    from tensorcode.networks.backbones.foundation import without_code

    if pickled := [path for path in folder.rglob("*") if path.suffix in (".bin", ".pt", ".py")]:
        raise InputError(f"{pickled[0]} is no part of an export, and could be run; move it away")
    for path in folder.glob("*config*.json"):
        config = checks.fields(read_json(path), path.name)
        config = {k: v for k, v in config.items() if (k, v) != ("attn_implementation", "eager")}
        if without_code(config) != config:
            raise InputError(f"{path} names code to run, which no export does")
    if sentence_transformer.is_sentence_transformer(folder):
        with blaming(folder):
            words = (folder / "tokenizer.json").read_text(encoding="utf-8")
            sentence_transformer.read_sentence_transformer(folder, words)
