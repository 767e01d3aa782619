"""Normal vectors with a sparse precision: priors over time and over maps."""

import math
from abc import abstractmethod
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pullback.base.arrays import EQUALITY_TOLERANCE, Numbers, Shape, as_count, as_float
from pullback.base.graphs import Graph, as_graph
from pullback.base.pytree import static
from pullback.bijectors import Bijector, real, repeat
from pullback.bijectors.graphs import component_means, on_all_nodes, sum_to_zero_by_component
from pullback.distributions.base import Distribution, Moments, Pullback
from pullback.distributions.domains import CORRELATION, FINITE, POSITIVE, parameter
from pullback.distributions.location_scale import Normal
from pullback.special.normal import LOG_SQRT_TWO_PI


class SparsePrecision(NamedTuple):
    """The lower triangle of a symmetric matrix, diagonal included, with each entry listed once."""

    rows: np.ndarray
    cols: np.ndarray
    values: Array


class SparseGaussian(Distribution):
    """A Gaussian Markov random field: its free coordinates are normal, with a sparse precision."""

    @abstractmethod
    def _log_density(self, x: Array) -> Array:
        """For valid parameters, and ``x`` in the support."""

    @abstractmethod
    def _event_precision(self) -> SparsePrecision:
        """Of one event. The leading axes of the values broadcast against the batch."""

    @property
    def _free_loc(self) -> Numbers:
        """The mean that all the free coordinates of an event share."""
        return 0.0

    @property
    def bijector(self) -> Bijector:
        return real(self.shape)

    def precision(self) -> SparsePrecision:
        """The precision of the flattened free coordinates, with a block for each of the batch.

        Its rows and columns do not depend on the values of the parameters.
        """
        rows, cols, values = self._event_precision()
        starts = np.arange(math.prod(self.batch_shape))[:, None] * self.bijector.free_shape[-1]
        values = jnp.broadcast_to(values, self.batch_shape + rows.shape)
        return SparsePrecision((starts + rows).ravel(), (starts + cols).ravel(), values.ravel())

    def free_mean(self) -> Array:
        """The mean of the flattened free coordinates."""
        return jnp.broadcast_to(_column(self._free_loc), self.bijector.free_shape).ravel()

    def sparse_forward(self, u: Array) -> Array:
        """The bijector's map, with any dense part of its Jacobian left out of derivatives."""
        return u

    def pull_back(self, u: Array) -> Pullback:
        # The bijector meets the constraints, which would cost as much to test as the density does.
        x, log_det = self.bijector.forward_and_log_det(u)
        return self._pulled_back(x, self._made_valid()._log_density(x), log_det)

    def _log_prob(self, x: Array) -> Array:
        log_density = self._log_density(jnp.where(jnp.isinf(x), 0, x))
        return jnp.where(jnp.isinf(x).any(axis=-1), -jnp.inf, log_density)


