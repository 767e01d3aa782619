"""Comparisons, conflict curves, tipping points and operating characteristics."""

import sys

import matplotlib.figure
import numpy as np
import pytest
from scipy import special, stats

import pullback as pb
from pullback import borrowing
from pullback.borrowing import conflicts, rates, scenarios, tipping
from tests.borrowing import trials
from tests.borrowing.trials import HIGHER, LOGITS, binomial, normal

TYPE_I = {-1.6: 0.0036, 0: 0.0164, 0.8: 0.0337, 1.6: 0.0619, 3.2: 0.1229, 6: 0.0644}
CHARACTERISTICS = ("type_i_error", "power", "bias", "coverage")


def rows(table, name, analysis="commensurate"):
    return table[name][table["analysis"] == analysis]


def assert_within_error(table, name, expected):
    assert (abs(rows(table, name) - expected) < 4.5 * rows(table, f"{name}_mcse")).all()


def drawn(table):
    return table.plot(matplotlib.figure.Figure().subplots(1, 4))


def test_the_type_i_error_curve():
    table = borrowing.operating_characteristics(normal(treatment=0), HIGHER, list(TYPE_I), effect=2)
    np.testing.assert_allclose(rows(table, "type_i_error"), list(TYPE_I.values()), atol=6e-5)
    # With no borrowing, the estimate is a normal shrunk by the treatment arm's prior.
    shrink, truth = 25 / 25.5, 10.8 + np.array(list(TYPE_I))
    bias, sd = (1 - shrink) * (10 - truth - 2), np.sqrt(0.5 * shrink**2 + 0.5)
    reach = stats.norm.isf(0.025) * np.sqrt(0.5 * shrink + 0.5)
    expected = {
        "bias": bias,
        "power": stats.norm(2 + bias, sd).sf(reach),
        "coverage": stats.norm(bias, sd).cdf(reach) - stats.norm(bias, sd).cdf(-reach),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(rows(table, name, "no borrowing"), values, atol=1e-8)
    axes = drawn(table)
    np.testing.assert_array_equal(axes[1].lines[2].get_ydata(), rows(table, "power", "pooled"))


def test_simulation_agrees_with_quadrature():
    lower = borrowing.Success("difference", below=0.5, probability=0.8)
    options = {"effect": -0.5, "level": 0.7, "references": False, "trials": 100}
    exact, sampled = (
        borrowing.operating_characteristics(
            normal(treatment=0), lower, [-2], method=method, **options
        )
        for method in ("quadrature", "sample")
    )
    for name in CHARACTERISTICS:
        assert_within_error(sampled, name, exact[name])


def test_a_binomial_design_matches_the_sum_over_every_outcome():
    n, drifts, outcomes = 10, np.array([-1, 0, 1.5]), np.arange(11)
    rule = borrowing.Success("odds_ratio", above=1, probability=0.9)
    model = binomial(control=(0, n), treatment=(0, n))
    table = borrowing.operating_characteristics(
        model, rule, drifts, effect=4, trials=4000, references=False
    )
    assert "\n4000 trials were simulated at each drift" in repr(table)
    control = np.array([trials.linked((30, 100), (k, n)) for k in outcomes])
    treated = np.array([trials.alone(k, n) for k in outcomes])
    wins = (control.cumsum(axis=1) - control / 2) @ treated.T > 0.9

    def over_trials(values, odds_ratio):
        logits = special.logit(0.3) + drifts[:, None]
        c, t = (stats.binom.pmf(outcomes, n, special.expit(logits + x)) for x in (0, odds_ratio))
        return np.einsum("dc,dt,ct->d", c, t, values)

    assert_within_error(table, "type_i_error", over_trials(wins, 0))
    assert_within_error(table, "power", over_trials(wins, np.log(4)))
    estimates = treated @ LOGITS - (control @ LOGITS)[:, None]
    assert_within_error(table, "bias", over_trials(estimates, np.log(4)) - np.log(4))
    np.testing.assert_allclose(table["control"], special.expit(special.logit(0.3) + drifts))


def test_the_error_allows_for_trials_that_share_a_fit():
    rng, exact, fit = np.random.default_rng(0), np.linspace(-1, 1, 6), np.array([0, 0, 1, 1, 2, 2])

    def study():
        values, counts = exact + rng.normal(0, 0.2, 3)[fit], rng.multinomial(1000, [1 / 6] * 6)
        return rates.average(values, np.full(6, 0.04), counts, [fit, np.arange(6)])

    means, errors = np.transpose([study() for _ in range(2000)])
    assert errors.mean() == pytest.approx(means.std(), rel=0.06)


def test_fits_that_fail_are_counted_and_shown():
    with pytest.warns(pb.SamplingWarning, match="failed their diagnostics .low_ess"):
        model = binomial(control=(0, 10), treatment=(0, 10))
        table = borrowing.operating_characteristics(
            model, HIGHER, [-1, 1], trials=2000, references=False, draws=50
        )
    assert table["flagged_trials"].tolist() == [2000, 2000] and np.isfinite(table["bias"]).all()
    assert "failed their diagnostics" in repr(table)
    assert "failed diagnostics" in drawn(table)[0].get_legend_handles_labels()[1]


def test_simulated_survival_follows_its_hazards():
    history = borrowing.SurvivalArm([0.5, 0.5, 3], [1, 1, 1])  # Hazards of 1 and 1/2.
    arm = borrowing.SurvivalArm(np.full(50, 3), 0)
    model = borrowing.commensurate(
        historical=history, control=arm, treatment=arm, prior=pb.Normal(0, 1), precision=1, cuts=[1]
    )
    [truth] = scenarios.scenarios_for(model, np.log([2]), "hazard_ratio", [0.25])
    data = scenarios.simulate(model, truth, 400, [2.0, 4.0], np.random.default_rng(0))
    for arm, (early, late) in {"c": (2, 1), "t": (0.5, 0.25)}.items():
        dies = np.array([-np.expm1(-early), np.exp(-early) * -np.expm1([-late, -3 * late]).mean()])
        for name, each in {"events": dies, "exposure": dies / [early, late]}.items():
            found = data[f"{name}_{arm}"]
            assert (abs(found.mean(axis=0) - 50 * each) < 4.5 * stats.sem(found)).all()


def test_a_comparison_with_the_references():
    model = normal(treatment=13.5)
    exact = borrowing.compare(model, HIGHER)
    assert rows(exact, "patients_borrowed") == pytest.approx(3.590, abs=5e-4)
    assert rows(exact, "patients_borrowed", "pooled") == pytest.approx(8 * 1.64 / 2)
    assert rows(exact, "control_upper", "no borrowing") == pytest.approx(12.4 + 1.959964 / 2**0.5)
    np.testing.assert_array_equal(exact.to_pandas()["difference"], exact["difference"])
    points = drawn(exact)[2].collections[1].get_offsets()
    np.testing.assert_array_equal(points[:, 0], exact["patients_borrowed"])


def test_patients_borrowed_for_a_risk():
    angles = np.arcsin(np.sqrt(trials.RISKS))
    posteriors = trials.linked((30, 100), (4, 30)), trials.alone(4, 30)
    sd, sd_alone = (trials.moments(each, angles)[1] for each in posteriors)
    value, error, _ = borrowing.patients_borrowed(binomial(control=(4, 30)))
    assert abs(value - 30 * (sd_alone**2 / sd**2 - 1)) < 4.5 * error < 4


def test_borrowing_fades_with_conflict():
    table = borrowing.conflict(normal(), [0, 1.6, 4, 60])
    assert table["mean_c"][1] == pytest.approx(12.4) == 10.8 + table.observed
    assert rows(table, "control")[1] == pytest.approx(11.859203, abs=1e-6)
    agreeing, observed, conflicting, far = rows(table, "patients_borrowed")
    assert agreeing > observed > 0 > conflicting and abs(far) < 0.02
    np.testing.assert_array_equal(drawn(table)[0].lines[0].get_ydata(), rows(table, "control"))


def test_conflict_moves_a_count_or_shifts_the_current_trial(x64):
    observed, drifts, data = conflicts.moved_controls(binomial(), [-9, 0, 0.01, 1, 9])
    assert data["events_c"].tolist() == [0, 9, 16, 30]
    assert [observed, *drifts[1:3]] == pytest.approx(np.log([14 / 9, 1, 8 / 3]))

    def survival(stretch):
        history, arm = (borrowing.SurvivalArm([x, 3 * x], [1, 1]) for x in (1, stretch))
        return normal(historical=history, control=arm)

    observed, _, data = conflicts.moved_controls(survival(1), np.log([0.5]))
    shifted = survival(1).with_data({"shift": data["shift"][0]})
    gaps = [
        shifted.unconstrained_log_density(u) - survival(2).unconstrained_log_density(u)
        for u in np.eye(3)
    ]
    assert observed == 0 and np.ptp(gaps) < 1e-12


def test_the_tipping_point_is_where_the_rule_is_just_met():
    def probability(precision):
        return 1 - borrowing.quadrature(normal(precision, treatment=13.8)).cdf("difference", 0)

    def spike(weight):
        return borrowing.SpikeAndSlab(spike=100, slab=0.01, spike_weight=weight)

    fixed = borrowing.tipping_point(normal(treatment=13.8), HIGHER)
    assert probability(fixed.value) == pytest.approx(0.975, abs=1e-8)
    np.testing.assert_array_equal(fixed["success"], fixed["precision"] > fixed.value)
    assert drawn(fixed)[1].lines[-1].get_xdata()[0] == fixed.value
    mixed = borrowing.tipping_point(normal(spike(0.5), treatment=13.8), HIGHER, over="spike_weight")
    assert probability(spike(mixed.value)) == pytest.approx(0.975, abs=1e-8)
    assert borrowing.tipping_point(normal(treatment=20), HIGHER).value is None


def test_noise_makes_no_extra_tipping_points():
    gaps, errors = np.array([-5, 1, -1, 1, 5, 1, -1, 5.0]), np.ones(8)
    assert tipping.clear_crossings(np.arange(8.0), gaps, errors, False) == [(1.5, 0, 4)]


def test_a_table_keeps_text_as_text_and_names_a_missing_extra(monkeypatch):
    table = borrowing.Table({"<b>": ["<i>"], "x": [0.12345], "x_mcse": [0.002]}, ["<script>"])
    assert "0.1235 ± 0.0020" in repr(table)
    assert not {"<b>", "<i>", "<script>"} & set(table._repr_html_().replace(">", "> ").split())
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r'pip install "pullback\[plot\]"'):
        borrowing.compare(normal()).plot()
