"""What the jobs that can tune a language model in less memory share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tensorcode import checks
from tensorcode.lightning.base import Data, Tool, ToolModule
from tensorcode.lightning.fitting.adapters import Lora, checkpoint_gradients


class AdaptedModule(ToolModule[Tool, Data]):
    """Under LoRA and mixed precision, frozen weights are in bf16 for as long as Lightning fits."""

    lora: Lora

    def adapt(self, model: Any, lora: Mapping[str, Any] | None, checkpointing: object) -> None:
        self.lora = Lora(model, lora)
        if checks.boolean(checkpointing or False, "gradient_checkpointing"):
            checkpoint_gradients(model)
            self.capturable = False  # it saves the random state, which is a read on the host

    @property
    def is_fitting(self) -> bool:
        state = self._trainer and self._trainer.state
        return bool(state and state.fn == "fit" and state.status == "running")

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.trainer.precision == "bf16-mixed" and not self.shards:
            self.lora.halve_frozen()

    def teardown(self, stage: str) -> None:
        self.lora.restore_frozen()
        super().teardown(stage)

    @contextmanager
    def _whole_tool(self) -> Iterator[None]:
        was_halved = self.lora.is_halved
        self.lora.restore_frozen()
        with super()._whole_tool():
            yield
        if was_halved:
            self.lora.halve_frozen()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"] |= self.lora.exact_weights(self)
        super().on_save_checkpoint(checkpoint)

    def finish(self) -> None:
        self.lora.merge()
