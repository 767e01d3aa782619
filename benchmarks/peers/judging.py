"""The rule of `tests.scoring`, for many parameters and for many short chains."""

import numpy as np
from scipy import stats

from benchmarks.peers import screen
from tests import scoring

# How often a right sampler may fail by chance, whatever the number of parameters.
_FALSE_ALARMS = 0.001
# A standard error is itself an estimate, good to about 7%: Student's t with this many degrees.
_DEGREES_OF_FREEDOM = 100


def _flat(x: np.ndarray) -> np.ndarray:
    return x.reshape(*x.shape[:2], -1)


def mixing(draws: dict, many_chains: bool) -> dict[str, float]:
    """The least ESS and the largest R-hat."""
    draws = {name: _flat(x) for name, x in draws.items()}
    worst = {name: x[..., screen.poorly_mixed(x)] for name, x in draws.items()}
    # Stuck or NaN elements score NaN, which Python's min and max would let through.
    if not all(np.isfinite(x).all() and np.ptp(x, axis=(0, 1)).all() for x in worst.values()):
        return {"ess": 0.0, "r_hat": float("inf")}
    ess = min(map(_spread_ess, draws.values())) if many_chains else scoring.least_ess(worst)
    return {"ess": ess, "r_hat": scoring.worst_r_hat(worst)}


def _spread_ess(x: np.ndarray) -> float:
    """From the spread of the chains' means, of each element and of its squared deviation."""
    return min(
        float(np.min(len(x) * series.var(axis=(0, 1)) / series.mean(axis=1).var(axis=0, ddof=1)))
        for part in (x[..., block] for block in screen.blocks(x))
        for series in (part, (part - part.mean(axis=(0, 1))) ** 2)
    )


def accuracy(draws: dict, reference: dict) -> dict[str, float]:
    """The worst miss in standard errors, and the most that is allowed.

    Each entry of ``reference`` is draws or `scoring.Moments`.
    """
    found = {name: _flat(draws[name]) for name in reference}
    elements = sum(x.shape[-1] for x in found.values())
    # Each element has a mean and an sd, and each can miss on two sides.
    by_chance = float(stats.t.isf(_FALSE_ALARMS / (4 * elements), _DEGREES_OF_FREEDOM))
    return {
        "error": float(np.max([_error(x, reference[name]) for name, x in found.items()])),
        "limit": max(scoring.MOST_STANDARD_ERRORS, by_chance),
    }


def _error(x: np.ndarray, expected: np.ndarray | scoring.Moments) -> float:
    if isinstance(expected, scoring.Moments):
        parts = [np.ravel(part) for part in np.broadcast_arrays(*expected)]
        worst = screen.far_from_moments(x, *parts[:2])
        return scoring.error(x[..., worst], scoring.Moments(*(part[worst] for part in parts)))
    worst = screen.far_from(x, _flat(expected))
    return scoring.error_against_draws({"x": x[..., worst]}, {"x": _flat(expected)[..., worst]})


def is_mixed(run: dict) -> bool:
    return run["r_hat"] <= scoring.MOST_R_HAT


def is_right(run: dict) -> bool:
    """By R-hat alone for a run that had no reference to be compared with."""
    return is_mixed(run) and ("error" not in run or run["error"] <= run["limit"])
