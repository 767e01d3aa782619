import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pullback.sampling import fisher
from pullback.sampling.metric import Metric


@given(st.integers(1, 12), st.integers(0, 1000))
def test_the_fit_is_exact_for_a_gaussian_wherever_the_points_lie(dimension, seed):
    rng = np.random.default_rng(seed)
    root = np.linalg.qr(rng.normal(size=(dimension, dimension)))[0] * np.geomspace(1, 30, dimension)
    cov = root @ root.T
    v = 50 + rng.uniform(size=(12 * dimension, dimension))
    gradient = -np.linalg.solve(cov, v.T).T
    metric = fisher.fit_metric(v, gradient, Metric.diagonal(0 * v[0], np.ones(dimension)), 1e6)
    matrix = metric.compiled_form(np.float64).matrix
    whitened = np.linalg.solve(matrix, root)
    np.testing.assert_allclose(whitened @ whitened.T, np.eye(dimension), atol=0.02)


@pytest.mark.parametrize(("dimension", "rank"), [(5, 5), (100, 0), (100, 6)])
def test_host_and_compiled_forms_agree(x64, dimension, rank):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(dimension, dimension)))[0][:rank]
    centre, z, gradient = rng.normal(size=(3, dimension))
    metric = Metric(centre, rng.uniform(1, 3, dimension), basis, rng.uniform(0.1, 9, rank))
    v, pull = jax.vjp(jax.device_put(metric.compiled_form(np.float64)), z)
    (z_gradient,) = pull(gradient)
    np.testing.assert_allclose(metric.whiten(np.asarray(v), gradient), [[z], [z_gradient]])
    np.testing.assert_allclose(metric.unwhiten(z, np.asarray(z_gradient)), [[v], [gradient]])


def test_a_direction_is_kept_only_if_it_saves_more_than_it_costs():
    one_narrow_and_many_mild = np.array([0.01] + [0.7] * 100)
    assert fisher._best_rank(one_narrow_and_many_mild, 3000, work=10) == 1
    assert fisher._best_rank(one_narrow_and_many_mild, 3000, work=10_000) == 101


def test_plenty_of_points_do_not_make_a_round_posterior_dense():
    v = np.random.default_rng(0).normal(size=(2000, 100))
    v -= 0.9 * v.mean(axis=1, keepdims=True)  # One direction is ten times narrower.
    gradient = -v - 99 * v.mean(axis=1, keepdims=True)
    metric = fisher.fit_metric(v, gradient, Metric.diagonal(np.zeros(100), np.ones(100)), 30)
    assert metric.kind == "low rank (1)"
