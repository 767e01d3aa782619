"""Draws of named arrays, seen as one list of scalar elements."""

import bisect
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from pullback.base.arrays import element_name
from pullback.base.threads import in_parallel

# Values in a block: enough to amortise NumPy's overhead, and few enough to stay in cache.
_BLOCK_SIZE = 2**16
_MOST_LISTED = 4


def chosen_names(names: str | Sequence[str] | None, available: Collection[str]) -> list[str]:
    """A user's ``names`` argument as a list, where None means all."""
    chosen = list(available if names is None else [names] if isinstance(names, str) else names)
    if not chosen or not set(chosen) <= set(available):
        raise ValueError(f"names is {chosen}, but must be some of {list(available)}.")
    return chosen


class Elements:
    def __init__(self, draws: Mapping[str, np.ndarray]) -> None:
        self.names = list(draws)
        self._shapes = [array.shape[2:] for array in draws.values()]
        sizes = [math.prod(shape) for shape in self._shapes]
        self._arrays = [
            array.reshape(*array.shape[:2], size)
            for array, size in zip(draws.values(), sizes, strict=True)
        ]
        self._starts = [0, *itertools.accumulate(sizes)]
        self.chains, self.draws = self._arrays[0].shape[:2]

    def __len__(self) -> int:
        return self._starts[-1]

    def span(self, name: str) -> slice:
        position = self.names.index(name)
        return slice(*self._starts[position : position + 2])

    def name(self, index: int) -> str:
        return self.names[self._locate(index)[0]]

    def label(self, index: int) -> str:
        position, offset = self._locate(index)
        where = np.unravel_index(offset, self._shapes[position])
        return element_name(self.names[position], [int(i) for i in where])

    def labels(self) -> list[str]:
        return [
            element_name(name, index)
            for name, shape in zip(self.names, self._shapes, strict=True)
            for index in np.ndindex(shape)
        ]

    def listing(self, indices: Iterable[int]) -> str:
        """The first element of each of the first few names, for a message."""
        indices = list(indices)
        first: dict[str, int] = {}
        for index in indices:
            first.setdefault(self.name(index), index)
        shown = [self.label(index) for index in list(first.values())[:_MOST_LISTED]]
        rest = len(indices) - len(shown)
        return ", ".join(shown) + (f" and {rest} more" if rest else "")

    def values(self, index: int) -> np.ndarray:
        """One element's draws, shaped (chain, draw)."""
        position, offset = self._locate(index)
        return self._arrays[position][..., offset]

    def map(self, fn: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply ``fn`` to blocks shaped (element, chain, draw), and join along its last axis."""
        per_block = max(1, _BLOCK_SIZE // (self.chains * self.draws))

        def run(start: int) -> np.ndarray:
            stop = min(start + per_block, len(self))
            parts = [
                np.moveaxis(self._arrays[i][..., max(start - first, 0) : stop - first], -1, 0)
                for i in range(self._locate(start)[0], self._locate(stop - 1)[0] + 1)
                for first in [self._starts[i]]
            ]
            block = np.empty((sum(map(len, parts)), self.chains, self.draws))
            with np.errstate(all="ignore"):
                return fn(np.concatenate(parts, out=block))

        return np.concatenate(in_parallel(run, range(0, len(self), per_block)), axis=-1)

    def _locate(self, index: int) -> tuple[int, int]:
        position = bisect.bisect_right(self._starts, index) - 1
        return position, index - self._starts[position]
