"""What a motif chain works out from its graph before the first step."""

from collections.abc import Callable

import equinox as eqx
import jax
import numpy as np
import numpy.typing as npt
import scipy.sparse.csgraph

from depjax.base.checks import as_array
from depjax.streams.graphs.graph import Graph
from depjax.streams.motifs.edges import EdgeTable, Nodes, edge_table
from depjax.streams.motifs.walks import WalkSampler

_PILOT_WALKS = 2**14
_FEWEST_PATHS = 16


class MotifTables(eqx.Module):
    """A chain's tables, all over the nodes that have an edge, which are numbered afresh.

    Attributes:
        nodes: Each node's number in the graph that the user gave.
        sampler: Draws the walks.
        edges: Looks up the pairs of a patch.
        start: The first walk, its first node, or None.
        walks_per_path: About how many walks it takes to meet a path, as a power of two.
    """

    nodes: np.ndarray
    sampler: WalkSampler
    edges: EdgeTable
    start: np.ndarray | None
    walks_per_path: int = eqx.field(static=True)

    def component(self) -> Graph:
        """The graph that the chain runs on."""
        return Graph(self.sampler.indptr, self.sampler.indices, self.nodes)

    def is_bipartite(self) -> bool:
        """Whether the component with the most edges has only edges between two sides."""
        graph, parts = self.component(), self.sampler.components
        if parts is not None:
            graph = _subgraph(graph, parts == np.bincount(parts, graph.degrees).argmax())
        depth = scipy.sparse.csgraph.shortest_path(graph.adjacency(), unweighted=True, indices=0)
        odd = depth % 2 == 1
        return bool(np.all(np.repeat(odd, graph.degrees) != odd[graph.indices]))


def prepare(
    graph: Graph,
    k: int,
    exact: bool,
    paths: bool,
    start: npt.ArrayLike | None,
    check: Callable[[MotifTables], None],
) -> MotifTables:
    """Validate one choice of a chain's arguments, build its tables and pass them to `check`."""
    if not isinstance(graph, Graph):
        raise TypeError(
            f"graph must be a Graph; got {type(graph).__name__}. Convert it with read_graph"
        )
    if not graph.num_edges:
        raise ValueError("the graph has no edges, so it has no walks")
    component = _subgraph(graph, graph.degrees > 0)
    first = None if start is None else _locate(start, component, k, paths)
    sampler = WalkSampler(component, k, exact)
    walks_per_path = _walks_per_path(sampler) if paths else 1
    nodes = component.labels.astype(np.int32)
    tables = MotifTables(nodes, sampler, edge_table(component), first, walks_per_path)
    check(tables)
    return tables


def is_path(walks: Nodes) -> Nodes:
    """Whether each column, or a single walk, has no repeated node."""
    return (walks[:, None] == walks[None, :]).sum((0, 1)) == len(walks)


def _subgraph(graph: Graph, is_kept: np.ndarray) -> Graph:
    """The graph on some of the nodes, labelled by their numbers in `graph`."""
    nodes = np.flatnonzero(is_kept)
    matrix = graph.adjacency()
    if len(nodes) < graph.num_nodes:
        matrix = matrix[nodes][:, nodes].sorted_indices()
    return Graph(matrix.indptr, matrix.indices, nodes)


def _locate(start: npt.ArrayLike, component: Graph, k: int, paths: bool) -> np.ndarray:
    """Check `start`, and put it in the component's node numbers."""
    given = as_array("start", start)
    if given.dtype.kind not in "iuf" or np.any(given != np.round(given)):
        raise TypeError(f"start must hold node numbers, counted from 0; got {start!r:.60}")
    if given.shape != (k,) and (paths or given.ndim):
        expected = f"a path of {k} nodes" if paths else f"one node or a walk of {k} nodes"
        raise ValueError(f"start must be {expected}; got {start!r:.60}")
    if len(outside := np.setdiff1d(given, component.labels)):
        raise ValueError(f"start has the node {outside[0]:g}, but no edge of the graph does")
    walk = np.asarray(np.searchsorted(component.labels, given), np.int32)
    if walk.ndim:
        if len(gaps := np.flatnonzero(~component.adjacency()[walk[:-1], walk[1:]])):
            i = gaps[0]
            raise ValueError(f"start is not a walk: no edge joins {given[i]} and {given[i + 1]}")
        if paths and not is_path(walk):
            raise ValueError(f"start repeats a node, which paths=True forbids; got {start!r:.60}")
    return walk


def _walks_per_path(sampler: WalkSampler) -> int:
    """Count the paths in a fixed sample of walks, and refuse a graph that has too few."""
    k, num_nodes = sampler.k, len(sampler.score)
    if k > num_nodes:
        raise ValueError(
            f"a graph of {num_nodes} nodes has no path of {k}; lower k or set paths=False"
        )
    found = int(_count_paths(sampler))
    if found < _FEWEST_PATHS:
        raise ValueError(
            f"this graph has no path of {k} nodes, or too few to sample: {found} of "
            f"{_PILOT_WALKS:,} random walks were paths; lower k or set paths=False"
        )
    return 2 ** (_PILOT_WALKS // found - 1).bit_length()


@eqx.filter_jit
def _count_paths(sampler: WalkSampler) -> jax.Array:
    keys = jax.random.split(jax.random.key(0), _PILOT_WALKS // 512)
    return jax.lax.map(lambda key: is_path(sampler.draw(key, 512)).sum(), keys).sum()
