"""Where each chain begins."""

from __future__ import annotations

import itertools

import numpy as np

from pullback.model.starts import NARROWEST_TRY, Init, find_starts
from pullback.sampling.kernels import State
from pullback.sampling.programs import kept_outputs
from pullback.sampling.settings import Settings
from pullback.sampling.target import Target

_RANDOM_WALK_UP_TO = 20  # Dimensions in which method="auto" may do without a gradient.
# Rounding hides every change of energy below this, which exp of an unscaled covariate soon reaches.
_HOPELESSLY_LOW = -1e15


def start(
    target: Target, settings: Settings, init: Init, rng: np.random.Generator, *, alone: bool
) -> State:
    """States in non-centred coordinates. This also finds out whether there is a gradient."""
    latest: list[np.ndarray] = []
    tries = itertools.count()

    def is_usable(u: np.ndarray) -> np.ndarray:
        if alone and not latest:  # Not earlier, so that bad input is refused at once.
            method = "hmc" if settings.method == "auto" else settings.method
            target.compile_ahead(method, tuple(kept_outputs(target.model, settings.keep)))
        try:
            point = target.inspect(u)
        except (ValueError, NotImplementedError) as error:
            _do_without_gradient(target, settings, error)
            point = target.inspect(u)
        latest[:] = point.v, point.log_density, point.gradient
        usable = np.isfinite(point.log_density) & np.isfinite(point.gradient).all(axis=1)
        if init is None and next(tries) < NARROWEST_TRY:
            usable &= point.log_density > _HOPELESSLY_LOW
        return usable

    count = settings.superchains or settings.chains
    find_starts(target.model, init, count, rng, is_usable)
    return State(*(np.repeat(x, settings.chains // count, axis=0) for x in latest))


def _do_without_gradient(target: Target, settings: Settings, error: Exception) -> None:
    """The model has been traced already, so it is differentiation that raised ``error``."""
    if not target.has_gradient:
        raise error
    if settings.method != "auto" or target.model.dimension > _RANDOM_WALK_UP_TO:
        raise ValueError(
            f"JAX cannot differentiate this model: {error} Rewrite that part, or use "
            'method="metropolis", which needs no gradient but is slow in many dimensions.'
        ) from error
    target.has_gradient = False
