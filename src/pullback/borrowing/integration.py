"""The normal model's posterior, exactly: a mixture of normals over a quadrature rule for tau."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import interpolate, optimize, special

import pullback as pb
from pullback.base.precision import working_precision
from pullback.borrowing import inputs
from pullback.borrowing.models import plan_of
from pullback.borrowing.nodes import Nodes, nodes_for
from pullback.borrowing.normal import Gaussian, normal_trial
from pullback.borrowing.plan import Values
from pullback.borrowing.table import Table

_TOLERANCE = 1e-7
_MOST_REFINEMENTS = 6
_NEGLIGIBLE = 1e-18
_BISECTIONS = 48


class NormalMixtures(NamedTuple):
    """One mixture for each data set. Arrays broadcast to (data set, node)."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return np.sum(self.weights * self.means, axis=1)

    @property
    def variance(self) -> np.ndarray:
        spread = (self.means - self.mean[:, None]) ** 2
        return np.sum(self.weights * (self.variances + spread), axis=1)

    def cdf(self, x: Any) -> np.ndarray:
        z = (np.reshape(x, (-1, 1)) - self.means) / np.sqrt(self.variances)
        return np.sum(self.weights * special.ndtr(z), axis=1)

    def quantile(self, p: float) -> np.ndarray:
        matters = self.weights.max(axis=0) > _NEGLIGIBLE
        kept = NormalMixtures(*(x[:, matters] for x in np.broadcast_arrays(*self)))
        own = kept.means + special.ndtri(p) * np.sqrt(kept.variances)
        low, high = own.min(axis=1), own.max(axis=1)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_below = kept.cdf(middle) < p
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return (low + high) / 2


class Integration(NamedTuple):
    rules: list[Nodes]  # One for each part of tau's prior; a point has one node.
    weights: np.ndarray  # (data set, node), over all the rules in turn.
    quantities: dict[str, NormalMixtures]
    log_evidence: np.ndarray
    error: float

    @property
    def spike_probability(self) -> np.ndarray:
        return self.weights[:, : len(self.rules[0].t)].sum(axis=1)


def integrate_over_tau(model: pb.Model, varying: Values) -> Integration:
    """For each data set. ``varying`` holds the entries of data that differ, with a leading axis."""
    plan = plan_of(model)
    columns = {name: np.reshape(x, (len(x), -1)) for name, x in varying.items()}
    history, control, treatment, log_evidence = normal_trial(model, columns)
    data = model.data | columns
    parts = plan.parts or (data.get("tau", math.inf if plan.link == "pooled" else 0.0),)
    for refinement in range(_MOST_REFINEMENTS + 1):
        rules = [_rule(part, refinement) for part in parts]
        with np.errstate(divide="ignore"):
            link_variance = 1 / np.concatenate([rule.tau for rule in rules], axis=-1)
            log_shares = np.log(np.atleast_2d(data.get("weights", 1.0))).T[..., None]
        predicted = Gaussian(history.mean, history.variance + link_variance)
        log_weights = np.hstack([x + r.log_weights for x, r in zip(log_shares, rules, strict=True)])
        if plan.link != "none":
            log_weights = log_weights + predicted.log_overlap(control)
        log_total = special.logsumexp(log_weights, axis=1, keepdims=True)
        weights = np.exp(log_weights - log_total)
        if (error := _error(rules, weights)) < _TOLERANCE:
            break
    else:
        raise ValueError(
            f"The integral over tau is still uncertain by {error:.1g}. Its prior has jumps, or a "
            "tail too heavy to reach: truncate it, or sample the model instead."
        )
    given = {"theta_c": control.times(predicted)}
    if plan.link != "none":
        given["theta_h"] = history.times(Gaussian(control.mean, control.variance + link_variance))
    if plan.link not in ("none", "pooled"):
        observed = Gaussian(control.mean - history.mean, control.variance + history.variance)
        given["drift"] = observed.times(Gaussian(0.0, link_variance))
    if treatment is not None:
        mean, variance = given["theta_c"]
        given["theta_t"] = treatment
        given["difference"] = Gaussian(treatment.mean - mean, treatment.variance + variance)
    count = max(map(len, columns.values()), default=1)
    weights = np.broadcast_to(weights, (count, weights.shape[1]))
    log_evidence = np.ravel(log_total + (np.nan if plan.link == "none" else log_evidence))
    quantities = {name: NormalMixtures(weights, *each) for name, each in given.items()}
    return Integration(rules, weights, quantities, log_evidence, error)


def _rule(part: Any, refinement: int) -> Nodes:
    if isinstance(part, pb.Univariate):
        return nodes_for(part, refinement)
    return Nodes(np.zeros(1), np.zeros(1), np.atleast_1d(part), np.zeros(1), 0.0, 0.0)


