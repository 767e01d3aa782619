"""Three applied models on simulated data, kept out of tuning. Each name maps to data and model."""

import jax.numpy as jnp
import numpy as np

import pullback as pb


def growth_data(subjects=60, visits=4):
    rng = np.random.default_rng(4)
    lines = rng.multivariate_normal([10, 1.5], [[1, 0.2], [0.2, 0.25]], subjects)
    time = rng.uniform(-1.5, 1.5, (visits, subjects))
    return {"time": time, "y": rng.normal(lines[:, 0] + lines[:, 1] * time, 1.5)}


def growth(data):
    """A longitudinal study: each subject has an intercept and a slope, which are correlated."""
    subjects = data["y"].shape[1]

    def lines(mu, tau, rho):
        cov = jnp.outer(tau, tau) * jnp.array([[1, rho], [rho, 1]])
        return pb.MultivariateNormal(mu, cov=cov).expand(subjects)

    def log_likelihood(lines, sigma, data):
        mean = lines[:, 0] + lines[:, 1] * data["time"]
        return pb.Normal(mean, sigma).log_prob(data["y"]).sum()

    return pb.Model(
        {
            "mu": pb.Normal(0, 10).expand(2),
            "tau": pb.HalfNormal(2).expand(2),
            "rho": pb.Uniform(-1, 1),
            "sigma": pb.HalfNormal(2),
            "lines": lines,
        },
        log_likelihood,
        data=data,
    )


def claims_data(policies=400, regions=30, columns=4):
    rng = np.random.default_rng(5)
    X, region = rng.normal(size=(policies, columns)), rng.integers(regions, size=policies)
    log_exposure = rng.normal(0, 0.5, policies)
    effects = X @ rng.normal(0, 0.3, columns) + rng.normal(0, 0.3, regions)[region]
    y = rng.negative_binomial(2, 2 / (2 + np.exp(0.5 + log_exposure + effects)))
    return {"J": regions, "X": X, "region": region, "log_exposure": log_exposure, "y": y}


def claims(data):
    """Overdispersed counts, with an exposure and an effect for each region."""

    def log_likelihood(alpha, beta, effect, phi, data):
        log_mean = data["log_exposure"] + alpha + data["X"] @ beta + effect[data["region"]]
        counts = pb.NegativeBinomial(mean=jnp.exp(log_mean), concentration=phi)
        return counts.log_prob(data["y"]).sum()

    return pb.Model(
        {
            "alpha": pb.Normal(0, 5),
            "beta": pb.Normal(0, 1).expand(data["X"].shape[1]),
            "tau": pb.HalfNormal(1),
            "phi": pb.Gamma(2, rate=0.1),
            "effect": lambda tau, data: pb.Normal(0, tau).expand(data["J"]),
        },
        log_likelihood,
        data=data,
    )


def survival_data(patients=600):
    rng = np.random.default_rng(6)
    age = rng.normal(size=patients)
    stage = rng.normal(0.5 * age, 1)
    treated, female = rng.binomial(1, 0.5, (2, patients))
    X = np.stack([age, stage, treated, female, treated * stage], axis=1)
    death = np.exp(3 + X @ [-0.3, -0.4, 0.5, 0.1, 0.1]) * rng.weibull(1.4, patients)
    last_seen = rng.uniform(6, 60, patients)
    return {
        "X": X,
        "log_time": np.log(np.minimum(death, last_seen)),
        "died": 1.0 * (death < last_seen),
    }


def survival(data):
    """Weibull regression of survival times, some of which are censored."""

    def log_likelihood(alpha, beta, shape, data):
        log_cumulative = shape * (data["log_time"] - alpha - data["X"] @ beta)
        log_hazard = jnp.log(shape) + log_cumulative - data["log_time"]
        return jnp.sum(data["died"] * log_hazard - jnp.exp(log_cumulative))

    return pb.Model(
        {
            "alpha": pb.Normal(0, 5),
            "beta": pb.Normal(0, 1).expand(data["X"].shape[1]),
            "shape": pb.LogNormal(0, 1),
        },
        log_likelihood,
        data=data,
    )


HELD_OUT = {
    "growth": (growth_data, growth),
    "claims": (claims_data, claims),
    "survival": (survival_data, survival),
}
