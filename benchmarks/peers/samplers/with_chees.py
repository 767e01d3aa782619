"""BlackJAX's ChEES-HMC, on the densities of the NumPyro models."""

import blackjax
import jax
import optax
from numpyro.infer.util import initialize_model

from benchmarks.peers.machine import installed
from benchmarks.peers.samplers.with_numpyro import compiled, model_of, timed

_FIRST_STEP_SIZE = 0.1


def versions():
    return installed("blackjax", "numpyro")


def prepare(job, data, warmup, metric):
    def run(key):
        start_key, warmup_key, sampling_key = jax.random.split(key, 3)
        model = initialize_model(jax.random.split(start_key, job.chains), model_of(job, data))

        def log_density(position):
            return -model.potential_fn(position)

        adaptation = blackjax.chees_adaptation(
            log_density,
            job.chains,
            mass_matrix_estimation=metric,
            adaptation_info_fn=lambda state, info, tuning: {"steps": info.num_integration_steps},
        )
        optimiser = optax.adam(0.025, b1=0, b2=0.95)
        (states, tuning), info = adaptation.run(
            warmup_key, model.param_info.z, _FIRST_STEP_SIZE, optimiser, warmup
        )
        kernel = blackjax.dhmc(log_density, **tuning)

        def step(states, key):
            states, info = jax.vmap(kernel.step)(jax.random.split(key, job.chains), states)
            values = jax.vmap(model.postprocess_fn)(states.position)
            return states, ({name: values[name] for name in job.names}, info.num_integration_steps)

        _, (draws, steps) = jax.lax.scan(step, states, jax.random.split(sampling_key, job.draws))
        draws = {name: x.swapaxes(0, 1) for name, x in draws.items()}
        return draws, steps.sum() + info.get("steps").sum()

    return timed(compiled(run))
