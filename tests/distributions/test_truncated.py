import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import pullback as pb
from tests.compiling import quick_jit

INF = np.inf
KEY = jax.random.key(0)
PRIOR = (10.0, 10.0, 0.35, 0.6)


def beta_between(a, b, lower, upper):
    return pb.Beta(a, b).truncate(lower, upper)


def test_the_truncated_beta_prior(x64):
    @quick_jit
    def evaluate(args):
        dist = beta_between(*args)
        gradient = jax.grad(lambda args: beta_between(*args).log_prob(0.5))(args)
        mass = jnp.exp(dist.base.log_prob(0.5) - dist.log_prob(0.5))
        quantiles = dist.quantile([0.025, 0.5, 0.975])
        return (
            (mass, jnp.exp(dist.log_prob(0.5)), *quantiles),
            gradient[:2],
            dist.mean,
            dist.variance,
        )

    exact, gradient, mean, variance = evaluate(PRIOR)
    expected = (0.7264343782, 4.851010836, 0.3612781442, 0.4859743208, 0.5927535842)
    assert exact == pytest.approx(expected, rel=2e-10)
    assert gradient == pytest.approx((0.0437182, -0.0245458), abs=5e-8)
    assert (mean, variance**0.5) == pytest.approx((0.483299, 0.066431), abs=5e-7)


@pytest.mark.parametrize("is_double", [False, True])
def test_a_normal_tail(is_double):
    with jax.enable_x64(is_double):
        found = quick_jit(lambda d: (d.mean, d.quantile(0.5)))(pb.Normal(0, 1).truncate(6, 1e6))
    assert found == pytest.approx((6.158483, 6.111565), abs=5e-7 if is_double else 3e-6)
    assert found[0].dtype == (np.float64 if is_double else np.float32)


def test_far_windows(x64):
    @quick_jit
    def evaluate(a):
        beta, gamma = (
            beta_between(5 * a, 200, 0.35, 0.6),
            lambda a: pb.Gamma(a, rate=1).truncate(30, 40),
        )
        value, gradient = jax.value_and_grad(lambda a: gamma(a).log_prob(31))(a)
        normal = pb.Normal(0, a / 2).truncate(40, 41).log_prob(40.01)
        return (
            normal,
            beta.log_prob(0.36),
            beta.quantile(0.5),
            value,
            gamma(a).quantile(0.5),
        ), gradient

    values, gradient = evaluate(2.0)
    assert values == pytest.approx((3.289453, 2.811416, 0.352449, -0.999940, 30.715919), abs=5e-7)
    assert gradient == pytest.approx(-0.000493070, abs=5e-10)


def test_the_extreme_uniforms_give_finite_draws_in_float32():
    def quantiles(scale):
        dist = pb.Normal(10, scale).truncate(lower=-5e6)
        return dist.quantile([2.0**-24, 1 - 2.0**-24, 0, 1])

    found, slopes = quick_jit(lambda s: (quantiles(s), jax.jacrev(quantiles)(s)))(1e-4)
    z = stats.norm.isf(2.0**-24)
    np.testing.assert_allclose(found, [10 - 1e-4 * z, 10 + 1e-4 * z, -5e6, INF], rtol=1e-7)
    np.testing.assert_allclose(slopes, [-z, z, 0, 0], rtol=1e-5)


@pytest.mark.parametrize("upper", [lambda _: None, lambda _: INF, lambda traced: traced])
def test_an_infinite_bound_may_be_omitted_literal_or_traced(x64, upper):
    def log_prob(s, traced):
        return pb.Normal(0, s).truncate(0, upper(traced)).log_prob(1)

    value, gradient = quick_jit(jax.value_and_grad(log_prob, (0, 1)))(2.0, INF)
    assert (value, *gradient) == pytest.approx((-1.043939, -0.375, 0), abs=5e-7)


def test_outside_the_window(x64):
    x, peer = np.array([-3, 0, 7, np.nan]), stats.truncnorm(-1, 2)
    log_prob, cdf = quick_jit(lambda d: (d.log_prob(x), d.cdf(x)))(pb.Normal(0, 1).truncate(-1, 2))
    np.testing.assert_allclose(log_prob, [-INF, peer.logpdf(0), -INF, np.nan], rtol=1e-14)
    np.testing.assert_allclose(cdf, [0, peer.cdf(0), 1, np.nan], rtol=1e-14)


def test_array_bounds_truncated_again_and_beyond_the_support(x64):
    dist = pb.Exponential(rate=2).truncate([-1, 1, 0.5], [INF, 9, 2]).truncate(upper=[INF, 3, 5])
    lower, upper = np.array([0, 1, 0.5]), np.array([INF, 3, 2])
    peer = stats.truncexpon(2 * (upper - lower), lower, 0.5)
    found = quick_jit(lambda d: (d.log_prob(1.5), d.sf(1.5), d.isf(0.1)))(dist)
    np.testing.assert_allclose(found, (peer.logpdf(1.5), peer.sf(1.5), peer.isf(0.1)), rtol=1e-13)
    np.testing.assert_allclose(dist.bijector.forward(np.zeros(3)), [1, 2, 1.25])
    assert isinstance(dist.base, pb.Exponential)
    assert pb.Exponential(rate=2).truncate([-1, -2]).batch_shape == (2,)


