"""Other ways to write some operations, which XLA's CPU code runs faster or more safely.

They change no number beyond rounding. They apply after a trace has been fingerprinted, so they
never make saved work look different.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from depjax.base.tracing import is_large, rewritten

Equation = Any
"""A `JaxprEqn` on arrays. JAX's own annotations give its operands no shape."""
Rule = Callable[[Equation, dict[int, Equation]], list[JaxprEqn]]
"""What takes an operation's place, given the operation that makes each variable, by its id."""
SHORT = 16
"""The most terms of a short sum. Twice as many can be written out."""


def is_short_product(equation: Equation) -> bool:
    """Whether it is a product of one dtype whose sums are short."""
    if equation.primitive.name != "dot_general":
        return False
    (axes, _), _ = equation.params["dimension_numbers"]
    return (
        _has_one_dtype(equation)
        and math.prod(equation.invars[0].aval.shape[a] for a in axes) <= SHORT
    )


def _has_one_dtype(equation: Equation) -> bool:
    return len({v.aval.dtype for v in (*equation.invars, *equation.outvars)}) == 1


def _factors(equation: Equation, arrays: Sequence[jax.Array]) -> list[tuple[jax.Array, list[int]]]:
    """Each operand as (batch, free, summed), and where those axes lie among (result, summed)."""
    summed_axes, batch = equation.params["dimension_numbers"]
    rank, start, found = equation.outvars[0].aval.ndim, len(batch[0]), []
    for x, own_summed, own_batch in zip(arrays, summed_axes, batch, strict=True):
        free = [axis for axis in range(x.ndim) if axis not in (*own_summed, *own_batch)]
        places = [*range(len(own_batch)), *range(start, start + len(free))]
        ordered = lax.transpose(x, (*own_batch, *free, *own_summed))
        found.append((ordered, places + list(range(rank, rank + len(own_summed)))))
        start += len(free)
    return found


def summed(equation: Equation, arrays: Sequence[jax.Array]) -> jax.Array:
    """A `dot_general` as broadcasts, a product and a sum."""
    result, ((axes, _), _) = equation.outvars[0].aval, equation.params["dimension_numbers"]
    shape = (*result.shape, *(arrays[0].shape[axis] for axis in axes))
    a, b = (lax.broadcast_in_dim(x, shape, places) for x, places in _factors(equation, arrays))
    return (a * b).sum(range(result.ndim, len(shape)), result.dtype)


def _written_out(equation: Equation, arrays: Sequence[jax.Array]) -> jax.Array:
    """The same for one summed axis, term by term."""
    ((first,), (second,)), batch = equation.params["dimension_numbers"]
    shape = equation.outvars[0].aval.shape
    places = [kept[:-1] for _, kept in _factors(equation, arrays)]

    def factor(side: int, axis: int, index: int) -> jax.Array:
        order = [a - (a > axis) for a in batch[side]]
        x = lax.index_in_dim(arrays[side], index, axis, keepdims=False)
        x = lax.transpose(x, order + [a for a in range(x.ndim) if a not in order])
        return lax.broadcast_in_dim(x, shape, places[side])

    terms = (factor(0, first, i) * factor(1, second, i) for i in range(arrays[0].shape[first]))
    return functools.reduce(operator.add, terms)


def with_sums(closed: ClosedJaxpr) -> ClosedJaxpr:
    """One cell's step, with each product of a short vector and a matrix's rows written out.

    A library call pays when it uses each entry many times. In a step on one sample each cell uses
    its own matrix once, so the call and the transposes around it cost more than the product.
    """
    return rewritten(closed, _combines_rows, lambda equation, _, x: [_written_out(equation, x)])


def _combines_rows(equation: Equation) -> bool:
    if equation.primitive.name != "dot_general" or not _has_one_dtype(equation):
        return False
    side = max((0, 1), key=lambda side: equation.invars[side].aval.size)
    matrix, axes = equation.invars[side].aval, equation.params["dimension_numbers"][0][side]
    if len(axes) != 1 or not 0 < matrix.shape[axes[0]] <= 2 * SHORT:
        return False
    uses_entries_once = equation.outvars[0].aval.size * matrix.shape[axes[0]] == matrix.size
    return uses_entries_once and math.prod(matrix.shape[axes[0] + 1 :]) > 1


