"""Short names for arrays, equal only where their contents are."""

import hashlib
from typing import Any

import jax
import numpy as np

from pullback.base.arrays import is_key


def digest(tree: Any) -> str:
    """Of the numbers and text in a pytree, and their shapes. The same in every process."""
    state = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        array = np.ascontiguousarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
        state.update(f"{array.dtype.str}{np.shape(leaf)}".encode())
        state.update(array.tobytes() if array.dtype.kind == "V" else array.data)  # For bfloat16.
    return state.hexdigest()
