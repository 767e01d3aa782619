"""Bijections from the space that kernels move in to the model's unconstrained space.

The sampler's density is the pullback of the model's through them, so a transport that is badly
learnt costs speed and leaves the target unchanged.
"""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.model import Model
from pullback.sampling.transports.affine import Affine, diagonal
from pullback.sampling.transports.centring import PartialCentring
from pullback.sampling.transports.conditional import ConditionalGaussian
from pullback.sampling.transports.latent import LatentBlock


class Transport(Protocol):
    """A pytree, whose leaves are what warm-up learns."""

    def forward(self, model: Model, z: Array) -> tuple[Array, Array]:
        """The image of a flat vector, and the log-det of the map there."""

    def inverse(self, model: Model, u: Array) -> Array: ...


class Coordinates(NamedTuple):
    """The transport of a run: ``z`` to ``v`` by the metric, then ``v`` to the model's ``u``."""

    metric: Affine
    centring: PartialCentring | ConditionalGaussian

    @classmethod
    def identity(cls, dimension: int, dtype: np.dtype) -> Coordinates:
        """The unit metric, with hierarchies non-centred."""
        zeros = np.zeros(dimension, dtype)
        return cls(diagonal(zeros, zeros + 1, dtype), PartialCentring(zeros, zeros))

    @property
    def block(self) -> LatentBlock | None:
        """The static part, for which programs are compiled."""
        return self.centring.block if isinstance(self.centring, ConditionalGaussian) else None

    @property
    def partial_centring(self) -> PartialCentring:
        centring = self.centring
        return centring.centring if isinstance(centring, ConditionalGaussian) else centring

    @property
    def parts(self) -> tuple[Transport, ...]:
        return self.metric, self.centring

    def forward(self, model: Model, z: Array) -> tuple[Array, Array]:
        total = jnp.zeros((), z.dtype)
        for part in self.parts:
            z, log_det = part.forward(model, z)
            total += log_det
        return z, total

    def inverse(self, model: Model, u: Array) -> Array:
        for part in reversed(self.parts):
            u = part.inverse(model, u)
        return u

    def log_density(self, model: Model, z: Array) -> Array:
        v, log_det = self.metric.forward(model, z)
        total = self.centring.log_density(model, v) + log_det
        # A chain would accept +inf and never leave it. NaN is rejected, as a divergence.
        return total + jnp.where(total == jnp.inf, jnp.nan, 0)

    def constrain(self, model: Model, z: Array) -> tuple[dict[str, Array], Array]:
        """The natural-scale values, and the log-det of `forward`."""
        v, log_det = self.metric.forward(model, z)
        point = self.centring.locate(model, v)
        return point.prior.values, log_det + point.log_det
