"""Tables that a linear classifier learns well, but not perfectly."""

import random

from tensorcode.tools import Decision
from tests.running import train, write_jsonl

FILLERS = [f"filler{number}" for number in range(30)]


def rows_of(labels, count, seed=0, noise=0.15):
    """Each label has five words of its own. Some rows borrow one from another label."""
    generator, rows = random.Random(seed), []
    for number in range(count):
        label = labels[number % len(labels)]
        topics = [generator.choice(labels) if generator.random() < noise else label for _ in "ab"]
        words = [f"{word_of(topic)}{generator.randrange(5)}" for topic in topics]
        rows.append({"text": " ".join(words + generator.sample(FILLERS, 3)), "label": label})
    return rows


def word_of(label):
    return "".join(filter(str.isalnum, label[::-1])).lower() + "x"


def fit(folder, rows, *settings, test=None):
    """The tool and its record."""
    folder.mkdir(exist_ok=True)
    data = [f"data.train={write_jsonl(folder / 'train.jsonl', rows)}"] if rows else []
    data += [f"data.test={write_jsonl(folder / 'test.jsonl', test)}"] if test else []
    record = train(folder / "run", "tool=decision", *data, *settings)
    return Decision.from_pretrained(folder / "run" / "artifact"), record


def receipts(tool, rows):
    return tool.predict_batch([row["text"] for row in rows])


def accuracy(tool, rows):
    pairs = zip(receipts(tool, rows), rows, strict=True)
    return sum(receipt["selected_id"] == row["label"] for receipt, row in pairs) / len(rows)


def encoder_for(folder, rows):
    """A random BERT that knows every word, so that a text's mean is a bag of its words."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    words = sorted({word for row in rows for word in row["text"].split()})
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "*", *words]
    vocabulary += sorted({row["label"] for row in rows if isinstance(row["label"], str)})
    BertTokenizer(vocab={word: n for n, word in enumerate(vocabulary)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 96, "num_attention_heads": 2, "intermediate_size": 8}
    model = BertModel(BertConfig(vocab_size=len(vocabulary), num_hidden_layers=1, **sizes))
    model.embeddings.position_embeddings.weight.data *= 0.1
    model.save_pretrained(folder)
    return f"foundation={folder}"
