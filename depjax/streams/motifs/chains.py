"""Markov chains on the k-walks of a graph, which emit the subgraph that each walk induces."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, PyTree

from depjax.base import BlockStream, Key, Params, Sample, trees
from depjax.base.axis import Axis, find_axes, lift, over_axes
from depjax.base.checks import flag, integer, warn
from depjax.streams.finite.markov import MarkovChain
from depjax.streams.graphs.graph import Graph
from depjax.streams.motifs import enumeration
from depjax.streams.motifs.tables import MotifTables, is_path, prepare
from depjax.streams.motifs.walks import unit_interval

MAX_K = 64
"""Beyond this, the ratio of two nodes' walk counts can leave the range of float64."""

MAX_TRIES = 2**16
"""With `paths`, a step that meets no path in this many moves repeats the last one."""

_CANDIDATES = 32


class MotifChain(BlockStream):
    """The base class of `PivotChain` and `GlauberChain`, which sample small patches of a network.

    The chain's state is a k-walk: k nodes x_1, ..., x_k, each adjacent to the next. Its sample is
    the patch X_ij = A(x_i, x_j), where A is the adjacency matrix. The patch is flattened by rows
    into k² numbers.

    On a disconnected graph, each step first draws a walk from the stationary law. If that walk is
    in another component, the chain jumps to it, and otherwise the chain makes its usual move. Each
    component gets a share of the samples in proportion to its edges, or to its nodes for a
    `PivotChain` with `exact=False`. Isolated nodes are never visited.

    Examples:
        >>> import jax, depjax as dj
        >>> chain = dj.PivotChain(dj.Graph.from_edges([[0, 1], [1, 2], [2, 0]]), k=3)
        >>> walks, patches = dj.sample(chain.with_walks(), jax.random.key(0), 5)
        >>> walks.shape, patches.shape
        ((5, 3), (5, 9))
    """

    graph: tuple[np.ndarray, np.ndarray]
    start: np.ndarray | None
    _tables: MotifTables
    k: int = eqx.field(static=True)
    paths: bool = eqx.field(static=True)

    def _set_up(
        self,
        graph: Graph | Axis,
        k: int | Axis,
        exact: bool,
        paths: bool | Axis,
        start: npt.ArrayLike | Axis | None,
    ) -> None:
        self.k = integer("k", k, at_least=2, at_most=MAX_K)
        self.paths = flag("paths", paths)
        self._tables = over_axes(prepare, graph, self.k, exact, self.paths, start, self._check)
        self.graph = lift(lambda one: (one.indptr, one.indices), graph)
        self.start = lift(lambda one: None if one is None else np.asarray(one, np.int32), start)

    @staticmethod
    @abc.abstractmethod
    def _check(tables: MotifTables) -> None:
        """Refuse, or warn about, a bipartite graph on which the chain does not mix."""

    @abc.abstractmethod
    def _move_noise(self, key: Key, n: int) -> Array:
        """The noise of `n` moves between walks, along the first axis."""

    @abc.abstractmethod
    def _moves(self, noise: Array, walk: Array) -> Array:
        """The walks after each move, as columns."""

    @abc.abstractmethod
    def _moves_at_once(self) -> int:
        """How many moves to make before looking for a path among them: a power of two."""

    @abc.abstractmethod
    def _transition(self, walks: np.ndarray) -> np.ndarray:
        """The matrix of one move, on all of the graph's walks."""

    def init(self, key: Key) -> Array:
        sampler, start = self._tables.sampler, self._tables.start
        if start is not None:
            return jnp.asarray(start) if start.ndim else sampler.draw(key, 1, start)[:, 0]
        if not self.paths:
            return sampler.draw(key, 1)[:, 0]
        return jax.lax.while_loop(
            lambda drawn: ~is_path(drawn[1]),
            lambda drawn: (drawn[0] + 1, sampler.draw(jax.random.fold_in(key, drawn[0]), 1)[:, 0]),
            (0, jnp.zeros(self.k, jnp.int32)),
        )[1]

    def noise(self, key: Key, n: int) -> PyTree:
        return jax.random.split(key, n) if self.paths else self._move_noise(key, n)

    def advance(self, noise: PyTree, state: Array, params: Params) -> tuple[Array, Array]:
        return _advance_once(self, noise, state)

    def advance_many(self, noise: PyTree, state: Array, params: Params) -> tuple[Array, Array]:
        walks = self._steps(noise, state)
        return self._tables.edges.patches(walks), walks[:, -1]

    def with_walks(self) -> BlockStream:
        """Return a stream of `(walk, patch)`. The walks use your graph's node numbers."""
        return _WithWalks(self)

    def component(self) -> Graph:
        """Return your graph without its isolated nodes. The `labels` are your node numbers."""
        if axes := find_axes(self):
            raise ValueError(f"this needs one chain, but it has the axes {list(axes)}")
        return self._tables.component()

    def all_walks(self) -> np.ndarray:
        """Return every state of the chain as a row. The graph may have at most 2,048 k-walks."""
        walks = enumeration.all_walks(self.component(), self.k)
        return self._tables.nodes[walks[is_path(walks.T)] if self.paths else walks]

    def as_markov_chain(self) -> MarkovChain:
        """Return this chain as a `MarkovChain` on `all_walks()`, with the patches as its values.

        Use it on a small graph for the exact `stationary()`, `delta(lag)`, `mixing_time()` and
        `law`.
        """
        walks = enumeration.all_walks(self.component(), self.k)
        transition = self._transition(walks)
        if self.paths:
            keep = is_path(walks.T)
            transition, walks = enumeration.watch(transition, keep, MAX_TRIES), walks[keep]
        adjacency = self.component().adjacency().toarray()
        patches = adjacency[walks[:, :, None], walks[:, None, :]].reshape(len(walks), -1)
        return MarkovChain(transition, patches.astype(float))

    def _with_jumps(self, moves: np.ndarray, walks: np.ndarray, exact: bool) -> np.ndarray:
        components = self._tables.sampler.components
        if components is None:
            return moves
        return enumeration.with_jumps(moves, self.component(), walks, exact, components)

    def _steps(self, noise: PyTree, walk: Array) -> Array:
        if not self.paths:
            return self._moves(noise, walk)

        def one_step(path: Array, key: Key) -> tuple[Array, Array]:
            path = self._next_path(key, path)
            return path, path

        return jax.lax.scan(one_step, walk, noise)[1].T

    def _next_path(self, key: Key, path: Array) -> Array:
        """Move until the walk is a path again.

        Each excursion is as likely as its reverse, so giving up on the long ones keeps the law.
        """
        n = self._moves_at_once()

        def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            tries, walk, _ = carry
            walks = self._moves(self._move_noise(jax.random.fold_in(key, tries), n), walk)
            found = is_path(walks)
            chosen = jnp.where(found.any(), found.argmax(), n - 1)
            return tries + n, trees.take(walks.T, chosen), found.any()

        _, walk, found = jax.lax.while_loop(
            lambda carry: ~carry[2] & (carry[0] < MAX_TRIES),
            attempt,
            (jnp.int32(0), path, jnp.asarray(False)),
        )
        return jnp.where(found, walk, path)


