"""Deterministic posterior summaries in up to three dimensions, to test other methods against."""

import itertools
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pullback.base.arrays import as_count, as_numbers, require, show
from pullback.base.precision import working_precision
from pullback.model import Model
from pullback.model.starts import Init
from pullback.modes.descent import Point
from pullback.modes.gaussian import Gaussian, fit_gaussian
from pullback.modes.grid import STRETCH, Estimate, Grid, estimate, quantities, summits
from pullback.modes.objective import Objective
from pullback.modes.search import (
    ConvergenceWarning,
    objective_of,
    require_dimension,
    search,
    starting_points,
)

_MAX_DIMENSION = 3
_SPACING, _EXTENT = 0.25, 4.5
_FARTHEST = 60.0  # 1e13 sds.
_REFINEMENT = 1.6
# Shifts that no symmetry of a density shares. The second set gives an independent answer.
_SHIFTS = np.sqrt(np.array([[2, 3, 5], [3.5, 6, 7]])) % 1 - 0.5


@dataclass(frozen=True, eq=False, repr=False)
class Integral:
    """Posterior moments on the natural scale, for parameters and derived quantities by name.

    Each error estimates a bound on the absolute error. A moment that does not exist, or that
    cannot be reached in float64, is NaN with an infinite error.

    Attributes:
        mean: The posterior mean of each element.
        sd: Its posterior standard deviation.
        log_evidence: The log of the density's integral: the marginal likelihood, if every prior
            and likelihood is normalised.
        mean_error: The error of ``mean``, and likewise ``sd_error`` and ``log_evidence_error``.
        converged: Whether every error is within the tolerance.
        num_points: In the final grid.
    """

    mean: dict[str, np.ndarray]
    sd: dict[str, np.ndarray]
    log_evidence: float
    mean_error: dict[str, np.ndarray]
    sd_error: dict[str, np.ndarray]
    log_evidence_error: float
    converged: bool
    num_points: int

    def __repr__(self) -> str:
        lines = [f"Integral: log evidence {self.log_evidence:.8g} ± {self.log_evidence_error:.1g}"]
        lines += [
            f"  {name}: mean {show(mean)} ± {np.max(self.mean_error[name], initial=0):.1g}, "
            f"sd {show(self.sd[name])} ± {np.max(self.sd_error[name], initial=0):.1g}"
            for name, mean in self.mean.items()
        ]
        return "\n".join(lines)


def integrate(
    model: Model, *, tolerance: float = 1e-6, max_points: int = 2**22, init: Init = None
) -> Integral:
    """Means, sds and the log evidence by quadrature, for a model of at most three dimensions.

    The grid covers every mode that a wide search finds, and grows until the tolerance is met. If
    it cannot be met, the errors say by how much, and there is a `ConvergenceWarning`.

    Args:
        tolerance: For the log evidence, and for each mean and sd as a share of the sd.
        max_points: In any one grid.
        init: Starts for the search, as for `find_map`. Give one near any mode that is very narrow
            and isolated: no rule sees mass that none of its points comes near.
    """
    tolerance, max_points = as_numbers(tolerance, "tolerance"), as_count(max_points, "max_points")
    require(1e-13 <= tolerance <= 0.1, "tolerance", tolerance, "between 1e-13 and 0.1")
    with working_precision(), np.errstate(all="ignore"):
        objective = objective_of(model, jacobian=True)
        require_dimension(model, _MAX_DIMENSION, "integrate", "pb.sample or pb.laplace")
        peaks = _find_peaks(objective, init, tolerance)
        grid = _first_grid(peaks)
        if grid.size > max_points:
            raise ValueError(
                f"The coarsest grid that resolves the model's {len(peaks)} mode(s) has "
                f"{grid.size:.2g} points, and max_points is {max_points}. Raise it."
            )
        typical = objective.describe_rows(peaks[0].mean[None])
        origin = np.nan_to_num(quantities(typical)[:, 0], nan=0, posinf=0, neginf=0)
        result = estimate(objective, grid, origin)
        while (better := _improved(grid, result, tolerance, max_points)) is not None:
            grid, result = better, estimate(objective, better, origin)
        # A ridge along a diagonal of the grid escapes the errors by axis, but not a shifted grid.
        again = estimate(objective, grid._replace(shift=_SHIFTS[1, : model.dimension]), origin)
        errors = _total_errors(result, again, tolerance)
    shapes = {k: v.shape[1:] for k, v in (objective.named(typical) | typical.derived).items()}
    values = np.where(np.isfinite(errors), result.values, np.nan)
    bounds = errors * result.units
    integral = Integral(
        *_by_name(values, shapes),
        float(values[0]),
        *_by_name(bounds, shapes),
        float(bounds[0]),
        converged=bool((errors <= tolerance).all()),
        num_points=int(grid.size),
    )
    if not integral.converged:
        warnings.warn(_shortfall(errors, shapes, tolerance, result), ConvergenceWarning, 2)
    return integral


