"""What the preferences job asks of its DataModule."""

from typing import Protocol

from tensorcode.lightning.chatbot.data import ChatData


class PreferenceData(ChatData, Protocol):
    #: Whether records are pairs of replies, as opposed to replies with a thumb.
    has_pairs: bool

    def share_approved(self) -> float: ...
