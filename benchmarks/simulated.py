"""Three large models on simulated data. Each name maps to its data and its model."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import signal, special

import pullback as pb


def logistic_data(rows=100_000, columns=100):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    beta = rng.normal(size=columns) / np.sqrt(columns)
    return {"X": X, "y": rng.binomial(1, special.expit(X @ beta))}


def logistic(data):
    return pb.Model(
        {"beta": pb.Normal(0, 1).expand(data["X"].shape[1])},
        lambda beta, data: pb.Bernoulli(logits=data["X"] @ beta).log_prob(data["y"]).sum(),
        data=data,
    )


def volatility_data(days=3000):
    rng = np.random.default_rng(2)
    h = -1 + signal.lfilter([0.25], [1, -0.95], rng.normal(size=days))
    return {"y": rng.normal(size=days) * np.exp(h / 2)}


def volatility(data):
    """Stochastic volatility. The log variance is a stationary AR(1) series, non-centred."""

    def log_variance(mu, phi, sigma, z):
        shocks = (sigma * z).at[0].divide(jnp.sqrt(1 - phi**2))
        _, path = jax.lax.scan(lambda last, shock: 2 * (phi * last + shock,), 0.0, shocks)
        return {"h": mu + path}

    def log_likelihood(mu, phi, sigma, z, data):
        h = log_variance(mu, phi, sigma, z)["h"]
        return -0.5 * jnp.sum(h + data["y"] ** 2 * jnp.exp(-h))

    return pb.Model(
        {
            "mu": pb.Normal(0, 5),
            "phi": pb.Uniform(-1, 1),
            "sigma": pb.HalfNormal(1),
            "z": pb.Normal(0, 1).expand(len(data["y"])),
        },
        log_likelihood,
        derived=log_variance,
        data=data,
    )


def groups_data(groups=20_000, size=5):
    rng = np.random.default_rng(3)
    return {"y": rng.normal(1, 0.7, groups) + rng.normal(size=(size, groups))}


def groups(data):
    count = data["y"].shape[1]
    return pb.Model(
        {
            "mu": pb.Normal(0, 5),
            "tau": pb.HalfNormal(2),
            "sigma": pb.HalfNormal(2),
            "theta": lambda mu, tau: pb.Normal(mu, tau).expand(count),
        },
        lambda theta, sigma, data: pb.Normal(theta, sigma).log_prob(data["y"]).sum(),
        data=data,
    )


SIMULATED = {
    "logistic": (logistic_data, logistic),
    "volatility": (volatility_data, volatility),
    "groups": (groups_data, groups),
}
