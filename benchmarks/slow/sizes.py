"""The time and memory of a latent block at ten times its size.

python -m benchmarks.slow.sizes
"""

import multiprocessing
import resource
import time
import warnings

import jax.numpy as jnp
import numpy as np

import pullback as pb


def series(n: int) -> pb.Model:
    """Counts over a random walk that is written in ``log_density``."""
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(1 + np.sin(np.arange(n) / 40)))

    def log_density(scale, x, data):
        walk = pb.Normal(0, scale).log_prob(jnp.diff(x)).sum()
        return walk + pb.Poisson(log_rate=x).log_prob(data["y"]).sum()

    return pb.Model({"scale": pb.HalfNormal(1), "x": pb.real(n)}, log_density, data={"y": y})


def groups(n: int) -> pb.Model:
    """Groups crossed with five raters, with both priors written in ``log_density``."""
    rng = np.random.default_rng(0)
    y = rng.normal(0, 0.3, (n, 1)) + rng.normal(0, 0.5, 5) + rng.normal(size=(n, 5))

    def log_density(scales, group, rater, data):
        return (
            pb.Normal(0, scales[0]).log_prob(group).sum()
            + pb.Normal(0, scales[1]).log_prob(rater).sum()
            + pb.Normal(group[:, None] + rater, 1).log_prob(data["y"]).sum()
        )

    params = {"scales": pb.HalfNormal(1).expand(2), "group": pb.real(n), "rater": pb.real(5)}
    return pb.Model(params, log_density, data={"y": y})


def measure(build, n: int) -> str:
    warnings.simplefilter("ignore", pb.SamplingWarning)
    model = build(n)
    for _ in range(2):
        began = time.perf_counter()
        fit = pb.sample(model, seed=1, draws=250, progress=False)
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (
        f"| {build.__name__} | {fit.tuning.latent} | {seconds:.1f} | "
        f"{1e6 * seconds / fit.num_gradients:.0f} | {peak / 1e6:.1f} |"
    )


def main() -> None:
    print("| Model | Latent | Warm seconds | Microseconds for each gradient | Peak GB |")
    print("| --- " * 5 + "|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for build in (series, groups):
            for n in (500, 5000):
                print(pool.apply(measure, (build, n)), flush=True)


if __name__ == "__main__":
    main()
