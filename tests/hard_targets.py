"""Posteriors that defeat default samplers, each with an answer that owes nothing to sampling."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import pullback as pb
from tests.latent_targets import funnel_model, without_hessian
from tests.scoring import Moments, error


class HardTarget(NamedTuple):
    model: pb.Model
    error: Callable[[dict], float]  # Of a fit's draws, in standard errors.
    init: list | None = None


def against(**references: tuple[Callable, Moments]) -> Callable[[dict], float]:
    """The worst error over pairs of a quantity and its moments; NaN if any is NaN."""
    return lambda draws: np.max([error(read(draws), exact) for read, exact in references.values()])


def mix(log_weights: np.ndarray, means: np.ndarray, variances=0.0) -> Moments:
    """Moments of a mixture over a grid, which is on the first axis."""
    weights = special.softmax(log_weights)
    mean = weights @ means
    return Moments(mean, np.sqrt(weights @ (variances + (means - mean) ** 2)))


def eight_schools_model(data: dict) -> pb.Model:
    return pb.Model(
        {
            "mu": pb.Normal(0, 5),
            "tau": pb.HalfCauchy(5),
            "theta": lambda mu, tau, data: pb.Normal(mu, tau).expand(data["J"]),
        },
        lambda theta, data: pb.Normal(theta, data["sigma"]).log_prob(data["y"]).sum(),
        data=data,
    )


def eight_schools(shrink: float = 1.0) -> HardTarget:
    """Rubin's (1981) figures, centred. Given tau the posterior is normal."""
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    sigma = shrink * np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    log_tau = np.linspace(-25, 10, 4001)
    tau2 = np.exp(2 * log_tau)[:, None]
    precision = 1 / (sigma**2 + tau2)
    mu_variance = 1 / (1 / 25 + precision.sum(axis=1))
    mu_mean = mu_variance * (precision @ y)
    fit = np.log(precision).sum(axis=1) + np.log(mu_variance) - precision @ y**2
    log_weights = (fit + mu_mean**2 / mu_variance) / 2 + log_tau - np.log1p(tau2[:, 0] / 25)
    pooling = sigma**2 * precision
    theta_mean = pooling * mu_mean[:, None] + (1 - pooling) * y
    theta_variance = pooling * tau2 + pooling**2 * mu_variance[:, None]
    return HardTarget(
        eight_schools_model({"J": 8, "y": y, "sigma": sigma}),
        against(
            mu=(lambda d: d["mu"], mix(log_weights, mu_mean, mu_variance)),
            tau=(lambda d: np.log(d["tau"]), mix(log_weights, log_tau)),
            theta=(lambda d: d["theta"], mix(log_weights, theta_mean, theta_variance)),
        ),
    )


# x is heavy-tailed, so it is compared as log |x| = v / 2 + log |standard normal|.
_FUNNEL_ERROR = against(
    v=(lambda d: d["v"], Moments(0, 3)),
    x=(
        lambda d: np.log(abs(d["x"])),
        Moments(-(np.euler_gamma + np.log(2)) / 2, np.sqrt(9 / 4 + np.pi**2 / 8)),
    ),
)


def funnel() -> HardTarget:
    params = {"v": pb.Normal(0, 3), "x": lambda v: pb.Normal(0, jnp.exp(v / 2)).expand(9)}
    return HardTarget(pb.Model(params), _FUNNEL_ERROR)


def vague_commensurate() -> HardTarget:
    """The commensurate example with tau ~ Gamma(0.001, 0.001). Given tau it is normal."""
    log_tau = np.linspace(-60, 14, 8001)
    link = np.exp(-log_tau)
    h_variance = 1 / (1 / 25 + 1 / 0.625)
    h_mean = h_variance * (10 / 25 + 10.8 / 0.625)
    spread = h_variance + link + 0.5
    log_weights = stats.norm(h_mean, spread**0.5).logpdf(12.4) + 0.001 * (log_tau - 1 / link)
    gap = (12.4 - h_mean) / spread
    model = pb.Model(
        {
            "theta_h": pb.Normal(10, 5),
            "tau": pb.Gamma(0.001, rate=0.001),
            "theta_c": lambda theta_h, tau: pb.Normal(theta_h, tau**-0.5),
        },
        lambda theta_h, theta_c: (
            pb.Normal(theta_h, 0.625**0.5).log_prob(10.8)
            + pb.Normal(theta_c, 0.5**0.5).log_prob(12.4)
        ),
    )
    theta_h = mix(log_weights, h_mean + h_variance * gap, h_variance * (1 - h_variance / spread))
    theta_c = mix(log_weights, 12.4 - 0.5 * gap, 0.5 * (1 - 0.5 / spread))
    return HardTarget(
        model,
        against(
            log_tau=(lambda d: np.log(d["tau"]), mix(log_weights, log_tau)),
            theta_h=(lambda d: d["theta_h"], theta_h),
            theta_c=(lambda d: d["theta_c"], theta_c),
        ),
    )


