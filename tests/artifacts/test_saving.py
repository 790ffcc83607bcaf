import json
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from tensorcode.errors import InputError, WeightsError
from tensorcode.tools import Decision, Investigator, Planner, PretrainedModule, load_tool
from tests.ranking import INPUTS, ranker, scores

FILES = ["README.md", "model.safetensors", "tensorcode_config.json"]


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def edit_manifest(folder, change):
    path = folder / "tensorcode_config.json"
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))


def killed_at(operation, save):
    """Run `save` in a child that dies before its n-th file operation. True if it died."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] != 0
    remaining = iter(range(operation))

    def fatal(function):
        def counted(*arguments, **options):
            if next(remaining, None) is None:
                os._exit(1)
            return function(*arguments, **options)

        return counted

    for name in ("mkdir", "rename", "replace", "unlink", "rmdir", "fsync", "chmod"):
        setattr(os, name, fatal(getattr(os, name)))
    try:
        save()
    finally:
        os._exit(0)


def test_a_kill_at_any_moment_leaves_a_loadable_model_and_no_lasting_litter(tmp_path):
    old, new = ranker(seed=1), ranker(seed=2, slots=2)
    expected, outcomes = [scores(old(INPUTS)), scores(new(INPUTS))], []
    old.save_pretrained(tmp_path)
    while killed_at(len(outcomes), lambda: new.save_pretrained(tmp_path)):
        outcomes.append(expected.index(scores(Investigator.from_pretrained(tmp_path)(INPUTS))))
        old.save_pretrained(tmp_path)
        assert names(tmp_path) == FILES
    assert outcomes == sorted(outcomes) and set(outcomes) == {0, 1}


def test_saving_into_a_working_folder_harms_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("README.md").write_text("# My project")
    with Path("run.log").open("w") as log:
        log.write("before ")
        assert ranker().save_pretrained(".") == tmp_path
        log.write("after")
    assert Path("run.log").read_text() == "before after"
    assert Path("README.md").read_text() == "# My project"
    assert Investigator.from_pretrained(".")(INPUTS)["selected_id"]


def test_files_follow_the_umask(tmp_path):
    previous = os.umask(0o022)
    try:
        folder = ranker().save_pretrained(tmp_path / "a" / "b")
    finally:
        os.umask(previous)
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o644}


def test_a_file_or_link_is_refused_as_target(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to(tmp_path)
    for name in ("file", "link"):
        with pytest.raises(ValueError, match="file or a symbolic link"):
            ranker().save_pretrained(tmp_path / name)


def test_a_generated_card_is_replaced_and_a_written_one_travels(tmp_path):
    ranker().save_pretrained(tmp_path / "a")
    ranker(Planner).save_pretrained(tmp_path / "a")
    assert "Investigator" not in (tmp_path / "a" / "README.md").read_text()
    (tmp_path / "a" / "README.md").write_text("My own words")
    Planner.from_pretrained(tmp_path / "a").save_pretrained(tmp_path / "b")
    assert (tmp_path / "b" / "README.md").read_text() == "My own words"


def test_a_record_stays_only_beside_the_weights_it_describes(tmp_path):
    folder = ranker().save_pretrained(tmp_path / "a")
    (folder / "evaluation.json").write_text("{}")
    tool = Investigator.from_pretrained(folder)
    assert "evaluation.json" in names(tool.save_pretrained(tmp_path / "b"))
    tool.rank.query.module.bias.data += 1
    assert names(tool.save_pretrained(folder)) == FILES


def test_non_finite_weights_are_neither_saved_nor_loaded(tmp_path):
    tool = ranker()
    tool.save_pretrained(tmp_path)
    tool.rank.query.module.bias.data[0] = torch.inf
    with pytest.raises(ValueError, match=r"rank\.query\.module\.bias holds NaN or infinity"):
        tool.save_pretrained(tmp_path)
    assert names(tmp_path) == FILES
    save_file(tool.state_dict(), tmp_path / "model.safetensors")
    edit_manifest(tmp_path, lambda manifest: manifest.pop("checksums"))
    with pytest.raises(RuntimeError, match="NaN or infinity"):
        Investigator.from_pretrained(tmp_path)


def test_a_flipped_bit_is_caught(tmp_path):
    path = ranker().save_pretrained(tmp_path) / "model.safetensors"
    content = bytearray(path.read_bytes())
    content[-4] ^= 1
    path.write_bytes(content)
    with pytest.raises(WeightsError, match="checksum"):
        Investigator.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    "change", [{"num_hidden_layers": 10**6}, {"vocab_size": 10**11}, {"hidden_size": 10**7}]
)
def test_sizes_are_checked_before_allocating(tmp_path, tiny_bert, change):
    Investigator.from_foundation(tiny_bert).save_pretrained(tmp_path)
    edit_manifest(tmp_path, lambda manifest: manifest["config"]["foundation_config"].update(change))
    with pytest.raises(WeightsError, match="larger model"):
        Investigator.from_pretrained(tmp_path)


def test_a_manifest_cannot_choose_code(tmp_path, tiny_bert):
    tool = Investigator.from_foundation(tiny_bert)
    tool.save_pretrained(tmp_path)
    chosen = {"auto_map": {"AutoModel": "evil.Model"}, "_attn_implementation": "evil/kernel"}
    edit_manifest(tmp_path, lambda manifest: manifest["config"]["foundation_config"].update(chosen))
    (tmp_path / "evil.py").write_text("raise SystemExit")
    assert scores(load_tool(tmp_path)(INPUTS)) == scores(tool(INPUTS))
    edit_manifest(tmp_path, lambda manifest: manifest.update(tool="os.system"))
    with pytest.raises(InputError, match="tool must be one of"):
        load_tool(tmp_path)


def test_wrong_tensors_and_wrong_classes_are_named(tmp_path):
    ranker().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"holds a .*Investigator"):
        Decision.from_pretrained(tmp_path)
    edit_manifest(tmp_path, lambda manifest: manifest["config"].update(slots=5))
    with pytest.raises(RuntimeError, match=r"queries has shape \[4, 8\], not \[5, 8\]"):
        Investigator.from_pretrained(tmp_path)
    with pytest.raises(FileNotFoundError):
        Investigator.from_pretrained(tmp_path / "missing")


def test_stored_dtypes_are_kept(tmp_path):
    ranker().double().save_pretrained(tmp_path / "a")
    tool = Investigator.from_pretrained(tmp_path / "a")
    assert tool(INPUTS)["selected_id"]
    stored = load_file(tool.save_pretrained(tmp_path / "b") / "model.safetensors")
    assert {tensor.dtype for tensor in stored.values()} == {torch.float64}


class Doubler(PretrainedModule):
    config_fields = ("width",)

    def __init__(self, config):
        super().__init__(config)
        width = self.config.setdefault("width", 3)
        self.first, self.second = torch.nn.Linear(width, width), torch.nn.Linear(width, width)
        self.second.weight = self.first.weight
        self.register_buffer("offset", torch.randn(1).abs() + 2, persistent=False)


def test_a_users_own_tool_keeps_its_ties_and_unsaved_buffers(tmp_path):
    tool = Doubler({})
    loaded = Doubler.from_pretrained(tool.save_pretrained(tmp_path))
    assert loaded.second.weight is loaded.first.weight
    assert torch.equal(loaded.first.weight, tool.first.weight)
    assert loaded.configuration() == {"width": 3} and loaded.offset >= 2
