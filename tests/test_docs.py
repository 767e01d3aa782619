"""The README's example. The other pages, and the notebooks, are run by tests/manual."""

import inspect

import pullback as pb
from tests.pages import ROOT, examples

EXAMPLE = examples((ROOT / "README.md").read_text())[0]
# By quadrature.
MEANS = {"theta_h": 11.439996, "tau": 3.859078, "theta_c": 11.859203, "drift": 0.419207}


def test_the_readme_shows_the_example_that_its_command_runs():
    assert (ROOT / "examples/commensurate.py").read_text().endswith(EXAMPLE.code)


def test_the_readme_shows_the_right_answer():
    columns, *rows = map(str.split, EXAMPLE.shown.splitlines())
    table = {name: dict(zip(columns, map(float, row), strict=True)) for name, *row in rows}
    for name, mean in MEANS.items():
        assert abs(table[name]["mean"] - mean) < 4 * table[name]["mcse_mean"]


def test_every_public_signature_can_be_inspected():
    owners = [pb, pb.plots, pb.borrowing]
    public = [getattr(owner, name) for owner in owners for name in owner.__all__]
    methods = [x for each in public if inspect.isclass(each) for x in vars(each).values()]
    functions = list(filter(inspect.isfunction, public + methods))
    assert len([inspect.signature(function) for function in functions]) > 100
