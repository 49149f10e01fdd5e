"""A checked transition matrix as a pytree of integer arrays."""

from collections.abc import Hashable
from typing import Any, TypeAlias

import equinox as eqx
import jax
import numpy as np
import numpy.typing as npt
import scipy.sparse
from jaxtyping import Array
from scipy.sparse import csr_array

from depjax.base import Key
from depjax.base.checks import as_array, holds_numbers, is_abstract, real
from depjax.streams.finite.alias import AliasTable, random_words
from depjax.streams.finite.labels import as_square, in_order, labels_of, state_labels
from depjax.streams.finite.stationary import imbalance, stationary_law
from depjax.streams.finite.structure import off_diagonal

Matrix: TypeAlias = npt.ArrayLike | scipy.sparse.sparray | scipy.sparse.spmatrix
"""A dense or sparse matrix, as a user may give it."""

ROW_SUM_TOLERANCE = 1e-4
"""A row that sums to 1 within this is rescaled, and any other is an error."""
_MOST_SOLVED = 2048  # the most states for which a declared law is compared with the solved one


def as_stochastic(transition: Matrix, name: str = "transition") -> csr_array:
    """Check a dense or sparse matrix of probabilities, and return a float64 copy."""
    if is_abstract(transition):
        raise TypeError(
            f"{name} must be known before tracing; use an Axis of matrices, or a "
            "StateDependentChain for one that depends on the parameters"
        )
    is_sparse = scipy.sparse.issparse(transition)
    table: Any = transition if is_sparse else as_array(name, as_square(name, transition))
    if not holds_numbers(table):
        raise TypeError(f"{name} must be a matrix of real numbers; got {table!r:.60}")
    shape = table.shape
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] == 0:
        raise ValueError(f"{name} must be a square matrix with a row or more; got shape {shape}")
    matrix = csr_array(table.astype(np.float64))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if (bad := np.flatnonzero(~(np.isfinite(matrix.data) & (matrix.data > 0)))).size:
        row, column = (states[bad[0]] for states in matrix.tocoo().coords)
        raise ValueError(
            f"row {row} of {name} holds {matrix.data[bad[0]]:g} in column {column}; "
            "a probability lies between 0 and 1"
        )
    sums = matrix.sum(axis=1)
    if (bad := np.flatnonzero(np.abs(sums - 1) > ROW_SUM_TOLERANCE)).size:
        row = bad[sums[bad].argmin()] if not sums.all() else bad[0]
        fix = _advice(transition, matrix, row)
        raise ValueError(f"row {row} of {name} sums to {sums[row]:g}, not 1; {fix}")
    matrix.data /= np.repeat(sums, np.diff(matrix.indptr))
    return matrix


def _advice(given: Matrix, matrix: csr_array, row: int) -> str:
    """How to make the rows of `given` sum to 1, when this `row` does not."""
    by_columns, by_rows = (np.abs(matrix.sum(axis=axis) - 1).max() for axis in (0, 1))
    if by_columns <= max(ROW_SUM_TOLERANCE, min(0.01, by_rows / 10)):  # a printed one is rounded
        return "its columns do, so transpose it"
    if not matrix[[row]].nnz:
        return "that state has no move, so put a 1 on its diagonal to stay there, or remove it"
    if scipy.sparse.issparse(given):
        recipe = "scipy.sparse.diags_array(1 / np.ravel(P.sum(axis=1))) @ P"
    elif labels_of(given) is not None:
        recipe = "(P.T / P.T.sum(axis=0)).T"
    else:
        recipe = "P / np.sum(P, axis=1, keepdims=True, dtype=float)"
    return f"if the entries are rounded or are counts, divide each row by its sum: {recipe}"


