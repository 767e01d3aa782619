"""Rank-normalised R-hat and effective sample sizes, for many elements at once.

These follow Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), "Rank-normalization, folding,
and localization", and for nested R-hat Margossian et al. (2024). They are tested against ArviZ,
which is too slow to import on every run. Arrays are shaped (element, chain, draw).
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from pullback.results.elements import Elements

MIN_DRAWS = 4
RHAT_LIMIT = 1.01
ESS_LIMIT = 400
_TAIL_PROBABILITIES = (0.05, 0.95)
# Chains that mix well need only the first few autocorrelations, which cost less than an FFT.
_DIRECT_LAGS = 10
# An element that is this close to normal, and this far from both limits, need not be ranked.
_NEARLY_NORMAL, _AMPLE_ESS, _SAFE_R_HAT = 0.995, 1.4 * ESS_LIMIT, 1.006


class Diagnostics(NamedTuple):
    """One value for each element. NaN where it is not defined, as for a constant."""

    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    r_hat: np.ndarray
    r_hat_nested: np.ndarray
    ess_behind_r_hat: np.ndarray  # Sets how far R-hat strays from 1 by chance.
    is_finite: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> Diagnostics:
        return cls._make([*rows[:-1], rows[-1] == 1])

    @property
    def least_ess(self) -> float:
        """The smallest bulk or tail ESS."""
        return float(np.fmin.reduce(np.fmin(self.ess_bulk, self.ess_tail)))


def diagnose(elements: Elements, superchains: int | None = None) -> Diagnostics:
    """``superchains`` counts the runs of consecutive chains that shared a start."""
    return Diagnostics.of(elements.map(lambda block: _diagnose(block, superchains)))


def screen(elements: Elements, superchains: int | None = None) -> Diagnostics:
    """`diagnose`, several times faster: exact near or past a limit, and close elsewhere."""

    def run(x: np.ndarray) -> np.ndarray:
        centred = (x - x.mean(axis=(1, 2), keepdims=True)).astype(np.float32)
        rows = _diagnose(centred, superchains, ranked=False)
        quick = Diagnostics.of(rows)
        is_clear = np.minimum(quick.ess_bulk, quick.ess_tail) > _AMPLE_ESS
        is_clear &= np.fmax(quick.r_hat, quick.r_hat_nested) < _SAFE_R_HAT
        if not is_clear.all():
            rows[:, ~is_clear] = _diagnose(x[~is_clear], superchains)
        return rows

    return Diagnostics.of(elements.map(run))


def split(x: np.ndarray) -> np.ndarray:
    """Each chain as two halves, so that a trend shows as disagreement."""
    half = x.shape[-1] // 2
    if x.shape[-1] % 2:
        x = np.delete(x, half, axis=-1)
    return x.reshape(len(x), 2 * x.shape[1], half)


def r_hat(x: np.ndarray) -> np.ndarray:
    means, within = _means_and_variance(x)
    return np.sqrt(means.var(axis=1, ddof=1) / within + 1 - 1 / x.shape[-1])


def ess(x: np.ndarray) -> np.ndarray:
    """The effective sample size of the mean, by Geyer's initial monotone sequence."""
    _, chains, draws = x.shape
    means = x.mean(axis=-1)
    centred = x - means[..., None]
    between = means.var(axis=1, ddof=1)
    lags = range(min(_DIRECT_LAGS, draws))
    sums = [_products(centred[..., k:], centred[..., : draws - k]) for k in lags]
    time, finished = _autocorrelation_time(np.stack(sums, axis=1), between, chains, draws)
    if not finished.all():
        size = fft.next_fast_len(2 * draws, real=True)
        spectrum = fft.rfft(centred[~finished], size)
        all_sums = fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=1), size)[:, :draws]
        time[~finished], _ = _autocorrelation_time(all_sums, between[~finished], chains, draws)
    total = chains * draws
    return np.where(sums[0] + between == 0, total, total / np.maximum(time, 1 / np.log10(total)))


def normal_scores(x: np.ndarray) -> np.ndarray:
    """Each value as the normal quantile of its rank over all chains. Ties share a rank."""
    flat = x.reshape(len(x), -1)
    size = flat.shape[1]
    order = (np.argsort(flat, axis=1) + size * np.arange(len(x))[:, None]).ravel()
    ordered = flat.ravel()[order]
    is_first = np.ones(ordered.size + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:-1])
    is_first[::size] = True
    edges = np.flatnonzero(is_first)
    counts = np.diff(edges)
    scores = np.empty(ordered.size)
    twice_rank = 2 * (edges[:-1] % size) + counts - 1
    scores[order] = np.repeat(_score_table(size)[twice_rank], counts)
    return scores.reshape(x.shape)


