"""Run pullback and its peers side by side, and rewrite the tables and the plot.

python -m benchmarks.peers path/to/posteriordb [--suite slow]

Nothing else should run meanwhile. What the results file already holds is not run again,
unless it hit a lower cap. The slow suite keeps compiled code beside that file, and --compile-only
does the peers' share of compiling beforehand.
"""

import argparse
import signal
import sys
import time
import traceback
from pathlib import Path

import jax

from benchmarks.peers import document, machine
from benchmarks.peers.benchmark import Benchmark
from benchmarks.peers.measure import Limits
from benchmarks.peers.process import ROOT
from benchmarks.peers.results import Results
from benchmarks.peers.suites import SUITES
from benchmarks.peers.tables import Report


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.peers", description=__doc__.splitlines()[0]
    )
    add = parser.add_argument
    add("posteriordb", type=Path, help="a checkout of stan-dev/posteriordb")
    add("--suite", choices=SUITES, default="cpu")
    add("--models", nargs="+", help="by default, all of the suite's")
    add("--samplers", nargs="+", help="by default, all of the suite's")
    add("--seeds", type=int, help="warm runs: by default 5, or 1 in the slow suite")
    add("--chains", type=int, nargs="+", help="by default 4")
    add("--cap", type=float, default=120, help="seconds after which a run is stopped")
    add(
        "--budget", type=float, default=45, help="seconds after which a pair starts no further seed"
    )
    add("--minutes", type=float, default=float("inf"), help="after which no further pair starts")
    add("--results", type=Path, default=ROOT / "benchmarks/results/peers.jsonl")
    add("--out", type=Path, default=ROOT / "docs/performance.md", help="the plot goes beside it")
    add("--again", action="store_true", help="replace the results of the chosen pairs")
    add("--render-only", action="store_true", help="run nothing")
    add(
        "--compile-only", action="store_true", help="fill the slow suite's caches, and time nothing"
    )
    args = parser.parse_args()
    suite = SUITES[args.suite]
    args.samplers, args.chains = args.samplers or list(suite.samplers), args.chains or suite.chains
    args.models = args.models or suite.models
    args.seeds = suite.seeds if args.seeds is None else args.seeds
    if not set(args.models) <= set(suite.models):
        parser.error(f"--models must be among {', '.join(suite.models)}")
    if args.compile_only and not suite.warm_only:
        parser.error("--compile-only goes with --suite slow")
    if suite.warm_only and args.seeds < 1:
        parser.error("--suite slow has only warm runs, so --seeds must be at least 1")
    if not set(args.samplers) <= set(suite.samplers):
        parser.error(f"--samplers must be among {', '.join(suite.samplers)}")
    if min(args.chains) < 2 or args.seeds < 0:
        parser.error("--chains must be at least 2, and --seeds at least 0")
    if not (args.posteriordb / "posterior_database").is_dir():
        parser.error(f"{args.posteriordb} has no posterior_database folder")
    return args


def run(args: argparse.Namespace, results: Results, setting: str) -> bool:
    """Whether the harness itself got through every model."""
    benchmark = Benchmark(
        posteriordb=args.posteriordb,
        results=results,
        suite=SUITES[args.suite],
        setting=setting,
        hardware=machine.hardware(),
        seeds=args.seeds,
        limits=Limits(args.cap, args.budget),
        again=args.again,
        deadline=time.monotonic() + 60 * args.minutes,
    )
    sound, step = True, benchmark.compile if args.compile_only else benchmark.run
    try:
        for chains in args.chains:
            for model in args.models:
                try:
                    step(model, chains, args.samplers)
                except Exception:  # One model must not cost an unattended run all the others.
                    traceback.print_exc()
                    sound = False
    except KeyboardInterrupt:
        return False
    return sound


def main() -> None:
    args = parse()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    # Workers have process groups of their own, so only an orderly exit ends them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results, setting = Results(args.results), args.suite
    sound = args.render_only or run(args, results, setting)
    if args.compile_only:
        sys.exit(0 if sound else 1)
    counts = sorted({key.chains for key in results.pairs if key.setting == setting})
    reports = [Report(results, SUITES[args.suite], setting, chains) for chains in counts]
    if not reports:
        sys.exit(f"{args.results} has no {setting} results.")
    document.write(reports, args.out)
    print(f"Wrote {args.out}.")
    sys.exit(0 if sound else 1)


if __name__ == "__main__":
    main()
