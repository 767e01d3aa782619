"""A prior's rough location and width in ``u``, against SciPy's quantiles."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, special, stats

import pullback as pb
from pullback.distributions.locations import location_and_scale, mode_and_width

pytestmark = pytest.mark.usefixtures("x64")

LEVELS = stats.norm.cdf([-1, 1])

STANDARDISED = {
    "normal": (lambda: pb.Normal(500, 3), stats.norm(500, 3)),
    "student": (lambda: pb.StudentT(3, -40, 0.01), stats.t(3, -40, 0.01)),
    "cauchy": (lambda: pb.Cauchy(70, 5), stats.cauchy(70, 5)),
    "laplace": (lambda: pb.Laplace(70, 5), stats.laplace(70, 5)),
    "logistic": (lambda: pb.Logistic(70, 5), stats.logistic(70, 5)),
    "lognormal": (lambda: pb.LogNormal(9, 0.1), stats.lognorm(0.1, scale=np.exp(9))),
    "gamma": (lambda: pb.Gamma(400, rate=0.1), stats.gamma(400, scale=10)),
    "wide gamma": (lambda: pb.Gamma(0.5, rate=1e3), stats.gamma(0.5, scale=1e-3)),
    "inverse gamma": (lambda: pb.InverseGamma(400, scale=3), stats.invgamma(400, scale=3)),
    "wide inverse gamma": (lambda: pb.InverseGamma(0.5, scale=90), stats.invgamma(0.5, scale=90)),
    "beta": (lambda: pb.Beta(30, 3000), stats.beta(30, 3000)),
    "wide beta": (lambda: pb.Beta(200, 0.5), stats.beta(200, 0.5)),
    "far above": (lambda: pb.Normal(90, 2).truncate(lower=10), stats.truncnorm(-40, np.inf, 90, 2)),
    "at a bound": (lambda: pb.Normal(0, 50).truncate(lower=0), stats.halfnorm(0, 50)),
    "tail above": (lambda: pb.Normal(0, 2).truncate(lower=40), stats.truncnorm(20, np.inf, 0, 2)),
    "far below": (lambda: pb.Normal(0, 2).truncate(upper=80), stats.truncnorm(-np.inf, 40, 0, 2)),
    "tail below": (lambda: pb.Normal(9, 1).truncate(upper=0), stats.truncnorm(-np.inf, -9, 9, 1)),
    "half of a cauchy": (lambda: pb.Cauchy(0, 50).truncate(lower=0), stats.halfcauchy(0, 50)),
}
OTHERS = {
    "half normal": (lambda: pb.HalfNormal(1e3), stats.halfnorm(0, 1e3)),
    "half cauchy": (lambda: pb.HalfCauchy(1e-3), stats.halfcauchy(0, 1e-3)),
    "exponential": (lambda: pb.Exponential(rate=1e3), stats.expon(0, 1e-3)),
    "narrow weibull": (lambda: pb.Weibull(50, scale=80), stats.weibull_min(50, scale=80)),
    "wide weibull": (lambda: pb.Weibull(0.2, scale=1e9), stats.weibull_min(0.2, scale=1e9)),
    "transformed": (
        lambda: pb.Transformed(pb.Normal(9, 0.1), pb.positive()),
        stats.lognorm(0.1, scale=np.exp(9)),
    ),
}


def assert_in_bulk(found, low, high):
    """``low`` and ``high`` are the 16% and 84% points of ``u``."""
    location, width = map(np.asarray, found)
    assert np.all((low < location) & (location < high))
    assert np.all(np.abs(np.log(width / ((high - low) / 2))) < np.log(2.5))


def bulk(prior, law):
    return np.sort([prior.bijector.inverse(jnp.asarray(x)) for x in law.ppf(LEVELS)])


@pytest.mark.parametrize("name", STANDARDISED)
def test_location_and_scale(name):
    build, law = STANDARDISED[name]
    assert_in_bulk(location_and_scale(build()), *bulk(build(), law))


@pytest.mark.parametrize("name", STANDARDISED | OTHERS)
def test_mode_and_width(name):
    build, law = (STANDARDISED | OTHERS)[name]
    assert_in_bulk(mode_and_width(build(), jnp.array(0.5)), *bulk(build(), law))


def test_a_dirichlet_has_the_moments_of_its_log_gammas():
    concentration = np.array([0.5, 3, 40, 900])
    prior, helmert = pb.Dirichlet(concentration), linalg.helmert(4)
    mean = prior.bijector.inverse(special.softmax(special.digamma(concentration)))
    sd = np.sqrt(helmert**2 @ special.polygamma(1, concentration))
    location, scale = location_and_scale(prior)
    assert (np.abs(location - mean) < sd / 10).all()
    np.testing.assert_allclose(scale, sd, rtol=0.1)


def test_a_multivariate_normal_has_its_marginals():
    prior = pb.MultivariateNormal(np.array([5, -70]), cov=np.array([[4, 19], [19, 100]]))
    np.testing.assert_allclose(mode_and_width(prior, jnp.full(2, 0.5)), [[5, -70], [2, 10]])


@pytest.mark.parametrize(
    ("build", "mode"),
    [
        (lambda: pb.Gamma(0.001, rate=0.001), 0),
        (lambda: pb.Gamma(0.001, rate=1), np.log(0.001)),
        (lambda: pb.InverseGamma(0.001, scale=0.001), 0),
        (lambda: pb.Beta(0.001, 0.001), 0),
    ],
)
def test_a_vague_prior_is_placed_at_its_mode_and_not_its_mean(build, mode):
    found, width = mode_and_width(build(), jnp.array(0.5))
    assert found == pytest.approx(mode)
    assert 1 < width < np.inf
    location, scale = location_and_scale(build())
    assert np.isfinite(location)
    assert 0.9 < scale / np.sqrt(special.polygamma(1, 0.001)) < 1.5  # A Beta has two such parts.


MIXTURES = {
    "of one support": lambda: (
        (pb.Normal(0, 1e-5), stats.norm(0, 1e-5)),
        (pb.StudentT(3, 40, 2), stats.t(3, 40, 2)),
    ),
    "of positives": lambda: (
        (pb.HalfNormal(1e-3), stats.halfnorm(0, 1e-3)),
        (pb.Gamma(400, rate=0.1), stats.gamma(400, scale=10)),
    ),
    "of two supports": lambda: (
        (pb.Normal(-50, 1), stats.norm(-50, 1)),
        (pb.Gamma(400, rate=0.1), stats.gamma(400, scale=10)),
    ),
    "with an interval": lambda: (
        (pb.Uniform(70, 71), stats.uniform(70, 1)),
        (pb.Exponential(rate=1e3), stats.expon(0, 1e-3)),
    ),
}


@pytest.mark.parametrize("name", MIXTURES)
def test_each_component_of_a_mixture_has_an_equal_share_of_the_choices(name):
    components, laws = zip(*MIXTURES[name](), strict=True)
    prior = pb.Mixture(np.array([0.999, 0.001]), list(components))
    for choice, law in zip([0.01, 0.49, 0.51, 0.99], np.repeat(laws, 2), strict=True):
        assert_in_bulk(mode_and_width(prior, jnp.array(choice)), *bulk(prior, law))


def test_a_batch_of_mixtures_with_a_parent_is_placed_element_by_element():
    @jax.jit
    def modes(loc):
        parts = [pb.Normal(loc, 1), pb.Uniform(loc + 10, loc + 12)]
        prior = pb.Mixture(np.array([0.5, 0.5]), parts).expand(2)
        return mode_and_width(prior, jnp.array([0.1, 0.9]))[0]

    np.testing.assert_allclose(modes(30.0), [30, 41])


def test_other_priors_have_no_mode():
    for prior in pb.Uniform(0, 1), pb.Normal(0, 1).truncate(0, 1), pb.LKJ(2, 2), pb.positive():
        assert mode_and_width(prior, jnp.array(0.5)) is None
