"""Calling a user's functions with the values that their argument names ask for."""

import difflib
import functools
import inspect
from annotationlib import Format
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import jax

from pullback.model.rewriting import rewritten


def suggestion(name: object, options: Iterable[object]) -> str:
    """The end of a message about a name that is not among the options."""
    names = [str(option) for option in options]
    close = difflib.get_close_matches(str(name), names, n=1)
    return f" Did you mean {close[0]!r}?" if close else f" The names are {', '.join(names)}."


@dataclass(frozen=True)
class UserFunction:
    label: str
    fn: Callable[..., Any]
    needs: tuple[str, ...]
    is_rewritten: bool = False  # It is run from its trace, at the cost of tracing it twice.

    @classmethod
    def inspect(cls, label: str, fn: Any, params: Collection[str]) -> UserFunction:
        if not callable(fn):
            raise TypeError(f"{label} must be a function, not {fn!r}.")
        available = [*params, "data"]
        needs = []
        # An annotation may name what only a type checker imports.
        signature = inspect.signature(fn, annotation_format=Format.FORWARDREF)
        for name, argument in signature.parameters.items():
            if argument.kind is argument.VAR_KEYWORD:
                needs += [param for param in params if param not in needs]
            elif argument.kind in (argument.VAR_POSITIONAL, argument.POSITIONAL_ONLY):
                raise TypeError(f"{label} must take its arguments by name, and {name!r} is not.")
            elif name in available:
                needs.append(name)
            elif argument.default is argument.empty:
                raise ValueError(
                    f"{label} has an argument {name!r}, which is neither a parameter nor 'data'."
                    + suggestion(name, available)
                )
        return cls(label, fn, tuple(needs))

    @property
    def packages(self) -> frozenset[str]:
        """The installed package that it is part of, unless that only wraps the user's function."""
        fn = self.fn.func if isinstance(self.fn, functools.partial) else self.fn
        package = str(getattr(fn, "__module__", "")).partition(".")[0]
        return frozenset({package} - {"pullback", "jax"})

    def __call__(self, values: Mapping[str, Any], data: Any) -> Any:
        if data is None and "data" in self.needs:
            raise ValueError(f"{self.label} asks for data, but there is none. Pass data= to Model.")
        arguments = {name: data if name == "data" else values[name] for name in self.needs}
        try:
            call = functools.partial(self.fn, **arguments)
            return rewritten(call) if self.is_rewritten else call()
        except jax.errors.TracerArrayConversionError as error:
            raise TypeError(
                f"{self.label} passes a parameter or data to NumPy or SciPy, which JAX cannot "
                "trace. Use jax.numpy (jnp.exp, not np.exp) and jax.scipy, and put NumPy arrays "
                "that you index with them in data."
            ) from error
        except (
            jax.errors.ConcretizationTypeError,
            jax.errors.TracerIntegerConversionError,
            jax.errors.NonConcreteBooleanIndexError,
        ) as error:
            raise TypeError(
                f"{self.label} needs the value of a parameter or of data while JAX is tracing it. "
                "Use jnp.where in place of if or a boolean index, and jax.numpy in place of math "
                "or float(). Give sizes as Python ints in data."
            ) from error
        except Exception as error:
            error.add_note(f"This was raised in {self.label}.")
            raise
