"""The compiled optimisers. They minimise a cost, the negative log density.

The default is Optax's L-BFGS in whitened coordinates. L-BFGS learns curvature a direction at a
time, so it crawls when scales differ by orders of magnitude. Every so often the curvature is
measured instead, by differencing gradients, and L-BFGS starts afresh in coordinates where it is
about 1. Differences need no second derivatives, which special functions and custom rules may lack.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pullback.base.arrays import Numbers, tree_where

# Up to this dimension the whole Hessian is measured, and beyond it only each element's scale.
DENSE_UP_TO = 50
# Past this size of u, or of a slope, the density is taken to rise for ever.
FAR = 1e30
_SETTLED = 1e-11  # The squared distance from the optimum, in posterior sds.
_SCALE_PROBES = 6
_LINE_SEARCH_STEPS = 25


class Point(NamedTuple):
    u: Numbers
    cost: Numbers
    gradient: Numbers

    def is_finite(self) -> Numbers:
        return (abs(self.cost) < math.inf) & (abs(self.gradient) < math.inf).all()


class Stop(IntEnum):
    OUT_OF_ITERATIONS = 0
    SETTLED = 1
    STALLED = 2


class Descent(NamedTuple):
    point: Point
    scale: Numbers  # Each element's sd given the others, roughly.
    iterations: Numbers
    stop: Numbers


type Evaluate = Callable[[Array], Point]


def lbfgs(evaluate: Evaluate, descent: Descent, limit: Array) -> Descent:
    """Continue until ``limit`` iterations. The scale that comes back is that of the last point.

    Near a boundary a scale changes by many orders of magnitude within a round, and L-BFGS in
    stale coordinates takes any point for the optimum. So only a round that starts there ends.
    """
    size = descent.point.u.size

    def one_round(carry: tuple[Descent, Array]) -> tuple[Descent, Array]:
        before, _ = carry
        scale, factor = _whitening(evaluate, before.point, before.scale)
        # Rounds lengthen, so that a hard problem keeps its L-BFGS memory for longer.
        length = (max(8, size // 2) if size <= DENSE_UP_TO else 20) + before.iterations // 3
        end = jnp.minimum(limit, before.iterations + length)
        after = _iterate(evaluate, before._replace(scale=scale), factor, end)
        has_moved = after.iterations > before.iterations
        gain = before.point.cost - after.point.cost
        # Creeping on by less than this is no progress. Newton steps finish a true mode.
        least = jnp.maximum(_rounding(after.point), 1e-6 * (after.stop == Stop.STALLED))
        stuck = ~(gain > least) & (after.iterations < limit)
        stuck |= jnp.abs(after.point.u).max() > FAR
        stop = jnp.select([~has_moved, stuck], [after.stop, Stop.STALLED], Stop.OUT_OF_ITERATIONS)
        return after._replace(stop=stop), has_moved

    start = descent._replace(stop=jnp.zeros_like(descent.stop)), jnp.array(True)
    return jax.lax.while_loop(lambda carry: carry[1], one_round, start)[0]


def follow(optimizer: Any, evaluate: Evaluate, descent: Descent, limit: Array) -> Descent:
    """Run any Optax optimiser on ``u`` as it is, and keep the best point that it visits."""
    optimizer = optax.with_extra_args_support(optimizer)

    def step(carry: tuple[Descent, Point, Any]) -> tuple[Descent, Point, Any]:
        best, here, state = carry
        update, state = optimizer.update(
            here.gradient,
            state,
            here.u,
            value=here.cost,
            grad=here.gradient,
            value_fn=lambda u: evaluate(u).cost,
        )
        there = evaluate(optax.apply_updates(here.u, update))
        usable = there.is_finite() & (jnp.abs(there.u).max() <= FAR)
        # A step that is zero by schedule is no reason to stop, so the gradient decides.
        settled = jnp.sum((there.gradient * best.scale) ** 2) < _SETTLED**2
        stop = jnp.select([~usable, settled], [Stop.STALLED, Stop.SETTLED], Stop.OUT_OF_ITERATIONS)
        point = tree_where(there.is_finite() & (there.cost <= best.point.cost), there, best.point)
        return Descent(point, best.scale, best.iterations + 1, stop), there, state

    start = descent._replace(stop=jnp.zeros_like(descent.stop))
    carry = start, start.point, optimizer.init(start.point.u)
    return jax.lax.while_loop(lambda carry: _is_running(carry[0], limit), step, carry)[0]


def _is_running(descent: Descent, limit: Array) -> Array:
    return (descent.stop == Stop.OUT_OF_ITERATIONS) & (descent.iterations < limit)


def _rounding(point: Point) -> Array:
    """The error of the cost: its own, and what the last digit of ``u`` is worth."""
    last_digit = jnp.finfo(point.u.dtype).eps * jnp.abs(point.u)
    return 1e-14 * (1 + jnp.abs(point.cost)) + jnp.abs(point.gradient) @ last_digit


def _reach(u: Array) -> Array:
    """The longest step for each element. A longer one could land where a bijector is flat."""
    return jnp.maximum(2, jnp.abs(u))


def _whitening(evaluate: Evaluate, point: Point, scale: Array) -> tuple[Array, Array]:
    """New scales, and a matrix or diagonal ``W`` such that ``W W'`` is near the inverse Hessian."""
    size, reach = point.u.size, _reach(point.u)
    steps = jnp.maximum(1e-6 * jnp.minimum(scale, reach), 1e-13 * jnp.abs(point.u))

    def changes(directions: Array) -> Array:
        moved = jax.lax.map(lambda v: evaluate(point.u + steps * v).gradient, directions)
        return jnp.nan_to_num(moved - point.gradient, nan=0, posinf=0, neginf=0)

    # Where the density is nearly straight, this keeps a Newton step within reach.
    damping = jnp.abs(point.gradient) / reach

    def rescaled(curvature: Array) -> Array:
        new = jax.lax.rsqrt(curvature + damping)
        return jnp.where(jnp.isfinite(new) & (new > 0), new, scale)

    if size > DENSE_UP_TO:
        # Random signs give the length of each row of the Hessian, which is never negative.
        signs = jax.random.rademacher(jax.random.key(0), (_SCALE_PROBES, size), float)
        scale = rescaled(jnp.sqrt(jnp.mean((changes(signs) / steps) ** 2, axis=0)))
        return scale, scale
    hessian = changes(jnp.eye(size)) / steps[:, None]
    scale = rescaled(jnp.abs(jnp.diagonal(hessian)))
    curvatures, axes = jnp.linalg.eigh(scale[:, None] * hessian * scale)
    curvatures = jnp.abs(curvatures) + (damping * scale**2) @ axes**2
    # Differences cannot resolve less. L-BFGS learns the rest.
    return scale, scale[:, None] * axes * jax.lax.rsqrt(jnp.maximum(curvatures, 1e-10))


