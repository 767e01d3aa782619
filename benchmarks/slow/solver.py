"""The Lotka-Volterra solution in JAX, for pullback and NumPyro alike."""

import jax
import jax.numpy as jnp

from benchmarks.slow.dynamics import STEPS_A_YEAR, predation_step


def log_populations(z_init, theta, years: int):
    """Of prey and predators, at the start and after each year."""

    def step(state, _):
        state = jnp.stack(predation_step(*state, theta, jnp.exp))
        return state, state

    start = jnp.log(z_init)
    _, path = jax.lax.scan(step, start, length=years * STEPS_A_YEAR)
    return jnp.concatenate([start[None], path[STEPS_A_YEAR - 1 :: STEPS_A_YEAR]])
