"""Two ranks against one. The ranks are two torchrun nodes on loopback, started once."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tensorcode.experiments.configuration.settings import Settings
from tensorcode.experiments.processes.placement import free_port
from tensorcode.lightning.fitting.checkpoint_files import AtomicCheckpointIO
from tests.conftest import ROOT
from tests.interruptions import NoDropout, assert_identical, last_checkpoint, settings_of, status_of
from tests.jobs import JOBS
from tests.ranks import own_trainer
from tests.running import tickets, write_jsonl

pytestmark = pytest.mark.xdist_group("ranks")

STEPS = ["batch_size=7", "trainer.max_steps=3", "trainer.log_every_n_steps=1"]
NO_STEPS = ["trainer.max_steps=-1"]
DDP, FSDP = "trainer.strategy=ddp", "trainer.strategy=fsdp"
BF16, ACCUMULATED = "trainer.precision=bf16-mixed", "+trainer.accumulate_grad_batches=2"
ENGINES = [(kind, bits) for kind in ("fused", "ddp", "fsdp") for bits in ("32", "bf16-mixed")]
OWN = {"ddp": "tuned_investigator", "model parallel": "chatbot"}
# With 54 training rows, the second step has one row, which leaves a rank without any.
UNEVEN = ["batch_size=53", "micro_batch_size=13"]
VARIANTS = {job: (job, []) for job in JOBS} | {
    "tuned_decision": ("tuned_decision", ["loss.token_dropout=0"]),
    "uneven": ("decision", UNEVEN),
    "bypassed": ("decision", ["workspace_ablation=bypass", "export=false"]),
    "zeroed": ("tuned_investigator", ["workspace_ablation=zero", "export=false"]),
    "shuffled": ("tuned_investigator", ["data.evidence=shuffled", "model.warm_start=false"]),
    "removed": ("tuned_investigator", ["data.evidence=removed", "model.slots=1", "model.steps=1"]),
    "one_validation_row": ("decision", ["data.val={one_row}"]),
    "accumulated": ("decision", [ACCUMULATED]),
    "stock_uneven": ("tuned_investigator", [*UNEVEN, DDP]),
    "stock_accumulated": ("chatbot", ["micro_batch_size=2", ACCUMULATED, DDP]),
    "stock_zeroed": ("tuned_investigator", ["workspace_ablation=zero", "export=false", DDP]),
    "stock_retrieval": ("retrieval_in_pieces", [DDP]),
    "stock_muon": ("text_agent", [DDP]),
    "stock_cognition": ("cognition", [DDP]),
    "fused_bf16": ("tuned_investigator", [BF16]),
    "stock_bf16": ("tuned_investigator", [BF16, DDP]),
    "sharded_bf16": ("tuned_investigator", [BF16, FSDP]),
    "sharded_accumulated": ("tuned_investigator", ["micro_batch_size=3", ACCUMULATED, FSDP]),
    "sharded_cross": ("cross_investigator", [FSDP]),
    "sharded_cognition": ("cognition", [FSDP]),
    "sharded_uneven": ("tuned_investigator", [*UNEVEN, FSDP]),
    "sharded_chatbot": ("chatbot", [FSDP]),
    "sharded_verifier": ("verifier", [FSDP]),
    "sharded_lora": ("causal_agent", [FSDP, "lora.rank=2"]),
}


class Pair:
    def __init__(self, folder):
        self.folder, self.scenarios, self.results = folder, {}, []
        self.one_row = write_jsonl(folder / "one.jsonl", tickets(1, seed=1))
        self.jobs = {}

    def overrides(self, job, *more):
        if job not in self.jobs:
            (self.folder / f"data-{job}").mkdir()
            self.jobs[job] = JOBS[job](self.folder / f"data-{job}")
        return [*self.jobs[job], *STEPS, *(text.format(one_row=self.one_row) for text in more)]

    def add(self, name, job, *more, into=None, **options):
        settings = settings_of(self.folder / (into or name), self.overrides(job, *more))
        self.scenarios[name] = {"settings": settings.plain, **options}

    def play(self):
        (plan := self.folder / "plan.json").write_text(json.dumps(list(self.scenarios.values())))
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
        torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        nodes = [
            subprocess.Popen(
                [*torchrun, f"--node-rank={node}", "-m", "tests.ranks", plan], cwd=ROOT
            )
            for node in (0, 1)
        ]
        try:
            assert [node.wait(timeout=500) for node in nodes] == [0, 0]
        finally:
            for node in nodes:
                node.terminate()
        self.results = [json.loads(plan.with_name(f"rank{n}.json").read_text()) for n in (0, 1)]

    def outcomes(self, name):
        return [of_rank[list(self.scenarios).index(name)] for of_rank in self.results]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    pair = Pair(tmp_path_factory.mktemp("ranks"))
    for name, (job, more) in VARIANTS.items():
        pair.add(name, job, *more)
    for kind, bits in ENGINES:
        name = f"{kind} {bits}"
        job = "tuned_investigator", f"trainer.strategy={kind}", f"trainer.precision={bits}"
        job += ("calibrate=false",)  # a temperature would magnify the engines' rounding
        pair.add(f"{name} whole", *job, dropout=True, report="weights")
        pair.add(f"{name} stopped", *job, dropout=True, stop_at=[2], into=f"{name} resumed")
        pair.add(f"{name} resumed", *job, dropout=True)
    pair.add("handed over", "tuned_investigator", FSDP, stop_at=[2])
    for strategy, job in OWN.items():
        pair.add(f"own {strategy}", job, own={"strategy": strategy})
    pair.add("without steps", "decision", "model.linear_start=true", *NO_STEPS)
    pair.add("nothing to shard", "decision", FSDP)
    pair.play()
    return pair


def record_in(folder):
    return json.loads((folder / "evaluation.json").read_text())


def assert_same_training(ours: Path, theirs: Path, tolerance=1e-3):
    """An optimiser's moments are sums of the gradients and of their squares."""
    paths = (folder / "checkpoints" / "last.ckpt" for folder in (ours, theirs))
    one, other = map(AtomicCheckpointIO().load_checkpoint, paths)
    for step, expected in zip(*(c["tensorcode"]["history"] for c in (one, other)), strict=True):
        assert step == pytest.approx(expected, rel=2 * tolerance, abs=tolerance / 100)
    states = [sorted(c["optimizer_states"][0]["state"].items()) for c in (one, other)]
    found, wanted = (
        torch.cat([v.flatten() for _, s in of for _, v in sorted(s.items()) if v.ndim])
        for of in states
    )
    assert wanted.norm() > 0 and (found - wanted).norm() < tolerance * wanted.norm()
    assert record_in(ours)["training"]["examples"] == record_in(theirs)["training"]["examples"]


