"""Normalised densities in NumPy, with gradients and exact draws."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from pullback.sampling.kernels import Point


class Density(NamedTuple):
    evaluate: Callable[[np.ndarray], Point]
    draw: Callable[[np.random.Generator, int], np.ndarray]

    def moved(self, centre=0.0, matrix=None, log_weight=0.0):
        """The density of ``centre + matrix @ x``, times a weight."""

        def evaluate(y):
            inverse = np.eye(y.shape[-1]) if matrix is None else np.linalg.inv(matrix)
            _, value, gradient = self.evaluate((y - centre) @ inverse.T)
            return Point(y, value + np.linalg.slogdet(inverse)[1] + log_weight, gradient @ inverse)

        def draw(rng, count):
            x = self.draw(rng, count)
            return centre + (x if matrix is None else x @ matrix.T)

        return Density(evaluate, draw)


def _independent(law, slope, dimension):
    return Density(
        lambda x: Point(x, law.logpdf(x).sum(axis=-1), slope(x)),
        lambda rng, count: law.rvs((count, dimension), random_state=rng),
    )


def normal(dimension):
    return _independent(stats.norm(), np.negative, dimension)


def laplace(dimension):
    """With no curvature anywhere."""
    return _independent(stats.laplace(), lambda x: -np.sign(x), dimension)


def skewed(dimension):
    return _independent(stats.loggamma(2), lambda x: 2 - np.exp(x), dimension)


def independent_students(dimension):
    return _independent(stats.t(3), lambda x: -4 * x / (3 + x**2), dimension)


def student(dimension):
    law = stats.multivariate_t(np.zeros(dimension), df=3)

    def evaluate(x):
        gradient = -(3 + dimension) * x / (3 + np.sum(x**2, axis=-1, keepdims=True))
        return Point(x, law.logpdf(x).reshape(x.shape[:-1]), gradient)

    return Density(evaluate, lambda rng, count: law.rvs(count, rng).reshape(count, dimension))


def flat_top(dimension):
    """Proportional to ``exp(-|x|^8)``."""
    log_ball = dimension / 2 * np.log(np.pi) - special.gammaln(1 + dimension / 2)
    log_mass = log_ball + special.gammaln(1 + dimension / 8)

    def evaluate(x):
        square = np.sum(x**2, axis=-1)
        return Point(x, -(square**4) - log_mass, -8 * x * square[..., None] ** 3)

    def draw(rng, count):
        x, radius = rng.normal(size=(count, dimension)), rng.gamma(dimension / 8, size=(count, 1))
        return x / np.linalg.norm(x, axis=1, keepdims=True) * radius ** (1 / 8)

    return Density(evaluate, draw)


SHAPES = normal, laplace, skewed, independent_students, student, flat_top


def mixture(*parts):
    """The sum of some densities, to evaluate."""

    def evaluate(x):
        _, values, gradients = map(np.array, zip(*(p.evaluate(x) for p in parts), strict=True))
        total = special.logsumexp(values, axis=0)
        return Point(x, total, np.sum(np.exp(values - total)[..., None] * gradients, axis=0))

    return evaluate


def thin_and_rotated(dimension):
    """A matrix whose axes run from 10 to 0.1 in length, and follow no coordinate."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(dimension, dimension)))[0]
    return rotation * np.geomspace(10, 0.1, dimension)
