"""Each kind of outcome: its likelihood, its link, its clinical scale, and how to simulate it.

``theta`` is an arm's parameter on the link scale, and ``eta`` its value for each row of data.
``crude`` runs in NumPy, or with ``xp=jax.numpy`` when a model is traced.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

import pullback as pb
from pullback.borrowing import arms
from pullback.borrowing.arms import Rows


class Crude(NamedTuple):
    """An arm's own estimate of theta, ignoring covariates, and 1 over its variance.

    Where the estimate would be infinite, it counts half an event.
    """

    estimate: Any
    information: Any


class Endpoint(ABC):
    scale: ClassVar[str]  # Of theta.
    outcome: ClassVar[str]  # The clinical scale.
    contrasts: ClassVar[tuple[str, ...]]
    stable_scale: ClassVar[str]
    response: ClassVar[str] = "events"

    @abstractmethod
    def observation(self, eta: Array, rows: Rows) -> pb.Distribution | Array:
        """The distribution of the response, or each row's log likelihood."""

    @abstractmethod
    def score_and_information(self, eta: Array, rows: Rows) -> tuple[Array, Array]:
        """The slope and the negative curvature of each row's log likelihood."""

    @abstractmethod
    def crude(self, rows: Rows, xp: Any = np) -> Crude: ...

    @abstractmethod
    def clinical(self, theta: Any) -> Any:
        """The inverse of the link."""

    @abstractmethod
    def stabilised(self, theta: np.ndarray) -> np.ndarray:
        """On this scale a variance depends on the size of an arm, and not on its outcome."""

    @abstractmethod
    def quantities(self, thetas: dict[str, Array], offsets: Array) -> dict[str, Array]:
        """Outcomes and contrasts, averaged over patients whose covariates add ``offsets``."""

    @abstractmethod
    def simulate(self, eta: np.ndarray, rows: Rows, trials: int, rng: np.random.Generator) -> Rows:
        """New outcomes for the same patients, with a leading axis over trials."""

    @abstractmethod
    def expected(self, theta: np.ndarray, rows: Rows) -> Rows:
        """The outcomes of a summary arm whose estimate is as near to each theta as can be."""

    @abstractmethod
    def unit_sd(self, rows: Rows) -> float:
        """The rough sd of theta that one patient or event gives, which sizes default priors."""


class Normal(Endpoint):
    scale, outcome, contrasts = "mean", "mean", ("difference",)
    response = stable_scale = "mean"

    def observation(self, eta: Array, rows: Rows) -> pb.Distribution | Array:
        return pb.Normal(eta, rows["sd"] / jnp.sqrt(rows["n"]))

    def score_and_information(self, eta: Array, rows: Rows) -> tuple[Array, Array]:
        information = rows["n"] / rows["sd"] ** 2
        return information * (rows["mean"] - eta), information

    def crude(self, rows: Rows, xp: Any = np) -> Crude:
        weights = rows["n"] / rows["sd"] ** 2
        return Crude(xp.sum(weights * rows["mean"]) / xp.sum(weights), xp.sum(weights))

    def clinical(self, theta: Any) -> Any:
        return theta

    def stabilised(self, theta: np.ndarray) -> np.ndarray:
        return theta

    def quantities(self, thetas: dict[str, Array], offsets: Array) -> dict[str, Array]:
        return {"difference": thetas["t"] - thetas["c"]} if "t" in thetas else {}

    def simulate(self, eta: np.ndarray, rows: Rows, trials: int, rng: np.random.Generator) -> Rows:
        return {"mean": rng.normal(eta, rows["sd"] / np.sqrt(rows["n"]), (trials, *eta.shape))}

    def expected(self, theta: np.ndarray, rows: Rows) -> Rows:
        return {"mean": theta}

    def unit_sd(self, rows: Rows) -> float:
        return float(np.average(rows["sd"], weights=rows["n"]))


class Binomial(Endpoint):
    scale, outcome, stable_scale = "log odds", "risk", "arcsin(sqrt(risk))"
    contrasts = ("difference", "risk_ratio", "odds_ratio")

    def observation(self, eta: Array, rows: Rows) -> pb.Distribution | Array:
        return pb.Binomial(rows["n"], logits=eta)

    def score_and_information(self, eta: Array, rows: Rows) -> tuple[Array, Array]:
        expected = rows["n"] * jax.nn.sigmoid(eta)
        return rows["events"] - expected, expected * jax.nn.sigmoid(-eta)

    def crude(self, rows: Rows, xp: Any = np) -> Crude:
        n = xp.sum(rows["n"])
        events = xp.clip(xp.sum(rows["events"]), 0.5, n - 0.5)
        return Crude(xp.log(events / (n - events)), events * (n - events) / n)

    def clinical(self, theta: Any) -> Any:
        return special.expit(theta)

    def stabilised(self, theta: np.ndarray) -> np.ndarray:
        return np.arctan(np.exp(theta / 2))

    def quantities(self, thetas: dict[str, Array], offsets: Array) -> dict[str, Array]:
        log_p, log_q = (
            {arm: _log_mean(jax.nn.log_sigmoid(sign * (x + offsets))) for arm, x in thetas.items()}
            for sign in (1, -1)
        )
        found = {f"p_{arm}": jnp.exp(x) for arm, x in log_p.items()}
        if "t" in thetas:
            found["difference"] = found["p_t"] - found["p_c"]
            found["risk_ratio"] = jnp.exp(log_p["t"] - log_p["c"])
            found["odds_ratio"] = jnp.exp(log_p["t"] - log_q["t"] - log_p["c"] + log_q["c"])
            if offsets.ndim:
                found["conditional_odds_ratio"] = jnp.exp(thetas["t"] - thetas["c"])
        return found

    def simulate(self, eta: np.ndarray, rows: Rows, trials: int, rng: np.random.Generator) -> Rows:
        n = np.asarray(rows["n"], int)
        return {"events": rng.binomial(n, self.clinical(eta), (trials, *eta.shape)) * 1.0}

    def expected(self, theta: np.ndarray, rows: Rows) -> Rows:
        return {"events": np.round(rows["n"] * self.clinical(theta))}

    def unit_sd(self, rows: Rows) -> float:
        return 2.0


