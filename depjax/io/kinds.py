"""Whether a file that may hold either holds a graph or a matrix."""

import re
from typing import Any

import numpy as np
import scipy.sparse

from depjax.base.checks import counted
from depjax.io.edges import EdgeList
from depjax.io.graphs import adjacency_in_text
from depjax.io.matrices import Matrix
from depjax.io.text import Text, is_label_name, is_missing, is_number, is_truth
from depjax.streams import Graph

_EITHER = "so it could be either; say which with --as graph or --as matrix (kind= in Python)"
_GRAPH_SUFFIXES = {".edges", ".edgelist", ".el", ".ncol"}
_GRAPH_WORDS = re.compile(r"(?i)\b(graph|network|nodes|edges|a?sym|bip)\b")
_BITS = {"0", "1", "0.0", "1.0"}
_is_fraction = re.compile(r".*[.,]\d*[1-9]\d*").fullmatch
_is_id = re.compile(r"\d+(\.0*(e\+00)?)?").fullmatch


def is_graph(content: Any, suffixes: list[str]) -> bool:
    """Whether the text or the array is a graph. One that could be either is refused."""
    if not isinstance(content, Text):
        return _array_is_graph(content)
    if _GRAPH_SUFFIXES.intersection(suffixes):
        return True
    if (frame := adjacency_in_text(content)) is not None:
        return _array_is_graph(frame.to_numpy())
    try:
        edges = EdgeList(content)
    except ValueError:
        return False
    if edges.named and edges.header[edges.named[0]].lower() in ("source", "from"):
        return True
    # Indicator columns such as city_A and city_B are named like the ends of an edge.
    if all(map(_are_truths, edges.ends)) and len({not is_truth(x[0]) for x in edges.ends}) == 1:
        return False
    if edges.named and edges.body[2:] and {*edges.ends[0], *edges.ends[1]} <= _BITS:
        raise ValueError(f"the columns that are named like nodes hold only 0 and 1, {_EITHER}")
    return bool(edges.named) or (edges.width > 1 and _rows_are_edges(edges, content.comments))


def headline(data: Graph | Matrix) -> str:
    """The kind and size of what was read."""
    if isinstance(data, Graph):
        return (
            f"a graph with {counted(data.num_nodes, 'node')} and {counted(data.num_edges, 'edge')}"
        )
    return f"a matrix with {counted(data.shape[0], 'sample')} of {counted(data.shape[1], 'value')}"


def _array_is_graph(array: Any) -> bool:
    if array.ndim != 2 or 0 in array.shape:
        return False
    square = array.shape[0] == array.shape[1]
    if scipy.sparse.issparse(array):
        return square
    if square and np.isin(array[:100], (0, 1)).all():
        if np.array_equal(array[:100], array[:, :100].T):
            return True
        raise ValueError(f"it is a square table of 0 and 1 that is not symmetric, {_EITHER}")
    if square and not array.diagonal().any() and np.array_equal(array[:100], array[:, :100].T):
        raise ValueError(f"it is a symmetric table with a zero diagonal, {_EITHER}")
    corner = array[:1000, :1000]
    if 2 in array.shape and corner.min() >= 0 and np.array_equal(corner, np.floor(corner)):
        raise ValueError(f"it holds pairs of whole numbers, {_EITHER}")
    return False


def _rows_are_edges(edges: EdgeList, comments: str) -> bool:
    ends = [[cell for cell in side if not is_missing(cell)] for side in edges.ends]
    numbers = [[cell for cell in side if is_number(cell)] for side in ends]
    numeric = [2 * len(some) > len(side) for some, side in zip(numbers, ends, strict=True)]
    shared, header = set(ends[0]) & set(ends[1]), edges.header
    if any(map(_is_fraction, numbers[0] + numbers[1])):
        return False
    if not any(numeric):
        if any(map(_are_truths, ends)) and not shared:
            raise ValueError(f"its rows have a name beside True or False, {_EITHER}")
        values = sum(bool(is_number(cell)) for cell in edges.body[0].cells)
        if 0 < values <= 2 and not shared:
            raise ValueError(f"its rows have two names and then numbers, {_EITHER}")
        return bool(shared) or not values
    if not all(numeric) or not all(map(_is_id, numbers[0] + numbers[1])) or edges.width > 4:
        return False
    if header and is_label_name(header[0]) and not header[0].endswith("id"):
        return False
    weights = {cell for row in edges.body for cell in row.cells[2:]}
    # Three columns of small whole numbers may be pixels; fractions and time stamps are not.
    like_pixels = any(weights) and all(_is_id(cell) and len(cell) < 9 for cell in weights)
    narrow = edges.width == 2 or (edges.width == 3 and not header and not like_pixels)
    if _GRAPH_WORDS.search(comments) or (weights <= {"1"} and not header) or (narrow and shared):
        return True
    raise ValueError(f"its first two columns hold whole numbers, {_EITHER}")


def _are_truths(cells: list[str]) -> bool:
    """Whether a column holds only True and False, perhaps under a header."""
    return any(map(is_truth, cells)) and all(map(is_truth, cells[1:]))
