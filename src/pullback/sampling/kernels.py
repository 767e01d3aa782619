"""One transition of one chain, by BlackJAX, under a unit metric."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from blackjax.mcmc import hmc, integrators, nuts, random_walk
from jax import Array

from pullback.base.arrays import Numbers

MAX_TREE_DEPTH = 10
MAX_STEPS = 2**MAX_TREE_DEPTH - 1
_JITTER = 0.6

LogDensity: TypeAlias = Callable[[Array], Array]


class State(NamedTuple):
    position: Numbers
    log_density: Numbers
    gradient: Numbers


class Controls(NamedTuple):
    """Settings that all chains share. They are run-time values, so tuning never recompiles."""

    step_size: Numbers
    length: Numbers  # Of an HMC trajectory, on average.
    max_steps: Numbers
    target_acceptance: Numbers
    gain: Numbers  # How fast each chain adapts its own step size; 0 for kept draws.


class Report(NamedTuple):
    """What happened in a transition. All are floats, so that they travel as one array."""

    log_density: Numbers
    energy: Numbers
    acceptance_rate: Numbers
    step_size: Numbers
    log_step_factor: Numbers
    # These last are accumulated over the transitions that make up one draw.
    n_steps: Numbers
    diverging: Numbers
    near_misses: Numbers


# An energy error that smooth targets at a tuned step size never reach. It comes far more often
# than a divergence, so a short warm-up can see that the step size is unsafe.
_NEAR_MISS = 15.0


def _hmc(
    key: Array,
    state: State,
    log_density: LogDensity,
    controls: Controls,
    factor: Array,
    phase: Array,
) -> tuple[State, Report]:
    length = controls.length * (1 + _JITTER * (2 * phase - 1))
    steps = jnp.minimum(jnp.ceil(length / controls.step_size), controls.max_steps)
    step_size = factor * jnp.minimum(length / steps, controls.step_size)

    def whole_trajectory(log_density: LogDensity, kinetic_energy: Any) -> Any:
        leapfrog = integrators.velocity_verlet(log_density, kinetic_energy)

        def integrate(start: Any, step_size: Array) -> Any:
            # Only the last step needs the density's value. Dropped here, XLA never computes it.
            def inner_step(_: Array, point: Any) -> Any:
                return leapfrog(point, step_size)._replace(logdensity=point.logdensity)

            return leapfrog(jax.lax.fori_loop(1, steps.astype(int), inner_step, start), step_size)

        return integrate

    kernel = hmc.build_kernel(whole_trajectory)
    unit = jnp.ones_like(state.position)
    new, info = kernel(key, hmc.HMCState(*state), log_density, step_size, unit, 1)
    start_energy = jnp.sum(info.momentum**2) / 2 - state.log_density
    # BlackJAX reports the proposal's energy even when it is rejected.
    energy = jnp.where(info.is_accepted, info.energy, start_energy)
    near_miss = ~(info.energy - start_energy < _NEAR_MISS)
    return State(*new), Report(
        new.logdensity,
        energy,
        info.acceptance_rate,
        step_size,
        0,
        steps,
        info.is_divergent,
        near_miss,
    )


def _nuts(
    key: Array,
    state: State,
    log_density: LogDensity,
    controls: Controls,
    factor: Array,
    phase: Array,
) -> tuple[State, Report]:
    step_size, unit = factor * controls.step_size, jnp.ones_like(state.position)
    new, info = nuts.build_kernel()(
        key, hmc.HMCState(*state), log_density, step_size, unit, MAX_TREE_DEPTH
    )
    ends = (info.trajectory_leftmost_state, info.trajectory_rightmost_state)
    worst = jnp.maximum(*(jnp.sum(end.momentum**2) / 2 - end.logdensity for end in ends))
    return State(*new), Report(
        new.logdensity,
        info.energy,
        info.acceptance_rate,
        step_size,
        0,
        info.num_integration_steps,
        info.is_divergent,
        info.is_divergent | ~(worst - info.energy < _NEAR_MISS),
    )


def _metropolis(
    key: Array,
    state: State,
    log_density: LogDensity,
    controls: Controls,
    factor: Array,
    phase: Array,
) -> tuple[State, Report]:
    step_size = factor * controls.step_size
    proposed = []

    def propose(key: Array, position: Array) -> Array:
        return position + step_size * jax.random.normal(key, position.shape, position.dtype)

    def recorded_log_density(position: Array) -> Array:
        proposed.append(log_density(position))
        return proposed[-1]

    current = random_walk.RWState(state.position, state.log_density)
    new, info = random_walk.build_rmh()(key, current, recorded_log_density, propose)
    # Rejecting a NaN in silence would cut that region out of the posterior.
    is_nan = jnp.isnan(proposed[0])
    return State(*new, state.gradient), Report(
        new.logdensity, 0, info.acceptance_rate, step_size, 0, 1, is_nan, 0
    )


# Each takes the chain's own step-size factor, and a phase in [0, 1) that all chains share.
KERNELS = {"hmc": _hmc, "nuts": _nuts, "metropolis": _metropolis}
