"""True values for a design's simulations, and the trials that they give."""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import optimize

import pullback as pb
from pullback.base.precision import working_precision
from pullback.borrowing.decisions import additive
from pullback.borrowing.endpoints import Normal
from pullback.borrowing.estimates import own_estimates
from pullback.borrowing.models import plan_of
from pullback.borrowing.plan import Plan, Values, entries_of, rows_of

# Log odds and log rate ratios beyond this are within rounding of impossible.
_WIDEST_EFFECT = 30.0


class Scenario(NamedTuple):
    values: dict[str, Any]  # The true parameters.
    contrast: float  # The true contrast, on the additive scale.


def scenarios_for(
    model: pb.Model, drifts: np.ndarray, contrast: str, targets: list[float]
) -> list[Scenario]:
    """For each target value of the contrast in turn, a scenario at each drift."""
    plan, data, base = plan_of(model), model.data, own_estimates(model)

    def solve(drift: float, target: float) -> Scenario:
        truth = base | {"theta_c": base["theta_h"] + drift}

        def at(effect: float) -> dict[str, Any]:
            return truth | {"theta_t": truth["theta_c"] + effect}

        def gap(effect: float) -> float:
            return additive(contrast, float(_derived(plan, data, at(effect))[contrast])) - target

        if isinstance(plan.endpoint, Normal):
            return Scenario(at(target), target)
        if not gap(-_WIDEST_EFFECT) < 0 < gap(_WIDEST_EFFECT):
            raise ValueError(
                f"At a drift of {drift:g} the control's {plan.endpoint.outcome} is "
                f"{np.mean(plan.endpoint.clinical(truth['theta_c'])):.3g}, so no treatment gives "
                f"the {contrast} of the effect or the margin. Use smaller drifts, or another "
                "contrast."
            )
        return Scenario(at(optimize.brentq(gap, -_WIDEST_EFFECT, _WIDEST_EFFECT)), target)

    with working_precision():
        return [solve(drift, additive(contrast, x)) for x in targets for drift in drifts]


@jax.jit
def _derived(plan: Plan, data: Values, values: Values) -> dict[str, jax.Array]:
    return plan.derived(data, **values)


def simulate(
    model: pb.Model, scenario: Scenario, trials: int, follow_up: Any, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The current arms' entries of the data, with a leading axis. The history stays as it was."""
    plan, data = plan_of(model), model.data
    entries: dict[str, np.ndarray] = {}
    timeline = {"starts": data.get("starts"), "follow_up": follow_up}
    for arm in "ct":
        with working_precision():
            eta = np.asarray(plan.predictor(arm, scenario.values, data))
        rows = plan.endpoint.simulate(eta, rows_of(data, arm) | timeline, trials, rng)
        entries |= entries_of(rows, arm)
    return entries
