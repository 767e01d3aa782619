"""Which of the regions that the scouts found must have a chain.

A region is given up only on a bound of its mass. All others are covered, as far as there are
chains, so that R-hat can see them.
"""

from typing import NamedTuple

import numpy as np

from pullback.sampling import mass
from pullback.sampling.kernels import Point, improbable_gap
from pullback.sampling.mass import Region

NEGLIGIBLE_LOG_SHARE = -12.0
_APART = 4.0  # Spreads between the means of two scouts, at which their draws hardly overlap.
_WITNESSES = (
    4  # Bounds that must agree to stand for others, since a scout may be on a region's rim.
)


class Survey(NamedTuple):
    """For each scout. One that is low is far below the leading ones in density."""

    level: np.ndarray
    is_low: np.ndarray
    is_on_its_way: np.ndarray  # It has not found a region of its own.
    is_negligible: np.ndarray

    @property
    def is_behind(self) -> np.ndarray:
        return self.is_low & self.is_on_its_way


def survey(
    window: Point,
    latest: Point,
    evaluate: mass.Evaluate | None,
    dtype: np.dtype,
    rng: np.random.Generator,
) -> Survey:
    """``window`` is shaped (scout, draw), and may be in earlier coordinates than ``latest``.

    Without ``evaluate`` no mass can be bounded.
    """
    scouts, draws, dimension = window.position.shape
    gap = improbable_gap(dimension)
    level = window.log_density[:, draws // 2 :].mean(axis=1)
    is_low = level < np.sort(level)[-1 - scouts // 8] - gap
    is_on_its_way = level - window.log_density[:, : max(1, draws // 2)].mean(axis=1) > gap / 3
    is_negligible, leader = np.zeros(scouts, bool), int(level.argmax())
    if not is_low.any() or evaluate is None:
        return Survey(level, is_low, is_on_its_way, is_negligible)

    is_on_its_way |= is_low & _is_on_hill_of(window, leader)
    is_open = is_low & ~is_on_its_way & (dimension <= mass.MAX_DIMENSION)

    def at(scout: int) -> Point:
        return Point(*(x[scout] for x in latest))

    enough, witnesses = None, np.zeros(scouts, int)
    while is_open.any():
        scout = int(np.where(is_open, level, -np.inf).argmax())
        is_open[scout], region = False, Region.around(at(scout), evaluate, dtype)
        if region is None or not region.is_settled:
            is_on_its_way[scout] = True
            continue
        if enough is None:
            enough = _least_mass(at(leader), evaluate, dtype, rng) + NEGLIGIBLE_LOG_SHARE
        same = [i for i in np.flatnonzero(is_open).tolist() if region.holds(at(i))]
        if region.upper_bound(evaluate) < enough:
            is_negligible[scout], witnesses[same] = True, witnesses[same] + 1
            is_negligible |= is_open & (witnesses >= _WITNESSES)
            is_open &= ~is_negligible
        else:
            is_open[same] = False
    return Survey(level, is_low, is_on_its_way, is_negligible)


def _is_on_hill_of(window: Point, scout: int) -> np.ndarray:
    """On a log-concave hill, every tangent plane passes above this scout.

    Another that is at rest in a region of its own soon finds one that does not.
    """
    steps = window.position[scout, -1] - window.position
    tangent = window.log_density + np.einsum("snd,snd->sn", window.gradient, steps)
    return (tangent >= window.log_density[scout, -1]).all(axis=1)


def _least_mass(
    leader: Point, evaluate: mass.Evaluate, dtype: np.dtype, rng: np.random.Generator
) -> float:
    """By the leader's curvature, or by the metric, which is the better in many dimensions."""
    zeros = np.zeros_like(leader.position)
    whitened = Region(Point(zeros, 0, zeros), np.eye(len(zeros)), zeros + 1, is_known=True)
    proposals = filter(None, (whitened, Region.around(leader, evaluate, dtype)))
    return max(region.lower_bound(evaluate, rng) for region in proposals)


def most_distinct(window: Point, found: Survey, count: int) -> np.ndarray:
    """Up to ``count`` scouts, from the leader on, each as far as can be from those before it.

    Distance is along the axis that separates two scouts best, or in log density or steepness, in
    units of the spread within a scout. Regions that have no scout yet come first, and of those the
    leader's rivals before the low ones. But the third place is a low one's, since slow scouts on a
    hill that is not log-concave can pass for any number of rivals.
    """
    eligible = ~found.is_negligible & ~found.is_behind
    if found.is_on_its_way[found.level.argmax()]:  # Then being low says little.
        eligible[np.argsort(np.where(found.is_negligible, np.inf, -found.level))[:count]] = True
        eligible &= ~found.is_negligible
    scouts = np.flatnonzero(eligible)
    steepness = np.log1p(
        np.max(np.abs(window.gradient), -1, where=np.isfinite(window.gradient), initial=0)
    )
    series = np.dstack([window.position, window.log_density, steepness])[scouts]
    spread = np.sqrt(series.var(axis=1).mean(axis=0))
    means = series.mean(axis=1) / np.where(spread > 0, spread, 1)
    is_low, is_new = found.is_low[scouts], np.ones(len(scouts), bool)
    order, distance = [int(found.level[scouts].argmax())], np.full(len(scouts), np.inf)
    while len(order) < min(count, len(scouts)):
        last = order[-1]
        to_last = np.abs(means - means[last]).max(axis=1)
        is_apart = (to_last > _APART) & ~_is_on_hill_of(window, int(scouts[last]))[scouts]
        is_new &= is_apart | (is_low != is_low[last])
        distance = np.minimum(distance, to_last)
        distance[last] = -1
        is_lows_turn = len(order) == 2 and not is_low[order].any()
        order.append(int(np.lexsort([-distance, is_new & (is_low != is_lows_turn), ~is_new])[0]))
    return scouts[order]
