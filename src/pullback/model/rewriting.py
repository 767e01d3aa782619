"""Running a user's function from its trace, with the changes that inference needs."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from pullback.base.arrays import is_known
from pullback.base.closures import snapshot, unpinned
from pullback.base.jaxprs import Program, bind, interpret, opened
from pullback.bijectors import Bijector
from pullback.bijectors.custom import Custom
from pullback.distributions import Distribution
from pullback.model.solvers import has_error_checks, run_without_raising
from pullback.model.weights import run_with_zero_weights, weighs_log_probs

_REWRITES = (has_error_checks, run_without_raising), (weighs_log_probs, run_with_zero_weights)


def needs_rewriting(program: Program) -> bool:
    has_arrays = any(isinstance(x, np.ndarray) for x in opened(program)[1])
    return has_arrays or any(applies(program) for applies, _ in _REWRITES)


def rewritten(call: Callable[[], Any]) -> Any:
    """``call()``, which gives a pytree. Leaves that are not traced pass through as they are."""
    results = []

    def traced_leaves() -> list[Any]:
        results.append(_in_order(call()))
        return [x for x in jax.tree.leaves(results) if not is_known(x)]

    program = jax.make_jaxpr(traced_leaves)()
    if holds_users_code(results) and snapshot(jax.tree.map(np.shape, results)).is_traced:
        return call()  # That code has closed over values of the trace just made.
    for applies, run in _REWRITES:
        if applies(program):
            program = jax.make_jaxpr(lambda: run(program))()  # noqa: B023
    outputs = iter(interpret(program, [], lambda _, *step: bind(*step), unpinned))
    return jax.tree.map(lambda x: x if is_known(x) else next(outputs), results.pop())


def holds_users_code(tree: Any) -> bool:
    """Whether a bijector or a distribution in it has methods that the user wrote."""

    def is_users(node: Any) -> bool:
        is_ours = type(node).__module__.startswith("pullback.") and not isinstance(node, Custom)
        return isinstance(node, Distribution | Bijector) and not is_ours

    return any(map(is_users, jax.tree.leaves(tree, is_leaf=is_users)))


def _in_order(result: Any) -> Any:
    """JAX would sort a plain dict."""
    if isinstance(result, Mapping):
        return OrderedDict((name, _in_order(x)) for name, x in result.items())
    return result
