"""Speed-ups can be switched off, survive a renamed kernel, and leave modules ordinary."""

import re
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune

from tensorcode.networks import speedups
from tensorcode.networks.backbones import packed_attention
from tensorcode.networks.backbones.registry import PLAIN, backbone_of
from tensorcode.networks.batches import Padding, Ragged
from tensorcode.networks.packing import pack
from tensorcode.networks.speedups import linear, private_torch
from tensorcode.tools import Chatbot, Investigator
from tests.conftest import ROOT
from tests.ranking import INPUTS, ranker, scores


@pytest.fixture(params=["vocabulary", "foundation"])
def tool(request, tiny_bert):
    is_plain = request.param == "vocabulary"
    return ranker() if is_plain else Investigator.from_foundation(tiny_bert).eval()


@pytest.mark.parametrize("name", private_torch.FOUND)
def test_pytorch_still_has_each_private_name(name):
    needs_onednn = name == "_linear_pointwise" and not torch.backends.mkldnn.is_available()
    assert needs_onednn or private_torch.FOUND[name] is not None


def test_private_names_of_pytorch_stand_in_one_file():
    private = re.compile(
        r"torch\.(ops(?!\.aten)|(\w+\.)*_[a-z])|\._version\b|\._forward_(pre_)?hooks"
    )
    folders = ("tensorcode", "datamodules", "experiments")
    files = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    using = [path.name for path in files if private.search(path.read_text(encoding="utf-8"))]
    assert using == ["private_torch.py"]


def test_the_plain_ways_agree_with_the_private_calls(monkeypatch):
    rows, weight = torch.randn(3, 8), torch.randn(4, 8)

    def results():
        values = [rows.clone(), weight.clone()]
        private_torch.multiply_all(values, 3.0)
        private_torch.subtract_all(values, [rows, weight])
        return [*values, private_torch.onednn_linear(rows, weight, None)]

    expected = results()
    monkeypatch.setattr(private_torch, "FOUND", dict.fromkeys(private_torch.FOUND))
    torch.testing.assert_close(results(), expected)
    assert not private_torch.cpu_has_bf16() and private_torch.has_hooks(nn.Linear(1, 1))


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(256,), (1, 256), (3, 5, 256)])
def test_a_large_layer_goes_through_onednn_and_gives_the_plain_product(monkeypatch, bias, shape):
    calls, kernel = [], private_torch.onednn_linear
    monkeypatch.setattr(linear, "_HAS_ONEDNN", True)
    monkeypatch.setattr(private_torch, "onednn_linear", lambda *a: calls.append(1) or kernel(*a))
    layer, strided = linear.QuickLinear(256, 256, bias=bias), torch.randn(*shape, 2)[..., 0]
    with torch.no_grad():
        torch.testing.assert_close(layer(strided), nn.Linear.forward(layer, strided))
    assert layer(strided).requires_grad and len(calls) == 1


@pytest.mark.parametrize(
    ("dtype", "dropout", "has_flash", "expected"),
    [
        (torch.bfloat16, 0.1, True, ["flash"]),
        (torch.bfloat16, 0.1, False, []),
        (torch.bfloat16, 0.0, False, ["efficient"]),
        (torch.float32, 0.1, True, []),
        (torch.float32, 0.0, True, ["efficient"]),
    ],
)
def test_dropout_never_reaches_the_kernel_whose_gradient_is_wrong(
    monkeypatch, dtype, dropout, has_flash, expected
):
    called = []
    for kind in ("flash", "efficient"):
        kernel = types.MethodType(lambda kind, q, *_, **__: called.append(kind) or [q], kind)
        monkeypatch.setitem(private_torch.FOUND, f"_{kind}_attention_forward", kernel)
    monkeypatch.setattr(torch.backends.cuda, "is_flash_attention_available", lambda: has_flash)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    parts = torch.randn(3, 5, 2, 8, dtype=dtype).unbind()
    mixed = private_torch.variable_length_attention(parts, torch.tensor([0, 5]), 5, 1.0, dropout)
    assert called == expected and (mixed is None) == (not expected)


