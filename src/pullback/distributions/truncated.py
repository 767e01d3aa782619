"""Any univariate distribution, given that its value lies in a window."""

import functools
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Numbers, Shape, as_floats, as_numbers, is_known, readable, require
from pullback.base.precision import working_precision
from pullback.bijectors.elementwise import Interval, Point
from pullback.distributions.domains import NUMBER, parameter
from pullback.distributions.quadrature import Edge
from pullback.distributions.univariate import Univariate
from pullback.special.logspace import log_add_exp
from pullback.special.tails import Tails

# The most roundings that an inverse CDF is expected to be out by.
_INVERSE_ERROR = 1024


class Truncated(Univariate):
    """The density of ``base`` divided by its mass between the bounds. Made by ``truncate``.

    A bound that is known to cut nothing off is stored as None, and costs nothing.
    """

    base: Univariate
    lower: Numbers = parameter(NUMBER, default=None)
    upper: Numbers = parameter(NUMBER, default=None)
    _has_finite_derivatives = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._assign(expanded_to=self.batch_shape)
        # Known values are checked at once, even while a model is being traced, and unrounded.
        if is_known(self):
            with jax.core.eval_context(), working_precision():
                self._drop_idle_bounds()
                self._require_mass()
        else:
            self._drop_idle_bounds()
            self._require_increasing()

    @property
    def bounds(self) -> tuple[Numbers, Numbers]:
        return _narrowed(self.base.bounds, self.lower, self.upper)

    def truncate(self, lower: Numbers = None, upper: Numbers = None) -> Truncated:
        # The new window is checked on its own, then merged, so that there is one normaliser.
        outer = Truncated(self, lower, upper)
        lower, upper = _narrowed((self.lower, self.upper), outer.lower, outer.upper)
        return self._with(lower=lower, upper=upper, expanded_to=outer.batch_shape)

    @property
    def _interval(self) -> Interval:
        # A traced bound cannot be infinite where the base's is finite.
        whole, ends = super()._interval, np.array(self.base._interval.cases).all(axis=0)
        return whole._with(cases=tuple(case for case in whole.cases if (ends <= case).all()))

    def _batch_shapes(self) -> dict[str, Shape]:
        return super()._batch_shapes() | {"parameters": self.base.batch_shape}

    def _is_valid(self) -> Numbers:
        lower, upper = self.bounds
        return self.base._is_valid() & (lower < upper)

    def _made_valid(self) -> Self:
        copy = super()._made_valid()._with(base=self.base._made_valid())
        lower, upper = copy.bounds
        if is_known(lower, upper):
            return copy
        # The whole support stands in for an empty window.
        return copy._with(
            lower=None if self.lower is None else jnp.where(lower < upper, copy.lower, -jnp.inf),
            upper=None if self.upper is None else jnp.where(lower < upper, copy.upper, jnp.inf),
        )

    def _log_prob(self, x: Array) -> Array:
        lower, upper = self.bounds
        outside = jnp.where((lower <= x) & (x <= upper), 0.0, -jnp.inf)
        log_prob = self.base._log_prob(x)
        return jnp.where(outside == 0, log_prob, outside) - _log_normaliser(self, x.dtype)

    def _log_density(self, point: Point) -> Array:
        own, _ = self.base._relocate(point, self.bounds)
        log_density = self.base._guarded(type(self.base)._log_density, own)
        return log_density - _log_normaliser(self, point.x.dtype)

    def _tails(self, point: Point) -> Tails:
        left, right = self._edges()
        cut = Edge(point.x, self.base._tails_at(point.x, self.base._relocate(point, self.bounds)))
        return Tails.from_log_odds(self._between(left, cut) - self._between(cut, right))

    def _quantile(self, below: Array, above: Array) -> Array:
        def blend(log_first: Array, log_second: Array) -> Array:
            # One logarithm for each draw: the exponentials depend on the bounds alone.
            log_unit = jax.lax.stop_gradient(jnp.maximum(log_first, log_second))
            first, second = jnp.exp(log_first - log_unit), jnp.exp(log_second - log_unit)
            return log_unit + jnp.log(above * first + below * second)

        edges = self._edges()
        x = self.base._invert(jax.tree.map(blend, *self._tails_of(edges, below.dtype)))
        return self._sharpened(x, below, above, edges)

    def _invert(self, tails: Tails) -> Array:
        def blend(log_first: Array, log_second: Array) -> Array:
            return log_add_exp(tails.log_sf + log_first, tails.log_cdf + log_second)

        edges = self._edges()
        x = self.base._invert(jax.tree.map(blend, *self._tails_of(edges, tails.log_cdf.dtype)))
        return self._sharpened(x, jnp.exp(tails.log_cdf), jnp.exp(tails.log_sf), edges)

    def _edges(self) -> tuple[Edge | None, Edge | None]:
        lower, upper = self.bounds
        return (
            None if self.lower is None else self.base._edge(lower),
            None if self.upper is None else self.base._edge(upper),
        )

    @staticmethod
    def _tails_of(edges: tuple[Edge | None, Edge | None], dtype: np.dtype) -> list[Tails]:
        start = Tails(jnp.full((), -jnp.inf, dtype), jnp.zeros((), dtype))
        ends = start, start.swapped()
        return [end if edge is None else edge.tails for edge, end in zip(edges, ends, strict=True)]

    def _between(self, left: Edge | None, right: Edge | None) -> Numbers:
        """The base's log mass between edges, where None is an end of its support."""
        if left is None:
            return 0.0 if right is None else right.tails.log_cdf
        return left.tails.log_sf if right is None else self.base._log_mass(left, right)

    def _sharpened(
        self, x: Array, below: Array, above: Array, edges: tuple[Edge | None, Edge | None]
    ) -> Array:
        """Close to a bound, where the base's CDF cannot resolve ``x``, measure from the bound.

        The value moves by no more than its rounding error, so its derivatives are kept.
        """
        sharp, dist, shares, edges = jax.lax.stop_gradient((x, self, (below, above), edges))
        log_mass = dist._between(*edges)
        for edge, share, direction in zip(edges, shares, (1, -1), strict=True):
            if edge is not None:
                sharp = _from_edge(dist.base, edge, direction, log_mass, share, sharp)
        derivatives = jnp.where(jnp.isinf(x), 0, x - jax.lax.stop_gradient(x))
        return sharp + derivatives + jnp.where(log_mass > -jnp.inf, 0.0, jnp.nan)

    def _drop_idle_bounds(self) -> None:
        for name, end, sign in zip(("lower", "upper"), self.base.bounds, (1, -1), strict=True):
            bound = getattr(self, name)
            if bound is not None and is_known(bound):
                end = readable(end) if is_known(end) else -sign * np.inf
                if np.all(sign * readable(bound) <= sign * end):
                    self._assign(**{name: None})

    def _require_increasing(self) -> None:
        if self.lower is not None and self.upper is not None and is_known(self.lower, self.upper):
            self._require(readable(self.lower) < readable(self.upper), "increasing: lower < upper")
        if is_known(*self.bounds):
            lower, upper = map(readable, self.bounds)
            self._require(lower < upper, f"partly inside the support {self.base._interval.support}")

    def _require_mass(self) -> None:
        self._require_increasing()
        has_mass = ~np.isnan(_log_normaliser(self, np.dtype(float)))
        self._require(has_mass, f"a window in which {type(self.base).__name__} has some mass")

    def _require(self, holds: Numbers, requirement: str) -> None:
        lower = -np.inf if self.lower is None else self.lower
        upper = np.inf if self.upper is None else self.upper
        if is_known(lower, upper):
            *pair, holds = np.broadcast_arrays(lower, upper, holds)
            require(holds, "truncate: (lower, upper)", np.stack(pair, axis=-1), requirement)


