"""One density on its natural and its unconstrained scale, whose modes differ."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from scipy import integrate

from pullback.base.precision import working_precision
from pullback.distributions import Distribution
from pullback.model import Model
from pullback.modes import ConvergenceWarning, Mode, find_map
from pullback.modes.objective import Objective
from pullback.plots.canvas import fit_height, literal, panels, peak

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Distances from the mode, 1% apart, which resolve a density of any width.
_REACH = np.geomspace(1e-13, 1e13, 6000)
_POINTS = 2000
_TAIL = 0.001
# A heavy tail is cut at this many interquartile ranges, so that the bulk stays visible.
_MOST_RANGES = 5


class _Curve(NamedTuple):
    """At increasing ``u``."""

    u: np.ndarray
    x: np.ndarray
    u_density: np.ndarray
    x_density: np.ndarray
    cdf: np.ndarray


def scales(target: Model | Distribution, *, axes: Any = None) -> list[Axes]:
    """A density on its natural scale and on its unconstrained one, with both modes on each.

    Args:
        target: A model of one scalar parameter, or the distribution of one scalar.
        axes: Two axes.
    """
    model = _as_model(target)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The legend gives each status.
        free_mode = find_map(model, scale="unconstrained")
        curve = _trace(model, free_mode)
        modes = [
            _highest(model, find_map(model, scale="constrained"), curve, curve.x_density),
            _highest(model, free_mode, curve, curve.u_density),
        ]
    name = literal(model.slots[0].name)
    natural, free = panels(axes, 2, (5.0, 3.8))
    natural.set(title="Natural scale", xlabel=name, ylabel="density")
    free.set(title="Unconstrained scale", xlabel=f"u, for {name}", ylabel="density, with Jacobian")
    at_x = [float(mode.params[model.slots[0].name]) for mode in modes]
    # A mode on the boundary lies at an infinite u.
    at_u = [float(mode.u[0]) if mode.status == "converged" else np.nan for mode in modes]
    _draw(natural, curve.x, curve.x_density, curve.cdf, at_x)
    _mark(natural, modes, at_x, "")
    _draw(free, curve.u, curve.u_density, curve.cdf, at_u)
    _mark(free, modes, at_u, "u = ")
    return [natural, free]


def _as_model(target: Any) -> Model:
    model = Model({"x": target}) if isinstance(target, Distribution) else target
    if not isinstance(model, Model):
        raise TypeError(f"scales takes a pb.Model or a distribution, not {target!r}.")
    if model.dimension != 1 or [slot.shape for slot in model.slots] != [()]:
        raise ValueError(
            f"scales draws the density of one scalar parameter, but this is {model!r}. Build a "
            "model of that parameter alone, with the others fixed in data."
        )
    return model


def _trace(model: Model, mode: Mode) -> _Curve:
    if mode.status != "converged":
        raise ValueError(f"The unconstrained density has no mode to draw. {mode.message}")
    wide = _evaluate(model, np.unique(mode.u + np.concatenate([-_REACH, [0], _REACH])))
    if not (wide.cdf[200] < _TAIL and wide.cdf[-200] > 1 - _TAIL):
        raise ValueError("The density is improper, so it cannot be drawn. Give a proper prior.")
    first, last = np.interp([_TAIL, 1 - _TAIL], wide.cdf, wide.u)
    return _evaluate(model, np.union1d(wide.u, np.linspace(first, last, _POINTS)))


def _evaluate(model: Model, u: np.ndarray) -> _Curve:
    with working_precision(), np.errstate(all="ignore"):
        found = jax.device_get(Objective(model, jacobian=True).describe_rows(u[:, None]))
        log_free = found.log_density + found.log_jacobians[:, 0]
        # Far out, where x has rounded onto a bound, a density may be NaN or infinite.
        log_free = np.where(np.isfinite(log_free), log_free, -np.inf)
        mass = integrate.cumulative_trapezoid(np.exp(log_free - log_free.max()), u, initial=0)
        log_total = log_free.max() + np.log(mass[-1])
        densities = np.exp(log_free - log_total), np.exp(found.log_density - log_total)
    return _Curve(u, found.values[0], *densities, mass / mass[-1])


def _highest(model: Model, mode: Mode, curve: _Curve, density: np.ndarray) -> Mode:
    """The mode, or a higher one that the curve shows and random starts missed."""
    bulk = np.flatnonzero((curve.cdf > _TAIL) & (curve.cdf < 1 - _TAIL))
    top = bulk[np.nanargmax(density[bulk])]
    if mode.status != "converged" or density[top] < 1.01 * np.interp(mode.u[0], curve.u, density):
        return mode
    return find_map(model, scale=mode.scale, init={model.slots[0].name: curve.x[top]}, starts=1)


def _draw(
    ax: Axes, at: np.ndarray, density: np.ndarray, cdf: np.ndarray, modes: list[float]
) -> None:
    ends = np.searchsorted(cdf, [_TAIL, 0.25, 0.75, 1 - _TAIL])
    first, lower, upper, last = np.sort(at[ends])
    spread = upper - lower
    left = np.nanmin([max(first, lower - _MOST_RANGES * spread), *modes])
    right = np.nanmax([min(last, upper + _MOST_RANGES * spread), *modes])
    margin = 0.05 * (right - left)
    shown = (at >= left - margin) & (at <= right + margin)
    ax.plot(at[shown], density[shown], color="C0")
    ax.fill_between(at[shown], density[shown], color="C0", alpha=0.15, linewidth=0)
    ax.set_xlim(left - margin, right + margin)
    typical = min(np.median(density[ends[1] : ends[2] + 1]), 10 / (right - left))
    fit_height(ax, peak(density[shown], typical))


def _mark(ax: Axes, modes: list[Mode], places: list[float], symbol: str) -> None:
    decimals = 4 - int(np.floor(np.log10(np.ptp(ax.get_xlim()))))
    for mode, place, style in zip(modes, places, ("C1--", "C2:"), strict=True):
        notes = [] if np.isnan(place) else [f"{symbol}{round(place, decimals):z.12g}"]
        notes += [] if mode.status == "converged" else [mode.status.replace("_", " ")]
        label = f"{mode.scale} mode: {', '.join(notes)}"
        ax.plot([place] * 2, [0, 0.8], style, lw=2, label=label, transform=ax.get_xaxis_transform())
    ax.legend(loc="upper right", frameon=False)
