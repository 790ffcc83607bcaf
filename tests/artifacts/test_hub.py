import pytest

from tensorcode.tools import Investigator
from tests import jobs
from tests.hub import COMMIT
from tests.ranking import INPUTS, ranker, scores
from tests.running import failure, run, train

ARTIFACT = {"README.md", "model.safetensors", "tensorcode_config.json"}


def test_push_uploads_the_artifact_and_nothing_else(hub, tmp_path):
    train(tmp_path / "run", *jobs.decision(tmp_path), "trainer.max_steps=1", "model.dimensions=8")
    artifact = tmp_path / "run" / "artifact"
    (artifact / "session.json").write_text("private")
    run("push", f"artifact={artifact}", "repo_id=acme/tickets")
    uploaded = hub.repositories["acme/tickets"]
    assert uploaded == {n: (artifact / n).read_bytes() for n in ARTIFACT | {"evaluation.json"}}
    assert hub.created[0].get("private") or hub.created[0]["visibility"] == "private"


def test_a_pushed_tool_loads_by_name_and_leaves_no_stale_record(hub):
    hub.repositories["acme/tool"] = {"evaluation.json": b"{}"}
    tool = ranker()
    tool.push_to_hub("acme/tool", model_card="My card")
    assert set(hub.repositories["acme/tool"]) == ARTIFACT
    assert hub.repositories["acme/tool"]["README.md"] == b"My card"
    assert scores(Investigator.from_pretrained("acme/tool")(INPUTS)) == scores(tool(INPUTS))
    with pytest.raises(TypeError):
        tool.push_to_hub("acme/tool", model_card=1)


def test_a_foundation_is_resolved_to_its_commit_and_its_code_is_not_fetched(hub, tiny_bert):
    files = {path.name: path.read_bytes() for path in tiny_bert.iterdir()}
    hub.repositories["acme/bert"] = files | {"model.py": b"", "pytorch_model.bin": b""}
    origin = Investigator.from_foundation("acme/bert").config["foundation"]
    assert (origin["repository"], origin["revision"]) == ("acme/bert", COMMIT)
    assert not [path for path in hub.requests if path.endswith((".py", ".bin"))]


def test_a_missing_foundation_is_one_message(hub, tmp_path, capsys):
    arguments = [*jobs.decision(tmp_path), "foundation=acme/none", f"output_dir={tmp_path / 'run'}"]
    assert "'acme/none' is no folder and cannot be fetched" in failure(capsys, "train", *arguments)


def test_a_private_push_refuses_a_public_repository(hub, tmp_path, capsys):
    hub.repositories["acme/open"] = {}
    arguments = "push", f"artifact={ranker().save_pretrained(tmp_path)}", "repo_id=acme/open"
    assert "is public" in failure(capsys, *arguments)
    assert not hub.repositories["acme/open"]
    run(*arguments, "private=false")
    assert hub.repositories["acme/open"]


def test_push_to_hub_leaves_visibility_to_the_organisation(hub):
    ranker().push_to_hub("acme/new")
    assert not {"private", "visibility"} & hub.created[0].keys()
