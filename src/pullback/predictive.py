"""What draws say about observations: the log likelihood of each, and predictions of new ones."""

from __future__ import annotations

import dataclasses
import functools
import math
import secrets
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Shape, as_seed
from pullback.base.precision import working_precision
from pullback.base.threads import in_parallel
from pullback.bijectors import real
from pullback.distributions import Distribution
from pullback.model import Model
from pullback.model.data import missing_values, unpack, updated
from pullback.model.definition import Definition
from pullback.model.functions import UserFunction
from pullback.model.hazards import require_indices_in_range
from pullback.model.observed import (
    ObservedDefinition,
    entries,
    observed_shape,
    pointwise,
    spread_over,
)
from pullback.results import Fit

# For each name, the result and whether it is spoilt. JAX would sort a plain dict.
_Outcome: TypeAlias = "OrderedDict[str, tuple[Array, Array]]"

# Elements of the widest array in one call.
_PER_CALL = 2**18
_MOST_DRAWS_PER_CALL = 1024
_STREAM = 1  # Apart from the numbers that sample makes of the same seed.
_INVALID = (
    "A parameter of its distribution is invalid there, such as a negative scale, or has "
    "overflowed. A very vague prior can do that."
)


def log_likelihood(
    model: Model,
    fit: Fit | Mapping[str, Any],
    observed: Callable[..., Mapping[str, Any]] | None = None,
    *,
    data: Any = None,
) -> dict[str, np.ndarray]:
    """The log likelihood of each observation at each draw, shaped (chain, draw, ...), for LOO.

    Args:
        fit: A fit of this model, or a dict of draws with any leading axes.
        observed: As for `Model`, and by default the model's own.
        data: Entries to replace, such as held-out observations.
    """
    return _for_each_draw(model, fit, observed, data, None)


def predict(
    model: Model,
    fit: Fit | Mapping[str, Any],
    observed: Callable[..., Mapping[str, Any]] | None = None,
    *,
    data: Any = None,
    seed: int | Array | None = None,
) -> dict[str, np.ndarray]:
    """Posterior predictive draws: new observations for each draw, shaped (chain, draw, ...).

    Args:
        fit: A fit of this model, or a dict of draws with any leading axes. The draws of
            ``model.sample_prior`` give the prior predictive distribution.
        observed: As for `Model`, and by default the model's own. It may name new quantities.
        data: Entries to replace, such as new covariates. Predictions then have the shape of their
            distribution, unless this replaces their own entry too.
        seed: An int or a JAX key. By default it is random.
    """
    seed = secrets.randbits(63) if seed is None else as_seed(seed)
    return _for_each_draw(model, fit, observed, data, seed)


class _Task(NamedTuple):
    """All that decides what is compiled, but for the shapes of the data."""

    observed: UserFunction
    shapes: tuple[tuple[str, Shape], ...]  # Of the parameters that it asks for.
    predicts: bool
    replaced: frozenset[str] | None  # The entries of data that are new, if any are.

    def at(self, packed: Any, values: Mapping[str, Array], bits: Array) -> _Outcome:
        data = unpack(packed)
        if not self.predicts:
            found = pointwise(self.observed, values, data)
            return OrderedDict((name, (x, jnp.isnan(x).any())) for name, x in found.items())
        dists = entries(self.observed, values, data)
        keys = (jax.random.wrap_key_data(bits + i, impl="threefry2x32") for i in range(len(dists)))
        return OrderedDict(
            (name, self._draw(name, dist, data, key))
            for (name, dist), key in zip(dists.items(), keys, strict=True)
        )

    def _draw(self, name: str, dist: Any, data: Any, key: Array) -> tuple[Array, Array]:
        if not isinstance(dist, Distribution):
            raise TypeError(
                f"observed[{name!r}] is not a distribution, so predict cannot draw from it. "
                "Pass a function that returns one: pb.predict(model, fit, observed)."
            )
        shape = observed_shape(name, data)
        if shape is not None and (self.replaced is None or name in self.replaced):
            dist = spread_over(name, dist, shape)
        x = dist.sample(key)
        if dist.is_discrete:  # ArviZ knows a count by its dtype.
            return x.astype(int), ~(x < 2.0**63).all()
        return x, jnp.isnan(x).any()


class _Programs:
    def __init__(self, task: _Task) -> None:
        def call(**values: Array) -> dict[str, Array]:
            entries(task.observed, values, values.get("data"))
            return {}

        def many(packed: Any, *rows: Any) -> _Outcome:
            one = functools.partial(self.one, packed)
            # Under vmap, every draw would wait for the slowest one's rejection loop.
            return (
                jax.lax.map(lambda row: one(*row), rows) if task.predicts else jax.vmap(one)(*rows)
            )

        self.one, self.many = jax.jit(lambda *args: task.at(*args)), jax.jit(many)
        # The function as a model's, whose indices can be checked. A model needs one parameter.
        params = {name: real(shape) for name, shape in task.shapes} | {"": real()}
        derived = UserFunction("observed", call, task.observed.needs)
        self.stand_in = dataclasses.replace(Definition.parse(params, None, None), derived=derived)


