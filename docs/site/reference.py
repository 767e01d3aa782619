"""A Sphinx extension that ends docs/api.md with the docstring of every public name."""

import importlib
import inspect

import pullback as pb

# The layers whose names are in ``pb``, in the order of the page.
_LAYERS = {
    "model": "Models",
    "sampling": "Sampling",
    "results": "Results",
    "predictive": "Prediction",
    "modes": "Modes and quadrature",
    "checks": "Checks",
    "bijectors": "Bijectors",
    "distributions": "Distributions",
}
_NAMESPACES = {"plots": "Plots", "borrowing": "Borrowing", "special": "Special functions"}
# Methods that one layer offers to another, and not to users.
_INTERNAL = {
    "Model": "bijectors, checked_values, evaluate, fill, join, require_inside, signature, split",
    "Bijector": "parts, start_scale",
}


def _entry(name, value):
    if not inspect.isclass(value):
        return f".. autofunction:: {name}\n"
    hidden = f"   :exclude-members: {_INTERNAL[name]}\n" if name in _INTERNAL else ""
    return f".. autoclass:: {name}\n   :members:\n{hidden}"


def _section(title, module, names):
    entries = "\n".join(_entry(name, getattr(module, name)) for name in names)
    return (
        f"\n## {title}\n\n```{{eval-rst}}\n.. currentmodule:: {module.__name__}\n\n{entries}```\n"
    )


def add_reference(app, docname, source):
    if docname != "docs/api":
        return
    by_layer = {layer: [] for layer in _LAYERS}
    for name in pb.__all__:
        value = getattr(pb, name)
        layer = inspect.getmodule(value).__name__.split(".")[1]
        if layer not in _NAMESPACES:
            by_layer[layer].append(name)
    for layer, names in by_layer.items():
        source[0] += _section(_LAYERS[layer], pb, names)
    for name, title in _NAMESPACES.items():
        module = importlib.import_module(f"pullback.{name}")
        source[0] += _section(title, module, module.__all__)


def setup(app):
    app.connect("source-read", add_reference)
