import json
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer


def padded(rows: list[list[int]], fill: int) -> Any:
    width = max(1, *map(len, rows))
    return np.array([row + [fill] * (width - len(row)) for row in rows], np.int64)


def windows(tokens: list[Any], size: int) -> list[list[Any]]:
    """What is too long is read in pieces that overlap by a quarter."""
    stride = size - size // 4
    return [tokens[at : at + size] for at in range(0, max(len(tokens) - size, 0) + stride, stride)]


class Model:
    def __init__(self, folder: str, options: Any = None) -> None:
        self.session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)
        self.tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
        self.thresholds = json.loads(Path(folder, "thresholds.json").read_bytes())
        self.frame = json.loads(Path(folder, "pairing.json").read_bytes())

    def __call__(self, cases: list[dict[str, list[str]]]) -> list[dict[str, Any]]:
        return [self.rank(**case) for case in cases]

    def rank(self, context: list[str], candidates: list[str]) -> dict[str, Any]:
        """`context` is the question or the goal, and then each piece of evidence."""
        encoded = self.tokenizer.encode_batch_fast(context + candidates, add_special_tokens=False)
        texts, options = ([one.ids for one in encoded[: len(context)]], encoded[len(context) :])
        inputs = self.inputs(texts, [one.ids for one in options])
        names = [output.name for output in self.session.get_outputs()]
        result = dict(zip(names, self.session.run(None, inputs), strict=True))
        if "confidence" in result:
            result["abstained"] = float(result["confidence"]) < self.thresholds["abstain_below"]
        return result | {"selected": int(result["scores"].argmax())}

    def inputs(self, texts: list[list[int]], options: list[list[int]]) -> dict[str, Any]:
        """Each candidate with the context. A token goes with the row that it is averaged into."""
        between, room, task = self.frame["between"], self.frame["room"], len(texts[0])
        ids = [id_ for text in texts for id_ in text + between]
        context, size = [(id_, row) for row, id_ in enumerate(ids)], len(ids) - len(between)
        spare, has_evidence = len(ids) + len(options), len(texts) > 1
        before, after = ([(id_, spare) for id_ in self.frame[end]] for end in ("before", "after"))
        for_option = min(max(1, *map(len, options)), max(room - size, room // 2))
        lead = min(task, size if size <= room - for_option else (room - for_option) // 2)
        rest = context[lead + len(between) * (has_evidence and lead == task) : size]
        pieces = windows(rest, max(room - for_option - lead, 1))
        readings, segments, owners = [], [], []
        for number, option in enumerate(options):
            own = windows([(id_, len(ids) + number) for id_ in option], for_option)
            for piece, part in product(pieces, own):
                one, two = (part, piece) if has_evidence else (piece, part)
                one, two = before + context[:lead] + one + context[size:], two + after
                first, second = self.frame["segments"]
                readings.append(one + two)
                segments.append([first] * len(one) + [second] * len(two))
                owners.append(number)
        opening = min(65_536 // len(options) + 1, 256)
        return {
            "input_ids": padded([[id_ for id_, _ in one] for one in readings], self.frame["pad"]),
            "attention_mask": padded([[1] * len(one) for one in readings], 0),
            "token_type_ids": padded(segments, 0),
            "row_of": padded([[row for _, row in one] for one in readings], spare),
            "candidate_of": np.array(owners, np.int64),
            "context_ids": np.array(ids, np.int64),
            "candidate_ids": padded([option[:opening] for option in options], -1),
            "task_length": np.array([task + len(between)], np.int64),
        }
