"""Using every core. Compiled JAX calls and NumPy both release the GIL."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def core_count() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


# Threads start on first use. Starting new ones for each call would rival a short run's own cost.
_POOL = ThreadPoolExecutor(core_count(), thread_name_prefix="pullback")


def in_parallel(fn: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``[fn(item) for item in items]`` over all cores. ``fn`` must not call this function."""
    if len(items) == 1:
        return [fn(items[0])]
    futures = [_POOL.submit(fn, item) for item in items]
    try:
        wait(futures)
    finally:
        for future in futures:
            future.cancel()
    return [future.result() for future in futures]
