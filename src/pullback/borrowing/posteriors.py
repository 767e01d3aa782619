"""The same few summaries of many posteriors: by quadrature where that is exact, or by sampling."""

import collections
import functools
import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import jax
import numpy as np

import pullback as pb
from pullback.base.precision import working_precision
from pullback.borrowing import inputs
from pullback.borrowing.decisions import Success, additive, natural, require_answerable
from pullback.borrowing.integration import integrate_over_tau
from pullback.borrowing.models import plan_of
from pullback.borrowing.normal import obstacle
from pullback.borrowing.plan import Plan, Values, rows_of
from pullback.borrowing.table import ERROR, stacked

type Method = Literal["auto", "quadrature", "sample"]
_MOST_KEPT_FITS = 2000  # Whose draws are held at once, to be paired.


@dataclass(frozen=True)
class Posteriors:
    """A row for each data set. Every column has one of Monte Carlo errors, named as in a `Table`.

    ``control`` is on the clinical scale, and its ``variance`` on the stabilised one. ``contrast``,
    its limits, and the ``critical`` quantile that decides success are on the `additive` scale.
    """

    columns: dict[str, np.ndarray]
    problems: list[list[pb.Problem]]
    sources: tuple[np.ndarray, ...] = ()  # The fit, or each of the two, behind every row.

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    @property
    def flagged(self) -> np.ndarray:
        return np.array([bool(each) for each in self.problems])

    def with_error(self, name: str, label: str | None = None) -> dict[str, np.ndarray]:
        return {label or name: self[name], (label or name) + ERROR: self[name + ERROR]}

    def control_columns(self) -> dict[str, np.ndarray]:
        return self.with_error("control") | {k: self[k] for k in ("control_lower", "control_upper")}

    def contrast_columns(self, contrast: str) -> dict[str, np.ndarray]:
        mean, error = self["contrast"], self["contrast" + ERROR]
        spread = natural(contrast, mean + error) - natural(contrast, mean - error)
        limits = {k: natural(contrast, self[f"contrast_{k}"]) for k in ("lower", "upper")}
        return {contrast: natural(contrast, mean), contrast + ERROR: spread / 2} | limits

    def problem_kinds(self) -> list[str]:
        return [", ".join(sorted({p.kind for p in each})) or "none" for each in self.problems]


