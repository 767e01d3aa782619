"""Check pullback's answers on a GPU, kill and resume a run there, and time it against its peers.

python -m benchmarks.gpu path/to/posteriordb

It needs no network, and nothing else should use the GPU meanwhile. Processes compile side by side,
and are then timed one at a time. It fails if an answer is wrong.
"""

import argparse
import functools
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np

import pullback as pb
from benchmarks import hard
from benchmarks.peers import machine
from benchmarks.peers.benchmark import Benchmark
from benchmarks.peers.measure import Limits
from benchmarks.peers.results import Results
from benchmarks.peers.suites import GPU, US
from benchmarks.peers.tables import Report
from tests import hard_targets, scoring

TARGETS = [
    *hard_targets.SOLVABLE,
    *("basis_gp", "calendar_years", "exponential_group_sd", "needle", "spike_in_company"),
    "two_modes",
]
PARTS = "answers", "resume", "speed"
# Long enough to be killed between two writes.
_LONG_RUN = {"seed": 1, "draws": 200, "thin": 100}
_SPAWN = multiprocessing.get_context("spawn")


def answers(args: argparse.Namespace, pool: ProcessPoolExecutor) -> tuple[str, bool]:
    study = functools.partial(_study, args.posteriordb, range(1, args.seeds + 1), args.chains)
    studies = list(pool.map(study, args.targets))
    is_right = not any(
        each.silently_wrong or (each.wrong and each.name in hard.SOLVABLE) for each in studies
    )
    return "\n".join([hard.HEADER, *(each.row for each in studies)]), is_right


def _study(posteriordb: Path, seeds: range, chains: int, name: str) -> hard.Study:
    warnings.simplefilter("ignore", pb.SamplingWarning)  # Counted in the table.
    return hard.study(name, hard.load(posteriordb, name), seeds, chains=chains)


def resume(args: argparse.Namespace, pool: ProcessPoolExecutor) -> tuple[str, bool]:
    with tempfile.TemporaryDirectory() as folder:
        path, whole = Path(folder, "run.checkpoint"), Path(folder, "unbroken.npz")
        victim = _SPAWN.Process(target=_killed_run, args=(args.chains, path, whole))
        victim.start()
        victim.join()
        stored, unbroken = pb.load(path).stats["lp"].shape[1], pb.load(whole).draws
        resumed = pool.submit(_long_run, args.chains, checkpoint=path).result().draws
    error = hard_targets.eight_schools().error(resumed)
    is_same = all(np.array_equal(x, unbroken[name]) for name, x in resumed.items())
    text = (
        f"A run of eight schools was killed after {stored} of {_LONG_RUN['draws']} draws. Resumed "
        f"in a new process, it had a worst error of {error:.1f} standard errors, and its draws "
        f"{'equalled' if is_same else 'differed from'} those of an unbroken run."
    )
    return text, 0 < stored < _LONG_RUN["draws"] and error <= scoring.MOST_STANDARD_ERRORS


def _long_run(chains: int, **options) -> pb.Fit:
    model = hard_targets.eight_schools().model
    return pb.sample(model, chains=chains, progress=False, **_LONG_RUN | options)


def _killed_run(chains: int, checkpoint: Path, unbroken: Path) -> None:
    _long_run(chains, thin=1)  # So that the next is timed without compiling.
    start = time.monotonic()
    fit = _long_run(chains)
    seconds = time.monotonic() - start
    fit.save(unbroken)
    threading.Timer(0.7 * seconds, os.kill, (os.getpid(), signal.SIGKILL)).start()
    _long_run(chains, checkpoint=checkpoint)


def speed(args: argparse.Namespace, hardware: str) -> tuple[str, bool]:
    setting = "rehearsal" if args.rehearse else "gpu"
    with tempfile.TemporaryDirectory() as folder:
        results, limits = Results(Path(folder, "gpu.jsonl")), Limits(args.cap, args.cap / 5)
        benchmark = Benchmark(args.posteriordb, results, GPU, setting, hardware, GPU.seeds, limits)
        benchmark.run_together(args.models, args.chains)
    report = Report(results, GPU, setting, args.chains)
    return report.markdown(), all(report.standings[name][US].figures for name in args.models)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("posteriordb", type=Path, help="a checkout of stan-dev/posteriordb")
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--targets", nargs="+", choices=hard.SOLVABLE | hard.DEFEATING, default=TARGETS)
    add("--seeds", type=int, default=3, help="for each of the targets")
    add("--models", nargs="+", choices=GPU.models, default=GPU.models, help="to be timed")
    add("--chains", type=int, default=GPU.chains[0])
    add("--cap", type=float, default=15, help="seconds after which a timed run is stopped")
    add("--rehearse", action="store_true", help="run on the CPU, best with --chains 64")
    return parser.parse_args()


def main() -> None:
    args = parse()
    # This process must leave the GPU to the others, and they must share its memory.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    # Workers have process groups of their own, so only an orderly exit ends them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if args.rehearse:
        os.environ["JAX_PLATFORMS"], device = "cpu", "A rehearsal with no GPU"
    elif not (device := machine.gpu()):
        sys.exit("JAX finds no GPU. To try this on the CPU, add --rehearse --chains 64.")
    hardware, failed = f"{device}; {machine.hardware()}", []

    def show(part: str, text: str, is_right: bool) -> None:
        print(f"## {part.capitalize()}\n\n{text}\n", flush=True)
        failed.extend([part] * (not is_right))

    print(f"# {hardware}\n", flush=True)
    with ProcessPoolExecutor(machine.cores(), _SPAWN) as pool:
        for check in (answers, resume):
            if check.__name__ in args.parts:
                show(check.__name__, *check(args, pool))
    if "speed" in args.parts:
        show("speed", *speed(args, hardware))
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
