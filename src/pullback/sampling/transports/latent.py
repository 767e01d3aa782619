"""Which elements of a model are latent, and the sparsity of their Hessian."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.model import Model
from pullback.sampling.backend.devices import on_cpu
from pullback.sparse.factorisations import Dense, Elimination, Factorisation, Sparse, Tridiagonal
from pullback.sparse.patterns import colouring, graph_of, positions


@dataclass(frozen=True, eq=False)
class LatentBlock:
    """It is static: programs are compiled for its contents."""

    elements: np.ndarray  # Of u, in order.
    pattern: np.ndarray  # The rows and columns at which the undeclared terms have curvature.
    elimination: Elimination | None  # None for a dense factorisation.

    @classmethod
    def stored(cls, arrays: Mapping[str, np.ndarray]) -> LatentBlock:
        order = [arrays[name] for name in Elimination._fields if name in arrays]
        return cls(arrays["elements"], arrays["pattern"], Elimination(*order) if order else None)

    def arrays(self) -> dict[str, np.ndarray]:
        order = self.elimination._asdict() if self.elimination else {}
        return {"elements": self.elements, "pattern": self.pattern, **order}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LatentBlock) and self._contents == other._contents

    def __hash__(self) -> int:
        return hash(self._contents)

    @functools.cached_property
    def factorisation(self) -> Factorisation:
        if self.elimination is None:
            return Dense(len(self.elements))
        rows, cols, _ = self.elimination
        if on_cpu() and rows.size and (rows == cols + 1).all():
            return Tridiagonal(len(self.elements))
        return Sparse(self.elimination, (self.pattern[0], self.pattern[1]), not on_cpu())

    @functools.cached_property
    def compression(self) -> tuple[np.ndarray, np.ndarray]:
        """Vectors, and where their flattened products with the Hessian hold each entry of it."""
        size, (rows, cols) = len(self.elements), self.pattern
        colours, is_border = colouring(graph_of(size, rows, cols))
        rows, cols = np.where(is_border[rows], (cols, rows), (rows, cols))
        seeds = colours == np.arange(colours.max() + 1)[:, None]
        listed = positions(size, (rows, cols), self.factorisation.entries)
        return seeds, np.append(colours[cols] * size + rows, seeds.size)[listed]

    def within(self, model: Model) -> dict[str, np.ndarray]:
        """The latent elements of each parameter that has any, counted from its start."""
        parts = np.split(
            self.elements, np.searchsorted(self.elements, [s.stop for s in model.slots])
        )
        return {s.name: x - s.start for s, x in zip(model.slots, parts, strict=False) if x.size}

    def take(self, model: Model, parts: Mapping[str, Array]) -> Array:
        """The latent elements, from whole parameters."""
        flat = ((parts[name].ravel(), own) for name, own in self.within(model).items())
        return jnp.concatenate([x if len(own) == len(x) else x[own] for x, own in flat])

    def put(self, model: Model, parts: Mapping[str, Array], latent: Array) -> dict[str, Array]:
        """The parameters that have latent elements, with those replaced."""
        within, found = self.within(model), {}
        pieces = jnp.split(latent, np.cumsum([len(own) for own in within.values()])[:-1])
        for (name, own), x in zip(within.items(), pieces, strict=True):
            old = parts[name]
            found[name] = (x if len(own) == old.size else old.ravel().at[own].set(x)).reshape(
                old.shape
            )
        return found

    def describe(self, model: Model) -> str:
        size, form = len(self.elements), "dense"
        if self.elimination:
            widest = np.bincount(self.elimination.cols, minlength=1).max()
            form = f"sparse, {widest} at most below each pivot" if widest else "diagonal"
        return f"{', '.join(self.within(model))} ({size:,} elements; {form})"

    @functools.cached_property
    def _contents(self) -> bytes:
        return b"".join(
            np.r_[x.size, x.ravel()].astype(np.int64).tobytes() for x in self.arrays().values()
        )


jax.tree_util.register_static(LatentBlock)
