"""The posterior mode, on the scale that the user chooses."""

import dataclasses
import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pullback.base.arrays import Seed, as_count, show
from pullback.base.precision import working_precision
from pullback.model import Model
from pullback.model.starts import Init
from pullback.modes.objective import Objective
from pullback.modes.search import (
    MAX_ITERATIONS,
    ConvergenceWarning,
    Optimum,
    objective_of,
    search,
    starting_points,
)
from pullback.modes.verdict import Status

type Scale = Literal["constrained", "unconstrained"]


@dataclass(frozen=True, eq=False, repr=False)
class Mode:
    """Where a search ended. It can be given as ``init`` to `sample` or to another search.

    Attributes:
        params: Each parameter on its natural scale, whichever density was maximised.
        derived: The derived quantities at ``params``. They are not their own modes.
        scale: The density that was maximised, as given to `find_map`.
        status: ``"converged"`` at a strict local maximum; ``"boundary"`` if the density is
            highest at an edge of the support; ``"unbounded"`` if it has no highest value;
            otherwise ``"not_converged"``.
        message: Why, and what to try.
        log_density: On the chosen scale.
        u: The flat unconstrained vector.
        iterations: Of the optimiser, from the start that ended here.
        starts: How many of the starts ended here.
        others: The other distinct end points, the highest first.
    """

    params: dict[str, np.ndarray]
    derived: dict[str, np.ndarray]
    scale: Scale
    status: Status
    message: str
    log_density: float
    u: np.ndarray
    iterations: int
    starts: int
    others: tuple[Mode, ...] = ()

    @property
    def optima(self) -> tuple[Mode, ...]:
        """Every distinct end point, this one first."""
        return (self, *self.others)

    def __repr__(self) -> str:
        lines = [
            f"Mode on the {self.scale} scale: {self.status}, log density {self.log_density:.8g}.",
            self.message,
            *(f"  {name} = {show(value)}" for name, value in self.params.items()),
        ]
        if self.others:
            ends = "; ".join(f"{each.status} at {each.log_density:.8g}" for each in self.others)
            lines.append(f"Other starts ended elsewhere (see .others): {ends}.")
        return "\n".join(lines)


def find_map(
    model: Model,
    *,
    scale: Scale,
    init: Init = None,
    starts: int | None = None,
    seed: Seed = 0,
    max_iterations: int = MAX_ITERATIONS,
    optimizer: Any = None,
) -> Mode:
    """The highest point that several starts reach. Any status but "converged" is also a warning.

    If one start finds the density unbounded and another a local mode, the result is that mode,
    with a warning.

    Args:
        scale: A mode moves under a change of variables, so there is no default.
            ``"constrained"`` maximises the density of the parameters as declared: the usual MAP
            or penalised likelihood estimate. ``"unconstrained"`` includes the Jacobians, and is
            the centre of `laplace`.
        init: Natural-scale starts for some or all parameters: a dict, a `Mode`, or a list of them.
        starts: By default 4, or one for each entry of ``init``. They run in parallel.
        seed: An int or a JAX key, for the random starts.
        max_iterations: For each start.
        optimizer: Any Optax optimiser, in place of L-BFGS in whitened coordinates. It moves ``u``
            itself. Build it once to compile it once.
    """
    if scale not in ("constrained", "unconstrained"):
        raise ValueError(
            f'scale is {scale!r}, but must be "constrained" (the density as declared) or '
            '"unconstrained" (with the Jacobians).'
        )
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must be one such as optax.adam(0.01), not {optimizer!r}.")
    limit = as_count(max_iterations, "max_iterations")
    with working_precision(), np.errstate(all="ignore"):
        objective = objective_of(model, jacobian=scale == "unconstrained")
        optima = search(objective, starting_points(objective, init, starts, seed), limit, optimizer)
        modes = [as_mode(objective, optimum) for optimum in optima]
    # A singularity has no best point to offer, so a true local mode is preferred to one.
    is_local = [mode.status for mode in modes[:2]] == ["unbounded", "converged"]
    mode = modes.pop(1 if is_local else 0)
    mode = dataclasses.replace(mode, others=tuple(modes))
    if is_local:
        mode = dataclasses.replace(mode, message=f"The mode is only local. {modes[0].message}")
    if is_local or mode.status != "converged":
        text = f"find_map ended with status {mode.status!r}. {mode.message}"
        warnings.warn(text, ConvergenceWarning, stacklevel=2)
    return mode


def as_mode(objective: Objective, optimum: Optimum) -> Mode:
    point = optimum.descent.point
    description = objective.describe(point.u)
    return Mode(
        params={name: value[()] for name, value in objective.named(description).items()},
        derived={name: value[()] for name, value in description.derived.items()},
        scale="unconstrained" if objective.jacobian else "constrained",
        status=optimum.verdict.status,
        message=optimum.verdict.message,
        log_density=float(-point.cost if objective.jacobian else description.log_density),
        u=np.array(point.u),
        iterations=int(optimum.descent.iterations),
        starts=optimum.starts,
    )
