"""Fitting one model to many data sets."""

import collections
import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from pullback.base import columns
from pullback.base.arrays import Seed
from pullback.base.precision import working_precision
from pullback.checks import require_right_log_dets
from pullback.model import Model, refresh
from pullback.model.data import row_labels
from pullback.model.starts import Init
from pullback.results import Fit, Fits, Problem, SamplingWarning
from pullback.results.fits import listed, store_row
from pullback.sampling.backend.memory import require_room
from pullback.sampling.batch import Batches
from pullback.sampling.monitor import Monitor, monitoring, restoring_interrupts
from pullback.sampling.settings import Keep, Settings
from pullback.sampling.target import Target


def sample_many(
    model: Model,
    datasets: Mapping[str, Any],
    *,
    seed: Seed | None = None,
    chains: int | None = None,
    draws: int | None = None,
    warmup: int | None = None,
    method: str = "auto",
    init: Init = None,
    dtype: DTypeLike = np.float64,
    progress: bool | None = None,
    thin: int = 1,
    keep: Keep = None,
    reduce: Callable[[Fit], Mapping[str, Any]] | None = None,
    max_time: float | None = None,
) -> Fits:
    """Fit a model to each of many data sets, with its own tuning and diagnostics for each.

    A data set that cannot be fitted gets NaN results and a problem, and affects no other. The
    options are those of `sample`, with 4 chains by default on any device. Ctrl-C and
    ``max_time`` keep the data sets that are finished, and an error that stops the run carries them
    as its ``fit``.

    Args:
        datasets: The entries of the model's data that vary, each with a leading axis.
        reduce: Turns a `Fit` into a dict of numbers or arrays. These are kept in ``.reduced``, as
            floats, and the draws are dropped, so memory does not grow with their number. Where
            it raises, that data set gets NaN and a problem. If it raises for the whole of the
            first batch, the run stops.
    """
    with monitoring(progress, max_time) as monitor:
        refresh(model)
        require_right_log_dets(model)
        if chains is None and not isinstance(init, list | tuple):
            chains = 4
        settings = Settings.resolve(seed, chains, draws, warmup, method, dtype, init, thin, keep)
        stacks = _read(model, datasets)
        count = len(next(iter(stacks.values())))
        with working_precision(settings.dtype):
            require_room(model, settings, settings.draws, fits=1 if reduce else count)
        fits = Fits(
            draws={},
            stats={},
            reduced={},
            parameters=settings.kept(model.definition.params),
            problems=[[] for _ in range(count)],
            least_ess=np.full(count, np.nan),
            worst_r_hat=np.full(count, np.nan),
            num_gradients=np.zeros(count, int),
            tunings=[None] * count,
            seed=settings.seed,
            superchains=settings.superchains,
        )
        collector = _Collector(fits, reduce)
        try:
            _fit_each(model, stacks, settings, init, collector, monitor)
        except KeyboardInterrupt:
            if not collector.close():
                raise
        except Exception as error:
            if finished := collector.close():
                vars(error)["fit"] = fits
                error.add_note(f"This error's .fit holds {finished} finished data sets of {count}.")
            raise
        else:
            if not collector.close():
                first = fits.problems[0][0]
                raise ValueError(f"No data set could be fitted. For the first: {first}")
    try:
        _warn(fits)
    except SamplingWarning as error:
        error.fit = fits
        raise
    return fits


def _read(model: Model, datasets: Any) -> dict[str, np.ndarray]:
    if not isinstance(model.data, dict) or not columns.is_table(datasets) or not list(datasets):
        raise TypeError(
            "datasets must be a dict with some of the entries of the model's data dict."
        )
    given = columns.entries(datasets, "datasets")
    stacks = {
        name: columns.read_stack(x, columns.entry_name("datasets", name))
        for name, x in given.items()
    }
    sizes = {name: stack.shape[:1] for name, stack in stacks.items()}
    if len(set(sizes.values())) > 1 or next(iter(sizes.values())) in ((), (0,)):
        raise ValueError(
            f"Each entry of datasets needs a leading axis with one row for each data set: {sizes}."
        )
    first = _member(model, stacks, 0)
    for name in stacks:
        if np.shape(first.data[name]) != np.shape(model.data[name]):
            raise ValueError(
                f"datasets[{name!r}] has shape {stacks[name].shape}, but the model's entry has "
                f"shape {np.shape(model.data[name])}. It needs exactly one more, leading, axis."
            )
    _require_paired(model, given)
    return stacks


def _require_paired(model: Model, given: Mapping[str, Any]) -> None:
    """Each data set's rows must be in one order, in the entries that vary and those that stay."""
    kept = {name: x for name, x in model.packed_data.items() if name not in given}
    shared = row_labels(kept)
    lengths = {len(x) for x in jax.tree.leaves(kept) if x.ndim}
    listed_rows: dict[int, dict[str, Any]] = collections.defaultdict(dict)
    for name, entry in given.items():
        label = columns.entry_name("datasets", name)
        if columns.rows_of(entry) is not None and hasattr(entry, "columns"):
            shared[f"the columns of {label}"] = entry.columns
        has_items = isinstance(entry, list | tuple) or columns.has_nested_cells(entry)
        for i, item in enumerate(entry if has_items else ()):
            if (rows := columns.rows_of(item)) is not None:
                listed_rows[i][f"{label}[{i}]"] = rows
    columns.require_same_order(shared)
    # An entry that stays has one order, even if it has no labels, so all must follow the first.
    shared |= {name: rows for name, rows in listed_rows[0].items() if len(rows) in lengths}
    for own in listed_rows.values():
        columns.require_same_order(shared | own)


