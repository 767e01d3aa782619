"""The program that ends a stage: it pools the chains' window, learns from it and summarises it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Numbers
from pullback.model import Model
from pullback.sampling.adaptation import fisher
from pullback.sampling.adaptation.centring import PROBES, recentre
from pullback.sampling.adaptation.fisher import Sample
from pullback.sampling.kernels import Point, improbable_gap
from pullback.sampling.stages import Summary
from pullback.sampling.state import SCOUT_WINDOW, WINDOW, Chains, Trace
from pullback.sampling.transports import Coordinates

_MAX_POINTS = 4096  # For fitting the metric, however many chains there are.


class Request(NamedTuple):
    """The parts of a `Stage` that matter here."""

    draws: Numbers
    scouts: Numbers
    refit: Numbers
    recentre: Numbers
    work: Numbers  # See `fit_metric`.
    greedy: Numbers


def adapt(
    model: Model | None,
    shared: tuple[Coordinates, Array],
    chains: Chains,
    *,
    has_gradient: bool,
    lanes: int,
) -> tuple[tuple[Coordinates, Array], tuple[Point, Array]]:
    """New coordinates and the `Summary`, then the chains' points and step factors in them.

    Only a hierarchical model is needed. The `Request` and the `Summary` are arrays.
    """
    coordinates, request = shared[0], Request(*shared[1])
    window = chains.trace.window
    scouts, info = chains.key.shape[1], window.info

    # Each row's scout, and its place in that scout's draws.
    span = jnp.where(request.scouts > 1, SCOUT_WINDOW, WINDOW)
    owner, time = jnp.divmod(np.arange(WINDOW, dtype=np.int32), span)
    is_drawn = (owner < request.scouts) & (time < request.draws)
    is_own = is_drawn & (owner == np.arange(scouts)[:, None])
    is_late = time >= request.draws // 2

    def scout_means(x: Array, rows: Array) -> Array:
        return jnp.sum(jnp.where(rows, x[:, None], 0), axis=-1) / rows.sum(axis=-1, dtype=x.dtype)

    gap = improbable_gap(window.position.shape[-1])
    level = scout_means(window.log_density, is_own & is_late)
    is_climbing = level - scout_means(window.log_density, is_own & ~is_late) > gap / 3
    moving = len(level) * request.scouts
    leading = -_smallest(-level, moving // 8)
    is_stray = level < leading - gap
    is_pooled = (level >= leading - gap) | ((moving == 1) & (np.arange(scouts) == 0))
    is_used = (is_pooled[:, :, None] & is_own).any(axis=1)

    # Each chain tunes its own step size, so that one in a tight spot can leave it.
    factors = scout_means(window.log_step_factor, is_own & is_late)
    middle = jnp.stack([is_pooled.sum() - 1, is_pooled.sum()]) // 2
    pooled = _smallest(jnp.where(is_pooled, factors, jnp.nan), middle).mean()
    own_factors = jnp.where(factors < pooled, factors - pooled, 0)

    def mean(x: Numbers) -> Array:
        return jnp.mean(x, where=is_used & ~jnp.isnan(x))

    steps = jnp.sum(info.n_steps, where=is_drawn, dtype=float)
    summary = Summary(
        gradients=steps * has_gradient,
        step_factor=jnp.exp(pooled),
        acceptance=mean(info.step_acceptance),
        unstable=mean(info.unstable),
        unresolved=mean(info.unresolved),
        strays=is_stray.sum() / moving,
        climbing=(is_climbing & is_pooled).sum() / is_pooled.sum(),
        climbing_strays=(is_climbing & is_stray).sum() / moving,
    )

    def learn() -> tuple[Coordinates, Point, Array]:
        sample = _latest(window, is_used, request.draws)
        # A metric that only serves the way to the posterior must not cost more than its stage.
        budget = jnp.where(request.greedy > 0, steps * request.work, jnp.inf)
        *learnt, cost, fitted = _refit(
            model, coordinates, chains.point, sample, request, budget, has_gradient, lanes
        )
        found = summary._replace(gradients=summary.gradients + cost, **fitted)
        return *learnt, _stacked(found)  # type: ignore[return-value]

    def diagnose() -> tuple[Coordinates, Point, Array]:
        found = summary._replace(**_mixing(window, is_used, is_late))
        return coordinates, chains.point, _stacked(found)

    new, point, numbers = jax.lax.cond(request.refit > 0, learn, diagnose)
    own_factors = jnp.where(request.draws > 0, own_factors, chains.log_step_factor)
    return (new, numbers), (point, own_factors)


def _smallest(x: Array, ranks: Array) -> Array:
    return jax.lax.sort(x.ravel(), is_stable=False)[ranks]  # NaN comes last.


def _stacked(summary: Summary) -> Array:
    return jnp.stack([jnp.asarray(x, float) for x in summary])


def _latest(window: Trace, is_used: Array, draws: Array) -> Sample:
    """The last draws that are used, earliest first, in float64."""
    chains = len(is_used)
    rows, stride = int(np.clip(_MAX_POINTS // chains, 1, WINDOW)), -(-chains // _MAX_POINTS)
    first = jnp.maximum(draws - rows, 0)
    is_used = jax.lax.dynamic_slice_in_dim(is_used[::stride], first, rows, axis=1).T
    row, chain = jnp.divmod(jnp.argsort(~is_used.ravel()), is_used.shape[1])
    z, gradient = (x[chain * stride, first + row].astype(float) for x in window[:2])
    return Sample(z, gradient, is_used.sum())


def _refit(
    model: Model | None,
    coordinates: Coordinates,
    chains: Point,
    sample: Sample,
    request: Request,
    budget: Array,
    has_gradient: bool,
    lanes: int,
) -> tuple[Any, ...]:
    """New coordinates and the chains in them, the gradients spent, and parts of the summary."""
    old, centring = coordinates.metric, coordinates.partial_centring
    walkers, dtype = chains.log_density.size, chains.position.dtype

    def joined(own: Array, drawn: Array) -> Array:
        return jnp.concatenate([own.reshape(walkers, -1), drawn])

    v, log_det = old.forward(model, joined(chains.position, sample.x))
    log_density = jnp.pad(chains.log_density.ravel() - log_det, (0, len(sample.x)))
    points = Point(v, log_density, old.unwhiten_gradient(joined(chains.gradient, sample.gradient)))
    cost = 0
    if model is not None:
        count = walkers + sample.size
        cost = request.recentre * (2 * PROBES + count)
        points = jax.tree.map(lambda x: x.astype(dtype), points)
        with jax.enable_x64(dtype == np.float64):
            centring, points = jax.lax.cond(
                request.recentre > 0,
                lambda: recentre(model, centring, points, walkers, count.astype(np.int32), lanes),
                lambda: (centring, points),
            )
    v, gradient = points.position.astype(float), points.gradient.astype(float)
    drawn = Sample(v[walkers:], gradient[walkers:], sample.size)
    new = fisher.fit_metric(drawn, old, request.work, budget, has_gradient=has_gradient)
    z, gradient = new.inverse(model, v), new.whiten_gradient(gradient)
    after = Sample(z[walkers:], gradient[walkers:], sample.size).centred()
    before = fisher.widths(*sample.centred().spreads())
    moved = jax.tree.map(
        lambda x, like: x[:walkers].reshape(like.shape).astype(dtype),
        Point(z, points.log_density + new.log_det, gradient),
        chains,
    )
    relief = fisher.widths(*after.spreads()).min() / before.min()
    fitted = {"widest_sd": fisher.widest_sd(after), "relief": relief, "misfit": _misfit(before)}
    return Coordinates(new, centring), moved, cost, fitted


def _misfit(widths: Array) -> Array:
    return jnp.exp(jnp.abs(jnp.log(widths)).max())


def _mixing(window: Trace, is_used: Array, is_late: Array) -> dict[str, Array]:
    """How well the chains mixed, along each axis and its square."""
    z, lp = window.position.astype(float), window.log_density[..., None]
    halves = jnp.stack([is_used & ~is_late, is_used & is_late], axis=1).astype(float)
    counts = halves.sum(axis=-1, keepdims=True)
    first = jnp.unravel_index(jnp.argmax(is_used), is_used.shape)

    def sums(x: Array) -> Array:
        """Over each half of each chain: of the values, their squares and their squared jumps."""
        x = jnp.where(is_used[..., None], x - x[first], 0)
        return jnp.stack([halves @ x, halves @ x**2, halves[..., 1:] @ jnp.diff(x, axis=1) ** 2])

    def variance(sums: Array, axis: Any) -> Array:
        mean, square = (x.sum(axis) / counts.sum(axis) for x in sums[:2])
        return square - mean**2

    dimension, series = z.shape[-1], sums(jnp.concatenate([z, lp, z * z], axis=-1))
    total = variance(series, (0, 1))
    between = variance(series.at[1].set(series[0] ** 2 / jnp.maximum(counts, 1)), (0, 1))
    # Split R-hat, from the share of the variance that lies between halves of chains.
    share = (between / total)[: dimension + 1]
    r_hat = (1 - jnp.max(share, initial=0, where=~jnp.isnan(share))) ** -0.5

    # Among many axes one always looks slow by chance, so each half measures the other's slowest.
    jumps = series[2].sum(axis=0) / halves[..., 1:].sum(axis=(0, 2))[:, None]
    early, late = jnp.delete(jumps / (2 * variance(series, 0)), dimension, axis=1)
    jump = (early[jnp.argmin(late)] + late[jnp.argmin(early)]) / 2

    spreads = total[:dimension], variance(sums(window.gradient.astype(float)), (0, 1))
    misfit = _misfit(fisher.widths(*map(jnp.sqrt, spreads)))
    return {"r_hat": r_hat, "jump": jump, "misfit": misfit}
