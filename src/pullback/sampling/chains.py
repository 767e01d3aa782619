"""The chains of a run, advanced a chunk at a time from the host."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from tqdm import tqdm

from pullback.sampling.fisher import initial_metric
from pullback.sampling.kernels import Controls, Report, State
from pullback.sampling.placement import Share, agreed
from pullback.sampling.programs import Coordinates, Draws
from pullback.sampling.target import Target

# A chunk is short enough for the progress bar and Ctrl-C.
_CHUNK_SECONDS = 0.25
# Below this, waking another thread costs more than it saves.
_THREAD_SECONDS = 4e-4


class Plan(NamedTuple):
    """How to make one draw."""

    method: str
    controls: Controls
    thin: int


class Chunk(NamedTuple):
    """One share's new draws: ``rows`` on the host, and what `constrain` needs on the device."""

    rows: np.ndarray
    where: tuple[Any, ...]  # In an array shaped (..., chain, draw).
    constrain: Callable[[], Any]
    share: Share


Recorder: TypeAlias = Callable[[Chunk], None]


class Chains:
    """``state`` holds each chain's ``v`` and gradient, whatever the metric is."""

    def __init__(self, target: Target, state: State, rng: np.random.Generator, bar: tqdm) -> None:
        self.target, self.state, self.bar = target, state, bar
        self.metric = initial_metric(state.position, state.gradient)
        self.conditioning = target.non_centred
        self.shape = state.log_density.shape
        self.share_tuning()
        self.iteration = 0
        self._key_data = rng.integers(2**32, size=(*self.shape, 2), dtype=np.uint32)
        self._row_size = 2 * target.model.dimension + len(Report._fields)
        self._seconds_per_step: dict[str, float] = {}

    def share_tuning(self) -> None:
        """Drop every chain's own adjustments."""
        self.log_step_factor = np.zeros(self.shape)
        self.widths = np.ones(self.state.position.shape)

    def window(self, plan: Plan, draws: int) -> Draws:
        """Advance, and return every draw, shaped (..., chain, draw)."""
        rows = np.empty((*self.shape, draws, self._row_size))

        def record(chunk: Chunk) -> None:
            rows[chunk.where] = chunk.rows

        for _ in self.advance(plan, draws, record):
            pass
        return Draws.unpack(rows)

    def advance(self, plan: Plan, draws: int, record: Recorder) -> Iterator[int]:
        """Yield the number of draws made after each chunk. The state changes only at the end."""
        target, start = self.target, self.iteration
        self.iteration += draws * plan.thin
        latest = np.zeros((*self.shape, self._row_size), target.dtype)
        view = Draws.unpack(latest)
        view.z[:], view.gradient[:] = self.metric.whiten(self.state.position, self.state.gradient)
        view.report.log_density[:] = self.state.log_density
        view.report.log_step_factor[:] = self.log_step_factor
        controls = np.empty((*target.leading, len(plan.controls)), target.dtype)
        for i, value in enumerate(plan.controls):
            controls[..., i] = value
        coordinates = Coordinates(self.metric.compiled_form(target.dtype), self.conditioning)
        steps = np.zeros(self.shape)

        def run(index: int, share: Share) -> None:
            counters = np.array([start + done * plan.thin, start, count, plan.thin], np.uint32)
            args = target.place(
                "advance", share, coordinates, controls, self._key_data, before, counters
            )
            result = target.call(
                "advance", index, *args, method=plan.method, capacity=target.capacity
            )
            rows = share.fetch(result)[..., :count, :]
            latest[share.rows] = rows[..., -1, :]
            steps[share.rows] = Draws.unpack(rows).report.n_steps.sum(axis=-1)
            where = (share.rows, *[slice(None)] * len(target.leading), slice(done, done + count))
            record(
                Chunk(rows, where, lambda: target.call("constrain", index, args[0], result), share)
            )

        done = 0
        steps_per_draw = steps.size * plan.thin * _expected_steps(plan)
        while done < draws:
            seconds = steps_per_draw * self._seconds_per_step.get(plan.method, np.inf)
            count = agreed(
                min(draws - done, target.capacity, max(1, int(_CHUNK_SECONDS / seconds)))
            )
            before = np.concatenate([latest, self.widths], axis=-1, dtype=target.dtype)
            began = time.perf_counter()
            compiled = plan.method in self._seconds_per_step
            target.placement.run(run, threads=compiled and count * seconds > _THREAD_SECONDS)
            self._seconds_per_step[plan.method] = (time.perf_counter() - began) / steps.sum()
            steps_per_draw = steps.sum() / count
            target.num_gradients += steps.sum(axis=-1).astype(int) * target.has_gradient
            done += count
            self.bar.update(count)
            yield done

        end = Draws.unpack(latest.astype(float))
        v, gradient = self.metric.unwhiten(end.z, end.gradient)
        self.state = State(v, end.report.log_density, gradient)
        self.log_step_factor = end.report.log_step_factor


def _expected_steps(plan: Plan) -> float:
    controls = plan.controls
    if plan.method == "metropolis":
        return 1
    return min(controls.max_steps, 1 + np.max(controls.length / controls.step_size))
