"""The precision that inference runs in, set without touching global JAX state."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.typing import DTypeLike


@contextmanager
def working_precision(dtype: DTypeLike = np.float64) -> Iterator[None]:
    """Compute in ``dtype`` on this thread, with matrix products never rounded to TF32."""
    with jax.enable_x64(np.dtype(dtype) == np.float64), jax.default_matmul_precision("highest"):
        yield
