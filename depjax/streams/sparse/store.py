"""The entries of a sparse table, in pieces of one length."""

from __future__ import annotations

import dataclasses
import hashlib
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from depjax.base import trees
from depjax.base.checks import holds_numbers
from depjax.base.imports import deferred

if TYPE_CHECKING:
    from scipy import sparse
else:  # a dense sweep starts sooner without it
    sparse = deferred("scipy.sparse")

LONGEST_PIECE = 64


class Pieces(NamedTuple):
    """Row i is the pieces from `starts[i]` up to `starts[i + 1]`, padded with zeros in column 0.

    `columns` and `values` have one piece a row. Their last piece is blank, and belongs to no row.
    """

    starts: Array
    columns: Array
    values: Array


@dataclasses.dataclass(frozen=True)
class Store:
    """A sparse matrix that never changes. Two stores are equal if their entries are."""

    shape: tuple[int, int]
    checksum: str
    _matrix: sparse.csr_array = dataclasses.field(compare=False, repr=False)
    _pieces: dict[np.dtype, Pieces] = dataclasses.field(
        default_factory=dict, compare=False, repr=False
    )

    @classmethod
    def of(cls, name: str, table: sparse.sparray | sparse.spmatrix) -> Store:
        """A checked copy of `table` in float64, with its repeated entries added up."""
        if not holds_numbers(table):
            raise TypeError(f"{name} must hold real numbers; got {table.dtype}")
        if table.ndim != 2 or 0 in table.shape:
            raise ValueError(f"{name} needs at least one row and one column; got {table.shape}")
        if max(*table.shape, table.nnz) >= 2**31 - 1:
            raise ValueError(f"{name} has over 2³¹ rows, columns or entries; keep a part of it")
        matrix = sparse.csr_array(table.astype(np.float64))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        if not np.isfinite(matrix.data).all():
            row = matrix.tocoo().row[~np.isfinite(matrix.data)][0]
            raise ValueError(f"row {row} of {name} holds NaN or an infinity")
        checksum = hashlib.sha256(matrix.data.data)
        for places in (matrix.indptr, matrix.indices):
            checksum.update(places.astype(np.int32, copy=False).data)
        return cls(matrix.shape, checksum.hexdigest(), matrix)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Store, (self.shape, self.checksum, self._matrix)

    def rows(self, index: np.ndarray | slice) -> sparse.csr_array:
        """A copy of some rows."""
        return self._matrix[index]

    def pieces(self, dtype: DTypeLike) -> Pieces:
        """The entries in this precision. They are made once, so that a trace holds one copy."""
        dtype = np.dtype(dtype)
        if dtype not in self._pieces:
            starts, columns, values = _cut(self._matrix)
            with jax.ensure_compile_time_eval():
                arrays = starts, columns, trees.in_range(values).astype(dtype)
                self._pieces[dtype] = Pieces(*map(jnp.asarray, arrays))
        return self._pieces[dtype]


def _cut(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pieces of up to half a mean row, so that the padding is at most half of the entries."""
    lengths = np.diff(matrix.indptr)
    size = min(2 ** int(np.log2(max(lengths.mean() / 2, 1))), LONGEST_PIECE)
    starts = np.append(0, np.cumsum(-(-lengths // size)))
    places = np.arange(matrix.nnz) + np.repeat(size * starts[:-1] - matrix.indptr[:-1], lengths)
    columns, values = np.zeros((starts[-1] + 1, size), np.int32), np.zeros((starts[-1] + 1, size))
    columns.reshape(-1)[places], values.reshape(-1)[places] = matrix.indices, matrix.data
    return starts.astype(np.int32), columns, values
