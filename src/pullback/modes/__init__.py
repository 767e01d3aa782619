"""Modes, and what is built around them: the Laplace approximation and quadrature."""

from pullback.modes.gaussian import LaplaceFit, laplace
from pullback.modes.mode import Mode, find_map
from pullback.modes.quadrature import Integral, integrate
from pullback.modes.search import ConvergenceWarning

__all__ = [
    "ConvergenceWarning",
    "Integral",
    "LaplaceFit",
    "Mode",
    "find_map",
    "integrate",
    "laplace",
]
