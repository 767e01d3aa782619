"""The Markdown for one suite at one number of chains."""

from benchmarks.peers import judging
from benchmarks.peers.comparison import NOT_RUN, Ratio, least_ratio, overall, ratio, show, standing
from benchmarks.peers.results import Key, Pair, Results
from benchmarks.peers.suites import LONG_RUN, US, Suite

_ABOUT = """\
{size} in float64, on {hardware}.
Versions: {versions}.

"""
_METHOD = """\
Each ratio is against the best peer for that model and measure, and above 1x it is in pullback's
favour. Warm figures are medians over the right runs, and a cold figure is from one run. A run is
stopped at {cap} s. No further seed starts once a sampler has had {budget} s on a model. If its cold
run samples for longer than that, or is its only right run, the time of that sampling, without
compilation, gives the warm figure."""
_WARM_METHOD = """\
Each ratio is against the best peer that gave a right run, and above 1x it is in pullback's favour.
Figures are medians over the right runs, without compilation. A run is stopped at {cap} s, and is
then credited with an ESS of every draw, which bounds the ratio from below. Where no peer gave a
right run, that bound is the ratio. The last column gives it wherever a peer was stopped. pullback
compiles in a first run. If that is timed and is its only right run, the time of its sampling gives
the figure."""


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _times(value: float, is_bound: bool = False) -> str:
    return f"{'at least ' * is_bound}{show(value)}x" if value else "0 (no right run)"


def _against(value: float, target: float, is_bound: bool) -> str:
    short = "**not shown**" if is_bound else "**missed**"
    return f"{target:g}x: " + ("met" if value >= target else short)


class Report:
    def __init__(self, results: Results, suite: Suite, setting: str, chains: int) -> None:
        self.suite, self.chains = suite, chains
        self.pairs = {
            model: {
                who: results.pairs.get(Key(setting, chains, model, who)) for who in suite.samplers
            }
            for model in suite.models
        }
        draws = chains * suite.draws if suite.warm_only else None
        self.standings = {
            model: {who: standing(pair, draws) for who, pair in row.items()}
            for model, row in self.pairs.items()
        }

    def ratios(self, name: str, models: list[str]) -> dict[str, Ratio]:
        measure = self.suite.measures[name]
        return {model: ratio(self.standings[model], name, measure) for model in models}

    def markdown(self) -> str:
        parts = [self._about()]
        groups = {
            self.suite.title: self.suite.tuned,
            self.suite.held_out_title: self.suite.held_out,
        }
        for title, models in groups.items():
            parts += [
                f"### {title}",
                self._targets(models),
                *self._gaps(models),
                self._best(models),
            ]
        return "\n\n".join([*parts, "### Every sampler", self._everyone()])

    def _about(self) -> str:
        abouts = [pair.about for row in self.pairs.values() for pair in row.values() if pair]
        abouts = [about for about in abouts if about]

        def every(name: str) -> str:
            return " or ".join(
                dict.fromkeys(f"{about[name]}".removesuffix(".0") for about in abouts)
            )

        versions = dict.fromkeys(" ".join(x) for about in abouts for x in about["versions"].items())
        return (_ABOUT + (_WARM_METHOD if self.suite.warm_only else _METHOD)).format(
            size=f"{self.chains:,} chains x {self.suite.draws:,} draws",
            versions=", ".join(versions),
            **{name: every(name) for name in ("hardware", "cap", "budget")},
        )

    def _targets(self, models: list[str]) -> str:
        rows = []
        for name, measure in self.suite.measures.items():
            ratios = self.ratios(name, models)
            count = f"{sum(each.value is not None for each in ratios.values())} of {len(models)}"
            cells = ["none"] * 4
            if found := overall(ratios):
                mean, worst = found
                _, least, is_bound = ratios[worst]
                any_bound = bool(mean) and any(each.is_bound for each in ratios.values())
                cells = [
                    _times(mean, any_bound),
                    _against(mean, measure.mean_target, any_bound),
                    f"{_times(least, is_bound)}, {worst}",
                    _against(least, measure.worst_target, is_bound),
                ]
            rows.append([measure.title, count, *cells])
        return _table(
            ["Measure", "Models", "Geometric mean", "Target", "Worst model", "Target"], rows
        )

    def _gaps(self, models: list[str]) -> list[str]:
        """What the means leave out."""
        gaps = {}
        for model in models:
            row = self.standings[model]
            missing = [who for who, each in row.items() if each.status in (NOT_RUN, "absent")]
            missing += [who for who, each in row.items() if each.status == "failed" and who != US]
            if US in missing:
                gap = "Left out of the means, because pullback was not run"
            elif not any(each.figures or each.ceiling for who, each in row.items() if who != US):
                gap = "Left out of the means, because no peer gave a right run in time"
            elif missing:
                gap = f"Compared without {', '.join(missing)}, which failed or did not run"
            else:
                continue
            gaps.setdefault(gap, []).append(model)
        return [f"{gap}: {', '.join(names)}." for gap, names in gaps.items()]

    def _figure(self, model: str, who: str, name: str) -> str:
        figures, status, _ = self.standings[model][who]
        return show(figures[name]) if figures else status

    def _best(self, models: list[str]) -> str:
        header, rows = ["Model"], {model: [model] for model in models}
        for name, measure in self.suite.measures.items():
            header += [f"{measure.title}: pullback", "Best peer", "Ratio"]
            for model, (peer, value, is_bound) in self.ratios(name, models).items():
                best = f"{self._figure(model, peer, name)} ({peer})" if peer else "none"
                times = "none" if value is None else _times(value, is_bound)
                lost = value is not None and value < 1 and not is_bound
                rows[model] += [
                    self._figure(model, US, name),
                    best,
                    f"**{times}, loss**" if lost else times,
                ]
        if self.suite.warm_only:
            header.append("Counting stopped peers")
            for model, row in rows.items():
                _, value, is_bound = least_ratio(self.standings[model])
                row.append(_times(value, is_bound) if value else "")
        return _table(header, list(rows.values()))

    def _everyone(self) -> str:
        rows = [
            [
                model,
                who,
                *(self._figure(model, who, name) for name in self.suite.measures),
                *_checks(pair),
            ]
            for model, row in self.pairs.items()
            for who, pair in row.items()
            if pair
        ]
        titles = [measure.title for measure in self.suite.measures.values()]
        checks = [
            "Right runs, cold one included",
            "Worst R-hat",
            "Worst error (limit)",
            "Reference",
        ]
        return _table(["Model", "Sampler", *titles, *checks], rows)


def _checks(pair: Pair) -> list[str]:
    runs = list(pair.runs.values())
    if not runs:
        return ["0 of 0", "", "", ""]
    count = f"{sum(map(judging.is_right, runs))} of {len(runs)}"
    if pair.outcome != "finished":
        count += f", then {pair.outcome or 'interrupted'}"
    compared = [run for run in runs if "error" in run]
    source = next((run["reference"] for run in runs if "reference" in run), None)
    if source not in (None, "exact", "inference-gym", "posteriordb", LONG_RUN):
        source = f"a {source} run" if compared else "itself: R-hat alone"
    error = ""
    if compared:
        error = f"{max(run['error'] for run in compared):.1f} ({compared[0]['limit']:.1f})"
    unchecked = "unchecked: R-hat alone" if any(map(judging.is_mixed, runs)) else ""
    return [count, f"{max(run['r_hat'] for run in runs):.3f}", error, source or unchecked]
