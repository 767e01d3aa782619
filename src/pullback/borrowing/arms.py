"""What was observed in one arm of a trial."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from pullback.borrowing import inputs
from pullback.borrowing.covariates import read_covariates
from pullback.borrowing.inputs import Rule

# An arm's entries of a model's data: numbers for a summary, or columns with a row for each patient.
type Rows = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Arm:
    """``covariates`` is a data frame, or a dict of columns, with a row for each patient."""

    covariates: Any = field(default=None, kw_only=True, repr=False)

    def rows(self, starts: np.ndarray) -> Rows:
        """``starts`` are those of the intervals of time, which only survival uses."""
        return {k: x for k, x in vars(self).items() if k != "covariates" and x is not None}

    def _check(self, *, summary: bool = True, **rules: Rule) -> None:
        owner = type(self).__name__
        values = {
            name: inputs.numbers(getattr(self, name), f"{owner}: {name}", rule)
            for name, rule in rules.items()
        }
        covariates = read_covariates(
            self.covariates, **{name: getattr(self, name) for name in rules}
        )
        lengths = {name: len(x) for name, x in values.items() if x.ndim}
        if summary and lengths and not covariates:
            raise ValueError(
                f"{owner}: {next(iter(lengths))} must be one number. For patients' own values use "
                f"{owner}.from_observations; for several studies give a list of arms."
            )
        count = _common_length(owner, lengths | {k: len(x) for k, x in covariates.items()})
        if covariates and np.any(values.get("n", 1) != 1):
            raise ValueError(f"{owner}: covariates need patients' own values: from_observations.")
        is_summary = summary and not covariates
        vars(self).update(
            {k: float(x) if is_summary else np.broadcast_to(x, count) for k, x in values.items()},
            covariates=covariates,
        )


@dataclass(frozen=True, eq=False)
class NormalArm(Arm):
    """The ``mean`` of ``n`` patients. ``sd`` is the known standard deviation of one patient's
    value, so the standard error is ``sd / sqrt(n)``."""

    mean: Any
    sd: Any
    n: Any

    def __post_init__(self) -> None:
        self._check(mean=inputs.FINITE, sd=inputs.POSITIVE, n=inputs.SIZE)

    @classmethod
    def from_observations(cls, values: Any, *, sd: float, covariates: Any = None) -> Self:
        """Each patient's value. With covariates, ``sd`` is that of the residuals."""
        covariates = read_covariates(covariates, values=values, sd=sd)
        values = inputs.column(values, "NormalArm: values")
        if covariates:
            return cls(values, sd, 1, covariates=covariates)
        return cls(values.mean(), sd, len(values))


@dataclass(frozen=True, eq=False)
class BinomialArm(Arm):
    """``events`` among ``n`` patients."""

    events: Any
    n: Any

    def __post_init__(self) -> None:
        self._check(events=inputs.COUNT, n=inputs.SIZE)
        events, n = np.atleast_1d(self.events, self.n)
        if (excess := events > n).any():
            raise ValueError(
                f"BinomialArm: events is {events[excess][0]:g}, but n is {n[excess][0]:g}: there "
                "cannot be more events than patients. For repeated events use PoissonArm."
            )

    @classmethod
    def from_observations(cls, events: Any, *, covariates: Any = None) -> Self:
        """For each patient, 1 for an event and 0 for none."""
        covariates = read_covariates(covariates, events=events)
        events = inputs.column(events, "BinomialArm: events", inputs.INDICATOR)
        if covariates:
            return cls(events, 1, covariates=covariates)
        return cls(events.sum(), len(events))


@dataclass(frozen=True, eq=False)
class PoissonArm(Arm):
    """``events`` in a total ``exposure``, such as patient-years. Without ``n``, the number of
    patients, borrowing is counted in units of exposure."""

    events: Any
    exposure: Any
    n: Any = None

    def __post_init__(self) -> None:
        patients = {} if self.n is None else {"n": inputs.SIZE}
        self._check(summary=True, events=inputs.COUNT, exposure=inputs.POSITIVE, **patients)

    @classmethod
    def from_observations(cls, events: Any, exposure: Any, *, covariates: Any = None) -> Self:
        """Each patient's number of events and exposure."""
        covariates = read_covariates(covariates, events=events, exposure=exposure)
        events = inputs.column(events, "PoissonArm: events", inputs.COUNT)
        exposure = inputs.numbers(exposure, "PoissonArm: exposure", inputs.POSITIVE)
        if exposure.ndim:
            _common_length("PoissonArm", {"events": len(events), "exposure": len(exposure)})
        if covariates:
            return cls(events, exposure, 1, covariates=covariates)
        return cls(events.sum(), np.broadcast_to(exposure, events.shape).sum(), len(events))


@dataclass(frozen=True, eq=False)
class SurvivalArm(Arm):
    """Each patient's ``time``, with ``event`` 1 if it ended in the event and 0 if censored."""

    time: Any
    event: Any

    def __post_init__(self) -> None:
        self._check(summary=False, time=inputs.NON_NEGATIVE, event=inputs.INDICATOR)
        if not self.time.any():
            raise ValueError("SurvivalArm: every time is 0, so no patient was followed.")

    @classmethod
    def from_observations(cls, time: Any, event: Any, *, covariates: Any = None) -> Self:
        """The same as the constructor."""
        return cls(time, event, covariates=covariates)

    def rows(self, starts: np.ndarray) -> Rows:
        table = split_by_interval(self.time, self.event, starts)
        if not self.covariates:
            return {name: x.sum(axis=0) for name, x in table.items()} | {"n": float(len(self.time))}
        return table | {"n": np.ones(len(self.time))}


def split_by_interval(time: np.ndarray, event: np.ndarray, starts: np.ndarray) -> Rows:
    """Events and time at risk in each interval, on a new last axis. Intervals include their end."""
    last = np.searchsorted(starts[1:], time)
    return {
        "events": event[..., None] * np.equal(last[..., None], np.arange(len(starts))) * 1.0,
        "exposure": np.clip(time[..., None] - starts, 0, np.diff(starts, append=np.inf)),
    }


def _common_length(owner: str, lengths: dict[str, int]) -> int:
    if len(set(lengths.values())) > 1:
        raise ValueError(f"{owner} needs one value for each patient, but has lengths {lengths}.")
    count = next(iter(lengths.values()), 1)
    if count == 0:
        raise ValueError(f"{owner} is empty, but needs at least one patient.")
    return count
