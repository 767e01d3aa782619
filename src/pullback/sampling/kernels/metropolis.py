"""Random-walk Metropolis, for a density with no gradient.

Its tuning is that of Roberts, Gelman and Gilks (1997), for a unit Gaussian. The few lines are
written here because BlackJAX's do not say when they have rejected a NaN.
"""

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import tree_where
from pullback.sampling.kernels.base import Info, Kernel, LogDensity, Params, Point


def _step(key: Array, point: Point, log_density: LogDensity, params: Params) -> tuple[Point, Info]:
    step_size, dtype = params.step_factor * params.step_size, point.position.dtype
    move_key, accept_key = jax.random.split(key)
    position = point.position + step_size * jax.random.normal(move_key, point.position.shape, dtype)
    proposal = point._replace(position=position, log_density=log_density(position))
    gain = proposal.log_density - point.log_density
    rate = jnp.where(jnp.isnan(gain), 0, jnp.exp(jnp.minimum(gain, 0)))
    new = tree_where(jax.random.uniform(accept_key, dtype=dtype) < rate, proposal, point)
    # Rejecting a NaN in silence would cut that region out of the posterior.
    return new, Info(rate, rate, step_size, diverging=jnp.isnan(gain))


KERNEL = Kernel(
    _step,
    needs_gradient=False,
    target_acceptance=lambda dimension: 0.234 + 0.2 / dimension,
    unit_step_size=lambda dimension: 2.38 / dimension**0.5,
    transitions_per_draw=lambda dimension: 3 * dimension + 3,  # About one effective draw.
)
