"""Carrying out warm-up: the policy's stages on the device, and what the host does between them."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, get_args

import jax
import numpy as np

from pullback.model.starts import Init
from pullback.sampling import regions
from pullback.sampling.adaptation.policy import PLANNED, Options, Outcome, warm_up
from pullback.sampling.backend.layout import Layout
from pullback.sampling.conditioning import Evidence, start_in
from pullback.sampling.continuation import Continuation
from pullback.sampling.driver import Driver
from pullback.sampling.kernels import Point
from pullback.sampling.monitor import restoring_interrupts
from pullback.sampling.settings import STARTS
from pullback.sampling.stages import Controls, Stage, Summary, TransportPrelude
from pullback.sampling.starts import Start, starts_are_given
from pullback.sampling.state import SCOUT_WINDOW, Chains, RunState, Trace
from pullback.sampling.target import Target
from pullback.sampling.transports import Coordinates
from pullback.sampling.transports.centring import PartialCentring, elements_of, mixtures
from pullback.sampling.transports.conditional import ConditionalGaussian

_MAX_LANDMARKS = 8


class History(NamedTuple):
    """All that the host remembers of one data set's warm-up."""

    summaries: tuple[Summary, ...]
    events: tuple[str, ...]
    landmarks: np.ndarray  # Points in ``u``, one to a row, from the regions that were found.
    # The chains and some draws, in ``u``, from before a transport was tried: it may lose them.
    retreat: np.ndarray
    num_gradients: int


