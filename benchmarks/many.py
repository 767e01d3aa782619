"""Fit the commensurate model to many data sets, against BlackJAX NUTS vmapped by hand.

python -m benchmarks.many
"""

import argparse
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import blackjax
import jax
import jax.numpy as jnp
import numpy as np

import pullback as pb
from pullback.base.resources import core_count
from tests import scoring
from tests.worked_examples import commensurate

CHAINS, DRAWS, WARMUP = 4, 1000, 1000
SCORED = 50  # ArviZ takes longer to score a fit than either sampler takes to make it.


def by_hand(u, mean_c):
    """The same posterior, non-centred, which suits NUTS best."""
    theta_h, log_tau, z = u
    theta_c = theta_h + z * jnp.exp(-log_tau / 2)
    squares = (theta_h - 10) ** 2 / 25 + z**2 + (10.8 - theta_h) ** 2 / 0.625
    return 2 * log_tau - jnp.exp(log_tau) / 2 - (squares + (mean_c - theta_c) ** 2 / 0.5) / 2


@jax.jit
@jax.vmap
def nuts_chain(key, mean_c):
    def log_density(u):
        return by_hand(u, mean_c)

    start, tuning, sampling = jax.random.split(key, 3)
    adaptation = blackjax.window_adaptation(blackjax.nuts, log_density)
    position = jax.random.uniform(start, (3,), minval=-2, maxval=2)
    (state, parameters), _ = adaptation.run(tuning, position, WARMUP)
    kernel = blackjax.nuts(log_density, **parameters)

    def step(state, key):
        state, _ = kernel.step(key, state)
        return state, state.position

    return jax.lax.scan(step, state, jax.random.split(sampling, DRAWS))[1]


def blackjax_draws(means: np.ndarray, seed: int) -> dict:
    def part(rows):
        with jax.enable_x64(True):
            keys = jax.random.split(jax.random.key(seed), CHAINS * len(means))[rows]
            return np.asarray(nuts_chain(keys, np.repeat(means, CHAINS)[rows]))

    with ThreadPoolExecutor(core_count()) as pool:
        parts = pool.map(part, np.array_split(np.arange(CHAINS * len(means)), core_count()))
    theta_h, log_tau, z = np.concatenate(list(parts)).T.mT.reshape(3, len(means), CHAINS, DRAWS)
    return {
        "theta_h": theta_h,
        "tau": np.exp(log_tau),
        "theta_c": theta_h + z / np.exp(log_tau / 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--datasets", type=int, default=1000)
    count = parser.parse_args().datasets
    means = np.random.default_rng(0).normal(11.5, 1.2, count)
    model = commensurate()
    warnings.simplefilter("ignore", pb.SamplingWarning)

    def pullback_draws(means, seed):
        fits = pb.sample_many(model, {"mean_c": means}, seed=seed, progress=False)
        print(f"pullback: {np.sum(~fits.healthy)} of {count} fits have problems")
        return {name: fits.draws[name] for name in fits.parameters}

    rates = []
    for name, run in (("pullback", pullback_draws), ("BlackJAX NUTS", blackjax_draws)):
        run(means, 0)
        start = time.perf_counter()
        draws = run(means, 1)
        seconds = time.perf_counter() - start
        scored = range(min(SCORED, count))
        ess = np.mean([scoring.least_ess({k: x[i] for k, x in draws.items()}) for i in scored])
        rates.append(count * ess / seconds)
        print(f"{name}: {seconds:.1f} s warm, mean ESS {ess:.0f}, {rates[-1]:,.0f} ESS/s")
    print(f"Ratio: {rates[0] / rates[1]:.1f}")


if __name__ == "__main__":
    main()
