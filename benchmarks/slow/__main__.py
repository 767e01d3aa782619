"""Sample the slow posteriors with pullback's defaults; print the cost, the errors and the tails.

python -m benchmarks.slow path/to/posteriordb --models funnel brownian --seeds 20

Nothing here depends on timing, so the machine need not be idle. Tails pool the clean runs.
"""

import argparse
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

import pullback as pb
from benchmarks.peers import judging
from benchmarks.peers.cases import BUILDERS, data_of
from benchmarks.peers.comparison import show
from benchmarks.slow.held_out.models import SLOW_HELD_OUT
from benchmarks.slow.models import SLOW, VARIANTS
from benchmarks.slow.references import Reference, reference_of
from tests import scoring

_HEADER = (
    "Model",
    "Median gradients per ESS",
    "Worst seed",
    "With problems",
    "Wrong",
    "Silently wrong",
    "Worst R-hat",
    "Worst error (limit)",
    "Reference",
    "Beyond the exact 2% and 98% points",
)


class Run(NamedTuple):
    cost: float
    problems: set[str]
    scores: dict[str, float]
    scales: dict[str, np.ndarray]  # The draws that have exact quantiles.


def run(model: pb.Model, reference: Reference | None, seed: int) -> Run:
    fit = pb.sample(model, seed=seed, progress=False)
    scores = judging.mixing({name: fit.draws[name] for name in fit.parameters}, many_chains=False)
    if reference and scores["ess"]:
        scores |= judging.accuracy(fit.draws, reference.expected)
    return Run(
        cost=fit.num_gradients / scores["ess"] if scores["ess"] else np.inf,
        problems={problem.kind for problem in fit.problems},
        scores=scores,
        scales={name: fit.draws[name] for name in (reference and reference.quantiles) or ()},
    )


def _problems(runs: list[Run]) -> str:
    kinds = Counter(kind for each in runs for kind in sorted(each.problems))
    count = f"{sum(bool(each.problems) for each in runs)} of {len(runs)}"
    return ", ".join([count, *(f"{kind} {times}" for kind, times in kinds.most_common())])


def _worst_error(runs: list[Run]) -> str:
    scores = [each.scores for each in runs if "error" in each.scores]
    if not scores:
        return ""
    return f"{np.max([each['error'] for each in scores]):.1f} ({scores[0]['limit']:.1f})"


def _tails(runs: list[Run], quantiles: dict[str, np.ndarray]) -> str:
    clean = [each.scales for each in runs if not each.problems]
    if not clean:
        return "no clean run"
    parts = []
    for name, points in quantiles.items():
        for index in np.ndindex(points.shape[1:]):
            found = scoring.tails([each[name][..., *index] for each in clean], points[:, *index])
            shares = (f"{x:.2%} ± {error:.2%}" for x, error in zip(*found, strict=True))
            verdict = "right" if found.right else "**wrong**"
            parts.append(f"{name}{list(index) or ''} {' and '.join(shares)}: {verdict}")
    return "; ".join(parts)


def study(posteriordb: Path, name: str, seeds: range) -> list[str]:
    data = data_of(posteriordb, name)
    model, reference = BUILDERS[name](data), reference_of(posteriordb, name, data)
    runs = [run(model, reference, seed) for seed in seeds]
    costs = [each.cost for each in runs]
    wrong = [each for each in runs if not judging.is_right(each.scores)]
    return [
        name,
        show(np.median(costs)),
        show(max(costs)),
        _problems(runs),
        str(len(wrong)),
        str(sum(not each.problems for each in wrong)),
        f"{max(each.scores['r_hat'] for each in runs):.3f}",
        _worst_error(runs),
        reference.source if reference else "none: R-hat alone",
        _tails(runs, reference.quantiles) if reference and reference.quantiles else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.slow", description=__doc__.splitlines()[0]
    )
    add = parser.add_argument
    add("posteriordb", type=Path, help="a checkout of stan-dev/posteriordb")
    add(
        "--models",
        nargs="+",
        choices=[*SLOW, *VARIANTS, *SLOW_HELD_OUT],
        default=list(SLOW),
        help="by default the twelve that are not held out",
    )
    add("--seeds", type=int, default=20)
    add("--first-seed", type=int, default=1)
    args = parser.parse_args()
    if args.seeds < 1:
        parser.error("--seeds must be at least 1")
    warnings.simplefilter("ignore", pb.SamplingWarning)  # Counted in the table.
    print(f"| {' | '.join(_HEADER)} |\n{'| --- ' * len(_HEADER)}|")
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    for name in args.models:
        print(f"| {' | '.join(study(args.posteriordb, name, seeds))} |", flush=True)


if __name__ == "__main__":
    main()
