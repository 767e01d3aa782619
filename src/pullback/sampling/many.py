"""Fitting one model to many data sets."""

from __future__ import annotations

import collections
import dataclasses
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from jax.typing import DTypeLike

from pullback.base.arrays import Seed
from pullback.base.precision import working_precision
from pullback.checks import require_right_log_dets
from pullback.model import Model, refresh
from pullback.model.starts import Init
from pullback.results import Fit, Fits, Problem, SamplingWarning
from pullback.results.fits import listed, store_row
from pullback.sampling.batch import batch_size, run_batch
from pullback.sampling.memory import require_room
from pullback.sampling.progress import begin_stage, progress_bar
from pullback.sampling.settings import Keep, Method, Settings


def sample_many(
    model: Model,
    datasets: Mapping[str, Any],
    *,
    seed: Seed | None = None,
    chains: int | None = None,
    draws: int | None = None,
    warmup: int | None = None,
    method: Method = "auto",
    init: Init = None,
    dtype: DTypeLike = np.float64,
    progress: bool | None = None,
    thin: int = 1,
    keep: Keep = None,
    reduce: Callable[[Fit], Mapping[str, Any]] | None = None,
) -> Fits:
    """Fit a model to each of many data sets, with its own tuning and diagnostics for each.

    A data set that cannot be fitted gets NaN results and a problem, and affects no other. The
    options are those of `sample`, with 4 chains by default on any device. Ctrl-C keeps the data
    sets that are finished.

    Args:
        datasets: The entries of the model's data that vary, each with a leading axis.
        reduce: Turns a `Fit` into a dict of numbers or arrays. These are kept in ``.reduced``, as
            floats, and the draws are dropped, so memory does not grow with their number.
    """
    refresh(model)
    require_right_log_dets(model)
    if chains is None and not isinstance(init, list | tuple):
        chains = 4
    settings = Settings.resolve(seed, chains, draws, warmup, method, dtype, init, thin, keep)
    columns = _columns(model, datasets)
    count = len(next(iter(columns.values())))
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
    with progress_bar(progress) as bar:
        begin_stage(bar, "data sets", count)
        done = 0
        try:
            for result in _fit_each(model, columns, count, settings, init):
                _store(fits, done, result, reduce)
                done += 1
                bar.update()
        except KeyboardInterrupt:
            if not done:
                raise
            _mark_unfinished(fits, done)
    if all(tuning is None for tuning in fits.tunings):
        raise ValueError(f"No data set could be fitted. For the first: {fits.problems[0][0]}")
    failed = [tuning is None for tuning in fits.tunings]
    for name, draws_of in fits.draws.items() if any(failed) else ():
        # Whole numbers and booleans cannot be NaN, and a 0 would pass for a result.
        fits.draws[name] = draws_of if draws_of.dtype.kind == "f" else draws_of.astype(float)
        fits.draws[name][failed] = np.nan
    _warn(fits)
    return fits


def _columns(model: Model, datasets: Any) -> dict[str, np.ndarray]:
    if not isinstance(model.data, dict) or not hasattr(datasets, "items") or not list(datasets):
        raise TypeError(
            "datasets must be a dict with some of the entries of the model's data dict."
        )
    columns = {name: _rows(name, column) for name, column in datasets.items()}
    sizes = {name: column.shape[:1] for name, column in columns.items()}
    if len(set(sizes.values())) > 1 or next(iter(sizes.values())) in ((), (0,)):
        raise ValueError(
            f"Each entry of datasets needs a leading axis with one row for each data set: {sizes}."
        )
    first = model.with_data({name: column[0] for name, column in columns.items()})
    for name in columns:
        if np.shape(first.data[name]) != np.shape(model.data[name]):
            raise ValueError(
                f"datasets[{name!r}] has shape {columns[name].shape}, but the model's entry has "
                f"shape {np.shape(model.data[name])}. It needs exactly one more, leading, axis."
            )
    return columns


def _rows(name: str, column: Any) -> np.ndarray:
    try:
        rows = np.ma.asanyarray(column)
    except ValueError:
        raise ValueError(
            f"The rows of datasets[{name!r}] differ in shape. Pad them, and pass a mask entry."
        ) from None
    return rows.astype(float).filled(np.nan) if np.ma.is_masked(rows) else rows.data


def _fit_each(
    model: Model, columns: dict[str, np.ndarray], count: int, settings: Settings, init: Init
) -> Iterator[Fit | Exception]:
    model = model.with_data({name: column[0] for name, column in columns.items()})
    seeds = np.random.SeedSequence(settings.seed).generate_state(count, np.uint64).tolist()
    with working_precision(settings.dtype):
        size = batch_size(model, settings, count)
    for start in range(0, count, size):
        members = [
            (
                model.with_data({name: column[i] for name, column in columns.items()}),
                dataclasses.replace(settings, seed=seeds[i]),
            )
            for i in range(start, min(start + size, count))
        ]
        with working_precision(settings.dtype):
            results = run_batch(members, init, size, varying=list(columns))
        yield from results


def _store(fits: Fits, index: int, fit: Fit | Exception, reduce: Callable[..., Any] | None) -> None:
    if isinstance(fit, Exception):
        fits.problems[index].append(Problem("failed", (), str(fit)))
        return
    fits.problems[index].extend(fit.problems)
    fits.least_ess[index] = fit.diagnostics.least_ess
    fits.worst_r_hat[index] = np.fmax.reduce(fit.diagnostics.r_hat)
    fits.num_gradients[index], fits.tunings[index] = fit.num_gradients, fit.tuning
    if reduce is None:
        store_row(fits.draws, index, fit.draws, len(fits))
        store_row(fits.stats, index, fit.stats, len(fits))
        return
    row = reduce(fit)
    if not isinstance(row, Mapping):
        raise TypeError(f"reduce must return a dict of numbers or arrays, not {row!r}.")
    store_row(fits.reduced, index, {k: np.asarray(x, float) for k, x in row.items()}, len(fits))


def _mark_unfinished(fits: Fits, done: int) -> None:
    message = f"The run was interrupted after {done} of {len(fits)} data sets."
    for index in range(done, len(fits)):
        fits.problems[index], fits.tunings[index] = [Problem("incomplete", (), message)], None
    for column in (fits.least_ess, fits.worst_r_hat, *fits.reduced.values()):
        column[done:] = np.nan


def _warn(fits: Fits) -> None:
    affected = collections.defaultdict(list)
    for index, problems in enumerate(fits.problems):
        for kind in {problem.kind for problem in problems}:
            affected[kind].append(index)
    for kind, indices in affected.items():
        example = next(problem for problem in fits.problems[indices[0]] if problem.kind == kind)
        message = f"{len(indices)} of {len(fits)} data sets ({listed(indices)}) report {kind}."
        warnings.warn(f"{message} The first: {example}", SamplingWarning, stacklevel=3)
