import pytest
import torch

from tensorcode.networks.backbones import deberta
from tensorcode.networks.backbones.classifier import class_logits, runs_packed
from tensorcode.networks.backbones.foundation import Foundation
from tensorcode.networks.batches import Padding, Ragged
from tensorcode.networks.packing import pack
from tests import tiny

ROWS = Ragged.of([[2, *range(4 + size, 4 + 2 * size), 3] for size in (3, 40, 1, 12, 35)])


def classifier(folder, kind, **settings):
    settings |= {"initializer_range": 0.4}
    if kind == "deberta":
        tiny.deberta_nli(folder, **settings)
    else:
        tiny.nli(folder, kind, **settings)
    return Foundation.find(folder).load_model("AutoModelForSequenceClassification")


def assert_like_transformers(model, padding):
    def with_gradients(logits):
        loss = (logits * torch.arange(15.0).view(5, 3).sin()).sum()
        return logits, torch.autograd.grad(loss, list(model.parameters()))

    ids, mask = ROWS.padded()
    plain = with_gradients(model(input_ids=ids, attention_mask=mask.long()).logits)
    packed = with_gradients(class_logits(model, pack(ROWS, padding), 5 + padding.static)[:5])
    torch.testing.assert_close(packed, plain, atol=3e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("kind", "settings", "packed"),
    [
        ("bert", {}, True),
        ("roberta", {}, True),
        ("electra", {"embedding_size": 8}, True),
        ("distilbert", {}, True),
        ("deberta", {}, True),
        ("deberta", {"position_buckets": -1, "position_biased_input": True}, True),
        ("deberta", {"share_att_key": False}, False),
    ],
)
def test_logits_and_gradients_are_those_of_transformers(tmp_path, kind, settings, packed):
    model = classifier(tmp_path, kind, **settings)
    assert runs_packed(model) == packed
    assert_like_transformers(model, Padding(static=kind != "bert"))


def test_deberta_in_one_rectangle_as_on_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(deberta, "_by_length", deberta._all_together)
    assert_like_transformers(classifier(tmp_path, "deberta"), Padding(static=True))


def test_deberta_token_states_are_those_of_transformers(tmp_path):
    model = classifier(tmp_path, "deberta").base_model
    ids, mask = ROWS.padded()
    plain = model(input_ids=ids, attention_mask=mask.long()).last_hidden_state[mask]
    torch.testing.assert_close(deberta.token_states(model, pack(ROWS)), plain, atol=1e-4, rtol=1e-4)
