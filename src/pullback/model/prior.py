"""Drawing parameters from their declared priors, parents first."""

from __future__ import annotations

import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from pullback.base.arrays import Seed, as_count, as_seed
from pullback.base.precision import working_precision
from pullback.distributions import Distribution
from pullback.model import data as data_tree
from pullback.model.definition import Declaration, Definition


def draw_from_prior(
    definition: Definition, packed_data: Any, seed: Seed, draws: int
) -> dict[str, np.ndarray]:
    seed, draws = as_seed(seed), as_count(draws, "draws")
    with working_precision():
        values, derived = _draw(definition, draws, packed_data, seed)
    for name in definition.order:
        if failures := np.isnan(values[name]).reshape(draws, -1).any(axis=1).sum():
            sources = ", ".join(map(repr, [*definition.parents(name), "data"]))
            raise ValueError(
                f"sample_prior: the prior of {name!r} has an invalid parameter in {failures} of "
                f"{draws} draws. Check what it takes from {sources}. A very vague prior can "
                "round to 0 or inf: narrow or truncate it."
            )
    ordered = {name: values[name] for name in definition.params} | derived
    return {name: np.array(value) for name, value in ordered.items()}


@functools.partial(jax.jit, static_argnums=(0, 1))
def _draw(
    definition: Definition, draws: int, packed_data: Any, seed: Array
) -> tuple[dict[str, Array], dict[str, Array]]:
    data = data_tree.unpack(packed_data)

    def draw_one(key: Array) -> tuple[dict[str, Array], dict[str, Array]]:
        def visit(name: str, declaration: Declaration) -> Array:
            if not isinstance(declaration, Distribution):
                raise ValueError(
                    f"sample_prior: {name!r} is declared by its support alone, so it is flat and "
                    "has no prior to draw from. Declare it with a distribution, such as "
                    "pb.Normal(0, 10) or pb.HalfNormal(1)."
                )
            return declaration.sample(jax.random.fold_in(key, definition.order.index(name)))

        values = definition.walk(data, visit)
        return values, definition.derived_values(values, data)

    return jax.vmap(draw_one)(jax.random.split(jax.random.key(seed), draws))
