"""A small training loop for feedback that arrives one piece at a time."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from tensorcode import checks
from tensorcode.artifacts.weights import first_non_finite
from tensorcode.checks import Json
from tensorcode.errors import InputError, left_out
from tensorcode.files import PathLike, blaming
from tensorcode.networks.layers import evaluating
from tensorcode.tools.base import PretrainedModule
from tensorcode.training import checkpoint
from tensorcode.training.experience import Experience, signature_of
from tensorcode.training.values import snapshot

OptimizerFactory = Callable[[list[nn.Parameter]], Optimizer]


class Trainer:
    """Minimises `tool.objective(inputs, targets)`. Make one with `from_tool`."""

    def __init__(self, tool: PretrainedModule, optimizer: Optimizer) -> None:
        self.tool = tool
        self.operations = {"objective": tool}
        self.parameters = _trainable(tool)
        self.optimizer = optimizer
        self.steps = 0
        self.progress: Json = {}
        self._signature = signature_of(tool)
        self._named = list(tool.named_parameters())
        given = [id(parameter) for group in optimizer.param_groups for parameter in group["params"]]
        if sorted(given) != sorted(map(id, self.parameters)):
            raise InputError("the optimizer must hold exactly the tool's trainable parameters")

    @classmethod
    def from_tool(
        cls,
        tool: PretrainedModule,
        *,
        optimizer: Optimizer | OptimizerFactory | None = None,
        lr: float = 0.001,
    ) -> Self:
        """Put the tool in training mode. Without `optimizer`, use SGD at the rate `lr`.

        Args:
            tool: The tool, which is trained in place.
            optimizer: An optimiser over exactly the trainable parameters, or a function that makes
                one from them.
            lr: The rate of the default SGD.
        """
        if not isinstance(tool, PretrainedModule):
            raise TypeError(f"tool must be a PretrainedModule, not {type(tool).__name__}")
        if not isinstance(optimizer, Optimizer):
            for parameter in tool.steady_parameters():
                parameter.requires_grad_(False)
        if optimizer is None:
            optimizer = torch.optim.SGD(_trainable(tool), lr=checks.number(lr, "lr", 0))
        elif callable(optimizer):
            optimizer = optimizer(_trainable(tool))
        if not isinstance(optimizer, Optimizer):
            raise TypeError("optimizer must be a torch optimizer, or a function that returns one")
        trainer = cls(tool, optimizer)
        tool.train()
        return trainer

    @classmethod
    def from_ops(cls, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(left_out("Trainer.from_ops"))

    def capture(self, inputs: Any, targets: Any, *, source: str) -> Experience:
        """Check feedback by computing its loss, and keep a copy of it. Nothing is updated.

        Args:
            inputs, targets: As for the tool's loss.
            source: Who gave the feedback.
        """
        experience = Experience(
            snapshot(inputs, "inputs"),
            snapshot(targets, "targets"),
            checks.text(source, "source"),
            self._signature,
        )
        with evaluating(self.tool):
            self._loss(experience)
        return experience

    def step(self, experience: Experience) -> float:
        """Make one update and return the loss before it.

        Args:
            experience: From `capture` or `load_experience`.
        """
        self._require_fitting(experience)
        self.optimizer.zero_grad()
        with torch.enable_grad():
            loss = self._loss(experience)
        if not loss.requires_grad:
            raise InputError("this experience reaches no trainable parameter: its part is frozen")
        loss.backward()
        if name := first_non_finite({n: p.grad for n, p in self._named if p.grad is not None}):
            self.optimizer.zero_grad()
            raise InputError(f"the gradient of {name} is not finite; nothing was updated")
        self.optimizer.step()
        self.steps += 1
        return loss.item()

    def fit(
        self, experiences: Iterable[Experience], *, epochs: int = 1, keep: Iterable[Experience] = ()
    ) -> list[float]:
        """Step through the experiences in order, and return every loss.

        Args:
            experiences: The feedback to learn.
            epochs: How often to go through it.
            keep: Earlier feedback. A step on one of these, in turn, follows each of the others, so
                that the tool does not forget them. Their losses are not returned.
        """
        epochs = checks.integer(epochs, "epochs")
        experiences, kept = checks.items(list(experiences), "experiences", minimum=1), list(keep)
        for experience in (*experiences, *kept):
            self._require_fitting(experience)
        losses = []
        for experience in experiences * epochs:
            losses.append(self.step(experience))
            if kept:
                self.step(kept[self.steps // 2 % len(kept)])
        return losses

    def save_checkpoint(self, path: PathLike, *, progress: Mapping[str, Any] | None = None) -> None:
        """Write a folder, whole or not at all.

        Args:
            path: The folder.
            progress: JSON data of your own, such as a cursor.
        """
        given = checks.plain(self.progress if progress is None else progress, "progress")
        kept, steps = checks.fields(given, "progress"), checks.integer(self.steps, "steps", 0)
        checkpoint.save(path, self.tool, self.optimizer, {"steps": steps, "progress": kept})
        self.progress = kept

    def load_checkpoint(self, path: PathLike) -> Json:
        """Restore all of a checkpoint or none of it, and return its progress.

        Args:
            path: A folder from `save_checkpoint`.
        """
        counters = checkpoint.load(path, self.tool, self.optimizer)
        self.steps, self.progress = counters["steps"], counters["progress"]
        return dict(checks.plain(self.progress))

    def _require_fitting(self, experience: Experience) -> None:
        if not isinstance(experience, Experience):
            raise TypeError("an experience comes from `capture` or `load_experience`")
        if experience.captured_by != self._signature:
            with blaming("the experience"):
                experience.require_tool(self._signature)

    def _loss(self, experience: Experience) -> Tensor:
        loss = self.tool.objective(experience.inputs, experience.targets)
        if not isinstance(loss, Tensor) or loss.ndim:
            raise TypeError("a tool's objective must return a scalar tensor")
        if not loss.isfinite():
            raise InputError(f"the loss is {loss.item()}; nothing was updated")
        return loss


def _trainable(tool: nn.Module) -> list[nn.Parameter]:
    parameters = [parameter for parameter in tool.parameters() if parameter.requires_grad]
    if not parameters:
        raise InputError("the tool has no trainable parameters")
    return parameters
