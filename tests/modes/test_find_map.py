import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pullback as pb
from tests import worked_examples
from tests.modes.models import truncated_prior

pytestmark = pytest.mark.filterwarnings("error::pullback.ConvergenceWarning")

ROSENBROCK = pb.Model({"x": pb.real(2)}, lambda x: -100 * (x[1] - x[0] ** 2) ** 2 - (1 - x[0]) ** 2)
GAMMA = pb.Model(
    {"x": lambda data: pb.Gamma(data["a"], rate=data["rate"])}, data={"a": 1.0, "rate": 1.0}
)
BETA = pb.Model({"p": lambda data: pb.Beta(data["a"], data["b"])}, data={"a": 1.0, "b": 1.0})
NEAR_ZERO = pb.Model(
    {"x": pb.positive()}, lambda x, data: -((x - data["centre"]) ** 2), data={"centre": 0.0}
)
SEPARATED = np.array([[1.0, 0.2], [0.5, -0.4], [-0.1, 2.0]])
FUNNEL = pb.Model(
    {
        "mu": pb.Normal(0, 5),
        "tau": pb.HalfCauchy(5),
        "x": lambda mu, tau: pb.Normal(mu, tau).expand(4),
    },
    lambda x: pb.Normal(x, 10).log_prob(np.array([28, 8, -3, 7])).sum(),
)


def loudly(model, status, scale="constrained", **options):
    with pytest.warns(pb.ConvergenceWarning, match=status):
        mode = pb.find_map(model, scale=scale, **options)
    assert mode.status == status
    return mode


@pytest.mark.parametrize(
    ("model", "constrained", "unconstrained"),
    [
        (worked_examples.event_rate(), {"rate": 0.5}, {"rate": 8 / 14}),
        (worked_examples.event_rate(reference=40.0), {"rate": 0.5}, {"rate": 8 / 14}),
        (worked_examples.one_arm(), {"p": 2 / 3}, {"p": 9 / 14}),
        (truncated_prior(), {"p": 0.571429}, {"p": 0.517147}),
        (worked_examples.two_arms(), {"p": [7 / 20, 3 / 20]}, {"p": [8 / 22, 4 / 22]}),
        (
            worked_examples.commensurate(),
            {"theta_h": 11.437547, "theta_c": 11.861211, "tau": 2.543469},
            {"theta_h": 11.526660, "theta_c": 11.788138, "tau": 4.680023},
        ),
    ],
)
def test_worked_examples(model, constrained, unconstrained):
    for scale, expected in {"constrained": constrained, "unconstrained": unconstrained}.items():
        mode = pb.find_map(model, scale=scale)
        assert (mode.status, mode.scale, mode.starts, mode.others) == ("converged", scale, 4, ())
        for name, value in expected.items():
            np.testing.assert_allclose(mode.params[name], value, rtol=0, atol=1e-6)


def test_exponential_is_highest_on_its_boundary():
    assert 0 <= loudly(GAMMA, "boundary").params["x"] < 1e-9
    assert pb.find_map(GAMMA, scale="unconstrained").params["x"] == pytest.approx(1)


def test_gamma_of_a_half_is_unbounded():
    model = GAMMA.with_data({"a": 0.5})
    assert loudly(model, "unbounded").params["x"] < 1e-9
    assert pb.find_map(model, scale="unconstrained").params["x"] == pytest.approx(0.5)


@given(
    a=st.sampled_from([0.01, 0.9, 0.999, 1.0, 1.001, 1.1, 3.0, 1e6]),
    log_rate=st.floats(-25, 25),
    seed=st.integers(0, 99),
)
def test_gamma_modes_at_any_scale(a, log_rate, seed):
    rate = np.exp(log_rate)
    model = GAMMA.with_data({"a": a, "rate": rate})
    found = pb.find_map(model, scale="unconstrained", seed=seed).params["x"]
    assert found == pytest.approx(a / rate, rel=1e-7, abs=0)
    if a > 1:
        found = pb.find_map(model, scale="constrained", seed=seed).params["x"]
        assert found == pytest.approx((a - 1) / rate, rel=1e-7, abs=0)
    else:
        mode = loudly(model, "boundary" if a == 1 else "unbounded", seed=seed)
        assert mode.params["x"] * rate < 1e-9


@pytest.mark.parametrize("start", [1e-300, 1e-15, 1 - 1e-15])
def test_a_vanishing_gradient_in_a_tail_is_not_a_mode(start):
    model = pb.Model({"p": pb.unit_interval()}, lambda p: -((p - 0.1) ** 2))
    assert pb.find_map(model, scale="constrained", init={"p": start}).params["p"] == pytest.approx(
        0.1
    )


