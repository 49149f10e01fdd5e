"""A matrix with one sample a row out of text or an array, and the windows of a series."""

import math
from typing import Any, NoReturn, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, sparray

from depjax.base.checks import as_array, counted, integer, widened
from depjax.io.options import Options, Sparse, find_columns
from depjax.io.sources import MAX_BYTES, MIB, Notes
from depjax.io.tables import Table
from depjax.io.text import Text

Matrix: TypeAlias = np.ndarray | csr_array
SPARSE_SHARE, SMALL_TABLE = 1 / 20, 2**20
"""A table is sparse if under this share of it is not zero. A small one is still quicker dense."""


def sliding_windows(series: ArrayLike, width: int, step: int = 1) -> np.ndarray:
    """Overlapping stretches of a series, one a row: row i is x[i·step], ..., x[i·step + width − 1].

    The result is a read-only view, so it takes no memory if `series` is stored by rows.

    Args:
        series: Shape (n,), or (n, c) for c channels, whose values then alternate in each row.
        width: The number of time steps in a window.
        step: The number of time steps from one window's start to the next.

    Examples:
        >>> from depjax.io import sliding_windows
        >>> sliding_windows([1, 2, 3, 4], 3).tolist()
        [[1, 2, 3], [2, 3, 4]]
    """
    values = as_array("series", series)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"series must hold real numbers; got {values.dtype}")
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"series must have shape (n,) or (n, channels); got {values.shape}")
    width, step = integer("width", width), integer("step", step)
    if width > len(values):
        raise ValueError(f"a window of {width:,} is longer than the series, of {len(values):,}")
    channels = values.size // len(values)
    windows = np.lib.stride_tricks.sliding_window_view(values.reshape(-1), width * channels)
    return windows[:: step * channels]


def stays_sparse(tables: list[sparray], sparse: Sparse) -> bool:
    """Whether these tables, which are used together, are to be returned as sparse matrices."""
    if sparse != "auto":
        return sparse
    size = sum(math.prod(table.shape) for table in tables)
    is_sparse = sum(table.nnz for table in tables) < SPARSE_SHARE * size
    return size > SMALL_TABLE and (is_sparse or 8 * size > MAX_BYTES)


def as_dense(table: sparray) -> np.ndarray:
    """A sparse table as an array, unless that is too large."""
    if math.prod(table.shape) * table.dtype.itemsize > MAX_BYTES:
        raise ValueError(
            f"a sparse matrix of {' × '.join(f'{n:,}' for n in table.shape)} is over 2 GiB when "
            "dense; read it with sparse=True"
        )
    return table.toarray()


def as_matrix(source: Any, options: Options, notes: Notes) -> Matrix:
    """The samples of a table or a stored array, as one series or in windows if that is asked."""
    is_series = options.window or options.flatten
    is_stored_sparse = scipy.sparse.issparse(source) and source.ndim == 2 and 0 not in source.shape
    if is_stored_sparse and not is_series and stays_sparse([source], options.sparse):
        return _from_sparse(source, options, notes)
    matrix = _as_dense_matrix(source, options, notes)
    return csr_array(widened(matrix)) if options.sparse is True else matrix


def _as_dense_matrix(source: Any, options: Options, notes: Notes) -> np.ndarray:
    table = Table(source) if isinstance(source, Text) else None
    matrix = table.values if table else _from_array(source, options, notes)
    rest, flatten, width = table.rest if table else matrix[:0], options.flatten, matrix.shape[1]
    as_series = "flatten=True (--flatten) reads the rows as one series"
    if table and table.gap and (flatten or options.window or table.is_one_column):
        raise ValueError(
            f"line {table.gap} is empty, so a value of the series may be missing; fill it in or "
            "remove the line"
        )
    if flatten is None and options.window and width > 1:
        flatten = bool(len(matrix) == 1 or len(rest) or (table and table.monthly))
        channels = f"took each row for one time step of {width} channels; {as_series}"
        notes.record("read the rows, one after another, as one series" if flatten else channels)
    if flatten:
        matrix = (np.append(matrix, rest) if len(rest) else matrix).reshape(-1, 1)
    elif len(rest):
        notes.record(f"left out the last row, which has {len(rest)} of {width} values; {as_series}")
    if options.window is None:
        names = [table.names[column] for column in table.columns] if table and not flatten else []
        notes.columns = names if all(names) and len(set(names)) == len(names) > 0 else None
        return matrix
    windows = sliding_windows(matrix, options.window)
    notes.record(f"cut {counted(len(matrix), 'time step')} into {counted(len(windows), 'window')}")
    return windows


def _from_array(array: Any, options: Options, notes: Notes) -> np.ndarray:
    """The samples of a stored array, along its first axis."""
    if array.ndim == 0 or 0 in array.shape:
        raise ValueError(f"the array has shape {array.shape}; expected rows of numbers")
    if scipy.sparse.issparse(array):
        stored, array = array, as_dense(array)
        _refuse_repeats(stored)
    if array.ndim > 2:
        notes.record(f"flattened each sample of shape {array.shape[1:]} into a row")
    matrix = _wanted_columns(array.reshape(len(array), -1), options)
    order: Any = "F" if matrix.flags.f_contiguous else "C"
    flat = matrix.reshape(-1, order=order)
    for start in range(0, len(flat), MIB):  # A few megabytes at a time, as they are stored.
        chunk = flat[start : start + MIB]
        for at in _faults(chunk, options):
            row, column = np.unravel_index(start + at, matrix.shape, order=order)
            _refuse_entry(row, column, chunk[at].item())
    return matrix


def _from_sparse(table: sparray, options: Options, notes: Notes) -> csr_array:
    """The samples of a stored sparse matrix, which stays sparse."""
    if table.shape[0] > max(table.nnz, 4 * MIB) or table.shape[1] >= 2**31 - 1:
        raise ValueError(
            f"a sparse matrix of {table.shape[0]:,} × {table.shape[1]:,} is past the limits: it "
            "may have 2³¹ columns, and over 4 million rows only with as many entries"
        )
    _refuse_repeats(table)
    matrix: csr_array = _wanted_columns(csr_array(table), options)
    for at in _faults(matrix.data, options):
        _refuse_entry(matrix.tocoo().row[at], matrix.indices[at], matrix.data[at])
    notes.record(f"kept it sparse, with {counted(matrix.nnz, 'stored value')}")
    return matrix


def _refuse_repeats(table: sparray) -> None:
    if table.tocsr().nnz < table.nnz:
        raise ValueError(
            "an entry is given more than once; list each entry once, and only one triangle of "
            "a matrix that is declared symmetric"
        )


def _wanted_columns(matrix: Matrix, options: Options) -> Matrix:
    width = matrix.shape[1]
    if options.columns:
        return matrix[:, find_columns("columns", options.columns, [], width)]
    if options.labels:
        kept = np.delete(np.arange(width), find_columns("labels", options.labels, [], width))
        if not kept.size:
            raise ValueError("labels leaves no column of numbers")
        return matrix[:, kept]
    return matrix


def _faults(values: np.ndarray, options: Options) -> np.ndarray:
    return np.flatnonzero(~np.isfinite(values) | ((values < 0) & bool(options.nonnegative)))


def _refuse_entry(row: np.integer, column: np.integer, value: float) -> NoReturn:
    cause = "negative, and the data must be nonnegative"
    cause = cause if np.isfinite(value) else "not finite; mend it or remove the row"
    raise ValueError(f"row {row + 1}, column {column + 1}: {value} is {cause}")
