"""The CDFs and their inverses against mpmath, with two derivatives in every argument."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from mpmath import mp, mpf

from pullback import special
from pullback.special import Tails
from tests.compiling import quick_jit
from tests.oracle import make_oracle as oracle


def exact_beta(a, b, t):
    return oracle.beta_tails(a, b, 1 / (1 + mp.exp(-t)), 1 / (1 + mp.exp(t)))


# The tails, their inverse, and mpmath's (cdf, sf).
FUNCTIONS = {
    "normal": (
        special.normal_tails,
        special.normal_quantile,
        lambda z: oracle.tails("Normal", (0, 1), z),
    ),
    "gamma": (
        special.gamma_tails,
        special.gamma_log_quantile,
        lambda a, t: oracle.gamma_tails(a, mp.exp(t)),
    ),
    "beta": (special.beta_tails, special.beta_logit_quantile, exact_beta),
    "t": (
        special.student_t_tails,
        special.student_t_quantile,
        lambda df, z: oracle.tails("StudentT", (df, 0, 1), z),
    ),
}
SHAPES = {"normal": 0, "gamma": 1, "beta": 2, "t": 1}


def exact_log_odds(name, *args):
    cdf, sf = FUNCTIONS[name][2](*map(mpf, args))
    return mp.log(cdf / sf)


@functools.partial(quick_jit, static_argnums=0)
def there_and_back(name, shapes, log_odds):
    tails, inverse, _ = FUNCTIONS[name]
    t = inverse(*shapes, Tails.from_log_odds(log_odds))
    return t, tails(*shapes, t).log_odds


@pytest.mark.parametrize("name", FUNCTIONS)
@given(st.floats(-3, 6), st.floats(-3, 6), st.floats(-12, 12))
@example(-3, -3, 0.1)
@example(6, -3, -12)
@example(6, 6, 0.001)
def test_the_inverse_is_a_root_of_the_exact_function(x64, name, log10_a, log10_b, arcsinh_odds):
    shapes, log_odds = (10.0**log10_a, 10.0**log10_b)[: SHAPES[name]], float(np.sinh(arcsinh_odds))
    t, found = map(float, there_and_back(name, shapes, log_odds))
    with mp.workdps(70):
        if np.isinf(t):
            assert abs(exact_log_odds(name, *shapes, np.finfo(float).max)) < abs(log_odds)
        else:
            exact = float(exact_log_odds(name, *shapes, t))
            assert (log_odds, found) == pytest.approx((exact, exact), rel=1e-10, abs=1e-10)


@functools.partial(quick_jit, static_argnums=0)
def second_derivatives(name, args):
    tails, inverse, _ = FUNCTIONS[name]

    def log_odds(args):
        return tails(*args).log_odds

    def round_trip(args):
        return inverse(*args[:-1], tails(*args))

    return [(jax.grad(f)(args), jax.jacrev(jax.grad(f))(args)) for f in (log_odds, round_trip)]


@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("normal", [(0.0,), (-1.5,), (19.9,), (300.0,)]),
        # Whole-number shapes end the continued fraction, but not its derivative.
        ("gamma", [(1.0, 1.0), (3.0, 2.0), (0.05, -9.0), (400.0, 6.0)]),
        ("beta", [(1.0, 1.0, 0.0), (2.0, 3.0, -1.0), (0.05, 40.0, 3.0), (300.0, 200.0, 0.5)]),
        ("t", [(1.0, 0.0), (4.0, 1e-5), (2.0, -3.0), (1e3, 30.0)]),
    ],
)
def test_two_derivatives_in_reverse_mode(x64, name, points):
    for args in points:
        (gradient, hessian), (identity, zero) = second_derivatives(name, jnp.array(args))
        unit = np.eye(len(args), dtype=int)

        def exact(orders, args=args):
            with mp.workdps(70):
                fn = functools.partial(exact_log_odds, name)
                return float(mp.diff(fn, args, orders.tolist(), h=mpf(10) ** -15))

        np.testing.assert_allclose(gradient, list(map(exact, unit)), rtol=1e-10, atol=1e-13)
        expected = [exact(a + b) for a, b in itertools.product(unit, unit)]
        np.testing.assert_allclose(hessian.ravel(), expected, rtol=1e-8, atol=1e-10)
        # The inverse undoes the function, so its derivatives must undo the function's.
        np.testing.assert_allclose(identity, unit[-1], atol=1e-9)
        np.testing.assert_allclose(zero, 0, atol=1e-8)


def test_the_normal_quantile_is_exact_to_the_last_digits(x64):
    z = np.geomspace(1e-3, 1e9, 400)
    with mp.workdps(50):
        log_sf = np.array([float(mp.log(mp.erfc(each / mp.sqrt(2)))) for each in z])
    np.testing.assert_allclose(quick_jit(special.normal.half_normal_isf)(log_sf), z, rtol=2e-15)


@pytest.mark.parametrize("name", ["gamma", "beta", "t"])
@pytest.mark.parametrize("shape", [-1.0, 0.0, np.nan])
def test_an_invalid_shape_gives_nan(x64, name, shape):
    assert np.isnan(there_and_back(name, (shape, 2.0)[: SHAPES[name]], 0.3)).all()
