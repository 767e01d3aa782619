"""The log likelihood of each observation at each draw, and predictions of new ones."""

import dataclasses
import functools
import math
import secrets
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback import provenance
from pullback.base.arrays import Shape, as_seed
from pullback.base.closures import snapshot
from pullback.base.digests import digest
from pullback.base.precision import working_precision
from pullback.distributions import Distribution
from pullback.model import Model, refresh
from pullback.model import data as data_tree
from pullback.model.draws import DrawFunction
from pullback.model.functions import UserFunction
from pullback.model.observed import entries, observed_shape, pointwise, spread_over
from pullback.predictive.covariates import require_no_covariate_in_prior
from pullback.results import Fit

# For each name, the result and whether it is spoilt. JAX would sort a plain dict.
type _Outcome = OrderedDict[str, tuple[Array, Array]]

_BITS = "data"  # Where a draw's random bits travel: no parameter has this name.
_STREAM = 1  # Apart from the numbers that sample makes of the same seed.
_INVALID = (
    "A parameter of its distribution is invalid there, such as a negative scale, or has "
    "overflowed. A very vague prior can do that."
)


def log_likelihood(
    model: Model,
    fit: Fit | Mapping[str, Any],
    observed: Callable[..., Mapping[str, Any]] | None = None,
    *,
    data: Any = None,
) -> dict[str, np.ndarray]:
    """The log likelihood of each observation at each draw, shaped (chain, draw, ...), for LOO.

    Args:
        fit: A fit of this model, or a dict of draws with any leading axes.
        observed: As for `Model`, and by default the model's own.
        data: Entries to replace, such as held-out observations.
    """
    return _for_each_draw(model, fit, observed, data, None)


def predict(
    model: Model,
    fit: Fit | Mapping[str, Any],
    observed: Callable[..., Mapping[str, Any]] | None = None,
    *,
    data: Any = None,
    seed: int | Array | None = None,
) -> dict[str, np.ndarray]:
    """Posterior predictive draws: new observations for each draw, shaped (chain, draw, ...).

    Args:
        fit: A fit of this model, or a dict of draws with any leading axes. The draws of
            ``model.sample_prior`` give the prior predictive distribution.
        observed: As for `Model`, and by default the model's own. It may name new quantities.
        data: Entries to replace, such as new covariates. Predictions then have the shape of their
            distribution, unless this replaces their own entry too.
        seed: An int or a JAX key. By default it is random.
    """
    seed = secrets.randbits(63) if seed is None else as_seed(seed)
    return _for_each_draw(model, fit, observed, data, seed)


def _log_likelihoods(observed: UserFunction, data: Any, values: Mapping[str, Array]) -> _Outcome:
    found = pointwise(observed, values, data)
    return OrderedDict((name, (x, jnp.isnan(x).any())) for name, x in found.items())


def _predictions(
    observed: UserFunction, replaced: Collection[str] | None, data: Any, values: Mapping[str, Array]
) -> _Outcome:
    """``replaced`` are the entries of data that are new, if any are."""
    outcome: _Outcome = OrderedDict()
    for i, (name, dist) in enumerate(entries(observed, values, data).items()):
        if not isinstance(dist, Distribution):
            raise TypeError(
                f"observed[{name!r}] is not a distribution, so predict cannot draw from it. "
                "Pass a function that returns one: pb.predict(model, fit, observed)."
            )
        shape = observed_shape(name, data)
        if shape is not None and (replaced is None or name in replaced):
            dist = spread_over(name, dist, shape)
        x = dist.sample(jax.random.wrap_key_data(values[_BITS] + i, impl="threefry2x32"))
        # ArviZ knows a count by its dtype.
        outcome[name] = (
            (x.astype(int), ~(x < 2.0**63).all()) if dist.is_discrete else (x, jnp.isnan(x).any())
        )
    return outcome


