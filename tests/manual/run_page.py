"""Run a page's examples in one namespace, and write what each printed to a JSON file."""

import contextlib
import io
import json
import sys
import warnings
from pathlib import Path

import pullback as pb
from tests.pages import examples

page, destination = map(Path, sys.argv[1:])
warnings.simplefilter("error", pb.SamplingWarning)
namespace, printed = {"__name__": "__main__"}, []
for example in examples(page.read_text()):
    # Padded, so that a traceback shows the page's own lines.
    code = compile("\n" * (example.line - 1) + example.code, page, "exec")
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, namespace)
    printed.append(output.getvalue())
destination.write_text(json.dumps(printed))
