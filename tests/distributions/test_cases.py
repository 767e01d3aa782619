import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pullback as pb
from tests.compiling import quick_jit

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
        (pb.Ordered(pb.Gamma(0.001, rate=0.001), 1), -800, -7.714087, 0.001),
        (
            pb.Ordered(pb.Beta(0.01, 0.01), 1),
            800 / 2**0.5,
            -13.298155 + np.log(2) / 2,
            -0.01 * 2**0.5,
        ),
        (pb.LKJ(2, 0.01), 400, -13.298155 + np.log(2), -0.02),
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
        (pb.BetaBinomial(9, 1e15, 3e15), 4, stats.binom(9, 0.25).logpmf(4)),
        (pb.DirichletMultinomial(9, [1e15, 3e15]), [4, 5], stats.binom(9, 0.25).logpmf(4)),
        (
            pb.DirichletMultinomial(9, [1e-9, 3e-9]),
            [4, 5],
            stats.betabinom(9, 1e-9, 3e-9).logpmf(4),
        ),
        (pb.Multinomial([3, 3], probs=[0, 1]), [[0, 3], [1, 2]], [0, -INF]),
        (pb.OrderedLogistic(-900, [0, 1]), [1, 2], [np.log1p(-np.exp(-1)) - 900, -901]),
        (pb.OrderedLogistic(0, [0, 1e-20]), 1, np.log(1e-20 / 4)),
        (pb.OrderedLogistic([0, 1], [[0, 0], [1, 2]]), [1, 0], [-INF, np.log(0.5)]),
        (
            pb.Exponential(rate=2).censor(upper=[INF, 500, 0]),
            [500, 500, 0],
            [np.log(2) - 1000, -1000, 0],
        ),
        (pb.Binomial(3, logits=50), [3, 0], [-3 * np.exp(-50), -150]),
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
    ("log_prob", "expected"),
    [
        (lambda t: pb.Binomial(10, logits=t).log_prob(3), (-2, -2.5)),
        (lambda t: pb.Logistic(t, 1).log_prob(0), (0, -0.5)),
        # Another class has no width, and a time is censored where the density is infinite.
        (lambda t: pb.OrderedLogistic(0, jnp.stack([t, t])).log_prob(0), (0.5, -0.25)),
        (lambda t: pb.Weibull(t + 0.5, scale=1).censor(upper=0).log_prob(0), (0, 0)),
        (lambda t: pb.Exponential(rate=t + 1).log_prob_between(2, INF), (-2, 0)),
    ],
)
def test_derivatives_where_a_formula_changes_branch(log_prob, expected):
    assert quick_jit(jax.value_and_grad(jax.grad(log_prob)))(0.0) == pytest.approx(
        expected, abs=1e-6
    )


def test_the_probability_of_a_window_keeps_its_precision(x64):
    lower, upper = np.array([[-1, 2], [40, INF], [-INF, INF], [0, 1e-20], [1, 1], [2, 1]]).T
    found = quick_jit(pb.Normal(0, 1).log_prob_between)(lower, upper)
    normal = stats.norm()
    body, narrow = np.log(normal.cdf(2) - normal.cdf(-1)), normal.logpdf(0) + np.log(1e-20)
    np.testing.assert_allclose(found, [body, normal.logsf(40), 0, narrow, -INF, np.nan], rtol=1e-12)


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
        (lambda: pb.Transformed(pb.Normal(0, 1), pb.repeat(pb.unit_vector(2), 3)), "one-to-one"),
        (lambda: pb.OrderedLogistic(0, [1, 0]), "cutpoints is .* finite and increasing"),
        (lambda: pb.Ordered(pb.Normal([0, 1], 1), 2), "different prior on each element"),
        (lambda: pb.Multinomial(3, [0.5, 0.5]), "keyword only"),
        (lambda: pb.Normal(0, 1).censor(2, 1), "lower < upper"),
        (lambda: pb.Normal(0, 1).log_prob_between(2, 1), "lower < upper"),
        (lambda: pb.Model({"x": pb.Normal(0, 1).censor(0)}), "only as a likelihood"),
        (lambda: pb.Mixture([1], [pb.Normal(0, 1).censor(0)]), "then censor the mixture"),
        (lambda: pb.Transformed(pb.Dirichlet([1, 1]), pb.affine(0, 2)), "fills its space"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
