"""Reasons not to trust a run, found from its draws and statistics alone."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from pullback.results.diagnostics import (
    ESS_LIMIT,
    MIN_DRAWS,
    RHAT_LIMIT,
    Diagnostics,
    ess,
    normal_scores,
    split,
)
from pullback.results.elements import Elements

_BFMI_LIMIT = 0.3
# Chains with this true E-BFMI or more are reported only at the rate of false alarms.
_HEALTHY_BFMI = 0.5
_MAX_SATURATED_SHARE = 0.1
# The chance that a healthy run fails a test, shared among all of its elements.
_FALSE_ALARM = 1e-3
# An R-hat that is reported however short the chains are, and however many the elements.
RHAT_CEILING = 1.1
# Draws a chain needs for its own behaviour to be judged. With fewer, only nested R-hat applies.
LONG_ENOUGH = 50


class SamplingWarning(UserWarning):
    """Raised once for each entry of ``Fit.problems``.

    Where warnings are errors, the one that stops a run carries its result as ``fit``: a
    `Fit`, or from `sample_many` the `Fits`.
    """

    fit: Any = None


@dataclass(frozen=True)
class Problem:
    """Why a run cannot be trusted. ``str()`` says what was seen and what to try next."""

    kind: str
    names: tuple[str, ...]
    message: str

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Examination:
    """A finished run, with a method for each thing that can be wrong with it."""

    elements: Elements
    parameters: Collection[str]
    stats: Mapping[str, np.ndarray]
    diagnostics: Diagnostics
    superchains: int | None = None

    def problems(self) -> list[Problem]:
        checks = (
            self._non_finite,
            self._coarse_density,
            self._coarse_values,
            self._frozen_chains,
            self._divergences,
            self._disagreement,
            self._low_ess,
            self._low_energy_mixing,
            self._saturated_trajectories,
        )
        with np.errstate(all="ignore"):
            return [problem for check in checks for problem in check()]

    def associated_with(self, series: np.ndarray, kind: str, message: str) -> Problem:
        """A problem that names the parameters which follow a statistic most closely."""
        return self._problem(kind, self._most_associated(series.astype(float))[0], message)

    def _problem(self, kind: str, indices: Iterable[int], message: str) -> Problem:
        """``message`` has ``{}`` where the elements are to be listed."""
        indices = list(indices)
        names = tuple(dict.fromkeys(map(self.elements.name, indices)))
        return Problem(kind, names, message.replace("{}", self.elements.listing(indices), 1))

    def _is_parameter(self) -> np.ndarray:
        mask = np.zeros(len(self.elements), bool)
        for name in self.parameters or self.elements.names:  # Only derived names may be kept.
            mask[self.elements.span(name)] = True
        return mask

    def _most_associated(self, series: np.ndarray) -> tuple[list[int], np.ndarray]:
        """The parameters whose ranks follow a statistic most closely, and all correlations."""
        centred = series - series.mean()
        unit = centred / np.sqrt(np.sum(centred**2) * centred.size)
        correlation = self.elements.map(lambda x: np.einsum("ecd,cd->e", normal_scores(x), unit))
        strength = np.where(self._is_parameter() & ~np.isnan(correlation), abs(correlation), -1)
        leading = _worst_first(strength, strength >= 0.7 * max(strength.max(), 0))
        return leading or np.flatnonzero(self._is_parameter()).tolist(), correlation

    def _non_finite(self) -> Iterator[Problem]:
        if not self.diagnostics.is_finite.all():
            yield self._problem(
                "non_finite",
                np.flatnonzero(~self.diagnostics.is_finite),
                "Some draws of {} are NaN or infinite. Check for overflow or a division by zero, "
                "and that the priors are proper and not absurdly wide.",
            )

    def _coarse_density(self) -> Iterator[Problem]:
        lp = self.stats["lp"]
        cure = "Use dtype=float64" if lp.dtype == np.float32 else "Centre and rescale the data"
        size = np.median(abs(lp))
        if np.spacing(size) > 0.05:
            yield self._problem(
                "precision",
                np.flatnonzero(self._is_parameter()),
                f"{lp.dtype} is too coarse for this density: near {size:.3g} it moves in steps of "
                f"{np.spacing(size):.2g}, which distorts the draws of {{}}. {cure}, or drop large "
                "constants from log_density.",
            )

    def _coarse_values(self) -> Iterator[Problem]:
        dtype = self.stats["lp"].dtype

        def steps_across(x: np.ndarray) -> np.ndarray:
            offsets = (x - x[:, :1, :1]).reshape(len(x), -1)  # Exactly 0 for a constant.
            squares = np.einsum("en,en->e", offsets, offsets) / offsets.shape[1]
            sd = np.sqrt(squares - offsets.mean(axis=1) ** 2)
            return np.where(squares > 0, sd / np.spacing(abs(x[:, 0, 0]).astype(dtype)), np.inf)

        coarse = self._is_parameter() & (self.elements.map(steps_across) < 4)
        if coarse.any():
            yield self._problem(
                "precision",
                np.flatnonzero(coarse),
                f"{dtype} is too coarse for {{}}: the draws span only a few representable values. "
                "Use float64, or write the model for a difference from a fixed value.",
            )

    def _frozen_chains(self) -> Iterator[Problem]:
        if self.elements.draws < MIN_DRAWS:
            return
        is_parameter = self._is_parameter()
        moves = self.elements.map(lambda x: (x != x[..., :1]).any(axis=-1).T)[:, is_parameter]
        frozen = ~moves.any(axis=1)
        if not self.parameters:  # A derived quantity may stand still in a chain that moves.
            frozen &= np.ptp(self.stats["lp"], axis=1) == 0
        # Among many short chains, a few reject every proposal by chance.
        if frozen.any() and (self.elements.draws >= LONG_ENOUGH or frozen.mean() > 0.2):
            varying = moves.any(axis=0) | frozen.all()
            yield self._problem(
                "frozen",
                np.flatnonzero(is_parameter)[varying],
                f"{_listed_chains(frozen)} are frozen: they never moved "
                "in {}. Check the density and its gradient where they stopped, or pass init.",
            )

    def _divergences(self) -> Iterator[Problem]:
        diverging = self.stats["diverging"]
        if not diverging.any():
            return
        leading, correlation = self._most_associated(diverging.astype(float))
        side = "high" if correlation[leading[0]] > 0 else "low"
        typical = np.median(self.elements.values(leading[0])[diverging])
        yield self._problem(
            "divergences",
            leading,
            f"{diverging.sum()} of {diverging.size} draws met a divergence or a NaN density, so "
            "part of the posterior may be missing. They follow {} most closely, at "
            f"{side} values (near {typical:.3g}). If a hierarchical prior or a hard bound is "
            "written in log_density, declare it in params. Otherwise use a tighter prior there, "
            "or reparameterise.",
        )

    def _chance_r_hat(self) -> np.ndarray:
        """The R-hat that chains with each element's ESS, if adequate, exceed only by chance."""
        halves = 2 * self.elements.chains
        spread = special.chdtri(halves - 1, _FALSE_ALARM / len(self.elements)) / (halves - 1)
        per_half = np.fmax(self.diagnostics.ess_behind_r_hat, ESS_LIMIT) / halves
        return np.clip(np.sqrt(1 + spread / per_half), RHAT_LIMIT, RHAT_CEILING)

    def _disagreement(self) -> Iterator[Problem]:
        r_hat, label = self.diagnostics.r_hat, "R-hat"
        high = r_hat > self._chance_r_hat()
        if self.superchains and not (self.elements.draws >= LONG_ENOUGH and high.any()):
            # At worst each chain is worth one draw, which sets how far superchains may differ.
            df, size = self.superchains - 1, self.elements.chains // self.superchains
            spread = special.chdtri(df, _FALSE_ALARM / len(self.elements)) / df
            r_hat, label = self.diagnostics.r_hat_nested, "nested R-hat"
            high = r_hat > max(RHAT_LIMIT, math.sqrt(1 + spread / size))
        if not high.any():
            return
        worst = _worst_first(r_hat, high)
        seen = f"The chains disagree about {{}} ({label} up to {r_hat[worst[0]]:.3f})"
        if self._has_separate_modes(self.elements.values(worst[0])):
            yield self._problem(
                "modes",
                worst,
                f"{seen}: they have settled in separate modes, whose weights these draws do not "
                "give. Break the symmetry, as with pb.ordered, or fit each mode from its own init.",
            )
        else:
            yield self._problem(
                "r_hat",
                worst,
                f"{seen}. Run more warmup and draws; if that does not help, check that the data "
                "and priors identify them.",
            )

    def _has_separate_modes(self, x: np.ndarray) -> bool:
        """Whether the two chains that are furthest apart each mix well, yet do not overlap."""
        medians = np.median(x, axis=1)
        pair = x[[medians.argmin(), medians.argmax()]]
        apart = np.quantile(pair[0], 0.95) < np.quantile(pair[1], 0.05)
        mixing = np.ptp(pair, axis=1).all() and ess(split(pair[:, None])).min() > 20
        return bool(apart and mixing)

    def _low_ess(self) -> Iterator[Problem]:
        if self.elements.draws < MIN_DRAWS:
            yield self._problem(
                "low_ess",
                np.flatnonzero(self._is_parameter()),
                f"There are too few draws to judge {{}}. Use at least {MIN_DRAWS} a chain.",
            )
            return
        least = np.fmin(self.diagnostics.ess_bulk, self.diagnostics.ess_tail)
        low = np.zeros(len(least), bool)
        for name in self.elements.names:
            own = least[self.elements.span(name)]
            own = own[~np.isnan(own)]
            if own.size:
                # An ESS is an estimate, and the least of many falls short by chance alone.
                allowance = math.exp(-0.25 * math.sqrt(2 * math.log(own.size)))
                limit = ESS_LIMIT * (1 if np.median(own) < ESS_LIMIT else allowance)
                low[self.elements.span(name)] = least[self.elements.span(name)] < limit
        if low.any():
            worst = _worst_first(-least, low)
            wanted = 100 * math.ceil(self.elements.draws * 1.5 * ESS_LIMIT / least[worst[0]] / 100)
            yield self._problem(
                "low_ess",
                worst,
                f"The effective sample size (ESS) of {{}} is as low as {least[worst[0]]:.0f}; "
                f"intervals need {ESS_LIMIT}. If nothing else is reported, use draws={wanted}.",
            )

    def _low_energy_mixing(self) -> Iterator[Problem]:
        if "energy" not in self.stats or self.elements.draws < LONG_ENOUGH:
            return
        energy = self.stats["energy"].astype(float)
        bfmi = np.mean(np.diff(energy) ** 2, axis=1) / energy.var(axis=1)
        if seen := low_energy_mixing(bfmi, self.elements.draws):
            yield self.associated_with(
                energy,
                "energy",
                f"{seen} It follows {{}} most closely. If a prior that depends on them is written "
                "in log_density, declare it in params. Otherwise give them lighter tails, or "
                "reparameterise.",
            )

    def _saturated_trajectories(self) -> Iterator[Problem]:
        saturated = self.stats.get("reached_max_treedepth")
        if saturated is not None and saturated.mean() > _MAX_SATURATED_SHARE:
            yield self._problem(
                "max_steps",
                np.flatnonzero(self._is_parameter()),
                f"The trajectories of {saturated.sum()} of {saturated.size} draws were cut short "
                "at the limit of about 1,000 steps, so the widest directions of {} may be "
                "unexplored. Run more warmup, centre and rescale the covariates, or use tighter "
                "priors where the data say little.",
            )


