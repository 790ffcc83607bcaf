"""The Scene: ranks descriptions of an image, classifies it, or describes it in words."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.files import PathLike, blaming
from tensorcode.images import Preprocessing
from tensorcode.limits import MAX_IMAGE_SIDE
from tensorcode.networks.backbones.foundation import Foundation, config_json, quiet_transformers
from tensorcode.networks.scene.ranker import unit_pixels
from tensorcode.networks.workspace import checked_ablation
from tensorcode.tools.base import PretrainedModule, refuse_context
from tensorcode.tools.confidence import Confidence
from tensorcode.tools.ranking_inputs import checked_candidates
from tensorcode.tools.scene import backbone, language, ranking
from tensorcode.tools.scene.backbone import BackboneMode
from tensorcode.tools.scene.inputs import View, checked_view, pixel_bounds
from tensorcode.tools.scene.language import LanguageMode
from tensorcode.tools.scene.processor import digests, processor_files
from tensorcode.tools.scene.ranking import RankingMode

Inputs = Mapping[str, Any]
#: What the commands ask about an image if neither its record nor the tool has a question.
DEFAULT_QUESTION = "What does the image show?"


class Scene(PretrainedModule):
    """Its configuration chooses the mode: learned patches, CLIP, a vision backbone, or language."""

    ranking_fields = ranking.FIELDS
    language_fields = language.FIELDS
    config_fields = frozenset({*ranking_fields, *language_fields, *backbone.FIELDS})

    def __init__(self, config: Inputs, assets: Mapping[str, bytes] | None = None) -> None:
        """`assets` are CLIP's tokenizer or the language processor, by their artifact names."""
        super().__init__(config)
        self.mode: RankingMode | LanguageMode | BackboneMode
        if self.config.get("mode") == "language":
            self.mode = LanguageMode(self.config, assets or {})
            self.language = self.mode.network
        elif self.config.get("architecture_version") == backbone.ARCHITECTURE_VERSION:
            self.mode = BackboneMode(self.config)
            self.classifier = self.mode.network
        else:
            self.mode = RankingMode(self.config, assets or {})
            self.rank = self.mode.network

    @classmethod
    def from_stored(cls, config: Json, assets: Mapping[str, bytes]) -> Self:
        return cls(config, assets)

    def assets(self) -> dict[str, bytes]:
        return dict(self.mode.assets)

    def after_load(self) -> None:
        checks.text(self.extras.get("question", DEFAULT_QUESTION), "extras.question")
        if "labels" in self.extras:
            checked_candidates(self.extras["labels"], "extras.labels")
        if isinstance(self.mode, BackboneMode):
            count = self.config["label_count"]
            checks.items(self.extras.get("labels"), "extras.labels", count, count)
            Confidence.read(self.extras)
        _ = self.preprocessing

    @classmethod
    def from_foundation(
        cls,
        repo_id: PathLike = "openai/clip-vit-base-patch32",
        *,
        revision: str | None = None,
        local_files_only: bool = False,
        **options: Any,
    ) -> Self:
        """Copy CLIP, or a vision backbone, which needs `labels=[…]`. The head starts random.

        Args:
            repo_id: The model's Hub id or folder.
            revision: A branch, tag or commit on the Hub.
            local_files_only: Use only the Hub's local cache.
            options: Configuration fields.
        """
        source = Foundation.find(repo_id, revision=revision, local_files_only=local_files_only)
        if model_type(source) == "backbone":
            return cls._on_backbone(source, **options)
        clip = _model(source, "clip", "AutoModel")
        tokenizer = source.tokenizer_fields()["tokenizer_json"].encode()
        side = clip.config.vision_config.image_size
        config = {
            "foundation_config": config_json(clip),
            "foundation_source": _provenance(source),
            "tokenizer_sha256": hashlib.sha256(tokenizer).hexdigest(),
            "preprocessing": ranking.CLIP_PREPROCESSING,
            "max_image_size": max(side, ranking.DEFAULTS["max_image_size"]),
            **_clip_normalisation(source),
        }
        tool = cls(config | options, {ranking.TOKENIZER: tokenizer})
        tool.get_submodule("rank.foundation").load_state_dict(clip.state_dict())
        return tool

    @classmethod
    def _on_backbone(
        cls,
        source: Foundation,
        labels: Sequence[str] | None = None,
        image_size: Sequence[int] | None = None,
        **options: Any,
    ) -> Self:
        named = [{"id": name, "text": name} for name in checks.texts(labels, "labels", 2)]
        config, model = backbone.pretrained_backbone(source, image_size)
        own = {"label_count": len(named), "foundation_source": _provenance(source)}
        tool = cls(config | own | options)
        tool.classifier.backbone.model.load_state_dict(model.state_dict())
        tool.extras |= {"labels": checked_candidates(named, "labels"), "question": DEFAULT_QUESTION}
        return tool

    @classmethod
    def from_language_foundation(
        cls,
        repo_id: PathLike = "HuggingFaceTB/SmolVLM-500M-Instruct",
        *,
        revision: str | None = None,
        local_files_only: bool = False,
        tiles_per_side: int | None = None,
        **options: Any,
    ) -> Self:
        """Copy an Idefics3 model. The gate starts at zero, so it answers as the foundation does.

        `tiles_per_side` replaces the processor's own number; 1 shows an image as a single tile.
        """
        source = Foundation.find(repo_id, revision=revision, local_files_only=local_files_only)
        model = _model(source, "idefics3", language.AUTO_CLASS)
        files = processor_files(source.folder, tiles_per_side)
        config = {
            "mode": "language",
            "language_config": config_json(model),
            "generation_config": json.loads(model.generation_config.to_json_string()),
            "processor_hashes": digests(files),
            "foundation_source": _provenance(source),
        }
        assets = {language.PROCESSOR + name: content for name, content in files.items()}
        tool = cls(config | options, assets)
        tool.language.model.load_state_dict(model.state_dict())
        return tool

    @property
    def default_inputs(self) -> Json:
        """The question and labels that all training records shared. Inputs may leave them out."""
        stored = {"question": "question", "candidates": "labels"}
        return {field: self.extras[key] for field, key in stored.items() if key in self.extras}

    @property
    def preprocessing(self) -> Preprocessing:
        """How image files become this tool's pixels; a training run records the size."""
        if isinstance(self.mode, BackboneMode):
            return self.mode.preprocessing
        channels, smallest, largest = pixel_bounds(self.config)
        if "image_size" not in self.extras:
            return Preprocessing(channels, None, smallest, largest)
        height, width = (
            checks.integer(side, "image_size", smallest, min(largest, MAX_IMAGE_SIDE))
            for side in checks.items(self.extras["image_size"], "image_size", 2, 2)
        )
        return Preprocessing(channels, (height, width))

    def read_image(self, file: PathLike | bytes) -> Tensor:
        """The `pixels` of an image file, or of its content, prepared as they were in training."""
        decoded = self.preprocessing.decode(file if isinstance(file, bytes) else Path(file))
        return unit_pixels(torch.from_numpy(decoded), torch.float32)

    def forward(
        self, inputs: Inputs, *, context: object = None, workspace_ablation: str | None = None
    ) -> Json:
        """Rank the candidates or, in language mode, interpret the image. Returns the receipt.

        Args:
            inputs: The image as `pixels`, its `source_id`, and any `question` and `candidates`.
            context: Must be empty.
            workspace_ablation: `"zero"` or `"bypass"` switches the workspace off for this call.
        """
        refuse_context(context)
        return self._receipts([self.view_of(inputs)], checked_ablation(workspace_ablation))[0]

    def _receipts(self, views: Sequence[View], ablation: str | None) -> list[Json]:
        if isinstance(self.mode, BackboneMode):
            return self.mode.receipts(views, ablation, self.extras)
        return self.mode.receipts(views, ablation)

    def predict(self, inputs: Inputs, **options: Any) -> Json:
        receipt: Json = self(inputs, **options)
        return receipt

    def predict_batch(
        self,
        inputs: Iterable[Inputs],
        *,
        workspace_ablation: str | None = None,
        max_new_tokens: int | None = None,
    ) -> list[Json]:
        """The receipt of each input, in order, as single calls would give it.

        Args:
            inputs: A list of what a single call takes.
            workspace_ablation: `"zero"` or `"bypass"` switches the workspace off for this call.
            max_new_tokens: In language mode, the longest text to write.
        """
        if isinstance(inputs, Mapping | str):
            raise checks.refusal("inputs", "a list of inputs", inputs)
        views = []
        for index, one in enumerate(inputs):
            with blaming(f"inputs[{index}]"):
                views.append(self.view_of(one))
        ablation = checked_ablation(workspace_ablation)
        if max_new_tokens is None:
            return self._receipts(views, ablation)
        return self._language_mode().receipts(views, ablation, max_new_tokens)

    def interpret(
        self,
        inputs: Inputs,
        *,
        max_new_tokens: int | None = None,
        workspace_ablation: str | None = None,
    ) -> Json:
        """Answer the question about the image. Nothing verifies the answer."""
        mode, ablation = self._language_mode(), checked_ablation(workspace_ablation)
        return mode.receipts([self.view_of(inputs)], ablation, max_new_tokens)[0]

    def loss(self, inputs: Inputs, targets: object) -> Tensor:
        """For a candidate's id or index or, in language mode, for the wanted text.

        Args:
            inputs: The image as `pixels`, its `source_id`, and any `question` and `candidates`.
            targets: The right answer, in one of those forms.
        """
        if isinstance(self.mode, BackboneMode):
            return self.mode.loss(self.view_of(inputs), targets, self.extras)
        return self.mode.loss(self.view_of(inputs), targets)

    def view_of(self, inputs: Inputs) -> View:
        return checked_view(inputs, self.config, self.default_inputs)

    def _language_mode(self) -> LanguageMode:
        if not isinstance(self.mode, LanguageMode):
            raise InputError(
                "this Scene ranks supplied candidates and writes no text; "
                "Scene.from_language_foundation makes one that interprets"
            )
        return self.mode


