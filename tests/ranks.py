"""One rank of tests/experiments/test_ranks.py. It plays many scenarios, as imports are slow."""

import json
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
from lightning.pytorch import Callback, Trainer, seed_everything
from torch import distributed

from tensorcode.errors import TensorCodeError
from tensorcode.experiments.configuration.settings import build, target_of
from tensorcode.experiments.run.provenance import start_of
from tests.interruptions import NoDropout, SignalAt, status_of


def own_trainer(settings, **placement):
    """What a user's script does, without our strategy and callbacks."""
    data = build(settings["data"], "data")
    data.load_records()
    seed_everything(0)
    tool = target_of(settings["module"], "module")[0].build_tool(start_of(settings), data)
    module = build(settings["module"], "module", tool)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(
        accelerator="cpu", max_epochs=2, callbacks=[NoDropout()], **quiet, **placement
    )
    trainer.fit(module, datamodule=data)
    return module.history


class Disorder(Callback):
    """Makes rank 1 call the encoder's blocks in another order."""

    def on_train_start(self, trainer, module):
        blocks = module.tool.rank.foundation.model.encoder.layer
        if trainer.global_rank:
            blocks[0], blocks[1] = blocks[1], blocks[0]


class NoteSize(Callback):
    def on_train_batch_end(self, trainer, module, *_):
        self.weights = sum(parameter.numel() for parameter in module.parameters())


def play(settings, dropout=False, stop_at=(), disorder=False, report="status"):
    if report == "own history":
        return own_trainer(settings, strategy="ddp", devices=1, num_nodes=2)
    callbacks = [size := NoteSize(), SignalAt(*stop_at)]
    callbacks += ([] if dropout else [NoDropout()]) + ([Disorder()] if disorder else [])
    try:
        status = status_of(settings, *callbacks)
    except TensorCodeError as error:
        return str(error)
    return size.weights if report == "weights" else status


def main():
    plan, results = Path(sys.argv[1]), []
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", timeout=timedelta(minutes=3))
    for scenario in json.loads(plan.read_text()):
        results.append(play(**scenario))
        distributed.barrier()
    plan.with_name(f"rank{os.environ['RANK']}.json").write_text(json.dumps(results))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
