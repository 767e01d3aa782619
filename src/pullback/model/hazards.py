"""Mistakes that JAX lets pass in silence, found in a model's trace before inference begins."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from pullback.base.columns import require_same_order
from pullback.base.rounding import require_resolved
from pullback.model.broadcasts import require_no_sum_over_pairs
from pullback.model.cache import per_signature
from pullback.model.data import row_labels
from pullback.model.indices import IndexCheck
from pullback.model.model import Model
from pullback.model.rounding import CLOSED_OVER


@per_signature
def _survey(model: Model) -> IndexCheck:
    """Raise for what one trace of the model shows, and prepare the check that needs values."""

    def everything(model: Model, u: jax.Array) -> Any:
        point = model.evaluate(u)
        return point, model.definition.derived_values(point.values, model.data)

    program = jax.make_jaxpr(everything)(model, np.ones(model.dimension))
    require_no_sum_over_pairs(program)
    for constant in model.identity.constants:
        require_resolved(constant, CLOSED_OVER)
    return IndexCheck(program, model.definition.packages)


def require_indices_in_range(model: Model, u: np.ndarray) -> None:
    """Raise if the model indexes past the end of an array at ``u``; warn if that may be meant."""
    _survey(model).require_in_range(model.packed_data, u)


def require_sound(model: Model) -> None:
    """Raise for rows that are paired wrongly, and for numbers that rounding spoils."""
    _survey(model)
    require_same_order(row_labels(model.packed_data))
    if not jax.config.jax_enable_x64:
        for path, leaf in jax.tree.leaves_with_path(model.packed_data):
            if _is_spoilt_in_32_bits(leaf):
                raise ValueError(
                    f"data{jax.tree_util.keystr(path)} does not survive rounding to 32 bits. "
                    "Centre and rescale it, or use dtype=float64."
                )
    elif model.identity.calls_python and not _x64_on_other_threads():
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
