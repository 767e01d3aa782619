"""One contract for every distribution. A new one is tested by adding it to CASES."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import pullback as pb

INF = np.inf
COV = np.array([[2.0, -0.6], [-0.6, 0.5]])
LINE = [-40.0, -1.3, 0.0, 0.4, 1.0, 2.5, 60.0]
COUNTS = [-1, 0, 1, 1.5, 2, 7, 10, 11]
ROWS = [[2, 0, 3], [0, 5, 0], [2, 1, 3], [-1, 3, 3], [0.5, 1.5, 3]]
PAIRS = [[0.3, -1.0], [4.0, 2.0]]


def mix(weights, *log_pdfs):
    return lambda x: special.logsumexp([f(x) for f in log_pdfs], 0, np.array(weights)[:, None])


def lkj(factors):
    """k = 3, concentration 2: det(R) / (3 pi^2 / 16), times the Jacobian of R = L L'."""
    return [
        np.log(np.linalg.det(f @ f.T) * f[1, 1] / (3 * np.pi**2 / 16)) if f[2, 2] < 2 else -INF
        for f in factors
    ]


def ordered_logistic(classes):
    probs = np.diff(special.expit(np.array([-INF, -1, 0.5, INF]) - 0.3))
    return stats.rv_discrete(values=(range(3), probs)).logpmf(classes)


def censored_weibull(x):
    peer = stats.weibull_min(1.5, 0, 2)
    cases = [x == 0.4, x == 2.5, (x > 0.4) & (x < 2.5)]
    return np.select(cases, [peer.logcdf(x), peer.logsf(x), peer.logpdf(x)], -INF)


def counts_of(peer):
    return lambda _: [*map(peer.logpmf, ROWS[:2]), -INF, -INF, -INF]


class Case(NamedTuple):
    build: Callable
    args: tuple
    oracle: Callable
    points: list = LINE
    invalid: float = -1.0  # As the last argument.


