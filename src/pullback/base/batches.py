"""Calling a compiled function on any number of rows, with one shape and so one compilation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def in_batches(fn: Callable[[np.ndarray], Any], rows: np.ndarray, size: int) -> Any:
    """``fn(rows)`` as NumPy arrays, from calls on exactly ``size`` rows each."""
    padded = np.concatenate([rows, np.repeat(rows[:1], -len(rows) % size, axis=0)])
    results = [fn(batch) for batch in np.split(padded, len(padded) // size)]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)], *results)
