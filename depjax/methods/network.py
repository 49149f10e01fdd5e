"""Who averages with whom: a server, a graph or a mixing matrix."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from scipy.sparse import csgraph, csr_array, diags_array, sparray

from depjax.base import trees
from depjax.streams import Graph
from depjax.streams.finite.structure import off_diagonal, periods
from depjax.streams.finite.transition import as_stochastic

_SYMMETRIC, _BALANCED = 1e-4, 1e-6
"""The rounding that is forgiven: between W and Wᵀ, and else in the sum of a column."""
_DENSE = 32
"""A dense product is the faster one while at least one entry in so many is not zero."""


class Server(eqx.Module):
    """W = 11ᵀ/N. Each agent sends its point to a server, which sends back the mean."""

    def messages(self, agents: int) -> int:
        """The points that one round sends."""
        return 2 * agents

    def gaps(self, points: Array) -> Array:
        """(I − W)·points. Differences are taken first, so that close points lose no digits."""
        offsets = points - points[:1]
        return offsets - offsets.mean(axis=0, keepdims=True)


class Gossip(eqx.Module):
    """A doubly stochastic W, by its entries off the diagonal.

    Attributes:
        receivers: The row of each entry, in increasing order.
        senders: Its column.
        weights: Its value.
    """

    receivers: np.ndarray
    senders: np.ndarray
    weights: np.ndarray
    _laplacian: np.ndarray | None
    size: int = eqx.field(static=True)
    is_symmetric: bool = eqx.field(static=True)
    period: int = eqx.field(static=True)

    def __init__(self, network: Graph | ArrayLike | sparray) -> None:
        matrix = _metropolis(network) if isinstance(network, Graph) else _checked(network)
        links, self.size = off_diagonal(matrix), matrix.shape[0]
        self.is_symmetric = _is_symmetric(links)
        if self.is_symmetric:
            links = off_diagonal(csr_array((links + links.T) / 2))
        self.period = int(periods(matrix, np.zeros(self.size, int))[0])
        self.receivers, self.senders = (x.astype(np.int32) for x in links.tocoo().coords)
        self.weights, self._laplacian = links.data, None
        if self.size**2 <= _DENSE * (links.nnz + self.size):
            self._laplacian = (diags_array(links.sum(axis=1)) - links).toarray()

    def messages(self, agents: int) -> int:
        """The points that one round sends."""
        return len(self.weights)

    def gaps(self, points: Array) -> Array:
        """(I − W)·points. Differences are taken first, so that close points lose no digits."""
        rows = points.reshape(self.size, -1)
        if self._laplacian is not None:
            found = jnp.matmul(self._laplacian, rows - rows[:1], precision="highest")
        else:
            differences = trees.take(rows, self.receivers) - trees.take(rows, self.senders)
            found = jax.ops.segment_sum(
                self.weights[:, None] * differences,
                self.receivers,
                self.size,
                indices_are_sorted=True,
                mode="promise_in_bounds",
            )
        return found.reshape(points.shape).astype(points.dtype)


def as_network(network: Graph | ArrayLike | sparray | str | None) -> Server | Gossip:
    """What a user gave as `network`, checked."""
    if not isinstance(network, str | None):
        return Gossip(network)
    if network not in (None, "server"):
        raise ValueError(
            f'network is "server", a Graph or a mixing matrix; got {network!r:.60}. To use a file, '
            "read it with read_graph"
        )
    return Server()


def _metropolis(graph: Graph) -> csr_array:
    """W_ij = 1/(1 + max(d_i, d_j)) on each edge. Every node keeps some weight for itself."""
    matrix = graph.adjacency().astype(np.float64)
    if not graph.num_nodes:
        raise ValueError("network has no nodes; give a graph with a node for each agent")
    if (count := csgraph.connected_components(matrix, directed=False)[0]) > 1:
        raise ValueError(
            f"network is not connected: it has {count} components, whose agents would never "
            "agree; add edges, or pass graph.largest_component() with an agent for each of its "
            "nodes"
        )
    first, second = (graph.degrees[ends] for ends in matrix.tocoo().coords)
    matrix.data /= 1 + np.maximum(first, second)
    return csr_array(matrix + diags_array(1 - matrix.sum(axis=1)))


def _checked(network: ArrayLike | sparray) -> csr_array:
    try:
        matrix = as_stochastic(network, "network")
    except ValueError as error:
        raise ValueError(
            f"{str(error).partition(';')[0]}. A mixing matrix must be doubly stochastic; for "
            "Metropolis weights, pass a Graph, as read_graph and Graph.from_edges return"
        ) from None
    sums = matrix.sum(axis=0)
    worst = np.abs(sums - 1).argmax()
    if abs(sums[worst] - 1) > _BALANCED and not _is_symmetric(matrix):
        raise ValueError(
            f"network is not doubly stochastic: column {worst} sums to {sums[worst]:.7g}, so the "
            "agents would minimise a weighted mean of their objectives; make every column sum to "
            "1, or pass a Graph for Metropolis weights"
        )
    if (count := csgraph.connected_components(matrix, connection="strong")[0]) > 1:
        raise ValueError(
            f"network is not connected: it has {count} parts, whose agents would never agree; "
            "give some weight to links between them"
        )
    return matrix


def _is_symmetric(matrix: csr_array) -> bool:
    return bool((abs(matrix - matrix.T) - _SYMMETRIC * (matrix + matrix.T)).max() <= 0)