FACTOR = np.linalg.cholesky([[1, 0.3, -0.5], [0.3, 1, 0.1], [-0.5, 0.1, 1]])
CASES = {
    "Normal": Case(pb.Normal, (1, 2), stats.norm(1, 2).logpdf),
    "StudentT": Case(pb.StudentT, (3, 1, 2), stats.t(3, 1, 2).logpdf),
    "Cauchy": Case(pb.Cauchy, (1, 2), stats.cauchy(1, 2).logpdf),
    "Logistic": Case(pb.Logistic, (1, 2), stats.logistic(1, 2).logpdf),
    "Laplace": Case(pb.Laplace, (1, 2), stats.laplace(1, 2).logpdf),
    "HalfNormal": Case(pb.HalfNormal, (2,), stats.halfnorm(0, 2).logpdf),
    "HalfCauchy": Case(pb.HalfCauchy, (2,), stats.halfcauchy(0, 2).logpdf),
    "LogNormal": Case(pb.LogNormal, (1, 2), stats.lognorm(2, 0, np.e).logpdf),
    "Uniform": Case(pb.Uniform, (0, 2.5), stats.uniform(0, 2.5).logpdf),
    "Beta": Case(pb.Beta, (1, 2.5), stats.beta(1, 2.5).logpdf),
    "Exponential": Case(lambda r: pb.Exponential(rate=r), (2,), stats.expon(0, 0.5).logpdf),
    "Exponential_scale": Case(lambda s: pb.Exponential(scale=s), (2,), stats.expon(0, 2).logpdf),
    "Gamma": Case(lambda a, r: pb.Gamma(a, rate=r), (3, 2), stats.gamma(3, 0, 0.5).logpdf),
    "Gamma_scale": Case(lambda a, s: pb.Gamma(a, scale=s), (1, 2), stats.gamma(1, 0, 2).logpdf),
    "InverseGamma": Case(
        lambda a, s: pb.InverseGamma(a, scale=s), (3, 2), stats.invgamma(3, 0, 2).logpdf
    ),
    "Weibull": Case(
        lambda a, s: pb.Weibull(a, scale=s), (1.5, 2), stats.weibull_min(1.5, 0, 2).logpdf
    ),
    "Dirichlet": Case(
        pb.Dirichlet,
        ([0.5, 2, 3],),
        lambda _: [stats.dirichlet([0.5, 2, 3]).logpdf([0.2, 0.3, 0.5]), -INF, -INF],
        [[0.2, 0.3, 0.5], [0.2, 0.3, 0.6], [-0.1, 0.6, 0.5]],
    ),
    "MultivariateNormal": Case(
        lambda m, c: pb.MultivariateNormal(m, cov=c),
        ([1, 2], COV),
        stats.multivariate_normal([1, 2], COV).logpdf,
        PAIRS,
    ),
    "MultivariateNormal_tril": Case(
        lambda m, f: pb.MultivariateNormal(m, scale_tril=f),
        (1, np.linalg.cholesky(COV)),
        stats.multivariate_normal([1, 1], COV).logpdf,
        PAIRS,
        invalid=1.0,
    ),
    "LKJCholesky": Case(lambda c: pb.LKJCholesky(3, c), (2,), lkj, [FACTOR, 3 * np.eye(3)]),
    "LKJ": Case(
        lambda c: pb.LKJ(3, c),
        (2,),
        lambda x: [np.log(np.linalg.det(x[0]) / (3 * np.pi**2 / 16)), -INF, -INF],
        [FACTOR @ FACTOR.T, 3 * np.eye(3), 1.9 * np.eye(3) - 0.9],
    ),
    "RandomWalk": Case(
        lambda s: pb.RandomWalk(2, s),
        (2,),
        stats.multivariate_normal([0, 0], [[4, 4], [4, 8]]).logpdf,
        PAIRS,
    ),
    "RandomWalk_initial": Case(
        lambda s, s0: pb.RandomWalk(2, s, initial=pb.Normal(1, s0)),
        (2, 3),
        stats.multivariate_normal([1, 1], [[9, 9], [9, 13]]).logpdf,
        PAIRS,
    ),
    "AR1": Case(
        lambda m, s, r: pb.AR1(2, m, r, s),
        (1, 2, -0.6),
        stats.multivariate_normal([1, 1], [[6.25, -3.75], [-3.75, 6.25]]).logpdf,
        PAIRS,
    ),
    "ICAR": Case(
        lambda s: pb.ICAR([[0, 2]], s, n=3),
        (2,),
        lambda x: [stats.norm(0, [1, 2]).logpdf(x[0, :2]).sum(), -INF],
        [[0.3, -1.0, -0.3], [0.3, -1.0, 0.7]],
    ),
    "Ordered": Case(
        lambda s: pb.Ordered(pb.Normal(1, s), 2),
        (2,),
        lambda x: [np.log(2 * stats.norm(1, 2).pdf(x[0]).prod()), -INF],
        [[-1.0, 0.3], [4.0, 2.0]],
    ),
    "Ordered_bounded": Case(
        lambda b: pb.Ordered(pb.Beta(2, b), 3),
        (3,),
        lambda x: [np.log(6 * stats.beta(2, 3).pdf(x[0]).prod()), -INF],
        [[0.1, 0.3, 0.8], [0.1, 0.3, 1.2]],
    ),
    "Censored": Case(lambda s: pb.Weibull(1.5, scale=s).censor(0.4, 2.5), (2,), censored_weibull),
    "Masked": Case(lambda s: pb.Normal(1, s).mask(True), (2,), stats.norm(1, 2).logpdf),
    "Mixture": Case(
        lambda s, w: pb.Mixture(w, [pb.Gamma(2, rate=s), pb.Uniform(0, 2), pb.LogNormal(0, 1)]),
        (2, [0.2, 0.3, 0.5]),
        mix(
            [0.2, 0.3, 0.5],
            stats.gamma(2, 0, 0.5).logpdf,
            stats.uniform(0, 2).logpdf,
            stats.lognorm(1).logpdf,
        ),
    ),
    "Mixture_batched": Case(
        lambda m, s: pb.Mixture([0.3, 0.7], pb.Normal(m, s)),
        ([-1, 2], 2),
        mix([0.3, 0.7], stats.norm(-1, 2).logpdf, stats.norm(2, 2).logpdf),
    ),
    "Transformed": Case(
        lambda m, s: pb.Transformed(pb.Normal(m, s), pb.positive()),
        (1, 2),
        stats.lognorm(2, 0, np.e).logpdf,
    ),
    "Transformed_vector": Case(
        lambda s: pb.Transformed(pb.Normal(0, s), pb.affine([1, 2], np.linalg.cholesky(COV))),
        (2,),
        stats.multivariate_normal([1, 2], 4 * COV).logpdf,
        PAIRS,
    ),
    "Truncated": Case(
        lambda m, s: pb.Normal(m, s).truncate(-1.3, 3),
        (1, 2),
        stats.truncnorm(-1.15, 1, 1, 2).logpdf,
    ),
    "Bernoulli": Case(lambda p: pb.Bernoulli(probs=p), (0.3,), stats.bernoulli(0.3).logpmf, COUNTS),
    "Bernoulli_logits": Case(
        lambda x: pb.Bernoulli(logits=x),
        (2,),
        stats.bernoulli(special.expit(2)).logpmf,
        COUNTS,
        np.nan,
    ),
    "Binomial": Case(
        lambda n, p: pb.Binomial(n, probs=p), (10, 0.3), stats.binom(10, 0.3).logpmf, COUNTS
    ),
    "Binomial_logits": Case(
        lambda x, n: pb.Binomial(n, logits=x),
        (2, 10),
        stats.binom(10, special.expit(2)).logpmf,
        COUNTS,
        2.5,
    ),
    "Categorical": Case(
        lambda p: pb.Categorical(probs=p),
        ([0.25, 0.5, 0.25],),
        stats.binom(2, 0.5).logpmf,
        COUNTS,
        0.5,
    ),
    "Categorical_logits": Case(
        lambda x: pb.Categorical(logits=x),
        (np.log([1, 2, 1]),),
        stats.binom(2, 0.5).logpmf,
        COUNTS,
        INF,
    ),
    "OrderedLogistic": Case(pb.OrderedLogistic, (0.3, [-1, 0.5]), ordered_logistic, COUNTS, INF),
    "BetaBinomial": Case(
        pb.BetaBinomial, (10, 0.5, 30), stats.betabinom(10, 0.5, 30).logpmf, COUNTS
    ),
    "Multinomial": Case(
        lambda n, p: pb.Multinomial(n, probs=p),
        (5, [0.25, 0.5, 0.25]),
        counts_of(stats.multinomial(5, [0.25, 0.5, 0.25])),
        ROWS,
    ),
    "Multinomial_logits": Case(
        lambda x, n: pb.Multinomial(n, logits=x),
        (np.log([1, 2, 1]), 5),
        counts_of(stats.multinomial(5, [0.25, 0.5, 0.25])),
        ROWS,
    ),
    "DirichletMultinomial": Case(
        pb.DirichletMultinomial,
        (5, [0.5, 2, 30]),
        counts_of(stats.dirichlet_multinomial([0.5, 2, 30], 5)),
        ROWS,
    ),
    "Poisson": Case(lambda r: pb.Poisson(rate=r), (3,), stats.poisson(3).logpmf, COUNTS),
    "Poisson_log": Case(
        lambda x: pb.Poisson(log_rate=x), (1,), stats.poisson(np.e).logpmf, COUNTS, INF
    ),
    "NegativeBinomial": Case(
        lambda m, c: pb.NegativeBinomial(mean=m, concentration=c),
        (3, 2),
        stats.nbinom(2, 0.4).logpmf,
        COUNTS,
    ),
}
every_case = pytest.mark.parametrize("name", CASES)
PRIORS = [
    name
    for name, case in CASES.items()
    if not case.build(*case.args).is_discrete and name not in ("Censored", "Masked")
]


