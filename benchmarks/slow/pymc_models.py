"""The slow posteriors for nutpie, in the same forms as NumPyro's. Call one in a ``pm.Model``."""

import math

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import Ordered, ZeroSumTransform

from benchmarks.peers.pymc_models import non_centred
from benchmarks.slow.dynamics import (
    LORENZ_STEP,
    ROUGH_RATES,
    STEPS_A_YEAR,
    lorenz_step,
    predation_step,
)
from benchmarks.slow.waves import cosines

# Arguments of `nutpie.sample`, where its defaults diverge.
OPTIONS = {
    name: {"target_accept": 0.95}
    for name in ("brownian", "lorenz", "election", "uk_drivers", "accel_gp")
}
# Models whose chains, if their starts are jittered, get caught in minor modes.
FIXED_STARTS = {"lotka_volterra"}


def funnel():
    non_centred("x", 0, pt.exp(pm.Normal("v", 0, 3) / 2), 9)


def banana():
    z = pm.Normal("z", shape=2)
    pm.Deterministic("x", pt.stack([10 * z[0], z[1] + 3 * (z[0] ** 2 - 1)]))


def brownian(n, seen, y):
    steps = pm.LogNormal("innovation", 0, 2) * pm.Normal("z", shape=n)
    x = pm.Deterministic("x", pt.cumsum(steps))
    pm.Normal("y", x[seen], pm.LogNormal("noise", 0, 2), observed=y)


def lorenz(n, seen, y):
    innovation, start = pm.LogNormal("innovation", -1, 1), pm.Normal("start", shape=3)
    shocks = LORENZ_STEP**0.5 * innovation * pm.Normal("z", shape=(n - 1, 3))
    path = pytensor.scan(
        lambda da, db, dc, a, b, c: [
            x + shock for x, shock in zip(lorenz_step(a, b, c), (da, db, dc), strict=True)
        ],
        sequences=[shocks[:, i] for i in range(3)],
        outputs_info=[start[i] for i in range(3)],
        return_updates=False,
    )
    x = pm.Deterministic("x", pt.concatenate([start[None], pt.stack(path, axis=1)]))
    pm.Normal("y", x[seen, 0], pm.LogNormal("noise", -1, 1), observed=y)


def _autoregression(rho, shocks, n):
    """In blocks, by two matrix products. PyTensor's scan takes over ten times as long."""
    size = math.ceil(n**0.5)
    index = np.arange(size)
    lags = np.maximum(index - index[:, None], 0)
    blocks = pt.concatenate([shocks, np.zeros(size**2 - n)]).reshape((size, size))
    within = pt.dot(blocks, (rho**index)[lags] * np.tri(size).T)
    carried = pt.dot(within[:, -1], (rho ** (size * index))[np.maximum(lags - 1, 0)] * (lags > 0))
    return (within + pt.outer(carried, rho ** (index + 1))).ravel()[:n]


def sp500(y):
    rho = 2 * pm.Beta("p", 20, 1.5) - 1
    shocks = pm.HalfCauchy("sigma", 2) * pm.Normal("z", shape=len(y))
    path = _autoregression(rho, shocks[0].set(shocks[0] / pt.sqrt(1 - rho**2)), len(y))
    h = pm.Deterministic("h", pm.Cauchy("mu", 0, 5) + path)
    pm.Potential("y", -0.5 * (h + y**2 * pt.exp(-h)))


def item_response(student, question, y):
    questions = int(question.max()) + 1
    shift = pm.Normal("shift", 0, questions**-0.5)
    relative = pm.ZeroSumNormal("relative", shape=questions)
    mean_skill = pm.Normal("mean_skill", 0.75 - shift, 1)
    skill = pm.Normal("skill", mean_skill, 1, shape=int(student.max()) + 1)
    pm.Deterministic("mean", mean_skill + shift)
    pm.Deterministic("ability", skill - mean_skill)
    pm.Deterministic("difficulty", relative + shift)
    logits = skill[student] - relative[question]
    pm.Potential("y", -pt.softplus((1.0 - 2 * y) * logits))


def cox(distance, mean, log_extent, y):
    amplitude = pm.LogNormal("amplitude", -1, 0.5)
    r = 3**0.5 * distance / (pm.LogNormal("length", -1, 1) + 0.001)
    cov = (amplitude + 0.001) ** 2 * (1 + r) * pt.exp(-r) + 1e-6 * np.eye(len(y))
    log_rate = pm.MvNormal("f", mean, cov=cov) + log_extent
    pm.Potential("y", y * log_rate - pt.exp(log_rate))


