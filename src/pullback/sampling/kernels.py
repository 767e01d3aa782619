"""One transition of one chain, by BlackJAX, under a unit metric."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from blackjax.mcmc import hmc, integrators, nuts, proposal, random_walk
from jax import Array

from pullback.base.arrays import Numbers, tree_where

MAX_TREE_DEPTH = 10
MAX_STEPS = 2**MAX_TREE_DEPTH - 1

LogDensity: TypeAlias = Callable[[Array], Array]


class State(NamedTuple):
    position: Numbers
    log_density: Numbers
    gradient: Numbers


class Controls(NamedTuple):
    """Settings that all chains share. They are run-time values, so tuning never recompiles."""

    step_size: Numbers
    length: Numbers  # Of an HMC trajectory, on average.
    jitter: Numbers  # The largest change in length, as a share of it.
    cautious: Numbers  # 1 for plain leapfrog, which stays stable at the largest step.
    max_step_size: Numbers
    max_steps: Numbers
    target_acceptance: Numbers
    gain: Numbers  # How fast each chain adapts its own step size; 0 for kept draws.
    greedy: Numbers = False  # Not a valid transition: only for the way to the posterior.


class Own(NamedTuple):
    """A chain's departures from the shared tuning, during warm-up. All are 1 for kept draws."""

    step_factor: Numbers
    widths: Numbers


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


def improbable_gap(dimension: int) -> float:
    """A difference in log density that two typical points do not show."""
    return 10 + 5 * (dimension / 2) ** 0.5


def _energy(log_density: Numbers, momentum: Array, own: Own) -> Array:
    return jnp.sum((momentum * own.widths) ** 2) / 2 - log_density


def noise_for(method: str, key: Array, position: Array) -> Array:
    """A transition's randomness. For HMC it is plain normals, so that many can be drawn at once."""
    return jax.random.normal(key, (position.size + 2,), position.dtype) if method == "hmc" else key


def _hmc(
    noise: Array, state: State, log_density: LogDensity, controls: Controls, own: Own, phase: Array
) -> tuple[State, Report]:
    length = controls.length * (1 + controls.jitter * (2 * phase - 1))
    steps = 2 * jnp.minimum(jnp.ceil(length / (2 * controls.step_size)), controls.max_steps // 2)
    step_size = jnp.minimum(
        own.step_factor * jnp.minimum(length / steps, controls.step_size), length / 2
    )
    # Pairs of steps share their kicks unevenly: a two-stage splitting (Blanes, Casas and
    # Sanz-Serna, 2014). This share almost conserves the energy of a unit Gaussian, which the
    # whitened posterior is close to, so steps stay long in any dimension. One half is leapfrog.
    outer = jnp.where(controls.cautious > 0, 0.5, jnp.minimum(0.384 + 0.044 * step_size**2, 0.5))

    def kinetic_energy(momentum: Array, position: Array | None = None) -> Array:
        return _energy(0, momentum, own)

    leapfrog = integrators.velocity_verlet(log_density, kinetic_energy)

    def kick(point: Any, time: Array) -> Any:
        return point._replace(momentum=point.momentum + time * point.logdensity_grad)

    def step(point: Any, first_kick: Array) -> Any:
        extra = (first_kick - 0.5) * step_size
        return kick(leapfrog(kick(point, extra), step_size), -extra)

    # Only the last step needs the density's value. Dropped here, XLA never computes it.
    def inner_step(i: Array, point: Any) -> Any:
        return step(point, jnp.where(i & 1, outer, 1 - outer))._replace(logdensity=point.logdensity)

    def trajectory(start: Any, _: Array) -> Any:
        return step(jax.lax.fori_loop(1, steps.astype(int), inner_step, start), 1 - outer)

    transition = hmc.hmc_proposal(
        trajectory, kinetic_energy, step_size, sample_proposal=proposal.nonreversible_slice_sampling
    )
    uniform = jnp.exp(-(noise[-2] ** 2 + noise[-1] ** 2) / 2)  # By the Box-Muller identity.
    start = integrators.IntegratorState(state.position, noise[:-2] / own.widths, *state[1:])
    new, info, _ = transition(uniform, start)
    start_energy = _energy(state.log_density, start.momentum, own)
    # BlackJAX reports the proposal's energy even when it is rejected.
    energy = jnp.where(info.is_accepted, info.energy, start_energy)
    near_miss = ~(info.energy - start_energy < _NEAR_MISS)

    # Far from the posterior, energy errors are huge and beside the point. On its way there, a
    # chain takes any gain in density too large to be chance.
    end, new = (State(x.position, x.logdensity, x.logdensity_grad) for x in (info.proposal, new))
    leaps = end.log_density > state.log_density + improbable_gap(state.position.size)
    leaps &= (controls.greedy > 0) & jnp.isfinite(info.energy)
    state = tree_where(leaps, end, new)
    acceptance_rate = jnp.where(leaps, 1, info.acceptance_rate)
    return state, Report(
        state.log_density,
        energy,
        acceptance_rate,
        step_size,
        0,
        steps,
        info.is_divergent,
        near_miss,
    )


def _nuts(
    key: Array, state: State, log_density: LogDensity, controls: Controls, own: Own, phase: Array
) -> tuple[State, Report]:
    step_size = own.step_factor * controls.step_size
    new, info = nuts.build_kernel()(
        key, hmc.HMCState(*state), log_density, step_size, own.widths**2, MAX_TREE_DEPTH
    )
    ends = (info.trajectory_leftmost_state, info.trajectory_rightmost_state)
    worst = jnp.maximum(*(_energy(end.logdensity, end.momentum, own) for end in ends))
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
    key: Array, state: State, log_density: LogDensity, controls: Controls, own: Own, phase: Array
) -> tuple[State, Report]:
    step_size = own.step_factor * controls.step_size
    proposed = []

    def propose(key: Array, position: Array) -> Array:
        return position + step_size * own.widths * jax.random.normal(
            key, position.shape, position.dtype
        )

    def recorded_log_density(position: Array) -> Array:
        proposed.append(log_density(position))
        return proposed[-1]

    current = random_walk.RWState(state.position, state.log_density)
    new, info = random_walk.build_rmh()(key, current, recorded_log_density, propose)
    # Rejecting a NaN in silence would cut that region out of the posterior.
    is_nan = jnp.isnan(proposed[0])
    return State(new.position, new.logdensity, state.gradient), Report(
        new.logdensity, 0, info.acceptance_rate, step_size, 0, 1, is_nan, 0
    )


# The phase is a number in [0, 1) that all chains share.
KERNELS = {"hmc": _hmc, "nuts": _nuts, "metropolis": _metropolis}
