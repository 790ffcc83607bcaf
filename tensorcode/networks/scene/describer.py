"""Scene's language mode on tensors: Idefics3, whose image features a gated workspace revises."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tensorcode.networks.backbones.token_loss import token_losses
from tensorcode.networks.batches import Batch, LossTerms, Ragged
from tensorcode.networks.layers import Freezable, linear
from tensorcode.networks.workspace import Reading, Workspace

_TILES_AT_ONCE = 8


def prompt_batch(images: Sequence[Tensor], prompts: Ragged) -> Batch:
    """For generation: `ids` [B, L] padded on the left, and every image's tiles end to end."""
    lengths = prompts.lengths
    mask = np.arange(lengths.max(), 0, -1) <= lengths[:, None]
    # Padding repeats the first token, so that a repetition penalty meets nothing new.
    ids = np.repeat(prompts.values[prompts.offsets[:-1], None], mask.shape[1], 1)
    ids[mask] = prompts.values
    return {
        "images": torch.cat(list(images)),
        "ids": torch.from_numpy(ids),
        "prompt_mask": torch.from_numpy(mask),
    }


def target_batch(images: Sequence[Tensor], prompts: Ragged, targets: Ragged) -> Batch:
    """For the loss: each prompt followed by its target, padded on the right."""
    joined = Ragged.of([[*prompts[row], *targets[row][:-1]] for row in range(len(prompts))])
    width = joined.lengths.max()
    wanted, target_mask = targets.padded()
    return {
        "images": torch.cat(list(images)),
        "ids": joined.padded(width)[0],
        "prompt_mask": prompts.padded(width)[1],
        "targets": wanted,
        "target_mask": target_mask,
    }


class Describer(Freezable):
    """A batch's `images` are tiles [T, 3, S, S], or the features [T, n, h] perceived from them."""

    def __init__(
        self, model: Any, dimensions: int, slots: int, steps: int, *, frozen: bool
    ) -> None:
        super().__init__()
        width = model.config.text_config.hidden_size
        self.model = model
        self.workspace = Workspace(dimensions, slots, steps)
        self.down = linear(width, dimensions)
        self.read = nn.MultiheadAttention(dimensions, 1, batch_first=True)
        self.up = linear(dimensions, width)
        self.gate = nn.Parameter(torch.zeros(()))
        self.freeze(frozen)

    def perceive(self, tiles: Tensor) -> Tensor:
        # `get_image_features` changes its result type between transformers versions.
        core = self.model.model
        seen = (
            core.vision_model(pixel_values=part, return_dict=True).last_hidden_state
            for part in tiles.to(self.model.dtype).split(_TILES_AT_ONCE)
        )
        return torch.cat([core.connector(states) for states in seen])

    def embed(self, batch: Batch, ablation: str | None = None) -> tuple[Tensor, Reading, Tensor]:
        """The language model's input [B, L, h], the workspace's reading, and the mask of its rows.

        `bypass` leaves the image features as they are; `zero` puts zeros in place of the slots.
        """
        ids, prompt, images = batch["ids"], batch["prompt_mask"], batch["images"]
        words = self.model.get_input_embeddings()(ids)
        features = (self.perceive(images) if images.ndim == 4 else images).flatten(0, 1)
        shows_image = prompt & (ids == self.model.config.image_token_id)
        # Features are laid out at their placeholders, so that no shape depends on a value.
        order = (shows_image.flatten().cumsum(0) - 1).clamp(min=0).view_as(ids)
        features = nn.functional.embedding(order, features.to(words.dtype))
        rows = self.down(torch.cat([features, words], 1).to(self.gate.dtype))
        mask = torch.cat([shows_image, prompt], 1)
        reading = self.workspace(rows, mask)
        if ablation != "bypass":
            slots = torch.zeros_like(reading.slots) if ablation == "zero" else reading.slots
            heard, _ = self.read(rows[:, : ids.shape[1]], slots, slots, need_weights=False)
            features = features + (self.gate.tanh() * self.up(heard)).to(words.dtype)
        return torch.where(shows_image.unsqueeze(2), features, words), reading, mask

    def target_losses(self, batch: Batch, ablation: str | None = None) -> Tensor:
        """The summed loss [B] of each target of a `target_batch`. Only the targets get logits."""
        targets, inputs = batch["targets"], self.embed(batch, ablation)[0]
        # Attention is causal, so padding on the right needs no mask.
        output = self.model.model.text_model(
            inputs_embeds=inputs, use_cache=False, return_dict=True
        )
        first = batch["prompt_mask"].sum(1, keepdim=True) - 1
        places = first + torch.arange(targets.shape[1], device=targets.device)
        places = places.clamp(max=inputs.shape[1] - 1).unsqueeze(2)
        states = output.last_hidden_state.take_along_dim(places, 1).flatten(0, 1)
        losses = token_losses(self.model.lm_head, states, targets.flatten())
        return torch.where(batch["target_mask"], losses.view_as(targets), 0.0).sum(1)

    def loss(self, batch: Batch) -> LossTerms:
        return LossTerms(self.target_losses(batch).sum(), batch["target_mask"].sum())

    def generate(
        self, batch: Batch, max_new_tokens: int, ablation: str | None = None
    ) -> tuple[Tensor, Reading, Tensor]:
        """The new ids [B, M] for a `prompt_batch`, with the reading and the mask of its rows."""
        inputs, reading, mask = self.embed(batch, ablation)
        ids = self.model.generate(
            input_ids=batch["ids"],
            inputs_embeds=inputs,
            attention_mask=batch["prompt_mask"].long(),
            max_new_tokens=max_new_tokens,
            do_sample=False,
            num_return_sequences=1,
            return_dict_in_generate=False,
        )
        return ids[:, inputs.shape[1] :], reading, mask