@functools.partial(jax.jit, static_argnums=1)
def _log_normaliser(dist: Truncated, dtype: np.dtype) -> Array:
    """NaN for a window with no mass."""
    dist, zero = as_floats(dist, jnp.zeros((), dtype))
    log_mass = zero + dist._between(*dist._edges())
    return log_mass + jnp.where(log_mass > -jnp.inf, 0.0, jnp.nan)


def _narrowed(ends: tuple[Numbers, Numbers], lower: Numbers, upper: Numbers) -> tuple[Numbers, ...]:
    """The overlap of two windows. None is no bound, and NaN spreads."""

    def inner(end: Numbers, bound: Numbers, sign: int) -> Numbers:
        if end is None or bound is None:
            return bound if end is None else end
        if is_known(end, bound):
            end, bound = readable(end), readable(bound)
            return as_numbers(np.where(sign * bound <= sign * end, end, bound), "bound")
        return jnp.where((sign * bound <= sign * end) | jnp.isnan(end), end, bound)

    return inner(ends[0], lower, 1), inner(ends[1], upper, -1)


def _from_edge(
    base: Univariate, edge: Edge, direction: int, log_mass: Array, share: Array, x: Array
) -> Array:
    """Replace ``x`` by its Taylor series about an edge, where that is the more exact of the two.

    ``x`` lies ``share`` of the window's mass away from the edge.
    """
    eps = float(jnp.finfo(x.dtype).eps)
    bound = jnp.broadcast_to(edge.x, jnp.shape(edge.tails.log_cdf)).astype(x.dtype)
    # Just inside, in case the density has a kink or a jump at the edge itself.
    inside = bound + direction * (eps * jnp.abs(bound) + float(jnp.finfo(x.dtype).tiny) / eps)
    log_density, slope = jax.jvp(base._log_prob, (inside,), (jnp.ones_like(inside),))
    # Moving this far changes the base's nearer tail by about its own size.
    span = jnp.exp(edge.tails.smaller - log_density)
    reach = eps ** (1 / 3) / jnp.maximum(1 / span, jnp.abs(slope))
    error = _INVERSE_ERROR * eps * (span * (1 - edge.tails.smaller) + jnp.abs(bound))

    step = share * jnp.exp(log_mass - log_density)
    series = bound + direction * step * (1 - direction * slope * step / 2)
    # A kink in the density can spoil the series, but not unseen: it must agree with x.
    is_sharper = (share <= 0.5) & (step < reach) & (jnp.abs(series - x) <= error)
    # Only rounding can carry x across the edge, and the edge is then nearer to the truth.
    return jnp.where(is_sharper, series, jnp.where(direction * (x - bound) < 0, bound, x))
