"""Simulation-based calibration (Talts and others, arXiv 1804.06788).

Draw parameters from the prior and data from them, then fit. If the simulator, the model and the
sampler agree, each true value is just one more posterior draw, so its rank is uniform. A posterior
that ignores the data passes that test, so the log likelihood is ranked too (Modrak and others,
arXiv 2211.02383).
"""

import collections
import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

import pullback as pb
from pullback.base.arrays import Seed, as_count, as_seed, element_name
from pullback.base.precision import working_precision
from pullback.checks.report import Finding, Report
from pullback.model import Model

# The chance that a right model fails, shared among all of its elements.
_FALSE_ALARM = 0.005
_FEWEST_SIMULATIONS = 50
_MOST_TROUBLED = 0.1
_MAX_RANK = 99
_BINS = 20
_MOST_LISTED = 8


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Report):
    """A `Report` with the ranks behind it.

    Attributes:
        ranks: For each parameter, derived quantity and ``"log_density"``, how many of ``max_rank``
            thinned posterior draws lie below the true value, shaped ``(simulation, ...)``.
        p_values: Of uniformity, for each element. They are conservative.
        problems: Each fit's ``problems``. A fit that has some is counted, never dropped.
    """

    ranks: dict[str, np.ndarray] = field(default_factory=dict)
    max_rank: int = _MAX_RANK
    p_values: dict[str, np.ndarray] = field(default_factory=dict)
    problems: tuple[tuple[Any, ...], ...] = ()


def calibrate(
    model: Model,
    simulate: Callable[[dict[str, np.ndarray], np.random.Generator], Any],
    *,
    simulations: int = 200,
    seed: Seed = 0,
    **options: Any,
) -> Calibration:
    """Test that the model, as `sample` fits it, recovers what ``simulate`` was given.

    Args:
        model: Each parameter must be declared with its prior, and the observations be in ``data``.
        simulate: ``simulate(params, rng)`` takes one draw from the prior, by name, and a NumPy
            generator. It returns the entries of ``data`` that it has simulated.
        simulations: With 200, a bias of half a posterior sd is all but certain to be found.
        seed: An int or a JAX key, for the simulations and the fits.
        options: For `sample`.
    """
    if not isinstance(model, Model) or not callable(simulate):
        raise TypeError("calibrate takes a pb.Model, then a function simulate(params, rng).")
    if model.data is None:
        raise ValueError("The model has no data to simulate. Pass its observations as data=.")
    seed = as_seed(seed)
    truths = model.sample_prior(seed, as_count(simulations, "simulations"))
    quantities = jax.jit(jax.vmap(lambda *args: _quantities(*args), (None, 0)))
    options.setdefault("progress", False)
    rng, ranked, problems = np.random.default_rng(seed), [], []
    for index in range(simulations):
        truth = {name: values[index] for name, values in truths.items()}
        try:
            refit = model.with_data(simulate(dict(truth), rng))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", pb.SamplingWarning)
                fit = pb.sample(refit, seed=int(rng.integers(2**31)), **options)
        except Exception as error:
            error.add_note(f"This was raised in simulation {index} of calibrate, from {truth}.")
            raise
        problems.append(tuple(fit.problems))
        rows = {name: _with_truth(truth[name], fit.draws[name]) for name in model.definition.params}
        with working_precision():
            values = rows | jax.device_get(quantities(refit, rows))
        ranked.append({name: _rank(each, rng) for name, each in values.items()})
    ranks = {name: np.array([each[name] for each in ranked]) for name in ranked[0]}
    return _conclude(ranks, tuple(problems))