def with_quick_forms(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same function, with `_vector_first` and `_as_sigmoid` applied at every depth."""
    return _edited(closed, {"dot_general": _vector_first, "exp": _as_sigmoid})


def with_safe_quotients(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same function, in which dividing an array by a huge number does not give 0.

    XLA computes x/s as x·(1/s), and flushes 1/s to 0 once s is within a factor 4 of overflow. The
    norm of an exploding gradient would then read 0.
    """
    return _edited(closed, {"div": _safe_quotient})


def _edited(closed: ClosedJaxpr, rules: Mapping[str, Rule]) -> ClosedJaxpr:
    """A jaxpr with some operations replaced. This is much quicker than tracing it again."""

    def inside(value: object) -> object:
        if type(value) is tuple:
            return tuple(map(inside, value))
        return _edited(value, rules) if isinstance(value, ClosedJaxpr) else value

    jaxpr: Jaxpr = closed.jaxpr
    makers = {id(variable): equation for equation in jaxpr.eqns for variable in equation.outvars}
    edited = []
    for equation in jaxpr.eqns:
        if equation.primitive.name in rules:
            edited += rules[equation.primitive.name](equation, makers)
        elif equation.primitive.name in ("jit", "scan", "while", "cond") and not is_large(equation):
            params = {name: inside(value) for name, value in equation.params.items()}
            is_same = all(_is_same(params[name], old) for name, old in equation.params.items())
            edited.append(equation if is_same else equation.replace(params=params))
        else:
            edited.append(equation)
    if _is_same(tuple(edited), tuple(jaxpr.eqns)):
        return closed  # JAX has cached what it made of this very object
    return ClosedJaxpr(jaxpr.replace(eqns=edited), closed.consts)


def _is_same(new: object, old: object) -> bool:
    if type(new) is tuple and type(old) is tuple:
        return len(new) == len(old) and all(map(_is_same, new, old))
    return new is old


def _safe_quotient(quotient: Equation, makers: dict[int, Equation]) -> list[JaxprEqn]:
    array, scalar = quotient.invars
    is_scaling = array.aval.ndim and not scalar.aval.ndim and not isinstance(scalar, Literal)
    if not is_scaling or not jax.dtypes.issubdtype(scalar.aval.dtype, np.floating):
        return [quotient]
    (call,) = jax.make_jaxpr(_divide)(array.aval, scalar.aval).eqns
    return [call.replace(invars=quotient.invars, outvars=quotient.outvars)]


@jax.jit
def _divide(array: jax.Array, scalar: jax.Array) -> jax.Array:
    factor = lax.select(abs(scalar) > 4, lax.full_like(scalar, 0.25), lax.full_like(scalar, 1))
    return lax.div(lax.mul(array, factor), lax.mul(scalar, factor))


def _vector_first(product: Equation, makers: dict[int, Equation]) -> list[JaxprEqn]:
    """X·w as w·Xᵀ. Over many cells, the result then has the rows last and needs no transpose."""
    matrix, vector = product.invars
    (left, right), batch = product.params["dimension_numbers"]
    if (matrix.aval.ndim, vector.aval.ndim, len(left)) != (2, 1, 1):
        return [product]
    params = product.params | {"dimension_numbers": ((right, left), batch)}
    if isinstance(params["precision"], tuple):
        params["precision"] = params["precision"][::-1]
    return [product.replace(invars=[vector, matrix], params=params)]


def _as_sigmoid(exp: Equation, makers: dict[int, Equation]) -> list[JaxprEqn]:
    """exp(a − logaddexp(a, b)) as the sigmoid of a − b, which takes a tenth of the time.

    JAX writes the derivative of `softplus`, and so of every logistic loss, in the first form.
    """
    difference = makers.get(id(exp.invars[0]))
    if difference is None or difference.primitive.name != "sub":
        return [exp]
    a, total = (_unguarded(variable, makers) for variable in difference.invars)
    call = makers.get(id(total))
    if call is None or not _is_logaddexp(call) or a.aval.shape != exp.outvars[0].aval.shape:
        return [exp]
    others = [variable for variable in call.invars if variable is not a]
    if len(others) != 1 or others[0].aval.shape not in ((), a.aval.shape):
        return [exp]
    margin = Var(difference.outvars[0].aval)
    return [
        difference.replace(invars=[a, others[0]], outvars=[margin]),
        exp.replace(primitive=lax.logistic_p, invars=[margin]),
    ]


def _unguarded(variable: Var | Literal, makers: dict[int, Equation]) -> Any:
    """The x of `where(x == inf, 0, x)`, or else the variable itself."""
    choice = makers.get(id(variable))
    if choice is None or choice.primitive.name != "select_n":
        return variable
    test, x = makers.get(id(choice.invars[0])), choice.invars[1]
    if test is None or test.primitive.name != "eq" or test.invars[0] is not x:
        return variable
    is_infinite = isinstance(test.invars[1], Literal) and test.invars[1].val == math.inf
    return x if is_infinite else variable


def _is_logaddexp(call: Equation) -> bool:
    if call.primitive.name != "custom_jvp_call":
        return False
    source = call.params["call_jaxpr"].jaxpr.debug_info.func_src_info
    return source.startswith(f"logaddexp at {jax.__path__[0]}")
