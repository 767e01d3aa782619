"""Naming what a traced program computes.

Each value is named by a digest of its operation, that operation's options, and the names of its
inputs. So an output's name covers all that it depends on, wiring and constants included, and
nothing else. It is the same in every process that has the same software.
"""

import enum
import hashlib
import re
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from pullback.base.arrays import is_known
from pullback.base.closures import package_of, unpinned
from pullback.base.digests import digest
from pullback.base.jaxprs import Program, callee, opened

_PLAIN = type(None), bool, int, float, complex, str, enum.Enum, np.dtype, np.generic
_ADDRESS = re.compile(r"0x[0-9a-fA-F]+")


class Fingerprint(NamedTuple):
    outputs: tuple[str, ...]
    effects: tuple[str, ...]  # Such as printing.
    constants: tuple[Any, ...]  # The arrays and numbers that the program has closed over.
    # Whether it also runs Python that its equations do not show: a callback or a derivative rule.
    is_opaque: bool


# JAX's own functions are traced once, and then appear in every program.
_INNER: weakref.WeakKeyDictionary[Any, Fingerprint] = weakref.WeakKeyDictionary()


def fingerprint(program: Program, inputs: Sequence[str]) -> Fingerprint:
    """``inputs`` names each argument."""
    return _Reader().read(program, inputs)


def without_addresses(value: object) -> str:
    return _ADDRESS.sub("", repr(value))


class _Reader:
    def __init__(self) -> None:
        self.constants: list[Any] = []
        self.is_opaque = False

    def read(self, program: Program, inputs: Sequence[str]) -> Fingerprint:
        jaxpr, constants = opened(program)
        labels = [*map(self._constant, constants), *inputs]
        names = {
            var: _hash(label, str(var.aval))
            for var, label in zip([*jaxpr.constvars, *jaxpr.invars], labels, strict=True)
        }

        def name(atom: Any) -> str:
            if isinstance(atom, Literal):
                return _hash(self._constant(atom.val), str(atom.aval))
            return names[atom]

        effects = []
        for equation in jaxpr.eqns:
            own = _hash(self._operation(equation), *map(name, equation.invars))
            names.update((var, f"{own}.{i}") for i, var in enumerate(equation.outvars))
            effects += [own] * bool(equation.effects)
        outputs = tuple(map(name, jaxpr.outvars))
        return Fingerprint(outputs, tuple(effects), tuple(self.constants), self.is_opaque)

    def _constant(self, value: Any) -> str:
        if isinstance(value, int | float):
            return repr(value)
        self.constants.append(unpinned(value))
        return digest(value) if is_known(value) else "traced"

    def _operation(self, equation: JaxprEqn) -> str:
        options = dict(equation.params)
        options.pop("name", None)
        # A call is what it calls, but for any derivative rule. JAX's and ours never change.
        if (called := callee(equation)) is not None:
            source = opened(called)[0].debug_info.func_filename or ""
            has_rule = equation.primitive.name.startswith("custom")
            self.is_opaque |= has_rule and package_of(source) not in ("jax", "pullback")
            options = {"calls": called}
        listed = (f"{name}={self._option(value)}" for name, value in sorted(options.items()))
        return " ".join([equation.primitive.name, *listed])

    def _option(self, value: Any) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"({','.join(map(self._option, value))})"
        if isinstance(value, ClosedJaxpr | Jaxpr):
            return self._inner(value)
        if isinstance(value, np.ndarray | jax.Array):
            return self._constant(value)
        if callable(value) or type(value).__module__.partition(".")[0] not in ("jax", "jaxlib"):
            self.is_opaque = True
            return type(value).__name__
        return without_addresses(value)

    def _inner(self, program: Program) -> str:
        found = _INNER.get(program)
        if found is None:
            count = len(opened(program)[0].invars)
            found = fingerprint(program, [str(i) for i in range(count)])
            if not found.constants:  # They could be changed in place.
                _INNER[program] = found
        self.constants += found.constants
        self.is_opaque |= found.is_opaque
        return _hash(*found.outputs, *found.effects)


def _hash(*parts: str) -> str:
    return hashlib.blake2b("\0".join(parts).encode(), digest_size=16).hexdigest()
