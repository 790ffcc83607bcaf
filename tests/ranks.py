"""One rank of tests/experiments/test_ranks.py. It plays many scenarios, as imports are slow."""

import json
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.strategies import ModelParallelStrategy
from torch import distributed

from tensorcode.errors import TensorCodeError
from tensorcode.experiments.configuration.settings import Settings
from tensorcode.experiments.configuration.targets import build, target_of
from tensorcode.experiments.run.provenance import start_of
from tensorcode.lightning.fitting.gradients import local
from tests.interruptions import NoDropout, SignalAt, status_of


def module_and_data(settings):
    data = build(settings.data, "data")
    data.load_records()
    seed_everything(0)
    tool = target_of(settings.module, "module")[0].build_tool(start_of(settings), data)
    return build(settings.module, "module", tool), data


def own_trainer(settings, strategy="auto", **options):
    """What a user's script does, without our strategies and callbacks."""
    module, data = module_and_data(settings)
    strategy = ModelParallelStrategy() if strategy == "model parallel" else strategy
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    placement = {"accelerator": "cpu", "devices": 1, "strategy": strategy}
    trainer = Trainer(max_epochs=1, callbacks=[NoDropout()], **quiet, **placement, **options)
    trainer.fit(module, datamodule=data)
    module.finish()
    return [*module.history.rows, {"loss": module.evaluate("val")[0].metrics["loss"].value}]


class NoteSize(Callback):
    def on_train_batch_end(self, trainer, module, *_):
        self.weights = sum(local(parameter).numel() for parameter in module.parameters())


def play(settings, dropout=False, stop_at=(), own=None, report="status"):
    settings = Settings.of(settings)
    if own:
        return own_trainer(settings, **own, num_nodes=2)
    callbacks = [size := NoteSize(), SignalAt(*stop_at), *([] if dropout else [NoDropout()])]
    try:
        status = status_of(settings, *callbacks)
    except TensorCodeError as error:
        return str(error)
    return size.weights if report == "weights" else status


def main():
    plan, results = Path(sys.argv[1]), []
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", timeout=timedelta(minutes=1))
    for scenario in json.loads(plan.read_text()):
        results.append(play(**scenario))
        distributed.barrier()
    plan.with_name(f"rank{os.environ['RANK']}.json").write_text(json.dumps(results))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
