"""Draws against known answers. Any reported problem is a warning, and so fails these tests."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import pullback as pb
from tests import worked_examples
from tests.sampling.assertions import assert_moments, error

COMMENSURATE = worked_examples.commensurate()


@pytest.mark.parametrize("reference", [None, 40.0])
def test_event_rate(reference):
    fit = pb.sample(worked_examples.event_rate(reference), seed=1)
    assert_moments(fit.draws["rate"], 0.571429, 0.202031)


@pytest.mark.parametrize(("jacobians", "mean"), [(0, 0.5), (2, 0.642857)])
def test_the_tolerance_catches_a_missing_or_doubled_jacobian(jacobians, mean):
    model = pb.Model({"rate": pb.Gamma(8, rate=14)}, lambda rate: (jacobians - 1) * jnp.log(rate))
    draws = pb.sample(model, seed=1).draws["rate"]
    assert error(draws, 0.571429, 0.202031) > 10
    assert_moments(draws, mean, np.sqrt(mean / 14))


def test_one_arm():
    assert_moments(pb.sample(worked_examples.one_arm(), seed=1).draws["p"], 0.642857, 0.123718)


def test_two_arms_with_contrasts_computed_draw_by_draw():
    fit = pb.sample(worked_examples.two_arms(), seed=1, draws=4000)
    assert_moments(fit.draws["difference"], 0.181818, 0.128565)
    assert_moments(fit.draws["difference"] > 0, 0.920542, np.sqrt(0.920542 * 0.079458))
    ratio = fit.summary("ratio")["ratio"]
    assert abs(ratio["mean"] - 28 / 11) < 4.5 * ratio["mcse_mean"] < 0.2


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "nuts"}, {"method": "metropolis"}, {"dtype": np.float32}, {"chains": 5}],
    ids=str,
)
def test_commensurate(options):
    fit = pb.sample(COMMENSURATE, seed=1, **options)
    assert_moments(fit.draws["theta_h"], 11.439996, 0.615970)
    assert_moments(fit.draws["theta_c"], 11.859203, 0.587470)
    assert_moments(fit.draws["tau"], 3.859078, 2.776987)
    assert fit.draws["drift"].shape == (options.get("chains", len(fit.stats["lp"])), 1000)
    assert fit.draws["drift"].dtype == options.get("dtype", np.float64)
    assert len(np.unique(fit.draws["tau"][:, -1])) == len(fit.stats["lp"])


def test_ordered_exponentials():
    model = pb.Model({"x": pb.ordered(3, lower=0)}, lambda x: -x.sum())
    variances = np.cumsum([1 / 9, 1 / 4, 1])
    assert_moments(pb.sample(model, seed=1).draws["x"], [1 / 3, 5 / 6, 11 / 6], variances**0.5)
    with pytest.raises(ValueError, match=r'init\["x"\] is \[1., 1., 2.\].*no ties'):
        pb.sample(model, init={"x": [1, 1, 2]})


def test_a_bound_that_is_another_parameter():
    model = pb.Model({"x": pb.Uniform(0, 1), "y": lambda x: pb.Uniform(0, x)})
    draws = pb.sample(model, seed=1).draws
    assert (draws["y"] < draws["x"]).all()
    assert_moments(draws["x"], 0.5, 12**-0.5)
    assert_moments(draws["y"], 0.25, 7**0.5 / 12)


def lkj_model(k):
    rows, columns = np.tril_indices(k, -1)
    return pb.Model(
        {"factor": pb.LKJCholesky(k, 1)},
        derived=lambda factor: {"r": (factor @ factor.T)[rows, columns]},
    )


@pytest.mark.parametrize("k", [5, 10])
def test_lkj_correlations_and_their_fixed_elements_raise_no_alarm(k):
    assert_moments(pb.sample(lkj_model(k), seed=1).draws["r"], 0, (k + 1) ** -0.5)


@pytest.mark.filterwarnings("ignore::pullback.SamplingWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_correlation_matrix_starts_unaided(dtype):
    y = np.random.default_rng(0).normal(size=(3, 100))
    model = pb.Model(
        {"factor": pb.LKJCholesky(100, 1)},
        lambda factor: pb.MultivariateNormal(0, scale_tril=factor).log_prob(y).sum(),
    )
    fit = pb.sample(model, seed=1, chains=2, warmup=0, draws=1, dtype=dtype)
    # A factor that is numerically singular would put the likelihood far below this.
    assert (fit.stats["lp"] > -1e4).all()
    np.testing.assert_allclose((fit.draws["factor"] ** 2).sum(axis=-1), 1, rtol=1e-5)


def test_a_direction_on_the_sphere():
    model = pb.Model({"x": pb.unit_vector(3)}, lambda x: 4 * x[0])
    mean = 1 / np.tanh(4) - 1 / 4
    assert_moments(
        pb.sample(model, seed=1).draws["x"][..., 0], mean, np.sqrt(1 - mean / 2 - mean**2)
    )


SCALES = pb.Model(
    {"x": lambda data: pb.Normal(data["loc"], data["scale"])},
    data={"loc": [1e5, 0], "scale": [2.5e4, 1e-3]},
)


@pytest.mark.parametrize("method", ["auto", "metropolis"])
@pytest.mark.parametrize("at_mode", [False, True])
@pytest.mark.parametrize(
    ("loc", "scale"), [([1e5, 0], [2.5e4, 1e-3]), ([3, -1e9], [1e-9, 1e7]), ([1e6, 0], [1, 1])]
)
def test_very_different_scales(loc, scale, at_mode, method):
    model = SCALES.with_data({"loc": loc, "scale": scale})
    fit = pb.sample(model, seed=1, init={"x": loc} if at_mode else None, method=method)
    assert_moments(fit.draws["x"], loc, scale)


@pytest.mark.parametrize(("dimension", "rank", "most_gradients"), [(20, 20, 10), (300, 3, 40)])
def test_strong_correlations_cost_few_gradients(dimension, rank, most_gradients):
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(dimension, rank)) * np.geomspace(1, 30, rank)
    cov = np.eye(dimension) + loadings @ loadings.T / dimension
    model = pb.Model(
        {"x": pb.real(dimension)}, lambda x, data: -x @ data @ x / 2, data=np.linalg.inv(cov)
    )
    fit = pb.sample(model, seed=1)
    assert_moments(fit.draws["x"], 0, np.sqrt(np.diag(cov)))
    assert fit.num_gradients / fit.diagnostics.ess_tail.min() < most_gradients


def test_a_declared_prior_with_mass_beyond_float64_resolution():
    fit = pb.sample(pb.Model({"p": pb.Beta(0.01, 0.01)}), seed=1)
    assert (fit.draws["p"] == 1).any()
    assert_moments(fit.draws["p"], 0.5, np.sqrt(0.25 / 1.02))


def test_a_density_with_no_gradient_turns_to_metropolis():
    def on_host(x):
        return (-np.abs(np.asarray(x, np.float32) - 2)).astype(np.float32)

    call = functools.partial(jax.pure_callback, on_host, vmap_method="expand_dims")
    model = pb.Model({"x": pb.real()}, lambda x: call(jax.ShapeDtypeStruct((), np.float32), x))
    with pytest.raises(ValueError, match=r"rounds to float32.*jax_enable_x64"):
        pb.sample(model)
    fit = pb.sample(model, seed=1, draws=600, dtype=np.float32)
    assert (fit.tuning.method, fit.num_gradients) == ("metropolis", 0)
    assert_moments(fit.draws["x"], 2, 2**0.5)
    with pytest.raises(ValueError, match=r'cannot differentiate.*method="metropolis"'):
        pb.sample(model, method="hmc", dtype=np.float32)


def test_many_short_chains_are_judged_by_nested_r_hat():
    fit = pb.sample(worked_examples.event_rate(), seed=1, chains=512, draws=10)
    log_rate = np.log(fit.draws["rate"])
    assert_moments(log_rate, special.digamma(8) - np.log(14), special.polygamma(1, 8) ** 0.5)
    assert fit.superchains == 16
    assert fit.summary()["rate"]["r_hat_nested"] < 1.01