class RandomWalk(SparseGaussian):
    """``n`` values whose ``order``-th differences are independent ``Normal(0, scale)``.

    The values before the start are taken to be 0, so ``x[0]`` is ``Normal(0, scale)``. That suits
    ``intercept + walk``. With ``order=2`` the slope starts from 0 too. Give ``initial`` to a walk
    that carries its own level or slope, or it will need a large ``scale`` to reach them.

    Args:
        scale: The standard deviation of a step. An array gives a batch of walks.
        order: 1 for a level that wanders, and 2 for a slope that does.
        initial: One `Normal`, which the first ``order`` values share. An array gives a batch.

    Example:
        ``{"level": lambda step: pb.RandomWalk(100, step, initial=pb.Normal(1000, 200))}``
    """

    n: int = static()
    scale: Numbers = parameter(POSITIVE)
    order: int = static()
    initial: Normal | None

    def __init__(
        self, n: int, scale: Numbers, *, order: int = 1, initial: Normal | None = None
    ) -> None:
        order = as_count(order, "RandomWalk: order")
        if initial is not None and not isinstance(initial, Normal):
            raise TypeError(
                f"RandomWalk: initial is {initial!r}, but must be a pb.Normal, such as "
                "pb.Normal(0, 10). For another start, add it to a walk that has no initial."
            )
        is_per_value = initial is not None and order > 1 and initial.batch_shape == (order,)
        if is_per_value and np.ndim(scale) == 0:
            raise ValueError(
                f"RandomWalk: initial has {order} elements, which would make {order} walks. The "
                "first values share one Normal, so give it scalars. For a batch, give "
                "scale that shape."
            )
        n = as_count(n, "RandomWalk: n", minimum=order)
        self._assign(n=n, scale=scale, order=order, initial=initial)
        self.__post_init__()

    @property
    def event_shape(self) -> Shape:
        return (self.n,)

    @property
    def _free_loc(self) -> Numbers:
        return 0.0 if self.initial is None else self.initial.loc

    def _batch_shapes(self) -> dict[str, Shape]:
        shapes = super()._batch_shapes()
        return shapes if self.initial is None else shapes | {"initial": self.initial.batch_shape}

    def _is_valid(self) -> Numbers:
        return super()._is_valid() & (self.initial is None or self.initial._is_valid())

    def _made_valid(self) -> Self:
        return super()._made_valid()._with(initial=self.initial and self.initial._made_valid())

    def _log_density(self, x: Array) -> Array:
        if self.initial is None:
            return _white_noise(_differences_from_zero(x, self.order), self.scale)
        start = _white_noise(x[..., : self.order] - _column(self.initial.loc), self.initial.scale)
        return start + _white_noise(jnp.diff(x, self.order), self.scale)

    def _sample(self, key: Array, shape: Shape) -> Array:
        z = jax.random.normal(key, shape + self.event_shape)
        steps = _column(self.scale) * z
        if self.initial is None:
            return _integrate(steps, self.order)
        start = _column(self.initial.scale) * z[..., : self.order]
        steps = steps.at[..., : self.order].set(_differences_from_zero(start, self.order))
        return _column(self.initial.loc) + _integrate(steps, self.order)

    def _moments(self) -> Moments:
        first_step = 0 if self.initial is None else self.order
        response = _integrate(jnp.eye(1, self.n, first_step)[0], self.order)
        variance = _column(self.scale) ** 2 * jnp.cumsum(response**2)
        if self.initial is not None:
            starts = _differences_from_zero(jnp.eye(self.order), self.order)
            responses = _integrate(jnp.pad(starts, [(0, 0), (0, self.n - self.order)]), self.order)
            variance += _column(self.initial.scale) ** 2 * jnp.sum(responses**2, axis=0)
        return Moments(_column(self._free_loc), variance)

    def _event_precision(self) -> SparsePrecision:
        n, order = self.n, self.order
        rows, cols = _band(n, order)
        first_step = 0 if self.initial is None else order
        # The step at time t weighs the value at t - lag by stencil[lag].
        stencil = np.array([(-1) ** lag * math.comb(order, lag) for lag in range(2 * order + 1)])
        gram = np.zeros(len(rows))
        for lag in range(order + 1):
            is_step = (first_step <= rows + lag) & (rows + lag < n)
            gram += is_step * stencil[lag] * stencil[lag + rows - cols]
        values = _scaled(gram, self.scale)
        if self.initial is not None:
            values += _scaled((rows == cols) & (rows < order), self.initial.scale)
        return SparsePrecision(rows, cols, values)


