"""The model that users write."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Numbers, as_float, as_numbers, is_known, show
from pullback.base.closures import unpinned
from pullback.base.pytree import Immutable, static
from pullback.bijectors import Bijector
from pullback.model import data as data_tree
from pullback.model.definition import Declaration, Definition, Evaluation, bijector_of
from pullback.model.functions import suggestion
from pullback.model.identity import Identity, Slot, Source, identify
from pullback.model.prior import draw_from_prior


class Model(Immutable):
    """A posterior, written on its natural scale. The model adds each Jacobian itself.

    Every function asks for what it needs by argument name: any parameter, and ``data``.

    Args:
        params: For each name a distribution (a support and a prior), a bijector (a support
            alone), or a function that returns either. Order does not matter.
        log_density: All that the declared priors leave out: a scalar, or a dict of named scalars.
        observed: Returns the distribution of each observed entry of ``data``, by its name. Their
            log likelihood is added to the density, and serves `log_likelihood` and `predict`.
        derived: Returns a dict of quantities to compute for each draw.
        data: Arrays and floats are traced. Python ints, bools and strings are static, so they
            can give shapes.
    """

    packed_data: Any
    identity: Identity = static()
    source: Source = static()

    def __init__(
        self,
        params: Mapping[str, Declaration | Callable[..., Declaration]],
        log_density: Callable[..., Any] | None = None,
        *,
        observed: Callable[..., Mapping[str, Any]] | None = None,
        derived: Callable[..., Mapping[str, Any]] | None = None,
        data: Any = None,
    ) -> None:
        definition = Definition.parse(params, log_density, observed, derived)
        self._assign(packed_data=data_tree.pack(data))
        self._identify(Source.of(definition))

    def __repr__(self) -> str:
        names = (f"{s.name}{list(s.shape) if s.shape else ''}" for s in self.slots)
        return f"Model({', '.join(names)}; dimension {self.dimension})"

    @property
    def data(self) -> Any:
        return data_tree.unpack(jax.tree.map(unpinned, self.packed_data))

    @property
    def definition(self) -> Definition:
        return self.identity.definition

    @property
    def slots(self) -> tuple[Slot, ...]:
        return self.identity.slots

    @property
    def dimension(self) -> int:
        """The length of the unconstrained vector."""
        return self.slots[-1].stop

    @property
    def signature(self) -> tuple[Any, ...]:
        """Equal for models that can share a compiled program."""
        leaves, structure = jax.tree.flatten(self)
        return structure, *((leaf.shape, leaf.dtype) for leaf in leaves)

    def with_data(self, new: Any) -> Model:
        """The same model with some or all entries of its data replaced.

        Nothing is compiled again while the shapes and the static entries stay the same.
        """
        model = self._with(packed_data=data_tree.updated(self.packed_data, new))
        if model.signature != self.signature:
            model._identify(self.source.again())
        return model

    def unconstrained_log_density(self, u: Numbers, jacobian: bool = True) -> Array:
        """The log density at a flat vector, which holds the parameters in declaration order."""
        return _log_density(self._current(), as_float(u), jacobian)

    def constrain(self, u: Numbers) -> dict[str, Array]:
        """The natural-scale value of each parameter at a flat unconstrained vector."""
        values = _constrain(self._current(), as_float(u))
        return dict(zip(self.definition.params, values, strict=True))

    def unconstrain(self, values: Mapping[str, Numbers]) -> Array:
        """The flat unconstrained vector for a natural-scale value of every parameter."""
        model = self._current()
        given = self.checked_values(values, "values")
        missing = [name for name in self.definition.params if name not in given]
        if missing:
            raise ValueError(f"values has no entry for {', '.join(map(repr, missing))}.")
        u, inside = model.fill(jnp.zeros(self.dimension), given)
        if is_known(inside):
            self.require_inside(u, given, inside, "values")
        return u

    def terms(self, values: Mapping[str, Numbers]) -> dict[str, Array]:
        """Every term of the unconstrained log density, at natural-scale values.

        The keys are ``"prior:<name>"``, ``"jacobian:<name>"``, and the names that
        ``log_density`` gives its terms (``"log_density"`` if it returns one scalar).
        """
        u = self.unconstrain(values)
        return dict(_terms(jax.tree.map(unpinned, self), u))

    def sample_prior(self, seed: int, draws: int) -> dict[str, np.ndarray]:
        """Independent draws from the declared priors, as float64 arrays ``(draw, ...)``.

        Derived quantities are included. ``log_density`` plays no part, even if it holds a prior.
        """
        refresh(self)
        return draw_from_prior(self.definition, self.packed_data, seed, draws)

    def split(self, u: Array) -> dict[str, Array]:
        """Each parameter's part of a flat vector, in its ``free_shape``."""
        if u.shape != (self.dimension,):
            raise ValueError(
                f"u has shape {u.shape}, but this model takes one flat vector of shape "
                f"({self.dimension},). Batch with jax.vmap."
            )
        parts = jnp.split(u, [slot.start for slot in self.slots[1:]])
        return {
            s.name: part.reshape(s.free_shape) for s, part in zip(self.slots, parts, strict=True)
        }

    def join(self, parts: Mapping[str, Array]) -> Array:
        """The inverse of `split`."""
        return jnp.concatenate([jnp.ravel(parts[slot.name]) for slot in self.slots])

    def evaluate(self, u: Array) -> Evaluation:
        """Values and terms at a flat vector."""
        parts = self.split(u)
        return self.definition.evaluate(self.data, lambda name, _: parts[name])

    def bijectors(self, u: Array) -> dict[str, Bijector]:
        """Each parameter's bijector, given the values that its parents have at ``u``."""
        parts = self.split(u)
        found: dict[str, Bijector] = {}

        def visit(name: str, declaration: Declaration) -> Array:
            found[name] = bijector_of(declaration)
            return found[name].forward(parts[name])

        self.definition.walk(self.data, visit)
        return found

    def fill(self, u: Array, given: Mapping[str, Array]) -> tuple[Array, dict[str, Array]]:
        """Overwrite parts of ``u`` from natural-scale values, and say which are in the support."""
        return _fill(self, u, given)

    def checked_values(self, values: Any, label: str) -> dict[str, Numbers]:
        """A user's natural-scale values, with known names and the parameters' own shapes."""
        if not isinstance(values, Mapping):
            raise TypeError(f"{label} must be a dict of natural-scale values, not {values!r}.")
        shapes = {slot.name: slot.shape for slot in self.slots}
        checked = {}
        for name, value in values.items():
            entry = f'{label}["{name}"]'
            if name not in shapes:
                raise ValueError(f"{entry} is not a parameter." + suggestion(name, shapes))
            checked[name] = as_numbers(value, entry)
            if jnp.shape(checked[name]) not in ((), shapes[name]):
                raise ValueError(
                    f"{entry} has shape {jnp.shape(checked[name])}, but the parameter has shape "
                    f"{shapes[name]}."
                )
        return checked

    def require_inside(
        self, u: Array, given: Mapping[str, Numbers], inside: Mapping[str, Array], label: str
    ) -> None:
        """Raise for the first value that `fill` found outside its support."""
        for name in self.definition.order:
            if name in given and not inside[name]:
                support = _bijectors(self, u)[name].support
                raise ValueError(
                    f'{label}["{name}"] is {show(given[name])}, outside its support {support}. '
                    "Give values on the natural scale, strictly inside any bounds."
                )

    def _within_reach(self) -> tuple[Any, ...]:
        """For the snapshot of a function that can read this model."""
        return self.source.definition, self.packed_data

    def _identify(self, source: Source) -> None:
        self._assign(identity=identify(source, self.packed_data), source=source)

    def _follow(self, source: Source) -> None:
        """Trace again, unless the snapshots show that nothing has changed."""
        if source.snapshot != self.source.snapshot or not self.identity.serves(source):
            self._identify(source)

    def _current(self) -> Model:
        """For calls that are too quick to trace the model on a mere doubt, as `refresh` does."""
        self._follow(self.source.again())
        return jax.tree.map(unpinned, self)


