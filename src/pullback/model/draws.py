"""A function of the parameters and the data, computed for each of many draws."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from pullback.base.batches import map_program
from pullback.base.closures import Snapshot, traced_as
from pullback.base.fingerprints import Fingerprint, fingerprint
from pullback.model.data import entries, unpack
from pullback.model.indices import IndexCheck


class DrawFunction:
    """``fn(data, row)``, traced now. Build and use it inside `working_precision`.

    Args:
        rows: Arrays with a leading axis for draws. Floats of any width are taken as float64.
        reach: A snapshot of the user's code that ``fn`` calls.
    """

    def __init__(
        self,
        fn: Callable[[Any, dict[str, Array]], Any],
        packed_data: Any,
        rows: Mapping[str, np.ndarray],
        reach: Snapshot | None,
    ) -> None:
        self._data, self._rows = packed_data, dict(rows)
        self._first = {
            name: np.asarray(x[0], x.dtype if x.dtype == np.uint32 else float)
            for name, x in rows.items()
        }
        with traced_as(reach):
            trace = jax.make_jaxpr(lambda packed, row: fn(unpack(packed), row), return_shape=True)
            self._program, self.shapes = trace(packed_data, self._first)
        self._paths = list(entries(packed_data))
        self._fingerprint = found = self._marked(None)
        avals = tuple(self._program.in_avals)
        self._key = found.outputs, found.effects, avals, reach if found.is_opaque else None

    def reads(self, path: str) -> bool:
        """Whether the result can depend on the values of this entry of the data."""
        return path not in self._paths or self._marked(path).outputs != self._fingerprint.outputs

    def require_indices_in_range(self, own_packages: frozenset[str]) -> None:
        checks = _index_checks(self._key)
        if not checks:
            checks.append(IndexCheck(self._program, own_packages))
        checks[0].require_in_range(self._data, self._first)

    def __call__(self, *, vectorise: bool = True) -> Any:
        shared, rows = jax.tree.leaves(self._data), jax.tree.leaves(self._rows)
        outputs = map_program(self._program, self._key, shared, rows, vectorise=vectorise)
        return jax.tree.unflatten(jax.tree.structure(self.shapes), outputs)

    def _marked(self, marked: str | None) -> Fingerprint:
        labels = [f"{i}{path == marked}" for i, path in enumerate([*self._paths, *self._rows])]
        return fingerprint(self._program, labels)


@functools.lru_cache(maxsize=16)
def _index_checks(key: tuple[Any, ...]) -> list[IndexCheck]:
    return []