def _quantities(model: Model, values: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
    """Derived quantities are computed afresh, since they may depend on the simulated data."""
    found = model.definition.derived_values(values, model.data)
    terms = model.definition.user_terms(values, model.data)
    return found | ({"log_density": jnp.asarray(sum(terms.values()))} if terms else {})


def _with_truth(truth: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The true value, then draws that are spaced as widely as possible."""
    pooled = draws.reshape(-1, *draws.shape[2:])
    if len(pooled) < _MAX_RANK:
        raise ValueError(f"calibrate needs at least {_MAX_RANK} draws in all. Raise draws.")
    chosen = pooled[np.arange(_MAX_RANK) * len(pooled) // _MAX_RANK]
    return np.concatenate([truth[None], chosen], dtype=float)


def _rank(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Ties, which may differ by rounding, are broken at random, so that a constant is uniform."""
    values = np.asarray(values, float)
    tied = np.isclose(values[1:], values[0], rtol=1e-14, atol=0, equal_nan=True)
    below = (values[1:] < values[0]) & ~tied
    return below.sum(axis=0) + rng.integers(tied.sum(axis=0) + 1)


def uniformity(ranks: np.ndarray) -> np.ndarray:
    """A p-value for each element of ranks shaped ``(simulation, ...)``.

    It joins exact binomial tests at 19 points of the distribution function with tests of the
    ranks' mean and spread, which are the most sensitive to a bias and to a wrong sd.
    """
    count, width = len(ranks), (_MAX_RANK + 1) // _BINS
    pointwise = np.ones(ranks.shape[1:])
    for edge in range(1, _BINS):
        below = (ranks < edge * width).sum(axis=0)
        low = special.bdtr(below, count, edge / _BINS)
        high = special.bdtr(count - below, count, 1 - edge / _BINS)
        pointwise = np.minimum(pointwise, 2 * np.minimum(low, high))
    bias, spread = (2 * special.ndtr(-np.abs(score)) for score in _scores(ranks))
    return np.minimum(1, 3 * np.min([(_BINS - 1) * pointwise, bias, spread], axis=0))


def _scores(ranks: np.ndarray) -> list[np.ndarray]:
    """Standard scores for the ranks' lying high, and for their lying at the ends."""
    centred = np.arange(_MAX_RANK + 1) - _MAX_RANK / 2
    return [
        (table[ranks].mean(axis=0) - table.mean()) / table.std() * math.sqrt(len(ranks))
        for table in (centred, centred**2)
    ]


def _conclude(ranks: dict[str, np.ndarray], problems: tuple[tuple[Any, ...], ...]) -> Calibration:
    p_values = {name: uniformity(each) for name, each in ranks.items()}
    elements = sum(each.size for each in p_values.values())
    failures = sorted(
        (float(p.min()), name)
        for name, p in p_values.items()
        if p.size and p.min() < _FALSE_ALARM / elements
    )
    findings = tuple(_finding(name, ranks[name], p_values[name]) for _, name in failures)
    total, troubled = len(problems), sum(map(bool, problems))
    notes = [f"{total} simulations, with ranks for {elements} elements."]
    if troubled:
        kinds = collections.Counter(k for each in problems for k in {p.kind for p in each})
        listed = ", ".join(f"{kind} in {count}" for kind, count in kinds.most_common())
        notes.append(f"{troubled} fits reported problems ({listed}). Their ranks are included.")
    if total < _FEWEST_SIMULATIONS:
        notes.append(f"At least {_FEWEST_SIMULATIONS} simulations are needed to pass.")
    is_weak = total < _FEWEST_SIMULATIONS or troubled > _MOST_TROUBLED * total
    return Calibration(
        "calibration",
        "fail" if findings else "inconclusive" if is_weak else "pass",
        findings[:_MOST_LISTED],
        tuple(notes),
        ranks=ranks,
        p_values=p_values,
        problems=problems,
    )


def _finding(name: str, ranks: np.ndarray, p_values: np.ndarray) -> Finding:
    index = [int(i) for i in np.unravel_index(np.argmin(p_values), p_values.shape)]
    bias, spread = _scores(ranks.reshape(len(ranks), -1)[:, np.argmin(p_values)])
    if name == "log_density":
        shape = "the fits do not weigh the data as the simulator does"
    elif abs(bias) > abs(spread):
        shape = f"the posterior lies too {'low' if bias > 0 else 'high'}"
    else:
        shape = f"the posterior is too {'narrow' if spread > 0 else 'wide'}"
    cause = (
        f"The ranks are not uniform (p = {p_values.min():.1g}): {shape}. Check that log_density "
        "is the density of what simulate draws, and holds no prior."
    )
    return Finding(element_name(name, index), cause)
