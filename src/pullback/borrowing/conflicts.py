"""What the posterior would be, had the current control landed elsewhere."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import pullback as pb
from pullback.borrowing import comparison, drawing, inputs
from pullback.borrowing.estimates import own_estimates
from pullback.borrowing.models import plan_of, with_references
from pullback.borrowing.plan import entries_of, rows_of
from pullback.borrowing.posteriors import Analyst, Method, interval_weights
from pullback.borrowing.table import ERROR, Table, stacked

_STANDARD_ERRORS = np.linspace(-6, 6, 25)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Conflict(Table):
    """A row for each analysis and drift. From `conflict`."""

    outcome: str
    scale: str
    unit: str
    observed: float  # The drift of the data as they are.

    def plot(self, axes: Any = None) -> list[Any]:
        """The control's posterior, and the patients borrowed, against drift."""
        axes, borrowed = drawing.panels(axes, 2), f"{self.unit}_borrowed"
        drift, flagged = self["drift"], self["problems"] != "none"
        for name, style in drawing.STYLES.items():
            own = self["analysis"] == name
            if name != "commensurate":
                axes[0].plot(drift[own], self["control"][own], label=name, **style)
                continue
            interval = self["control_lower"][own], self["control_upper"][own]
            drawing.curve(axes[0], drift[own], self["control"][own], interval)
            band = drawing.two_errors(self[borrowed][own], self[borrowed + ERROR][own])
            drawing.curve(axes[1], drift[own], self[borrowed][own], band)
        drawing.mark_flagged(axes[0], drift, self["control"], flagged)
        axes[1].axhline(0, color="black", linewidth=0.7)
        titles = f"Control {self.outcome}", comparison.words(borrowed)
        for ax, title in zip(axes, titles, strict=True):
            ax.axvline(self.observed, label="observed", **drawing.GUIDE)
            ax.set(xlabel=f"Current minus historical {self.scale}", ylabel=title)
        axes[0].legend()
        return axes


def conflict(
    model: pb.Model,
    drifts: Any = None,
    *,
    level: float = 0.95,
    method: Method = "auto",
    **options: Any,
) -> Conflict:
    """Refit with the current control moved to each distance from the historical data.

    Args:
        drifts: The current control's own estimate minus the historical one, on the link scale. By
            default up to 6 standard errors either way. A count moves to the nearest whole number.
        options: These, ``level`` and ``method`` are as for `compare`.
    """
    analyst = Analyst(model, None, level, method, comparison.DRAWS | options)
    plan = plan_of(model)
    observed, drifts, varying = moved_controls(model, drifts)
    found = {name: analyst.summarise(x, varying) for name, x in with_references(model).items()}
    blocks = []
    for name, own in found.items():
        block = {"analysis": name, "drift": drifts} | (varying if plan.is_summary else {})
        block |= own.control_columns()
        block |= comparison.borrowed_columns(model, own, found["no borrowing"])
        if plan.link == "mixture":
            spike = found["commensurate"].with_error("spike", "spike_probability")
            block |= spike if name == "commensurate" else dict.fromkeys(spike, np.nan)
        blocks.append(block | {"problems": own.problem_kinds()})
    notes = [
        f"Posterior means and {100 * level:g}% intervals. The observed drift is {observed:.3g}.",
        comparison.definition(model),
    ]
    return Conflict(
        stacked(blocks),
        notes + analyst.notes(),
        outcome=plan.endpoint.outcome,
        scale=plan.endpoint.scale,
        unit=comparison.control_size(model)[0],
        observed=observed,
    )


def moved_controls(model: pb.Model, drifts: Any) -> tuple[float, np.ndarray, dict[str, Any]]:
    """The observed drift, the nearest drifts that data can have, and those data."""
    plan, control = plan_of(model), rows_of(model.data, "c")
    endpoint, weights = plan.endpoint, interval_weights(plan, model.data)
    estimates = own_estimates(model)
    observed = float(weights @ np.atleast_1d(estimates["theta_c"] - estimates["theta_h"]))
    if drifts is None:
        information = [np.sum(endpoint.crude(rows_of(model.data, k)).information) for k in "hc"]
        drifts = _STANDARD_ERRORS * np.sqrt(np.sum(np.reciprocal(information)))
    drifts = np.unique(inputs.column(drifts, "drifts"))
    varying = {"shift": drifts - observed}
    if plan.is_summary:
        name = endpoint.response
        outcomes = np.unique(endpoint.expected(estimates["theta_h"] + drifts, control)[name])
        reached = [endpoint.crude(control | {name: x}).estimate for x in outcomes]
        drifts, varying = (
            np.array(reached) - estimates["theta_h"],
            entries_of({name: outcomes}, "c"),
        )
    return observed, drifts, varying
