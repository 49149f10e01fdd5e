"""A table whose rows lie on the nodes of a graph, read by a token."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, PyTree
from scipy.sparse import csr_array

from depjax.base import Axis, Key, Params, Sample, State, trees
from depjax.base.axis import find_axes, lift, over_axes
from depjax.base.checks import as_array, check_keywords, real, suggest
from depjax.streams.finite.alias import AliasTable, random_words
from depjax.streams.finite.labels import beside
from depjax.streams.finite.markov import MarkovChain
from depjax.streams.finite.table import UniformTable, as_table, first_labelled, num_rows
from depjax.streams.graphs.backtracking import MAX_NONZEROS
from depjax.streams.graphs.graph import Graph
from depjax.streams.graphs.repellent import SelfRepellentWalk
from depjax.streams.graphs.walks import MetropolisWalk, NonBacktrackingWalk, RandomWalk

Walk: TypeAlias = MarkovChain | SelfRepellentWalk

_WALKS: dict[str, Callable[..., Walk]] = {
    "metropolis": MetropolisWalk,
    "simple": RandomWalk,
    "non_backtracking": NonBacktrackingWalk,
    "self_repellent": SelfRepellentWalk,
}


class Spread(UniformTable):
    """A data set that is spread over the nodes of a graph, and read by a token that walks.

    At each step the token moves along the graph, and draws one of the rows that its new node holds.
    This models decentralised learning, in which each machine holds part of the data.

    To share out the n rows, put them in a line, and let each node i in turn take the next n·π_i of
    them, where π is the walk's stationary law. If a cut goes through a row, that row belongs in
    part to the nodes on both sides. Every row then has the same stationary probability:

        Σ_i π_i·P(row | node i) = 1/n.

    So f is the mean loss over the table under every walk, and a problem's `solution` and
    `smoothness` stay valid. Under the Metropolis and self-repellent walks with their default
    target, all nodes hold equally many rows. Under the other two walks, a node's share is
    proportional to its degree.

    Args:
        graph: A connected `Graph`.
        values: An array, or a pytree of arrays, whose first axis lists the rows.
        walk: "metropolis", "simple", "non_backtracking" or "self_repellent", or a function from a
            graph to a `MarkovChain` that emits its nodes.
        sort_by: Labels by which to sort the line, so that different nodes hold different kinds of
            data. Give one label for each row, or the position or key of an array of labels in
            `values`. By default the line has a fixed random order.
        **settings: Further arguments for the walk, such as its `strength`.

    Examples:
        >>> import depjax as dj
        >>> table = ([0.1, 0.2, 0.3, 0.4], [1, 0, 1, 0])
        >>> stream = dj.streams.Spread(dj.Graph.from_edges([(0, 1)]), table, sort_by=1)
        >>> stream.shares().toarray()
        array([[0. , 0.5, 0. , 0.5],
               [0.5, 0. , 0.5, 0. ]])
    """

    walk: Walk
    _order: np.ndarray
    _holdings: AliasTable

    def __init__(
        self,
        graph: Graph | Axis,
        values: Sample,
        walk: str | Callable[..., Walk] | Axis = "metropolis",
        sort_by: npt.ArrayLike | Axis | None = None,
        **settings: object,
    ) -> None:
        self.values = as_table(values)
        layout = over_axes(_layout, graph, values, walk, sort_by, settings)
        self.walk, self._order, self._holdings = (lift(itemgetter(i), layout) for i in range(3))

    @property
    def relaxation_time(self) -> float | None:
        """The relaxation time of the walk, or None if it has none."""
        return self.walk.relaxation_time if isinstance(self.walk, MarkovChain) else None

    def init(self, key: Key) -> tuple[Array, PyTree]:
        """Return the last row emitted, and the walk's state."""
        return jnp.zeros((), jnp.int32), self.walk.init(key)

    def noise(self, key: Key, n: int) -> tuple[PyTree, Array]:
        walk_key, row_key = jax.random.split(key)
        return self.walk.noise(walk_key, n), random_words(row_key, n)

    def advance(self, noise: PyTree, state: State, params: Params) -> tuple[Sample, State]:
        node, walked = self.walk.advance(noise[0], state[1], params)
        row = self._holdings.draw(node, noise[1])
        return trees.take(self.values, row), (row, walked)

    def shares(self) -> csr_array:
        """Return the matrix of P(row | node), indexed by the node and then by the table's row."""
        if axes := find_axes(self):
            raise ValueError(f"this stream holds the axes {list(axes)}; give each one value")
        return _shares(self.walk, self._order)

    def as_markov_chain(self) -> MarkovChain:
        """Return the same process as a `MarkovChain`, for the tools that need a matrix.

        The chain's states are the pairs (state of the walk, row). For each nonzero entry of the
        walk's matrix, the chain has about (rows at a node)² nonzero entries. A chain with more than
        2²⁵ of them is refused.
        """
        shares, walk = self.shares(), self.walk
        if not isinstance(walk, MarkovChain):
            raise TypeError(f"a {type(walk).__name__} is not a finite Markov chain")
        pairs = shares[np.asarray(walk.law()[0])].tocoo()
        moves, held = walk.matrix(), np.bincount(pairs.row).astype(float)
        if (nonzeros := int(held @ ((moves != 0) @ held))) > MAX_NONZEROS:
            raise ValueError(
                f"as a Markov chain, this stream has {nonzeros:,} nonzeros, and the limit is "
                f"{MAX_NONZEROS:,}; use fewer rows, or give the exact tools stream.walk"
            )
        draw = csr_array((pairs.data, (pairs.row, np.arange(pairs.nnz))))
        return MarkovChain(
            (moves @ draw)[pairs.row],
            jax.tree.map(lambda x: x[pairs.col], self.values),
            start=None if walk.start is None else int(np.searchsorted(pairs.row, walk.start)),
            stationary=walk.stationary()[pairs.row] * pairs.data,
        )


