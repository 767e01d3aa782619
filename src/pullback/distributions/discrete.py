"""Families on the whole numbers, for likelihoods."""

from __future__ import annotations

from abc import abstractmethod

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from pullback.base.arrays import Numbers, Shape, as_float
from pullback.bijectors import Bijector
from pullback.distributions.base import Distribution, Moments
from pullback.distributions.domains import (
    COUNT,
    LOG_WEIGHT,
    NON_NEGATIVE,
    NUMBER,
    POSITIVE,
    PROBABILITY,
    SIMPLEX,
    parameter,
    vector_of,
)
from pullback.special.gamma_ratios import log_beta, log_rising_ratio
from pullback.special.logspace import log_sigmoid, times_log

_LARGEST_DIRECT_RATE = 400


def _log_power(count: Array, base: Array) -> Array:
    """``log(base ** count)``, with a finite gradient where both are 0."""
    return count * jnp.log(jnp.where(count == 0, 1, base))


def _log_successes_and_failures(successes: Array, failures: Array, probs: Array) -> Array:
    return _log_power(successes, probs) + failures * jnp.log1p(-jnp.where(failures == 0, 0, probs))


def _count_successes(key: Array, n: Numbers, chance: Bernoulli | Binomial, shape: Shape) -> Array:
    if chance.logits is None:
        return jax.random.binomial(key, n, chance.probs, shape)
    # Counting the rarer outcome keeps its chance where the other's has rounded to 1.
    rarer = jax.random.binomial(key, n, jax.nn.sigmoid(-jnp.abs(chance.logits)), shape)
    return jnp.where(chance.logits > 0, n - rarer, rarer)


def _binomial_moments(n: Numbers, chance: Bernoulli | Binomial) -> Moments:
    if chance.logits is None:
        return Moments(n * chance.probs, n * chance.probs * (1 - chance.probs))
    mean = n * jax.nn.sigmoid(chance.logits)
    return Moments(mean, mean * jax.nn.sigmoid(-chance.logits))


