"""Finding unconstrained points where a model can be evaluated, or saying why there are none."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from pullback.base.arrays import Numbers, as_float, show
from pullback.model.data import missing_values
from pullback.model.hazards import require_indices_in_range, require_sound
from pullback.model.model import Model


class HasParams(Protocol):
    """A result that holds a point, such as a mode."""

    @property
    def params(self) -> Mapping[str, Numbers]: ...


type Start = Mapping[str, Numbers] | HasParams
type Init = Start | Sequence[Start] | None

# Half-widths of the boxes that starts are drawn from, in turn. The usual (-2, 2) comes first;
# narrower boxes avoid overflow, and wider ones reach a density that is zero near the origin.
_RADII = (2.0,) * 10 + (0.5, 0.1, 0.01, 5.0, 20.0, 100.0) * 15


def find_starts(
    model: Model,
    init: Init,
    count: int,
    rng: np.random.Generator,
    is_usable: Callable[[np.ndarray], np.ndarray],
    propose: Callable[[Callable[[np.ndarray], np.ndarray]], np.ndarray | None] = lambda fill: None,
    needed: int | None = None,
) -> np.ndarray:
    """``count`` unconstrained points that honour ``init`` and pass ``is_usable``.

    ``is_usable`` takes all the points at once, and says where the density, and its gradient if
    one is needed, is finite. ``propose`` may give the points to try first, with the help of a
    function that writes ``init`` into them. Fewer are returned as soon as ``needed`` are usable.
    """
    given = _given_values(model, init, count)
    scale = np.concatenate([np.full(s.stop - s.start, s.start_scale) for s in model.slots])
    points = np.zeros((count, model.dimension))
    usable = np.zeros(count, bool)
    if missing_values(model.packed_data):
        raise ValueError(_explain_missing_data(model, rng.uniform(-1, 1, scale.size) * scale))
    require_sound(model)
    examples = {}
    outside: dict[int, Any] = {}

    def fill(points: np.ndarray) -> np.ndarray:
        for i in np.flatnonzero(~usable).tolist():
            (label, values), outside[i] = given[i], None
            if values:
                u, inside = model.fill(jnp.asarray(points[i]), values)
                points[i] = u
                if not all(inside.values()):
                    outside[i] = (u, values, inside, label)
        return points

    proposed = propose(fill)
    for radius in _RADII:
        fresh = rng.uniform(-radius, radius, (np.sum(~usable), scale.size)) * scale
        points[~usable], proposed = fresh if proposed is None else proposed, None
        usable = np.array(is_usable(fill(points))) & [outside[i] is None for i in range(count)]
        if usable.sum() >= (needed or count):
            require_indices_in_range(model, points[usable][0])
            return points[usable]
        # The example in a message is the latest failure from the usual box.
        failed = int(np.argmin(usable))
        if radius == _RADII[0] or failed not in examples:
            examples[failed] = points[failed].copy(), outside[failed]
        if all(len(given[i][1]) == len(model.slots) for i in np.flatnonzero(~usable)):
            break
    example, reason = examples[failed]
    if reason:
        model.require_inside(*reason)
    require_indices_in_range(model, example)
    raise ValueError(_explain_failure(model, example, *given[failed]))


def names_given(init: Start | None) -> Collection[str]:
    values = getattr(init, "params", init)
    return values if isinstance(values, Mapping) else ()


def _given_values(model: Model, init: Init, count: int) -> list[tuple[str, dict[str, Numbers]]]:
    def checked(start: Any, label: str) -> tuple[str, dict[str, Numbers]]:
        return label, model.checked_values(getattr(start, "params", start), label)

    if not isinstance(init, list | tuple):
        return [checked({} if init is None else init, "init")] * count
    if len(init) != count:
        raise ValueError(
            f"init has {len(init)} starts for {count} chains. Give one dict for each chain, or a "
            "single dict for all."
        )
    return [checked(start, f"init[{i}]") for i, start in enumerate(init)]


def _terms(model: Model, u: np.ndarray) -> dict[str, jax.Array]:
    return jax.jit(lambda model, u: model.evaluate(u).terms())(model, u)


def _one_term(u: jax.Array, model: Model, name: str) -> jax.Array:
    return as_float(model.evaluate(u).terms()[name])


def _explain_missing_data(model: Model, u: np.ndarray) -> str:
    spoilt = [repr(name) for name, term in _terms(model, u).items() if jnp.isnan(term)]
    effect = f", which makes the term {', '.join(spoilt)} NaN" if spoilt else ""
    return (
        f"There is a NaN at {', '.join(missing_values(model.packed_data))}{effect}. Drop the "
        "missing values, or fill them with any number and leave them out with distribution.mask."
    )


def _explain_failure(model: Model, u: np.ndarray, label: str, given: Mapping[str, Numbers]) -> str:
    faults = [
        f"the term {name!r} is {term}"
        for name, term in _terms(model, u).items()
        if not jnp.isfinite(term)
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
    faults = faults or ["the sum of the terms, or its gradient, is not finite, though each one is"]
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
        gradient = jax.jit(jax.grad(_one_term), static_argnums=2)(u, model, name)
        params = [p for p, part in model.split(gradient).items() if not jnp.isfinite(part).all()]
        if params:
            faults.append(
                f"the term {name!r} has a NaN or infinite gradient in {', '.join(params)}"
            )
    return faults
