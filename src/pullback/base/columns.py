"""The one reader of data: arrays, lists and pandas columns as numbers, or an error with the cell.

pandas is never imported here. No value is pandas' unless the user has imported it.
"""

import collections
import datetime
import itertools
import operator
import sys
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from pullback.base import cells
from pullback.base.rounding import is_narrow, require_resolved

_WIDE = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float64}
_PLAIN = {bool, int, float, np.int64, np.float64}
_PANDAS = ("Series", "DataFrame", "Index", "api.extensions.ExtensionArray")
_MISSING_CURE = (
    "Drop those rows, or fill them with any number and pass a mask that leaves them out."
)
_LABEL_CURE = "Code labels as integers with pd.factorize(column)[0], or leave them out."
_OUTCOME_CURE = 'Code events with .map({"yes": 1, "no": 0}), for example.'
_TIME_CURE = 'Give a number of some unit, such as (column - start) / pd.Timedelta("1D").'


class _Source(np.ndarray):
    """Owns a frozen copy's memory, and knows what the copy was made from.

    The copy is a plain view of it. Metadata on its dtype would spread through JAX's caches, which
    compare dtypes without it, to unrelated arrays.
    """

    arrived: np.dtype
    rows: Any


def read(value: Any, label: str, *, floats: bool = False) -> np.ndarray:
    """A read-only copy in 64 bits. pandas' missing values are refused, and NumPy's become NaN."""
    array = _Reader().numbers(value, label)
    require_resolved(array, label)
    return _frozen(array, label, floats, rows_of(value))


def read_quantity(value: Any, label: str) -> np.ndarray:
    """`read` where only a quantity can be meant, so "1.5" and a category 1.5 are that number.

    Missing values become NaN.
    """
    array = _Reader(missing_ok=True, face_value=True).numbers(value, label)
    require_resolved(array, label)
    return _frozen(array, label, floats=True)


def read_stack(value: Any, label: str) -> np.ndarray:
    """`read` for a row for each data set. Missing values become NaN, and spoil only their own."""
    # A Series holds a data set in each cell after groupby(...).apply(list).
    is_nested = has_nested_cells(value)
    reader = _Reader(missing_ok=True, paired=is_nested)
    array = reader.numbers(list(value) if is_nested else value, label)
    require_resolved(array, label)
    if array.ndim > 1 and len(array):  # Each data set may have an offset of its own.
        require_resolved(array[0], f"{label}[0]")
    return _frozen(array, label)


def arrived_as(array: Any) -> np.dtype:
    """The float type of under 64 bits that a copy, or a slice of it, was read from; or its own."""
    owner = array
    while isinstance(owner, np.ndarray):
        if isinstance(owner, _Source) and owner.dtype == array.dtype:
            return getattr(owner, "arrived", array.dtype)
        owner = owner.base
    return array.dtype


def rows_of(value: Any) -> Any:
    """The pandas index of a Series or a frame, or None."""
    return value.index if _is_a(value, "Series", "DataFrame") else None


def rows_read(array: Any) -> Any:
    """The pandas index of what a copy was read from, or None."""
    return getattr(getattr(array, "base", None), "rows", None)


def is_table(value: Any) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "columns")


def is_categorical(value: Any) -> bool:
    return getattr(getattr(value, "dtype", None), "name", None) == "category"


def entry_name(label: str, key: object) -> str:
    return f"{label}[{key!r}]"


def entries(table: Any, label: str, keys: Iterable[Any] | None = None) -> dict[Any, Any]:
    """The entries of a dict or the columns of a frame, or those with these keys."""
    counts = collections.Counter(list(getattr(table, "columns", table)))
    found = {}
    for key in counts if keys is None else keys:
        if not counts[key]:
            padded = [name for name in counts if str(name).split() == str(key).split()]
            hint = f" The header {padded[0]!r} differs only in spaces or type." if padded else ""
            raise ValueError(f"{label} has no column {key!r}. It has {list(counts)}.{hint}")
        if counts[key] > 1:
            raise ValueError(
                f"{label} has {counts[key]} columns named {key!r}. Rename or drop the rest."
            )
        found[key] = table[key]
    require_same_order({entry_name(label, key): rows_of(x) for key, x in found.items()})
    return found


