"""Simulate a binomial design's type I error, against a loop of NumPyro fits.

python -m benchmarks.borrowing
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS
from scipy import special

import pullback as pb
from benchmarks.peers import machine
from pullback import borrowing

EVENTS_H, N_H, N_C, N_T = 30, 100, 30, 60
DRIFTS = np.linspace(-1, 1.25, 10)
CHAINS, WARMUP, DRAWS = 4, 1000, 1000


def model():
    return borrowing.commensurate(
        historical=borrowing.BinomialArm(events=EVENTS_H, n=N_H),
        control=borrowing.BinomialArm(events=0, n=N_C),
        treatment=borrowing.BinomialArm(events=0, n=N_T),
        prior=pb.Normal(0, 10),
        precision=pb.Gamma(2, rate=0.5),
    )


def design(trials: int, seed: int):
    success = borrowing.Success("difference", above=0)
    return borrowing.operating_characteristics(
        model(), success, DRIFTS, trials=trials, references=False, seed=seed, progress=False
    )


def in_numpyro(events_c, events_t):
    """Non-centred, which suits NUTS best."""
    theta_h = numpyro.sample("theta_h", dist.Normal(0, 10))
    tau = numpyro.sample("tau", dist.Gamma(2, 0.5))
    theta_c = theta_h + numpyro.sample("z", dist.Normal()) * tau**-0.5
    theta_t = numpyro.sample("theta_t", dist.Normal(0, 10))
    numpyro.deterministic("gap", theta_t - theta_c)
    numpyro.sample("historical", dist.Binomial(N_H, logits=theta_h), obs=EVENTS_H)
    numpyro.sample("control", dist.Binomial(N_C, logits=theta_c), obs=events_c)
    numpyro.sample("treatment", dist.Binomial(N_T, logits=theta_t), obs=events_t)


def sampler(chains: int, **options) -> MCMC:
    sizes = {"num_warmup": WARMUP, "num_samples": DRAWS, "num_chains": chains}
    return MCMC(NUTS(in_numpyro), progress_bar=False, **sizes, **options)


def probability(mcmc: MCMC, key, events):
    mcmc.run(key, *events)
    return (mcmc.get_samples()["gap"] > 0).mean()


@jax.jit
def compiled_fit(key, events):
    keys = jax.random.split(key, CHAINS)
    return jax.lax.map(lambda key: probability(sampler(1), key, events), keys).mean()


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def loop(fit, events: np.ndarray, threads: int) -> tuple[float, float, np.ndarray]:
    """Seconds for a first fit, seconds for each later one, and their results."""

    def one(index: int) -> float:
        with jax.enable_x64(True):
            return float(fit(jax.random.key(index), events[index]))

    first, _ = timed(one, 0)
    with ThreadPoolExecutor(threads) as pool:
        seconds, results = timed(lambda: list(pool.map(one, range(len(events)))))
    return first, seconds / len(events), np.array(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000, help="at each drift")
    parser.add_argument("--subset", type=int, default=20, help="of those, fitted by NumPyro")
    arguments = parser.parse_args()
    total = arguments.trials * len(DRIFTS)
    print(machine.hardware(), machine.installed("jax", "numpyro"))
    cold, _ = timed(design, arguments.trials, 0)
    seconds, tables = zip(*(timed(design, arguments.trials, s) for s in range(1, 6)), strict=True)
    warm = np.median(seconds)
    print(tables[0])
    print(f"pullback: {cold:.1f} s cold; {warm:.2f} s warm, the median of {np.round(seconds, 2)}")

    risks = special.expit(special.logit(EVENTS_H / N_H) + np.tile(DRIFTS, arguments.subset))
    events = np.random.default_rng(0).binomial([N_C, N_T], risks[:, None])
    usual = sampler(CHAINS, chain_method="vectorized", jit_model_args=True)
    loops = {
        "MCMC.run in a loop": loop(lambda *args: probability(usual, *args), events[:3], 1),
        "compiled once, on every core": loop(compiled_fit, events, machine.cores()),
    }
    for name, (first, each, theirs) in loops.items():
        print(
            f"NumPyro, {name}: {first:.1f} s for the first fit, then {1000 * each:.0f} ms a fit "
            f"over {len(theirs)}. For {total}: {total * each:.0f} s. Ratio: "
            f"{(first + total * each) / cold:.0f} cold, {total * each / warm:.0f} warm"
        )
    fits = pb.sample_many(
        model(), {"events_c": events[:, 0], "events_t": events[:, 1]}, seed=0, progress=False
    )
    ours = (fits.draws["difference"] > 0).mean(axis=(1, 2))
    print(f"P(difference > 0) differs from NumPyro's by at most {abs(ours - theirs).max():.3f}")


if __name__ == "__main__":
    main()
