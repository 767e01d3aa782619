"""The worked example, and the three routes to the normal model."""

import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import pullback as pb
from pullback import borrowing
from tests.borrowing.trials import GAMMA, normal
from tests.sampling.assertions import assert_moments

MOMENTS = {
    "theta_h": (11.439996, 0.615970),
    "theta_c": (11.859203, 0.587470),
    "tau": (3.859078, 2.776987),
}
VAGUE = pb.Gamma(0.001, rate=0.001)
# No sampler could cross from this slab to this spike.
APART = pb.Mixture([0.9, 0.1], [pb.HalfNormal(5), pb.Normal(200, 0.1).truncate(lower=0)])
HOBBS = borrowing.SpikeAndSlab(spike=200, slab=pb.Uniform(0.005, 2), spike_weight=0.3)
POINT = borrowing.SpikeAndSlab(spike=1000, slab=VAGUE, spike_weight=0.02)


def test_the_density_is_the_published_kernel(x64):
    model = normal()
    constant = 2 * math.log(0.5) - np.log(2 * np.pi * np.array([0.625, 0.5, 25, 1])).sum() / 2

    def kernel(tau, jacobian):
        u = np.array([11, 12, math.log(tau)])
        return model.unconstrained_log_density(u, jacobian) - constant

    assert isinstance(model, pb.Model) and pb.borrowing is borrowing
    found = [kernel(1, True), kernel(2, True), kernel(2, False)]
    np.testing.assert_allclose(found, [-1.212, -0.479132, -1.172279], atol=1e-6)
    for tau, density, of_log in [(0.25, 0.055156, 0.013789), (4, 0.135335, 0.541341)]:
        terms = model.terms({"theta_h": 11, "theta_c": 12, "tau": tau})
        logs = [terms["prior:tau"], terms["prior:tau"] + terms["jacobian:tau"]]
        np.testing.assert_allclose(np.exp(logs), [density, of_log], atol=1e-6)


def test_both_joint_modes():
    modes = {
        "constrained": (11.437547, 11.861211, 2.543469),
        "unconstrained": (11.526660, 11.788138, 4.680023),
    }
    for scale, expected in modes.items():
        params = pb.find_map(normal(), scale=scale).params
        np.testing.assert_allclose([params[name] for name in MOMENTS], expected, atol=2e-6)


def test_quadrature_gives_the_reference_values():
    exact = borrowing.quadrature(normal())
    for name, expected in MOMENTS.items():
        np.testing.assert_allclose([exact.mean[name], exact.sd[name]], expected, atol=1e-6)
    assert exact.log_evidence == pytest.approx(-4.566001, abs=1e-6)
    assert borrowing.patients_borrowed(normal()) == (pytest.approx(3.590, abs=5e-4), 0, "patients")
    for name in MOMENTS:
        assert exact.cdf(name, exact.quantile(name, 0.9)) == pytest.approx(0.9, abs=1e-9)
    assert exact.summary()["mean"][0] == exact.mean["theta_c"]


def test_quadrature_with_the_vague_prior():
    exact = borrowing.quadrature(normal(VAGUE))
    assert exact.mean["tau"] == pytest.approx(87.771, abs=1e-3)
    assert 1 - exact.cdf("tau", 100) == pytest.approx(0.15972, abs=2e-5)
    assert exact.mean["log_tau"] == pytest.approx(0.83051, abs=1e-5)
    assert exact.sd["log_tau"] == pytest.approx(3.4824, abs=1e-4)
    found = exact.mean["theta_c"], exact.sd["theta_c"]
    np.testing.assert_allclose(found, (11.964411, 0.664769), atol=1e-6)


def test_the_full_conditionals(x64):
    known = borrowing.conditionals(normal())
    tau = known.tau(theta_h=11, theta_c=12.2)
    assert isinstance(tau, pb.Gamma)
    np.testing.assert_allclose([tau.concentration, tau.rate], [2.5, 1.22])
    theta_c = known.theta_c(theta_h=11, tau=1)
    np.testing.assert_allclose([theta_c.loc, theta_c.scale**2], [11.933333, 1 / 3], atol=1e-6)
    theta_h = known.theta_h(theta_c=12, tau=1)
    np.testing.assert_allclose([theta_h.loc, theta_h.scale**-2], [29.68 / 2.64, 2.64])

    prior = pb.Mixture([0.3, 0.7], [pb.Exponential(rate=2), pb.Gamma(50, rate=1)])
    tau = np.array([0.1, 2, 40])
    joint = prior.log_prob(tau) + stats.norm(0, tau**-0.5).logpdf(0.2)
    given_thetas = borrowing.conditionals(normal(prior)).tau(theta_h=11, theta_c=11.2)
    assert np.ptp(given_thetas.log_prob(tau) - joint) < 1e-10


