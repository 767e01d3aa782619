"""A model's data as a pytree: arrays and floats are leaves; ints, bools and strings are not."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from pullback.base.arrays import as_float, element_name, is_known
from pullback.model import columns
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
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        # JAX sorts a plain dict's keys, which would reorder a loop over a frame's columns.
        return collections.OrderedDict(
            (key, pack(x, _entry(path, key))) for key, x in _entries(data, path).items()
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
            return type(data)(pack(item, f"{path}[{i}]") for i, item in enumerate(data))
        if not is_known(data):
            return as_float(data)
    return _frozen_copy(data, path)


def unpack(packed: Any) -> Any:
    """Data as user functions see it."""
    return jax.tree.map(
        lambda node: node.value if isinstance(node, _Static) else node,
        packed,
        is_leaf=lambda node: isinstance(node, _Static),
    )


def updated(packed: Any, new: Any, path: str = "data") -> Any:
    """Packed data with the entries of ``new`` in place of its own."""
    if isinstance(packed, dict) and (isinstance(new, Mapping) or hasattr(new, "columns")):
        entries = _entries(new, path)
        for key in entries:
            if key not in packed:
                raise ValueError(
                    f"{_entry(path, key)} is not an entry of this model's data."
                    + suggestion(key, packed)
                )
        return packed | {k: updated(packed[k], x, _entry(path, k)) for k, x in entries.items()}
    if isinstance(packed, dict):
        raise TypeError(f"{path} must be a dict with some of the entries {list(packed)}.")
    # Whole numbers in place of floats must not change the compiled program.
    if isinstance(packed, np.ndarray) and packed.dtype.kind == "f" and is_known(new):
        return _frozen_copy(new, path, floats=True)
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


def _entries(table: Any, path: str) -> dict[Any, Any]:
    """Of a dict or a data frame."""
    counts = collections.Counter(list(getattr(table, "columns", table)))
    for key, count in counts.items():
        if count > 1:
            raise ValueError(f"{path} has {count} columns named {key!r}. Rename or drop the rest.")
    entries = {key: table[key] for key in counts}
    columns.require_same_order({_entry(path, key): x for key, x in entries.items()})
    return entries


def _entry(path: str, key: object) -> str:
    return f"{path}[{key!r}]"


def _is_ragged(items: list[Any] | tuple[Any, ...]) -> bool:
    shapes = {len(x) if isinstance(x, list | tuple) else getattr(x, "shape", ()) for x in items}
    return len(shapes) > 1


def _frozen_copy(value: Any, path: str, *, floats: bool = False) -> np.ndarray:
    if columns.is_pandas(value):
        value = columns.as_array(value, path)
    if np.ma.is_masked(value):
        value = np.ma.filled(value.astype(float), np.nan)
    array = np.asarray(value)
    kinds = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float64}
    if array.dtype.kind not in kinds:
        raise TypeError(
            f"{path} holds values that are not numbers (dtype {array.dtype}). Code text as "
            "integers, and drop or fill missing values."
        )
    if array.dtype == np.uint64 and (array >= 2**63).any():
        raise ValueError(f"{path} holds integers of 2**63 or more. Convert them to floats.")
    array = array.astype(np.float64 if floats else kinds[array.dtype.kind])
    array.flags.writeable = False
    return array
