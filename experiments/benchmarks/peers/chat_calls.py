"""Loading a Chatbot and generating with it in float32, under either `tensorcode`."""

from collections.abc import Callable

from stopwatch import calls, loads, read_rows, read_spec, report
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from tensorcode.tools import Chatbot

spec = read_spec()
rows = read_rows(spec["pairs"])
questions = [row["input"] for row in rows[:8]]


def load() -> Chatbot:
    return Chatbot.from_pretrained(spec["artifact"], device=spec["device"])


def load_transformers() -> object:
    model = AutoModelForSeq2SeqLM.from_pretrained(spec["foundation"]).to(spec["device"])
    return model, AutoTokenizer.from_pretrained(spec["foundation"])


bot = load()
cases: dict[str, Callable[[], list[str]]] = {
    "single": lambda: [bot.new_session()(question) for question in questions[:4]],
    "long": lambda: [bot.new_session()("Write a long story about a dog that flies to the moon.")],
    "batch": lambda: bot.generate_batch([f"user: {question}" for question in questions]),
}
texts = {name: call() for name, call in cases.items()}
report(
    **{name: calls(call, len(texts[name]), seconds=1) for name, call in cases.items()},
    load=loads(load),
    load_transformers=loads(load_transformers),
    texts=texts,
)
