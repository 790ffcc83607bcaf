"""Scene's two rankers on tensors: learned patches, and CLIP's frozen perception.

Each has a fixed part (`perceive_*`), whose results can be kept for a whole run, and a learned
part (`forward`), which takes those results as the batch that `scene_batch` builds.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode.networks.batches import EXACT, Array, Batch, Padding, Ragged, offsets_of
from tensorcode.networks.layers import Wrapped, linear
from tensorcode.networks.rankers.scorer import Scorer
from tensorcode.networks.rankers.standard import Ranking
from tensorcode.networks.workspace import Workspace, summarise
from tensorcode.text.vocabulary import UNKNOWN_ID

_TEXTS_AT_ONCE = 128


def scene_batch(
    images: Tensor, questions: Ragged, texts: Ragged, candidates: Ragged, padding: Padding = EXACT
) -> Batch:
    """Perceived images and questions, with each example's candidates as rows of `texts`.

    `questions` and `candidates` may have a single row that all examples share.
    """
    if padding.static and len(candidates) > 1:
        texts = texts.take(np.arange(padding.coarse(len(texts))) % len(texts))
    batch: Batch = {"images": images}
    for name, rows in (("question", questions), ("text", texts)):
        batch[name], batch[f"{name}_mask"] = _rectangle(rows, padding)
    width = padding.exact_if_even(candidates.lengths)
    batch["candidates"], batch["candidate_mask"] = candidates.padded(width)
    return batch


def _rectangle(rows: Ragged, padding: Padding) -> tuple[Tensor, Tensor]:
    """Like `Ragged.padded`, for values that may be vectors."""
    lengths = rows.lengths
    places = np.arange(padding.coarse(lengths.max()))
    mask = places < lengths[:, None]
    values = rows.values[(rows.offsets[:-1, None] + places) * mask]
    return torch.from_numpy(values), torch.from_numpy(mask)


def unit_pixels(images: Tensor, dtype: torch.dtype) -> Tensor:
    """Values in [0, 1], from such values or from bytes."""
    return images.to(dtype) / 255 if images.dtype == torch.uint8 else images.to(dtype)


def patches(images: Tensor, size: int) -> Tensor:
    """[B, C, H, W] to [B, N, C·size·size], row by row, without leftover borders."""
    squares = images.unfold(2, size, size).unfold(3, size, size)
    return squares.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)


class SceneRanker(nn.Module, ABC):
    """Reads patch and question rows with the workspace, and scores the candidates."""

    def __init__(self, dimensions: int, slots: int, steps: int, patch_size: int) -> None:
        super().__init__()
        self.workspace = Workspace(dimensions, slots, steps)
        self.score = Scorer(dimensions)
        self.modality = nn.Parameter(torch.randn(2, dimensions) * 0.02)
        self.patch_size = patch_size

    def input_size(self, height: int, width: int) -> tuple[int, int]:
        """The size at which an image is cut into patches."""
        return height, width

    def patch_centres(self, height: int, width: int) -> list[list[float]]:
        """The [y, x] of each patch, in the pixels of the given image."""
        (rows, columns), p = self.input_size(height, width), self.patch_size
        return [
            [(i + 0.5) * p * height / rows, (j + 0.5) * p * width / columns]
            for i in range(rows // p)
            for j in range(columns // p)
        ]

    def perceive_images(self, images: Sequence[Tensor]) -> Tensor:
        """From images [C, H, W] that share an `input_size`."""
        return torch.stack([image.to(self.modality.device) for image in images])

    def perceive_questions(self, ids: Ragged) -> Ragged:
        return ids

    def perceive_candidates(self, ids: Ragged) -> Ragged:
        return ids

    @abstractmethod
    def embed(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Patch rows [B, N, d], question rows [B or 1, Q, d], their mask, and texts [U, d]."""

    def query(self, summary: Tensor, batch: Batch) -> Tensor:
        return summary

    def forward(self, batch: Batch, ablation: str | None = None) -> Ranking:
        seen, words, word_mask, texts = self.embed(batch)
        count = seen.shape[0]
        rows = torch.cat([seen, words.to(seen.dtype).expand(count, -1, -1)], 1)
        mask = nn.functional.pad(word_mask, (seen.shape[1], 0), value=True).expand(count, -1)
        slots, attention, relations = self.workspace(rows, mask)
        summary = self.query(summarise(slots, rows, mask, ablation), batch)
        candidates = nn.functional.embedding(batch["candidates"], texts)
        return Ranking(self.score(summary, candidates), attention, relations)


