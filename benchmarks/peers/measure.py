"""Running one sampler on one model: a cold run, and then warm ones in the same process."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.peers import judging, process
from benchmarks.peers.results import Key, Results
from benchmarks.peers.suites import Sampler
from benchmarks.peers.worker import Job

_SECONDS_TO_SAVE = 300


class Limits(NamedTuple):
    cap: float  # Seconds for one run.
    budget: float  # Seconds for one pair, after which no further seed starts.


class Task(NamedTuple):
    sampler: Sampler
    job: Job
    data: dict
    parameters: list[str]  # Those of `job.names` that ESS and R-hat are taken over.
    seeds: Sequence[int]  # The first is the cold run's.
    many_chains: bool


def load_draws(path: Path, names: Sequence[str] | None = None) -> dict[str, np.ndarray]:
    with np.load(path) as saved:
        return {name: saved[name] for name in names or saved}


def measure(results: Results, key: Key, task: Task, limits: Limits, about: dict) -> None:
    results.add(key, "start", **about, **limits._asdict())
    log, payload = results.file(*key, suffix=".log"), (task.job, task.data, task.sampler.options)
    outcome, message = "finished", ""
    try:
        with process.start(task.sampler.module, key.setting == "gpu", log, payload) as worker:
            _run_seeds(worker, results, key, task, limits)
    except TimeoutError:
        outcome = "timed out"
    except process.WorkerError as error:
        outcome, message = "failed", str(error)
    results.add(key, "end", outcome=outcome, message=message)


def _run_seeds(worker: process.Worker, results: Results, key: Key, task: Task, limits: Limits):
    spent = 0.0
    for seed in task.seeds:
        path, cold = results.draws_file(key, seed), seed == task.seeds[0]
        worker.send(seed, str(path))
        run = worker.receive(limits.cap)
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
