import base64
import io
import re

import nbformat
import pytest
from nbclient import NotebookClient
from PIL import Image

from tests.pages import ROOT

every_notebook = pytest.mark.parametrize(
    "path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem
)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def is_stderr(output):
    return output.get("name") == "stderr"


def with_a_palette(png):
    """A plot needs few colours, and with 256 it takes a third of the space."""
    smaller = io.BytesIO()
    image = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    image.quantize(method=Image.Quantize.MAXCOVERAGE).save(smaller, "png", optimize=True)
    return base64.b64encode(smaller.getvalue()).decode()


@every_notebook
def test_it_runs_without_a_warning(path, tmp_path, refresh):
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=300, record_timing=False, coalesce_streams=True)
    client.execute(cwd=tmp_path)
    for cell in code_cells(notebook):
        complaints = "".join(output.text for output in cell.outputs if is_stderr(output))
        assert "Warning" not in complaints, complaints
        # What is left there is progress bars.
        cell.outputs = [output for output in cell.outputs if not is_stderr(output)]
        for output in cell.outputs:
            if "image/png" in output.get("data", {}):
                output.data["image/png"] = with_a_palette(output.data["image/png"])
    if refresh:
        notebook.metadata.language_info = {"name": "python", "pygments_lexer": "ipython3"}
        nbformat.write(notebook, path)


@every_notebook
def test_it_is_committed_with_clean_outputs_and_small_plots(path, refresh):
    if refresh:
        pytest.skip("The file is being rewritten.")
    cells = code_cells(nbformat.read(path, as_version=4))
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any(map(is_stderr, outputs))
    texts = [output.get("text") or output.data.get("text/plain", "") for output in outputs]
    assert not re.findall(r"(?<!\S)/\w+/\S+| at 0x\w+", "\n".join(texts))
    assert path.stat().st_size < 400_000
