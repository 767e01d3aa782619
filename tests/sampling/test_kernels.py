"""The contract of every kernel: it moves, it is reversible, and it leaves any density invariant."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from blackjax.mcmc.integrators import IntegratorState
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import special, stats

import pullback as pb
from pullback.sampling import kernels
from pullback.sampling.kernels import Params, Point, hmc
from tests.compiling import quick_jit
from tests.sampling.assertions import assert_moments

pytestmark = pytest.mark.usefixtures("x64")

DRAWS, TRANSITIONS = 20_000, 4
MAX_STANDARD_ERRORS = 4.0
LEVELS = np.array([0.005, 0.05, 0.25, 0.5, 0.75, 0.95, 0.995])

JUMP = 2.5  # In log density, which is more than HMC's tolerance.


class Stepped(stats.rv_continuous):
    """A unit normal whose right half is heavier by the jump."""

    def _cdf(self, x):
        return np.interp(stats.norm.cdf(x), [0, 0.5, 1], [0, special.expit(-JUMP), 1])

    def _ppf(self, p):
        return stats.norm.ppf(np.interp(p, [0, special.expit(-JUMP), 1], [0, 0.5, 1]))


# The law of x. Given x, y is normal around 0 with a log sd of x / 2, so each has an exact CDF.
TARGETS = {
    "skewed": stats.loggamma(1.5),
    "funnel": stats.norm(0, 3),
    "wall": stats.halfnorm(),
    "jump": Stepped()(),
}


def log_density_of(target):
    """The target is an index that may be traced, so that one program serves them all."""

    def log_density(position):
        x, y = position
        wall = jnp.where(x > 0, -(x**2) / 2, -jnp.inf)
        jump = JUMP * (x > 0) - x**2 / 2
        marginal = jnp.stack([1.5 * x - jnp.exp(x), -(x**2) / 18, wall, jump])[target]
        return marginal - x / 2 - y**2 * jnp.exp(-x) / 2

    return log_density


def exact_draws(target):
    rng = np.random.default_rng(0)
    x = TARGETS[target].rvs(DRAWS, random_state=rng)
    return np.stack([x, np.exp(x / 2) * rng.normal(size=DRAWS)], axis=-1)


def as_uniform(target, draws):
    x, y = np.moveaxis(draws, -1, 0)
    return np.stack([TARGETS[target].cdf(x), stats.norm.cdf(y * np.exp(-x / 2))], axis=-1)


def params(step_size=0.8, length=3.0, max_refinements=4, splitting=True):
    """By default, steps that are too long for comfort, so that a faulty correction shows."""
    return Params(
        step_size=jnp.asarray(step_size),
        step_factor=jnp.asarray(1.0),
        length=jnp.asarray(length),
        max_steps=jnp.asarray(float(kernels.MAX_STEPS)),
        max_refinements=jnp.asarray(float(max_refinements)),
        splitting=jnp.asarray(splitting),
        greedy=jnp.asarray(False),
        reach=jnp.ones(2),
    )


@functools.cache
def program(kernel):
    def chain(target, position, key):
        log_density = log_density_of(target)
        value, gradient = jax.value_and_grad(log_density)(position)

        def transition(point, key):
            point, info = kernel.step(kernel.noise(key, position), point, log_density, params())
            return point, (point, info, jax.value_and_grad(log_density)(point.position))

        start = Point(position, value, gradient * kernel.needs_gradient)
        return jax.lax.scan(transition, start, jax.random.split(key, TRANSITIONS))[1]

    def chains(target, positions):
        keys = jax.random.split(jax.random.key(0), DRAWS)
        return jax.lax.map(lambda each: chain(target, *each), (positions, keys))

    return jax.jit(chains)


@functools.cache
def run(kernel, target):
    """From exact draws, the points, their `Info`, and the density and gradient found afresh."""
    found = program(kernel)(list(TARGETS).index(target), exact_draws(target))
    return jax.tree.map(np.asarray, found)


def uniform_paths(kernel, target):
    """Shaped (chain, 1 + transition, axis)."""
    later = run(kernel, target)[0].position
    return as_uniform(target, np.concatenate([exact_draws(target)[:, None], later], axis=1))


def drift(paths):
    """The worst miss of a quantile of the last draws, in standard errors."""
    shares = (paths[:, -1, :, None] < LEVELS).mean(axis=0)
    return np.max(np.abs(shares - LEVELS) / np.sqrt(LEVELS * (1 - LEVELS) / DRAWS))


def imbalance(paths):
    """How far the flows between cells are from equal both ways, in standard errors (Bowker, 1948).

    A power of a reversible kernel is reversible too, so the first and last draws are compared.
    """
    x, y = np.digitize(paths[..., 0], LEVELS[1:-1]), np.digitize(paths[..., 1], [0.1, 0.5, 0.9])
    cells, flows = 4 * x + y, np.zeros((24, 24))
    np.add.at(flows, (cells[:, 0], cells[:, -1]), 1)
    is_counted = np.triu(flows + flows.T >= 10, 1)
    squares = (flows - flows.T)[is_counted] ** 2 / (flows + flows.T)[is_counted]
    return stats.norm.isf(stats.chi2.sf(squares.sum(), squares.size))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", kernels.NAMES)
class TestEveryKernel:
    def test_exact_draws_move_and_stay_exact(self, name, target):
        paths = uniform_paths(kernels.kernel(name), target)
        assert (paths[:, 0] != paths[:, -1]).all(axis=1).mean() > 0.25
        assert drift(paths) < MAX_STANDARD_ERRORS

    def test_detailed_balance(self, name, target):
        assert imbalance(uniform_paths(kernels.kernel(name), target)) < MAX_STANDARD_ERRORS

    def test_what_it_reports_is_of_the_point_that_it_returns(self, name, target):
        kernel = kernels.kernel(name)
        point, info, (value, gradient) = run(kernel, target)
        assert np.isfinite(value).all()
        np.testing.assert_allclose(point.log_density, value, atol=1e-9)
        np.testing.assert_allclose(point.gradient, gradient * kernel.needs_gradient, atol=1e-9)
        assert ((info.acceptance_rate >= 0) & (info.acceptance_rate < 1 + 1e-12)).all()
        assert (info.n_steps >= 1).all()


def test_hmc_often_refines_in_the_funnel_and_so_moves_in_its_neck():
    _, info, _ = run(hmc.KERNEL, "funnel")
    assert (info.step_size < 0.4).mean() > 0.2
    paths = uniform_paths(hmc.KERNEL, "funnel")
    in_neck = paths[paths[:, 0, 0] < 0.1]  # Where y has an sd under a fifth of the step.
    assert (in_neck[:, 0] != in_neck[:, -1]).all(axis=1).mean() > 0.5


@pytest.mark.parametrize("fault", [{"is_reversible": True}, {"energy_error": 0.0}], ids=str)
def test_the_contract_fails_hmc_without_its_reverse_check_or_accept_test(monkeypatch, fault):
    propose = hmc.propose

    def broken(*args):
        proposal, step_size = propose(*args)
        is_finite = jnp.isfinite(proposal.energy_error)
        wrong = {k: jnp.where(is_finite, x, getattr(proposal, k)) for k, x in fault.items()}
        return proposal._replace(**wrong), step_size

    monkeypatch.setattr(hmc, "propose", broken)
    paths = uniform_paths(hmc.KERNEL._replace(step=functools.partial(hmc.KERNEL.step)), "funnel")
    assert min(drift(paths), imbalance(paths)) > MAX_STANDARD_ERRORS


def test_the_contract_fails_a_kernel_that_is_invariant_but_not_reversible():
    start = as_uniform("funnel", exact_draws("funnel"))
    paths = np.stack([start, (start + 0.02) % 1], axis=1)
    assert drift(paths) < MAX_STANDARD_ERRORS < imbalance(paths)


@quick_jit
@functools.partial(jax.vmap, in_axes=(0, None))
def proposals(phase, tuning):
    """In the funnel, from rows of a position and a momentum."""
    log_density = log_density_of(1)
    start = IntegratorState(phase[:2], phase[2:], *jax.value_and_grad(log_density)(phase[:2]))
    proposal, _ = hmc.propose(log_density, start, tuning, jnp.inf)
    return jnp.concatenate(proposal.end[:2]), proposal


@pytest.mark.parametrize("splitting", [False, True])
@pytest.mark.parametrize("refines", [False, True])
@given(st.integers(0, 10**6), st.floats(0.3, 0.9), st.floats(0.5, 2.5))
def test_hmc_proposes_by_an_involution_that_keeps_volume(
    refines, splitting, seed, step_size, length
):
    rng, nudge = np.random.default_rng(seed), 1e-6
    phase = rng.normal(size=4)
    phase[0] -= 4 * refines
    phase[1] *= np.exp(phase[0] / 2)
    tuning = params(step_size, length, 6 * refines, splitting)
    # By differences, since autodiff does not see through the integrator's limit on speed.
    around = phase + nudge * np.concatenate([np.zeros((1, 4)), np.eye(4), -np.eye(4)])
    ends, there = jax.tree.map(np.asarray, proposals(around, tuning))
    assume(there.is_reversible.all() and abs(there.energy_error[0]) < 10)
    assume((there.refinements == there.refinements[0]).all())
    assume((there.refinements[0] > 0) == refines)
    assert np.abs(ends[0, :2] - phase[:2]).max() > 1e-3
    assert np.linalg.det((ends[1:5] - ends[5:]) / (2 * nudge)) == pytest.approx(1, abs=1e-5)

    starts, back = jax.tree.map(np.asarray, proposals(ends, tuning))
    np.testing.assert_allclose(starts, around, atol=1e-9)
    np.testing.assert_allclose(back.energy_error, -there.energy_error, atol=1e-9)
    np.testing.assert_equal(back.refinements, there.refinements)
    assert back.is_reversible.all()


MALA = """
from blackjax.mcmc import mala