_programs_for = functools.lru_cache(maxsize=16)(_Programs)


def _for_each_draw(
    model: Model, fit: Any, observed: Any, data: Any, seed: int | None
) -> dict[str, np.ndarray]:
    function = _function(model, observed)
    leading, rows = _rows(model, fit, function)
    packed = model.packed_data if data is None else updated(model.packed_data, data)
    shapes = tuple((name, x.shape[1:]) for name, x in rows.items())
    replaced = frozenset(data) if isinstance(packed, dict) and data is not None else None
    # A function that is passed here is traced afresh, since a global that it reads may change.
    build = _programs_for if observed is None else _Programs
    programs = build(_Task(function, shapes, seed is not None, replaced))
    with working_precision():
        first = np.concatenate([*(x[0].ravel() for x in rows.values()), [0.0]])
        require_indices_in_range(Model.of(programs.stand_in, packed), first)
        outcome = _run(programs, packed, rows, math.prod(leading), seed or 0)
    for name, (_, failed) in outcome.items():
        if failed.any():
            missing = ", ".join(missing_values(packed))
            cause = f"There is a NaN at {missing}." if missing else _INVALID
            raise ValueError(
                f"observed[{name!r}] gives NaN in {failed.sum()} of {failed.size} draws. {cause}"
            )
    return {name: x.reshape(leading + x.shape[1:]) for name, (x, _) in outcome.items()}


def _function(model: Model, observed: Any) -> UserFunction:
    if not isinstance(model, Model):
        raise TypeError(f"model must be a pb.Model, not {model!r}.")
    if observed is not None:
        return UserFunction.inspect("observed", observed, model.definition.params)
    if not isinstance(model.definition, ObservedDefinition):
        raise ValueError(
            "The model does not say which data are observed. Give Model, or this call, a function "
            "such as observed=lambda mu, sigma: {'y': pb.Normal(mu, sigma)}, for data['y']."
        )
    return model.definition.observed


def _rows(model: Model, fit: Any, function: UserFunction) -> tuple[Shape, dict[str, np.ndarray]]:
    """The leading shape of the draws, and those that are needed, with it flattened."""
    draws = fit.draws if isinstance(fit, Fit) else fit
    if not isinstance(draws, Mapping):
        raise TypeError(f"fit must be one Fit, or a dict of draws, not {fit!r}.")
    slots = [slot for slot in model.slots if slot.name in draws or slot.name in function.needs]
    leading = fit.stats["lp"].shape if isinstance(fit, Fit) else None
    rows = {}
    for slot in slots:
        if slot.name not in draws:
            raise ValueError(
                f"observed needs {slot.name!r}, but there are draws of {list(draws)} only. Pass a "
                "fit of this model, sampled without keep= or with that name in it."
            )
        x = np.asarray(draws[slot.name])
        leading = x.shape[: x.ndim - len(slot.shape)] if leading is None else leading
        if x.shape != leading + slot.shape:
            raise ValueError(
                f"The draws of {slot.name!r} have shape {x.shape}, but this model needs "
                f"{leading + slot.shape}. Pass the model that was fitted, and new data as data=."
            )
        if slot.name in function.needs:
            rows[slot.name] = x.reshape(math.prod(leading), *slot.shape)
    if leading is None or 0 in leading:
        raise ValueError("There are no draws of this model's parameters.")
    return leading, rows


def _run(
    programs: _Programs, packed: Any, rows: Mapping[str, np.ndarray], count: int, seed: int
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    # Each draw's key. JAX would compile its own slowly, and make those of sample_prior(seed).
    bits = np.random.default_rng([seed, _STREAM]).integers(2**32, size=(count, 2), dtype=np.uint32)
    packed = jax.device_put(packed)
    example = {name: np.asarray(x[0], float) for name, x in rows.items()}
    traced = programs.one.trace(packed, example, bits[0])
    outcome = jax.tree.map(lambda x: np.empty((count, *x.shape), x.dtype), traced.out_info)
    arrays = [*example.values(), *(var.aval for eq in traced.jaxpr.eqns for var in eq.outvars)]
    widest = max(math.prod(each.shape) for each in arrays)
    size = min(max(1, _PER_CALL // max(1, widest)), _MOST_DRAWS_PER_CALL)

    def fill(start: int) -> None:
        chosen = np.minimum(np.arange(start, start + size), count - 1)
        values = {name: np.asarray(x[chosen], float) for name, x in rows.items()}
        with working_precision():
            parts = programs.many(packed, values, bits[chosen])
        for whole, part in zip(jax.tree.leaves(outcome), jax.tree.leaves(parts), strict=True):
            whole[start : start + size] = np.asarray(part)[: count - start]

    fill(0)  # Compiles, which the threads would each do.
    in_parallel(fill, range(size, count, size))
    return outcome
