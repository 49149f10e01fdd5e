"""Walks on a graph whose nodes hold the data."""

import jax
import numpy as np
import numpy.typing as npt
import scipy.sparse
from jaxtyping import PyTree
from scipy.sparse import csgraph, csr_array

from depjax.base import Axis, Sample
from depjax.base.axis import lift
from depjax.base.checks import MAX_DENSE_ENTRIES, real
from depjax.streams.finite.labels import in_order
from depjax.streams.finite.markov import MarkovChain
from depjax.streams.finite.table import as_table, by_state, num_rows
from depjax.streams.finite.transition import Transition
from depjax.streams.graphs.backtracking import OnwardMoves
from depjax.streams.graphs.graph import Graph


class RandomWalk(MarkovChain):
    """The simple random walk on a graph: move to a random neighbour, and emit its value.

    With d_i the degree of node i,

        P_ij = 1/d_i for each edge ij,    π_i = d_i / Σ d.

    The objective therefore weights each node in proportion to its degree. On a bipartite graph the
    walk has period 2.

    Args:
        graph: A connected `Graph`, or an `Axis` of them.
        values: An array, or a pytree of arrays, with a row for each node. By default, its index.
        start: The node before the first step. By default it is drawn from π.

    Examples:
        >>> import depjax as dj
        >>> dj.streams.RandomWalk(dj.Graph.from_edges([(0, 1), (1, 2)])).stationary()
        array([0.25, 0.5 , 0.25])
    """

    def __init__(
        self, graph: Graph | Axis, values: Sample = None, start: int | Axis | None = None
    ) -> None:
        def transition(graph: Graph) -> Transition:
            return Transition(_proposal(graph), graph.degrees / graph.degrees.sum())

        super().__init__(lift(transition, graph), by_state(values, graph), start)


class MetropolisWalk(MarkovChain):
    """A walk on a graph whose stationary law is a target of your choice, by default uniform.

    Each step proposes a random neighbour, and accepts it by the Metropolis rule. With d_i the
    degree of node i,

        P_ij = min(1/d_i, π_j / (π_i·d_j)) for each edge ij.

    If the move is rejected, the walk stays and emits the same row again. A step needs only the
    degrees and weights of two neighbouring nodes, so a token can run this walk on a real network.

    Args:
        graph: A connected `Graph`, or an `Axis` of them.
        values: An array, or a pytree of arrays, with a row for each node. By default, its index.
        target: A positive weight for each node, proportional to π. By default all are equal.
        start: The node before the first step. By default it is drawn from π.

    Examples:
        >>> import depjax as dj
        >>> walk = dj.streams.MetropolisWalk(dj.Graph.from_edges([(0, 1), (1, 2)]))
        >>> walk.matrix().toarray()[0]
        array([0.5, 0.5, 0. ])
    """

    def __init__(
        self,
        graph: Graph | Axis,
        values: Sample = None,
        target: npt.ArrayLike | Axis | None = None,
        start: int | Axis | None = None,
    ) -> None:
        transition = lift(lambda one: lift(lambda law: _metropolis(one, law), target), graph)
        super().__init__(transition, by_state(values, graph), start)


class NonBacktrackingWalk(MarkovChain):
    """A random walk on a graph that never returns to the node it just left, except at a leaf.

    With d_j the degree of node j,

        P(i→j, j→k) = 1/(d_j − 1) for each neighbour k ≠ i of j.

    The chain's states are the directed edges, in the order of `graph.indices`, and each edge emits
    the row of the node that it points to. `matrix`, `stationary` and `delta` refer to those edges.
    The law is uniform on the edges, so the objective weights each node in proportion to its degree,
    as under `RandomWalk`.

    The walk takes memory in proportion to the edges. It stores one row of `values` for each
    directed edge, and refuses more than 2²⁸ numbers in all. The matrix P has about Σ d² nonzero
    entries, so only `matrix` and the exact mixing tools build it, and they refuse more than 2²⁵
    entries.

    Args:
        graph: A connected `Graph`, or an `Axis` of them.
        values: An array, or a pytree of arrays, with a row for each node. By default, its index.

    Examples:
        >>> import depjax as dj
        >>> walk = dj.streams.NonBacktrackingWalk(dj.Graph.from_edges([(0, 1), (1, 2)]))
        >>> walk.values.tolist(), walk.matrix().indices.tolist()
        ([1, 0, 2, 1], [2, 0, 3, 1])
    """

    def __init__(self, graph: Graph | Axis, values: Sample = None) -> None:
        def at_heads(graph: Graph, values: Sample) -> PyTree:
            if values is None:
                return graph.indices
            table = as_table(by_state(values, graph))
            if (rows := num_rows(table)) != graph.num_nodes:
                raise ValueError(
                    f"values has {rows} rows, but the graph has {graph.num_nodes} nodes; "
                    "give one row for each node"
                )
            size = sum(x.size for x in jax.tree.leaves(table)) // rows * len(graph.indices)
            if size > MAX_DENSE_ENTRIES:
                raise ValueError(
                    f"a row of values for each directed edge takes {size:,} numbers, and the limit "
                    f"is {MAX_DENSE_ENTRIES:,}; leave out values, and let the loss look up the row "
                    "of the node that the walk emits"
                )
            return jax.tree.map(lambda x: x[graph.indices], table)

        self.transition = lift(lambda one: OnwardMoves(_connected(one)), graph)
        self.values = lift(lambda one: lift(lambda rows: at_heads(one, rows), values), graph)
        self.start = None


def _connected(graph: Graph) -> Graph:
    if not isinstance(graph, Graph):
        raise TypeError(f"graph must be a Graph, as read_graph returns; got {graph!r:.60}")
    if graph.num_edges == 0:
        raise ValueError("graph has no edges to walk along")
    if (count := csgraph.connected_components(graph.adjacency(), directed=False)[0]) > 1:
        raise ValueError(
            f"graph has {count} components, and a walk stays in one; pass "
            "graph.largest_component(), with values for its nodes"
        )
    return graph


def _proposal(graph: Graph) -> csr_array:
    matrix = _connected(graph).adjacency().astype(np.float64)
    matrix.data /= np.repeat(graph.degrees, graph.degrees)
    return matrix


def _metropolis(graph: Graph, target: npt.ArrayLike | None) -> Transition:
    proposal = _proposal(graph)
    given = np.ones(graph.num_nodes) if target is None else target
    weights = real("target", in_order("target", given, graph.labels), above=0, array=True)
    if np.shape(weights) != (graph.num_nodes,):
        raise ValueError(
            f"target needs a weight for each of {graph.num_nodes} nodes; "
            f"got shape {np.shape(weights)}"
        )
    weights = weights / weights.max()
    source, neighbour = proposal.tocoo().coords
    per_edge = weights / graph.degrees
    accept = np.minimum(per_edge[neighbour], per_edge[source]) / per_edge[source]
    stay = np.bincount(source, proposal.data * (1 - accept))
    proposal.data *= accept
    return Transition(proposal + scipy.sparse.diags_array(stay), weights / weights.sum())
