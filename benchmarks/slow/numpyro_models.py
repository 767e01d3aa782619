"""The slow posteriors for NumPyro, reparameterised by hand. The arguments are pullback's data.

Each likelihood is computed as in pullback's model, so that it is the samplers that are compared.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import deterministic, factor, sample
from numpyro.distributions import constraints
from numpyro.infer import init_to_median, init_to_value

from benchmarks.peers.numpyro_models import flat, non_centred, normal
from benchmarks.slow.dynamics import LORENZ_STEP, ROUGH_RATES, lorenz_step
from benchmarks.slow.solver import log_populations
from benchmarks.slow.waves import cosines

# Arguments of NUTS, where its defaults diverge, start badly or miss strong correlations.
OPTIONS = {
    "brownian": {"target_accept_prob": 0.95},
    "lorenz": {"target_accept_prob": 0.95, "dense_mass": True, "init_strategy": init_to_median},
    "election": {"target_accept_prob": 0.95},
    "uk_drivers": {
        "target_accept_prob": 0.95,
        "init_strategy": init_to_value(values={"sigma": np.array([0.005, 0.01, 0.1])}),
    },
    "accel_gp": {"target_accept_prob": 0.95, "init_strategy": init_to_median},
    "lotka_volterra": {
        "dense_mass": True,
        "init_strategy": init_to_value(
            values={"theta": np.array(ROUGH_RATES), "z_init": np.array([30.0, 4.0])}
        ),
    },
}


def funnel():
    non_centred("x", 0, jnp.exp(normal("v", 0, 3) / 2), 9)


def banana():
    z = normal("z", 0, 1, 2)
    deterministic("x", jnp.stack([10 * z[0], z[1] + 3 * (z[0] ** 2 - 1)]))


def brownian(n, seen, y):
    steps = sample("innovation", dist.LogNormal(0, 2)) * normal("z", 0, 1, n)
    x = deterministic("x", jnp.cumsum(steps))
    sample("y", dist.Normal(x[seen], sample("noise", dist.LogNormal(0, 2))), obs=y)


def lorenz(n, seen, y):
    def step(state, shock):
        state = jnp.stack(lorenz_step(*state)) + shock
        return state, state

    innovation, start = sample("innovation", dist.LogNormal(-1, 1)), normal("start", 0, 1, 3)
    _, path = jax.lax.scan(step, start, LORENZ_STEP**0.5 * innovation * normal("z", 0, 1, n - 1, 3))
    x = deterministic("x", jnp.concatenate([start[None], path]))
    sample("y", dist.Normal(x[seen, 0], sample("noise", dist.LogNormal(-1, 1))), obs=y)


def sp500(y):
    rho = 2 * sample("p", dist.Beta(20, 1.5)) - 1
    shocks = sample("sigma", dist.HalfCauchy(2)) * normal("z", 0, 1, len(y))
    first = shocks[0] / jnp.sqrt(1 - rho**2)
    _, rest = jax.lax.scan(lambda last, shock: (rho * last + shock,) * 2, first, shocks[1:])
    h = deterministic("h", sample("mu", dist.Cauchy(0, 5)) + jnp.concatenate([first[None], rest]))
    factor("y", -0.5 * (h + y**2 * jnp.exp(-h)))


def item_response(student, question, y):
    """Skills are centred, and measured from the mean difficulty, which the data cannot see."""
    questions = question.max() + 1
    shift = normal("shift", 0, questions**-0.5)
    relative = sample("relative", dist.ZeroSumNormal(1, (questions,)))
    mean_skill = normal("mean_skill", 0.75 - shift, 1)
    skill = normal("skill", mean_skill, 1, student.max() + 1)
    deterministic("mean", mean_skill + shift)
    deterministic("ability", skill - mean_skill)
    deterministic("difficulty", relative + shift)
    sample("y", dist.Bernoulli(logits=skill[student] - relative[question]), obs=y)


def cox(distance, mean, log_extent, y):
    """Centred, since the counts are near a hundred."""
    amplitude = sample("amplitude", dist.LogNormal(-1, 0.5))
    r = 3**0.5 * distance / (sample("length", dist.LogNormal(-1, 1)) + 0.001)
    cov = (amplitude + 0.001) ** 2 * (1 + r) * jnp.exp(-r) + 1e-6 * jnp.eye(len(y))
    log_rate = sample("f", dist.MultivariateNormal(mean, cov)) + log_extent
    factor("y", y * log_rate - jnp.exp(log_rate))


def election(X, sizes, levels, y):
    """The mean logit stands in for the intercept, which removes its ridge with every batch."""
    effects = {
        name: non_centred(name, 0, sample(f"sigma_{name}", dist.Uniform(0, 100)), size)
        for name, size in sizes.items()
    }
    slopes = normal("slopes", 0, 100, 4)
    rest = X[:, 1:] @ slopes + sum(effects[name][levels[name]] for name in sizes)
    intercept = flat("mean_logit", constraints.real) - rest.mean()
    factor("intercept", dist.Normal(0, 100).log_prob(intercept))
    deterministic("beta", jnp.concatenate([intercept[None], slopes]))
    sample("y", dist.Bernoulli(logits=intercept + rest), obs=y)


def bym2(edges, scaling_factor, log_exposure, y):
    sigma, rho = sample("sigma", dist.HalfNormal(1)), sample("rho", dist.Beta(0.5, 0.5))
    theta = non_centred("theta", 0, sigma * jnp.sqrt(1 - rho), len(y))
    field = flat("field", constraints.zero_sum(1), (len(y),))
    factor("icar", -0.5 * (field[edges[:, 0]] - field[edges[:, 1]]) ** 2)
    phi = deterministic("phi", sigma * jnp.sqrt(rho / scaling_factor) * field)
    log_rate = log_exposure + normal("beta0", 0, 1) + theta + phi
    factor("y", y * log_rate - jnp.exp(log_rate))


def uk_drivers(X, low, high, y):
    """The season is non-centred, and so are the level's short waves. Its long ones are centred.

    The level is placed by its clearance over the lower bound. The mean of the fit stands in for
    the first coefficient, which removes its ridge with the level.
    """
    n, sigma = len(y), flat("sigma", constraints.positive_ordered_vector, (3,))
    factor("prior", dist.StudentT(4, 0, 1).log_prob(sigma))
    basis, precisions = cosines(n)
    widening = jnp.sqrt(1 + (sigma[1] / sigma[2]) ** 2 / precisions)
    waves = flat("waves", constraints.real, (n - 1,)) / widening
    factor("walk", -0.5 * waves**2 - jnp.log(widening))
    walk = basis @ (sigma[1] * waves / np.sqrt(precisions))
    room = high - low - (walk.max() - walk.min())
    factor("room", jnp.log(room))
    clearance = room * sample("clearance", dist.Uniform(0, 1))
    level = deterministic("level", low + clearance + walk - walk.min())

    # A month differs from that of a year before by the change in the sum of twelve months.
    first = flat("first", constraints.real, (11,))
    sums = sigma[0] * normal("season_z", 0, 1, n - 11)
    changes = jnp.concatenate([first, sums[:1] - first.sum(), jnp.diff(sums)])
    season = deterministic("season", jnp.cumsum(changes.reshape(-1, 12), axis=0).ravel())

    law = flat("law", constraints.real)
    rest = level + season + law * X[:, 1]
    petrol = (y.mean() + flat("offset", constraints.real) - rest.mean()) / X[:, 0].mean()
    deterministic("beta", jnp.stack([petrol, law]))
    sample("y", dist.Normal(rest + petrol * X[:, 0], sigma[2]), obs=y)


def accel_gp(basis, frequencies, noise_basis, noise_frequencies, y):
    def weights(prefix, frequencies):
        sd = flat(f"{prefix}sd", constraints.positive)
        factor(f"{prefix}prior", dist.StudentT(3, 0, 36).log_prob(sd))
        length = sample(f"{prefix}length", dist.InverseGamma(1.124909, 0.0177))
        peak = sd * jnp.sqrt(jnp.sqrt(2 * jnp.pi) * length)
        scales = peak * jnp.exp(-0.25 * (length * frequencies) ** 2)
        return non_centred(f"{prefix}w", 0, scales, len(frequencies))

    mean = sample("intercept", dist.StudentT(3, -13, 36)) + basis @ weights("", frequencies)
    log_sd = sample("noise_intercept", dist.StudentT(3, 0, 10))
    log_sd += noise_basis @ weights("noise_", noise_frequencies)
    sample("y", dist.Normal(mean, jnp.exp(log_sd)), obs=y)


def lotka_volterra(y):
    rates = jnp.array([1, 0.05, 1, 0.05]), jnp.array([0.5, 0.05, 0.5, 0.05])
    theta = sample("theta", dist.TruncatedNormal(*rates, low=0))
    z_init = sample("z_init", dist.LogNormal(jnp.log(10), 1).expand([2]))
    sigma = sample("sigma", dist.LogNormal(-1, 1).expand([2]))
    sample("y", dist.LogNormal(log_populations(z_init, theta, len(y) - 1), sigma), obs=y)
