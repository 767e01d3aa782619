"""The host's part in learning a conditional Gaussian transport, from a few of warm-up's draws."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np

from pullback.base.hoisting import varying_work
from pullback.model import Model
from pullback.sampling.adaptation import hyperparameters
from pullback.sampling.adaptation.latent import (
    Declarations,
    convexifier,
    find_block,
    hessian_products,
)
from pullback.sampling.backend.layout import lanes_for
from pullback.sampling.kernels import Point
from pullback.sampling.settings import STARTS
from pullback.sampling.target import Target
from pullback.sampling.transports import Coordinates
from pullback.sampling.transports.affine import diagonal
from pullback.sampling.transports.centring import PartialCentring
from pullback.sampling.transports.conditional import ConditionalGaussian
from pullback.sampling.transports.latent import LatentBlock


class Evidence:
    """Some draws ``z``, one to a row, under the present coordinates."""

    def __init__(self, target: Target, coordinates: Coordinates, z: np.ndarray) -> None:
        self._target, self._coordinates, self._z = target, coordinates, z
        self._declared = target.programs.once(Declarations.of, target.model)

    def strongest_pull(self) -> float:
        """Of a hyperparameter that is not declared as one. This compiles nothing."""
        count = np.count_nonzero(self._pulls)
        are_few_over_many = 3 * count < np.sum(self._declared.roles != "held")
        return float(self._pulls.max()) * are_few_over_many

    def search(self, max_work: float) -> tuple[ConditionalGaussian, float] | None:
        """A transport, and the work that it adds to the density, if that is within a limit."""
        target, is_held = self._target, self._declared.roles == "held"
        if not self._declared.may_gain(self._pulls > 0) or not target.programs.once(
            _is_smooth, target.model
        ):
            return None
        is_hidden = hyperparameters.confirmed(self._pulls > 0, is_held, self._products, self._u)
        is_hidden = hyperparameters.with_group(self._declared, is_hidden, self._products, self._u)
        if __import__('os').environ.get('V'): print('   suspects', np.flatnonzero(self._pulls), np.flatnonzero(is_hidden))
        times = functools.partial(self._products, self._u[-1])
        block = find_block(self._declared, is_hidden, times, target.dtype, max_work)
        if block is None:
            return None
        block, work = target.programs.once(_with_work, target.model, block)
        return (self.anchored(block), work) if work < max_work else None

    def anchored(self, block: LatentBlock) -> ConditionalGaussian:
        """At the mean of the draws."""
        centre, dtype = self._u.mean(axis=0), self._target.dtype
        is_latent = np.isin(np.arange(len(centre)), block.elements)
        centring = (np.where(is_latent, 0, x) for x in self._coordinates.partial_centring)
        correction = convexifier(block, functools.partial(self._products, centre), len(centre))
        arrays = centre[block.elements].astype(dtype), correction.astype(dtype)
        return ConditionalGaussian(PartialCentring(*centring), *arrays, block)

    def with_chains(self, z: np.ndarray) -> np.ndarray:
        """Some chains' points and then the draws, as ``u``."""
        return np.vstack([self._target.evaluate(self._coordinates, z).u, self._u])

    @functools.cached_property
    def _pulls(self) -> np.ndarray:
        target, metric = self._target, self._coordinates.metric
        plain = self._coordinates._replace(metric=target.identity.metric)
        return hyperparameters.pulls(
            self._declared,
            lambda v: target.evaluate(plain, v).point.gradient,
            metric.on_host(self._z).astype(float),
            metric.scale,
        )

    @functools.cached_property
    def _u(self) -> np.ndarray:
        return self._target.evaluate(self._coordinates, self._z).u

    def _products(self, u: np.ndarray, rows: np.ndarray) -> np.ndarray:
        target, found = self._target, []
        for part in np.split(rows, range(STARTS, len(rows), STARTS)):
            padded = np.pad(part.astype(target.dtype), ((0, STARTS - len(part)), (0, 0)))
            args = u.astype(target.dtype), padded, np.int32(len(part))
            found.append(target.call(hessian_products, *args, lanes=lanes_for(target.model))[: len(part)])
            target.num_gradients += 1 + len(part)
        return np.vstack(found, dtype=float)


def placed(
    target: Target, centring: PartialCentring | ConditionalGaussian, u: np.ndarray, chains: int
) -> tuple[Coordinates, Point] | None:
    """A first metric from some rows, and the first of them under it. None if the map fails there."""
    points = target.evaluate(target.identity._replace(centring=centring), u, are_u=True).point
    is_sound = np.isfinite(points.log_density + points.gradient.sum(axis=1))
    v, gradient = points.position[is_sound], points.gradient[is_sound]
    centre, scale = v.mean(axis=0), np.sqrt(v.std(axis=0) / gradient.std(axis=0))
    scale = np.where((scale > 0) & (scale < np.inf), scale, 1)
    if isinstance(centring, ConditionalGaussian):
        latent = centring.block.elements
        centre[latent], scale[latent] = 0, 1
        if __import__("os").environ.get("V"): print("   held", np.delete(np.arange(u.shape[1]), latent)[:12], "z", np.quantile(np.mean(points.position[:, latent] ** 2, axis=1),[.5,1]), "g", np.quantile(np.mean(points.gradient[:, latent] ** 2, axis=1),[.5,1]))
    if not is_sound[:chains].all():
        return None
    metric = diagonal(centre, scale, target.dtype)
    z, level = (points.position - metric.centre) / metric.scale, points.log_density
    whitened = z, level + metric.log_det, points.gradient * metric.scale
    return Coordinates(metric, centring), Point(*(x[:chains].astype(target.dtype) for x in whitened))


def _is_smooth(model: Model) -> bool:
    """Whether JAX can take three derivatives. A user's own rule may allow only one."""

    def curvature(u: jax.Array) -> jax.Array:
        return jax.jvp(jax.grad(lambda u: model.evaluate(u).log_density()), (u,), (u,))[1].sum()

    try:
        jax.eval_shape(jax.grad(curvature), jnp.zeros(model.dimension))
    except (TypeError, ValueError, NotImplementedError):
        return False
    return True


def _with_work(model: Model, block: LatentBlock) -> tuple[LatentBlock, float]:
    """The block is returned so that an equal one from an earlier run, with its tapes, is reused."""
    zeros = jnp.zeros(model.dimension)
    given = ConditionalGaussian(PartialCentring(zeros, zeros), zeros[block.elements], zeros[0], block), model
    expansion = varying_work(lambda given, w: given[0].gaussian(given[1], w), given, zeros)
    return block, expansion + block.factorisation.work
