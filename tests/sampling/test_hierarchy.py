"""Standardising priors that are not a shift and scale of one shape."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pullback as pb
from pullback.sampling import hierarchy
from pullback.sampling.kernels import Report
from pullback.sampling.metric import Metric
from pullback.sampling.programs import Coordinates
from pullback.sampling.settings import Settings
from pullback.sampling.target import Target
from tests.compiling import quick_jit

# With no data, each prior narrows a thousandfold over the range of its parent.
SHAPES = pb.Model(
    {
        "size": pb.LogNormal(5, 2),
        "beta": lambda size: pb.Beta(size, 2 * size).expand(3),
        "gamma": lambda size: pb.Gamma(size, rate=size),
        "inverse": lambda size: pb.InverseGamma(size + 1, scale=size),
        "above": lambda size: pb.Normal(1, size**-0.5).truncate(lower=0),
        "below": lambda size: pb.Normal(1, size**-0.5).truncate(upper=2),
        "shares": lambda size: pb.Dirichlet(size * np.array([1, 2, 5])).expand(2),
    }
)


def test_rough_coordinates_keep_the_density_and_flatten_its_funnels(x64):
    v, slope, log_curvature = np.random.default_rng(0).normal(size=(3, SHAPES.dimension))

    @quick_jit
    def evaluate(conditioning, v):
        def declared(v):
            point = hierarchy.position(SHAPES, conditioning, v)
            return point.u, point

        jacobian, point = jax.jacfwd(declared, has_aux=True)(v)
        back = hierarchy.standardise(SHAPES, conditioning, point.u)
        return point, jacobian, back, SHAPES.unconstrained_log_density(point.u)

    point, jacobian, back, log_density = evaluate(np.stack([np.exp(log_curvature), slope]), v)
    np.testing.assert_allclose(back, v, atol=1e-10)
    assert point.log_det == pytest.approx(np.linalg.slogdet(jacobian)[1])
    assert point.log_density == pytest.approx(log_density + point.log_det)

    # Deep in the funnel, v is standard normal, but for the correlation within the Dirichlet.
    v[0], v[-4:] = 16, 0
    point, *_ = evaluate(np.zeros((2, len(v))), v)
    correlation = 0.5 / np.sqrt(1.5 * 2.3)
    expected = stats.norm(5, 2).logpdf(16) + stats.norm.logpdf(v[1:]).sum()
    assert point.log_density == pytest.approx(expected - np.log1p(-(correlation**2)), abs=0.01)


def test_a_covariance_given_as_a_cholesky_factor_is_refused():
    model = pb.Model(
        {
            "corr": pb.LKJ(2, 2),
            "x": lambda corr: pb.MultivariateNormal(0, scale_tril=corr),
        }
    )
    log_density = quick_jit(lambda v: hierarchy.position(model, np.zeros((2, 3)), v).log_density)
    assert np.isnan(log_density(np.ones(3)))


def test_a_gaussian_process_is_factored_only_for_draws_near_those_asked_for(x64):
    distance = abs(np.subtract.outer(*2 * [np.linspace(0, 1, 100)]))
    model = pb.Model(
        {
            "length": pb.LogNormal(0, 1),
            "f": lambda length: pb.MultivariateNormal(
                np.zeros(100), cov=jnp.exp(-distance / length)
            ),
        }
    )
    target = Target(model, Settings.resolve(1, 1, None, None, "hmc", np.float64, None))
    metric = Metric.diagonal(np.zeros(101), np.ones(101)).compiled_form(np.dtype(float))
    block = np.ones((1, target.capacity, 2 * 101 + len(Report._fields)))
    coordinates = Coordinates(metric, target.non_centred)
    (f, _), _ = target.call(
        "constrain", 0, coordinates, block, np.uint32([70, 72]), names=("f", "length")
    )
    np.testing.assert_allclose(f[0, 70], np.linalg.cholesky(np.exp(-distance / np.e)).sum(axis=1))
    assert np.flatnonzero(np.asarray(f[0]).any(axis=1)).tolist() == [70, 71]
