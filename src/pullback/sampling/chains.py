"""The chains of a run, advanced a chunk at a time from the host, one group to a core."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from tqdm import tqdm

from pullback.base.precision import working_precision
from pullback.base.threads import in_parallel
from pullback.sampling.hierarchy import Conditioning
from pullback.sampling.kernels import Controls, Report, State
from pullback.sampling.metric import Metric
from pullback.sampling.programs import Chunk, Coordinates, Group
from pullback.sampling.settings import Settings
from pullback.sampling.target import Target

# A chunk is short enough for the progress bar and Ctrl-C, and small enough for memory.
_CHUNK_SECONDS = 0.25
_MOST_ROWS = 256
_MOST_CHUNK_VALUES = 2**19

Result = TypeVar("Result")


class Plan(NamedTuple):
    """How to make one draw."""

    method: str
    controls: Controls
    thin: int


class Window(NamedTuple):
    """Consecutive warm-up draws, as whitened points, shaped (draw, chain, ...)."""

    z: np.ndarray
    gradient: np.ndarray
    report: Report

    def of(self, chains: np.ndarray) -> Window:
        return self if chains.all() else jax.tree.map(lambda x: x[:, chains], self)


class Chains:
    """``state`` holds each chain's ``v`` and gradient, whatever the metric is."""

    def __init__(
        self, target: Target, settings: Settings, state: State, metric: Metric, bar: tqdm
    ) -> None:
        self.target, self.bar = target, bar
        self.state, self.metric, self.conditioning = state, metric, target.non_centred
        self.count = settings.chains
        self.log_step_factor = np.zeros(self.count)
        self.iteration = 0
        words = np.random.SeedSequence(settings.seed).generate_state(2 * self.count)
        self._key_data = words.reshape(self.count, 2)
        # Groups are of one width, so that they share a program. The last may repeat a chain.
        width = -(-self.count // settings.groups)
        self._members = [np.arange(i, i + width) % self.count for i in range(0, self.count, width)]
        values = width * target.model.dimension
        self._capacity = max(1, min(_MOST_ROWS, _MOST_CHUNK_VALUES // values))
        self._seconds_per_step: dict[str, float] = {}
        self._device = jax.config.jax_default_device

    def recondition(self, conditioning: Conditioning) -> bool:
        """Move to new hierarchical coordinates, unless a chain cannot be evaluated in them."""
        moved = self.target.inspect(self.state.position, self.conditioning, conditioning)
        usable = bool(np.isfinite(moved.log_density).all() and np.isfinite(moved.gradient).all())
        if usable:
            self.state = State(moved.v, moved.log_density, moved.gradient)
            self.conditioning = conditioning
        return usable

    def window(self, plan: Plan, draws: int) -> Window:
        """Advance, and return every draw with its gradient."""

        def fetch(_: Coordinates, chunk: Chunk, rows: slice, chains: slice) -> None:
            for whole, part in zip(recorded, chunk, strict=True):
                whole[rows, chains] = self._unpadded(part, rows, chains)

        widths = (*2 * [self.target.model.dimension], len(Report._fields))
        recorded = Chunk(*(np.empty((draws, self.count, width)) for width in widths))
        for _ in self.advance(plan, draws, fetch):
            pass
        reports = Report(*np.moveaxis(recorded.reports, -1, 0))
        return Window(recorded.positions, recorded.gradients, reports)

    def advance(
        self, plan: Plan, draws: int, record: Callable[[Coordinates, Chunk, slice, slice], None]
    ) -> Iterator[int]:
        """Yield the number of draws made after each chunk. The state changes only at the end.

        ``record`` runs on each group's thread, with the rows and chains that its chunk holds.
        """
        dtype, start = self.target.dtype, self.iteration
        coordinates = Coordinates(self.metric.compiled_form(dtype), self.conditioning)
        if self._capacity < _MOST_ROWS:
            coordinates = jax.device_put(coordinates)
        z, gradient = self.metric.whiten(self.state.position, self.state.gradient)
        state = State(*(x.astype(dtype) for x in (z, self.state.log_density, gradient)))
        everyone = Group(self._key_data, state, self.log_step_factor.astype(dtype))
        groups = [jax.tree.map(lambda x, m=members: x[m], everyone) for members in self._members]
        controls = np.array(plan.controls, dtype)
        self.iteration += draws * plan.thin

        def run(index: int) -> float:
            with working_precision(dtype), jax.default_device(self._device):
                group, chunk = self.target.programs.advance(
                    self.target.model,
                    coordinates,
                    groups[index],
                    controls,
                    np.array([start + done * plan.thin, start, count, plan.thin], np.uint32),
                    method=plan.method,
                    capacity=self._capacity,
                )
                groups[index] = jax.tree.map(np.asarray, group)
                first = self._members[index][0]
                chains = slice(first, min(first + len(self._members[index]), self.count))
                rows = slice(done, done + count)
                record(coordinates, chunk, rows, chains)
            return Report(*self._unpadded(chunk.reports, rows, chains).T).n_steps.sum()

        done = 0
        steps_per_draw = self.count * plan.thin * _expected_steps(plan)
        while done < draws:
            seconds = steps_per_draw * self._seconds_per_step.get(plan.method, np.inf)
            count = min(draws - done, self._capacity, max(1, int(_CHUNK_SECONDS / seconds)))
            began = time.perf_counter()
            steps = sum(in_parallel(run, range(len(groups))))
            self._seconds_per_step[plan.method] = (time.perf_counter() - began) / steps
            steps_per_draw = steps / count
            self.target.num_gradients += int(steps) * self.target.has_gradient
            done += count
            self.bar.update(count)
            yield done

        end = jax.tree.map(lambda *parts: np.concatenate(parts, dtype=float)[: self.count], *groups)
        v, gradient = self.metric.unwhiten(end.state.position, end.state.gradient)
        self.state = State(v, end.state.log_density, gradient)
        self.log_step_factor = end.log_step_factor

    @staticmethod
    def _unpadded(part: jax.Array, rows: slice, chains: slice) -> np.ndarray:
        return np.asarray(part)[: rows.stop - rows.start, : chains.stop - chains.start]


def _expected_steps(plan: Plan) -> float:
    controls = plan.controls
    if plan.method == "metropolis":
        return 1
    return min(controls.max_steps, 1 + controls.length / controls.step_size)
