"""Standardising priors that are not a shift and scale of one shape."""

import jax
import numpy as np
import pytest
from scipy import stats

import pullback as pb
from pullback.sampling import hierarchy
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
