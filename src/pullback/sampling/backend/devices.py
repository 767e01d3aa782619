"""The devices that a run uses, and moving arrays to and from them.

Every host runs the same Python on the same gathered results, so all of them take the same
decisions and end with the whole fit.
"""

import functools
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Sharding

from pullback.base.resources import core_count


def devices() -> tuple[Any, ...]:
    """Every device of every host, unless ``jax.default_device`` names one.

    CPU devices only divide a host's cores, and another library may have asked for a hundred. One
    host uses threads instead, and several use no more devices than they have cores.
    """
    chosen = jax.config.jax_default_device
    found = jax.devices(chosen) if chosen is None or isinstance(chosen, str) else [chosen]
    if found[0].platform != "cpu":
        return tuple(found)
    hosts = sorted({device.process_index for device in found})
    if len(hosts) == 1:
        return (found[0],)
    by_host = ([device for device in found if device.process_index == host] for host in hosts)
    return tuple(device for own in by_host for device in own[: _cores_of_first_host()])


def on_cpu() -> bool:
    return devices()[0].platform == "cpu"


def parallelism() -> int:
    """How many programs can run side by side."""
    return core_count() if len(devices()) == 1 and on_cpu() else len(devices())


def agreed(value: int) -> int:
    """The first host's value."""
    if jax.process_count() == 1 or len(devices()) == 1:
        return value
    return int(multihost_utils.broadcast_one_to_all(np.int32(value)))


def to_devices(x: np.ndarray, sharding: Sharding) -> jax.Array:
    return jax.make_array_from_callback(np.shape(x), sharding, np.asarray(x).__getitem__)


def to_host(x: jax.Array | np.ndarray) -> np.ndarray:
    if isinstance(x, jax.Array) and not x.is_fully_addressable:
        x = multihost_utils.process_allgather(x, tiled=True)
    return np.asarray(x)


@functools.cache
def _cores_of_first_host() -> int:
    return int(multihost_utils.broadcast_one_to_all(np.int32(core_count())))
