"""Following the cost along straight lines, where its curvature says nothing."""

from __future__ import annotations

import numpy as np

from pullback.modes.descent import Point
from pullback.modes.objective import Objective

# A change in log density that counts as none.
LEVEL = 1e-6


def noise(point: Point) -> float:
    return 1e-9 + 1e-13 * abs(point.cost)


class Ray:
    """The cost along one direction, from very near the point to well past the origin."""

    def __init__(self, objective: Objective, origin: Point, direction: np.ndarray) -> None:
        self.direction = direction / np.abs(direction).max()
        reach = max(1.0, abs(origin.u[np.argmax(np.abs(direction))]))
        ladder = np.union1d(2.0 ** np.arange(-10, 7), reach * np.arange(1, 17) / 8).tolist()
        seen = {t: objective.at(origin.u + t * self.direction) for t in ladder}

        def is_level(t: float) -> bool:
            return abs(seen[t].cost - origin.cost) <= 10 * noise(origin)

        # Where a plateau ends, the density may rise to a mode before it falls between two rungs.
        end = next((i for i, t in enumerate(ladder) if not is_level(t)), 0)
        inner, outer = ladder[max(end - 1, 0)], ladder[end]
        while outer - inner > max(0.5, 1e-12 * outer):
            middle = (inner + outer) / 2
            seen[middle] = objective.at(origin.u + middle * self.direction)
            inner, outer = (middle, outer) if is_level(middle) else (inner, middle)
        self.distances = np.array(sorted(seen))
        self.points = [seen[t] for t in self.distances]
        rises = np.array([point.cost for point in self.points]) - origin.cost
        # Far out, a density written on the natural scale fails once a value rounds onto its bound.
        usable = [point.is_finite() for point in self.points]
        self.rises = np.where(usable, rises, np.nan)
        self.highest = np.nan_to_num(self.rises).max()
        near = self.rises[self.distances <= max(4, reach / 2)]
        self.starts_level = not np.isnan(near[0]) and np.nanmax(near) < LEVEL

    def is_open(self, opposite: Ray) -> bool:
        """Whether the density never falls this way, but for the error in the direction."""
        return self.starts_level and self.highest < max(LEVEL, 1e-3 * opposite.highest)


def falls_smoothly(objective: Objective, origin: Point, step: np.ndarray) -> bool:
    """Whether the density falls over two steps as its gradient says, which noise would not."""
    near, far = objective.at(origin.u + step), objective.at(origin.u + 2 * step)
    least, most = sorted([near.gradient @ step, far.gradient @ step])
    return bool(origin.cost < near.cost and 0.001 < least / 3 < far.cost - near.cost < 3 * most)


def is_noise(objective: Objective, point: Point) -> bool:
    """Whether the density leaps about under changes in the last few digits of ``u``."""
    nudges = 1 + 1e-12 * np.random.default_rng(0).normal(size=(4, point.u.size))
    leaps = np.abs([objective.at(point.u * nudge).cost - point.cost for nudge in nudges])
    return bool(np.count_nonzero(np.isfinite(leaps) & (leaps > 1 + 1e-9 * abs(point.cost))) > 2)
