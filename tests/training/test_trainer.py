import copy
import random
from functools import partial

import pytest
import torch

from tensorcode.errors import InputError
from tensorcode.training import Trainer

INPUTS = {"x": [1.0, 2.0, 3.0]}


def weights(tool):
    return {name: tensor.tolist() for name, tensor in tool.state_dict().items()}


def test_a_step_is_one_update_by_the_gradient(line):
    tool = line().eval()
    trainer = Trainer.from_tool(tool, lr=0.01)
    assert tool.training
    plain = copy.deepcopy(tool.eval())
    loss = plain.loss(INPUTS, 1.0)
    loss.backward()
    assert trainer.step(trainer.capture(INPUTS, 1.0, source="me")) == loss.item()
    torch.testing.assert_close(tool.fit.weight, plain.fit.weight - 0.01 * plain.fit.weight.grad)
    assert trainer.steps == 1 and not tool.training


def test_capture_copies_and_changes_nothing(line):
    trainer, inputs = Trainer.from_tool(line()), copy.deepcopy(INPUTS)
    before = weights(trainer.tool), torch.get_rng_state().tolist()
    experience = trainer.capture(inputs, 1.0, source="me")
    inputs["x"].clear()
    assert experience.inputs == INPUTS and trainer.tool.dropout.training
    assert (weights(trainer.tool), torch.get_rng_state().tolist()) == before
    with pytest.raises(InputError, match="source"):
        trainer.capture(INPUTS, 1.0, source=" ")
    with pytest.raises(InputError, match="loss is inf"):
        trainer.capture(INPUTS, 1e30, source="me")


def test_a_gradient_that_is_not_finite_updates_nothing(line):
    trainer = Trainer.from_tool(line())
    trainer.tool.fit.bias.register_hook(lambda gradient: gradient * torch.nan)
    before = weights(trainer.tool)
    with pytest.raises(InputError, match=r"fit\.bias"):
        trainer.step(trainer.capture(INPUTS, 1.0, source="me"))
    assert weights(trainer.tool) == before and trainer.steps == 0


def test_the_optimizer_must_cover_the_trainable_parameters(line):
    with pytest.raises(InputError, match="exactly"):
        Trainer.from_tool(line(), optimizer=lambda parameters: torch.optim.SGD(parameters[:1]))


@pytest.mark.parametrize(
    "optimizer", [partial(torch.optim.SGD, momentum=0.9), torch.optim.Adam, torch.optim.AdamW]
)
def test_a_resumed_run_equals_an_unbroken_one(line, tmp_path, optimizer):
    trainer = Trainer.from_tool(line(), optimizer=optimizer)
    experiences = [trainer.capture(INPUTS, target, source="me") for target in (1.0, 2.0)]
    trainer.tool.fit.eval()
    for epoch in range(2):
        trainer.fit(experiences)
        trainer.save_checkpoint(tmp_path, progress={"epoch": epoch})
    unbroken = trainer.fit(experiences, epochs=3), random.random(), weights(trainer.tool)

    resumed = Trainer.from_tool(line(), optimizer=partial(optimizer, lr=9.0))
    assert resumed.load_checkpoint(tmp_path) == {"epoch": 1}
    assert resumed.steps == 4 and not resumed.tool.fit.training
    assert (resumed.fit(experiences, epochs=3), random.random(), weights(resumed.tool)) == unbroken
    assert {path.name for path in tmp_path.iterdir()} == {"training.json", "training.safetensors"}


@pytest.mark.parametrize("fault", ["tensors", "state", "optimizer", "configuration"])
def test_a_checkpoint_that_does_not_fit_restores_nothing(line, tmp_path, fault):
    Trainer.from_tool(line()).save_checkpoint(tmp_path, progress={"epoch": 7})
    tensors, state = tmp_path / "training.safetensors", tmp_path / "training.json"
    if fault == "tensors":
        tensors.write_bytes(tensors.read_bytes()[:-1] + b"?")
    if fault == "state":
        state.write_text(state.read_text().replace('"epoch": 7', '"epoch": 8'))
    trainer = Trainer.from_tool(
        line(width=4) if fault == "configuration" else line(),
        optimizer=torch.optim.Adam if fault == "optimizer" else None,
    )
    before = weights(trainer.tool)
    with pytest.raises(InputError, match=r"checksum|another configuration"):
        trainer.load_checkpoint(tmp_path)
    assert weights(trainer.tool) == before and trainer.progress == {}
