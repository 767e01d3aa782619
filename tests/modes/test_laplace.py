import math

import jax.numpy as jnp
import numpy as np
import pytest

import pullback as pb
from tests import worked_examples

pytestmark = pytest.mark.filterwarnings("error::pullback.ConvergenceWarning")


def test_event_rate():
    fit = pb.laplace(worked_examples.event_rate())
    assert (fit.mean[0], fit.cov[0, 0] ** 0.5) == pytest.approx((-0.559616, 0.353553), abs=1e-6)
    kernel = 8 * math.log(8 / 14) - 8 + math.log(9 * 11**6 / math.factorial(6))
    assert fit.log_evidence == pytest.approx(kernel + math.log(2 * math.pi / 8) / 2, abs=1e-9)
    log_rate = np.log(fit.sample(1, 40_000)["rate"])
    assert log_rate.mean() == pytest.approx(-0.559616, abs=4 * 0.3536 / 200)
    assert log_rate.std() == pytest.approx(0.353553, abs=4 * 0.25 / 200)


@pytest.mark.parametrize("size", [4, 70])
def test_exact_for_a_badly_scaled_gaussian(size):
    rng = np.random.default_rng(0)
    scales = np.logspace(-6, 6, size)
    factor = scales[:, None] * np.linalg.cholesky(0.999 + 0.001 * np.eye(size))
    mean = scales * rng.normal(0, 30, size)
    model = pb.Model(
        {"x": pb.MultivariateNormal(mean, scale_tril=factor)},
        lambda: 2.5,
        derived=lambda x: {"first": x[0]},
    )
    fit = pb.laplace(model)
    np.testing.assert_allclose(fit.mean, mean, rtol=1e-7)
    np.testing.assert_allclose(fit.cov, factor @ factor.T, rtol=1e-7)
    assert fit.log_evidence == pytest.approx(2.5, abs=1e-7)
    draws = fit.sample(0, 4000)
    np.testing.assert_array_equal(draws["first"], draws["x"][:, 0])
    white = np.linalg.solve(factor / scales[:, None], ((draws["x"] - mean) / scales).T)
    np.testing.assert_allclose(np.cov(white), np.eye(size), atol=5 * (2 / 4000) ** 0.5)


@pytest.mark.parametrize(
    "log_density",
    [
        lambda x: -((x[0] - x[1]) ** 2),
        lambda x: -jnp.sum(x**4),
        lambda x: -jnp.sum(jnp.abs(x - 0.3)),
    ],
)
def test_a_hessian_that_is_not_definite_is_an_error(log_density):
    with pytest.raises(ValueError, match="Hessian is negative definite"):
        pb.laplace(pb.Model({"x": pb.real(2)}, log_density))


def test_mass_in_another_mode_is_a_warning():
    model = pb.Model({"x": pb.Mixture([0.7, 0.3], pb.Normal([-8, 8], 1))})
    with pytest.warns(pb.ConvergenceWarning, match="about 30% of the mass"):
        fit = pb.laplace(model, starts=8)
    assert fit.mean == pytest.approx([-8])


def test_too_many_dimensions_are_refused():
    with pytest.raises(ValueError, match="at most 4096"):
        pb.laplace(pb.Model({"x": pb.Normal(0, 1).expand(5000)}))
