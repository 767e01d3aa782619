"""A model beside its references, and how many patients it borrows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import pullback as pb
from pullback.borrowing import drawing
from pullback.borrowing.decisions import Success, is_ratio
from pullback.borrowing.models import no_borrowing, plan_of, with_references
from pullback.borrowing.plan import rows_of
from pullback.borrowing.posteriors import Analyst, Method, Posteriors
from pullback.borrowing.table import ERROR, Table, stacked

# A variance needs more draws than a mean does, and these tables need few fits.
DRAWS = {"draws": 5000}


class Borrowed(NamedTuple):
    value: float
    mcse: float
    unit: str  # "patients", or "exposure" for a PoissonArm with no n.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Table):
    """A row for each analysis. From `compare`."""

    outcome: str
    contrast: str | None
    unit: str

    def plot(self, axes: Any = None) -> list[Any]:
        """Intervals for the control arm and any contrast, and the patients borrowed."""
        borrowed = f"{self.unit}_borrowed"
        shown = {f"Control {self.outcome}": [self[f"control{k}"] for k in ("", "_lower", "_upper")]}
        if self.contrast:
            shown[words(self.contrast)] = [self[k] for k in (self.contrast, "lower", "upper")]
        band = drawing.two_errors(self[borrowed], self[borrowed + ERROR])
        shown[words(borrowed)] = [self[borrowed], *band]
        axes, rows = drawing.panels(axes, len(shown), height=2.2), np.arange(len(self["analysis"]))
        for ax, (title, (middle, lower, upper)) in zip(axes, shown.items(), strict=True):
            colours = [drawing.STYLES[name]["color"] for name in self["analysis"]]
            ax.hlines(rows, lower, upper, colors=colours, linewidth=2)
            ax.scatter(middle, rows, c=colours, zorder=3)
            drawing.mark_flagged(ax, middle, rows, self["problems"] != "none")
            ax.set_yticks(rows, self["analysis"] if ax is axes[0] else [""] * len(rows))
            ax.set(xlabel=title, ylim=(len(rows) - 0.5, -0.5))
        if self.contrast:
            axes[1].axvline(float(is_ratio(self.contrast)), **drawing.GUIDE)
        if (self["problems"] != "none").any():
            axes[-1].legend()
        return axes


def compare(
    model: pb.Model,
    success: Success | None = None,
    *,
    level: float = 0.95,
    method: Method = "auto",
    **options: Any,
) -> Comparison:
    """The posterior of a model from `commensurate`, beside no borrowing and pooling.

    Args:
        success: Chooses the contrast, and adds the posterior probability that the rule tests.
        level: Of the equal-tailed intervals.
        method: ``"auto"`` is ``"quadrature"`` where that is exact, and otherwise ``"sample"``.
        options: ``seed`` (0 by default), ``chains``, ``draws``, ``warmup`` and ``progress``.
    """
    analyst = Analyst(model, success, level, method, DRAWS | options)
    found = {name: analyst.summarise(each) for name, each in with_references(model).items()}
    blocks = [
        {"analysis": name}
        | own.control_columns()
        | (own.contrast_columns(analyst.contrast) if analyst.contrast else {})
        | (own.with_error("probability") if success else {})
        | borrowed_columns(model, own, found["no borrowing"])
        | {"problems": own.problem_kinds()}
        for name, own in found.items()
    ]
    notes = [f"Posterior means and {100 * level:g}% intervals.", definition(model)]
    notes += [f"probability is P({success.event})."] if success else []
    return Comparison(
        stacked(blocks),
        notes + analyst.notes(),
        outcome=plan_of(model).endpoint.outcome,
        contrast=analyst.contrast,
        unit=control_size(model)[0],
    )


def patients_borrowed(model: pb.Model, *, method: Method = "auto", **options: Any) -> Borrowed:
    """``n_c (V_none / V - 1)``: the extra control patients that would narrow ``theta_c`` as much.

    ``V`` is the posterior variance of the control's mean, ``arcsin(sqrt(risk))`` or ``sqrt(rate)``,
    and ``V_none`` that under `no_borrowing`. On those scales a variance is inverse to the number of
    patients, whatever their outcomes. It is negative where conflict makes the posterior wider. The
    options are those of `compare`.
    """
    analyst = Analyst(model, None, 0.95, method, DRAWS | options)
    own, reference = analyst.summarise(model), analyst.summarise(no_borrowing(model))
    value, error = borrowed_columns(model, own, reference).values()
    analyst.notes()
    return Borrowed(float(value[0]), float(error[0]), control_size(model)[0])


def borrowed_columns(model: pb.Model, own: Posteriors, none: Posteriors) -> dict[str, np.ndarray]:
    unit, size = control_size(model)
    ratio = none["variance"] / own["variance"]
    relative = np.hypot(*(each["variance" + ERROR] / each["variance"] for each in (own, none)))
    error = size * ratio * relative * (own is not none)
    return {f"{unit}_borrowed": size * (ratio - 1), f"{unit}_borrowed{ERROR}": error}


def control_size(model: pb.Model) -> tuple[str, float]:
    rows = rows_of(model.data, "c")
    unit, name = ("patients", "n") if "n" in rows else ("exposure", "exposure")
    return unit, float(np.sum(rows[name]))


def definition(model: pb.Model) -> str:
    (unit, size), scale = control_size(model), plan_of(model).endpoint.stable_scale
    return (
        f"{unit}_borrowed is {size:g} (V_none / V - 1), for the posterior variance V of the "
        f"control's {scale}."
    )


def words(name: str) -> str:
    return name.replace("_", " ").capitalize()
