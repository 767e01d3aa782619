"""Dividing chains or data sets among the cores of one CPU, or among many devices and hosts.

Every host runs the same Python on the same gathered results, so all of them take the same
decisions and end with the whole fit.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pullback.base.threads import core_count, in_parallel


def devices() -> list[Any]:
    """Every device of every host, unless ``jax.default_device`` names one."""
    chosen = jax.config.jax_default_device
    return jax.devices(chosen) if chosen is None or isinstance(chosen, str) else [chosen]


def platform() -> str:
    return devices()[0].platform


def parallelism() -> int:
    """How many programs can run side by side."""
    return core_count() if len(devices()) == 1 and platform() == "cpu" else len(devices())


def agreed(value: int) -> int:
    """The first host's value."""
    if len({device.process_index for device in devices()}) == 1:
        return value
    return int(multihost_utils.broadcast_one_to_all(np.int32(value)))


class Share(NamedTuple):
    """The rows that one call of a program handles. Padding repeats the first rows."""

    rows: slice
    padded: np.ndarray
    mesh: Mesh | None

    def place(self, tree: Any, split: bool) -> Any:
        """An argument from the host, whole or cut to this share."""
        if split:
            tree = jax.tree.map(lambda x: x[self.padded], tree)
        if self.mesh is None:
            return tree
        spec = PartitionSpec(self.mesh.axis_names) if split else PartitionSpec()
        sharding = NamedSharding(self.mesh, spec)
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(
                np.shape(x), sharding, np.asarray(x).__getitem__
            ),
            tree,
        )

    def fetch(self, result: jax.Array) -> np.ndarray:
        """A result on the host, without its padding."""
        if not result.is_fully_addressable:
            result = multihost_utils.process_allgather(result, tiled=True)
        return np.asarray(result)[: self.rows.stop - self.rows.start]


class Placement:
    """``count`` rows in shares of one ``width``, so that one compiled program serves them all."""

    def __init__(self, count: int) -> None:
        available = devices()
        self.width = -(-count // parallelism())
        self.mesh = Mesh(np.array(available), ("rows",)) if len(available) > 1 else None
        size = self.width * len(available)
        self.shares = [
            Share(slice(i, min(i + size, count)), np.arange(i, i + size) % count, self.mesh)
            for i in range(0, count, size)
        ]
        self.key = self.width, *available

    def keep(self, tree: Any) -> Any:
        """A whole argument that stays on the devices between calls."""
        return jax.device_put(tree) if self.mesh is None else self.shares[0].place(tree, False)

    def run(self, task: Callable[[int, Share], None], *, threads: bool = True) -> None:
        if threads:
            in_parallel(lambda index: task(index, self.shares[index]), range(len(self.shares)))
        else:
            for index, share in enumerate(self.shares):
                task(index, share)
