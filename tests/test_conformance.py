"""The golden cases, and the reference as a black box in its own environment."""

import importlib.util
import json
import sys

import pytest

from tensorcode.tools import load_tool
from tests.jobs import JOBS
from tests.ranking import INPUTS, scores
from tests.running import train

# The reference's language mode crashes on the newest transformers and needs torchvision.
NOT_IN_THE_REFERENCE = "scene-language-idefics3"
RANKER_CASES = [
    "decision-vocabulary",
    "investigator-bert",
    "investigator-vocabulary",
    "planner-vocabulary",
]


@pytest.fixture(scope="module")
def resaved(shared, tmp_path_factory):
    spec = importlib.util.spec_from_file_location("check", shared / "conformance" / "check.py")
    check = sys.modules["check"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(check)
    folder = tmp_path_factory.mktemp("resaved")
    return folder, check.main(["--resave", str(folder)])


def test_we_pass_every_golden_case(resaved):
    assert resaved[1] == 0


def test_the_reference_passes_on_our_copies(shared, resaved, reference):
    script = shared / "conformance" / "check.py"
    output = reference(script, "--root", resaved[0], "--skip", NOT_IN_THE_REFERENCE)
    assert "11 passed, 0 failed" in output


@pytest.mark.parametrize("case", RANKER_CASES)
def test_ablations_give_the_golden_scores(shared, case):
    folder = shared / "conformance" / case
    tool = load_tool(folder / "artifact")
    golden = json.loads((folder / "cases.json").read_text())["ablations"]
    assert golden
    for example in golden:
        for name, expected in example["scores"].items():
            receipt = tool(example["inputs"], workspace_ablation=None if name == "none" else name)
            assert scores(receipt) == pytest.approx(expected, abs=1e-4, rel=1e-3)


def test_the_reference_scores_fresh_exports_as_we_do(tmp_path, reference):
    plans = {"goal": INPUTS["question"], "plans": INPUTS["hypotheses"]}
    calls = []
    for name in ("decision", "frozen_decision", "tuned_investigator", "planner"):
        (folder := tmp_path / name).mkdir()
        train(folder / "run", *JOBS[name](folder), "trainer.max_steps=6")
        artifact = folder / "run" / "artifact"
        tool, inputs = load_tool(artifact), plans if name == "planner" else INPUTS
        calls.append([type(tool).__name__, str(artifact), inputs, scores(tool(inputs))])
    program = """
import json, sys
from tensorcode import tools
print(json.dumps([getattr(tools, kind).from_pretrained(path)(inputs)
                  for kind, path, inputs, _ in json.loads(sys.argv[1])]))"""
    receipts = json.loads(reference("-c", program, json.dumps(calls)))
    for call, receipt in zip(calls, receipts, strict=True):
        assert scores(receipt) == pytest.approx(call[-1], abs=1e-4, rel=1e-4)
