"""Walks on a graph whose nodes hold the data."""

from typing import Any

import jax
import numpy as np
import scipy.sparse
from jaxtyping import PyTree
from scipy.sparse import csgraph, csr_array

from depjax.base.axis import lift
from depjax.base.checks import MAX_DENSE_ENTRIES, real
from depjax.streams.finite.labels import in_order
from depjax.streams.finite.markov import MarkovChain
from depjax.streams.finite.table import as_table, by_state, num_rows
from depjax.streams.finite.transition import Transition
from depjax.streams.graphs.backtracking import OnwardMoves
from depjax.streams.graphs.graph import Graph


class RandomWalk(MarkovChain):
    """Move to a uniformly drawn neighbour, and emit the new node's row of `values`.

        P_ij = 1/d_i for each edge ij,    π_i = d_i / Σ d,

    so nodes count in proportion to their degree d. On a bipartite graph the walk has period 2.

    Args:
        graph: A connected `Graph`, or an `Axis` of them.
        values: An array, or a pytree of arrays, with a row for each node. By default, its index.
        start: The node before the first step. By default it is drawn from π.

    Examples:
        >>> import depjax as dj
        >>> dj.streams.RandomWalk(dj.Graph.from_edges([(0, 1), (1, 2)])).stationary()
        array([0.25, 0.5 , 0.25])
    """

    def __init__(self, graph: Any, values: PyTree = None, start: Any = None) -> None:
        def transition(graph: Graph) -> Transition:
            return Transition(_proposal(graph), graph.degrees / graph.degrees.sum())

        super().__init__(lift(transition, graph), by_state(values, graph), start)


class MetropolisWalk(MarkovChain):
    """Propose a uniformly drawn neighbour, and accept it so that the law is `target`.

        P_ij = min(1/d_i, π_j / (π_i·d_j)) for each edge ij,

    and a refused move stays and emits the same row again. A step needs only the degrees d and
    the weights of two neighbours, so a token can run it on a network.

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
        self, graph: Any, values: PyTree = None, target: Any = None, start: Any = None
    ) -> None:
        transition = lift(lambda one: lift(lambda law: _metropolis(one, law), target), graph)
        super().__init__(transition, by_state(values, graph), start)


class NonBacktrackingWalk(MarkovChain):
    """Move to a uniformly drawn neighbour other than the last node; at a leaf, turn back.

        P(i→j, j→k) = 1/(d_j − 1) for each neighbour k ≠ i of j.

    The states are the directed edges, in the order of `graph.indices`, and each emits the row of
    the node that it points to. `matrix`, `stationary` and `delta` are over those edges. Their law
    is uniform, so nodes count in proportion to their degree d, as under `RandomWalk`.

    The walk takes memory in proportion to the edges, and stores each row of `values` d times, up
    to 2²⁸ numbers in all. P has about Σ d² nonzeros, so only `matrix` and the exact tools build
    it, and they refuse a graph on which it has over 2²⁵.

    Args:
        graph: A connected `Graph`, or an `Axis` of them.
        values: An array, or a pytree of arrays, with a row for each node. By default, its index.

    Examples:
        >>> import depjax as dj
        >>> walk = dj.streams.NonBacktrackingWalk(dj.Graph.from_edges([(0, 1), (1, 2)]))
        >>> walk.values.tolist(), walk.matrix().indices.tolist()
        ([1, 0, 2, 1], [2, 0, 3, 1])
    """

    def __init__(self, graph: Any, values: PyTree = None) -> None:
        def at_heads(graph: Graph, values: PyTree) -> PyTree:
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


def _metropolis(graph: Graph, target: Any) -> Transition:
    proposal = _proposal(graph)
    weights = np.ones(graph.num_nodes) if target is None else target
    weights = real("target", in_order("target", weights, graph.labels), above=0, array=True)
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
