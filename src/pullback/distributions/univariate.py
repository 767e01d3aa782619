"""Continuous distributions on an interval."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import (
    Numbers,
    Shape,
    as_float,
    as_floats,
    as_numbers,
    broadcast_shapes,
    is_known,
    readable,
    require,
    tree_where,
)
from pullback.bijectors import Bijector
from pullback.bijectors.bounds import require_increasing
from pullback.bijectors.elementwise import Interval, Point, interval
from pullback.distributions.base import LOG_PROB_SCOPE, Distribution, Moments, Pullback
from pullback.distributions.domains import PROBABILITY
from pullback.distributions.quadrature import Edge, log_mass_between, moments_from_quantiles
from pullback.special.derivatives import gradient_only_where, stand_in
from pullback.special.interpolation import WORTH_A_TABLE, interpolate
from pullback.special.logspace import safe_log
from pullback.special.roots import solve
from pullback.special.tails import Tails

if TYPE_CHECKING:
    from pullback.distributions.censored import Censored
    from pullback.distributions.truncated import Truncated


class Univariate(Distribution):
    """A continuous distribution on an interval, with a CDF. Subclass it to add a family.

    A family gives its ``bounds``, and its density and CDF in terms of a `Point`. One formula
    serves both ``log_prob`` and priors, whose points come from ``u`` unrounded. Quantiles, draws,
    moments, truncation and censoring follow; a closed form may override any of them.
    """

    # False where the density tends to 0 at a finite bound but its formula gives NaN there.
    includes_bounds: ClassVar[bool] = True
    # True where the formulas keep finite derivatives at an infinite value, and so need no guard.
    _has_finite_derivatives: ClassVar[bool] = False

    @abstractmethod
    def _log_density(self, point: Point) -> Array: ...

    def _tails(self, point: Point) -> Tails:
        """The log CDF and log survival function, at a point strictly inside the bounds."""
        raise NotImplementedError(
            f"{type(self).__name__} has no CDF, which quantiles, draws and truncation need. "
            "Define _tails(self, point), returning pb.Tails.from_log_cdf(...)."
        )

    @property
    def bounds(self) -> tuple[Numbers, Numbers]:
        """The lower and upper ends of the support."""
        return -math.inf, math.inf

    @property
    def bijector(self) -> Bijector:
        return self._interval

    def cdf(self, x: Numbers) -> Array:
        """The probability below ``x``."""
        return jnp.exp(self.log_cdf(x))

    def sf(self, x: Numbers) -> Array:
        """The probability above ``x``: ``1 - cdf(x)``, without the rounding."""
        return jnp.exp(self.log_sf(x))

    def log_cdf(self, x: Numbers) -> Array:
        """The log of `cdf`, also where that is below the smallest float."""
        with jax.named_scope(LOG_PROB_SCOPE):
            return _checked_tails(self, as_float(x)).log_cdf

    def log_sf(self, x: Numbers) -> Array:
        """The log of `sf`, also where that is below the smallest float."""
        with jax.named_scope(LOG_PROB_SCOPE):
            return _checked_tails(self, as_float(x)).log_sf

    def log_prob_between(self, lower: Numbers, upper: Numbers) -> Array:
        """The log probability between two bounds, which may be infinite.

        It keeps its precision in either tail and over a narrow window, as interval-censored and
        rounded observations need. It is NaN where traced bounds are out of order.
        """
        lower, upper = as_numbers(lower, "lower"), as_numbers(upper, "upper")
        require_increasing("log_prob_between", lower, upper)
        with jax.named_scope(LOG_PROB_SCOPE):
            return _checked_mass(self, lower, upper)

    def quantile(self, p: Numbers) -> Array:
        """The value with probability ``p`` below it. 0 and 1 give the bounds."""
        return _checked_quantile(self, self._probability(p), from_above=False)

    def isf(self, p: Numbers) -> Array:
        """The value with probability ``p`` above it: ``quantile(1 - p)``, without the rounding."""
        return _checked_quantile(self, self._probability(p), from_above=True)

    def truncate(self, lower: Numbers = None, upper: Numbers = None) -> Truncated:
        """This distribution, given that the value lies between the bounds.

        A bound that is omitted, infinite or beyond the support is the support's own end.
        """
        from pullback.distributions.truncated import Truncated

        return Truncated(self, lower, upper)

    def censor(self, lower: Numbers = None, upper: Numbers = None) -> Censored:
        """This distribution, with any value beyond a limit recorded as that limit.

        Unlike truncation, such values are still counted. A limit may be infinite.
        """
        from pullback.distributions.censored import Censored

        return Censored(self, lower, upper)

    def pull_back(self, u: Array) -> Pullback:
        point, log_dets = self._interval.locate(u)
        return self._pulled_back(point.x, self._log_density(point), log_dets)

    @property
    def _interval(self) -> Interval:
        return interval(*self.bounds, self.batch_shape)

    def _log_prob(self, x: Array) -> Array:
        lower, upper = self.bounds
        inside = (lower < x) & (x < upper)
        if self.includes_bounds:
            inside = (lower <= x) & (x <= upper) & jnp.isfinite(x)
        log_density = self._guarded(type(self)._log_density, self._point(x, inside))
        return jnp.where(inside, log_density, -jnp.inf)

    def _guarded[Logs: (Array, Tails)](
        self, formula: Callable[[Self, Point], Logs], point: Point
    ) -> Logs:
        """``formula(self, point)``, with no gradient from the elements where it is not finite."""
        found = formula(self, point)
        if self._has_finite_derivatives or is_known(found):
            return found
        is_finite = functools.reduce(jnp.logical_and, map(jnp.isfinite, jax.tree.leaves(found)))
        if not is_finite.size:
            return found

        def with_gradient_of(harmless: Array, value: Array) -> Array:
            return stand_in(jnp.array(False), gradient_only_where(is_finite, harmless), value)

        harmless = formula(*self._moved_onto(is_finite, point))
        return jax.tree.map(with_gradient_of, harmless, jax.lax.stop_gradient(found))

    def _moved_onto(self, is_good: Array, point: Point) -> tuple[Self, Point]:
        """Arguments in which each bad element is a copy of a good one, and passes no gradient.

        Parameters keep their shapes, since a formula need not accept a batch. So the copy is of
        an element with the same parameters, if there is one.
        """
        batch_shape = self._with(expanded_to=()).batch_shape
        shape = jnp.broadcast_shapes(is_good.shape, batch_shape, *map(jnp.shape, point))
        good_index = jnp.where(is_good, jnp.arange(math.prod(shape)).reshape(shape), -1)

        def last_good(shared: Shape) -> Array:
            """For each element of an array of this shape, the last good one to use it, or -1."""
            sizes = (1,) * (len(shape) - len(shared)) + shared
            axes = tuple(axis for axis, size in enumerate(sizes) if size == 1)
            return good_index.max(axes).reshape(shared)

        def copied(value: Array, index: Array, event_shape: Shape = ()) -> Array:
            rows = jnp.broadcast_to(jax.lax.stop_gradient(value), shape + event_shape)
            return rows.reshape(good_index.size, *event_shape)[index]

        anywhere, alike = last_good(()), last_good(batch_shape)
        moved = {}
        for name, value, domain in self._parameters():
            if not is_known(value):
                ndim = value.ndim - domain.ndim
                is_used = (last_good(value.shape[:ndim]) >= 0)[..., *[None] * domain.ndim]
                moved[name] = jnp.where(is_used, value, copied(value, anywhere, value.shape[ndim:]))
        index = jnp.where(alike >= 0, alike, anywhere)
        point = Point(*(jnp.where(is_good, each, copied(each, index)) for each in point))
        return self._with(**moved), point

    def _point(self, x: Array, inside: Numbers) -> Point:
        # Formulas see a harmless point outside the support: a NaN would spoil gradients.
        lower, upper = self.bounds
        x = jnp.where(inside, x, self._interval.locate(jnp.zeros((), x.dtype))[0].x)
        return Point(x, safe_log(x - lower), safe_log(upper - x))

    def _relocate(self, point: Point, bounds: tuple[Numbers, Numbers]) -> tuple[Point, Array]:
        """A point between other bounds as ours, exact at shared ends; and whether it is inside."""
        lower, upper = self.bounds
        shares_lower, shares_upper = lower == bounds[0], upper == bounds[1]
        inside = (shares_lower | (lower < point.x)) & (shares_upper | (point.x < upper))

        def log_distance(shared: Numbers, known: Array, distance: Array) -> Array:
            measured = jnp.log(jnp.where(shared | ~inside, 1, distance))
            return jnp.where(shared & inside, known, measured)

        log_above = log_distance(shares_lower, point.log_above_lower, point.x - lower)
        log_below = log_distance(shares_upper, point.log_below_upper, upper - point.x)
        return Point(point.x, log_above, log_below), inside

    def _tails_at(self, x: Array, exact: tuple[Point, Array] | None = None) -> Tails:
        """The tails anywhere on the line. ``exact`` is `_relocate`'s answer for ``x``, if any."""
        lower, upper = self.bounds
        inside = (lower < x) & (x < upper) if exact is None else exact[1]
        point = self._point(x, inside)
        if exact is not None:
            point = tree_where(inside, exact[0], point)
        beyond = Tails(jnp.full_like(x, -jnp.inf), jnp.zeros_like(x)).swapped(x >= upper)
        return tree_where(inside, self._guarded(type(self)._tails, point), beyond)

    def _edge(self, x: Numbers) -> Edge:
        return Edge(x, self._tails_at(as_float(x)))

    def _log_mass(self, left: Edge, right: Edge) -> Array:
        """The log probability between two edges."""
        return log_mass_between(self, left, right)

    def _invert(self, tails: Tails) -> Array:
        """The ``x`` with these tails. The larger of them may have rounded to 0."""
        return _along(self, solve(_evaluate, _start, tails.log_odds, self))[0].x

    def _quantile(self, below: Array, above: Array) -> Array:
        """The ``x`` with these probabilities, both positive, on either side."""
        return self._invert(Tails(jnp.log(below), jnp.log(above)))

    def _sample(self, key: Array, shape: Shape) -> Array:
        # The midpoints of the generator's grid: symmetric about 1/2, and never 0 or 1.
        p = jax.random.uniform(key, shape)
        return _checked_quantile(self, p + jnp.finfo(p.dtype).eps / 2, from_above=False)

    def _valid_sample(self, key: Array, shape: Shape) -> Array:
        # Quantiles are already NaN where they should be.
        return self._sample(key, shape)

    def _moments(self) -> Moments:
        return moments_from_quantiles(self)

    def _probability(self, p: Numbers) -> Array:
        p = as_numbers(p, "p")
        # Arrays on a device are not fetched to be checked. A bad value there gives NaN.
        if is_known(p) and not isinstance(p, jax.Array):
            holds = PROBABILITY.holds(readable(p)) | (readable(p) != readable(p))
            require(holds, f"{type(self).__name__}: p", p, PROBABILITY.description)
        return as_float(p)

    def _shape_with(self, x: Array) -> Shape:
        return broadcast_shapes(type(self).__name__, x=x.shape, parameters=self.batch_shape)


