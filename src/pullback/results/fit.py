"""The result of sampling."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pullback.results.diagnostics import Diagnostics, diagnose
from pullback.results.elements import Elements
from pullback.results.problems import Examination, Problem
from pullback.results.summary import Summary, diagnostic_columns, summarise


@dataclass(frozen=True)
class Tuning:
    """What warm-up settled on. Lengths are in whitened units, where a posterior sd is about 1."""

    method: str
    warmup: int
    step_size: float
    trajectory_length: float | None  # For HMC alone.
    transitions_per_draw: int
    metric: str
    standardised: tuple[str, ...]
    events: tuple[str, ...]  # What warm-up did about trouble that it saw, restarts included.


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """Draws from a posterior, with the evidence on whether to trust them.

    Attributes:
        draws: Natural-scale parameters and derived quantities, shaped (chain, draw, ...).
        stats: The sampler's statistics under ArviZ's names, shaped (chain, draw).
        parameters: The names in ``draws`` that are not derived.
        num_gradients: Gradient evaluations over all chains, warm-up included.
        seed: Reproduces the run, also when none was given.
        superchains: With many chains, the number of consecutive groups that shared a start.
        model_problems: The part of ``problems`` that took the model itself to find.
        continuation: Plain arrays, by name, from which the sampler can go on: its tuning and
            where each chain stopped.
    """

    draws: dict[str, np.ndarray]
    stats: dict[str, np.ndarray]
    parameters: tuple[str, ...]
    num_gradients: int
    seed: int
    tuning: Tuning
    superchains: int | None = None
    model_problems: list[Problem] = field(default_factory=list)
    continuation: dict[str, np.ndarray] = field(default_factory=dict)

    @functools.cached_property
    def diagnostics(self) -> Diagnostics:
        """R-hat and ESS of every element of ``draws``, in order."""
        return diagnose(Elements(self.draws), self.superchains)

    @property
    def problems(self) -> list[Problem]:
        """Why the run cannot be trusted. Empty for a healthy run."""
        return self.model_problems + self._problems_in_draws

    @functools.cached_property
    def _problems_in_draws(self) -> list[Problem]:
        return Examination(
            Elements(self.draws), self.parameters, self.stats, self.diagnostics, self.superchains
        ).problems()

    def summary(
        self,
        names: str | Sequence[str] | None = None,
        *,
        quantiles: Sequence[float] = (0.025, 0.5, 0.975),
    ) -> Summary:
        """Mean, sd, quantiles, Monte Carlo errors, ESS and R-hat of some or all ``names``."""
        names = list(self.draws if names is None else [names] if isinstance(names, str) else names)
        if not names or not set(names) <= set(self.draws):
            raise ValueError(f"names is {names}, but must be some of {list(self.draws)}.")
        if not all(0 <= q <= 1 for q in quantiles):
            raise ValueError(f"quantiles is {quantiles}, but each must be between 0 and 1.")
        everything, chosen = Elements(self.draws), Elements({k: self.draws[k] for k in names})
        rows = np.concatenate(
            [np.arange(len(everything))[everything.span(k)] for k in chosen.names]
        )
        checks = {name: x[rows] for name, x in diagnostic_columns(self.diagnostics).items()}
        labels = [chosen.label(index) for index in range(len(chosen))]
        return Summary(labels, summarise(chosen, quantiles) | checks, list(map(str, self.problems)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole fit to exactly ``path``, for `load`. It is a NumPy ``.npz`` archive.

        A file that is already there is replaced only once the new one is whole.
        """
        from pullback.results.storage import save

        save(self, path)

    def __repr__(self) -> str:
        chains, draws = self.stats["lp"].shape
        kinds = ", ".join(problem.kind for problem in self.problems) or "none"
        return f"Fit({chains} chains x {draws} draws of {', '.join(self.draws)}; problems: {kinds})"
