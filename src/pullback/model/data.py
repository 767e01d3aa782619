"""A model's data as a pytree: arrays and floats are leaves; ints, bools and strings are not."""

import collections
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from pullback.base import columns
from pullback.base.arrays import as_float, element_name, is_known
from pullback.base.columns import entry_name
from pullback.model.functions import suggestion


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    value: int | bool | str | tuple[int | str, ...]
    kind: type  # So that 1 and True compile apart.


def pack(data: Any, path: str = "data") -> Any:
    """Copy data into a pytree, widening numbers to 64 bits and rounding none."""
    if data is None or isinstance(data, jax.core.Tracer):
        return data
    if isinstance(data, int | str):
        return _Static(data, type(data))
    if columns.is_table(data):
        # JAX sorts a plain dict's keys, which would reorder a loop over a frame's columns.
        return collections.OrderedDict(
            (key, pack(x, entry_name(path, key))) for key, x in columns.entries(data, path).items()
        )
    if hasattr(data, "_fields"):
        return type(data)(**pack(data._asdict(), path))
    if isinstance(data, list | tuple):
        # A list of numbers is an array. A tuple is a shape, or holds separate entries.
        static = str | int if isinstance(data, tuple) else str
        if data and all(isinstance(item, static) for item in data):
            return _Static(tuple(data), tuple)
        separate = isinstance(data, tuple) and not all(map(np.isscalar, data))
        if separate or any(isinstance(item, Mapping) for item in data) or _is_ragged(data):
            if separate:
                columns.require_same_order(
                    {f"{path}[{i}]": columns.rows_of(item) for i, item in enumerate(data)}
                )
            return type(data)(pack(item, f"{path}[{i}]") for i, item in enumerate(data))
        if not is_known(data):
            return as_float(data)
    return columns.read(data, path)


def unpack(packed: Any) -> Any:
    """Data as user functions see it."""
    return jax.tree.map(
        lambda node: node.value if isinstance(node, _Static) else node,
        packed,
        is_leaf=lambda node: isinstance(node, _Static),
    )


def updated(packed: Any, new: Any, path: str = "data") -> Any:
    """Packed data with the entries of ``new`` in place of its own."""
    if isinstance(packed, dict) and columns.is_table(new):
        entries = columns.entries(new, path)
        for key in entries:
            if key not in packed:
                raise ValueError(
                    f"{entry_name(path, key)} is not an entry of this model's data."
                    + suggestion(key, packed)
                )
        return packed | {k: updated(packed[k], x, entry_name(path, k)) for k, x in entries.items()}
    if isinstance(packed, dict):
        raise TypeError(f"{path} must be a dict with some of the entries {list(packed)}.")
    # Whole numbers in place of floats must not change the compiled program.
    if isinstance(packed, np.ndarray) and packed.dtype.kind == "f" and is_known(new):
        return columns.read(new, path, floats=True)
    return pack(new, path)


def entries(data: Any) -> dict[str, Any]:
    """Each array and static value of unpacked data, by its path, such as ``['y']``."""
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(data)}


def missing_values(packed: Any) -> list[str]:
    """The first NaN of each entry that has one, such as ``data['y'][3]``."""
    return [
        element_name(f"data{jax.tree_util.keystr(path)}", np.argwhere(np.isnan(leaf))[0].tolist())
        for path, leaf in jax.tree.leaves_with_path(packed)
        if np.isnan(leaf).any()
    ]


def row_labels(packed: Any) -> dict[str, Any]:
    """The pandas index of each leaf that came with one."""
    return {
        f"data{jax.tree_util.keystr(path)}": rows
        for path, leaf in jax.tree.leaves_with_path(packed)
        if (rows := columns.rows_read(leaf)) is not None
    }


def _is_ragged(items: list[Any] | tuple[Any, ...]) -> bool:
    shapes = {len(x) if isinstance(x, list | tuple) else getattr(x, "shape", ()) for x in items}
    return len(shapes) > 1
