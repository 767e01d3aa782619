"""A Sphinx extension that ends docs/api.md with the docstring of every public name."""

import functools
import importlib
import inspect

from sphinx.util.inspect import stringify_signature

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
# Classes that users are handed, and never name.
_RETURNED = {"results": ["Summary"], "checks": ["Finding"]}
# Methods that one layer offers to another, and not to users.
_INTERNAL = {
    "Model": "bijectors checked_values evaluate fill join of require_inside signature split",
    "Bijector": "parts start_scale",
    "Distribution": "pull_back",
    "Success": "critical_share",
    "SurvivalArm": "rows",
}


def _methods(cls):
    """Those that the class introduces: an override is described with its base."""
    kinds = (property, functools.cached_property, classmethod)
    public_bases = [base for base in cls.__mro__[1:] if base.__name__ in pb.__all__]
    return [
        name
        for name, member in vars(cls).items()
        if (inspect.isfunction(member) or isinstance(member, kinds))
        and not name.startswith("_")
        and name not in _INTERNAL.get(cls.__name__, "").split()
        and not any(hasattr(base, name) for base in public_bases)
        and (inspect.getdoc(member) or inspect.isabstract(cls))
    ]


def _arguments(cls):
    """Sphinx would show those of ``__new__``, which for a distribution takes anything."""
    if not inspect.isfunction(cls.__init__) or inspect.isabstract(cls):
        return "()"
    _, *parameters = inspect.signature(cls.__init__).parameters.values()
    shown = inspect.Signature([each for each in parameters if not each.name.startswith("_")])
    return stringify_signature(shown, show_annotation=False)


def _entry(name, value):
    if not inspect.isclass(value):
        return f".. autofunction:: {name}\n"
    methods = ", ".join(_methods(value))
    options = f"   :members: {methods}\n   :undoc-members:\n" if methods else ""
    return f".. autoclass:: {name}{_arguments(value)}\n{options}"


def _entries(module_name, names):
    module = importlib.import_module(module_name)
    # Abstract bases, then functions, then classes.
    values = {name: getattr(module, name) for name in names}
    order = sorted(names, key=lambda n: (not inspect.isabstract(values[n]), n[0].isupper()))
    entries = "\n".join(_entry(name, values[name]) for name in order)
    return f"\n```{{eval-rst}}\n.. currentmodule:: {module_name}\n\n{entries}```\n"


def add_reference(app, docname, source):
    if docname != "docs/api":
        return
    by_layer = {layer: [] for layer in _LAYERS}
    for name in pb.__all__:
        layer = inspect.getmodule(getattr(pb, name)).__name__.split(".")[1]
        if layer not in _NAMESPACES:
            by_layer[layer].append(name)
    for layer, names in by_layer.items():
        source[0] += f"\n## {_LAYERS[layer]}\n" + _entries("pullback", names)
        source[0] += _entries(f"pullback.{layer}", _RETURNED.get(layer, []))
    for name, title in _NAMESPACES.items():
        module = importlib.import_module(f"pullback.{name}")
        source[0] += f"\n## {title}\n" + _entries(module.__name__, module.__all__)


def setup(app):
    app.connect("source-read", add_reference)