def model_type(source: Foundation) -> str:
    """`clip`, `idefics3` or `backbone`: the kinds of foundation that a Scene can own."""
    kind = source.settings.get("model_type")
    if kind in ("clip", "idefics3"):
        return str(kind)
    if source.is_encoder_decoder or not {"num_channels", "vision_config"} & source.settings.keys():
        raise InputError(
            f"{source.repository} is a {kind} model. A Scene needs a vision backbone (such as "
            "DINOv2), to classify images, CLIP, to rank descriptions, or Idefics3 (such as "
            "SmolVLM), to write them"
        )
    return "backbone"


def _model(source: Foundation, kind: str, auto_class: str) -> Any:
    if model_type(source) != kind:
        other = "from_language_foundation" if kind == "clip" else "from_foundation"
        raise InputError(f"{source.repository} is no {kind} model; use Scene.{other}")
    return source.load_model(auto_class)


def _provenance(source: Foundation) -> Json:
    return {"repo_id": source.repository, "revision": source.revision}


def _clip_normalisation(source: Foundation) -> Json:
    from transformers import ImageProcessingMixin
    from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

    with quiet_transformers(f"{source.repository} has no image processor settings"):
        settings, _ = ImageProcessingMixin.get_image_processor_dict(source.folder)
    usual = {"image_mean": OPENAI_CLIP_MEAN, "image_std": OPENAI_CLIP_STD}
    return {name: settings.get(name, value) for name, value in usual.items()}
