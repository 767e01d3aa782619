"""Finding the elements that set the curvature of others, behind the declared priors' back."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from pullback.sampling.adaptation.latent import Declarations

# Of the Hessian at a point, with each of some rows.
Products: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]

_EXPLAINED = 0.01
_PROBES = 15
_MAX_HYPERPARAMETERS, _MAX_FALSE_LEADS = 32, 3
_SMALL = 8  # Each element of a parameter of up to this size is tried.
_NUDGE = 0.01  # In widths.
_LINEAR = 0.02  # A nonlinear share of a gradient's variance that is too small to matter.
_WITNESSES = 8  # Draws at which the curvature is measured.


def pulls(
    declared: Declarations,
    gradients: Callable[[np.ndarray], np.ndarray],
    v: np.ndarray,
    scale: np.ndarray,
) -> np.ndarray:
    """The pull of each element that sets the curvature of others, and 0 for the rest.

    Its gradient is a quadratic form in those others. So that has an even part, which changes alike
    when they move from their mean to a draw and when they move as far the opposite way. The pull
    is the whole variance over the even part's. It is near 1 for the scale of a regression's noise,
    and more for one that shrinks the others, as a funnel's does. ``scale`` is the metric's.
    """
    centre, spread = v.mean(axis=0), v.std(axis=0)
    moves, steepness = v[np.arange(_PROBES) * len(v) // _PROBES] - centre, spread / scale**2

    def changes(is_still: np.ndarray, element: int) -> tuple[np.ndarray, np.ndarray, float]:
        """The even and the odd, and the element's curvature, which is its gradient's variance."""
        nudge = _NUDGE * scale * (np.arange(len(centre)) == element)
        rows = np.vstack([0 * centre, nudge, moves * ~is_still, -moves * ~is_still])
        found = gradients(centre + rows)
        ahead, behind = found[2:].reshape(2, _PROBES, -1) - found[0]
        curvature = (found[0] - found[1])[element] / nudge[element]
        return (ahead + behind) / 2, (ahead - behind) / 2, curvature

    def is_definite(even: np.ndarray) -> np.ndarray:
        return np.abs(np.sign(even).sum(axis=0)) >= _PROBES - 2

    is_still, is_open = declared.roles == "held", declared.roles == "undeclared"
    found, false_leads, is_small = np.zeros(len(centre)), 0, declared.sizes <= _SMALL
    even = changes(is_still, 0)[0] if is_open.any() else moves
    while np.count_nonzero(found) < _MAX_HYPERPARAMETERS:
        is_felt = even.var(axis=0) > _LINEAR * steepness**2
        may_lead = is_felt & is_definite(even) & (false_leads < _MAX_FALSE_LEADS)
        if not (is_suspect := is_open & np.where(is_small, is_felt | is_definite(even), may_lead)).any():
            break
        effect = np.abs(np.median(even, axis=0)) * spread  # On the log density.
        element = int(np.where(is_suspect, effect, -1).argmax())
        # Held still, its own nonlinearity is out of the way.
        is_open[element], is_still[element] = False, True
        *trial, curvature = changes(is_still, element)
        own, odd = (x[:, element] for x in trial)
        # Chains that still disagree make the metric overstate the steepness.
        is_nonlinear = own.var() > _LINEAR * min(steepness[element] ** 2, abs(curvature))
        if is_nonlinear and (declared.sizes[element] == 1 or is_definite(own)):
            found[element], even = 1 + is_definite(own) * odd.var() / own.var(), trial[0]
        else:
            is_still[element], false_leads = False, false_leads + (not is_small[element])
    return found


def confirmed(
    is_suspect: np.ndarray,
    is_held: np.ndarray,
    products: Products,
    u: np.ndarray,
) -> np.ndarray:
    """The suspects, less those whose own values mislead about the curvature at a draw.

    An intercept sets it too, but not when the effects that it is confounded with move as well.
    """
    if not is_suspect.any():
        return is_suspect
    error = _prediction_error(products, u, ~(is_suspect | is_held))
    is_kept, least = is_suspect, error(is_suspect | is_held)
    for element in np.flatnonzero(is_suspect):
        without = is_kept & (np.arange(len(is_kept)) != element)
        if (found := error(without | is_held)) < least / 2:
            is_kept, least = without, found
    return is_kept


def with_group(
    declared: Declarations, is_found: np.ndarray, products: Products, u: np.ndarray
) -> np.ndarray:
    """With a whole parameter, if the rest are Gaussian given it and far from it otherwise.

    Such are the effects on a log variance. Scalars that they are confounded with come along.
    """
    is_held = is_found | (declared.roles == "held")
    for slot in np.unique(declared.slots[~is_held & (declared.sizes > 1)]):
        is_own = ~is_held & (declared.slots == slot)
        if 2 * is_own.sum() > np.sum(~is_held):
            continue
        is_scalar = ~is_held & (declared.sizes == 1)
        error = _prediction_error(products, u, ~(is_held | is_own | is_scalar))
        if error(is_held | is_own | is_scalar) < _EXPLAINED * error(is_held) > 1e-4:
            is_needed = [i for i in np.flatnonzero(is_scalar) if error((is_held | is_own | is_scalar) & (np.arange(len(is_held)) != i)) > 1e-8]
            return is_found | is_own | np.isin(np.arange(len(is_held)), is_needed)
    return is_found


def _prediction_error(
    products: Products, u: np.ndarray, is_moving: np.ndarray
) -> Callable[[np.ndarray], float]:
    """Of the log curvature along some elements at a draw, from knowing only some others."""
    centre, draws = u.mean(axis=0), u[np.arange(_WITNESSES) * len(u) // _WITNESSES]
    moves = (draws[::4] - centre) * is_moving

    def log_curvatures(points: np.ndarray) -> np.ndarray:
        return np.log(np.abs([np.sum(products(x, moves) * moves, axis=1) for x in points]))

    actual = log_curvatures(draws)
    return lambda is_known: np.var(actual - log_curvatures(np.where(is_known, draws, centre)), axis=0).mean()
