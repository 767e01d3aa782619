"""Learning how strongly the rest of the density holds each hierarchical element."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import tree_where
from pullback.base.batches import map_rows
from pullback.model import Model
from pullback.sampling.kernels import Point
from pullback.sampling.transports.centring import PartialCentring, classify, elements_of, mixtures

PROBES = 32
_PERTURBATION_IN_SDS = 0.1


def recentre(
    model: Model, old: PartialCentring, points: Point, first: int, count: Array, lanes: int
) -> tuple[PartialCentring, Point]:
    """New coordinates, and the first ``count`` points in them. Points are in ``v``.

    The curvature and slope are means over some points from ``first`` on. All elements are
    perturbed at once, by signs that are orthogonal over the probes, so that their effects on each
    other cancel. If the density fails at any point in the new coordinates, the old ones stay.
    """
    signs, is_mixture = _signs(model), elements_of(model, mixtures(model))
    u = map_rows(lambda v: old.forward(model, v)[0], points.position, count, lanes)
    probes = u[first + jnp.arange(PROBES) * (count - first) // PROBES]
    perturbations = signs * _PERTURBATION_IN_SDS * probes.std(axis=0)

    def estimate(rest: Array) -> PartialCentring:
        here, there = rest[:PROBES], rest[PROBES : 2 * PROBES]
        curvature = jnp.mean((here - there) / perturbations, axis=0)
        slope = jnp.mean(here + curvature * probes, axis=0)
        if is_mixture.any():
            tilt = _marginal(probes, here, curvature)
            curvature, slope = tree_where(is_mixture, tilt, (curvature, slope))
        # A slope with no curvature to oppose it would throw u far out where the prior is wide.
        learnt = tree_where(curvature > 0, PartialCentring(curvature, slope), PartialCentring(0, 0))
        return tree_where(jnp.isfinite(slope), learnt, old)

    def sweep(i: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        # The probes, then the points: one loop, so that the model is compiled once.
        centring = tree_where(i == 0, old, estimate(carry[2]))

        def at(row: Array) -> tuple[Point, Array]:
            v = centring.inverse(model, jnp.where(i == 0, probes[row % PROBES], u[row]))
            moved = jnp.where((i == 0) & (row >= PROBES), perturbations[row % PROBES], 0)
            density = jax.value_and_grad(centring.log_density, (1, 2))
            log_density, (gradient, rest) = density(model, v, moved)
            return Point(v, log_density, gradient), rest

        rows = jnp.arange(len(u))
        return centring, *map_rows(at, rows, jnp.where(i == 0, 2 * PROBES, count), lanes)

    new, moved, _ = jax.lax.fori_loop(0, 2, sweep, (old, points, points.gradient))
    is_finite = jnp.isfinite(moved.log_density + moved.gradient.sum(axis=1))
    is_usable = (is_finite | (jnp.arange(len(u)) >= count)).all()
    return tree_where(is_usable, (new, moved), (old, points))


def _marginal(u: Array, gradient: Array, conditional: Array) -> tuple[Array, Array]:
    """The curvature and slope of the marginal likelihood, on which a mixture's weights depend.

    Its score is the mean gradient given ``u`` (Fisher's identity), so a regression finds it. Its
    curvature is at most the ``conditional`` one. Too strong a tilt starves a component and too
    weak a one does not, so it is tempered by the share of the gradient's variance that it explains.
    """
    covariance = jnp.mean((u - u.mean(axis=0)) * (gradient - gradient.mean(axis=0)), axis=0)
    fitted = -covariance / u.var(axis=0)
    explained = jnp.where(fitted > 0, -fitted * covariance / gradient.var(axis=0), 0)
    curvature = jnp.minimum(fitted, conditional)
    return explained * curvature, explained * jnp.mean(gradient + curvature * u, axis=0)


def _signs(model: Model) -> np.ndarray:
    """Rows of a Hadamard matrix, shaped (probe, element). Other parameters get 0."""
    is_hierarchical, rng = elements_of(model, classify(model)[0]), np.random.default_rng(0)
    patterns = np.zeros(model.dimension, int)
    patterns[is_hierarchical] = rng.permutation(is_hierarchical.sum()) % PROBES
    parity = np.bitwise_count(np.arange(PROBES)[:, None] & patterns)
    signs = (parity + rng.integers(2, size=model.dimension)) % 2 * 2 - 1
    return (signs * is_hierarchical).astype(np.int8)
