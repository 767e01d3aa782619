"""The bounds on a region's mass, from typical points of densities whose mass is known."""

import numpy as np
import pytest

from pullback.sampling.kernels import Point
from pullback.sampling.mass import UNKNOWN, Region
from tests.sampling import densities

LOG_MASS = -7.0


@pytest.fixture(autouse=True)
def _overflow_is_allowed():
    with np.errstate(all="ignore"):  # As it is wherever the sampler weighs a region.
        yield


def thin(shape, dimension):
    return shape(dimension).moved(3.0, densities.thin_and_rotated(dimension), LOG_MASS)


def around(position, density):
    return Region.around(density.evaluate(position), density.evaluate, np.dtype(float))


def regions(density, count=40):
    return [around(x, density) for x in density.draw(np.random.default_rng(0), count)]


@pytest.mark.parametrize("dimension", [1, 3, 20, 60])
@pytest.mark.parametrize("shape", densities.SHAPES)
def test_the_bounds_hold_from_any_typical_point(shape, dimension):
    density, rng = thin(shape, dimension), np.random.default_rng(1)
    found = regions(density)
    assert min(region.upper_bound(density.evaluate) for region in found) > LOG_MASS
    # By Markov's inequality, each is this much too high with a chance of under 1 in 20,000.
    assert max(region.lower_bound(density.evaluate, rng) for region in found) < LOG_MASS + 10


@pytest.mark.parametrize("dimension", [1, 3, 20])
@pytest.mark.parametrize("shape", densities.SHAPES)
def test_a_typical_point_is_settled(shape, dimension):
    assert np.mean([region.is_settled for region in regions(thin(shape, dimension))]) >= 0.95


@pytest.mark.parametrize("dimension", [1, 20])
def test_the_bounds_are_tight_for_a_gaussian(dimension):
    density, rng = thin(densities.normal, dimension), np.random.default_rng(1)
    for region in regions(density, 10):
        np.testing.assert_allclose(
            np.sort(region.widths)[::-1], np.geomspace(10, 0.1, dimension), 1e-5
        )
        assert region.lower_bound(density.evaluate, rng) == pytest.approx(LOG_MASS, abs=1e-4)
        assert region.upper_bound(density.evaluate) < LOG_MASS + 3.01 + dimension / 2


def test_the_lower_bound_is_unbiased_for_the_mass_that_counts():
    density, rng = densities.skewed(1), np.random.default_rng(0)
    region = around(np.zeros(1), density)
    masses = np.exp(
        [
            region.lower_bound(density.evaluate, rng, lambda x: x.position[:, 0] > 0)
            for _ in range(200)
        ]
    )
    exact = 2 / np.e  # That a Gamma(2) exceeds 1.
    assert abs(masses.mean() - exact) < 4 * masses.std() / np.sqrt(len(masses)) < 0.05


@pytest.mark.parametrize("shape", [densities.normal, densities.laplace, densities.skewed])
def test_a_point_far_down_a_slope_is_not_settled(shape):
    assert not around(np.array([-100.0, 0.5, 0.5]), shape(3)).is_settled


def test_a_region_holds_its_own_draws_and_no_others():
    density = thin(densities.normal, 20)
    (region,) = regions(density, 1)
    own = [density.evaluate(x) for x in density.draw(np.random.default_rng(1), 20)]
    assert all(map(region.holds, own))
    across = 20 * densities.thin_and_rotated(20)[:, -1]  # Far shorter than the region is long.
    assert not any(region.holds(x._replace(position=x.position + across)) for x in own)
    assert not any(region.holds(x._replace(log_density=x.log_density + 50)) for x in own)


def test_a_density_that_never_falls_has_no_upper_bound():
    def evaluate(x):
        return Point(x, -(x[..., 0] ** 2) / 2, -x * [1, 0])

    region = Region.around(evaluate(np.ones(2)), evaluate, np.dtype(float))
    assert region.is_settled
    assert region.upper_bound(evaluate) == np.inf


def test_there_is_no_region_where_the_curvature_is_not_finite():
    def evaluate(x):
        return Point(x, np.sum((-x) ** 1.5, axis=-1), -1.5 * (-x) ** 0.5)

    assert Region.around(evaluate(np.zeros(2)), evaluate, np.dtype(float)) is None


def test_there_is_no_region_where_the_gradient_is_not_the_densitys():
    def evaluate(x):
        return Point(x, -np.sum(x**2, axis=-1) / 2, -1e3 * x)

    assert Region.around(evaluate(np.full(2, 0.03)), evaluate, np.dtype(float)) is None


def within(limit, density):
    def evaluate(x):
        found, is_near = density.evaluate(x), np.abs(x).max(axis=-1) < limit
        return found._replace(log_density=np.where(is_near, found.log_density, UNKNOWN))

    return evaluate


@pytest.mark.parametrize(("dimension", "distance"), [(1, 2), (10, 6), (20, 7), (30, 8)])
def test_a_region_whose_peak_may_not_be_probed_has_no_upper_bound(dimension, distance):
    density = densities.normal(dimension).moved(distance * np.eye(dimension)[0])
    evaluate = within(0.5, density)
    region = Region.around(evaluate(np.full(dimension, 0.1)), evaluate, np.dtype(float))
    assert region.is_settled
    assert region.upper_bound(evaluate) == np.inf
    assert region.lower_bound(evaluate, np.random.default_rng(0)) < 0


@pytest.mark.parametrize("limit", [0.1, 1, 3])
def test_the_fall_within_a_limit_bounds_the_mass_beyond_it(limit):
    evaluate = within(limit, densities.normal(5))
    region = Region.around(evaluate(np.full(5, 0.01)), evaluate, np.dtype(float))
    assert 0 < region.upper_bound(evaluate) < np.inf