def _find_peaks(objective: Objective, init: Init, tolerance: float) -> list[Gaussian]:
    """A normal for each mode that could move a result, the largest first."""
    starts = starting_points(objective, init, None, 0)
    best = search(objective, starts)[0].descent
    size = objective.model.dimension
    for centre, scale in ((np.zeros(size), np.ones(size)), (best.point.u, best.scale)):
        starts += filter(Point.is_finite, map(objective.at, summits(objective, centre, scale)))
    optima = search(objective, starts)
    optima = [each for each in optima if each.verdict.status == "converged"] or [
        each for each in optima if each.verdict.status == "not_converged"
    ][:1]
    peaks = [
        fit_gaussian(objective, each) or _rough_peak(objective, each.descent.point)
        for each in optima
    ] or [_rough_peak(objective, objective.at(np.zeros(objective.model.dimension)))]
    peaks.sort(key=lambda peak: -peak.log_mass)
    first = peaks[0]

    def matters(peak: Gaussian) -> bool:
        distance = np.sum(np.linalg.solve(first.factor, peak.mean - first.mean) ** 2)
        return bool(peak.log_mass - first.log_mass + np.log1p(distance) > math.log(tolerance / 1e3))

    return [first, *filter(matters, peaks[1:])]


def _rough_peak(objective: Objective, point: Point) -> Gaussian:
    """Where there is no curvature to go by: how far along each axis the density halves."""
    distances = 2.0 ** np.arange(-30, 31)
    widths = []
    for axis in np.eye(point.u.size):
        rises = [[objective.at(point.u + t * a).cost for a in (axis, -axis)] for t in distances]
        has_fallen = ~(np.array(rises) < point.cost + math.log(2)).any(axis=1)
        widths.append(distances[np.argmax(has_fallen)] if has_fallen.any() else 1.0)
    return Gaussian(point.u, np.diag(widths), float(np.log(widths).sum() - point.cost))


def _first_grid(peaks: Sequence[Gaussian]) -> Grid:
    """Whitened by the peaks together, wide enough to hold each and fine enough to see it."""
    centre = np.mean([peak.mean for peak in peaks], axis=0)
    roots = [np.column_stack([peak.factor, peak.mean - centre]) for peak in peaks]
    factor = np.linalg.qr(np.hstack(roots).T, mode="r").T / math.sqrt(len(peaks))
    spacing = np.full(centre.size, _SPACING)
    for peak in peaks:
        z = np.linalg.solve(factor, peak.mean - centre)
        widths = 1 / np.linalg.norm(np.linalg.solve(peak.factor, factor), axis=0)
        spacing = np.minimum(spacing, widths / np.hypot(1, z / STRETCH) / 2)
    return Grid(
        centre, factor, spacing, np.full((centre.size, 2), _EXTENT), _SHIFTS[0, : centre.size]
    )


def _improved(grid: Grid, result: Estimate, tolerance: float, max_points: int) -> Grid | None:
    """A wider or finer grid, or None if there is no need or no room."""
    share = tolerance / (4 * grid.centre.size)
    is_number = np.isfinite(result.values)
    short = (result.tail_error[..., is_number] > share / 2).any(axis=-1) & (grid.extent < _FARTHEST)
    wider = grid._replace(extent=np.where(short, 1.4 * grid.extent, grid.extent))
    if short.any() and wider.size <= max_points:
        return wider
    # No spacing helps a moment whose tail does not end.
    exists = is_number & (result.tail_error < 1).all(axis=(0, 1))
    errors = np.nanmax(result.spacing_error[:, exists], axis=1, initial=0)
    for coarse in (errors > 2 * share, (errors > 2 * share) & (errors == errors.max())):
        finer = grid._replace(spacing=np.where(coarse, grid.spacing / _REFINEMENT, grid.spacing))
        if coarse.any() and finer.size <= max_points and result.lost_share <= tolerance:
            return finer
    return None


def _total_errors(result: Estimate, again: Estimate, tolerance: float) -> np.ndarray:
    disagreement = 2 * np.abs(result.values - again.values) / result.units
    rounding = 1e-14 * (1 + abs(result.values[0]) + np.abs(result.values) / result.units)
    errors = np.maximum(result.spacing_error.sum(axis=0), disagreement)
    errors += result.tail_error.sum(axis=(0, 1)) + result.lost_share + rounding
    if result.lost_share > tolerance or not np.isfinite(errors[0]):
        return np.full_like(errors, np.inf)
    return np.where(np.isnan(errors), np.inf, errors)


def _by_name(
    values: np.ndarray, shapes: Mapping[str, tuple[int, ...]]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The entries for the means, and those for the sds."""
    stops = list(itertools.accumulate(map(math.prod, shapes.values())))
    means, sds = (
        {
            name: part.reshape(shape)[()]
            for (name, shape), part in zip(shapes.items(), np.split(half, stops), strict=False)
        }
        for half in np.split(values[1:], 2)
    )
    return means, sds


def _shortfall(
    errors: np.ndarray, shapes: Mapping[str, tuple[int, ...]], tolerance: float, result: Estimate
) -> str:
    if result.lost_share > tolerance:
        return (
            "integrate has no result: the density is NaN or infinite next to points that hold "
            "mass. Declare each parameter's support, and declare priors as distributions, which "
            "stay exact where a value rounds onto its bound."
        )
    if np.isinf(errors[0]):
        return "integrate has no result: the tails do not fall off, so the posterior is improper."
    worst = {"the log evidence": errors[0]}
    for kind, by_name in zip(("mean", "sd"), _by_name(errors, shapes), strict=True):
        worst |= {f"the {kind} of {k}": np.max(v, initial=0) for k, v in by_name.items()}
    listed = ", ".join(f"{k} ({error:.1g})" for k, error in worst.items() if error > tolerance)
    return (
        f"integrate missed its tolerance of {tolerance:g} for {listed}. An infinite error means "
        "that the tails are too heavy for the moment to exist. Otherwise raise max_points: a jump "
        "or a thin ridge converges slowly."
    )
