"""What happens between chunks: a progress bar for people, and a limit on time."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator
from typing import Any

import jax
from tqdm import tqdm

from pullback.sampling.backend.devices import agreed
from pullback.sampling.settings import as_positive


class OutOfTime(KeyboardInterrupt):
    """Ends a run by the same path as Ctrl-C."""


@contextlib.contextmanager
def restoring_interrupts() -> Iterator[None]:
    """JAX turns Ctrl-C within a callback into an error of its own, and keeps only the text."""
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if str(error).rstrip(": \n").endswith("\nKeyboardInterrupt"):
            raise KeyboardInterrupt from None
        raise


class Monitor:
    def __init__(self, progress: bool | None, deadline: float = math.inf) -> None:
        if progress is None:
            progress = "ipykernel" in sys.modules or sys.stderr.isatty()
        layout = "{desc}: {percentage:3.0f}%|{bar:24}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}]"
        self.bar = tqdm(
            desc="compiling", total=1, disable=not progress, leave=False, bar_format=layout
        )
        self.deadline = deadline

    def begin(self, name: str, total: int) -> None:
        self.bar.set_description_str(name, refresh=False)
        self.bar.reset(total)

    def show(self, done: int) -> None:
        if not self.bar.disable:
            self.bar.total = max(self.bar.total or 0, done)
            self.bar.update(done - self.bar.n)

    def check_time(self) -> None:
        if self.deadline < math.inf and agreed(time.monotonic() > self.deadline):
            raise OutOfTime


@contextlib.contextmanager
def monitoring(progress: bool | None, max_time: Any) -> Iterator[Monitor]:
    """By default the bar is shown in a terminal or a notebook only."""
    seconds = as_positive(max_time, "max_time", 3600)
    monitor = Monitor(progress, time.monotonic() + (seconds or math.inf))
    try:
        with monitor.bar, restoring_interrupts():
            yield monitor
    except OutOfTime:
        raise TimeoutError(
            f"max_time={seconds:g} seconds ran out before there were any draws. Allow more, or "
            "pass checkpoint= to pb.sample, so that the same call goes on from where it stopped."
        ) from None
