"""Where the arms lie on their own data, from which drift is measured."""

from typing import Any

import pullback as pb
from pullback.borrowing.models import drift_information, plan_of, with_precision
from pullback.borrowing.plan import rows_of

_LOOSE = 1e-4  # A link with this share of the data's information moves neither arm.


def own_estimates(model: pb.Model) -> dict[str, Any]:
    """``theta_h``, ``theta_c`` and any coefficients, with no borrowing between the two."""
    plan = plan_of(model)
    if not plan.coefficient_priors:
        crude = {arm: plan.endpoint.crude(rows_of(model.data, arm)) for arm in "hc"}
        return {f"theta_{arm}": each.estimate for arm, each in crude.items()}
    tau = _LOOSE * drift_information(plan, model.data).mean()
    mode = pb.find_map(with_precision(model, tau, between_study_sd=0.0), scale="constrained")
    return {name: mode.params[name] for name in ("theta_h", "theta_c", *plan.coefficient_priors)}
