"""Drawing parameters from their declared priors, parents first."""

import functools
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from pullback.base.arrays import Seed, as_count, as_seed
from pullback.base.precision import working_precision
from pullback.distributions import Distribution
from pullback.model.definition import Declaration, Definition
from pullback.model.draws import DrawFunction


def draw_from_prior(
    definition: Definition, packed_data: Any, seed: Seed, draws: int
) -> dict[str, np.ndarray]:
    seed, draws = as_seed(seed), as_count(draws, "draws")
    with working_precision():
        rows = {"key": np.asarray(_keys(seed, draws))}
        one = functools.partial(_draw, definition)
        values = DrawFunction(one, packed_data, rows, definition.snapshot)()
    for name in definition.order:
        if failures := np.isnan(values[name]).reshape(draws, -1).any(axis=1).sum():
            sources = ", ".join(map(repr, [*definition.parents(name), "data"]))
            raise ValueError(
                f"sample_prior: the prior of {name!r} has an invalid parameter in {failures} of "
                f"{draws} draws. Check what it takes from {sources}. A very vague prior can "
                "round to 0 or inf: narrow or truncate it."
            )
    return dict(values)


@functools.partial(jax.jit, static_argnums=1)
def _keys(seed: Array, draws: int) -> Array:
    return jax.random.key_data(jax.random.split(jax.random.key(seed), draws))


def _draw(definition: Definition, data: Any, row: Mapping[str, Array]) -> Mapping[str, Array]:
    key = jax.random.wrap_key_data(row["key"])

    def visit(name: str, declaration: Declaration) -> Array:
        if not isinstance(declaration, Distribution):
            raise ValueError(
                f"sample_prior: {name!r} is declared by its support alone, so it is flat and "
                "has no prior to draw from. Declare it with a distribution, such as "
                "pb.Normal(0, 10) or pb.HalfNormal(1)."
            )
        return declaration.sample(jax.random.fold_in(key, definition.order.index(name)))

    values = definition.walk(data, visit)
    return OrderedDict(values | definition.derived_values(values, data))  # JAX would sort a dict.
