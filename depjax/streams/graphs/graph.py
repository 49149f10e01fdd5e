"""A simple undirected graph, stored by rows."""

import dataclasses

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph
from numpy.typing import ArrayLike

from depjax.base.checks import as_array, integer

MAX_NODES = 100_000_000


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A simple undirected graph. Build one with `read_graph` or `Graph.from_edges`.

    Nodes are numbered 0, ..., `num_nodes` − 1, and each edge is stored at both of its ends.

    Attributes:
        indptr: The neighbours of node i are `indices[indptr[i]:indptr[i + 1]]`.
        indices: Each node's neighbours, in increasing order.
        labels: Each node's name in the source.
        notes: What the reader merged or dropped to make the graph simple.

    Examples:
        >>> import depjax as dj
        >>> graph = dj.Graph.from_edges([(0, 1), (1, 2), (2, 1), (3, 4)])
        >>> graph
        Graph(5 nodes, 3 edges)
        >>> graph.largest_component().degrees.tolist()
        [1, 2, 1]
    """

    indptr: np.ndarray
    indices: np.ndarray
    labels: np.ndarray
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        indptr, indices = _whole("indptr", self.indptr), _whole("indices", self.indices)
        if indptr.ndim != 1 or indices.ndim != 1 or indptr.size == 0:
            raise ValueError("indptr and indices must be the two index vectors of a CSR matrix")
        n = len(indptr) - 1
        if indptr[0] != 0 or indptr[-1] != len(indices) or np.any(indptr[1:] < indptr[:-1]):
            raise ValueError("indptr must rise from 0 to len(indices)")
        if indices.size and not 0 <= indices.min() <= indices.max() < n:
            raise ValueError(f"indices must lie between 0 and {n - 1}")
        if len(indices) > np.iinfo(np.int32).max:
            raise ValueError("a graph can have at most 2³⁰ − 1 edges")
        if np.shape(self.labels) != (n,):
            raise ValueError(f"labels must name each of the {n} nodes; got {np.shape(self.labels)}")
        object.__setattr__(self, "indptr", indptr.astype(np.int32, copy=False))
        object.__setattr__(self, "indices", indices.astype(np.int32, copy=False))
        if type(self.labels) is not np.ndarray:  # an array of names stays as it is
            object.__setattr__(self, "labels", as_array("labels", self.labels))
        object.__setattr__(self, "notes", tuple(self.notes))
        matrix = self.adjacency()
        simple = matrix.has_canonical_format and not matrix.diagonal().any()
        if not simple or not np.array_equal(matrix.tocsc().indices, indices):
            raise ValueError(
                "indices must be sorted, symmetric and free of loops and repeats; "
                "Graph.from_edges and read_graph see to that"
            )

    @classmethod
    def from_edges(cls, edges: ArrayLike, num_nodes: int | None = None) -> "Graph":
        """Build a graph from pairs of nodes. Directions, loops and repeats are dropped.

        Args:
            edges: Node numbers, counted from 0, with shape (m, 2).
            num_nodes: By default one more than the largest number in `edges`.
        """
        pairs = _whole("edges", edges)
        if pairs.size and (pairs.ndim != 2 or pairs.shape[1] != 2):
            raise ValueError(f"edges must have shape (m, 2); got {pairs.shape}")
        if pairs.size and pairs.min() < 0:
            raise ValueError(f"edges must count nodes from 0; got {pairs.min()}")
        used = int(pairs.max()) + 1 if pairs.size else 0
        if used > MAX_NODES:
            raise ValueError(
                f"edges must count nodes below {MAX_NODES:,}; got {used - 1:,}. "
                "read_graph takes any ids"
            )
        n = used if num_nodes is None else num_nodes
        n = integer("num_nodes", n, at_least=used, at_most=MAX_NODES)
        a, b = pairs.astype(np.int32, copy=False).reshape(-1, 2).T
        proper = a != b
        ones = np.ones(proper.sum(), bool)
        matrix = scipy.sparse.csr_array((ones, (a[proper], b[proper])), shape=(n, n))
        matrix = matrix + matrix.T
        matrix.sort_indices()
        return cls(matrix.indptr, matrix.indices, np.arange(n))

    @property
    def num_nodes(self) -> int:
        """The number of nodes."""
        return len(self.indptr) - 1

    @property
    def num_edges(self) -> int:
        """The number of undirected edges."""
        return len(self.indices) // 2

    @property
    def degrees(self) -> np.ndarray:
        """Each node's number of neighbours."""
        return np.diff(self.indptr)

    def adjacency(self) -> scipy.sparse.csr_array:
        """Return the symmetric boolean adjacency matrix, which shares the graph's index arrays."""
        data = np.ones(len(self.indices), bool)
        return scipy.sparse.csr_array((data, self.indices, self.indptr), (self.num_nodes,) * 2)

    def largest_component(self) -> "Graph":
        """Return the connected component with the most nodes, or the graph if it is connected."""
        matrix = self.adjacency()
        count, component = scipy.sparse.csgraph.connected_components(matrix, directed=False)
        if count <= 1:
            return self
        keep = np.flatnonzero(component == np.bincount(component).argmax())
        matrix = matrix[keep][:, keep].sorted_indices()
        return Graph(matrix.indptr, matrix.indices, self.labels[keep], self.notes)

    def __repr__(self) -> str:
        return f"Graph({self.num_nodes:,} nodes, {self.num_edges:,} edges)"


def _whole(name: str, values: ArrayLike) -> np.ndarray:
    array = as_array(name, values)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold whole numbers; got {array.dtype}")
    return array