@quick_jit
def window_at_zero(loc, width, p):
    def measure(dist):
        x = dist.quantile(p)
        return x, dist.log_prob(x), dist.cdf(x)

    spike = pb.Mixture([1 - 1e-9, 1e-9], [pb.Normal(loc, 1), pb.Normal(50, 1e-9)])
    bases = pb.Normal(loc, 1), pb.Laplace(loc, 1), spike
    return [measure(base.truncate(0, width)) for base in bases]


@given(st.floats(-3, 3), st.floats(-30, 0), st.floats(-20, -0.01))
def test_narrow_windows_do_not_cancel(x64, loc, log10_width, log10_p):
    width, p = 10**log10_width, 10**log10_p
    densities = stats.norm(loc).pdf, stats.laplace(loc).pdf, stats.norm(loc).pdf
    for pdf, (x, log_prob, cdf) in zip(densities, window_at_zero(loc, width, p), strict=True):

        def mass(end, pdf=pdf):
            kink = [loc / end] if 0 < loc < end else None
            return end * integrate.quad(lambda t: pdf(t * end), 0, 1, points=kink)[0]

        share = mass(float(x)) / mass(width)
        assert (share, cdf) == pytest.approx((p, share), rel=1e-9, abs=0)
        assert log_prob == pytest.approx(np.log(pdf(x) / mass(width)), abs=1e-11)


def test_a_kink_at_a_bound(x64):
    found = quick_jit(lambda d: d.isf(1e-7))(pb.Laplace(0, 1).truncate(upper=0))
    assert found == pytest.approx(np.log1p(-1e-7), rel=1e-12, abs=0)


def test_a_window_counts_a_spike_and_a_kink(x64):
    spiked = pb.Mixture([0.999, 0.001], [pb.Normal(0, 1), pb.Normal(0.0123, 1e-7)])
    mass = 0.999 * (stats.norm.cdf(0.05) - 0.5) + 0.001
    found = quick_jit(lambda d: d.truncate(0, 0.05).log_prob(0.0))(spiked)
    assert found == pytest.approx(np.log(0.999 * stats.norm.pdf(0) / mass), rel=1e-13)
    found = quick_jit(lambda d: d.truncate(-1e-7, 2e-7).log_prob(0.0))(pb.Laplace(0, 1))
    assert found == pytest.approx(-np.log(-np.expm1(-1e-7) - np.expm1(-2e-7)), rel=1e-14)


def test_a_prior_is_exact_at_the_end_that_it_shares_with_its_base(x64):
    model = pb.Model({"p": pb.Beta(0.01, 0.01).truncate(upper=0.5)})
    value, slope = quick_jit(jax.value_and_grad(model.unconstrained_log_density))(
        np.array([-800.0])
    )
    assert (value, slope[0]) == pytest.approx((-13.298155 + 0.99 * np.log(2), 0.01), abs=1e-6)


@pytest.mark.parametrize(
    ("base", "lower", "upper", "message"),
    [
        (pb.Normal(0, 1), 2.0, 1.0, r"is \[2., 1.\], but must be increasing"),
        (pb.Normal(0, 1), [0, 1], 1.0, r"upper\)\[1\] is \[1., 1.\]"),
        (pb.Normal(0, 1), np.nan, 1.0, "lower is nan, but must be a number"),
        (pb.Beta(2, 2), 2.0, 3.0, r"partly inside the support \(0, 1\)"),
        (pb.Beta(2, 2), -2.0, -1.0, "partly inside the support"),
        (pb.Mixture([0.5, 0.5], pb.Uniform([0, 3], [1, 4])), 1.5, 2.5, "has some mass"),
    ],
)
def test_an_empty_window_is_an_error_if_known_and_nan_if_traced(base, lower, upper, message):
    with pytest.raises(ValueError, match=message):
        base.truncate(lower, upper)
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda: base.truncate(lower, upper).log_prob(2.0))

    @quick_jit
    def traced(lower, upper):
        dist = base.truncate(lower, upper)
        return dist.log_prob(2.0), dist.cdf(2.0), dist.quantile(0.5), dist.quantile(0.0)

    assert np.isnan(traced(np.max(lower) * 1.0, upper)).all()


def test_an_invalid_base_is_nan_when_traced():
    @quick_jit
    def traced(scale):
        dist = pb.Normal(0, scale).truncate(-1, 1)
        return dist.log_prob(5.0), dist.cdf(5.0), dist.sample(KEY), dist.pull_back(scale).log_prob

    assert np.isnan(traced(-1.0)).all()
