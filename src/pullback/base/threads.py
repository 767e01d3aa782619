"""Using every core. Compiled JAX calls and NumPy both release the GIL."""

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import threadpoolctl

from pullback.base.precision import with_current_settings
from pullback.base.resources import core_count


@functools.cache
def _pool() -> ThreadPoolExecutor:
    """Starting new threads for each call would rival a short run's own cost."""
    return ThreadPoolExecutor(core_count(), thread_name_prefix="pullback")


if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


class _BlasLimit:
    """The limit is the whole process's, so the first holder sets it and the last restores it."""

    def __init__(self) -> None:
        self._lock, self._holders, self._limit = threading.Lock(), 0, contextlib.ExitStack()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._limit.enter_context(_blas().limit(limits=1))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limit.close()


_BLAS_LIMIT = _BlasLimit()


def one_blas_thread(matters: bool) -> contextlib.AbstractContextManager[None]:
    """NumPy's BLAS threads spin while they wait, which on busy cores is up to 50 times slower."""
    return _BLAS_LIMIT.held() if matters else contextlib.nullcontext()


@functools.cache
def _blas() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def in_parallel[Item, Result](fn: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``[fn(item) for item in items]`` over all cores, under the caller's JAX settings."""
    waiting = iter(enumerate(items))
    results: dict[int, Result] = {}

    def work() -> None:
        for index, item in waiting:
            results[index] = fn(item)

    # This thread works too: it is already awake, and the items may be very short.
    count = min(len(items), core_count()) - 1
    helpers = [_pool().submit(with_current_settings(work)) for _ in range(count)]
    try:
        work()
    finally:
        collections.deque(waiting, maxlen=0)  # After an error or Ctrl-C, start nothing more.
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[index] for index in range(len(items))]
