import json

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from tensorcode.errors import InputError
from tensorcode.networks.batches import Padding, Ragged
from tensorcode.networks.rankers import cross, links
from tensorcode.tools import Investigator, Planner
from tests import tiny
from tests.ranking import INPUTS, any_inputs, ranker, scores

LONG = INPUTS | {"evidence": [{"source_id": "long", "text": "the disk is slow " * 30}]}


def cross_encoder(folder, kind="bert"):
    settings = {"num_labels": 1, "initializer_range": 0.3}
    return tiny.encoder(folder, kind, "AutoModelForSequenceClassification", **settings)


@pytest.fixture(scope="module")
def tool(tmp_path_factory):
    """With a short window, and with no part left silent."""
    folder = cross_encoder(tmp_path_factory.mktemp("cross"))
    torch.manual_seed(0)
    tool = Investigator.from_foundation(folder, architecture="cross", max_tokens=24, dimensions=8)
    for parameter in (*tool.rank.links.parameters(), *tool.rank.score.parameters()):
        torch.nn.init.normal_(parameter, std=0.3)
    return tool.eval()


@pytest.mark.parametrize("kind", ["bert", "electra", "roberta", "distilbert"])
def test_it_starts_from_the_cross_encoders_own_scores(tmp_path, kind):
    folder = cross_encoder(tmp_path, kind)
    inputs = {key: INPUTS[key] for key in ("question", "hypotheses")}
    receipt = Investigator.from_foundation(folder, architecture="cross")(inputs)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    options = {"return_tensors": "pt", "return_token_type_ids": kind != "distilbert"}
    pairs = (
        tiny.tokenizer()(inputs["question"], h["text"], **options) for h in inputs["hypotheses"]
    )
    assert scores(receipt) == pytest.approx([model(**p).logits.item() for p in pairs], abs=1e-5)


def test_other_encoders_get_a_new_head(tiny_bert, tiny_nli):
    plans = {"goal": INPUTS["question"], "plans": INPUTS["hypotheses"]}
    for folder in (tiny_bert, tiny_nli):
        planner = Planner.from_foundation(folder, architecture="cross")
        planner.loss(plans, [1.0, 2.0, 3.0]).backward()
        assert planner.rank.foundation.model.get_input_embeddings().weight.grad.any()


def test_receipts_are_those_of_a_standard_ranker(tool):
    receipt = tool(INPUTS)
    assert receipt.keys() == ranker()(INPUTS).keys()
    assert list(dict.fromkeys(receipt["attention_source_ids"])) == [None, "log:1", "log:2"]
    assert [sum(row) for row in receipt["attention"]] == pytest.approx([1] * 4)
    assert scores(tool.new_session()(INPUTS)) == scores(receipt)


def test_the_end_of_long_evidence_counts(tool):
    longer = [{"source_id": "long", "text": LONG["evidence"][0]["text"][:-5] + "down"}]
    before, after = tool(LONG), tool(LONG | {"evidence": longer})
    assert scores(before) != pytest.approx(scores(after), abs=1e-5)
    assert not before["input_truncated"]
    assert before["attention_source_ids"].count("long") > 120


@given(st.lists(any_inputs, min_size=2, max_size=3))
def test_a_batch_scores_as_single_calls_do(tool, batch):
    for receipt, inputs in zip(tool.predict_batch(batch), batch, strict=True):
        assert scores(receipt) == pytest.approx(scores(tool(inputs)), abs=1e-4)


def test_the_order_of_candidates_does_not_matter(tool, monkeypatch):
    monkeypatch.setattr(links, "LEADERS", 2)
    backwards = tool(INPUTS | {"hypotheses": INPUTS["hypotheses"][::-1]})
    assert scores(backwards)[::-1] == pytest.approx(scores(tool(INPUTS)), abs=1e-5)


def test_padding_for_graphs_changes_no_score(tool):
    texts = Ragged.of([t.ids for t in tool.tokenize(["why", "a b c " * 9, "disk", "a user", "b"])])
    cases = Ragged.of([[0, 1], [0]]), Ragged.of([[2, 3, 4], [4]])
    exact, padded = (tool.rank.batch(texts, *cases, Padding(static)) for static in (False, True))
    expected, found = (tool.rank(b).scores[b["candidate_mask"]] for b in (exact, padded))
    torch.testing.assert_close(found, expected)


def test_encoding_in_parts_gives_the_same_scores_and_gradients(tool, monkeypatch):
    def results():
        table = tool.rank.foundation.model.get_input_embeddings().weight
        return torch.tensor(scores(tool(LONG))), torch.autograd.grad(tool.loss(LONG, 0), table)

    whole = results()
    monkeypatch.setattr(cross, "_CPU_PASS", 100)
    monkeypatch.setattr(cross, "_CPU_KEPT", 100)
    torch.testing.assert_close(results(), whole, atol=1e-5, rtol=1e-3)


def test_a_named_candidate_is_linked_to_the_one_that_names_it():
    names_7_8, named, unrelated = [1, 2, 7, 8], [7, 8, 3, -1], [4, 5, 6, -1]
    ids, leaders = torch.tensor([[names_7_8, named, unrelated]]), torch.tensor([[0, 1, 2]])
    found = links.matches(ids, torch.tensor([[1, 2]]), torch.tensor([2]), leaders)
    assert found.own.any(2).tolist() == [[True, False, False]]
    assert found.towards[0, 0, 1].sum() > found.back[0, 0, 1].sum() > 0
    assert not found.towards[0, 0, 2].any()
    assert torch.equal(found.towards, found.back.transpose(1, 2))


def test_the_artifact_loads_here_and_says_what_it_is(tool, tmp_path):
    tool.save_pretrained(tmp_path)
    manifest = json.loads((tmp_path / "tensorcode_config.json").read_text())
    assert manifest["config"]["architecture_version"] == 2
    assert Investigator.from_pretrained(tmp_path)(LONG) == tool(LONG)


def test_the_reference_refuses_the_artifact(tool, tmp_path, reference):
    program = """
import sys
from tensorcode.tools import Investigator
try:
    Investigator.from_pretrained(sys.argv[1])
except ValueError as error:
    print(error)"""
    assert "architecture" in reference("-c", program, tool.save_pretrained(tmp_path))


def test_what_cannot_work_is_refused(tool, tiny_bert, tmp_path):
    with pytest.raises(InputError, match="needs a foundation"):
        ranker(architecture_version=2)
    with pytest.raises(InputError, match="'standard', 'cross'"):
        Investigator.from_foundation(tiny_bert, architecture="crossed")
    with pytest.raises(InputError, match="too little room"):
        Investigator.from_foundation(tiny_bert, architecture="cross", max_tokens=6)
    with pytest.raises(InputError, match="model_type"):
        Investigator.from_foundation(tiny.encoder(tmp_path, "mpnet"), architecture="cross")
    with pytest.raises(InputError, match="the limit is"):
        tool(INPUTS | {"evidence": [{"source_id": "huge", "text": "a " * 50_000}]})
