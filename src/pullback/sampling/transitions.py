"""The programs that evaluate the model: moving the chains, and reading their draws."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Numbers, tree_where
from pullback.base.batches import map_rows
from pullback.base.hoisting import hoist_constants
from pullback.base.jaxprs import LOOPS, equations, rows_per_call
from pullback.model import Model
from pullback.sampling import kernels
from pullback.sampling.jumps import beside_jumps, with_jumps
from pullback.sampling.kernels import Info, Params, Point
from pullback.sampling.stages import Controls
from pullback.sampling.state import SCOUT_WINDOW, Chains, Moments, Tally, Trace, info_in
from pullback.sampling.transports import Coordinates

type Density = Callable[[Coordinates, Model, Array], Array]

# 2^32 over the golden ratio: multiples of it spread evenly over the 32-bit integers.
_GOLDEN = np.uint32(2654435769)
_GAIN_HALF_LIFE = 8  # Transitions.
_SUMMED_OVER_A_DRAW = ("n_steps", "diverging", "saturated", "unstable", "unresolved")
# On a small model, random numbers drawn for one transition at a time cost more than it does.
_MAX_DRAWN_AHEAD, _MAX_VALUES_AHEAD = 16, 2**10
_MAX_CONSTRAINED = 32  # Draws of a chain, in one vectorised step.
_OF_ANY_COST = LOOPS | {"pure_callback"}


class Span(NamedTuple):
    """Which transitions of a stage to make."""

    first: Numbers  # The transitions of all earlier stages.
    begin: Numbers
    end: Numbers
    thin: Numbers
    scouts: Numbers


def advance(
    model: Model,
    shared: tuple[Coordinates, Array, Array],
    chains: Chains,
    *,
    density: Density,
    kernel: str,
    sequential: bool,
    batch_axis: str | None,
) -> tuple[None, Chains]:
    """Make the transitions of a `Span`, under `Controls`. Both come as arrays.

    Random numbers come from a chain's key and the iteration, and a draw has a fixed row in the
    trace, so how a stage is cut into spans changes nothing, not even rounding.

    Data sets that are vectorised along ``batch_axis`` all loop for the longest span, and idle past
    their own. With bounds that differ, JAX would copy every trace at every transition.
    """
    coordinates, controls, span = shared[0], Controls(*shared[1]), Span(*shared[2])
    widest = jax.lax.pmax(span, batch_axis) if batch_axis else span
    method = with_jumps(kernels.kernel(kernel), controls.jumps, model, coordinates)
    example = chains.point.position[0, 0]
    dtype, rows = example.dtype, np.uint32(chains.trace.position.shape[1])
    values = example.size * (1 if sequential else len(chains.key))
    ahead = np.uint32(np.clip(_MAX_VALUES_AHEAD // values, 1, _MAX_DRAWN_AHEAD))
    log_density = _hoisted(functools.partial(density, coordinates, model), coordinates, example)
    centre = coordinates.metric.centre / coordinates.metric.scale
    is_summed = np.isin(Info._fields, _SUMMED_OVER_A_DRAW)

    def transition(noise: Any, i: Array, point: Point, log_factor: Array) -> tuple[Any, ...]:
        phase = ((span.first + i) * _GOLDEN).astype(dtype) / 2.0**32
        params = Params(
            step_size=controls.step_size,
            step_factor=jnp.where(controls.gain > 0, jnp.exp(log_factor), 1),
            length=controls.length * (1 + controls.jitter * (2 * phase - 1)),
            max_steps=controls.max_steps,
            max_refinements=controls.max_refinements,
            splitting=controls.splitting > 0,
            greedy=controls.greedy > 0,
            # One unit of v, which may be a logarithm, or half the way to the origin.
            reach=1 / coordinates.metric.scale + jnp.abs(centre + point.position) / 2,
        )
        point, info = method.step(noise, point, log_density, params)
        # Robbins-Monro, towards the target acceptance.
        surplus = jnp.nan_to_num(info.step_acceptance - controls.target_acceptance)
        log_factor += surplus * controls.gain / (1 + i.astype(dtype) / _GAIN_HALF_LIFE)
        log_factor = jnp.minimum(log_factor, jnp.log(controls.max_step_size / controls.step_size))
        return point, log_factor, Info(*(jnp.asarray(x, dtype) for x in info))

    def move(walker: Array, chains: Chains) -> Chains:
        chain, scout = jax.lax.div(walker, widest.scouts), jax.lax.rem(walker, widest.scouts)
        key = jax.random.wrap_key_data(_read(chains.key, chain, scout), impl="threefry2x32")

        def stretch(index: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            start = index * ahead
            noise = jax.vmap(lambda i: method.noise(jax.random.fold_in(key, i), example))(
                span.first + start + np.arange(ahead, dtype=np.uint32)
            )

            def step(i: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
                own, trace, moments = carry
                point, log_factor, info = transition(_read(noise, i - start), i, *own)
                row = scout * SCOUT_WINDOW + jax.lax.rem(jax.lax.div(i, span.thin), rows)
                is_added = is_summed & (jax.lax.rem(i, span.thin) > 0)
                so_far = jnp.where(is_added, _read(trace.scalars, chain, row)[2:], 0)
                scalars = jnp.stack([point.log_density, log_factor, *info])
                draw = Trace(point.position, point.gradient, scalars + jnp.pad(so_far, (2, 0)))
                slope = beside_jumps(point.gradient, controls.jumps, model, coordinates)
                tallied = _updated(moments, point._replace(gradient=slope), info, i == 0)
                new = (point, log_factor), draw, tallied
                if batch_axis:
                    is_due = (i < span.end) & (scout < span.scouts)
                    new = tree_where(is_due, new, (own, _read(trace, chain, row), moments))
                return new[0], _written(trace, new[1], chain, row), new[2]

            bounds = jnp.maximum(start, widest.begin), jnp.minimum(start + ahead, widest.end)
            return jax.lax.fori_loop(*bounds, step, carry)

        carry = _read(chains[:2], chain, scout), chains.trace, _read(chains.moments, chain)
        stretches = jax.lax.div(widest.begin, ahead), jax.lax.div(widest.end + ahead - 1, ahead)
        own, trace, moments = jax.lax.fori_loop(*stretches, stretch, carry)
        moments = _written(chains.moments, moments, chain)
        point, log_factor = _written(chains[:2], own, chain, scout)
        return Chains(point, log_factor, chains.key, trace, moments)

    def in_turn(chains: Chains) -> Chains:
        return jax.lax.fori_loop(np.uint32(0), widest.scouts * len(chains.key), move, chains)

    if sequential:
        return None, in_turn(chains)
    alone = jax.vmap(in_turn)(jax.tree.map(lambda x: x[:, None], chains))
    return None, jax.tree.map(lambda x: x[:, 0], alone)


def _hoisted(fn: Callable[[Array], Any], coordinates: Coordinates, z: Array) -> Any:
    """A conditional Gaussian's expansion about its anchor is in large part constant."""
    return hoist_constants(fn, z, every=coordinates.block is not None)


