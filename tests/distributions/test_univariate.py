"""One contract for every distribution that has a CDF."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pullback as pb
from pullback.distributions import Univariate, domains
from pullback.special import Tails
from tests.compiling import quick_jit

INF = np.inf


class Gumbel(Univariate):
    """A user's family: a density and a CDF."""

    loc: float = domains.parameter(domains.FINITE)

    def _log_density(self, point):
        return self.loc - point.x - jnp.exp(self.loc - point.x)

    def _tails(self, point):
        return Tails.from_log_cdf(-jnp.exp(self.loc - point.x))


def peer_mixture():
    parts = [stats.Normal(mu=-3.0, sigma=0.5), stats.Uniform(a=0.0, b=2.0)]
    return stats.Mixture(parts, weights=[0.3, 0.7])


# Each has one argument, at 2, which must be positive or finite.
CASES = {
    "Normal": (lambda s: pb.Normal(1, s), stats.norm(1, 2)),
    "StudentT": (lambda s: pb.StudentT(s + 1, 1, s), stats.t(3, 1, 2)),
    "Cauchy": (lambda s: pb.Cauchy(1, s), stats.cauchy(1, 2)),
    "Logistic": (lambda s: pb.Logistic(1, s), stats.logistic(1, 2)),
    "Laplace": (lambda s: pb.Laplace(1, s), stats.laplace(1, 2)),
    "HalfNormal": (pb.HalfNormal, stats.halfnorm(0, 2)),
    "HalfCauchy": (pb.HalfCauchy, stats.halfcauchy(0, 2)),
    "LogNormal": (lambda s: pb.LogNormal(0, s), stats.lognorm(2)),
    "Uniform": (lambda s: pb.Uniform(0, s), stats.uniform(0, 2)),
    "Beta": (lambda s: pb.Beta(s, 3), stats.beta(2, 3)),
    "Exponential": (lambda s: pb.Exponential(scale=s), stats.expon(0, 2)),
    "Gamma": (lambda s: pb.Gamma(s, rate=4), stats.gamma(2, 0, 0.25)),
    "InverseGamma": (lambda s: pb.InverseGamma(s, scale=3), stats.invgamma(2, 0, 3)),
    "Weibull": (lambda s: pb.Weibull(s, scale=3), stats.weibull_min(2, 0, 3)),
    "Truncated": (lambda s: pb.Normal(0, s).truncate(0, 4), stats.truncnorm(0, 2, 0, 2)),
    "Mixture": (
        lambda s: pb.Mixture([0.3, 0.7], [pb.Normal(-3, 0.5), pb.Uniform(0, s)]),
        peer_mixture(),
    ),
    "Transformed": (
        lambda s: pb.Transformed(pb.Weibull(s, scale=1), pb.affine(0, -3)),
        stats.weibull_max(2, 0, 3),
    ),
    "a user's": (Gumbel, stats.gumbel_r(2)),
}
P = np.array([1e-6, 1e-3, 0.1, 0.4, 0.5, 0.6, 0.9, 0.999])


def as_classic(peer):
    """SciPy's newer distributions under the older names."""
    if hasattr(peer, "ppf"):
        return peer
    names = {"ppf": "icdf", "isf": "iccdf", "sf": "ccdf", "logsf": "logccdf", "var": "variance"}
    return type("Peer", (), {"__getattr__": lambda _, name: getattr(peer, names.get(name, name))})()