def test_every_public_family_is_listed():
    families = {
        name for name in pb.distributions.__all__ if name not in ("Distribution", "Univariate")
    }
    assert families <= set(CASES)


@every_case
def test_log_prob_matches_scipy_and_is_nan_for_bad_input(x64, name):
    case = CASES[name]
    points = np.array(case.points, float)
    with np.errstate(all="ignore"):
        expected = case.oracle(points)
    args = [np.array(arg, float) for arg in case.args]
    traced = jax.jit(lambda args, x: case.build(*args).log_prob(x))
    np.testing.assert_allclose(traced(args, points), expected, rtol=1e-12, atol=1e-14)
    assert np.isnan(traced(args, points * np.nan)).all()
    for infinity in (INF, -INF):
        assert (traced(args, np.full_like(points, infinity)) == -INF).all()

    args[-1] = np.full_like(args[-1], case.invalid)
    assert np.isnan(traced(args, points)).all()
    with pytest.raises(ValueError, match="must be"):
        case.build(*args)


@every_case
def test_expands_and_follows_float32(name):
    case = CASES[name]
    inside = 4 if name == "Censored" else 0 if np.ndim(case.points) > 1 else 2
    point = np.array(case.points[inside], float)
    expanded = case.build(*case.args).expand((2, 3))
    log_prob = jax.jit(lambda dist, x: dist.log_prob(x))(expanded, point)
    assert (log_prob.shape, log_prob.dtype) == ((2, 3), np.float32)
    with np.errstate(all="ignore"):
        expected = case.oracle(np.array(case.points, float))[inside]
    np.testing.assert_allclose(log_prob, expected, rtol=2e-5)


@pytest.mark.parametrize("name", PRIORS)
def test_prior_from_u_equals_log_prob_through_the_bijector(x64, name):
    case = CASES[name]
    dist = case.build(*case.args).expand(2)

    def direct(u):
        x, log_prob, log_det = dist.pull_back(u)
        return log_prob + log_det, (x, log_prob)

    def through(u):
        x, log_det = dist.bijector.forward_and_log_det(u)
        return dist.log_prob(x).sum() + log_det, (x, dist.log_prob(x).sum())

    u = np.random.default_rng(0).normal(size=dist.bijector.free_shape) * 2
    both = jax.jit(lambda u: [jax.value_and_grad(f, has_aux=True)(u) for f in (direct, through)])
    for ours, reference in zip(*map(jax.tree.leaves, both(jnp.asarray(u))), strict=True):
        assert np.isfinite(ours).all()
        np.testing.assert_allclose(ours, reference, rtol=1e-9, atol=1e-12)
    assert dist.bijector.shape == dist.shape
