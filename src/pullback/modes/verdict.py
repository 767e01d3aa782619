"""Deciding what kind of point an optimiser has stopped at."""

import math
from typing import Literal, NamedTuple

import numpy as np

from pullback.base.arrays import element_name
from pullback.modes.curvature import Curvature
from pullback.modes.descent import FAR, Descent, Point, Stop
from pullback.modes.objective import Objective
from pullback.modes.rays import (
    DEEP,
    LEVEL,
    Ray,
    inward_directions,
    is_noise,
    is_out_of_digits,
    is_still_rising,
    noise,
    turns_at,
)

type Status = Literal["converged", "boundary", "unbounded", "not_converged"]

# Squared distances from the optimum, in posterior sds. From the first a Newton step is safe, from
# the second one step is exact, and the third is accepted if rounding allows no better.
_NEAR, _EXACT, _ROUNDED = 1e-2, 1e-10, 1e-7
_NEWTON_STEPS = 30
_RETURN_ITERATIONS = 500


class Verdict(NamedTuple):
    status: Status
    point: Point
    message: str
    can_improve: bool = False  # Whether the optimiser should go on from this point.
    is_noise: bool = False


def judge(objective: Objective, descent: Descent) -> Verdict:
    """The verdict, at a point that is refined by Newton steps where they are safe."""
    # First what needs no curvature, which is costly and mostly noise at the bottom of a funnel.
    u, _, gradient = descent.point
    is_pulled_out = ((np.abs(u) > DEEP) & (gradient * np.sign(u) < -0.5)).any()
    is_steep = np.abs(u).max() > FAR or np.abs(gradient * descent.scale).max() > 1
    is_suspect = is_pulled_out or is_steep or is_out_of_digits(descent.point)
    if is_suspect and (runaway := _runaway(objective, descent)):
        return runaway
    if is_steep:
        return _unfinished(objective, descent)
    curvature, previous = Curvature.at(objective, descent), math.inf
    for _ in range(_NEWTON_STEPS):
        point = descent.point
        step = curvature.newton_step(point.gradient)
        distance = abs(step @ point.gradient)
        if not distance <= _NEAR:
            return _runaway(objective, descent) or _unfinished(objective, descent)
        if previous / 2 < distance <= _ROUNDED:
            return _judge_stationary(objective, descent, curvature)
        moved = objective.at(point.u + step)
        # This close, the gradient is a better guide than a cost that may be mostly rounding.
        if not (moved.is_finite() and moved.cost <= point.cost + _NEAR):
            if distance > _ROUNDED:
                break
            moved = point
        descent, previous = descent._replace(point=moved), distance
        is_short = (np.abs(step) < 1e-4 * np.maximum(1, np.abs(point.u))).all()
        if distance <= _EXACT and is_short:
            return _judge_stationary(objective, descent, curvature)
        if distance > 1e-6 or not is_short:
            curvature = Curvature.at(objective, descent)
    return _unfinished(objective, descent)


def _judge_stationary(objective: Objective, descent: Descent, curvature: Curvature) -> Verdict:
    point = descent.point
    if (kinked := curvature.unsettled_kinks(point)).any():
        ray = Ray(objective, point, np.where(kinked, -point.gradient, 0))
        return _climb(objective, point, [ray]) or _unfinished(
            objective, descent._replace(stop=Stop.STALLED)
        )
    # When a classifier separates its data, the way to infinity is straight out from the origin.
    directions = [*curvature.irregular, point.u] if curvature.irregular else []
    lines = [_line(objective, point, direction) for direction in directions if direction.any()]
    outward = [a for line in lines for a, b in (line, line[::-1]) if a.is_open(b) > b.is_open(a)]
    rays = [ray for line in lines for ray in line]
    # Beside a boundary, a gain that counts as none is worth taking but leaves the status as it is.
    if climb := _climb(objective, point, rays, LEVEL if outward else 0):
        return climb
    if not outward:
        flat = (a for a, b in lines if a.is_open(b) or not _returns(objective, descent, a))
        if (ridge := next(flat, None)) is None:
            message = "The gradient vanishes and the density falls on all sides."
            return Verdict("converged", point, message)
        # Nothing draws an optimiser back along the way to an edge, either.
        if not (outward := _further_out(objective, descent, rays)):
            message = (
                f"The density is flat along a ridge through {_elements(objective, [ridge])}, so "
                "this is one maximum of many. Add a prior, or remove the redundant parameter."
            )
            return Verdict("not_converged", point, message)
    message = (
        f"The density is highest on the boundary of {_elements(objective, outward)} (which "
        "may be at infinity), so there is no mode inside the support. The values are the limit."
    )
    if climb := _climb(objective, point, [ray for ray in rays if ray not in outward]):
        return climb._replace(status="boundary", message=message)
    ray = outward[0]
    near = np.where(ray.distances <= 16, ray.rises, np.nan)
    lowest = np.flatnonzero(near == min(0, np.nanmin(near)))
    return Verdict("boundary", ray.points[lowest[-1]] if lowest.size else point, message)


def _line(objective: Objective, point: Point, direction: np.ndarray) -> tuple[Ray, Ray]:
    return Ray(objective, point, direction), Ray(objective, point, -direction)