class Analyst:
    """Asks the same questions of a model, its references and its simulated trials."""

    def __init__(
        self,
        model: pb.Model,
        success: Success | None,
        level: float,
        method: Method,
        options: dict[str, Any],
    ) -> None:
        plan = plan_of(model)
        if success is not None:
            require_answerable(success, plan)
        if method not in (methods := get_args(Method.__value__)):
            raise ValueError(f"method is {method!r}, but must be one of {methods}.")
        if unknown := set(options) - {"seed", "chains", "draws", "warmup", "progress"}:
            raise TypeError(
                f"{sorted(unknown)} is not an option. Those for sampling are seed, chains, draws, "
                "warmup and progress."
            )
        self.level = inputs.number(level, "level", inputs.PROBABILITY)
        self.success, self.method = success, method
        self.contrast = plan.endpoint.contrasts[0] if "t" in plan.arms else None
        self.contrast = success.contrast if success else self.contrast
        self._options, self._weights = options, interval_weights(plan, model.data)
        # Each call gets its own stream, so that Monte Carlo errors are independent.
        self.rng = np.random.default_rng(options.pop("seed", 0))
        self._fits, self._kinds, self._flagged = 0, collections.Counter[str](), 0
        self._integrated = False

    def is_exact(self, model: pb.Model) -> bool:
        return self.method == "quadrature" or (
            self.method == "auto" and not obstacle(plan_of(model))
        )

    def summarise(self, model: pb.Model, varying: Values | None = None) -> Posteriors:
        """``varying`` holds entries of the data with a leading axis. By default there is one."""
        if varying is None:
            name = f"{plan_of(model).endpoint.response}_c"
            varying = {name: model.data[name][None]}
        if self.is_exact(model):
            self._integrated = True
            return self._integrate(model, varying)
        plan = plan_of(model)
        fits = self._sample(model, varying, lambda fit: self._reduce(plan, fit.draws, _ess(fit)))
        return Posteriors(fits.reduced, fits.problems, (np.arange(len(fits)),))

    def summarise_trials(self, model: pb.Model, varying: Values) -> Posteriors:
        """The same for trials that differ in both current arms' outcomes.

        Summary arms are independent in the posterior. Where their counts repeat, each count is
        fitted once, and a trial pairs the draws of its two.
        """
        plan = plan_of(model)
        if not plan.is_summary:
            return self.summarise(model, varying)
        names = [f"{plan.endpoint.response}_{arm}" for arm in "ct"]
        counts, sources = zip(*(np.unique_inverse(varying[k]) for k in names), strict=True)
        size = max(map(len, counts))
        if size > min(_MOST_KEPT_FITS, len(sources[0]) / 2):
            return self.summarise(model, varying)
        # Rounded up, so that another seed seldom needs a program of another size.
        size = min(2 ** math.ceil(math.log2(size)), 128 * math.ceil(size / 128))
        fits = self._sample(
            model,
            {name: np.resize(x, size) for name, x in zip(names, counts, strict=True)},
            lambda fit: {arm: fit.draws[f"theta_{arm}"].ravel() for arm in "ct"},
        )
        rows, problems = [], []
        for c, t in zip(*sources, strict=True):
            thetas = {"c": fits.reduced["c"][c], "t": fits.reduced["t"][t]}
            with working_precision():
                contrast = np.asarray(_contrast(plan, self.contrast, thetas))
            draws = {"theta_c": thetas["c"], self.contrast: contrast}
            rows.append(self._reduce(plan, draws, fits.least_ess[[c, t]].min()))
            problems.append(fits.problems[c] + fits.problems[t])
        return Posteriors(stacked(rows), problems, sources)

    def _sample(self, model: pb.Model, varying: Values, reduce: Any) -> pb.Fits:
        seed = int(self.rng.integers(2**31))
        with warnings.catch_warnings():
            # Its warnings number data sets that the user never saw. `notes` warns instead.
            warnings.simplefilter("ignore", pb.SamplingWarning)
            fits = pb.sample_many(model, varying, seed=seed, reduce=reduce, **self._options)
        if any(problem.kind == "incomplete" for each in fits.problems for problem in each):
            raise KeyboardInterrupt  # sample_many kept what it had, but a table needs every fit.
        self._fits += len(fits)
        self._flagged += int(np.sum(~fits.healthy))
        self._kinds.update(kind for each in fits.problems for kind in {p.kind for p in each})
        return fits

    def notes(self) -> list[str]:
        """How the results were computed. Fits that cannot be trusted also raise a warning."""
        notes = ["Computed by quadrature."] * self._integrated
        if self._fits:
            start = "Rows with ± come from" if self._integrated else "Computed from"
            notes.append(f"{start} {self._fits} MCMC fits; ± is one Monte Carlo standard error.")
        if self._flagged:
            kinds = ", ".join(f"{kind} in {count}" for kind, count in self._kinds.most_common())
            notes.append(
                f"{self._flagged} of {self._fits} fits failed their diagnostics ({kinds}). They "
                "are included, and shown in the last column. Pass more draws, or tighter priors."
            )
            warnings.warn(notes[-1], pb.SamplingWarning, stacklevel=3)
        return notes

    def _shares(self, name: str) -> Iterable[tuple[str, float]]:
        """The quantiles that are wanted."""
        yield f"{name}_lower", (1 - self.level) / 2
        yield f"{name}_upper", (1 + self.level) / 2
        if self.success and name == "contrast":
            yield "critical", self.success.critical_share

    def _integrate(self, model: pb.Model, varying: Values) -> Posteriors:
        found = integrate_over_tau(model, varying)
        mixtures = {"control": found.quantities["theta_c"]}
        if self.contrast:
            mixtures["contrast"] = found.quantities[self.contrast]
        columns = {"variance": mixtures["control"].variance, "spike": found.spike_probability}
        for name, each in mixtures.items():
            columns |= {name: each.mean} | {k: each.quantile(p) for k, p in self._shares(name)}
        if self.success:
            below = mixtures["contrast"].cdf(self.success.margin)
            columns["probability"] = 1 - below if self.success.sign > 0 else below
        errors = {name + ERROR: np.zeros_like(x) for name, x in columns.items()}
        return Posteriors(columns | errors, [[] for _ in found.weights])

    def _reduce(self, plan: Plan, draws: Mapping[Any, np.ndarray], ess: float) -> dict[str, Any]:
        root_ess = ess**0.5
        theta = draws["theta_c"].reshape(-1, len(self._weights)) @ self._weights
        with np.errstate(all="ignore"):  # An overflow is among the fit's own problems.
            stable = plan.endpoint.stabilised(theta)
            averaged = {"variance": (stable - stable.mean()) ** 2}
            ranked = {"control": plan.endpoint.clinical(theta)}
            if self.contrast:
                ranked["contrast"] = additive(self.contrast, draws[self.contrast].ravel())
            if self.success:
                gap = draws[self.success.contrast] - self.success.margin
                averaged["probability"] = self.success.sign * gap > 0
            if "spike_probability" in draws:
                averaged["spike"] = draws["spike_probability"]
            row: dict[str, Any] = {}
            for name, x in (averaged | ranked).items():
                row |= {name: x.mean(), name + ERROR: x.std() / root_ess}
            for name, x in ranked.items():
                ordered, ranks = np.sort(x), np.linspace(0, 1, len(x))
                for label, p in self._shares(name):
                    step = (p * (1 - p)) ** 0.5 / root_ess
                    low, row[label], high = np.interp([p - step, p, p + step], ranks, ordered)
                    row[label + ERROR] = (high - low) / 2
        return row


def _ess(fit: pb.Fit) -> float:
    """The least of every quantity's bulk and tail ESS, so that errors err on the large side."""
    return fit.diagnostics.least_ess


@functools.partial(jax.jit, static_argnums=1)
def _contrast(plan: Plan, name: str, thetas: dict[str, Any]) -> jax.Array:
    return jax.vmap(plan.endpoint.quantities, (0, None))(thetas, jax.numpy.zeros(()))[name]


def interval_weights(plan: Plan, data: Values) -> np.ndarray:
    """Survival's log hazards are averaged into one, weighted by the control arm's events."""
    information = np.atleast_1d(plan.endpoint.crude(rows_of(data, "c")).information)
    return information / information.sum()