@pytest.mark.parametrize("name", VARIANTS)
def test_two_ranks_train_and_evaluate_as_one(pair, tmp_path, name):
    job, more = VARIANTS[name]
    assert pair.outcomes(name) == [0, 0]
    alone = pair.overrides(job, *more, "trainer.strategy=auto", "micro_batch_size=null")
    assert status_of(settings_of(tmp_path, [*alone, "export=false"]), NoDropout()) == 0
    assert_same_training(pair.folder / name, tmp_path, 3e-2 if BF16 in more else 1e-3)
    ours, theirs = record_in(pair.folder / name), record_in(tmp_path)
    strategy = "ddp" if DDP in more else "fsdp" if FSDP in more else "fused"
    assert (ours["training"]["ranks"], ours["training"]["strategy"]) == (2, strategy)
    # An interval's width shows how many rows were counted.
    for metric, bounds in theirs["intervals"]["baselines"]["untrained"].items():
        assert ours["intervals"]["baselines"]["untrained"][metric] == pytest.approx(bounds)


@pytest.mark.parametrize("kind", [" ".join(engine) for engine in ENGINES])
def test_a_signal_to_one_rank_stops_both_and_they_resume_exactly(pair, kind):
    assert pair.outcomes(f"{kind} stopped") == [143, 143]
    assert_identical(pair.folder / f"{kind} whole", pair.folder / f"{kind} resumed")


def test_a_sharded_run_goes_on_in_one_process_and_exports_an_ordinary_artifact(pair):
    handed_over = pair.folder / "handed over"
    assert last_checkpoint(handed_over)["global_step"] == 2
    assert (
        status_of(settings_of(handed_over, pair.overrides("tuned_investigator")), NoDropout()) == 0
    )
    assert_same_training(handed_over, pair.folder / "tuned_investigator")
    sharded, plain = (
        load_file(pair.folder / f"{kind} 32 whole" / "artifact" / "model.safetensors")
        for kind in ("fsdp", "ddp")
    )
    torch.testing.assert_close(sharded, plain, rtol=0, atol=1e-3)


def test_each_sharded_rank_holds_and_saves_half_of_the_encoders_blocks(pair):
    in_blocks = 2 * (4 * (16 * 16 + 16) + (16 * 32 + 32) + (32 * 16 + 16) + 4 * 16)
    whole = pair.outcomes("ddp 32 whole")
    assert pair.outcomes("fsdp 32 whole") == [n - in_blocks / 2 for n in whole]
    files = (pair.folder / "fsdp 32 resumed" / "checkpoints").glob("*/rank-*.pt")
    moments = [torch.load(file, weights_only=True).values() for file in files]
    assert [sum(map(torch.numel, of_rank)) for of_rank in moments] == [in_blocks] * 2


def test_what_cannot_be_sharded_is_refused_on_both_ranks(pair):
    assert all("no foundation layers" in outcome for outcome in pair.outcomes("nothing to shard"))


@pytest.mark.parametrize("strategy", OWN)
def test_a_users_own_trainer_gives_one_ranks_results(pair, strategy):
    alone = own_trainer(Settings.of(pair.scenarios[f"own {strategy}"]["settings"]))
    for history in pair.outcomes(f"own {strategy}"):
        assert len(history) == len(alone) > 1
        assert history == [pytest.approx(row, rel=2e-3, abs=1e-5) for row in alone]


def test_two_ranks_fit_a_table_without_steps(pair):
    assert pair.outcomes("without steps") == [0, 0]
    record = record_in(pair.folder / "without steps")
    assert record["training"]["steps"] == 0 and record["metrics"]["val"]["accuracy"] > 0.9
