"""The training half of every tool's module. It runs under any of Lightning's strategies."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.strategies import FSDPStrategy, ModelParallelStrategy
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from tensorcode.errors import InputError, RunError
from tensorcode.lightning.contract import Step
from tensorcode.lightning.fitting import gradients
from tensorcode.lightning.fitting.history import History, HistoryLogger
from tensorcode.lightning.fitting.optimization import Optimization
from tensorcode.lightning.fitting.sharding import Shards, step_shards_apart, sum_unsharded_gradients
from tensorcode.networks import speedups
from tensorcode.networks.batches import Batch, LossTerms, to_device
from tensorcode.networks.speedups.private_torch import multiply_all

#: Calls a function on a batch once that is on the device, perhaps by replaying a CUDA graph.
Run = Callable[[Callable[[Batch], None], Batch], None]
_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")


class TrainingModule(LightningModule):
    #: False if the loss needs values on the host or talks to other ranks.
    capturable: bool = True

    def __init__(self, optimizer: Mapping[str, Any] | None, cuda_graphs: bool, seed: int) -> None:
        super().__init__()
        self.optimizer_settings = dict(optimizer or {})
        self.cuda_graphs = cuda_graphs
        self.seed = seed
        self.history = History()
        self.shards: Shards | None = None
        self._window: gradients.Window | None = None
        self._closes_window = False

    # What a tool's module supplies, or may change.

    def loss_terms(self, batch: Batch) -> LossTerms:
        raise NotImplementedError

    def spare_batch(self) -> Batch:
        raise NotImplementedError

    def default_optimization(self) -> Optimization:
        return Optimization()

    def make_optimizer(self, groups: list[dict[str, Any]]) -> Optimizer:
        """Any optimiser that can be captured and takes a tensor as `lr`."""
        betas = self.optimization.beta1, self.optimization.beta2
        # Lightning leaves a fused optimiser's gradients scaled, so they could not be clipped.
        return AdamW(groups, betas=betas, fused=self._scaler is None)

    def pieces(self, step: Step, run: Run) -> list[Batch]:
        """The batches whose losses add up to this rank's share of the step."""
        return step.batches

    def backward_batch(self, batch: Batch) -> LossTerms:
        """Add the gradient of the batch's summed loss to the parameters."""
        terms = self.mixed_precision_loss(batch)
        terms.total.backward()
        return terms

    def shardable_models(self) -> list[nn.Module]:
        """The foundations that every batch calls equally often."""
        return [part for part in self.modules() if hasattr(part, "base_model_prefix")]

    def write_back(self) -> None:
        """Bring the tool up to date with any weights that are trained in its place."""

    # Setting up.

    @property
    def optimization(self) -> Optimization:
        return self.default_optimization().overridden(self.optimizer_settings)

    @property
    def lr(self) -> float:
        """Under the name that Lightning's learning-rate finder sets."""
        return self.optimization.lr

    @lr.setter
    def lr(self, rate: float) -> None:
        self.optimizer_settings["lr"] = rate

    @property
    def _scaler(self) -> Any:
        return getattr(self.trainer.precision_plugin, "scaler", None)

    def setup(self, stage: str) -> None:
        if self.trainer.precision not in _PRECISIONS:
            raise InputError(f"precision {self.trainer.precision} is not one of {_PRECISIONS}")
        if isinstance(self.trainer.strategy, FSDPStrategy):
            raise InputError("FSDP1 is not supported: use ShardedStrategy or ModelParallelStrategy")

    def configure_model(self) -> None:
        strategy, fits = self.trainer.strategy, self.trainer.state.fn == "fit"
        if fits and isinstance(strategy, ModelParallelStrategy) and self.shards is None:
            self.shards = Shards(self, self.shardable_models(), strategy.root_device)

    def configure_optimizers(self) -> Any:
        optimizer = self.make_optimizer(self.optimization.groups(self))
        if self.shards:
            step_shards_apart(optimizer)
        rates = [group["lr"] for group in optimizer.param_groups]
        self._logged_group = rates.index(self.lr) if self.lr in rates else 0
        share = self.optimization.rate_share(self.trainer.estimated_stepping_batches)
        scheduler = {"scheduler": LambdaLR(optimizer, share), "interval": "step"}
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    def on_fit_start(self) -> None:
        self.train()  # a loaded tool is in eval mode, and Lightning would leave it so

    def on_train_start(self) -> None:
        if isinstance(wrapper := self.trainer.strategy.model, DistributedDataParallel):
            gradients.fix_bucket_order(wrapper, self._trained_parameters())
        self.history.to(self.device)
        self.history.start_clock()

    def _trained_parameters(self) -> list[Tensor]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    # A step.

    def on_train_batch_start(self, batch: Step, batch_idx: int) -> None:
        trainer, window = self.trainer, self.trainer.accumulate_grad_batches
        number = trainer.global_step * window + batch_idx % window
        self.history.epoch = trainer.current_epoch
        self.history.rate = trainer.optimizers[0].param_groups[self._logged_group]["lr"]
        # Dropout follows from the seed, the step and the rank, so resuming stores no state.
        seed = hash((self.seed, number, trainer.global_rank)) % 2**63
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)

    def ends_step(self, batch_idx: int) -> bool:
        trainer = self.trainer
        return trainer.is_last_batch or (batch_idx + 1) % trainer.accumulate_grad_batches == 0

    def mixed_precision(self) -> AbstractContextManager[Any]:
        trainer = self._trainer
        return trainer.precision_plugin.train_step_context() if trainer else nullcontext()

    def mixed_precision_loss(self, batch: Batch) -> LossTerms:
        with self.mixed_precision():
            if self.shards:
                return self.shards.loss(lambda: self.loss_terms(batch))
            return self.loss_terms(batch)

    def training_step(self, step: Step, batch_idx: int) -> Tensor:
        """The mean loss of the optimiser step so far, with this rank's share of its gradient."""
        trainer = self.trainer
        if self._window is None or batch_idx % trainer.accumulate_grad_batches == 0:
            self._window = gradients.Window(self._trained_parameters())
            self.zero_grad()
        window, self._closes_window = self._window, self.ends_step(batch_idx)
        pieces = self.pieces(step, lambda function, batch: function(to_device(batch, self.device)))
        with self._calling_blocks(), torch.autocast(self.device.type, enabled=False):
            last, terms = self._run_pieces(pieces, window)
        if trainer.world_size > 1:
            distributed.all_reduce(terms)
        window.terms += terms
        weight = window.terms[1].clamp(min=1e-30)
        divisor = weight if self.shards else weight / trainer.world_size  # DDP takes the mean
        window.divide_by(divisor / self._scaler.get_scale() if self._scaler else divisor)
        window.hold()
        share = last * (trainer.accumulate_grad_batches / divisor)  # Lightning divides by that
        loss = window.terms[0] / weight + (share - share.detach())
        self.log("train/loss", loss, prog_bar=True, logger=False, batch_size=step.examples)
        return loss if self.shards else gradients.touching(loss, window.parameters)

    def _calling_blocks(self) -> AbstractContextManager[None]:
        # FSDP gathers a block when it is called, and some speed-ups reach past that call.
        return speedups.switched_off() if self.shards else nullcontext()

    def _run_pieces(self, pieces: list[Batch], window: gradients.Window) -> tuple[Tensor, Tensor]:
        """The summed loss that is left for Lightning's backward pass, and the terms of them all."""
        terms, idle = torch.zeros_like(window.terms), self._idle_pieces(pieces)
        last = terms.new_zeros((), requires_grad=True)
        is_stock = type(self).backward_batch is TrainingModule.backward_batch
        for number, piece in enumerate([*idle, *pieces], 1):
            batch, is_idle = to_device(piece, self.device), number <= len(idle)
            if is_stock and number == len(idle) + len(pieces):
                found = self.mixed_precision_loss(batch)
                last = found.total * (not is_idle)
            else:
                window.divide_by(None)  # on an idle rank too, whose shards get the others' sums
                found = self._backward_nothing(batch) if is_idle else self.backward_batch(batch)
            if not is_idle:
                terms += gradients.stacked(found)
        return last, terms

    def _backward_nothing(self, batch: Batch) -> LossTerms:
        terms = self.mixed_precision_loss(batch)
        (terms.total * 0).backward()
        return terms

    def _idle_pieces(self, pieces: list[Batch]) -> list[Batch]:
        """With shards, every rank takes part in every pass. These passes count for nothing."""
        if not self.shards:
            return []
        most = torch.tensor(len(pieces), device=self.device)
        distributed.all_reduce(most, distributed.ReduceOp.MAX)
        spare = pieces[0] if pieces else self.spare_batch()
        return [dict(spare) for _ in range(int(most) - len(pieces))]

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        window = self._window
        assert window is not None
        window.restore()
        with self._calling_blocks():
            super().backward(loss, *args, **kwargs)
        if self._closes_window:
            window.close()
            if self.shards:
                sum_unsharded_gradients(window.parameters)

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Lightning's own clipping refuses a fused optimiser under mixed precision."""
        assert self._window is not None
        limit, terms = self.clip_limit(), self._window.terms
        found = [p.grad for p in self._window.parameters if p.grad is not None]
        norm = self.history.gradient_norm = gradients.gradient_norm(found)
        # A scaler meets infinite gradients by design, and skips those steps.
        failed = (terms[0] + (0 if self._scaler else norm)).isfinite().logical_not()
        self.history.add_step(terms, failed.float())
        own = [gradients.local(gradient) for gradient in found]
        if limit and gradient_clip_algorithm == "value":
            for gradient in own:
                gradient.clamp_(-limit, limit)
        elif limit:
            multiply_all(own, (limit / norm).clamp(max=1))

    def clip_limit(self) -> float:
        """The Trainer's `gradient_clip_val`, or else `optimizer.clip`."""
        given = self.trainer.gradient_clip_val
        return self.optimization.clip if given is None else given

    def on_train_batch_end(self, outputs: Any, batch: Step, batch_idx: int) -> None:
        self.history.examples += batch.examples
        interval = self.trainer.log_every_n_steps or 50  # type: ignore[attr-defined]
        if self.ends_step(batch_idx) and self.global_step % interval == 0:
            self.log_training()

    # Logging, and the ends of training.

    def log_training(self) -> None:
        """Record the loss since the last call; fail if any step was not finite."""
        history = self.history
        total, weight, failures = history.totals.tolist()
        if failures:
            raise RunError(
                f"the loss or its gradient was not finite by step {self.global_step}. "
                "Lower optimizer.lr, or set trainer.precision=32, in a new output_dir."
            )
        if weight:
            history.totals.zero_()
            norm = history.gradient_norm.item()
            self.record(
                {"train/loss": total / weight, "train/gradient_norm": norm, "lr": history.rate}
            )

    def record(self, values: Mapping[str, float]) -> None:
        self.history.rows.append({"step": self.global_step, "epoch": self.history.epoch, **values})
        for logger in self.loggers:
            if not isinstance(logger, HistoryLogger):
                logger.log_metrics(dict(values), self.global_step)

    def on_train_end(self) -> None:
        self.history.stop_clock()
        self.log_training()
        self.write_back()
        self._window = None
        self.zero_grad()

    def teardown(self, stage: str) -> None:
        if self.shards:
            self.shards.make_whole()
        self.shards = None
