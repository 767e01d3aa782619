"""Hierarchies with a multivariate normal. The transports' contract is in test_transports.py."""

import jax.numpy as jnp
import numpy as np

import pullback as pb
from pullback.sampling import transitions
from pullback.sampling.state import Trace
from pullback.sampling.transports import Coordinates
from tests.compiling import quick_jit


def test_a_covariance_given_as_a_cholesky_factor_is_refused():
    model = pb.Model(
        {
            "corr": pb.LKJ(2, 2),
            "x": lambda corr: pb.MultivariateNormal(0, scale_tril=corr),
        }
    )
    log_density = quick_jit(lambda z: Coordinates.identity(3, z.dtype).log_density(model, z))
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

    @quick_jit
    def constrain(rows, z):
        shared = Coordinates.identity(101, z.dtype), rows
        return transitions.constrain(model, shared, Trace(z, z, z), names=("f",), block=128)[1]

    (f,) = constrain(np.uint32([70, 72]), np.ones((1, 128, 101))).values
    np.testing.assert_allclose(f[0, 70], np.linalg.cholesky(np.exp(-distance / np.e)).sum(axis=1))
    assert np.flatnonzero(np.asarray(f[0]).any(axis=1)).tolist() == [70, 71]
