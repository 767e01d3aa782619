"""Running every sampler on a model, and judging the runs against the best reference at hand."""

import contextlib
import functools
import math
import time
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.peers import judging, process
from benchmarks.peers.cases import BUILDERS, data_of, forms_of
from benchmarks.peers.measure import (
    SECONDS_TO_PREPARE,
    Limits,
    Task,
    load_draws,
    measure,
    prepared,
    started,
)
from benchmarks.peers.results import Key, Results
from benchmarks.peers.suites import CPU, LONG_RUN, US, Sampler, Suite
from benchmarks.peers.worker import Job
from benchmarks.slow.references import Reference, reference_of

_LONG_DRAWS = 4000
_LONG_SEED = 1000  # Not that of a run that it will judge.
_LONG_COST = 2.5  # Of an ordinary run: 5,000 iterations against 2,000.
_SECONDS_TO_SET_UP = 900  # CmdStan may have to build its libraries.


@dataclass
class Benchmark:
    posteriordb: Path
    results: Results
    suite: Suite
    setting: str
    hardware: str
    seeds: int
    limits: Limits
    again: bool = False
    deadline: float = math.inf
    _versions: dict[str, dict | str] = field(default_factory=dict)

    def run(self, name: str, chains: int, samplers: list[str]) -> None:
        self._run(*self._plan(name, chains), samplers)

    def run_together(self, names: list[str], chains: int) -> None:
        """Every pair compiles at once. None is timed until all are ready."""
        plans = [self._plan(name, chains) for name in names]
        with contextlib.ExitStack() as stack:
            workers = {
                key: stack.enter_context(started(self.results, key, task))
                for tasks, _ in plans
                for key, task in tasks.items()
            }
            for sampler in self.suite.samplers.values():
                self._set_up(sampler)
            for worker in workers.values():
                worker.has_replied(SECONDS_TO_PREPARE)
            for tasks, published in plans:
                ready = {key: task._replace(worker=workers[key]) for key, task in tasks.items()}
                self._run(ready, published, list(self.suite.samplers))

    def _run(self, tasks: dict[Key, Task], published: Reference | None, samplers: list[str]):
        for key, task in tasks.items():
            if key.sampler in samplers and (self.again or not self._has(key)):
                self._measure(key, task)
        peer_task = next(task for key, task in tasks.items() if key.sampler != US)
        self._judge([key for key in tasks if key in self.results.pairs], peer_task, published)

    def compile(self, name: str, chains: int, samplers: list[str]) -> None:
        """Fill the peers' caches. Nothing is timed, so the machine need not be idle."""
        for key, task in self._plan(name, chains)[0].items():
            if key.sampler in samplers and task.sampler.compiles_ahead:
                start = time.monotonic()
                with prepared(self.results, key, task):
                    seconds = time.monotonic() - start
                    print(f"{name}, {key.sampler}: ready after {seconds:.0f} s.", flush=True)

    def _plan(self, name: str, chains: int) -> tuple[dict[Key, Task], Reference | None]:
        data = data_of(self.posteriordb, name)
        published = reference_of(self.posteriordb, name, data)
        model, suite = BUILDERS[name](data), self.suite
        parameters = list(model.definition.params)
        names = list(dict.fromkeys([*parameters, *(published.expected if published else ())]))
        job = Job(name, names, chains, suite.draws, forms_of(name), suite.warm_only)
        tasks = {
            Key(self.setting, chains, name, label): Task(
                sampler,
                job,
                # Peers start from the design matrices and indices that our model has made.
                data if label == US else model.data or {},
                parameters,
                range(self.seeds + 1),
                suite.many_chains,
            )
            for label, sampler in suite.samplers.items()
        }
        return tasks, published

    def _has(self, key: Key) -> bool:
        return self.results.has(key, self.limits.cap)

    def _measure(self, key: Key, task: Task) -> None:
        if time.monotonic() > self.deadline:
            return
        versions, start = self._set_up(task.sampler), time.monotonic()
        if isinstance(versions, str):
            self.results.add(key, "start")
            self.results.add(key, "end", outcome="absent", message=versions)
            return
        about = {"hardware": self.hardware, "versions": versions}
        measure(self.results, key, task, self.limits, about)
        pair = self.results.pairs[key]
        print(
            f"{key.model}, {key.sampler}: {pair.outcome} after {time.monotonic() - start:.0f} s "
            f"and {len(pair.runs)} runs. {pair.message}",
            flush=True,
        )

    def _set_up(self, sampler: Sampler) -> dict | str:
        """The library's versions, or why it cannot run. This also brings its files into memory."""
        if sampler.module not in self._versions:
            log = self.results.file(sampler.module, suffix=".log")
            try:
                with process.start(sampler.module, False, log) as worker:
                    found = worker.receive(_SECONDS_TO_SET_UP)
            except (process.WorkerError, TimeoutError) as error:
                found = str(error) or "its set-up timed out"
                print(f"Skipping {sampler.module.removeprefix('with_')}: {found} (see {log})")
            self._versions[sampler.module] = found
        return self._versions[sampler.module]

    def _judge(self, keys: list[Key], task: Task, published: Reference | None) -> None:
        waiting = [
            (key, seed)
            for key in keys
            for seed in self.results.pairs[key].runs
            if self.results.draws_file(key, seed).exists()
        ]
        if not waiting:
            return
        source = None if published else self._long_run(task) or self._best_peer_run(keys)
        if not published and not source:
            return  # The draws stay, in case a later run brings a reference.
        reference = (
            published.expected if published else load_draws(self.results.draws_file(*source))
        )
        verdict = functools.partial(
            self.results.add,
            event="verdict",
            reference=source[0].sampler if source else published.source,
        )
        for key, seed in waiting:
            if (key, seed) == source:
                verdict(key, seed=seed)
                continue
            path = self.results.draws_file(key, seed)
            if judging.is_mixed(self.results.pairs[key].runs[seed]):
                verdict(key, seed=seed, **judging.accuracy(load_draws(path), reference))
            path.unlink()

    def _long_run(self, task: Task) -> tuple[Key, int] | None:
        if self.suite.warm_only:  # Its models are too slow for one.
            return None
        key = Key("cpu", CPU.chains[0], task.job.model, LONG_RUN)
        usual = self.results.pairs.get(key._replace(sampler="numpyro"))
        too_slow = usual and (
            usual.outcome == "timed out"
            or any(run["seconds"] * _LONG_COST > self.limits.cap for run in usual.runs.values())
        )
        if not too_slow and not self._has(key):
            job = task.job._replace(chains=key.chains, draws=_LONG_DRAWS)
            sampler = CPU.samplers["numpyro"]
            self._measure(
                key, task._replace(sampler=sampler, job=job, seeds=[_LONG_SEED], many_chains=False)
            )
        return self._best_peer_run([key] if key in self.results.pairs else [])

    def _best_peer_run(self, keys: list[Key]) -> tuple[Key, int] | None:
        """The run with the most ESS among those that R-hat passes. Never one of ours."""
        candidates = {
            (key, seed): run["ess"]
            for key in keys
            for seed, run in self.results.pairs[key].runs.items()
            if key.sampler != US
            and judging.is_mixed(run)
            and self.results.draws_file(key, seed).exists()
        }
        return max(candidates, key=candidates.get, default=None)
