"""Finite mixtures."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Numbers, Shape, as_numbers, is_known
from pullback.bijectors import Bijector, interval
from pullback.bijectors.elementwise import Interval, Point
from pullback.distributions.base import Distribution, Pullback
from pullback.distributions.domains import SIMPLEX, parameter
from pullback.distributions.univariate import Univariate


class Mixture(Distribution):
    """``sum(weights[..., i] * components[i])``.

    ``components`` is a list of distributions, or one whose last batch axis runs over them.
    """

    weights: Numbers = parameter(SIMPLEX)
    components: tuple[Distribution, ...]

    def __init__(self, weights: Numbers, components: Distribution | Sequence[Distribution]) -> None:
        parts = tuple(_unstack(components) if isinstance(components, Distribution) else components)
        if not all(isinstance(part, Distribution) for part in parts):
            raise TypeError("Mixture: components must be distributions, such as pb.Normal(0, 1).")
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
        bijectors = [part.bijector for part in self._expanded_components()]
        if all(_are_equal(bijectors[0], other) for other in bijectors[1:]):
            return bijectors[0]
        intervals = [bijector for bijector in bijectors if isinstance(bijector, Interval)]
        if len(intervals) < len(bijectors):
            raise ValueError(
                "Mixture: these components have no common bijector. Declare the parameter with "
                "its support, such as pb.positive(), and add the mixture in log_density."
            )
        lower = _extreme("minimum", [each.lower for each in intervals])
        upper = _extreme("maximum", [each.upper for each in intervals])
        return interval(lower, upper, self.shape)

    def pull_back(self, u: Array) -> Pullback:
        bijector = self.bijector
        parts = self._expanded_components()
        if isinstance(bijector, Interval) and all(isinstance(part, Univariate) for part in parts):
            point, log_dets = bijector.locate(u)
            log_probs = [_log_prob_at(part, point, bijector) for part in parts]  # type: ignore[arg-type]
            return self._pulled_back(point.x, self._mix(log_probs), log_dets)
        if self.batch_shape or not all(_are_equal(bijector, part.bijector) for part in parts):
            return super().pull_back(u)
        pulled = [part.pull_back(u) for part in parts]
        log_prob = self._mix(each.log_prob for each in pulled)
        return self._pulled_back(pulled[0].x, log_prob, pulled[0].log_det)

    def _batch_shapes(self) -> dict[str, Shape]:
        shapes = {f"components[{i}]": part.batch_shape for i, part in enumerate(self.components)}
        return super()._batch_shapes() | shapes

    def _log_prob(self, x: Array) -> Array:
        return self._mix(part.log_prob(x) for part in self.components)

    def _sample(self, key: Array, shape: Shape) -> Array:
        choice_key, *keys = jax.random.split(key, 1 + len(self.components))
        choice = jax.random.categorical(choice_key, jnp.log(self.weights), shape=shape)
        choice = choice.reshape(shape + (1,) * len(self.event_shape))
        draws = [
            part.expand(shape).sample(k) for part, k in zip(self.components, keys, strict=True)
        ]
        return jnp.select([choice == i for i in range(len(draws))], draws)

    def _expanded_components(self) -> list[Distribution]:
        return [part.expand(self.batch_shape) for part in self.components]

    def _mix(self, log_probs: Iterable[Array]) -> Array:
        log_weights = jnp.log(self.weights)
        terms = [log_weights[..., i] + log_prob for i, log_prob in enumerate(log_probs)]
        return functools.reduce(jnp.logaddexp, terms)


def _log_prob_at(part: Univariate, point: Point, hull: Interval) -> Array:
    """A component's density at a point of the mixture's interval, exact at the ends they share."""
    lower, upper = part.bounds
    shares_lower, shares_upper = lower == hull.lower, upper == hull.upper
    inside = (shares_lower | (lower < point.x)) & (shares_upper | (point.x < upper))

    def log_distance(shared: Numbers, known: Array, distance: Array) -> Array:
        measured = jnp.log(jnp.where(shared | ~inside, 1, distance))
        return jnp.where(shared & inside, known, measured)

    own = Point(
        point.x,
        log_distance(shares_lower, point.log_above_lower, point.x - lower),
        log_distance(shares_upper, point.log_below_upper, upper - point.x),
    )
    return part._where_valid(jnp.where(inside, part._log_density(own), -jnp.inf), part.batch_shape)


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


def _extreme(which: str, bounds: list[Numbers]) -> Numbers:
    return functools.reduce(getattr(np if is_known(bounds) else jnp, which), bounds)
