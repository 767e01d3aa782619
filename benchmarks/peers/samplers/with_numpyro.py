"""NumPyro's NUTS, with chains in parallel on the CPU's cores or vectorised."""

import functools
import importlib

import jax
import numpyro
from numpyro.infer import MCMC, NUTS

from benchmarks.peers import compile_clock
from benchmarks.peers.machine import installed

jax.monitoring.register_event_time_span_listener(compile_clock.listen)


class CountingNUTS(NUTS):
    """Keeps a running total of steps, which spares NumPyro from storing its warm-up."""

    def sample(self, state, model_args, model_kwargs):
        new = super().sample(state, model_args, model_kwargs)
        return new._replace(num_steps=state.num_steps + new.num_steps)


def versions():
    return installed("numpyro")


def _models(job):
    return importlib.import_module(f"{job.forms}.numpyro_models")


def model_of(job, data):
    return functools.partial(getattr(_models(job), job.model), **data)


def compiled(run):
    return jax.jit(run).lower(jax.random.key(0)).compile()


def timed(program):
    """``sample(seed)`` for a function from a key to draws and gradient counts."""

    def sample(seed):
        draws, gradients = jax.device_get(program(jax.random.key(seed)))
        return lambda: (draws, gradients.sum())

    return sample


def prepare(job, data, warmup, vectorised):
    options = getattr(_models(job), "OPTIONS", {}).get(job.model, {})

    def run(key, chains):
        mcmc = MCMC(
            CountingNUTS(model_of(job, data), **options),
            num_warmup=warmup,
            num_samples=job.draws,
            num_chains=chains,
            chain_method="vectorized",
            progress_bar=False,
        )
        mcmc.run(key)
        draws = mcmc.get_samples(group_by_chain=chains > 1)
        return {name: draws[name] for name in job.names}, mcmc.last_state.num_steps

    if vectorised:
        return timed(compiled(lambda key: run(key, job.chains)))
    # This is chain_method="parallel", except that that would compile again for every call.
    numpyro.set_host_device_count(job.chains)
    parallel = jax.pmap(lambda key: run(key, 1))
    if job.warm_only:
        parallel = parallel.lower(jax.random.split(jax.random.key(0), job.chains)).compile()
    return timed(lambda key: parallel(jax.random.split(key, job.chains)))
