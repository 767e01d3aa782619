"""Each status on many data sets, since one that rests on rounding holds for most of them."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import pullback as pb


def generators(count):
    return map(np.random.default_rng, range(count))


def expect(status, model, x=None, scale="constrained"):
    """Every start must end with this status, and at ``x``."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pb.ConvergenceWarning)
        mode = pb.find_map(model, scale=scale)
    assert {each.status for each in mode.optima} == {status}, mode
    if x is not None:
        np.testing.assert_allclose(mode.params["x"], x, rtol=1e-6, atol=1e-6)
    return mode


@pytest.mark.parametrize("size", [40, 500])
def test_the_nearest_positive_vector(size):
    model = pb.Model(
        {"x": pb.positive(size)}, lambda x, data: -jnp.sum((x - data) ** 2), data=np.zeros(size)
    )
    for rng in generators(24):
        y = rng.normal(size=size) * np.logspace(-2, 2, size)
        expect("boundary", model.with_data(y), np.maximum(y, 0))
        expect("converged", model.with_data(abs(y)), abs(y))
        expect("converged", model.with_data(y), (y + np.sqrt(y**2 + 2)) / 2, "unconstrained")


def test_non_negative_least_squares():
    model = pb.Model(
        {"x": pb.positive(60)},
        lambda x, data: -jnp.sum((data["a"] @ x - data["y"]) ** 2),
        data={"a": np.zeros((120, 60)), "y": np.zeros(120)},
    )
    for rng in generators(8):
        a = rng.normal(0.5, 1, (120, 60))
        y = a @ rng.normal(size=60) + rng.normal(size=120)
        expect("boundary", model.with_data({"a": a, "y": y}), optimize.nnls(a, y)[0])


@pytest.mark.parametrize(("size", "seeds"), [(6, range(24)), (80, [0, 1, 2, 15])])
def test_the_edges_of_a_simplex_which_lie_across_the_axes(size, seeds):
    model = pb.Model({"x": lambda data: pb.Dirichlet(data)}, data=np.ones(size))
    for rng in map(np.random.default_rng, seeds):
        counts = rng.poisson(np.exp(rng.normal(1, 1.5, size))).astype(float)
        counts[rng.integers(size)] += 1
        is_inside, alpha = counts.all(), counts + 0.5
        shares = counts / counts.sum()
        expect("converged" if is_inside else "boundary", model.with_data(counts + 1), shares)
        expect("converged" if is_inside else "unbounded", model.with_data(alpha))
        expect("converged", model.with_data(alpha), alpha / alpha.sum(), "unconstrained")


@pytest.mark.parametrize(
    ("support", "residual", "start"),
    [
        (pb.real(2), lambda x: x[0] * x[1] / 1e4 - 1, [400.0, 26.0]),
        (pb.positive(2), lambda x: x.sum() / 1e-12 - 1, [4e-13, 7e-13]),
        (pb.positive(2), lambda x: jnp.log(x[0] * x[1] / 1e-24), [4e-13, 7e-13]),
    ],
)
def test_a_ridge_far_from_the_origin_is_no_edge(support, residual, start):
    model = pb.Model({"x": support}, lambda x: -100 * residual(x) ** 2)
    with pytest.warns(pb.ConvergenceWarning, match="ridge"):
        mode = pb.find_map(model, scale="constrained", init={"x": np.array(start)})
    assert mode.status == "not_converged"


def test_one_pole_among_many_modes_and_boundaries():
    model = pb.Model(
        {"x": lambda data: pb.Gamma(data["a"], rate=data["b"])},
        data={"a": np.ones(100), "b": np.ones(100)},
    )
    for rng in generators(8):
        a, b = 1.0 + rng.poisson(1, 100), rng.lognormal(0, 3, 100)
        expect("boundary", model.with_data({"a": a, "b": b}), (a - 1) / b)
        a[rng.integers(100)] = rng.uniform(0.05, 0.999)
        expect("unbounded", model.with_data({"a": a, "b": b}))
        expect("converged", model.with_data({"a": a, "b": b}), a / b, "unconstrained")


def test_a_classifier_has_a_mode_unless_its_data_are_separable():
    model = pb.Model(
        {"x": pb.real(8)},
        lambda x, data: jax.nn.log_sigmoid(data @ x).sum(),
        data=np.zeros((24, 8)),
    )
    for rng in generators(16):
        a = rng.normal(size=(24, 8))
        a *= np.sign(a @ rng.normal(0, 0.7, 8) + rng.logistic(size=24))[:, None]
        separates = optimize.linprog(np.zeros(8), -a, -np.ones(24), bounds=(None, None)).success
        expect("boundary" if separates else "converged", model.with_data(a))


@pytest.mark.parametrize(("size", "count"), [(4, 24), (60, 2)])
def test_regressions_that_are_noisy_exact_or_collinear(size, count):
    model = pb.Model(
        {"x": pb.real(size), "sigma": pb.positive()},
        lambda x, sigma, data: pb.Normal(data["a"] @ x, sigma).log_prob(data["y"]).sum(),
        data={"a": np.zeros((3 * size, size)), "y": np.zeros(3 * size)},
    )
    for rng in generators(count):
        a = rng.normal(size=(3 * size, size)) * np.logspace(-1, 1, size)
        exact = a @ rng.normal(size=size)
        y = exact + rng.normal(size=3 * size)
        expect("converged", model.with_data({"a": a, "y": y}), np.linalg.lstsq(a, y)[0])
        expect("unbounded", model.with_data({"a": a, "y": exact}))
        a[:, 0] = a[:, 1] + a[:, 2]
        ridge = expect("not_converged", model.with_data({"a": a, "y": y}), scale="unconstrained")
        assert "ridge" in ridge.message


def test_a_centred_hierarchy_has_a_pole_whether_it_closes_on_a_mean_or_on_0():
    model = pb.Model(
        {
            "mu": pb.Normal(0, 5),
            "tau": pb.HalfNormal(5),
            "x": lambda mu, tau, data: pb.Normal(mu * data["has_mean"], tau).expand(8),
        },
        lambda x, data: pb.Normal(x, 10).log_prob(data["y"]).sum(),
        data={"y": np.zeros(8), "has_mean": 1.0},
    )
    for index, rng in enumerate(generators(16)):
        data = {"y": rng.normal(0, 10, 8), "has_mean": float(index % 2)}
        for scale in ("constrained", "unconstrained"):
            expect("unbounded", model.with_data(data), scale=scale)


def test_a_kink_beside_a_boundary_or_a_vast_value_is_not_a_pole():
    model = pb.Model(
        {"x": pb.positive(6), "vast": pb.Gamma(3, rate=1e-9)},
        lambda x, data: -jnp.sum((x - data) ** 2) - 30 * jnp.abs(jnp.diff(x[1:])).sum(),
        data=np.zeros(6),
    )
    for rng in generators(16):
        y = np.append(-rng.lognormal(3, 2), rng.normal(3, 1, 5))
        expect("not_converged", model.with_data(y))
