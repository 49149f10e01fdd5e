"""Taking a derivative along many directions at once, as a few large matrix products."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array

from depjax.base.tracing import Tags, bind, rewritten, widest

_BATCH_BYTES = 2**24
_MOST_DIRECTIONS = 128

_Factor = tuple[Array, list[int]]
"""An array, and for each of its axes the axis of a larger array along which it runs."""


def over_directions(function: Callable[..., Array], *directions: Array) -> Array:
    """`function` of each row of the `directions`, with as many rows at a time as fit in a cache."""
    closed = _with_products(jax.make_jaxpr(function)(*(rows[0] for rows in directions)))
    used, _ = dce_jaxpr(closed.jaxpr, [True], instantiate=True)
    size = widest(used, [Tags([0])] * len(directions), Tags([0]))
    batch = min(max(_BATCH_BYTES // max(size, 1), 1), _MOST_DIRECTIONS, len(directions[0]))
    return jax.lax.map(lambda row: jaxpr_as_fun(closed)(*row)[0], directions, batch_size=batch)


def _with_products(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same function, with each sum over an elementwise product written as a matrix product.

    A score such as `sum(features * params)` would otherwise build an array of directions × rows ×
    parameters, which takes twenty times as long as `features @ params`.
    """
    made_of: dict[int, tuple[Array, list[_Factor]]] = {}  # holds the array, so its id stays its own

    def factors(array: Array) -> list[_Factor]:
        if id(array) in made_of:
            return made_of[id(array)][1]
        axes = [axis for axis, length in enumerate(jnp.shape(array)) if length != 1]
        return [(jnp.squeeze(array), axes)]

    def rule(equation: JaxprEqn, params: dict, operands: Sequence[Array]) -> list[Array]:
        (result,), name = bind(equation, params, operands), equation.primitive.name
        if not jnp.issubdtype(result.dtype, jnp.floating):
            return [result]
        found = [factor for operand in operands for factor in factors(operand)]
        if name == "mul":
            made_of[id(result)] = result, found if len(found) <= 4 else factors(result)
        elif name == "broadcast_in_dim":
            places = params["broadcast_dimensions"]
            made_of[id(result)] = result, [(x, [places[a] for a in axes]) for x, axes in found]
        elif len(found) > 1:
            shape = jnp.shape(operands[0])
            long = {axis for axis, length in enumerate(shape) if length != 1}
            if long == {axis for _, axes in found for axis in axes}:
                kept = sorted(long - set(params["axes"]))
                product = jnp.einsum(*(part for factor in found for part in factor), kept)
                return [product.reshape(result.shape).astype(result.dtype)]
        return [result]

    names = ("mul", "broadcast_in_dim", "reduce_sum")
    return rewritten(closed, lambda equation: equation.primitive.name in names, rule)
