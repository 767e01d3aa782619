"""Finding unconstrained points where a model can be evaluated, or saying why there are none."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify

from pullback.base.arrays import Numbers, show
from pullback.model.data import missing_values
from pullback.model.model import Model

Init: TypeAlias = Mapping[str, Numbers] | Sequence[Mapping[str, Numbers]] | None

# Half-widths of the boxes that starts are drawn from, in turn. The usual (-2, 2) comes first;
# narrower boxes avoid overflow, and wider ones reach a density that is zero near the origin.
_RADII = (2.0,) * 10 + (0.5, 0.1, 0.01, 5.0, 20.0, 100.0) * 15


def find_starts(
    model: Model,
    init: Init,
    count: int,
    rng: np.random.Generator,
    is_usable: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """``count`` unconstrained points that honour ``init`` and pass ``is_usable``.

    ``is_usable`` takes all the points at once, and says where the density, and its gradient if
    one is needed, is finite. Its last call is on the points that are returned.
    """
    given = _given_values(model, init, count)
    scale = np.concatenate([np.full(s.stop - s.start, s.start_scale) for s in model.slots])
    points = np.zeros((count, model.dimension))
    usable = np.zeros(count, bool)
    if missing_values(model.packed_data):
        raise ValueError(_explain_missing_data(model, rng.uniform(-1, 1, scale.size) * scale))
    for radius in _RADII:
        outside: dict[int, Any] = {}
        for i in np.flatnonzero(~usable).tolist():
            points[i] = rng.uniform(-radius, radius, scale.size) * scale
            label, values = given[i]
            if values:
                u, inside = model.fill(jnp.asarray(points[i]), values)
                points[i] = u
                if not all(inside.values()):
                    outside[i] = (u, values, inside, label)
        usable = np.array(is_usable(points))
        usable[list(outside)] = False
        if usable.all():
            return points
        if radius == _RADII[0]:
            failed = int(np.argmin(usable))
            example, reason = points[failed].copy(), outside.get(failed)
        if all(len(given[i][1]) == len(model.slots) for i in np.flatnonzero(~usable)):
            break
    if reason:
        model.require_inside(*reason)
    raise ValueError(_explain_failure(model, example, *given[failed]))


def require_indices_in_range(model: Model) -> None:
    """Raise if the model indexes past the end of an array, where JAX would use the last element."""
    leaves, structure = jax.tree.flatten(model)

    def values(leaves: list[Any], u: jax.Array) -> Any:
        model = jax.tree.unflatten(structure, leaves)
        evaluation = model.evaluate(u)
        return evaluation.user_terms, model.definition.derived_values(evaluation.values, model.data)

    checked = checkify.checkify(values, errors=checkify.index_checks)
    message = jax.jit(lambda *args: checked(*args)[0])(leaves, np.ones(model.dimension)).get()
    if message:
        raise IndexError(f"The model has {message.strip()} Indices start at 0, not 1.")


def _given_values(model: Model, init: Init, count: int) -> list[tuple[str, dict[str, Numbers]]]:
    if init is None:
        return [("init", {})] * count
    if not isinstance(init, list | tuple):
        return [("init", model.checked_values(init, "init"))] * count
    if len(init) != count:
        raise ValueError(
            f"init has {len(init)} starts for {count} chains. Give one dict for each chain, or a "
            "single dict for all."
        )
    return [(f"init[{i}]", model.checked_values(each, f"init[{i}]")) for i, each in enumerate(init)]


def _terms(model: Model, u: np.ndarray) -> dict[str, jax.Array]:
    return jax.jit(lambda model, u: model.evaluate(u).terms())(model, u)


def _explain_missing_data(model: Model, u: np.ndarray) -> str:
    spoilt = [repr(name) for name, term in _terms(model, u).items() if np.isnan(term)]
    effect = f", which makes the term {', '.join(spoilt)} NaN" if spoilt else ""
    return (
        f"There is a NaN at {', '.join(missing_values(model.packed_data))}{effect}. Drop the "
        "missing values, or fill them with any number and pass a mask that leaves them out."
    )


def _explain_failure(model: Model, u: np.ndarray, label: str, given: Mapping[str, Numbers]) -> str:
    faults = [
        f"the term {name!r} is {term}"
        for name, term in _terms(model, u).items()
        if not np.isfinite(term)
    ]
    cure = (
        "Check that the data lie in the likelihood's support and that each parameter's declared "
        "support is one where the density is defined, or pass init."
    )
    if not faults:
        faults = _gradient_faults(model, u)
        cure = (
            "Look for sqrt, log, a norm or a power at 0, also in the unused branch of a "
            'jnp.where. For a density with no gradient, use method="metropolis".'
        )
    values = ", ".join(f"{name} = {show(x)}" for name, x in model.constrain(u).items())
    if len(given) == len(model.slots):
        return f"The model cannot start from {label}: {'; '.join(faults)} at {values}. {cure}"
    return (
        f"No starting point was found in {len(_RADII)} tries: {'; '.join(faults)}, for example "
        f"at {values}. {cure}"
    )


def _gradient_faults(model: Model, u: np.ndarray) -> list[str]:
    faults = []
    for name in _terms(model, u):
        # One term at a time: in a joint Jacobian, 0 * NaN would blame them all.
        gradient = jax.grad(lambda u, name=name: 1.0 * model.evaluate(u).terms()[name])(u)
        params = [p for p, part in model.split(gradient).items() if not np.isfinite(part).all()]
        if params:
            faults.append(
                f"the term {name!r} has a NaN or infinite gradient in {', '.join(params)}"
            )
    return faults
