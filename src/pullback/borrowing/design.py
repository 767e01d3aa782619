"""A design's long-run behaviour, over the ways that the current control could differ."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import pullback as pb
from pullback.borrowing import drawing, inputs
from pullback.borrowing.decisions import Success, is_ratio, require_answerable
from pullback.borrowing.models import plan_of, with_references
from pullback.borrowing.posteriors import Analyst, Method, interval_weights
from pullback.borrowing.rates import Rates, exact_rates, simulated_rates
from pullback.borrowing.scenarios import Scenario, scenarios_for, simulate
from pullback.borrowing.table import ERROR, Table, stacked

_TITLES = {"type_i_error": "Type I error", "power": "Power", "bias": "Bias", "coverage": "Coverage"}
# Simulated values that may be held at once.
_MOST_VALUES = 10**8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OperatingCharacteristics(Table):
    """A row for each analysis and drift. From `operating_characteristics`."""

    scale: str
    success: Success
    level: float

    def plot(self, axes: Any = None) -> list[Any]:
        """Each characteristic against drift, in a band of two Monte Carlo standard errors."""
        shown = [name for name in _TITLES if name in self.columns]
        guides = {"type_i_error": 1 - self.success.probability, "bias": 0, "coverage": self.level}
        axes, drift = drawing.panels(axes, len(shown)), self["drift"]
        for ax, name in zip(axes, shown, strict=True):
            for analysis in dict.fromkeys(self["analysis"]):
                own = self["analysis"] == analysis
                band = drawing.two_errors(self[name][own], self[name + ERROR][own])
                band = band if name == "bias" else np.clip(band, 0, 1)
                drawing.curve(ax, drift[own], self[name][own], band, analysis)
            drawing.mark_flagged(ax, drift, self[name], self["flagged_trials"] > 0)
            if name in guides:
                ax.axhline(guides[name], **drawing.GUIDE)
            ax.locator_params(axis="x", nbins=6)
            ax.set(xlabel=f"True drift in the {self.scale}", ylabel=_TITLES[name])
        axes[0].legend()
        return axes


def operating_characteristics(
    model: pb.Model,
    success: Success,
    drifts: Any,
    *,
    effect: float | None = None,
    trials: int = 1000,
    references: bool = True,
    follow_up: Any = None,
    level: float = 0.95,
    method: Method = "auto",
    **options: Any,
) -> OperatingCharacteristics:
    """Type I error, power, bias and coverage, given the historical data.

    The model's current arms give the sizes, sds, exposures and covariates. Their outcomes are
    replaced.

    Args:
        drifts: The true ``theta_c`` minus the historical estimate, on the link scale.
        effect: The true contrast, such as a hazard ratio of 0.7, for power, bias and coverage.
            Type I error is at the margin of ``success``; with no effect, so are bias and coverage.
        trials: Simulated at each drift, for the margin and for the effect. Quadrature needs none.
        references: Whether to analyse the same trials with no borrowing and with pooling.
        follow_up: For survival, the time at which patients are censored, or a sample of such
            times. By default, the longest time in the current arms.
        options: These, ``level`` and ``method`` are as for `compare`.
    """
    plan = plan_of(model)
    require_answerable(success, plan)
    analyst = Analyst(model, success, level, method, options)
    drifts = np.unique(inputs.column(drifts, "drifts"))
    trials = int(inputs.number(trials, "trials", inputs.SIZE))
    if trials < 2:
        raise ValueError("trials is 1, but a Monte Carlo error needs at least 2.")
    if plan.shape:
        given = model.data["follow_up"] if follow_up is None else follow_up
        follow_up = inputs.column(given, "follow_up", inputs.POSITIVE)
    elif follow_up is not None:
        raise ValueError("follow_up would have no effect here. It is for survival arms.")
    targets = [success.margin] + ([] if effect is None else [_checked_effect(effect, success)])
    scenarios = scenarios_for(model, drifts, success.contrast, targets)
    analyses = with_references(model) if references else {"commensurate": model}
    rates = _rates(analyst, analyses, success, scenarios, trials, follow_up)

    weights = interval_weights(plan, model.data)
    true_control = [weights @ np.atleast_1d(x.values["theta_c"]) for x in scenarios[: len(drifts)]]
    design = {"drift": drifts, "control": plan.endpoint.clinical(np.array(true_control))}
    blocks = [{"analysis": name} | design | _columns(x, len(drifts)) for name, x in rates.items()]
    logged = "log " * is_ratio(success.contrast) + success.contrast
    notes = [
        f"Success is {success}. Bias is of the posterior mean of the {logged}, and coverage of its "
        f"{100 * level:g}% interval, when the true {success.contrast} is {targets[-1]:g}."
    ]
    if not all(map(analyst.is_exact, analyses.values())):
        each = "" if effect is None else ", for each of type I error and power"
        notes.append(f"{trials} trials were simulated at each drift{each}.")
    return OperatingCharacteristics(
        stacked(blocks),
        notes + analyst.notes(),
        scale=plan.endpoint.scale,
        success=success,
        level=level,
    )


def _checked_effect(effect: float, success: Success) -> float:
    rule = inputs.POSITIVE if is_ratio(success.contrast) else inputs.FINITE
    effect = inputs.number(effect, "effect", rule)
    if success.sign * (effect - success.margin) <= 0:
        raise ValueError(
            f"effect is {effect:g}, but power needs a true {success.event}. Give the effect as a "
            f"{success.contrast}."
        )
    return effect


def _rates(
    analyst: Analyst,
    analyses: dict[str, pb.Model],
    success: Success,
    scenarios: list[Scenario],
    trials: int,
    follow_up: Any,
) -> dict[str, list[Rates]]:
    sampled = {name: x for name, x in analyses.items() if not analyst.is_exact(x)}
    rates = {
        name: [] if name in sampled else exact_rates(analyst, x, success, scenarios)
        for name, x in analyses.items()
    }
    if not sampled:
        return rates
    model = analyses["commensurate"]
    plan = plan_of(model)
    # Only summaries repeat. Larger data are simulated one scenario at a time.
    groups = [scenarios] if plan.is_summary else [[scenario] for scenario in scenarios]
    patients = sum(np.sum(model.data[f"n_{arm}"]) for arm in "ct") if not plan.is_summary else 2
    if (values := trials * len(groups[0]) * patients * np.prod(plan.shape)) > _MOST_VALUES:
        raise ValueError(
            f"{trials} trials would hold {values:.1g} simulated values at once; the limit is "
            f"{_MOST_VALUES:.0g}. Use fewer trials, and average over several seeds."
        )
    for group in groups:
        simulated = [simulate(model, each, trials, follow_up, analyst.rng) for each in group]
        for name, analysis in sampled.items():
            rates[name] += simulated_rates(analyst, analysis, success, group, simulated)
    return rates


def _columns(rates: list[Rates], drifts: int) -> dict[str, np.ndarray]:
    null, last = rates[:drifts], rates[-drifts:]
    pairs = {"type_i_error": [each.success for each in null]}
    if len(rates) > drifts:
        pairs["power"] = [each.success for each in last]
    pairs |= {"bias": [each.bias for each in last], "coverage": [each.coverage for each in last]}
    columns = {}
    for name, found in pairs.items():
        columns[name], columns[name + ERROR] = np.array(found, float).T
    flagged = np.reshape([each.flagged for each in rates], (-1, drifts))
    return columns | {"flagged_trials": flagged.sum(axis=0)}
