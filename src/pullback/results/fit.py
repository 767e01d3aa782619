"""The result of sampling."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback.base.extras import require
from pullback.results.datatree import to_datatree
from pullback.results.diagnostics import Diagnostics, diagnose, screen
from pullback.results.elements import Elements, chosen_names
from pullback.results.problems import Examination, Problem
from pullback.results.summary import Summary, diagnostic_columns, summarise

if TYPE_CHECKING:
    import pandas
    import xarray

_SCREEN_ABOVE = 3  # Elements.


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
    latent: str | None = None  # What is standardised together, given the rest.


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

    @functools.cached_property
    def screening(self) -> Diagnostics:
        """The diagnostics that `problems` rests on, which are exact wherever that matters."""
        elements = Elements(self.draws)
        if len(elements) <= _SCREEN_ABOVE or "diagnostics" in vars(self):
            return self.diagnostics
        return screen(elements, self.superchains)

    @property
    def problems(self) -> list[Problem]:
        """Why the run cannot be trusted. Empty for a healthy run."""
        return self.model_problems + self._problems_in_draws

    @property
    def is_incomplete(self) -> bool:
        """Whether the run was interrupted."""
        return any(problem.kind == "incomplete" for problem in self.model_problems)

    @functools.cached_property
    def _problems_in_draws(self) -> list[Problem]:
        return Examination(
            Elements(self.draws), self.parameters, self.stats, self.screening, self.superchains
        ).problems()

    def summary(
        self,
        names: str | Sequence[str] | None = None,
        *,
        quantiles: Sequence[float] = (0.025, 0.5, 0.975),
    ) -> Summary:
        """Mean, sd, quantiles, Monte Carlo errors, ESS and R-hat of some or all ``names``."""
        names = chosen_names(names, self.draws)
        if not all(0 <= q <= 1 for q in quantiles):
            raise ValueError(f"quantiles is {quantiles}, but each must be between 0 and 1.")
        everything, chosen = Elements(self.draws), Elements({k: self.draws[k] for k in names})
        rows = np.concatenate(
            [np.arange(len(everything))[everything.span(k)] for k in chosen.names]
        )
        checks = {name: x[rows] for name, x in diagnostic_columns(self.diagnostics).items()}
        notes = list(map(str, self.problems))
        return Summary(chosen.labels(), summarise(chosen, quantiles) | checks, notes)

    def to_pandas(self, names: str | Sequence[str] | None = None) -> pandas.DataFrame:
        """A copy of the draws: a row for each (chain, draw), and a column for each element."""
        pd = require("pandas", "pandas")
        shape = self.stats["lp"].shape
        index = pd.MultiIndex.from_product(map(range, shape), names=["chain", "draw"])
        parts = []
        for name in chosen_names(names, self.draws):
            labels = Elements({name: self.draws[name]}).labels()
            values = self.draws[name].reshape(len(index), len(labels)).copy()
            parts.append(pd.DataFrame(values, index, labels, copy=False))
        frame = pd.concat(parts, axis=1)
        frame.attrs["problems"] = list(map(str, self.problems))
        return frame

    def to_arviz(
        self,
        *,
        dims: Mapping[str, str | Sequence[str]] | None = None,
        coords: Mapping[str, Any] | None = None,
        log_likelihood: Mapping[str, Any] | None = None,
        posterior_predictive: Mapping[str, Any] | None = None,
        observed_data: Mapping[str, Any] | None = None,
        prior: Mapping[str, Any] | None = None,
        prior_predictive: Mapping[str, Any] | None = None,
    ) -> xarray.DataTree:
        """The fit as ArviZ takes it. Numbers are shared, not copied; ``attrs`` holds the problems.

        Args:
            dims: Names for an array's axes after chain and draw: ``{"effect": ["school"]}``.
                By default they are ``effect_dim_0`` and so on.
            coords: Labels along those axes: ``{"school": ["A", "B"]}``. By default 0, 1, ...
            log_likelihood: From `pb.log_likelihood`. LOO needs it.
            posterior_predictive: From `pb.predict`.
            observed_data: The observations, under the same names.
            prior: From ``model.sample_prior``.
            prior_predictive: From `pb.predict` on those draws.
        """
        groups = {
            "log_likelihood": log_likelihood,
            "posterior_predictive": posterior_predictive,
            "observed_data": observed_data,
            "prior": prior,
            "prior_predictive": prior_predictive,
        }
        return to_datatree(self, groups, dims or {}, coords or {})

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