def _layout(
    graph: Graph,
    values: Sample,
    walk: Any,
    sort_by: npt.ArrayLike | None,
    settings: dict[str, object],
) -> tuple[Walk, np.ndarray, AliasTable]:
    """The walk, the line of rows, and each node's rows. The cuts follow the walk's law."""
    if not callable(walk):
        if not isinstance(walk, str) or walk not in _WALKS:
            raise ValueError(f"unknown walk {walk!r:.60}{suggest(str(walk), _WALKS)}")
        walk = _WALKS[walk]
        check_keywords(walk, ["graph", *settings])
    walk, order = walk(graph, **settings), _line(values, sort_by)
    if not isinstance(walk, Walk) or not _emits_nodes(walk, graph):
        raise TypeError("walk must give a MarkovChain that emits the index of each node")
    shares = _shares(walk, order)
    return walk, order, AliasTable(shares.indptr, shares.indices, shares.data)


def _emits_nodes(walk: Walk, graph: Graph) -> bool:
    nodes = walk.law()[0]
    is_index = isinstance(nodes, np.ndarray | jax.Array) and nodes.dtype.kind == "i"
    return is_index and nodes.ndim == 1 and np.array_equal(np.unique(nodes), range(graph.num_nodes))


def _line(values: Sample, sort_by: Any) -> np.ndarray:
    """The rows as they stand in the line. Those of one label are in random order."""
    table = as_table(values)
    order = np.random.default_rng(0).permutation(num_rows(table)).astype(np.int32)
    if sort_by is None:
        return order
    if np.ndim(sort_by) == 0:
        parts = dict(enumerate(table)) if isinstance(table, tuple) else table
        if isinstance(sort_by, bool) or not isinstance(parts, dict) or sort_by not in parts:
            raise ValueError(
                "sort_by must be a label for each row, or the position or key of an array in "
                f"values; got {sort_by!r:.60}"
            )
        sort_by = parts[sort_by]
    labels = as_array("sort_by", beside("sort_by", sort_by, first_labelled(values)))
    if labels.shape != order.shape:
        raise ValueError(
            f"sort_by needs one label for each of {len(order)} rows; got {labels.shape}"
        )
    if labels.dtype.kind == "f":
        real("sort_by", labels, array=True)
    return order[np.argsort(labels[order], kind="stable")]


def _shares(walk: Walk, order: np.ndarray) -> csr_array:
    """Cut the line of rows into lengths that are proportional to the walk's law on the nodes."""
    n, law = len(order), np.bincount(np.asarray(walk.law()[0]), walk.stationary())
    cuts = np.append(0, np.cumsum(law)) * (n / law.sum())
    cuts = np.where(np.abs(cuts - cuts.round()) < 1e-12 * n, cuts.round(), cuts)
    first = np.minimum(np.floor(cuts[:-1]), n - 1).astype(int)
    counts = np.clip(np.ceil(cuts[1:]).astype(int) - first, 1, n - first)
    node = np.repeat(np.arange(len(law)), counts)
    place = first[node] + np.arange(len(node)) - (np.cumsum(counts) - counts)[node]
    length = np.minimum(cuts[node + 1], place + 1) - np.maximum(cuts[node], place)
    length = np.where(counts[node] == 1, 1.0, length)  # however rare a node is, it has a row
    return csr_array(
        (length / np.bincount(node, length)[node], (node, order[place])), (len(law), n)
    )