@pytest.mark.parametrize("centre", [1e-2, 1e-3, 1e-4])
def test_a_faint_mode_beside_a_boundary_is_a_mode(centre):
    mode = pb.find_map(NEAR_ZERO.with_data({"centre": centre}), scale="constrained")
    assert mode.params["x"] == pytest.approx(centre, rel=1e-6)
    loudly(NEAR_ZERO.with_data({"centre": -centre}), "boundary")


def test_supremum_on_a_boundary_that_depends_on_another_parameter():
    model = pb.Model(
        {"a": pb.Beta(2, 2), "b": lambda a: pb.Uniform(0, a)},
        lambda b: pb.Binomial(10, probs=b).log_prob(7),
    )
    mode = loudly(model, "boundary")
    assert mode.params == pytest.approx({"a": 7 / 11, "b": 7 / 11}, abs=1e-7)
    assert mode.params["b"] <= mode.params["a"]
    assert "boundary of b " in mode.message
    assert not mode.others


@pytest.mark.parametrize("size", [4, 80])
def test_zero_counts_put_a_simplex_on_its_boundary(size):
    counts = np.resize([5.0, 0, 3, 1], size)
    model = pb.Model({"p": pb.Dirichlet(counts + 1)})
    np.testing.assert_allclose(
        loudly(model, "boundary").params["p"], counts / counts.sum(), atol=1e-7
    )


def test_boundaries_among_many_dimensions():
    y = np.random.default_rng(0).normal(size=500) * np.logspace(-2, 2, 500)
    model = pb.Model({"x": pb.positive(500)}, lambda x: -jnp.sum((x - y) ** 2))
    np.testing.assert_allclose(loudly(model, "boundary").params["x"], np.maximum(y, 0), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "status", "words"),
    [
        (FUNNEL, "unbounded", "edge of tau"),
        (BETA.with_data({"a": 2.0, "b": 0.5}), "unbounded", "edge of p"),
        (BETA.with_data({"a": 2.0}), "boundary", "boundary of p"),
        (BETA, "not_converged", "flat"),
        (pb.Model({"p": pb.unit_interval()}, lambda p: -jnp.log1p(-p) / 2), "unbounded", "of p"),
        (pb.Model({"x": pb.real()}, lambda x: x), "unbounded", "edge of x"),
        (
            pb.Model({"x": pb.real(2)}, lambda x: jax.nn.log_sigmoid(SEPARATED @ x).sum()),
            "boundary",
            "infinity",
        ),
        (pb.Model({"x": pb.real(2)}, lambda x: -((x.sum() - 1) ** 2)), "not_converged", "ridge"),
        (pb.Model({"x": pb.real(2)}, lambda x: -((x.prod() - 1) ** 2)), "not_converged", "ridge"),
        (
            pb.Model({"x": pb.real(60)}, lambda x: -jnp.sum(jnp.diff(x) ** 2)),
            "not_converged",
            "ridge",
        ),
        (
            pb.Model({"x": pb.real()}, lambda x: jnp.where(x < 20, x, -jnp.inf)),
            "not_converged",
            "jump",
        ),
    ],
)
def test_what_is_not_a_mode_is_named(model, status, words):
    assert words in loudly(model, status).message


def test_a_local_mode_beside_a_singularity_comes_with_a_warning():
    model = pb.Model({"x": pb.Gamma(0.5, rate=1)}, lambda x: -((x - 4) ** 2) / 2)
    with pytest.warns(pb.ConvergenceWarning, match="only local. The density is unbounded"):
        mode = pb.find_map(model, scale="constrained", init=[{"x": 0.01}, {"x": 1}])
    assert [each.status for each in mode.optima] == ["converged", "unbounded"]
    assert mode.params["x"] == pytest.approx((3 + 7**0.5) / 2)


def test_rosenbrock():
    start = {"x": [-1.2, 1]}
    np.testing.assert_allclose(
        pb.find_map(ROSENBROCK, scale="constrained", init=start).params["x"], 1
    )
    cut = loudly(ROSENBROCK, "not_converged", init=start, max_iterations=2)
    assert cut.iterations == 2
    assert -24.2 < cut.log_density == pytest.approx(ROSENBROCK.unconstrained_log_density(cut.u))
    assert pb.find_map(ROSENBROCK, scale="constrained", init=cut).status == "converged"


@pytest.mark.parametrize("optimizer", [optax.adam(0.02), optax.lbfgs()])
def test_any_optax_optimiser(optimizer):
    mode = pb.find_map(ROSENBROCK, scale="constrained", optimizer=optimizer)
    np.testing.assert_allclose(mode.params["x"], 1)


def test_an_optimiser_that_diverges_keeps_the_best_point():
    mode = loudly(ROSENBROCK, "not_converged", init={"x": [-1.2, 1]}, optimizer=optax.sgd(1.0))
    np.testing.assert_array_equal(mode.params["x"], [-1.2, 1])


