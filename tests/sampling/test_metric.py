"""Learning the metric. A Gaussian's covariance is the oracle."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pullback.sampling.adaptation import fisher
from pullback.sampling.adaptation.fisher import Sample
from pullback.sampling.transports import affine
from tests.compiling import quick_jit

pytestmark = pytest.mark.usefixtures("x64")

ROWS = 256
_fit_metric = quick_jit(fisher.fit_metric, static_argnames="has_gradient")


def fit(x, gradient, work=1e6, has_gradient=True, rows=ROWS):
    """The previous metric has a scale of 7. Rows that are not in use hold NaN."""
    count, dimension = x.shape
    pad = functools.partial(np.pad, pad_width=((0, rows - count), (0, 0)), constant_values=np.nan)
    previous = affine.diagonal(np.zeros(dimension), np.full(dimension, 7.0), np.float64)
    sample = Sample(pad(x), pad(gradient), count)
    return jax.device_get(_fit_metric(sample, previous, float(work), has_gradient=has_gradient))


def matrix_of(metric):
    if isinstance(metric, affine.Dense):
        return metric.matrix
    excess = metric.basis.T * (metric.stretch - 1) @ metric.basis
    return metric.scale[:, None] * (np.eye(len(excess)) + excess)


def whitened_sds(metric, root):
    """Along the principal axes, for a Gaussian whose covariance is ``root @ root.T``."""
    return np.linalg.svd(np.linalg.solve(matrix_of(metric), root), compute_uv=False)


def rotation(rng, dimension):
    return np.linalg.qr(rng.normal(size=(dimension, dimension)))[0]


def gaussian(root, count):
    noise = np.random.default_rng(0).normal(size=(count, len(root)))
    return noise @ root.T, -noise @ np.linalg.inv(root)


@given(st.sampled_from([1, 2, 12]), st.integers(0, 1000))
def test_the_fit_is_exact_for_a_gaussian_wherever_the_points_lie(dimension, seed):
    rng = np.random.default_rng(seed)
    root = rotation(rng, dimension) * np.geomspace(30, 1, dimension)
    v = 50 + rng.uniform(size=(12 * dimension, dimension))
    metric = fit(v, -np.linalg.solve(root @ root.T, v.T).T)
    np.testing.assert_allclose(whitened_sds(metric, root), 1, atol=0.01)
    np.testing.assert_allclose(metric.centre, v.mean(axis=0))


def test_without_gradients_the_fit_whitens_the_points_themselves():
    v, _ = gaussian(rotation(np.random.default_rng(1), 12) * np.geomspace(30, 1, 12), ROWS)
    metric = fit(v, 0 * v, has_gradient=False)
    np.testing.assert_allclose(whitened_sds(metric, np.linalg.cholesky(np.cov(v.T, ddof=0))), 1)


def test_fewer_points_than_dimensions_find_a_few_stiff_and_wide_directions():
    basis, stretch = rotation(np.random.default_rng(1), 400)[:3], np.array([0.05, 0.1, 20])
    root = np.eye(400) + basis.T * (stretch - 1) @ basis
    metric = fit(*gaussian(root, ROWS), work=30)
    assert isinstance(metric, affine.LowRank)
    assert 3 <= metric.rank < 40
    sds = whitened_sds(metric, root)
    assert sds.max() / sds.min() < 8  # It was 400.


def test_a_few_points_fit_an_independent_gaussian_exactly_and_with_no_directions():
    scales = np.geomspace(1e-4, 1e4, 400)
    metric = fit(*gaussian(np.diag(scales), 20))
    assert affine.describe(metric) == "diagonal"
    np.testing.assert_allclose(matrix_of(metric), np.diag(scales))


def test_a_direction_is_kept_only_if_it_saves_more_than_it_costs():
    one_narrow_and_many_mild = np.array([0.01] + [0.7] * 100)
    best_rank = quick_jit(fisher.best_rank)
    assert best_rank(one_narrow_and_many_mild, 3000, 10) == 1
    assert best_rank(one_narrow_and_many_mild, 3000, 10_000) == 101


def test_plenty_of_points_do_not_make_a_round_posterior_dense():
    root = np.eye(100) - 0.9 / 100  # One direction is ten times narrower.
    metric = fit(*gaussian(root, 2000), work=30, rows=2000)
    assert affine.describe(metric) == "low rank (1)"


def _with_first_column(x, value):
    return np.where(np.arange(x.shape[1]) == 0, value, x)


DEGENERATE = {
    "one point": lambda x: (x[:1], -x[:1]),
    "two points": lambda x: (x[:2], -x[:2]),
    "frozen chains": lambda x: (x[:4].repeat(50, axis=0), -x[:4].repeat(50, axis=0)),
    "a frozen axis": lambda x: (_with_first_column(x, 3), _with_first_column(-x, -3)),
    "a flat density": lambda x: (x, 0 * x),
    "a linear density": lambda x: (x, 0 * x + 1e6),
    "points on a line": lambda x: (0 * x + x[:, :1], 0 * x - x[:, :1]),
    "a huge gradient": lambda x: (x, np.where(x == x.max(), 1e200, -x)),
    "a NaN gradient": lambda x: (x, np.where(x == x.max(), np.nan, -x)),
}


@pytest.mark.parametrize("dimension", [12, 400])
@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_points_give_a_usable_metric(name, dimension):
    metric = fit(*DEGENERATE[name](np.random.default_rng(0).normal(size=(200, dimension))))
    assert all(np.isfinite(part).all() for part in metric)
    sds = np.linalg.svd(matrix_of(metric), compute_uv=False)
    assert 1e-5 < sds.min() <= sds.max() < 1e5
    assert metric.log_det == pytest.approx(np.log(sds).sum(), abs=1e-4)


def test_an_axis_that_never_moved_keeps_its_scale():
    x, gradient = DEGENERATE["a frozen axis"](np.random.default_rng(0).normal(size=(200, 12)))
    np.testing.assert_allclose(matrix_of(fit(x, gradient)), np.diag([7] + 11 * [1]), atol=1e-4)


@pytest.mark.parametrize("dimension", [5, affine.DENSE_UP_TO + 1])
@pytest.mark.parametrize("rank", [0, 3])
def test_the_host_maps_points_as_the_device_does(dimension, rank):
    rng = np.random.default_rng(0)
    centre, scale = rng.normal(size=dimension), rng.lognormal(size=dimension)
    basis, stretch = rotation(rng, dimension)[:rank], rng.lognormal(size=rank)
    metric = affine.affine(centre, scale, basis, stretch, rank, np.float64)
    z = rng.normal(size=(4, dimension))
    v, _ = quick_jit(lambda metric, z: metric.forward(None, z))(metric, z)
    np.testing.assert_allclose(metric.on_host(z), v, atol=1e-12)
