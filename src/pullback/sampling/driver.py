"""The host's loop. It runs each data set's stage in chunks, and leaves the state on the device."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from pullback.base.threads import in_parallel, one_blas_thread
from pullback.sampling import kernels, transitions
from pullback.sampling.adaptation import window
from pullback.sampling.backend import devices
from pullback.sampling.backend.executor import Executor, Program
from pullback.sampling.backend.layout import Layout
from pullback.sampling.kernels import Point
from pullback.sampling.monitor import Monitor
from pullback.sampling.settings import STARTS, kept_outputs
from pullback.sampling.stages import Controls, Stage, Summary
from pullback.sampling.state import Chains, RunState, Trace
from pullback.sampling.target import Target
from pullback.sampling.transitions import Kept, Span
from pullback.sampling.transports import Coordinates
from pullback.sampling.transports.affine import DENSE_UP_TO

# A chunk is short enough for the progress bar and Ctrl-C.
_CHUNK_SECONDS = 0.25
_MAX_OVERHEAD = 0.25  # A chunk is longer if a call's fixed cost would be more of it than this.
# Below this, waking another thread costs more than it saves.
_THREAD_SECONDS = 4e-4
# The cost of a gradient, in multiplications. It is never timed, since that would change the draws.
_WORK_PER_VALUE, _FIXED_WORK = 4, 10_000


class Driver:
    """Methods take and return a list with an entry for each target. None holds any of the state."""

    def __init__(
        self,
        targets: Sequence[Target],
        monitor: Monitor,
        datasets: int = 0,
        varying: Sequence[str] = (),
    ) -> None:
        self.targets, self.monitor, self._target = targets, monitor, targets[0]
        self.layout = Layout.of(self._target.model, self._target.settings, datasets)
        self.executor = Executor([target.model for target in targets], self.layout, varying)
        self._target.leaves = self.executor.whole_leaves or self._target.leaves

    def place(self, coordinates: Sequence[Coordinates], chains: Sequence[Chains]) -> RunState:
        return RunState(self.executor.put(coordinates), self.executor.put_chains(chains))

    def advance(
        self,
        state: RunState,
        stages: Sequence[Stage],
        firsts: Sequence[int],
        begin: int = 0,
        alongside: Callable[[int, Chains, range], None] | None = None,
    ) -> Iterator[tuple[RunState, int]]:
        """Make the stages' transitions from ``begin`` on. Yield the state and their number so far.

        ``firsts`` counts the transitions of earlier stages. ``alongside`` is called on a shard's
        thread, with its index and new draws, once their chunk has been launched. Chunks then keep
        within a block of draws. Each chunk uses up the trace of the state before it.
        """
        longest = max(stages, key=lambda stage: stage.draws * stage.thin)
        thin, program = longest.thin, self._advance(longest.kernel)
        total = longest.draws * thin
        block = self.layout.block * thin if alongside else total
        controls = self._controls(stages)
        steps = sum(map(_expected_steps, stages)) * self.layout.chains
        paces, pace_key = (
            self._target.programs.seconds_per_step,
            (program, self.layout, state.coordinates.block),
        )

        def run(index: int) -> Chains:
            shared = state.coordinates, controls, spans
            _, chains = self.executor.call(program, shared, state.shards[index])
            if alongside and end % thin == 0:
                alongside(index, chains, range(begin // thin, end // thin))
            chains.log_step_factor.block_until_ready()
            return chains

        overheads = self._target.programs.seconds_per_call
        while begin < total:
            self.monitor.check_time()
            if pace_key not in overheads:
                idle = self._spans(stages, firsts, 0, 0)
                state, overheads[pace_key] = self._time_idle_call(program, state, controls, idle)
            allowed = max(_CHUNK_SECONDS, overheads[pace_key] / _MAX_OVERHEAD)
            seconds = steps * paces.get(pace_key, np.inf)
            end = begin + max(1, int(allowed / seconds))
            end = min(end, begin - begin % block + block, total)
            # A chunk stops within a draw only if that one draw is too slow for it.
            end = devices.agreed(end - end % thin if end // thin > begin // thin else end)
            spans = self._spans(stages, firsts, begin, end)
            began, indices = time.perf_counter(), range(self.layout.shards)
            is_long = _THREAD_SECONDS < (end - begin) * seconds < np.inf
            shards = in_parallel(run, indices) if is_long else map(run, indices)
            state = state._replace(shards=tuple(shards))
            paces[pace_key] = (time.perf_counter() - began) / (steps * (end - begin))
            begin = end
            yield state, end

    def adapt(self, state: RunState, stages: Sequence[Stage]) -> tuple[RunState, list[Summary]]:
        """Learn from the stages that have just run."""
        program, given = self._adapt(state.coordinates)
        with one_blas_thread(self._target.model.dimension > DENSE_UP_TO):
            shared = given, self._requests(stages)
            (coordinates, numbers), moved = self.executor.call(program, shared, state.shards)
            summaries = [Summary(*row) for row in self.executor.fetch_stacked(numbers).tolist()]
        if state.coordinates.block:
            coordinates = state.coordinates._replace(metric=coordinates.metric)
        return state._replace(coordinates=coordinates).moved(moved), summaries

    def constrain(
        self, coordinates: Coordinates, trace: Trace, draws: range, names: tuple[str, ...]
    ) -> Kept:
        """Launch the mapping of some draws of a shard, which lie in one block."""
        shared = coordinates, self._rows(draws)
        return self.executor.call(self._constrain(names), shared, trace)[1]

    def inspect(self, state: RunState) -> list[tuple[Point, np.ndarray, Trace]]:
        """Of a bounded number of chains, evenly spread: their points, step factors and windows."""
        parts = tuple((each.point, each.log_step_factor, each.trace) for each in state.shards)
        if self.layout.chains <= STARTS:
            return self.executor.fetch_chains(parts)
        program = Program(_some_chains, is_pooled=True, needs_model=False)
        return self.executor.fetch(self.executor.call(program, None, parts)[0])

    def compile_ahead(self, like: Coordinates | None = None) -> None:
        """Start on the run's programs, on other cores. The slowest goes first."""
        target, layout = self._target, self.layout
        like = like or target.identity
        kernel = "hmc" if target.has_gradient and not like.block else target.method
        if (self._advance(kernel), layout, like.block) in target.programs.seconds_per_step:
            return
        shape, stages = (layout.chains, layout.scouts), [Stage(kernel, Controls(), 0)]
        zeros = np.zeros((*shape, target.model.dimension), target.dtype)
        chains = Chains.at(
            Point(zeros, zeros[..., 0], zeros), np.zeros((*shape, 2), np.uint32), layout.rows
        )
        coordinates, shards = self.place([like], [chains])
        adapt, given = self._adapt(coordinates)
        moving = coordinates, self._controls(stages), self._spans(stages, [0], 0, 0)
        names = tuple(kept_outputs(target.model, target.settings.keep))
        for args in (
            (self._advance(kernel), moving, shards[0]),
            (adapt, (given, self._requests(stages)), shards),
            (self._advance(target.method), moving, shards[0]),
            (self._constrain(names), (coordinates, self._rows(range(0))), shards[0].trace),
        ):
            # A model that cannot be traced fails again when it is used, where that is explained.
            with contextlib.suppress(Exception):
                self.executor.compile(*args)

    def _advance(self, kernel: str) -> Program:
        density, sequential = self._target.programs.density, self.layout.lanes == 1
        options = ("density", density), ("kernel", kernel), ("sequential", sequential)
        axis = "batch_axis", self.executor.batch_axis
        return Program(transitions.advance, (*options, axis), donates_trace=True)

    def _time_idle_call(
        self, program: Program, state: RunState, controls: Any, spans: Any
    ) -> tuple[RunState, float]:
        """The least of a few times, since the first includes compiling."""
        chains, times = state.shards[0], []
        for _ in range(3):
            began = time.perf_counter()
            _, chains = self.executor.call(program, (state.coordinates, controls, spans), chains)
            chains.log_step_factor.block_until_ready()
            times.append(time.perf_counter() - began)
        return state._replace(shards=(chains, *state.shards[1:])), min(times)

    def _adapt(self, coordinates: Coordinates) -> tuple[Program, Coordinates]:
        """And what it is given. Under a conditional Gaussian, only the metric is learnt there."""
        options = ("has_gradient", self._target.has_gradient), ("lanes", self.layout.lanes)
        recentres = bool(self._target.programs.standardised) and not coordinates.block
        program = Program(window.adapt, options, True, needs_model=recentres, needs_x64=True)
        return program, coordinates._replace(centring=coordinates.partial_centring)

    def _constrain(self, names: tuple[str, ...]) -> Program:
        return Program(transitions.constrain, (("names", names), ("block", self.layout.block)))

    def _controls(self, stages: Sequence[Stage]) -> Any:
        return self.executor.put([np.array(stage.controls, self._target.dtype) for stage in stages])

    def _spans(self, stages: Sequence[Stage], firsts: Sequence[int], begin: int, end: int) -> Any:
        spans = (
            Span(first, begin, min(end, stage.draws * stage.thin), stage.thin, stage.scouts)
            for stage, first in zip(stages, firsts, strict=True)
        )
        return self.executor.put([np.array(span, np.uint32) for span in spans])

    def _requests(self, stages: Sequence[Stage]) -> Any:
        model, has_gradient = self._target.model, self._target.has_gradient
        size = model.dimension + sum(x.size for x in jax.tree.leaves(model))
        work = min((_WORK_PER_VALUE * size + _FIXED_WORK) // model.dimension, 2**30)
        requests = (
            window.Request(
                x.draws, x.scouts, x.refit, x.recentre and has_gradient, work, x.controls.greedy
            )
            for x in stages
        )
        return self.executor.put([np.array(request, np.int32) for request in requests])

    def _rows(self, draws: range) -> Any:
        first = draws.start % self.layout.rows
        return self.executor.put([np.array([first, first + len(draws)], np.uint32)])


def _some_chains(model: None, shared: None, chains: Any) -> tuple[Any, None]:
    point, factor, trace = chains
    rows = np.arange(STARTS) * len(factor) // STARTS
    some = point, factor, trace.window
    return jax.tree.map(lambda x: x[rows], some), None


def _expected_steps(stage: Stage) -> float:
    controls = stage.controls
    steps = (
        1 + controls.length / controls.step_size if kernels.kernel(stage.kernel).has_length else 1
    )
    return (min(steps, controls.max_steps) + controls.jumps) * stage.scouts * (stage.draws > 0)
