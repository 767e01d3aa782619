"""The right answers for the slow posteriors: exact where that can be had, or else published.

inference-gym's answers for brownian and lorenz are not used. Both came from a sampler in a funnel,
and brownian's is measurably wrong.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.posteriordb import load_reference
from benchmarks.slow import gym, seasonal
from benchmarks.slow.models import uk_drivers
from tests.latent_targets import Answer, brownian_answer, funnel_answer
from tests.scoring import TAIL, Moments


class Reference(NamedTuple):
    source: str
    expected: dict[str, Moments | np.ndarray]  # An array holds draws: (chain, draw, ...).
    # The exact 2% and 98% points of scales, on the first axis.
    quantiles: dict[str, np.ndarray] | None = None


def _banana(data) -> Answer:
    return Answer({"x": Moments(np.zeros(2), np.sqrt([100, 19]))}, {})


def _uk_drivers(data, proposals: int, bounded: bool) -> Answer:
    draws = seasonal.independent_draws(uk_drivers(data).data, proposals, bounded)
    moments = {}
    for name, x in draws.items():
        mean, sd, root_n = x.mean(axis=0), x.std(axis=0), np.sqrt(len(x))
        moments[name] = Moments(mean, sd, sd / root_n, ((x - mean) ** 2).std(0) / (2 * sd * root_n))
    return Answer(moments, {"sigma": np.quantile(draws["sigma"], [TAIL, 1 - TAIL], axis=0)})


def _from_gym(target: str, **names: str) -> dict[str, Moments]:
    """No error is published for an sd. That of the mean is the larger for a normal."""
    truth = gym.ground_truth(target)
    kinds = "MEAN", "STANDARD_DEVIATION", "MEAN_STANDARD_ERROR", "MEAN_STANDARD_ERROR"
    return {
        ours: Moments(*(truth[f"IDENTITY_{theirs}_{kind}"] for kind in kinds))
        for ours, theirs in names.items()
    }


def _sp500() -> dict[str, Moments]:
    found = _from_gym(
        "stochastic_volatility_log_sp500",
        rho="PERSISTENCE_OF_VOLATILITY",
        mu="MEAN_LOG_VOLATILITY",
        sigma="WHITE_NOISE_SHOCK_SCALE",
        h="LOG_VOLATILITY",
    )
    mean, *spreads = found.pop("rho")
    return found | {"p": Moments((mean + 1) / 2, *(x / 2 for x in spreads))}


def _item_response() -> dict[str, Moments]:
    return _from_gym(
        "synthetic_item_response_theory",
        mean="MEAN_STUDENT_ABILITY",
        ability="CENTERED_STUDENT_ABILITY",
        difficulty="QUESTION_DIFFICULTY",
    )


def _cox() -> dict[str, Moments]:
    found = _from_gym(
        "synthetic_log_gaussian_cox_process",
        amplitude="AMPLITUDE",
        length="LENGTH_SCALE",
        f="LOG_INTENSITY",
    )
    # The ground truth is for the sites as inference-gym's loader shuffles them.
    order = np.argsort(np.random.RandomState(1337).permutation(len(found["f"].mean)))
    return found | {"f": Moments(*(x[order] for x in found["f"]))}


_EXACT = {
    "funnel": lambda data: funnel_answer(),
    "banana": _banana,
    "brownian": lambda data: brownian_answer(data["y"]),
    "uk_drivers": lambda data: _uk_drivers(data, 200_000, bounded=True),
    "uk_drivers_unbounded": lambda data: _uk_drivers(data, 50_000, bounded=False),
}
_FROM_GYM = {"sp500": _sp500, "item_response": _item_response, "cox": _cox}


def reference_of(posteriordb: Path, name: str, data: dict) -> Reference | None:
    """For any of the benchmark's models, or None if it has no answer that can be trusted."""
    if name in _EXACT:
        return Reference("exact", *_EXACT[name](data))
    if name in _FROM_GYM:
        return Reference("inference-gym", _FROM_GYM[name]())
    draws = load_reference(posteriordb, name)
    return Reference("posteriordb", draws) if draws else None
