"""What a user would write in place of `tensorcode train tool=decision`: read, fit, test, save.

It imports only what its own kind needs, as start-up is part of the comparison.
"""

import csv
import json
import pickle
import sys
from pathlib import Path
from typing import Any

spec = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))


def read(path: str) -> tuple[list[str], list[str]]:
    with Path(path).open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    return [text for text, _ in rows], [label for _, label in rows]


(texts, labels), (test_texts, test_labels) = read(spec["train"]), read(spec["test"])


def svm() -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    model = make_pipeline(words, LinearSVC()).fit(texts, labels)
    Path("model.pickle").write_bytes(pickle.dumps(model))
    return model.predict(test_texts)


def regression() -> Any:
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression

    encoder = SentenceTransformer(spec["foundation"], device=spec["device"])
    model = LogisticRegression(C=30, max_iter=300).fit(encoder.encode(texts), labels)
    Path("model.pickle").write_bytes(pickle.dumps(model))
    return model.predict(encoder.encode(test_texts))


predicted = {"svm": svm, "regression": regression}[spec["kind"]]()
right = sum(ours == theirs for ours, theirs in zip(predicted, test_labels, strict=True))
print(json.dumps({"accuracy": float(right / len(test_labels))}))
