"""Priors for the precision of the link, and checks on every prior."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from scipy import special

import pullback as pb
from pullback.borrowing import inputs
from pullback.borrowing.nodes import nodes_for

type Part = pb.Univariate | float
type Link = Literal["none", "pooled", "fixed", "prior", "mixture"]


@dataclass(frozen=True, kw_only=True)
class SpikeAndSlab:
    """A precision that is high, so that the arms agree, with prior probability ``spike_weight``.

    Args:
        spike: A high precision, or a prior on one.
        slab: A low precision, or a prior on one.
    """

    spike: Part
    slab: Part
    spike_weight: float

    def __post_init__(self) -> None:
        vars(self).update(
            spike=_part(self.spike, "SpikeAndSlab: spike"),
            slab=_part(self.slab, "SpikeAndSlab: slab"),
            spike_weight=inputs.number(
                self.spike_weight, "SpikeAndSlab: spike_weight", inputs.PROPORTION
            ),
        )
        spike, slab = _typical(self.spike), _typical(self.slab)
        if spike <= slab:
            raise ValueError(
                f"SpikeAndSlab: the spike is near {spike:.3g} and the slab near {slab:.3g}. Both "
                "are precisions (1 / variance), so the spike must be the higher."
            )


class Precision(NamedTuple):
    """The ``precision`` argument, sorted out. A mixture's parts run from the highest: the spike."""

    link: Link
    parts: tuple[Part, ...]
    data: dict[str, Any]  # The numbers that can change without compiling again.


class Rescaled(pb.Distribution):
    """The same prior, with an unconstrained coordinate that counts in steps of ``unit``.

    Chains start near 1 in that coordinate. For a coefficient of age, 1 would be a hazard ratio of
    ``exp(40)`` between two patients.
    """

    base: pb.Univariate
    unit: float

    @property
    def bijector(self) -> pb.Bijector:
        return pb.affine(0.0, self.unit)

    def _log_prob(self, x: jax.Array) -> jax.Array:
        return self.base.log_prob(x)

    def _sample(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return self.base.sample(key, shape)


def precision_from_sd(sd: pb.Univariate) -> pb.Distribution:
    """The prior on ``tau = 1 / sd ** 2`` that follows from a prior on the link's sd."""
    return pb.Transformed(positive_prior(sd, "sd"), pb.bijector(_inverse_square, _inverse_root))


def _inverse_square(sd: jax.Array) -> jax.Array:
    return sd**-2.0


def _inverse_root(tau: jax.Array) -> jax.Array:
    return tau**-0.5


def read_precision(precision: Any) -> Precision:
    if isinstance(precision, SpikeAndSlab):
        weights = np.array([precision.spike_weight, 1 - precision.spike_weight])
        return Precision("mixture", (precision.spike, precision.slab), {"weights": weights})
    if isinstance(precision, pb.Mixture):
        _require_scalar(precision, "precision")
        parts = [_part(part, "Each component of precision") for part in precision.components]
        order = np.argsort([-_typical(part) for part in parts])
        weights = np.asarray(precision.weights, float)[order]
        return Precision("mixture", tuple(parts[i] for i in order), {"weights": weights})
    if isinstance(precision, pb.Distribution):
        return Precision("prior", (_part(precision, "precision"),), {})
    if np.ndim(precision) == 0 and precision in (0, math.inf):
        return Precision("pooled" if precision else "none", (), {})
    return Precision("fixed", (), {"tau": _part(precision, "precision")})


def positive_prior(prior: Any, label: str) -> pb.Univariate:
    _require_scalar(prior, label)
    if not prior.bounds[0] >= 0:
        raise ValueError(
            f"{label} is a {type(prior).__name__} that can be negative. Use a prior on positive "
            "values, such as pb.Gamma or pb.HalfNormal, or call .truncate(lower=0) on it."
        )
    return prior


def real_prior(prior: Any, label: str, scale: str) -> pb.Univariate:
    _require_scalar(prior, label)
    if np.isfinite([float(bound) for bound in prior.bounds]).any():
        raise ValueError(
            f"{label} is a bounded {type(prior).__name__}, but it is a prior on the {scale}, which "
            "can be any real number. Use one such as pb.Normal or pb.StudentT."
        )
    return prior


def _require_scalar(prior: Any, label: str) -> None:
    if not isinstance(prior, pb.Univariate) or prior.shape:
        raise TypeError(f"{label} must be a distribution of one continuous number, not {prior!r}.")


def _part(value: Any, label: str) -> Part:
    if not isinstance(value, pb.Distribution):
        return inputs.number(value, label, inputs.POSITIVE)
    nodes = jax.tree.leaves(value, is_leaf=lambda node: isinstance(node, pb.Mixture))
    if any(isinstance(node, pb.Mixture) for node in nodes):
        raise ValueError(
            f"{label} hides a mixture, whose modes a sampler could miss. Give one pb.Mixture, and "
            "truncate or transform its components."
        )
    return positive_prior(value, label)


def _typical(part: Part) -> float:
    if isinstance(part, float):
        return part
    nodes = nodes_for(part)
    return nodes.tau[np.searchsorted(np.cumsum(special.softmax(nodes.log_weights)), 0.5)]
