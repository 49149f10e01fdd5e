"""Keeping a row sparse in a loss that was written for dense rows.

`jnp.dot(row, w)`, `w @ row` and `jnp.sum(row * w)` all ask for the dense row. A step can afford
that, since it touches every parameter anyway, but a mean over the table would cost rows × columns.
Here the loss is traced, and each such product is replaced by `row @ w`. A dense row is built only
for an operation that is none of these.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var
from jaxtyping import Array, PyTree

from depjax.base.tracing import bind, equations
from depjax.base.types import Params, Sample
from depjax.streams.sparse.product import product, product_p
from depjax.streams.sparse.rows import holds_sparse
from depjax.streams.sparse.store import Pieces


class _Row(NamedTuple):
    """The dense vector scale·row·factors, before it is built.

    The scale differs from row to row, and the factors are usually parameters. Their product would
    be a dense vector for each row, so they are kept apart.
    """

    pieces: Pieces
    number: Array
    scale: Array
    factors: Array

    def dense(self) -> Array:
        row = product(self.pieces, self.number, self.scale, len(self.factors), transposed=True)
        return row * self.factors

    def times(self, x: Array) -> Array:
        """The product with the first axis of `x`."""
        x = x * self.factors.reshape(-1, *[1] * (x.ndim - 1))
        return self.scale * product(self.pieces, self.number, x, len(x))


Value = Array | _Row
OfSample = Callable[[Params, Sample], PyTree]


def keeping_sparse(function: OfSample) -> OfSample:
    """The same `function(params, sample)`, which builds no dense row merely to multiply it."""

    def rewritten(params: Params, sample: Sample) -> PyTree:
        if not holds_sparse(sample):
            return function(params, sample)
        closed, shapes = jax.make_jaxpr(lambda: function(params, sample), return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(shapes), map(_dense, _evaluate(closed, [])))

    return rewritten


def _dense(value: Value) -> Array:
    return value.dense() if isinstance(value, _Row) else value


def _evaluate(closed: ClosedJaxpr, inputs: Sequence[Value]) -> list[Value]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True))

    def read(variable: Var | Literal) -> Value:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for equation in jaxpr.eqns:
        results = _apply(equation, list(map(read, equation.invars)))
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(equation: JaxprEqn, operands: list[Value]) -> Sequence[Value]:
    sides = [side for side, x in enumerate(operands) if isinstance(x, _Row)]
    if equation.primitive.name == "jit":
        body = equation.params["jaxpr"]
        if sides or any(inner.primitive is product_p for inner in equations(body.jaxpr)):
            return _evaluate(body, operands)
    if len(sides) == 1 and (found := _on_row(equation, operands, sides[0])) is not None:
        return [found]
    arrays = list(map(_dense, operands))
    if equation.primitive is product_p and equation.params["transposed"]:
        *pieces, number, scale = arrays
        if not jnp.ndim(number) and not jnp.ndim(scale):
            ones = jnp.ones(equation.params["width"], jnp.result_type(scale))
            return [_Row(Pieces(*pieces), number, scale, ones)]
    return bind(equation, equation.params, arrays)


def _on_row(equation: JaxprEqn, operands: list[Value], side: int) -> Value | None:
    """The result of an operation on one row, or None if it needs the dense row."""
    name, row = equation.primitive.name, operands[side]
    assert isinstance(row, _Row)
    dtype = getattr(equation.outvars[0].aval, "dtype", bool) if equation.outvars else bool
    if not jnp.issubdtype(dtype, jnp.floating):
        return None
    if name == "convert_element_type":
        scale, factors = (jnp.asarray(x, dtype) for x in (row.scale, row.factors))
        return row._replace(scale=scale, factors=factors)
    if name == "neg":
        return row._replace(scale=-row.scale)
    if name == "reduce_sum" and tuple(equation.params["axes"]) == (0,):
        return row.times(jnp.ones_like(row.factors))
    if name == "mul" or (name == "div" and side == 0):
        other = jnp.asarray(operands[1 - side], dtype)
        other = other if name == "mul" else 1 / other
        if other.ndim:
            return row._replace(factors=row.factors * other)
        return row._replace(scale=row.scale * other)
    if name == "dot_general":
        summed, paired = equation.params["dimension_numbers"]
        if summed[side] and not paired[side]:
            other = jnp.moveaxis(jnp.asarray(operands[1 - side]), summed[1 - side][0], 0)
            return row.times(other).astype(dtype)
    return None
