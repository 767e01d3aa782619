"""Moving the chains into, and out of, a conditional Gaussian transport during warm-up."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from pullback.base.hoisting import varying_work
from pullback.model import Model
from pullback.sampling.adaptation.latent import Declarations, find_block, hessian_products, hyperparameters
from pullback.sampling.backend.layout import lanes_for
from pullback.sampling.kernels import Point
from pullback.sampling.settings import STARTS
from pullback.sampling.target import Target
from pullback.sampling.transports import Coordinates
from pullback.sampling.transports.affine import diagonal
from pullback.sampling.transports.centring import PartialCentring
from pullback.sampling.transports.conditional import ConditionalGaussian
from pullback.sampling.transports.latent import LatentBlock


def hidden_scales(target: Target, coordinates: Coordinates, z: np.ndarray) -> np.ndarray:
    """`hyperparameters`, from draws. It compiles nothing."""
    metric, plain = coordinates.metric, coordinates._replace(metric=target.identity.metric)
    return hyperparameters(
        target.programs.once(Declarations.of, target.model),
        lambda v: target.evaluate(plain, v).point.gradient,
        metric.on_host(z).astype(float),
        metric.scale,
    )


def search(
    target: Target, coordinates: Coordinates, z: np.ndarray, u: np.ndarray, max_work: float
) -> tuple[ConditionalGaussian, float] | None:
    """A transport for some draws, and the work that it adds to the density, if that is not more."""
    programs, lanes, centring = target.programs, lanes_for(target.model), coordinates.centring

    def batch(rows: np.ndarray) -> np.ndarray:
        padded = np.pad(rows, ((0, STARTS - len(rows)), (0, 0)))
        args = u[-1].astype(target.dtype), padded.astype(target.dtype), np.int32(len(rows))
        return target.call(hessian_products, *args, lanes=lanes)[: len(rows)]

    def times_hessian(rows: np.ndarray) -> np.ndarray:
        target.num_gradients += len(rows)
        return np.vstack([batch(rows[i : i + STARTS]) for i in range(0, len(rows), STARTS)])

    declared = programs.once(Declarations.of, target.model)
    is_hyperparameter, precision = hidden_scales(target, coordinates, z) > 0, np.finfo(target.dtype).eps
    if (block := find_block(declared, is_hyperparameter, times_hessian, float(precision), max_work)) is None:
        return None
    block, work = programs.once(_with_work, target.model, block)
    is_held = ~np.isin(np.arange(u.shape[1]), block.elements)
    centring = jax.tree.map(lambda x: np.where(is_held, x, 0), centring)
    transport = anchored(ConditionalGaussian(centring, u[0, block.elements], block), u)
    return (transport, work) if work < max_work else None


def anchored(transport: ConditionalGaussian, u: np.ndarray) -> ConditionalGaussian:
    anchor = u[:, transport.block.elements].mean(axis=0)
    return transport._replace(anchor=anchor.astype(transport.centring.slope.dtype))


def moved_into(
    target: Target, centring: PartialCentring | ConditionalGaussian, u: np.ndarray, chains: np.ndarray
) -> tuple[Coordinates, Point] | None:
    """A first metric from some draws, and the chains under it. Both are given as ``u``."""
    plain = target.identity._replace(centring=centring)
    points = target.evaluate(plain, np.vstack([chains, u]), are_u=True).point
    if not np.isfinite(points.log_density + points.gradient.sum(axis=1))[: len(chains)].all():
        return None
    centre = np.nanmean(points.position, axis=0)
    scale = np.sqrt(np.nanstd(points.position, axis=0) / np.nanstd(points.gradient, axis=0))
    scale = np.where((scale > 0) & (scale < np.inf), scale, 1)
    if isinstance(centring, ConditionalGaussian):
        centre[centring.block.elements], scale[centring.block.elements] = 0, 1
    metric = diagonal(centre, scale, target.dtype)
    v, log_density, gradient = (x[: len(chains)] for x in points)
    whitened = Point((v - metric.centre) / metric.scale, log_density + metric.log_det, gradient * metric.scale)
    return Coordinates(metric, centring), jax.tree.map(lambda x: x.astype(target.dtype), whitened)


def _with_work(model: Model, block: LatentBlock) -> tuple[LatentBlock, float]:
    """The block is returned so that an equal one from an earlier run, with its tapes, is reused."""
    zeros = jnp.zeros(model.dimension)
    transport = ConditionalGaussian(PartialCentring(zeros, zeros), zeros[block.elements], block)
    expansion = varying_work(lambda fixed, w: fixed[0].gaussian(fixed[1], w), (transport, model), zeros)
    return block, expansion + block.factorisation.work
