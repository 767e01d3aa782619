"""A model as a cost to minimise, and its compiled programs. Data are arguments, so refits share."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import Numbers
from pullback.base.batches import in_batches
from pullback.bijectors.vectors import UnitVector
from pullback.model import Model
from pullback.model.cache import per_signature
from pullback.modes.descent import Descent, Point, follow, lbfgs

# Elements of u in one call, and of u and the data in one vectorised step within it.
_PER_CALL, _PER_STEP = 2**15, 2**18


class Description(NamedTuple):
    values: list[Numbers]  # Of the parameters, in declaration order.
    derived: dict[str, Numbers]
    log_jacobians: Numbers  # One for each parameter.
    log_density: Numbers  # With no Jacobian.


class _Programs:
    """Each takes the model's leaves, which is quicker than flattening it on every call."""

    def __init__(self, model: Model) -> None:
        rebuild = functools.partial(jax.tree.unflatten, jax.tree.structure(model))
        size = model.dimension
        data_size = sum(np.size(leaf) for leaf in jax.tree.leaves(model))
        self.batch_size = max(1, _PER_CALL // size)
        step_size = min(self.batch_size, max(1, _PER_STEP // (size + data_size)))

        def evaluate(leaves: list[Array], jacobian: Array, u: Array) -> Point:
            return Point(u, *jax.value_and_grad(_cost)(u, rebuild(leaves), jacobian))

        def packed(leaves: list[Array], jacobian: Array, u: Array) -> Array:
            point = evaluate(leaves, jacobian, u)
            return jnp.append(point.gradient, point.cost)

        def describe(leaves: list[Array], u: Array) -> Description:
            return _describe(rebuild(leaves), u)

        def describe_rows(leaves: list[Array], rows: Array) -> Description:
            return jax.lax.map(functools.partial(describe, leaves), rows, batch_size=step_size)

        @functools.lru_cache(maxsize=4)
        def descend(optimizer: Any) -> Callable[..., Descent]:
            run = lbfgs if optimizer is None else functools.partial(follow, optimizer)
            return jax.jit(
                lambda leaves, jacobian, *rest: run(
                    functools.partial(evaluate, leaves, jacobian), *rest
                )
            )

        self.packed, self.descend = jax.jit(packed), descend
        self.describe, self.describe_rows = jax.jit(describe), jax.jit(describe_rows)


def _cost(u: Array, model: Model, jacobian: Array) -> Array:
    evaluation = model.evaluate(u)
    total = evaluation.log_density(jacobian=False)
    for name, bijector in model.bijectors(u).items():
        # A unit vector's term depends on its spare radius alone, which would otherwise be free.
        needed = jacobian | all(isinstance(part, UnitVector) for part in bijector.parts())
        total += jnp.where(needed, evaluation.jacobians[name], 0)
    return -total


def _describe(model: Model, u: Array) -> Description:
    evaluation = model.evaluate(u)
    return Description(
        list(evaluation.values.values()),
        model.definition.derived_values(evaluation.values, model.data),
        jnp.stack([evaluation.jacobians[name] for name in evaluation.values]),
        evaluation.log_density(jacobian=False),
    )


_programs_for = per_signature(_Programs)


class Objective:
    """Takes and gives NumPy arrays. Build and use it inside `working_precision`."""

    def __init__(self, model: Model, jacobian: bool) -> None:
        self.model, self.jacobian, self._programs = model, jacobian, _programs_for(model)
        self._leaves, self._jacobian = jax.device_put((jax.tree.leaves(model), np.bool_(jacobian)))

    def at(self, u: np.ndarray) -> Point:
        packed = np.asarray(self._programs.packed(self._leaves, self._jacobian, u))
        return Point(u, packed[-1], packed[:-1])

    def descend(self, descent: Descent, limit: int, optimizer: Any = None) -> Descent:
        descent = descent._replace(iterations=np.int64(descent.iterations), stop=np.int64(0))
        run = self._programs.descend(optimizer)
        result = run(self._leaves, self._jacobian, descent, np.int64(limit))
        return jax.tree.map(np.asarray, result)

    def describe(self, u: np.ndarray) -> Description:
        return jax.tree.map(np.array, self._programs.describe(self._leaves, u))

    def describe_rows(self, rows: np.ndarray) -> Description:
        describe = functools.partial(self._programs.describe_rows, self._leaves)
        return in_batches(describe, rows, self._programs.batch_size)

    def named(self, description: Description) -> dict[str, np.ndarray]:
        """The parameters' values by name."""
        return dict(zip(self.model.definition.params, description.values, strict=True))
