"""From runs to figures: medians over right runs, and ratios against the best peer."""

from statistics import geometric_mean, median
from typing import NamedTuple

from benchmarks.peers import judging
from benchmarks.peers.results import Pair
from benchmarks.peers.suites import US, Measure

NOT_RUN = "not run"


class Standing(NamedTuple):
    """One sampler on one model."""

    figures: dict[str, float]  # Empty unless a run was right.
    status: str
    # The most ESS/s that a run stopped at the cap could have had, with every draw independent.
    ceiling: float | None = None


class Ratio(NamedTuple):
    """One measure on one model. A value above 1 is in our favour."""

    peer: str | None
    value: float | None  # None with no peer to compare with; 0 if we had no right run.
    is_bound: bool = False  # Whether the peer hit the cap, so that the ratio is at least this.


def standing(pair: Pair | None, draws: int | None = None) -> Standing:
    """``draws``, over all chains, is given where the cap is on sampling alone."""
    if pair is None or not (pair.outcome or pair.runs):
        return Standing({}, NOT_RUN)
    runs = list(pair.runs.values())
    if not runs:
        if pair.outcome != "timed out":
            return Standing({}, pair.outcome)
        cap = pair.about["cap"]
        return Standing({}, f"over {cap:g} s", draws and draws / cap)
    right = [run for run in runs if judging.is_right(run)]
    if not right:
        return Standing({}, "wrong")
    warm = [run for run in right if "cold" not in run] or right
    figures = {
        "rate": median(run["ess"] / run["seconds"] for run in warm),
        "cost": median(run["gradients"] / run["ess"] for run in warm),
        "cold": runs[0].get("cold"),
    }
    return Standing(figures, "right")


def ratio(standings: dict[str, Standing], name: str, measure: Measure) -> Ratio:
    sign = 1 if measure.higher_is_better else -1
    scores = {who: each.figures[name] ** sign for who, each in standings.items() if each.figures}
    ours = scores.pop(US, 0.0)
    peer = max(scores, key=scores.get, default=None)
    if standings[US].status in (NOT_RUN, "absent"):
        return Ratio(peer, None)
    return least_ratio(standings) if peer is None else Ratio(peer, ours / scores[peer])


def least_ratio(standings: dict[str, Standing]) -> Ratio:
    """Of ESS/s, if each peer that hit the cap had been about to finish with independent draws."""
    peers = {who: each for who, each in standings.items() if who != US}
    if not any(each.ceiling for each in peers.values()):
        return Ratio(None, None)
    rates = {who: each.ceiling or each.figures.get("rate", 0.0) for who, each in peers.items()}
    peer, ours = max(rates, key=rates.get), standings[US].figures.get("rate", 0.0)
    return Ratio(peer, ours / rates[peer], is_bound=bool(ours and peers[peer].ceiling))


def overall(ratios: dict[str, Ratio]) -> tuple[float, str] | None:
    """The geometric mean, which one failure of ours makes 0, and the worst model."""
    values = {model: each.value for model, each in ratios.items() if each.value is not None}
    if not values:
        return None
    mean = geometric_mean(values.values()) if all(values.values()) else 0.0
    return mean, min(values, key=values.get)


def show(x: float) -> str:
    return f"{float(f'{x:.3g}'):,.0f}" if x >= 99.95 else f"{x:#.3g}"
