"""Building a model from a plan and its data, and the references that go with it."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

import pullback as pb
from pullback.borrowing.overlay import Overlay, tau_coordinates
from pullback.borrowing.plan import Plan, Values, rows_of
from pullback.borrowing.priors import read_precision

_OF_THE_PRECISION = ("tau", "weights", "tau_coordinates")


class TrialModel(pb.Model):
    """A `pullback.Model` that remembers its plan, from which its references are built."""

    plan: Plan = dataclasses.field(kw_only=True)
    __repr__ = pb.Model.__repr__

    def __init__(self, plan: Plan, data: Values) -> None:
        if plan.link == "mixture" and plan.sums_out:
            form = Overlay(plan)
            super().__init__(form.params(), form.log_density, derived=form.derived, data=data)
        else:
            super().__init__(plan.params(), observed=plan.observed, derived=plan.derived, data=data)
        vars(self)["plan"] = plan


def build(plan: Plan, data: Values) -> TrialModel:
    """Models with equal plans share their compiled programs."""
    if plan.link == "mixture":
        data = {**data, **tau_coordinates(plan, drift_information(plan, data))}
    known = _models_like(plan.fingerprint(), tuple(sorted(data)))
    if not known:
        known.append(TrialModel(plan, data))
    return known[0].with_data(data)  # type: ignore[return-value]


@functools.lru_cache(maxsize=16)
def _models_like(fingerprint: tuple[Any, ...], entries: tuple[str, ...]) -> list[TrialModel]:
    return []


def plan_of(model: Any) -> Plan:
    if not isinstance(model, TrialModel):
        raise TypeError(f"model must come from borrowing.commensurate, but is {model!r}.")
    return model.plan


def drift_information(plan: Plan, data: Values) -> np.ndarray:
    """1 over the variance of the observed drift, for each element of theta."""
    h, c = (plan.endpoint.crude(rows_of(data, arm)).information for arm in "hc")
    return np.atleast_1d(np.divide(h * c, h + c, out=np.zeros(plan.shape), where=h + c > 0))


def with_precision(model: pb.Model, precision: Any, **changes: Any) -> TrialModel:
    link, parts, entries = read_precision(precision)
    plan = dataclasses.replace(plan_of(model), link=link, parts=parts, **changes)
    data = {name: x for name, x in model.data.items() if name not in _OF_THE_PRECISION}
    return build(plan, data | entries)


def no_borrowing(model: pb.Model) -> pb.Model:
    """The same trial with no historical data.

    ``theta_c`` is flat for a normal endpoint, and otherwise takes the prior of ``theta_h``.
    """
    return with_precision(model, 0, between_study_sd=0.0)


def pooled(model: pb.Model) -> pb.Model:
    """The same trial with one parameter for every control patient, historical or current."""
    return with_precision(model, math.inf, between_study_sd=0.0)


def with_references(model: pb.Model) -> dict[str, pb.Model]:
    return {"commensurate": model, "no borrowing": no_borrowing(model), "pooled": pooled(model)}
