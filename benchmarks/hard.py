"""Sample hard posteriors with defaults over many seeds, and count wrong and flagged runs.

python -m benchmarks.hard path/to/posteriordb
"""

import argparse
import functools
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

import pullback as pb
from benchmarks.models import MODELS
from benchmarks.posteriordb import REFERENCES, load_data, load_reference
from tests import hard_targets, scoring, traps
from tests.hard_targets import HardTarget

SOLVABLE = hard_targets.SOLVABLE | traps.SOLVABLE
DEFEATING = hard_targets.DEFEATING | traps.DEFEATING
DEFEATING["hidden_scale_in_company"] = functools.partial(traps.hidden_scale, **traps.COMPANY)
HEADER = (
    "| Target | Worst error (standard errors) | Wrong | With problems | Silently wrong "
    f"| Median gradients | Median gradients per ESS | Problems |\n{'| --- ' * 8}|"
)


class Study(NamedTuple):
    name: str
    wrong: int
    silently_wrong: int
    row: str


def load(folder: Path, name: str) -> HardTarget:
    if name not in REFERENCES:
        return (SOLVABLE | DEFEATING)[name]()
    error = functools.partial(scoring.error_against_draws, reference=load_reference(folder, name))
    return HardTarget(MODELS[name](load_data(folder, name)), error)


def study(name: str, target: HardTarget, seeds: range, **options) -> Study:
    options |= {"init": target.init, "progress": False}
    fits = [pb.sample(target.model, seed=seed, **options) for seed in seeds]
    errors = np.array([target.error(fit.draws) for fit in fits])
    wrong = ~(errors <= scoring.MOST_STANDARD_ERRORS)
    flagged = np.array([bool(fit.problems) for fit in fits])
    kinds = sorted({problem.kind for fit in fits for problem in fit.problems})
    gradients = np.median([fit.num_gradients for fit in fits])
    ess = [scoring.least_ess({key: fit.draws[key] for key in fit.parameters}) for fit in fits]
    per_ess = np.median(np.divide([fit.num_gradients for fit in fits], ess))
    silent = wrong & ~flagged
    row = (
        f"| {name} | {errors.max():.1f} | {wrong.sum()} | {flagged.sum()} | "
        f"{silent.sum()} | {gradients:,.0f} | {per_ess:,.1f} | "
        f"{', '.join(kinds)} |"
    )
    return Study(name, wrong.sum(), silent.sum(), row)


def with_many_chains(folder: Path) -> str:
    """Whether chains caught in a funnel spoil the pooled tuning or the estimates."""
    model = MODELS["irt_2pl"](load_data(folder, "irt_2pl"))

    def describe(fits: list[pb.Fit]) -> str:
        per_draw = np.median([f.diagnostics.least_ess / f.stats["lp"].size for f in fits])
        per_transition = np.median(
            [
                f.diagnostics.least_ess / f.stats["lp"].size / f.tuning.transitions_per_draw
                for f in fits
            ]
        )
        kinds = sorted({problem.kind for fit in fits for problem in fit.problems})
        return f"{per_draw:.2f} ESS a draw, {per_transition:.2f} a transition, problems {kinds}"

    few = [pb.sample(model, seed=seed, chains=4, progress=False) for seed in range(1, 6)]
    many = pb.sample(model, seed=1, chains=1024, draws=200, progress=False)
    return f"irt_2pl: 4 chains {describe(few)}; 1,024 chains {describe([many])}"


def main() -> None:
    names = [*SOLVABLE, *(name for name in REFERENCES if name in MODELS), *DEFEATING]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("posteriordb", type=Path, help="a checkout of stan-dev/posteriordb")
    parser.add_argument("--targets", nargs="*", choices=names, default=names)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--many-chains", action="store_true", help="add irt_2pl at 1,024 chains")
    args = parser.parse_args()
    warnings.simplefilter("ignore", pb.SamplingWarning)  # Counted in the table.
    print(HEADER)
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    for name in args.targets:
        print(study(name, load(args.posteriordb, name), seeds).row, flush=True)
    if args.many_chains:
        print(with_many_chains(args.posteriordb))


if __name__ == "__main__":
    main()