def test_distinct_optima_are_reported_and_a_saddle_is_left():
    model = pb.Model({"x": pb.real(2)}, lambda x: -((x[0] ** 2 - 1) ** 2) - x[1] ** 2)
    mode = pb.find_map(model, scale="constrained", starts=8)
    assert sorted(each.params["x"][0] for each in mode.optima) == pytest.approx([-1, 1])
    assert sum(each.starts for each in mode.optima) == 8
    from_saddle = pb.find_map(model, scale="constrained", init={"x": 0})
    np.testing.assert_allclose(np.abs(from_saddle.params["x"]), [1, 0], atol=1e-9)


@pytest.mark.parametrize("size", [6, 120])
def test_a_badly_scaled_regression_matches_least_squares(size):
    rng = np.random.default_rng(size)
    x = (rng.normal(size=(400, size)) + 10) * np.logspace(-4, 4, size)
    y = x @ (rng.normal(size=size) / np.logspace(-4, 4, size)) + rng.normal(size=400)
    model = pb.Model(
        {"beta": pb.real(size), "sigma": pb.positive()},
        lambda beta, sigma, data: pb.Normal(data["x"] @ beta, sigma).log_prob(data["y"]).sum(),
        data={"x": x, "y": y},
    )
    mode = pb.find_map(model, scale="constrained")
    beta = np.linalg.lstsq(x / x[0], y)[0] / x[0]
    np.testing.assert_allclose(mode.params["beta"], beta, rtol=1e-6)
    assert mode.params["sigma"] == pytest.approx(np.sqrt(np.mean((y - x @ beta) ** 2)), rel=1e-7)


def test_noise_a_billion_times_below_the_signal_is_not_a_funnel():
    x = np.random.default_rng(0).normal(size=(100, 3))
    y = x @ [1, 2, 3] + 1e-9 * np.random.default_rng(1).normal(size=100)
    model = pb.Model(
        {"beta": pb.real(3), "sigma": pb.positive()},
        lambda beta, sigma, data: pb.Normal(x @ beta, sigma).log_prob(data).sum(),
        data=y,
    )
    mode = pb.find_map(model, scale="constrained")
    assert mode.params["sigma"] == pytest.approx(
        (np.linalg.lstsq(x, y)[1][0] / 100) ** 0.5, 1e-4, 0
    )
    assert not mode.others
    loudly(model.with_data(x @ [1, 2, 3]), "unbounded")


def test_a_kink_that_only_traps_the_optimiser_is_not_a_mode():
    model = pb.Model(
        {"x": pb.real(2)}, lambda x: -10 * abs(x[0] - x[1]) - jnp.sum((x - np.array([1, 2])) ** 2)
    )
    assert "kink" in loudly(model, "not_converged").message


def test_a_unit_vector_has_a_mode_despite_its_spare_radius():
    model = pb.Model({"x": pb.unit_vector(3)}, lambda x: x @ np.array([2.0, -1, 2]))
    mode = pb.find_map(model, scale="constrained")
    np.testing.assert_allclose(mode.params["x"], np.array([2, -1, 2]) / 3)
    assert mode.log_density == pytest.approx(3)


def test_refits_compile_nothing(caplog):
    pb.laplace(GAMMA).sample(0, 5)
    with jax.log_compiles():
        for rate in (2.0, 5.0):
            model = GAMMA.with_data({"a": 3.0, "rate": rate})
            assert pb.find_map(model, scale="constrained").params["x"] == pytest.approx(2 / rate)
            pb.laplace(model).sample(0, 50)
    assert not caplog.records


def test_a_mode_starts_the_sampler():
    model = pb.Model(
        {"x": pb.real()}, lambda x: jnp.where(x > 1e4, -((x - 2e4) ** 2) / 2, -jnp.inf)
    )
    mode = pb.find_map(model, scale="unconstrained", init={"x": 1.5e4})
    assert pb.sample(model, init=mode, seed=0).draws["x"].mean() == pytest.approx(2e4, abs=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "scale"),
        ({"scale": "natural"}, "must be .constrained"),
        ({"scale": "constrained", "init": {"x": -1}}, "outside its support"),
        ({"scale": "constrained", "init": [{"x": 1}], "starts": 2}, "Leave starts out"),
        ({"scale": "constrained", "optimizer": optax.adam}, "optax.adam"),
        ({"scale": "constrained", "max_iterations": 0}, "max_iterations"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pb.find_map(GAMMA, **options)


def test_a_wrong_log_det_is_refused():
    model = pb.Model({"x": pb.bijector(jnp.exp, log_det=lambda u: 2 * u)}, lambda x: -x)
    for run in (lambda model: pb.find_map(model, scale="constrained"), pb.laplace, pb.integrate):
        with pytest.raises(pb.CheckError, match="doubled"):
            run(model)