def _read(tree: Any, *index: Array) -> Any:
    return jax.tree.map(lambda x: x[index], tree)


def _written(tree: Any, part: Any, *index: Array) -> Any:
    """As ``x.at[index].set`` does, but that becomes a scatter, which slows the loop."""

    def write(x: Array, new: Array) -> Array:
        corner: list[Any] = [*index, *[np.uint32(0)] * new.ndim]
        return jax.lax.dynamic_update_slice(x, new[(None,) * len(index)], corner)

    return jax.tree.map(write, tree, part)


def _updated(moments: Moments, point: Point, info: Info, is_first: Array) -> Moments:
    start = Tally(point.log_density, info.energy, 0, 0, 0, 0)
    tally = tree_where(is_first, start, Tally(*moments.scalars))
    change = point.log_density - tally.first_log_density
    x, is_sum = jnp.append(point.position, change), np.arange(5)[:, None] < 3
    new = jnp.stack([x, jnp.abs(x), x * x, x, -x])
    total = jnp.where(is_sum, moments.series + new, jnp.maximum(moments.series, new))
    steepness = jnp.max(point.gradient**2) ** 2  # A sum would hide a neck among other axes.
    tally = tally._replace(
        energy=info.energy,
        energy_jumps=tally.energy_jumps + (info.energy - tally.energy) ** 2,
        steepness=tally.steepness + steepness,
        steepness_squared=tally.steepness_squared + steepness**2,
        steep_log_density=tally.steep_log_density + steepness * change,
    )
    return Moments(jnp.where(is_first, new, total), jnp.stack(tally))


