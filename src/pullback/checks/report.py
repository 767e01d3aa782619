"""What a check concludes."""

import math
import warnings
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pullback.base.arrays import show


class CheckError(AssertionError, ValueError):
    """A failed check: a failed assertion to pytest, and a bad argument to everything else."""


@dataclass(frozen=True, eq=False)
class Finding:
    """One fault, at the unconstrained point where it is worst.

    Attributes:
        check: What was being checked, such as ``"log_det"`` or ``"inverse"``.
        cause: The likely mistake, in words.
        point: The unconstrained point, if the fault has one.
        found: The value that the code under test gave.
        expected: The value that it should have given.
    """

    check: str
    cause: str
    point: np.ndarray | None = None
    found: float = math.nan
    expected: float = math.nan

    def __str__(self) -> str:
        text = f"{self.check}: {self.cause}"
        if self.point is not None:
            text += f"\n  Worst at u = {show(self.point.round(6))}"
            if not (math.isnan(self.found) and math.isnan(self.expected)):
                text += f": found {self.found:.9g}, expected {self.expected:.9g}"
            text += "."
        return text


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The result of a check. ``str(report)`` explains it.

    Attributes:
        subject: What was checked.
        verdict: ``"inconclusive"`` if no fault was found but too little could be tested.
        findings: The faults, the most basic first.
        notes: What was tested, and what could not be.
    """

    subject: str
    verdict: Literal["pass", "fail", "inconclusive"]
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        lines = [f"Check of {self.subject}: {self.verdict}.", *map(str, self.findings), *self.notes]
        return "\n".join(lines)

    def __bool__(self) -> bool:
        """Whether the check passed, so that ``assert report`` cannot pass by accident."""
        return self.verdict == "pass"

    def raise_if_failed(self) -> None:
        """Raise `CheckError` if the check failed, and warn if it was inconclusive."""
        __tracebackhide__ = True
        if self.verdict == "fail":
            raise CheckError(str(self))
        if self.verdict == "inconclusive":
            warnings.warn(str(self), stacklevel=2)
