"""Refusing numbers that were rounded too coarsely before they reached the library."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np

from pullback.base.arrays import is_known

_MAX_ERROR = 1e-3  # As a share of the spread.
# A small computed constant, such as a grid's spacing or a sum of weights, varies by its rounding
# errors alone, and looks just like data that rounding has spoilt.
_MIN_FLOAT32_SIZE = 10
# Fewer values than this can lie close together by chance, in one slice among thousands.
_MIN_SLICE = 8


def is_narrow(dtype: Any) -> bool:
    """Whether this is a float type of under 64 bits. NumPy's kind for bfloat16 is V."""
    return (
        isinstance(dtype, np.dtype)
        and dtype.kind in "fV"
        and dtype.itemsize < 8
        and jnp.issubdtype(dtype, jnp.floating)
    )


def require_resolved(array: Any, label: str, axis: int = -1) -> None:
    """Raise if a float32 or 16-bit array may have been rounded by over 0.1% of its spread.

    Julian dates and timestamps are the usual cases. Constants, and whole numbers that the type
    holds exactly, pass. Each slice along ``axis``, by default each column, is judged too.
    """
    if not is_narrow(getattr(array, "dtype", None)) or array.size < 2 or not is_known(array):
        return
    values = np.asarray(array).astype(np.float64)
    values[np.isinf(values)] = np.nan
    groups = [values.reshape(1, -1)]
    if values.ndim > 1:
        groups.append(np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1))
    for slices in groups:
        coarse, step, spread = _judge(slices, array.dtype)
        if coarse.any() and (slices.shape[1] >= _MIN_SLICE or coarse.mean() > 0.5):
            i = int(coarse.argmax())
            if slices is not groups[0]:
                label += f"[{':, ' * (axis % values.ndim)}{i}]"
            raise ValueError(
                f"{label} arrived as {array.dtype}, which rounds values such as "
                f"{np.nanmax(slices[i]):.12g} in steps of {step[i]:.3g}, but they span only "
                f"{spread[i]:.3g}. Keep them in float64 from their source (np.array, since "
                "jnp.array rounds to float32), or subtract an offset before they are rounded. If "
                "they are exact, pass np.asarray(values, np.float64)."
            )


def _judge(slices: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row: whether it is too coarse, its largest rounding step, and its spread."""
    low, high = np.fmin.reduce(slices, axis=1), np.fmax.reduce(slices, axis=1)
    size, spread = np.maximum(-low, high), high - low
    digits = jnp.finfo(dtype).nmant + 1
    step = np.ldexp(1.0, np.frexp(size)[1] - digits)
    # Values that reach down towards 0 have no offset to remove: they are as fine as their type.
    coarse = (step / 2 > _MAX_ERROR * spread) & (spread > 0) & (size > 2 * spread)
    if dtype == np.float32:
        coarse &= size >= _MIN_FLOAT32_SIZE
    suspects = slices[coarse]
    coarse[coarse] = (suspects > np.floor(suspects)).any(axis=1) | (size[coarse] > 2.0**digits)
    return coarse, step, spread
