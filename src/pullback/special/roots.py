"""Inverting a CDF: the one root finder behind every quantile that has no closed form."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pullback.special.derivatives import restrict
from pullback.special.tails import Tails

# (t, *parameters) to the tails and the log density at t, which ranges over the real line.
type Evaluate = Callable[..., tuple[Tails, Array]]
# (log odds, *parameters) to a guess at t, broadcast against the parameters.
type Start = Callable[..., Array]

# Enough to bracket any float and then bisect it down to its last bit.
_MAX_STEPS = 250


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def solve(evaluate: Evaluate, start: Start, log_odds: Array, *parameters: Any) -> Array:
    """The ``t`` whose tails have these log odds, elementwise; NaN if the search fails.

    Derivatives come from the implicit function theorem, not from the search.
    """
    return _search(lambda t: evaluate(t, *parameters), log_odds, start(log_odds, *parameters))


@functools.partial(solve.defjvp, symbolic_zeros=True)
def _solve_jvp(
    evaluate: Evaluate, start: Start, primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[Array, Array]:
    t = solve(evaluate, start, *primals)

    def shortfall(log_odds: Array, *parameters: Any) -> tuple[Array, Array]:
        tails, log_density = evaluate(t, *parameters)
        return log_odds - tails.log_odds, _run(tails, log_density)

    _, change, run = jax.jvp(*restrict(shortfall, primals, tangents), has_aux=True)
    return t, change * run


def _run(tails: Tails, log_density: Array) -> Array:
    """How far ``t`` moves for each unit of log odds."""
    return jnp.exp(tails.log_cdf + tails.log_sf - log_density)


class _State(NamedTuple):
    steps: Array
    t: Array
    low: Array
    high: Array
    last_miss: Array
    done: Array


def _search(evaluate: Callable[[Array], tuple[Tails, Array]], target: Array, t: Array) -> Array:
    """Newton's method, inside a bracket that is bisected whenever Newton stops making progress."""
    limits = jnp.finfo(t.dtype)
    # Newton's last step squares a miss this small.
    tolerance = float(limits.eps) ** 0.6 * (1 + jnp.abs(target))
    # Log odds grow exponentially in a light tail. Their logarithm is nearly straight.
    straightened = _signed_log(target)

    def advance(state: _State) -> _State:
        t = state.t
        tails, log_density = evaluate(t)
        miss = tails.log_odds - target
        low, high = jnp.where(miss < 0, t, state.low), jnp.where(miss > 0, t, state.high)
        bent = (_signed_log(tails.log_odds) - straightened) * (1 + jnp.abs(tails.log_odds))
        newton = t - jnp.where(jnp.abs(miss) < 1, miss, bent) * _run(tails, log_density)

        reach = jnp.minimum((1 + jnp.abs(t)) * 2**state.steps, limits.max / 2)
        is_safe = (low <= newton) & (newton <= high) & (jnp.abs(newton - t) <= reach)
        is_close = jnp.abs(miss) <= tolerance
        fallback = jnp.where(jnp.isinf(high - low), t - jnp.sign(miss) * reach, _middle(low, high))
        is_gaining = is_safe & (jnp.abs(miss) < state.last_miss / 2)
        following = jnp.where(
            is_close, jnp.where(is_safe, newton, t), jnp.where(is_gaining, newton, fallback)
        )
        following = jnp.where(jnp.isnan(miss), jnp.nan, following)
        done = is_close | ~jnp.isfinite(following) | (fallback == low) | (fallback == high)
        following = jnp.where(state.done, t, following)
        return _State(state.steps + 1, following, low, high, jnp.abs(miss), state.done | done)

    far = jnp.full_like(t, jnp.inf)
    t = jnp.where(jnp.isfinite(target), t, target)
    state = jax.lax.while_loop(
        lambda state: ~state.done.all() & (state.steps < _MAX_STEPS),
        advance,
        _State(jnp.zeros((), t.dtype), t, -far, far, far, ~jnp.isfinite(t)),
    )
    return jnp.where(state.done, state.t, jnp.nan)


def _signed_log(x: Array) -> Array:
    return jnp.sign(x) * jnp.log(1 + jnp.abs(x))


def _middle(low: Array, high: Array) -> Array:
    """Halfway, in order of magnitude while the ends differ in that."""
    near = 1 + jnp.minimum(jnp.abs(low), jnp.abs(high))
    far = jnp.where(high > -low, high, low)
    geometric = jnp.sign(far) * near * jnp.sqrt(jnp.abs(far) / near)
    return jnp.where(jnp.abs(far) > 4 * near, geometric, low + (high - low) / 2)
