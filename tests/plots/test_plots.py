import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import pullback as pb
from pullback.checks.calibration import uniformity
from tests import worked_examples


def new_axes(count=1):
    return Figure().subplots(1, count)


def lines(ax):
    return {line.get_label(): np.array(line.get_data(), float) for line in ax.lines}


def test_scales_shows_both_normalised_densities_and_both_modes():
    natural, free = pb.plots.scales(worked_examples.event_rate(), axes=new_axes(2))
    posterior = stats.gamma(8, scale=1 / 14)
    (x, density), *modes = lines(natural).values()
    np.testing.assert_allclose(density, posterior.pdf(x), rtol=1e-4)
    assert posterior.cdf(x[-1]) - posterior.cdf(x[0]) > 0.997
    assert [each[0, 0] for each in modes] == pytest.approx([7 / 14, 8 / 14])
    (u, density), *modes = lines(free).values()
    np.testing.assert_allclose(density, posterior.pdf(np.exp(u)) * np.exp(u), rtol=1e-4)
    assert [each[0, 0] for each in modes] == pytest.approx(np.log([7 / 14, 8 / 14]))


def test_scales_says_when_a_mode_is_on_the_boundary_and_keeps_names_as_text():
    name = r"$\notacommand$"
    natural, free = pb.plots.scales(pb.Model({name: pb.Exponential(rate=1)}), axes=new_axes(2))
    assert "constrained mode: 0, boundary" in lines(natural)
    assert np.isnan(lines(free)["constrained mode: boundary"][0]).all()
    natural.figure.draw_without_rendering()


def test_scales_marks_the_higher_of_two_peaks():
    mixture = pb.Mixture([0.3, 0.7], [pb.Normal(-8, 0.1), pb.Normal(8, 1)])
    natural, _ = pb.plots.scales(mixture, axes=new_axes(2))
    assert {"constrained mode: -8", "unconstrained mode: -8"} < set(lines(natural))


def test_truncation_shows_both_densities_and_the_mass():
    ax = pb.plots.truncation(pb.Normal(0, 1).truncate(-1, 2), ax=new_axes())
    (around, parent), (inside, kept) = lines(ax).values()
    np.testing.assert_allclose(parent, stats.norm.pdf(around))
    np.testing.assert_allclose(kept, stats.truncnorm.pdf(inside, -1, 2))
    assert (inside[0], inside[-1]) == (-1, 2)
    assert "0.8186" in ax.get_title()


def test_a_window_in_a_far_tail_is_drawn_in_log_space():
    ax = pb.plots.truncation(pb.Normal(0, 1).truncate(40, 41), ax=new_axes())
    (around, parent), (inside, kept) = lines(ax).values()
    np.testing.assert_allclose(parent, stats.norm.logpdf(around))
    np.testing.assert_allclose(kept, stats.truncnorm.logpdf(inside, 40, 41), atol=1e-9)
    assert (ax.get_ylabel(), "exp(-804.61)" in ax.get_title()) == ("log density", True)


def test_log_det_error_draws_the_error_and_not_the_failures_of_autodiff():
    def log_det(u):
        return jax.nn.log_sigmoid(u)  # Lacks log_sigmoid(-u).

    wrong = pb.bijector(jax.nn.sigmoid, log_det=log_det)
    drawn = lines(pb.plots.log_det_error(wrong, limits=(-5, 45), ax=new_axes()))
    u, error = drawn["error"]
    np.testing.assert_allclose(error[u < 15], np.logaddexp(0, u[u < 15]), rtol=1e-6)
    assert np.isnan(error[u > 37]).all()
    assert set(u[np.isnan(error)]) == set(drawn["autodiff has no digits"][0])


def test_log_density_error_points_to_the_parameter_at_fault():
    model = pb.Model({"mu": pb.Normal(0, 1).expand(2), "tau": pb.Gamma(2, rate=1)})

    def no_jacobian(u):
        return 100 - (u[:2] ** 2).sum() / 2 + u[2] - np.exp(u[2])

    drawn = lines(pb.plots.log_density_error(no_jacobian, model, ax=new_axes()))
    np.testing.assert_allclose(drawn["moving mu"][1], 0, atol=1e-12)
    np.testing.assert_allclose(drawn["moving tau"][1], 0.5 - drawn["moving tau"][0], atol=1e-12)

    def broken(u):
        return no_jacobian(u) + np.log(u[2])

    drawn = lines(pb.plots.log_density_error(broken, model, ax=new_axes()))
    assert drawn["NaN or infinite"][0].tolist() == [u for u in drawn["moving tau"][0] if u < 0]


def calibration(**ranks):
    p_values = {name: uniformity(each) for name, each in ranks.items()}
    return pb.Calibration("calibration", "pass", ranks=ranks, p_values=p_values)


def test_ranks_shows_the_worst_element_against_a_binomial_band():
    ranks = np.random.default_rng(0).integers(100, size=(200, 3))
    ranks[:, 1] //= 2
    right, wrong = pb.plots.ranks(calibration(a=ranks[:, 0], b=ranks), axes=new_axes(2))
    assert wrong.get_title().startswith("b[1]")
    assert (
        wrong.patches[1].get_data().values.tolist()
        == np.bincount(ranks[:, 1] // 10, minlength=10).tolist()
    )
    band = right.patches[0]
    assert (band.get_y(), band.get_y() + band.get_height()) == stats.binom.interval(0.999, 200, 0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pb.plots.scales(worked_examples.commensurate()), "one scalar parameter"),
        (lambda: pb.plots.scales(pb.positive()), "a pb.Model or a distribution"),
        (lambda: pb.plots.truncation(pb.Normal(0, 1)), r"\.truncate"),
        (lambda: pb.plots.truncation(pb.Normal(0, 1).truncate([0, 1])), "Pass one distribution"),
        (lambda: pb.plots.log_det_error(jnp.exp), "takes a bijector"),
        (lambda: pb.plots.log_det_error(pb.real(), limits=(1, 0)), "increasing"),
        (lambda: pb.plots.ranks(calibration(a=np.arange(100)), "b"), r"some of \['a'\]"),
        (lambda: pb.plots.ranks(calibration(a=np.arange(100)), axes=[]), "needs 1 axes"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
