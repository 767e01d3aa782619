"""The compiled programs of a run. Data and tuning are arguments, so refits share them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from pullback.base.arrays import Numbers
from pullback.base.hoisting import hoist_constants
from pullback.base.jaxprs import LOOPS, equations, rows_per_call
from pullback.model import Model
from pullback.model.cache import per_signature
from pullback.model.functions import suggestion
from pullback.sampling.hierarchy import (
    Conditioning,
    classify,
    position,
    prior_position,
    standardise,
)
from pullback.sampling.kernels import KERNELS, Controls, Own, Report, State, noise_for
from pullback.sampling.metric import Dense, LowRank

# 2^32 over the golden ratio: multiples of it spread evenly over the 32-bit integers.
_GOLDEN = np.uint32(2654435769)
_ACCUMULATED = ("n_steps", "diverging", "near_misses")
# The iterations over which a chain's adaptation gain halves.
_GAIN_HALF_LIFE = 8
# On a small model, random numbers drawn for one transition at a time cost more than it does.
_MOST_DRAWN_AHEAD, _MOST_VALUES_AHEAD = 16, 2**10
_MOST_CONSTRAINED = 32  # Draws of a chain, in one vectorised step.
_OF_ANY_COST = LOOPS | {"pure_callback"}
# Level 1 compiles a quarter faster and runs as fast. Wide vectors speed up exp and log.
_CPU_OPTIONS = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}


class Coordinates(NamedTuple):
    """The map from the ``z`` that kernels move to the model's ``u``."""

    metric: Dense | LowRank
    conditioning: Conditioning | None


