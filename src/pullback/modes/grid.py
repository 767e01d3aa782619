"""The trapezoid rule on a stretched grid, and its error.

Each axis is evenly spaced in ``t``, and ``z = 2 sinh(t / 2)`` is close to ``t`` near the mode and
reaches far into the tails. For a smooth density the rule then converges exponentially.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pullback.modes.objective import Description, Objective

STRETCH = 2.0
_SCAN_SIDES = {1: 8192, 2: 256, 3: 48}
_MOST_SUMMITS = 32
_POINTS_PER_BLOCK = 2**17
# A log weight that no finite squared value could make up for.
_NOTHING = -3000.0


class Grid(NamedTuple):
    """The points ``centre + factor @ z``. ``extent`` is how far ``t`` goes each way, by axis."""

    centre: np.ndarray
    factor: np.ndarray
    spacing: np.ndarray
    extent: np.ndarray
    shift: np.ndarray  # In spacings.

    @property
    def size(self) -> float:
        return float(np.prod(np.ceil(self.extent / self.spacing[:, None]).sum(axis=1) + 1))

    def axes(self) -> list[np.ndarray]:
        return [
            h * (np.arange(-math.ceil(below / h), math.ceil(above / h) + 1) + shift)
            for h, (below, above), shift in zip(self.spacing, self.extent, self.shift, strict=True)
        ]


class Estimate(NamedTuple):
    """The log evidence, each quantity's mean, then each one's sd. Errors are in ``units``."""

    values: np.ndarray
    units: np.ndarray
    spacing_error: np.ndarray  # (axis, value)
    tail_error: np.ndarray  # (axis, side, value)
    lost_share: float  # Of the mass next to points where the density cannot be evaluated.


def quantities(description: Description) -> np.ndarray:
    """Every element of the parameters and derived quantities, shaped (quantity, point)."""
    arrays = [*description.values, *description.derived.values()]
    return np.concatenate([each.reshape(len(each), -1).T for each in arrays], dtype=float)


def summits(objective: Objective, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The highest local maxima of a coarse scan out to 10,000 scales.

    A far mode shows in the log density well before it holds any mass at a point of the scan.
    """
    side = _stretched(np.linspace(-18.4, 18.5, _SCAN_SIDES[centre.size]))
    u = centre + scale * np.stack(np.meshgrid(*[side] * centre.size, indexing="ij"), axis=-1)
    logs = _log_density(objective.describe_rows(u.reshape(-1, centre.size))).reshape(u.shape[:-1])
    logs[~np.isfinite(logs)] = -np.inf
    is_summit = (logs == ndimage.maximum_filter(logs, 3)) & (logs > -np.inf)
    return u[is_summit][np.argsort(-logs[is_summit])[:_MOST_SUMMITS]]


def estimate(objective: Objective, grid: Grid, origin: np.ndarray) -> Estimate:
    """Moments are summed about ``origin``, a typical value of each quantity."""
    log_weights, level, marginals = _sweep(objective, grid, origin)
    total = marginals[0][0].sum()
    marginals = [marginal / total for marginal in marginals]
    first, second = np.split(marginals[0][1:].sum(axis=1), 2)
    variance = np.maximum(second - first**2, 0)
    # A quantity that is constant but for rounding has no sd to measure errors by.
    unit = np.fmax(np.where(np.isfinite(variance), variance**0.5, 0), 1e-8 * np.abs(origin + first))
    unit[unit == 0] = 1

    spacing_error, tail_error = [], []
    for marginal, spacing in zip(marginals, grid.spacing, strict=True):
        mass, (linear, square) = marginal[0], np.split(marginal[1:], 2)
        m, v, s = first[:, None], variance[:, None], unit[:, None]
        # What each slice of the grid adds to the error of each result.
        spread = (square - 2 * m * linear + (m**2 - v) * mass) / (2 * s**2)
        influence = np.vstack([mass, (linear - m * mass) / s, spread])
        # The error of a grid three times as coarse, at its worst shift. Comparing with one twice
        # as coarse would see only one shift, and can give 0 by luck.
        waves = np.exp(2j * np.pi / 3 * (np.arange(mass.size) % 3))
        spacing_error.append(2 * np.hypot(influence @ waves.real, influence @ waves.imag))
        tail_error.append([_tail(np.abs(influence[:, ::way]), spacing) for way in (1, -1)])
    log_evidence = level + np.log(total)
    return Estimate(
        np.concatenate([[log_evidence], origin + first, np.sqrt(variance)]),
        np.concatenate([[1], unit, unit]),
        np.array(spacing_error),
        np.array(tail_error),
        _lost_share(log_weights - log_evidence),
    )


def _stretched(t: np.ndarray) -> np.ndarray:
    return STRETCH * np.sinh(t / STRETCH)


def _log_density(description: Description) -> np.ndarray:
    return description.log_density + description.log_jacobians.sum(axis=1)


def _sweep(
    objective: Objective, grid: Grid, origin: np.ndarray
) -> tuple[np.ndarray, float, list[np.ndarray]]:
    """Log weights, and for each axis the sums of 1, x and x^2 by slice, over ``exp(level)``."""
    axes = grid.axes()
    shape = tuple(map(len, axes))
    z = list(map(_stretched, axes))
    log_widths = [np.log(np.cosh(t / STRETCH)) for t in axes]
    log_cell = np.log(grid.spacing).sum() + np.linalg.slogdet(grid.factor)[1]
    log_weights, level = np.empty(math.prod(shape)), -np.finfo(float).max
    marginals = [np.zeros((1 + 2 * origin.size, n)) for n in shape]
    per_block = max(1, min(_POINTS_PER_BLOCK, 2**22 // origin.size))
    for start in range(0, log_weights.size, per_block):
        block = np.arange(start, min(start + per_block, log_weights.size))
        indices = np.unravel_index(block, shape)
        u = grid.centre + sum(
            np.outer(nodes[i], column)
            for nodes, i, column in zip(z, indices, grid.factor.T, strict=True)
        )
        description = objective.describe_rows(u)
        logs = _log_density(description) + log_cell
        logs += sum(widths[i] for widths, i in zip(log_widths, indices, strict=True))
        log_weights[block] = logs = np.where(logs == np.inf, np.nan, logs)
        previous, level = level, max(level, np.fmax.reduce(logs))
        counts = logs - level > _NOTHING
        root = np.exp((logs[counts] - level) / 2)
        scaled = root * (quantities(description)[:, counts] - origin[:, None])
        for marginal, i in zip(marginals, indices, strict=True):
            marginal *= np.exp(previous - level)
            slices = i[counts]
            for row, terms in zip(marginal, [root**2, *(root * scaled), *scaled**2], strict=True):
                row += np.bincount(slices, terms, len(row))
    return log_weights.reshape(shape), float(level), marginals


def _tail(influence: np.ndarray, spacing: float) -> np.ndarray:
    """The outermost slices and all beyond them, if they go on shrinking as they do."""
    width = max(2, round(0.25 / spacing))
    outer, inner = influence[:, :width].sum(axis=1), influence[:, width : 2 * width].sum(axis=1)
    series = np.where(outer < 0.99 * inner, outer / (1 - outer / inner), np.inf)
    return np.where(outer < 1e-20, outer, series)


def _lost_share(log_shares: np.ndarray) -> float:
    failed = np.isnan(log_shares)
    return float(np.exp(log_shares[ndimage.binary_dilation(failed) & ~failed]).sum())
