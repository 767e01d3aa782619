"""The compiled programs of a run. Data and tuning are arguments, so refits share them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Numbers
from pullback.model import Model
from pullback.sampling.hierarchy import Conditioning, position, standardise, standardised_names
from pullback.sampling.kernels import KERNELS, Controls, Report, State
from pullback.sampling.metric import Dense, LowRank

# 2^32 over the golden ratio: multiples of it spread evenly over the 32-bit integers.
_GOLDEN = np.uint32(2654435769)
_ACCUMULATED = np.array(
    [name in ("n_steps", "diverging", "near_misses") for name in Report._fields]
)
# The iterations over which a chain's adaptation gain halves.
_GAIN_HALF_LIFE = 8


class Coordinates(NamedTuple):
    """The map from the ``z`` that kernels move to the model's ``u``."""

    metric: Dense | LowRank
    conditioning: Conditioning


class Group(NamedTuple):
    """Chains that advance in one call, on the first axis."""

    key_data: Numbers
    state: State
    log_step_factor: Numbers


class Chunk(NamedTuple):
    """Shaped (row, chain, ...). Rows past those asked for are padding."""

    positions: Numbers
    gradients: Numbers
    reports: Numbers


class Inspection(NamedTuple):
    u: Numbers
    v: Numbers
    log_density: Numbers
    gradient: Numbers
    rest_gradient: Numbers  # See `nudge` in `position`.


def _advance(
    model: Model,
    coordinates: Coordinates,
    group: Group,
    settings: Array,
    counters: Array,
    *,
    method: str,
    capacity: int,
) -> tuple[Group, Chunk]:
    """Record up to ``capacity`` draws. Keys come from the iteration, never from the chunk."""
    controls = Controls(*settings)
    first, adapting_since, count, thin = counters
    keys = jax.random.wrap_key_data(group.key_data, impl="threefry2x32")

    @jax.jit  # So that the model is traced once, however often the kernel calls it.
    def log_density(z: Array) -> Array:
        return position(model, coordinates.conditioning, coordinates.metric(z)).log_density

    def transition(key: Array, state: State, log_factor: Array, iteration: Array) -> Any:
        dtype = log_factor.dtype
        phase = (iteration * _GOLDEN).astype(dtype) / 2.0**32
        key = jax.random.fold_in(key, iteration)
        state, report = KERNELS[method](
            key, state, log_density, controls, jnp.exp(log_factor), phase
        )
        gain = controls.gain / (1 + (iteration - adapting_since).astype(dtype) / _GAIN_HALF_LIFE)
        log_factor += gain * (report.acceptance_rate - controls.target_acceptance)
        return state, log_factor, jnp.array(report._replace(log_step_factor=log_factor), dtype)

    def step(i: Array, carry: tuple[Group, Array, Chunk]) -> tuple[Group, Array, Chunk]:
        group, so_far, chunk = carry
        state, log_factor, reports = jax.vmap(transition, (0, 0, 0, None))(
            keys, group.state, group.log_step_factor, first + i
        )
        reports += jnp.where(_ACCUMULATED & (jax.lax.rem(i, thin) > 0), so_far, 0)
        chunk = jax.tree.map(
            lambda rows, row: jax.lax.dynamic_update_index_in_dim(
                rows, row, jax.lax.div(i, thin), 0
            ),
            chunk,
            Chunk(state.position, state.gradient, reports),
        )
        return Group(group.key_data, state, log_factor), reports, chunk

    z = group.state.position
    reports = jnp.zeros((len(z), len(Report._fields)), z.dtype)
    empty = Chunk(*(jnp.zeros((capacity, *row.shape), z.dtype) for row in (z, z, reports)))
    group, _, chunk = jax.lax.fori_loop(np.uint32(0), count * thin, step, (group, reports, empty))
    return group, chunk


def _inspect(
    model: Model,
    source: Conditioning,
    target: Conditioning,
    points: Array,
    nudges: Array,
    are_declared: Array,
    *,
    differentiate: bool,
    hierarchical: bool,
) -> Inspection:
    """The density under ``target`` at points given as ``u``, or as ``v`` under ``source``."""

    def at(point: Array, nudge: Array) -> Inspection:
        u = v = point
        if hierarchical:
            u = jnp.where(are_declared, point, position(model, source, point).u)
            v = standardise(model, target, u)

        def log_density(v: Array, nudge: Array) -> Array:
            return position(model, target, v, nudge).log_density

        if not differentiate:
            return Inspection(u, v, log_density(v, nudge), jnp.zeros_like(v), jnp.zeros_like(v))
        value, gradients = jax.value_and_grad(log_density, (0, 1))(v, nudge)
        return Inspection(u, v, value, *gradients)

    return jax.vmap(at)(points, nudges)


def _constrain(model: Model, coordinates: Coordinates, z: Array) -> tuple[list[Array], Array]:
    """Parameters then derived quantities, and the log-det of ``u`` in ``v``, as (chain, row)."""

    def at(z: Array) -> tuple[list[Array], Array]:
        point = position(model, coordinates.conditioning, coordinates.metric(z))
        derived = model.definition.derived_values(point.values, model.data)
        return [*point.values.values(), *derived.values()], point.log_det

    return jax.vmap(jax.vmap(at), in_axes=1)(z)


class Programs:
    """For one model signature and precision. Each is compiled when it is first called."""

    def __init__(self, model: Model) -> None:
        self.standardised = standardised_names(model)
        self.outputs = _output_shapes(model)
        self.constrain = jax.jit(functools.partial(_constrain))
        self.advance = jax.jit(functools.partial(_advance), static_argnames=("method", "capacity"))
        self.inspect: Callable[..., Inspection] = jax.jit(
            functools.partial(_inspect, hierarchical=bool(self.standardised)),
            static_argnames="differentiate",
        )


def _output_shapes(model: Model) -> dict[str, jax.ShapeDtypeStruct]:
    shapes = {}

    def trace(model: Model) -> None:
        values = {slot.name: jnp.zeros(slot.shape) for slot in model.slots}
        for name, x in (values | model.definition.derived_values(values, model.data)).items():
            shapes[name] = jax.ShapeDtypeStruct(x.shape, x.dtype)

    jax.eval_shape(trace, model)
    return shapes


@functools.lru_cache(maxsize=16)
def _cache_entry(signature: tuple[Any, ...], dtype: np.dtype) -> list[Programs]:
    return []


def programs_for(model: Model, dtype: np.dtype) -> Programs:
    """The programs of the last few models are kept, without their data."""
    entry = _cache_entry(model.signature, dtype)
    if not entry:
        entry.append(Programs(model))
    return entry[0]
