"""Rows of a sparse table, which go wherever the rows of an array do."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, PyTree

from depjax.base.checks import as_array, is_scipy_sparse
from depjax.base.imports import deferred
from depjax.base.types import AnyArray
from depjax.streams.sparse.product import product
from depjax.streams.sparse.store import Store

if TYPE_CHECKING:
    from scipy import sparse
else:  # a dense sweep starts sooner without it
    sparse = deferred("scipy.sparse")

_DENSE_METHODS = {"T", "at", "astype", "flatten", "max", "mean", "min", "ravel", "reshape", "sum"}


def _densely(operation: Callable[..., Array], reflected: bool = False) -> Callable[..., Array]:
    def method(self: SparseRows, *others: ArrayLike) -> Array:
        dense = self.toarray()
        return operation(*others, dense) if reflected else operation(dense, *others)

    return method


class SparseRows(eqx.Module):
    """A sparse table, or some of its rows, for use in JAX code.

    A finite stream turns a SciPy sparse table into this, and each sample holds one row of it. Make
    one yourself for a table that a measure of your own reads, such as a test set.

    `rows @ w` costs as much as the rows have entries, for a vector or a matrix `w`. It works under
    `jit`, `vmap` and derivatives of every order. In any other arithmetic, and in the functions of
    `jax.numpy`, the rows act as a dense array of floats. Index a table to get some of its rows.

    Args:
        table: A SciPy sparse matrix with one sample a row. It is copied.
        name: What an error message calls the table.

    Examples:
        >>> import numpy as np, scipy.sparse, depjax as dj
        >>> rows = dj.streams.SparseRows(scipy.sparse.csr_array([[1.0, 0, 2], [0, 3, 0]]))
        >>> (rows @ np.array([1.0, 10, 100])).tolist()
        [201.0, 30.0]
        >>> (rows[0] + 1).tolist(), rows[1:].tocsr().nnz
        ([2.0, 1.0, 3.0], 1)
    """

    index: AnyArray
    """Which rows of the store these are. Code that picks, stacks or maps samples moves only this
    and `scale`, so a sample takes eight bytes however long its row is."""
    scale: AnyArray
    """A factor for each row. It is 1, and gives the rows a precision that follows other floats."""
    store: Store = eqx.field(static=True)

    __array_priority__ = 100

    def __init__(self, table: sparse.sparray | sparse.spmatrix, name: str = "table") -> None:
        if not is_scipy_sparse(table):
            raise TypeError(f"{name} must be a SciPy sparse matrix; got {table!r:.60}")
        self.store = Store.of(name, table)
        self.index = np.arange(table.shape[0], dtype=np.int32)
        self.scale = np.ones(table.shape[0], np.float32 if table.dtype == np.float32 else float)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense array. The last axis runs over the columns."""
        return *np.shape(self.index), self.store.shape[1]

    @property
    def ndim(self) -> int:
        """1 for a row, and 2 for a table."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of entries, with the zeros."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        """The precision of the entries."""
        return self.scale.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"SparseRows(shape={self.shape})"

    def __matmul__(self, other: ArrayLike) -> Array:
        x = jnp.asarray(other)
        if x.ndim not in (1, 2) or len(x) != self.shape[-1]:
            raise ValueError(
                f"sparse rows of {self.shape[-1]:,} columns multiply a vector or a matrix with as "
                f"many rows; got the shape {x.shape}"
            )
        x = x.astype(jnp.result_type(self.scale, x))
        found = product(self.store.pieces(x.dtype), self._checked_index(), x, len(x))
        return found * (self.scale if x.ndim == 1 else self.scale[..., None])

    dot = __matmul__

    def toarray(self) -> Array:
        """The rows as a dense JAX array."""
        index, scale = self._checked_index(), jnp.asarray(self.scale)
        pieces = self.store.pieces(scale.dtype)
        return product(pieces, index, scale, self.shape[-1], index.ndim, transposed=True)

    __jax_array__ = toarray

    def tocsr(self) -> sparse.csr_array:
        """The rows as a SciPy matrix in float64, outside `jit`."""
        matrix = self.store.rows(np.ravel(self.index))
        matrix.data *= np.repeat(np.ravel(self.scale), np.diff(matrix.indptr))
        return matrix

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(as_array("this", self.tocsr()).reshape(self.shape), dtype or self.dtype)

    def __getitem__(self, key: ArrayLike | slice | tuple) -> SparseRows | Array:
        if self.ndim == 1 or isinstance(key, tuple):
            return self.toarray()[key]
        convert = jnp.asarray if isinstance(key, jax.Array) else lambda leaf: leaf
        return jax.tree.map(lambda leaf: convert(leaf)[key], self)

    def __iter__(self) -> Iterator[SparseRows | Array]:
        return (self[i] for i in range(len(self)))

    def __getattr__(self, name: str) -> object:
        if name not in _DENSE_METHODS:
            raise AttributeError(f"sparse rows have no {name!r}; toarray() gives a JAX array")
        return getattr(self.toarray(), name)

    def _checked_index(self) -> Array:
        index = jnp.asarray(self.index)
        if not jnp.issubdtype(index.dtype, jnp.integer):
            raise TypeError(
                "sparse rows were averaged or scaled leaf by leaf, as jax.tree.map does it; "
                "make them dense first, with toarray()"
            )
        return index.astype(jnp.int32)

    __add__, __radd__ = _densely(operator.add), _densely(operator.add, True)
    __sub__, __rsub__ = _densely(operator.sub), _densely(operator.sub, True)
    __mul__, __rmul__ = _densely(operator.mul), _densely(operator.mul, True)
    __truediv__, __rtruediv__ = _densely(operator.truediv), _densely(operator.truediv, True)
    __pow__, __rmatmul__ = _densely(operator.pow), _densely(operator.matmul, True)
    __neg__, __abs__ = _densely(operator.neg), _densely(operator.abs)
    __lt__, __le__ = _densely(operator.lt), _densely(operator.le)
    __gt__, __ge__ = _densely(operator.gt), _densely(operator.ge)

    def __eq__(self, other: object) -> Array | bool:  # type: ignore[override]
        if not eqx.is_array(self.index):  # a tree of shapes, which only describes rows
            return bool(eqx.tree_equal(self, other))
        return self.toarray() == other

    def __ne__(self, other: object) -> Array | bool:  # type: ignore[override]
        equal = self == other
        return not equal if isinstance(equal, bool) else ~equal


def is_sparse(node: object) -> bool:
    """Whether a node of a pytree is `SparseRows`. As `is_leaf`, it keeps them whole."""
    return isinstance(node, SparseRows)


def holds_sparse(tree: PyTree) -> bool:
    """Whether a sample or a table has sparse rows among its parts."""
    return any(map(is_sparse, jax.tree.leaves(tree, is_sparse)))


def with_one_store(tree: PyTree) -> PyTree:
    """The tree with its sparse tables of one width in one store, so that their rows can mix."""
    tables = list(filter(is_sparse, jax.tree.leaves(tree, is_sparse)))
    places: dict[Store, tuple[Store, int]] = {}
    for width in {table.shape[-1] for table in tables}:
        stores = list(dict.fromkeys(x.store for x in tables if x.shape[-1] == width))
        if len(stores) > 1:
            whole = Store.of("values", sparse.vstack([store.rows(slice(None)) for store in stores]))
            firsts = np.cumsum([0, *(store.shape[0] for store in stores[:-1])]).tolist()
            places |= {store: (whole, first) for store, first in zip(stores, firsts, strict=True)}

    def moved(node: PyTree) -> PyTree:
        if not is_sparse(node) or node.store not in places:
            return node
        rows, (whole, first) = copy.copy(node), places[node.store]
        object.__setattr__(rows, "store", whole)
        object.__setattr__(rows, "index", node.index + first)
        return rows

    return jax.tree.map(moved, tree, is_leaf=is_sparse) if places else tree
