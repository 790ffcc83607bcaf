"""Tiny real transformers models with random weights, saved as local foundations."""

import string

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

SPECIAL = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
}
WORDS = "the a is was of to and why what did fail disk full network slow database down user"
NLI_LABELS = {0: "contradiction", 1: "entailment", 2: "neutral"}


def tokenizer(*, seq2seq=False):
    """Word pieces that spell any ASCII text. [PAD] is 0 and [SEP], which ends a text, is 3."""
    letters = string.ascii_lowercase + string.digits
    pieces = [*SPECIAL.values(), *WORDS.split(), *letters, *string.punctuation]
    pieces = dict.fromkeys(pieces + [f"##{letter}" for letter in letters])
    backend = Tokenizer(models.WordPiece({p: i for i, p in enumerate(pieces)}, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    start = "" if seq2seq else "[CLS] "
    backend.post_processor = processors.TemplateProcessing(
        single=f"{start}$A [SEP]",
        pair=f"{start}$A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
    )
    roles = SPECIAL | ({"eos_token": "[SEP]"} if seq2seq else {})
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles)


def save(folder, auto_class, kind, *, seq2seq=False, **settings):
    words = tokenizer(seq2seq=seq2seq)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(words), pad_token_id=0, **settings
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        getattr(transformers, auto_class).from_config(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


def encoder(folder, kind="bert", auto_class="AutoModel", **settings):
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": 300,
        "hidden_dim" if kind == "distilbert" else "intermediate_size": 32,
    }
    return save(folder, auto_class, kind, **sizes | settings)


def nli(folder, kind="bert", **settings):
    labels = {"id2label": NLI_LABELS, "label2id": {v: k for k, v in NLI_LABELS.items()}}
    return encoder(folder, kind, "AutoModelForSequenceClassification", **labels | settings)


def deberta_nli(folder, **settings):
    """Shaped like DeBERTa-v3, with so few position buckets that short texts reach the last."""
    v3 = {
        "relative_attention": True,
        "position_buckets": 8,
        "max_relative_positions": 20,
        "pos_att_type": ["p2c", "c2p"],
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
        "position_biased_input": False,
        "pooler_hidden_size": 16,
    }
    return nli(folder, "deberta-v2", **v3 | settings)


def t5(folder, **settings):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    ids = {"eos_token_id": 3, "decoder_start_token_id": 0}
    return save(folder, "AutoModelForSeq2SeqLM", "t5", seq2seq=True, **sizes | ids | settings)


def flan(folder):
    """A T5 as FLAN-T5 has it: gated, unscaled, with an output head of its own."""
    t5(folder, feed_forward_proj="gated-gelu", tie_word_embeddings=False, num_layers=2)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    seeded = torch.Generator().manual_seed(1)
    head = torch.randn(model.lm_head.weight.shape, generator=seeded)
    model.lm_head.weight = torch.nn.Parameter(head)
    model.save_pretrained(folder)
    return folder


def sentencepiece_t5(folder):
    """A FLAN-like T5 whose tokenizer, like the real one, has no braces and no line breaks."""
    flan(folder)
    pieces = ["<pad>", "</s>", "<unk>", "▁", *(f"▁{word}" for word in WORDS.split())]
    pieces += [*string.ascii_letters, *string.digits, *'":.,']
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
    backend.normalizer = normalizers.NFKC()
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    backend.decoder = decoders.Metaspace()
    backend.post_processor = processors.TemplateProcessing(
        single="$A </s>", special_tokens=[("</s>", 1)]
    )
    roles = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles).save_pretrained(folder)
    transformers.GenerationConfig(eos_token_id=1, decoder_start_token_id=0).save_pretrained(folder)
    return folder


def bart(folder):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    sizes = {f"{half}_{key}": sizes[key] for half in ("encoder", "decoder") for key in sizes}
    ids = {"bos_token_id": 2, "eos_token_id": 3, "decoder_start_token_id": 3}
    settings = sizes | ids | {"d_model": 16, "max_position_embeddings": 64, "init_std": 0.5}
    return save(folder, "AutoModelForSeq2SeqLM", "bart", seq2seq=True, **settings)


def causal(folder, kind="llama"):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 32, "max_position_embeddings": 256, "initializer_range": 0.5}
    ids = {"bos_token_id": 2, "eos_token_id": 3}
    return save(folder, "AutoModelForCausalLM", kind, seq2seq=True, **sizes | ids)