def refresh(model: Model) -> None:
    """Bring a model's identity up to date: what its functions read may have changed."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a pb.Model, not {model!r}.")
    source = model.source.again()
    if source.snapshot.is_complete:
        model._follow(source)
    else:
        model._identify(source)


# Compiled even for a single call, so that a parameter that overflows to an invalid value gives
# NaN here exactly as it does in a sampler.
@functools.partial(jax.jit, static_argnums=2)
def _log_density(model: Model, u: Array, jacobian: bool) -> Array:
    return model.evaluate(u).log_density(jacobian)


@jax.jit
def _constrain(model: Model, u: Array) -> list[Array]:
    return list(model.evaluate(u).values.values())


@jax.jit
def _terms(model: Model, u: Array) -> Mapping[str, Array]:
    return OrderedDict(model.evaluate(u).terms())  # JAX would sort a plain dict.


_bijectors = jax.jit(Model.bijectors)


@jax.jit
def _fill(model: Model, u: Array, given: Mapping[str, Array]) -> tuple[Array, dict[str, Array]]:
    parts = model.split(u)
    inside = {}

    def visit(name: str, declaration: Declaration) -> Array:
        bijector = bijector_of(declaration)
        if name not in given:
            return bijector.forward(parts[name])
        x = jnp.broadcast_to(jnp.asarray(given[name], u.dtype), bijector.shape)
        parts[name], inside[name] = bijector.inverse(x), bijector.contains(x)
        return x

    model.definition.walk(model.data, visit)
    return model.join(parts), inside
