"""What every distribution offers."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from abc import ABC, abstractmethod
from annotationlib import Format
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import (
    Numbers,
    Shape,
    ShapeLike,
    as_float,
    as_numbers,
    as_shape,
    broadcast_shapes,
    readable,
    require,
)
from pullback.base.pytree import Immutable, static
from pullback.bijectors import Bijector
from pullback.distributions.domains import Domain, parameter
from pullback.special.logspace import log_indicator

if TYPE_CHECKING:
    from pullback.distributions.masked import Masked

# Names the operations that finish a log probability, so that one can be recognised in a trace.
LOG_PROB_SCOPE = "pullback.log_prob"


class Pullback(NamedTuple):
    """A distribution at an unconstrained point. The densities are summed over the batch."""

    x: Array
    log_prob: Array
    log_det: Array


class Moments(NamedTuple):
    mean: Numbers
    variance: Numbers


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static, parameter))
class Distribution(Immutable, ABC):
    """A batch of independent distributions of one family, each over values of ``event_shape``.

    An invalid parameter is an error when its value is known, and gives NaN when it is traced.
    """

    expanded_to: Shape = static(default=(), init=False, repr=False)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if args:
            _refuse_ambiguous_positionals(cls, args)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        if names := [field.name for field in fields if field.kw_only and field.default is None]:
            self._one_of(**{name: getattr(self, name) for name in names})
        for name, value, domain in self._parameters():
            self._assign(**{name: self._checked(name, value, domain)})
        _ = self.batch_shape  # Raises if the parameters do not broadcast.

    @abstractmethod
    def _log_prob(self, x: Array) -> Array:
        """The log density for valid parameters, with ``-inf`` outside the support."""

    @abstractmethod
    def _sample(self, key: Array, shape: Shape) -> Array:
        """Draws for valid parameters. ``shape`` ends in the batch shape, and omits the event."""

    @property
    @abstractmethod
    def bijector(self) -> Bijector:
        """A map onto the support of the whole batch."""

    @property
    def event_shape(self) -> Shape:
        """The shape of one value: ``()`` for a scalar, ``(k,)`` for a vector."""
        return ()

    @property
    def batch_shape(self) -> Shape:
        """The shape of the independent copies, from the parameters and `expand`."""
        shapes = self._batch_shapes()
        if self.expanded_to:
            shapes["expand"] = self.expanded_to
        return broadcast_shapes(type(self).__name__, **shapes)

    @property
    def shape(self) -> Shape:
        """The shape of one draw: ``batch_shape + event_shape``."""
        return self.batch_shape + self.event_shape

    @property
    def is_discrete(self) -> bool:
        """Whether the values are whole numbers, so that `log_prob` is a log mass."""
        return False

    @property
    def mean(self) -> Array:
        """The mean of each element: ``inf`` where it is infinite, and NaN where it is undefined."""
        return _checked_moments(self).mean

    @property
    def variance(self) -> Array:
        """The variance of each element, with the conventions of `mean`."""
        return _checked_moments(self).variance

    def log_prob(self, x: Numbers) -> Array:
        """The normalised log density or mass, elementwise over the batch.

        It is ``-inf`` outside the support, and NaN at NaN or for invalid parameters. An element
        that `jax.numpy.where` leaves out adds nothing to the gradient, unless it is NaN in ``x``.
        """
        x = as_float(x)
        batch_ndim = x.ndim - len(self.event_shape)
        if x.shape[batch_ndim:] != self.event_shape:
            raise ValueError(
                f"{type(self).__name__}: x has shape {x.shape}, which must end in "
                f"{self.event_shape}."
            )
        shape = broadcast_shapes(
            type(self).__name__, x=x.shape[:batch_ndim], parameters=self.batch_shape
        )
        log_prob, inside = self._formula_and_support(x)
        with jax.named_scope(LOG_PROB_SCOPE):
            return self._where_valid(log_prob, shape, self._is_number(x), log_indicator(inside))

    def sample(self, key: Array, shape: ShapeLike = ()) -> Array:
        """Independent draws, of shape ``shape + self.shape``, from a key of `jax.random.key`.

        Gradients flow through continuous draws. Counts are floats, so that they can be NaN.
        """
        if not isinstance(key, jax.Array):
            raise TypeError(f"sample: key is {key!r}, but must be a key: jax.random.key(seed).")
        return _checked_sample(self, key, as_shape(shape) + self.batch_shape)

    def pull_back(self, u: Array) -> Pullback:
        """``x``, the summed log density and the log-det, at an unconstrained ``u`` of `bijector`.

        Families override this where a rounded ``x`` loses the density.
        """
        x, log_det = self.bijector.forward_and_log_det(u)
        return Pullback(x, jnp.sum(self.log_prob(x)), log_det)

    def expand(self, shape: ShapeLike) -> Self:
        """Independent copies, with batch shape ``shape``."""
        shape = as_shape(shape)
        if broadcast_shapes("expand", shape=shape, parameters=self.batch_shape) != shape:
            raise ValueError(f"expand: batch shape {self.batch_shape} does not fit in {shape}.")
        return self._with(expanded_to=shape)

    def mask(self, where: Numbers) -> Masked:
        """A likelihood that counts only the observations at which ``where`` is true, or 1.

        Elsewhere `log_prob` is 0 and adds nothing to the gradient, whatever the value, even NaN.
        ``where`` broadcasts against the batch. Draws are not masked.
        """
        from pullback.distributions.masked import Masked

        return Masked(self, where)

    def _valid_sample(self, key: Array, shape: Shape) -> Array:
        return self._events_where_valid(self._sample(key, shape), shape)

    def _moments(self) -> Moments:
        raise NotImplementedError(
            f"{type(self).__name__} has no closed form for its mean and variance. Estimate them "
            "from sample(key, shape)."
        )

    def _parameters(self) -> Iterator[tuple[str, Numbers, Domain]]:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            # An alternative spelling that was not chosen is None.
            if "domain" in field.metadata and not (value is None and field.default is None):
                yield field.name, value, field.metadata["domain"]

    def _batch_shapes(self) -> dict[str, Shape]:
        return {
            name: jnp.shape(value)[: jnp.ndim(value) - domain.ndim]
            for name, value, domain in self._parameters()
        }

    def _checked(self, name: str, value: Numbers, domain: Domain) -> Numbers:
        label = f"{type(self).__name__}: {name}"
        value = as_numbers(value, label)
        if jnp.ndim(value) < domain.ndim:
            kind = "vector" if domain.ndim == 1 else "matrix"
            raise ValueError(f"{label} has shape {jnp.shape(value)}, but must be a {kind}.")
        if not isinstance(value, jax.core.Tracer):
            require(domain.holds(readable(value)), label, value, domain.description)
        return value

    def _one_of(self, **spellings: Numbers) -> str:
        """The name of the one spelling that was given."""
        given = [name for name, value in spellings.items() if value is not None]
        if len(given) != 1:
            options = " or ".join(f"{name}=" for name in spellings)
            raise TypeError(f"{type(self).__name__} needs exactly one of {options}.")
        return given[0]

    def _is_valid(self) -> Numbers:
        valid: Numbers = True
        for _, value, domain in self._parameters():
            # Known values passed their check when the distribution was built.
            if isinstance(value, jax.core.Tracer):
                valid &= domain.holds(value)
        return valid

    def _formula_and_support(self, x: Array) -> tuple[Array, Numbers]:
        """`_log_prob` for any parameters, as a value and whether it stands or is to be ``-inf``.

        A family that splits the two spares `log_prob` a pass over the data.
        """
        return self._made_valid()._log_prob(x), True

    def _is_number(self, x: Array) -> Array:
        return ~jnp.isnan(x).any(axis=tuple(range(-len(self.event_shape), 0)))

    def _made_valid(self) -> Self:
        """A copy with valid stand-ins for invalid parameters, for formulas to work on.

        `_where_valid` then makes those elements NaN. A NaN inside a formula would reach the
        gradient of the parameters that they share with the others, even under a mask.
        """
        return self._with(
            **{
                name: domain.or_example(value)
                for name, value, domain in self._parameters()
                if isinstance(value, jax.core.Tracer)
            }
        )

    def _where_valid(
        self, value: Array, shape: Shape, also: Numbers = True, plus: Numbers = 0.0
    ) -> Array:
        # Adding the NaN, rather than selecting it, leaves nothing extra in the gradient.
        return jnp.broadcast_to(value + jnp.where(self._is_valid() & also, plus, jnp.nan), shape)

    def _events_where_valid(self, events: Numbers, shape: Shape) -> Array:
        spoilt = self._where_valid(jnp.zeros(()), shape)
        events += spoilt.reshape(shape + (1,) * len(self.event_shape))
        return jnp.broadcast_to(events, shape + self.event_shape)

    def _pulled_back(self, x: Array, log_probs: Array, log_dets: Array) -> Pullback:
        total = jnp.sum(self._where_valid(log_probs, self.batch_shape))
        return Pullback(x, total, jnp.sum(log_dets))


@functools.partial(jax.jit, static_argnums=2)
def _checked_sample(dist: Distribution, key: Array, shape: Shape) -> Array:
    return dist._valid_sample(key, shape)


@jax.jit
def _checked_moments(dist: Distribution) -> Moments:
    return Moments(*(dist._events_where_valid(each, dist.batch_shape) for each in dist._moments()))


def _refuse_ambiguous_positionals(family: type[Distribution], args: tuple[Any, ...]) -> None:
    signature = inspect.signature(family.__init__, annotation_format=Format.FORWARDREF)
    _, *parameters = signature.parameters.values()
    keywords = [f"{p.name}=" for p in parameters if p.kind is p.KEYWORD_ONLY]
    if keywords and len(args) > len(parameters) - len(keywords):
        raise TypeError(
            f"{family.__name__} takes {', '.join(keywords)} by keyword only. Books and libraries "
            "disagree on what a value in that position means, so say which you mean."
        )
