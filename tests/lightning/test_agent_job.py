import pytest
import torch

from tensorcode.agent import Agent
from tests import jobs
from tests.running import failure, read_jsonl, run, train, write_jsonl


def lamp(state):
    return {"on": "lit", "off": "dark"}[state]


def conversation(request, state):
    call = {"name": "lamp", "arguments": {"state": state}}
    turns = {"human": request, "function_call": call, "observation": lamp(state)}
    turns["gpt"] = f"Now {lamp(state)}."
    return {"conversations": [{"from": role, "value": value} for role, value in turns.items()]}


def test_a_trained_agent_calls_tools_and_its_record_says_what_the_loop_does(tmp_path):
    rows = [conversation(f"{n} {state}", state) for n in range(20) for state in ("on", "off")]
    held_out = [conversation("31 on", "on"), conversation("42 off", "off")]
    held_out.append(conversation("53 on", "off"))
    files = [f"data.train={write_jsonl(tmp_path / 'train.jsonl', rows)}"]
    files.append(f"data.test={write_jsonl(tmp_path / 'test.jsonl', held_out)}")
    settings = ["model.d_model=32", "batch_size=12", "trainer.max_steps=90", "optimizer.lr=0.03"]
    settings.append("trainer.check_val_every_n_epoch=30")
    record = train(tmp_path / "run", *jobs.TINY_GPT, *files, *settings)
    artifact = tmp_path / "run" / "artifact"

    agent = Agent.from_pretrained(artifact)
    agent.tools.register(lamp)
    answers = [agent.run(request) for request in ("31 on", "42 off", "53 on")]
    assert answers == ["Now lit.", "Now dark.", "Now lit."]
    measured = record["metrics"]["test"]
    assert measured["exact_match"] == measured["call_accuracy"] == pytest.approx(2 / 3)
    assert "has no such tool" in (artifact / "README.md").read_text()

    (tmp_path / "requests.txt").write_text("31 on\n42 off\n")
    output = tmp_path / "replies.jsonl"
    run("predict", f"artifact={artifact}", f"input={tmp_path}/requests.txt", f"output={output}")
    assert [reply["call"]["args"] for reply in read_jsonl(output)] == ["state=on", "state=off"]


def test_text_is_learnt_evaluated_and_gone_on_from(tmp_path):
    settings = [*jobs.text_agent(tmp_path), "batch_size=8"]
    record = train(tmp_path / "run", *settings, "trainer.max_steps=40")
    loss, artifact = record["metrics"]["val"]["loss"], tmp_path / "run" / "artifact"
    assert loss < record["baselines"]["token_frequency"]["loss"]
    run("validate", f"artifact={artifact}")
    more = ["tool=agent", settings[-2], f"init_from={artifact}", "trainer.max_steps=1"]
    assert train(tmp_path / "more", *more)["baselines"]["start"]["loss"] == pytest.approx(loss)


@pytest.mark.parametrize("lora", [[], ["lora.rank=2"]])
def test_a_foundation_is_tuned_into_standard_tensors(tmp_path, lora):
    settings = [*jobs.causal_agent(tmp_path), *lora, "trainer.max_steps=4", "optimizer.lr=0.01"]
    record = train(tmp_path / "run", *settings)
    assert record["metrics"]["val"]["loss"] < record["baselines"]["untrained"]["loss"]
    before = Agent.from_foundation(tmp_path / "causal").state_dict()
    after = Agent.from_pretrained(tmp_path / "run" / "artifact").state_dict()
    assert before.keys() == after.keys()
    table = "model.network.model.embed_tokens.weight"
    assert torch.equal(before[table], after[table]) == bool(lora)


@pytest.mark.parametrize(
    ("text", "setting", "message"),
    [
        ("", "seed=0", "is empty"),
        ("To be", "seed=0", "too short"),
        ("To be. " * 50, "model.n_heads=3", "multiple of 6"),
        ("To be. " * 50, "model.strategy=beam", "strategy must be one of"),
        ("To be. " * 50, "lora.rank=2", "needs a foundation"),
    ],
    ids=range(5),
)
def test_mistakes_end_in_one_message(tmp_path, capsys, text, setting, message):
    (tmp_path / "book.txt").write_text(text)
    files = [f"data.train={tmp_path}/book.txt", f"output_dir={tmp_path}/run"]
    assert message in failure(capsys, "train", "tool=agent", *files, setting)
