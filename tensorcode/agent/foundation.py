"""A Hugging Face causal model in the place of the GPT."""

import inspect
from typing import Any

import torch
from torch import Tensor

from tensorcode import checks
from tensorcode.agent.model import CausalModel
from tensorcode.artifacts.weights import is_loading
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.limits import MAX_TOKENS
from tensorcode.networks.backbones.foundation import (
    Foundation,
    build_model,
    config_json,
    max_positions,
)

AUTO_CLASS = "AutoModelForCausalLM"


class FoundationModel(CausalModel):
    def __init__(self, foundation_config: Json, max_seq: int | None = None) -> None:
        super().__init__()
        self.network = build_model(AUTO_CLASS, foundation_config)
        config = self.network.config.get_text_config()
        if not is_loading():
            _refuse_encoder(config)
        if getattr(config, "attn_logit_softcapping", None):  # fused attention leaves it out
            self.network.set_attn_implementation("eager")
        self._cap = getattr(config, "final_logit_softcapping", None)
        self._scale = getattr(config, "logit_scale", None) or 1 / getattr(
            config, "logits_scaling", 1
        )
        self.vocab_size = self.network.get_input_embeddings().num_embeddings
        most = max_positions(self.network) or MAX_TOKENS
        self.max_seq = min(checks.integer(max_seq or most, "max_seq", 2), most)
        # transformers renamed this argument within the versions that we support.
        arguments = inspect.signature(self.network.base_model.forward).parameters
        self._cache_name = "cache" if "cache" in arguments else "past_key_values"

    @classmethod
    def load(cls, foundation: Foundation, max_seq: int | None = None) -> "FoundationModel":
        pretrained = foundation.load_model(AUTO_CLASS)
        model = cls(config_json(pretrained), max_seq)
        model.take_weights(pretrained, foundation.repository)
        return model

    @torch.no_grad()
    def take_weights(self, pretrained: Any, name: str) -> None:
        """Checked, as transformers also loads encoders as causal models, and heads differ."""
        self.network.load_state_dict(pretrained.state_dict())
        ids = torch.tensor([[4, 5, 6], [4, 5, 7]])
        expected = pretrained(ids).logits
        if not torch.allclose(expected[0, :2], expected[1, :2], rtol=0, atol=1e-6):
            raise InputError(f"{name} reads ahead: this needs a causal (GPT-style) model")
        if not torch.allclose(self.eval()(ids), expected, rtol=1e-3, atol=1e-2):
            raise InputError(f"{name} has an output head that cannot be reproduced here")
        self.train()

    def states(self, ids: Tensor, cache: Any = None, pads: Tensor | None = None) -> Tensor:
        options = {self._cache_name: cache}
        if pads is not None:
            past = 0 if cache is None else cache.get_seq_length()
            places = torch.arange(past + ids.shape[1], device=ids.device) - pads.unsqueeze(1)
            options |= {
                "attention_mask": places >= 0,
                "position_ids": places[:, past:].clamp(0, self.max_seq - 1),
            }
        output = self.network.base_model(ids, use_cache=cache is not None, **options)
        states: Tensor = output.last_hidden_state
        return states

    def logits(self, states: Tensor) -> Tensor:
        logits: Tensor = self.network.get_output_embeddings()(states)
        logits = logits if self._scale == 1 else logits * self._scale
        return (logits / self._cap).tanh() * self._cap if self._cap else logits

    def new_cache(self) -> Any:
        from transformers import DynamicCache

        return DynamicCache(config=self.network.config)

    def configuration(self) -> Json:
        return {"foundation_config": config_json(self.network), "max_seq": self.max_seq}


def _refuse_encoder(config: Any) -> None:
    """transformers gives BERT a causal head too, which would read each token that it predicts."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES as MASKED

    if config.model_type in MASKED and not getattr(config, "is_decoder", False):
        raise InputError(
            f"the foundation is a {config.model_type} encoder, which cannot write text. Choose a "
            "causal model, such as HuggingFaceTB/SmolLM2-135M-Instruct"
        )
