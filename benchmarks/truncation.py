"""A million truncated quantiles and draws, against SciPy, NumPyro and TFP.

    pip install mpmath numpyro tfp-nightly
    python -m benchmarks.truncation

A peer counts only where it is right: quantiles within a relative 1e-9 of mpmath's, and draws
inside the window with the right share below each of those quantiles.
"""

import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as npd
from mpmath import mpf
from scipy import stats
from tensorflow_probability.substrates.jax import distributions as tfd

import pullback as pb
from tests.oracle.make_oracle import logit, make_dist

SIZE = 1_000_000
CHECKED = np.array([1e-4, 0.025, 0.3, 0.6, 0.975, 0.9999])


class Window(NamedTuple):
    family: str
    params: list[float]
    lower: float
    upper: float

    def __str__(self) -> str:
        return f"{self.family}({self.params[0]:g}, {self.params[1]:g}) on {self[2:]}"


WINDOWS = [
    Window("Normal", [0.0, 1.0], -1.0, 2.0),
    Window("Normal", [0.0, 1.0], 40.0, 41.0),
    Window("Gamma", [2.5, 1.0], 1.0, 4.0),
    Window("Gamma", [2.0, 1.0], 30.0, 40.0),
    Window("Beta", [10.0, 10.0], 0.35, 0.6),
    Window("Beta", [10.0, 200.0], 0.35, 0.6),
]
# One library's ways to turn probabilities into quantiles, and a key into draws.
Ways = dict[str, Callable[[Any], Any]]


def ours(window: Window) -> Ways:
    first, second = window.params
    family = getattr(pb, window.family)
    base = family(first, rate=second) if family is pb.Gamma else family(first, second)
    dist = base.truncate(window.lower, window.upper)
    return {"quantiles": dist.quantile, "draws": lambda key: dist.sample(key, SIZE)}


def peers(window: Window) -> Iterator[tuple[str, Ways]]:
    family, (first, second), lower, upper = window
    rng = np.random.default_rng(0)

    def by_inversion(quantile: Callable[[Any], Any]) -> Ways:
        return {
            "quantiles": lambda p: quantile(np.asarray(p)),
            "draws": lambda _: quantile(rng.random(SIZE)),
        }

    def compiled(build: Callable[..., Any], quantile: str, draw: Callable[..., Any]) -> Ways:
        # Parameters are arguments, as ours are.
        args = jnp.array([first, second, lower, upper])
        quantiles = jax.jit(lambda args, p: getattr(build(*args), quantile)(p))
        draws = jax.jit(lambda args, key: draw(build(*args), key))
        return {"quantiles": lambda p: quantiles(args, p), "draws": lambda key: draws(args, key)}

    frozen = {
        "Normal": stats.norm(first, second),
        "Gamma": stats.gamma(first, scale=1 / second),
        "Beta": stats.beta(first, second),
    }[family]
    (cdf_a, cdf_b), (sf_a, sf_b) = frozen.cdf([lower, upper]), frozen.sf([lower, upper])
    if cdf_b < sf_a:
        yield "SciPy ppf", by_inversion(lambda p: frozen.ppf(cdf_a + p * (cdf_b - cdf_a)))
    else:
        yield "SciPy isf", by_inversion(lambda p: frozen.isf(sf_a - p * (sf_a - sf_b)))

    def numpyro_draws(dist: Any, key: Any) -> Any:
        return dist.sample(key, (SIZE,))

    if family == "Normal":
        z = (lower - first) / second, (upper - first) / second
        yield "SciPy truncnorm", by_inversion(stats.truncnorm(*z, first, second).ppf)
        normal = stats.Normal(mu=first, sigma=second)
        yield "SciPy truncate", by_inversion(stats.truncate(normal, lower, upper).icdf)
        yield "TFP", compiled(tfd.TruncatedNormal, "quantile", lambda d, k: d.sample(SIZE, seed=k))
    if build := getattr(npd, f"Truncated{family}", None):
        yield (
            "NumPyro",
            compiled(lambda a, b, lo, hi: build(a, b, low=lo, high=hi), "icdf", numpyro_draws),
        )


def is_right(task: str, found: np.ndarray, window: Window, exact: np.ndarray) -> bool:
    if not ((window.lower <= found) & (found <= window.upper)).all():
        return False
    if task == "quantiles":
        return np.allclose(found[: len(exact)], exact, rtol=1e-9, atol=0)
    errors = (found[:, None] < exact).mean(axis=0) - CHECKED
    return bool((abs(errors) < 5 * np.sqrt(CHECKED * (1 - CHECKED) / SIZE)).all())


def seconds(run: Callable[[Any], Any], argument: Any) -> float:
    """The median of the calls that fit in 0.2 s."""
    times: list[float] = []
    while sum(times) < 0.2:
        start = time.perf_counter()
        jax.block_until_ready(run(argument))
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(window: Window, task: str, argument: Any) -> str:
    reference = make_dist(*window)
    exact = np.array([float(reference.solve(logit(mpf(p)))) for p in CHECKED])

    jax.clear_caches()
    start = time.perf_counter()
    run = ours(window)[task]
    found = np.asarray(run(argument))
    first_call = time.perf_counter() - start
    if not is_right(task, found, window, exact):
        raise AssertionError(f"pullback's {task} of {window} are wrong.")
    own = seconds(run, argument)

    right, wrong = {}, []
    for name, ways in peers(window):
        if is_right(task, np.asarray(ways[task](argument)), window, exact):
            right[name] = seconds(ways[task], argument)
        else:
            wrong.append(name)
    best = min(right, key=right.__getitem__)
    return (
        f"| {window} | {task} | {first_call:.2f} | {1e3 * own:.1f} | {best} | "
        f"{1e3 * right[best]:.1f} | {right[best] / own:.1f} | {', '.join(wrong)} |"
    )


def main() -> None:
    print("| Window | Task | First call, s | ms | Best peer | ms | Ratio | Wrong |")
    print("| --- " * 8 + "|")
    with jax.enable_x64(True), warnings.catch_warnings(action="ignore"):
        p = jnp.asarray(np.append(CHECKED, np.random.default_rng(0).random(SIZE - len(CHECKED))))
        for window in WINDOWS:
            for task, argument in {"quantiles": p, "draws": jax.random.key(0)}.items():
                print(compare(window, task, argument), flush=True)


if __name__ == "__main__":
    main()
