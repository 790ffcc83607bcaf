"""`tensorcode train`: check the settings, then train here or watch over a process a device."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from multiprocessing.queues import SimpleQueue

from omegaconf import DictConfig

from tensorcode import checks
from tensorcode.checks import Json
from tensorcode.errors import RunError

from ..configuration.settings import Settings
from ..processes.failures import TERMINATED, explanation
from ..processes.interpreter import tune_interpreter
from ..processes.placement import Environment, ranks_to_start

_GRACE_SECONDS = 10  # for the other ranks to close down once one has ended early
_LONGEST_MESSAGE = 8_000  # a rank must not block on a full pipe


def run(config: DictConfig) -> None:
    launch(Settings.of(config))


def launch(settings: Settings) -> None:
    settings.require_trainable()
    folds = None
    if settings.data.get("folds"):
        from ..run.folds import across_folds

        checks.integer(settings.data["folds"], "data.folds", minimum=2)
        folds = across_folds(settings, launch)
    if environments := ranks_to_start(settings.trainer.plain):
        if len(environments) < int(ranks := environments[0]["WORLD_SIZE"]):
            first = environments[0]["RANK"]
            print(f"Rank {first} of {ranks} is waiting for the others.", file=sys.stderr)
        _supervise(partial(_train, settings, folds), environments)
    else:
        _train(settings, folds)


def _train(settings: Settings, folds: Json | None) -> None:
    from ..run.training import train

    if train(settings, folds=folds) and settings.export and settings.export_format:
        from .export import export_run

        export_run(settings)


def _supervise(work: Callable[[], None], environments: Sequence[Environment]) -> None:
    """Ranks get the resolved settings, so none of them parses arguments or repeats a sweep."""
    context = multiprocessing.get_context("spawn")
    messages: SimpleQueue[str] = context.SimpleQueue()
    ranks = [context.Process(target=_rank, args=(work, env, messages)) for env in environments]
    try:
        for rank in ranks:
            rank.start()
        codes = _await_end(ranks)
    except (KeyboardInterrupt, SystemExit):
        _terminate(ranks)
        _raise_failure(_await_end(ranks), messages)  # they save first, however long that takes
        raise
    finally:
        _end(ranks)
    _raise_failure(codes, messages)
    if codes:
        raise SystemExit(TERMINATED)


def _await_end(ranks: Sequence[BaseProcess]) -> list[int]:
    """The exit codes of the first ranks to end early, or none once all have succeeded."""
    while True:
        running = [rank.sentinel for rank in ranks if rank.is_alive()]
        codes = [rank.exitcode for rank in ranks if rank.exitcode]
        if codes or not running:
            return codes
        wait(running, timeout=1)  # a dead rank's loader workers can hold its sentinel open


def _raise_failure(codes: Sequence[int], messages: "SimpleQueue[str]") -> None:
    if not codes or {TERMINATED, -signal.SIGTERM} & {*codes}:
        return
    if min(codes) < 0:
        raise RunError(
            f"a rank was killed by {signal.Signals(-min(codes)).name}, which often means that the "
            "machine ran out of memory. The same command goes on from the last checkpoint."
        )
    # The first message gives the cause; later ones come from ranks that lost their peer.
    raise RunError(f"a rank ended with status {codes[0]}" if messages.empty() else messages.get())


def _terminate(ranks: Sequence[BaseProcess]) -> None:
    for rank in ranks:
        if rank.is_alive():
            rank.terminate()


def _end(ranks: Sequence[BaseProcess]) -> None:
    _terminate(ranks)
    deadline = time.monotonic() + _GRACE_SECONDS
    for rank in ranks:
        if rank.is_alive():
            rank.join(deadline - time.monotonic())
            rank.kill()
            rank.join()


def _rank(work: Callable[[], None], environment: Environment, messages: "SimpleQueue[str]") -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the supervisor passes Ctrl-C on as SIGTERM
    threading.Thread(target=_follow_supervisor, daemon=True).start()
    multiprocessing.set_start_method(None, force=True)  # loader workers start as in any process
    os.environ.update(environment)
    tune_interpreter()
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    threads = max(1, cores // int(environment["LOCAL_WORLD_SIZE"]))
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    try:
        work()
    except Exception as error:
        fault = f"rank {environment['RANK']} failed:\n{traceback.format_exc()}"
        messages.put((explanation(error) or fault)[-_LONGEST_MESSAGE:])
        raise SystemExit(1) from None


def _follow_supervisor() -> None:
    """If the supervisor is killed outright, save and stop as on SIGTERM."""
    supervisor = multiprocessing.parent_process()
    assert supervisor is not None
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)
