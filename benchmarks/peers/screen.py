"""Finding the elements of a large parameter that are likely to score worst.

ArviZ takes milliseconds for each element, so it gets only these. Draws are (chain, draw, element).
"""

import numpy as np
from scipy import fft

_KEPT = 16  # For each statistic.
_FEW = 64  # So few elements are all kept.
_BLOCK = 2**19  # Values at a time.
_BATCHES = 20  # For each chain.


def poorly_mixed(x: np.ndarray) -> np.ndarray:
    """Indices of the elements with the least ESS or the largest R-hat."""
    return _worst(_mixing, x)


def far_from(x: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Indices of the elements whose mean or sd is furthest from the reference's."""
    return _worst(_misses, x, reference)


def far_from_moments(x: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """As `far_from`, for a reference whose own error is small."""

    def misses(x: np.ndarray, expected: np.ndarray) -> np.ndarray:
        ours, variance = _batch_moments(x)
        return abs(ours - expected) / np.sqrt(variance)

    return _worst(misses, x, np.stack([mean, sd**2]))


def blocks(x: np.ndarray) -> list[slice]:
    width = max(1, _BLOCK // (x.shape[0] * x.shape[1]))
    return [slice(start, start + width) for start in range(0, x.shape[-1], width)]


def _worst(badness, *arrays: np.ndarray) -> np.ndarray:
    size = arrays[0].shape[-1]
    if size <= _FEW:
        return np.arange(size)
    with np.errstate(invalid="ignore", divide="ignore"):  # NaN sorts last, as the worst.
        parts = [badness(*(x[..., block] for x in arrays)) for block in blocks(arrays[0])]
    return np.unique(np.argsort(np.concatenate(parts, axis=1), axis=1)[:, -_KEPT:])


def _mixing(x: np.ndarray) -> np.ndarray:
    x = np.moveaxis(x - x[0, 0], -1, 0).astype(np.float32, order="C")
    halves = x[..., : x.shape[-1] // 2 * 2].reshape(len(x), 2 * x.shape[1], -1)
    ordered = np.sort(x.reshape(len(x), -1))
    low, middle, high = (
        ordered[:, int(p * ordered.shape[1]), None, None] for p in (0.05, 0.5, 0.95)
    )
    tails = [(halves < edge).astype(np.float32) for edge in (low, high)]
    times = [_correlation_time(series) for series in (halves, *tails)]
    return np.stack([*times, _disagreement(halves), _disagreement(abs(halves - middle))])


def _disagreement(x: np.ndarray) -> np.ndarray:
    return x.mean(axis=-1).var(axis=-1) / x.var(axis=-1).mean(axis=-1)


def _correlation_time(x: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence, as in ArviZ, so that both rank the elements alike."""
    draws, means = x.shape[-1], x.mean(axis=-1)
    spectrum = fft.rfft(x - means[..., None], 2 * draws)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = fft.irfft(power)[:, : draws // 2 * 2] / draws
    within = covariance[:, :1]
    total = within + means.var(axis=-1, ddof=1, keepdims=True)
    correlation = 1 - (within * draws / (draws - 1) - covariance) / total
    pairs = np.minimum.accumulate(correlation[:, ::2] + correlation[:, 1::2], axis=1)
    return np.maximum(pairs, 0).sum(axis=1)


def _misses(x: np.ndarray, reference: np.ndarray) -> np.ndarray:
    (ours, our_variance), (theirs, their_variance) = _batch_moments(x), _batch_moments(reference)
    return abs(ours - theirs) / np.sqrt(our_variance + their_variance)


def _batch_moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of each element, and their squared Monte Carlo errors."""
    batches = x[:, : x.shape[1] // _BATCHES * _BATCHES].reshape(len(x) * _BATCHES, -1, x.shape[-1])
    means = batches.mean(axis=1)
    both = np.stack([means, ((batches - means.mean(axis=0)) ** 2).mean(axis=1)])
    return both.mean(axis=1), both.var(axis=1) / len(batches)
