"""Gradients at the edges of every family's support and parameters, and under a mask."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pullback as pb
from pullback.distributions.domains import FINITE, POSITIVE, parameter
from tests.compiling import quick_jit
from tests.distributions.test_contract import CASES, Case

INF = np.inf
FILLERS = [0, 1, -1, -999, 0.5, 1e6, 1e200, INF, -INF]
STEPS = np.array([[1e-7, 1e-8], [-1e-7, -1e-8]])


class Gumbel(pb.Univariate):
    """A user's family, written with no thought of overflow."""

    loc: float = parameter(FINITE)
    scale: float = parameter(POSITIVE)

    def _log_density(self, point):
        z = (point.x - self.loc) / self.scale
        return -z - jnp.exp(-z) - jnp.log(self.scale)

    def _tails(self, point):
        return pb.Tails.from_log_cdf(-jnp.exp((self.loc - point.x) / self.scale))


# Parameters that the contract's cases hold fixed, and combinations that they lack.
EDGE_CASES = CASES | {
    name: Case(build, args, None)
    for name, (build, args) in {
        "Gumbel": (Gumbel, (1, 2)),
        "window": (lambda r, a, b: pb.Exponential(rate=r).truncate(a, b), (2, 0.4, 2.5)),
        "limits": (lambda c, a, b: pb.Weibull(c, scale=2).censor(a, b), (0.5, 0.4, 2.5)),
        "disjoint": (
            lambda w, a: pb.Mixture(w, [pb.Uniform(-2, a - 0.1), pb.Weibull(0.5, scale=1)]),
            ([0.3, 0.7], 0.4),
        ),
        "truncated_mixture": (
            lambda w, m: pb.Mixture(w, [pb.Logistic(m, 1), Gumbel(0, 1)]).truncate(0),
            ([0.3, 0.7], 2),
        ),
        "affine": (lambda m, s: pb.Transformed(pb.Logistic(m, 1), pb.affine(m, s)), (1, 2)),
        "reference": (lambda r: pb.Transformed(pb.Logistic(0, 1), pb.positive(reference=r)), (2,)),
        "tanh": (
            lambda s: pb.Transformed(pb.Logistic(0, s), pb.bijector(jnp.tanh, jnp.arctanh)),
            (2,),
        ),
    }.items()
}


def edges_of(value, fillers):
    """``value``, and ways to put all of it, or its first element, on an edge or beyond."""
    value = np.array(value, float)
    found = [value, *(np.full_like(value, each) for each in fillers)]
    if value.ndim:
        first = np.arange(value.size).reshape(value.shape) == 0
        found += [np.where(first, each, value) for each in fillers]
        found += [1.0 * first, ~first / (value.size - 1)]
    return found


def rows_of(case):
    """Each argument's edges in turn, against each edge of the support. A row is flat."""
    points = [*case.points, *edges_of(case.points[0], FILLERS)]
    rows = [
        np.concatenate([np.ravel(each) for each in (*case.args[:i], edge, *case.args[i + 1 :], x)])
        for i, arg in enumerate(case.args)
        for edge, x in itertools.product(edges_of(arg, [*FILLERS[:6], INF, -INF, np.nan]), points)
    ]
    return np.array(rows, float)


def evaluate(case, rows, cotangents):
    """The values and gradients, with axes (row, method) and (row, method, element)."""
    shapes = [np.shape(each) for each in (*case.args, case.points[0])]
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])

    def logs(row):
        *args, x = map(jnp.reshape, jnp.split(row, ends[:-1]), shapes, strict=True)
        dist = case.build(*args)
        methods = ["log_prob", "log_cdf", "log_sf"][: 3 if isinstance(dist, pb.Univariate) else 1]
        return jnp.stack([getattr(dist, method)(x) for method in methods])

    def with_gradients(row, cotangent):
        values, pull_back = jax.vjp(logs, row)
        return values, jax.vmap(pull_back)(cotangent * jnp.eye(len(values)))[0]

    return map(np.asarray, quick_jit(jax.vmap(with_gradients))(rows, cotangents))


@pytest.mark.parametrize("name", EDGE_CASES)
def test_gradients_are_finite_right_and_zero_under_a_mask(x64, name):
    case = EDGE_CASES[name]
    rows = rows_of(case)
    count, size = rows.shape
    moves = STEPS[:, :, None, None] * np.eye(size)
    moved = (rows + moves[..., None, :]).reshape(-1, size)
    everything = np.concatenate([rows, rows, moved])
    values, gradients = evaluate(case, everything, 1.0 * (np.arange(len(everything)) >= count))
    masked, gradient, value = gradients[:count], gradients[count : 2 * count], values[:count]

    def require(holds):
        failures = np.argwhere(~holds).tolist()
        assert not failures, [(rows[row].tolist(), *where) for row, *where in failures[:5]]

    require(masked == 0)
    is_moderate = ~(np.isfinite(rows) & (abs(rows) > 1e6)).any(axis=1)[:, None, None]
    require(np.isfinite(gradient) | np.isnan(value)[..., None] | ~is_moderate)

    # The contract holds values to SciPy. A gradient lies between their one-sided slopes.
    with np.errstate(all="ignore"):
        rises = np.moveaxis(values[2 * count :].reshape(2, 2, size, count, -1) - value, 2, -1)
        coarse, fine = np.swapaxes(rises / STEPS[..., None, None, None], 0, 1)
        tolerance = 1e-4 * (1 + abs(fine))
        is_small = (abs(value) < 100)[..., None] & (abs(rows) < 1e3).all(axis=1)[:, None, None]
        has_slope = is_small & np.isfinite(fine) & (abs(coarse - fine) < tolerance)
        lowest = np.where(has_slope, fine - tolerance, INF).min(axis=0)
        highest = np.where(has_slope, fine + tolerance, -INF).max(axis=0)
    if name == "Mixture":  # A component passes on no slope from where its own density is 0.
        has_slope[:, rows[:, -1] == 0, 0, -1] = False
    assert has_slope.any()
    require((lowest <= gradient) & (gradient <= highest) | ~has_slope.any(axis=0))
