"""Greedy generation with random weights: our GPT, or transformers' GPT-2 of the same size."""

import string
from collections.abc import Callable
from functools import partial

import torch
from stopwatch import calls, read_spec, report

PROMPT, NEW_TOKENS, CONTEXT = "To be, or not to", 128, 256
Generate = Callable[[int], object]


def ours(layers: int, heads: int, width: int, device: str) -> Generate:
    from tensorcode.agent import EOS, Agent, CharTokenizer, GPTModel

    tokenizer = CharTokenizer(string.printable)
    sizes = tokenizer.vocab_size, width, heads, 4 * width, layers, CONTEXT
    model = GPTModel(*sizes, positions="rotary")
    model.head.bias.data[EOS] = -1e4  # both sides write every token
    agent = Agent(model, tokenizer, config={"task": "text", "max_tokens": NEW_TOKENS})
    agent.to(device).eval()
    return lambda batch: agent.predict_batch([PROMPT] * batch)


def gpt2(layers: int, heads: int, width: int, device: str) -> Generate:
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"n_layer": layers, "n_head": heads, "n_embd": width, "n_positions": CONTEXT}
    ids = {"vocab_size": len(string.printable) + 4, "bos_token_id": None, "eos_token_id": None}
    # Its default GELU is written out in Python; PyTorch's is faster.
    config = AutoConfig.for_model("gpt2", activation_function="gelu", **sizes | ids)
    model = AutoModelForCausalLM.from_config(config).to(device).eval()

    @torch.inference_mode()
    def generate(batch: int) -> object:
        prompts = torch.ones(batch, len(PROMPT) + 1, dtype=torch.int64, device=device)
        return model.generate(prompts, max_new_tokens=NEW_TOKENS, do_sample=False).tolist()

    return generate


def main() -> None:
    spec, rates = read_spec(), {}
    build = ours if spec["side"] == "ours" else gpt2
    for name, ((layers, heads, width), batch) in spec["cases"].items():
        generate = build(layers, heads, width, spec["device"])
        rates[name] = calls(partial(generate, batch), batch * NEW_TOKENS, seconds=1)
    report(**rates)


if __name__ == "__main__":
    main()
