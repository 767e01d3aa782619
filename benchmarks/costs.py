"""What the library itself costs: its abstraction, its import, its health checks, and growth.

python -m benchmarks.costs path/to/posteriordb
"""

import argparse
import dataclasses
import resource
import subprocess
import sys
import time
import timeit
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import pullback as pb
from benchmarks import models, simulated
from benchmarks.posteriordb import load_data


def _normal(residual, log_sd):
    return jnp.sum(-0.5 * (residual * jnp.exp(-log_sd)) ** 2 - log_sd)


def kidiq_by_hand(u, data):
    prior = u[4] - jnp.log1p(jnp.exp(2 * u[4]) / 2.5**2)
    return prior + _normal(data["y"] - data["X"] @ u[:4], u[4])


def radon_by_hand(u, data):
    alpha = u[5:]
    mean = alpha[data["county"]] + u[1] * data["log_uppm"] + u[2] * data["floor"]
    priors = -jnp.sum(u[:3] ** 2) / 200 + jnp.sum(u[3:5] - jnp.exp(2 * u[3:5]) / 2)
    return priors + _normal(alpha - u[0], u[3]) + _normal(data["log_radon"] - mean, u[4])


def irt_by_hand(u, data):
    theta, log_a, b = jnp.split(u[4:], [data["y"].shape[1], sum(data["y"].shape)])
    logits = jnp.exp(log_a)[:, None] * (theta - b[:, None])
    priors = jnp.sum(u[:3] - jnp.log1p(jnp.exp(2 * u[:3]) / 4)) - u[3] ** 2 / 50
    levels = _normal(theta, u[0]) + _normal(log_a, u[1]) + _normal(b - u[3], u[2])
    return priors + levels + jnp.sum(data["y"] * logits - jax.nn.softplus(logits))


BY_HAND = {"kidiq": kidiq_by_hand, "radon_all": radon_by_hand, "irt_2pl": irt_by_hand}


def gradient_time(log_density, u, data) -> tuple[float, np.ndarray]:
    """Seconds a gradient inside a compiled loop, and the gradient."""
    gradient = jax.grad(log_density)

    @jax.jit
    def loop(u, data):
        return jax.lax.fori_loop(0, 1000, lambda _, u: u + 1e-12 * gradient(u, data), u)

    seconds = min(timeit.repeat(lambda: loop(u, data).block_until_ready(), number=1, repeat=15))
    return seconds / 1000, np.asarray(jax.jit(gradient)(u, data))


def abstraction(folder: Path) -> None:
    for name, by_hand in BY_HAND.items():
        model = models.MODELS[name](load_data(folder, name))
        with jax.enable_x64(True):
            u = jnp.linspace(-0.3, 0.3, model.dimension)
            arrays = {k: x for k, x in model.data.items() if np.ndim(x)}
            ours, found = gradient_time(lambda u, m: m.unconstrained_log_density(u), u, model)
            theirs, expected = gradient_time(by_hand, u, arrays)
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-8)
        print(f"{name}: a gradient takes {ours / theirs:.2f} times as long as by hand")


def import_time() -> None:
    code = (
        "import jax, time; t = time.perf_counter(); import pullback; print(time.perf_counter() - t)"
    )
    seconds = min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3))
    print(f"import pullback adds {seconds:.3f} s to JAX's import")


def warm_run(model: pb.Model, **options) -> tuple[float, pb.Fit]:
    pb.sample(model, seed=0, progress=False, **options | {"draws": 4, "warmup": 4})
    runs = []
    while sum(seconds for seconds, _ in runs) < 0.5:
        start = time.perf_counter()
        fit = pb.sample(model, seed=len(runs), progress=False, **options)
        runs.append((time.perf_counter() - start, fit))
    return sorted(runs, key=lambda run: run[0])[len(runs) // 2]


def health_checks(folder: Path) -> None:
    model = models.arK(load_data(folder, "arK"))
    for options in ({"chains": 4}, {"chains": 16_384, "draws": 50}):
        seconds, fit = warm_run(model, **options)
        checks = min(
            timeit.repeat(lambda f=fit: dataclasses.replace(f).problems, number=1, repeat=3)
        )
        print(f"arK with {options}: health checks take {checks / seconds:.0%} of {seconds:.3f} s")


def growth() -> None:
    def timed(groups=200, size=20, chains=4, draws=1000):
        model = simulated.groups(simulated.groups_data(groups, size))
        return warm_run(model, chains=chains, draws=draws)[0]

    base = timed()
    for name, value in {"groups": 2000, "size": 200, "chains": 40, "draws": 10_000}.items():
        print(f"groups model, ten times the {name}: {timed(**{name: value}) / base:.1f}x the time")


def memory() -> None:
    fit = pb.sample(simulated.groups(simulated.groups_data()), seed=1, progress=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Kilobytes, on Linux.
    size = sum(x.nbytes for x in fit.draws.values()) / 1e9
    print(f"20,000 groups: {size:.2f} GB of draws, and a peak of {peak:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("posteriordb", type=Path, help="a checkout of stan-dev/posteriordb")
    folder = parser.parse_args().posteriordb
    warnings.simplefilter("ignore", pb.SamplingWarning)  # The compiling runs are too short.
    memory()  # First, since the peak is that of the whole process.
    abstraction(folder)
    import_time()
    health_checks(folder)
    growth()


if __name__ == "__main__":
    main()
