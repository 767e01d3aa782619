"""The held-out posteriors for NumPyro, reparameterised by hand."""

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import deterministic, factor, sample
from numpyro.infer import init_to_median

from benchmarks.peers.numpyro_models import non_centred, normal
from benchmarks.slow.held_out.curves import log_concentration

OPTIONS = {"dosing": {"init_strategy": init_to_median, "target_accept_prob": 0.9}}


def dosing(hours, y):
    """The data pin down each clearance, so that alone is centred."""
    mu = normal("mu", jnp.array([0.5, 1.0, 3.5]), 0.5, 3)
    tau, n = sample("tau", dist.HalfNormal(0.5).expand([3])), y.shape[1]
    own = [
        non_centred("absorption", mu[0], tau[0], n),
        normal("clearance", mu[1], tau[1], n),
        non_centred("volume", mu[2], tau[2], n),
    ]
    deterministic("own", jnp.stack(own, axis=1))
    sigma = sample("sigma", dist.HalfNormal(0.5))
    sample("y", dist.Normal(log_concentration(*own, hours, jnp), sigma), obs=y)


def survey(y):
    """The first trait is centred, and the second, which mostly follows from it, is not."""
    _, items, n = y.shape
    tau = sample("tau", dist.HalfNormal(1).expand([2]))
    cause = normal("cause", 0, tau[0], n)
    effect = non_centred("effect", normal("slope", 0, 1) * cause, tau[1], n)
    loading = sample("loading", dist.LogNormal(0, 0.5).expand([2, items - 1]))
    loadings = jnp.concatenate([jnp.ones((2, 1)), loading], axis=1)
    intercept = normal("intercept", 3, 2, 2, items)
    means = intercept[..., None] + loadings[..., None] * jnp.stack([cause, effect])[:, None]
    sigma = sample("sigma", dist.HalfNormal(2).expand([2, items]))
    sample("y", dist.Normal(means, sigma[..., None]), obs=y)


def cohort(age, first, second, y):
    """Each exposure is standardised given its first measurement."""
    beta, gamma = normal("beta", 0, 2.5, 3), normal("gamma", 0, 2.5, 2)
    tau, sigma = sample("tau", dist.HalfNormal(1)), sample("sigma", dist.HalfNormal(1))
    mean, total = gamma[0] + gamma[1] * age, jnp.sqrt(tau**2 + sigma**2)
    shrunk = mean + (tau / total) ** 2 * (first - mean)
    exposure = non_centred("exposure", shrunk, tau * sigma / total, len(y))
    factor("first", dist.Normal(mean, total).log_prob(first))
    factor("second", dist.Normal(exposure[: len(second)], sigma).log_prob(second))
    sample("y", dist.Bernoulli(logits=beta[0] + beta[1] * exposure + beta[2] * age), obs=y)