def spondylitis() -> HardTarget:
    """RBesT's ankylosing spondylitis example: eight placebo arms, and a new study."""
    events = np.array([23, 12, 19, 9, 39, 6, 9, 10])
    patients = np.array([107, 44, 51, 39, 139, 20, 78, 35])
    nodes, weights = np.polynomial.hermite_e.hermegauss(121)
    weights = weights / weights.sum()
    grid = np.meshgrid(np.linspace(-4.5, 2.5, 141), np.arange(0.01, 3, 0.02))
    mu, s = (axis.ravel() for axis in grid)
    p = special.expit(mu[:, None] + s[:, None] * nodes)
    log_weights = -(mu**2) / 8 - s**2 / 2
    for r, n in zip(events, patients, strict=True):
        log_weights += special.logsumexp(
            special.xlogy(r, p) + special.xlog1py(n - r, -p), b=weights, axis=1
        )
    model = pb.Model(
        {
            "mu": pb.Normal(0, 2),
            "s": pb.HalfNormal(1),
            "logit": lambda mu, s: pb.Normal(mu, s).expand(8),
            "new": lambda mu, s: pb.Normal(mu, s),
        },
        lambda logit: pb.Binomial(patients, logits=logit).log_prob(events).sum(),
    )
    new = mix(log_weights, p @ weights, p**2 @ weights - (p @ weights) ** 2)
    return HardTarget(
        model,
        against(
            mu=(lambda d: d["mu"], mix(log_weights, mu)),
            s=(lambda d: d["s"], mix(log_weights, s)),
            new=(lambda d: special.expit(d["new"]), new),
        ),
    )


def hidden_funnel() -> HardTarget:
    return HardTarget(funnel_model(), _FUNNEL_ERROR)


def rough_funnel() -> HardTarget:
    """With no second derivative, it cannot be standardised."""
    return HardTarget(without_hessian(funnel_model()), _FUNNEL_ERROR)


def banana() -> HardTarget:
    model = pb.Model(
        {"x": pb.Normal(0, 1), "y": pb.real()}, lambda x, y: pb.Normal(x**2, 0.1).log_prob(y)
    )
    return HardTarget(
        model,
        against(x=(lambda d: d["x"], Moments(0, 1)), y=(lambda d: d["y"], Moments(1, 2.01**0.5))),
    )


def cauchy_tails() -> HardTarget:
    log_size = (lambda d: np.log(abs(d["x"])), Moments(0, np.pi / 2))
    return HardTarget(pb.Model({"x": pb.Cauchy(0, 1).expand(3)}), against(x=log_size))


def two_modes() -> HardTarget:
    mixture = pb.Mixture([0.5, 0.5], pb.Normal([-8, 8], 1))
    model = pb.Model({"x": pb.real()}, lambda x: mixture.log_prob(x))
    starts = [{"x": x} for x in (-8, -8, 8, 8)]
    return HardTarget(model, against(x=(lambda d: d["x"], Moments(0, 65**0.5))), starts)


# These must come out right, with no problems.
SOLVABLE = {
    "eight_schools_centred": eight_schools,
    "eight_schools_precise": lambda: eight_schools(0.03),
    "funnel": funnel,
    "vague_commensurate": vague_commensurate,
    "spondylitis": spondylitis,
    "hidden_funnel": hidden_funnel,
    "banana": banana,
}
# These must come out right, or report a problem.
DEFEATING = {build.__name__: build for build in (rough_funnel, cauchy_tails, two_modes)}
