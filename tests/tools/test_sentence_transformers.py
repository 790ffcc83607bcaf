"""An encoder is the one that was published, before and after it is trained."""

import json

import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    LayerNorm,
    Normalize,
    Pooling,
    Transformer,
)

from tensorcode.errors import InputError
from tensorcode.tools import Investigator
from tests import tiny
from tests.running import train, write_jsonl

TEXTS = ["Why did the disk fail", "disk", "the network was slow " * 9, " the database is down "]
PROMPTS = {"query": "why: ", "passage": "what: ", "other": "user "}


def published(folder, base, *modules, **options):
    words = Transformer(str(base), max_seq_length=20)
    model = SentenceTransformer(modules=[words, *modules], device="cpu", **options)
    model.save(str(folder), create_model_card=False)
    return folder


def encoder_of(folder, **options):
    tool = Investigator.without_ranker()
    return tool, tool.add_retrieval_encoder(folder, **options)


def assert_same(encoder, folder):
    theirs = SentenceTransformer(str(folder), device="cpu")
    document = theirs.prompts.get("document") or theirs.prompts.get("passage", "")
    for role, prompt in ((None, None), ("query", theirs.prompts["query"]), ("document", document)):
        expected = theirs.encode(TEXTS, prompt=prompt, convert_to_tensor=True)
        torch.testing.assert_close(encoder.embed(TEXTS, role), expected, atol=1e-5, rtol=0)
    asked, searched = encoder.embed(TEXTS[:2], "query"), encoder.embed(TEXTS, "document")
    torch.testing.assert_close(encoder.scores(TEXTS[:2], TEXTS), theirs.similarity(asked, searched))


@pytest.mark.parametrize(
    ("modules", "options"),
    [
        (lambda: [Pooling(16, "cls"), Normalize()], {}),
        (lambda: [Pooling(16, "lasttoken")], {"prompts": PROMPTS, "default_prompt_name": "other"}),
        (lambda: [Pooling(16, "weightedmean")], {"similarity_fn_name": "dot"}),
        (lambda: [Pooling(16, ("mean_sqrt_len_tokens", "max")), Dense(32, 6), Normalize()], {}),
        (lambda: [Pooling(16), Dense(16, 8, False, torch.nn.Identity()), Dense(8, 4)], {}),
    ],
)
def test_embeddings_are_theirs_when_read_stored_and_written(tiny_bert, tmp_path, modules, options):
    folder = published(tmp_path / "theirs", tiny_bert, *modules(), **options)
    tool, encoder = encoder_of(folder)
    assert_same(encoder, folder)
    assert tool.config["retrieval_encoder"]["architecture_version"] == 2
    stored = Investigator.from_pretrained(tool.save_pretrained(tmp_path / "ours")).episodic_encoder
    assert_same(stored, folder)
    assert_same(encoder, stored.save_sentence_transformer(tmp_path / "written"))


def test_a_decoder_is_pooled_at_its_last_token(tmp_path):
    folder = published(tmp_path / "st", tiny.causal(tmp_path / "lm"), Pooling(16, "lasttoken"))
    assert_same(encoder_of(folder)[1], folder)


def test_dense_layers_and_prefixes_are_trained_and_travel(tiny_bert, tmp_path):
    folder = published(tmp_path / "st", tiny_bert, Pooling(16, "cls"), Dense(16, 8))
    rows = [{"query": f"why {word}", "positives": [f"the {word}"]} for word in tiny.WORDS.split()]
    settings = (f"data.train={write_jsonl(tmp_path / 'rows.jsonl', rows)}", "trainer.max_steps=2")
    settings += ("model.query_prefix='user: '", "sentence_transformer=true", "optimizer.lr=0.01")
    train(tmp_path / "run", "tool=retrieval", f"foundation={folder}", *settings)
    before = encoder_of(folder)[1]
    after = Investigator.from_pretrained(tmp_path / "run/artifact").episodic_encoder
    assert not torch.equal(*(e.pool.dense[0]["linear"].weight for e in (before, after)))
    assert after.tokenize(["why"], "query") == before.tokenize(["user: why"])
    assert_same(after, tmp_path / "run/sentence_transformer")


def test_the_reference_loads_a_plain_encoder_and_refuses_another(tiny_bert, tmp_path, reference):
    plain = published(tmp_path / "st", tiny_bert, Pooling(16), Normalize())
    options = ({}, {"query_prefix": "why "}, {"pooling": "cls"}, {"normalize": False})
    saved = [
        encoder_of(plain, **own)[0].save_pretrained(tmp_path / str(number))
        for number, own in enumerate(options)
    ]
    program = """
import sys
from tensorcode.tools import Investigator
for path in sys.argv[1:]:
    try:
        print(bool(Investigator.from_pretrained(path)))
    except ValueError:
        print(False)"""
    assert reference("-c", program, *saved).split() == ["True", "False", "False", "False"]


def test_what_cannot_be_reproduced_is_refused(tiny_bert, tmp_path):
    unknown = published(tmp_path / "a", tiny_bert, Pooling(16), LayerNorm(16))
    with pytest.raises(InputError, match="LayerNorm"):
        encoder_of(unknown)
    apart = published(tmp_path / "b", tiny_bert, Pooling(16, include_prompt=False), prompts=PROMPTS)
    with pytest.raises(InputError, match="include_prompt"):
        encoder_of(apart)
    dense = published(tmp_path / "c", tiny_bert, Pooling(16), Dense(16, 4))
    config = json.loads((dense / "2_Dense/config.json").read_text())
    (dense / "2_Dense/config.json").write_text(
        json.dumps(config | {"activation_function": "os.system"})
    )
    with pytest.raises(InputError, match="plain dense layer"):
        encoder_of(dense)
