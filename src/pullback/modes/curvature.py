"""The shape of the cost around a point where an optimiser has stopped.

Directions are of two kinds. Along a regular one the cost is a parabola, and a Newton step finds its
bottom. Along an irregular one it is not: it may be flat, bend downward, or fade out toward a
boundary, and in each case a tiny gradient proves nothing.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from pullback.modes.descent import DENSE_UP_TO, Descent, Point
from pullback.modes.objective import Objective

# How far out, in sds, a parabola must still fit.
_TEST_DISTANCE = 0.01
# The least curvature, among scaled elements, that differences measure with ease.
_RESOLVED = 1e-5
_KINK_PROBES = 8
_MAX_SOLVER_STEPS = 2000


def differenced_hessian(objective: Objective, u: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """``steps @ H @ steps.T``, from central differences of the gradient along each row."""
    changes = [objective.at(u + s).gradient - objective.at(u - s).gradient for s in steps]
    product = np.array(changes) @ steps.T / 2
    return (product + product.T) / 2


def axis_steps(descent: Descent, share: float, longest: float = 1e-4) -> np.ndarray:
    """Steps for differencing: a share of each element's scale, and exact in floating point.

    A bijector bends within a unit of ``u``, however wide the scale, so ``longest`` bounds them.
    """
    u = descent.point.u
    steps = np.minimum(share * descent.scale, np.maximum(longest, share * np.abs(u)))
    return (u + np.maximum(steps, 16 * np.spacing(np.abs(u)))) - u


class Curvature(ABC):
    def __init__(self, objective: Objective, point: Point, scale: np.ndarray) -> None:
        self._objective, self._point, self._sd = objective, point, scale
        self._loose = self._loose_elements(scale)
        # Those that the density draws outward may be at a boundary. The others may be stranded.
        outward = point.gradient * point.u <= 0
        downhill = np.where(outward, 1, -1) * np.copysign(np.maximum(1, np.abs(point.u)), point.u)
        groups = self._loose & outward, self._loose & ~outward
        self.irregular = [downhill * group for group in groups if group.any()]

    @staticmethod
    def at(objective: Objective, descent: Descent) -> Curvature:
        if descent.point.u.size <= DENSE_UP_TO:
            return _Dense(objective, descent)
        # A call with no iterations to spend measures the scales after a Newton step.
        return _MatrixFree(objective, objective.descend(descent, descent.iterations))

    @abstractmethod
    def newton_step(self, gradient: np.ndarray) -> np.ndarray:
        """The step to the bottom of the regular directions, or NaN if it cannot be found."""

    def unsettled_kinks(self, point: Point) -> np.ndarray:
        """Elements whose gradient jumps at the point, without that making it their optimum.

        A jump passes for a vast curvature, and so for convergence. It holds an element in place
        only if its gradient changes sign there, however the other elements move.
        """
        u, here, rng = point.u, point.gradient, np.random.default_rng(0)
        sizes = np.maximum(1e-3 * np.fmin(self._sd, 1), 1e3 * np.spacing(np.abs(u)))
        jumps, turns = ~self._loose & (np.abs(here) > 1e-4), np.ones(u.size, bool)
        for _ in range(_KINK_PROBES):
            if not jumps.any():
                break
            step = sizes * rng.choice([-1, 1], u.size) * rng.uniform(0.5, 1, u.size)
            ahead, behind = (self._objective.at(u + way * step).gradient for way in (1, -1))
            jumps &= np.abs(ahead + behind - 2 * here) > np.abs(ahead - behind) / 2
            turns &= (ahead * step > 0) & (behind * step < 0)
        return jumps & ~turns

    def _loose_elements(self, scale: np.ndarray) -> np.ndarray:
        """Elements of vast scale whose gradient is not a straight line, as near a boundary."""
        u, here = self._point.u, self._point.gradient
        step = np.maximum(1, np.abs(u) / 8)
        wide = (scale > 100 * step) | ((here == 0) & (u != 0))
        if not wide.any():
            return wide
        step = np.where(wide, np.random.default_rng(0).choice([-1, 1], u.size) * step, 0)
        ahead, behind = (self._objective.at(u + way * step).gradient for way in (1, -1))
        is_straight = np.abs(ahead + behind - 2 * here) < 0.1 * np.abs(ahead - behind)
        turns = (ahead * step > 0) & (behind * step < 0)
        return wide & ~is_straight & ~turns

    def _is_regular(self, one_sd: np.ndarray, is_resolved: bool) -> bool:
        """Whether a parabola fits, or at least the cost turns within half a unit of ``u``."""
        bends, _ = self._bends(_TEST_DISTANCE * one_sd, _TEST_DISTANCE)
        if (np.abs(bends - 1) < 0.5).all():
            return True
        # A faint mode, close to a boundary, is far narrower than its curvature suggests.
        distance = 0.5 / np.abs(one_sd).max()
        bends, turns = self._bends(distance * one_sd, distance)
        return is_resolved and turns and bool(((bends > 0.1) & (bends < 10)).all())

    def _bends(self, step: np.ndarray, distance: float) -> tuple[np.ndarray, bool]:
        """The curvature on each side, as a share of that expected, and if the slope turns."""
        u, here = self._point.u, self._point.gradient @ step
        ahead, behind = (self._objective.at(u + way * step).gradient @ step for way in (1, -1))
        return np.array([ahead - here, here - behind]) / distance**2, bool(behind < 0 < ahead)


class _Dense(Curvature):
    def __init__(self, objective: Objective, descent: Descent) -> None:
        steps = axis_steps(descent, 1e-4)
        hessian = differenced_hessian(objective, descent.point.u, np.diag(steps))
        self._is_finite = np.isfinite(hessian).all()
        hessian = np.nan_to_num(hessian, nan=0, posinf=0, neginf=0)
        sizes = np.sqrt(np.abs(np.diagonal(hessian)))
        super().__init__(objective, descent.point, steps / sizes)
        sizes[sizes == 0] = 1
        firm = np.ix_(~self._loose, ~self._loose)
        curvatures, rotation = np.linalg.eigh((hessian / np.outer(sizes, sizes))[firm])
        axes = rotation.T @ np.diag(steps / sizes)[~self._loose]
        sds = axes / np.sqrt(np.abs(curvatures))[:, None]
        # A direction that is both narrow and well resolved needs no test.
        is_plain = (curvatures > _RESOLVED) & (np.abs(sds).max(axis=1) < 10)
        regular = np.array(
            [
                plain or (curvature > 0 and self._is_regular(sd, curvature > _RESOLVED))
                for plain, curvature, sd in zip(is_plain, curvatures, sds, strict=True)
            ],
            bool,
        )
        self._sds = sds[regular]
        # Several boundaries at once are approached along the Newton step, not along any one axis.
        others = sds[~regular & (curvatures != 0)]
        downhill = -(others @ descent.point.gradient) @ others
        self.irregular += ([downhill] if downhill.any() else []) + list(axes[~regular])

    def newton_step(self, gradient: np.ndarray) -> np.ndarray:
        step = -(self._sds @ gradient) @ self._sds
        return step if self._is_finite else np.full_like(step, np.nan)


class _MatrixFree(Curvature):
    """Conjugate gradients on differences of the gradient, in linear memory."""

    def __init__(self, objective: Objective, descent: Descent) -> None:
        super().__init__(objective, descent.point, descent.scale)
        self._steps, loose = axis_steps(descent, 1e-6, longest=1e-3), self._loose
        self._scale, self._damping = np.where(loose, 0, descent.scale), 0.0
        # The solution for a random right-hand side is dominated by the softest direction.
        target = np.random.default_rng(0).normal(size=loose.size) * ~loose
        self._examine(self._solve(target, 0.01 / math.sqrt(loose.size))[0])

    def newton_step(self, gradient: np.ndarray) -> np.ndarray:
        target = -self._scale * gradient
        step, solved = self._solve_damped(target, 1e-4)
        # A random right-hand side can miss a soft direction, which then defeats this solve.
        if not (solved or self._damping) and self._examine(step):
            step, solved = self._solve_damped(target, 1e-4)
        return self._scale * step if solved else np.full_like(step, np.nan)

    def _examine(self, soft: np.ndarray) -> bool:
        """Whether a direction is irregular. If so it is recorded, and later solves are damped."""
        if not soft.any():
            return False
        soft = soft / np.linalg.norm(soft)
        curvature = soft @ self._times(soft)
        one_sd = self._scale * soft / np.sqrt(curvature)
        if curvature > 1e-9 and self._is_regular(one_sd, curvature > _RESOLVED):
            return False
        self._damping = 1e-4
        # The way to any boundaries is the soft part of the gradient or, once that has faded into
        # rounding, of the way that the optimiser came.
        u, _, gradient = self._point
        travelled = np.where(self._loose, 0, u / self._sd)
        ways = [self._soft_part(each) for each in (-self._scale * gradient, travelled)]
        self.irregular += [self._scale * each for each in (*ways, soft) if each.any()]
        return True

    def _times(self, vector: np.ndarray) -> np.ndarray:
        """The scaled Hessian times a vector."""
        direction = self._scale * vector
        length = 1 / np.abs(direction / self._steps).max()
        change = self._objective.at(self._point.u + length * direction).gradient
        return self._scale * (change - self._point.gradient) / length + self._damping * vector

    def _soft_part(self, vector: np.ndarray) -> np.ndarray:
        for _ in range(2):
            vector = self._solve_damped(vector, 1e-6)[0]
        return vector

    def _solve_damped(self, target: np.ndarray, tolerance: float) -> tuple[np.ndarray, bool]:
        """`_solve`, with any damping raised until it outweighs the irregular directions.

        Their curvature may be negative, or all rounding (Levenberg and Marquardt's remedy).
        """
        solution, solved = self._solve(target, tolerance)
        while not solved and 0 < self._damping < 1:
            self._damping *= 10
            solution, solved = self._solve(target, tolerance)
        return solution, solved

    def _solve(self, target: np.ndarray, tolerance: float) -> tuple[np.ndarray, bool]:
        """The solution and True, or else the direction that defeated the solver and False."""
        solution, residual, direction = np.zeros_like(target), target, target
        size = residual @ residual
        goal = tolerance**2 * size
        for _ in range(_MAX_SOLVER_STEPS):
            if size <= goal:
                return solution, True
            product = self._times(direction)
            curvature = direction @ product
            if not curvature > 1e-12 * (direction @ direction):
                return direction, False
            solution = solution + size / curvature * direction
            residual = residual - size / curvature * product
            size, previous = residual @ residual, size
            direction = residual + size / previous * direction
        return solution, False
