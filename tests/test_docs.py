import json
import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_readme_shows_the_example_that_its_command_runs(capsys):
    path = ROOT / "examples/commensurate.py"
    shown = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert shown in path.read_text()
    runpy.run_path(str(path))
    rows = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert rows == ["mean", "theta_h", "tau", "theta_c", "drift"]


def test_the_notebook_runs():
    cells = json.loads((ROOT / "notebooks/first_model.ipynb").read_text())["cells"]
    scope = {}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), scope)
    assert abs(scope["refit"].draws["rate"].mean() - 22 / 14) < 0.05
