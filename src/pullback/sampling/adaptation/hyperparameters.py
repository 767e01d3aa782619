"""Finding the elements that set the curvature of others, behind the declared priors' back."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pullback.sampling.adaptation.latent import Declarations

_PROBES = 15
_MAX_HYPERPARAMETERS, _MAX_FALSE_LEADS = 32, 3
_SMALL = 8  # Each element of a parameter of up to this size is tried.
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

    def changes(is_still: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The even and the odd, in sds of the gradient."""
        found = gradients(centre + np.vstack([0 * centre, moves, -moves]) * ~is_still) / steepness
        ahead, behind = found[1:].reshape(2, _PROBES, -1) - found[0]
        return (ahead + behind) / 2, (ahead - behind) / 2

    def is_definite(even: np.ndarray) -> np.ndarray:
        return np.abs(np.sign(even).sum(axis=0)) >= _PROBES - 2

    is_still, is_open = declared.roles == "held", declared.roles == "undeclared"
    found, false_leads, is_small = np.zeros(len(centre)), 0, declared.sizes <= _SMALL
    even = changes(is_still)[0] if is_open.any() else moves
    while np.count_nonzero(found) < _MAX_HYPERPARAMETERS:
        may_lead = is_small | (is_definite(even) & (false_leads < _MAX_FALSE_LEADS))
        if not (is_suspect := is_open & may_lead & (even.var(axis=0) > _LINEAR)).any():
            break
        effect = np.abs(np.median(even, axis=0)) * steepness * spread  # On the log density.
        element = np.where(is_suspect, effect, -1).argmax()
        # Held still, its own nonlinearity is out of the way.
        is_open[element], is_still[element] = False, True
        trial = changes(is_still)
        own, odd = (x[:, element] for x in trial)
        if own.var() > _LINEAR and (declared.sizes[element] == 1 or is_definite(own)):
            found[element], even = 1 + is_definite(own) * odd.var() / own.var(), trial[0]
        else:
            is_still[element], false_leads = False, false_leads + (not is_small[element])
    return found


def confirmed(
    is_suspect: np.ndarray,
    is_held: np.ndarray,
    products: Callable[[np.ndarray, np.ndarray], np.ndarray],
    u: np.ndarray,
) -> np.ndarray:
    """The suspects, less those whose own values mislead about the curvature at a draw.

    An intercept sets it too, but not when the effects that it is confounded with move as well.
    """
    centre, draws = u.mean(axis=0), u[np.arange(_WITNESSES) * len(u) // _WITNESSES]
    moves = (draws[::4] - centre) * ~(is_suspect | is_held)

    def log_curvatures(is_drawn: np.ndarray) -> np.ndarray:
        points = np.where(is_drawn, draws, centre)
        return np.log(np.abs([np.sum(products(x, moves) * moves, axis=1) for x in points]))

    def error(is_kept: np.ndarray) -> float:
        return np.var(actual - log_curvatures(is_kept | is_held), axis=0).sum()

    if not is_suspect.any():
        return is_suspect
    actual, is_kept = log_curvatures(np.array(True)), is_suspect
    least = error(is_kept)
    for element in np.flatnonzero(is_suspect):
        without = is_kept & (np.arange(len(centre)) != element)
        if (found := error(without)) < least / 2:
            is_kept, least = without, found
    return is_kept
