"""Draws and moments of the distributions that have no CDF."""

import jax
import numpy as np
import pytest
from scipy import stats

import pullback as pb
from tests.compiling import quick_jit

DRAWS = 20_000
COV = np.array([[2.0, -0.6], [-0.6, 0.5]])
CASES = {
    "Bernoulli": (pb.Bernoulli(logits=np.log(3)), (0.75, 0.1875)),
    "Binomial": (pb.Binomial(10, probs=0.3), stats.binom(10, 0.3).stats()),
    "Categorical": (pb.Categorical(probs=[0.25, 0.5, 0.25]), (1, 0.5)),
    "Poisson": (pb.Poisson(rate=[0.1, 30, 1e12]), 2 * [[0.1, 30, 1e12]]),
    "NegativeBinomial": (pb.NegativeBinomial(mean=3, concentration=2), (3, 7.5)),
    "BetaBinomial": (pb.BetaBinomial(10, 2, 3), stats.betabinom(10, 2, 3).stats()),
    "OrderedLogistic": (pb.OrderedLogistic(1, 1 + np.log([1 / 3, 3])), (1, 0.5)),
    "Multinomial": (pb.Multinomial(8, logits=np.log([1, 3])), ([2, 6], [1.5, 1.5])),
    "DirichletMultinomial": (pb.DirichletMultinomial(10, [2, 3]), ([4, 6], [6, 6])),
    "LKJ": (pb.LKJ(3, 2), (np.eye(3), (1 - np.eye(3)) / 6)),
    "Dirichlet": (pb.Dirichlet([1, 3]), ([0.25, 0.75], 2 * [3 / 80])),
    "MultivariateNormal": (pb.MultivariateNormal([1, 2], cov=COV), ([1, 2], [2, 0.5])),
    "LKJCholesky": (
        pb.LKJCholesky(2, 1),
        ([[1, 0], [0, np.pi / 4]], [[0, 0], [1 / 3, 2 / 3 - np.pi**2 / 16]]),
    ),
    "Mixture": (
        pb.Mixture([0.25, 0.75], pb.MultivariateNormal([[0, 0], [4, 0]], cov=COV)),
        ([3, 0], [5, 0.5]),
    ),
}


@quick_jit
def draw(dist):
    return dist.sample(jax.random.key(0), DRAWS)


def assert_mean_is(expected, values):
    error = abs(values.mean(axis=0) - expected)
    assert (error <= 4.5 * values.std(axis=0) / DRAWS**0.5 + 1e-15).all(), error


@pytest.mark.parametrize("name", CASES)
def test_draws_have_the_moments(x64, name):
    dist, (mean, variance) = CASES[name]
    found = quick_jit(lambda dist: (dist.mean, dist.variance))(dist)
    np.testing.assert_allclose(found, (mean, variance), rtol=1e-12, atol=1e-14)
    x = np.asarray(draw(dist))
    assert x.shape == (DRAWS, *dist.shape)
    assert_mean_is(mean, x)
    assert_mean_is(variance, (x - mean) ** 2)


def test_correlations(x64):
    x = np.asarray(draw(pb.Transformed(pb.Normal(0, 1), pb.affine(0, np.linalg.cholesky(COV)))))
    assert_mean_is(COV, x[:, :, None] * x[:, None, :])
    lkj = pb.LKJCholesky(5, 1)
    factors = np.asarray(draw(lkj))
    assert_mean_is((1 + 5 * np.eye(5)) / 6, (factors @ factors.swapaxes(1, 2)) ** 2)
    assert_mean_is(np.asarray(quick_jit(lambda d: d.mean)(lkj)), factors)


def test_sorted_and_censored_draws(x64):
    exponential = pb.Exponential(rate=1)
    assert_mean_is([1 / 3, 5 / 6, 11 / 6], np.asarray(draw(pb.Ordered(exponential, 3))))
    assert_mean_is([1 - np.exp(-1), 1], np.asarray(draw(exponential.censor(upper=[1, np.inf]))))


def test_an_invalid_traced_parameter_gives_nan_in_its_own_draws():
    x = quick_jit(lambda p: pb.Bernoulli(probs=p).sample(jax.random.key(0), 2))(np.array([1, 2.0]))
    np.testing.assert_array_equal(x, 2 * [[1, np.nan]])
