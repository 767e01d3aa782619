"""The normal model's full conditionals, and a Gibbs sampler on them."""

import dataclasses
import functools
import secrets
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

import pullback as pb
from pullback.base.precision import working_precision
from pullback.borrowing import inputs
from pullback.borrowing.models import plan_of
from pullback.borrowing.normal import Gaussian, NormalTrial, normal_trial
from pullback.borrowing.plan import Plan, Values
from pullback.borrowing.priors import Part


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Conditionals:
    """The distribution of each parameter given the others and the data. From `conditionals`."""

    trial: NormalTrial
    weights: Any
    fixed_tau: Any
    plan: Plan

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.plan.parts or (self.fixed_tau,)

    def theta_h(self, *, tau: Any, theta_c: Any = None) -> pb.Normal:
        """With ``theta_c`` left out, it is integrated over."""
        known = self.trial.control if theta_c is None else Gaussian(theta_c, 0.0)
        linked = Gaussian(known.mean, known.variance + _variance(tau))
        return _normal(self.trial.history.times(linked))

    def theta_c(self, *, theta_h: Any, tau: Any) -> pb.Normal:
        return _normal(self.trial.control.times(Gaussian(theta_h, _variance(tau))))

    def theta_t(self) -> pb.Normal:
        if self.trial.treatment is None:
            raise ValueError("This model has no treatment arm, and so no theta_t.")
        return _normal(self.trial.treatment)

    def tau(self, *, theta_h: Any, theta_c: Any) -> pb.Distribution:
        """For a prior that is a Gamma, an Exponential, or a mixture of those."""
        if not all(isinstance(part, pb.Gamma | pb.Exponential) for part in self.parts):
            raise ValueError(
                "tau's conditional is a named distribution only for a Gamma prior or a mixture of "
                "them. It is the prior times sqrt(tau) exp(-tau (theta_c - theta_h)^2 / 2)."
            )
        half_square = (theta_c - theta_h) ** 2 / 2
        updated = [_updated(part, half_square) for part in self.parts]
        if len(updated) == 1:
            return updated[0]
        log_shares = jnp.stack([_log_evidence(part, half_square) for part in self.parts], axis=-1)
        return pb.Mixture(jax.nn.softmax(jnp.log(self.weights) + log_shares), updated)


def conditionals(model: pb.Model) -> Conditionals:
    """The full conditionals of a normal model from `commensurate`."""
    trial, plan = normal_trial(model), plan_of(model)
    if plan.link in ("none", "pooled"):
        raise ValueError(
            "This model has no link, so its posterior is normal. Use borrowing.quadrature."
        )
    return Conditionals(trial, model.data.get("weights", np.ones(1)), model.data.get("tau"), plan)


def gibbs(
    model: pb.Model,
    *,
    seed: int | None = None,
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 200,
    thin: int | None = None,
) -> pb.Fit:
    """Sample a normal model by alternating between the thetas and tau.

    The thetas are drawn as one block: one at a time, they would hardly move where tau is large.
    ``stats["lp"]`` is the log density of the thetas and the data given tau.

    Args:
        warmup: Draws to discard from each chain.
        thin: Sweeps for each draw: 10, or 100 for a mixture, which changes component rarely.
    """
    known = conditionals(model)
    seed = secrets.randbits(31) if seed is None else seed
    if not isinstance(seed, int | np.integer):
        raise TypeError(f"seed is {seed!r}, but must be an int.")
    if thin is None:
        thin = 100 if len(known.parts) > 1 else 10
    chains, draws, thin = (
        int(inputs.number(value, name, inputs.SIZE))
        for name, value in {"chains": chains, "draws": draws, "thin": thin}.items()
    )
    warmup = int(inputs.number(warmup, "warmup", inputs.COUNT))
    with working_precision():
        keys = jax.random.split(jax.random.key(seed), chains)
        values, derived, lp = _run(known, model.data, keys, thin, warmup + draws)
    parameters = tuple(name for name in known.plan.params() if name in values)
    everything = {name: values[name] for name in parameters} | derived
    fit = pb.Fit(
        draws={name: np.array(x)[:, warmup:] for name, x in everything.items()},
        stats={"lp": np.array(lp)[:, warmup:], "diverging": np.zeros((chains, draws), bool)},
        parameters=parameters,
        num_gradients=0,
        seed=int(seed),
        tuning=pb.Tuning("gibbs", warmup, 0.0, None, thin, "none", (), ()),
    )
    for problem in fit.problems:
        warnings.warn(str(problem), pb.SamplingWarning, stacklevel=2)
    return fit


