"""Warm `pb.find_map` against SciPy's L-BFGS-B, from the same starts and to the same accuracy.

    python -m benchmarks.modes <posteriordb folder> [model ...]

SciPy gets the model's jitted value and gradient, with the data already on the device, and is
stopped by an oracle at the first iterate within 1e-6 of the mode. `find_map` must find out for
itself when to stop, and its time includes drawing starts and confirming the mode.
"""

import argparse
import time
import warnings

import jax
import numpy as np
from scipy import optimize

import pullback as pb
from benchmarks.models import MODELS
from benchmarks.posteriordb import load_data

ACCURACY = 1e-6
STARTS, SEEDS, REPEATS = 4, 5, 3


def non_centred_schools(model):
    def log_likelihood(mu, tau, theta, data):
        return model.definition.user_terms({"theta": mu + tau * theta}, data)

    params = model.definition.params | {"theta": pb.Normal(0, 1).expand(model.data["J"])}
    return pb.Model(params, log_likelihood, data=model.data)


def irt_with_unit_scales(model):
    params = {
        "mu_b": model.definition.params["mu_b"],
        "theta": pb.Normal(0, 1).expand(model.data["J"]),
        "a": pb.LogNormal(0, 1).expand(model.data["I"]),
        "b": lambda mu_b, data: pb.Normal(mu_b, 1).expand(data["I"]),
    }
    return pb.Model(params, model.definition.log_density.fn, data=model.data)


# As written, these two have no mode: their densities grow without bound as a scale goes to 0.
REWRITES = {"eight_schools": non_centred_schools, "irt_2pl": irt_with_unit_scales}


def cost(u, model):
    return -model.unconstrained_log_density(u)


def error(u, mode):
    return np.max(np.abs(u - mode) / np.maximum(1, np.abs(mode)))


def polished(model, u):
    """The mode near ``u``, by Newton's method on autodiff's Hessian."""
    hessian, gradient = jax.jit(jax.hessian(cost))(u, model), jax.jit(jax.grad(cost))
    for _ in range(5):
        u = u - np.linalg.solve(hessian, gradient(u, model))
    return u


def scipy_solver(model):
    leaves, structure = jax.tree.flatten(jax.device_put(model))
    jitted = jax.jit(jax.value_and_grad(lambda u, leaves: cost(u, structure.unflatten(leaves))))

    def fun(u):
        value, gradient = jitted(u, leaves)
        return float(value), np.asarray(gradient)

    def solve(start, mode):
        def stop_when_accurate(intermediate_result):
            if error(intermediate_result.x, mode) <= ACCURACY:
                raise StopIteration

        options = {"ftol": 0, "gtol": 0, "maxiter": 10_000}
        return optimize.minimize(
            fun, start, jac=True, method="L-BFGS-B", callback=stop_when_accurate, options=options
        ).x

    return solve


def timed(fn, *args, **kwargs):
    """The result and the least time of a few calls, or of one that is long."""
    times = []
    while len(times) < REPEATS and sum(times) < 0.2:
        begin = time.perf_counter()
        result = fn(*args, **kwargs)
        times.append(time.perf_counter() - begin)
    return result, min(times)


def compare(name, model):
    _, cold = timed(pb.find_map, model, scale="unconstrained")
    solve, rows = scipy_solver(model), []
    for seed in range(SEEDS):
        ours, our_time = timed(pb.find_map, model, scale="unconstrained", seed=seed)
        if seed == 0:
            mode = polished(model, ours.u)
            solve(mode, mode)
        # The points that find_map draws for this seed.
        starts = np.random.default_rng(seed).uniform(-2, 2, (STARTS, model.dimension))
        ends, times = zip(*(timed(solve, start, mode) for start in starts), strict=True)
        _, one_time = timed(pb.find_map, model, scale="unconstrained", seed=seed, starts=1)
        our_error = error(ours.u, mode) if ours.status == "converged" else np.inf
        their_error = min(error(end, mode) for end in ends)
        rows.append((our_time, sum(times), times[0] / one_time, our_error, their_error))
    ours, theirs, one_start, our_errors, their_errors = np.array(rows).T
    print(
        f"| {name} | {model.dimension} | {cold:.1f} | {1e3 * np.median(ours):.1f} "
        f"| {1e3 * np.median(theirs):.1f} | {np.median(theirs / ours):.1f} "
        f"| {np.median(one_start):.1f} | {our_errors.max():.0e} | {their_errors.max():.0e} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("posteriordb")
    parser.add_argument("models", nargs="*", default=list(MODELS))
    arguments = parser.parse_args()
    print(
        "| Model | Dimension | Cold s | Warm ms | SciPy ms | Ratio | Ratio, one start "
        "| Worst error | SciPy's |\n" + "| --- " * 9 + "|"
    )
    with jax.enable_x64(True), warnings.catch_warnings():
        warnings.simplefilter("ignore", pb.ConvergenceWarning)
        for name in arguments.models:
            model = MODELS[name](load_data(arguments.posteriordb, name))
            compare(name, REWRITES[name](model) if name in REWRITES else model)


if __name__ == "__main__":
    main()
