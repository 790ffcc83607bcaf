import pytest

from tensorcode.datamodules.chat import ChatDataModule
from tensorcode.datamodules.questions import QuestionDataModule
from tensorcode.datamodules.retrieval import RetrievalDataModule
from tensorcode.errors import InputError
from tests.tables import loaded, saved

WORDS = ["apple", "river", "stone", "cloud"]


def read(folder, kind=ChatDataModule, settings=None, **templates):
    rows = [
        {name: text.format(n=n, word=word) for name, text in templates.items()}
        for n, word in enumerate(WORDS)
    ]
    return loaded(saved(folder / "a.csv", rows), kind, **settings or {})


@pytest.mark.parametrize(("request_", "whole"), [("instruction", "text"), ("question", "prompt")])
def test_a_column_of_finished_examples_is_not_the_prompt(tmp_path, request_, whole):
    columns = {request_: "Word {n}?", "output": "{word}", whole: "<u> Word {n}?\n<a> {word}</s>"}
    records, plan = read(tmp_path, **columns)
    assert records[0].inputs["messages"][0]["text"] == "Word 0?"
    assert plan["ignored_columns"] == [whole]


@pytest.mark.parametrize(
    ("kind", "columns"),
    [
        (ChatDataModule, {"input": "It is {word}, I think. Word {n}?", "target": "{word}"}),
        (ChatDataModule, {"system": "Say {word}.", "input": "Word {n}?", "target": "{word}"}),
        (ChatDataModule, {"history": '[["Word?", "{word}"]]', "input": "So?", "target": "{word}"}),
        (ChatDataModule, {"input": f"{WORDS}? Hint: {{word}}. So?", "target": "{word}"}),
        (QuestionDataModule, {"question": "Word {n}? {word}", "answer": "{word}"}),
        (RetrievalDataModule, {"text": "Word {n}? A  {word}", "answer": "a {word}"}),
    ],
)
def test_prompts_that_hold_their_targets_stop_the_run(tmp_path, kind, columns):
    with pytest.raises(InputError, match="line 2: the prompt contains its own target, as 4 of 4"):
        read(tmp_path, kind, **columns)
    assert len(read(tmp_path, kind, {"allow_target_in_prompt": True}, **columns)[0]) == 4


def test_a_single_finished_example_among_prompts_is_a_bad_row(tmp_path):
    rows = [{"input": f"Word {n}?", "target": word} for n, word in enumerate(WORDS)]
    rows[2]["input"] += " ### Response: stone<|end|>"
    with pytest.raises(InputError, match="line 3: the prompt ends with its own reply"):
        loaded(saved(tmp_path / "a.jsonl", rows), ChatDataModule)


@pytest.mark.parametrize(
    "columns",
    [
        {"question": "Word {n}?", "context": "The word is {word}."},
        {"input": f"Word {{n}} is one of {', '.join(WORDS)}. Which?"},
        {"input": "The singular of {word}s?"},
    ],
)
def test_evidence_and_lists_of_choices_may_hold_the_answer(tmp_path, columns):
    assert len(read(tmp_path, target="{word}", **columns)[0]) == 4
