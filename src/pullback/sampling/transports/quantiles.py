"""The sampler's coordinates for a mixture prior: a score of its CDF.

With ``G(v) = F(u)`` the prior of ``v`` is one fixed bell, whose CDF is ``G``. Each component then
has room in proportion to its weight, however narrow it is or far from the others.

That alone would squeeze a gap between components into less than one float of ``v``, and the data
may put the posterior there. So a slight ramp across the components keeps the gaps open:

    logit G(v) = logit F(u) + rise * tanh((u - centre) / span)

``F`` has the prior's own components. One with lighter tails would hide a spike's tails in the same
way. Where they share a support, each is moved, narrowed and weighted as a normal would be by the
likelihood ``exp(h u - k u^2 / 2)`` that warm-up learns. So the posterior of ``v`` is the bell, and
room goes by a component's share of that. Any ``k >= 0`` and ``h`` leave the target unchanged.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pullback.base.arrays import as_floats
from pullback.bijectors.elementwise import Interval
from pullback.distributions import Distribution, Transformed, Truncated
from pullback.distributions.locations import component_modes
from pullback.distributions.mixture import UnivariateMixture
from pullback.distributions.univariate import Univariate
from pullback.special import Tails
from pullback.special.derivatives import restrict
from pullback.special.logspace import log_add_exp, log_sigmoid

# logit G(v) = v sqrt(_CENTRE + _TAIL v^2), which is a standard normal's to 2%.
_CENTRE, _TAIL = 8 / math.pi, 1 / 4
_MAX_STEPS = 250


def has_quantiles(prior: object) -> bool:
    """Whether it is a mixture of scalars with CDFs, which may be truncated and then transformed."""
    prior = _untransformed(prior)
    mixture = prior.base if isinstance(prior, Truncated) else prior
    if not isinstance(mixture, UnivariateMixture):
        return False
    return isinstance(prior.bijector, Interval) and _has_cdf(mixture)


def _untransformed(prior: Any) -> Any:
    """A transformed prior has the ``u`` of its base."""
    return _untransformed(prior._expanded_base()) if isinstance(prior, Transformed) else prior


def _has_cdf(part: object) -> bool:
    inner = jax.tree.leaves(part, lambda node: node is not part and isinstance(node, Univariate))
    if not isinstance(part, Univariate):
        return True
    return type(part)._tails is not Univariate._tails and all(map(_has_cdf, inner))


class Quantiles:
    """Elementwise. Where the curvature is infinite the parameter is centred, and ``v = u``."""

    def __init__(self, prior: Distribution, curvature: Array, slope: Array) -> None:
        self.is_centred, self.is_valid = jnp.isinf(curvature), jnp.all(prior._is_valid())
        base = _untransformed(prior)
        base, modes, widths = as_floats(base, *component_modes(base))
        self.own, self.modes = _Prior(base), modes
        if isinstance(base, UnivariateMixture) and base._shared_bijector() is not None:
            tilt = (jnp.where(self.is_centred, 0, x) for x in (curvature, slope))
            tilted = _Tilted.of(base, modes, widths, *tilt)
            self.curve = _Curve(tilted, tilted.moved, widths * tilted.shrinks)
        else:
            self.curve = _Curve(self.own, modes, widths)

    def locate(self, v: Array) -> tuple[Array, Array, Array]:
        """``u``, the log prior of ``v``, and the log-det of ``u`` in ``v``."""
        curve, score = self.curve, jnp.where(self.is_centred, 0, v)
        height, log_speed = _log_odds_of_score(score)
        u = jnp.where(self.is_centred, v, _root(curve, height))
        # The guide's log odds are read from v, which u has lost inside a narrow component.
        log_spread = _log_logistic(height - curve.ramp(u))
        log_density = curve.guide.log_density(u)
        log_ramp = curve.log_ramp_slope(u)
        log_det = log_speed - log_add_exp(log_density - log_spread, log_ramp)
        log_prior = log_speed + log_spread + log_sigmoid(log_density - log_spread - log_ramp)
        own = self.own.log_density(u)
        log_prior = jnp.where(self.is_centred, own, log_prior + (own - log_density))
        return (
            u,
            jnp.sum(log_prior) + jnp.where(self.is_valid, 0, jnp.nan),
            jnp.sum(jnp.where(self.is_centred, 0, log_det)),
        )

    def standardised(self, u: Array) -> Array:
        return jnp.where(self.is_centred, u, _score_of_log_odds(self.curve.height(u)))

    def rooms(self) -> tuple[Array, Array]:
        """The centre and half-width in ``v`` of each component, on the first axis.

        Each is listed twice: where it was declared, and where the tilt has moved it.
        """
        modes = jnp.concatenate([self.modes, self.curve.modes])
        widths = jnp.concatenate(2 * [self.curve.widths])
        widths = jnp.maximum(widths, jnp.abs(jnp.spacing(modes)))  # A spike may lie in one float.
        low, high = jax.vmap(jax.vmap(self.standardised))(
            jnp.stack([modes - widths, modes + widths])
        )
        is_found = (low < high) & jnp.isfinite(high - low)
        return jnp.where(is_found, (high + low) / 2, 0), jnp.where(is_found, (high - low) / 2, 1)


def _log_odds_of_score(v: Array) -> tuple[Array, Array]:
    """``logit G(v)``, and the log of its slope."""
    ratio = jnp.sqrt(_CENTRE + _TAIL * v * v)
    return v * ratio, jnp.log(ratio + _TAIL * v * v / ratio)


def _score_of_log_odds(log_odds: Array) -> Array:
    root = jnp.hypot(_CENTRE, 2 * _TAIL**0.5 * log_odds)
    return log_odds * jax.lax.rsqrt((_CENTRE + root) / 2)


class _Prior(NamedTuple):
    """As a distribution of ``u``."""

    prior: Univariate

    def tails(self, u: Array) -> Tails:
        lower, upper = self.prior.bounds
        tails = self.prior._tails(self.prior._interval.locate(u)[0])
        # Under an upper bound alone, x falls as u rises.
        return tails.swapped((lower == -math.inf) & (upper < math.inf))

    def log_density(self, u: Array) -> Array:
        point, log_det = self.prior._interval.locate(u)
        return self.prior._log_density(point) + log_det


class _Tilted(NamedTuple):
    """A mixture whose components are shifted, scaled and reweighted in ``u``."""

    prior: UnivariateMixture
    modes: Array
    moved: Array
    shrinks: Array
    log_gains: Array

    @classmethod
    def of(
        cls, prior: UnivariateMixture, modes: Array, widths: Array, curvature: Array, slope: Array
    ) -> _Tilted:
        shrinks, pull = jax.lax.rsqrt(1 + curvature * widths**2), slope - curvature * modes
        moves = pull * (widths * shrinks) ** 2
        # The log likelihood at each mode, less that at the first, which may be huge.
        levels = (modes - modes[0]) * (pull + pull[0]) / 2
        log_gains = levels + pull * moves / 2 + jnp.log(shrinks)
        return cls(prior, modes, modes + moves, shrinks, log_gains - prior._mix(log_gains))

    def tails(self, u: Array) -> Tails:
        each = zip(*(part.tails(at) for part, at in self._parts(u)), strict=True)
        return Tails(*(self.prior._mix(jnp.stack(logs) + self.log_gains) for logs in each))

    def log_density(self, u: Array) -> Array:
        logs = jnp.stack([part.log_density(at) for part, at in self._parts(u)])
        return self.prior._mix(logs + self.log_gains - jnp.log(self.shrinks))

    def _parts(self, u: Array) -> Iterator[tuple[_Prior, Array]]:
        points = self.modes + (u - self.moved) / self.shrinks
        return zip(map(_Prior, self.prior.components), points, strict=True)


class _Curve(NamedTuple):
    """``logit G(v)`` as a function of ``u``. Components are on the first axis."""

    guide: _Prior | _Tilted  # Whose CDF is F.
    modes: Array
    widths: Array

    @property
    def centre(self) -> Array:
        return self.modes.mean(axis=0)

    @property
    def span(self) -> Array:
        return jnp.sqrt(jnp.mean((self.modes - self.centre) ** 2 + self.widths**2, axis=0))

    @property
    def rise(self) -> float:
        """A gap keeps half of the digits, and so few steps land in it that its walls do no harm."""
        return float(jnp.finfo(self.modes.dtype).eps) ** 0.5

    def ramp(self, u: Array) -> Array:
        return self.rise * jnp.tanh((u - self.centre) / self.span)

    def log_ramp_slope(self, u: Array) -> Array:
        return jnp.log(4 * self.rise / self.span) + _log_logistic(2 * (u - self.centre) / self.span)

    def height(self, u: Array) -> Array:
        return self.guide.tails(u).log_odds + self.ramp(u)

    def slope(self, u: Array, log_spread: Array) -> Array:
        """``log_spread`` is the log of ``F (1 - F)``."""
        ramp_slope = self.rise / self.span * (1 - (self.ramp(u) / self.rise) ** 2)
        return jnp.exp(self.guide.log_density(u) - log_spread) + ramp_slope


def _log_logistic(x: Array) -> Array:
    """The log of the logistic density, which is ``p (1 - p)`` at log odds ``x``."""
    return 2 * log_sigmoid(x) - x


class _Search(NamedTuple):
    steps: Array
    u: Array
    low: Array
    high: Array
    last_miss: Array
    done: Array


@jax.custom_jvp
@jax.jit
def _root(curve: _Curve, height: Array) -> Array:
    """Where the curve has this height, by Newton's method in a bracket; NaN if that fails.

    When Newton stalls, the modes in the bracket are tried before it is bisected. So the steps do
    not grow in number as a spike narrows, as those of `special.roots.solve` would.
    """
    eps, size = float(jnp.finfo(height.dtype).eps), 1 + jnp.abs(height)

    def advance(state: _Search) -> _Search:
        u, tails = state.u, curve.guide.tails(state.u)
        miss = tails.log_odds + curve.ramp(u) - height
        low, high = jnp.where(miss < 0, u, state.low), jnp.where(miss > 0, u, state.high)
        slope = curve.slope(u, tails.log_cdf + tails.log_sf)
        newton = u - miss / slope
        # Newton's last step squares a miss this small. In a gap, small is beside the ramp's rise.
        tolerance = jnp.maximum(eps**0.6 * jnp.minimum(size, slope * curve.span), 4 * eps * size)
        reach = 2 * (curve.span + jnp.abs(u - curve.centre))
        is_safe = (low < newton) & (newton < high) & (jnp.abs(newton - u) < reach)
        is_open, is_close = jnp.isinf(high - low), jnp.abs(miss) <= tolerance
        is_gaining = is_safe & (is_open | is_close | (jnp.abs(miss) < state.last_miss / 2))

        fallback = jnp.where(is_open, u - jnp.sign(miss) * reach, low + (high - low) / 2)
        is_tight = (fallback == low) | (fallback == high)
        last = u
        for mode in curve.modes:
            fallback = jnp.where((low < mode) & (mode < high), mode, fallback)
            # A spike that is narrower than one float has all its density at its mode.
            last = jnp.where(is_tight & ((mode == low) | (mode == high)), mode, last)
        # The adjacent float tells a root that has rounded from one beyond the spike.
        fallback = jnp.where(newton == u, jnp.nextafter(u, -miss * jnp.inf), fallback)
        following = jnp.where(is_gaining, newton, jnp.where(is_close | is_tight, last, fallback))
        following = jnp.where(state.done, u, jnp.where(jnp.isnan(miss), jnp.nan, following))
        done = state.done | is_close | is_tight | ~jnp.isfinite(following)
        last_miss = jnp.where(is_gaining, jnp.abs(miss), jnp.inf)
        return _Search(state.steps + 1, following, low, high, last_miss, done)

    far = jnp.full_like(height, jnp.inf)
    found = jax.lax.while_loop(
        lambda state: ~state.done.all() & (state.steps < _MAX_STEPS),
        advance,
        _Search(
            jnp.zeros((), jnp.int32), curve.modes[0], -far, far, far, jnp.zeros_like(far, bool)
        ),
    )
    return jnp.where(found.done, found.u, jnp.nan)


def _root_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """By the implicit function theorem. A fixed prior needs no CDF for it."""
    curve, height = primals
    u = _root(curve, height)
    _, change = jax.jvp(*restrict(lambda own, at: at - own.height(u), primals, tangents))
    return u, change / curve.slope(u, _log_logistic(height - curve.ramp(u)))


_root.defjvp(_root_jvp, symbolic_zeros=True)
