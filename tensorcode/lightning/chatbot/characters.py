"""Makes sure that a Chatbot can write the replies that it is to learn."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice

import torch
from torch import Tensor

from tensorcode.errors import InputError
from tensorcode.lightning.chatbot.data import ChatData
from tensorcode.text import writable
from tensorcode.text.tokenizer import StoredTokenizer
from tensorcode.tools.chatbot import Chatbot

#: The key in `extras` that marks a Chatbot with new tokens.
GAINED = "gained_characters"
_REPLIES_AT_ONCE = 1024
_NAMED = 20
_NOISE = 0.2


def able_to_write(bot: Chatbot, data: ChatData, *, may_gain: bool) -> Chatbot:
    """The Chatbot itself, or a copy whose tokenizer has gained what it lacked."""
    lost = _lost(bot.tokenizer, data.training_replies())
    if not lost or data.as_in_0_2:
        return bot
    letters = sum(count for character, count in lost.items() if character.isalpha())
    is_foreign = letters > data.max_unknown_share * sum(map(len, data.training_replies()))
    stored = bot.config["tokenizer_json"]
    if may_gain and not (is_foreign or bot.is_decoder) and writable.can_gain_characters(stored):
        spacing = any(map(str.isspace, lost))
        gained = writable.with_every_character(stored, normalise=True, spacing=spacing)
        if _lost(StoredTokenizer(gained), data.training_replies()):
            gained = writable.with_every_character(stored, normalise=False, spacing=spacing)
        return _with_tokenizer(bot, gained, lost)
    if data.max_unknown_share < 1:
        named = ", ".join(repr(character) for character, _ in lost.most_common(_NAMED))
        raise InputError(
            f"the tokenizer cannot write {named}{' and more' * (len(lost) > _NAMED)} in the "
            "training replies: it drops them or reads them as unknown tokens. "
            + "Leave freeze_foundation unset. "
            * (not may_gain)
            + "Name a foundation that can, train from scratch with foundation=null, or set "
            "data.max_unknown_share=1 to go on regardless."
        )
    return bot


def _lost(tokenizer: StoredTokenizer, replies: Iterable[str]) -> Counter[str]:
    lost: Counter[str] = Counter()
    remaining = iter(replies)
    while some := list(islice(remaining, _REPLIES_AT_ONCE)):
        lost += writable.lost_characters(tokenizer, some)
    return lost


def _with_tokenizer(bot: Chatbot, tokenizer_json: str, needed: Iterable[str]) -> Chatbot:
    words, config = StoredTokenizer(tokenizer_json), bot.configuration()
    config["foundation_config"]["vocab_size"] = len(words)
    grown = Chatbot(config | {"tokenizer_json": tokenizer_json})
    known, state = len(bot.tokenizer), bot.state_dict(keep_vars=True)
    # The model has seen each needed token's place taken by the unknown token, or by a gap.
    gap, unknown = words.backend.token_to_id(writable.GAP) or 0, bot.tokenizer.unknown_id or 0
    starts = {
        id_: gap if character.isspace() else unknown
        for character in needed
        for id_ in words.bare([character + "  " * (character == "\n")])[0]  # and its indentation
        if id_ >= known
    }
    reading, writing = bot.foundation.get_input_embeddings(), bot.foundation.get_output_embeddings()
    # Tokens that no reply needs must not compete in the head, which wins where the two are tied.
    tables = (reading, dict.fromkeys(range(known, len(words)), unknown) | starts), (writing, starts)
    larger = {
        id(table.weight): _with_rows(table.weight.detach()[:known], len(words), own)
        for table, own in tables
    }
    grown.load_state_dict({name: larger.get(id(value), value) for name, value in state.items()})
    grown.extras, grown.prompts = bot.extras | {GAINED: True}, bot.prompts
    return grown


def _with_rows(table: Tensor, size: int, starts: Mapping[int, int]) -> Tensor:
    """Noise tells the new rows apart, and those without a start stay near the mean."""
    noise = torch.randn(
        size - len(table), table.shape[1], generator=torch.Generator().manual_seed(0)
    )
    larger = torch.cat([table, table.mean(0).expand_as(noise)])
    larger[[*starts]] = table[[*starts.values()]]
    larger[len(table) :] += _NOISE * table.std() * noise
    return larger