class Warmup:
    """The host's side of one data set. ``stage`` is the next, or None when it has an outcome."""

    outcome: Outcome

    def __init__(
        self, target: Target, init: Init, start: Start, layout: Layout, earlier: Continuation | None
    ) -> None:
        self.target, self.start, self.layout = target, start, layout
        self.may_choose = not starts_are_given(target.model, init)
        self.summaries: tuple[Summary, ...] = ()
        self.events: tuple[str, ...] = ()
        self.landmarks = self.retreat = np.zeros((0, target.model.dimension))
        self.transitions = 0
        scouts, warmup = layout.scouts if self.may_choose else 1, target.settings.warmup
        shape = target.method, target.model.dimension, scouts, target.programs.work
        may_condition = (
            not layout.datasets and target.has_gradient and target.programs.has_bounded_cost
        )
        jumping = int(elements_of(target.model, target.programs.once(mixtures, target.model)).sum())
        options = Options(*shape, warmup, earlier and earlier.stage, may_condition, jumping)
        self._policy = warm_up(options)
        self._previous: Stage | None = None
        self._send(None)

    def record(self, summary: Summary) -> None:
        assert self.stage is not None
        self.summaries += (summary,)
        self.transitions += self.stage.draws * self.stage.thin
        self.target.num_gradients += int(summary.gradients)
        self._previous = self.stage if self.stage.draws else self._previous
        self._send(summary)

    def history(self) -> History:
        points = self.landmarks, self.retreat
        return History(self.summaries, self.events, *points, self.target.num_gradients)

    def replay(self, history: History) -> None:
        for summary in history.summaries:
            self.record(summary)
        _, self.events, self.landmarks, self.retreat, self.target.num_gradients = history

    def choose_chains(
        self, coordinates: Coordinates, point: Point, factor: np.ndarray, trace: Trace
    ) -> tuple[Point, np.ndarray] | None:
        """Each chain's new point and step factor, if any is to move, from `Driver.inspect`."""
        assert self.stage is not None
        settings, previous = self.target.settings, self._previous
        is_commit = self.stage.prelude == "commit" and self.may_choose
        if previous is None or (self.layout.chains > STARTS and not is_commit):
            return None
        chain, scout = (x.ravel() for x in np.indices((len(factor), previous.scouts)))
        rows = chain[:, None], scout[:, None] * SCOUT_WINDOW + np.arange(previous.draws)
        window = Point(
            *(x[rows].astype(float) for x in (trace.position, trace.log_density, trace.gradient))
        )
        latest = Point(*(x[chain, scout].astype(float) for x in point))
        evaluate = self.target.prober(coordinates, latest.position)
        rng = np.random.default_rng([settings.seed, 2, len(self.summaries)])
        found = regions.survey(
            window, latest, evaluate if self.target.has_gradient else None, settings.dtype, rng
        )
        order = regions.most_distinct(window, found, max(self.layout.chains, _MAX_LANDMARKS))
        if self.stage.prelude == "commit":
            at_rest = order[~found.is_on_its_way[order]][:_MAX_LANDMARKS]
            if at_rest.size:
                self.landmarks = self.target.evaluate(coordinates, latest.position[at_rest]).u
        dropped = np.flatnonzero(found.is_negligible)
        bound = f"under exp({regions.NEGLIGIBLE_LOG_SHARE:g}) of the mass"
        if is_commit:
            count = settings.superchains or settings.chains
            origin = np.resize(order, count).repeat(settings.chains // count)
            event = f"Left out {dropped.size} of {len(chain)} starts, whose regions hold {bound}."
        elif dropped.size:
            origin = np.arange(settings.chains)
            origin[dropped] = rng.choice(np.flatnonzero(~found.is_low), dropped.size)
            event = f"Restarted chains {dropped.tolist()}, whose regions hold {bound}."
        else:
            return None
        self.events += (event,) * bool(dropped.size)
        if is_commit and (late := np.setdiff1d(np.flatnonzero(found.is_behind), origin).size):
            self.events += (
                f"Left out {late} starts that were still climbing, far below the rest.",
            )
        chosen = (
            chain[origin, None],
            np.broadcast_to(scout[origin, None], (len(origin), self.layout.scouts)),
        )
        return jax.tree.map(lambda x: x[chosen], (point, factor))

    def change_coordinates(self, driver: Driver, state: RunState) -> tuple[RunState, float]:
        """Carry out a prelude that concerns the conditional Gaussian. Also `Summary.found`."""
        assert self.stage is not None and self._previous is not None
        target, prelude, drawn = self.target, self.stage.prelude, self._previous.draws
        (old,), ((*_, trace),) = driver.executor.fetch(state.coordinates), driver.inspect(state)
        evidence = Evidence(target, old, np.concatenate(trace.position[:, drawn // 4 : drawn]))
        if prelude == "probe":
            return state, evidence.strongest_pull()
        options: Iterable[tuple[PartialCentring | ConditionalGaussian, float]]
        if prelude == "release":
            options, u = [(old.partial_centring, 0)], self.retreat
        else:
            (position,) = driver.executor.fetch_chains([x.point.position for x in state.shards])
            u, limit = evidence.with_chains(position[:, 0]), self.stage.max_work
            options = (
                [(evidence.anchored(old.block), 0)] if old.block else evidence.candidates(limit)
            )
        for centring, work in options:
            if start := start_in(target, centring, u, self.layout.chains):
                self.retreat = self.retreat if old.block else u
                driver.compile_ahead(start.coordinates)
                point = Point(*(x[:, None].repeat(self.layout.scouts, 1) for x in start.point))
                moved = driver.executor.put_chains([(point, np.zeros_like(point.log_density))])
                coordinates = driver.executor.put([start.coordinates])
                return state._replace(coordinates=coordinates).moved(moved), work
        return state, 0

    def _send(self, summary: Summary | None) -> None:
        try:
            self.stage: Stage | None = self._policy.send(summary)  # type: ignore[arg-type]
        except StopIteration as finished:
            self.stage, self.outcome = None, finished.value


def first_chains(target: Target, point: Point, layout: Layout) -> Chains:
    rng = np.random.default_rng([target.settings.seed, 1])
    keys = rng.integers(2**32, size=(layout.chains, layout.scouts, 2), dtype=np.uint32)
    return Chains.at(point, keys, layout.rows)


@restoring_interrupts()
def run_warmup(
    driver: Driver,
    warmups: Sequence[Warmup],
    state: RunState,
    begin: int = 0,
    after_chunk: Callable[[RunState, int], None] = lambda state, done: None,
) -> RunState:
    """To every outcome. ``begin`` and ``done`` count the transitions made of the present stage."""
    target = driver.targets[0]
    driver.monitor.begin("warm-up", target.settings.warmup or PLANNED)
    idle = Stage(target.method, Controls(), 0)
    while any(each.stage for each in warmups):
        stages, firsts = [each.stage or idle for each in warmups], [w.transitions for w in warmups]
        summaries = [Summary(*[0.0] * len(Summary._fields))] * len(stages)
        with np.errstate(all="ignore"):
            if stages[0].prelude in get_args(TransportPrelude):  # A batch has none.
                state, found = warmups[0].change_coordinates(driver, state)
                summaries = [summaries[0]._replace(found=found)]
            elif not begin and any(stage.prelude for stage in stages):
                state = _after_preludes(driver, warmups, state)
        if any(stage.draws for stage in stages):
            for state, done in driver.advance(state, stages, firsts, begin):  # noqa: B020
                after_chunk(state, done)
                driver.monitor.show((firsts[0] + done) // target.transitions_per_draw)
            state, summaries = driver.adapt(state, stages)
        for each, summary in zip(warmups, summaries, strict=True):
            if each.stage:
                each.record(summary)
        begin = 0
    return state


def _after_preludes(driver: Driver, warmups: Sequence[Warmup], state: RunState) -> RunState:
    if warmups[0].stage and warmups[0].stage.prelude == "restart":  # A batch reuses no tuning.
        target, (coordinates, point) = warmups[0].target, warmups[0].start
        return driver.place([coordinates], [first_chains(target, point, driver.layout)])
    seen, learnt = driver.inspect(state), driver.executor.fetch(state.coordinates)
    moves = [
        each.choose_chains(own, *chains) if each.stage and each.stage.prelude else None
        for each, own, chains in zip(warmups, learnt, seen, strict=True)
    ]
    if not any(moves):
        return state
    if not all(moves):
        unmoved = driver.executor.fetch_chains([shard[:2] for shard in state.shards])
        moves = [move or own for move, own in zip(moves, unmoved, strict=True)]
    return state.moved(driver.executor.put_chains(moves))
