"""The sampler's own coordinates for hierarchical parameters.

Take ``u ~ Normal(m, s)``, where ``m`` or ``s`` depends on other parameters, and let the rest of the
density look like ``h u - k u^2 / 2``. Given its parents, ``u`` is then normal with variance
``1 / (1 / s^2 + k)``, and the sampler moves its standardised value ``v``. ``k = 0`` is the
non-centred form and a large ``k`` the centred one. Any ``k >= 0`` and ``h`` give a bijection, so
they affect speed and never the target. Other parameters have ``v = u``.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from pullback.base.arrays import Numbers, is_known
from pullback.distributions import Distribution, LogNormal, MultivariateNormal
from pullback.distributions.location_scale import LocationScale, standard_normal_log_density
from pullback.model import Model
from pullback.model.definition import Declaration, bijector_of

# k then h, shaped (2, dimension). Entries for other parameters are not read.
Conditioning: TypeAlias = Numbers


class Position(NamedTuple):
    """A model at a point ``v``."""

    u: Array
    values: dict[str, Array]
    log_density: Array  # Of v.
    log_det: Array  # Of du/dv.


class _Elementwise:
    """``u = loc + scale * residual`` and ``residual = shift + shrink * v``."""

    def __init__(self, prior: LocationScale | LogNormal, curvature: Array, slope: Array) -> None:
        self.loc, self.scale = prior.loc, prior.scale
        self.log_prior: Callable[[Array], Array] = getattr(
            prior, "standard_log_density", standard_normal_log_density
        )
        gain = curvature * self.scale * self.scale
        self.shrink = jax.lax.rsqrt(1 + gain)
        self.shift = self.scale * (slope - curvature * self.loc) / (1 + gain)

    def residual(self, v: Array) -> Array:
        return self.shift + self.shrink * v

    def declared(self, residual: Array) -> Array:
        return self.loc + self.scale * residual

    def standardised(self, u: Array) -> Array:
        return ((u - self.loc) / self.scale - self.shift) / self.shrink

    def log_dets(self) -> tuple[Array, Array]:
        """Of the residual in ``v``, and of ``u`` in the residual."""
        log_scale = jnp.broadcast_to(jnp.log(self.scale), self.shrink.shape)
        return jnp.sum(jnp.log(self.shrink)), jnp.sum(log_scale)


class _Correlated:
    """The same for a multivariate normal, whose residual has precision ``I + L' K L``."""

    def __init__(self, prior: MultivariateNormal, curvature: Array, slope: Array) -> None:
        self.loc, self.log_prior = prior.loc, standard_normal_log_density
        self.scale = jnp.broadcast_to(prior.scale_tril, slope.shape + slope.shape[-1:])
        gain = self.scale.mT @ (curvature[..., None] * self.scale)
        self.root = jnp.linalg.cholesky(jnp.eye(slope.shape[-1]) + gain)
        self.shift = _solve(self.root, _times(self.scale.mT, slope - curvature * self.loc))

    def residual(self, v: Array) -> Array:
        return _solve(self.root, self.shift + v, trans=1)

    def declared(self, residual: Array) -> Array:
        return self.loc + _times(self.scale, residual)

    def standardised(self, u: Array) -> Array:
        return _times(self.root.mT, _solve(self.scale, u - self.loc)) - self.shift

    def log_dets(self) -> tuple[Array, Array]:
        root, scale = (jnp.diagonal(m, axis1=-2, axis2=-1) for m in (self.root, self.scale))
        return -jnp.sum(jnp.log(root)), jnp.sum(jnp.log(scale))


def _times(matrix: Array, vector: Array) -> Array:
    return jnp.sum(matrix * vector[..., None, :], axis=-1)


def _solve(factor: Array, vector: Array, trans: int = 0) -> Array:
    return solve_triangular(factor, vector[..., None], trans=trans, lower=True)[..., 0]


def _form_of(model: Model, name: str, prior: Declaration) -> type | None:
    if not model.definition.parents(name):
        return None
    if isinstance(prior, LocationScale | LogNormal) and not is_known(prior.loc, prior.scale):
        return _Elementwise
    # With a fixed covariance the dependence is linear, which the metric removes more cheaply.
    if isinstance(prior, MultivariateNormal) and not is_known(prior.scale_tril):
        return _Correlated
    return None


def classify(model: Model) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The parameters whose ``v`` differs from ``u``, and those with no declared prior."""
    standardised, without_prior = [], []

    def trace(model: Model) -> None:
        def visit(name: str, prior: Declaration) -> Array:
            if _form_of(model, name, prior):
                standardised.append(name)
            if not isinstance(prior, Distribution):
                without_prior.append(name)
            return jnp.zeros(shapes[name])

        model.definition.walk(model.data, visit)

    shapes = {slot.name: slot.shape for slot in model.slots}
    jax.eval_shape(trace, model)
    return tuple(standardised), tuple(without_prior)


def position(
    model: Model, conditioning: Conditioning, v: Array, nudge: Array | None = None
) -> Position:
    """Evaluate a model at ``v``.

    ``nudge`` moves each hierarchical ``u`` behind its own prior's back, so the gradient in it is
    that of the rest of the density.
    """
    parts, data = model.split(v), model.data
    terms, log_dets = [], [jnp.zeros((), v.dtype)]

    def visit(name: str, prior: Declaration) -> Array:
        if form := _form_of(model, name, prior):
            own = form(prior, *(model.split(row)[name] for row in conditioning))
            # The prior is read from the residual, which u has lost where the scale is tiny.
            residual = own.residual(parts[name])
            log_shrink, log_scale = own.log_dets()
            terms.extend([jnp.sum(own.log_prior(residual)), log_shrink])
            terms.append(jnp.where(jnp.isfinite(log_scale), 0, jnp.nan))  # An invalid scale.
            log_dets.append(log_shrink + log_scale)
            parts[name] = own.declared(residual)
            moved = parts[name] if nudge is None else parts[name] + model.split(nudge)[name]
            return bijector_of(prior).forward(moved)
        x, *own_terms = (
            prior.pull_back(parts[name])
            if isinstance(prior, Distribution)
            else prior.forward_and_log_det(parts[name])
        )
        terms.extend(own_terms)
        return x

    values = model.definition.walk(data, visit)
    total = jnp.asarray(sum([*terms, *model.definition.user_terms(values, data).values()]))
    # A chain would accept +inf and never leave it. NaN is rejected, and counts as a divergence.
    total += jnp.where(total == jnp.inf, jnp.nan, 0)
    return Position(model.join(parts), values, total, jnp.asarray(sum(log_dets)))


def standardise(model: Model, conditioning: Conditioning, u: Array) -> Array:
    """The ``v`` that `position` takes to ``u``."""
    parts = model.split(u)

    def visit(name: str, prior: Declaration) -> Array:
        x = bijector_of(prior).forward(parts[name])
        if form := _form_of(model, name, prior):
            own = form(prior, *(model.split(row)[name] for row in conditioning))
            parts[name] = own.standardised(parts[name])
        return x

    model.definition.walk(model.data, visit)
    return model.join(parts)
