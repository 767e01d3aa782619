"""Following the cost along straight lines, where its curvature says nothing."""

import numpy as np

from pullback.model.model import Slot
from pullback.modes.descent import FAR, Point
from pullback.modes.objective import Objective

# A change in log density that counts as none.
LEVEL = 1e-6
# The size of u from which a constrained parameter may be running to its edge.
DEEP = 10.0
_EXP_OVERFLOWS = np.log(np.finfo(float).max)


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


def is_still_rising(objective: Objective, end: Point, inward: np.ndarray) -> bool:
    """Whether the density climbs to ``end`` at a rate that holds up, seen from two steps inward.

    Toward a pole the slope in ``u`` tends to a constant or grows. Toward a finite limit it fades
    by a factor with every step. The costs must also agree with the slopes, which noise would not.
    """
    step = inward / 16
    near, far = objective.at(end.u + step), objective.at(end.u + 2 * step)
    last, earlier = near.gradient @ step, far.gradient @ step
    least, most = sorted([last, earlier])
    is_higher = end.cost - _last_digit(end) < near.cost
    is_smooth = 0.001 < least / 3 < far.cost - near.cost < 3 * most
    return bool(is_higher and is_smooth and last > 2 / 3 * earlier)


def turns_at(objective: Objective, end: Point, inward: np.ndarray) -> bool:
    """Whether a climb to ``end`` stops there, at a mode or a kink, with digits to spare."""
    step = inward / 16
    near, beyond = objective.at(end.u + step), objective.at(end.u - step / 1000)
    has_slowed = beyond.is_finite() and beyond.gradient @ step < near.gradient @ step / 3
    return bool(has_slowed and not is_out_of_digits(end))


def is_out_of_digits(point: Point) -> bool:
    """Whether float64 is spent, as it is at the bottom of a funnel.

    Either the last digit of ``u`` changes the density or, in a funnel that closes on 0, where the
    digits last, the slope grows until its powers overflow.
    """
    return bool(_last_digit(point) > LEVEL or np.abs(point.gradient).max() > FAR)


def _last_digit(point: Point) -> float:
    """What rounding ``u`` is worth in cost."""
    return float(np.abs(point.gradient) @ np.spacing(np.abs(point.u)))


def inward_directions(u: np.ndarray, slot: Slot) -> list[np.ndarray]:
    """Ways back from a parameter's edge: of its outermost elements, and of all of them.

    The second is for an edge that lies across the axes, as those of a simplex do.
    """
    whole = np.zeros_like(u)
    whole[slot.start : slot.stop] = -u[slot.start : slot.stop]
    outermost = np.where(np.abs(whole) > np.abs(whole).max() / 2, whole, 0)
    return [outermost] if np.array_equal(outermost, whole) else [outermost, whole]


def escape(objective: Objective, point: Point) -> Point | None:
    """The far end of a line from here along which the density rises for ever, if there is one.

    An optimiser zigzags along such a line, and may never arrive.
    """
    for slot in objective.model.slots:
        size = np.abs(point.u[slot.start : slot.stop]).max(initial=0)
        if not _EXP_OVERFLOWS < size <= FAR:
            continue
        for inward in inward_directions(point.u, slot):
            way = inward * (2 * FAR / size)
            end = objective.at(point.u - way)
            if end.is_finite() and end.cost < point.cost and is_still_rising(objective, end, way):
                return end
    return None


def release(objective: Objective, point: Point) -> Point | None:
    """The point with each stranded element moved in to where its own slope turns, if any is.

    An element that overshoots toward its boundary is drawn back too faintly for the cost to show
    it. The sign of its gradient is still exact, so all of them are bisected on that at once.
    """
    u, way_out = point.u, np.sign(point.u)
    candidates = (np.abs(u) > DEEP) & (point.gradient * way_out >= 0)
    outer, inner, is_drawn_in = u, np.where(candidates, 0, u), np.zeros(u.size, bool)
    while (np.abs(outer - inner) > np.maximum(0.01, 1e-12 * np.abs(outer))).any():
        middle = (outer + inner) / 2
        pull = objective.at(middle).gradient * way_out
        outer, inner = np.where(pull >= 0, middle, outer), np.where(pull >= 0, inner, middle)
        is_drawn_in |= pull > 0
    stranded = is_drawn_in & (np.abs(outer - u) > 1)
    if not stranded.any():
        return None
    released = objective.at(np.where(stranded, outer, u))
    return released if released.is_finite() else None


def is_noise(objective: Objective, point: Point) -> bool:
    """Whether the density leaps about under changes in the last few digits of ``u``."""
    nudges = 1 + 1e-12 * np.random.default_rng(0).normal(size=(4, point.u.size))
    leaps = np.abs([objective.at(point.u * nudge).cost - point.cost for nudge in nudges])
    return bool(np.count_nonzero(np.isfinite(leaps) & (leaps > 1 + 1e-9 * abs(point.cost))) > 2)
