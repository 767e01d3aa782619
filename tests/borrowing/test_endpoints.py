"""Counts, survival, several studies and covariates."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import pullback as pb
from pullback import borrowing
from pullback.checks.calibration import uniformity
from tests.borrowing import trials
from tests.borrowing.trials import RISKS, binomial, from_frame, moments
from tests.compiling import quick_jit
from tests.sampling.assertions import assert_moments


def test_the_binomial_example_and_its_contrasts():
    draws = pb.sample(binomial(), seed=1).draws
    assert_moments(draws["p_c"], 0.368423, 0.073092)
    assert_moments(draws["p_h"], 0.309554, 0.043773)
    assert_moments(draws["tau"], 4.363086, 2.873465)
    assert_moments(draws["p_t"], *moments(trials.alone(20, 30), RISKS))
    c, t = draws["p_c"], draws["p_t"]
    np.testing.assert_allclose(draws["difference"], t - c, atol=1e-14)
    np.testing.assert_allclose(draws["risk_ratio"], t / c)
    np.testing.assert_allclose(draws["odds_ratio"], t / (1 - t) / (c / (1 - c)))


@pytest.mark.parametrize(("history", "control"), [(30, 0), (30, 30), (0, 0), (100, 30)])
def test_zero_events_and_all_events(history, control):
    fit = pb.sample(binomial((history, 100), (control, 30), (control, 30)), seed=1)
    expected = trials.linked((history, 100), (control, 30))
    assert_moments(fit.draws["theta_c"], *moments(expected, trials.LOGITS))
    assert_moments(fit.draws["theta_t"], *moments(trials.alone(control, 30), trials.LOGITS))


def test_a_binomial_spike_and_slab():
    precision = borrowing.SpikeAndSlab(spike=200, slab=trials.GAMMA, spike_weight=0.6)

    def link(drift):
        return 0.6 * stats.norm(0, 200**-0.5).pdf(drift) + 0.4 * trials.GAMMA_LINK(drift)

    for control in (0, 12, 18):
        fit = pb.sample(binomial(control=(control, 30), precision=precision), seed=control)
        expected = trials.linked((30, 100), (control, 30), link)
        assert_moments(fit.draws["theta_c"], *moments(expected, trials.LOGITS))


def test_several_studies_give_the_published_meta_analytic_prior():
    """Ankylosing spondylitis. A control of one patient in two outcomes averages to the prior."""
    events, n = [23, 12, 19, 9, 39, 6, 9, 10], [107, 44, 51, 39, 139, 20, 78, 35]
    for outcome in (0, 1):
        model = borrowing.commensurate(
            historical=list(map(borrowing.BinomialArm, events, n, strict=True)),
            control=borrowing.BinomialArm(outcome, 1),
            prior=pb.Normal(0, 2),
            precision=math.inf,
        )
        found = pb.sample(model, seed=1).summary("p_c")["p_c"]
        mean, variance = 0.258278, 0.087414**2
        expected = mean + variance * (outcome - mean) / (mean * (1 - mean))
        assert abs(found["mean"] - expected) < 4.5 * found["mcse_mean"] < 0.01


def test_covariates_match_a_linear_regression():
    frame = trials.patients()
    model = borrowing.commensurate(
        **from_frame(borrowing.NormalArm, values="value", sd=1),
        prior=pb.Normal(0, 10),
        precision=4,
        between_study_sd=0,
        coefficient_prior=pb.Normal(0, 1),
    )
    arms = [frame.arm.isin(labels) for labels in (["a", "b"], ["placebo"], ["drug"])]
    covariates = [x - x[~arms[0]].mean() for x in (frame.age, frame.sex == "male")]
    x = np.column_stack(arms + covariates).astype(float)
    precision = x.T @ x + np.diag([0.01, 0, 0.01, 1, 1])
    precision[:2, :2] += [[4, -4], [-4, 4]]
    means, sds = np.linalg.solve(precision, x.T @ frame.value), np.diag(np.linalg.inv(precision))
    fit = pb.sample(model, seed=1)
    assert fit.parameters == ("theta_h", "theta_c", "theta_t", "beta_age", "beta_sex_male")
    for name, mean, variance in zip(fit.parameters, means, sds, strict=True):
        assert_moments(fit.draws[name], mean, variance**0.5)


def test_contrasts_average_over_the_current_patients():
    frame = trials.patients()
    model = borrowing.commensurate(
        **from_frame(borrowing.BinomialArm, covariates=["age"], events="response"),
        prior=pb.Normal(0, 1),
        precision=1,
        between_study_sd=0,
    )
    draws = model.sample_prior(0, 5)
    age = frame.age[frame.arm.isin(["placebo", "drug"])].to_numpy()
    offsets = np.outer(draws["beta_age"], age - age.mean())
    c, t = (special.expit(draws[f"theta_{k}"][:, None] + offsets).mean(axis=1) for k in "ct")
    np.testing.assert_allclose(draws["difference"], t - c)
    np.testing.assert_allclose(np.log(draws["odds_ratio"]), special.logit(t) - special.logit(c))
    conditional = np.exp(draws["theta_t"] - draws["theta_c"])
    np.testing.assert_allclose(draws["conditional_odds_ratio"], conditional)


def assert_calibrated(model, simulate, count=128):
    """As pb.calibrate, with the fits side by side. Posteriors must also narrow their priors."""
    truths, rng = model.sample_prior(0, count), np.random.default_rng(0)
    data = [simulate({k: x[i] for k, x in truths.items()}, rng) for i in range(count)]
    datasets = {name: np.array([each[name] for each in data]) for name in data[0]}
    fits = pb.sample_many(model, datasets, seed=0, draws=495)
    for name, truth in truths.items():
        thinned = fits.draws[name].reshape(count, -1, *truth.shape[1:])[:, ::20]
        assert uniformity((thinned < truth[:, None]).sum(axis=1)).min() > 2e-4, name
        if name.startswith(("theta", "beta", "log")):
            assert (thinned.var(axis=1).mean(axis=0) < 0.7 * truth.var(axis=0)).all(), name


def survival(precision, **options):
    return borrowing.commensurate(
        **from_frame(borrowing.SurvivalArm, trials.patients(12), time="time", event="died"),
        prior=pb.Normal(0, 0.5),
        precision=precision,
        log_hazard_ratio_prior=pb.Normal(0, 0.5),
        between_study_sd=0,
        coefficient_prior={"age": pb.Normal(0, 0.05), "sex_male": pb.Normal(0, 0.5)},
        cuts=[0.5],
        **options,
    )


def test_survival_is_calibrated():
    model, frame = survival(pb.Gamma(4, rate=1)), trials.patients(12)
    covariates = np.column_stack([frame.age, frame.sex == "male"])
    covariates -= covariates[24:].mean(axis=0)

    def simulate(truth, rng):
        theta_t = truth["theta_c"] + truth["log_hazard_ratio"]
        baseline = np.repeat([truth["theta_h"], truth["theta_c"], theta_t], [24, 12, 12], axis=0)
        offsets = covariates @ [truth["beta_age"], truth["beta_sex_male"]]
        early, late = rng.exponential(np.exp(-baseline.T - offsets))
        wait, censoring = np.where(early < 0.5, early, 0.5 + late), rng.uniform(0.2, 3, 48)
        simulated = frame.assign(time=np.minimum(wait, censoring), died=wait < censoring)
        arms = from_frame(borrowing.SurvivalArm, simulated, time="time", event="died")
        data = borrowing.commensurate(**arms, prior=pb.Normal(0, 1), precision=1, cuts=[0.5]).data
        return {k: x for k, x in data.items() if k.startswith(("events", "exposure"))}

    assert_calibrated(model, simulate)


def test_rates_from_several_studies_are_calibrated():
    exposure = {"h": np.array([30.0, 8.0, 15.0]), "c": 10.0, "t": 4.0}
    model = borrowing.commensurate(
        historical=[borrowing.PoissonArm(0, x) for x in exposure["h"]],
        control=borrowing.PoissonArm(0, exposure["c"]),
        treatment=borrowing.PoissonArm(0, exposure["t"]),
        prior=pb.Normal(-0.5, 0.7),
        precision=pb.LogNormal(1.5, 0.7),
        between_study_sd=pb.LogNormal(-1, 0.4),
    )

    def simulate(truth, rng):
        thetas = {"h": truth["theta_study"], "c": truth["theta_c"], "t": truth["theta_t"]}
        return {f"events_{k}": rng.poisson(exposure[k] * np.exp(x)) for k, x in thetas.items()}

    assert_calibrated(model, simulate)
    draws = model.sample_prior(0, 5)
    np.testing.assert_allclose(draws["rate_ratio"], np.exp(draws["theta_t"] - draws["theta_c"]))
    np.testing.assert_allclose(draws["difference"], draws["rate_t"] - np.exp(draws["theta_c"]))


def test_a_summed_out_component_is_the_written_model_in_other_coordinates(x64):
    mixture = pb.Mixture([0.0, 1.0], [pb.Gamma(200, rate=1), trials.GAMMA])
    summed, written = survival(mixture), survival(mixture, sum_out_mixture=False)

    def as_written(z):
        values = summed.constrain(z)
        derived = summed.definition.derived_values(values, summed.data)
        return written.unconstrain({k: (values | derived)[k] for k in written.definition.params})

    @quick_jit
    def both(z):
        jacobian = jnp.delete(jax.jacfwd(as_written)(z), 5, axis=1)
        moved = written.unconstrained_log_density(as_written(z)) + jnp.linalg.slogdet(jacobian)[1]
        return summed.unconstrained_log_density(z), moved + jax.scipy.stats.norm.logpdf(z[5])

    np.testing.assert_allclose(*both(np.random.default_rng(0).normal(0, 0.3, summed.dimension)))


@given(st.lists(st.tuples(st.integers(0, 8), st.booleans()), max_size=20))
def test_survival_times_are_split_at_the_cuts(patients):
    time, event = np.array([*patients, (7, False)], float).T
    arm = borrowing.SurvivalArm(time, event)
    data = borrowing.commensurate(
        historical=arm, control=arm, prior=pb.Normal(0, 1), precision=1, cuts=[2, 5]
    ).data
    for i, cut in enumerate([2, 5, math.inf], start=1):
        assert data["events_c"][:i].sum() == event[time <= cut].sum()
        assert data["exposure_c"][:i].sum() == np.minimum(time, cut).sum()


def test_observations_reduce_to_their_summaries():
    assert vars(borrowing.NormalArm.from_observations([1, 2, 6], sd=2)) == vars(
        borrowing.NormalArm(mean=3, sd=2, n=3)
    )
    assert vars(borrowing.BinomialArm.from_observations([True, False, True])) == vars(
        borrowing.BinomialArm(events=2, n=3)
    )
    assert vars(borrowing.PoissonArm.from_observations([0, 4], [1.5, 2])) == vars(
        borrowing.PoissonArm(events=4, exposure=3.5, n=2)
    )
