"""Where a run's transitions went, whatever was thinned or not kept."""

import math
from typing import NamedTuple

import numpy as np

from pullback.sampling.continuation import Continuation
from pullback.sampling.kernels import Point
from pullback.sampling.state import Tally


class Cloud(NamedTuple):
    """The chains' transitions: each axis of ``z``, and last the log density."""

    mean: np.ndarray
    sd: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    tail_weight: np.ndarray
    r_hat: np.ndarray  # The classical one, of whole chains.
    tally: Tally  # Of each chain.

    @classmethod
    def of(cls, stored: Continuation) -> Cloud:
        series = stored.moments.series.astype(float).swapaxes(0, 1)
        tally = Tally(*stored.moments.scalars.astype(float).T)
        mean, size, square = series[:3] / (stored.done * stored.stage.thin)
        within = np.mean(square - mean**2, axis=0)
        tail_weight = np.sqrt(square.mean(axis=0)) / size.mean(axis=0)
        origin = np.zeros_like(mean)
        origin[:, -1] = tally.first_log_density
        mean, highest, negated = (
            mean + origin,
            (series[3] + origin).max(0),
            (series[4] - origin).max(0),
        )
        between = mean.var(axis=0)
        r_hat = np.sqrt(1 + between * len(mean) / (len(mean) - 1) / within)
        return cls(
            mean.mean(axis=0),
            np.sqrt(within + between),
            -negated,
            highest,
            tail_weight,
            r_hat,
            tally,
        )

    def distance(self, points: Point) -> np.ndarray:
        """How far outside each point is, in sds. Among many axes, one is often a little outside."""
        z, sd = points.position, self.sd[:-1]
        return np.max(np.maximum(z - self.highest[:-1], self.lowest[:-1] - z) / sd, axis=1)

    @property
    def log_mass(self) -> float:
        """An upper bound: with these sds, no distribution has more entropy than a Gaussian."""
        return self.mean[-1] + np.sum(np.log(self.sd[:-1]) + math.log(2 * math.pi * math.e) / 2)
