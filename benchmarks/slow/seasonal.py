"""Independent draws from the posterior of uk_drivers, with no Markov chain.

Given its three scales, and without the bound on its level, the model is linear and Gaussian. So the
scales come from a grid, the rest from a normal, and draws that cross the bound are rejected.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, special, stats

_MONTHS = 12
# The edges of the cells. The ratio of the season's scale to the level's is at most 1.
_RATIOS = np.linspace(0, 1, 49) ** 2
_LOG_LEVEL = np.linspace(np.log(0.002), np.log(0.08), 91)
_LOG_NOISE = np.linspace(np.log(0.03), np.log(0.1), 61)


def _middles(edges: np.ndarray) -> np.ndarray:
    return (edges[1:] + edges[:-1]) / 2


class _Seasonal:
    """``y`` is ``design @ flat + walk @ steps + drift @ sums``, plus noise.

    ``flat`` holds the first level, the first eleven seasons and the two coefficients.
    """

    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        n = len(y)
        to_sums = np.tri(n) - np.tri(n, k=-_MONTHS)
        to_sums[: _MONTHS - 1] = np.eye(_MONTHS - 1, n)
        self.pattern, self.drift = np.hsplit(np.linalg.inv(to_sums), [_MONTHS - 1])
        self.y, self.walk = y, np.tri(n)[:, 1:]
        self.design = np.column_stack([np.ones(n), self.pattern, X])
        self.solver = np.linalg.pinv(self.design)
        contrasts = linalg.null_space(self.design.T)
        walk, drift = contrasts.T @ self.walk, contrasts.T @ self.drift
        # For each ratio, a basis of the contrasts in which they are independent.
        self.bases = []
        for ratio in _middles(_RATIOS):
            eigenvalues, vectors = np.linalg.eigh(walk @ walk.T + ratio**2 * drift @ drift.T)
            self.bases.append((eigenvalues, contrasts @ vectors))

    def masses(self) -> np.ndarray:
        """Of each cell of the grid."""
        level, noise = np.ix_(np.exp(_middles(_LOG_LEVEL)), np.exp(_middles(_LOG_NOISE)))
        prior, logs = stats.t(4).logpdf, []
        for ratio, width, (eigenvalues, basis) in zip(
            _middles(_RATIOS), np.diff(_RATIOS), self.bases, strict=True
        ):
            variances = level[..., None] ** 2 * eigenvalues + noise[..., None] ** 2
            fit = -0.5 * np.sum(np.log(variances) + (self.y @ basis) ** 2 / variances, axis=-1)
            volume = np.log(width * level**2 * noise)
            logs.append(fit + volume + prior(ratio * level) + prior(level) + prior(noise))
        return special.softmax(np.where(level < noise, logs, -np.inf))

    def draw(self, cell: int, counts: np.ndarray, rng: np.random.Generator) -> dict:
        """Draws for one ratio, by Matheron's rule: from the prior, and then corrected."""
        cells = np.unravel_index(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape)
        level, noise = (
            np.exp(rng.uniform(edges[i], edges[i + 1]))[:, None]
            for edges, i in zip((_LOG_LEVEL, _LOG_NOISE), cells, strict=True)
        )
        season, (eigenvalues, basis) = _middles(_RATIOS)[cell] * level, self.bases[cell]
        parts = [(level, self.walk), (season, self.drift), (noise, np.eye(len(self.y)))]
        prior = [scale * rng.normal(size=(len(level), A.shape[1])) @ A.T for scale, A in parts]
        pull = ((self.y - sum(prior)) @ basis / (level**2 * eigenvalues + noise**2)) @ basis.T
        walk, drift, errors = (
            x + scale**2 * pull @ (A @ A.T) for x, (scale, A) in zip(prior, parts, strict=True)
        )
        flat = (self.y - walk - drift - errors) @ self.solver.T
        # Spread over the cell, so that quantiles do not fall on the grid.
        season = rng.uniform(*_RATIOS[cell : cell + 2], level.shape) * level
        return {
            "sigma": np.hstack([season, level, noise]),
            "beta": flat[:, _MONTHS:],
            "level": flat[:, :1] + walk,
            "season": flat[:, 1:_MONTHS] @ self.pattern.T + drift,
        }


def _batches(data: dict, proposals: int, bounded: bool) -> Iterator[dict]:
    model, rng = _Seasonal(data["X"], data["y"]), np.random.default_rng(0)
    masses = model.masses()
    for cell, counts in enumerate(rng.multinomial(proposals, masses.ravel()).reshape(masses.shape)):
        draws = model.draw(cell, counts, rng)
        inside = ((data["low"] < draws["level"]) & (draws["level"] < data["high"])).all(axis=1)
        yield {name: x[inside] for name, x in draws.items()} if bounded else draws


def independent_draws(data: dict, proposals: int, bounded: bool) -> dict[str, np.ndarray]:
    """The proposals that are accepted, on the first axis. ``data`` is that of pullback's model."""
    batches = list(_batches(data, proposals, bounded))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
