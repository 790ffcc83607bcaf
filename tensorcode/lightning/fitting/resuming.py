"""What a tool's module adds to a checkpoint, and how it comes back from one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from tensorcode.checks import Json
from tensorcode.errors import InputError
from tensorcode.lightning.fitting import checkpoint_format
from tensorcode.lightning.fitting.checkpoint_files import SHARDS, read_checkpoint
from tensorcode.lightning.fitting.module import TrainingModule
from tensorcode.tools.base import PretrainedModule


class ResumableModule(TrainingModule):
    tool_class: ClassVar[Any]
    tool: PretrainedModule
    #: The command's checkpoints leave them out, as a rebuilt tool already has them.
    saves_frozen_weights = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.strict_loading = False  # `on_load_checkpoint` compares the names

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = "cpu", **options: Any
    ) -> Self:
        """The module with its tool. Unlike Lightning's, it imports nothing that the file names."""
        checkpoint = read_checkpoint(Path(checkpoint_path))
        ours = checkpoint_format.our_part(checkpoint)
        if "tool" not in options:
            if not ours.get("is_complete"):
                raise InputError(
                    f"{checkpoint_path} does not hold the whole tool. Give the rest of it, as in "
                    'load_from_checkpoint(path, tool=load_tool("OUTPUT_DIR/artifact"))'
                )
            options["tool"] = checkpoint_format.rebuilt_tool(ours["tool"], cls.tool_class)
        module = cls(**checkpoint.get("hyper_parameters", {}) | options)
        module.load_trained(checkpoint)
        return module.to(map_location)

    def load_trained(self, checkpoint: Json) -> None:
        """Take the weights of a checkpoint, outside a Trainer."""
        self.on_load_checkpoint(checkpoint)
        self.load_state_dict(checkpoint["state_dict"], strict=False)

    def _frozen_names(self) -> set[str]:
        state: Mapping[str, Tensor] = self.state_dict(keep_vars=True)
        return {n for n, t in state.items() if isinstance(t, nn.Parameter) and not t.requires_grad}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.history.totals[2]:
            self.log_training()  # raises, so that no checkpoint follows a non-finite step
        self.write_back()
        left_out = set() if self.saves_frozen_weights else self._frozen_names()
        state = checkpoint["state_dict"]
        checkpoint["state_dict"] = {name: state[name] for name in state if name not in left_out}
        checkpoint["hyper_parameters"] = checkpoint_format.plain_options(dict(self.hparams))
        checkpoint["tensorcode"] = self.history.state() | {
            "format_version": checkpoint_format.VERSION,
            "tool": checkpoint_format.describe_tool(self.tool),
            "is_complete": not left_out,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        ours, stored = checkpoint_format.our_part(checkpoint), checkpoint["state_dict"].keys()
        trainer = self._trainer
        resumes = trainer and trainer.state.fn == "fit" and trainer.state.status == "running"
        own = self.state_dict().keys()
        if stored - own or (resumes and own - stored - self._frozen_names()):
            raise InputError("the checkpoint holds other weights than this tool trains")
        if "tool" in ours:
            checkpoint_format.require_same_meaning(ours["tool"], self.tool)
        if resumes and SHARDS in checkpoint:
            raise InputError("the checkpoint is sharded: add AtomicCheckpointIO() to the plugins")
        if resumes and ours["format_version"] == 1:
            share = self.optimization.rate_share(self.trainer.estimated_stepping_batches)
            checkpoint_format.migrate_training_state(checkpoint, share)
        if resumes:
            self.history.restore(ours)
