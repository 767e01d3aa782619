"""Putting the tables between their markers in a document, and the plot beside it."""

from pathlib import Path

from benchmarks.peers import plot
from benchmarks.peers.tables import Report


def write(reports: list[Report], path: Path) -> None:
    suite = reports[0].suite
    image = path.with_name(f"{path.stem}{suite.plot_suffix}.png")
    path.parent.mkdir(parents=True, exist_ok=True)
    plot.draw(reports, image)
    parts = [f"![Ratios against the best peer]({image.name})", *map(Report.markdown, reports)]
    start, end = (f"<!-- {suite.marker}:{edge} -->" for edge in ("start", "end"))
    # With no markers the tables go at the end, so that a long run is never lost.
    before, _, rest = (path.read_text() if path.exists() else "").partition(start)
    after = rest.partition(end)[2] if end in rest else rest or "\n"
    path.write_text(before + "\n\n".join([start, *parts, end]) + after)
