"""Bijectors built from other bijectors."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import ShapeLike, as_shape
from pullback.bijectors.base import Bijector


class Chain(Bijector):
    links: tuple[Bijector, ...]

    @property
    def support(self) -> str:
        return f"(the image of a chain that ends in the set {self.links[-1].support})"

    @property
    def start_scale(self) -> float:
        return min(link.start_scale for link in self.links)

    @property
    def changes_dimension(self) -> bool:
        return self.links[-1].changes_dimension

    def parts(self) -> Iterator[Bijector]:
        for link in self.links:
            yield from link.parts()

    def free_coordinates(self, u: Array) -> Array:
        for link in self.links[:-1]:
            u = link.forward(u)
        return self.links[-1].free_coordinates(u)

    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        total = jnp.zeros((), u.dtype)
        for link in self.links:
            u, log_det = link.forward_and_log_det(u)
            total += log_det
        return u, total

    def _inverse(self, x: Array) -> Array:
        for link in reversed(self.links):
            x = link.inverse(x)
        return x

    def _inverse_and_log_det(self, x: Array) -> tuple[Array, Array]:
        total = jnp.zeros((), x.dtype)
        for link in reversed(self.links):
            x, log_det = link.inverse_and_log_det(x)
            total += log_det
        return x, total


class Repeat(Bijector):
    unit: Bijector

    @property
    def support(self) -> str:
        return self.unit.support

    @property
    def start_scale(self) -> float:
        return self.unit.start_scale

    @property
    def changes_dimension(self) -> bool:
        return self.unit.changes_dimension

    def parts(self) -> Iterator[Bijector]:
        return self.unit.parts()

    def free_coordinates(self, u: Array) -> Array:
        return over_leading_axes(self.unit.free_coordinates, u, self.unit.free_shape).ravel()

    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        x, log_dets = over_leading_axes(self.unit.forward_and_log_det, u, self.unit.free_shape)
        return x, jnp.sum(log_dets)

    def _inverse(self, x: Array) -> Array:
        return over_leading_axes(self.unit.inverse, x, self.unit.shape)

    def _inverse_and_log_det(self, x: Array) -> tuple[Array, Array]:
        u, log_dets = over_leading_axes(self.unit.inverse_and_log_det, x, self.unit.shape)
        return u, jnp.sum(log_dets)


def over_leading_axes(fn: Callable[[Array], Any], points: Array, shape: tuple[int, ...]) -> Any:
    """Apply a function of one point of ``shape`` to an array of such points."""
    for _ in range(points.ndim - len(shape)):
        fn = jax.vmap(fn)
    return fn(points)


def chain(first: Bijector, *rest: Bijector) -> Chain:
    """Apply bijectors left to right. One that takes a scalar is repeated over an array.

    Only the last may change dimension: a later log-det would count coordinates that are not free.
    """
    links = [_checked(link, "chain") for link in (first, *rest)]
    shape = next((link.free_shape for link in links if link.free_shape or link.shape), ())
    for position, link in enumerate(links):
        if shape and not link.free_shape:
            link = links[position] = repeat(link, shape)
        if link.free_shape != shape:
            raise ValueError(
                f"chain: bijector {position + 1} takes shape {link.free_shape}, but the one "
                f"before it gives shape {shape}."
            )
        if link.changes_dimension and position < len(rest):
            raise ValueError(
                f"chain: bijector {position + 1} maps onto a lower-dimensional set, so the "
                "log-det of what follows it would be wrong. Put it last (scale before "
                "pb.sum_to_zero, not after), or apply the rest inside log_density."
            )
        shape = link.shape
    return Chain(links[0].free_shape, shape, tuple(links))


def repeat(bijector: Bijector, shape: ShapeLike) -> Repeat:
    """Independent copies along new leading axes: ``repeat(simplex(3), 2)`` has shape (2, 3)."""
    unit, copies = _checked(bijector, "repeat"), as_shape(shape)
    return Repeat(copies + unit.free_shape, copies + unit.shape, unit)


def _checked(candidate: object, owner: str) -> Bijector:
    if not isinstance(candidate, Bijector):
        raise TypeError(
            f"{owner} takes bijectors such as pb.positive(), not {candidate!r}. "
            "Wrap a function of your own in pb.bijector."
        )
    return candidate
