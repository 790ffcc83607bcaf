"""A stored file with any one value replaced or missing is read, or refused with our own error."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorcode.errors import TensorCodeError
from tensorcode.experiments.reports.card import model_card
from tensorcode.experiments.reports.table import results_table
from tensorcode.experiments.run.provenance import provenance
from tensorcode.experiments.run.stored_record import read_record
from tensorcode.files import read_json
from tensorcode.lightning.contract import Start
from tensorcode.tools import load_tool
from tensorcode.tools.ranking_session import RankingSession
from tests.cognition import damaged
from tests.stored import ARTIFACTS, RELEASES


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return shutil.copytree(RELEASES[-1], tmp_path_factory.mktemp("damaged") / "release")


def fuzz(path, read, examples, parts=(None,)):
    """`parts` are top-level keys, to reach deeper than damage to the whole usually does."""
    text = path.read_text(encoding="utf-8")
    whole, refused = json.loads(text), []

    @settings(max_examples=examples)
    @given(st.sampled_from(parts), st.data())
    def attempt(part, data):
        value = data.draw(damaged(whole.get(part, {}) if part else whole))
        path.write_text(json.dumps(whole | {part: value} if part else value))
        try:
            read()
        except TensorCodeError as error:
            refused.append(error)

    try:
        attempt()
    finally:
        path.write_text(text, encoding="utf-8")
    assert refused


@pytest.mark.parametrize("name", ARTIFACTS)
def test_a_manifest(stored, name):
    parts = [*["config"] * 4, "extras", "prompts", None]
    fuzz(stored / name / "tensorcode_config.json", lambda: load_tool(stored / name), 30, parts)


def test_an_evaluation_record(stored):
    path = stored / "decision" / "evaluation.json"
    intact = read_json(path)

    def use():
        results_table(read_record(path))
        model_card(intact | {"stages": provenance(Start(init_from=path.parent))["stages"]})

    fuzz(path, use, 150, [None, "metrics", "intervals", "data", "stages"])


def test_a_ranking_session(stored):
    path, tool = stored / "ranking_session.json", load_tool(stored / "investigator")
    fuzz(path, lambda: RankingSession.load(path, tool), 100, ["history", None])


@pytest.mark.parametrize(
    ("name", "file"),
    [("chatbot", "chat_session.json"), ("cognition", "cognitive_chat_session.json")],
)
def test_a_chat_session(stored, name, file):
    bot = load_tool(stored / name)
    fuzz(stored / file, lambda: bot.load_session(stored / file), 80)