class Draws(NamedTuple):
    """Whitened points. They cross to and from the device as one array: each one costs time."""

    z: Numbers
    gradient: Numbers
    report: Report

    @classmethod
    def unpack(cls, rows: Numbers) -> Draws:
        end = rows.shape[-1] - len(Report._fields)
        report = Report(*(rows[..., i] for i in range(end, rows.shape[-1])))
        return cls(rows[..., : end // 2], rows[..., end // 2 : end], report)


class Inspection(NamedTuple):
    u: Numbers
    v: Numbers
    gradient: Numbers
    rest_gradient: Numbers  # See `nudge` in `position`.
    log_density: Numbers

    @classmethod
    def unpack(cls, rows: np.ndarray) -> Inspection:
        size = rows.shape[-1] // 4
        return cls(*(rows[..., i * size : (i + 1) * size] for i in range(4)), rows[..., -1])  # type: ignore[call-arg]


def _advance(
    model: Model,
    coordinates: Coordinates,
    settings: Array,
    keys: Array,
    latest: Array,
    counters: Array,
    *,
    method: str,
    capacity: int,
    in_turn: bool,
) -> Array:
    """Transitions ``begin`` to ``end`` of a block of ``capacity`` packed draws for each chain.

    They go on from the chain's ``latest`` row, which ends in its own widths. Keys come from the
    chain and the iteration, and a draw keeps its place in the block, so how a run is cut into
    chunks changes nothing, not even rounding.
    """
    controls = Controls(*settings)
    first, adapting_since, begin, end, thin = counters
    latest, widths = jnp.split(latest, [latest.shape[-1] - model.dimension], axis=-1)
    dtype = latest.dtype
    values = model.dimension if in_turn else widths.size
    ahead = np.uint32(np.clip(_MOST_VALUES_AHEAD // values, 1, _MOST_DRAWN_AHEAD))

    @jax.jit  # So that the model is traced once, however often the kernel calls it.
    def log_density(z: Array) -> Array:
        return position(model, coordinates.conditioning, coordinates.metric(z)).log_density

    if method == "nuts":
        log_density = hoist_constants(log_density, widths[0])  # type: ignore[assignment]

    def transition(noise: Array, widths: Array, draw: Draws, i: Array) -> Draws:
        iteration = first + i
        phase = (iteration * _GOLDEN).astype(dtype) / 2.0**32
        before = draw.report
        state = State(draw.z, before.log_density, draw.gradient)
        own = Own(jnp.exp(before.log_step_factor), widths)
        state, report = KERNELS[method](noise, state, log_density, controls, own, phase)
        gain = controls.gain / (1 + (iteration - adapting_since).astype(dtype) / _GAIN_HALF_LIFE)
        log_factor = before.log_step_factor + gain * (
            report.acceptance_rate - controls.target_acceptance
        )
        report = report._replace(
            log_step_factor=jnp.minimum(
                log_factor, jnp.log(controls.max_step_size / controls.step_size)
            ),
            **{
                name: getattr(report, name)
                + jnp.where(jax.lax.rem(i, thin) > 0, getattr(before, name), 0)
                for name in _ACCUMULATED
            },
        )
        return Draws(
            state.position, state.gradient, Report(*(jnp.asarray(x, dtype) for x in report))
        )

    def chain(own: tuple[Array, Array, Array]) -> Array:
        key_data, row, widths = own
        key = jax.random.wrap_key_data(key_data, impl="threefry2x32")

        def stretch(index: Array, carry: tuple[Draws, Array]) -> tuple[Draws, Array]:
            start = index * ahead
            noise = jax.vmap(lambda i: noise_for(method, jax.random.fold_in(key, i), widths))(
                first + start + np.arange(ahead, dtype=np.uint32)
            )

            def step(i: Array, carry: tuple[Draws, Array]) -> tuple[Draws, Array]:
                draw = transition(noise[i - start], widths, carry[0], i)
                row = jnp.concatenate([draw.z, draw.gradient, jnp.stack(draw.report)])
                place = jax.lax.div(i, thin)
                return draw, jax.lax.dynamic_update_index_in_dim(carry[1], row, place, 0)

            bounds = jnp.maximum(start, begin), jnp.minimum(start + ahead, end)
            return jax.lax.fori_loop(*bounds, step, carry)

        stretches = jax.lax.div(begin, ahead), jax.lax.div(end + ahead - 1, ahead)
        rows = jnp.zeros((capacity, row.size), dtype)
        return jax.lax.fori_loop(*stretches, stretch, (Draws.unpack(row), rows))[1]

    each = keys, latest, widths
    return jax.lax.map(chain, each) if in_turn else jax.vmap(chain)(each)


def _inspect(
    model: Model,
    source: Conditioning | None,
    target: Conditioning | None,
    requests: Array,
    counters: Array,
    *,
    differentiate: bool,
) -> Array:
    """The density under ``target`` at points given as ``u``, or as ``v`` under ``source``.

    ``requests`` is shaped (block, point, 2, dimension): each point, then its nudge.
    """
    blocks, are_declared = counters

    def at(request: Array) -> Array:
        u = v = request[0]
        if target is not None:
            u = jnp.where(are_declared > 0, u, prior_position(model, source, v).u)
            v = standardise(model, target, u)

        def log_density(v: Array, nudge: Array) -> Array:
            return position(model, target, v, nudge).log_density

        if differentiate:
            value, gradients = jax.value_and_grad(log_density, (0, 1))(v, request[1])
        else:
            value, gradients = log_density(v, request[1]), 2 * [jnp.zeros_like(v)]
        return jnp.concatenate([u, v, *gradients, value[None]])

    capacity, width, _, dimension = requests.shape
    return jax.lax.fori_loop(
        np.uint32(0),
        blocks,
        lambda i, rows: jax.lax.dynamic_update_index_in_dim(rows, jax.vmap(at)(requests[i]), i, 0),
        jnp.zeros((capacity, width, 4 * dimension + 1), requests.dtype),
    )


def _constrain(
    model: Model, coordinates: Coordinates, rows: Array, bounds: Array, *, names: tuple[str, ...]
) -> tuple[list[Array], Array]:
    """The named values, and the log-det of ``u`` in ``v``, for the draws within ``bounds``.

    They are taken a few at a time, since a derived scalar may pass through very large arrays. A
    draw keeps its place in its group, so the bounds do not change its rounding.
    """

    @jax.jit  # So that it is traced once.
    def at(z: Array) -> tuple[list[Array], Array]:
        point = prior_position(model, coordinates.conditioning, coordinates.metric(z))
        values = point.values
        if not set(names) <= set(values):
            values = values | model.definition.derived_values(values, model.data)
        return [values[name] for name in names], point.log_det

    z = Draws.unpack(rows).z
    chains, capacity, _ = z.shape
    program, shapes = jax.make_jaxpr(at, return_shape=True)(z[0, 0])
    together = rows_per_call(program, 2 * chains)
    size = math.gcd(capacity, rows_per_call(program, _MOST_CONSTRAINED, copies=chains))
    # Part of a group may be wasted, which is cheap only if the arrays' sizes show the whole cost.
    if any(each.primitive.name in _OF_ANY_COST for each in equations(program)):
        size = 1

    def group(i: Array, outputs: Any) -> Any:
        part = jax.lax.dynamic_slice_in_dim(z, i * size, size, axis=1)
        found = jax.lax.map(jax.vmap(at), part, batch_size=min(chains, together))
        update = functools.partial(
            jax.lax.dynamic_update_slice_in_dim, start_index=i * size, axis=1
        )
        return jax.tree.map(update, outputs, found)

    blank = jax.tree.map(lambda x: jnp.zeros((chains, capacity, *x.shape), x.dtype), shapes)
    return jax.lax.fori_loop(bounds[0] // size, (bounds[1] + size - 1) // size, group, blank)


def _on_leaves(program: Callable[..., Any], structure: Any) -> Callable[..., Any]:
    """Take the model as (shared leaves, leaves with one row for each data set), None elsewhere."""

    def call(shared: list[Any], own: list[Any], *args: Any, **options: Any) -> Any:
        leaves = [a if b is None else b for a, b in zip(shared, own, strict=True)]
        return program(jax.tree.unflatten(structure, leaves), *args, **options)

    return call


# For each argument after the model, whether it has a row for each chain and for each data set.
_PROGRAMS: dict[str, tuple[Callable[..., Any], str, str]] = {
    "advance": (_advance, "--xx-", "xxxx-"),
    "constrain": (_constrain, "-x-", "xx-"),
    "inspect": (_inspect, "----", "xxx-"),
}


def split_arguments(name: str, *, many: bool) -> tuple[bool, ...]:
    """Which arguments of a program are divided among cores or devices, on their first axis."""
    return False, many, *(mark == "x" for mark in _PROGRAMS[name][1 + many])  # type: ignore[union-attr]


class Programs:
    """For one model signature and precision."""

    def __init__(self, model: Model) -> None:
        self.standardised, self.without_prior = classify(model)
        self.build = functools.partial(_build, jax.tree.structure(model))
        # Both by all else that sets a program's shapes and devices.
        self.compiled: dict[tuple[Any, ...], Future[Any]] = {}
        self.seconds_per_step: dict[tuple[Any, ...], float] = {}


def _build(
    structure: Any, name: str, many: bool, mesh: Mesh | None, on_cpu: bool, **options: Any
) -> Any:
    program = functools.partial(_on_leaves(_PROGRAMS[name][0], structure), **options)
    split = split_arguments(name, many=many)
    if many:
        program = jax.vmap(program, tuple(0 if each else None for each in split))  # type: ignore[assignment]
    if mesh is not None:
        # Each device runs its own loops, and never waits for another's trajectory.
        rows = PartitionSpec(mesh.axis_names)
        specs = tuple(rows if each else PartitionSpec() for each in split)
        program = jax.shard_map(program, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)  # type: ignore[assignment]
    return jax.jit(program, compiler_options=_CPU_OPTIONS if on_cpu else None)


programs_for = per_signature(Programs)


def kept_outputs(model: Model, keep: Collection[str] | None) -> dict[str, jax.ShapeDtypeStruct]:
    """The shape of one draw of each name that is recorded, in the working precision."""
    outputs = model.identity.outputs
    for name in keep or ():
        if name not in outputs:
            raise ValueError(
                f"keep has {name!r}, which is neither a parameter nor a derived quantity."
                + suggestion(name, outputs)
            )
    return {
        name: jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype))
        for name, x in outputs.items()
        if keep is None or name in keep
    }
