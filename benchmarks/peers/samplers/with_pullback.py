"""pullback, with its defaults."""

import jax

from benchmarks.peers import compile_clock
from benchmarks.peers.cases import BUILDERS
from benchmarks.peers.machine import commit, installed
from pullback import sample as pullback_sample

jax.monitoring.register_event_time_span_listener(compile_clock.listen)


def versions():
    return {"pullback": commit()} | installed("jax", "blackjax")


def prepare(job, data, runs_first=False):
    model = BUILDERS[job.model](data)

    def sample(seed):
        fit = pullback_sample(model, seed=seed, chains=job.chains, draws=job.draws, progress=False)
        return lambda: (fit.draws, fit.num_gradients)

    if runs_first:
        sample(0)
    return sample
