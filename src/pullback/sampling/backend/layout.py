"""The shapes of a run's arrays, and how they are divided among cores or devices."""

from typing import Any, NamedTuple

import jax
import numpy as np

from pullback.model import Model
from pullback.sampling.backend import devices
from pullback.sampling.kernels import Info
from pullback.sampling.settings import STARTS, Settings, kept_outputs
from pullback.sampling.state import MAX_SCOUTS, WINDOW

# What one call returns: small enough for the cache, large enough to hide the call's overhead.
_MAX_ROWS = 256
_CPU_BLOCK_BYTES, _ACCELERATOR_BLOCK_BYTES = 2**22, 2**27
_SCALARS = 3 + len(Info._fields)  # That are copied out with each draw.
_LARGE_MATRIX = 2**14
_CPU_LANES = 8


class Layout(NamedTuple):
    chains: int
    scouts: int  # For each chain.
    datasets: int  # On a leading axis of every array. 0 for no such axis.
    shards: int  # Each has a thread, or there is one that spans the devices.
    width: int  # The chains in a shard. The last is padded.
    rows: int  # Of a chain's trace.
    block: int  # The most draws that are constrained and copied out at once.
    lanes: int  # Separate points that are evaluated together. With 1, chains also run in turn.
    devices: tuple[Any, ...]

    @classmethod
    def of(cls, model: Model, settings: Settings, datasets: int = 0) -> Layout:
        chains, used = settings.chains, devices.devices()
        each = chains if datasets else -(-chains // devices.parallelism())
        width = each if datasets else each * len(used)
        kept = sum(x.size for x in kept_outputs(model, settings.keep).values())
        room = _CPU_BLOCK_BYTES if devices.on_cpu() else _ACCELERATOR_BLOCK_BYTES
        together = each * max(1, datasets // len(used))  # The chains of one core or device.
        values = room // (together * settings.dtype.itemsize)  # For each of them.
        # A block that is longer than the window lengthens the trace too.
        fitting = min(values // (kept + _SCALARS), max(WINDOW, values // model.dimension))
        block = 2 ** int(np.log2(np.clip(fitting, 1, _MAX_ROWS)))
        scouts = min(-(-STARTS // chains), MAX_SCOUTS)
        shards, rows = -(-chains // width), max(block, WINDOW)
        return cls(chains, scouts, datasets, shards, width, rows, block, lanes_for(model), used)

    def split(self, chains: Any) -> tuple[Any, ...]:
        """NumPy or JAX arrays that lead with the chain, as shards."""

        def shard(x: Any, first: int) -> Any:
            part = x[first : first + self.width]
            return part if len(part) == self.width else part[np.arange(self.width) % len(part)]

        firsts = range(0, self.chains, self.width)
        return tuple(jax.tree.map(lambda x, i=i: shard(x, i), chains) for i in firsts)

    def join(self, shards: tuple[Any, ...]) -> Any:
        def joined(*parts: Any) -> Any:
            whole = parts[0].__array_namespace__().concatenate(parts) if parts[1:] else parts[0]
            return whole[: self.chains]

        return jax.tree.map(joined, *shards)


def lanes_for(model: Model) -> int:
    """A CPU runs chains faster in turn than vectorised, unless they share a pass over a matrix."""
    if not devices.on_cpu():
        return STARTS
    has_matrix = any(x.ndim > 1 and x.size > _LARGE_MATRIX for x in jax.tree.leaves(model))
    return _CPU_LANES if has_matrix else 1
