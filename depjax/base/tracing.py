"""What the trace of a function shows: which inputs reach which outputs, and at what cost."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params, subjaxprs
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import PyTree

from depjax.base.conversions import converting_anew

Tags = frozenset[int]

_context = jax.make_user_context(None)
_fresh_values = itertools.count()


@contextlib.contextmanager
def afresh() -> Iterator[None]:
    """A context in which tracing calls all code again, at some cost.

    Otherwise JAX keeps the trace of a `jit` or a loop's body, even if a global in it has changed.
    """
    with _context(next(_fresh_values)), converting_anew():
        yield


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Undoes `afresh`, around code that calls none of the user's."""
    with _context(None):
        yield


def propagate(jaxpr: Jaxpr, tags: Sequence[Tags]) -> list[Tags]:
    """Carry a set of tags from each input to every output that it may affect.

    A loop counts as mixing all of its inputs, and a mutable array from `jax.new_ref` as holding all
    of the function's, as it does under `vmap`. The answer can be too large but is never too small.
    """
    return list(map(_tagged(jaxpr, tags), jaxpr.outvars))


def _tagged(jaxpr: Jaxpr, tags: Sequence[Tags]) -> Callable[[Var | Literal], Tags]:
    tagged = dict(zip(jaxpr.invars, tags, strict=True))

    def read(variable: Var | Literal) -> Tags:
        return Tags() if isinstance(variable, Literal) else tagged.get(variable, Tags())

    for equation in jaxpr.eqns:
        inputs = list(map(read, equation.invars))
        if jaxpr.effects and _makes_ref(equation):
            outputs = [Tags().union(*tags)] * len(equation.outvars)
        elif equation.primitive.name == "cond":
            branches = [propagate(b.jaxpr, inputs[1:]) for b in equation.params["branches"]]
            outputs = [inputs[0].union(*found) for found in zip(*branches, strict=True)]
        else:
            outputs = [Tags().union(*inputs)] * len(equation.outvars)
        tagged.update(zip(equation.outvars, outputs, strict=True))
    return read


def _makes_ref(equation: JaxprEqn) -> bool:
    nested = (e for inner in jaxprs_in_params(equation.params) for e in equations(inner))
    made = (variable for e in (equation, *nested) for variable in e.outvars)
    return any(isinstance(variable.aval, jax.ref.AbstractRef) for variable in made)


def widest(jaxpr: Jaxpr, tags: Sequence[Tags], wanted: Tags) -> int:
    """Roughly, the bytes of the largest array that depends on all of the `wanted` tags."""
    read, largest = _tagged(jaxpr, tags), 0
    for equation in jaxpr.eqns:
        inputs = list(map(read, equation.invars))
        if not wanted <= Tags().union(*inputs):
            continue
        largest = max([largest, *(size_in_bytes(variable.aval) for variable in equation.outvars)])
        for inner in jaxprs_in_params(equation.params):
            if count := len(inner.invars):  # a body takes the last of the operands
                largest = max(largest, widest(inner, ([Tags()] * count + inputs)[-count:], wanted))
    return largest


def size_in_bytes(array: Any) -> int:
    """The size of an array, or of the array that a description stands for. Otherwise 0."""
    return math.prod(array.shape) * array.dtype.itemsize if hasattr(array, "dtype") else 0


def bind(equation: JaxprEqn, params: dict[str, Any], operands: Sequence[Any]) -> list[Any]:
    """The results of one traced operation, on other operands and perhaps with other parameters."""
    primitive = equation.primitive
    bound = primitive.get_bind_params(params)
    functions, params = bound if isinstance(bound, tuple) else ([], bound)
    with equation.ctx.manager:
        results = primitive.bind(*functions, *operands, **params)
    return list(results) if primitive.multiple_results else [results]


def reads(function: Callable[[PyTree], PyTree], argument: PyTree) -> bool:
    """Whether the result of `function` may depend on the values in `argument`."""
    jaxpr = jax.make_jaxpr(lambda x: function(x))(argument).jaxpr
    return any(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1])


def work(jaxpr: Jaxpr) -> float:
    """Roughly, the arithmetic operations of a traced function. A `while` counts as one pass."""
    total = 0.0
    for equation in jaxpr.eqns:
        size = float(sum(math.prod(getattr(v.aval, "shape", ())) for v in equation.outvars))
        if equation.primitive.name == "dot_general":
            left: Any = equation.invars[0].aval
            (summed, _), _ = equation.params["dimension_numbers"]
            size *= math.prod(left.shape[axis] for axis in summed)
        inner = sum(map(work, jaxprs_in_params(equation.params)))
        in_bodies = inner * equation.params.get("length", 1)
        total += in_bodies if in_bodies else size
    return total


def rewritten(closed: Any, applies: Callable[[JaxprEqn], bool], rule: Callable[..., Any]) -> Any:
    """A closed jaxpr with `rule(equation, params, operands)` for some operations, at any depth."""

    def inside(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(inside, value))
        return rewritten(value, applies, rule) if isinstance(value, ClosedJaxpr) else value

    def evaluate(*inputs: Any) -> list[Any]:
        values = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True)
        )

        def read(variable: Var | Literal) -> Any:
            return variable.val if isinstance(variable, Literal) else values[variable]

        for equation in jaxpr.eqns:
            params = {name: inside(value) for name, value in equation.params.items()}
            results = (rule if applies(equation) else bind)(
                equation, params, [*map(read, equation.invars)]
            )
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    jaxpr = closed.jaxpr
    return (
        jax.make_jaxpr(evaluate)(*closed.in_avals)
        if any(map(applies, equations(jaxpr)))
        else closed
    )


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every operation of a traced function, those in nested calls and loops too."""
    yield from jaxpr.eqns
    for inner in subjaxprs(jaxpr):
        yield from equations(inner)


def is_large(equation: JaxprEqn) -> bool:
    """Whether it calls a function so long that it is quicker to treat as one operation."""
    return equation.primitive.name == "jit" and len(equation.params["jaxpr"].jaxpr.eqns) > 150
