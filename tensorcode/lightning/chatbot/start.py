"""The Chatbot that a run starts from: a foundation, an earlier artifact, or a small new T5."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from tensorcode import checks
from tensorcode.agent.turns import shared_system
from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.chatbot.characters import able_to_write
from tensorcode.lightning.chatbot.data import ChatData
from tensorcode.lightning.contract import Start
from tensorcode.limits import MAX_DIMENSIONS, MAX_LAYERS, MAX_TOKENS
from tensorcode.tools.chatbot import Chatbot

_REPLY_LIMITS = ("max_target_tokens", "max_new_tokens")
_LIMITS = ("max_input_tokens", "max_turns", *_REPLY_LIMITS)
_NEW_SIZES = {"dimensions": 256, "layers": 3, "vocabulary_size": 8192}
_LONGEST_DEFAULT_REPLY = 512
_SAMPLED_REPLIES, _SAMPLED_TEXTS = 5_000, 200_000


def starting_bot(start: Start, data: ChatData) -> Chatbot:
    bot = _model(start, data)
    if system := shared_system(data.training_conversations()):
        bot.extras["system"] = system
    return bot


def _model(start: Start, data: ChatData) -> Chatbot:
    start.require_standard()
    settings = dict(start.model)
    if start.init_from:
        start.require_same_model(*_LIMITS)
        bot = Chatbot.from_pretrained(start.init_from, prompts=start.prompts).float()
        for name, limit in settings.items():
            bot.config[name] = checks.integer(limit, f"model.{name}", maximum=MAX_TOKENS)
        return able_to_write(bot, data, may_gain=not start.freeze_foundation)
    if workspace := {name: settings.pop(name) for name in ("slots", "steps") if name in settings}:
        settings["workspace"] = workspace
    sizes = {name: settings.pop(name) for name in _NEW_SIZES if name in settings}
    if not start.foundation:
        bot = Chatbot(_new_t5(_tokenizer_texts(data), **_NEW_SIZES | sizes) | settings)
    elif sizes:
        raise InputError(f"model.{next(iter(sizes))} applies only with foundation=null")
    else:
        bot = Chatbot.from_foundation(start.foundation, revision=start.revision, **settings)
    bot = able_to_write(bot, data, may_gain=not start.freeze_foundation)
    needed = _reply_tokens(bot, data.training_replies())
    for name in set(_REPLY_LIMITS) - settings.keys():
        bot.config[name] = max(bot.config[name], needed)
    return bot


def _reply_tokens(bot: Chatbot, replies: Iterable[str]) -> int:
    """Room for nearly every reply: a model that learns from cut ones stops in mid-sentence."""
    encoded = bot.reply_tokens(list(islice(replies, _SAMPLED_REPLIES)), _LONGEST_DEFAULT_REPLY)
    usual = np.percentile([len(tokens.ids) for tokens in encoded], 99, method="higher")
    return -(-int(usual) // 32) * 32


def _tokenizer_texts(data: ChatData) -> Iterator[str]:
    """Each word that several records have, as often as their number has binary digits.

    The tokenizer is published, and the order of its merges must not give exact counts away.
    """
    if data.as_in_0_2:  # its checkpoints mean nothing under another tokenizer
        return islice(chain.from_iterable(data.training_texts()), _SAMPLED_TEXTS)
    split = pre_tokenizers.ByteLevel(add_prefix_space=False).pre_tokenize_str
    counts: Counter[str] = Counter()
    for text in set(map("\n".join, islice(data.training_texts(), _SAMPLED_TEXTS))):
        counts.update({text[start:end] for _, (start, end) in split(text)})
    return (word for word, n in counts.items() if n > 1 for _ in range(n.bit_length()))


def _new_t5(texts: Iterable[str], dimensions: int, layers: int, vocabulary_size: int) -> Json:
    """Its tokenizer falls back on bytes, so that no text is unknown to it."""
    width = checks.integer(dimensions, "model.dimensions", 4, MAX_DIMENSIONS)
    trainer = trainers.BpeTrainer(
        vocab_size=checks.integer(vocabulary_size, "model.vocabulary_size", 258, MAX_TOKENS),
        min_frequency=2,
        special_tokens=["<pad>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A </s>", special_tokens=[("</s>", 1)]
    )
    return {
        "tokenizer_json": tokenizer.to_str(),
        "tokenizer_special_tokens": {"pad_token": "<pad>", "eos_token": "</s>"},
        "foundation_config": {
            "model_type": "t5",
            "vocab_size": tokenizer.get_vocab_size(),
            "d_model": width,
            "d_ff": 4 * width,
            "d_kv": 32,
            "num_heads": max(width // 32, 1),
            "num_layers": checks.integer(layers, "model.layers", maximum=MAX_LAYERS),
            "decoder_start_token_id": 0,
        },
    }
