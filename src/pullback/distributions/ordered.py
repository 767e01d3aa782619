"""Increasing vectors, such as cutpoints or the locations of a mixture's components."""

import math

import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Numbers, Shape, as_count
from pullback.base.pytree import static
from pullback.bijectors import Bijector, ordered, repeat
from pullback.bijectors.combinators import over_leading_axes
from pullback.bijectors.vectors import Increasing
from pullback.distributions.base import Distribution, Pullback
from pullback.distributions.univariate import Univariate


class Ordered(Distribution):
    """``n`` independent draws from ``base``, sorted: the density is ``n!`` times their product.

    This is Stan's ``ordered[n] x; x ~ base``, normalised.
    """

    base: Univariate
    n: int = static()

    def __post_init__(self) -> None:
        if not isinstance(self.base, Univariate) or self.base.batch_shape:
            raise TypeError(
                "Ordered takes one univariate continuous distribution with scalar parameters, such "
                "as pb.Normal(0, 5). For a different prior on each element, declare pb.ordered(n) "
                "and write the priors in log_density."
            )
        self._assign(n=as_count(self.n, "Ordered: n"))

    @property
    def event_shape(self) -> Shape:
        return (self.n,)

    @property
    def bijector(self) -> Bijector:
        return repeat(self._ordering, self.batch_shape)

    def pull_back(self, u: Array) -> Pullback:
        point, log_dets = over_leading_axes(self._ordering.locate, u, self.event_shape)
        log_densities = jnp.broadcast_to(self.base._log_density(point), u.shape)
        return self._pulled_back(point.x, self._joint(log_densities), log_dets)

    @property
    def _ordering(self) -> Increasing:
        lower, upper = self.base.bounds
        return ordered(self.n, lower=lower, upper=upper)

    def _is_valid(self) -> Numbers:
        return self.base._is_valid()

    def _joint(self, log_densities: Array) -> Array:
        return jnp.sum(log_densities, axis=-1) + math.lgamma(self.n + 1)

    def _log_prob(self, x: Array) -> Array:
        is_sorted = (jnp.diff(x) >= 0).all(axis=-1)
        return jnp.where(is_sorted, self._joint(self.base.log_prob(x)), -jnp.inf)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return jnp.sort(self.base.sample(key, shape + self.event_shape))
