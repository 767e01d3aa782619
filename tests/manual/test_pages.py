import json
import os
import subprocess
import sys

import pytest

from tests.pages import ROOT, examples, same_numbers, same_words

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def run(path, folder):
    """In a process of its own, since a page may change JAX's settings or the warning filters."""
    search_path = os.pathsep.join([str(ROOT), str(ROOT / "src")])
    subprocess.run(
        [sys.executable, "-m", "tests.manual.run_page", path, "printed.json"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": search_path, "MPLBACKEND": "agg"},
        check=True,
    )
    return json.loads((folder / "printed.json").read_text())


@pytest.mark.parametrize(
    "path", [path for path in PAGES if "```python" in path.read_text()], ids=lambda path: path.name
)
def test_examples_run_and_print_what_the_page_shows(path, tmp_path, refresh):
    page = path.read_text()
    found = examples(page)
    assert len(found) == page.count("```python"), "An indented block would not be run."
    results = list(zip(found, run(path, tmp_path), strict=True))
    if refresh:
        for example, printed in reversed(results):
            if example.shown is not None:
                start, stop = example.shown_span
                page = page[:start] + printed + page[stop:]
        path.write_text(page)
        return
    # Draws differ between machines, so from the first seed on only the words must match.
    is_random = False
    for example, printed in results:
        is_random |= "seed" in example.code
        if example.shown is not None:
            message = f"{path.name}:{example.line} shows\n{example.shown}but prints\n{printed}"
            assert same_words(example.shown, printed), message
            assert is_random or same_numbers(example.shown, printed), message


@pytest.mark.parametrize(
    ("printed", "words", "numbers"),
    [
        ("tau[0]   2.54  n 1,000", True, True),
        ("tau[0] 2.55 n 1,000", True, True),
        ("tau[0] 2.56 n 1,000", True, False),
        ("tau[0] -2.54 n 1,000", True, False),
        ("tau[0] 2.54 n 1,001", True, False),
        ("tau[1] 2.54 n 1,000", True, False),
        ("tau[0] nan n 1,000", False, None),
        ("rate[0] 2.54 n 1,000", False, None),
    ],
)
def test_stale_output_is_told_from_rounding(printed, words, numbers):
    shown = "tau[0] 2.54 n 1,000"
    assert same_words(shown, printed) == words
    assert not words or same_numbers(shown, printed) == numbers
