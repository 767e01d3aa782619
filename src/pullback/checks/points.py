"""The flat unconstrained points that checks are made at. They are the same on every run."""

import numpy as np

from pullback.base.arrays import Numbers, Shape, as_numbers, require
from pullback.model import Model
from pullback.model.starts import find_starts

_RADII = (1.0, 0.1, 0.5, 2.0, 3.0, 3.0)
_TAILS = (6.0, 12.0, 20.0, 37.0)


def checked_points(points: Numbers, free_shape: Shape) -> np.ndarray:
    array = np.asarray(as_numbers(points, "points"), float)
    array = array[None] if array.shape == free_shape else array
    if array.shape[1:] != free_shape or array.shape[:1] in ((), (0,)):
        raise ValueError(
            f"points has shape {array.shape}, but must hold points of shape {free_shape} on a "
            "leading axis."
        )
    require(np.isfinite(array), "points", array, "finite")
    return array.reshape(len(array), -1)


def default_points(size: int, start_scale: float, are_costly: bool) -> np.ndarray:
    """The centre, then pairs of opposite points. Where each is costly, one of each pair."""
    rng = np.random.default_rng(1)
    near = start_scale * np.array([rng.uniform(-r, r, size) for r in _RADII])
    # All elements together, but with no ties; then one element alone, which saturates less.
    far = np.outer(_TAILS, np.linspace(1, 0.9, size))
    alone = near[:2].copy()
    alone[[0, 1], [0, -1]] = (4.5, 16.0)
    half = np.concatenate([near, far, alone])
    half[1::2] *= -1
    return np.concatenate([np.zeros((1, size)), half, *([] if are_costly else [-half])])


def random_points(model: Model, count: int) -> np.ndarray:
    """Points like a sampler's starts, whether or not the density is finite there."""
    return find_starts(model, None, count, np.random.default_rng(0), lambda _: np.ones(count, bool))
