"""The conditional Gaussian transport: latent values, standardised together given the others.

Most slow posteriors are a few hyperparameters ``t`` over many values ``x`` that are nearly Gaussian
given ``t``. Write ``x = m + S r``, where the declared priors give ``r`` mean 0 and precision ``R``.
Let the rest of the density have gradient ``g`` and Hessian ``-K`` at a fixed anchor. Then::

    r = H^-1 S (g + K (anchor - m)) + L^-T z,    H = L L' = R + S K S

and the sampler moves ``z`` (Kleppe, 2019; Osmundsen, Kleppe and Liesenfeld, 2021). All of these may
depend on ``t``. Where no prior is declared, ``m`` is the anchor, ``S = 1`` and ``R = 0``. Partial
centring is the case of a constant diagonal ``K``, and still serves the parameters outside ``x``.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Numbers
from pullback.distributions.base import Pullback
from pullback.distributions.locations import location_and_scale
from pullback.distributions.structured import SparseGaussian, SparsePrecision
from pullback.model import Model
from pullback.model.definition import Declaration, bijector_of, pull_back
from pullback.sampling.transports.centring import Elementwise, Located, PartialCentring, form_of
from pullback.sampling.transports.latent import LatentBlock

# What a parameter's prior offers: nothing, m and S, or m and R. A held one cannot be latent.
type Role = Literal["undeclared", "scaled", "field", "held"]


class Gaussian(NamedTuple):
    """Of ``v`` less ``origin``, at the latent elements: ``H``, and ``H`` times the mean."""

    precision: Array
    information: Array
    origin: Array


class ConditionalGaussian(NamedTuple):
    centring: PartialCentring  # Non-centred at the latent elements, whose v is then r.
    anchor: Numbers  # Their u.
    correction: Numbers  # Added to K, to keep it convex.
    block: LatentBlock

    def forward(self, model: Model, w: Array) -> tuple[Array, Array]:
        point = self.locate(model, w)
        return point.u, point.log_det

    def inverse(self, model: Model, u: Array) -> Array:
        v = self.centring.inverse(model, u)
        precision, information, origin = self.gaussian(model, v)
        r = self.block.take(model, model.split(v)) - origin
        return self._replaced(model, v, self.block.factorisation.inverse(precision, information, r))

    def log_density(self, model: Model, w: Array) -> Array:
        v, log_det = self._unstandardised(model, w)
        return self.centring.log_density(model, v) + log_det

    def locate(self, model: Model, w: Array) -> Located:
        v, log_det = self._unstandardised(model, w)
        point = self.centring.locate(model, v)
        return point._replace(log_det=point.log_det + log_det)

    def gaussian(self, model: Model, v: Array) -> Gaussian:
        """It does not depend on the latent elements of ``v``."""
        block, parts = self.block, model.split(v)
        values = self.centring.locate(model, v).prior.values
        # Each parameter stays an array of its own, so that a term without t is seen to be constant.
        gradient, linear = jax.linearize(
            jax.grad(lambda x: undeclared(model, values, block.put(model, parts, x))), self.anchor
        )
        seeds, where = block.compression
        curvature = self.correction - jnp.append(jax.vmap(linear)(seeds.astype(v.dtype)), 0)[where]
        declared = _Declared.of(model, block, values, self.anchor)
        information = gradient
        if declared.offset is not None:
            information += block.factorisation.times(curvature, declared.offset)
        if (scale := declared.scale) is not None:
            rows, cols = block.factorisation.entries
            curvature, information = curvature * scale[rows] * scale[cols], information * scale
        rows, cols, entries = declared.precision
        precision = block.factorisation.plus(curvature, (rows, cols), entries)
        return Gaussian(precision, information, declared.origin)

    def _unstandardised(self, model: Model, w: Array) -> tuple[Array, Array]:
        precision, information, origin = self.gaussian(model, w)
        z = self.block.take(model, model.split(w))
        r, log_det = self.block.factorisation.forward(precision, information, z)
        return self._replaced(model, w, origin + r), log_det

    def _replaced(self, model: Model, v: Array, latent: Array) -> Array:
        parts = model.split(v)
        return model.join(parts | self.block.put(model, parts, latent))


class _Declared(NamedTuple):
    """What the declared priors say of the latent elements. None where all have the default."""

    origin: Array  # The v at which r is 0.
    offset: Array | None  # Of the anchor from m.
    scale: Array | None
    precision: SparsePrecision

    @classmethod
    def of(
        cls, model: Model, block: LatentBlock, values: Mapping[str, Array], anchor: Array
    ) -> _Declared:
        priors, start, roles = priors_given(model, values), 0, set[Role]()
        vectors: list[tuple[Any, ...]] = []
        entries = [SparsePrecision(np.arange(0), np.arange(0), anchor[:0])]
        for name, own in block.within(model).items():
            prior, x = priors[name], anchor[start : start + len(own)]
            role, zeros = role_of(model, name, prior), jnp.zeros_like(x)
            if role == "scaled":
                shape = prior.bijector.free_shape
                loc, scale = (jnp.broadcast_to(y, shape).ravel() for y in location_and_scale(prior))
                vectors.append((zeros, x - loc, scale))
                entries.append(SparsePrecision(start + own, start + own, zeros + 1))
            elif role == "field":
                vectors.append((prior.free_mean(), x - prior.free_mean(), zeros + 1))
                rows, cols, precision = prior.precision()
                entries.append(SparsePrecision(start + rows, start + cols, precision))
            else:
                vectors.append((x, zeros, zeros + 1))
            start, roles = start + len(own), roles | {role}
        origin, offset, scale = (
            jnp.concatenate(each, dtype=anchor.dtype) for each in zip(*vectors, strict=True)
        )
        rows, cols, precision = zip(*entries, strict=True)
        joined = np.hstack(rows), np.hstack(cols), jnp.concatenate(precision, dtype=anchor.dtype)
        return cls(
            origin,
            None if roles == {"undeclared"} else offset,
            scale if "scaled" in roles else None,
            SparsePrecision(*joined),
        )


def role_of(model: Model, name: str, prior: Declaration) -> Role:
    definition, form = model.definition, form_of(model, name, prior)
    if any(name in definition.parents(other) for other in definition.params):
        return "held"
    if isinstance(prior, SparseGaussian):
        return "field"
    return "undeclared" if form is None else "scaled" if form is Elementwise else "held"


def priors_given(model: Model, values: Mapping[str, Array]) -> dict[str, Any]:
    priors = {}

    def visit(name: str, prior: Declaration) -> Array:
        priors[name] = prior
        return values[name]

    model.definition.walk(model.data, visit)
    return priors


def undeclared(model: Model, values: Mapping[str, Array], parts: Mapping[str, Array]) -> Array:
    """The terms that ``m``, ``S`` and ``R`` leave out, at some parameters' ``u``.

    The other parameters have their natural-scale ``values``.
    """

    def pull(name: str, prior: Any) -> Pullback:
        zero: Any = 0.0
        if name not in parts:
            return Pullback(values[name], zero, zero)
        if (role := role_of(model, name, prior)) == "undeclared":
            return pull_back(prior, parts[name])
        forward = prior.sparse_forward if role == "field" else bijector_of(prior).forward
        return Pullback(forward(parts[name]), zero, zero)

    definition = model.definition
    priors = definition.evaluate_priors(model.data, pull)
    return definition.with_user_terms(priors, model.data).log_density()
