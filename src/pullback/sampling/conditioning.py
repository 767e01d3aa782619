"""Moving the chains into, and out of, a conditional Gaussian transport during warm-up."""

from __future__ import annotations

import jax
import numpy as np

from pullback.base.batches import in_batches
from pullback.base.hoisting import varying_work
from pullback.sampling.adaptation.latent import Declarations, derivatives, find_block
from pullback.sampling.backend.layout import lanes_for
from pullback.sampling.kernels import Point
from pullback.sampling.settings import STARTS
from pullback.sampling.target import Target
from pullback.sampling.transports import Coordinates
from pullback.sampling.transports.affine import diagonal
from pullback.sampling.transports.centring import PartialCentring
from pullback.sampling.transports.conditional import ConditionalGaussian
from pullback.sampling.transports.latent import LatentBlock


def search(
    target: Target, centring: PartialCentring, u: np.ndarray, max_work: float
) -> tuple[ConditionalGaussian, float] | None:
    """A transport for these draws, and the work of a density through it, if that is low enough."""
    programs, lanes = target.programs, lanes_for(target.model)

    def probe(points: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def batch(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            arrays = (x[rows].astype(target.dtype) for x in (points, directions))
            count = np.int32(len(np.unique(rows)))
            return target.call(derivatives, *arrays, count, lanes=lanes)

        target.num_gradients += 2 * len(points)
        return in_batches(batch, np.arange(len(points)), STARTS)

    declared = programs.once(Declarations.of, target.model)
    if (declared.roles == "held").all():
        return None
    precision = float(np.finfo(target.dtype).eps)
    if (block := find_block(declared, probe, u, precision, max_work)) is None:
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


def _with_work(model, block: LatentBlock) -> tuple[LatentBlock, float]:
    """The block is returned so that an equal one from an earlier run, with its tapes, is reused."""
    zeros = jax.numpy.zeros(model.dimension)
    transport = ConditionalGaussian(PartialCentring(zeros, zeros), zeros[block.elements], block)
    return block, varying_work(lambda w: transport.gaussian(model, w), zeros) + block.factorisation.work
