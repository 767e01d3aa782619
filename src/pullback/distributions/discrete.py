"""Families on the whole numbers, for likelihoods."""

from abc import abstractmethod

import jax
import jax.numpy as jnp
from jax import Array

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
    parameter,
)
from pullback.special.gamma_ratios import log_beta, log_gamma, log_rising_ratio
from pullback.special.logspace import (
    log1p_power,
    log_indicator,
    log_power,
    log_sigmoid,
    safe_exp,
    times_log,
)

_LARGEST_DIRECT_RATE = 400


def _log_choices(successes: Array, failures: Array) -> Array:
    log_choices = -jnp.log1p(successes + failures) - log_beta(successes + 1, failures + 1)
    return jnp.where((successes == 0) | (failures == 0), 0, log_choices)  # Exact, near certainty.


def _log_successes_and_failures(successes: Array, failures: Array, probs: Array) -> Array:
    return log_power(successes, probs) + log1p_power(failures, -probs)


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
    """A family on 0, 1, ..., ``_largest``, or on vectors of counts."""

    @abstractmethod
    def _log_pmf(self, count: Array) -> Array: ...

    @property
    def is_discrete(self) -> bool:
        return True

    @property
    def bijector(self) -> Bijector:
        raise TypeError(f"{type(self).__name__} is discrete, so no bijector maps onto its support.")

    @property
    def _largest(self) -> Numbers:
        return jnp.inf

    def _contains(self, x: Array) -> Array:
        return COUNT.holds(x) & (x <= self._largest)

    def _log_prob(self, x: Array) -> Array:
        log_pmf, inside = self._log_pmf_and_support(x)
        return log_pmf + log_indicator(inside)

    def _formula_and_support(self, x: Array) -> tuple[Array, Numbers]:
        if type(self)._log_prob is not Discrete._log_prob:  # A subclass has its own formula.
            return super()._formula_and_support(x)
        return self._log_pmf_and_support(x)

    def _log_pmf_and_support(self, x: Array) -> tuple[Array, Array]:
        valid = self._made_valid()
        inside = valid._contains(x)
        count = jnp.where(inside[..., *[None] * len(self.event_shape)], x, 0)
        return valid._log_pmf(count), inside


class Bernoulli(Discrete):
    """0 or 1. Give the chance of 1 as ``probs=`` or ``logits=``."""

    probs: Numbers = parameter(PROBABILITY, default=None, kw_only=True)
    logits: Numbers = parameter(NUMBER, default=None, kw_only=True)
    _largest = 1

    def _log_pmf(self, count: Array) -> Array:
        if self.logits is None:
            return _log_successes_and_failures(count, 1 - count, self.probs)
        return log_sigmoid(jax.lax.stop_gradient(2 * count - 1) * self.logits)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return _count_successes(key, 1.0, self, shape)

    def _moments(self) -> Moments:
        return _binomial_moments(1.0, self)


class Binomial(Discrete):
    """Successes in ``n`` trials. Give the chance of each as ``probs=`` or ``logits=``."""

    n: Numbers = parameter(COUNT)
    probs: Numbers = parameter(PROBABILITY, default=None, kw_only=True)
    logits: Numbers = parameter(NUMBER, default=None, kw_only=True)

    @property
    def _largest(self) -> Numbers:
        return self.n

    def _log_pmf(self, count: Array) -> Array:
        failures = self.n - count
        log_choices = _log_choices(count, failures)
        if self.logits is None:
            return log_choices + _log_successes_and_failures(count, failures, self.probs)
        # Measured from the likelier outcome, it takes one exponential and nothing cancels.
        is_likely = self.logits > 0
        log_odds = jnp.where(is_likely, self.logits, -self.logits)
        rarer = jnp.where(is_likely, failures, count)
        return log_choices + self.n * log_sigmoid(log_odds) - times_log(rarer, log_odds)

    def _sample(self, key: Array, shape: Shape) -> Array:
        return _count_successes(key, self.n, self, shape)

    def _moments(self) -> Moments:
        return _binomial_moments(self.n, self)


class BetaBinomial(Discrete):
    """A `Binomial` whose chance is ``Beta(a, b)``, integrated out."""

    n: Numbers = parameter(COUNT)
    a: Numbers = parameter(POSITIVE)
    b: Numbers = parameter(POSITIVE)

    @property
    def _largest(self) -> Numbers:
        return self.n

    def _log_pmf(self, count: Array) -> Array:
        a, b, failures = as_float(self.a), as_float(self.b), self.n - count
        # The binomial, plus terms that tend to 0 as a and b grow.
        kernel = -count * jnp.log1p(b / a) - failures * jnp.log1p(a / b)
        kernel += log_rising_ratio(a, count) + log_rising_ratio(b, failures)
        return _log_choices(count, failures) + kernel - log_rising_ratio(a + b, self.n)

    def _sample(self, key: Array, shape: Shape) -> Array:
        chance_key, count_key = jax.random.split(key)
        return jax.random.binomial(
            count_key, self.n, jax.random.beta(chance_key, self.a, self.b, shape)
        )

    def _moments(self) -> Moments:
        total = self.a + self.b
        mean = self.n * self.a / total
        return Moments(mean, mean * self.b / total * (total + self.n) / (total + 1))


class Poisson(Discrete):
    """A count. Give its mean as ``rate=`` or ``log_rate=``."""

    rate: Numbers = parameter(NON_NEGATIVE, default=None, kw_only=True)
    log_rate: Numbers = parameter(LOG_WEIGHT, default=None, kw_only=True)

    def _log_pmf(self, count: Array) -> Array:
        if self.log_rate is None:
            return log_power(count, self.rate) - self.rate - log_gamma(count + 1)
        return times_log(count, self.log_rate) - safe_exp(self.log_rate) - log_gamma(count + 1)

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

    def _log_pmf(self, count: Array) -> Array:
        # Arranged so that each part tends to its Poisson limit as the concentration grows.
        concentration = as_float(self.concentration)
        kernel = log_power(count, self.rate)
        kernel -= (count + concentration) * jnp.log1p(self.rate / concentration)
        return kernel + log_rising_ratio(concentration, count) - log_gamma(count + 1)

    def _sample(self, key: Array, shape: Shape) -> Array:
        rate_key, count_key = jax.random.split(key)
        spread = jax.random.gamma(rate_key, self.concentration, shape) / self.concentration
        return _count_arrivals(count_key, self.rate * spread, shape)

    def _moments(self) -> Moments:
        return Moments(self.rate, self.rate + self.rate**2 / self.concentration)