def _iterate(evaluate: Evaluate, descent: Descent, factor: Array, end: Array) -> Descent:
    """L-BFGS on ``z``, where ``u`` moves by ``factor @ z``."""
    optimizer = optax.scale_by_lbfgs()
    multiply: Any = jnp.matmul if factor.ndim == 2 else jnp.multiply
    origin = jnp.zeros_like(descent.point.u)
    fresh = optimizer.init(origin)

    def step(carry: tuple[Descent, Array, Any]) -> tuple[Descent, Array, Any]:
        descent, z, state = carry
        here = descent.point
        gradient = multiply(here.gradient, factor)
        uphill, new_state = optimizer.update(gradient, state, z)
        # Optax makes a first step of length 1 at most. Here the full one is a Newton step.
        uphill = jnp.where(state.count == 0, gradient, uphill)
        settled = jnp.abs(gradient @ uphill) < _SETTLED
        there, length, failed = _line_search(evaluate, here, -multiply(factor, uphill), ~settled)
        # A step along which the density curves the wrong way would spoil the memory.
        convex = (there.gradient - here.gradient) @ (there.u - here.u) > 0
        stuck = failed | (jnp.abs(there.u).max() > FAR)
        stop = jnp.select([settled, stuck], [Stop.SETTLED, Stop.STALLED], Stop.OUT_OF_ITERATIONS)
        descent = Descent(there, descent.scale, descent.iterations + ~settled, stop)
        return descent, z - length * uphill, tree_where(convex, new_state, fresh)

    carry = descent, origin, fresh
    return jax.lax.while_loop(lambda carry: _is_running(carry[0], end), step, carry)[0]


class _Bracket(NamedTuple):
    best: Point
    low: Array
    high: Array
    trial: Array
    steps_left: Array  # -1 after success.


def _line_search(
    evaluate: Evaluate, start: Point, direction: Array, wanted: Array
) -> tuple[Point, Array, Array]:
    """A point that meets the weak Wolfe conditions, the step's length, and whether none was found.

    Optax's zoom search compiles the density twice more. This one holds it once, backs away from
    a NaN, and, once costs differ only by rounding, judges by slope (Hager and Zhang, 2005).
    """
    slope = start.gradient @ direction
    tolerance = 1e-11 * (1 + jnp.abs(start.cost))
    longest = jnp.min(_reach(start.u) / jnp.abs(direction))

    def try_step(bracket: _Bracket) -> _Bracket:
        trial = bracket.trial
        point = evaluate(start.u + trial * direction)
        rise, new_slope = point.cost - start.cost, point.gradient @ direction
        level = (rise <= tolerance) & (jnp.abs(new_slope) <= -0.9 * slope)
        lower = point.is_finite() & ((rise <= 1e-4 * trial * slope) | level)
        done = lower & ((new_slope >= 0.9 * slope) | (trial >= longest))
        low, high = jnp.where(lower, trial, bracket.low), jnp.where(lower, bracket.high, trial)
        parabola = jnp.nan_to_num(slope * trial / (2 * (slope * trial - rise)), nan=0.5)
        share = jnp.where(low > 0, 0.5, jnp.clip(parabola, 0.1, 0.5))
        following = jnp.where(
            jnp.isinf(high), jnp.minimum(4 * trial, longest), low + share * (high - low)
        )
        steps_left = jnp.where(done, -1, bracket.steps_left - 1)
        return _Bracket(tree_where(lower, point, bracket.best), low, high, following, steps_left)

    steps = jnp.where(wanted & (slope < 0), _LINE_SEARCH_STEPS, 0)
    first = _Bracket(start, jnp.array(0.0), jnp.array(jnp.inf), jnp.minimum(1, longest), steps)
    found = jax.lax.while_loop(lambda bracket: bracket.steps_left > 0, try_step, first)
    return found.best, found.low, found.steps_left == 0
