"""Families between two finite bounds."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Numbers, as_float, is_known
from pullback.bijectors.bounds import BETWEEN, require_increasing
from pullback.bijectors.elementwise import Interval, Point
from pullback.distributions.base import Moments
from pullback.distributions.domains import FINITE, POSITIVE, parameter
from pullback.distributions.univariate import Univariate
from pullback.special import Tails, beta_logit_quantile, beta_tails
from pullback.special.gamma_ratios import log_beta
from pullback.special.logspace import times_log


class Uniform(Univariate):
    """Constant density between finite bounds. For an improper flat prior use `pb.interval`."""

    lower: Numbers = parameter(FINITE)
    upper: Numbers = parameter(FINITE)
    _has_finite_derivatives = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_increasing("Uniform", self.lower, self.upper)

    @property
    def bounds(self) -> tuple[Numbers, Numbers]:
        return self.lower, self.upper

    @property
    def _interval(self) -> Interval:
        return Interval(self.batch_shape, self.batch_shape, self.lower, self.upper, (BETWEEN,))

    def _is_valid(self) -> Numbers:
        return super()._is_valid() & (self.lower < self.upper)

    def _made_valid(self) -> Self:
        if is_known(self):
            return self
        valid = self._is_valid()
        return self._with(
            lower=jnp.where(valid, self.lower, 0), upper=jnp.where(valid, self.upper, 1)
        )

    def _log_density(self, point: Point) -> Array:
        return -jnp.log(self.upper - self.lower)

    def _tails(self, point: Point) -> Tails:
        return Tails.from_log_odds(point.log_above_lower - point.log_below_upper)

    def _invert(self, tails: Tails) -> Array:
        return self._interval.locate(tails.log_odds)[0].x

    def _moments(self) -> Moments:
        return Moments((self.lower + self.upper) / 2, (self.upper - self.lower) ** 2 / 12)


class Beta(Univariate):
    """Density proportional to ``x ** (a - 1) * (1 - x) ** (b - 1)`` on (0, 1)."""

    a: Numbers = parameter(POSITIVE)
    b: Numbers = parameter(POSITIVE)
    _has_finite_derivatives = True

    @property
    def bounds(self) -> tuple[Numbers, Numbers]:
        return 0.0, 1.0

    def _log_density(self, point: Point) -> Array:
        kernel = times_log(self.a - 1, point.log_above_lower)
        kernel += times_log(self.b - 1, point.log_below_upper)
        return kernel - log_beta(as_float(self.a), as_float(self.b))

    def _tails(self, point: Point) -> Tails:
        return beta_tails(self.a, self.b, point.log_above_lower - point.log_below_upper)

    def _invert(self, tails: Tails) -> Array:
        return self._interval.locate(beta_logit_quantile(self.a, self.b, tails))[0].x

    def _moments(self) -> Moments:
        total = self.a + self.b
        return Moments(self.a / total, self.a / total * self.b / total / (total + 1))
