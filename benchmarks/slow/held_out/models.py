"""The held-out posteriors, centred, as they read on paper. Each name maps to data and model."""

import jax.numpy as jnp
import numpy as np

import pullback as pb
from benchmarks.slow.held_out.curves import log_concentration


def dosing_data(patients=120):
    rng = np.random.default_rng(11)
    hours = np.array([[0.5], [2], [6], [14]]) * rng.uniform(0.7, 1.3, (4, patients))
    own = rng.normal([[0.4], [1.0], [3.4]], [[0.3], [0.3], [0.1]], (3, patients))
    return {"hours": hours, "y": rng.normal(log_concentration(*own, hours, np), 0.2)}


def dosing(data):
    """Population pharmacokinetics: each patient has an absorption, a clearance and a volume."""
    patients = data["y"].shape[1]

    def log_likelihood(own, sigma, data):
        expected = log_concentration(*own.T, data["hours"], jnp)
        return pb.Normal(expected, sigma).log_prob(data["y"]).sum()

    return pb.Model(
        {
            "mu": pb.Normal(np.array([0.5, 1.0, 3.5]), 0.5),
            "tau": pb.HalfNormal(0.5).expand(3),
            "sigma": pb.HalfNormal(0.5),
            "own": lambda mu, tau: pb.Normal(mu, tau).expand((patients, 3)),
        },
        log_likelihood,
        data=data,
    )


def survey_data(respondents=400, items=4):
    rng = np.random.default_rng(12)
    cause = rng.normal(0, 0.9, respondents)
    scores = np.stack([cause, rng.normal(0.7 * cause, 0.35)])
    loadings = np.c_[np.ones(2), rng.uniform(0.6, 1.4, (2, items - 1))]
    means = rng.normal(3, 0.5, (2, items, 1)) + loadings[..., None] * scores[:, None]
    return {"y": rng.normal(means, rng.uniform(0.6, 1.1, (2, items, 1)))}


def survey(data):
    """A structural equation: one latent trait acts on another, and each has its own items."""
    _, items, respondents = data["y"].shape

    def log_likelihood(intercept, loading, sigma, cause, effect, data):
        loadings = jnp.concatenate([jnp.ones((2, 1)), loading], axis=1)
        means = intercept[..., None] + loadings[..., None] * jnp.stack([cause, effect])[:, None]
        return pb.Normal(means, sigma[..., None]).log_prob(data["y"]).sum()

    return pb.Model(
        {
            "intercept": pb.Normal(3, 2).expand((2, items)),
            "loading": pb.LogNormal(0, 0.5).expand((2, items - 1)),
            "sigma": pb.HalfNormal(2).expand((2, items)),
            "slope": pb.Normal(0, 1),
            "tau": pb.HalfNormal(1).expand(2),
            "cause": lambda tau: pb.Normal(0, tau[0]).expand(respondents),
            "effect": lambda slope, cause, tau: pb.Normal(slope * cause, tau[1]),
        },
        log_likelihood,
        data=data,
    )


def cohort_data(people=1500, repeated=60):
    rng = np.random.default_rng(13)
    age = rng.normal(size=people)
    exposure = rng.normal(1 + 0.3 * age, 0.8)
    risk = 1 / (1 + np.exp(2 - 0.9 * exposure - 0.4 * age))
    return {
        "age": age,
        "first": rng.normal(exposure, 0.7),
        "second": rng.normal(exposure[:repeated], 0.7),
        "y": rng.binomial(1, risk),
    }


def cohort(data):
    """Errors in variables: a noisy exposure, measured twice for the first few people."""

    def log_likelihood(beta, sigma, exposure, data):
        logits = beta[0] + beta[1] * exposure + beta[2] * data["age"]
        repeated = exposure[: len(data["second"])]
        return {
            "first": pb.Normal(exposure, sigma).log_prob(data["first"]).sum(),
            "second": pb.Normal(repeated, sigma).log_prob(data["second"]).sum(),
            "y": pb.Bernoulli(logits=logits).log_prob(data["y"]).sum(),
        }

    return pb.Model(
        {
            "beta": pb.Normal(0, 2.5).expand(3),
            "gamma": pb.Normal(0, 2.5).expand(2),
            "tau": pb.HalfNormal(1),
            "sigma": pb.HalfNormal(1),
            "exposure": lambda gamma, tau, data: pb.Normal(gamma[0] + gamma[1] * data["age"], tau),
        },
        log_likelihood,
        data=data,
    )


SLOW_HELD_OUT = {
    "dosing": (dosing_data, dosing),
    "survey": (survey_data, survey),
    "cohort": (cohort_data, cohort),
}
