"""The models for nutpie, in the same forms as NumPyro's. Call one inside a ``pm.Model``."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import Ordered


def non_centred(name, loc, scale, size):
    return pm.Deterministic(name, loc + scale * pm.Normal(f"{name}_z", shape=size))


def recurrence(first, rate, shocks):
    """``first``, then ``rate`` times the last value plus each shock."""
    rest = pytensor.scan(
        lambda shock, last, rate: rate * last + shock,
        sequences=[shocks],
        outputs_info=[first],
        non_sequences=[rate],
        return_updates=False,
    )
    return pt.concatenate([first[None], rest])


def eight_schools(J, y, sigma):
    theta = non_centred("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), J)
    pm.Normal("y", theta, sigma, observed=y)


def arK(lagged, y):
    beta = pm.Normal("beta", 0, 10, shape=lagged.shape[1])
    mean = pm.Normal("alpha", 0, 10) + pt.dot(lagged, beta)
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=y)


def kidiq(X, y):
    mean = pt.dot(X, pm.Flat("beta", shape=X.shape[1]))
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=y)


def diamonds(X, Y):
    intercept = pm.StudentT("Intercept", nu=3, mu=8, sigma=10)
    mean = intercept + pt.dot(X, pm.Normal("b", shape=X.shape[1]))
    pm.Normal("Y", mean, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=Y)


def garch(y, sigma1, **_):
    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Uniform("alpha1")
    beta1 = pm.Deterministic("beta1", (1 - alpha1) * pm.Uniform("share"))
    pm.Potential("jacobian", pt.log1p(-alpha1))
    first = pt.constant(sigma1**2, dtype="float64")
    variances = recurrence(first, beta1, alpha0 + alpha1 * (y[:-1] - mu) ** 2)
    pm.Normal("y", mu, pt.sqrt(variances), observed=y)


def gp_pois_regr(N, x, k, **_):
    rho, alpha = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2)
    cov = alpha**2 * pt.exp(-0.5 * ((x[:, None] - x) / rho) ** 2) + 1e-10 * np.eye(N)
    f = pm.Deterministic("f", pt.linalg.cholesky(cov) @ pm.Normal("f_tilde", shape=N))
    pm.Potential("k", k * f - pt.exp(f))


def low_dim_gauss_mix(y, **_):
    mu = pm.Normal("mu", 0, 2, shape=2, transform=Ordered(), initval=[-1, 1])
    sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
    first, second = (pm.logp(pm.Normal.dist(mu[i], sigma[i]), y) for i in range(2))
    pm.Potential("y", pt.logaddexp(pt.log(theta) + first, pt.log1p(-theta) + second))


def hmm_example(y, **_):
    rows = [pt.log(pm.Dirichlet(name, np.ones(2))) for name in ("theta1", "theta2")]
    mu = pm.Normal("mu", [3, 10], 1, transform=Ordered(positive=True))
    emissions = [-0.5 * (y - mu[i]) ** 2 for i in range(2)]

    # Scalar states, because numba would allocate an array at each step.
    def step(emit_a, emit_b, a, b, a_to_a, a_to_b, b_to_a, b_to_b):
        into_a, into_b = pt.logaddexp(a + a_to_a, b + b_to_a), pt.logaddexp(a + a_to_b, b + b_to_b)
        return into_a + emit_a, into_b + emit_b

    a, b = pytensor.scan(
        step,
        sequences=[each[1:] for each in emissions],
        outputs_info=[each[0] for each in emissions],
        non_sequences=[row[i] for row in rows for i in range(2)],
        return_updates=False,
    )
    pm.Potential("y", pt.logaddexp(a[-1], b[-1]))


def radon_all(J, county, log_uppm, floor, log_radon):
    alpha = non_centred("alpha", pm.Normal("mu_alpha", 0, 10), pm.HalfNormal("sigma_alpha"), J)
    beta = pm.Normal("beta", 0, 10, shape=2)
    mean = alpha[county] + beta[0] * log_uppm + beta[1] * floor
    pm.Normal("log_radon", mean, pm.HalfNormal("sigma_y"), observed=log_radon)


def irt_2pl(y, **_):
    items, people = y.shape
    sd = {name: pm.HalfCauchy(f"sigma_{name}", 2) for name in ("theta", "a", "b")}
    theta = non_centred("theta", 0, sd["theta"], people)
    a = pm.Deterministic("a", pt.exp(non_centred("log_a", 0, sd["a"], items)))
    b = pm.Normal("b", pm.Normal("mu_b", 0, 5), sd["b"], shape=items)
    pm.Bernoulli("y", logit_p=a[:, None] * (theta - b[:, None]), observed=y)


def logistic(X, y):
    pm.Bernoulli("y", logit_p=pt.dot(X, pm.Normal("beta", shape=X.shape[1])), observed=y)


def volatility(y):
    mu, phi = pm.Normal("mu", 0, 5), pm.Uniform("phi", -1, 1)
    shocks = pm.HalfNormal("sigma") * pm.Normal("z", shape=len(y))
    h = pm.Deterministic("h", mu + recurrence(shocks[0] / pt.sqrt(1 - phi**2), phi, shocks[1:]))
    pm.Potential("y", -0.5 * (h + y**2 * pt.exp(-h)))


def groups(y):
    theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), shape=y.shape[1])
    pm.Normal("y", theta, pm.HalfNormal("sigma", 2), observed=y)


# The held-out models follow.


def growth(time, y):
    mu, tau = pm.Normal("mu", 0, 10, shape=2), pm.HalfNormal("tau", 2, shape=2)
    rho, z = pm.Uniform("rho", -1, 1), pm.Normal("z", shape=(2, y.shape[1]))
    intercept = mu[0] + tau[0] * z[0]
    slope = mu[1] + tau[1] * (rho * z[0] + pt.sqrt(1 - rho**2) * z[1])
    pm.Deterministic("lines", pt.stack([intercept, slope], axis=1))
    pm.Normal("y", intercept + slope * time, pm.HalfNormal("sigma", 2), observed=y)


def claims(J, X, region, log_exposure, y):
    effect = non_centred("effect", 0, pm.HalfNormal("tau"), J)
    linear = pm.Normal("alpha", 0, 5) + pt.dot(X, pm.Normal("beta", shape=X.shape[1]))
    mean = pt.exp(log_exposure + linear + effect[region])
    pm.NegativeBinomial("y", mu=mean, alpha=pm.Gamma("phi", 2, 0.1), observed=y)


def survival(X, log_time, died):
    shape = pm.LogNormal("shape", 0, 1)
    log_scale = pm.Normal("alpha", 0, 5) + pt.dot(X, pm.Normal("beta", shape=X.shape[1]))
    log_cumulative = shape * (log_time - log_scale)
    pm.Potential("times", died * (pt.log(shape) + log_cumulative) - pt.exp(log_cumulative))