class PivotChain(MotifChain):
    """Sample patches of a network by moving a walk's first node and redrawing the other nodes.

    This chain supplies the data in section 4 of the paper. Its state is a walk of k nodes, and its
    sample is the k×k adjacency matrix among those nodes, flattened by rows.

    The first node x_1 is called the pivot. Each step proposes a random neighbour y of the pivot,
    and moves the pivot there with probability

        min(1, w(y)·deg x_1 / (w(x_1)·deg y)).

    With `exact=True`, w(x) is the number of k-walks that start at x, and the rest of the walk is
    drawn uniformly among those that start at the pivot. The stationary law is then uniform on all
    k-walks. With `exact=False`, w is 1 and the rest of the walk is a simple random walk. The law is
    then proportional to 1 / (deg x_1 ⋯ deg x_{k−1}).

    Args:
        graph: The network. `MotifChain` says how the chain moves between its components.
        k: The number of nodes in a walk, from 2 to 64.
        exact: Whether the law is uniform.
        paths: Skip the walks that repeat a node, so that the law is conditioned on paths. A
            graph on which fewer than about 1 walk in 1,000 is a path is refused.
        start: The k nodes of the walk before the first step or, without `paths`, just its first
            node. By default the walk is drawn from the stationary law.

    Examples:
        >>> import jax, depjax as dj
        >>> triangle = dj.Graph.from_edges([[0, 1], [1, 2], [2, 0]])
        >>> dj.sample(dj.PivotChain(triangle, k=2), jax.random.key(0), 1).tolist()
        [[0.0, 1.0, 1.0, 0.0]]
    """

    exact: bool = eqx.field(static=True)

    def __init__(
        self,
        graph: Graph | Axis,
        k: int | Axis,
        exact: bool | Axis = True,
        paths: bool | Axis = False,
        start: npt.ArrayLike | Axis | None = None,
    ) -> None:
        self.exact = flag("exact", exact)
        self._set_up(graph, k, self.exact, paths, start)

    @staticmethod
    def _check(tables: MotifTables) -> None:
        sampler = tables.sampler
        if sampler.components is None and sampler.score.min() > -1e-9 and tables.is_bipartite():
            warn(
                "the pivot changes sides of this bipartite graph at every step, so the chain has "
                "period 2: its averages converge, but its Δ does not fall to 0"
            )

    def _move_noise(self, key: Key, n: int) -> Array:
        sampler = self._tables.sampler
        jump_words = 0 if sampler.components is None else 3
        return jax.random.bits(key, (n, 2 + sampler.tail_words + jump_words), jnp.uint32)

    def _moves(self, noise: Array, walk: Array) -> Array:
        sampler, words = self._tables.sampler, noise.T

        def move(pivot: Array, row: tuple[Array, Array, Array | None]) -> tuple[Array, Array]:
            word, log_coin, fresh = row
            proposal = sampler.neighbour(pivot, word)
            gain = trees.take(sampler.score, proposal) - trees.take(sampler.score, pivot)
            moved = jnp.where(log_coin <= gain, proposal, pivot)
            if fresh is not None:
                moved = jnp.where(sampler.are_apart(pivot, fresh), fresh, moved)
            return moved, moved

        fresh = None if sampler.components is None else sampler.first_nodes(words[-3:])
        rows = words[0], jnp.log(unit_interval(words[1])), fresh
        _, pivots = jax.lax.scan(move, walk[0], rows)
        return sampler.extend(pivots, words[2:])

    def _moves_at_once(self) -> int:
        return min(2 * self._tables.walks_per_path, 256)

    def _transition(self, walks: np.ndarray) -> np.ndarray:
        moves = enumeration.pivot_transition(self.component(), walks, self.exact)
        return self._with_jumps(moves, walks, self.exact)


