"""A likelihood written once, which gives the density, its pointwise terms and predictions."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Shape, as_float
from pullback.distributions import Distribution
from pullback.model.functions import UserFunction, suggestion


def entries(observed: UserFunction, values: Mapping[str, Array], data: Any) -> Mapping[str, Any]:
    result = observed(values, data)
    if not (isinstance(result, Mapping) and result and all(isinstance(k, str) for k in result)):
        raise TypeError(
            "observed must return a dict with the distribution of each observed entry of data, "
            "such as {'y': pb.Normal(mean, sigma)}."
        )
    return result


def pointwise(observed: UserFunction, values: Mapping[str, Array], data: Any) -> dict[str, Array]:
    """For each name, the log likelihood of each observation."""
    found = {}
    for name, entry in entries(observed, values, data).items():
        shape = observed_shape(name, data)
        if not isinstance(entry, Distribution):
            found[name] = _checked_log_likelihood(name, entry, shape)
        elif shape is None:
            others = suggestion(name, data) if isinstance(data, Mapping) else ""
            raise ValueError(
                f"observed gives a distribution for {name!r}, so data must be a dict with an "
                f"array or a number of that name.{others}"
            )
        else:
            found[name] = spread_over(name, entry, shape).log_prob(data[name])
    return found


def observed_shape(name: str, data: Any) -> Shape | None:
    """None unless ``data`` holds numbers of this name."""
    value = data.get(name) if isinstance(data, Mapping) else None
    return () if isinstance(value, int) else getattr(value, "shape", None)


def spread_over(name: str, dist: Distribution, shape: Shape) -> Distribution:
    """One independent distribution for each observation in an array of this shape."""
    batch = shape[: len(shape) - len(dist.event_shape)]
    sizes = zip(reversed(dist.batch_shape), reversed(batch), strict=False)
    fits = len(dist.batch_shape) <= len(batch) and all(own in (1, size) for own, size in sizes)
    if not fits or batch + dist.event_shape != shape:
        raise ValueError(
            f"observed[{name!r}] is a distribution of shape {dist.shape}, which does not fit "
            f"data[{name!r}], of shape {shape}: each observation must be counted exactly once. "
            "Look for a column (n, 1) that meets a vector (n,)."
        )
    return dist.expand(batch)


def _checked_log_likelihood(name: str, entry: Any, shape: Shape | None) -> Array:
    if not hasattr(entry, "dtype") or not jnp.issubdtype(entry.dtype, jnp.floating):
        raise TypeError(
            f"observed[{name!r}] is {entry!r}, but must be a distribution, or an array with the "
            "log likelihood of each observation."
        )
    if shape is None:
        fits, wanted = entry.ndim == 1, "one axis, or be named after its entry of data"
    else:
        fits = entry.shape == shape[: max(entry.ndim, 1)]
        wanted = f"the shape of data[{name!r}], {shape}, or of its rows"
    if not fits:
        raise ValueError(
            f"observed[{name!r}] has shape {entry.shape}, but must hold one log likelihood for "
            f"each observation, and so have {wanted}. Do not sum "
            "it, and look for a column (n, 1) that meets a vector (n,)."
        )
    return as_float(entry)
