"""The public readers: each loads a file's content, and makes a graph or a matrix of it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
import numpy.typing as npt

from depjax.base.checks import suggest
from depjax.io.edges import AS_LISTS
from depjax.io.formats import load
from depjax.io.graphs import as_graph, could_be_lists
from depjax.io.kinds import is_graph
from depjax.io.libsvm import as_tables, parse_libsvm
from depjax.io.matrices import Matrix, as_dense, as_matrix, stays_sparse
from depjax.io.options import Columns, Options, Sparse
from depjax.io.sources import Notes, opened, read_text
from depjax.streams import Graph

if TYPE_CHECKING:
    import networkx as nx

Paths = list[str | os.PathLike] | tuple[str | os.PathLike, ...]
Part = Literal["features", "labels"]
_PARTS = "features", "labels"


def read_graph(
    source: "str | os.PathLike | nx.Graph | npt.ArrayLike | Matrix",
    *,
    separator: str | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
    columns: Columns | None = None,
    text_ids: bool | None = None,
    variable: str | None = None,
    format: str | None = None,
    comments: bool | None = None,
) -> Graph:
    """Read a network as a simple undirected graph.

    Directions are merged, and weights, loops and repeats are dropped. A pair of weight 0 is not an
    edge. A node seen only in a loop or in such a pair stays, isolated. `Graph.notes` lists what
    was done.

    Args:
        source: The path of an edge list, an adjacency matrix or list, or a GML, GraphML, Pajek,
            DIMACS, Matrix Market, .mat, .npy or .npz file, which may be compressed; a NetworkX
            graph; an adjacency matrix from SciPy, pandas or NumPy; or a NumPy array of pairs.
        separator: One character, or "tab", "comma", "semicolon", "bar" or "space".
        header: Whether the first row names the columns.
        skip_rows: The number of lines to ignore at the top.
        columns: The two node columns, by name or by position counted from 1. A third column
            holds the weights.
        text_ids: Compare ids as text, so that 007 and 7 are two nodes and 1.5 is a name. With
            False, 007 and 7 are one node.
        variable: The array to take from a .mat or .npz file.
        format: "adjlist" for rows of a node and its neighbours. "edgelist", "gml", "graphml" and
            "pajek" are otherwise told from the content.
        comments: Whether #, % and // start comments, for a file where they could start a name.

    Raises:
        ValueError: The file is damaged or can be read in two ways. The message gives the line.

    Examples:
        >>> import pathlib
        >>> import depjax as dj
        >>> _ = pathlib.Path("friends.txt").write_text("ann bob\\nbob cy\\n")
        >>> graph = dj.read_graph("friends.txt")
        >>> graph, graph.labels.tolist()
        (Graph(3 nodes, 2 edges), ['ann', 'bob', 'cy'])
    """
    shared = ("graph", separator, header, skip_rows, variable, columns, text_ids, format)
    options = Options(*shared, comments=comments)
    if isinstance(source, Graph):
        return source
    if isinstance(source, str | os.PathLike):
        return _read(source, options)
    return as_graph(source, options, Notes())


def read_matrix(
    path: str | os.PathLike,
    *,
    nonnegative: bool = False,
    window: int | None = None,
    flatten: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
    columns: Columns | None = None,
    labels: Columns | None = None,
    variable: str | None = None,
    format: str | None = None,
    comments: bool | None = None,
    sparse: Sparse = False,
) -> Matrix:
    """Read a matrix of finite numbers with one sample a row.

    Titles, headers, label columns and footers are left out; `depjax inspect` shows which those
    were. If a table's rows and columns have the same labels, as a transition table's do, the
    columns are put in the order of the rows. Text gives float64, with 1 and 0 for True and
    False, and other formats keep their type. A .npy file is mapped read-only, so it may exceed
    memory.

    Args:
        path: A CSV, TSV or other delimited text file, a .npy, .npz, .mat or Matrix Market file,
            or LIBSVM text, whose labels are left out. It may be compressed with gzip, bz2 or xz.
        nonnegative: Refuse a negative entry.
        window: Return `sliding_windows` of this width over the rows.
        flatten: Whether the rows, one after another, form a single series, which is then
            returned as one column. With `window` that is the default for a table whose columns
            are the months, or which has one row or a short last row.
        separator: One character, or "tab", "comma", "semicolon", "bar" or "space".
        decimal: The decimal mark, "." or ",".
        header: Whether the first row names the columns.
        skip_rows: The number of lines to ignore at the top.
        columns: The only columns to read, by name or by position counted from 1.
        labels: The numeric columns to leave out, given likewise. By default these are years, ids
            and row numbers; `()` keeps them all.
        variable: The array to take from a .mat or .npz file.
        format: "table" or "libsvm", which are otherwise told from the content.
        comments: Whether #, % and // start comments, for a file where they could start a label.
        sparse: Return a SciPy CSR matrix, or with "auto" choose as `read_libsvm` does.

    Raises:
        ValueError: A cell is missing, not a finite number or ambiguous. The message gives the line.

    Examples:
        >>> import pathlib
        >>> import depjax as dj
        >>> _ = pathlib.Path("data.csv").write_text("0.5,2\\n1.5,4\\n")
        >>> dj.read_matrix("data.csv").tolist()
        [[0.5, 2.0], [1.5, 4.0]]
    """
    shared = ("matrix", separator, header, skip_rows, variable, columns, None, format)
    own = labels, decimal, flatten, window, nonnegative, comments, sparse
    return _read(path, Options(*shared, *own))


@overload
def read_libsvm(
    path: str | os.PathLike, *, sparse: Sparse = False
) -> tuple[Matrix, np.ndarray]: ...
@overload
def read_libsvm(path: Paths, *, sparse: Sparse = False) -> list[tuple[Matrix, np.ndarray]]: ...
@overload
def read_libsvm(path: str | os.PathLike, *, sparse: Sparse = False, part: Part) -> Matrix: ...
@overload
def read_libsvm(path: Paths, *, sparse: Sparse = False, part: Part) -> list[Matrix]: ...
def read_libsvm(
    path: str | os.PathLike | Paths, *, sparse: Sparse = False, part: Part | None = None
) -> object:
    """Read LIBSVM (svmlight) text as float64 features and their labels.

    The labels are as in the file. Indices count from 1, or from 0 if that index is used, and the
    largest one gives the number of features. A file does not state either fact, so read a training
    file and its test file in one call, which gives them the same columns.

    Args:
        path: A file, which may be compressed with gzip, bz2 or xz; or a list of such files.
        sparse: Return the features as a SciPy CSR matrix. With "auto", which is what a config
            uses, they are sparse if they have over 2²⁰ entries of which under 1 in 20 are stored,
            or if they would be too large otherwise.
        part: "features" or "labels", to return only that part, as a config's argument needs it.

    Returns:
        `(features, labels)`, or for a list of files a list of such pairs.

    Raises:
        ValueError: A line is faulty, or one file's dense features would take over 2 GiB.

    Examples:
        >>> import pathlib
        >>> import depjax as dj
        >>> _ = pathlib.Path("train").write_text("1 1:0.5 3:2\\n-1 2:1 3:4\\n")
        >>> features, labels = dj.read_libsvm("train")
        >>> features.tolist(), labels.tolist()
        ([[0.5, 0.0, 2.0], [0.0, 1.0, 4.0]], [1.0, -1.0])
        >>> _ = pathlib.Path("test").write_text("1 2:3\\n")
        >>> train, test = dj.read_libsvm(["train", "test"])
        >>> test[0].tolist()
        [[0.0, 3.0, 0.0]]
        >>> dj.read_libsvm("train", sparse=True, part="features").nnz
        4
    """
    paths, options = path if isinstance(path, list | tuple) else [path], Options(sparse=sparse)
    if not paths:
        raise ValueError("the list of files is empty")
    if part not in (None, *_PARTS):
        raise ValueError(f"unknown part {part!r:.60}{suggest(str(part), _PARTS)}")
    files = []
    for one in paths:
        with opened(one) as file:
            files.append(parse_libsvm(read_text(file, Notes())))
    tables = as_tables(files)
    if part != "labels" and not stays_sparse([table for table, _ in tables], options.sparse):
        tables = [(as_dense(features), labels) for features, labels in tables]
    found = tables if part is None else [table[_PARTS.index(part)] for table in tables]
    return found if paths is path else found[0]


def read_data(
    path: str | os.PathLike,
    kind: str | None = None,
    nonnegative: bool = False,
    window: int | None = None,
    **options: Any,
) -> Graph | Matrix:
    """Read a graph or a matrix, whichever the file holds.

    Args:
        path: Any file that `read_graph` or `read_matrix` reads.
        kind: "graph" or "matrix", for a file that could be either.
        nonnegative: Refuse a negative entry in a matrix.
        window: Read a series, and return its sliding windows of this width.
        **options: The other keywords of `read_graph` and `read_matrix`.

    Raises:
        ValueError: The file could be either, or its reader refuses it.

    Examples:
        >>> import pathlib
        >>> from depjax.io import read_data
        >>> _ = pathlib.Path("pairs.txt").write_text("1 2\\n2 3\\n")
        >>> read_data("pairs.txt", "graph"), read_data("pairs.txt", "matrix").shape
        (Graph(3 nodes, 2 edges), (2, 2))
    """
    known = vars(Options())
    if unknown := options.keys() - known.keys():
        name = min(unknown)
        raise TypeError(f"read_data has no option {name!r}{suggest(name, known)}")
    return _read(path, Options(kind, nonnegative=nonnegative, window=window, **options))


def _read(path: str | os.PathLike, options: Options) -> Any:
    return understand(path, options, Notes())


def understand(path: str | os.PathLike, options: Options, notes: Notes) -> Graph | Matrix:
    """What `read_data` returns, with its remarks left in `notes`."""
    with opened(path) as file:
        suffixes = [suffix.lower() for suffix in Path(path).suffixes]
        options.kind = options.kind or (None if options.text_ids is None else "graph")
        content = load(file, suffixes, options, notes)
        try:
            graph = options.kind == "graph" if options.kind else is_graph(content, suffixes)
            return (as_graph if graph else as_matrix)(content, options, notes)
        except ValueError as error:
            if options.kind != "matrix" and AS_LISTS not in str(error) and could_be_lists(content):
                raise ValueError(f"{error}; {AS_LISTS}") from None
            raise
