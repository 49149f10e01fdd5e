"""The moves of the non-backtracking walk, in memory proportional to the edges."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.sparse import csr_array

from depjax.base import Key, trees
from depjax.streams.finite.alias import AliasTable, random_words
from depjax.streams.graphs.graph import Graph

MAX_NONZEROS = 2**25
"""The most entries of the transition matrix that `matrix` builds."""


class OnwardMoves(eqx.Module):
    """What a `Transition` offers, for the chain on a graph's directed edges, without its matrix.

    An edge that points to a node of degree d has d − 1 equally likely successors, or one at a leaf.
    All edges with the same number of successors share one alias table, which picks a position
    among the edges that leave the node. The position of the way back is then passed over.

    Attributes:
        edges: For each directed edge, its alias table, the first edge that leaves its head, the
            edge that leads back, and its number of successors.
        weights: The uniform stationary law, for traced code.
    """

    edges: np.ndarray
    weights: np.ndarray
    _table: AliasTable

    def __init__(self, graph: Graph) -> None:
        n, degrees = len(graph.indices), graph.degrees[graph.indices]
        choices = np.maximum(degrees - 1, 1)
        # The edges stand in the order of (tail, head), so sorting by head lists their reverses.
        back = np.argsort(graph.indices, kind="stable")
        back[degrees == 1] = n  # past every edge, since the way back is the only one at a leaf
        sizes, table = np.unique(choices, return_inverse=True)
        columns = [table, graph.indptr[graph.indices], back, choices]
        self.edges = np.stack(columns, axis=1, dtype=np.int32)
        self.weights = np.full(n, 1 / n)
        self.weights /= self.weights.sum()

        laws = _uniform_rows(_positions(sizes), sizes, sizes.max())
        self._table = AliasTable(  # one more row holds the law of the start
            np.append(laws.indptr, laws.nnz + n),
            np.append(laws.indices, np.arange(n)),
            np.append(laws.data, self.weights),
        )

    @property
    def num_states(self) -> int:
        """The number of directed edges."""
        return len(self.edges)

    @property
    def labels(self) -> None:
        """The directed edges have no names."""

    def matrix(self) -> csr_array:
        """P, in float64."""
        _, first, back, choices = np.asarray(self.edges).T
        if (nonzeros := int(choices.sum(dtype=np.int64))) > MAX_NONZEROS:
            raise ValueError(
                f"the non-backtracking walk's matrix on this graph has {nonzeros:,} nonzeros, and "
                f"the exact tools take at most {MAX_NONZEROS:,}; the walk can still be swept, and "
                "depjax.theory.autocorrelation_time measures its mixing from samples"
            )
        following = np.repeat(first, choices) + _positions(choices)
        following += following >= np.repeat(back, choices)
        return _uniform_rows(following, choices, self.num_states)

    def stationary(self) -> np.ndarray:
        """π, in float64."""
        return np.full(self.num_states, 1 / self.num_states)

    def first(self, key: Key) -> Array:
        """An edge drawn from π."""
        return self._table.draw(len(self._table.rows) - 1, random_words(key, 1)[0])

    def next(self, state: Array, words: Array) -> Array:
        """A successor of the edge `state`, with one row of `random_words`."""
        table, first, back, _ = trees.take(self.edges, state)
        following = first + self._table.draw(table, words)
        return jnp.where(following >= back, following + 1, following)


def _positions(sizes: np.ndarray) -> np.ndarray:
    """0, 1, ..., size − 1 for each size in turn."""
    starts = np.cumsum(sizes, dtype=np.int32) - sizes
    return np.arange(sizes.sum(), dtype=np.int32) - np.repeat(starts, sizes)


def _uniform_rows(columns: np.ndarray, sizes: np.ndarray, width: int) -> csr_array:
    """The matrix whose row i is uniform on the next `sizes[i]` of `columns`."""
    indptr = np.append(0, np.cumsum(sizes)).astype(np.int32)
    matrix = csr_array((np.repeat(1 / sizes, sizes), columns, indptr), (len(sizes), width))
    matrix.data /= np.repeat(matrix.sum(axis=1), sizes)
    return matrix