class GlauberChain(MotifChain):
    """Redraw one node of a walk at a time. The stationary law is uniform on k-walks.

    A step picks a position i uniformly, and draws x_i uniformly among the nodes adjacent to both
    x_{i−1} and x_{i+1}, or to the only one of them at an end. Consecutive samples share k − 1
    nodes, so this chain mixes more slowly than `PivotChain`. A bipartite graph is refused,
    because x_1 could never change sides.

    Args:
        graph: The network. `MotifChain` says how the chain moves between its components.
        k: The number of nodes in a walk, from 2 to 64.
        paths: Skip the walks that repeat a node, as in `PivotChain`.
        start: The walk before the first step, as in `PivotChain`.

    Examples:
        >>> import jax, depjax as dj
        >>> triangle = dj.Graph.from_edges([[0, 1], [1, 2], [2, 0]])
        >>> dj.GlauberChain(triangle, k=3, paths=True).all_walks()[:2].tolist()
        [[0, 1, 2], [0, 2, 1]]
    """

    def __init__(
        self,
        graph: Graph | Axis,
        k: int | Axis,
        paths: bool | Axis = False,
        start: npt.ArrayLike | Axis | None = None,
    ) -> None:
        self._set_up(graph, k, True, paths, start)

    @staticmethod
    def _check(tables: MotifTables) -> None:
        if tables.is_bipartite():
            raise ValueError(
                "the graph is bipartite, so GlauberChain would reach only the walks that start on "
                "one side; use PivotChain"
            )

    def _move_noise(self, key: Key, n: int) -> Array:
        sampler = self._tables.sampler
        jump_words = 0 if sampler.components is None else 3 + sampler.tail_words
        return jax.random.bits(key, (n, 3 + _CANDIDATES + jump_words), jnp.uint32)

    def _moves(self, noise: Array, walk: Array) -> Array:
        sampler, end = self._tables.sampler, 3 + _CANDIDATES

        def move(old: Array, row: tuple[Array, Array, Array, Array | None]) -> tuple[Array, Array]:
            position, seed, words, fresh = row
            new = self._redraw(old, position, seed, words)
            if fresh is not None:
                new = jnp.where(sampler.are_apart(old[0], fresh[0]), fresh, new)
            return new, new

        fresh = None
        if sampler.components is not None:
            words = noise[:, end:].T
            fresh = sampler.extend(sampler.first_nodes(words[:3]), words[3:]).T
        rows = (noise[:, 0] % self.k).astype(jnp.int32), noise[:, 1:3], noise[:, 3:end], fresh
        return jax.lax.scan(move, walk, rows)[1].T

    def _redraw(self, walk: Array, position: Array, seed: Array, words: Array) -> Array:
        """Draw neighbours of one adjacent node until one is joined to the other too.

        The node that is being replaced qualifies, so the search ends.
        """
        sampler, edges = self._tables.sampler, self._tables.edges
        left = trees.take(walk, jnp.abs(position - 1))
        right = trees.take(walk, self.k - 1 - jnp.abs(self.k - 2 - position))
        source = jnp.where(sampler.row(left)[1] <= sampler.row(right)[1], left, right)

        def propose(words: Array) -> Array:
            nodes = sampler.neighbour(source, words)
            joined = edges.contains(left + right - source, nodes)
            return jnp.where(joined.any(), trees.take(nodes, joined.argmax()), -1)

        def retry(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            key = jax.random.wrap_key_data(carry[0], impl="threefry2x32")
            return carry[0] + 1, propose(jax.random.bits(key, (8 * _CANDIDATES,), jnp.uint32))

        _, node = jax.lax.while_loop(lambda c: c[1] < 0, retry, (seed, propose(words)))
        return jnp.where(jnp.arange(self.k) == position, node, walk)

    def _moves_at_once(self) -> int:
        return 1

    def _transition(self, walks: np.ndarray) -> np.ndarray:
        return self._with_jumps(enumeration.glauber_transition(walks), walks, exact=True)


class _WithWalks(BlockStream):
    chain: MotifChain

    def init(self, key: Key) -> Array:
        return self.chain.init(key)

    def noise(self, key: Key, n: int) -> PyTree:
        return self.chain.noise(key, n)

    def advance(self, noise: PyTree, state: Array, params: Params) -> tuple[Sample, Array]:
        return _advance_once(self, noise, state)

    def advance_many(self, noise: PyTree, state: Array, params: Params) -> tuple[Sample, Array]:
        walks, tables = self.chain._steps(noise, state), self.chain._tables
        return (trees.take(tables.nodes, walks.T), tables.edges.patches(walks)), walks[:, -1]


def _advance_once(stream: BlockStream, noise: PyTree, state: Array) -> tuple[PyTree, Array]:
    samples, state = stream.advance_many(jax.tree.map(lambda x: x[None], noise), state, None)
    return jax.tree.map(lambda x: x[0], samples), state
