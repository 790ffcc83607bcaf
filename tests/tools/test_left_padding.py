"""The public package keeps a tokenizer's left padding in its artifacts."""

import json

import pytest
from tokenizers import Tokenizer

from tensorcode.errors import InputError
from tensorcode.tools import Decision
from tests import tiny
from tests.ranking import INPUTS, scores


def padding_left(folder):
    tool = Decision.from_foundation(folder).eval()
    words = Tokenizer.from_str(tool.config["tokenizer_json"])
    words.enable_padding(direction="left", pad_id=0, pad_token="[PAD]")
    return tool, tool.configuration() | {"tokenizer_json": words.to_str()}


def test_roberta_scores_as_in_the_reference(tmp_path, reference):
    _, config = padding_left(tiny.encoder(tmp_path / "roberta", "roberta"))
    (tmp_path / "config.json").write_text(json.dumps(config))
    program = """
import json, sys
from tensorcode.tools import Decision
tool = Decision(json.load(open(sys.argv[1] + "/config.json"))).eval()
tool.save_pretrained(sys.argv[1] + "/artifact")
print(json.dumps(tool(json.loads(sys.argv[2]))))"""
    theirs = json.loads(reference("-c", program, tmp_path, json.dumps(INPUTS)))
    ours = Decision.from_pretrained(tmp_path / "artifact")
    assert ours.tokenizer.pads_left
    assert scores(ours(INPUTS)) == pytest.approx(scores(theirs), abs=1e-5)


def test_bert_is_refused_as_its_positions_count_the_padding(tiny_bert):
    with pytest.raises(InputError, match="pads on the left"):
        Decision(padding_left(tiny_bert)[1])
