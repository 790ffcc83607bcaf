import json

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tensorcode.errors import InputError
from tensorcode.training import Trainer, load_experience, read_experience

JUNK = st.sampled_from([None, True, -1, 2**70, 0.5, "", "tensor", [], [[]], {}, {"type": "dict"}])


@pytest.fixture
def saved(line, tmp_path):
    trainer = Trainer.from_tool(line(note="long " * 10_000))
    inputs = {"x": torch.ones(2, 3), "more": ("é", [None, 1, {2: torch.tensor(True)}])}
    experience = trainer.capture(inputs, 1.5, source="review:1")
    experience.save(tmp_path / "one.json", operations=trainer.operations)
    return trainer, experience, tmp_path / "one.json"


def test_a_file_is_small_and_gives_back_types_and_values(saved):
    trainer, experience, path = saved
    loaded = load_experience(path, operations=trainer.operations)
    assert repr(loaded) == repr(experience)
    (feedback,) = loaded.supervisions
    assert (feedback.target, feedback.source, feedback.loss) == (1.5, "review:1", "tool_objective")
    assert path.stat().st_size < 2000


def test_other_weights_are_accepted_but_not_another_configuration(saved, line):
    trainer, experience, path = saved
    fresh, other = Trainer.from_tool(line(**trainer.tool.config)), Trainer.from_tool(line(width=4))
    assert fresh.step(load_experience(path, operations=fresh.operations)) >= 0
    with pytest.raises(InputError, match=r"one\.json.*config\.width: 3 → 4"):
        load_experience(path, operations=other.operations)
    with pytest.raises(InputError, match="another configuration"):
        other.step(experience)


def test_the_files_of_the_reference_are_read(shared):
    checked = 0
    for case in shared.glob("conformance/*/cases.json"):
        for step in json.loads(case.read_text())["steps"]:
            if "experience" in step:
                experience = read_experience(case.parent / step["experience"])
                assert experience.source == step["expect"]["source"]
                assert experience.targets == step["expect"]["targets"]
                if "pixels" in step["inputs"]:
                    assert experience.inputs["pixels"].ndim == 3
                else:
                    assert experience.inputs == step["inputs"]
                checked += 1
    assert checked


def places(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list):
            yield from places(value)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused_by_name(saved, data):
    stored, damaged = json.loads(saved[2].read_text()), saved[2].with_name("damaged.json")
    node, key = data.draw(st.sampled_from(list(places(stored))))
    node[key] = data.draw(JUNK)
    damaged.write_text(json.dumps(stored))
    try:
        assert read_experience(damaged).source
    except InputError as error:
        assert "damaged.json" in str(error)