@pytest.mark.parametrize("name", CASES)
def test_matches_scipy_alone_and_truncated_and_is_nan_for_bad_input(x64, name):
    build, peer = CASES[name][0], as_classic(CASES[name][1])
    x, (lower, upper) = peer.ppf(P), peer.ppf([0.05, 0.8])
    edges = np.resize([-INF, INF, np.nan, -INF], len(P)), np.resize([0, 1, np.nan, 1.5], len(P))

    @quick_jit
    def evaluate(s, x, p):
        dist = build(s)
        window = dist.truncate(lower, upper)
        tails = dist.log_cdf(x), dist.log_sf(x), window.cdf(x)
        return tails, (dist.quantile(p), dist.isf(p), window.quantile(p))

    tails, quantiles = evaluate(2.0, x, P)
    expected = np.log(P), np.log1p(-P), np.clip((P - 0.05) / 0.75, 0, 1)
    np.testing.assert_allclose(tails, expected, rtol=1e-9)
    expected = x, peer.isf(P), peer.ppf(0.05 + 0.75 * P)
    np.testing.assert_allclose(quantiles, expected, rtol=1e-9)

    tails, quantiles = np.array(evaluate(2.0, *edges))[..., :4]
    np.testing.assert_array_equal(tails[:2, :3], [[-INF, 0, np.nan], [0, -INF, np.nan]])
    np.testing.assert_array_equal(quantiles[0], [*peer.support(), np.nan, np.nan])
    np.testing.assert_array_equal(quantiles[2], [lower, upper, np.nan, np.nan])
    for points in ((x, P), edges):
        assert np.isnan(evaluate(-INF, *points)).all()


@pytest.mark.parametrize("name", CASES)
def test_moments_match_scipy(x64, name):
    build, peer = CASES[name][0], as_classic(CASES[name][1])
    found = quick_jit(lambda dist: (dist.mean, dist.variance))(build(2.0))
    if name == "Transformed":  # SciPy integrates this one too.
        peer = stats.weibull_min(2, 0, 3)
        found = -found[0], found[1]
    np.testing.assert_allclose(found, (peer.mean(), peer.var()), rtol=1e-11)


@pytest.mark.parametrize("name", CASES)
def test_gradients_flow_through_draws_in_float32(name):
    """With the uniform held fixed, the CDF at a draw does not move with the parameter."""
    build, peer = CASES[name][0], as_classic(CASES[name][1])

    @quick_jit
    def evaluate(s):
        x, speed = jax.jvp(lambda s: build(s).sample(jax.random.key(1), 500), (s,), (1.0,))
        drift = jax.jvp(lambda s: build(s).cdf(x), (s,), (1.0,))[1]
        return x, speed * jnp.exp(build(s).log_prob(x)), drift

    x, flow, drift = evaluate(2.0)
    assert x.dtype == np.float32
    assert stats.kstest(np.asarray(x, float), peer.cdf).pvalue > 1e-3
    assert abs(drift).max() > 0.01
    np.testing.assert_allclose(flow, -drift, rtol=1e-3, atol=1e-6)


def test_a_moment_that_diverges_is_never_a_number(x64):
    mean, variance = quick_jit(lambda d: (d.mean, d.variance))(
        pb.Cauchy(0, 1).truncate(0, [1, INF])
    )
    np.testing.assert_allclose(mean, [2 * np.log(2) / np.pi, np.nan], rtol=1e-12)
    assert np.isnan(variance[1])


def test_tails_that_no_float_holds(x64):
    @quick_jit
    def evaluate(one):
        half_normal, half_cauchy = pb.HalfNormal(one), pb.HalfCauchy(one)
        student = jax.grad(lambda s: pb.StudentT(3, 0, s).log_sf(1e200))(one)
        cauchy = jax.grad(lambda s: pb.Cauchy(0, s).log_sf(1e200))(one)
        weibull = pb.Weibull(10, scale=one).log_cdf(1e-100)
        return half_normal.quantile(1e-200), half_cauchy.log_sf(1e300), weibull, student, cauchy

    expected = 1e-200 * np.sqrt(np.pi / 2), np.log(2e-300 / np.pi), -1000 * np.log(10), 3, 1
    np.testing.assert_allclose(evaluate(1.0), expected, rtol=1e-12)


def test_bad_arguments_are_named():
    class NoCdf(Univariate):
        def _log_density(self, point):
            return pb.Normal(0, 1).log_prob(point.x)

    with pytest.raises(NotImplementedError, match=r"NoCdf has no CDF.*Define _tails"):
        NoCdf().truncate(0)
    with pytest.raises(ValueError, match=r"p\[1\] is 95.0, but must be between 0 and 1"):
        pb.Normal(0, 1).quantile([0.5, 95])
    with pytest.raises(TypeError, match=r"jax\.random\.key\(seed\)"):
        pb.Normal(0, 1).sample(1)
    with pytest.raises(ValueError, match="do not broadcast"):
        pb.Normal([0, 0], 1).truncate([1, 2, 3])