from pullback.sampling.kernels.base import Info, Kernel, Point


def _step(key, point, log_density, params):
    size = params.step_factor * params.step_size
    new, info = mala.build_kernel()(key, mala.MALAState(*point), log_density, size**2 / 2)
    return Point(*new), Info(info.acceptance_rate, info.acceptance_rate, size)


KERNEL = Kernel(_step, target_acceptance=lambda dimension: 0.574)
"""

SAMPLE_BY_MALA = """
import numpy as np
import pullback as pb

fit = pb.sample(pb.Model({"x": pb.Gamma(9, rate=2).expand(2)}), method="mala", seed=1)
assert fit.tuning.method == "mala" and not fit.problems, fit.problems
np.savez("fit.npz", x=fit.draws["x"], **fit.stats)
"""


def test_a_new_kernel_is_one_file(tmp_path):
    package = shutil.copytree(Path(pb.__file__).parent, tmp_path / "pullback")
    (package / "sampling" / "kernels" / "mala.py").write_text(MALA)
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", SAMPLE_BY_MALA], cwd=tmp_path, env=env, check=True)
    with np.load(tmp_path / "fit.npz") as fit:
        assert_moments(fit["x"], 4.5, 1.5)
        assert (fit["n_steps"] == 1).all()
        assert fit["acceptance_rate"].mean() == pytest.approx(0.574, abs=0.1)
