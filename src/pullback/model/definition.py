"""The part of a model that does not change with its data."""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array

from pullback.bijectors import Bijector
from pullback.distributions import Distribution
from pullback.model.functions import UserFunction

Declaration: TypeAlias = Distribution | Bijector


def bijector_of(declaration: Declaration) -> Bijector:
    return declaration.bijector if isinstance(declaration, Distribution) else declaration


@dataclass(frozen=True, eq=False)
class Definition:
    """Compared by identity, so models made by ``with_data`` share their compiled programs."""

    params: Mapping[str, Declaration | UserFunction]
    order: tuple[str, ...]  # Each parameter comes after those that it depends on.
    log_density: UserFunction | None
    derived: UserFunction | None

    @classmethod
    def parse(cls, params: Any, log_density: Any, derived: Any) -> Definition:
        if not isinstance(params, Mapping) or not params:
            raise TypeError("params must be a dict of at least one parameter: {'mu': pb.real()}.")
        for name in params:
            if not isinstance(name, str) or name == "data":
                raise ValueError(
                    f"A parameter's name must be a string other than 'data': {name!r}."
                )

        def function(label: str, fn: Any) -> UserFunction | None:
            return None if fn is None else UserFunction.inspect(label, fn, params)

        entries = {
            name: UserFunction.inspect(f"params[{name!r}]", entry, params)
            if callable(entry) and not isinstance(entry, type)
            else _checked_declaration(name, entry)
            for name, entry in params.items()
        }
        order = _dependency_order(entries)
        return cls(
            entries, order, function("log_density", log_density), function("derived", derived)
        )

    def parents(self, name: str) -> list[str]:
        return _parents(self.params[name])

    def walk(self, data: Any, visit: Callable[[str, Declaration], Array]) -> dict[str, Array]:
        """Natural-scale values: ``visit`` gives each from its declaration, parents first."""
        values: dict[str, Array] = {}
        for name in self.order:
            entry = self.params[name]
            if isinstance(entry, UserFunction):
                entry = _checked_declaration(name, entry(values, data))
            values[name] = visit(name, entry)
        return {name: values[name] for name in self.params}

    def user_terms(self, values: Mapping[str, Array], data: Any) -> dict[str, Array]:
        """The named scalars that ``log_density`` returns."""
        if self.log_density is None:
            return {}
        result = self.log_density(values, data)
        if not isinstance(result, Mapping):
            return {"log_density": _checked_term("log_density", result)}
        for name in result:
            if not isinstance(name, str) or name.startswith(("prior:", "jacobian:")):
                raise ValueError(
                    f"log_density names a term {name!r}. Use a string that does not start with "
                    "'prior:' or 'jacobian:', which name the terms that the model adds itself."
                )
        return {k: _checked_term(f"The term {k!r} of log_density", v) for k, v in result.items()}

    def derived_values(self, values: Mapping[str, Array], data: Any) -> dict[str, Array]:
        if self.derived is None:
            return {}
        result = self.derived(values, data)
        if not isinstance(result, Mapping) or not all(isinstance(name, str) for name in result):
            raise TypeError("derived must return a dict of named arrays, such as {'gap': a - b}.")
        for name in result:
            if name in self.params:
                raise ValueError(f"derived returns {name!r}, which is a parameter. Rename it.")
        return {name: jnp.asarray(value) for name, value in result.items()}


def _parents(entry: Declaration | UserFunction) -> list[str]:
    return (
        [name for name in entry.needs if name != "data"] if isinstance(entry, UserFunction) else []
    )


def _dependency_order(entries: Mapping[str, Declaration | UserFunction]) -> tuple[str, ...]:
    graph = {name: _parents(entry) for name, entry in entries.items()}
    try:
        return tuple(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        raise ValueError(
            f"The parameters depend on each other in a cycle: {' -> '.join(error.args[1])}. "
            "Declare one of them by its support alone, and put its term in log_density."
        ) from None


def _checked_declaration(name: str, entry: object) -> Declaration:
    if not isinstance(entry, Distribution | Bijector):
        raise TypeError(
            f"params[{name!r}] gives {entry!r}. It must be a distribution such as "
            "pb.Normal(0, 1), a bijector such as pb.positive(), or a function that returns one. "
            "Put fixed values in data, and computed ones in derived."
        )
    if isinstance(entry, Distribution) and entry.is_discrete:
        raise TypeError(
            f"params[{name!r}] is a discrete distribution ({type(entry).__name__}), but parameters "
            "must be continuous. If it is observed, put its log_prob in log_density. If not, sum "
            "it out, as pb.Mixture does."
        )
    return entry


def _checked_term(label: str, value: Any) -> Array:
    if not isinstance(value, int | float) and not hasattr(value, "dtype"):
        raise TypeError(
            f"{label} is {value!r}. Return a scalar log density, or a dict of named scalars."
        )
    term = jnp.asarray(value)
    if term.shape != ():
        raise ValueError(
            f"{label} has shape {term.shape}, but must be a scalar. Call .sum() on each "
            "log_prob before adding them: a scalar added to an array is counted once per element."
        )
    if term.dtype.kind in "bc":
        raise TypeError(f"{label} has dtype {term.dtype}, but must be a real log density.")
    return term
