"""Families over K classes, for likelihoods: one class at a time, or the count of each."""

from abc import abstractmethod

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import Numbers, Shape, as_float
from pullback.distributions.base import Moments
from pullback.distributions.discrete import Discrete
from pullback.distributions.domains import (
    COUNT,
    FINITE,
    INCREASING,
    LOGITS,
    POSITIVE,
    SIMPLEX,
    parameter,
    vector_of,
)
from pullback.special.gamma_ratios import log_gamma, log_rising_ratio
from pullback.special.logspace import log1mexp, log_power, log_sigmoid, safe_log, times_log


def _pick(table: Numbers, classes: Array) -> Array:
    """``table[..., classes]``, elementwise over both, for classes that are in range."""
    ndim = max(table.ndim, classes.ndim + 1)
    index = jnp.array(classes[..., None], dtype=int, ndmin=ndim)
    # Without the barrier, XLA would compute the table again for each observation.
    table = jax.lax.optimization_barrier(jnp.array(table, ndmin=ndim))
    # JAX's default mode here is one that the check of a model's indices takes as deliberate.
    return jnp.take_along_axis(table, index, -1, mode="promise_in_bounds")[..., 0]


def _classes_first(*arrays: Numbers) -> list[Array]:
    """XLA vectorises along the last axis, where a few classes would leave it little to work on."""
    ndim = max(each.ndim for each in arrays)
    return [jnp.moveaxis(jnp.array(each, ndmin=ndim), -1, 0) for each in arrays]


def _pad(vectors: Numbers, before: float, after: float) -> Array:
    widths = [(0, 0)] * (vectors.ndim - 1) + [(1, 1)]
    return jnp.pad(vectors, widths, constant_values=(before, after))


class _OneClass(Discrete):
    @abstractmethod
    def _log_probs(self) -> Array:
        """Of every class, on the last axis."""

    def _sample(self, key: Array, shape: Shape) -> Array:
        return as_float(jax.random.categorical(key, self._log_probs(), shape=shape))

    def _moments(self) -> Moments:
        probs, classes = jnp.exp(self._log_probs()), jnp.arange(self._largest + 1)
        mean = jnp.sum(probs * classes, axis=-1)
        return Moments(mean, jnp.sum(probs * (classes - mean[..., None]) ** 2, axis=-1))


class Categorical(_OneClass):
    """One of 0, ..., K - 1. Give the K classes on the last axis of ``probs=`` or ``logits=``."""

    probs: Numbers = parameter(SIMPLEX, default=None, kw_only=True)
    logits: Numbers = parameter(LOGITS, default=None, kw_only=True)

    @property
    def _largest(self) -> int:
        return (self.probs if self.logits is None else self.logits).shape[-1] - 1

    def _log_probs(self) -> Array:
        return jnp.log(self.probs) if self.logits is None else jax.nn.log_softmax(self.logits)

    def _log_pmf(self, count: Array) -> Array:
        if self.logits is None:
            return safe_log(_pick(self.probs, count))
        return _pick(self._log_probs(), count)


class OrderedLogistic(_OneClass):
    """One of 0, ..., K - 1: how many of the K - 1 ``cutpoints`` lie below ``Logistic(loc, 1)``.

    The cutpoints are on the last axis. `Ordered` is a prior for them.
    """

    loc: Numbers = parameter(FINITE)
    cutpoints: Numbers = parameter(INCREASING)

    @property
    def _largest(self) -> int:
        return self.cutpoints.shape[-1]

    def _log_probs(self) -> Array:
        classes = jnp.arange(self._largest + 1.0)
        return jax.vmap(self._log_pmf, out_axes=-1)(classes)

    def _log_pmf(self, count: Array) -> Array:
        # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), and nothing cancels.
        gaps = jnp.diff(self.cutpoints)
        log_shares = jnp.where(gaps > 0, log1mexp(-jnp.where(gaps > 0, gaps, 1)), -jnp.inf)
        edges = _pad(self.cutpoints, -jnp.inf, jnp.inf)
        below, above = _pick(edges[..., :-1], count), _pick(edges[..., 1:], count)
        log_share = _pick(_pad(log_shares, 0, 0), count)
        return log_sigmoid(above - self.loc) + log_sigmoid(self.loc - below) + log_share


class _ClassCounts(Discrete):
    n: Numbers = parameter(COUNT)

    @abstractmethod
    def _log_sequence(self, counts: Array) -> Array:
        """The log probability of any one order of trials with these counts."""

    @abstractmethod
    def _mean_probs(self) -> Array: ...

    def _contains(self, x: Array) -> Array:
        return COUNT.holds(x).all(axis=-1) & (x.sum(axis=-1) == self.n)

    def _log_pmf(self, count: Array) -> Array:
        log_orders = log_gamma(self.n + 1) - log_gamma(count + 1).sum(axis=-1)
        return log_orders + self._log_sequence(count)

    def _share_out(self, key: Array, probs: Array, shape: Shape) -> Array:
        return jax.random.multinomial(
            key, self.n, jnp.broadcast_to(probs, shape + self.event_shape)
        )

    def _moments(self) -> Moments:
        probs = self._mean_probs()
        mean = as_float(self.n)[..., None] * probs
        return Moments(mean, mean * (1 - probs))


class Multinomial(_ClassCounts):
    """How many of ``n`` trials fall in each class on the last axis of ``probs=`` or ``logits=``."""

    probs: Numbers = parameter(SIMPLEX, default=None, kw_only=True)
    logits: Numbers = parameter(LOGITS, default=None, kw_only=True)

    @property
    def event_shape(self) -> Shape:
        return (self.probs if self.logits is None else self.logits).shape[-1:]

    def _mean_probs(self) -> Array:
        return self.probs if self.logits is None else jax.nn.softmax(self.logits)

    def _log_sequence(self, counts: Array) -> Array:
        if self.logits is None:
            return log_power(counts, self.probs).sum(axis=-1)
        return times_log(counts, jax.nn.log_softmax(self.logits)).sum(axis=-1)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return self._share_out(key, self._mean_probs(), shape)


class DirichletMultinomial(_ClassCounts):
    """A `Multinomial` whose probabilities are ``Dirichlet(concentration)``, integrated out."""

    concentration: Numbers = parameter(vector_of(POSITIVE))

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def _mean_probs(self) -> Array:
        return self.concentration / self.concentration.sum(axis=-1, keepdims=True)

    def _log_sequence(self, counts: Array) -> Array:
        # The multinomial, plus terms that tend to 0 as the concentration grows.
        a, counts = _classes_first(self.concentration, counts)
        total = a.sum(axis=0)
        each = counts * (jnp.log(a) - jnp.log(total)) + log_rising_ratio(a, counts)
        return each.sum(axis=0) - log_rising_ratio(total, self.n)

    def _sample(self, key: Array, shape: Shape) -> Array:
        probs_key, count_key = jax.random.split(key)
        probs = jax.random.dirichlet(probs_key, as_float(self.concentration), shape)
        return self._share_out(count_key, probs, shape)

    def _moments(self) -> Moments:
        mean, variance = super()._moments()
        total = self.concentration.sum(axis=-1)
        return Moments(mean, variance * as_float((total + self.n) / (total + 1))[..., None])
