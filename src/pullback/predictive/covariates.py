"""Refusing new values of a covariate that enters through a prior.

Under ``theta ~ Normal(mu + b * x, tau)``, the draws of ``theta`` belong to the ``x`` that was
fitted. A prediction from them would ignore a new ``x``. A prior that only takes its scale from the
data, as in ``Normal(0, 1 / x.std())``, is no such case.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.fingerprints import fingerprint
from pullback.model import Model
from pullback.model.data import entries
from pullback.model.definition import Declaration

# For each parameter, the digests of its declaration; and under None, those of ``log_density``.
_Digests = dict[str | None, tuple[str, ...]]


def require_no_covariate_in_prior(
    model: Model, used: Collection[str], changed: Mapping[str, Any], reads: Callable[[str], bool]
) -> None:
    """``used`` are the parameters that a prediction takes, and ``changed`` the data, by path."""
    if not changed:
        return
    fitted, definition = entries(model.data), model.definition
    digests = _trace(model, {})
    before, shapes = digests(None), {slot.name: slot.shape for slot in model.slots}
    used = _with_ancestors(model, used)
    for path in (path for path in changed if path in fitted):
        if isinstance(fitted[path], np.ndarray):
            after = digests(path)
        else:
            try:
                after = _trace(model, {path: changed[path]})(None)
            except (TypeError, ValueError, IndexError):  # It is a size, which other entries share.
                continue
        rows, is_ignored = np.shape(fitted[path])[:1], not reads(path)
        for name in used:
            has_a_row_each = bool(rows) and rows[0] in shapes[name]
            if after[name] != before[name]:
                is_covariate = (
                    has_a_row_each or not rows or (is_ignored and definition.parents(name))
                )
            else:  # Its prior may be written in log_density.
                is_covariate = has_a_row_each and is_ignored and after[None] != before[None]
            if is_covariate:
                raise ValueError(
                    f"data{path} has new values, but it enters through the prior of {name!r}, "
                    "whose draws are for the values that were fitted. Draw it afresh, from a "
                    "function that returns its prior: new = pb.predict(model, fit, lambda ..., "
                    f"data: {{{name!r}: pb.Normal(...)}}, data=...). Then predict from those "
                    "draws: pb.predict(model.with_data(...), fit.draws | new)."
                )


def _with_ancestors(model: Model, names: Collection[str]) -> list[str]:
    found = list(names)
    for name in found:
        found += [parent for parent in model.definition.parents(name) if parent not in found]
    return found


def _trace(model: Model, static: Mapping[str, Any]) -> Callable[[str | None], _Digests]:
    """The digests as they would be if the array at some path held other values."""
    leaves, structure = entries(model.data) | dict(static), jax.tree.structure(model.data)
    arrays = {path: x for path, x in leaves.items() if isinstance(x, np.ndarray)}
    values = {slot.name: np.zeros(slot.shape) for slot in model.slots}
    owners: list[str | None] = []

    def priors(arrays: dict[str, Array], values: dict[str, Array]) -> list[Array]:
        data, found = jax.tree.unflatten(structure, (leaves | arrays).values()), []

        def note(owner: str | None, tree: Any) -> None:
            numbers = [x for x in jax.tree.leaves(tree) if jnp.isscalar(x) or hasattr(x, "dtype")]
            owners.extend([owner] * len(numbers))
            found.extend(numbers)

        def visit(name: str, declaration: Declaration) -> Array:
            note(name, declaration)
            return values[name]

        model.definition.walk(data, visit)
        note(None, model.definition.log_density_terms(values, data))
        return found

    program = jax.make_jaxpr(priors)(arrays, values)

    def digests(marked: str | None) -> _Digests:
        labels = [f"{path}{path == marked}" for path in sorted(arrays)] + sorted(values)
        outputs = list(zip(owners, fingerprint(program, labels).outputs, strict=True))
        return {name: tuple(x for own, x in outputs if own == name) for name in [None, *values]}

    return digests
