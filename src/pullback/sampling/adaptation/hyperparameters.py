"""Finding the elements that set the curvature of others, behind the declared priors' back."""

from collections.abc import Callable

import numpy as np

from pullback.sampling.adaptation.latent import Declarations

# Of the Hessian at a point, with each of some rows.
type Products = Callable[[np.ndarray, np.ndarray], np.ndarray]

_PROBES = 15
_MAX_HYPERPARAMETERS, _MAX_FALSE_LEADS = 32, 3
_SMALL = 8  # Each element of a parameter of up to this size is tried.
_LINEAR = 0.02  # A nonlinear share of a gradient's variance that is too small to matter.
_WITNESSES = 6  # Draws at which the curvature is measured.
_NEARLY_CONSTANT = 0.01  # The mean squared change in its log.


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


def chosen(
    declared: Declarations,
    is_suspect: np.ndarray,
    products: Products,
    u: np.ndarray,
    dtype: np.dtype,
) -> np.ndarray:
    """The hyperparameters, by how well their values predict the curvature at each draw.

    At best the other elements are exactly Gaussian given some small parameters and one large one,
    such as the effects on a log variance. Otherwise the suspects are kept, unless they mislead or
    add little, as an intercept does when the effects that it is confounded with move as well.
    """
    is_held, elements = declared.roles == "held", np.arange(len(is_suspect))
    centre, draws = u.mean(axis=0), u[np.arange(_WITNESSES) * len(u) // _WITNESSES]
    rounding = float(np.finfo(dtype).eps)

    def errors(moves: np.ndarray) -> Callable[[np.ndarray], float]:
        """The mean squared error of the log curvature along some moves, given some elements."""

        def log_curvatures(points: np.ndarray) -> np.ndarray:
            return np.log(np.abs([np.sum(products(x, moves) * moves, axis=1) for x in points]))

        def error(is_known: np.ndarray) -> float:
            surprise = actual - log_curvatures(np.where(is_known | is_held, draws, centre))
            return np.mean(np.nan_to_num(surprise) ** 2)  # NaN if there is none at all.

        actual = log_curvatures(draws)
        return error

    def errors_beyond(is_known: np.ndarray) -> Callable[[np.ndarray], float]:
        return errors((draws[:: _WITNESSES // 2] - centre) * ~(is_known | is_held))

    def is_gaussian(element: int, is_known: np.ndarray) -> bool:
        return errors(elements[None] == element)(is_known) < _NEARLY_CONSTANT

    def with_gaussian_rest(is_known: np.ndarray) -> np.ndarray | None:
        """Without each small element that sets no curvature, its own included."""
        if not (least := (error := errors_beyond(is_known))(is_known)) < rounding:
            return None
        for element in elements[is_small]:
            without = is_known & (elements != element)
            if error(without) < least + rounding and is_gaussian(element, without):
                is_known, least = without, (error := errors_beyond(without))(without)
        return is_known

    is_small = is_suspect | ((declared.roles == "undeclared") & (declared.sizes <= _SMALL))
    half = np.sum(~is_held) / 2
    for slot in (-1, *np.unique(declared.slots[~(is_held | is_small)])):
        is_own = declared.slots == slot
        if is_own.sum() < half and is_small.sum() <= _MAX_HYPERPARAMETERS:
            is_known = with_gaussian_rest(is_small | is_own)
            if is_known is not None and is_known.sum() <= half:
                return is_known

    if is_suspect.any():
        least = (error := errors_beyond(is_suspect))(is_suspect)
        for element in elements[is_suspect]:
            found = error(without := is_suspect & (elements != element))
            if found < least / 2 or (found < 2 * least and is_gaussian(element, without)):
                is_suspect, least = without, found
    # Many suspects are latent values that are far from Gaussian, and leave nothing to standardise.
    return is_suspect if is_suspect.sum() <= max(2, np.sum(~is_held) / 3) else ~is_held
