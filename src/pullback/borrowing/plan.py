"""The statistical model, apart from its data.

Data entries and parameters end in ``_h``, ``_c`` or ``_t`` for the historical, control and
treatment arms.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import pullback as pb
from pullback.borrowing.arms import Rows
from pullback.borrowing.endpoints import Endpoint, Normal
from pullback.borrowing.priors import Link, Part

type Values = Mapping[str, Any]


def rows_of(data: Values, arm: str) -> Rows:
    return {name[:-2]: x for name, x in data.items() if name.endswith(f"_{arm}")}


def entries_of(rows: Rows, arm: str) -> dict[str, Any]:
    return {f"{name}_{arm}": x for name, x in rows.items()}


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Plan:
    endpoint: Endpoint
    shape: tuple[int, ...]  # Of each theta: empty, or one value for each interval of time.
    studies: int
    prior: pb.Univariate
    treatment_prior: pb.Univariate | None  # For survival, of the log hazard ratio.
    coefficient_priors: dict[str, pb.Distribution]
    between_study_sd: Part
    link: Link
    parts: tuple[Part, ...]  # Of the prior on tau.
    sums_out: bool

    @property
    def arms(self) -> str:
        return "h" * (self.link != "none") + "c" + "t" * (self.treatment_prior is not None)

    @property
    def is_hierarchical(self) -> bool:
        return self.link != "none" and self.between_study_sd != 0.0

    @property
    def is_summary(self) -> bool:
        """Whether each arm's data are single numbers."""
        return not self.shape and not self.coefficient_priors

    def params(self) -> dict[str, Any]:
        """Every parameter, declared as the model is written."""
        return self._control_params() | self._study_params() | self._other_params()

    def theta_h_prior(self, values: Values) -> pb.Univariate:
        if not self.is_hierarchical:
            return self.prior
        return pb.Normal(values["mu"], values.get("between_study_sd", self.between_study_sd))

    def thetas(self, values: Values) -> dict[str, Any]:
        """By arm, also where one follows from another."""
        found = {arm: values[f"theta_{arm}"] for arm in "hct" if f"theta_{arm}" in values}
        if "c" not in found:
            found["c"] = found["h"]
        if "log_hazard_ratio" in values:
            found["t"] = found["c"] + values["log_hazard_ratio"]
        return {arm: found[arm] for arm in "hct" if arm in found}

    def predictor(self, arm: str, values: Values, data: Values) -> Array:
        """Each row's value on the link scale."""
        if arm == "h" and self.is_hierarchical:
            eta = values["theta_study"][data["study_h"]]
        else:
            eta = self.thetas(values)[arm]
        if self.coefficient_priors:
            eta = eta + self._offsets(arm, values, data).reshape(-1, *[1] * len(self.shape))
        return eta if arm == "h" else eta - data.get("shift", 0.0)

    def observed(self, data: Values, **values: Any) -> dict[str, Any]:
        return {
            f"{self.endpoint.response}_{arm}": self.endpoint.observation(
                self.predictor(arm, values, data), rows_of(data, arm)
            )
            for arm in self.arms
        }

    def log_likelihood(self, data: Values, **values: Any) -> Array:
        terms = (
            each.log_prob(data[name]) if isinstance(each, pb.Distribution) else each
            for name, each in self.observed(data, **values).items()
        )
        return jnp.asarray(sum(map(jnp.sum, terms)))

    def derived(self, data: Values, **values: Any) -> dict[str, Array]:
        thetas = self.thetas(values)
        found = {f"theta_{arm}": x for arm, x in thetas.items() if f"theta_{arm}" not in values}
        if self.link == "fixed":
            found["tau"] = data["tau"]
        if self.link not in ("none", "pooled"):
            found["drift"] = thetas["c"] - thetas["h"]
        offsets = jnp.zeros(())
        if self.coefficient_priors:
            current = self.arms.removeprefix("h")
            offsets = jnp.concatenate([self._offsets(arm, values, data) for arm in current])
        return found | self.endpoint.quantities(thetas, offsets)

    def fingerprint(self) -> tuple[Any, ...]:
        """Equal for plans that are equal in value."""
        leaves, structure = jax.tree.flatten(vars(self))
        is_array = [isinstance(leaf, np.ndarray | jax.Array) for leaf in leaves]
        values = [x.tobytes() if array else x for x, array in zip(leaves, is_array, strict=True)]
        return structure, tuple(self.coefficient_priors), *values

    def _offsets(self, arm: str, values: Values, data: Values) -> Array:
        return data[f"x_{arm}"] @ jnp.stack([values[name] for name in self.coefficient_priors])

    def _control_params(self) -> dict[str, Any]:
        prior, shape = self.prior.expand(self.shape), self.shape
        if self.link == "none":
            # Flat is the limit as tau goes to 0, but it is improper for a count of zero.
            return {"theta_c": pb.real() if isinstance(self.endpoint, Normal) else prior}
        params: dict[str, Any] = {
            "theta_h": self._exchangeable(shape) if self.is_hierarchical else prior
        }
        if self.link == "fixed":
            params["theta_c"] = lambda theta_h, data: pb.Normal(theta_h, data["tau"] ** -0.5)
        elif self.link != "pooled":
            params["theta_c"] = lambda theta_h, tau: pb.Normal(theta_h, tau**-0.5)
            params["tau"] = self.parts[0] if self.link == "prior" else self._mixture
        return params

    def _mixture(self, data: Values) -> pb.Mixture:
        return pb.Mixture(data["weights"], self.parts)  # type: ignore[arg-type]

    def _exchangeable(self, shape: tuple[int, ...]) -> Any:
        if isinstance(self.between_study_sd, float):
            return lambda mu: pb.Normal(mu, self.between_study_sd).expand(shape)
        return lambda mu, between_study_sd: pb.Normal(mu, between_study_sd).expand(shape)

    def _study_params(self) -> dict[str, Any]:
        if not self.is_hierarchical:
            return {}
        params: dict[str, Any] = {"mu": self.prior.expand(self.shape)}
        if not isinstance(self.between_study_sd, float):
            params["between_study_sd"] = self.between_study_sd
        return params | {"theta_study": self._exchangeable((self.studies, *self.shape))}

    def _other_params(self) -> dict[str, Any]:
        if self.treatment_prior is None:
            return self.coefficient_priors
        name = "log_hazard_ratio" if self.shape else "theta_t"
        return {name: self.treatment_prior} | self.coefficient_priors
