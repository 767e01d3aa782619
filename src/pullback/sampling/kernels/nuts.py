"""BlackJAX's No-U-Turn sampler (Hoffman and Gelman, 2014)."""

import jax.numpy as jnp
from blackjax.mcmc import hmc, nuts
from jax import Array

from pullback.sampling.kernels.base import MAX_STEPS, Info, Kernel, LogDensity, Params, Point
from pullback.sampling.kernels.hmc import energy

_MAX_TREE_DEPTH = MAX_STEPS.bit_length() - 1
# An energy error that smooth targets at a tuned step size never reach. It comes far more often
# than a divergence, so a short warm-up can see that the step size is unsafe.
_UNSTABLE = 15.0


def _step(key: Array, point: Point, log_density: LogDensity, params: Params) -> tuple[Point, Info]:
    step_size = params.step_factor * params.step_size
    unit_metric = jnp.ones_like(point.position)
    new, info = nuts.build_kernel()(
        key, hmc.HMCState(*point), log_density, step_size, unit_metric, _MAX_TREE_DEPTH
    )
    ends = info.trajectory_leftmost_state, info.trajectory_rightmost_state
    is_unstable = info.is_divergent | ~(jnp.maximum(*map(energy, ends)) - info.energy < _UNSTABLE)
    return Point(*new), Info(
        acceptance_rate=info.acceptance_rate,
        step_acceptance=info.acceptance_rate,
        step_size=step_size,
        energy=info.energy,
        n_steps=info.num_integration_steps,
        diverging=info.is_divergent,
        saturated=info.num_integration_steps >= MAX_STEPS - 1,
        unstable=is_unstable,
        unresolved=is_unstable,
    )


KERNEL = Kernel(_step)
