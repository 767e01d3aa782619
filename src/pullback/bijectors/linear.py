"""Shifting and scaling."""

import math

import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Numbers, as_numbers, broadcast_shapes, readable, require
from pullback.base.linalg import is_lower_triangular, matmul, solve_lower
from pullback.bijectors.base import Bijector


class Affine(Bijector):
    loc: Numbers
    scale: Numbers
    support = "(-inf, inf)"

    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        log_scale = jnp.broadcast_to(jnp.log(jnp.abs(self.scale)), u.shape)
        return self.loc + self.scale * u, jnp.sum(log_scale)

    def _inverse(self, x: Array) -> Array:
        return (x - self.loc) / self.scale


class TriangularAffine(Affine):
    def _forward_and_log_det(self, u: Array) -> tuple[Array, Array]:
        log_det = jnp.sum(jnp.log(jnp.abs(jnp.diagonal(self.scale))))
        log_det = jnp.where(is_lower_triangular(self.scale), log_det, jnp.nan)
        return self.loc + matmul(self.scale, u), log_det

    def _inverse(self, x: Array) -> Array:
        return solve_lower(self.scale, x - self.loc)


def affine(loc: Numbers, scale: Numbers) -> Affine:
    """``x = loc + scale * u``, or ``loc + scale @ u`` for a lower-triangular matrix ``scale``."""
    loc, scale = as_numbers(loc, "loc"), as_numbers(scale, "scale")
    value = readable(scale)
    require(abs(readable(loc)) < math.inf, "affine: loc", loc, "finite")
    require(abs(value) < math.inf, "affine: scale", scale, "finite")
    shape = broadcast_shapes("affine", loc=jnp.shape(loc), scale=value.shape[-1:])
    if value.ndim < 2:
        require(value != 0, "affine: scale", scale, "non-zero")
        return Affine(shape, shape, loc, scale)
    if len(shape) != 1 or value.shape != 2 * shape:
        raise ValueError(
            f"affine: scale has shape {value.shape} and loc {jnp.shape(loc)}. A matrix scale must "
            "be square, with a scalar or vector loc. Use pb.repeat for independent copies."
        )
    holds = is_lower_triangular(value) & (value.diagonal() != 0).all()
    require(holds, "affine: scale", scale, "lower triangular with a non-zero diagonal")
    return TriangularAffine(shape, shape, loc, scale)
