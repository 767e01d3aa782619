"""A run that writes a checkpoint as it goes, and resumes from it.

Warm-up is a program with loops and branches, so it is not stored but run again, on the windows that
the file holds. It is deterministic, and arrives where it was. Once there are draws, the file holds
those and the state that continues them.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from pullback.model import Model
from pullback.model.starts import Init
from pullback.results import Fit
from pullback.results.checkpoint import CheckpointFile, DiskError
from pullback.sampling import continuation, identity
from pullback.sampling.run import Run
from pullback.sampling.settings import Settings

_SECONDS_BETWEEN_WRITES = 1.0
_GOES_ON = "It keeps what it had. The run goes on in memory: save the fit elsewhere."


@contextlib.contextmanager
def open_checkpoint(path: Any) -> Iterator[CheckpointFile | None]:
    """None if there is no path, or no room to begin the file."""
    file = None
    if path is not None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"checkpoint must be the path of a file, not {path!r}.")
        if jax.process_count() > 1:
            raise ValueError(
                "checkpoint works on one host only. On several, run in stages with pb.extend, and "
                "fit.save after each."
            )
        try:
            file = CheckpointFile(path)
        except DiskError as error:
            if os.path.getsize(path):
                raise
            warnings.warn(f"{error} {_GOES_ON}", stacklevel=4)
    with contextlib.closing(file) if file else contextlib.nullcontext():
        yield file


def run_with_checkpoint(
    file: CheckpointFile,
    model: Model,
    settings: Settings,
    init: Init,
    earlier: Fit | None,
    bar: tqdm,
    *,
    seeded: bool,
) -> Fit:
    if file.description and not seeded:
        settings = dataclasses.replace(settings, seed=file.description["settings"]["seed"])
    run = Run.start(model, settings, init, bar)
    writer, description = _Writer(file, run), identity.describe(run, earlier)
    state = file.state()
    if file.description is None:
        writer.write(lambda: file.describe(description), commit=True)
    else:
        _refuse(file, identity.difference(file.description, description))
    if state:
        planned = int(state.continuation["planned"])
        continuation.restore(run.warmup, run.recording, state, planned)
        if not state.is_incomplete:
            stored = file.fit()
            _refuse(file, continuation.difference(run.chains, stored))
            return stored
        for first, block in file.blocks(state):
            run.recording.put(first, block)
        so_far = run.recording.fit(state.tuning, state.seed)
        stored = dataclasses.replace(state, draws=so_far.draws, stats=so_far.stats)
        _refuse(file, continuation.difference(run.chains, stored))
        del so_far, stored  # They would keep the arrays that until_ess outgrows.
        writer.saved = run.recording.start, run.recording.progress.done
    else:
        run.chains.journal = writer
        run.warm_up(earlier, keep_starts=init is not None)
    fit = run.finish_or_interrupt(writer.save_if_due)
    if not fit.is_incomplete:
        writer.save(fit)
    return fit


def _refuse(file: CheckpointFile, difference: str | None) -> None:
    if difference:
        raise ValueError(
            f"{file.label} is from a different call: {difference}. It has been left alone. Repeat "
            "that call to resume, or name another file."
        )


class _Writer:
    """Writes what is new about once a second. After a failure the run goes on without it."""

    def __init__(self, file: CheckpointFile, run: Run) -> None:
        self._file, self._run = file, run
        self._committed, self._has_failed = time.monotonic(), False
        self.saved = -1, 0  # The iteration at which the stored draws start, and their number.

    def recall(self, window: str) -> Iterator[np.ndarray]:
        return iter(()) if self._has_failed else self._file.warmup(window)

    def note(self, window: str, rows: np.ndarray) -> None:
        self.write(lambda: self._file.add_warmup(window, rows), commit=self._is_due())

    def save_if_due(self) -> None:
        recording = self._run.recording
        # The checks that follow the last draw can be long too.
        if self._is_due() or recording.progress.done == recording.planned:
            self.save(self._run.so_far())

    def save(self, fit: Fit) -> None:
        start, done = self._run.recording.start, self._run.recording.progress.done
        first = self.saved[1] if self.saved[0] == start else 0
        block = dataclasses.replace(_draws_from(fit, first), continuation={}, model_problems=[])
        self.write(lambda: self._file.add_draws(first, block, _draws_from(fit, -1)), commit=True)
        self.saved = start, done

    def write(self, change: Callable[[], None], *, commit: bool) -> None:
        if self._has_failed:
            return
        try:
            with self._file.explaining():
                change()
                if commit:
                    self._file.commit()
                    self._committed = time.monotonic()
        except (OSError, ValueError) as error:
            self._has_failed = True
            warnings.warn(f"{error} {_GOES_ON}", stacklevel=2)

    def _is_due(self) -> bool:
        return time.monotonic() - self._committed > _SECONDS_BETWEEN_WRITES


def _draws_from(fit: Fit, first: int) -> Fit:
    draws, stats = ({k: x[:, first:] for k, x in each.items()} for each in (fit.draws, fit.stats))
    return dataclasses.replace(fit, draws=draws, stats=stats)
