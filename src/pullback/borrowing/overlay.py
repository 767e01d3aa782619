"""A mixture prior on tau, in coordinates where its components overlap.

A spike and a slab can be separated by a gap that no sampler crosses. So each component gets its
own map from shared coordinates ``z`` to ``(tau, theta_h, theta_c)``, chosen to make its posterior
roughly a standard normal, and the density of ``z`` is the weighted sum of theirs. Given ``z``, one
more coordinate picks a component with its exact probability. The maps affect speed, and never the
posterior.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

import pullback as pb
from pullback.borrowing.nodes import nodes_for
from pullback.borrowing.plan import Plan, Values, rows_of

_STANDARD = pb.Normal(0.0, 1.0)


def tau_coordinates(plan: Plan, information: np.ndarray) -> dict[str, np.ndarray]:
    """The mean and sd of each part's unconstrained tau, were the arms to agree.

    ``information`` is 1 over the variance of the observed drift.
    """
    moments = np.tile([0.0, 1.0], (len(plan.parts), 1))
    for row, part in zip(moments, plan.parts, strict=True):
        if not isinstance(part, float):
            nodes = nodes_for(part)
            tilt = -0.5 * np.log1p(np.outer(1 / nodes.tau, information)).sum(axis=1)
            weights = special.softmax(nodes.log_weights + tilt)
            row[0] = weights @ nodes.u
            row[1] = np.sqrt(weights @ (nodes.u - row[0]) ** 2)
    return {"tau_coordinates": moments}


@dataclass(frozen=True)
class Overlay:
    plan: Plan

    def params(self) -> dict[str, Any]:
        shape, written = self.plan.shape, self.plan.params()
        shared = {"z_h": pb.real(shape), "z_c": pb.real(shape), "z_tau": pb.real()}
        rest = {k: x for k, x in written.items() if k not in ("theta_h", "theta_c", "tau")}
        return shared | {"z_component": _STANDARD} | rest

    def log_density(self, data: Values, **values: Any) -> dict[str, Array]:
        return {"components": jax.nn.logsumexp(self._components(values, data)[0])}

    def derived(self, data: Values, **values: Any) -> dict[str, Array]:
        log_densities, components = self._components(values, data)
        shares = jax.nn.softmax(log_densities)
        index = jnp.sum(jnp.cumsum(shares)[:-1] < jax.scipy.special.ndtr(values["z_component"]))
        chosen = {name: components[name][index] for name in ("theta_h", "theta_c", "tau")}
        found = chosen | {"spike_probability": shares[0]}
        return found | self.plan.derived(data, **values, **chosen)

    def _components(self, values: Values, data: Values) -> tuple[Array, dict[str, Array]]:
        """Each component's weighted density at ``z``, and its parameters there."""
        plan, prior = self.plan, self.plan.theta_h_prior(values)
        curvature_c, slope_c = self._quadratic("c", values, data)
        curvature_h = getattr(prior, "scale", np.inf) ** -2.0
        slope_h = curvature_h * getattr(prior, "loc", 0.0)
        if not plan.is_hierarchical:
            curvature, slope = self._quadratic("h", values, data)
            curvature_h, slope_h = curvature_h + curvature, slope_h + slope

        def given(tau: Array) -> tuple[Array, dict[str, Array]]:
            precision_c = tau + curvature_c
            precision_h = curvature_h + curvature_c * tau / precision_c
            theta_h = (slope_h + slope_c * tau / precision_c) / precision_h
            theta_h += values["z_h"] * precision_h**-0.5
            drift = (slope_c - curvature_c * theta_h) / precision_c
            drift += values["z_c"] * precision_c**-0.5
            own = {"theta_h": theta_h, "theta_c": theta_h + drift, "tau": tau}
            log_prior = prior.log_prob(theta_h) + pb.Normal(0.0, tau**-0.5).log_prob(drift)
            log_det = -0.5 * (jnp.log(precision_h) + jnp.log(precision_c))
            return jnp.sum(log_prior + log_det) + plan.log_likelihood(data, **values, **own), own

        taus, log_priors = self._taus(values["z_tau"], data)
        log_densities, components = jax.vmap(given)(taus)
        return jnp.log(data["weights"]) + log_priors + log_densities, components

    def _taus(self, z: Array, data: Values) -> tuple[Array, Array]:
        """Each part's tau, and the density of ``z`` under its prior."""
        found = []
        for part, (mean, sd) in zip(self.plan.parts, data["tau_coordinates"], strict=True):
            if isinstance(part, float):
                found.append((part, _STANDARD.log_prob(z)))
            else:
                tau, log_prob, log_det = part.pull_back(mean + sd * z)
                found.append((tau, log_prob + log_det + jnp.log(sd)))  # type: ignore[arg-type]
        taus, log_priors = zip(*found, strict=True)
        return jnp.array(taus), jnp.array(log_priors)

    def _quadratic(self, arm: str, values: Values, data: Values) -> tuple[Array, Array]:
        """``k`` and ``h`` for which the log likelihood is about ``h theta - k theta^2 / 2``."""
        plan = self.plan
        crude = plan.endpoint.crude(rows_of(data, arm), jnp).estimate
        offsets = plan.predictor(arm, {**values, "theta_h": 0.0, "theta_c": 0.0}, data)
        start = crude - jnp.mean(offsets)
        at_start = {**values, "theta_h": start, "theta_c": start}
        # Under proportional hazards, the treatment arm informs the control's hazards too.
        informants = plan.arms.removeprefix("h") if arm == "c" and plan.shape else arm
        score = curvature = jnp.zeros(plan.shape)
        for each in informants:
            eta = plan.predictor(each, at_start, data)
            terms = plan.endpoint.score_and_information(eta, rows_of(data, each))
            score += jnp.reshape(terms[0], (-1, *plan.shape)).sum(axis=0)
            curvature += jnp.reshape(terms[1], (-1, *plan.shape)).sum(axis=0)
        return curvature, score + curvature * start
