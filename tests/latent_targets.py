"""Posteriors whose latent prior is written in ``log_density``, and their exact answers."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats
from scipy.interpolate import CubicSpline

import pullback as pb
from tests.scoring import TAIL, Moments

_SCALES = ("innovation", "noise")
_NODES = 401


class Answer(NamedTuple):
    moments: dict[str, Moments]
    quantiles: dict[str, np.ndarray]  # Each scale's 2% and 98% points, for `scoring.tails`.


def funnel_model(size: int = 9) -> pb.Model:
    """Neal's funnel: ``v`` is the log variance of each element of ``x``."""
    return pb.Model(
        {"v": pb.Normal(0, 3), "x": pb.real(size)},
        lambda v, x: pb.Normal(0, jnp.exp(v / 2)).log_prob(x).sum(),
    )


def brownian_model(y: np.ndarray) -> pb.Model:
    """A random walk from zero, observed with noise. A NaN in ``y`` is a gap."""
    seen = np.flatnonzero(~np.isnan(y))

    def log_density(innovation, noise, x, data):
        return {
            "x": pb.Normal(0, innovation).log_prob(jnp.diff(x, prepend=0.0)).sum(),
            "y": pb.Normal(x[data["seen"]], noise).log_prob(data["y"]).sum(),
        }

    return pb.Model(
        {"innovation": pb.LogNormal(0, 2), "noise": pb.LogNormal(0, 2), "x": pb.real(len(y))},
        log_density,
        data={"n": len(y), "seen": seen, "y": y[seen]},
    )


def without_hessian(model: pb.Model) -> pb.Model:
    """The same posterior, with a derivative rule that leaves JAX no way to a transport."""

    @jax.custom_vjp
    def once(x):
        return x

    once.defvjp(lambda x: (once(x), None), lambda _, cotangent: (cotangent,))
    definition = model.definition

    def log_density(**values):
        return definition.log_density(jax.tree.map(once, values), model.data)

    names = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in definition.params]
    log_density.__signature__ = inspect.Signature(names)
    return pb.Model(dict(definition.params), log_density)


def funnel_answer() -> Answer:
    """Of ``v`` alone: ``x`` has such heavy tails that no run could estimate its sd."""
    return Answer({"v": Moments(0.0, 3.0)}, {"v": stats.norm(0, 3).ppf([TAIL, 1 - TAIL])})


def brownian_answer(y: np.ndarray) -> Answer:
    """For `brownian_model`, by quadrature over the two scales. Given those, the walk is normal."""
    seen = np.flatnonzero(~np.isnan(y))
    times = np.arange(1.0, len(y) + 1)
    covariance = np.minimum.outer(times, times[seen])
    # In this basis the observations are independent, whatever the scales.
    eigenvalues, basis = np.linalg.eigh(covariance[seen])
    rotated, loadings = y[seen] @ basis, covariance @ basis

    def log_density(log_innovation: np.ndarray, log_noise: np.ndarray) -> np.ndarray:
        total = -(log_innovation**2 + log_noise**2) / 8
        for eigenvalue, value in zip(eigenvalues, rotated, strict=True):
            variance = eigenvalue * np.exp(2 * log_innovation) + np.exp(2 * log_noise)
            total -= 0.5 * (np.log(variance) + value**2 / variance)
        return total

    axes = _covering_axes(log_density)
    weights = special.softmax(log_density(*np.ix_(*axes)))
    moments, quantiles = {}, {}
    for name, axis, mass in zip(_SCALES, axes, (weights.sum(1), weights.sum(0)), strict=True):
        mean = mass @ np.exp(axis)
        moments[name] = Moments(mean, np.sqrt(mass @ (np.exp(axis) - mean) ** 2))
        quantiles[name] = np.exp(_tail_quantiles(axis, mass))

    first, second = np.zeros((2, len(y)))
    for step_variance, mass in zip(np.exp(2 * axes[0]), weights, strict=True):
        gains = step_variance / (step_variance * eigenvalues + np.exp(2 * axes[1])[:, None])
        means = (gains * rotated) @ loadings.T
        first += mass @ means
        second += mass @ (means**2 + step_variance * (times - gains @ loadings.T**2))
    moments["x"] = Moments(first, np.sqrt(second - first**2))
    return Answer(moments, quantiles)


def brownian_quantiles(y: np.ndarray) -> dict[str, np.ndarray]:
    """The exact 2% and 98% points of ``innovation`` and of ``noise``."""
    return brownian_answer(y).quantiles


def _covering_axes(log_density: Callable) -> list[np.ndarray]:
    """A fine grid for each of two log scales, over all that has any mass on a coarse one."""
    coarse = np.linspace(-20, 20, _NODES)
    values = log_density(*np.ix_(coarse, coarse))
    held = np.nonzero(values > values.max() - 30)
    return [np.linspace(coarse[i.min()] - 0.2, coarse[i.max()] + 0.2, _NODES) for i in held]


def _tail_quantiles(axis: np.ndarray, mass: np.ndarray) -> np.ndarray:
    below, fine = CubicSpline(axis, mass).antiderivative(), np.linspace(*axis[[0, -1]], 20_000)
    return np.interp([TAIL, 1 - TAIL], below(fine) / below(axis[-1]), fine)
