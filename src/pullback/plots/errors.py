"""The error that a check measures, along a line through the unconstrained space."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from pullback.base.arrays import Numbers, as_numbers
from pullback.base.precision import working_precision
from pullback.bijectors import Bijector
from pullback.checks.probe import Probe, Programs
from pullback.model import Model
from pullback.plots.canvas import literal, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 80  # Even, so that the usual limits skip 0, where formulas change branch.
_MOST_LINES = 8
# The least error that fills the axes, so that rounding alone draws a flat line.
_LEAST_HEIGHT = 0.01


def log_det_error(
    bijector: Bijector, *, limits: tuple[float, float] = (-6, 6), ax: Axes | None = None
) -> Axes:
    """A bijector's log-det minus autodiff's along ``u``: what `check_bijector` tests.

    A right one is flat at 0. Points where autodiff itself has run out of digits are marked, and
    not drawn as errors. The elements of a vector move together, from ``u`` down to ``u / 2``.
    """
    if not isinstance(bijector, Bijector):
        raise TypeError(f"log_det_error takes a bijector, not {bijector!r}. See pb.bijector.")
    u, shape = _steps(limits), bijector.free_shape
    with working_precision(), np.errstate(all="ignore"):
        probe = Probe(Programs(lambda bijector: bijector, shape), jax.device_get(bijector), shape)
        readings = [probe.read(point) for point in _ray(u, math.prod(shape))]
        errors = np.array([each.claimed - each.reference for each in readings])
    unknown = np.array([not each.is_conclusive for each in readings])
    ax = _draw(ax, u, {"error": np.ma.masked_where(unknown, errors)}, "autodiff has no digits")
    ax.set(xlabel="u", ylabel="log_det minus autodiff's")
    return ax


def log_density_error(
    fn: Callable[[Any], Numbers],
    model: Model,
    *,
    limits: tuple[float, float] = (-3, 3),
    ax: Axes | None = None,
) -> Axes:
    """``fn(u)`` minus the model's density and a constant: what `check_log_density` tests.

    Each line moves one parameter, while the others stay at ``u = 0.5``. A right density is flat
    at 0, and a missing Jacobian of a positive parameter has slope -1. The worst eight are drawn.
    """
    if not callable(fn) or not isinstance(model, Model):
        raise TypeError("log_density_error takes a function of one flat vector, then a Model.")
    u = _steps(limits)
    sizes = [slot.stop - slot.start for slot in model.slots]
    base = np.concatenate([_ray(np.array([0.5]), size)[0] for size in sizes])
    gaps = {}
    with working_precision(), np.errstate(all="ignore"):
        for slot, size in zip(model.slots, sizes, strict=True):
            points = np.tile(base, (len(u), 1))
            points[:, slot.start : slot.stop] = _ray(u, size)
            expected = np.array([model.unconstrained_log_density(point) for point in points])
            found = np.array([float(fn(point)) for point in points])
            agree_on_support = ~np.isfinite(expected) & ~np.isfinite(found)
            gaps[f"moving {slot.name}"] = np.ma.masked_where(agree_on_support, found - expected)
    finite = np.ma.masked_invalid(np.ma.concatenate(list(gaps.values()))).compressed()
    constant = np.median(finite) if finite.size else 0.0
    errors = {name: gap - constant for name, gap in gaps.items()}
    worst = sorted(errors, key=lambda name: -_size(errors[name]))[:_MOST_LINES]
    ax = _draw(ax, u, {name: errors[name] for name in worst}, "outside the support")
    ax.set(xlabel="u", ylabel="fn(u) minus the model's, less a constant")
    return ax


def _steps(limits: Any) -> np.ndarray:
    ends = as_numbers(limits, "limits")
    if np.shape(ends) != (2,) or not -math.inf < ends[0] < ends[1] < math.inf:
        raise ValueError(f"limits is {limits!r}, but must be two finite, increasing values of u.")
    return np.linspace(ends[0], ends[1], _POINTS)


def _ray(u: np.ndarray, size: int) -> np.ndarray:
    """Elements move at different speeds: with ties, errors could cancel."""
    return np.outer(u, np.linspace(1, 0.5, size))


def _size(errors: np.ma.MaskedArray) -> float:
    return float(np.nan_to_num(np.abs(errors.filled(0)), nan=np.inf).max())


def _draw(
    given: Axes | None, u: np.ndarray, lines: Mapping[str, np.ma.MaskedArray], if_masked: str
) -> Axes:
    (ax,) = panels(given, 1)
    ax.axhline(0, color="0.8", linewidth=1)
    for position, (label, errors) in enumerate(lines.items()):
        ax.plot(u, errors.filled(np.nan), label=literal(label), zorder=3 - position / len(lines))
    masked = np.any([np.ma.getmaskarray(each) for each in lines.values()], axis=0)
    broken = np.any([~np.isfinite(each.filled(0)) for each in lines.values()], axis=0)
    for where, style, label in ((masked, "k|", if_masked), (broken, "rx", "NaN or infinite")):
        if where.any():
            heights = np.full(where.sum(), 0.03)
            ax.plot(u[where], heights, style, label=label, transform=ax.get_xaxis_transform())
    low, high = ax.get_ylim()
    ax.set(xlim=(u[0], u[-1]), ylim=(min(low, -_LEAST_HEIGHT), max(high, _LEAST_HEIGHT)))
    ax.legend(frameon=False)
    return ax
