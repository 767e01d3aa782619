"""Sample the ten posteriordb models with defaults; print the error, ESS/s and gradients per ESS.

python -m benchmarks.accuracy path/to/posteriordb
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np

import pullback as pb
from benchmarks.models import MODELS
from benchmarks.posteriordb import load_data, load_reference
from tests import scoring


def measure(folder: Path, name: str, seeds: int) -> str:
    model, reference = MODELS[name](load_data(folder, name)), load_reference(folder, name)
    start = time.perf_counter()
    pb.sample(model, seed=0, progress=False)
    first_call = time.perf_counter() - start
    rates, costs, errors, flagged = [], [], [], 0
    for seed in range(1, seeds + 1):
        start = time.perf_counter()
        fit = pb.sample(model, seed=seed, progress=False)
        seconds = time.perf_counter() - start
        ess = scoring.least_ess({key: fit.draws[key] for key in fit.parameters})
        rates.append(ess / seconds)
        costs.append(fit.num_gradients / ess)
        flagged += bool(fit.problems)
        if reference:
            errors.append(scoring.error_against_draws(fit.draws, reference))
    error = f"{max(errors):.1f}" if errors else "no reference"
    return (
        f"| {name} | {error} | {np.median(rates):,.0f} | {np.median(costs):.1f} | "
        f"{max(costs):.1f} | {first_call:.1f} | {flagged} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("posteriordb", type=Path, help="a checkout of stan-dev/posteriordb")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    warnings.simplefilter("ignore", pb.SamplingWarning)  # Counted in the last column.
    print(
        "| Model | Worst error (standard errors) | Warm ESS/s | Gradients per ESS | Worst seed "
        "| First call (s) | Runs with problems |"
    )
    print("| --- " * 7 + "|")
    for name in args.models:
        print(measure(args.posteriordb, name, args.seeds), flush=True)


if __name__ == "__main__":
    main()
