"""A changed closure gives the new answer, and a model that is built again compiles nothing."""

import contextlib
import dataclasses
import functools
import subprocess
import sys
import threading
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pullback as pb
from pullback.model import identity, refresh
from tests.sampling.assertions import assert_moments

PRIOR = {"x": pb.Normal(0, 10)}
SHRINK = 4 / 4.01  # The posterior mean over the mean of four observations.


def normal_mean(y):
    return pb.Model(PRIOR, lambda x: pb.Normal(x, 1).log_prob(y).sum())


@contextlib.contextmanager
def compiling_nothing(caplog):
    with jax.log_compiles():
        yield
        assert "Compiling" not in caplog.text
        jax.jit(lambda: jnp.ones(3))()
        assert "Compiling" in caplog.text


def test_every_call_sees_an_array_that_was_changed_in_place():
    y = np.zeros(4)
    model = pb.Model(
        PRIOR,
        observed=lambda x: {"shifted": pb.Normal(x - y, 1)},
        derived=lambda x: {"gap": x - y[0]},
        data={"shifted": np.zeros(4)},
    )
    for value in (0.0, 5.0):
        y[:] = value
        mean = SHRINK * value
        assert_moments(pb.sample(model, seed=1).draws["x"], mean, 4.01**-0.5)
        assert pb.find_map(model, scale="constrained").params["x"] == pytest.approx(mean, abs=1e-6)
        prior = model.sample_prior(1, 3)
        np.testing.assert_allclose(prior["x"] - prior["gap"], value, atol=1e-12)
        expected = -0.5 * np.log(2 * np.pi) - value**2 / 2
        assert model.terms({"x": 0.0})["shifted"] == pytest.approx(4 * expected)
        np.testing.assert_allclose(pb.log_likelihood(model, {"x": 0.0})["shifted"], expected)
        predicted = pb.predict(model, {"x": np.zeros(1000)}, seed=1)["shifted"]
        assert abs(predicted.mean() + value) < 4 / predicted.size**0.5


@dataclasses.dataclass
class Holder:
    value: float = 0.0
    lock: object = dataclasses.field(default_factory=threading.Lock)

    @property
    def doubled(self):
        return 2 * self.value

    def log_density(self, x):
        return x * self.doubled / 2


STATE = Holder()
FRAME = pd.DataFrame({"value": [0.0], "text": ["a"]})
SETTINGS = types.ModuleType("settings")
value = SETTINGS.value = 0.0


def reads_global(x):
    return x * value


def imports_inside(x):
    from . import settings

    return x * settings.value


PACKAGE = types.ModuleType("package_of_a_user")
PACKAGE.settings = SETTINGS


def loop_body(total, _):
    return total * value, None


@jax.custom_jvp
def with_rule(x):
    return x * value


