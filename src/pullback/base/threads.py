"""Using every core. Compiled JAX calls and NumPy both release the GIL."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import threadpoolctl

Item = TypeVar("Item")
Result = TypeVar("Result")


def core_count() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


# Threads start on first use. Starting new ones for each call would rival a short run's own cost.
_POOL = ThreadPoolExecutor(core_count(), thread_name_prefix="pullback")


def one_blas_thread(matters: bool) -> contextlib.AbstractContextManager[Any]:
    """NumPy's BLAS threads spin while they wait, which on busy cores is up to 50 times slower."""
    return _blas().limit(limits=1) if matters else contextlib.nullcontext()


@functools.cache
def _blas() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def in_parallel(fn: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``[fn(item) for item in items]`` over all cores."""
    waiting = iter(enumerate(items))
    results: dict[int, Result] = {}

    def work() -> None:
        for index, item in waiting:
            results[index] = fn(item)

    # This thread works too: it is already awake, and the items may be very short.
    helpers = [_POOL.submit(work) for _ in range(min(len(items), core_count()) - 1)]
    try:
        work()
    finally:
        collections.deque(waiting, maxlen=0)  # After an error or Ctrl-C, start nothing more.
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[index] for index in range(len(items))]