@functools.lru_cache(maxsize=2)
def _score_table(size: int) -> np.ndarray:
    ranks = 1 + np.arange(2 * size - 1) / 2
    return special.ndtri((ranks - 3 / 8) / (size + 1 / 4))


def _diagnose(x: np.ndarray, superchains: int | None, *, ranked: bool = True) -> np.ndarray:
    """Unranked, values stand in for their normal scores. Where they cannot, the result is NaN."""
    result = np.full((len(Diagnostics._fields), len(x)), np.nan)
    ordered = np.sort(x.reshape(len(x), -1), axis=1)
    result[-1] = np.isfinite(ordered[:, [0, -1]]).all(axis=1)
    if x.shape[-1] < MIN_DRAWS:
        return result
    halves = split(x)
    middle = _quantile(ordered, 0.5) if halves.size == x.size else np.median(halves, axis=(1, 2))
    distance = np.abs(halves - middle[:, None, None])
    if ranked:
        bulk, folded = normal_scores(halves), normal_scores(distance)
    else:
        bulk, folded = halves, np.sqrt(distance)  # The root of a half-normal is nearly normal.
    tails = [halves <= _quantile(ordered, p)[:, None, None] for p in _TAIL_PROBABILITIES]
    ess_bulk, *ess_tails = ess(np.concatenate([bulk, *tails])).reshape(3, -1)
    of_bulk, of_folded = r_hat(bulk), r_hat(folded)

    behind = ess_bulk.copy()
    from_folded = of_folded > np.maximum(of_bulk, RHAT_LIMIT)
    if from_folded.any():
        behind[from_folded] = ess(folded[from_folded])
    if superchains:
        result[3] = np.fmax(_nested_r_hat(bulk, superchains), _nested_r_hat(folded, superchains))
    result[[0, 1, 2, 4]] = ess_bulk, np.minimum(*ess_tails), np.fmax(of_bulk, of_folded), behind
    result[:-1, np.isnan(ordered[:, -1]) | (ordered[:, 0] == ordered[:, -1])] = np.nan
    if not ranked:
        scores = _score_table(ordered.shape[1])[::2]
        ordered, scale = ordered.astype(float), np.sqrt(np.einsum("n,n", scores, scores))
        likeness = np.einsum("en,n->e", ordered, scores) / np.linalg.norm(ordered, axis=1) / scale
        result[:-1, ~(likeness > _NEARLY_NORMAL)] = np.nan
    return result


def _quantile(ordered: np.ndarray, probability: float) -> np.ndarray:
    below, share = divmod(probability * (ordered.shape[1] - 1), 1)
    low, high = ordered[:, int(below)], ordered[:, int(below) + 1]
    return (low + high) / 2 if share == 0.5 else low + share * (high - low)


def _products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ecd,ecd->ec", a, b).sum(axis=1, dtype=float)


def _means_and_variance(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each chain's mean, and the mean variance within a chain."""
    _, chains, draws = x.shape
    means = x.mean(axis=-1)
    centred = x - means[..., None]
    return means, _products(centred, centred) / (chains * (draws - 1))


def _nested_r_hat(x: np.ndarray, superchains: int) -> np.ndarray:
    means, within_chains = _means_and_variance(x)
    means = means.reshape(len(x), superchains, -1)
    within = within_chains + means.var(axis=-1, ddof=1).mean(axis=-1)
    return np.sqrt(1 + means.mean(axis=-1).var(axis=-1, ddof=1) / within)


def _autocorrelation_time(
    lagged_sums: np.ndarray, between: np.ndarray, chains: int, draws: int
) -> tuple[np.ndarray, np.ndarray]:
    """The time, and whether the lags given were enough to end the sequence."""
    covariance = lagged_sums / (chains * draws)
    within = covariance[:, :1] * draws / (draws - 1)
    correlation = 1 - (within - covariance) / (covariance[:, :1] + between[:, None])
    correlation[:, 0] = 1
    count = correlation.shape[1] // 2
    even = correlation[:, 0 : 2 * count : 2]
    pairs = even + correlation[:, 1 : 2 * count : 2]
    index = np.arange(count)
    ends = ~(pairs > 0) | (2 * index + 4 >= draws)
    last = ends.argmax(axis=1)
    rows = np.arange(len(pairs))
    body = np.sum(np.minimum.accumulate(pairs, axis=1), axis=1, where=index < last[:, None])
    rest = np.where(pairs[rows, last] >= 0, even[rows, last], np.maximum(even[rows, last], 0))
    return 2 * body + rest - 1, ends.any(axis=1)
