"""Warm-up's decisions, against made-up posteriors. Nothing here is compiled."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pullback.sampling import kernels
from pullback.sampling.adaptation.policy import PLANNED, Options, warm_up
from pullback.sampling.stages import QUARTER_TURN, Controls, Stage, Summary
from pullback.sampling.state import SCOUT_WINDOW, WINDOW

EASY = Summary(0, 1, 0.9, 0, 0, 0, 0, 0)
HMC = Options("hmc", dimension=5, scouts=8)


def play(respond=lambda stage: {}, options=HMC):
    """The stages and the outcome, where ``respond`` says how each summary is not the easy one."""
    policy, stages, summary = warm_up(options), [], None
    try:
        while True:
            stages.append(policy.send(summary))
            summary = EASY._replace(**respond(stages[-1]))
    except StopIteration as end:
        return stages, end.value


def test_an_easy_posterior_gets_the_plan():
    stages, outcome = play()
    assert (outcome.iterations, outcome.events) == (PLANNED, ())
    assert [stage.scouts for stage in stages] == [8, 8, 1, 1, 1, 1]
    assert [stage.prelude for stage in stages].count("commit") == 1
    assert outcome.stage.controls.length == QUARTER_TURN


def test_scouts_go_on_while_they_climb():
    climbing = iter([1, 1, 1, 1])
    stages, _ = play(lambda stage: {"climbing": next(climbing, 0)})
    assert sum(stage.scouts > 1 for stage in stages) == 5


def test_strays_are_reviewed_before_the_next_window():
    stages, _ = play(lambda stage: {"strays": 0.25 * (stage.draws == 56)})
    assert [stage.prelude for stage in stages[-3:]] == ["", "regroup", ""]


def test_chains_that_disagree_learn_again():
    r_hats = iter([2.0])
    stages, outcome = play(lambda stage: {"r_hat": next(r_hats, 1)} if is_measured(stage) else {})
    assert stages[-2].refit
    assert outcome.events == (f"Added {3 * WINDOW} iterations for the chains to settle.",)


def is_measured(stage):
    return stage.draws and not stage.refit


@pytest.mark.parametrize("kernel", ["hmc", "nuts"])
def test_the_step_is_cut_until_trajectories_are_stable(kernel):
    def respond(stage):
        return {"unstable": 0.2 * stage.thin * (stage.controls.step_size > 0.2)}

    _, outcome = play(respond, HMC._replace(kernel=kernel))
    assert 0.2 * 0.6 < outcome.stage.controls.step_size <= 0.2


@pytest.mark.parametrize("kernel", ["hmc", "nuts"])
def test_a_wall_does_not_shrink_the_step(kernel):
    options = HMC._replace(kernel=kernel)
    _, outcome = play(lambda x: {"unstable": 0.3 * x.thin, "unresolved": 0.3 * x.thin}, options)
    assert outcome.stage.controls.step_size == play(options=options)[1].stage.controls.step_size
    assert outcome.stage.controls.max_refinements == 0


@pytest.mark.parametrize("sd", [1, 4, 16])
def test_the_length_grows_to_suit_an_axis_that_the_metric_missed(sd):
    _, outcome = play(lambda stage: {"jump": 1 - math.cos(stage.controls.length / sd)})
    assert outcome.stage.controls.length == pytest.approx(sd * QUARTER_TURN)


def test_a_length_that_does_not_pay_is_not_kept():
    _, outcome = play(lambda stage: {"jump": 0.01 * stage.controls.length**0.25})
    assert (outcome.stage.controls.length, outcome.events) == (QUARTER_TURN, ())


def test_an_earlier_tuning_is_kept_only_if_it_suits():
    options = HMC._replace(earlier=Stage("hmc", Controls(step_size=0.3), 1000))
    stages, outcome = play(options=options)
    assert outcome.stage.controls.step_size == 0.3
    assert not any(stage.refit for stage in stages)
    stages, outcome = play(lambda stage: {"misfit": 5}, options)
    assert stages[2].prelude == "restart"
    assert outcome.stage == play()[1].stage


def with_transport(widest_sd, pull=0, added=1000, widest_after=1, **options):
    """The preludes that concern a transport, and the outcome."""
    seen = []

    def respond(stage):
        seen.extend({stage.prelude} - {"", "commit"})
        is_conditioned = "anchor" in seen and "release" not in seen
        found = {"probe": pull, "condition": added * (added < stage.max_work)}.get(stage.prelude, 0)
        return {"widest_sd": widest_after if is_conditioned else widest_sd, "found": found}

    return seen, play(respond, HMC._replace(work=1000, may_condition=True, **options))[1]


@pytest.mark.parametrize(
    ("posterior", "preludes"),
    [
        ({"widest_sd": 1}, []),
        ({"widest_sd": 1.1, "pull": 1}, ["probe"]),
        ({"widest_sd": 1.1, "pull": 4}, ["probe", "condition", "anchor"]),
        ({"widest_sd": 2}, ["condition", "anchor"]),
        ({"widest_sd": 2, "added": 1e9}, ["condition"]),
        ({"widest_sd": 2, "widest_after": 3}, ["condition", "anchor", "release"]),
        ({"widest_sd": 2, "added": 5e5, "widest_after": 1.5}, ["condition", "anchor", "release"]),
        # Five times fewer gradients, at twenty times the work for each.
        ({"widest_sd": 3, "added": 4e5, "widest_after": 2}, ["condition", "anchor", "release"]),
        ({"widest_sd": 3, "added": 4e5, "widest_after": 1.2}, ["condition", "anchor"]),
    ],
    ids=str,
)
def test_a_transport_is_sought_for_a_slow_posterior_or_a_neck_and_kept_if_it_pays(
    posterior, preludes
):
    seen, outcome = with_transport(**posterior)
    assert seen == preludes
    assert any("did not pay" in event for event in outcome.events) == ("release" in preludes)


@pytest.mark.parametrize("warmup", [384, 400, 450, 500, 1000])
def test_a_transport_that_is_given_up_late_keeps_to_an_exact_budget(warmup):
    seen, outcome = with_transport(2, widest_after=2.5, warmup=warmup)
    assert (seen[-1], outcome.iterations) == ("release", warmup)


SHARES = st.sampled_from([0, 0, 0.02, 0.5, 1, math.nan])
FACTORS = st.sampled_from([1, 1, 1e-3, 0.4, 3, 1e6, math.nan])
SUMMARIES = st.builds(
    Summary, st.just(0), FACTORS, *6 * [SHARES], *3 * [FACTORS], SHARES, *2 * [FACTORS]
).map(Summary._asdict)


@given(
    st.lists(SUMMARIES, min_size=1, max_size=5),
    st.sampled_from(kernels.NAMES),
    st.none() | st.integers(0, 20_000),
)
def test_whatever_it_sees_warm_up_ends_within_its_budget_in_an_exact_kernel(seen, kernel, warmup):
    summaries = iter(seen * 1000)
    options = HMC._replace(kernel=kernel, warmup=warmup, work=1000, may_condition=True)
    stages, outcome = play(lambda stage: next(summaries), options)
    per_draw = kernels.kernel(kernel).transitions_per_draw(options.dimension)
    assert sum(stage.draws * stage.thin for stage in stages) == outcome.iterations * per_draw
    assert outcome.iterations == warmup or (warmup is None and outcome.iterations <= 3200)
    assert all(x.draws <= (SCOUT_WINDOW if x.scouts > 1 else WINDOW) for x in stages)
    controls = outcome.stage.controls
    assert (outcome.stage.kernel, outcome.stage.thin) == (kernel, per_draw)
    assert not (controls.greedy or controls.gain)
    assert 0 < controls.step_size < math.inf
    assert 0 < controls.length < math.inf


@pytest.mark.parametrize(("mixtures", "jumps"), [(0, 0), (2, 2), (1000, 3)])
def test_each_mixture_jumps_as_far_as_that_costs_less_than_the_trajectory(mixtures, jumps):
    stages, outcome = play(options=HMC._replace(mixtures=mixtures))
    assert outcome.stage.controls.jumps == jumps
    assert {stage.controls.jumps for stage in stages if stage.controls.greedy} == {0}
