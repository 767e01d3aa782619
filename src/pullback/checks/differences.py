"""Finite differences along one direction, with an estimate of their own error."""

from typing import NamedTuple

import numpy as np

STEP = 1e-4
_OFFSETS = STEP * np.array([0.0, 1, -1, 2, -2])


class Slope(NamedTuple):
    value: np.ndarray
    error: np.ndarray


def stencil(point: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The five points whose values `slope` takes. The first is ``point`` itself."""
    return point + np.multiply.outer(_OFFSETS, direction)


def slope(values: np.ndarray) -> Slope:
    """The error covers truncation, rounding inside the function, and a kink near the point."""
    near = (values[1] - values[2]) / (2 * STEP)
    far = (values[3] - values[4]) / (4 * STEP)
    fourth = values[3] + values[4] - 4 * (values[1] + values[2]) + 6 * values[0]
    return Slope(near + (near - far) / 3, np.abs(near - far) + np.abs(fourth) / STEP)


def signed_uniform(rng: np.random.Generator, shape: int | tuple[int, ...]) -> np.ndarray:
    """Random weights that are never near 0, so that no element goes untested."""
    return rng.choice([-1.0, 1.0], shape) * rng.uniform(0.5, 1, shape)