def _count_arrivals(key: Array, rate: Numbers, shape: Shape) -> Array:
    """Poisson draws. JAX's own work in float32 and go wrong for a large rate, so it is cut down.

    The first ``n`` arrivals of a unit Poisson process take a ``Gamma(n)`` time, and the count in
    the time that remains is again Poisson. Ten sds short of ``rate``, they all arrive but for a
    chance of 1e-23.
    """

    def is_large(rate: Array) -> Array:
        return (rate > _LARGEST_DIRECT_RATE) & (rate < jnp.inf)

    def skip_ahead(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, count, rate = state
        key, time_key = jax.random.split(key)
        n = jnp.where(is_large(rate), jnp.floor(rate - 10 * jnp.sqrt(rate)), 0)
        time = jnp.where(n > 0, jax.random.gamma(time_key, jnp.maximum(n, 1), dtype=n.dtype), 0)
        return key, count + n, rate - time

    rate = jax.lax.stop_gradient(jnp.broadcast_to(as_float(rate), shape))
    key, count, left = jax.lax.while_loop(
        lambda state: is_large(state[2]).any(), skip_ahead, (key, jnp.zeros_like(rate), rate)
    )
    return jnp.where(rate < jnp.inf, count + jax.random.poisson(key, jnp.maximum(left, 0)), rate)


class Discrete(Distribution):
    """A family on 0, 1, ..., ``largest``."""

    @abstractmethod
    def _log_mass(self, count: Array) -> Array: ...

    @property
    def largest(self) -> Numbers:
        return jnp.inf

    @property
    def is_discrete(self) -> bool:
        return True

    @property
    def bijector(self) -> Bijector:
        raise TypeError(f"{type(self).__name__} is discrete, so no bijector maps onto its support.")

    def _log_prob(self, x: Array) -> Array:
        inside = COUNT.holds(x) & (x <= self.largest)
        return self._log_mass(jnp.where(inside, x, 0)) + jnp.where(inside, 0.0, -jnp.inf)


class Bernoulli(Discrete):
    """0 or 1. Give the chance of 1 as ``probs=`` or ``logits=``."""

    probs: Numbers = parameter(PROBABILITY, default=None, kw_only=True)
    logits: Numbers = parameter(NUMBER, default=None, kw_only=True)
    largest = 1

    def __post_init__(self) -> None:
        self._one_of(probs=self.probs, logits=self.logits)
        super().__post_init__()

    def _log_mass(self, count: Array) -> Array:
        if self.logits is None:
            return _log_successes_and_failures(count, 1 - count, self.probs)
        return log_sigmoid((2 * count - 1) * self.logits)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return _count_successes(key, 1.0, self, shape)

    def _moments(self) -> Moments:
        return _binomial_moments(1.0, self)


class Binomial(Discrete):
    """Successes in ``n`` trials. Give the chance of each as ``probs=`` or ``logits=``."""

    n: Numbers = parameter(COUNT)
    probs: Numbers = parameter(PROBABILITY, default=None, kw_only=True)
    logits: Numbers = parameter(NUMBER, default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._one_of(probs=self.probs, logits=self.logits)
        super().__post_init__()

    @property
    def largest(self) -> Numbers:
        return self.n

    def _log_mass(self, count: Array) -> Array:
        failures = self.n - count
        log_choices = -jnp.log1p(self.n) - log_beta(count + 1, failures + 1)
        if self.logits is None:
            return log_choices + _log_successes_and_failures(count, failures, self.probs)
        logits = as_float(self.logits)
        kernel = times_log(count, log_sigmoid(logits)) + times_log(failures, log_sigmoid(-logits))
        return log_choices + kernel

    def _sample(self, key: Array, shape: Shape) -> Array:
        return _count_successes(key, self.n, self, shape)

    def _moments(self) -> Moments:
        return _binomial_moments(self.n, self)


class Categorical(Discrete):
    """One of 0, ..., K - 1. Give the K classes on the last axis of ``probs=`` or ``logits=``."""

    probs: Numbers = parameter(SIMPLEX, default=None, kw_only=True)
    logits: Numbers = parameter(vector_of(LOG_WEIGHT), default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._one_of(probs=self.probs, logits=self.logits)
        super().__post_init__()

    @property
    def largest(self) -> int:
        return (self.probs if self.logits is None else self.logits).shape[-1] - 1

    def _log_mass(self, count: Array) -> Array:
        def pick(table: Array) -> Array:
            ndim = max(table.ndim, count.ndim + 1)
            index = jnp.array(count[..., None], dtype=int, ndmin=ndim)
            return jnp.take_along_axis(jnp.array(table, ndmin=ndim), index, axis=-1)[..., 0]

        if self.logits is None:
            return jnp.log(pick(self.probs))
        return pick(jax.nn.log_softmax(self.logits))

    def _sample(self, key: Array, shape: Shape) -> Array:
        logits = jnp.log(self.probs) if self.logits is None else self.logits
        return as_float(jax.random.categorical(key, logits, shape=shape))

    def _moments(self) -> Moments:
        probs = self.probs if self.logits is None else jax.nn.softmax(self.logits)
        classes = jnp.arange(self.largest + 1)
        mean = jnp.sum(probs * classes, axis=-1)
        return Moments(mean, jnp.sum(probs * (classes - mean[..., None]) ** 2, axis=-1))


class Poisson(Discrete):
    """A count. Give its mean as ``rate=`` or ``log_rate=``."""

    rate: Numbers = parameter(NON_NEGATIVE, default=None, kw_only=True)
    log_rate: Numbers = parameter(LOG_WEIGHT, default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._one_of(rate=self.rate, log_rate=self.log_rate)
        super().__post_init__()

    def _log_mass(self, count: Array) -> Array:
        if self.log_rate is None:
            return _log_power(count, self.rate) - self.rate - gammaln(count + 1)
        return times_log(count, self.log_rate) - jnp.exp(self.log_rate) - gammaln(count + 1)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return _count_arrivals(key, self._moments().mean, shape)

    def _moments(self) -> Moments:
        rate = self.rate if self.log_rate is None else jnp.exp(self.log_rate)
        return Moments(rate, rate)


class NegativeBinomial(Discrete):
    """A count with variance ``mean + mean ** 2 / concentration``."""

    rate: Numbers = parameter(NON_NEGATIVE)  # The mean, whose own name is a property.
    concentration: Numbers = parameter(POSITIVE)

    def __init__(self, *, mean: Numbers, concentration: Numbers) -> None:
        self._assign(rate=self._checked("mean", mean, NON_NEGATIVE), concentration=concentration)
        self.__post_init__()

    def _log_mass(self, count: Array) -> Array:
        # Arranged so that each part tends to its Poisson limit as the concentration grows.
        concentration = as_float(self.concentration)
        kernel = _log_power(count, self.rate)
        kernel -= (count + concentration) * jnp.log1p(self.rate / concentration)
        return kernel + log_rising_ratio(concentration, count) - gammaln(count + 1)

    def _sample(self, key: Array, shape: Shape) -> Array:
        rate_key, count_key = jax.random.split(key)
        spread = jax.random.gamma(rate_key, self.concentration, shape) / self.concentration
        return _count_arrivals(count_key, self.rate * spread, shape)

    def _moments(self) -> Moments:
        return Moments(self.rate, self.rate + self.rate**2 / self.concentration)