class AR1(SparseGaussian):
    """``n`` values of a stationary first-order autoregression about ``loc``.

    Given the past, ``x[t]`` is ``Normal(loc + rho * (x[t - 1] - loc), scale)``. Every value, the
    first included, has the standard deviation ``scale / sqrt(1 - rho ** 2)``. Arrays of
    parameters give a batch of series.

    Example:
        ``{"log_variance": lambda mu, rho, sigma: pb.AR1(500, mu, rho, sigma)}``
    """

    n: int = static()
    loc: Numbers = parameter(FINITE)
    rho: Numbers = parameter(CORRELATION)
    scale: Numbers = parameter(POSITIVE)

    def __post_init__(self) -> None:
        self._assign(n=as_count(self.n, "AR1: n"))
        super().__post_init__()

    @property
    def event_shape(self) -> Shape:
        return (self.n,)

    @property
    def _free_loc(self) -> Numbers:
        return self.loc

    @property
    def _innovation_share(self) -> Array:
        """``1 - rho ** 2``, which as a product keeps its digits near both ends."""
        return as_float((1 - self.rho) * (1 + self.rho))

    def _log_density(self, x: Array) -> Array:
        centred = x - _column(self.loc)
        start = _white_noise(centred[..., :1], self.scale / jnp.sqrt(self._innovation_share))
        innovations = centred[..., 1:] - _column(self.rho) * centred[..., :-1]
        return start + _white_noise(innovations, self.scale)

    def _sample(self, key: Array, shape: Shape) -> Array:
        def step(current: Array, innovation: Array) -> tuple[Array, Array]:
            return self.rho * current + innovation, current

        z = jax.random.normal(key, (self.n + 1, *shape))
        _, series = jax.lax.scan(step, z[0] / jnp.sqrt(self._innovation_share), z[1:])
        return _column(self.loc) + _column(self.scale) * jnp.moveaxis(series, 0, -1)

    def _moments(self) -> Moments:
        return Moments(_column(self.loc), _column(self.scale**2 / self._innovation_share))

    def _event_precision(self) -> SparsePrecision:
        n, rho = self.n, _column(self.rho)
        if n == 1:
            values = _column(self._innovation_share)
        else:
            inner = (1 + rho**2) * jnp.ones(n - 2)
            end = jnp.ones_like(rho)
            values = jnp.concatenate([end, inner, end, -rho * jnp.ones(n - 1)], axis=-1)
        return SparsePrecision(*_band(n, 1), values / _column(self.scale) ** 2)