@functools.partial(jax.jit, static_argnames="draws")
def _run(known: Conditionals, data: Values, keys: Array, thin: int, draws: int) -> Any:
    plan = known.plan

    def sweep(key: Array, state: dict[str, Array]) -> dict[str, Array]:
        thetas_key, tau_key = jax.random.split(key)
        noise, tau = jax.random.normal(thetas_key, (2,)), state["tau"]
        theta_h = _at(known.theta_h(tau=tau), noise[0])
        theta_c = _at(known.theta_c(theta_h=theta_h, tau=tau), noise[1])
        tau = _next_tau(tau_key, known, tau, (theta_c - theta_h) ** 2 / 2)
        return {"theta_h": theta_h, "theta_c": theta_c, "tau": tau}

    def draw(state: dict[str, Array], key: Array) -> tuple[dict[str, Array], Any]:
        state = jax.lax.fori_loop(0, thin, lambda i, x: sweep(jax.random.fold_in(key, i), x), state)
        values = dict(state)
        if known.trial.treatment is not None:
            noise = jax.random.normal(jax.random.fold_in(key, thin))
            values["theta_t"] = _at(known.theta_t(), noise)
        link = pb.Normal(state["theta_h"], state["tau"] ** -0.5).log_prob(state["theta_c"])
        lp = link + plan.prior.log_prob(state["theta_h"]) + plan.log_likelihood(data, **values)
        if plan.treatment_prior is not None:
            lp += plan.treatment_prior.log_prob(values["theta_t"])
        return state, (values, plan.derived(data, **values), lp)

    def chain(key: Array) -> Any:
        start_key, key = jax.random.split(key)
        tau: Any = known.parts[-1]
        if isinstance(tau, pb.Distribution):
            tau = tau.bijector.forward(jax.random.uniform(start_key, minval=-2, maxval=2))
        state = {"theta_h": jnp.zeros(()), "theta_c": jnp.zeros(()), "tau": jnp.zeros(()) + tau}
        return jax.lax.scan(draw, state, jax.random.split(key, draws))[1]

    return jax.vmap(chain)(keys)


def _next_tau(key: Array, known: Conditionals, tau: Array, half_square: Array) -> Array:
    """Draw a candidate from each part of the prior, and choose one by its share."""
    choice_key, window_key, *keys = jax.random.split(key, 2 + len(known.parts))
    priors = [part for part in known.parts if isinstance(part, pb.Distribution)]
    if all(isinstance(prior, pb.Gamma | pb.Exponential) for prior in priors):
        candidate = functools.partial(_conjugate_draw, half_square=half_square)
    else:
        # Uniform heights under sqrt(tau) and exp(-tau half_square) leave the prior in a window.
        below, above = jax.random.exponential(window_key, (2,))
        window = tau * jnp.exp(-2 * below), tau + above / half_square
        candidate = functools.partial(_windowed_draw, window=window)
    taus, log_shares = map(
        jnp.array, zip(*map(candidate, keys, known.parts, strict=True), strict=True)
    )
    if len(taus) == 1:
        return taus[0]
    return taus[jax.random.categorical(choice_key, jnp.log(known.weights) + log_shares)]


def _conjugate_draw(key: Array, part: Any, half_square: Array) -> tuple[Array, Array]:
    if not isinstance(part, pb.Distribution):
        return part, 0.5 * jnp.log(part) - part * half_square
    updated = _updated(part, half_square)
    tau = jax.random.gamma(key, updated.concentration) / updated.rate
    return tau, _log_evidence(part, half_square)


def _windowed_draw(key: Array, part: Any, window: tuple[Array, Array]) -> tuple[Array, Array]:
    if not isinstance(part, pb.Distribution):
        return part, jnp.where((window[0] < part) & (part < window[1]), 0, -jnp.inf)
    inside = part.truncate(*window)  # type: ignore[attr-defined]
    tau = inside.sample(key)
    log_mass = part.log_prob(tau) - inside.log_prob(tau)
    return tau, jnp.where(jnp.isnan(log_mass), -jnp.inf, log_mass)  # NaN: the window is empty.


def _updated(prior: Any, half_square: Any) -> pb.Gamma:
    return pb.Gamma(getattr(prior, "concentration", 1.0) + 0.5, rate=prior.rate + half_square)


def _log_evidence(prior: Any, half_square: Any) -> Array:
    """The log of the prior mean of ``sqrt(tau) exp(-tau half_square)``."""
    a, rate = getattr(prior, "concentration", 1.0), prior.rate
    kernel = -a * jnp.log1p(half_square / rate) - 0.5 * jnp.log(rate + half_square)
    return kernel + gammaln(a + 0.5) - gammaln(a)


def _variance(tau: Any) -> Any:
    if not isinstance(tau, jax.core.Tracer):
        inputs.numbers(np.ravel(tau), "tau", inputs.POSITIVE)
    return 1 / tau


def _normal(gaussian: Gaussian) -> pb.Normal:
    return pb.Normal(gaussian.mean, gaussian.variance**0.5)


def _at(normal: pb.Normal, noise: Array) -> Array:
    return normal.loc + normal.scale * noise
