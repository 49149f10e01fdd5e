"""A simple undirected graph out of text, an array, a DataFrame or a NetworkX graph."""

import copy
import dataclasses
import itertools
import re
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from depjax.base.checks import as_array, counted
from depjax.io.edges import EdgeList, without_zeros
from depjax.io.networks import read_adjlist
from depjax.io.nodes import label_array, number_nodes, plain_ids
from depjax.io.options import Options, find_columns
from depjax.io.sources import Notes
from depjax.io.tables import Table
from depjax.io.text import Text, is_integer, plain_label
from depjax.streams.graphs.graph import MAX_NODES, Graph

MAX_ISOLATED = 5_000_000


def as_graph(source: Any, options: Options, notes: Notes) -> Graph:
    """The graph, with all that was merged or dropped in its notes."""
    if isinstance(source, Text):
        return _from_text(source, notes)
    if isinstance(source, pd.DataFrame):
        return _from_frame(_aligned(source), notes)
    if scipy.sparse.issparse(source):
        return _from_array(source, notes)
    if isinstance(source, np.ndarray):
        array = as_array("source", source)
        if _holds_pairs(array):
            return _from_pairs(array, options, notes)
        return _from_array(array, notes)
    if not all(hasattr(source, name) for name in ("nodes", "edges", "is_directed")):
        raise TypeError(
            "source must be a path, a SciPy or NumPy matrix, a DataFrame or a NetworkX graph; "
            f"got {type(source).__name__}. For a list of pairs, use Graph.from_edges"
        )
    number = {node: i for i, node in enumerate(source.nodes)}
    pairs = np.fromiter((number[end] for edge in source.edges() for end in edge), np.int32)
    weights = [weight for _, _, weight in source.edges(data="weight")]
    if any(weight not in (0, 1, None) for weight in weights):
        notes.record("ignored the weights")
    is_zero = np.array([weight == 0 for weight in weights], bool)
    pairs = without_zeros(pairs.reshape(-1, 2), is_zero, notes)
    return _simplify(pairs, label_array(list(number)), notes, source.is_directed())


def _from_text(text: Text, notes: Notes) -> Graph:
    if text.options.format == "adjlist":
        network = read_adjlist(text)
        loops = [(node, node) for node in network]  # These number the nodes that have no edge.
        pairs, labels = number_nodes(text, list(itertools.chain(*network.edges(), *loops)))
        return _simplify(pairs[: network.number_of_edges()], labels, notes)
    if (frame := adjacency_in_text(text)) is not None:
        notes.record("took the square table for an adjacency matrix")
        return _from_frame(frame, notes)
    return _simplify(*EdgeList(text).read(), notes)


def could_be_lists(text: object) -> bool:
    """Whether the rows hold only ids, and are ragged or start with a different node each."""
    if not isinstance(text, Text) or text.options.format is not None:
        return False
    rows = [row.cells for row in text.sample]
    widths, kinds = set(map(len, rows)), {bool(is_integer(cell)) for row in rows for cell in row}
    listed = len(widths) > 1 or len({row[0] for row in rows}) == len(rows)
    return listed and len(rows) > 1 and max(widths) > 2 and len(kinds) == 1


def adjacency_in_text(text: Text) -> pd.DataFrame | None:
    """The table with its labels, if it is square and looks like an adjacency matrix."""
    options, width = text.options, max(len(row.cells) for row in text.sample)
    if options.columns is not None or options.format == "edgelist" or len(text.sample) > width + 20:
        return None
    trial = copy.copy(text)
    trial.options, trial.notes = dataclasses.replace(options, nonnegative=False), Notes()
    try:
        table = Table(trial)
    except ValueError:
        return None
    names = [table.names[column] for column in table.columns]
    if table.values.shape != (len(names),) * 2 or len(table.rest):
        return None
    sides = [plain_ids(side, options.text_ids) for side in (table.row_names, names)]
    rows, columns = (side if side and "" not in side else None for side in sides)
    frame = _aligned(pd.DataFrame(table.values, rows, columns))
    matched = rows and columns and frame.index.equals(frame.columns)
    return frame if matched or (len(frame) > 2 and _is_adjacency(table.values)) else None


def _is_adjacency(matrix: np.ndarray) -> bool:
    hollow = np.array_equal(matrix, matrix.T) and not matrix.diagonal().any()
    return hollow or bool(np.isin(matrix, (0, 1)).all())


def _aligned(frame: pd.DataFrame) -> pd.DataFrame:
    """The columns in the rows' order, if they have the same labels, be it as R respells them."""
    for spell in (str, plain_label):
        rows, columns = (pd.Index(map(spell, side)) for side in frame.axes)
        if rows.is_unique and sorted(rows) == sorted(columns):
            return frame.iloc[:, columns.get_indexer(rows)].set_axis(frame.index, axis=1)
    return frame


