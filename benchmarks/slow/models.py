"""Twelve slow posteriors, centred, as they read on paper. Each takes its data.

The first seven are inference-gym's models, and the rest are posteriordb's.
"""

import functools

import jax.numpy as jnp
import numpy as np

import pullback as pb
from benchmarks.slow.dynamics import LORENZ_STEP, lorenz_step
from benchmarks.slow.solver import log_populations
from tests.latent_targets import brownian_model, funnel_model


def funnel(data):
    return funnel_model()


def banana(data):
    """A Gaussian, bent along a parabola."""

    def log_density(x):
        bend = 0.03 * (x[0] ** 2 - 100)
        return pb.Normal(0, 10).log_prob(x[0]) + pb.Normal(bend, 1).log_prob(x[1])

    return pb.Model({"x": pb.real(2)}, log_density)


def brownian(data):
    return brownian_model(data["y"])


def lorenz(data):
    """A noisy Lorenz system. Only its first coordinate is observed, and that with a gap."""
    y = data["y"]
    seen = np.flatnonzero(~np.isnan(y))

    def log_density(innovation, noise, x, data):
        expected = jnp.stack(lorenz_step(*x[:-1].T), axis=1)
        return {
            "start": pb.Normal(0, 1).log_prob(x[0]).sum(),
            "x": pb.Normal(expected, LORENZ_STEP**0.5 * innovation).log_prob(x[1:]).sum(),
            "y": pb.Normal(x[data["seen"], 0], noise).log_prob(data["y"]).sum(),
        }

    return pb.Model(
        {
            "innovation": pb.LogNormal(-1, 1),
            "noise": pb.LogNormal(-1, 1),
            "x": pb.real((len(y), 3)),
        },
        log_density,
        data={"n": len(y), "seen": seen, "y": y[seen]},
    )


def sp500(data):
    """Stochastic volatility: the log variance ``h`` is an AR(1) with coefficient ``2 p - 1``."""

    n = len(data["y"])
    return pb.Model(
        {
            "p": pb.Beta(20, 1.5),
            "mu": pb.Cauchy(0, 5),
            "sigma": pb.HalfCauchy(2),
            "h": lambda mu, p, sigma: pb.AR1(n, mu, 2 * p - 1, sigma),
        },
        lambda h, data: pb.Normal(0, jnp.exp(h / 2)).log_prob(data["y"]).sum(),
        data=data,
    )


def item_response(data):
    """A Rasch model: students crossed with questions."""

    def log_likelihood(mean, ability, difficulty, data):
        logits = mean + ability[data["student"]] - difficulty[data["question"]]
        return pb.Bernoulli(logits=logits).log_prob(data["y"]).sum()

    students, questions = int(data["student"].max()) + 1, int(data["question"].max()) + 1
    return pb.Model(
        {
            "mean": pb.Normal(0.75, 1),
            "ability": pb.Normal(0, 1).expand(students),
            "difficulty": pb.Normal(0, 1).expand(questions),
        },
        log_likelihood,
        data=data,
    )


def cox(data):
    """A log-Gaussian Cox process on a grid, with a Matern 3/2 kernel."""
    locations, extents, y = data["locations"], data["extents"], data["y"]

    def f(amplitude, length, data):
        r = 3**0.5 * data["distance"] / (length + 0.001)
        cov = (amplitude + 0.001) ** 2 * (1 + r) * jnp.exp(-r) + 1e-6 * jnp.eye(len(r))
        return pb.MultivariateNormal(data["mean"], cov=cov)

    return pb.Model(
        {"amplitude": pb.LogNormal(-1, 0.5), "length": pb.LogNormal(-1, 1), "f": f},
        lambda f, data: pb.Poisson(log_rate=f + data["log_extent"]).log_prob(data["y"]).sum(),
        data={
            "distance": np.linalg.norm(locations[:, None] - locations, axis=-1),
            "mean": np.full(len(y), np.log(y / extents).mean()),
            "log_extent": np.log(extents),
            "y": y,
        },
    )


def election(data):
    """Gelman and Hill's polls of 1988: a logistic regression with five batches of effects."""
    factors = {"a": "age", "b": "edu", "c": "age_edu", "d": "state", "e": "region_full"}
    sizes = {name: data[f"n_{factor}"] for name, factor in factors.items()}
    black, female = data["black"], data["female"]

    def log_likelihood(beta, a, b, c, d, e, data):
        effects = zip((a, b, c, d, e), factors, strict=True)
        logits = data["X"] @ beta + sum(effect[data["levels"][name]] for effect, name in effects)
        return pb.Bernoulli(logits=logits).log_prob(data["y"]).sum()

    return pb.Model(
        {
            "beta": pb.Normal(0, 100).expand(5),
            **{f"sigma_{name}": pb.Uniform(0, 100) for name in factors},
            "a": lambda sigma_a: pb.Normal(0, sigma_a).expand(sizes["a"]),
            "b": lambda sigma_b: pb.Normal(0, sigma_b).expand(sizes["b"]),
            "c": lambda sigma_c: pb.Normal(0, sigma_c).expand(sizes["c"]),
            "d": lambda sigma_d: pb.Normal(0, sigma_d).expand(sizes["d"]),
            "e": lambda sigma_e: pb.Normal(0, sigma_e).expand(sizes["e"]),
        },
        log_likelihood,
        data={
            "X": np.stack(
                [np.ones(len(black)), black, female, data["v_prev_full"], female * black], axis=1
            ),
            "sizes": sizes,
            "levels": {name: data[factor] - 1 for name, factor in factors.items()},
            "y": data["y"],
        },
    )


