"""Mistakes that JAX lets pass in silence: indices out of range, and numbers rounded on the way."""

from __future__ import annotations

import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify

from pullback.model.cache import per_signature
from pullback.model.model import Model


class _Survey:
    """What one trace of the model shows."""

    def __init__(self, model: Model) -> None:
        structure = jax.tree.structure(model)

        @jax.jit
        def evaluate(leaves: list[Any], u: jax.Array) -> None:
            model = jax.tree.unflatten(structure, leaves)
            model.definition.derived_values(model.evaluate(u).values, model.data)

        example = jax.tree.leaves(model), np.ones(model.dimension)
        program = str(evaluate.trace(*example).jaxpr)
        self.calls_python = "pure_callback" in program
        self.may_mean_it = bool(re.search(r"gather\[[^\]]*(CLIP|FILL_OR_DROP)", program))
        checked = checkify.checkify(evaluate, checkify.index_checks)
        self._check = jax.jit(lambda *args: checked(*args)[0])
        try:
            self._can_fail = bool(re.search("gather|scatter|dynamic_slice", program)) and bool(
                jax.tree.leaves(self._check.eval_shape(*example))
            )
        except ValueError:  # checkify cannot look inside a while loop that is vmapped.
            self._can_fail = False

    def bad_index(self, leaves: list[Any], u: np.ndarray) -> str | None:
        return self._check(leaves, u).get() if self._can_fail else None


_survey = per_signature(_Survey)


def require_indices_in_range(model: Model, u: np.ndarray) -> None:
    """Raise if the model indexes past the end of an array at ``u``; warn if that may be meant."""
    survey, leaves = _survey(model), jax.tree.leaves(model)
    if found := survey.bad_index(leaves, u):
        message = (
            f"The model has {found.strip()} Indices start at 0, so subtract 1 from codes that "
            "start at 1. If you mean to clamp an index, do so with jnp.minimum."
        )
        if not survey.may_mean_it:
            raise IndexError(message)
        warnings.warn(message, stacklevel=2)
        return
    for i, (path, leaf) in enumerate(jax.tree.leaves_with_path(model.packed_data)):
        if leaf.dtype.kind == "i" and (leaf < 0).any():
            past_the_end = np.where(leaf < 0, 2**30, leaf)
            if survey.bad_index([*leaves[:i], past_the_end, *leaves[i + 1 :]], u):
                warnings.warn(
                    f"data{jax.tree_util.keystr(path)} is used as an index and has negative "
                    "values, which count from the end. pandas codes a missing category as -1: "
                    "drop those rows, or give them a code of their own.",
                    stacklevel=2,
                )


def require_unrounded(model: Model) -> None:
    """Raise if the working precision would spoil the data, or the arguments of a callback."""
    if not jax.config.jax_enable_x64:
        for path, leaf in jax.tree.leaves_with_path(model.packed_data):
            if _is_spoilt_in_32_bits(leaf):
                raise ValueError(
                    f"data{jax.tree_util.keystr(path)} does not survive rounding to 32 bits. "
                    "Centre and rescale it, or use dtype=float64."
                )
    elif _survey(model).calls_python and not _x64_on_other_threads():
        raise ValueError(
            "This model uses jax.pure_callback, which JAX runs on other threads, where it rounds "
            'to float32. Call jax.config.update("jax_enable_x64", True) first, or use '
            "dtype=float32."
        )


def _is_spoilt_in_32_bits(leaf: np.ndarray) -> bool:
    if leaf.dtype.kind != "f":
        return bool((leaf.astype(np.int32) != leaf).any())
    values = leaf[np.isfinite(leaf)]
    with np.errstate(over="ignore"):
        error = np.abs(values.astype(np.float32) - values).max(initial=0)
    spread = np.ptp(values) if values.size else 0
    return bool(error == np.inf or error > 1e-3 * spread > 1e-12 * np.abs(values).max(initial=0))


def _x64_on_other_threads() -> bool:
    with ThreadPoolExecutor(1) as fresh:
        return fresh.submit(lambda: jax.config.jax_enable_x64).result()
