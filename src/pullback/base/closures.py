"""What a function can read besides its arguments, and keeping JAX's caches in step with that.

JAX remembers the trace of a jitted function, or of a loop's body, by the function alone. So it goes
on using the old value of a global or a closure that has changed. A snapshot of those values shows
such a change without tracing, and joins the key of JAX's caches while a user's code is traced.

JAX also remembers its conversion of a NumPy array for as long as any trace holds it, whatever the
precision is later. The array is then pinned: float64 inference would get an old float32 copy.
"""

import contextlib
import dis
import functools
import gc
import hashlib
import os
import re
import sys
import sysconfig
import types
import weakref
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from pullback.base.arrays import is_key

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\](\w+)")
_HOMES = {
    "pullback": os.path.dirname(os.path.dirname(__file__)),
    "jax": os.path.dirname(jax.__file__),
}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib"), "<frozen"
# Libraries whose results follow from their arguments, and the names that are exceptions to that.
_PURE = frozenset(
    """
    pullback jax jaxlib numpy scipy ml_dtypes math builtins functools itertools operator collections
    dataclasses enum abc typing copyreg types
    """.split()  # noqa: SIM905
)
_IMPURE = frozenset(
    """
    open input eval exec globals vars getattr __import__ load loadtxt genfromtxt fromfile fromregex
    memmap io datasets random config
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Snapshot:
    contents: bytes  # Equal for the same code over equal values.
    # JAX refers to a NumPy array and does not copy it, so a trace is tied to these very arrays.
    addresses: tuple[int, ...]
    arrays: _WeakArrays = field(compare=False)
    libraries: frozenset[str] = field(compare=False)
    # Whether the code is known to read nothing else, such as a file or another library's settings.
    is_complete: bool = field(compare=False)
    is_traced: bool = field(compare=False)  # Whether any of the values is.


class _WeakArrays(weakref.WeakValueDictionary[int, np.ndarray]):
    def __reduce__(self) -> tuple[Any, ...]:
        return _WeakArrays, ()


_CONTEXT = jax.make_user_context(None)


@contextlib.contextmanager
def traced_as(reach: Snapshot | None) -> Iterator[None]:
    """Reuse only the traces that were made under an equal snapshot."""
    release(reach.arrays.values() if reach else ())
    with _CONTEXT(reach):
        yield


def unpinned(value: Any) -> Any:
    """A NumPy array as a new view, which a trace can hold without pinning the array itself."""
    return np.asarray(value).view() if isinstance(value, np.ndarray) else value


def release(values: Iterable[Any]) -> None:
    """Drop JAX's traces if one has pinned any of these arrays in the other precision."""
    arrays = [x for x in values if type(x) is np.ndarray and x.dtype in (np.float64, np.int64)]
    if arrays and _is_any_pinned(arrays):
        jax.clear_caches()
        gc.collect()
        if jax.config.jax_enable_x64 and _is_any_pinned(arrays):
            raise ValueError(
                "The model reads a NumPy array that a jaxpr or a compiled function still holds in "
                "float32, so JAX would round it here too. Give the model a copy: array.copy()."
            )


def _is_any_pinned(arrays: list[np.ndarray]) -> bool:
    seen = jax.make_jaxpr(lambda: arrays)().out_avals
    return any(
        a.dtype != jax.dtypes.canonicalize_dtype(x.dtype) for a, x in zip(seen, arrays, strict=True)
    )


@functools.cache
def package_of(filename: str) -> str | None:
    """The library that a source file is part of, or None for the user's own code."""
    for package, home in _HOMES.items():
        if filename.startswith(home + os.sep):
            return package
    if installed := _INSTALLED.match(filename):
        return installed[1]
    return "python" if filename.startswith(_STANDARD_LIBRARY) else None


def snapshot(root: object, own_packages: Collection[str] = ()) -> Snapshot:
    """Of the code and values within reach of ``root``. A library is known by its name alone."""
    names: set[str] = set()
    unknown = []
    modules: dict[types.ModuleType, set[str]] = {}  # The user's own, and the names taken so far.
    state, addresses, arrays, libraries = hashlib.sha256(), [], _WeakArrays(), set()
    seen: dict[int, tuple[int, object]] = {}  # Holding each object keeps its id from being reused.

    def is_library(module: object) -> bool:
        name = getattr(module, "__name__", "")
        built_in = "<frozen" if name in sys.builtin_module_names else ""
        package = package_of(getattr(module, "__file__", None) or built_in)
        if package is None or package in own_packages:
            return False
        libraries.add(name.partition(".")[0])
        return True

    def parts(x: Any) -> Iterable[Any]:
        if type(x) in (tuple, list, set, frozenset):
            return [repr(x)] if _ATOMS.issuperset(map(type, x)) else [len(x), *x]
        if type(x) is dict:
            return [len(x), *x, *x.values()]
        if isinstance(x, jax.core.Tracer | Iterator):
            raise TypeError("It has no contents that can be read.")
        if isinstance(x, np.ndarray | jax.Array):
            array = np.asarray(jax.random.key_data(x) if is_key(x) else x)
            if array.dtype.hasobject:
                return [array.shape, array.ravel().tolist()]
            if isinstance(x, np.ndarray):
                addresses.append(array.ctypes.data)
                arrays[id(x)] = x
            state.update(array.ravel().view(np.uint8))
            return [array.shape, array.dtype.str, getattr(x, "__dict__", None)]
        if isinstance(x, types.ModuleType):
            if not is_library(x):
                modules[x] = set()
            names.update(x.__name__.split("."))
            return [x.__name__]
        if isinstance(x, types.CodeType):
            names.update(x.co_names)
            return [x.co_code, x.co_consts, x.co_names, x.co_varnames, x.co_freevars]
        home = sys.modules.get(getattr(x, "__module__", None) or "")
        name = getattr(x, "__qualname__", None) or getattr(x, "__name__", "")
        if (isinstance(x, type) or getattr(home, name, None) is x) and is_library(home):
            names.update([name, *x.__module__.split(".")])
            return [x.__module__, name]
        if isinstance(x, type):
            return [name, x.__bases__, {k: v for k, v in vars(x).items() if _is_read(k, v)}]
        if isinstance(x, types.FunctionType):
            package = package_of(x.__code__.co_filename)
            reads = package is None or package in own_packages
            libraries.update([] if reads else [str(package)])
            return _function_parts(x, reads)
        return _object_parts(x)

    def module_attributes() -> list[Any]:
        """Any of the code may be handed any of the modules, and look up any of its names there."""
        found = []
        for module, taken in modules.items():
            found += [(k, x) for k, x in vars(module).items() if k in names and k not in taken]
            taken.update(names)
        return found

    waiting = [root]
    while waiting or (waiting := module_attributes()):
        x = waiting.pop()
        if type(x) in _ATOMS:
            state.update(f"{x!r};".encode())
        elif id(x) in seen:
            state.update(b"@%d;" % seen[id(x)][0])
        else:
            seen[id(x)] = len(seen), x
            state.update(type(x).__name__.encode())
            try:
                waiting += parts(x)
            except Exception:  # Such as a lock or an open file, which is known by its identity.
                waiting.append(id(x))
                unknown.append(x)
    is_complete = not unknown and libraries <= _PURE and _IMPURE.isdisjoint(names)
    is_traced = any(isinstance(x, jax.core.Tracer) for x in unknown)
    return Snapshot(
        state.digest(), tuple(addresses), arrays, frozenset(libraries), is_complete, is_traced
    )


def _function_parts(fn: types.FunctionType, is_own: bool) -> list[Any]:
    found: list[Any] = [fn.__defaults__, fn.__kwdefaults__, vars(fn)]
    for cell in fn.__closure__ or ():
        with contextlib.suppress(ValueError):  # It has no value yet.
            found.append(cell.cell_contents)
    if not is_own:
        return [fn.__code__.co_filename, fn.__code__.co_firstlineno, *found]
    lookups = _lookups(fn.__code__)
    found += [fn.__globals__.get(name) for kind, name in lookups if kind == "LOAD_GLOBAL"]
    for name in (name for kind, name in lookups if kind == "IMPORT_NAME"):
        relative = f"{fn.__globals__.get('__package__')}.{name}".rstrip(".")
        # These are guesses, and __import__ leaves the snapshot incomplete.
        found += [sys.modules.get(name), sys.modules.get(relative), __import__]
    return [fn.__code__, *found]


@functools.lru_cache(maxsize=1024)
def _lookups(code: types.CodeType) -> tuple[tuple[str, str], ...]:
    """Each instruction that takes a global, a module or an attribute, with that one's name."""
    found = [
        (op.opname, op.argval) for op in dis.get_instructions(code) if op.opcode in dis.hasname
    ]
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            found += _lookups(constant)
    return tuple(dict.fromkeys(found))


def _is_read(name: str, value: object) -> bool:
    """Whether an attribute of a class is more than Python's own bookkeeping."""
    return callable(value) or not name.startswith(("__", "_abc_"))


def _object_parts(x: Any) -> list[Any]:
    if hasattr(type(x), "_within_reach"):  # It leaves out its own caches.
        return [x._within_reach()]
    if isinstance(x, property):
        return [x.fget]
    if isinstance(x, types.MethodType):
        return [x.__func__, x.__self__]
    if isinstance(x, types.MappingProxyType):
        return [dict(x)]
    if hasattr(x, "__wrapped__"):  # As from jax.jit, whose state includes its caches.
        return [x.__wrapped__, getattr(x, "__dict__", None)]
    # How the copy module takes an object apart.
    reduced = x.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [reduced]
    return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]
