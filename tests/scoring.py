"""One rule for judging draws, whichever sampler made them. Draws are (chain, draw, ...)."""

from collections.abc import Sequence
from typing import NamedTuple

import arviz_stats.base
import numpy as np

_ARVIZ = arviz_stats.base.array_stats
_AXES = {"chain_axis": 0, "draw_axis": 1}
MOST_STANDARD_ERRORS = 4.5
MOST_R_HAT = 1.05
TAIL = 0.02


class Moments(NamedTuple):
    mean: np.ndarray
    sd: np.ndarray
    mean_error: np.ndarray = 0.0
    sd_error: np.ndarray = 0.0


def moments(draws: np.ndarray) -> Moments:
    mean, sd = draws.mean(axis=(0, 1)), draws.std(axis=(0, 1), ddof=1)
    # ArviZ's own rule for an sd since 1.0. The earlier one is too small for antithetic draws.
    of_mean, of_variance = (
        _ARVIZ.mcse(x, method="mean", **_AXES) for x in (draws, (draws - mean) ** 2)
    )
    return Moments(mean, sd, of_mean, of_variance / (2 * sd))


def error(draws: np.ndarray, reference: Moments) -> float:
    """The worst miss of a mean or an sd, in standard errors of the difference."""
    found = moments(draws)
    of_mean = abs(found.mean - reference.mean) / np.hypot(found.mean_error, reference.mean_error)
    of_sd = abs(found.sd - reference.sd) / np.hypot(found.sd_error, reference.sd_error)
    return float(np.max([of_mean, of_sd]))


def error_against_draws(draws: dict, reference: dict) -> float:
    """The worst `error` over the reference's names; on the log scale if a tail is heavy."""

    def compare(ours: np.ndarray, theirs: np.ndarray) -> float:
        standard = (theirs - theirs.mean(axis=(0, 1))) / theirs.std(axis=(0, 1))
        if (theirs > 0).all() and np.mean(standard**4, axis=(0, 1)).max() > 6:
            ours, theirs = np.log(ours), np.log(theirs)
        return error(ours, moments(theirs))

    return max(compare(draws[name], theirs) for name, theirs in reference.items())


def least_ess(draws: dict) -> float:
    """The smallest bulk or tail ESS."""
    return min(
        float(np.min(_ARVIZ.ess(x, **options, **_AXES)))
        for x in draws.values()
        for options in ({"method": "bulk"}, {"method": "tail", "prob": (0.05, 0.95)})
    )


def worst_r_hat(draws: dict) -> float:
    return max(float(np.max(_ARVIZ.rhat(x, **_AXES))) for x in draws.values())


class Tails(NamedTuple):
    """The shares of draws below the exact 2% point and above the exact 98% point."""

    shares: np.ndarray
    errors: np.ndarray  # Standard errors between runs; zero for a single run.

    @property
    def right(self) -> bool:
        """Whether both shares are right to a fifth, or to three standard errors."""
        return bool(np.all(abs(self.shares - TAIL) <= np.maximum(TAIL / 5, 3 * self.errors)))


def tails(runs: Sequence[np.ndarray], quantiles: Sequence[float]) -> Tails:
    """Pool one scalar's draws from several seeds. Means hide a missing neck, and this does not."""
    low, high = quantiles
    shares = np.array([[np.mean(draws < low), np.mean(draws > high)] for draws in runs])
    errors = shares.std(axis=0, ddof=1) / np.sqrt(len(runs)) if len(runs) > 1 else np.zeros(2)
    return Tails(shares.mean(axis=0), errors)
