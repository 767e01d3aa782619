"""Refusing new values of a covariate that enters through a prior.

Under ``theta ~ Normal(mu + b * x, tau)``, the draws of ``theta`` belong to the ``x`` that was
fitted. A prediction from them would ignore a new ``x``. A prior that only takes a summary of the
data, as in ``Normal(0, 1 / x.std())``, is no such case.
"""

import contextlib
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn

from pullback.base.arrays import is_known
from pullback.base.jaxprs import callee, interpret, shape_of
from pullback.distributions import Distribution
from pullback.model import Model
from pullback.model.data import entries
from pullback.model.definition import Declaration


class _Uses(NamedTuple):
    """What a value is computed from."""

    parameters: frozenset[str] = frozenset()
    data: frozenset[str] = frozenset()  # By path.
    summaries: frozenset[str] = frozenset()  # Data that were first reduced to one number,
    profiles: frozenset[str] = frozenset()  # or over their rows alone.


type _Summands = tuple[_Uses, ...]
_SUMS = {"add", "sub", "neg", "reduce_sum", "convert_element_type", "broadcast_in_dim"}
_SCALES = ".scale", ".scale_tril", ".cov"


class _Priors(NamedTuple):
    declared: dict[str, _Uses]
    terms: _Summands  # Of log_density.
    without_prior: set[str]


def require_no_covariate_in_prior(
    model: Model,
    used: Collection[str],
    changed: Collection[str],
    outcomes: Collection[str],
    reads: Callable[[str], bool],
) -> None:
    """``used`` are the parameters that a prediction takes. The rest concern data, by path."""
    fitted, definition = entries(model.data), model.definition
    changed = [path for path in changed if path in fitted]
    if not changed:
        return
    priors, terms, without_prior = _trace_with_numbers(model, changed)
    # A trace cannot show whether a static value is read.
    arrays = [path for path in changed if isinstance(fitted[path], np.ndarray)]
    heeded = [path for path in arrays if path in outcomes or reads(path)]
    shapes = {slot.name: slot.shape for slot in model.slots}

    def is_covariate(path: str, name: str) -> bool:
        prior, rows = priors[name], np.shape(fitted[path])[:1]
        if rows and path in prior.data:
            return True
        if path in prior.data:  # One number. Without parents it may be a mere setting.
            return bool(prior.parameters) or not heeded
        if path in prior.profiles and prior.parameters:  # Such as each group's mean.
            return True
        if path in prior.summaries | prior.profiles:
            return path not in heeded and (bool(prior.parameters) or not heeded)
        # The prior may be a term of log_density.
        shared = [term for term in terms if name in term.parameters and path in term.data]
        if not (shared and rows and rows[0] in shapes[name]):
            return False
        if path not in heeded:
            return True
        # A likelihood has an outcome in it, and may have no other parameter.
        return name in without_prior and any(
            term.data.isdisjoint(outcomes) and (len(term.parameters) > 1 or term.data == {path})
            for term in shared
        )

    names = list(used)
    for name in names:  # The list grows.
        names += [parent for parent in definition.parents(name) if parent not in names]
        if path := next((path for path in changed if is_covariate(path, name)), None):
            raise ValueError(
                f"data{path} has new values, but it enters through the prior of {name!r}, whose "
                "draws are for the values that were fitted. Draw it afresh, from a function that "
                "returns its prior: new = pb.predict(model, fit, lambda ..., data: "
                f"{{{name!r}: pb.Normal(...)}}, data=...). Then predict from those draws: "
                "pb.predict(model.with_data(...), fit.draws | new)."
            )


def _trace_with_numbers(model: Model, changed: Sequence[str]) -> _Priors:
    """A Python int in the data is static, but can be followed as an array unless it is a size."""
    fitted = entries(model.data)
    arrays = {path: x for path, x in fitted.items() if isinstance(x, np.ndarray)}
    found = _trace(model, arrays)
    for path in changed:
        if isinstance(fitted[path], int):
            with contextlib.suppress(TypeError, ValueError, IndexError):
                found = _trace(model, arrays | {path: np.asarray(fitted[path])})
                arrays[path] = np.asarray(fitted[path])
    return found


def _trace(model: Model, arrays: dict[str, np.ndarray]) -> _Priors:
    without_prior = set()
    leaves, structure = entries(model.data), jax.tree.structure(model.data)
    values = {slot.name: np.zeros(slot.shape) for slot in model.slots}

    def parts(arrays: dict[str, Array], values: dict[str, Array]) -> Any:
        data, declared = jax.tree.unflatten(structure, (leaves | arrays).values()), {}

        def visit(name: str, declaration: Declaration) -> Array:
            fields = entries(declaration)
            declared[name] = {field: x for field, x in fields.items() if not is_known(x)}
            if not isinstance(declaration, Distribution):
                without_prior.add(name)
            return values[name]

        model.definition.walk(data, visit)
        return declared, model.definition.log_density_terms(values, data)

    program, shapes = jax.make_jaxpr(parts, return_shape=True)(arrays, values)
    inputs = [(_Uses(data=frozenset([path])),) for path in sorted(arrays)]
    inputs += [(_Uses(parameters=frozenset([name])),) for name in sorted(values)]
    outputs = interpret(program, inputs, _step, lambda _: ())
    declared, terms = jax.tree.unflatten(jax.tree.structure(shapes), outputs)
    priors = {
        name: _joined([_in_field(field, each) for field, each in fields.items()])
        for name, fields in declared.items()
    }
    return _Priors(priors, sum(terms.values(), ()), without_prior)


def _in_field(field: str, summands: _Summands) -> _Summands:
    """A scale for each column, as in ``1 / X.std(axis=0)``, is a mere summary."""
    uses = _joined([summands])
    if field.endswith(_SCALES):
        uses = _Uses(uses.parameters, uses.data, uses.summaries | uses.profiles)
    return (uses,)


def _step(_: int, equation: JaxprEqn, inputs: list[_Summands]) -> Sequence[_Summands]:
    if (inner := callee(equation)) is not None:
        return interpret(inner, inputs, _step, lambda _: ())
    name, uses = equation.primitive.name, _joined(inputs)
    is_one_number = all(math.prod(shape_of(x)) == 1 for x in equation.outvars)
    had_more = any(math.prod(shape_of(x)) > 1 for x in equation.invars)
    if not uses.parameters and is_one_number and had_more:
        uses = _Uses(summaries=uses.data | uses.summaries | uses.profiles)
    elif not uses.parameters and _reduces_rows(equation):
        uses = _Uses(summaries=uses.summaries, profiles=uses.data | uses.profiles)
    elif name in _SUMS or (name in ("mul", "div") and not all(inputs)):
        return [tuple(dict.fromkeys(sum(inputs, ())))]
    return [(uses,) if any(uses) else ()] * len(equation.outvars)


def _reduces_rows(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    if name == "dot_general":
        (_, contracted), _ = equation.params["dimension_numbers"]
        # As in X' X, where the rows outnumber the columns.
        lengths = [shape_of(equation.invars[1])[axis] for axis in contracted]
        return max(lengths, default=0) > max(shape_of(equation.outvars[0]), default=0)
    return name.startswith("reduce_") and 0 in equation.params.get("axes", ())


def _joined(values: Sequence[_Summands]) -> _Uses:
    every = [_Uses(), *(uses for summands in values for uses in summands)]
    return _Uses(*(frozenset().union(*sets) for sets in zip(*every, strict=True)))
