"""How often trials succeed and cover the truth, and their bias: by simulation, or exactly."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import interpolate, special

import pullback as pb
from pullback.borrowing.decisions import Success, additive
from pullback.borrowing.normal import normal_trial
from pullback.borrowing.posteriors import Analyst, Posteriors
from pullback.borrowing.scenarios import Scenario
from pullback.borrowing.table import ERROR

_REACH = 8  # In standard errors of the control's mean.
_KNOTS_PER_SE, _NODES_PER_SD, _MOST_NODES = 8, 6, 200_001


class Rates(NamedTuple):
    """In one scenario. Each is a value and its Monte Carlo standard error."""

    success: tuple[float, float]
    bias: tuple[float, float]
    coverage: tuple[float, float]
    flagged: int  # Trials whose fit failed its diagnostics.


def simulated_rates(
    analyst: Analyst,
    model: pb.Model,
    success: Success,
    scenarios: Sequence[Scenario],
    trials: Sequence[Mapping[str, np.ndarray]],
) -> list[Rates]:
    """Counts repeat, within scenarios and between them, so each distinct trial is fitted once."""
    every = {name: np.concatenate([own[name] for own in trials]) for name in trials[0]}
    flat = np.hstack([x.reshape(len(x), -1) for x in every.values()])
    _, first, which = np.unique(flat, axis=0, return_index=True, return_inverse=True)
    found = analyst.summarise_trials(model, {name: x[first] for name, x in every.items()})
    return [
        _tally(found, np.bincount(own, minlength=len(first)), success, scenario.contrast)
        for scenario, own in zip(scenarios, which.reshape(len(scenarios), -1), strict=True)
    ]


def _tally(found: Posteriors, counts: np.ndarray, success: Success, truth: float) -> Rates:
    used = counts > 0

    def above(name: str, value: float, sign: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Whether a quantile exceeds a value, and that answer's variance over refits."""
        gap = sign * (found[name][used] - value)
        with np.errstate(divide="ignore", invalid="ignore"):
            chance = special.ndtr(gap / found[name + ERROR][used])
        # A fit with no result at all neither succeeds nor covers.
        return gap > 0, np.where(np.isnan(chance), 0, chance * (1 - chance))

    wins = above("critical", additive(success.contrast, success.margin), success.sign)
    low, high = above("contrast_lower", truth, -1), above("contrast_upper", truth)
    errors = found["contrast"][used] - truth
    sharing = counts[used], [source[used] for source in found.sources]
    return Rates(
        average(*wins, *sharing),
        average(errors, found["contrast" + ERROR][used] ** 2, *sharing),
        average(low[0] & high[0], low[1] + high[1], *sharing),
        int(counts @ found.flagged),
    )


def average(
    values: np.ndarray, noise: np.ndarray, counts: np.ndarray, sources: Sequence[np.ndarray]
) -> tuple[float, float]:
    """The mean over trials and its standard error, where ``counts`` trials share each value.

    ``noise`` is each value's variance over refits. The spread between trials already holds it
    once. Trials that share a fit among their ``sources`` add a covariance, which is taken to be as
    large as it can be.
    """
    total = counts.sum()
    mean = counts @ values / total
    if values.dtype == bool:  # Half a count keeps an event that was never seen from looking exact.
        share = (mean * total + 0.5) / (total + 1)
        spread = share * (1 - share)
    else:
        spread = counts @ (values - mean) ** 2 / (total - 1)
    sds = counts * np.sqrt(noise)
    between = sum(np.sum(np.bincount(source, sds) ** 2) - sds @ sds for source in sources)
    shared = between + (counts * (counts - 1.0)) @ noise
    return float(mean), math.sqrt(spread / total + shared / total**2)


def exact_rates(
    analyst: Analyst, model: pb.Model, success: Success, scenarios: Sequence[Scenario]
) -> list[Rates]:
    """The treatment's posterior mean only shifts the contrast's posterior, and is itself normal.

    So each rate is a normal probability given the control's mean, which is integrated out.
    """
    trial: Any = normal_trial(model)
    se = math.sqrt(trial.control.variance)
    centres = np.array([scenario.values["theta_c"] for scenario in scenarios])
    span = np.arange(-(_REACH + 1) * _KNOTS_PER_SE, (_REACH + 1) * _KNOTS_PER_SE + 1)
    knots = np.unique(np.round(centres[:, None] * _KNOTS_PER_SE / se) + span) * se / _KNOTS_PER_SE
    found = analyst.summarise(model, {"mean_c": knots})
    names = ("critical", "contrast", "contrast_lower", "contrast_upper")
    offsets = interpolate.CubicSpline(knots, [found[k] - trial.treatment.mean for k in names], 1)

    variance_t = model.data["sd_t"] ** 2 / model.data["n_t"]
    sd = trial.treatment.variance / math.sqrt(variance_t)  # Of the posterior mean, over trials.
    count = min(math.ceil(2 * _REACH * _NODES_PER_SD * max(1, se / sd)), _MOST_NODES)
    z = np.linspace(-_REACH, _REACH, count)
    weights = special.softmax(-(z**2) / 2)

    def rates(scenario: Scenario) -> Rates:
        expected: Any = normal_trial(model, {"mean_t": scenario.values["theta_t"]}).treatment
        critical, mean, lower, upper = expected.mean + offsets(scenario.values["theta_c"] + se * z)
        truth = scenario.contrast
        wins = special.ndtr(success.sign * (critical - success.margin) / sd)
        covers = special.ndtr((truth - lower) / sd) - special.ndtr((truth - upper) / sd)
        return Rates((weights @ wins, 0), (weights @ mean - truth, 0), (weights @ covers, 0), 0)

    return [rates(scenario) for scenario in scenarios]
