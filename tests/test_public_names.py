"""Names and wording that the public package's guides promise."""

import pytest

from tensorcode.tools import Planner, Scene, actions, planner


def test_plans_can_be_imported_beside_actions():
    assert (actions.ExecutablePlan, actions.PlanStep) == (planner.ExecutablePlan, planner.PlanStep)


def test_an_unknown_field_is_named_with_the_valid_ones():
    with pytest.raises(ValueError) as refused:
        Planner({"vocabulary": ["a"], "colour": "red"})
    valid = f"valid fields: {sorted(Planner.config_fields)}"
    assert str(refused.value) == f"Unknown Planner configuration fields: ['colour']; {valid}"


def test_each_mode_of_a_scene_lists_its_fields():
    assert set(Scene({"vocabulary": ["a"]}).configuration()) <= set(Scene.ranking_fields)
    assert "language_config" in set(Scene.language_fields) - set(Scene.ranking_fields)


@pytest.mark.parametrize(
    "code",
    [
        "from tensorcode.ops.vec import Transform",
        "from tensorcode import integrations",
        "from tensorcode import trace",
        "from tensorcode.training import Trainer; Trainer.from_ops({})",
    ],
)
def test_what_only_the_public_package_has_says_so(code):
    with pytest.raises((ImportError, NotImplementedError), match="environment of its own"):
        exec(code, {})
