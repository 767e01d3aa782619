"""The models for NumPyro and ChEES. The arguments are the data of pullback's models.

Normal hierarchies are non-centred, except where the data pin each effect down.
"""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import deterministic, factor, sample
from numpyro.distributions import constraints


def flat(name, support, shape=()):
    return sample(name, dist.ImproperUniform(support, (), shape))


def normal(name, loc, scale, *shape):
    return sample(name, dist.Normal(loc, scale).expand(shape))


def non_centred(name, loc, scale, size):
    return deterministic(name, loc + scale * normal(f"{name}_z", 0, 1, size))


def eight_schools(J, y, sigma):
    theta = non_centred("theta", normal("mu", 0, 5), sample("tau", dist.HalfCauchy(5)), J)
    sample("y", dist.Normal(theta, sigma), obs=y)


def arK(lagged, y):
    mean = normal("alpha", 0, 10) + lagged @ normal("beta", 0, 10, lagged.shape[1])
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))), obs=y)


def kidiq(X, y):
    beta = flat("beta", constraints.real_vector, (X.shape[1],))
    sample("y", dist.Normal(X @ beta, sample("sigma", dist.HalfCauchy(2.5))), obs=y)


def diamonds(X, Y):
    mean = sample("Intercept", dist.StudentT(3, 8, 10)) + X @ normal("b", 0, 1, X.shape[1])
    sigma = sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    sample("Y", dist.Normal(mean, sigma), obs=Y)


def garch(y, sigma1, **_):
    mu, alpha0 = flat("mu", constraints.real), flat("alpha0", constraints.positive)
    alpha1 = flat("alpha1", constraints.unit_interval)
    beta1 = deterministic("beta1", (1 - alpha1) * flat("share", constraints.unit_interval))
    factor("jacobian", jnp.log1p(-alpha1))
    shocks = alpha0 + alpha1 * (y - mu) ** 2
    _, variances = jax.lax.scan(lambda last, shock: (shock + beta1 * last, last), sigma1**2, shocks)
    sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=y)


def gp_pois_regr(N, x, k, **_):
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    cov = alpha**2 * jnp.exp(-0.5 * ((x[:, None] - x) / rho) ** 2) + 1e-10 * jnp.eye(N)
    f = deterministic("f", jnp.linalg.cholesky(cov) @ normal("f_tilde", 0, 1, N))
    factor("k", k * f - jnp.exp(f))


def low_dim_gauss_mix(y, **_):
    mu = flat("mu", constraints.ordered_vector, (2,))
    factor("prior", dist.Normal(0, 2).log_prob(mu))
    sigma, theta = sample("sigma", dist.HalfNormal(2).expand([2])), sample("theta", dist.Beta(5, 5))
    first, second = (dist.Normal(mu[i], sigma[i]).log_prob(y) for i in range(2))
    factor("y", jnp.logaddexp(jnp.log(theta) + first, jnp.log1p(-theta) + second))


def hmm_example(y, **_):
    rows = [flat(name, constraints.simplex, (2,)) for name in ("theta1", "theta2")]
    mu = flat("mu", constraints.positive_ordered_vector, (2,))
    factor("prior", dist.Normal(jnp.array([3, 10]), 1).log_prob(mu))
    moves, emissions = jnp.log(jnp.stack(rows)), dist.Normal(mu, 1).log_prob(y[:, None])

    def step(forward, emission):
        return jnp.logaddexp(forward[0] + moves[0], forward[1] + moves[1]) + emission, None

    factor("y", jnp.logaddexp(*jax.lax.scan(step, emissions[0], emissions[1:])[0]))


def radon_all(J, county, log_uppm, floor, log_radon):
    spread = sample("sigma_alpha", dist.HalfNormal(1))
    alpha = non_centred("alpha", normal("mu_alpha", 0, 10), spread, J)
    beta = normal("beta", 0, 10, 2)
    mean = alpha[county] + beta[0] * log_uppm + beta[1] * floor
    sample("log_radon", dist.Normal(mean, sample("sigma_y", dist.HalfNormal(1))), obs=log_radon)


def irt_2pl(y, **_):
    items, people = y.shape
    sd = {name: sample(f"sigma_{name}", dist.HalfCauchy(2)) for name in ("theta", "a", "b")}
    theta = non_centred("theta", 0, sd["theta"], people)
    a = deterministic("a", jnp.exp(non_centred("log_a", 0, sd["a"], items)))
    b = normal("b", normal("mu_b", 0, 5), sd["b"], items)
    sample("y", dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])), obs=y)


def logistic(X, y):
    sample("y", dist.Bernoulli(logits=X @ normal("beta", 0, 1, X.shape[1])), obs=y)


def volatility(y):
    mu, phi = normal("mu", 0, 5), sample("phi", dist.Uniform(-1, 1))
    shocks = sample("sigma", dist.HalfNormal(1)) * normal("z", 0, 1, len(y))
    shocks = shocks.at[0].divide(jnp.sqrt(1 - phi**2))
    _, path = jax.lax.scan(lambda last, shock: (phi * last + shock,) * 2, 0.0, shocks)
    h = deterministic("h", mu + path)
    factor("y", -0.5 * (h + y**2 * jnp.exp(-h)))


def groups(y):
    theta = normal("theta", normal("mu", 0, 5), sample("tau", dist.HalfNormal(2)), y.shape[1])
    sample("y", dist.Normal(theta, sample("sigma", dist.HalfNormal(2))), obs=y)


# The held-out models follow.


def growth(time, y):
    mu, tau = normal("mu", 0, 10, 2), sample("tau", dist.HalfNormal(2).expand([2]))
    rho, z = sample("rho", dist.Uniform(-1, 1)), normal("z", 0, 1, 2, y.shape[1])
    intercept = mu[0] + tau[0] * z[0]
    slope = mu[1] + tau[1] * (rho * z[0] + jnp.sqrt(1 - rho**2) * z[1])
    deterministic("lines", jnp.stack([intercept, slope], axis=1))
    sample("y", dist.Normal(intercept + slope * time, sample("sigma", dist.HalfNormal(2))), obs=y)


def claims(J, X, region, log_exposure, y):
    effect = non_centred("effect", 0, sample("tau", dist.HalfNormal(1)), J)
    linear = normal("alpha", 0, 5) + X @ normal("beta", 0, 1, X.shape[1])
    mean = jnp.exp(log_exposure + linear + effect[region])
    sample("y", dist.NegativeBinomial2(mean, sample("phi", dist.Gamma(2, 0.1))), obs=y)


def survival(X, log_time, died):
    shape = sample("shape", dist.LogNormal(0, 1))
    log_scale = normal("alpha", 0, 5) + X @ normal("beta", 0, 1, X.shape[1])
    log_cumulative = shape * (log_time - log_scale)
    factor("times", died * (jnp.log(shape) + log_cumulative) - jnp.exp(log_cumulative))
