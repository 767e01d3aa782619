"""The data of the slow posteriors, from inference-gym and from posteriordb."""

from pathlib import Path

import numpy as np

from benchmarks.posteriordb import load_data
from benchmarks.slow import gym


def _brownian():
    source = gym.dataset("brownian_motion_missing_middle_observations")
    return {"y": source["OBSERVED_LOC"].astype(float)}


def _lorenz():
    return {"y": gym.dataset("convection_lorenz_bridge")["OBSERVED_VALUES"].astype(float)}


def _sp500():
    returns = np.diff(np.log(gym.dataset("sp500_closing_prices")["CLOSING_PRICES"].astype(float)))
    return {"y": returns - returns.mean()}


def _item_response():
    source = gym.dataset("synthetic_item_response_theory")
    return {
        "student": source["STUDENT_IDS"],
        "question": source["QUESTION_IDS"],
        "y": source["CORRECT"],
    }


def _cox():
    source = gym.dataset("synthetic_log_gaussian_cox_process")
    return {
        "locations": source["LOCATIONS"].astype(float),
        "extents": source["EXTENTS"].astype(float),
        "y": source["COUNTS"],
    }


_LOADERS = {
    "funnel": dict,
    "banana": dict,
    "brownian": _brownian,
    "lorenz": _lorenz,
    "sp500": _sp500,
    "item_response": _item_response,
    "cox": _cox,
}
_POSTERIORDB = {
    "election": "election88",
    "bym2": "traffic_accident_nyc",
    "uk_drivers": "uk_drivers",
    "uk_drivers_unbounded": "uk_drivers",
    "accel_gp": "mcycle_gp",
    "lotka_volterra": "hudson_lynx_hare",
}


def load(posteriordb: Path, name: str) -> dict:
    return _LOADERS[name]() if name in _LOADERS else load_data(posteriordb, _POSTERIORDB[name])