class Kept(NamedTuple):
    """A block of draws, shaped (chain, draw, ...). Nothing else leaves the device in sampling."""

    values: list[Numbers]
    log_det: Numbers
    scalars: Numbers

    @property
    def log_density(self) -> Numbers:
        """Of the model's ``u``, which is the one that users know."""
        return self.scalars[..., 0] - self.log_det

    @property
    def info(self) -> Info:
        return info_in(self.scalars)


def constrain(
    model: Model,
    shared: tuple[Coordinates, Array],
    trace: Trace,
    *,
    names: tuple[str, ...],
    block: int,
) -> tuple[None, Kept]:
    """The block of the trace that holds some rows, given by their bounds. Only they are computed.

    They are taken a few at a time, since a derived scalar may pass through very large arrays. A
    draw keeps its place in its group, so the bounds do not change its rounding.
    """
    coordinates, (begin, end) = shared

    @jax.jit  # So that it is traced once.
    def at(z: Array) -> tuple[list[Array], Array]:
        values, log_det = coordinates.constrain(model, z)
        if not set(names) <= set(values):
            values = values | model.definition.derived_values(values, model.data)
        return [values[name] for name in names], log_det

    chains, first = len(trace.position), begin - begin % block
    if coordinates.block:
        at = _hoisted(at, coordinates, trace.position[0, 0])
    program, shapes = jax.make_jaxpr(at, return_shape=True)(trace.position[0, 0])
    together = rows_per_call(program, 2 * chains)
    size = math.gcd(block, rows_per_call(program, _MAX_CONSTRAINED, copies=chains))
    # Part of a group may be wasted, which is cheap only if the arrays' sizes show the whole cost.
    if any(each.primitive.name in _OF_ANY_COST for each in equations(program)):
        size = 1

    def group(i: Array, outputs: Any) -> Any:
        z = jax.lax.dynamic_slice_in_dim(trace.position, i * size, size, axis=1)
        found = jax.lax.map(jax.vmap(at), z, batch_size=min(chains, together))
        write = functools.partial(
            jax.lax.dynamic_update_slice_in_dim, start_index=i * size - first, axis=1
        )
        return jax.tree.map(write, outputs, found)

    blank = jax.tree.map(lambda x: jnp.zeros((chains, block, *x.shape), x.dtype), shapes)
    values, log_det = jax.lax.fori_loop(begin // size, (end + size - 1) // size, group, blank)
    return None, Kept(values, log_det, jax.lax.dynamic_slice_in_dim(trace.scalars, first, block, 1))


class Evaluated(NamedTuple):
    u: Numbers
    point: Point


def evaluate(
    model: Model,
    coordinates: Coordinates,
    points: Array,
    counters: Array,
    *,
    density: Density,
    differentiate: bool,
    lanes: int,
) -> Evaluated:
    """The density of ``z`` at the first few points. They may be given as the model's ``u``."""
    count, are_u = counters

    def at(x: Array) -> Evaluated:
        z = jnp.where(are_u > 0, coordinates.inverse(model, x), x)
        u = jnp.where(are_u > 0, x, coordinates.forward(model, z)[0])
        if differentiate:
            point = Point(z, *jax.value_and_grad(density, 2)(coordinates, model, z))
        else:
            point = Point(z, density(coordinates, model, z), jnp.zeros_like(z))
        return Evaluated(u, point)

    return map_rows(
        _hoisted(at, coordinates, points[0]) if coordinates.block else at, points, count, lanes
    )