class Transition(eqx.Module):
    """A transition matrix by rows, with its stationary law and its alias table.

    The probabilities are kept as the bits of their float64 values, so that nothing which casts
    the floats of a pytree can round them.

    Attributes:
        indptr: Row i is entries `indptr[i]:indptr[i + 1]` of the next two arrays.
        indices: The column of each nonzero entry.
        bits: The probability of each nonzero entry.
        declared: The bits of the stationary law that the caller gave, if any.
    """

    indptr: np.ndarray
    indices: np.ndarray
    bits: np.ndarray
    declared: np.ndarray | None
    _solved: np.ndarray | None
    _weights: np.ndarray | None
    _table: AliasTable
    _labels: tuple[Hashable, ...] | None = eqx.field(static=True)

    def __init__(self, transition: Matrix, stationary: npt.ArrayLike | None = None) -> None:
        matrix = as_stochastic(transition)
        n, self._labels = matrix.shape[0], state_labels(transition)
        stationary = in_order("stationary", stationary, self._labels)
        law = stationary_law(matrix) if stationary is None else _verified(matrix, stationary)
        self.indptr, self.indices = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32)
        self.bits = _to_bits(matrix.data)
        self.declared = None if stationary is None else _to_bits(law)
        self._solved = _to_bits(law) if stationary is None and law is not None else None
        self._weights = law
        self._table = AliasTable(  # one more row holds the law of the start
            np.append(matrix.indptr, matrix.nnz + n),
            np.append(matrix.indices, np.arange(n)),
            np.append(matrix.data, np.full(n, 1 / n) if law is None else law),
        )

    @property
    def num_states(self) -> int:
        """The number of rows."""
        return len(self.indptr) - 1

    @property
    def labels(self) -> tuple[Hashable, ...] | None:
        """The names of the states, if the matrix had any."""
        return self._labels

    @property
    def weights(self) -> np.ndarray | None:
        """π for traced code, or None if the chain has no single one."""
        return self._weights

    def matrix(self) -> csr_array:
        """P, in float64."""
        arrays = _from_bits(self.bits), np.array(self.indices), np.array(self.indptr)
        return csr_array(arrays, shape=(self.num_states,) * 2)

    def stationary(self) -> np.ndarray | None:
        """π in float64, or None if the chain has no single one."""
        bits = self._solved if self.declared is None else self.declared
        return None if bits is None else _from_bits(bits)

    def first(self, key: Key) -> Array:
        """A state drawn from π, or uniformly if there is none."""
        return self._table.draw(self.num_states, random_words(key, 1)[0])

    def next(self, state: Array, words: Array) -> Array:
        """A state drawn from row `state`, with one row of `random_words`."""
        return self._table.draw(state, words)


def _verified(matrix: csr_array, stationary: npt.ArrayLike) -> np.ndarray:
    law = real("stationary", stationary, at_least=0, array=True)
    if not isinstance(law, np.ndarray) or law.shape != matrix.shape[:1]:
        raise ValueError(f"stationary must be one list of {matrix.shape[0]} probabilities")
    if abs(law.sum() - 1) > ROW_SUM_TOLERANCE:
        raise ValueError(f"stationary sums to {law.sum():g}, not 1; divide it by its sum")
    if (error := imbalance(off_diagonal(matrix), law)) > 1e-6:
        raise ValueError(
            f"stationary is not a stationary law of transition: πP − π is {error:.2g} of the flow "
            "between states; correct it, or leave it out"
        )
    law = law / law.sum()
    # A small residual says little about the masses of parts that are barely joined.
    solved = stationary_law(matrix) if len(law) <= _MOST_SOLVED else None
    if solved is not None and (error := np.abs(solved - law).sum() / 2) > 1e-3:
        raise ValueError(
            f"stationary is not the stationary law of transition: it puts {error:.2g} of the mass "
            "on the wrong states; correct it, or leave it out"
        )
    return law


def _to_bits(probabilities: np.ndarray | None) -> np.ndarray:
    return np.array(probabilities, "<f8").view("<u4")


def _from_bits(bits: np.ndarray | jax.Array) -> np.ndarray:
    return np.array(bits, "<u4").view("<f8")
