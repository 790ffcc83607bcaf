"""What the jobs that train one part of an Investigator share."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

from torch import nn

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.base import Data, ToolModule
from tensorcode.lightning.contract import Start
from tensorcode.lightning.fitting.used_rows import UsedRows
from tensorcode.networks.batches import Array
from tensorcode.tools.investigator import Investigator
from tensorcode.tools.loading import load_tool


class PartModule(ToolModule[Investigator, Data]):
    """Trains the part and leaves the rest of the Investigator as it was."""

    #: The Investigator's attribute that holds the part, and the field that describes it.
    part_name: ClassVar[str]
    part_field: ClassVar[str]
    default_foundation: ClassVar[str]
    tool_class = Investigator
    ablations: tuple[str, ...] = ()

    def __init__(self, tool: Investigator, **options: Any) -> None:
        super().__init__(tool, **options)
        if getattr(tool, self.part_name, None) is None:
            raise InputError(f"this {type(tool).__name__} has no {self.part_name} to work on")
        if self.workspace_ablation:
            raise InputError(f"the {self.part_name} has no workspace to ablate")
        self.used_rows: UsedRows | None = None
        self._set_aside: list[nn.Parameter] = []

    @classmethod
    def add_part(cls, tool: Investigator, foundation: str, start: Start) -> None:
        raise NotImplementedError

    @property
    def model(self) -> Any:
        """The part's transformers model."""
        raise NotImplementedError

    def training_tokens(self) -> Iterable[Array]:
        raise NotImplementedError

    @classmethod
    def completed(cls, start: Start) -> Start:
        return start.with_default(cls.default_foundation, cls.part_field)

    @classmethod
    def build_tool(cls, start: Start, data: Data) -> Investigator:
        start.require_standard(may_freeze=False)
        tool = load_tool(start.init_from) if start.init_from else Investigator.without_ranker()
        if not isinstance(tool, Investigator):
            raise InputError(
                f"init_from holds a {type(tool).__name__}; this job needs an Investigator"
            )
        if foundation := cls.completed(start).foundation:
            cls.add_part(tool, foundation, start)
        else:
            start.require_same_model()
        return tool

    def begin(self) -> None:
        if "train" not in self.data.splits:
            return
        own = set(self.model.float().parameters())
        self._set_aside = [p for p in self.tool.parameters() if p.requires_grad and p not in own]
        for parameter in self._set_aside:
            parameter.requires_grad_(False)
        table = self.model.get_input_embeddings()
        # An encoder-decoder reads its table through other modules too.
        if (
            type(table) is nn.Embedding
            and table.weight.requires_grad
            and not self.model.config.is_encoder_decoder
        ):
            self.used_rows = UsedRows(table, self.training_tokens())

    def with_used_rows(self) -> AbstractContextManager[None]:
        return self.used_rows.standing_in() if self.used_rows else nullcontext()

    def write_back(self) -> None:
        if self.used_rows:
            self.used_rows.write_back()

    def on_save_checkpoint(self, checkpoint: Json) -> None:
        super().on_save_checkpoint(checkpoint)
        if self.used_rows:
            checkpoint["tensorcode"]["used_ids"] = self.used_rows.ids.cpu()

    def on_load_checkpoint(self, checkpoint: Json) -> None:
        state, ids = checkpoint["state_dict"], checkpoint.get("tensorcode", {}).get("used_ids")
        if ids is not None and not (self.used_rows and self.used_rows.ids.cpu().equal(ids)):
            # Without the same training data, the trained rows go straight into their table.
            rows, table = state.pop("used_rows.rows"), self.model.get_input_embeddings().weight
            table.data.index_copy_(0, ids.to(table.device), rows.to(table))
            if self.used_rows:
                state["used_rows.rows"] = table.data[self.used_rows.ids]
        super().on_load_checkpoint(checkpoint)

    def finish(self) -> None:
        if self.used_rows:
            self.used_rows.release()
        for parameter in self._set_aside:
            parameter.requires_grad_(True)
        self.used_rows, self._set_aside = None, []
