"""The ratios as bars on a log scale, one panel for each measure."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from benchmarks.peers.comparison import show
from benchmarks.peers.suites import US
from benchmarks.peers.tables import Report

_WIN, _LOSS = "#2b6cb0", "#c53030"


def draw(reports: list[Report], path: Path) -> None:
    models, held_out = reports[0].suite.models, reports[0].suite.held_out
    panels = [(report, name) for report in reports for name in report.suite.measures]
    figure = Figure(figsize=(3 + 3.4 * len(panels), 6.2), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (report, name) in zip(row, panels, strict=True):
        _panel(axes, report, name, models)
    labels = [f"{model} (held out)" if model in held_out else model for model in models]
    row[0].set_yticks(range(len(models)), labels)
    row[0].set_ylim(len(models) - 0.4, -0.6)
    figure.supxlabel(
        "Times better than the best peer; red is a loss.\n"
        "Dashed: target for the geometric mean. Dotted: for the worst model.",
        fontsize=10,
    )
    figure.savefig(path, dpi=110)


def _panel(axes, report: Report, name: str, models: list[str]) -> None:
    measure, ratios = report.suite.measures[name], report.ratios(name, models)
    values = [each.value for each in ratios.values() if each.value]
    for row, (model, (peer, value, is_bound)) in enumerate(ratios.items()):
        colour = "dimgrey" if value is None else _WIN if value >= 1 else _LOSS
        if is_bound and value < 1:
            colour = "dimgrey"
        ours = report.standings[model][US]
        if value:
            axes.barh(row, value - 1, left=1, height=0.65, color=colour)
            text = f"{'≥ ' * is_bound}{show(value)}x"
        else:
            text = "no right peer" if ours.figures and not peer else f"pullback: {ours.status}"
        axes.annotate(
            text,
            (max(value or 1, 1), row),
            xytext=(4, 0),
            textcoords="offset points",
            va="center",
            fontsize=9,
            color=colour,
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.5},
        )
    axes.axvline(1, color="black", linewidth=1)
    axes.axvline(measure.mean_target, color="grey", linewidth=1, linestyle="--")
    axes.axvline(measure.worst_target, color="grey", linewidth=1, linestyle=":")
    axes.axhline(len(models) - len(report.suite.held_out) - 0.5, color="lightgrey", linewidth=1)
    axes.set_xscale("log")
    axes.set_xlim(min([0.6, *values]) / 1.3, max([measure.mean_target, *values]) * 2.5)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}x"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_title(f"{measure.title}, {report.chains:,} chains")
    axes.spines[["top", "right"]].set_visible(False)
