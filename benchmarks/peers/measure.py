"""Running one sampler on one model: a cold run, and then warm ones in the same process.

In a warm-only suite a peer compiles before it is timed, and so needs no cold run.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.peers import judging, process
from benchmarks.peers.results import Key, Results
from benchmarks.peers.suites import Sampler
from benchmarks.peers.worker import Job

_SECONDS_TO_SAVE = 300
# Beyond the cap, in a warm-only suite: before the first run, and during a cold one.
SECONDS_TO_PREPARE = 300
_SECONDS_TO_COMPILE = 30


class Limits(NamedTuple):
    cap: float  # Seconds for one run.
    budget: float  # Seconds for one pair, after which no further seed starts.


class Task(NamedTuple):
    sampler: Sampler
    job: Job
    data: dict
    parameters: list[str]  # Those of `job.names` that ESS and R-hat are taken over.
    seeds: Sequence[int]  # The first is the cold run's, if there is one.
    many_chains: bool
    worker: process.Worker | None = None  # If it has been started already.


def load_draws(path: Path, names: Sequence[str] | None = None) -> dict[str, np.ndarray]:
    with np.load(path) as saved:
        return {name: saved[name] for name in names or saved}


def started(results: Results, key: Key, task: Task) -> AbstractContextManager[process.Worker]:
    if task.worker:
        return contextlib.closing(task.worker)
    log, payload = results.file(*key, suffix=".log"), (task.job, task.data, task.sampler.options)
    cache = results.file("compiled", suffix="") if task.job.warm_only else None
    return process.start(task.sampler.module, key.setting == "gpu", log, payload, cache)


@contextlib.contextmanager
def prepared(results: Results, key: Key, task: Task) -> Iterator[process.Worker]:
    with started(results, key, task) as worker:
        if task.job.warm_only:
            try:
                worker.receive(SECONDS_TO_PREPARE)
            except TimeoutError:  # This says nothing of how fast it samples.
                raise process.WorkerError(f"not ready in {SECONDS_TO_PREPARE} s") from None
        yield worker


def measure(results: Results, key: Key, task: Task, limits: Limits, about: dict) -> None:
    results.add(key, "start", **about, **limits._asdict())
    outcome, message = "finished", ""
    try:
        with prepared(results, key, task) as worker:
            _run_seeds(worker, results, key, task, limits)
    except TimeoutError:
        outcome = "timed out"
    except process.WorkerError as error:
        outcome, message = "failed", str(error)
    results.add(key, "end", outcome=outcome, message=message)


def _run_seeds(worker: process.Worker, results: Results, key: Key, task: Task, limits: Limits):
    spent, warm_only = 0.0, task.job.warm_only
    for seed in task.seeds[1:] if warm_only and task.sampler.compiles_ahead else task.seeds:
        path, cold = results.draws_file(key, seed), seed == task.seeds[0]
        worker.send(seed, str(path))
        run = worker.receive(limits.cap + (_SECONDS_TO_COMPILE if cold and warm_only else 0))
        if cold:
            run["cold"] = time.perf_counter() - worker.started
            run["seconds"] -= run["compiling"]
        run |= worker.receive(_SECONDS_TO_SAVE)
        run |= judging.mixing(load_draws(path, task.parameters), task.many_chains)
        results.add(key, "run", seed=seed, **run)
        spent += run.get("cold", run["seconds"])
        # Slow compilation does not cost a sampler its first warm run.
        if (run["seconds"] if cold else spent) > limits.budget:
            return
