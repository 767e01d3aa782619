"""How much borrowing a trial's conclusion depends on."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import optimize

import pullback as pb
from pullback.borrowing import comparison, drawing, inputs
from pullback.borrowing.decisions import Success, additive, require_answerable
from pullback.borrowing.models import drift_information, no_borrowing, plan_of, with_precision
from pullback.borrowing.posteriors import Analyst, Method
from pullback.borrowing.table import ERROR, Table

_RELATIVE_PRECISIONS = np.geomspace(1e-3, 1e3, 25)
_SPIKE_WEIGHTS = np.linspace(0, 1, 21)


class Crossing(NamedTuple):
    """Where the conclusion changes. Monte Carlo error could put it anywhere between the limits."""

    value: float
    lower: float
    upper: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TippingPoint(Table):
    """A row for each strength of borrowing. From `tipping_point`."""

    over: str
    success: Success
    crossings: tuple[Crossing, ...]

    @property
    def value(self) -> float | None:
        """The least borrowing that changes the conclusion, or None if none in the grid does."""
        return self.crossings[0].value if self.crossings else None

    def plot(self, axes: Any = None) -> list[Any]:
        """The contrast, and the probability that the rule tests, against borrowing."""
        axes, x, rule = drawing.panels(axes, 2), self[self.over], self.success
        drawing.curve(axes[0], x, self[rule.contrast], (self["lower"], self["upper"]))
        band = drawing.two_errors(self["probability"], self["probability" + ERROR]).clip(0, 1)
        drawing.curve(axes[1], x, self["probability"], band)
        axes[1].lines[-1].set_label(None)
        drawing.mark_flagged(axes[1], x, self["probability"], self["problems"] != "none")
        titles = {
            comparison.words(rule.contrast): rule.margin,
            f"P({rule.event})": rule.probability,
        }
        for ax, (title, guide) in zip(axes, titles.items(), strict=True):
            ax.axhline(guide, label="threshold", **drawing.GUIDE)
            for value, _, _ in self.crossings:
                ax.axvline(value, color="#d55e00", label=f"tipping point {value:.3g}")
            ax.set(xlabel="Prior weight of the spike", ylabel=title)
            if self.over == "precision":
                ax.set(xlabel="Fixed precision of the link", xscale="log")
        axes[1].legend()
        return axes


def tipping_point(
    model: pb.Model,
    success: Success,
    *,
    over: Literal["precision", "spike_weight"] = "precision",
    values: Any = None,
    level: float = 0.95,
    method: Method = "auto",
    **options: Any,
) -> TippingPoint:
    """Refit from no borrowing to full borrowing, and find where the conclusion changes.

    Args:
        over: ``"precision"`` fixes tau at each value, in place of its prior. ``"spike_weight"``
            varies the prior weight of a spike and slab.
        values: The grid. By default it covers the whole range.
        options: These, ``level`` and ``method`` are as for `compare`.
    """
    require_answerable(success, plan_of(model))
    analyst = Analyst(model, success, level, method, comparison.DRAWS | options)
    family, grid, entries = _family(model, over, values)
    found = analyst.summarise(family, entries(grid))
    margin = additive(success.contrast, success.margin)
    gaps = success.sign * (found["critical"] - margin)
    crossings = clear_crossings(grid, gaps, found["critical" + ERROR], over == "precision")
    if analyst.is_exact(family):

        def gap(x: float) -> float:
            return analyst.summarise(family, entries(np.array([x])))["critical"][0] - margin

        roots = [optimize.brentq(gap, *each[1:], xtol=1e-10 * each.upper) for each in crossings]
        crossings = [Crossing(root, root, root) for root in roots]
    columns = (
        {over: grid}
        | found.contrast_columns(success.contrast)
        | found.with_error("probability")
        | {"success": gaps > 0}
        | comparison.borrowed_columns(model, found, analyst.summarise(no_borrowing(model)))
        | {"problems": found.problem_kinds()}
    )
    is_close = bool((abs(gaps) < 2 * found["critical" + ERROR]).any())
    notes = [f"Success is {success}. {_verdict(crossings, over, is_close)}"]
    notes += [comparison.definition(model), *analyst.notes()]
    return TippingPoint(columns, notes, over=over, success=success, crossings=tuple(crossings))


def _family(
    model: pb.Model, over: str, values: Any
) -> tuple[pb.Model, np.ndarray, Callable[[np.ndarray], dict[str, np.ndarray]]]:
    """A model, a grid, and the entries of its data at values on that grid."""
    plan = plan_of(model)
    if over == "precision":
        if values is None:
            values = _RELATIVE_PRECISIONS * drift_information(plan, model.data).mean()
        grid = np.unique(inputs.column(values, "values", inputs.POSITIVE))
        return with_precision(model, 1.0), grid, lambda tau: {"tau": tau}
    if over != "spike_weight":
        raise ValueError(f"over is {over!r}, but must be 'precision' or 'spike_weight'.")
    if len(plan.parts) != 2:
        raise ValueError("over='spike_weight' needs a precision that is a spike and a slab.")
    values = _SPIKE_WEIGHTS if values is None else values
    grid = np.unique(inputs.column(values, "values", inputs.PROPORTION))
    return model, grid, lambda weight: {"weights": np.column_stack([weight, 1 - weight])}


def clear_crossings(
    grid: np.ndarray, gaps: np.ndarray, errors: np.ndarray, is_log: bool
) -> list[Crossing]:
    """One between each pair of rows that disagree by more than Monte Carlo error could."""
    x, found = np.log(grid) if is_log else grid, []
    for low, high in itertools.pairwise(np.flatnonzero(abs(gaps) > 2 * errors)):
        if gaps[low] * gaps[high] < 0:
            # Noise may cross several times in between. Take the middle of those.
            i = low + np.flatnonzero(np.diff(gaps[low : high + 1] > 0))
            middle = np.median(x[i] + (x[i + 1] - x[i]) * gaps[i] / (gaps[i] - gaps[i + 1]))
            value = np.exp(middle) if is_log else middle
            found.append(Crossing(float(value), float(grid[low]), float(grid[high])))
    return found


def _verdict(crossings: list[Crossing], over: str, is_close: bool) -> str:
    if crossings:
        places = (
            f"{value:.4g}" + f" (between {lower:.3g} and {upper:.3g})" * (lower < upper)
            for value, lower, upper in crossings
        )
        return f"The conclusion changes at a {over} of {', and at '.join(places)}."
    if is_close:
        return "Some rows are within Monte Carlo error of the threshold: pass more draws to tell."
    return "The conclusion is the same over the whole grid."
