"""Models that call other JAX libraries."""

import diffrax
import equinox
import jax
import numpy as np
import pytest
from scipy import stats

import pullback as pb
from pullback.model.hazards import require_indices_in_range, require_sound
from tests.sampling.assertions import assert_moments

TIMES = np.arange(1.0, 6.0)
Y = np.exp(-0.5 * TIMES)


def decay(wrap=lambda fn: fn):
    def observed(k, data):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, args: -k * y),
            diffrax.Tsit5(),
            t0=0.0,
            t1=5.0,
            dt0=0.1,
            y0=1.0,
            saveat=diffrax.SaveAt(ts=TIMES),
            stepsize_controller=diffrax.PIDController(rtol=1e-7, atol=1e-7),
        )
        return {"y": pb.Normal(solution.ys[data["time"]], 0.05)}

    data = {"y": Y, "time": np.arange(5)}
    return pb.Model({"k": pb.LogNormal(0, 1)}, observed=wrap(observed), data=data)


def test_an_ode_by_diffrax_is_sampled_rightly():
    k = np.linspace(0.2, 1.2, 2001)
    weights = stats.lognorm.pdf(k, 1) * stats.norm.pdf(Y, np.exp(-k[:, None] * TIMES), 0.05).prod(1)
    mean = np.average(k, weights=weights)
    model = decay()
    fit = pb.sample(model, seed=1)
    assert_moments(fit.draws["k"], mean, np.average((k - mean) ** 2, weights=weights) ** 0.5)
    expected = stats.norm.logpdf(Y, np.exp(-fit.draws["k"][..., None] * TIMES), 0.05)
    np.testing.assert_allclose(pb.log_likelihood(decay(), fit)["y"], expected, atol=1e-3)
    assert decay().signature == model.signature


def in_a_loop(observed):
    def looped(k, data):
        means = jax.lax.map(lambda k: observed(k, data)["y"].loc, k[None])
        return {"y": pb.Normal(means[0], 0.05)}

    return looped


class OwnFamily(pb.Normal):
    pass


def over_subjects(observed):
    def mapped(k, data):
        means = jax.vmap(lambda k: observed(k, data)["y"].loc)(k * np.ones(2))
        return {"y": OwnFamily(means[1], 0.05)}

    return mapped


@pytest.mark.parametrize("wrap", [lambda fn: fn, in_a_loop, over_subjects])
def test_a_solver_that_fails_gives_nan_at_that_point_alone(x64, wrap):
    model = decay(wrap)
    require_indices_in_range(model, np.zeros(1))
    density = jax.vmap(model.unconstrained_log_density)(np.log([[0.5], [1e9]]))
    expected = stats.norm.logpdf(np.log(0.5)) + 5 * stats.norm.logpdf(0, 0, 0.05)
    np.testing.assert_allclose(density, [expected, np.nan], atol=1e-6)


def test_the_users_own_index_is_still_checked_beside_a_solver(x64):
    model = decay(jax.jit)
    require_sound(model)
    require_indices_in_range(model, np.zeros(1))
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        require_indices_in_range(model.with_data({"time": np.arange(1, 6)}), np.zeros(1))


def test_an_index_in_a_library_that_is_no_solver_is_checked(x64):
    table = equinox.nn.Embedding(weight=np.ones((3, 1)))
    model = pb.Model(
        {"x": pb.real()},
        lambda x, data: x * jax.vmap(jax.tree.map(jax.numpy.asarray, table))(data).sum(),
        data=[1, 3],
    )
    with pytest.warns(UserWarning, match="index 3 is out of bounds"):
        require_indices_in_range(model, np.zeros(1))
