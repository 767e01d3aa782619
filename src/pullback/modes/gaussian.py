"""The Laplace approximation: a normal distribution on the unconstrained scale."""

import copy
import math
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pullback.base.arrays import Seed, as_count, as_seed, show
from pullback.base.precision import working_precision
from pullback.model import Model, refresh
from pullback.model.starts import Init
from pullback.modes.curvature import axis_steps, differenced_hessian
from pullback.modes.mode import Mode, as_mode
from pullback.modes.objective import Objective
from pullback.modes.search import (
    ConvergenceWarning,
    Optimum,
    objective_of,
    require_dimension,
    search,
    starting_points,
)

_MAX_DIMENSION = 4096
_STEP = 1e-3  # In sds.
_NEGLIGIBLE_SHARE = 0.01


class Gaussian(NamedTuple):
    mean: np.ndarray
    factor: np.ndarray  # The covariance is factor @ factor.T.
    log_mass: float


def fit_gaussian(objective: Objective, optimum: Optimum) -> Gaussian | None:
    """The normal that matches the density at a mode, if its Hessian there is definite."""
    if optimum.verdict.status != "converged":
        return None
    point = optimum.descent.point
    # A rough Hessian gives axes in which the next is near the identity, and so loses no digits.
    axes = np.diag(axis_steps(optimum.descent, 1e-4))
    curvatures, rotation = _spectrum(differenced_hessian(objective, point.u, axes))
    axes = (rotation / np.sqrt(np.abs(curvatures))).T @ axes
    if not np.isfinite(axes).all():
        return None
    near, far = (
        differenced_hessian(objective, point.u, step * axes) / step**2
        for step in (_STEP, 2 * _STEP)
    )
    curvatures, rotation = _spectrum(near + (near - far) / 3)
    # At a kink, or where the curvature vanishes, the answer depends on the step.
    if not curvatures[0] > 20 * np.abs(near - far).max():
        return None
    factor = axes.T @ (rotation / np.sqrt(curvatures))
    log_volume = point.u.size * math.log(2 * math.pi) / 2 + np.linalg.slogdet(factor)[1]
    return Gaussian(point.u, factor, float(log_volume - point.cost))


def _spectrum(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and vectors, after scaling to a unit diagonal. NaN if there are none."""
    sizes = np.sqrt(np.diagonal(matrix))
    scaled = matrix / np.outer(sizes, sizes)
    if not np.isfinite(scaled).all():
        return np.full(len(matrix), np.nan), scaled
    values, vectors = np.linalg.eigh(scaled)
    return values, vectors / sizes[:, None]


@dataclass(frozen=True, eq=False, repr=False)
class LaplaceFit:
    """A normal approximation to the posterior of the flat unconstrained vector.

    Attributes:
        mean: The mode of the unconstrained density.
        cov: The inverse of the negative Hessian at ``mean``.
        log_evidence: The log of the approximation's mass. It is the marginal likelihood if every
            prior and likelihood is normalised.
        mode: The mode on the unconstrained scale, with natural-scale values in ``mode.params``.
    """

    mean: np.ndarray
    cov: np.ndarray
    log_evidence: float
    mode: Mode
    _factor: np.ndarray
    _model: Model

    def sample(self, seed: Seed, draws: int) -> dict[str, np.ndarray]:
        """Draws on the natural scale, shaped ``(draw, ...)``, derived quantities included."""
        rng = np.random.default_rng(as_seed(seed))
        z = rng.standard_normal((as_count(draws, "draws"), self.mean.size))
        model = copy.copy(self._model)
        refresh(model)
        if model.identity.output_digests != self._model.identity.output_digests:
            raise ValueError(
                "The model's functions now read other values than when it was fitted. Call "
                "pb.laplace again."
            )
        with working_precision():
            objective = Objective(model, jacobian=True)
            description = objective.describe_rows(self.mean + z @ self._factor.T)
        return objective.named(description) | description.derived

    def __repr__(self) -> str:
        sd = np.sqrt(np.diagonal(self.cov))
        return (
            f"LaplaceFit(unconstrained mean {show(self.mean)}, sd {show(sd)}, "
            f"log evidence {self.log_evidence:.8g})"
        )


def laplace(
    model: Model, *, init: Init = None, starts: int | None = None, seed: Seed = 0
) -> LaplaceFit:
    """The normal approximation at the highest mode on the unconstrained scale.

    It is an error if no start reaches a mode with a definite Hessian, and a `ConvergenceWarning`
    if one finds mass that the approximation leaves out. The model may have at most 4,096
    dimensions. The arguments are those of `find_map`.
    """
    with working_precision(), np.errstate(all="ignore"):
        objective = objective_of(model, jacobian=True)
        require_dimension(model, _MAX_DIMENSION, "laplace", "pb.sample or pb.find_map")
        optima = search(objective, starting_points(objective, init, starts, seed))
        fits = [fit_gaussian(objective, optimum) for optimum in optima]
        index = next((i for i, each in enumerate(optima) if each.verdict.status == "converged"), 0)
        fit, mode = fits[index], as_mode(objective, optima[index])
    if fit is None:
        reason = mode.message
        if mode.status == "converged":
            reason = "At the mode its curvature vanishes, or it has a kink. Use pb.sample."
        raise ValueError(
            "There is no Laplace approximation, since the log density has no mode where its "
            f"Hessian is negative definite. {reason}"
        )
    if index > 0:
        left_out = f"A start found a higher density than the mode's. {optima[0].verdict.message}"
    else:
        masses = np.array([each.log_mass for each in fits if each is not None])
        share = -math.expm1(fit.log_mass - np.logaddexp.reduce(masses))
        left_out = f"Other modes hold about {share:.0%} of the mass." * (share > _NEGLIGIBLE_SHARE)
    if left_out:
        text = f"The Laplace approximation covers one local mode only. {left_out}"
        warnings.warn(text, ConvergenceWarning, stacklevel=2)
    cov = fit.factor @ fit.factor.T
    return LaplaceFit(mode.u, cov, fit.log_mass, mode, fit.factor, copy.copy(model))