def require_same_order(indexes: Mapping[str, Any], what: str = "rows") -> None:
    """pandas pairs by label and a model by position, so the two must agree. None has no labels."""
    by_length: dict[int, str] = {}
    by_labels: dict[tuple[int, frozenset[Any]], str] = {}
    for name, index in indexes.items():
        if index is None:
            continue
        first = by_length.setdefault(len(index), name)
        if index.equals(indexes[first]):
            continue
        by_labels.setdefault((len(index), frozenset(indexes[first].tolist())), first)
        other = by_labels.setdefault((len(index), frozenset(index.tolist())), name)
        if not index.equals(indexes[other]):
            raise ValueError(
                f"{other} and {name} have the same {what} in different orders, and a model pairs "
                f"{what} by position. Sort both with .sort_index(), or pass .to_numpy() if the "
                "orders are meant."
            )


def is_missing(array: np.ndarray) -> np.ndarray:
    if pd := sys.modules.get("pandas"):
        return np.asarray(pd.isna(array))
    return np.asarray(np.equal(array, np.array(None)) | (array != array))


def require_complete(missing: np.ndarray, label: str, rows: Any, cure: str) -> None:
    if missing.any():
        raise ValueError(
            f"{label} has missing values (NaN or NA) in {missing.sum()} of {len(missing)} rows, "
            f"the first at {cells.place(rows, int(missing.argmax()))}. {cure}"
        )


class _Reader:
    """Makes an array of numbers, still in the precision that they came in."""

    def __init__(
        self, *, missing_ok: bool = False, face_value: bool = False, paired: bool = True
    ) -> None:
        self.missing_ok, self.face_value = missing_ok, face_value
        self.paired = paired  # Whether the items of a list must have their rows in one order.

    def numbers(self, value: Any, label: str) -> np.ndarray:
        if isinstance(value, list | tuple):
            return self._list(value, label)
        if _is_a(value, "DataFrame"):
            return self._frame(value, label)
        if is_categorical(value) and not self.face_value:
            raise TypeError(
                f"{label} holds categories, which may stand for their codes or their values. Pass "
                "column.cat.codes for an index from 0, or column.astype(float)."
            )
        array, rows = np.asarray(value), rows_of(value)
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            array = self.numbers(value.filled(0), label)
            return np.where(value.mask, np.nan, array)
        strict = _is_a(value, *_PANDAS) and not self.missing_ok
        if array.dtype.kind in "mM":
            kind = "dates" if array.dtype.kind == "M" else "durations"
            raise TypeError(f"{label} holds {kind}. {_TIME_CURE}")
        if array.dtype.kind not in _WIDE and not is_narrow(array.dtype):
            array = self._objects(array.astype(object), label, rows, self.missing_ok or strict)
        if strict:
            require_complete(np.isnan(array), label, rows, _MISSING_CURE)
        return array

    def _frame(self, frame: Any, label: str) -> np.ndarray:
        dtypes = set(frame.dtypes)
        if len(dtypes) == 1 and all(isinstance(x, np.dtype) and x.kind in _WIDE for x in dtypes):
            array = frame.to_numpy()
            if self.missing_ok or not np.isnan(array).any():
                return array
        named = [(entry_name(label, key), x) for key, x in frame.items()]
        return self._stack(named, label, axis=1)

    def _list(self, items: Sequence[Any], label: str) -> np.ndarray:
        leaves = items
        while (kinds := set(map(type, leaves))) and kinds <= {list, tuple}:
            leaves = list(itertools.chain.from_iterable(leaves))
        # NumPy would drop the labels, categories and masks of these.
        if any(issubclass(kind, (np.ma.MaskedArray, list, *_classes(*_PANDAS))) for kind in kinds):
            named = [(f"{label}[{i}]", x) for i, x in enumerate(items)]
            if self.paired:
                require_same_order({name: rows_of(x) for name, x in named})
            headers = {name: x.columns for name, x in named if _is_a(x, "DataFrame")}
            require_same_order(headers, "columns")
            return self._stack(named, label, axis=0)
        try:
            array = np.asarray(items)
        except ValueError:
            raise _ragged(label) from None
        if array.dtype.kind in "US":  # NumPy has turned any numbers among them into text.
            array = np.asarray(items, object)
        if array.dtype == np.float64 and not kinds <= _PLAIN:
            return _with_narrow_items(array, leaves, label)
        return self.numbers(array, label)

    def _stack(self, named: list[tuple[str, Any]], label: str, axis: int) -> np.ndarray:
        parts = [self.numbers(x, name) for name, x in named]
        if len({part.shape for part in parts}) > 1:
            raise _ragged(label)
        array = np.stack(parts, axis)
        for (name, _), part in zip(named, parts, strict=True):
            if part.dtype != array.dtype:
                require_resolved(part, name)
        return _widened_from(array, map(arrived_as, parts), label)

    def _objects(self, items: np.ndarray, label: str, rows: Any, skip_missing: bool) -> np.ndarray:
        present = ~is_missing(items) if skip_missing else np.ones(items.shape, bool)
        found = items[present].tolist()
        kinds = set(map(type, found))
        if kinds and all(issubclass(k, datetime.date) or k.__name__ == "Period" for k in kinds):
            raise TypeError(f"{label} holds dates. {_TIME_CURE}")
        if kinds and all(issubclass(k, datetime.timedelta | np.timedelta64) for k in kinds):
            raise TypeError(f"{label} holds durations. {_TIME_CURE}")
        if not all(issubclass(kind, cells.NUMBER_TYPES) for kind in kinds) and not (
            self.face_value and all(map(cells.is_numeral, found))
        ):
            # An outcome's codes have a meaning, which factorize would leave to the first row.
            advice = _OUTCOME_CURE if self.face_value else _LABEL_CURE
            raise TypeError(cells.not_numbers(items, present, label, rows, advice))
        if found and present.all() and all(issubclass(k, Integral | np.bool_) for k in kinds):
            whole = np.array(found).reshape(items.shape)
            if whole.dtype.kind not in "biu":
                raise _too_large(label)
            return whole
        array = np.full(items.shape, np.nan)
        array[present] = list(map(float, found))
        return array if kinds <= _PLAIN else _with_narrow_items(array, found, label)