def _from_frame(frame: pd.DataFrame, notes: Notes) -> Graph:
    """Columns meet rows by label; by position only if one side just counts, or by symmetry."""
    if any(dtype.kind not in "biuf" for dtype in frame.dtypes):
        raise TypeError("a DataFrame must be an adjacency matrix, with the names in its index")
    matrix, n = frame.to_numpy(float, na_value=np.nan), len(frame)
    numbers = ([re.sub(r"^[VX]", "", str(label)) for label in side] for side in frame.axes)
    counts = [side in ([*map(str, range(n))], [*map(str, range(1, n + 1))]) for side in numbers]
    labels = frame.columns if counts == [True, False] else frame.index
    if not (frame.index.equals(frame.columns) and labels.is_unique):
        square = matrix.shape == (n, n) and labels.is_unique and _is_adjacency(matrix)
        if not (square and (any(counts) or np.array_equal(matrix, matrix.T))):
            raise ValueError(
                "the rows and the columns of an adjacency matrix must name the same nodes, once "
                "each; give any other table as an edge list or a NetworkX graph"
            )
        if not any(isinstance(side, pd.RangeIndex) for side in frame.axes):
            notes.record("paired the rows with the columns by position, since their labels differ")
    return dataclasses.replace(_from_array(matrix, notes), labels=label_array(labels.tolist()))


def _from_array(array: Any, notes: Notes) -> Graph:
    """The graph of a square adjacency matrix."""
    if array.dtype.kind not in "biuf":
        raise TypeError(f"the matrix must hold real numbers; got {array.dtype}")
    shape, sparse = array.shape, scipy.sparse.issparse(array)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"expected a square adjacency matrix or pairs; got shape {shape}")
    if sparse and shape[0] > min(MAX_NODES, MAX_ISOLATED + 2 * array.nnz):
        raise ValueError(
            f"the matrix claims {shape[0]:,} nodes; the limits are {MAX_NODES:,} nodes and "
            f"{MAX_ISOLATED:,} without an edge. An edge list may have any ids"
        )
    ends = array.tocoo().coords if sparse else np.nonzero(array)
    pairs, values = np.column_stack(ends), array.tocoo().data if sparse else array[ends]
    if not np.isfinite(values).all():
        at = np.flatnonzero(~np.isfinite(values))[0]
        raise ValueError(f"entry {pairs[at].tolist()} is {values[at]}; expected a number")
    if np.any((values != 0) & (values != 1)):
        signed = ", negative ones too" if values.min() < 0 else ""
        notes.record(f"ignored the weights: every nonzero entry is an edge{signed}")
    return _simplify(pairs[values != 0], np.arange(shape[0]), notes)


def _holds_pairs(array: np.ndarray) -> bool:
    if array.dtype.kind not in "biuf" or array.ndim != 2:
        return False
    return array.shape[0] != array.shape[1] and (2 in array.shape or array.shape[1] == 3)


def _from_pairs(array: np.ndarray, options: Options, notes: Notes) -> Graph:
    pairs = array.T if len(array) == 2 else array
    if options.columns:
        pairs = pairs[:, find_columns("columns", options.columns, [], pairs.shape[1])]
    if pairs.shape[1] not in (2, 3):
        raise ValueError("columns must name two node columns, and then perhaps the weights")
    is_zero = (pairs[:, 2:] == 0).any(axis=1)
    if is_zero.any() and not options.columns:
        raise ValueError(
            "column 3 holds zeros. If it is a weight, so that those rows are not edges, pass "
            "columns=[1, 2, 3]; if every row is an edge, columns=[1, 2]"
        )
    ids = pairs[:, :2].ravel()
    if ids.dtype.kind == "f" and not np.all((np.abs(ids) <= 2**53) & (ids == np.floor(ids))):
        raise ValueError(f"an array of shape {array.shape} must hold whole numbers as node ids")
    codes, labels = pd.factorize(ids.astype("u8" if ids.dtype.kind == "u" else "i8"), sort=True)
    return _simplify(without_zeros(codes.reshape(-1, 2), is_zero, notes), labels, notes)


def _simplify(pairs: np.ndarray, labels: np.ndarray, notes: Notes, directed: bool = False) -> Graph:
    """Build the graph, and count what that merged and dropped."""
    graph = Graph.from_edges(pairs, len(labels))
    proper = pairs[pairs[:, 0] != pairs[:, 1]]
    arcs = scipy.sparse.csr_array((np.ones(len(proper), bool), proper.T), (len(labels),) * 2).nnz
    for n, what in [(len(pairs) - len(proper), "loop"), (len(proper) - arcs, "repeated edge")]:
        if n:
            notes.record(f"dropped {counted(n, what)}")
    if (mutual := arcs - graph.num_edges) and mutual == graph.num_edges:
        notes.record("merged the two directions of every edge")
    elif mutual or directed:
        notes.record(f"dropped the directions, merging {counted(mutual, 'pair')} of opposite edges")
    return dataclasses.replace(graph, labels=labels, notes=tuple(notes))
