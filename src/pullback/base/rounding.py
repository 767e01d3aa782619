"""Refusing numbers that were rounded too coarsely before they reached the library."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from pullback.base.arrays import is_known

_MAX_ERROR = 1e-3  # As a share of the spread.
# A computed constant, such as a grid's spacing or a total of percentages, varies by its rounding
# errors alone. Only size tells it from spoilt data: float32 reaches this step at about a million.
_MIN_STEP = 1 / 8
# Values this many times smaller than the largest are something else: padding, or another column.
_APART = 100


def is_narrow(dtype: Any) -> bool:
    """Whether this is a float type of under 64 bits. NumPy's kind for bfloat16 is V."""
    return (
        isinstance(dtype, np.dtype)
        and dtype.kind in "fV"
        and dtype.itemsize < 8
        and jnp.issubdtype(dtype, jnp.floating)
    )


def require_resolved(array: Any, label: str) -> None:
    """Raise if an offset has unmistakably cost a float32 or 16-bit array its digits.

    Julian dates and timestamps are the usual cases. Whether finer rounding matters depends on the
    model, and is judged after sampling.
    """
    if not is_narrow(getattr(array, "dtype", None)) or array.size < 2 or not is_known(array):
        return
    values = np.asarray(array).astype(np.float64)
    values = values[np.isfinite(values)]
    size, digits = np.abs(values).max(initial=0), jnp.finfo(array.dtype).nmant + 1
    step = np.ldexp(1.0, np.frexp(size)[1] - digits)
    if step < _MIN_STEP:
        return
    large = values[np.abs(values) > size / _APART]
    spread = np.ptp(large)
    is_exact = size <= 2.0**digits and (large == np.floor(large)).all()
    # Values that reach down towards 0 have no offset to remove: they are as fine as their type.
    if 0 < spread < size / 2 and step / 2 > _MAX_ERROR * spread and not is_exact:
        raise ValueError(
            f"{label} arrived as {array.dtype}, which rounds values such as {large.max():.12g} in "
            f"steps of {step:.3g}, but they span only {spread:.3g}. Keep them in float64 from "
            "their source (np.array, since jnp.array rounds to float32), or subtract an offset "
            "before they are rounded. If they are exact, pass np.asarray(values, np.float64)."
        )
