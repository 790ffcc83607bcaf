"""What the card and the report say about a Scene."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorcode.checks import Json
from tensorcode.lightning.contract import Details, Rows
from tensorcode.lightning.evaluation.choices import worst_mistakes
from tensorcode.lightning.evaluation.generated_text import worst_texts
from tensorcode.lightning.roles import Reporter
from tensorcode.lightning.scene.data import SceneData, cases, description_scores
from tensorcode.lightning.scene.pictures import attention_picture, plain_picture
from tensorcode.lightning.scene.prediction import scene_inputs, usual_inputs
from tensorcode.networks.scene.ranker import PatchRanker
from tensorcode.tools.scene import Scene
from tensorcode.tools.scene.language import LanguageMode

_PICTURES_OF_EACH_KIND = 6

_PICTURES = 8
_NO_LABEL = {"id": "(another)", "text": "none of its labels"}


@dataclass
class SceneReporter(Reporter):
    tool: Scene
    data: SceneData

    def usage(self) -> str:
        fields = "".join(f"    {k!r}: {v!r},\n" for k, v in usual_inputs(self.tool).items())
        answer = "interpretation" if isinstance(self.tool.mode, LanguageMode) else "selected_id"
        return (
            "from PIL import Image\n\n"
            "Image.new('RGB', (64, 64), 'grey').save('example.png')  # stands for your image\n"
            f"receipt = tool({{\n    'pixels': tool.read_image('example.png'),\n{fields}}})\n"
            f"print(receipt[{answer!r}])"
        )

    def facts(self) -> Json:
        preprocessing = self.tool.preprocessing
        size = preprocessing.size and list(preprocessing.size)
        return {"images": {"channels": preprocessing.channels, "size": size}}

    def notes(self) -> list[str]:
        notes = [
            "`blank_image` and `shuffled_image` show each record a grey image, or another "
            "record's. What they keep of the result does not come from the image."
        ]
        if size := self.tool.preprocessing.size:
            notes.append(
                f"It was trained on images resized to {size[0]} × {size[1]} (height × width). "
                "`tool.read_image` and `tensorcode predict` do the same; tensors go in as given."
            )
        return notes


@dataclass
class RankingReporter(SceneReporter):
    workspace_ablation: str | None

    def details(self, rows: Rows, split: str) -> Details:
        named = [
            (case.candidates[truth] if truth >= 0 else _NO_LABEL, case.candidates[choice])
            for (case, _), truth, choice in zip(
                cases(self.tool, self.data, split), rows["truth"], rows["choice"], strict=True
            )
        ]
        worst, correct = worst_mistakes(rows), rows["place"] == 1
        mistakes = [
            {
                "image": record.inputs["source_id"],
                "question": record.inputs["question"],
                "right": named[row][0]["text"],
                "chosen": named[row][1]["text"],
                "confidence": f"{rows['confidence'][row]:.0%}",
            }
            for row, record in zip(worst, self.data.records(split, worst), strict=True)
        ]
        right = np.random.default_rng(0).permutation(np.flatnonzero(correct))
        shown = [*right[:_PICTURES_OF_EACH_KIND], *worst[:_PICTURES_OF_EACH_KIND]]
        pictures = [
            self._picture(record, *named[row])
            for row, record in zip(shown, self.data.records(split, shown), strict=True)
        ]
        confusion = [truth["id"] for truth, _ in named], [choice["id"] for _, choice in named]
        return Details(mistakes, confusion, (rows["confidence"], correct), pictures)

    def _picture(self, record: Any, truth: Json, choice: Json) -> tuple[bytes, str]:
        (inputs,) = scene_inputs(self.tool, [record])
        receipt = self.tool(inputs, workspace_ablation=self.workspace_ablation)
        verdict = "right" if choice is truth else f"wrong: {truth['text']}"
        asked = "" if "question" in self.tool.extras else f"{inputs['question']} "
        return attention_picture(
            inputs["pixels"], receipt
        ), f"{asked}→ {choice['text']} ({verdict})"

    def notes(self) -> list[str]:
        notes = [
            "Probabilities are not calibrated; `ece` says how far off they were.",
            "Patch attention shows routing; it does not explain the choice.",
        ]
        if isinstance(self.tool.rank, PatchRanker):
            notes.append(
                "The vocabulary in `tensorcode_config.json` holds words from the training data."
            )
        return [*notes, *super().notes()]


@dataclass
class PhotographReporter(RankingReporter):
    linear: Json

    def _picture(self, record: Any, truth: Json, choice: Json) -> tuple[bytes, str]:
        verdict = "right" if choice is truth else f"wrong: {truth['text']}"
        pixels = scene_inputs(self.tool, [record])[0]["pixels"]
        return plain_picture(pixels), f"{choice['text']} ({verdict})"

    def facts(self) -> Json:
        return super().facts() | self.linear

    def notes(self) -> list[str]:
        height, width = self.tool.config["image_size"]
        return [
            "It tells only the labels that it was trained on, and the `tensorcode` 0.4 package "
            "refuses it. Probabilities have a temperature fitted on held-out images.",
            f"Each image is scaled and cropped to {height} × {width} as its foundation's were.",
            super(RankingReporter, self).notes()[0],
        ]


@dataclass
class LanguageReporter(SceneReporter):
    lora: Json

    def details(self, rows: Rows, split: str) -> Details:
        scores = description_scores(self.data, rows, split)
        worst = worst_texts(scores)
        mistakes = [
            {
                "image": record.inputs["source_id"],
                "question": record.inputs["question"],
                "expected": record.target,
                "written": rows["text"][row],
            }
            for row, record in zip(worst, self.data.records(split, worst), strict=True)
        ]
        shown = np.random.default_rng(0).permutation(len(scores))[:_PICTURES]
        pictures = [
            (plain_picture(scene_inputs(self.tool, [record])[0]["pixels"]), rows["text"][row])
            for row, record in zip(shown, self.data.records(split, shown), strict=True)
        ]
        return Details(mistakes, pictures=pictures)

    def facts(self) -> Json:
        facts = super().facts() | {"gate": float(self.tool.language.gate.detach().tanh())}
        return facts | ({"lora": self.lora} if self.lora else {})

    def notes(self) -> list[str]:
        return [
            "Interpretations are generated and unverified. F1 and exact match count words shared "
            "with the given text, in answers cut at twice the length of the longest one.",
            *super().notes(),
        ]
