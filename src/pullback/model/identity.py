"""What makes two models the same: the program that they trace to, with its constants.

Models that are the same share one `Identity`, and whatever is compiled for it. A model whose
functions have come to read other values gets another.
"""

import dataclasses
import math
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Shape, is_known
from pullback.base.closures import Snapshot, snapshot
from pullback.base.digests import digest
from pullback.base.fingerprints import fingerprint, without_addresses
from pullback.base.precision import working_precision
from pullback.model import data as data_tree
from pullback.model.definition import Declaration, Definition, bijector_of
from pullback.model.rewriting import holds_users_code, needs_rewriting
from pullback.model.solvers import calls_python


class Slot(NamedTuple):
    """Where a parameter lies in the flat unconstrained vector."""

    name: str
    start: int
    stop: int
    free_shape: Shape
    shape: Shape
    start_scale: float


@dataclass(frozen=True)
class Source:
    """A model's own functions. Sources compare equal, so that only identities tell models apart."""

    definition: Definition = field(compare=False)
    snapshot: Snapshot = field(compare=False)

    @classmethod
    def of(cls, definition: Definition) -> Source:
        return cls(definition, snapshot(definition, definition.packages))

    def again(self) -> Source:
        return Source.of(self.definition)


@dataclass(eq=False, repr=False)
class Identity:
    source: Source  # Of the first model that had this identity.
    definition: Definition  # What is traced for every such model.
    slots: tuple[Slot, ...]
    outputs: dict[str, jax.ShapeDtypeStruct]  # One draw of each parameter and derived quantity.
    density_digest: str
    output_digests: dict[str, str]
    calls_python: bool  # Through a callback, whose results no digest covers.
    key: tuple[Any, ...]
    constants: tuple[Any, ...]
    constants_digest: str | None  # None if any is traced.

    def serves(self, source: Source) -> bool:
        """Whether nothing has changed that this identity, and so ``source``, is traced from."""
        own = source if source.definition is self.source.definition else self.source.again()
        return own.snapshot == self.source.snapshot and self.has_its_constants()

    def has_its_constants(self) -> bool:
        """JAX's cached traces refer to the user's arrays, which can be changed in place."""
        return self.constants_digest is None or digest(self.constants) == self.constants_digest


_KNOWN: weakref.WeakValueDictionary[tuple[Any, ...], Identity] = weakref.WeakValueDictionary()


def identify(source: Source, packed_data: Any) -> Identity:
    """Trace every user function once, which also fails early on a mistake."""
    found = _trace(source, packed_data)
    if found.constants_digest is None:
        return found
    known = _KNOWN.get(found.key)
    if known is None or not _is_still_itself(known, source, packed_data):
        _KNOWN[found.key] = known = found
    return known


def _is_still_itself(known: Identity, source: Source, packed_data: Any) -> bool:
    if source.snapshot.is_complete and known.serves(source):
        return True
    if not known.has_its_constants():
        return False
    if source.definition is not known.source.definition:
        source = known.source.again()
        try:
            if _trace(source, packed_data).key != known.key:
                return False
        except Exception:  # The earlier model no longer works, which is no fault of this one.
            return False
    known.source = source
    return True


def _trace(source: Source, packed_data: Any) -> Identity:
    definition = dataclasses.replace(source.definition, snapshot=source.snapshot)
    declarations: dict[str, Declaration] = {}
    slots: list[Slot] = []
    outputs: dict[str, jax.ShapeDtypeStruct] = {}
    description: list[Any] = []

    def everything(packed: Any, seeds: Mapping[str, Array]) -> list[Any]:
        # Shapes are found on the way, so each parameter's free values stem from one scalar.
        def part(name: str, declaration: Declaration) -> Array:
            declarations[name] = declaration
            return jnp.broadcast_to(seeds[name], bijector_of(declaration).free_shape)

        data = data_tree.unpack(packed)
        point = definition.evaluate(data, part)
        values = point.values | definition.derived_values(point.values, data)
        outputs.update({name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in values.items()})
        slots.extend(_lay_out({name: declarations[name] for name in definition.params}))
        # Prior draws and the sampler's coordinates come from the declarations themselves.
        leaves, structure = jax.tree.flatten(declarations)
        description.extend([without_addresses(structure), *point.terms(), *outputs])
        description.extend(tuple(definition.parents(name)) for name in definition.order)
        numbers = [x for x in leaves if isinstance(x, int | float) or hasattr(x, "dtype")]
        return [point.log_density(), *values.values(), *point.terms().values(), *numbers]

    arguments = packed_data, dict.fromkeys(definition.params, np.float64(0))
    with working_precision():
        program = jax.make_jaxpr(everything)(*arguments)
    labels = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(arguments)]
    found = fingerprint(program, labels)
    _require_distinct_rows(outputs)
    is_opaque = found.is_opaque or holds_users_code(declarations)
    key = (
        *(found.outputs, found.effects, tuple(description), tuple(slots)),
        *(jax.tree.structure(packed_data), tuple(program.in_avals)),
        # Code that the trace does not show, such as an inverse, is compared as it is written.
        source.snapshot.contents if is_opaque else None,
        # A model that needs no tracing to be trusted must not rest on one that does.
        source.snapshot.is_complete,
    )
    return Identity(
        source,
        definition.rewritten() if needs_rewriting(program) else definition,
        tuple(slots),
        outputs,
        found.outputs[0],
        dict(zip(outputs, found.outputs[1:], strict=False)),
        found.is_opaque and calls_python(program),
        key,
        found.constants,
        digest(found.constants) if is_known(found.constants) else None,
    )


def _lay_out(declarations: Mapping[str, Declaration]) -> list[Slot]:
    slots, start = [], 0
    for name, declaration in declarations.items():
        bijector = bijector_of(declaration)
        stop = start + math.prod(bijector.free_shape)
        slots.append(
            Slot(name, start, stop, bijector.free_shape, bijector.shape, bijector.start_scale)
        )
        start = stop
    if start == 0:
        raise ValueError("The parameters have no free elements, so there is nothing to infer.")
    return slots


def _require_distinct_rows(outputs: Mapping[str, jax.ShapeDtypeStruct]) -> None:
    for name in outputs:
        array, _, index = name.removesuffix("]").rpartition("[")
        if array in outputs and name.endswith("]"):
            indices, shape = index.split(", "), outputs[array].shape
            pairs = zip(indices, shape, strict=False)
            if len(indices) == len(shape) and all(i.isdecimal() and int(i) < n for i, n in pairs):
                raise ValueError(
                    f"{name!r} is also the name of an element of {array!r}, so the two would "
                    "share a row of every table. Rename it."
                )
