"""A progress bar for people, and silence for logs."""

from __future__ import annotations

import sys

from tqdm import tqdm


def progress_bar(progress: bool | None) -> tqdm:
    """By default, shown in a terminal or a notebook only."""
    if progress is None:
        progress = "ipykernel" in sys.modules or sys.stderr.isatty()
    layout = "{desc}: {percentage:3.0f}%|{bar:24}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}]"
    return tqdm(desc="compiling", total=1, disable=not progress, leave=False, bar_format=layout)


def begin_stage(bar: tqdm, name: str, total: int) -> None:
    bar.set_description_str(name, refresh=False)
    bar.reset(total)