def low_energy_mixing(bfmi: np.ndarray, transitions: int) -> str | None:
    """A sentence that names the chains whose E-BFMI (Betancourt 2016) is too low, if any is.

    ``bfmi`` has a value for each chain, estimated from ``transitions`` energies. NaN is ignored.
    """
    bfmi = np.asarray(bfmi, float)
    known = bfmi[~np.isnan(bfmi)]
    if transitions < LONG_ENOUGH or not known.size:
        return None
    # Chains have about the same mean squared jump, so pooling variances gives the harmonic mean.
    with np.errstate(divide="ignore"):
        pooled = 1 / np.mean(1 / known)
    low = bfmi < _BFMI_LIMIT
    if pooled >= _BFMI_LIMIT:
        low &= bfmi < _chance_bfmi(known.size, transitions)
    if not low.any():
        return None
    return (
        f"The energy changes too slowly in {_listed_chains(low)}, with E-BFMI down to "
        f"{known.min():.2f} (under {_BFMI_LIMIT}), so the tails may be unexplored."
    )


def _chance_bfmi(chains: int, transitions: int) -> float:
    """The E-BFMI that the lowest of so many healthy chains falls under only by chance."""
    # E-BFMI is 2 (1 - r) for a lag-1 autocorrelation r, whose variance is about (1 - r^2) / n.
    # Energies are skewed, like a gamma variable, which widens that by up to about a quarter.
    log_sd = 1.25 * math.sqrt((4 / _HEALTHY_BFMI - 1) / transitions)
    return _HEALTHY_BFMI * math.exp(log_sd * special.ndtri(_FALSE_ALARM / chains))


def _listed_chains(selected: np.ndarray) -> str:
    indices = np.flatnonzero(selected)
    which = ", ".join(map(str, indices[:8])) + ", ..." * (len(indices) > 8)
    return f"{len(indices)} of {len(selected)} chains ({which})"


def _worst_first(badness: np.ndarray, selected: np.ndarray) -> list[int]:
    indices = np.flatnonzero(selected)
    return indices[np.argsort(-badness[indices], kind="stable")].tolist()
