"""The rule by which a trial succeeds, and the scale on which its contrast is estimated."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from pullback.borrowing import inputs
from pullback.borrowing.plan import Plan


@dataclass(frozen=True)
class Success:
    """A trial succeeds if its contrast is ``above`` or ``below`` a margin with a posterior
    probability over ``probability``: ``Success("hazard_ratio", below=1)``."""

    contrast: str
    _: KW_ONLY
    above: float | None = None
    below: float | None = None
    probability: float = 0.975

    def __post_init__(self) -> None:
        if (self.above is None) == (self.below is None):
            raise TypeError("Success needs exactly one of above= and below=, such as above=0.")
        rule = inputs.POSITIVE if is_ratio(self.contrast) else inputs.FINITE
        inputs.number(self.margin, f"Success: the margin of {self.contrast}", rule)
        inputs.number(self.probability, "Success: probability", inputs.PROBABILITY)

    def __str__(self) -> str:
        return f"P({self.event}) > {self.probability:g}"

    @property
    def margin(self) -> Any:
        return self.below if self.above is None else self.above

    @property
    def sign(self) -> int:
        return -1 if self.above is None else 1

    @property
    def event(self) -> str:
        return f"{self.contrast} {'>' if self.sign > 0 else '<'} {self.margin:g}"

    @property
    def critical_share(self) -> float:
        """A trial succeeds when this quantile of its contrast is beyond the margin."""
        return 1 - self.probability if self.sign > 0 else self.probability


def require_answerable(success: Any, plan: Plan) -> None:
    if not isinstance(success, Success):
        raise TypeError("success must be a rule such as borrowing.Success('difference', above=0).")
    if plan.treatment_prior is None:
        raise ValueError("Success compares two arms, but the model has no treatment arm.")
    contrasts = plan.endpoint.contrasts
    if "odds_ratio" in contrasts and plan.coefficient_priors:
        contrasts += ("conditional_odds_ratio",)
    if success.contrast not in contrasts:
        raise ValueError(f"Success names {success.contrast!r}, but the contrasts are {contrasts}.")


def is_ratio(contrast: str) -> bool:
    return str(contrast).endswith("ratio")


def additive(contrast: str, values: Any) -> Any:
    """Ratios are averaged as logs, since their own mean may not exist."""
    with np.errstate(divide="ignore"):
        return np.log(values) if is_ratio(contrast) else values


def natural(contrast: str, values: Any) -> Any:
    """The inverse of `additive`."""
    return np.exp(values) if is_ratio(contrast) else values
