"""The held-out posteriors for nutpie, in the same forms as NumPyro's."""

import pymc as pm
import pytensor.tensor as pt

from benchmarks.peers.pymc_models import non_centred
from benchmarks.slow.held_out.curves import log_concentration

OPTIONS = {"dosing": {"target_accept": 0.9}}


def dosing(hours, y):
    mu = pm.Normal("mu", [0.5, 1.0, 3.5], 0.5)
    tau, n = pm.HalfNormal("tau", 0.5, shape=3), y.shape[1]
    own = [
        non_centred("absorption", mu[0], tau[0], n),
        pm.Normal("clearance", mu[1], tau[1], shape=n),
        non_centred("volume", mu[2], tau[2], n),
    ]
    pm.Deterministic("own", pt.stack(own, axis=1))
    pm.Normal("y", log_concentration(*own, hours, pt), pm.HalfNormal("sigma", 0.5), observed=y)


def survey(y):
    _, items, n = y.shape
    tau = pm.HalfNormal("tau", shape=2)
    cause = pm.Normal("cause", 0, tau[0], shape=n)
    effect = non_centred("effect", pm.Normal("slope") * cause, tau[1], n)
    loading = pm.LogNormal("loading", 0, 0.5, shape=(2, items - 1))
    loadings = pt.concatenate([pt.ones((2, 1)), loading], axis=1)
    intercept = pm.Normal("intercept", 3, 2, shape=(2, items))
    means = intercept[..., None] + loadings[..., None] * pt.stack([cause, effect])[:, None]
    pm.Normal("y", means, pm.HalfNormal("sigma", 2, shape=(2, items))[..., None], observed=y)


def cohort(age, first, second, y):
    beta, gamma = pm.Normal("beta", 0, 2.5, shape=3), pm.Normal("gamma", 0, 2.5, shape=2)
    tau, sigma = pm.HalfNormal("tau"), pm.HalfNormal("sigma")
    mean, total = gamma[0] + gamma[1] * age, pt.sqrt(tau**2 + sigma**2)
    shrunk = mean + (tau / total) ** 2 * (first - mean)
    exposure = non_centred("exposure", shrunk, tau * sigma / total, len(y))
    pm.Normal("first", mean, total, observed=first)
    pm.Normal("second", exposure[: len(second)], sigma, observed=second)
    pm.Bernoulli("y", logit_p=beta[0] + beta[1] * exposure + beta[2] * age, observed=y)
