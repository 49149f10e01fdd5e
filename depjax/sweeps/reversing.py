"""Running a function with the axes of all its arrays, or of its tall matrices, in reverse order.

The numbers stay the same, up to the order of a sum. `layout.py` says when a step is reversed, and
why.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Literal, Var
from jaxtyping import Array

from depjax.base.compiler import Arrays
from depjax.base.tracing import bind, equations, is_large
from depjax.sweeps.rewrites import Equation, is_short_product, summed

_ELEMENTWISE = frozenset(
    "abs add add_any and clamp convert_element_type copy cos div eq erf exp expm1 floor ge gt "  # noqa: SIM905
    "integer_pow is_finite le log log1p logistic lt max min mul ne neg not or pow rem rsqrt "
    "select_n shift_left shift_right_logical sign sin sqrt square stop_gradient sub "
    "tanh xor".split()
)
_ALONG_AXES = {f"reduce_{kind}": "axes" for kind in ("sum", "max", "min", "and", "or")}
_ALONG_AXES |= {"reduce": "dimensions", "squeeze": "dimensions"}
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
TALL = 64
"""The rows from which a matrix on its side fills the vector registers."""


def with_axes_reversed(function: Arrays) -> Arrays:
    """The same function of the same arrays, with another layout inside."""

    def reversed_function(*arguments: Array) -> list[Array]:
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = _evaluate(jaxpr, [_Value(x) for x in jax.tree.leaves(arguments)], _reversed)
        return jax.tree.unflatten(jax.tree.structure(shapes), [x.plain() for x in results])

    return reversed_function


def with_rows_last(closed: ClosedJaxpr) -> ClosedJaxpr:
    """One cell's measures, with each tall matrix that a product makes laid on its side.

    Such a matrix, like a hidden layer, has a row for each row of the table. Over many cells, XLA
    would transpose it between each product and the next. On its side, it needs no transpose.
    """
    if not any(map(_makes_tall, equations(closed.jaxpr))):
        return closed

    def function(*arrays: Array) -> list[Array]:
        return [x.plain() for x in _evaluate(closed, list(map(_Value, arrays)), _on_side)]

    return jax.make_jaxpr(function)(*closed.in_avals)


class _Value:
    """An array in one layout or in both. The other is made when it is first asked for."""

    def __init__(self, plain: Array | None = None, flipped: Array | None = None) -> None:
        self._plain, self._flipped = plain, flipped
        self.was_made_flipped = plain is None and getattr(flipped, "ndim", 0) > 1

    def plain(self) -> Array:
        if self._plain is None:
            self._plain = _transpose(self._flipped)
        return self._plain

    def flipped(self) -> Array:
        if self._flipped is None:
            self._flipped = _transpose(self._plain)
            if sum(n > 1 for n in getattr(self._plain, "shape", ())) > 1:
                self._flipped = _stored(self._flipped)
        return self._flipped


_Rule = Callable[[Equation, list[_Value]], list[_Value]]


def _transpose(x: Array | None) -> Array:
    assert x is not None, "a value has at least one layout"
    return lax.transpose(x, range(x.ndim)[::-1]) if getattr(x, "ndim", 0) > 1 else x


def _stored(x: Array) -> Array:
    """`x`, written out. Fused into its reader, a transpose would make it read with a stride.

    XLA drops barriers before it fuses, but it does not repeat a division for each reader.
    """
    is_real = jax.dtypes.issubdtype(x.dtype, np.floating)
    return x / lax.optimization_barrier(lax.full_like(x, 1)) if is_real else x


def _evaluate(closed: ClosedJaxpr, inputs: Sequence[_Value], apply: _Rule) -> list[_Value]:
    jaxpr = closed.jaxpr
    values = dict(zip(jaxpr.constvars, map(_Value, closed.consts), strict=True))
    values |= zip(jaxpr.invars, inputs, strict=True)

    def read(variable: Var | Literal) -> _Value:
        return _Value(variable.val) if isinstance(variable, Literal) else values[variable]

    for equation in jaxpr.eqns:
        results = apply(equation, list(map(read, equation.invars)))
        values |= zip(equation.outvars, results, strict=True)
    return list(map(read, jaxpr.outvars))


def _reversed(equation: Equation, inputs: list[_Value]) -> list[_Value]:
    """One operation. If it has no reversed form here, it runs as it is in the plain layout."""
    primitive, params = equation.primitive, equation.params
    if primitive.name in _CALLS and not is_large(equation):
        return _evaluate(params[_CALLS[primitive.name]], inputs, _reversed)
    if primitive.name == "while":
        return _while(params, inputs)
    if primitive.name == "cond" and params.get("branches_platforms") is None:
        return _cond(params["branches"], inputs)
    if is_short_product(equation):
        shapes = (jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in equation.invars)
        return _evaluate(jax.make_jaxpr(lambda *x: summed(equation, x))(*shapes), inputs, _reversed)
    if (changes := _reversed_params(equation)) is not None:
        arrays = [x.flipped() for x in inputs]
        results = primitive.bind(*arrays, **params | changes)
        return [_Value(flipped=x) for x in (results if primitive.multiple_results else [results])]
    return list(map(_Value, bind(equation, params, [x.plain() for x in inputs])))


def _on_side(equation: Equation, inputs: list[_Value]) -> list[_Value]:
    """One operation, which is reversed only if it makes or reads a matrix that lies on its side."""
    primitive, params = equation.primitive, equation.params
    is_reached = any(x.was_made_flipped for x in inputs)
    if primitive.name in _CALLS and not is_large(equation):
        return _evaluate(params[_CALLS[primitive.name]], inputs, _on_side)
    if _is_matrix_product(equation) and (is_reached or _makes_tall(equation)):
        return [_product(equation, inputs)]
    if is_reached and (changes := _reversed_params(equation)) is not None:
        arrays = [x.flipped() if x.was_made_flipped else _transpose(x.plain()) for x in inputs]
        return [_Value(flipped=x) for x in bind(equation, params | changes, arrays)]
    if primitive.name in ("scan", "while", "cond"):
        params = {name: _bodies_on_side(value) for name, value in params.items()}
    return list(map(_Value, bind(equation, params, [x.plain() for x in inputs])))


def _bodies_on_side(value: object) -> object:
    if type(value) is tuple:
        return tuple(map(_bodies_on_side, value))
    return with_rows_last(value) if isinstance(value, ClosedJaxpr) else value


def _is_matrix_product(equation: Equation) -> bool:
    """Whether it is a product of vectors or matrices, in which each has at most one free axis."""
    if equation.primitive.name != "dot_general":
        return False
    (axes, _), (batch, _) = equation.params["dimension_numbers"]
    return not batch and all(v.aval.ndim <= min(2, len(axes) + 1) for v in equation.invars)


def _makes_tall(equation: Equation) -> bool:
    if not _is_matrix_product(equation):
        return False
    shape = equation.outvars[0].aval.shape
    return len(shape) == 2 and shape[0] >= max(TALL, 2 * shape[1])


def _product(equation: Equation, inputs: list[_Value]) -> _Value:
    """A product of its operands as they lie. Swapping them lays the result on its side."""
    params, arrays, axes = equation.params, [], []
    for x, summed_axes in zip(inputs, params["dimension_numbers"][0], strict=True):
        arrays.append(x.flipped() if x.was_made_flipped else x.plain())
        axes.append(tuple(1 - a for a in summed_axes) if x.was_made_flipped else summed_axes)
    order = -1 if _makes_tall(equation) else 1
    params = params | {"dimension_numbers": (tuple(axes[::order]), ((), ()))}
    if isinstance(params["precision"], tuple):
        params["precision"] = params["precision"][::order]
    [result] = bind(equation, params, arrays[::order])
    return _Value(flipped=result) if order < 0 else _Value(result)


def _reversed_params(equation: Equation) -> dict[str, object] | None:
    """The parameters that change when the axes are reversed, or None if that is not known."""
    name, params = equation.primitive.name, equation.params

    def mirror(axes: Sequence[int], variable: Var) -> tuple[int, ...]:
        return tuple(getattr(variable.aval, "ndim", 0) - 1 - axis for axis in reversed(axes))

    if any(params.get(key) is not None for key in ("sharding", "out_sharding")):
        return None
    if name in _ELEMENTWISE:
        return {}
    if name in _ALONG_AXES:
        return {_ALONG_AXES[name]: mirror(params[_ALONG_AXES[name]], equation.invars[0])}
    if name == "broadcast_in_dim":
        axes = mirror(params["broadcast_dimensions"], equation.outvars[0])
        return {"shape": params["shape"][::-1], "broadcast_dimensions": axes}
    if name == "transpose":
        return {"permutation": mirror(params["permutation"], equation.outvars[0])}
    if name == "reshape" and params["dimensions"] is None:
        old, new = ([n for n in v.aval.shape if n != 1] for v in equation.invars + equation.outvars)
        return {"new_sizes": params["new_sizes"][::-1]} if old == new else None
    return None


def _cond(branches: Sequence[ClosedJaxpr], inputs: list[_Value]) -> list[_Value]:
    """A branch that all cells take. Its operands go in both ways, and XLA drops one."""
    operands = [(x.plain(), x.flipped()) for x in inputs[1:]]

    def run(branch: ClosedJaxpr) -> list[Array]:
        values = [_Value(*both) for both in operands]
        return [x.flipped() for x in _evaluate(branch, values, _reversed)]

    results = lax.switch(inputs[0].plain(), [functools.partial(run, b) for b in branches])
    return [_Value(flipped=x) for x in results]


def _while(params: dict[str, Any], inputs: list[_Value]) -> list[_Value]:
    """The carry stays reversed. What the loop only reads goes in both ways, and XLA drops one."""
    split, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    constants = [(x.plain(), x.flipped()) for x in inputs[:end]]

    def run(
        jaxpr: ClosedJaxpr, constants: list[tuple[Array, Array]], carry: list[Array]
    ) -> list[Array]:
        values = [_Value(*both) for both in constants] + [_Value(flipped=x) for x in carry]
        return [x.flipped() for x in _evaluate(jaxpr, values, _reversed)]

    def body(carry: list[Array]) -> list[Array]:
        return run(params["body_jaxpr"], constants[split:], carry)

    def condition(carry: list[Array]) -> Array:
        return run(params["cond_jaxpr"], constants[:split], carry)[0]

    def masked_body(carry: list[Array]) -> list[Array]:
        """Under `vmap` each cell has its own condition, and keeps its carry once that fails."""
        go = condition(carry)
        masks = [lax.broadcast(go, x.shape[: x.ndim - go.ndim]) for x in carry]
        return list(map(lax.select, masks, body(carry), carry))

    carry = [x.flipped() for x in inputs[end:]]
    if params["cond_jaxpr"].out_avals[0].ndim:
        carry = lax.while_loop(lambda carry: condition(carry).any(), masked_body, carry)
    else:
        carry = lax.while_loop(condition, body, carry)
    return [_Value(flipped=x) for x in carry]
