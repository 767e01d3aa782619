"""Climbing from several starts at once, and keeping each distinct optimum."""

from typing import Any, NamedTuple

import numpy as np

from pullback.base.arrays import Seed, as_count, as_seed
from pullback.base.threads import in_parallel
from pullback.checks import require_right_log_dets
from pullback.model import Model, refresh
from pullback.model.starts import Init, find_starts
from pullback.modes.descent import Descent, Point, Stop
from pullback.modes.objective import Objective
from pullback.modes.rays import escape, noise, release
from pullback.modes.verdict import Verdict, judge

MAX_ITERATIONS = 10_000
_STARTS = 4
# Between calls the host sees Ctrl-C.
_ITERATIONS_PER_CALL = 1000
_RESUMPTIONS = 8


class ConvergenceWarning(UserWarning):
    """A mode, a Laplace approximation or an integral cannot be trusted as it stands."""


class Optimum(NamedTuple):
    verdict: Verdict
    descent: Descent  # At the verdict's point.
    starts: int


def require_dimension(model: Model, limit: int, caller: str, instead: str) -> None:
    if model.dimension > limit:
        raise ValueError(
            f"The model has {model.dimension} dimensions, and {caller} handles at most {limit}. "
            f"Use {instead}."
        )


def objective_of(model: Model, jacobian: bool) -> Objective:
    refresh(model)
    require_right_log_dets(model)
    return Objective(model, jacobian)


def search(
    objective: Objective, points: list[Point], limit: int = MAX_ITERATIONS, optimizer: Any = None
) -> list[Optimum]:
    """The distinct ends of the climbs from these points, the highest first."""
    descents = [_begin(point, 0) for point in points]
    descents = _descend(objective, descents, limit, optimizer)
    optima: list[Optimum] = []
    for descent in sorted(descents, key=lambda each: each.point.cost):
        # Judging costs a Hessian, so look for a twin both before and after.
        twin = _find_twin(objective, optima, descent.point, None)
        if twin is None:
            optimum = _conclude(objective, descent, limit, optimizer)
            twin = _find_twin(objective, optima, optimum.descent.point, optimum.verdict)
        if twin is None:
            optima.append(optimum)
        else:
            optima[twin] = optima[twin]._replace(starts=optima[twin].starts + 1)
    return sorted(optima, key=_rank)


def starting_points(
    objective: Objective, init: Init, starts: int | None, seed: Seed
) -> list[Point]:
    if starts is None:
        starts = len(init) if isinstance(init, list | tuple) else _STARTS
    elif isinstance(init, list | tuple) and len(init) != starts:
        raise ValueError(f"init has {len(init)} starts, but starts is {starts}. Leave starts out.")
    points: list[Point] = []

    def is_usable(rows: np.ndarray) -> np.ndarray:
        points[:] = map(objective.at, rows)
        return np.array([point.is_finite() for point in points])

    rng = np.random.default_rng(as_seed(seed))
    find_starts(objective.model, init, as_count(starts, "starts"), rng, is_usable)
    # An init that gives every parameter is one start, however many were asked for.
    return list({point.u.tobytes(): point for point in points}.values())


def _begin(point: Point, iterations: int) -> Descent:
    return Descent(point, np.ones_like(point.u), iterations, Stop.OUT_OF_ITERATIONS)


def _descend(
    objective: Objective, descents: list[Descent], limit: int, optimizer: Any
) -> list[Descent]:
    # An optimiser of the user's has a state, which lives only as long as one call.
    per_call = _ITERATIONS_PER_CALL if optimizer is None else limit

    def is_running(descent: Descent) -> bool:
        return descent.stop == Stop.OUT_OF_ITERATIONS and descent.iterations < limit

    def advance(descent: Descent) -> Descent:
        if not is_running(descent):
            return descent
        return objective.descend(descent, min(limit, descent.iterations + per_call), optimizer)

    def escaped(descent: Descent) -> Descent:
        end = None if descent.stop == Stop.SETTLED else escape(objective, descent.point)
        return descent if end is None else descent._replace(point=end, stop=Stop.STALLED)

    while any(map(is_running, descents)):
        descents = list(map(escaped, in_parallel(advance, descents)))
    if optimizer is not None:
        # It has not measured the scales, which judging needs.
        descents = [d._replace(scale=objective.descend(d, d.iterations).scale) for d in descents]
    return descents


def _conclude(objective: Objective, descent: Descent, limit: int, optimizer: Any) -> Optimum:
    descent = _without_stranded(objective, descent, limit, optimizer)
    verdict = judge(objective, descent)
    for _ in range(_RESUMPTIONS):
        has_moved = verdict.point.cost < descent.point.cost
        if not verdict.can_improve or not (has_moved or descent.iterations < limit):
            break
        (descent,) = _descend(
            objective, [_begin(verdict.point, descent.iterations)], limit, optimizer
        )
        descent = _without_stranded(objective, descent, limit, optimizer)
        verdict = judge(objective, descent)
    return Optimum(verdict, descent._replace(point=verdict.point), 1)


def _without_stranded(
    objective: Objective, descent: Descent, limit: int, optimizer: Any
) -> Descent:
    for _ in range(_RESUMPTIONS):
        if descent.iterations >= limit or not (point := release(objective, descent.point)):
            break
        (again,) = _descend(objective, [_begin(point, descent.iterations)], limit, optimizer)
        if not again.point.cost <= descent.point.cost + noise(descent.point):
            break
        descent = again
    return descent


def _find_twin(
    objective: Objective, optima: list[Optimum], point: Point, verdict: Verdict | None
) -> int | None:
    for index, optimum in enumerate(optima):
        known, status = optimum.descent, optimum.verdict.status
        if status == "converged" and (np.abs(point.u - known.point.u) < 0.01 * known.scale).all():
            return index
        if status != "converged" and (verdict is None or verdict.status != status):
            continue
        # Values of u differ freely along a ridge or on the way to a boundary.
        if status == "unbounded" or _is_level_between(objective, known.point, point):
            return index
    return None


def _is_level_between(objective: Objective, a: Point, b: Point) -> bool:
    if not abs(a.cost - b.cost) < 1e-5:
        return False
    costs = [objective.at(a.u + share * (b.u - a.u)).cost for share in (0.3, 0.7)]
    return bool(np.ptp([a.cost, b.cost, *costs]) < 1e-5)


def _rank(optimum: Optimum) -> float:
    """The cost, with a tie going to a point that was confirmed."""
    status = optimum.verdict.status
    if status == "unbounded" or optimum.verdict.is_noise:
        return -np.inf if status == "unbounded" else np.inf
    return optimum.descent.point.cost + (1e-6 if status == "not_converged" else 0)
