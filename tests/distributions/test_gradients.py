"""Closed forms for gradients at an edge, and `mask`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import pullback as pb
from pullback.distributions.base import LOG_PROB_SCOPE
from pullback.distributions.domains import FINITE, POSITIVE, parameter, vector_of
from tests.compiling import quick_jit
from tests.distributions.test_edges import Gumbel

INF, NAN = np.inf, np.nan
LOCS, WEIGHTS = np.arange(3.0), np.array([0, 0.5, 0.5])
PDF, CDF, SF = stats.norm(LOCS).pdf(0.3), stats.norm(LOCS).cdf(0.3), stats.norm(LOCS).sf(0.3)
MASS = CDF - stats.norm(LOCS).cdf(-1)


def normals(weights):
    return pb.Mixture(weights, pb.Normal(LOCS, 1))


def shares(values):
    return values / (WEIGHTS @ values)


def with_uniform(part):
    return lambda weights: pb.Mixture(weights, [part, pb.Uniform(0, 2)])


EDGES = {
    "weight": (lambda w: normals(w).log_prob(0.3), WEIGHTS, [1.877357, 1.537050, 0.462950]),
    # The tails are those of weights divided by their sum.
    "weight_cdf": (lambda w: normals(w).log_cdf(0.3), WEIGHTS, shares(CDF) - 1),
    "weight_censored": (
        lambda w: normals(w).censor(upper=0.3).log_prob(0.3),
        WEIGHTS,
        shares(SF) - 1,
    ),
    "weight_truncated": (
        lambda w: normals(w).truncate(-1, 0.3).log_prob(0.3),
        WEIGHTS,
        shares(PDF) - shares(MASS),
    ),
    "weight_prior": (lambda w: normals(w).pull_back(jnp.array(0.3)).log_prob, WEIGHTS, shares(PDF)),
    "weight_mean": (lambda w: normals(w[::-1]).mean, WEIGHTS, LOCS[::-1]),
    "weight_of_no_density": (
        lambda w: with_uniform(pb.Beta(2, 2))(w).log_prob(1.5),
        [0, 1],
        [0, 1],
    ),
    "weight_of_all_the_tail": (
        lambda w: with_uniform(pb.Uniform(-2, 0))(w).log_sf(-1),
        [0, 1],
        [-0.5, 0],
    ),
    "zero_inflation": (
        lambda w: pb.Mixture(w, pb.Poisson(rate=[0, 2])).log_prob(0),
        [0, 1],
        [np.exp(2), 1],
    ),
    "Bernoulli": (lambda p: pb.Bernoulli(probs=p).log_prob([0, 1]), [0, 1], [-1, 1]),
    "Binomial": (lambda p: pb.Binomial(4, probs=p).log_prob([0, 4]), [0, 1], [-4, 4]),
    "Multinomial": (lambda p: pb.Multinomial(3, probs=p).log_prob([0, 1, 2]), WEIGHTS, [0, 2, 4]),
    "Poisson": (lambda r: pb.Poisson(rate=r).log_prob(0), 0, -1),
    "NegativeBinomial": (lambda m: pb.NegativeBinomial(mean=m, concentration=2).log_prob(0), 0, -1),
    "Gamma": (lambda t: pb.Gamma(1, rate=t[0]).log_prob(t[1]), [2, 0], [0.5, -2]),
    "Weibull": (lambda t: pb.Weibull(1, scale=t[0]).log_prob(t[1]), [2, 0], [-0.5, -0.5]),
    "Beta": (lambda t: pb.Beta(1, t[0]).log_prob(t[1]), [4, 0], [0.25, -3]),
    "Dirichlet": (pb.Dirichlet([1, 2, 3]).log_prob, WEIGHTS, [0, 2, 4]),
    # An infinite term of a derivative is left out.
    "infinite_in_shape": (lambda a: pb.Gamma(a, rate=1).log_prob(0), 1, -special.digamma(1)),
    "infinite_in_weight": (lambda w: with_uniform(pb.Beta(0.5, 1))(w).log_prob(0), [0, 1], [0, 1]),
}


@pytest.mark.parametrize("name", EDGES)
def test_one_sided_gradients(name):
    log_prob, at, expected = EDGES[name]
    total = quick_jit(jax.value_and_grad(lambda t: log_prob(t).sum()))
    value, gradient = total(np.array(at, np.float32))
    assert np.isfinite(value)
    np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=1e-6)


def test_weights_that_round_to_zero_keep_two_derivatives():
    x, y = np.array([-200, 1, 30, 200], np.float32), np.array([0.3, 0.3, 0.3, 1])

    def log_likelihood(b):
        chance = jax.nn.sigmoid(b * x)
        weights = jnp.stack([1 - chance, chance], axis=-1)
        return pb.Mixture(weights, pb.Normal([0, 1], 1)).log_prob(y).sum()

    chance, (first, second) = special.expit(1), PDF[:2]
    slope = chance * (1 - chance) * (second - first) / ((1 - chance) * first + chance * second)
    found = quick_jit(jax.value_and_grad(jax.grad(log_likelihood)))(1.0)
    assert found == pytest.approx((slope, slope * (1 - 2 * chance) - slope**2), rel=1e-4)


@pytest.mark.parametrize(("dtype", "distance"), [(np.float32, 13.2), (np.float64, 37.65)])
def test_the_slopes_in_a_weight_of_zero_can_be_summed_over_rows(dtype, distance):
    def log_likelihood(t):
        chance = jax.nn.sigmoid(t[0])
        parts = [pb.Normal(0, 1), pb.Normal(t[1], 1)]
        return pb.Mixture(jnp.stack([1 - chance, chance]), parts).log_prob(np.zeros(20)).sum()

    with jax.enable_x64(dtype is np.float64):
        gradient = quick_jit(jax.grad(log_likelihood))(np.array([50, distance], dtype))
    np.testing.assert_allclose(gradient, [0, -20 * distance], rtol=1e-6)


def test_a_tiny_weight_counts_in_full(x64):
    found = pb.Mixture([1e-305, 1], pb.Normal([0, 50], 1)).log_prob(0)
    assert found == pytest.approx(np.log(1e-305) + stats.norm.logpdf(0), rel=1e-12)


@pytest.mark.parametrize("filler", [0, 1, -999, 1e6])
def test_a_masked_row_adds_nothing_to_shared_parameters(filler):
    y, se, kept = np.array([0.3, filler]), np.array([2.0, 0]), np.array([True, False])
    gradient, hessian = _derivatives_under_where(2.0, y, se, kept)
    # Beta(t, 1), Weibull(10, scale=t), Normal(t, se), and the tail of that normal.
    hazard, z = 0.15**10, (2 - 0.3) / 2
    mills = stats.norm.pdf(z) / stats.norm.cdf(z)
    np.testing.assert_allclose(
        gradient, [0.5 + np.log(0.3), 5 * hazard - 5, -z / 2, mills / 2], 1e-5
    )
    np.testing.assert_allclose(hessian, [-0.25, 2.5, -0.25, -mills * (z + mills) / 4], 1e-4)


@quick_jit
def _derivatives_under_where(t, y, se, kept):
    def totals(t):
        dists = pb.Beta(t, 1), pb.Weibull(10, scale=t), pb.Normal(t, se)
        logs = [*(dist.log_prob(y) for dist in dists), dists[-1].log_sf(y)]
        return jnp.where(kept, jnp.stack(logs), 0).sum(axis=1)

    return jax.jacrev(totals)(t), jax.jacfwd(jax.jacrev(totals))(t)


@pytest.mark.parametrize(
    "steep",
    [
        lambda k: pb.bijector(lambda u: jnp.tanh(k * u), lambda x: jnp.arctanh(x) / k),
        lambda k: pb.chain(pb.affine(0, k), pb.bijector(jnp.tanh, jnp.arctanh)),
    ],
)
def test_a_steep_bijector_keeps_the_gradient_in_its_parameter(steep):
    y = np.array([0.3, 0.9999999, 1, -999], np.float32)

    def log_likelihood(k):
        each = pb.Transformed(pb.Normal(0, 1), steep(k)).log_prob(y)
        return jnp.where(abs(y) < 1, each, 0).sum(), each

    gradient, each = quick_jit(jax.grad(log_likelihood, has_aux=True))(200.0)
    assert gradient == pytest.approx(np.sum(np.arctanh(y[:2]) ** 2 / 200**3 - 1 / 200), rel=1e-5)
    assert (each[2:] == -INF).all()


@pytest.mark.parametrize("where", [[True, False, False], [1, 0, 0]])
def test_mask_ignores_whatever_is_there(where):
    def log_prob(loc, se, y, where):
        each = pb.Normal(loc, se).mask(where).expand((2, 3)).log_prob(y)
        return each.sum(), each

    args = 1.0, np.array([2, 0, NAN]), np.array([0, NAN, INF]), np.array(where)
    gradient, each = quick_jit(jax.grad(log_prob, (0, 1, 2), has_aux=True))(*args)
    np.testing.assert_allclose(each, 2 * [[stats.norm(1, 2).logpdf(0), 0, 0]], rtol=1e-6)
    np.testing.assert_allclose(np.hstack(gradient), [-0.5, -0.75, 0, 0, 0.5, 0, 0], rtol=1e-6)


def test_mask_takes_whole_events_and_hides_nothing_that_it_keeps(x64):
    x = np.array([[0.25, 0.75], [NAN, 7], [NAN, 7], [0.25, 0.75]])
    found = quick_jit(lambda m: pb.Dirichlet([1, 2]).mask(m).log_prob(x))(np.array([1, 0, 1, 0.5]))
    np.testing.assert_allclose(found, [np.log(1.5), 0, NAN, NAN], rtol=1e-12)


def test_mask_leaves_draws_and_moments_alone():
    dist, key = pb.Categorical(probs=[0.75, 0.25]), jax.random.key(0)
    masked = dist.mask([True, False])
    assert masked.is_discrete
    np.testing.assert_array_equal(masked.sample(key, 9), dist.sample(key, (9, 2)))
    np.testing.assert_allclose(masked.mean, [0.25, 0.25])


def test_mask_serves_in_observed(x64):
    data = {"y": np.array([0.3, 0, 1]), "seen": np.array([True, False, False])}
    model = pb.Model(
        {"a": pb.positive()},
        observed=lambda a, data: {"y": pb.Beta(a, 1).mask(data["seen"])},
        data=data,
    )
    found = jax.value_and_grad(model.unconstrained_log_density)(jnp.zeros(1))
    np.testing.assert_allclose(np.hstack(found), [0, 2 + np.log(0.3)], atol=1e-12)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pb.Normal(0, 1).mask([1, 0.5]), r"where\[1\] is 0.5, but must be True, False"),
        (lambda: pb.Normal([0, 0], 1).mask([1, 0, 1]), "do not broadcast"),
        (lambda: pb.Model({"x": pb.Normal(0, 1).mask(True)}), "only as a likelihood"),
        (lambda: pb.Mixture([1], [pb.Normal(0, 1).mask(True)]), "then mask the mixture"),
        (lambda: pb.Categorical(logits=[-INF, -INF]), "not all -inf"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


@pytest.mark.parametrize("method", ["log_prob", "log_cdf", "log_sf"])
def test_the_last_operation_is_named(method):
    program = jax.make_jaxpr(getattr(pb.Normal(0, 1).expand(3), method))(0.5).jaxpr
    (last,) = (step for step in program.eqns if program.outvars[0] in step.outvars)
    assert LOG_PROB_SCOPE in str(last.source_info.name_stack)


GRID, Y = np.linspace(-5, 5, 401), np.array([0.5, 1.5, 2.5])
EXPOSURES = np.array([[0.5, 0, 0], [1, 0.5, 0], [1, 1, 0.5]])


class QuarticBySum(pb.Univariate):
    k: float = parameter(POSITIVE)

    def _log_density(self, point):
        log_total = jax.nn.logsumexp(-jnp.outer(self.k, GRID**4)) + np.log(GRID[1] - GRID[0])
        return -self.k * point.x**4 - log_total


class QuarticByTrapezoid(QuarticBySum):
    def _log_density(self, point):
        return -self.k * point.x**4 - jnp.log(jnp.trapezoid(jnp.exp(-self.k * GRID**4), GRID))


class Branching(pb.Univariate):
    k: float = parameter(FINITE)

    def _log_density(self, point):
        z = jax.lax.cond(self.k == 0, lambda: point.x, lambda: point.x - self.k)
        return jax.scipy.stats.norm.logpdf(z)


class Piecewise(pb.Univariate):
    rates: float = parameter(vector_of(POSITIVE))
    bounds = property(lambda _: (0.0, INF))

    def _tails(self, point):
        exposures = jnp.clip(point.x[..., None] - LOCS, 0, np.array([1, 1, INF]))
        return pb.Tails.from_log_sf(-exposures @ self.rates)

    def _log_density(self, point):
        piece = jnp.searchsorted(LOCS, point.x, side="right") - 1
        return jnp.log(self.rates[piece]) + self._tails(point).log_sf


QUARTIC = 2.0, np.log(2**0.25 / 2 / special.gamma(1.25)) - 2 * Y**4, 1 / 8 - Y**4
RATES = LOCS + 1
# The parameter, and the log density at Y with its derivative.
UNBATCHED = {
    QuarticBySum: QUARTIC,
    QuarticByTrapezoid: QUARTIC,
    Branching: (1.0, stats.norm(1).logpdf(Y), Y - 1),
    Piecewise: (RATES, np.log(RATES) - EXPOSURES @ RATES, np.diag(1 / RATES) - EXPOSURES),
}


@pytest.mark.parametrize("family", UNBATCHED)
def test_a_family_need_not_accept_a_batch_of_parameters(family, x64):
    at, log_density, slopes = UNBATCHED[family]

    def log_probs(t):
        dist = family(t)
        mixed = pb.Mixture([0.5, 0.5], [dist, pb.Uniform(-2, -1)])
        each = [
            dist.log_prob(Y),
            dist.mask([1, 1, 1, 0]).log_prob(np.append(Y, NAN))[:3],
            dist.log_prob(np.append(Y, 1e308))[:3],
            mixed.log_prob(Y) + np.log(2),
            pb.Transformed(dist, pb.affine(0 * jnp.sum(t), 1)).log_prob(Y),
            dist.expand(3).pull_back(dist.expand(3).bijector.inverse(Y)).log_prob,
        ]
        return [each, each]

    gradients, values = quick_jit(jax.jacrev(log_probs, has_aux=True))(at)
    for found, expected in (values, log_density), (gradients, slopes):
        np.testing.assert_allclose(found[:-1], 5 * [expected], rtol=1e-9, atol=1e-12)
        np.testing.assert_allclose(found[-1], expected.sum(axis=0), rtol=1e-9)


def test_tails_need_not_accept_a_batch_of_parameters(x64):
    dist, cdf = Piecewise(RATES), -np.expm1(-EXPOSURES @ RATES)
    np.testing.assert_allclose(dist.cdf(Y), cdf, rtol=1e-12)
    np.testing.assert_allclose(dist.truncate(upper=2.5).cdf(Y[:2]), cdf[:2] / cdf[2], rtol=1e-12)
    np.testing.assert_allclose(dist.quantile(cdf[:2]), Y[:2], rtol=1e-9)
    assert dist.cdf(Y[:0]).shape == (0,)
    censored = jax.grad(lambda rates: Piecewise(rates).censor(upper=2.5).log_prob(Y).sum())
    np.testing.assert_allclose(quick_jit(censored)(RATES), [1, 0.5, 0] - EXPOSURES.sum(axis=0))


@pytest.mark.parametrize("offsets", [0, [0, 5000], [[0], [5000]], [[0, 5000], [9000, 0]]])
@pytest.mark.parametrize("kept", [[[1, 0], [0, 1]], [[1, 0], [0, 0]], [[0, 0], [0, 0]]])
def test_an_overflow_adds_nothing_whichever_rows_share_its_parameters(offsets, kept):
    locs, kept = 1000.0 + np.array(offsets), np.array(kept, bool)

    def total(t):
        each = Gumbel(locs + t[0], t[1]).log_prob(np.where(kept, locs + 1, -999))
        return jnp.where(kept, each, 0).sum()

    gradient = quick_jit(jax.grad(total))(np.array([0.0, 1]))
    np.testing.assert_allclose(gradient, kept.sum() * (np.array([1, 0]) - np.exp(-1)), rtol=1e-5)


def test_a_subclass_of_a_built_in_family_keeps_its_own_formula():
    class Shifted:
        def _log_prob(self, x):
            return super()._log_prob(x - 1)

    class ShiftedPoisson(Shifted, pb.Poisson): ...

    class ShiftedNormal(Shifted, pb.Normal): ...

    normal, peak = ShiftedNormal(0, 1), stats.norm.logpdf(0)
    found = normal.log_prob(1), normal.pull_back(jnp.ones(())).log_prob
    np.testing.assert_allclose(found, peak, rtol=1e-6)
    np.testing.assert_allclose(ShiftedPoisson(rate=2).log_prob([0, 1]), [-INF, -2], rtol=1e-6)
