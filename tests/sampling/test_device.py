"""What an accelerator needs, checked on a CPU: few bytes to the host, and programs that lower."""

import collections
import warnings
from concurrent.futures import Future

import jax
import numpy as np
import pytest

import pullback as pb
from pullback.sampling import driver, kernels
from pullback.sampling.backend import devices, programs
from pullback.sampling.backend.layout import Layout
from pullback.sampling.kernels import Info
from pullback.sampling.recording import Recording
from pullback.sampling.settings import Settings
from pullback.sampling.state import WINDOW
from tests.sampling.models import FAMILIES, WIDE


def finished(result):
    future = Future()
    future.set_result(result)
    return future


class Sealed:
    """A program's output, whose values only `devices.to_host` and other programs can read.

    On a CPU, NumPy reads a JAX array in place, which no transfer guard sees.
    """

    def __init__(self, array):
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __array__(self, *args, **options):
        pytest.fail("An array was read other than by devices.to_host.")

    __bool__ = __float__ = __int__ = __array__

    def block_until_ready(self):
        self._array.block_until_ready()
        return self


def unsealed(tree):
    return jax.tree.map(lambda x: x._array if isinstance(x, Sealed) else x, tree)


def bytes_to_host(model, **options):
    """By phase of the run. The checks that follow the draws are a phase of their own."""
    copies, phases = [], ["warm-up"]
    real_compile, fill = programs.Cache.compile, Recording.fill

    def compile(cache, key, build, args, **options):
        future = real_compile(cache, key, build, unsealed(args), **options)
        return finished(lambda *args: jax.tree.map(Sealed, future.result()(*unsealed(args))))

    def to_host(x):
        array = np.asarray(unsealed(x))
        copies.append((phases[-1], array.nbytes * isinstance(x, Sealed)))
        return array

    def filling(*args):
        phases.append("sampling")
        fill(*args)
        phases.append("checks")

    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore", pb.SamplingWarning)
        patch.setattr(programs.Cache, "compile", compile)
        patch.setattr(devices, "to_host", to_host)
        patch.setattr(devices, "parallelism", lambda: 1)
        patch.setattr(Recording, "fill", filling)
        # A chunk that the clock cuts short still copies its whole block.
        patch.setattr(driver, "_CHUNK_SECONDS", 1e6)
        fit = pb.sample(model, seed=1, **options)
    copied = collections.Counter()
    for phase, size in copies:
        copied[phase] += size
    return copied, fit


@pytest.fixture(scope="module")
def traffic():
    model = pb.Model({"kept": pb.Normal(3, 1), "others": pb.Normal(0, 1).expand(15)})
    options = {"warmup": 40, "draws": 256, "keep": "kept"}
    return {chains: bytes_to_host(model, chains=chains, **options) for chains in (64, 512)}


def test_warm_up_sends_the_host_no_more_for_more_chains(traffic):
    few, many = (copied["warm-up"] for copied, _ in traffic.values())
    assert few > 0
    assert many - few < 512 - 64  # Under a byte for each further chain.


def test_sampling_sends_the_host_only_kept_values_and_their_statistics(traffic):
    per_draw = 1 + len(Info._fields) + 3  # With the log density, its log-det and the step factor.
    for copied, fit in traffic.values():
        assert abs(fit.draws["kept"].mean() - 3) < 0.1
        assert 1 <= copied["sampling"] / fit.draws["kept"].nbytes <= per_draw


@pytest.fixture
def lowered(monkeypatch):
    """The programs of a run, by name, each lowered for CUDA in an accelerator's layout.

    None is compiled. Each returns ones, which is an unhealthy run, so the checks' programs run too.
    """
    exported, by_name = {}, collections.defaultdict(list)

    def compile(cache, key, build, args, **options):
        if (cache, key) not in exported:
            jitted = jax.jit(build(), **options)
            exported[cache, key] = jax.export.export(jitted, platforms=["cuda"])(*args)
            by_name[getattr(key[0], "function", key[0]).__name__].append(exported[cache, key])
        program = exported[cache, key]
        ones = [np.ones(x.shape, x.dtype) for x in program.out_avals]
        return finished(lambda *args: program.out_tree.unflatten(jax.device_put(ones)))

    monkeypatch.setattr(programs.Cache, "compile", compile)
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(devices, "parallelism", lambda: 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pb.SamplingWarning)
        yield by_name


def assert_all_lowered(lowered, dtype=np.float64):
    assert set(lowered) >= {"locate", "evaluate", "advance", "adapt", "constrain"}
    for name, variants in lowered.items():
        for program in variants:
            assert "lapack" not in program.mlir_module()
            if name == "advance":
                assert {x.dtype for x in program.out_avals if x.dtype.kind == "f"} == {
                    np.dtype(dtype)
                }


SMALL = pb.Model(
    {"sd": pb.HalfNormal(1), "x": lambda sd: pb.Normal(0, sd).expand(3)},
    lambda x, data: pb.Normal(x, 1).log_prob(data["y"]).sum(),
    data={"y": np.arange(3.0)},
    derived=lambda x: {"total": x.sum()},
)
BRIEF = {"seed": 1, "warmup": 40, "draws": 8}


@pytest.mark.parametrize("method", kernels.NAMES)
def test_every_kernel_lowers_for_cuda(lowered, method):
    fit = pb.sample(pb.Model({"x": pb.Gamma(2, rate=1).expand(2)}), method=method, **BRIEF)
    assert (fit.tuning.method, fit.draws["x"].shape) == (method, (1024, 8, 2))
    assert_all_lowered(lowered)


@pytest.mark.parametrize(
    ("model", "dtype"), [(FAMILIES, np.float64), (WIDE, np.float32)], ids=["families", "wide"]
)
def test_hierarchies_and_low_rank_metrics_lower_for_cuda(lowered, model, dtype):
    pb.sample(model, chains=64, dtype=dtype, **BRIEF)
    assert_all_lowered(lowered, dtype)


def test_batches_of_data_sets_lower_for_cuda(lowered):
    fits = pb.sample_many(SMALL, {"y": np.arange(15.0).reshape(5, 3)}, **BRIEF)
    assert fits.draws["total"].shape == (5, 4, 8)
    assert_all_lowered(lowered)
    assert {x.shape[0] for program in lowered["advance"] for x in program.out_avals} == {5}


@pytest.mark.parametrize(("on_cpu", "room"), [(True, 2**22), (False, 2**27)])
@pytest.mark.parametrize(("dimension", "datasets"), [(20_000, 0), (50, 32), (50, 1000)])
def test_a_block_and_the_trace_keep_to_their_room(monkeypatch, on_cpu, room, dimension, datasets):
    monkeypatch.setattr(devices, "on_cpu", lambda: on_cpu)
    model = pb.Model({"x": pb.Normal(0, 1).expand(dimension)})
    settings = Settings.resolve(1, 4, 100, None, "auto", np.float32, None)
    layout = Layout.of(model, settings, datasets)
    draw = max(datasets, 1) * layout.width * dimension * 4
    assert room / 4 < layout.block * draw <= room or layout.block == 256
    assert layout.rows == WINDOW or layout.rows * draw <= room