def has_nested_cells(value: Any) -> bool:
    if getattr(value, "ndim", None) != 1 or value.dtype.kind != "O":
        return False
    return any(isinstance(x, list | tuple) or getattr(x, "ndim", 0) for x in value)


def _with_narrow_items(array: np.ndarray, items: Sequence[Any], label: str) -> np.ndarray:
    """NumPy widens float32 items that it finds among others, which hides their rounding."""
    narrow = collections.defaultdict(list)
    for item in items:
        if is_narrow(getattr(item, "dtype", None)):
            narrow[item.dtype].append(np.asarray(item).ravel())
    for parts in narrow.values():
        require_resolved(np.concatenate(parts), label)
    return _widened_from(array, narrow, label)


def _widened_from(array: np.ndarray, dtypes: Iterable[np.dtype], label: str) -> np.ndarray:
    narrow = [dtype for dtype in set(dtypes) if is_narrow(dtype)]
    if not narrow or array.dtype != np.float64:
        return array
    return _frozen(array, label, arrived=min(narrow, key=lambda x: (x.itemsize, x.name)))


def _frozen(
    array: np.ndarray,
    label: str,
    floats: bool = False,
    rows: Any = None,
    arrived: np.dtype | None = None,
) -> np.ndarray:
    if array.dtype == np.uint64 and (array >= 2**63).any():
        raise _too_large(label)
    source = _Source(array.shape, np.float64 if floats else _WIDE.get(array.dtype.kind, np.float64))
    source[...] = array
    arrived = arrived_as(array) if arrived is None else arrived
    source.arrived, source.rows = arrived if is_narrow(arrived) else source.dtype, rows
    source.flags.writeable = False
    return source.view(np.ndarray)


def _ragged(label: str) -> ValueError:
    return ValueError(f"The rows of {label} differ in shape. Pad them, and pass a mask entry.")


def _too_large(label: str) -> ValueError:
    return ValueError(f"{label} holds integers of 2**63 or more. Convert them to floats.")


def _classes(*names: str) -> tuple[type, ...]:
    pd = sys.modules.get("pandas")
    return () if pd is None else tuple(operator.attrgetter(name)(pd) for name in names)


def _is_a(value: Any, *names: str) -> bool:
    return type(value) is not np.ndarray and isinstance(value, _classes(*names))
