"""The product of some rows of a sparse table with an array, as one operation of JAX.

Rows differ in length, and plain JAX code under `vmap` would give every row the cost of the longest.
This operation loops over the pieces that its rows really have. It is linear, and its transpose is
an operation of the same kind, so it has derivatives of every order. The gradient of a sum over rows
is then one array, and never one array for each row.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

from depjax.base.checks import MAX_DENSE_ENTRIES
from depjax.streams.sparse.store import Pieces

TILE = 2**13
"""The entries that one turn of the loop takes at most."""

product_p = Primitive("sparse_product")


def product(
    pieces: Pieces, index: Array, x: Array, width: int, shared: int = 0, transposed: bool = False
) -> Array:
    """A·x or Aᵀ·x, where A is the rows `index` of a table with `width` columns.

    The first `shared` axes of `index` and of `x` are paired, so each of those positions has its own
    product. With G for these axes and M for the other axes of `index`, A·x maps the shape
    (G, width, ...) to (G, M, ...), and Aᵀ·x maps it back.
    """
    return product_p.bind(*pieces, index, x, width=width, shared=shared, transposed=transposed)


def _result(*operands: ShapedArray, width: int, shared: int, transposed: bool) -> ShapedArray:
    starts, _, _, index, x = operands
    if not transposed:
        return ShapedArray((*index.shape, *x.shape[shared + 1 :]), x.dtype)
    count = math.prod(index.shape[:shared])
    if count >= starts.size - 1 and count * width > MAX_DENSE_ENTRIES:
        raise ValueError(
            f"this needs a dense vector for each of {count:,} sparse rows of {width:,} columns, "
            f"and the limit is {MAX_DENSE_ENTRIES:,} numbers. In your own code, write row @ w with "
            "the row on the left. Tools that keep a gradient for each row need a smaller table"
        )
    return ShapedArray((*index.shape[:shared], width, *x.shape[index.ndim :]), x.dtype)


def _computed(*operands: Array, width: int, shared: int, transposed: bool) -> Array:
    *arrays, index, x = operands
    pieces, groups = Pieces(*arrays), math.prod(index.shape[:shared])
    rest = x.shape[index.ndim :] if transposed else x.shape[shared + 1 :]
    shape = (*index.shape[:shared], width, *rest) if transposed else (*index.shape, *rest)
    if not index.size:
        return jnp.zeros(shape, x.dtype)
    by_row, by_column = (index.size, math.prod(rest)), (groups, width, math.prod(rest))
    x = x.reshape(by_row if transposed else by_column)

    def add(total: Array, rows: Array, columns: Array, values: Array) -> Array:
        places = lax.div(rows, jnp.int32(index.size // groups))[:, None], columns
        values = values.astype(x.dtype)[:, :, None]
        if transposed:
            return _add(total, places, values * _get(x, rows)[:, None])
        return _add(total, rows, jnp.sum(values * _get(x, places), axis=1))

    zeros = jnp.zeros(by_column if transposed else by_row, x.dtype)
    return _over_pieces(add, zeros, pieces, index.reshape(-1)).reshape(shape)


def _get(array: Array, index: Array | tuple[Array, Array]) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _add(array: Array, index: Array | tuple[Array, Array], terms: Array) -> Array:
    return array.at[index].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)


def _over_pieces(
    add: Callable[[Array, Array, Array, Array], Array], total: Array, pieces: Pieces, index: Array
) -> Array:
    """total ← add(total, rows, columns, values), for a tile of the rows' pieces at a time.

    `rows` says for each piece which position of `index` it belongs to.
    """
    blank, size = pieces.columns.shape[0] - 1, pieces.columns.shape[1]
    usual = blank / (len(pieces.starts) - 1)
    tile = max(1, min(math.ceil(len(index) * usual), TILE // size))
    after = _get(pieces.starts, index + 1)
    ends = jnp.cumsum(after - _get(pieces.starts, index), dtype=jnp.int32)
    offsets = after - ends

    def turn(number: Array, total: Array) -> Array:
        counted = number * tile + jnp.arange(tile, dtype=jnp.int32)
        if len(index) == 1:
            rows = jnp.zeros_like(counted)
        else:
            rows = jnp.searchsorted(ends[:-1], counted, side="right").astype(jnp.int32)
        chosen = jnp.where(counted < ends[-1], counted + _get(offsets, rows), blank)
        return add(total, rows, _get(pieces.columns, chosen), _get(pieces.values, chosen))

    return lax.fori_loop(jnp.int32(0), (ends[-1] + tile - 1) // tile, turn, total)


def _tangent(tangent: Array, *operands: Array, **params: int) -> Array:
    return product_p.bind(*operands[:-1], tangent, **params)


def _transpose(
    cotangent: Array, *operands: Array, transposed: bool, **params: int
) -> list[Array | None]:
    x = ad.instantiate_zeros(cotangent)
    return [None] * 4 + [product_p.bind(*operands[:-1], x, transposed=not transposed, **params)]


def _batched(
    operands: Sequence[Array],
    axes: Sequence[int | None],
    *,
    width: int,
    shared: int,
    transposed: bool,
) -> tuple[Array, int]:
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    # The table never varies, but a `cond` under `vmap` repeats all of its operands.
    pieces = Pieces(*(x if a is None else lax.index_in_dim(x, 0, a, False) for x, a in pairs[:3]))
    index, x = batching.bdim_at_front(*pairs[3], size), operands[4]
    if axes[4] is None and not transposed:
        return product(pieces, jnp.moveaxis(index, 0, shared), x, width, shared), shared
    x = batching.bdim_at_front(*pairs[4], size)
    return product(pieces, index, x, width, shared + 1, transposed), 0


product_p.def_abstract_eval(_result)
product_p.def_impl(jax.jit(_computed, static_argnames=("width", "shared", "transposed")))
mlir.register_lowering(product_p, mlir.lower_fun(_computed, multiple_results=False))
ad.defjvp(product_p, None, None, None, None, _tangent)
ad.primitive_transposes[product_p] = _transpose
batching.primitive_batchers[product_p] = _batched
