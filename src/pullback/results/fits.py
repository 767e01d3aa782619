"""The result of fitting many data sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pullback.results.fit import Fit, Tuning
from pullback.results.problems import Problem


@dataclass(frozen=True, repr=False, eq=False)
class Fits:
    """One fit for each data set: ``fits[i]`` is a `Fit`, unless a reducer was given.

    Attributes:
        draws: Shaped (dataset, chain, draw, ...). If a data set failed, its draws are NaN,
            and so all are floats.
        stats: Shaped (dataset, chain, draw).
        reduced: What the reducer returned, stacked over data sets, in place of draws and stats.
        problems: For each data set, why its fit cannot be trusted.
        least_ess: For each data set, the smallest bulk or tail ESS.
        worst_r_hat: For each data set, the largest R-hat.
        tunings: For each data set, or None where it failed.
    """

    draws: dict[str, np.ndarray]
    stats: dict[str, np.ndarray]
    reduced: dict[str, np.ndarray]
    parameters: tuple[str, ...]
    problems: list[list[Problem]]
    least_ess: np.ndarray
    worst_r_hat: np.ndarray
    num_gradients: np.ndarray
    tunings: list[Tuning | None]
    seed: int
    superchains: int | None
    _stamps: dict[int, dict[str, np.ndarray]] = field(default_factory=dict)  # Of each one's model.

    @property
    def healthy(self) -> np.ndarray:
        """Which data sets have no problems."""
        return np.array([not problems for problems in self.problems])

    def __len__(self) -> int:
        return len(self.problems)

    def __getitem__(self, index: int) -> Fit:
        tuning = self.tunings[index]
        if tuning is None:
            raise ValueError(f"Data set {index} has no fit. {self.problems[index][0]}")
        if not self.draws:
            raise ValueError("The draws were not kept, since reduce was given. Read .reduced.")
        fit = Fit(
            draws={name: x[index] for name, x in self.draws.items()},
            stats={name: x[index] for name, x in self.stats.items()},
            parameters=self.parameters,
            num_gradients=int(self.num_gradients[index]),
            seed=self.seed,
            tuning=tuning,
            superchains=self.superchains,
            continuation=dict(self._stamps.get(index % len(self), {})),
        )
        known = fit.problems
        fit.model_problems.extend(p for p in self.problems[index] if p not in known)
        return fit

    def store_draws(self, index: int, fit: Fit) -> None:
        store_row(self.draws, index, fit.draws, len(self))
        store_row(self.stats, index, fit.stats, len(self))
        self._stamps[index] = {name: fit.continuation[name] for name in ("model", "data")}

    def __repr__(self) -> str:
        return f"Fits({len(self)} data sets; {np.sum(~self.healthy)} with problems)"


def store_row(table: dict[str, np.ndarray], index: int, row: Mapping[str, Any], count: int) -> None:
    """Put one data set's arrays in a table. Rows that are never stored are NaN, or 0 if whole."""
    arrays = {name: np.asarray(value) for name, value in row.items()}
    for name, value in arrays.items():
        if name in table and value.shape not in ((), table[name].shape[1:]):
            raise ValueError(
                f"{name!r} has shape {value.shape}, but had {table[name].shape[1:]} for an earlier "
                "data set. It must have the same shape for all."
            )
    for name, value in arrays.items():
        if name not in table:
            blank = np.nan if value.dtype.kind == "f" else 0
            table[name] = np.full((count, *value.shape), blank, value.dtype)
        table[name][index] = value


def listed(indices: Sequence[int] | np.ndarray) -> str:
    return ", ".join(map(str, indices[:8])) + (", ..." if len(indices) > 8 else "")
