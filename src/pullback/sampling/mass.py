"""Bounds on the posterior mass of the region around a point.

Density alone says nothing of mass, since a wide mode can be low and heavy. Nor do a chain's own
spreads, which miss the long axes of a thin region. Both bounds here follow the axes of the Hessian,
so that they hold however a region is rotated.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from pullback.sampling.kernels import Point, improbable_gap

type Evaluate = Callable[[np.ndarray], Point]

# The log density where a probe is refused. Lower bounds leave it out, and upper ones cannot.
UNKNOWN = math.inf
MAX_DIMENSION = 1000  # A Hessian takes as many gradients.
_PROBE_SDS, _PROBE_FALL, _MAX_DOUBLINGS = 4.0, 6.0, 20
IMPORTANCE_DRAWS = 64
_MARGIN = 3.0
_SMALL_GAIN = 0.1
_MIN_CURVATURE = 1e-16  # So that a plateau has a width.
_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


class Region(NamedTuple):
    """The Gaussian that has a point's value, gradient and curvature. Its axes are rows."""

    point: Point
    axes: np.ndarray
    widths: np.ndarray
    # Not so if several directions have no curvature, or a probe of its peak was refused.
    is_known: bool

    @classmethod
    def around(cls, point: Point, evaluate: Evaluate, dtype: np.dtype) -> Region | None:
        """None where the curvature is not finite, or the gradient is not the density's.

        That of an ODE's adjoint can be far too large, which pins a scout to a slope.
        """
        step = np.finfo(dtype).eps ** (1 / 3) * np.maximum(np.abs(point.position), 1)
        moved = evaluate(point.position + np.diag(step))
        hessian = (moved.gradient - point.gradient) / step[:, None]
        if not np.isfinite(hessian).all() or _has_false_slope(point, evaluate):
            return None
        curvatures, vectors = np.linalg.eigh(hessian + hessian.T)
        curvatures = np.maximum(np.abs(curvatures / 2), _MIN_CURVATURE)
        has_axes = bool(np.sum(curvatures == _MIN_CURVATURE) < 2)
        return cls(point, vectors.T, curvatures**-0.5, has_axes)._without_false_peaks(evaluate)

    def _without_false_peaks(self, evaluate: Evaluate) -> Region:
        """Narrow each axis along which the density stops rising well before the Gaussian's peak.

        Near an inflection, as in any heavy tail, the curvature puts that peak arbitrarily far off.
        """
        point, widths, is_known = self.point, self.widths.copy(), self.is_known
        slopes, is_open = self.axes @ point.gradient, np.ones(len(widths), bool)
        for gain in 2.0 ** np.arange(1, _MAX_DOUBLINGS):  # That the slope alone would give.
            if not (is_open := is_open & (gain < self.offset**2)).any():
                break
            steps = gain / slopes[is_open, None] * self.axes[is_open]
            rise = evaluate(point.position + steps).log_density - point.log_density
            is_refused = rise == UNKNOWN
            is_known &= not is_refused.any()
            # A Gaussian's rise is over half of the gain.
            past = np.flatnonzero(is_open)[is_refused | ~(rise > gain / 4)]
            widths[past], is_open[past] = math.sqrt(gain / 2) / np.abs(slopes[past]), False
        return self._replace(widths=widths, is_known=is_known)

    @property
    def offset(self) -> np.ndarray:
        """Of the peak from the point, in widths."""
        return self.axes @ self.point.gradient * self.widths

    @property
    def is_settled(self) -> bool:
        """Whether the point is typical of the region, and not merely on a slope.

        A log-concave density peaks up to ``dimension`` above its mean (Bobkov and Madiman, 2011).
        """
        dimension = len(self.widths)
        return bool(self.offset @ self.offset / 2 < dimension + improbable_gap(dimension))

    def holds(self, other: Point) -> bool:
        """Whether another point is as typical of it."""
        distance = self.axes @ (other.position - self.point.position) / self.widths - self.offset
        fall = (distance @ distance - self.offset @ self.offset) / 2
        gap = improbable_gap(len(self.widths))
        return bool(
            abs(fall) < gap and abs(self.point.log_density - fall - other.log_density) < gap
        )

    def upper_bound(self, evaluate: Evaluate) -> float:
        """On the log mass, if the density goes on falling beyond where it is probed.

        Each axis is widened until the density has fallen along it, both ways from the summit,
        almost as a Gaussian's would. So a flat top or a heavy tail raises the bound.

        The log mass is the mean log density plus the entropy, which is at most a Gaussian's. So
        half the dimension is added even where the slope shows no peak that high, as on the rim of
        a flat top. The margin is for a point whose density is below the mean.
        """
        if not self.is_known or (summit := self._summit(evaluate)).log_density == UNKNOWN:
            return math.inf
        widths = np.tile(self.widths, 2)
        peak = self.point.log_density + max(self.offset @ self.offset, len(self.widths)) / 2
        directions, is_open = np.concatenate([self.axes, -self.axes]), np.ones(len(widths), bool)
        for _ in range(_MAX_DOUBLINGS):
            steps = _PROBE_SDS * widths[is_open, None] * directions[is_open]
            is_open[is_open] = _least_fall(summit, steps, evaluate) < _PROBE_FALL
            if not is_open.any():
                volume = np.sum(np.log(widths.reshape(2, -1).mean(axis=0)) + _HALF_LOG_TWO_PI)
                return max(peak, summit.log_density) + volume + _MARGIN
            widths[is_open] *= 2
        return math.inf

    def _summit(self, evaluate: Evaluate) -> Point:
        """Newton's step from the point, doubled for as long as the density rises."""
        best, step = self.point, self.offset * self.widths @ self.axes
        for multiple in 2.0 ** np.arange(-1, _MAX_DOUBLINGS):
            found = Point(*(x[0] for x in evaluate(self.point.position + multiple * step[None])))
            if not found.log_density > best.log_density:
                break
            best = found
        return best

    def draws(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """From the Gaussian, with their log densities under it."""
        noise = rng.normal(size=(count, len(self.widths)))
        log_densities = -np.sum(noise**2 / 2 + np.log(self.widths) + _HALF_LOG_TWO_PI, axis=1)
        return self.point.position + (self.offset + noise) * self.widths @ self.axes, log_densities

    def lower_bound(
        self,
        evaluate: Evaluate,
        rng: np.random.Generator,
        counts: Callable[[Point], np.ndarray] = lambda points: np.array(True),
    ) -> float:
        """On the log mass of the points that count, by importance sampling.

        That is unbiased for the mass, so it is ``c`` too high with probability under ``exp(-c)``.
        """
        positions, log_proposal = self.draws(rng, IMPORTANCE_DRAWS)
        points = evaluate(positions)
        is_counted = counts(points) & np.isfinite(points.log_density)
        log_weights = np.where(is_counted, points.log_density - log_proposal, -np.inf)
        return special.logsumexp(log_weights) - math.log(IMPORTANCE_DRAWS)


def _has_false_slope(point: Point, evaluate: Evaluate) -> bool:
    """Whether the density changes by under a tenth of what its gradient says, both ways."""
    if not (square := point.gradient @ point.gradient):
        return False
    steps = np.outer([_SMALL_GAIN, -_SMALL_GAIN], point.gradient / square)
    changes = evaluate(point.position + steps).log_density - point.log_density
    return bool((np.abs(changes) < _SMALL_GAIN / 10).all())


def _least_fall(start: Point, steps: np.ndarray, evaluate: Evaluate) -> np.ndarray:
    """In log density, over each step.

    A step that is refused is halved until it is not. Beyond there, a log-concave density falls at
    least as fast as it has so far.
    """
    falls, share = np.full(len(steps), -UNKNOWN), 1.0
    while (is_refused := falls == -UNKNOWN).any() and share >= 2.0**-_MAX_DOUBLINGS:
        found = evaluate(start.position + share * steps[is_refused])
        falls[is_refused] = (start.log_density - found.log_density) / share
        share /= 2
    return falls