def bym2(data):
    """Traffic injuries in New York's census tracts, with independent and spatial effects."""
    n, edges = data["N"], np.stack([data["node1"], data["node2"]], axis=1) - 1

    def phi(sigma, rho, data):
        return pb.ICAR(edges, sigma * jnp.sqrt(rho / data["scaling_factor"]))

    def log_likelihood(beta0, theta, phi, data):
        log_rate = data["log_exposure"] + beta0 + theta + phi
        return pb.Poisson(log_rate=log_rate).log_prob(data["y"]).sum()

    return pb.Model(
        {
            "beta0": pb.Normal(0, 1),
            "sigma": pb.HalfNormal(1),
            "rho": pb.Beta(0.5, 0.5),
            "theta": lambda sigma, rho: pb.Normal(0, sigma * jnp.sqrt(1 - rho)).expand(n),
            "phi": phi,
        },
        log_likelihood,
        data={
            "edges": edges,
            "scaling_factor": data["scaling_factor"],
            "log_exposure": np.log(data["E"]),
            "y": data["y"],
        },
    )


def uk_drivers(data, bounded=True):
    """Road casualties: a level and a monthly season that both drift, and two regressors.

    ``sigma`` holds the scales of the season, the level and the noise. posteriordb keeps the level
    within three sds of the mean of ``y``, which cuts off most of the unbounded posterior. Both
    series have flat starts, so neither prior is a distribution that could be declared.
    """
    y, n = data["y"], data["n"]
    low, high = y.mean() + 3 * y.std(ddof=1) * np.array([-1, 1])

    def log_density(level, season, beta, sigma, data):
        yearly = jnp.convolve(season, jnp.ones(12), mode="valid")
        mean = level + season + data["X"] @ beta
        return {
            "sigma": pb.StudentT(4, 0, 1).log_prob(sigma).sum(),
            "season": pb.Normal(0, sigma[0]).log_prob(yearly).sum(),
            "level": pb.Normal(0, sigma[1]).log_prob(jnp.diff(level)).sum(),
            "y": pb.Normal(mean, sigma[2]).log_prob(data["y"]).sum(),
        }

    return pb.Model(
        {
            "sigma": pb.ordered(3, lower=0),
            "beta": pb.real(2),
            "level": pb.interval(low, high, shape=n) if bounded else pb.real(n),
            "season": pb.real(n),
        },
        log_density,
        data={"X": np.stack([data["x"], data["w"]], axis=1), "low": low, "high": high, "y": y},
    )


def accel_gp(data):
    """Motorcycle crashes: Hilbert-space Gaussian processes for the mean and for the log sd."""

    def weights(sd, length, frequencies):
        peak = sd * jnp.sqrt(jnp.sqrt(2 * jnp.pi) * length)
        return pb.Normal(0, peak * jnp.exp(-0.25 * (length * frequencies) ** 2))

    def log_likelihood(intercept, w, noise_intercept, noise_w, data):
        sigma = jnp.exp(noise_intercept + data["noise_basis"] @ noise_w)
        return pb.Normal(intercept + data["basis"] @ w, sigma).log_prob(data["y"]).sum()

    return pb.Model(
        {
            "intercept": pb.StudentT(3, -13, 36),
            "sd": pb.StudentT(3, 0, 36).truncate(lower=0),
            "length": pb.InverseGamma(1.124909, scale=0.0177),
            "w": lambda sd, length, data: weights(sd, length, data["frequencies"]),
            "noise_intercept": pb.StudentT(3, 0, 10),
            "noise_sd": pb.StudentT(3, 0, 36).truncate(lower=0),
            "noise_length": pb.InverseGamma(1.124909, scale=0.0177),
            "noise_w": lambda noise_sd, noise_length, data: weights(
                noise_sd, noise_length, data["noise_frequencies"]
            ),
        },
        log_likelihood,
        data={
            "basis": data["Xgp_1"],
            "frequencies": data["slambda_1"][:, 0],
            "noise_basis": data["Xgp_sigma_1"],
            "noise_frequencies": data["slambda_sigma_1"][:, 0],
            "y": data["Y"],
        },
    )


def lotka_volterra(data):
    """The Hudson's Bay Company's yearly pelts of hare and lynx."""

    def log_likelihood(theta, z_init, sigma, data):
        path = log_populations(z_init, theta, len(data["y"]) - 1)
        return pb.LogNormal(path, sigma).log_prob(data["y"]).sum()

    rates = pb.Normal(np.array([1, 0.05, 1, 0.05]), np.array([0.5, 0.05, 0.5, 0.05]))
    return pb.Model(
        {
            "theta": rates.truncate(lower=0),
            "z_init": pb.LogNormal(np.log(10), 1).expand(2),
            "sigma": pb.LogNormal(-1, 1).expand(2),
        },
        log_likelihood,
        data={"y": np.vstack([data["y_init"], data["y"]])},
    )


SLOW = {
    build.__name__: build
    for build in (
        funnel,
        banana,
        brownian,
        lorenz,
        sp500,
        item_response,
        cox,
        election,
        bym2,
        uk_drivers,
        accel_gp,
        lotka_volterra,
    )
}
# For pullback alone: these are not compared with peers.
VARIANTS = {"uk_drivers_unbounded": functools.partial(uk_drivers, bounded=False)}