class Poisson(Endpoint):
    scale, outcome, stable_scale = "log rate", "rate", "sqrt(rate)"
    contrasts: ClassVar[tuple[str, ...]] = ("rate_ratio", "difference")

    def observation(self, eta: Array, rows: Rows) -> pb.Distribution | Array:
        return pb.Poisson(log_rate=eta + jnp.log(rows["exposure"]))

    def score_and_information(self, eta: Array, rows: Rows) -> tuple[Array, Array]:
        expected = rows["exposure"] * jnp.exp(eta)
        return rows["events"] - expected, expected

    def crude(self, rows: Rows, xp: Any = np) -> Crude:
        events = xp.maximum(xp.sum(rows["events"]), 0.5)
        return Crude(xp.log(events / xp.sum(rows["exposure"])), events)

    def clinical(self, theta: Any) -> Any:
        return np.exp(theta)

    def stabilised(self, theta: np.ndarray) -> np.ndarray:
        return np.exp(theta / 2)

    def quantities(self, thetas: dict[str, Array], offsets: Array) -> dict[str, Array]:
        found = {f"rate_{arm}": jnp.exp(x + _log_mean(offsets)) for arm, x in thetas.items()}
        if "t" in thetas:
            found["rate_ratio"] = jnp.exp(thetas["t"] - thetas["c"])
            found["difference"] = found["rate_t"] - found["rate_c"]
        return found

    def simulate(self, eta: np.ndarray, rows: Rows, trials: int, rng: np.random.Generator) -> Rows:
        return {"events": rng.poisson(rows["exposure"] * np.exp(eta), (trials, *eta.shape)) * 1.0}

    def expected(self, theta: np.ndarray, rows: Rows) -> Rows:
        return {"events": np.round(rows["exposure"] * np.exp(theta))}

    def unit_sd(self, rows: Rows) -> float:
        return 1.0


class Survival(Poisson):
    """A rate for each interval of time, on the last axis."""

    scale, outcome, contrasts = "log hazard", "hazard", ("hazard_ratio",)
    stable_scale = "sqrt(hazard)"

    def observation(self, eta: Array, rows: Rows) -> pb.Distribution | Array:
        terms = rows["events"] * eta - rows["exposure"] * jnp.exp(eta)
        return terms.sum(axis=-1) if terms.ndim > 1 else terms

    def crude(self, rows: Rows, xp: Any = np) -> Crude:
        events, exposure = (xp.atleast_2d(rows[k]).sum(axis=0) for k in ("events", "exposure"))
        events, followed = xp.maximum(events, 0.5), exposure > 0
        # An interval that nobody reached takes the arm's overall rate, and has no weight.
        rates = events / xp.where(followed, exposure, 1)
        estimate = xp.where(followed, xp.log(rates), super().crude(rows, xp).estimate)
        return Crude(estimate, events * followed)

    def quantities(self, thetas: dict[str, Array], offsets: Array) -> dict[str, Array]:
        found = {f"hazard_{arm}": jnp.exp(x) for arm, x in thetas.items()}
        if "t" in thetas:
            found["hazard_ratio"] = jnp.exp(thetas["t"][0] - thetas["c"][0])
        return found

    def simulate(self, eta: np.ndarray, rows: Rows, trials: int, rng: np.random.Generator) -> Rows:
        """``rows`` also holds the intervals' ``starts``, and the ``follow_up`` to draw from."""
        starts, shape = rows["starts"], (trials, int(np.sum(rows["n"])))
        widths, time = np.diff(starts, append=np.inf), np.full(shape, np.inf)
        for interval in range(len(starts)):
            wait = rng.standard_exponential(shape) * np.exp(-eta[..., interval])
            ends_here = np.isinf(time) & (wait < widths[interval])
            time[ends_here] = starts[interval] + wait[ends_here]
        censoring = rng.choice(rows["follow_up"], shape)
        table = arms.split_by_interval(np.minimum(time, censoring), time <= censoring, starts)
        return table if eta.ndim > 1 else {name: x.sum(axis=1) for name, x in table.items()}


ENDPOINTS: dict[type[arms.Arm], Endpoint] = {
    arms.NormalArm: Normal(),
    arms.BinomialArm: Binomial(),
    arms.PoissonArm: Poisson(),
    arms.SurvivalArm: Survival(),
}


def _log_mean(logs: Array) -> Array:
    return jax.nn.logsumexp(logs) - math.log(logs.size) if logs.ndim else logs
