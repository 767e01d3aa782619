"""The host's part in learning a conditional Gaussian transport, from a few of warm-up's draws."""

import functools
from collections.abc import Iterator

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
from pullback.sampling.starts import Start
from pullback.sampling.target import Target
from pullback.sampling.transports import Coordinates
from pullback.sampling.transports.affine import diagonal
from pullback.sampling.transports.centring import PartialCentring
from pullback.sampling.transports.conditional import ConditionalGaussian
from pullback.sampling.transports.latent import LatentBlock

_MAX_DRAWS = 64
_COUPLED = 0.25  # A random walk has up to 1.
_MISFIT, _MOST = 0.5, 0.9  # A transport must do this well at this share of the draws.


class Evidence:
    """Some draws ``z``, one to a row, under the present coordinates."""

    def __init__(self, target: Target, coordinates: Coordinates, z: np.ndarray) -> None:
        self._target, self._coordinates = target, coordinates
        self._z = z[:: -(-len(z) // _MAX_DRAWS)]
        self._declared = target.programs.once(Declarations.of, target.model)

    def strongest_pull(self) -> float:
        """Of a hyperparameter that is not declared as one. This compiles nothing."""
        count = np.count_nonzero(self._pulls)
        are_few_over_many = 3 * count < np.sum(self._declared.roles != "held")
        return float(self._pulls.max() * are_few_over_many)

    def candidates(self, max_work: float) -> Iterator[tuple[ConditionalGaussian, float]]:
        """Transports, the most promising first, with the work that each adds to the density."""
        target, declared, is_suspect = self._target, self._declared, self._pulls > 0
        # Asked first, since all that follows compiles.
        if declared.is_fixed(is_suspect) and self._is_uncoupled():
            return
        if not (declared.may_gain(is_suspect) and target.programs.once(_is_smooth, target.model)):
            return
        found = hyperparameters.chosen(declared, is_suspect, self._products, self._u, target.dtype)
        # Holding an element is always safe, but leaves its dependence on the others to the metric.
        cautious = found | ((declared.roles == "undeclared") & (declared.sizes == 1))
        times = functools.partial(self._products, self._u[-1])
        for is_held in np.unique([found, cautious], axis=0):
            if block := find_block(declared, is_held, times, target.dtype, max_work):
                block, work = target.programs.once(_with_work, target.model, block)
                if work < max_work:
                    yield self.anchored(block), work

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

    def _is_uncoupled(self) -> bool:
        """Whether every axis's gradient follows that axis, and hardly the others.

        A fixed Gaussian then has nothing to add to the metric. Draws swap half of their axes.
        """
        z = self._z
        is_swapped = np.random.default_rng(0).random(z.shape) < 0.5
        mixed = np.where(is_swapped, np.roll(z, len(z) // 2, axis=0), z)
        before, after = (self._target.evaluate(self._coordinates, x).point for x in (z, mixed))
        changes = (after.gradient - before.gradient) ** 2
        by_others, by_itself = (np.sum(changes * x, axis=0) for x in (~is_swapped, is_swapped))
        return bool((by_others < _COUPLED * by_itself).all())

    def _products(self, u: np.ndarray, rows: np.ndarray) -> np.ndarray:
        target, lanes, found = self._target, lanes_for(self._target.model), []
        for part in np.split(rows, range(STARTS, len(rows), STARTS)):
            padded = np.zeros((STARTS, len(u)), target.dtype)
            padded[: len(part)] = part
            args = u.astype(target.dtype), padded, np.int32(len(part))
            found.append(target.call(hessian_products, *args, lanes=lanes)[: len(part)])
            target.num_gradients += 1 + len(part)
        return np.vstack(found, dtype=float)


def start_in(
    target: Target, centring: PartialCentring | ConditionalGaussian, u: np.ndarray, chains: int
) -> Start | None:
    """A first metric from some rows, of which the first are chains. None if the map fails them."""
    points = target.evaluate(target.identity._replace(centring=centring), u, are_u=True).point
    is_finite = np.isfinite(points.log_density + points.gradient.sum(axis=1))
    # A transport that fails at a draw would cut off mass. Under partial centring it only rounds.
    if not is_finite[: chains if isinstance(centring, PartialCentring) else None].all():
        return None
    v, gradient = points.position[is_finite], points.gradient[is_finite]
    centre, scale = v.mean(axis=0), np.sqrt(v.std(axis=0) / gradient.std(axis=0))
    scale = np.where((scale > 0) & (scale < np.inf), scale, 1)
    if isinstance(centring, ConditionalGaussian):
        latent = centring.block.elements
        centre[latent], scale[latent], z, g = 0, 1, v[:, latent], gradient[:, latent]
        # A standard normal's gradient is -z, however far from it the chains still are.
        if np.mean(np.sum((z + g) ** 2, axis=1) <= _MISFIT * np.sum(z**2 + g**2, axis=1)) < _MOST:
            return None
    metric = diagonal(centre, scale, target.dtype)
    z, level = (v - metric.centre) / metric.scale, points.log_density + metric.log_det
    point = Point(*(x[:chains].astype(target.dtype) for x in (z, level, gradient * metric.scale)))
    return Start(Coordinates(metric, centring), point)


def _is_smooth(model: Model) -> bool:
    """Whether JAX can take three derivatives. A user's own rule may allow only one."""

    def curvature(u: jax.Array) -> jax.Array:
        return jax.jvp(jax.grad(lambda u: model.evaluate(u).log_density()), (u,), (u,))[1].sum()

    try:
        jax.eval_shape(jax.grad(curvature), jnp.zeros(model.dimension))
    except TypeError, ValueError, NotImplementedError:
        return False
    return True


def _with_work(model: Model, block: LatentBlock) -> tuple[LatentBlock, float]:
    """The block is returned so that an equal one from an earlier run, with its tapes, is reused."""
    w = jnp.zeros(model.dimension)
    transport = ConditionalGaussian(PartialCentring(w, w), w[: len(block.elements)], w[0], block)
    expansion = varying_work(lambda both, w: both[0].gaussian(both[1], w), (transport, model), w)
    return block, expansion + block.factorisation.work
