"""The part of a model that does not change with its data."""

import dataclasses
import graphlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import as_float
from pullback.base.closures import Snapshot, traced_as, unpinned
from pullback.bijectors import Bijector
from pullback.distributions import Distribution
from pullback.distributions.base import Pullback
from pullback.model.functions import UserFunction
from pullback.model.observed import pointwise

type Declaration = Distribution | Bijector


def bijector_of(declaration: Declaration) -> Bijector:
    return declaration.bijector if isinstance(declaration, Distribution) else declaration


def pull_back(declaration: Declaration, u: Array) -> Pullback:
    if isinstance(declaration, Distribution):
        return declaration.pull_back(u)
    x, log_det = declaration.forward_and_log_det(u)
    return Pullback(x, 0.0, log_det)  # type: ignore[arg-type]


class Evaluation(NamedTuple):
    """A model at one point: natural-scale values, and the scalar terms of its density."""

    values: dict[str, Array]
    priors: dict[str, Array]
    jacobians: dict[str, Array]
    user_terms: dict[str, Array]

    def terms(self) -> dict[str, Array]:
        return (
            {f"prior:{name}": term for name, term in self.priors.items()}
            | self.user_terms
            | {f"jacobian:{name}": term for name, term in self.jacobians.items()}
        )

    def log_density(self, jacobian: bool = True) -> Array:
        jacobians = self.jacobians.values() if jacobian else ()
        return as_float(sum([*self.priors.values(), *jacobians, *self.user_terms.values()]))


@dataclass(frozen=True, eq=False)
class Definition:
    params: Mapping[str, Declaration | UserFunction]
    order: tuple[str, ...]  # Each parameter comes after those that it depends on.
    log_density: UserFunction | None
    observed: UserFunction | None
    derived: UserFunction | None
    snapshot: Snapshot | None = None  # Under which it is traced.

    @classmethod
    def parse(cls, params: Any, log_density: Any, observed: Any, derived: Any) -> Definition:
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
            if callable(entry) and not isinstance(entry, type) and not hasattr(entry, "log_prob")
            else _checked_declaration(name, entry)
            for name, entry in params.items()
        }
        return cls(
            entries,
            _dependency_order(entries),
            function("log_density", log_density),
            function("observed", observed),
            function("derived", derived),
        )

    @property
    def packages(self) -> frozenset[str]:
        """Where its functions come from. That code is the user's own, even if it is installed."""
        entries = *self.params.values(), self.log_density, self.observed, self.derived
        return frozenset().union(*(x.packages for x in entries if isinstance(x, UserFunction)))

    def rewritten(self) -> Definition:
        def mark(entry: Any) -> Any:
            is_function = isinstance(entry, UserFunction)
            return dataclasses.replace(entry, is_rewritten=True) if is_function else entry

        marked = {name: mark(entry) for name, entry in vars(self).items()}
        marked["params"] = {name: mark(entry) for name, entry in self.params.items()}
        return Definition(**marked)

    def parents(self, name: str) -> list[str]:
        return _parents(self.params[name])

    def walk(self, data: Any, visit: Callable[[str, Declaration], Array]) -> dict[str, Array]:
        """Natural-scale values: ``visit`` gives each from its declaration, parents first."""
        values: dict[str, Array] = {}
        with traced_as(self.snapshot):
            for name in self.order:
                entry = self.params[name]
                if isinstance(entry, UserFunction):
                    entry = _checked_declaration(name, entry(values, data))
                values[name] = visit(name, jax.tree.map(unpinned, entry))
        return {name: values[name] for name in self.params}

    def evaluate(self, data: Any, part: Callable[[str, Declaration], Array]) -> Evaluation:
        """``part`` gives each parameter's unconstrained value."""
        priors = self.evaluate_priors(data, lambda name, prior: pull_back(prior, part(name, prior)))
        return self.with_user_terms(priors, data)

    def evaluate_priors(
        self, data: Any, pull: Callable[[str, Declaration], Pullback]
    ) -> Evaluation:
        """The declared terms alone. ``pull`` gives each parameter's, in any coordinates."""
        priors: dict[str, Array] = {}
        jacobians: dict[str, Array] = {}

        def visit(name: str, declaration: Declaration) -> Array:
            x, log_prior, jacobians[name] = pull(name, declaration)
            if isinstance(declaration, Distribution):
                priors[name] = log_prior
            return x

        return Evaluation(self.walk(data, visit), priors, jacobians, {})

    def with_user_terms(self, priors: Evaluation, data: Any) -> Evaluation:
        return priors._replace(user_terms=self.user_terms(priors.values, data))

    def user_terms(self, values: Mapping[str, Array], data: Any) -> dict[str, Array]:
        """The named scalars of ``log_density`` and ``observed``."""
        terms = self.log_density_terms(values, data)
        with traced_as(self.snapshot):
            likelihoods = pointwise(self.observed, values, data) if self.observed else {}
        for name, each in likelihoods.items():
            if name in terms:
                raise ValueError(
                    f"observed and log_density both have a term {name!r}, which would be counted "
                    "twice. Remove it from log_density, or rename it."
                )
            terms[name] = each.sum()
        return terms

    def derived_values(self, values: Mapping[str, Array], data: Any) -> dict[str, Array]:
        if self.derived is None:
            return {}
        with traced_as(self.snapshot):
            result = self.derived(values, data)
        found = {}
        for name, value in _named_arrays(result):
            if name in self.params or name in found:
                other = "a parameter" if name in self.params else "there twice"
                raise ValueError(f"derived returns {name!r}, which is {other}. Rename it.")
            found[name] = value
        return found

    def log_density_terms(self, values: Mapping[str, Array], data: Any) -> dict[str, Array]:
        if self.log_density is None:
            return {}
        with traced_as(self.snapshot):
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


def _named_arrays(result: Any, prefix: str = "") -> Iterator[tuple[str, Array]]:
    """The entries of a nested dict are named ``outer.inner``."""
    if not isinstance(result, Mapping) or not all(isinstance(name, str) for name in result):
        raise TypeError("derived must return a dict of named arrays, such as {'gap': a - b}.")
    for name, value in result.items():
        if isinstance(value, Mapping):
            yield from _named_arrays(value, f"{prefix}{name}.")
            continue
        try:
            yield prefix + name, jnp.asarray(value)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"derived[{prefix + name!r}] is a {type(value).__name__}, which does not make one "
                "array of numbers. Return a number, an array, or a dict of those."
            ) from error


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
    if not isinstance(entry, Distribution | type) and hasattr(entry, "log_prob"):
        raise TypeError(
            f"params[{name!r}] is a {type(entry).__name__} from another library. Use pullback's "
            "own distribution, or declare its support, such as pb.positive(), and add its "
            "log_prob in log_density."
        )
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
