"""Continuous distributions on an interval."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Numbers
from pullback.bijectors.elementwise import Interval, Point, interval
from pullback.distributions.base import Distribution, Pullback


class Univariate(Distribution):
    """A family gives its ``bounds`` and one formula for its density, in terms of a `Point`.

    That formula serves both ``log_prob`` and priors, whose points come from ``u`` unrounded.
    """

    # False where the density tends to 0 at a finite bound but its formula gives NaN there.
    includes_bounds: ClassVar[bool] = True

    @abstractmethod
    def _log_density(self, point: Point) -> Array: ...

    @property
    def bounds(self) -> tuple[Numbers, Numbers]:
        return -math.inf, math.inf

    @property
    def bijector(self) -> Interval:
        return interval(*self.bounds, self.batch_shape)

    def pull_back(self, u: Array) -> Pullback:
        point, log_dets = self.bijector.locate(u)
        return self._pulled_back(point.x, self._log_density(point), log_dets)

    def _log_prob(self, x: Array) -> Array:
        lower, upper = self.bounds
        inside = (lower < x) & (x < upper)
        if self.includes_bounds:
            inside = (lower <= x) & (x <= upper) & jnp.isfinite(x)
        # The formula sees a harmless point outside the support: a NaN would spoil gradients.
        x = jnp.where(inside, x, self.bijector.locate(jnp.zeros(self.batch_shape, x.dtype))[0].x)
        point = Point(x, jnp.log(x - lower), jnp.log(upper - x))
        return jnp.where(inside, self._log_density(point), -jnp.inf)
