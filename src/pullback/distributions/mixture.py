"""Finite mixtures."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Numbers, Shape, as_float, as_numbers, is_known
from pullback.bijectors import Bijector
from pullback.bijectors.elementwise import Interval, Point
from pullback.distributions.base import Distribution, Moments, Pullback
from pullback.distributions.censored import Censored
from pullback.distributions.domains import SIMPLEX, parameter
from pullback.distributions.masked import Masked
from pullback.distributions.quadrature import Edge
from pullback.distributions.univariate import Univariate
from pullback.special import Tails
from pullback.special.logspace import log_weighted_sum


class Mixture(Distribution):
    """A draw from ``components[i]``, with probability ``weights[..., i]``.

    ``components`` is a list of distributions, or one whose last batch axis runs over them.
    """

    weights: Numbers = parameter(SIMPLEX)
    components: tuple[Distribution, ...]

    def __new__(cls, weights: Numbers = None, components: Any = None) -> Mixture:
        parts = components if isinstance(components, Sequence) else [components]
        has_cdf = all(isinstance(part, Univariate) for part in parts)
        return object.__new__(UnivariateMixture if has_cdf else cls)

    def __init__(self, weights: Numbers, components: Distribution | Sequence[Distribution]) -> None:
        if not isinstance(components, Distribution | Sequence):
            raise TypeError("Mixture: give components as a list of distributions.")
        parts = tuple(_unstack(components) if isinstance(components, Distribution) else components)
        if not all(isinstance(part, Distribution) for part in parts):
            raise TypeError("Mixture: components must be distributions, such as pb.Normal(0, 1).")
        if any(isinstance(part, Censored) for part in parts):
            raise TypeError("Mixture: mix the components first, then censor the mixture.")
        if any(isinstance(part, Masked) for part in parts):
            raise TypeError("Mixture: mix the components first, then mask the mixture.")
        weights = as_numbers(weights, "Mixture: weights")
        if jnp.shape(weights)[-1:] != (len(parts),):
            raise ValueError(
                f"Mixture: weights has shape {jnp.shape(weights)}, but its last axis must have "
                f"one weight for each of the {len(parts)} components."
            )
        if len({(part.is_discrete, part.event_shape) for part in parts}) > 1:
            raise ValueError(
                "Mixture: components must be all continuous or all discrete, over values of one "
                "shape. A density and a probability mass cannot be added."
            )
        self._assign(weights=weights, components=parts)
        self.__post_init__()

    @property
    def event_shape(self) -> Shape:
        return self.components[0].event_shape

    @property
    def is_discrete(self) -> bool:
        return self.components[0].is_discrete

    @property
    def bijector(self) -> Bijector:
        bijector = self._shared_bijector()
        if bijector is None:
            raise ValueError(
                "Mixture: these components have no common bijector. Declare the parameter with "
                "its support, such as pb.positive(), and add the mixture in log_density."
            )
        return bijector

    def pull_back(self, u: Array) -> Pullback:
        if self.batch_shape or self._shared_bijector() is None:
            return Distribution.pull_back(self, u)
        pulled = [part.pull_back(u) for part in self.components]
        log_prob = self._mix(each.log_prob for each in pulled)
        return self._pulled_back(pulled[0].x, log_prob, pulled[0].log_det)

    def _batch_shapes(self) -> dict[str, Shape]:
        shapes = {f"components[{i}]": part.batch_shape for i, part in enumerate(self.components)}
        return super()._batch_shapes() | shapes

    def _log_prob(self, x: Array) -> Array:
        return self._mix(part._log_prob(x) for part in self.components)

    def _sample(self, key: Array, shape: Shape) -> Array:
        choice_key, *keys = jax.random.split(key, 1 + len(self.components))
        choice = jax.random.categorical(choice_key, jnp.log(self.weights), shape=shape)
        choice = choice.reshape(shape + (1,) * len(self.event_shape))
        draws = [
            part.expand(shape).sample(k) for part, k in zip(self.components, keys, strict=True)
        ]
        return jnp.select([choice == i for i in range(len(draws))], draws)

    def _moments(self) -> Moments:
        weights = jnp.expand_dims(self.weights, range(-1 - len(self.event_shape), -1))
        parts = [(weights[..., i], *part._moments()) for i, part in enumerate(self.components)]

        def weighted(weight: Array, value: Array) -> Array:
            return weight * jnp.where((weight == 0) & ~jnp.isfinite(value), 0, value)

        mean = sum(weighted(w, m) for w, m, _ in parts)
        variance = sum(weighted(w, v) + weighted(w, (m - mean) ** 2) for w, m, v in parts)
        return Moments(mean, jnp.where(jnp.isinf(mean), jnp.inf, variance))

    def _is_valid(self) -> Numbers:
        valid = super()._is_valid()
        for part in self.components:
            valid = valid & part._is_valid()
        return valid

    def _made_valid(self) -> Self:
        parts = tuple(part._made_valid() for part in self.components)
        return super()._made_valid()._with(components=parts)

    def _shared_bijector(self) -> Bijector | None:
        first, *rest = (part.expand(self.batch_shape).bijector for part in self.components)
        return first if all(_are_equal(first, other) for other in rest) else None

    def _mix(self, log_probs: Iterable[Array]) -> Array:
        return log_weighted_sum(jnp.unstack(as_float(self.weights), axis=-1), list(log_probs))


class UnivariateMixture(Mixture, Univariate):
    """A mixture of univariate continuous parts, which has a CDF. `Mixture` makes it."""

    components: tuple[Univariate, ...]
    __init__ = Mixture.__init__
    _has_finite_derivatives = True

    @property
    def bounds(self) -> tuple[Numbers, Numbers]:
        lowers, uppers = zip(*(part.bounds for part in self.components), strict=True)
        return _extreme("minimum", lowers), _extreme("maximum", uppers)

    @property
    def bijector(self) -> Bijector:
        return self._shared_bijector() or self._interval

    def pull_back(self, u: Array) -> Pullback:
        if isinstance(self.bijector, Interval):
            return Univariate.pull_back(self, u)
        return super().pull_back(u)

    def _log_density(self, point: Point) -> Array:
        def log_density(part: Univariate) -> Array:
            own, inside = part._relocate(point, self.bounds)
            return jnp.where(inside, part._guarded(type(part)._log_density, own), -jnp.inf)

        return self._mix(map(log_density, self.components))

    def _tails(self, point: Point) -> Tails:
        tails = [
            part._tails_at(point.x, part._relocate(point, self.bounds)) for part in self.components
        ]
        total = jnp.sum(self.weights, axis=-1)
        mixed = Tails(*(self._mix(logs) - jnp.log(total) for logs in zip(*tails, strict=True)))
        is_upper = mixed.log_sf < mixed.log_cdf
        # Out of log space, the smaller tail keeps its slope in a weight of 0 even where it is 0.
        smaller = sum(
            self.weights[..., i] * jnp.exp(each.swapped(is_upper).log_cdf)
            for i, each in enumerate(tails)
        )
        log_smaller = mixed.swapped(is_upper).log_cdf
        return Tails(log_smaller, jnp.log1p(-smaller / total)).swapped(is_upper)

    def _log_mass(self, left: Edge, right: Edge) -> Array:
        # Part by part, since quadrature over the sum could step across a spike.
        return self._mix(
            part._log_mass(part._edge(left.x), part._edge(right.x)) for part in self.components
        )

    def _sample(self, key: Array, shape: Shape) -> Array:
        # Inverting the CDF, unlike choosing a component, lets gradients reach the weights.
        return Univariate._sample(self, key, shape)


def _unstack(batch: Distribution) -> list[Distribution]:
    """Split a distribution along its last batch axis."""
    fields = list(batch._parameters())
    if not batch.batch_shape or len(fields) != len(jax.tree.leaves(batch)):
        raise ValueError("Mixture: give components as a list of distributions.")

    def pick(value: Numbers, event_ndim: int, i: int) -> Numbers:
        if jnp.ndim(value) == event_ndim:
            return value
        return value[..., i % value.shape[-1 - event_ndim], *[slice(None)] * event_ndim]

    return [
        batch._with(
            expanded_to=batch.batch_shape[:-1],
            **{name: pick(value, domain.ndim, i) for name, value, domain in fields},
        )
        for i in range(batch.batch_shape[-1])
    ]


def _are_equal(first: Bijector, second: Bijector) -> bool:
    """Whether two bijectors are known to be the same map."""
    structures = {jax.tree.structure(first), jax.tree.structure(second)}
    return len(structures) == 1 and all(
        a is b or (is_known(a, b) and np.array_equal(a, b))
        for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    )


def _extreme(which: str, bounds: Sequence[Numbers]) -> Numbers:
    return functools.reduce(getattr(np if is_known(bounds) else jnp, which), bounds)
