"""Writing a run's state to a checkpoint as it goes, and reading it back."""

import contextlib
import dataclasses
import json
import os
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from pullback.results import Fit
from pullback.results.checkpoint import CheckpointFile, DiskError
from pullback.sampling import identity
from pullback.sampling.continuation import Continuation, centring_in, latent_arrays
from pullback.sampling.driver import Driver
from pullback.sampling.run import Run
from pullback.sampling.stages import Summary
from pullback.sampling.state import RunState, Trace
from pullback.sampling.warmup import History, Warmup, first_chains

_SECONDS_BETWEEN_WRITES = 1.0
_MAX_WRITING_SHARE = 0.1  # Of the time, however large the state is.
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


class Checkpoint:
    """Writes what is new about once a second. After a failure the run goes on without it."""

    def __init__(self, file: CheckpointFile, driver: Driver, description: dict[str, Any]) -> None:
        self._file, self._driver, self._description = file, driver, description
        self._due, self._has_failed = time.monotonic() + _SECONDS_BETWEEN_WRITES, False
        self._saved = 0  # Draws.
        self._unsaved: tuple[History, RunState, int] | None = None
        if file.description is not None:
            self._refuse(identity.call_difference(file.description, description))

    def stored_draws(self) -> Fit | Run | None:
        """The finished fit, or the run where its draws stopped, or None before there were any."""
        if (state := self._file.state()) is None:
            return None
        stored = Continuation.of(state, self._file.label)
        if not state.is_incomplete:
            fit = self._file.fit()
            self._refuse(identity.model_difference(self._driver, fit, stored))
            return fit
        run = Run.resume(self._driver, state, stored, self._file.blocks(state))
        so_far = run.so_far()
        fit = dataclasses.replace(state, draws=so_far.draws, stats=so_far.stats)
        self._refuse(identity.model_difference(self._driver, fit, stored))
        self._saved = stored.done
        return run

    def stored_warmup(self, warmup: Warmup) -> tuple[RunState, int] | None:
        """Bring ``warmup`` to where it stopped. Other software may differ, so it starts anew."""
        stored = self._file.description
        if stored is None or stored["software"] != self._description["software"]:
            self._write(lambda: self._file.describe(self._description))
            return None
        if (arrays := self._file.warmup()) is None:
            return None
        summaries, events, num_gradients, done = json.loads(arrays["history"].item())
        summaries = tuple(Summary(*row) for row in summaries)
        points = arrays["landmarks"], arrays["retreat"]
        warmup.replay(History(summaries, tuple(events), *points, num_gradients))
        layout = self._driver.layout
        start = warmup.start.coordinates
        start = start._replace(
            centring=centring_in(arrays, warmup.target.identity.partial_centring)
        )
        like = start, first_chains(warmup.target, warmup.start.point, layout)
        coordinates, chains = jax.tree.map_with_path(
            lambda path, _: arrays[jax.tree_util.keystr(path)], like
        )
        spare = (0, 0), (0, layout.rows - chains.trace.position.shape[1]), (0, 0)
        chains = chains._replace(trace=Trace(*(np.pad(x, spare) for x in chains.trace)))
        return self._driver.place([coordinates], [chains]), done

    def note_warmup(self, warmup: Warmup, state: RunState, done: int) -> None:
        self._unsaved = warmup.history(), state, done
        if self._is_due():
            self.flush_warmup()

    def flush_warmup(self) -> None:
        if self._unsaved is None:
            return
        history, state, done = self._unsaved
        executor = self._driver.executor

        def save() -> None:
            (coordinates,) = executor.fetch(state.coordinates)
            try:
                (chains,) = executor.fetch_chains(state.shards)
            except RuntimeError:
                if any(shard.trace.position.is_deleted() for shard in state.shards):
                    return  # Ctrl-C cut short the chunk that took it. The last write stands.
                raise
            window = chains._replace(trace=chains.trace.window)
            text = json.dumps([history.summaries, history.events, history.num_gradients, done])
            arrays = {"history": np.asarray(text), "landmarks": history.landmarks}
            arrays |= {"retreat": history.retreat} | latent_arrays(coordinates.centring)
            leaves = jax.tree.leaves_with_path((coordinates, window))
            self._file.save_warmup(arrays | {jax.tree_util.keystr(path): x for path, x in leaves})

        self._write(save)
        self._unsaved = None

    def note_draws(self, run: Run) -> None:
        # The checks that follow the last draw can be long too.
        if self._is_due() or run.recording.progress.done == run.recording.planned:
            self.save(run.so_far())

    def save(self, fit: Fit) -> None:
        first, self._unsaved = self._saved, None
        block = dataclasses.replace(_draws_from(fit, first), continuation={}, model_problems=[])
        self._write(lambda: self._file.add_draws(first, block, _draws_from(fit, -1)))
        self._saved = fit.stats["lp"].shape[1]

    def _write(self, change: Callable[[], None]) -> None:
        if self._has_failed:
            return
        began = time.monotonic()
        try:
            with self._file.explaining():
                change()
                self._file.commit()
        except (OSError, ValueError) as error:
            self._has_failed = True
            warnings.warn(f"{error} {_GOES_ON}", stacklevel=2)
        pause = (time.monotonic() - began) / _MAX_WRITING_SHARE
        self._due = time.monotonic() + _SECONDS_BETWEEN_WRITES * max(1, pause)

    def _is_due(self) -> bool:
        return time.monotonic() >= self._due

    def _refuse(self, difference: str | None) -> None:
        if difference:
            raise ValueError(
                f"{self._file.label} is from a different call: {difference}. It has been left "
                "alone. Repeat that call to resume, or name another file."
            )


def _draws_from(fit: Fit, first: int) -> Fit:
    draws, stats = ({k: x[:, first:] for k, x in each.items()} for each in (fit.draws, fit.stats))
    return dataclasses.replace(fit, draws=draws, stats=stats)
