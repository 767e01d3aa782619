"""Frozen dataclasses that are JAX pytrees and validate only when a user builds them."""

import copy
import dataclasses
from collections.abc import Iterable
from typing import Any, Self, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """Declare a field that is part of the pytree's structure, not one of its leaves."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
class Immutable:
    """Subclasses become frozen dataclasses and pytrees.

    JAX rebuilds a pytree around tracers and placeholders. That path skips ``__init__`` here, so
    constructors are free to convert and check their arguments.
    """

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True, eq=False)(cls))  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        traced = [field.name for field in fields if field.name not in fixed]

        def flatten(node: Immutable) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
            children = [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in traced]
            return children, tuple(getattr(node, name) for name in fixed)

        def unflatten(structure: tuple[Any, ...], children: Iterable[Any]) -> Immutable:
            node = object.__new__(cls)
            vars(node).update(zip(fixed + traced, (*structure, *children), strict=True))
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def _assign(self, **fields: Any) -> None:
        """Set fields from a constructor."""
        vars(self).update(fields)

    def _with(self, **fields: Any) -> Self:
        """A copy with some fields changed, unchecked."""
        changed = copy.copy(self)
        changed._assign(**fields)
        return changed