def _member(model: Model, stacks: Mapping[str, np.ndarray], index: int) -> Model:
    return model.with_data({name: stack[index, ...] for name, stack in stacks.items()})


class _Collector:
    """Puts results into `Fits`, so that however the run ends, no finished fit is lost."""

    def __init__(self, fits: Fits, reduce: Callable[[Fit], Mapping[str, Any]] | None) -> None:
        self.fits, self.reduce = fits, reduce
        self.waiting: dict[int, Fit | Exception] = {}
        self.stored = np.zeros(len(fits), bool)
        self.reduce_has_worked = False
        self.unreduced: list[tuple[int, Fit, Exception]] = []  # Kept until it has.

    def store(self, index: int) -> None:
        fit = self.waiting.pop(index)
        _store(self.fits, index, fit)
        if isinstance(fit, Fit) and self.reduce is None:
            self.fits.store_draws(index, fit)
        elif isinstance(fit, Fit) and self.reduce is not None:
            self._store_reduced(index, fit, self.reduce)
        self.stored[index] = True

    def require_working_reduce(self) -> None:
        """One that has failed on every fit so far is a mistake, which should not take all night."""
        if self.unreduced:
            raise self.unreduced[0][2]

    def close(self) -> int:
        """Store what is waiting, mark what is unfinished, and count the fits."""
        with contextlib.suppress(KeyboardInterrupt):  # It may be `reduce` that takes too long.
            for index in sorted(self.waiting):
                self.store(index)
        for index, fit, _ in self.unreduced:
            self.fits.store_draws(index, fit)
        fits, unfinished = self.fits, ~self.stored
        message = f"The run was interrupted after {self.stored.sum()} of {len(fits)} data sets."
        for index in np.flatnonzero(unfinished).tolist():
            fits.problems[index], fits.tunings[index] = [Problem("incomplete", (), message)], None
        for column in (fits.least_ess, fits.worst_r_hat, *fits.reduced.values()):
            column[unfinished] = np.nan
        failed = [tuning is None for tuning in fits.tunings]
        for name, draws in fits.draws.items() if any(failed) else ():
            # Whole numbers and booleans cannot be NaN, and a 0 would pass for a result.
            fits.draws[name] = draws if draws.dtype.kind == "f" else draws.astype(float)
            fits.draws[name][failed] = np.nan
        return failed.count(False)

    def _store_reduced(self, index: int, fit: Fit, reduce: Callable[[Fit], Any]) -> None:
        try:
            row = reduce(fit)
            if not isinstance(row, Mapping):
                raise TypeError(f"reduce must return a dict of numbers or arrays, not {row!r}.")
            floats = {name: np.asarray(x, float) for name, x in row.items()}
            store_row(self.fits.reduced, index, floats, len(self.fits))
        except Exception as error:  # A user's function may raise anything.
            message = f"reduce raised {error!r}, so this data set's results are NaN."
            self.fits.problems[index].append(Problem("reduce", (), message))
            if not self.reduce_has_worked:
                self.unreduced.append((index, fit, error))
        else:
            self.reduce_has_worked, self.unreduced = True, []


def _store(fits: Fits, index: int, fit: Fit | Exception) -> None:
    """All but the draws."""
    if isinstance(fit, Exception):
        fits.problems[index].append(Problem("failed", (), str(fit)))
        return
    fits.problems[index].extend(fit.problems)
    fits.least_ess[index] = fit.diagnostics.least_ess
    fits.worst_r_hat[index] = np.fmax.reduce(fit.diagnostics.r_hat)
    fits.num_gradients[index], fits.tunings[index] = fit.num_gradients, fit.tuning


@restoring_interrupts()
def _fit_each(
    model: Model,
    stacks: Mapping[str, np.ndarray],
    settings: Settings,
    init: Init,
    collector: _Collector,
    monitor: Monitor,
) -> None:
    model, count = _member(model, stacks, 0), len(collector.fits)
    seeds = np.random.SeedSequence(settings.seed).generate_state(count, np.uint64).tolist()
    monitor.begin("data sets", count)
    with working_precision(settings.dtype):
        batches = Batches(model, settings, init, count, list(stacks), monitor.deadline)
    for start in range(0, count, batches.together):
        indices = range(start, min(start + batches.together, count))
        with working_precision(settings.dtype):
            targets = {
                i: Target(_member(model, stacks, i), dataclasses.replace(settings, seed=seeds[i]))
                for i in indices
            }
            batches.fit(targets, collector.waiting.update)
        for index in indices:
            collector.store(index)
            monitor.show(index + 1)
        collector.require_working_reduce()


def _warn(fits: Fits) -> None:
    affected = collections.defaultdict(list)
    for index, problems in enumerate(fits.problems):
        for kind in {problem.kind for problem in problems}:
            affected[kind].append(index)
    for kind, indices in affected.items():
        example = next(problem for problem in fits.problems[indices[0]] if problem.kind == kind)
        message = f"{len(indices)} of {len(fits)} data sets ({listed(indices)}) report {kind}."
        warnings.warn(f"{message} The first: {example}", SamplingWarning, stacklevel=3)
