"""nutpie on PyMC models, compiled by numba."""

import importlib

import nutpie
import pymc as pm
from threadpoolctl import threadpool_limits

from benchmarks.peers.machine import cores, installed


def versions():
    return installed("nutpie", "pymc", "pytensor", "numba")


def prepare(job, data, adaptation):
    models = importlib.import_module(f"{job.forms}.pymc_models")
    options = getattr(models, "OPTIONS", {}).get(job.model, {})
    with pm.Model() as model:
        getattr(models, job.model)(**data)
    jittered = set() if job.model in getattr(models, "FIXED_STARTS", ()) else None
    compiled = nutpie.compile_pymc_model(model, var_names=job.names, jitter_rvs=jittered)
    # As `pm.sample` does: the chains fill the cores, and BLAS threads would fight them.
    threadpool_limits(max(1, cores() // job.chains), user_api="blas")

    if job.warm_only:  # The first call has imports of its own.
        nutpie.sample(compiled, chains=1, tune=10, draws=2, seed=0, maxdepth=2, progress_bar=False)

    def sample(seed):
        trace = nutpie.sample(
            compiled,
            chains=job.chains,
            draws=job.draws,
            seed=seed,
            adaptation=adaptation,
            progress_bar=False,
            **options,
        )
        stats = trace["warmup_sample_stats"], trace["sample_stats"]
        return lambda: (trace["posterior"], sum(part["n_steps"].sum() for part in stats))

    return sample
