"""The sampler's own coordinates for hierarchical parameters.

Take ``u ~ Normal(m, s)``, where ``m`` or ``s`` depends on other parameters, and let the rest of the
density look like ``h u - k u^2 / 2``. Given its parents, ``u`` is then normal with variance
``1 / (1 / s^2 + k)``, and the sampler moves its standardised value ``v``. ``k = 0`` is the
non-centred form and a large ``k`` the centred one. Any ``k >= 0`` and ``h`` give a bijection, so
they affect speed and never the target. Other parameters have ``v = u``.

For the same reason ``m`` and ``s`` need only be roughly right, which serves families that are not
a shift and scale of one shape: a Beta narrows as its shapes grow, and so makes a funnel too.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Numbers, as_float, is_known
from pullback.base.linalg import cholesky, log_diagonal, matvec, solve_lower, weighted_gram
from pullback.bijectors.bounds import ABOVE, BELOW
from pullback.bijectors.vectors import helmert_variances, to_helmert
from pullback.distributions import (
    Beta,
    Dirichlet,
    Distribution,
    Gamma,
    InverseGamma,
    LogNormal,
    MultivariateNormal,
    Truncated,
)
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

    def __init__(self, prior: Distribution, curvature: Array, slope: Array) -> None:
        self.prior = prior
        self.loc, self.scale = _location_and_scale(prior)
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

    def log_prior(self, residual: Array) -> Array:
        if isinstance(self.prior, LocationScale):
            return jnp.sum(self.prior.standard_log_density(residual))
        if isinstance(self.prior, LogNormal):
            return jnp.sum(standard_normal_log_density(residual))
        _, log_prob, log_det = self.prior.pull_back(self.declared(residual))
        return log_prob + log_det + self.log_dets()[1]


class _Correlated:
    """The same for a multivariate normal, whose residual has precision ``I + L' K L``."""

    def __init__(self, prior: MultivariateNormal, curvature: Array, slope: Array) -> None:
        self.prior, self.loc, self.scale = prior, prior.loc, prior.scale_tril
        self.root = cholesky(jnp.eye(slope.shape[-1]) + weighted_gram(self.scale, curvature))
        self.shift = solve_lower(self.root, matvec(self.scale.mT, slope - curvature * self.loc))

    def residual(self, v: Array) -> Array:
        return solve_lower(self.root, self.shift + v, transposed=True)

    def declared(self, residual: Array) -> Array:
        return self.loc + matvec(self.scale, residual)

    def standardised(self, u: Array) -> Array:
        return matvec(self.root.mT, solve_lower(self.scale, u - self.loc)) - self.shift

    def log_dets(self) -> tuple[Array, Array]:
        log_scale = jnp.broadcast_to(log_diagonal(self.scale), self.shift.shape)
        return -jnp.sum(log_diagonal(self.root)), jnp.sum(log_scale)

    def log_prior(self, residual: Array) -> Array:
        return jnp.sum(standard_normal_log_density(residual))


def _log_gamma_moments(concentration: Numbers) -> tuple[Array, Array]:
    """The mean and variance of the log of a Gamma: the digamma and trigamma functions, roughly."""
    a = as_float(concentration)
    return jnp.log(a + 0.5) - 1 / a, 1 / (a + 0.5) + (1 / a) ** 2


def _location_and_scale(prior: Numbers) -> tuple[Numbers, Numbers]:
    """Of ``u``."""
    if isinstance(prior, LocationScale | LogNormal):
        return prior.loc, prior.scale
    if isinstance(prior, Truncated):
        # The mode and the curvature there of the log distance from the bound, for a normal.
        loc, scale = _location_and_scale(prior.base)
        inside = loc - prior.lower if prior.upper is None else prior.upper - loc
        log_mode = jnp.arcsinh(inside / scale / 2)
        return log_mode + jnp.log(scale), jnp.sqrt(jax.nn.sigmoid(-2 * log_mode))
    if isinstance(prior, Beta):
        (mean_a, variance_a), (mean_b, variance_b) = map(_log_gamma_moments, (prior.a, prior.b))
        return mean_a - mean_b, jnp.sqrt(variance_a + variance_b)
    mean, variance = _log_gamma_moments(prior.concentration)
    if isinstance(prior, Dirichlet):
        return to_helmert(mean), jnp.sqrt(helmert_variances(variance))
    if isinstance(prior, Gamma):
        return mean - jnp.log(prior.rate), jnp.sqrt(variance)
    return jnp.log(prior.scale) - mean, jnp.sqrt(variance)


def _form_of(model: Model, name: str, prior: Declaration) -> type | None:
    # A parent that only shifts u, as a Gamma's rate or a HalfNormal's scale does, makes no funnel.
    if not model.definition.parents(name):
        return None
    if isinstance(prior, MultivariateNormal):
        return None if is_known(prior.scale_tril) else _Correlated
    if isinstance(prior, Truncated) and prior._interval.cases in ((ABOVE,), (BELOW,)):
        prior = prior.base if isinstance(prior.base, LocationScale) else prior
    if isinstance(prior, LocationScale | LogNormal):
        moving = prior.loc, prior.scale
    elif isinstance(prior, Beta):
        moving = prior.a, prior.b
    elif isinstance(prior, Gamma | InverseGamma | Dirichlet):
        moving = prior.concentration
    else:
        return None
    return None if is_known(moving) else _Elementwise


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
    point = prior_position(model, conditioning, v, nudge)
    total = sum(model.definition.user_terms(point.values, model.data).values(), point.log_density)
    # A chain would accept +inf and never leave it. NaN is rejected, and counts as a divergence.
    return point._replace(log_density=total + jnp.where(total == jnp.inf, jnp.nan, 0))


def prior_position(
    model: Model, conditioning: Conditioning, v: Array, nudge: Array | None = None
) -> Position:
    """`position`, with the density of the declared priors alone."""
    parts, data = model.split(v), model.data
    terms, log_dets = [], [jnp.zeros((), v.dtype)]

    def visit(name: str, prior: Declaration) -> Array:
        if form := _form_of(model, name, prior):
            own = form(prior, *(model.split(row)[name] for row in conditioning))
            # The prior is read from the residual, which u has lost where the scale is tiny.
            residual = own.residual(parts[name])
            log_shrink, log_scale = own.log_dets()
            terms.extend([own.log_prior(residual), log_shrink])
            terms.append(jnp.where(jnp.all(own.prior._is_valid()), 0, jnp.nan))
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
    return Position(model.join(parts), values, jnp.asarray(sum(terms)), jnp.asarray(sum(log_dets)))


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