@pytest.mark.parametrize(
    ("route", "precision"),
    [(pb.sample, VAGUE), (pb.sample, APART), (borrowing.gibbs, HOBBS), (borrowing.gibbs, POINT)],
    ids=["hmc-vague", "hmc-apart", "gibbs-slice", "gibbs-point"],
)
def test_the_three_routes_agree(route, precision):
    for seed, mean in enumerate([12.4, 14.0]):
        model = normal(precision, mean, treatment=13.5)
        exact, fit = borrowing.quadrature(model), route(model, seed=seed)
        assert isinstance(fit, pb.Fit) and not fit.problems
        for name in ("theta_h", "theta_c", "drift", "difference"):
            assert_moments(fit.draws[name], exact.mean[name], exact.sd[name])
        assert_moments(np.log(fit.draws["tau"]), exact.mean["log_tau"], exact.sd["log_tau"])


def test_the_entry_point_and_a_seeded_gibbs_run():
    for fit in (pb.sample(normal(), seed=1), borrowing.gibbs(normal(), seed=1)):
        assert fit.parameters == tuple(MOMENTS) and fit.draws["tau"].dtype == np.float64
        for name, expected in MOMENTS.items():
            assert_moments(fit.draws[name], *expected)
    assert not jax.config.jax_enable_x64
    again = borrowing.gibbs(normal(), seed=fit.seed)
    np.testing.assert_array_equal(again.draws["tau"], fit.draws["tau"])


def by_scipy(density, points, mean):
    """The evidence for the control's mean, and the posterior mean of theta_c."""
    variance = 1 / (1 / 25 + 1 / 0.625)
    centre = variance * (10 / 25 + 10.8 / 0.625)

    def integrand(log_tau):
        spread = variance + 0.5 + math.exp(-log_tau)
        weight = density(math.exp(log_tau)) * math.exp(log_tau - (mean - centre) ** 2 / spread / 2)
        return weight / math.sqrt(2 * math.pi * spread) * np.array([1, 0.5 / spread])

    total, pull = integrate.quad_vec(integrand, -40, 60, points=np.log(points), epsrel=1e-10)[0]
    return math.log(total) + stats.norm(10, 25.625**0.5).logpdf(10.8), mean - (mean - centre) * (
        pull / total
    )


@pytest.mark.parametrize(
    ("prior", "density", "mean"),
    [
        (APART, lambda x: 0.9 * stats.halfnorm.pdf(x, 0, 5) + stats.norm.pdf(x, 200, 0.1) / 10, 13),
        (GAMMA, lambda x: x * math.exp(-x / 2) / 4, 100),
        (
            borrowing.precision_from_sd(pb.HalfNormal(1)),
            lambda x: math.exp(-0.5 / x) * x**-1.5 / math.sqrt(2 * math.pi),
            12.4,
        ),
    ],
    ids=["narrow spike", "far conflict", "prior on the sd"],
)
def test_quadrature_matches_scipy(prior, density, mean):
    exact = borrowing.quadrature(normal(prior, mean))
    expected = by_scipy(density, [1e-4, 1e-2, 1, 199, 200, 201], mean)
    np.testing.assert_allclose([exact.log_evidence, exact.mean["theta_c"]], expected, atol=1e-7)


def test_a_precision_with_no_mean_is_reported_as_infinite():
    exact = borrowing.quadrature(normal(borrowing.precision_from_sd(pb.HalfNormal(1))))
    assert exact.mean["tau"] == exact.sd["tau"] == math.inf
    assert 0.01 < exact.cdf("tau", 0.3) < exact.cdf("tau", 3) < 0.9
    with pytest.raises(ValueError, match="too heavy"):
        borrowing.quadrature(normal(pb.InverseGamma(0.001, scale=0.001)))


def test_the_references_have_closed_forms():
    studies = [borrowing.NormalArm(10.8, 2.5, 10), borrowing.NormalArm(9, 1, 4)]
    model = normal(historical=studies)
    none, pooled = map(
        borrowing.quadrature, [borrowing.no_borrowing(model), borrowing.pooled(model)]
    )
    assert (none.mean["theta_c"], none.sd["theta_c"]) == pytest.approx((12.4, 0.5**0.5))
    precisions = np.array([0.04, 1.6, 4, 2])
    assert pooled.mean["theta_c"] == pytest.approx(np.average([10, 10.8, 9, 12.4], 0, precisions))
    assert pooled.sd["theta_c"] == pytest.approx(precisions.sum() ** -0.5)
    with pytest.raises(ValueError, match="between_study_sd is not 0"):
        borrowing.quadrature(model)


@given(st.floats(-30, 50), st.floats(-8, 8), st.floats(-1e4, 1e4))
def test_a_change_of_units_changes_only_the_units(mean, log_unit, origin):
    unit = 10**log_unit
    rescaled = borrowing.commensurate(
        historical=borrowing.NormalArm(unit * (origin + 10.8), unit * 2.5, 10),
        control=borrowing.NormalArm(unit * (origin + mean), unit * 2, 8),
        prior=pb.Normal(unit * (origin + 10), unit * 5),
        precision=pb.Gamma(2, rate=0.5 * unit**2),
    )
    first, second = borrowing.quadrature(normal(mean=mean)), borrowing.quadrature(rescaled)
    assert second.mean["theta_c"] / unit - origin == pytest.approx(first.mean["theta_c"], abs=1e-7)
    assert second.mean["tau"] * unit**2 == pytest.approx(first.mean["tau"], rel=1e-7)
