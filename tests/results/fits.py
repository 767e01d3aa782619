import dataclasses

import numpy as np
from scipy import signal

from pullback.results import Fit, Tuning


def autoregressive(seed, shape, correlation=0.0):
    """Stationary unit-variance AR(1) chains, shaped (chain, draw, ...)."""
    noise = np.random.default_rng(seed).normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise, axis=1)


def fit_of(draws, superchains=None, **stats):
    shape = next(iter(draws.values())).shape[:2]
    healthy = {
        "lp": autoregressive(1, shape),
        "energy": autoregressive(2, shape, 0.5),
        "diverging": np.zeros(shape, bool),
    }
    tuning = Tuning("hmc", 0, 1.0, 1.0, 1, "diagonal", (), ())
    return Fit(draws, healthy | stats, tuple(draws), 0, 0, tuning, superchains)


def assert_same(found, expected):
    for field in dataclasses.fields(expected):
        ours, theirs = getattr(found, field.name), getattr(expected, field.name)
        if isinstance(theirs, dict):
            assert list(ours) == list(theirs)
            for name in theirs:
                np.testing.assert_array_equal(ours[name], theirs[name], strict=True)
        else:
            assert ours == theirs