@given(st.lists(st.integers(1, 20), min_size=1, max_size=5), st.booleans())
def test_padded_attention_is_exact_and_has_one_dropout_mask_both_ways(sizes, static):
    packed = pack(Ragged.of([[1] * size for size in sizes]), Padding(static))
    query, key, value = torch.randn(3, len(packed["ids"]), 2, 4).unbind()
    layout = packed_attention.Layout(packed)
    torch.testing.assert_close(
        packed_attention.attend_padded((query, key, value), packed, 0.5, 0.0),
        packed_attention.attend(query, key, value, layout, 0.5, 0.0),
    )
    # The result is linear in the values, so ⟨dL/dV, V⟩ is L only under the same mask.
    loss = packed_attention.attend_padded(
        (query, key, value.requires_grad_()), packed, 0.5, 0.3
    ).sum()
    (gradient,) = torch.autograd.grad(loss, value)
    torch.testing.assert_close((gradient * value).sum(), loss, atol=1e-4, rtol=1e-4)


def test_the_switch_changes_no_result(tool, tiny_t5):
    bot = Chatbot.from_foundation(tiny_t5, max_new_tokens=4).eval()
    quick = scores(tool(INPUTS)), bot.generate_batch(["the disk"])
    with speedups.switched_off():
        assert backbone_of(bot.foundation) is PLAIN
        assert scores(tool(INPUTS)) == pytest.approx(quick[0], abs=1e-5)
        assert bot.generate_batch(["the disk"]) == quick[1]
    assert backbone_of(bot.foundation) is not PLAIN


def test_single_calls_and_batches_honour_the_hooks_of_every_layer(tool):
    layers = [m for name, m in tool.named_modules() if isinstance(m, nn.Linear | nn.Embedding)]
    for call in (tool, lambda inputs: tool.predict_batch([inputs, inputs])):
        seen = set()
        hooks = [layer.register_forward_hook(lambda m, *_, s=seen: s.add(m)) for layer in layers]
        call(INPUTS)
        assert seen == set(layers)
        for hook in hooks:
            hook.remove()


def test_pruned_and_adapted_layers_are_used_as_they_are(tool):
    peft = pytest.importorskip("peft")
    before = scores(tool(INPUTS))
    prune.l1_unstructured(tool.rank.workspace.key.module, "weight", 0.5)
    config = peft.LoraConfig(r=2, target_modules=r"score\.module\.0", init_lora_weights=False)
    peft.inject_adapter_in_model(config, tool.rank)
    tool.rank.workspace.key.module.weight_orig.data *= 3
    changed = scores(tool.eval()(INPUTS))
    assert changed != pytest.approx(before, abs=1e-4)
    with speedups.switched_off():
        assert scores(tool(INPUTS)) == pytest.approx(changed, abs=1e-5)


def test_the_wrapped_model_stays_usable_after_calls_from_several_threads(tiny_bert):
    tool = Investigator.from_foundation(tiny_bert).eval()
    model, ids = tool.rank.foundation.model, torch.tensor([[2, 5, 6, 3]])
    before = model(ids).last_hidden_state
    with ThreadPoolExecutor(4) as pool:
        assert len({receipt["selected_id"] for receipt in pool.map(tool, [INPUTS] * 20)}) == 1
    assert torch.equal(model(ids).last_hidden_state, before)


def test_the_candidate_cache_sees_an_edit_of_one_weight(tiny_bert):
    tool = Investigator.from_foundation(tiny_bert).eval()
    before = scores(tool(INPUTS))
    (tokens,) = tool.tokenize([INPUTS["hypotheses"][0]["text"]])
    tool.rank.foundation.model.get_input_embeddings().weight.data[tokens.ids[1], 1] += 5
    cached = scores(tool(INPUTS))
    with speedups.switched_off():
        assert cached == pytest.approx(scores(tool(INPUTS)), abs=1e-6)
    assert cached != pytest.approx(before, abs=1e-6)
