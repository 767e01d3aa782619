"""Posteriors that the conditional Gaussian transport must make fast and right, unasked."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import pullback as pb
from pullback.sampling.adaptation.latent import hessian_products
from pullback.sampling.backend.programs import programs_for
from tests import latent_targets, scoring, traps
from tests.hard_targets import HardTarget
from tests.sampling.assertions import assert_moments, assert_same_draws
from tests.sampling.test_traps import fits

RNG = np.random.default_rng(0)
SERIES = np.cumsum(RNG.normal(0, 0.1, 30)) + RNG.normal(0, 0.15, 30)
SERIES[10:20] = np.nan
BROWNIAN = latent_targets.brownian_model(SERIES)
TAU = {"tau": traps.hidden_scale_quantile([scoring.TAIL, 1 - scoring.TAIL])}

NECKS = {
    "funnel": lambda: (latent_targets.funnel_model(), latent_targets.funnel_answer().quantiles),
    "brownian": lambda: (BROWNIAN, latent_targets.brownian_quantiles(SERIES)),
    "hidden scale": lambda: (traps.hidden_scale().model, TAU),
    "hidden scale in company": lambda: (traps.hidden_scale(**traps.COMPANY).model, TAU),
}


def cost(fit):
    return fit.num_gradients / fit.diagnostics.least_ess


@pytest.mark.parametrize("name", NECKS)
def test_a_neck_in_log_density_is_clean_cheap_and_right_in_its_tails(name):
    model, quantiles = NECKS[name]()
    runs = fits(HardTarget(model, None), 20)
    clean = [fit for fit in runs if not fit.problems]
    assert len(clean) >= 19
    assert np.median([cost(fit) for fit in runs]) < 60
    for scale, points in quantiles.items():
        assert scoring.tails([fit.draws[scale] for fit in clean], points).right


def test_a_scale_is_found_within_the_vector_that_it_governs():
    model = pb.Model(
        {"x": pb.real(20)},
        lambda x: -(x[7] ** 2) / 18 + pb.Normal(0, jnp.exp(x[7])).log_prob(jnp.delete(x, 7)).sum(),
    )
    fit = pb.sample(model, seed=1)
    assert fit.tuning.latent == "x (19 elements; diagonal)"
    assert_moments(fit.draws["x"][..., 7], 0, 3)


def test_a_declared_series_gives_its_scale_the_exact_posterior():
    y, rho = np.cumsum(np.random.default_rng(1).normal(0, 0.05, 300)), 0.98
    y = y + np.random.default_rng(2).normal(0, 1, 300)
    model = pb.Model(
        {"scale": pb.HalfNormal(1), "x": lambda scale: pb.AR1(300, 0.0, rho, scale)},
        lambda x: pb.Normal(x, 1).log_prob(y).sum(),
    )
    lags = np.abs(np.subtract.outer(*2 * [np.arange(300)]))
    values, vectors = np.linalg.eigh(rho**lags / (1 - rho**2))
    grid = np.linspace(0, 0.5, 2001)
    sds = np.sqrt(1 + np.outer(grid**2, values))
    log_density = stats.norm.logpdf(y @ vectors, 0, sds).sum(axis=1) - grid**2 / 2
    density = np.exp(log_density - log_density.max())
    mass, first, second = (integrate.trapezoid(density * grid**k) for k in range(3))
    fit = pb.sample(model, seed=1)
    assert fit.tuning.latent == "x (300 elements; sparse, 1 at most below each pivot)"
    assert_moments(fit.draws["scale"], first / mass, np.sqrt(second / mass - (first / mass) ** 2))
    assert cost(fit) < 60


def test_a_run_that_is_saved_and_extended_is_one_run(tmp_path):
    whole = pb.sample(BROWNIAN, seed=1, draws=2000)
    with pytest.warns(pb.SamplingWarning):
        pb.sample(BROWNIAN, seed=1, draws=30).save(tmp_path / "fit")
    extended = pb.extend(BROWNIAN, pb.load(tmp_path / "fit"), draws=1970)
    assert extended.tuning.latent == whole.tuning.latent is not None
    assert_same_draws(extended, whole)


def test_a_transport_serves_as_the_tuning_for_other_data():
    earlier = pb.sample(BROWNIAN, seed=1)
    shifted = BROWNIAN.with_data({"y": 1.02 * BROWNIAN.data["y"]})
    fit = pb.sample(shifted, seed=2, tuning=earlier, draws=3000)
    assert fit.tuning.latent == earlier.tuning.latent
    exact = latent_targets.brownian_answer(1.02 * SERIES).moments["x"]
    assert scoring.error(fit.draws["x"], exact) < scoring.MOST_STANDARD_ERRORS


def test_a_tuning_is_refused_if_one_of_its_latent_values_has_become_a_parent():
    def model(child):
        params = {"v": pb.Normal(0, 3), "x": pb.real(9), "a": pb.Normal(0, 1), "y": child}
        return pb.Model(params, lambda v, x: pb.Normal(0, jnp.exp(v / 2)).log_prob(x).sum())

    earlier = pb.sample(model(lambda a: pb.Normal(a, 1)), seed=1)
    assert earlier.tuning.latent.startswith("x")
    with pytest.raises(ValueError, match="or hierarchy"):
        pb.sample(model(lambda a, x: pb.Normal(a + x[0], 1)), tuning=earlier)


def test_a_regression_with_a_noise_scale_seldom_pays_for_a_transport():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 3))
    y = X.sum(axis=1) + rng.normal(size=20)
    model = pb.Model(
        {"b": pb.Normal(0, 10).expand(3), "sd": pb.HalfNormal(5)},
        lambda b, sd: pb.Normal(X @ b, sd).log_prob(y).sum(),
    )
    tunings = [fit.tuning for fit in fits(HardTarget(model, None), 100, draws=10)]
    assert sum(bool(x.latent) or "transport" in " ".join(x.events) for x in tunings) <= 3


def test_many_skewed_elements_compile_no_search():
    model = pb.Model({"x": pb.HalfNormal(1).expand(200)})
    assert pb.sample(model, seed=1).tuning.trajectory_length > 4  # Slow enough for one.
    with jax.enable_x64(True):
        assert hessian_products not in [key[0] for key in programs_for(model).compiled]


def test_a_gap_in_a_long_series_is_not_hidden_by_the_rest():
    is_seen = np.arange(2000) // 200 != 4
    model = pb.Model(
        {"x": pb.real(2000)}, lambda x: -jnp.sum(jnp.diff(x) ** 2) / 2 - 2 * jnp.sum(is_seen * x**2)
    )
    assert any(fit.tuning.latent for fit in fits(HardTarget(model, None), 3, draws=10))


def test_a_density_with_one_derivative_is_sampled_without_the_transport():
    (fit,) = fits(HardTarget(latent_targets.without_hessian(BROWNIAN), None), 1, draws=100)
    assert fit.tuning.latent is None


def horseshoe_tail(y):
    """P(|effect| < 0.01) for an effect with a horseshoe prior, seen once with unit noise."""
    local = np.exp(np.linspace(-25, 12, 20_001))
    weights = local / (1 + local**2) * stats.norm.pdf(y, 0, np.hypot(1, local))
    gain = local**2 / (1 + local**2)
    posterior = stats.norm(gain * y, np.sqrt(gain))
    return weights @ (posterior.cdf(0.01) - posterior.cdf(-0.01)) / weights.sum()


def test_the_necks_of_a_horseshoe_in_log_density_are_entered_or_reported():
    y = np.array([0.0, 0.5, -1, 2, 3, 6])

    def log_density(local, effect):
        return (pb.Normal(0, local).log_prob(effect) + pb.Normal(effect, 1).log_prob(y)).sum()

    model = pb.Model({"local": pb.HalfCauchy(1).expand(6), "effect": pb.real(6)}, log_density)
    shares = np.array([horseshoe_tail(each) for each in y[:3]])
    for fit in fits(HardTarget(model, None), 10):
        if not fit.problems:
            near_zero = np.abs(fit.draws["effect"][..., :3]) < 0.01
            assert_moments(near_zero, shares, np.sqrt(shares * (1 - shares)))
