"""An encoder-decoder foundation, run in two halves so that a memory can stand between them.

A batch has `ids` and `mask` [B, N] and, for a loss, `labels` [B, L] (IGNORED where there is
none) and `labelled` [T]: the flat places of the labels, so that the head skips the padding.
"""

import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tensorcode import checks
from tensorcode.artifacts.transformers_version import STAMP
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.networks.backbones import t5
from tensorcode.networks.backbones.beam_search import beam_search
from tensorcode.networks.backbones.foundation import build_model, quiet_transformers
from tensorcode.networks.backbones.registry import backbone_of
from tensorcode.networks.backbones.token_loss import IGNORED, token_losses
from tensorcode.networks.batches import EXACT, Batch, Padding, Ragged

OnIds = Callable[[list[int]], None]
AUTO_CLASS = "AutoModelForSeq2SeqLM"
# Generation settings that leave greedy decoding as it is.
_NEUTRAL = {
    *("_from_model_config", STAMP, "use_cache", "max_length", "max_new_tokens"),
    *("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"),
    *("do_sample", "temperature", "top_k", "top_p", "output_attentions", "output_hidden_states"),
}


def build(stored_config: object, *, untied_head: bool) -> Any:
    model = build_model(AUTO_CLASS, stored_config)
    if not hasattr(model.config, "d_model"):
        raise InputError("foundation_config must have a d_model, as T5 and BART do")
    if untied_head and not has_untied_head(model):
        # transformers ties the head of a T5 whatever its configuration says.
        head = model.get_output_embeddings()
        head.weight = nn.Parameter(torch.empty(head.weight.shape))
        head.reset_parameters()
    for module in model.modules():
        if type(getattr(module, "act", None)).__name__ == "NewGELUActivation":
            module.act = nn.GELU("tanh")  # the same function as one kernel, not eight
    return model


def has_untied_head(model: Any) -> bool:
    return model.get_output_embeddings().weight is not model.get_input_embeddings().weight


def generation_json(model: Any) -> Json:
    """A model's generation settings in the one form that the artifact format allows."""
    settings: Json = json.loads(model.generation_config.to_json_string())
    return settings


def set_generation(model: Any, stored: object) -> None:
    settings = checks.fields(stored, "generation_config")
    with quiet_transformers("generation_config is not valid") as library:
        model.generation_config = library.GenerationConfig(**settings)


def prompt_batch(prompts: Ragged, pad_id: int, left: bool, padding: Padding = EXACT) -> Batch:
    ids, mask = _padded(prompts, padding.fine(_width(prompts, 32, padding)), pad_id, left)
    return {"ids": ids, "mask": mask}


def target_batch(targets: Ragged, pad_id: int, left: bool, padding: Padding = EXACT) -> Batch:
    labels, _ = _padded(targets, padding.coarse(_width(targets, 16, padding)), pad_id, left)
    real = labels != pad_id
    # With static shapes, ignored places fill the list up; a small batch lists them all.
    count = padding.coarse(max(int(real.sum()), 1024 * padding.static))
    labelled = (~real).flatten().argsort(stable=True)[:count]
    return {"labels": labels.masked_fill(~real, IGNORED), "labelled": labelled}


def _width(rows: Ragged, step: int, padding: Padding) -> int:
    """Each pair of widths needs a CUDA graph of its own, so static ones move in steps."""
    longest = int(rows.lengths.max())
    return -(-longest // step) * step if padding.static else longest


def _padded(rows: Ragged, width: int, pad_id: int, left: bool) -> tuple[Tensor, Tensor]:
    ids, mask = rows.padded(width, pad_id)
    if not left:
        return ids, mask
    return torch.full_like(ids, pad_id).masked_scatter(mask.flip(1), ids[mask]), mask.flip(1)


def encode(model: Any, ids: Tensor, mask: Tensor) -> Tensor:
    if backbone_of(model).runs_as_t5:
        return t5.encode(model, ids, mask)
    states: Tensor = model.get_encoder()(input_ids=ids, attention_mask=mask.long())[0]
    return states


def target_losses(model: Any, memory: Tensor, mask: Tensor, batch: Batch) -> Tensor:
    """The summed teacher-forced loss of each target. Each memory may have several in a run."""
    labels, places = batch["labels"], batch["labelled"]
    if backbone_of(model).runs_as_t5:
        head, states = model.lm_head, t5.decode(model, labels, memory, mask)
    else:
        each = (part.repeat_interleave(len(labels) // len(memory), 0) for part in (memory, mask))
        inputs = _decoder_inputs(*each) | {"use_cache": False, "return_dict": True}
        head, states = nn.Identity(), model(**inputs, labels=labels).logits
    losses = token_losses(
        head, states.flatten(0, 1).index_select(0, places), labels.flatten()[places]
    )
    return losses.new_zeros(labels.numel()).index_copy(0, places, losses).view_as(labels).sum(1)


def generate(
    model: Any,
    memory: Tensor,
    mask: Tensor,
    limit: int,
    beams: int | None = None,
    on_ids: OnIds | None = None,
) -> list[list[int]]:
    """One output a row under the stored settings, or all `beams` of each row in turn.

    `on_ids` sees a row's output as it grows, where the search never takes a token back.
    """
    settings = model.generation_config
    plain = all(value is None or key in _NEUTRAL for key, value in vars(settings).items())
    start = settings.decoder_start_token_id
    has_start = isinstance(start, int) and 0 <= start < model.config.vocab_size
    few_beams = 16 * (beams or 1) <= model.config.vocab_size  # the first step has to fill them
    if plain and has_start and few_beams and backbone_of(model).runs_as_t5:
        ends = settings.eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        decoding = t5.Decoding(model, memory, mask, limit)
        first = torch.full((len(memory), 1), start, device=memory.device)
        if beams and beams > 1:
            return [[start, *ids] for ids in beam_search(decoding, first, beams, ends, limit)]
        outputs = [[start] for _ in memory]
        for step in t5.greedy(decoding, first, ends, limit):
            for row, token in step:
                outputs[row].append(token)
                if on_ids:
                    on_ids(outputs[row])
        return outputs
    search = {"num_return_sequences": beams or 1} | ({"num_beams": beams} if beams else {})
    with quiet_transformers("generation failed under this generation_config"):
        found: list[list[int]] = model.generate(
            **_decoder_inputs(memory, mask),
            **search,
            max_new_tokens=limit,
            do_sample=False,
            return_dict_in_generate=False,
        ).tolist()
    return found


def _decoder_inputs(memory: Tensor, mask: Tensor) -> Json:
    from transformers.modeling_outputs import BaseModelOutput

    output: Any = BaseModelOutput
    return {"encoder_outputs": output(last_hidden_state=memory), "attention_mask": mask.long()}
