"""Hamiltonian Monte Carlo that halves its step where a trajectory needs it.

A trajectory whose energy error exceeds a tolerance is integrated again, over the same time, with
half the step, until it is accurate or no longer changes. Its end is proposed only if the same
search, run back from there, stops at the same step.

The map is then an involution that keeps volume, so the usual Metropolis test makes it exact. This
is the step-size self-tuning of Bou-Rabee, Carpenter, Kleppe and Marsden (arXiv:2408.08259), for a
whole trajectory. A chain can so enter a neck that the tuned step would turn it back from, and pays
for small steps only there.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from blackjax.mcmc.integrators import IntegratorState, velocity_verlet
from jax import Array

from pullback.base.arrays import tree_where
from pullback.sampling.kernels.base import (
    Info,
    Kernel,
    LogDensity,
    Params,
    Point,
    improbable_gap,
)

TOLERANCE = 2.0  # Of a trajectory's energy error.
_SAME_ERROR = 0.05  # Relative. Halving the step divides a smooth density's error by four.
_DIVERGENCE = 1000.0
# A step this long, in posterior sds, is a blow-up. It is not taken further, since a model may be
# very slow to evaluate out there, as a stiff ODE is.
_MAX_DRIFT = 8.0
_TYPICAL_SPEED = 4.0  # That a momentum drawn afresh hardly ever exceeds.


class Trajectory(NamedTuple):
    end: IntegratorState
    steps: Array
    is_whole: Array  # It was not stopped as a blow-up.


class Proposal(NamedTuple):
    end: IntegratorState
    energy_error: Array  # Infinite for a blow-up, and NaN outside the support.
    refinements: Array
    is_reversible: Array
    steps: Array


class Search(NamedTuple):
    proposal: Proposal  # Its refinements are -1 until it is chosen.
    level: Array  # The halvings of the next attempt.
    energy_error: Array  # Of the last one.


def energy(state: IntegratorState) -> Array:
    return jnp.sum(state.momentum**2) / 2 - state.logdensity


def outer_kick(step_size: Array) -> Array:
    """The share of a pair of steps' kicks that its ends take. One half is leapfrog.

    With ``h`` the pair's length and ``b`` half this share, a unit Gaussian's energy is conserved
    exactly where ``4b^2 - 6b + 1 = h^2 b^2 (2b - 1)`` (Pace, Diele and Marangi, 2015). A whitened
    posterior is close to that, so steps stay long in any dimension. This is Newton's step to the
    root from ``b = 1/5``. The root reaches leapfrog at ``h^2 = 8``.
    """
    h2 = 4 * step_size**2
    return jnp.minimum(0.4 + 2 * (0.024 * h2 - 0.04) / (4.4 - 0.16 * jnp.minimum(h2, 8)), 0.5)


def integrate(
    log_density: LogDensity,
    start: IntegratorState,
    step_size: Array,
    steps: Array,
    outer: Array,
    params: Params,
) -> Trajectory:
    """An even number of steps, in pairs (Blanes, Casas and Sanz-Serna, 2014)."""
    max_speed = jnp.where(
        params.greedy,
        jnp.maximum(_TYPICAL_SPEED, params.reach / (steps * step_size)),
        _MAX_DRIFT / step_size,
    )

    def kinetic_energy(momentum: Array) -> Array:
        """Only its gradient is used: the velocity, which has a limit."""
        return jnp.sum(momentum * jax.lax.stop_gradient(jnp.clip(momentum, -max_speed, max_speed)))

    leapfrog = velocity_verlet(log_density, kinetic_energy)

    def kick(state: IntegratorState, time: Array) -> IntegratorState:
        return state._replace(momentum=state.momentum + time * state.logdensity_grad)

    def step(path: Trajectory) -> Trajectory:
        first_kick = jnp.where(path.steps & 1, 1 - outer, outer)
        size = jnp.where(path.is_whole, step_size, 0)
        is_too_fast = (jnp.abs(kick(path.end, first_kick * size).momentum) > max_speed).any()
        extra = (first_kick - 0.5) * size
        end = kick(leapfrog(kick(path.end, extra), size), -extra)
        return Trajectory(end, path.steps + 1, path.is_whole & (params.greedy | ~is_too_fast))

    def inner_step(path: Trajectory) -> Trajectory:
        # Only the last step needs the density's value. Dropped here, XLA never computes it.
        new = step(path)
        return new._replace(end=new.end._replace(logdensity=path.end.logdensity))

    path = Trajectory(start, jnp.zeros_like(steps), jnp.array(True))
    return step(
        jax.lax.while_loop(lambda path: path.is_whole & (path.steps < steps - 1), inner_step, path)
    )


def propose(
    log_density: LogDensity, start: IntegratorState, params: Params, max_error: Array
) -> tuple[Proposal, Array]:
    """The proposal, with its momentum reversed, and the step size before any refinement.

    One whose energy error is not below ``max_error`` will be rejected, and is not run back.
    """
    pairs = jnp.minimum(jnp.ceil(params.length / (2 * params.step_size)), params.max_steps // 2)
    step_size = jnp.minimum(params.length / (2 * pairs), params.step_size)
    step_size = jnp.minimum(params.step_factor * step_size, params.length / 2)
    steps = 2 * pairs.astype(jnp.int32)

    def stops(level: Array, error: Array, previous: Array) -> Array:
        is_finest = (level >= params.max_refinements) | (steps << (level + 1) > params.max_steps)
        # No step resolves a wall or a jump in the density.
        is_same = jnp.abs(error - previous) < _SAME_ERROR * jnp.abs(error)
        is_stalled = (level > 1) & (is_same | (jnp.isnan(error) & jnp.isnan(previous)))
        return (jnp.abs(error) < TOLERANCE) | is_finest | is_stalled

    def attempt(search: Search) -> Search:
        # Both directions share one loop, so that the model is compiled once.
        proposal, level, previous = search
        is_forward = proposal.refinements < 0
        origin = tree_where(is_forward, start, proposal.end)
        outer = jnp.where(params.splitting & (level == 0), outer_kick(step_size), 0.5)
        size = step_size / (1 << level).astype(step_size.dtype)
        path = integrate(log_density, origin, size, steps << level, outer, params)
        error = energy(path.end) - energy(origin)
        error = jnp.where(path.is_whole, jnp.where(jnp.isinf(error), jnp.nan, error), jnp.inf)
        is_last = stops(level, error, previous)
        # At the chosen step, the way back has the opposite error, so it need not be run.
        stops_in_time = (level + 1 < proposal.refinements) | stops(
            level + 1, -proposal.energy_error, error
        )
        is_chosen = is_forward & is_last
        chosen = path.end._replace(momentum=-path.end.momentum), error, level
        proposal = Proposal(
            *tree_where(is_chosen, chosen, proposal[:3]),
            is_reversible=is_forward | (~is_last & stops_in_time),
            steps=proposal.steps + path.steps,
        )
        return Search(proposal, jnp.where(is_chosen, 0, level + 1), error)

    def is_open(search: Search) -> Array:
        proposal, level, _ = search
        may_be_accepted = proposal.is_reversible & (proposal.energy_error < max_error)
        return (proposal.refinements < 0) | (may_be_accepted & (level < proposal.refinements))

    zero, no_error = jnp.zeros_like(steps), jnp.zeros_like(step_size)
    blank = Proposal(start, no_error, zero - 1, jnp.array(True), zero)
    return jax.lax.while_loop(is_open, attempt, Search(blank, zero, no_error)).proposal, step_size


def _noise(key: Array, position: Array) -> Array:
    return jax.random.normal(key, (position.size + 2,), position.dtype)


def _step(
    noise: Array, point: Point, log_density: LogDensity, params: Params
) -> tuple[Point, Info]:
    start = IntegratorState(point.position, noise[:-2], point.log_density, point.gradient)
    max_error = (noise[-2] ** 2 + noise[-1] ** 2) / 2  # Exponential: minus the log of a uniform.
    proposal, step_size = propose(log_density, start, params, max_error)
    end, error = proposal.end, proposal.energy_error
    is_valid = proposal.is_reversible & ~jnp.isnan(error)
    acceptance_rate = jnp.where(is_valid, jnp.exp(-jnp.maximum(error, 0)), 0)

    # Far from the posterior, energy errors are huge and beside the point. On its way there, a
    # chain takes any gain in density too large to be chance.
    gain = end.logdensity - point.log_density
    leaps = params.greedy & is_valid & (gain > improbable_gap(point.position.size))
    new = tree_where(leaps | (is_valid & (error < max_error)), end, start)

    is_unresolved = ~(jnp.abs(error) < TOLERANCE)
    step_acceptance = jnp.where(proposal.refinements > 0, 0, jnp.where(leaps, 1, acceptance_rate))
    # No step size keeps a trajectory from a wall.
    meets_wall = jnp.isnan(error) & ~params.greedy
    return Point(new.position, new.logdensity, new.logdensity_grad), Info(
        acceptance_rate=acceptance_rate,
        step_acceptance=jnp.where(meets_wall, jnp.nan, step_acceptance),
        step_size=step_size / (1 << proposal.refinements).astype(step_size.dtype),
        energy=energy(new),
        n_steps=proposal.steps,
        diverging=~(error < _DIVERGENCE),
        saturated=params.length > params.max_steps * params.step_size,
        unstable=is_unresolved | (proposal.refinements > 0),
        unresolved=is_unresolved,
    )


KERNEL = Kernel(_step, _noise, has_length=True, refines=True)
