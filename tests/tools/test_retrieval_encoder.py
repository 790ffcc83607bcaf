import pytest
import torch
import transformers

from tensorcode.errors import InputError
from tensorcode.networks import inference
from tensorcode.tools import Investigator
from tests import tiny

TEXTS = ["why did the disk fail", "disk", "the network was slow " * 9, "the database is down"]


@pytest.fixture
def tool(tiny_bert):
    return Investigator.from_retrieval_foundation(
        tiny_bert, pooling="masked_mean", normalize=True, max_tokens=16
    )


def test_embeddings_are_normalised_means_however_they_are_packed(tool, tiny_bert, monkeypatch):
    inputs = tiny.tokenizer()(TEXTS, max_length=16, truncation=True, padding=True)
    inputs = inputs.convert_to_tensors("pt")
    states = transformers.AutoModel.from_pretrained(tiny_bert)(**inputs).last_hidden_state
    expected = torch.nn.functional.normalize((states * inputs["attention_mask"][..., None]).sum(1))
    receipt = tool.episodic_encoder.receipt(TEXTS)
    torch.testing.assert_close(torch.tensor(receipt["embeddings"]), expected)
    assert receipt["input_truncated"] == [False, False, True, False]
    assert receipt["input_token_counts"] == [7, 3, 38, 6]
    monkeypatch.setattr(inference, "_CPU_TOKENS", 15)
    torch.testing.assert_close(tool.episodic_encoder.embed(TEXTS), expected)


def test_the_loss_averages_over_each_querys_positives(tool):
    vectors = tool.episodic_encoder.embed(TEXTS)
    log_p = (vectors[:2] @ vectors[2:].T / 0.05).log_softmax(1)
    inputs = {"queries": TEXTS[:2], "documents": TEXTS[2:]}
    loss = tool.eval().retrieval_loss(inputs, torch.tensor([[True, True], [False, True]]))
    torch.testing.assert_close(loss, -(log_p[0].mean() + log_p[1, 1]) / 2)
    for targets in ([[True, True], [False, False]], [[1, 0], [0, 1]], [[True], [True]]):
        with pytest.raises(InputError, match="targets"):
            tool.retrieval_loss(inputs, targets)


def test_a_new_ranker_takes_over_the_encoder(tool, tmp_path):
    ranker = Investigator({"vocabulary": ["disk"]})
    ranker.take_parts_from(tool)
    reloaded = Investigator.from_pretrained(ranker.save_pretrained(tmp_path))
    assert reloaded.has_ranker and not tool.has_ranker
    assert reloaded.episodic_encoder.receipt(TEXTS) == tool.episodic_encoder.receipt(TEXTS)


@pytest.mark.parametrize("option", [{"pooling": "sum"}, {"max_tokens": 301}, {"colour": 1}])
def test_bad_settings_are_refused_by_name(tiny_bert, option):
    with pytest.raises(InputError, match=next(iter(option))):
        Investigator.without_ranker().add_retrieval_encoder(tiny_bert, **option)
