"""Tiny decoders whose chat templates have the habits of well-known families."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

# Tools in the system turn, calls as tagged JSON, and results in the user's turn.
QWEN = """
{%- set system = messages[0].content if messages[0].role == 'system' else 'Be kind.' -%}
{{ '<|im_start|>system\n' + system }}
{%- for tool in tools or [] %}{{ '\n' + tool | tojson }}{% endfor -%}
{{ '<|im_end|>\n' }}
{%- for m in messages if m.role != 'system' -%}
{%- if m.role == 'tool' -%}
{{ '<|im_start|>user\n<tool_response>' + m.content + '</tool_response>' }}
{%- else -%}
{{ '<|im_start|>' + m.role + '\n' + m.content }}
{%- for call in m.tool_calls or [] -%}
{{ '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson }}{{ '}\n</tool_call>' }}
{%- endfor -%}
{%- endif -%}
{{ '<|im_end|>\n' }}
{%- endfor -%}
{{ '<|im_start|>assistant\n' if add_generation_prompt }}"""
# One call a turn, as bare JSON.
LLAMA = """{{ bos_token }}
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor -%}
{%- for m in messages -%}
{{ '<|head|>' + ('ipython' if m.role == 'tool' else m.role) + '<|end_head|>\n\n' }}
{%- if m.tool_calls -%}
{{ raise_exception('one call at once') if m.tool_calls | length > 1 }}
{%- set call = m.tool_calls[0].function -%}
{{ '{"name": "' + call.name + '", "parameters": ' + call.arguments | tojson + '}' }}
{%- else %}{{ m.content | trim }}{% endif -%}
<|eot_id|>
{%- endfor -%}
{{ '<|head|>assistant<|end_head|>\n\n' if add_generation_prompt }}"""
# No system turn and no tools; its turns end in a token that is not the eos_token.
GEMMA = """{{ bos_token }}
{%- for m in messages -%}
{{ raise_exception('no system role') if m.role == 'system' }}
{{- raise_exception('roles must alternate') if (m.role == 'user') != (loop.index0 is even) }}
{{- '<start_of_turn>' + ('model' if m.role == 'assistant' else m.role) + '\n' }}
{{- m.content | trim + '<end_of_turn>\n' }}
{%- endfor -%}
{{ '<start_of_turn>model\n' if add_generation_prompt }}"""
# Only the last reply has its thoughts, and arguments stand between tags.
THINKING = """
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor -%}
{%- for m in messages -%}
{{ '<|im_start|>' + m.role + '\n' }}
{{- '<think></think>' if loop.last and m.role == 'assistant' }}{{ m.content }}
{%- for call in m.tool_calls or [] -%}
{{ '<function=' + call.function.name + '>\n' }}
{%- for key, value in call.function.arguments.items() -%}
{{ '<parameter=' + key + '>\n' + (value if value is string else value | tojson) }}
{{- '\n</parameter>\n' }}
{%- endfor -%}
</function>
{%- endfor -%}
{{ '<|im_end|>\n' }}
{%- endfor -%}
{{ '<|im_start|>assistant\n' if add_generation_prompt }}"""
STYLES = {
    "qwen": ("qwen2", QWEN),
    "llama": ("llama", LLAMA),
    "gemma": ("gemma2", GEMMA),
    "thinking": ("qwen3", THINKING),
    "base": ("gpt2", None),
}
_SPECIAL = (
    "<eos> <bos> <|im_start|> <|im_end|> <|head|> <|end_head|> <|eot_id|> <start_of_turn> "
    "<end_of_turn> <|endoftext|>"
)


def tokenizer(template):
    """Bytes, and a few merges that can reach across the end of a prompt."""
    pieces = [*_SPECIAL.split(), *sorted(pre_tokenizers.ByteLevel.alphabet()), "ĊĊ", "di", "sk"]
    merges = [("Ċ", "Ċ"), ("d", "i"), ("s", "k")]
    backend = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(_SPECIAL.split())
    backend.post_processor = processors.TemplateProcessing(
        single="<bos> $A", special_tokens=[("<bos>", 1)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<bos>", eos_token="<eos>", chat_template=template
    )


def chat_model(folder, style, dtype=torch.float32):
    kind, template = STYLES[style]
    words = tokenizer(template)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "head_dim": 16}
    sizes |= {"num_key_value_heads": 1, "intermediate_size": 64, "max_position_embeddings": 1024}
    ids = {"vocab_size": len(words), "bos_token_id": 1, "eos_token_id": 0, "pad_token_id": 0}
    caps = (
        {"final_logit_softcapping": 9.0, "attn_logit_softcapping": 1.0} if kind == "gemma2" else {}
    )
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.1, **sizes | ids | caps)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).save_pretrained(folder)
    words.save_pretrained(folder)
    return folder