def _further_out(objective: Objective, descent: Descent, rays: list[Ray]) -> list[Ray]:
    """The way on to an edge at which elements are already deep, if there is one.

    The deeper they are, the longer a ray is, and the more the error in its direction costs. An
    optimiser removes that error from a point twice as deep. The chord to there is level if it leads
    to an edge, but leaves a curved ridge.
    """
    point = descent.point

    def depth(ray: Ray) -> float:
        leading = np.argmax(np.abs(ray.direction))
        return point.u[leading] * ray.direction[leading]

    deep = [ray for ray in rays if depth(ray) > DEEP]
    if not deep:
        return []
    ray = min(deep, key=lambda each: each.highest)
    start = objective.at(point.u + depth(ray) * ray.direction)
    if not start.is_finite():
        return []
    chord = _settled(objective, descent, start) - point.u
    if not chord @ ray.direction > depth(ray) / 2:
        return []
    ahead, behind = _line(objective, point, chord)
    return [ahead] if ahead.is_open(behind) > behind.is_open(ahead) else []


def _climb(
    objective: Objective, point: Point, rays: list[Ray], least_gain: float = 0
) -> Verdict | None:
    for ray in rays:
        if (ray.rises < -max(least_gain, 10 * noise(point))).any():
            message = f"The density still rises along {_elements(objective, [ray])}."
            best = ray.points[np.nanargmin(ray.rises)]
            return Verdict("not_converged", best, message, can_improve=True)
    return None


def _returns(objective: Objective, descent: Descent, ray: Ray) -> bool:
    """Whether an optimiser that is pushed away comes back, as it does not on a curved ridge."""
    away = int(np.argmax(ray.rises >= min(0.1, ray.highest)))
    offset = _settled(objective, descent, ray.points[away]) - descent.point.u
    return bool(np.abs(offset).max() < 0.1 * ray.distances[away])


def _settled(objective: Objective, descent: Descent, start: Point) -> np.ndarray:
    restart = descent._replace(point=start, iterations=0)
    return objective.descend(restart, _RETURN_ITERATIONS).point.u


def _runaway(objective: Objective, descent: Descent) -> Verdict | None:
    """Unbounded, if the density is still climbing at a parameter's edge when digits run out."""
    if descent.stop == Stop.OUT_OF_ITERATIONS:
        return None
    point = descent.point
    log_jacobians = objective.describe(point.u).log_jacobians
    names = []
    for index, slot in enumerate(objective.model.slots):
        size = np.abs(point.u[slot.start : slot.stop]).max(initial=0)
        if size < DEEP:
            continue
        # Short of FAR, a parameter's other elements are at modes or kinks of their own.
        directions = inward_directions(point.u, slot)[: None if size > FAR else 1]
        back = point.u + directions[0] / 2
        # Only a constrained parameter has an edge short of infinity, and its Jacobian shows it.
        has_edge = abs(objective.describe(back).log_jacobians[index] - log_jacobians[index]) > 1
        if (has_edge or size > FAR) and any(
            is_still_rising(objective, point, inward) and not turns_at(objective, point, inward)
            for inward in directions
        ):
            names.append(slot.name)
    if not names:
        return None
    message = (
        f"The density is unbounded: it was still rising toward the edge of {', '.join(names)} "
        "when float64 ran out of digits, so it has no highest point. Use a prior that vanishes "
        "there, or a non-centred form for a hierarchical scale, or sample."
    )
    if not objective.jacobian:
        message += ' There may be a mode with scale="unconstrained".'
    return Verdict("unbounded", point, message)


def _unfinished(objective: Objective, descent: Descent) -> Verdict:
    point = descent.point
    steepest = _element(objective, int(np.argmax(np.abs(point.gradient * descent.scale))))
    if descent.stop == Stop.STALLED and is_noise(objective, point):
        message = "The density has lost all its digits here, so its value means nothing."
        return Verdict("not_converged", point, message, is_noise=True)
    if descent.stop != Stop.OUT_OF_ITERATIONS:
        message = (
            f"No step raises the density, though its gradient in {steepest} is not 0. Look for a "
            "kink (as in a lasso), a jump, an undeclared constraint, or a wrong custom gradient."
        )
        return Verdict("not_converged", point, message, can_improve=descent.stop == Stop.SETTLED)
    message = (
        f"After {descent.iterations} iterations the density is still rising, fastest in "
        f"{steepest}. Raise max_iterations, or go on from here with init=."
    )
    return Verdict("not_converged", point, message, can_improve=True)


def _element(objective: Objective, index: int) -> str:
    slot = next(slot for slot in objective.model.slots if index < slot.stop)
    if slot.free_shape != slot.shape:
        return slot.name
    return element_name(slot.name, list(map(int, np.unravel_index(index - slot.start, slot.shape))))


def _elements(objective: Objective, rays: list[Ray]) -> str:
    moving = np.flatnonzero(np.max([np.abs(ray.direction) for ray in rays], axis=0) > 0.05)
    names = list(dict.fromkeys(_element(objective, int(index)) for index in moving))
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
