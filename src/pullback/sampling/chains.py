"""The chains of a run, advanced a chunk at a time from the host."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from tqdm import tqdm

from pullback.base.digests import digest
from pullback.sampling.fisher import initial_metric
from pullback.sampling.kernels import MAX_STEPS, Controls, Report, State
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
    """One share's new draws."""

    rows: np.ndarray
    where: tuple[Any, ...]  # In an array shaped (..., chain, draw).
    constrain: Callable[[tuple[str, ...]], list[np.ndarray]]  # The named values, then the log-det.


class Journal(Protocol):
    """Keeps the rows of warm-up windows, so that a run that was killed need not repeat them."""

    def recall(self, window: str) -> Iterator[np.ndarray]: ...

    def note(self, window: str, rows: np.ndarray) -> None: ...


class Chains:
    """``state`` holds each chain's ``v`` and gradient, whatever the metric is."""

    def __init__(self, target: Target, state: State, rng: np.random.Generator, bar: tqdm) -> None:
        self.target, self.state, self.bar = target, state, bar
        self.metric = initial_metric(state.position, state.gradient)
        self.conditioning = target.non_centred
        self.shape = target.shape
        self.share_tuning()
        self.iteration = 0
        self.keys = rng.integers(2**32, size=(*self.shape, 2), dtype=np.uint32)
        self.journal: Journal | None = None
        self._recent_steps: dict[str, float] = {}
        self._row_size = 2 * target.model.dimension + len(Report._fields)

    def share_tuning(self) -> None:
        """Drop every chain's own adjustments."""
        self.log_step_factor = np.zeros(self.shape)
        self.widths = np.ones(self.state.position.shape)

    def coordinates(self) -> Coordinates:
        return Coordinates(self.metric.compiled_form(self.target.dtype), self.conditioning)

    def packed(self) -> np.ndarray:
        """The state as one row for each chain, under the current metric."""
        rows = np.zeros((*self.shape, self._row_size), self.target.dtype)
        view = Draws.unpack(rows)
        view.z[:], view.gradient[:] = self.metric.whiten(self.state.position, self.state.gradient)
        view.report.log_density[:] = self.state.log_density
        view.report.log_step_factor[:] = self.log_step_factor
        return rows

    def move_to(self, rows: np.ndarray) -> None:
        """The inverse of `packed`."""
        end = Draws.unpack(rows.astype(float))
        v, gradient = self.metric.unwhiten(end.z, end.gradient)
        self.state = State(v, end.report.log_density, gradient)
        self.log_step_factor = end.report.log_step_factor

    def window(self, plan: Plan, draws: int) -> Draws:
        """Advance, and return every draw, shaped (..., chain, draw)."""
        rows = np.empty((*self.shape, draws, self._row_size))
        latest, start, done = self.packed(), self.iteration, 0
        if self.journal:
            name = digest([plan, draws, start, latest, self.keys, self.widths, self.coordinates()])
            for part in self.journal.recall(name):
                rows[..., done : done + part.shape[-2], :] = part
                latest, done = part[..., -1, :].astype(latest.dtype), done + part.shape[-2]
                self._count(Draws.unpack(part).report.n_steps.sum(axis=-1))
                self.bar.update(part.shape[-2])

        def record(chunk: Chunk) -> None:
            rows[chunk.where] = chunk.rows

        for made, _ in self.advance(plan, latest, start, range(done, draws), record):
            if self.journal:
                self.journal.note(name, rows[..., done:made, :])
            done = made
        self.iteration += draws * plan.thin
        self.move_to(rows[..., -1, :])
        return Draws.unpack(rows)

    def advance(
        self,
        plan: Plan,
        latest: np.ndarray,
        start: int,
        draws: range,
        record: Callable[[Chunk], None],
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Make some of the draws that begin at iteration ``start``, going on from ``latest``.

        After each chunk this yields how many there are, and the last one. The state is untouched.
        """
        target, thin = self.target, plan.thin
        controls = np.empty((*target.leading, len(plan.controls)), target.dtype)
        for i, value in enumerate(plan.controls):
            controls[..., i] = value
        coordinates = self.coordinates()
        paces, pace_key = target.programs.seconds_per_step, (plan.method, target.key)
        steps = np.zeros(self.shape)

        def run(index: int, share: Share) -> None:
            counters = np.array([start + base, start, begin - base, end - base, thin], np.uint32)
            args = target.place(
                "advance", share, coordinates, controls, self.keys, before, counters
            )
            result = target.call("advance", index, *args, method=plan.method, **target.layout)
            first = (begin - base) // thin
            rows = share.fetch(result)[..., first : -((base - end) // thin), :]
            after[share.rows] = rows[..., -1, :]
            steps[share.rows] = Draws.unpack(rows).report.n_steps.sum(axis=-1)
            if end % thin == 0:
                chains = (share.rows, *[slice(None)] * len(target.leading))
                part = slice(first, first + rows.shape[-2])
                constrain = functools.partial(target.constrain, index, args[0], result, part)
                record(Chunk(rows, (*chains, slice(begin // thin, end // thin)), constrain))

        begin, block = draws.start * thin, target.capacity * thin  # In transitions.
        steps_per_transition = steps.size * self._expected_steps(plan)
        while begin < draws.stop * thin:
            seconds = steps_per_transition * paces.get(pace_key, np.inf)
            base = begin - begin % block
            end = min(begin + max(1, int(_CHUNK_SECONDS / seconds)), base + block)
            # A chunk stops within a draw only if that one draw is too slow for it.
            end = agreed(
                min(end - end % thin if end // thin > begin // thin else end, draws.stop * thin)
            )
            before = np.concatenate([latest, self.widths], axis=-1, dtype=target.dtype)
            after, began = np.empty_like(latest), time.perf_counter()
            target.placement.run(run, threads=_THREAD_SECONDS < (end - begin) * seconds < np.inf)
            if begin % thin:
                steps -= Draws.unpack(latest).report.n_steps
            paces[pace_key] = (time.perf_counter() - began) / steps.sum()
            steps_per_transition = steps.sum() / (end - begin)
            self._recent_steps[plan.method] = steps_per_transition / steps.size
            self._count(steps)
            self.bar.update(end // thin - begin // thin)
            begin, latest = end, after
            if end % thin == 0:
                yield end // thin, latest

    def _count(self, steps: np.ndarray) -> None:
        self.target.num_gradients += steps.sum(axis=-1).astype(int) * self.target.has_gradient

    def _expected_steps(self, plan: Plan) -> float:
        controls = plan.controls
        if plan.method == "hmc":
            return min(controls.max_steps, 1 + np.max(controls.length / controls.step_size))
        return self._recent_steps.get(plan.method, MAX_STEPS)
