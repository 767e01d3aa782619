"""Which scouts become chains. Here a scout's draws are exact draws from its region."""

import numpy as np
import pytest

from pullback.sampling.kernels import Point
from pullback.sampling.regions import NEGLIGIBLE_LOG_SHARE, most_distinct, survey
from pullback.sampling.state import SCOUT_WINDOW
from tests.sampling import densities

SEEDS = range(5)


def scouts_in(parts, homes, seed):
    rng = np.random.default_rng(seed)
    return np.stack([parts[home].draw(rng, SCOUT_WINDOW) for home in homes])


def surveyed(parts, positions, *, can_evaluate=True):
    evaluate, rng = densities.mixture(*parts), np.random.default_rng(0)
    with np.errstate(all="ignore"):
        window = evaluate(positions)
        latest = Point(*(x[:, -1] for x in window))
        return window, survey(window, latest, evaluate if can_evaluate else None, float, rng)


def peak_and_far_region(shape, log_weight, dimension=20):
    """The second is thin and rotated, and far the lower in density even at an equal weight."""
    return (
        densities.normal(dimension).moved(0.0, 1e-3 * np.eye(dimension)),
        shape(dimension).moved(300.0, densities.thin_and_rotated(dimension), log_weight),
    )


HOMES = np.array([0] * 14 + [1] * 2)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_heavy_disc_beside_a_higher_sphere_is_kept(seed):
    along = np.full(20, 20**-0.5)
    parts = (
        densities.normal(20).moved(-8 * along, log_weight=np.log(0.3)),
        densities.normal(20).moved(
            0.0, 10 * np.eye(20) - 9.9 * np.outer(along, along), np.log(0.7)
        ),
    )
    window, found = surveyed(parts, scouts_in(parts, HOMES, seed))
    np.testing.assert_equal(found.is_low, HOMES == 1)
    assert not found.is_negligible.any()
    assert HOMES[most_distinct(window, found, 2)].tolist() == [0, 1]


@pytest.mark.parametrize("shape", densities.SHAPES)
@pytest.mark.parametrize("log_weight", [0, NEGLIGIBLE_LOG_SHARE + 1])
def test_a_low_region_that_is_not_negligible_gets_a_chain(shape, log_weight):
    parts = peak_and_far_region(shape, log_weight)
    for seed in SEEDS:
        window, found = surveyed(parts, scouts_in(parts, HOMES, seed))
        np.testing.assert_equal(found.is_low, HOMES == 1)
        assert not found.is_negligible.any()
        assert HOMES[most_distinct(window, found, 2)].tolist() == [0, 1]


CURVED = [shape for shape in densities.SHAPES if shape is not densities.laplace]


@pytest.mark.parametrize(
    ("shape", "log_weight"), [(densities.normal, -20), *((shape, -50) for shape in CURVED)]
)
def test_a_negligible_region_is_called_so_and_gets_no_chain(shape, log_weight):
    parts = peak_and_far_region(shape, log_weight, dimension=5)
    for seed in SEEDS:
        window, found = surveyed(parts, scouts_in(parts, HOMES, seed))
        at_rest = ~found.is_on_its_way
        assert at_rest[HOMES == 1].any()
        np.testing.assert_equal(found.is_negligible[at_rest], HOMES[at_rest] == 1)
        assert sorted(most_distinct(window, found, len(HOMES))) == list(range(14))


def test_nothing_is_negligible_without_a_bound():
    parts = peak_and_far_region(densities.normal, -100)
    window, found = surveyed(parts, scouts_in(parts, HOMES, 0), can_evaluate=False)
    assert not found.is_negligible.any()
    assert HOMES[most_distinct(window, found, 2)].tolist() == [0, 1]


@pytest.mark.parametrize("path", [np.linspace(40, 20, SCOUT_WINDOW), np.full(SCOUT_WINDOW, 20)])
def test_a_scout_on_the_slope_of_the_main_region_is_no_region(path):
    parts = [densities.normal(3)]
    positions = scouts_in(parts, 8 * [0], 0)
    positions[5] = path[:, None]
    window, found = surveyed(parts, positions)
    assert np.flatnonzero(found.is_on_its_way).tolist() == [5]
    assert not found.is_negligible.any()
    assert sorted(most_distinct(window, found, 8)) == [0, 1, 2, 3, 4, 6, 7]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_region_is_covered_before_any_is_repeated(seed):
    # Axes differ a millionfold in scale, and each pair of regions differs along only one or two.
    scales = np.geomspace(1e-3, 1e3, 30)
    centres = np.zeros((5, 30))
    centres[[1, 2, 3, 4], [0, 0, 15, 29]] = 10, 100, 10, -10
    parts = [densities.normal(30).moved(scales * x, np.diag(scales)) for x in centres]
    homes = np.random.default_rng(seed).permutation([0] * 20 + [1, 2, 2, 2, 3, 4])
    window, found = surveyed(parts, scouts_in(parts, homes, seed))
    order = most_distinct(window, found, 12)
    assert order[0] == window.log_density[:, SCOUT_WINDOW // 2 :].mean(axis=1).argmax()
    assert sorted(homes[order[:5]]) == [0, 1, 2, 3, 4]
    assert len(set(order)) == 12


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("rival", "minor"), [(30, 12), (12, 100)])
def test_a_rival_comes_before_a_low_region_and_both_before_any_repeat(seed, rival, minor):
    axes = np.eye(20)
    parts = (
        densities.normal(20),
        densities.normal(20).moved(rival * axes[0]),
        densities.normal(20).moved(minor * axes[1], 3 * axes, np.log(2e-4)),
    )
    homes = np.repeat([0, 1, 2], [14, 14, 4])
    window, found = surveyed(parts, scouts_in(parts, homes, seed))
    np.testing.assert_equal(found.is_low, homes == 2)
    order = homes[most_distinct(window, found, 3)]
    assert (sorted(order[:2]), order[2]) == ([0, 1], 2)


def test_a_low_region_comes_third_however_many_rivals_there_are():
    axes = np.eye(20)
    rivals = [densities.normal(20).moved(30 * axis) for axis in axes[:7]]
    parts = *rivals, densities.normal(20).moved(12 * axes[7], 3 * axes, np.log(2e-4))
    homes = np.arange(8).repeat(4)
    window, found = surveyed(parts, scouts_in(parts, homes, 0), can_evaluate=False)
    order = homes[most_distinct(window, found, 8)]
    assert (order[2], sorted(order)) == (7, list(range(8)))


def test_slow_scouts_of_one_region_do_not_come_before_a_low_one():
    parts = densities.normal(20), densities.normal(20).moved(0.0, 3 * np.eye(20))
    positions = scouts_in(parts, HOMES, 0)
    positions = positions[:, :1] + positions / 100
    window, found = surveyed(parts, positions, can_evaluate=False)
    assert HOMES[most_distinct(window, found, 2)].tolist() == [0, 1]