def election(X, sizes, levels, y):
    effects = {
        name: non_centred(name, 0, pm.Uniform(f"sigma_{name}", 0, 100, initval=1), size)
        for name, size in sizes.items()
    }
    slopes = pm.Normal("slopes", 0, 100, shape=4)
    rest = pt.dot(X[:, 1:].copy(), slopes) + sum(effects[name][levels[name]] for name in sizes)
    intercept = pm.Flat("mean_logit") - rest.mean()
    pm.Potential("intercept", -0.5 * (intercept / 100) ** 2)
    pm.Deterministic("beta", pt.concatenate([intercept[None], slopes]))
    pm.Potential("y", -pt.softplus((1.0 - 2 * y) * (intercept + rest)))


def bym2(edges, scaling_factor, log_exposure, y):
    sigma, rho = pm.HalfNormal("sigma"), pm.Beta("rho", 0.5, 0.5)
    theta = non_centred("theta", 0, sigma * pt.sqrt(1 - rho), len(y))
    field = pm.Flat("field", shape=len(y), default_transform=ZeroSumTransform([-1]))
    pm.Potential("icar", -0.5 * (field[edges[:, 0]] - field[edges[:, 1]]) ** 2)
    phi = pm.Deterministic("phi", sigma * pt.sqrt(rho / scaling_factor) * field)
    log_rate = log_exposure + pm.Normal("beta0") + theta + phi
    pm.Potential("y", y * log_rate - pt.exp(log_rate))


def uk_drivers(X, low, high, y):
    n, increasing = len(y), Ordered(positive=True)
    sigma = pm.HalfStudentT(
        "sigma", nu=4, sigma=1, shape=3, default_transform=increasing, initval=[0.005, 0.01, 0.1]
    )
    basis, precisions = cosines(n)
    widening = pt.sqrt(1 + (sigma[1] / sigma[2]) ** 2 / precisions)
    waves = pm.Flat("waves", shape=n - 1) / widening
    pm.Potential("walk", -0.5 * waves**2 - pt.log(widening))
    walk = pt.dot(basis, sigma[1] * waves / np.sqrt(precisions))
    room = high - low - (walk.max() - walk.min())
    pm.Potential("room", pt.log(room))
    level = pm.Deterministic("level", low + room * pm.Uniform("clearance") + walk - walk.min())

    first, sums = pm.Flat("first", shape=11), sigma[0] * pm.Normal("season_z", shape=n - 11)
    changes = pt.concatenate([first, sums[:1] - first.sum(), pt.diff(sums)])
    season = pm.Deterministic("season", pt.cumsum(changes.reshape((-1, 12)), axis=0).ravel())

    law = pm.Flat("law")
    rest = level + season + law * X[:, 1]
    petrol = (y.mean() + pm.Flat("offset") - rest.mean()) / X[:, 0].mean()
    pm.Deterministic("beta", pt.stack([petrol, law]))
    pm.Normal("y", rest + petrol * X[:, 0], sigma[2], observed=y)


def accel_gp(basis, frequencies, noise_basis, noise_frequencies, y):
    def weights(prefix, frequencies):
        sd = pm.HalfStudentT(f"{prefix}sd", nu=3, sigma=36, initval=1)
        length = pm.InverseGamma(f"{prefix}length", 1.124909, 0.0177)
        peak = sd * pt.sqrt(np.sqrt(2 * np.pi) * length)
        scales = peak * pt.exp(-0.25 * (length * frequencies) ** 2)
        return non_centred(f"{prefix}w", 0, scales, len(frequencies))

    mean = pm.StudentT("intercept", nu=3, mu=-13, sigma=36)
    mean += pt.dot(basis, weights("", frequencies))
    log_sd = pm.StudentT("noise_intercept", nu=3, mu=0, sigma=10)
    log_sd += pt.dot(noise_basis, weights("noise_", noise_frequencies))
    pm.Normal("y", mean, pt.exp(log_sd), observed=y)


def lotka_volterra(y):
    means, sds = [1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05]
    theta = pm.TruncatedNormal("theta", means, sds, lower=0, initval=np.array(ROUGH_RATES))
    start = pt.log(pm.LogNormal("z_init", np.log(10), 1, shape=2, initval=y[0]))
    path = pytensor.scan(
        lambda prey, predators, *theta: predation_step(prey, predators, theta, pt.exp),
        outputs_info=[start[0], start[1]],
        non_sequences=[theta[i] for i in range(4)],
        n_steps=(len(y) - 1) * STEPS_A_YEAR,
        return_updates=False,
    )
    yearly = pt.stack(path, axis=1)[STEPS_A_YEAR - 1 :: STEPS_A_YEAR]
    sigma = pm.LogNormal("sigma", -1, 1, shape=2)
    pm.LogNormal("y", pt.concatenate([start[None], yearly]), sigma, observed=y)
