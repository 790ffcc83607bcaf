"""What the peers that use transformers' Trainer share: its fastest settings, and a clock."""

from typing import Any

from stopwatch import now
from transformers import TrainerCallback


def training_arguments(spec: dict[str, Any]) -> dict[str, Any]:
    on_gpu = spec["device"] == "cuda"
    return {
        "output_dir": "trainer",
        "use_cpu": not on_gpu,
        "bf16": spec["bf16"],
        "optim": "adamw_torch_fused",
        "per_device_train_batch_size": spec["batch_size"],
        "max_steps": spec["steps"],
        "learning_rate": spec.get("lr", 2e-5),
        "warmup_steps": round(spec["steps"] / 10),
        "weight_decay": 0.01,
        "dataloader_drop_last": spec.get("full_batches", True),
        "dataloader_num_workers": 4 * on_gpu,
        "dataloader_persistent_workers": on_gpu,
        "dataloader_pin_memory": on_gpu,
        "logging_nan_inf_filter": False,  # it would wait for the device at every step
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


class Clock(TrainerCallback):
    def __init__(self, spec: dict[str, Any]) -> None:
        self.warmup, self.batch_size = spec["warmup"], spec["batch_size"]

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == self.warmup:
            self.start = now()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Also called at the last step, which a sampler that skips rows can bring forward."""
        if state.global_step > self.warmup:
            self.rate = (state.global_step - self.warmup) * self.batch_size / (now() - self.start)
