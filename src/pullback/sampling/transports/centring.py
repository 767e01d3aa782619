"""Partial centring: the sampler's own coordinates for hierarchical parameters.

Take ``u ~ Normal(m, s)``, where ``m`` or ``s`` depends on other parameters, and let the rest of the
density look like ``h u - k u^2 / 2``. Given its parents, ``u`` is then normal with variance
``1 / (1 / s^2 + k)``, and the sampler moves its standardised value ``v``. ``k = 0`` is the
non-centred form and a large ``k`` the centred one. Any ``k >= 0`` and ``h`` give a bijection, so
they affect speed and never the target. Other parameters have ``v = u``.

For the same reason ``m`` and ``s`` need only be roughly right, which serves families that are not
a shift and scale of one shape: a Beta narrows as its shapes grow, and so makes a funnel too.

A mixture has no one scale, so `quantiles.py` standardises it through a CDF, which ``k`` and ``h``
tilt. An infinite ``k`` leaves it centred.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Numbers, is_known
from pullback.base.linalg import cholesky, log_diagonal, matvec, solve_lower, weighted_gram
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
from pullback.distributions.base import Pullback
from pullback.distributions.location_scale import LocationScale, standard_normal_log_density
from pullback.distributions.locations import has_one_bound, location_and_scale
from pullback.model import Model
from pullback.model.definition import Declaration, Evaluation, bijector_of, pull_back
from pullback.sampling.transports.quantiles import Quantiles, has_quantiles


class Located(NamedTuple):
    """A model at a point ``v``, before its likelihood."""

    u: Array
    prior: Evaluation  # Its terms sum to the density of v under the declared priors.
    log_det: Array  # Of du/dv.


class PartialCentring(NamedTuple):
    """``k`` and ``h`` for each element of ``u``. Only those of hierarchical parameters are read."""

    curvature: Numbers
    slope: Numbers

    def forward(self, model: Model, v: Array) -> tuple[Array, Array]:
        point = self.locate(model, v)
        return point.u, point.log_det

    def inverse(self, model: Model, u: Array) -> Array:
        parts = model.split(u)

        def visit(name: str, prior: Declaration) -> Array:
            x = bijector_of(prior).forward(parts[name])
            if own := self._map_of(model, name, prior):
                parts[name] = own.standardised(parts[name])
            return x

        model.definition.walk(model.data, visit)
        return model.join(parts)

    def log_density(self, model: Model, v: Array, perturbation: Array | None = None) -> Array:
        """Of ``v``.

        ``perturbation`` is added to each hierarchical ``u`` after its own prior is evaluated, so
        the gradient in it is that of the rest of the density.
        """
        prior = self.locate(model, v, perturbation).prior
        return model.definition.with_user_terms(prior, model.data).log_density()

    def locate(self, model: Model, v: Array, perturbation: Array | None = None) -> Located:
        parts, log_dets = model.split(v), [jnp.zeros((), v.dtype)]

        def value(name: str, prior: Declaration) -> Array:
            if perturbation is None:
                return bijector_of(prior).forward(parts[name])
            return bijector_of(prior).forward(parts[name] + model.split(perturbation)[name])

        def visit(name: str, prior: Declaration) -> Pullback:
            if not (own := self._map_of(model, name, prior)):
                return pull_back(prior, parts[name])
            if isinstance(own, Quantiles):
                parts[name], log_prior, log_det = own.locate(parts[name])
                log_dets.append(log_det)
                return Pullback(value(name, prior), log_prior, jnp.zeros_like(log_det))
            # The prior is read from the residual, which u has lost where the scale is tiny.
            residual = own.residual(parts[name])
            log_shrink, log_scale = own.log_dets()
            log_prior = own.log_prior(residual) + jnp.where(
                jnp.all(own.prior._is_valid()), 0, jnp.nan
            )
            log_dets.append(log_shrink + log_scale)
            parts[name] = own.declared(residual)
            return Pullback(value(name, prior), log_prior, log_shrink)

        prior = model.definition.evaluate_priors(model.data, visit)
        return Located(model.join(parts), prior, jnp.asarray(sum(log_dets)))

    def with_quantiles(self) -> PartialCentring:
        """On the host. No mixture is left centred, as it is in a fit of format version 1."""
        return self._replace(curvature=np.where(np.isinf(self.curvature), 0, self.curvature))

    def _map_of(self, model: Model, name: str, prior: Declaration) -> Any:
        form = form_of(model, name, prior)
        return form and form(prior, *(model.split(row)[name] for row in self))


class Elementwise:
    """``u = loc + scale * residual`` and ``residual = shift + shrink * v``."""

    def __init__(self, prior: Distribution, curvature: Array, slope: Array) -> None:
        self.prior = prior
        self.loc, self.scale = location_and_scale(prior)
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


def form_of(model: Model, name: str, prior: Declaration) -> type | None:
    if has_quantiles(prior):
        return Quantiles
    # A parent that only shifts u, as a Gamma's rate or a HalfNormal's scale does, makes no funnel.
    if not model.definition.parents(name):
        return None
    if isinstance(prior, MultivariateNormal):
        return None if is_known(prior.scale_tril) else _Correlated
    if isinstance(prior, Truncated) and has_one_bound(prior):
        prior = prior.base
    if isinstance(prior, LocationScale | LogNormal):
        moving = prior.loc, prior.scale
    elif isinstance(prior, Beta):
        moving = prior.a, prior.b
    elif isinstance(prior, Gamma | InverseGamma | Dirichlet):
        moving = prior.concentration
    else:
        return None
    return None if is_known(moving) else Elementwise


def classify(model: Model) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The parameters whose centring is learnt, and those with no declared prior."""
    return (
        _names_where(model, lambda name, prior: form_of(model, name, prior) is not None),
        _names_where(model, lambda name, prior: not isinstance(prior, Distribution)),
    )


def mixtures(model: Model) -> tuple[str, ...]:
    """The parameters that are sampled through a CDF."""
    return _names_where(model, lambda name, prior: has_quantiles(prior))


def elements_of(model: Model, names: tuple[str, ...]) -> np.ndarray:
    """A mask of ``u``."""
    return np.concatenate([np.full(s.stop - s.start, s.name in names) for s in model.slots])


def _names_where(model: Model, holds: Callable[[str, Declaration], bool]) -> tuple[str, ...]:
    names = []

    def trace(model: Model) -> None:
        def visit(name: str, prior: Declaration) -> Array:
            if holds(name, prior):
                names.append(name)
            return jnp.zeros(shapes[name])

        model.definition.walk(model.data, visit)

    shapes = {slot.name: slot.shape for slot in model.slots}
    jax.eval_shape(trace, model)
    return tuple(names)