class PatchRanker(SceneRanker):
    def __init__(
        self,
        dimensions: int,
        slots: int,
        steps: int,
        patch_size: int,
        *,
        channels: int,
        words: int,
        max_tokens: int,
    ) -> None:
        super().__init__(dimensions, slots, steps, patch_size)
        self.image = Wrapped(nn.Conv2d(channels, dimensions, patch_size, patch_size))
        self.position = linear(2, dimensions)
        self.text = Wrapped(nn.Embedding(words, dimensions))
        self.text_position = nn.Embedding(max_tokens, dimensions)
        self.candidate_sequence = nn.GRU(dimensions, dimensions)

    def embed(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        limit = self.text_position.num_embeddings  # static padding may go past it
        question, mask = batch["question"][:, :limit], batch["question_mask"][:, :limit]
        places = self.text_position.weight[: question.shape[1]] + self.modality[1]
        texts = self._last_states(self.text(batch["text"]), batch["text_mask"])
        return self._patch_rows(batch["images"]), self.text(question) + places, mask, texts

    def _patch_rows(self, images: Tensor) -> Tensor:
        p, convolution = self.patch_size, self.image.module
        axes = (
            (torch.arange(side // p, device=images.device) + 0.5) * p / side
            for side in images.shape[2:]
        )
        centres = torch.cartesian_prod(*axes).to(self.modality.dtype)
        # The patches do not overlap, so the convolution is one matrix product.
        rows = unit_pixels(patches(images, p), centres.dtype) @ convolution.weight.flatten(1).T
        offsets: Tensor = self.position(centres) + convolution.bias + self.modality[0]
        return rows + offsets.to(rows.dtype)

    def _last_states(self, words: Tensor, mask: Tensor) -> Tensor:
        # Cell by cell, since cuDNN's GRU has no gradients in eval mode.
        weights = list(self.candidate_sequence.parameters())
        state = torch.zeros_like(words[:, 0])
        for word, real in zip(words.unbind(1), mask.unsqueeze(2).unbind(1), strict=True):
            state = torch.where(real, torch.gru_cell(word, state, *weights), state)
        return state

    @torch.no_grad()
    def warm_start(self, pixels: Tensor) -> None:
        """Scale the patch layer to these images, and turn each slot towards one corner."""
        convolution, position, space = self.image.module, self.position.module, self.workspace
        slots, d = space.queries.shape
        assert convolution.bias is not None
        convolution.weight /= pixels.std().clamp(min=0.02)
        usual = patches(pixels, self.patch_size).mean((0, 1))
        convolution.bias.sub_(convolution.weight.flatten(1) @ usual)
        self.text.module.weight.mul_(0.3)
        self.text.module.weight[UNKNOWN_ID] = 0
        self.text_position.weight.mul_(0.02)
        if d < 4:
            return
        # The first two features of a row hold its place, and those of a slot its corner.
        for tensor in (convolution.weight, convolution.bias, self.text.module.weight.T):
            tensor[:2] = 0
        position.weight.copy_(6 * torch.eye(d, 2))
        position.bias.copy_(-position.weight.sum(1) / 2)
        corners = torch.tensor([[1.0, 1], [-1, -1], [1, -1], [-1, 1]])
        space.queries.normal_()[:, :2] = 2 * corners[torch.arange(slots) % 4]
        for layer in (space.key, space.query):
            layer.module.weight.mul_(0.3)[:2] = d**0.25 / 2**0.5 * torch.eye(2, d)


class ClipRanker(SceneRanker):
    """A perceived image or question is CLIP's pooled state, followed by its patches or tokens."""

    def __init__(
        self,
        dimensions: int,
        slots: int,
        steps: int,
        clip: Any,
        *,
        mean: Sequence[float],
        spread: Sequence[float],
    ) -> None:
        vision, text = clip.config.vision_config, clip.config.text_config
        super().__init__(dimensions, slots, steps, vision.patch_size)
        self.foundation = clip.requires_grad_(False).eval()
        self.side: int = vision.image_size
        self.text_width: int = text.hidden_size
        self.mean, self.spread = list(mean), list(spread)
        shared = clip.config.projection_dim
        self.image_projection = linear(vision.hidden_size, dimensions)
        self.text_projection = linear(text.hidden_size, dimensions)
        self.candidate_projection = linear(shared, dimensions)
        self.global_projection = linear(2 * shared + 1, dimensions)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.foundation.eval()
        return self

    def input_size(self, height: int, width: int) -> tuple[int, int]:
        return self.side, self.side

    @torch.no_grad()
    def perceive_images(self, images: Sequence[Tensor]) -> Tensor:
        return self._perceived(torch.cat([self._square(image[None]) for image in images]))

    def perceive_batch(self, images: Tensor) -> Tensor:
        """`perceive_images`, of images [B, C, H, W]."""
        return self._perceived(self._square(images))

    def _perceived(self, pixels: Tensor) -> Tensor:
        mean, spread = (pixels.new_tensor(v).view(-1, 1, 1) for v in (self.mean, self.spread))
        pixels = ((pixels - mean) / spread).to(self.foundation.dtype)
        seen = self.foundation.vision_model(pixel_values=pixels, return_dict=True)
        return torch.cat([seen.pooler_output.unsqueeze(1), seen.last_hidden_state[:, 1:]], 1)

    def _square(self, images: Tensor) -> Tensor:
        pixels = unit_pixels(images.to(self.modality.device), torch.float32)
        square: Tensor = nn.functional.interpolate(
            pixels, (self.side, self.side), mode="bicubic", antialias=True, align_corners=False
        )
        return square

    def perceive_questions(self, ids: Ragged) -> Ragged:
        return self._perceive_texts(ids, ids.lengths + 1)

    def perceive_candidates(self, ids: Ragged) -> Ragged:
        return self._perceive_texts(ids, np.ones(len(ids), np.int64))

    @torch.no_grad()
    def _perceive_texts(self, ids: Ragged, kept: Array) -> Ragged:
        states = Ragged(np.empty((kept.sum(), self.text_width), np.float32), offsets_of(kept))
        order = np.argsort(ids.lengths)
        for group in np.split(order, range(_TEXTS_AT_ONCE, len(order), _TEXTS_AT_ONCE)):
            # Attention is causal, so padding on the right needs no mask.
            padded = ids.take(group).padded()[0].to(self.modality.device)
            read = self.foundation.text_model(input_ids=padded, return_dict=True)
            rows = torch.cat([read.pooler_output.unsqueeze(1), read.last_hidden_state], 1)
            for index, text in zip(group, rows.float().cpu().numpy(), strict=True):
                states[index][:] = text[: kept[index]]
        return states

    def embed(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        images, question, texts = self._states(batch, "images", "question", "text")
        return (
            self.image_projection(images[:, 1:]) + self.modality[0],
            self.text_projection(question[:, 1:]) + self.modality[1],
            batch["question_mask"][:, 1:],
            self.candidate_projection(self.foundation.text_projection(texts[:, 0])),
        )

    def query(self, summary: Tensor, batch: Batch) -> Tensor:
        images, question = self._states(batch, "images", "question")
        seen = self.foundation.visual_projection(images[:, 0])
        asked = self.foundation.text_projection(question[:, 0]).expand_as(seen)
        cosine = torch.cosine_similarity(seen, asked).unsqueeze(1).to(seen.dtype)
        whole: Tensor = self.global_projection(torch.cat([seen, asked, cosine], 1))
        return summary + whole

    @torch.no_grad()
    def warm_start(self, pixels: Tensor, texts: Sequence[Sequence[int]]) -> None:
        """Start as CLIP's own comparison of image and text, given a sample of each.

        The format has no place to normalise a text's vector. Taking off the mean image removes
        most of what its length would add to its score.
        """
        clip, shared = self.foundation, self.candidate_projection.module.in_features
        seen = clip.visual_projection(self.perceive_images(list(pixels))[:, 0])
        pooled = torch.from_numpy(self.perceive_candidates(Ragged.of(texts)).values)
        read = clip.text_projection(pooled.to(seen))
        d = self.modality.shape[1]
        basis = torch.eye(d) if d == shared else nn.init.orthogonal_(torch.empty(d, shared))
        of_text, of_image = self.candidate_projection.module, self.global_projection.module
        size = d**0.5 / 2  # of a projected vector, so that its entries are about ½
        of_text.weight.copy_(basis * size / read.norm(dim=1).mean())
        of_text.bias.zero_()
        of_image.weight.zero_()[:, :shared] = basis * size / seen.norm(dim=1).mean()
        of_image.bias.copy_(-of_image.weight[:, :shared] @ seen.mean(0))
        self.score.start_as_dot_product(float(clip.logit_scale.exp()) / size**2)
        # The workspace starts almost silent, as the mean of rows that are almost zero.
        self.workspace.start_as_mean()
        rows = (*self.image_projection.parameters(), *self.text_projection.parameters())
        for tensor in (*rows, self.modality):
            tensor.mul_(0.01)

    def _states(self, batch: Batch, *names: str) -> list[Tensor]:
        return [batch[name].to(self.modality.dtype) for name in names]
