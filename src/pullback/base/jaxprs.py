"""Reading and running the equations of a traced program."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from pullback.base.closures import package_of

# Newer versions of JAX make these one class.
Program = ClosedJaxpr | Jaxpr
# From an equation's position, the equation and its inputs, to its outputs.
type Step = Callable[[int, JaxprEqn, list[Any]], Sequence[Any]]

# Elements in the widest array of one vectorised call: enough to hide overhead, and within a cache.
_VALUES_PER_CALL = 2**18
_WORK_OF_INDEXING = 16  # For each value, since it or its transpose is not vectorised.
_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}
# Primitives for which, when input and output have one shape, element i depends on element i only.
ELEMENTWISE = frozenset(
    """
    abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e
    bitcast_convert_type broadcast_in_dim cbrt ceil clamp convert_element_type copy cos cosh digamma
    div eq erf erf_inv erfc exp exp2 expm1 floor fma fmuladd ge gt igamma igammac integer_pow
    is_finite le lgamma log log1p log2 logistic lt max min mul ne neg nextafter not one_minus_square
    or polygamma polynomial pow regularized_incomplete_beta rem round rsqrt select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin sinh sqrt square stop_gradient sub tan tanh
    xor
    """.split()  # noqa: SIM905
)
# Calls, branches and loops that have no derivative rule of their own.
CONTROL = frozenset({"jit", "closed_call", "checkpoint", "remat2", "cond", "scan", "while"})
LOOPS = frozenset({"scan", "while"})
USER = "the user"  # As the author of an equation.


def opened(program: Program) -> tuple[Jaxpr, Sequence[Any]]:
    """The equations and the constants."""
    return getattr(program, "jaxpr", program), getattr(program, "consts", ())


def programs_in(equation: JaxprEqn) -> Iterator[Program]:
    """The bodies of a call, a branch or a loop, with their constants."""
    for option in equation.params.values():
        for each in option if isinstance(option, tuple) else [option]:
            if isinstance(each, Program):
                yield each


def equations(program: Program) -> Iterator[JaxprEqn]:
    """Every equation, with those inside calls, branches and loops."""
    for equation in opened(program)[0].eqns:
        yield equation
        for inner in programs_in(equation):
            yield from equations(inner)


def callee(equation: JaxprEqn) -> Program | None:
    """The program that an equation calls once, on its own inputs, if that is all it does."""
    if equation.primitive.name not in _CALLS:
        return None
    return equation.params.get("jaxpr") or equation.params["call_jaxpr"]


def author_of(equation: JaxprEqn, own_packages: Collection[str], caller: str = USER) -> str:
    """`USER`, or the library whose code asked JAX for this equation."""
    traceback: Any = equation.source_info.traceback
    for frame in traceback.frames if traceback else ():
        package = package_of(frame.file_name)
        if package not in ("jax", "python"):
            return USER if package is None or package in own_packages else package
    return caller  # An inner program's tracebacks end where it was called.


def authored(
    outer: Program | JaxprEqn,
    own_packages: Collection[str],
    caller: str = USER,
    within: tuple[str, ...] = (),
) -> Iterator[tuple[JaxprEqn, str, tuple[str, ...]]]:
    """Each equation inside ``outer``, its author, and the names of the primitives around it."""
    programs = programs_in(outer) if isinstance(outer, JaxprEqn) else [outer]
    for program in programs:
        for equation in opened(program)[0].eqns:
            author = author_of(equation, own_packages, caller)
            yield equation, author, within
            yield from authored(equation, own_packages, author, (*within, equation.primitive.name))


def interpret(
    program: Program,
    args: Sequence[Any],
    step: Step,
    constant: Callable[[Any], Any] = lambda value: value,
) -> list[Any]:
    """Pass values of any kind through a program. ``constant`` makes one from a known array."""
    jaxpr, constants = opened(program)
    inputs = [*map(constant, constants), *args]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [constant(x.val) if isinstance(x, Literal) else values[x] for x in atoms]

    for position, equation in enumerate(jaxpr.eqns):
        outputs = step(position, equation, read(equation.invars))
        values.update(zip(equation.outvars, outputs, strict=True))
    return read(jaxpr.outvars)


def bind(equation: JaxprEqn, inputs: Sequence[Any]) -> list[Any]:
    """Run one equation. In a new trace it keeps its author."""
    primitive, source = equation.primitive, equation.source_info
    scope = source_info_util.current_name_stack() + source.name_stack
    with equation.ctx.manager, source_info_util.user_context(source.traceback, name_stack=scope):
        outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return list(outputs) if primitive.multiple_results else [outputs]


def bind_with(
    run: Callable[[Program, Sequence[Any]], list[Any]], equation: JaxprEqn, inputs: Sequence[Any]
) -> list[Any]:
    """Run a `CONTROL` equation, with ``run`` as the meaning of each program inside it."""

    def retraced(option: Any) -> Any:
        if type(option) is tuple:
            return tuple(map(retraced, option))
        if not isinstance(option, Program):
            return option
        avals = [var.aval for var in opened(option)[0].invars]
        new = jax.make_jaxpr(lambda *args: run(option, args))(*avals)
        return new if isinstance(option, ClosedJaxpr) else new.jaxpr

    options = {name: retraced(option) for name, option in equation.params.items()}
    return bind(equation.replace(params=options), inputs)


def run(program: Program, args: Sequence[Any]) -> list[Any]:
    return interpret(program, args, lambda _, equation, inputs: bind(equation, inputs))


def shape_of(atom: Any) -> tuple[int, ...]:
    return getattr(atom.aval, "shape", ())


def work_of(program: Program) -> float:
    """The number of values that its equations read. Infinite for a callback or an open loop."""
    return sum(map(work_in, opened(program)[0].eqns), 0.0)


def work_in(equation: JaxprEqn) -> float:
    if equation.primitive.name in ("while", "pure_callback"):
        return math.inf
    inner = sum(map(work_of, programs_in(equation))) * max(1, equation.params.get("length", 1))
    if equation.primitive.name in ("gather", "scatter-add"):
        moved = equation.outvars[0] if equation.primitive.name == "gather" else equation.invars[2]
        return _WORK_OF_INDEXING * math.prod(shape_of(moved))
    return inner or sum(math.prod(shape_of(x)) for x in equation.invars)


def rows_per_call(program: Program, most: int, copies: int = 1) -> int:
    """How many calls of a program to vectorise: a power of two, that keeps its arrays small."""
    shapes = (shape_of(var) for equation in equations(program) for var in equation.outvars)
    widest = max([1, *map(math.prod, shapes)])
    return 2 ** int(np.log2(max(1, min(most, _VALUES_PER_CALL // (copies * widest)))))
