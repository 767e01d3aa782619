"""Optional dependencies, imported on use."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """The imported module, or an error that gives the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f'This needs {module}, which is optional. Install it: pip install "pullback[{extra}]"',
            name=module,
        ) from error