class ICAR(SparseGaussian):
    """The intrinsic conditional autoregression: a value for each node, close to its neighbours'.

    The density is proportional to ``exp(-sum((x[i] - x[j]) ** 2) / (2 * scale ** 2))`` over the
    edges, on vectors that sum to 0 over each connected component. It is normalised against all but
    the last node of each, as `sum_to_zero` is. An isolated node is ``Normal(0, scale)``.

    ``precision()`` gives the Laplacian without those last nodes, over ``scale ** 2``. The exact
    precision of the free coordinates is that plus a term of rank 2 or less for each component.

    Args:
        edges: An ``(m, 2)`` array of nodes, counted from 0. An edge counts once, however often and
            in whichever direction it is listed. It fixes the shape, so it cannot be in ``data``.
        scale: Given the rest, a node with ``d`` neighbours varies by about ``scale / sqrt(d)``.
            An array gives a batch of fields.
        n: The number of nodes, needed only if some are isolated.

    Example:
        ``{"region": lambda sigma: pb.ICAR([[0, 1], [1, 2], [1, 3]], sigma)}``
    """

    graph: Graph = static()
    scale: Numbers = parameter(POSITIVE)

    def __init__(self, edges: Numbers, scale: Numbers, *, n: int | None = None) -> None:
        self._assign(graph=as_graph(edges, n, "ICAR"), scale=scale)
        self.__post_init__()

    @property
    def event_shape(self) -> Shape:
        return (self.graph.n,)

    @property
    def bijector(self) -> Bijector:
        return repeat(sum_to_zero_by_component(self.graph), self.batch_shape)

    @property
    def scaling_factor(self) -> np.ndarray:
        """For each node, the geometric mean of its component's variances at a ``scale`` of 1.

        The BYM2 model divides the field by the square root of this. It takes a sparse solve for
        each node, once for a graph.
        """
        graph = self.graph
        log_sums = np.bincount(graph.component, np.log(graph.marginal_variances))
        return np.exp(log_sums / graph.sizes)[graph.component]

    def sparse_forward(self, u: Array) -> Array:
        still = jax.lax.stop_gradient(u)
        return self.bijector.forward(still) + on_all_nodes(self.graph, u - still)

    def _log_density(self, x: Array) -> Array:
        graph = self.graph
        contrasts = [x[..., graph.edges[:, 0]] - x[..., graph.edges[:, 1]], x[..., graph.isolated]]
        squares = sum(jnp.sum((each / _column(self.scale)) ** 2, axis=-1) for each in contrasts)
        # The sizes turn a density against area into one against the free nodes.
        log_det = graph.log_pseudo_determinant + float(np.log(graph.sizes).sum())
        return (log_det - squares) / 2 - len(graph.free) * (jnp.log(self.scale) + LOG_SQRT_TWO_PI)

    def _log_prob(self, x: Array) -> Array:
        allowed = EQUALITY_TOLERANCE * (component_means(self.graph, abs(x)) + _column(self.scale))
        is_centred = (abs(component_means(self.graph, x)) <= allowed).all(axis=-1)
        return jnp.where(is_centred, super()._log_prob(x), -jnp.inf)

    def _sample(self, key: Array, shape: Shape) -> Array:
        """Back-substitution in the sparse factor, one entry at a time, and then centring."""

        def substitute(y: Array, entry: tuple[Numbers, ...]) -> tuple[Array, None]:
            row, col, value = entry
            return y.at[col].set(y[col] - value * y[row]), None

        factor = self.graph.factor
        z = jax.random.normal(key, shape + factor.diagonal.shape)
        y = jnp.moveaxis(z / np.sqrt(factor.diagonal).astype(z.dtype), -1, 0)
        entries = factor.rows, factor.cols, factor.values.astype(z.dtype)
        y, _ = jax.lax.scan(substitute, y, entries, reverse=True)
        grounded = on_all_nodes(self.graph, jnp.moveaxis(y[factor.permutation], 0, -1))
        return _column(self.scale) * (grounded - component_means(self.graph, grounded))

    def _moments(self) -> Moments:
        # A copy, since JAX would hold a cached array in the precision of its first use.
        return Moments(0.0, _column(self.scale) ** 2 * self.graph.marginal_variances.copy())

    def _event_precision(self) -> SparsePrecision:
        rows, cols, values = self.graph.grounded_laplacian
        return SparsePrecision(rows, cols, _scaled(values, self.scale))


def _column(value: Numbers) -> Array:
    """A parameter, with an axis to broadcast along the event."""
    return as_float(value)[..., None]


def _scaled(unit_precision: np.ndarray, scale: Numbers) -> Array:
    scale = _column(scale)
    return unit_precision.astype(scale.dtype) / scale**2


def _white_noise(x: Array, scale: Numbers) -> Array:
    """The joint log density of independent ``Normal(0, scale)`` values on the last axis."""
    squares = jnp.sum((x / _column(scale)) ** 2, axis=-1)
    return -squares / 2 - x.shape[-1] * (jnp.log(scale) + LOG_SQRT_TWO_PI)


def _differences_from_zero(x: Array, order: int) -> Array:
    return jnp.diff(jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(order, 0)]), order)


def _integrate(steps: Array, order: int) -> Array:
    """The inverse of `_differences_from_zero`."""
    for _ in range(order):
        steps = jnp.cumsum(steps, axis=-1)
    return steps


def _band(n: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the diagonal, and then of each of the ``width`` below it."""
    offsets = range(width + 1)
    rows = np.concatenate([np.arange(offset, n) for offset in offsets])
    return rows, np.concatenate([np.arange(n - offset) for offset in offsets])