with_rule.defjvp(lambda x, dx: (with_rule(*x), dx[0] * value))
jitted = jax.jit(reads_global)
READERS = {
    "a global": reads_global,
    "a helper": lambda x: reads_global(x),
    "a partial": functools.partial(lambda x, state: x * state.value, state=STATE),
    "a method": STATE.log_density,
    "a frame": lambda x: x * FRAME["value"].to_numpy()[0],
    "a module": lambda x: x * SETTINGS.value,
    "a module as an argument": functools.partial(lambda x, own: x * own.value, own=SETTINGS),
    "a relative import": types.FunctionType(
        imports_inside.__code__, {"__package__": PACKAGE.__name__}
    ),
    "a jitted function": jitted,
    "a jitted helper": lambda x: jitted(x),
    "a loop's body": lambda x: jax.lax.scan(loop_body, x, length=1)[0],
    "a derivative rule": lambda x: with_rule(x),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_value_is_followed_however_it_is_reached(reader, monkeypatch):
    monkeypatch.setitem(sys.modules, PACKAGE.__name__, PACKAGE)
    model = pb.Model({"x": pb.real()}, READERS[reader])
    for new in (2.0, 3.0, 2.0):
        for owner in (sys.modules[__name__], STATE, SETTINGS):
            monkeypatch.setattr(owner, "value", new)
        FRAME.loc[0, "value"] = new
        for each in (model, pb.Model({"x": pb.real()}, READERS[reader])):
            assert each.unconstrained_log_density(np.ones(1)) == new
            assert jax.grad(each.unconstrained_log_density)(np.ones(1)) == new


@pytest.mark.parametrize(
    "read", [lambda path: float(Path(path).read_text()), lambda path: np.loadtxt(path)]
)
def test_inference_follows_even_a_file(tmp_path, read):
    path = str(tmp_path / "centre")
    np.savetxt(path, [1])
    model = pb.Model({"x": pb.real()}, lambda x: -((x - read(path)) ** 2))
    for centre in (1, 2):
        np.savetxt(path, [centre])
        assert pb.find_map(model, scale="constrained").params["x"] == pytest.approx(centre)


def test_a_plain_model_is_not_traced_again_until_something_changes(monkeypatch):
    traces, trace = [], identity._trace
    model = normal_mean(y := np.full(4, 0.125))
    monkeypatch.setattr(identity, "_trace", lambda *args: traces.append(None) or trace(*args))
    refresh(model)
    assert not traces
    y[0] = 0.375
    refresh(model)
    assert traces


def test_a_model_is_unharmed_by_a_twin_that_reads_a_file(tmp_path):
    paths = [str(tmp_path / name) for name in "ab"]
    for path in paths:
        np.savetxt(path, [1.25])
    centres = [*(functools.partial(np.loadtxt, path) for path in paths), lambda: np.array(1.25)]
    _, *others = (pb.Model({"x": pb.real()}, lambda x, c=c: -((x - c()) ** 2)) for c in centres)
    np.savetxt(paths[0], [3])
    for model in others:
        assert pb.find_map(model, scale="constrained").params["x"] == pytest.approx(1.25)


def test_an_object_may_hold_the_model_of_its_own_method():
    holder = Holder(1.0)
    holder.weights = jnp.ones(3, jnp.bfloat16)
    holder.model = pb.Model({"x": pb.real()}, lambda x: x * holder.weights.astype(float).sum())
    assert holder.model.unconstrained_log_density(np.ones(1)) == 3
    before = holder.model.source.snapshot
    refresh(holder.model)
    assert holder.model.source.snapshot == before


def test_a_model_is_unharmed_by_changes_to_its_twin():
    first, second = np.full(4, 0.25), np.full(4, 0.25)
    twin, model = normal_mean(first), normal_mean(second)
    assert twin.signature == model.signature
    before = twin.unconstrained_log_density(np.ones(1))
    first[:] = 5
    assert jax.vmap(model.unconstrained_log_density)(np.ones((1, 1))) == before
    assert twin.unconstrained_log_density(np.ones(1)) < before - 30


def test_an_array_that_a_model_has_let_go_of_does_not_reach_it():
    old = y = np.full(4, 0.5)
    model = pb.Model(PRIOR, lambda x: pb.Normal(x, 1).log_prob(y).sum())
    before = model.unconstrained_log_density(np.ones(1))
    y = old.copy()
    refresh(model)
    old[:] = 5
    assert jax.vmap(model.unconstrained_log_density)(np.ones((1, 1))) == before


@pytest.mark.parametrize("wrap", [lambda fn: fn, jax.jit])
def test_precisions_do_not_leak_through_an_array(wrap):
    y, loc = np.zeros(4), np.zeros(1)
    model = pb.Model(
        {"x": pb.Normal(loc, 10)},
        wrap(lambda x, data: pb.Normal(x, data["sd"]).log_prob(jnp.asarray(y)).sum()),
        data={"sd": np.ones(4)},
    )
    for value in (0.0, 1 + 2**-30):
        y[:] = value
        density = jax.jit(lambda u: model.unconstrained_log_density(u))
        assert density(np.ones(1)).dtype == np.float32
        assert_moments(pb.sample(model, seed=1, dtype=np.float32).draws["x"], value * SHRINK, 0.5)
        mode = pb.find_map(model, scale="constrained")
        assert mode.params["x"] == pytest.approx(SHRINK * value, abs=1e-6)
        with jax.enable_x64(True):
            slope = jax.grad(model.unconstrained_log_density)(np.zeros(1))
        assert slope.item() == 4 * value


def test_a_rebuilt_model_compiles_nothing(caplog):
    def use_every_interface():
        y, traces = np.arange(3.0), []
        model = pb.Model(
            {"tau": pb.LogNormal(0, 0.3), "x": lambda tau: pb.Normal(y, tau)},
            observed=lambda x: traces.append(None) or {"z": pb.Normal(x[np.array([0, 2])], 1)},
            data={"z": [0.0, 1.0]},
        )
        fit = pb.sample(model, seed=1, init={"tau": 1.0})
        pb.extend(model, fit, draws=1)
        pb.find_map(model, scale="unconstrained", init={"tau": 1.0})
        pb.log_likelihood(model, fit, lambda x: {"z": pb.Normal(x[0], 1)})
        model.sample_prior(1, 2)
        model.unconstrained_log_density(np.zeros(4))
        return fit.draws

    first = use_every_interface()
    with compiling_nothing(caplog):
        np.testing.assert_equal(use_every_interface(), first)


def test_code_that_a_trace_does_not_show_tells_models_apart():
    def with_slope(slope):
        double = jax.custom_jvp(lambda x: 2 * x)
        double.defjvp(lambda x, dx: (2 * x[0], slope * dx[0]))
        return pb.Model({"x": pb.real()}, lambda x: double(x))

    def with_inverse(slope):
        return pb.Model({"x": pb.bijector(lambda u: 2 * u, lambda x: x / slope)})

    def with_callback(slope):
        shape = jax.ShapeDtypeStruct((), np.float32)
        return pb.Model(
            {"x": pb.real()}, lambda x: jax.pure_callback(lambda x: slope * x, shape, x)
        )

    for build in (with_slope, with_inverse, with_callback):
        assert build(2).signature == build(2).signature != build(3).signature
    models = with_slope(3), with_slope(2)
    assert [jax.grad(m.unconstrained_log_density)(np.ones(1)) for m in models] == [3, 2]


def test_a_bijector_is_checked_again_once_its_closure_changes():
    claimed = np.log([2.0])
    double = pb.bijector(lambda u: 2 * u, log_det=lambda u: claimed[0])
    model = pb.Model({"x": double}, lambda x: -(x**2))
    assert pb.check_bijector(double) and pb.find_map(model, scale="constrained")
    claimed[0] = 0
    assert not pb.check_bijector(double)
    with pytest.raises(pb.CheckError):
        pb.find_map(model, scale="constrained")


def test_a_laplace_fit_does_not_draw_from_a_changed_model():
    shift = np.zeros(1)
    fit = pb.laplace(pb.Model(PRIOR, derived=lambda x: {"y": x + shift}))
    shift[0] = 1
    with pytest.raises(ValueError, match="other values than when it was fitted"):
        fit.sample(1, 2)


def test_a_model_may_close_over_a_traced_value():
    def density(centre):
        return pb.Model({"x": pb.Normal(centre, 1)}).unconstrained_log_density(np.zeros(1))

    assert [jax.grad(density)(centre) for centre in (1.0, 2.0)] == [-1, -2]


OPERATIONS = [jnp.add, jnp.subtract, jnp.minimum, lambda a, b: a**2 + b, lambda a, b: a**4 + b]
STEPS = st.tuples(st.sampled_from(OPERATIONS), st.integers(0, 3), st.integers(0, 3))


@given(first=st.lists(STEPS, min_size=1, max_size=2), second=STEPS)
def test_programs_that_differ_in_value_differ_in_identity(first, second):
    def evaluate(steps, x):
        values = [x[0], x[1], 0.5, 1.5]
        for operation, i, j in steps:
            values[i] = operation(values[i], values[j])
        return values[0] + 3 * values[1] + 5 * values[2] + 7 * values[3]

    programs = first, [*first[:-1], second]
    a, b = (pb.Model({"x": pb.real(2)}, functools.partial(evaluate, each)) for each in programs)
    same_value = len({float(evaluate(each, [0.3, 0.7])) for each in programs}) == 1
    assert same_value or a.identity.density_digest != b.identity.density_digest
    assert programs[0] != programs[1] or a.signature == b.signature


def test_a_digest_is_the_same_in_another_process():
    code = (
        "import jax, numpy as np, pullback as pb; y = np.arange(3.0);"
        "step = lambda a, b: (jax.nn.softplus(a) + b, None);"
        "model = pb.Model({'x': pb.Gamma(2, rate=1).truncate(1, 2)},"
        " lambda x: jax.lax.scan(step, x, y)[0] + jax.numpy.sort(x * y).at[0].add(x).sum());"
        "digest = model.identity.density_digest"
    )
    exec(code, here := {})
    there = subprocess.check_output([sys.executable, "-c", f"{code}; print(digest)"], text=True)
    assert there.strip() == here["digest"]


def test_a_bijector_may_close_over_a_parameter_and_an_array(x64):
    shift = np.array([2.0])
    model = pb.Model(
        {"a": pb.real(), "x": lambda a: pb.bijector(lambda u: a * u + shift.sum())},
        lambda x: -(x * shift).sum(),
    )
    assert model.unconstrained_log_density(np.array([3.0, 1.0])) == pytest.approx(np.log(3) - 10)