def _by_rule(rules: list[Nodes], values: np.ndarray) -> list[np.ndarray]:
    return np.split(values, np.cumsum([len(rule.t) for rule in rules])[:-1], axis=-1)


def _error(rules: list[Nodes], weights: np.ndarray) -> float:
    """How far the odd nodes differ from the even ones, plus the weight at the ends."""
    errors = [
        abs(own[:, ::2].sum(axis=1) - own[:, 1::2].sum(axis=1)) + own[:, 0] + own[:, -1]
        for own in _by_rule(rules, weights)
        if own.shape[1] > 1
    ]
    return float(np.max(sum(errors)))


@dataclass(frozen=True, eq=False)
class Quadrature:
    """A posterior with no Monte Carlo error.

    Attributes:
        mean: By name, including ``log_tau``. A moment of ``tau`` that does not exist is ``inf``.
        log_evidence: Of the arms' means. NaN with no borrowing, whose prior is flat.
        error: An upper estimate of the evidence's relative error.
    """

    mean: dict[str, float]
    sd: dict[str, float]
    log_evidence: float
    error: float
    _parts: tuple[Any, ...] = field(repr=False)
    _integration: Integration = field(repr=False)

    def cdf(self, name: str, x: float) -> float:
        """The posterior probability that a quantity is at most ``x``."""
        x = inputs.number(x, "x")
        if name != "tau" or not self._parts:
            return float(self._mixtures(name).cdf(x)[0])
        rules = self._integration.rules
        weights = _by_rule(rules, self._integration.weights[0])
        return sum(_mass_below(x, *each) for each in zip(self._parts, rules, weights, strict=True))

    def quantile(self, name: str, p: float) -> float:
        p = inputs.number(p, "p", inputs.PROBABILITY)
        if name != "tau" or not self._parts:
            return float(self._mixtures(name).quantile(p)[0])
        return math.exp(optimize.brentq(lambda u: self.cdf("tau", math.exp(u)) - p, -700, 700))

    def summary(self) -> Table:
        names = [name for name in self.mean if name not in ("log_tau", "spike_probability")]
        moments = {"mean": [self.mean[k] for k in names], "sd": [self.sd[k] for k in names]}
        quantiles = {
            f"{100 * p:g}%": [self.quantile(name, p) for name in names] for p in (0.025, 0.5, 0.975)
        }
        return Table({"name": names} | moments | quantiles)

    def _mixtures(self, name: str) -> NormalMixtures:
        if name not in self._integration.quantities:
            names = [*self._integration.quantities, *["tau"] * bool(self._parts)]
            raise ValueError(f"name is {name!r}, but must be one of {names}.")
        return self._integration.quantities[name]


def quadrature(model: pb.Model) -> Quadrature:
    """Integrate a normal model from `commensurate`: the thetas exactly, and tau numerically."""
    found, plan = integrate_over_tau(model, {}), plan_of(model)
    mean = {name: float(each.mean[0]) for name, each in found.quantities.items()}
    sd = {name: math.sqrt(each.variance[0]) for name, each in found.quantities.items()}
    if plan.parts:
        tau = np.concatenate([rule.tau for rule in found.rules])
        for name, x in {"tau": tau, "log_tau": np.log(tau)}.items():
            mean[name] = _expectation(found, x)
            has_mean = math.isfinite(mean[name])
            sd[name] = _expectation(found, (x - mean[name]) ** 2) ** 0.5 if has_mean else math.inf
    if plan.link == "mixture":
        mean["spike_probability"] = float(found.spike_probability[0])
    return Quadrature(mean, sd, float(found.log_evidence[0]), found.error, plan.parts, found)


def _expectation(found: Integration, values: np.ndarray) -> float:
    """Infinite if the terms have not died away by the ends of the rules."""
    terms = found.weights[0] * values
    ends = sum(abs(own[[0, -1]]).sum() for own in _by_rule(found.rules, terms) if len(own) > 1)
    return float(terms.sum()) if ends <= 100 * _TOLERANCE * abs(terms).sum() else math.inf


def _mass_below(x: float, part: Any, rule: Nodes, weights: np.ndarray) -> float:
    if not rule.tau.min() < x < rule.tau.max():
        return float(weights.sum() * (x >= rule.tau.max()))
    with working_precision():
        t = math.asinh((float(part.bijector.inverse(x)) - rule.mode) / rule.width)
    density = interpolate.CubicSpline(rule.t, weights / (rule.t[1] - rule.t[0]))
    ends = (rule.t[0], t) if rule.tau[0] < rule.tau[-1] else (t, rule.t[-1])
    return float(density.integrate(*ends))