@jax.jit
def _checked_tails(dist: Univariate, x: Array) -> Tails:
    dist, x = as_floats(dist, x)
    shape = dist._shape_with(x)
    tails = dist._made_valid()._tails_at(x)
    return Tails(*(dist._where_valid(tail, shape, ~jnp.isnan(x)) for tail in tails))


@jax.jit
def _checked_mass(dist: Univariate, lower: Numbers, upper: Numbers) -> Array:
    dist, lower, upper = as_floats(dist, lower, upper)
    is_ordered = lower <= upper
    valid = dist._made_valid()
    log_mass = valid._log_mass(valid._edge(lower), valid._edge(upper))
    return dist._where_valid(log_mass, dist._shape_with(is_ordered), is_ordered)


@functools.partial(jax.jit, static_argnames="from_above")
def _checked_quantile(dist: Univariate, p: Array, from_above: bool) -> Array:
    dist, p = as_floats(dist, p)
    p = jnp.broadcast_to(p, dist._shape_with(p))

    def quantile(dist: Univariate, p: Array, complement: Array) -> Array:
        return _quantile_anywhere(dist, *((complement, p) if from_above else (p, complement)))

    if p.size >= WORTH_A_TABLE and not dist.batch_shape:
        return interpolate(quantile, dist, p)
    return quantile(dist, p, 1 - p)


@jax.jit
def _quantile_anywhere(dist: Univariate, below: Array, above: Array) -> Array:
    inside = (below > 0) & (above > 0)
    x = dist._quantile(jnp.where(inside, below, 0.5), jnp.where(inside, above, 0.5))
    x = jnp.where(inside | jnp.isnan(x), x, jnp.where(below == 0, *dist.bounds))
    return dist._where_valid(x, below.shape, (below >= 0) & (above >= 0))


def _along(dist: Univariate, t: Array) -> tuple[Point, Array]:
    """The point at ``t``, and the log of its speed, on a path that rises through the support."""
    lower, upper = dist.bounds
    return dist._interval.locate(jnp.where((lower == -math.inf) & (upper < math.inf), -t, t))


def _evaluate(t: Array, dist: Univariate) -> tuple[Tails, Array]:
    point, log_speed = _along(dist, t)
    return dist._tails(point), dist._log_density(point) + log_speed


def _start(log_odds: Array, dist: Univariate) -> Array:
    return jnp.zeros_like(log_odds, shape=dist._shape_with(log_odds))
