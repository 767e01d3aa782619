"""All that changes in a run. It is one immutable pytree, and it stays on the device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pullback.base.arrays import Numbers
from pullback.sampling.kernels import Info, Point
from pullback.sampling.transports import Coordinates

WINDOW = 64  # The most draws of a chain that warm-up looks at together.
SCOUT_WINDOW = 8  # Those of a scout. A chain's scouts share its window.
MAX_SCOUTS = WINDOW // SCOUT_WINDOW


class Trace(NamedTuple):
    """A chain's latest draws, one to a row."""

    position: Numbers
    gradient: Numbers
    # One array, since XLA compiles and runs each write separately. Read it by the properties.
    scalars: Numbers

    @property
    def log_density(self) -> Numbers:
        return self.scalars[..., 0]

    @property
    def log_step_factor(self) -> Numbers:
        return self.scalars[..., 1]

    @property
    def window(self) -> Trace:
        """The rows that warm-up uses."""
        return Trace(*(x[:, :WINDOW] for x in self))

    @property
    def info(self) -> Info:
        return info_in(self.scalars)


def info_in(scalars: Numbers) -> Info:
    return Info(*(scalars[..., 2 + i] for i in range(len(Info._fields))))


class Moments(NamedTuple):
    """Of a chain's transitions in this stage, kept or not."""

    # Of each axis, and last of the log density's change from its first value. The rows are the sums
    # of the values, their sizes and their squares, then the maxima of the values and of minus them.
    series: Numbers
    scalars: Numbers  # A `Tally`.


class Tally(NamedTuple):
    first_log_density: Numbers
    energy: Numbers  # The latest.
    energy_jumps: Numbers  # The sum of its squared changes.
    # Sums of a weight that singles out the steepest points: itself, its square, and its product
    # with the change in log density.
    steepness: Numbers
    steepness_squared: Numbers
    steep_log_density: Numbers


class Chains(NamedTuple):
    """Arrays lead with the chain. The first three then have an axis for its scouts.

    Scouts explore at the start of warm-up. After that only the first of each chain's moves.
    """

    point: Point
    log_step_factor: Numbers
    key: Numbers
    trace: Trace
    moments: Moments

    @classmethod
    def at(cls, point: Point, key: np.ndarray, rows: int) -> Chains:
        """On the host, with an empty trace that takes no memory."""
        chains, scouts, dimension = point.position.shape

        def zeros(*shape: int) -> np.ndarray:
            return np.broadcast_to(np.zeros((), point.position.dtype), (chains, *shape))

        vectors = zeros(rows, dimension)
        trace = Trace(vectors, vectors, zeros(rows, 2 + len(Info._fields)))
        moments = Moments(zeros(5, dimension + 1), zeros(len(Tally._fields)))
        return cls(point, zeros(scouts), key, trace, moments)


class RunState(NamedTuple):
    coordinates: Coordinates
    shards: tuple[Chains, ...]  # The chains, divided among the cores.

    def moved(self, shards: Sequence[tuple[Point, Numbers]]) -> RunState:
        """With other points and step factors."""
        moved = (
            old._replace(point=point, log_step_factor=factor)
            for (point, factor), old in zip(shards, self.shards, strict=True)
        )
        return self._replace(shards=tuple(moved))
