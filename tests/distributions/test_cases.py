import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pullback as pb

INF = np.inf


@pytest.mark.parametrize(
    ("prior", "u", "value", "gradient"),
    [
        (pb.Beta(0.01, 0.01), 40, -5.698155, -0.01),
        (pb.Beta(0.01, 0.01), 800, -13.298155, -0.01),
        (pb.Gamma(0.001, rate=0.001), -800, -7.714087, 0.001),
        (pb.HalfCauchy(1), 800, np.log(2 / np.pi) - 800, -1),
        (pb.LogNormal(0, 400), -800, stats.norm(0, 400).logpdf(800), 0.005),
        (pb.Mixture([0.5, 0.5], [pb.Beta(0.01, 0.01), pb.Uniform(0, 1)]), 800, -13.991302, -0.01),
        (pb.Transformed(pb.Beta(0.01, 0.01), pb.affine(1, 2)), 800, -13.298155, -0.01),
        (pb.Dirichlet([0.01, 0.01]), 800 / 2**0.5, -13.298155 + np.log(2) / 2, -0.01 * 2**0.5),
        (pb.LKJCholesky(2, 0.01), 400, -13.298155 + np.log(2), -0.02),
    ],
)
def test_priors_are_right_after_x_has_rounded(x64, prior, u, value, gradient):
    density = jax.value_and_grad(pb.Model({"x": prior}).unconstrained_log_density)
    found, slope = jax.jit(density)(jnp.array([u], float))
    assert (found, slope[0]) == pytest.approx((value, gradient), abs=1e-6)


@pytest.mark.parametrize(
    ("dist", "x", "expected"),
    [
        (pb.NegativeBinomial(mean=3, concentration=1e15), 4, stats.poisson(3).logpmf(4)),
        (pb.StudentT(1e15, 0, 1), 2, stats.norm.logpdf(2)),
        (pb.Cauchy(0, 1), 1e200, -400 * np.log(10) - np.log(np.pi)),
        (pb.Bernoulli(logits=50), 1, -np.exp(-50)),
        (pb.Bernoulli(logits=INF), [0, 1], [-INF, 0]),
        (pb.Binomial(3, logits=-INF), [0, 1], [0, -INF]),
        (pb.Binomial(3, probs=1), [2, 3], [-INF, 0]),
        (pb.Poisson(rate=0), [0, 1], [0, -INF]),
        (pb.Categorical(probs=[[0.1, 0.9], [0.6, 0.4]]), [1, 0], np.log([0.9, 0.6])),
        (pb.Mixture([0.5, 0.5], pb.Poisson(rate=[0, 2])), 0, np.log((1 + np.exp(-2)) / 2)),
    ],
)
def test_limits_and_edges(x64, dist, x, expected):
    found = jax.jit(dist.log_prob)(np.array(x))
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14 * np.any(np.isinf(expected)))


def test_a_point_outside_one_component_leaves_the_gradient_finite():
    def log_prob(x, a):
        return pb.Mixture([0.5, 0.5], [pb.Normal(0, 1), pb.Gamma(a, rate=1)]).log_prob(x)

    assert jax.jit(jax.grad(log_prob, (0, 1)))(-1.0, 2.0) == pytest.approx((1, 0))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pb.Gamma(2, 0.5), "rate=, scale= by keyword only"),
        (lambda: pb.Exponential(2), "keyword only"),
        (lambda: pb.Bernoulli(0.5), "probs=, logits="),
        (lambda: pb.Gamma(2), "exactly one of rate= or scale="),
        (lambda: pb.Poisson(rate=1, log_rate=0), "exactly one"),
        (lambda: pb.Normal(0, [1, -2]), r"Normal: scale\[1\] is -2.0"),
        (lambda: pb.Normal("a", 1), "loc must be a real number"),
        (lambda: pb.Normal([0, 0], [1, 1, 1]), "do not broadcast"),
        (lambda: pb.Normal([0, 0], 1).log_prob(np.zeros(3)), "do not broadcast"),
        (lambda: pb.Normal([0, 0], 1).expand(1), "does not fit"),
        (lambda: pb.Dirichlet(1.0), "must be a vector"),
        (lambda: pb.Dirichlet([1, 1]).log_prob([0.2, 0.3, 0.5]), "must end in"),
        (lambda: pb.MultivariateNormal(0, cov=[[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: pb.MultivariateNormal(np.zeros(3), cov=np.eye(2)), r"\(k,\) and \(k, k\)"),
        (lambda: pb.Mixture([1], [pb.Normal(0, 1)] * 2), "one weight for each"),
        (lambda: pb.Mixture([0.5, 0.5], [pb.Normal(0, 1), pb.Poisson(rate=1)]), "all continuous"),
        (lambda: pb.Transformed(pb.Dirichlet([1, 1]), pb.affine(0, 2)), "fills its space"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
