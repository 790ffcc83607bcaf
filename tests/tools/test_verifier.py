import copy
import json
import pickle

import pytest
import torch
import transformers

from tensorcode.errors import InputError
from tensorcode.tools import Investigator
from tensorcode.training import Trainer
from tests import tiny

EVIDENCE = [
    {"source_id": "a", "text": "the disk is full"},
    {"source_id": "b", "text": "the network was slow " * 9},
]
PAIRS = [{"premise": source["text"], "hypothesis": "disk full"} for source in EVIDENCE]
TARGETS = ["support", "unknown"]


@pytest.fixture(scope="module")
def foundation(tmp_path_factory):
    return tiny.deberta_nli(tmp_path_factory.mktemp("nli"), initializer_range=0.3)


@pytest.fixture
def tool(foundation):
    tool = Investigator.without_ranker(verification_scope="joint")
    tool.add_verifier(foundation, verifier_max_tokens=24)
    tool.set_screening(None)
    return tool


def calibrate(tool):
    logits = torch.tensor([[4.0, 0, 0]] * 3)
    return tool.verifier.calibration.fit(logits, torch.tensor([0, 0, 1]))["temperature"]


def is_calibrated(tool):
    return tool.verifier.check(PAIRS)[0]["calibrated"]


def test_checks_are_the_foundations_calibrated_probabilities(tool, foundation):
    temperature = calibrate(tool)
    result = tool.verify("disk full", EVIDENCE)
    premises = [source["text"] for source in EVIDENCE]
    premises.append("\n\n".join(premises))
    inputs = tiny.tokenizer()(
        premises, ["disk full"] * 3, max_length=24, truncation=True, padding=True
    ).convert_to_tensors("pt")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(foundation)
    expected = (model(**inputs).logits / temperature).softmax(1).tolist()
    checks = [*result["verifications"], result["joint_verification"]]
    for check, row in zip(checks, expected, strict=True):
        named = dict(zip(("contradiction", "support", "unknown"), row, strict=True))
        assert check["distribution"] == pytest.approx(named, abs=1e-5)
    assert [check["input_truncated"] for check in checks] == [False, True, True]
    assert (checks[2]["source_ids"], checks[2]["token_count"]) == (["a", "b"], 45)
    assert tool.verifier.model.training
    assert tool.verify("disk full", []) == {"verifications": [], "joint_verification": None}


def test_a_batch_of_hypotheses_equals_single_calls(tool):
    def support(result):
        checks = [*result["verifications"], result["joint_verification"]]
        return [check["distribution"]["support"] for check in checks]

    texts = ["disk full", "the database was down"]
    for text, result in zip(texts, tool.verify_batch(texts, EVIDENCE), strict=True):
        assert support(result) == pytest.approx(support(tool.verify(text, EVIDENCE)), abs=1e-5)


def test_calibration_survives_losses_copies_and_reloading(tool, tmp_path):
    calibrate(tool)
    tool.verification_loss(PAIRS, TARGETS).backward()
    reloaded = Investigator.from_pretrained(tool.save_pretrained(tmp_path))
    assert reloaded.configuration() == tool.configuration()
    for same in (tool, reloaded, copy.deepcopy(tool), pickle.loads(pickle.dumps(tool))):
        assert is_calibrated(same)
        assert same.verifier.calibration.after_fit.__self__ is same.verifier


@pytest.mark.parametrize("change", ["fused step", "data", "cast"])
def test_other_weights_void_the_calibration(tool, change):
    calibrate(tool)
    assert is_calibrated(tool)
    if change == "fused step":
        trainer = Trainer.from_tool(tool, optimizer=lambda p: torch.optim.AdamW(p, fused=True))
        trainer.step(
            trainer.capture({"mode": "verification", "inputs": PAIRS}, TARGETS, source="s")
        )
    elif change == "data":
        tool.verifier.model.classifier.bias.data[0] += 1
    else:
        tool.verifier.model.double()
    assert not is_calibrated(tool) and tool.verifier.calibration.temperature == 1


def test_weights_are_hashed_once(tool, monkeypatch):
    calibrate(tool)
    monkeypatch.setattr("hashlib.sha256", None)
    assert is_calibrated(tool)


def test_labels_that_say_nothing_must_be_given(tmp_path):
    tiny.deberta_nli(tmp_path, id2label={i: f"LABEL_{i}" for i in range(3)}, label2id=None)
    tool, order = Investigator.without_ranker(), {"support": 2, "contradiction": 0, "unknown": 1}
    with pytest.raises(InputError, match="verifier_labels"):
        tool.add_verifier(tmp_path)
    assert tool.verifier is None
    assert tool.add_verifier(tmp_path, verifier_labels=order).labels == order


def test_a_plain_encoder_gets_a_head_only_on_request_and_bert_warns(tiny_bert):
    tool = Investigator.without_ranker()
    with pytest.raises(InputError, match="not a three-label classifier"):
        tool.add_verifier(tiny_bert)
    with pytest.warns(UserWarning, match="segment ids"):
        assert tool.add_verifier(tiny_bert, allow_new_head=True)(PAIRS).shape == (2, 3)


@pytest.mark.parametrize(
    ("pairs", "targets", "field"),
    [
        ([], [], "pairs"),
        (PAIRS, ["support"], "targets"),
        (PAIRS, ["support", "maybe"], "a target"),
        ([{"premise": "a", "hypothesis": " "}], ["support"], r"pairs\[0\]\.hypothesis"),
    ],
)
def test_bad_pairs_are_refused_by_field(tool, pairs, targets, field):
    with pytest.raises(InputError, match=field):
        tool.verification_loss(pairs, targets)


def test_a_missing_verifier_is_named():
    with pytest.raises(InputError, match="no verifier"):
        Investigator({"vocabulary": ["a"]}).verify("a", [])


@pytest.mark.filterwarnings("ignore:A bert verifier")
def test_the_references_digest_is_ours(shared):
    from safetensors.torch import load_file

    from tensorcode.tools.verifier import Verifier

    folder = shared / "conformance/investigator-full/artifact"
    verifier = Verifier(json.loads((folder / "tensorcode_config.json").read_text())["config"])
    stored = load_file(folder / "model.safetensors")
    verifier.load_state_dict({name: stored[f"verifier.{name}"] for name in verifier.state_dict()})
    assert verifier.check(PAIRS)[0]["calibration_sample_count"] == 9
