"""Judged replies, each with the score that the starting model gives it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.chatbot.prediction import reply_turn
from tensorcode.networks.backbones.token_loss import piece_tokens
from tensorcode.networks.batches import Array, Batch, Padding, Ragged, sorted_batches, to_device
from tensorcode.networks.layers import evaluating
from tensorcode.networks.weight_changes import weights_digest

from .chat import ChatDataModule
from .layouts.preferences import preference_records
from .reading import Source
from .record import Record
from .tables import Table, TableWriter


class PreferenceDataModule(ChatDataModule):
    """Each row has a reply and an `other`: the rejected one or, for thumbs, the row before's.

    KTO measures on such mismatched replies how far the model has drifted from its start.
    """

    takes_corrections = False  # each judgement counts

    joins_turns = False
    has_pairs = False

    def read(self, source: Source, *, labelled: bool = True) -> Iterator[Record]:
        if labelled:
            return preference_records(source, self.columns)
        return super().read(source, labelled=False)

    def load_records(self) -> None:
        if self.record_sets:
            return
        super().load_records()
        kinds = {"rejected" in r.inputs for records in self.record_sets.values() for r in records}
        if len(kinds) > 1:
            raise InputError("some records are pairs of replies and others thumbs; give one kind")
        self.has_pairs = kinds.pop()

    def encoding_key(self) -> Any:
        return [super().encoding_key(), weights_digest(self.bot)]

    def encode(self, split: str, folder: Path) -> Json:
        facts = super().encode(split, folder)
        table, records = Table(folder / "rows.arrow"), self.record_sets[split]
        prompts, replies = table.ragged("prompts"), table.ragged("replies")
        if self.has_pairs:
            rejected = [reply_turn(record.inputs["rejected"]) for record in records]
            tokens = self.bot.reply_tokens(rejected, self.bot.limit("max_target_tokens"))
            others, approved = Ragged.of_ids(tokens, np.int32), np.ones(len(table), np.uint8)
        else:
            others = replies.take(np.roll(np.arange(len(table)), 1))
            approved = np.array([record.inputs["approved"] for record in records], np.uint8)
        with TableWriter(folder / "judged.arrow") as judged:
            judged.append(
                others=others,
                approved=approved,
                start=self._scores(prompts, replies),
                other_start=self._scores(prompts, others),
                cost=prompts.lengths * 2 + replies.lengths + others.lengths,
            )
        return facts if self.has_pairs else facts | {"thumbs_up": int(approved.sum())}

    def _scores(self, prompts: Ragged, replies: Ragged) -> Array:
        """The log-probability of each reply, in float32."""
        bot, scores = self.bot, np.zeros(len(prompts), np.float32)
        most = piece_tokens(bot.foundation, self.max_cost) if bot.is_decoder else self.max_cost
        with evaluating(bot):
            for rows in sorted_batches(prompts.lengths + replies.lengths, 256, most):
                batch = to_device(bot.batch(prompts.take(rows), replies.take(rows)), bot.device)
                scores[rows] = -bot.target_losses(batch).total.cpu().numpy()
        return scores

    def costs(self, split: str) -> Array:
        return self.encoded[split].tables["judged"].array("cost")

    def share_approved(self) -> float:
        split = self.splits[0]
        return float(self.encoded[split].tables["judged"].array("approved").mean())

    def collate(self, split: str, rows: Array, padding: Padding) -> Batch:
        """The replies as for any Chatbot, and the same again for the others, under `other_`."""
        judged, prompts = self.encoded[split].tables["judged"], self.table(split).ragged("prompts")
        others = self.bot.batch(prompts.take(rows), judged.ragged("others").take(rows), padding)
        columns = ("approved", "start", "other_start")
        return (
            super().collate(split, rows, padding)
            | {f"other_{name}": value for name, value in others.items()}
            | {name: torch.from_numpy(judged.array(name)[rows]) for name in columns}
        )