def _for_each_draw(
    model: Model, fit: Any, observed: Any, data: Any, seed: int | None
) -> dict[str, np.ndarray]:
    refresh(model)
    function = dataclasses.replace(_function(model, observed), is_rewritten=True)
    leading, rows = _rows(model, fit, function)
    packed = model.packed_data if data is None else data_tree.updated(model.packed_data, data)
    replaced = frozenset(data) if isinstance(packed, dict) and data is not None else None
    fn = functools.partial(_log_likelihoods, function)
    if seed is not None:
        fn = functools.partial(_predictions, function, replaced)
    # Each draw's key. JAX would compile its own slowly, and make those of sample_prior(seed).
    rng = np.random.default_rng([seed or 0, _STREAM])
    bits = rng.integers(2**32, size=(math.prod(leading), 2), dtype=np.uint32)
    with working_precision():
        reach = snapshot(function, function.packages)
        each = DrawFunction(fn, packed, rows | {_BITS: bits}, reach)
        _require_fitted(model, fit, packed, rows, each)
        each.require_indices_in_range(function.packages)
        # Under vmap, every draw would wait for the slowest one's rejection loop.
        outcome = each(vectorise=seed is None)
    for name, (_, failed) in outcome.items():
        if failed.any():
            missing = ", ".join(data_tree.missing_values(packed))
            cause = f"There is a NaN at {missing}." if missing else _INVALID
            raise ValueError(
                f"observed[{name!r}] gives NaN in {failed.sum()} of {failed.size} draws. {cause}"
            )
    return {name: x.reshape(leading + x.shape[1:]) for name, (x, _) in outcome.items()}


def _function(model: Model, observed: Any) -> UserFunction:
    if observed is not None:
        return UserFunction.inspect("observed", observed, model.definition.params)
    if model.source.definition.observed is None:
        raise ValueError(
            "The model does not say which data are observed. Give Model, or this call, a function "
            "such as observed=lambda mu, sigma: {'y': pb.Normal(mu, sigma)}, for data['y']."
        )
    return model.source.definition.observed


def _require_fitted(
    model: Model, fit: Any, packed: Any, used: Collection[str], each: DrawFunction
) -> None:
    """Refuse draws that are not for this model, or not for these new data."""
    own, new = (data_tree.entries(data_tree.unpack(x)) for x in (model.packed_data, packed))
    now = fitted = provenance.Record.of(model)
    if isinstance(fit, Fit):
        difference = provenance.density_difference(
            model, now, fit, lambda path: new.get(path) is own[path] and each.reads(path)
        )
        if difference:
            raise ValueError(
                f"model is not the one that made this fit: {difference}. Pass the model that was "
                "fitted, and new data as data=. To use these draws with another model, pass "
                "fit.draws in place of fit."
            )
        fitted = provenance.Record.in_fit(fit) or now
    changed = [
        path
        for path, x in new.items()
        if (now.data[path] if path in own and x is own[path] else digest(x))
        != fitted.data.get(path)
    ]
    outcomes = {f"[{name!r}]" for name in each.shapes}
    require_no_covariate_in_prior(model, used, changed, outcomes, each.reads)


def _rows(model: Model, fit: Any, function: UserFunction) -> tuple[Shape, dict[str, np.ndarray]]:
    """The leading shape of the draws, and those that are needed, with it flattened."""
    draws = fit.draws if isinstance(fit, Fit) else fit
    if not isinstance(draws, Mapping):
        raise TypeError(f"fit must be one Fit, or a dict of draws, not {fit!r}.")
    slots = [slot for slot in model.slots if slot.name in draws or slot.name in function.needs]
    leading = fit.stats["lp"].shape if isinstance(fit, Fit) else None
    rows = {}
    for slot in slots:
        if slot.name not in draws:
            raise ValueError(
                f"observed needs {slot.name!r}, but there are draws of {list(draws)} only. Pass a "
                "fit of this model, sampled without keep= or with that name in it."
            )
        x = np.asarray(draws[slot.name])
        leading = x.shape[: x.ndim - len(slot.shape)] if leading is None else leading
        if x.shape != leading + slot.shape:
            raise ValueError(
                f"The draws of {slot.name!r} have shape {x.shape}, but this model needs "
                f"{leading + slot.shape}. Pass the model that was fitted, and new data as data=."
            )
        if slot.name in function.needs:
            rows[slot.name] = x.reshape(math.prod(leading), *slot.shape)
    if leading is None or 0 in leading:
        raise ValueError("There are no draws of this model's parameters.")
    return leading, rows
