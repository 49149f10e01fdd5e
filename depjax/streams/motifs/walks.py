"""Drawing k-walks exactly, in a time that does not depend on the degrees."""

import math
from collections.abc import Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse.csgraph
from jaxtyping import Array, ArrayLike

from depjax.base import Key, trees
from depjax.streams.graphs.graph import Graph

TABLE_ROWS = 2**23
"""The tail's alias tables may have this many rows, or four for each edge if that is more."""


class WalkSampler(eqx.Module):
    """The law of a k-walk's first node, and of its tail given the first node.

    With w_r = Aʳ1 the counts of r-step walks, the uniform law starts at x with weight w_{k−1}(x),
    and moves to a neighbour y with weight w_r(y) when r steps remain after that one. An alias
    table for each r would take k rows an edge, so a large graph's neighbour lists are cut into
    groups of `width`: the table picks a group, and the group's own weights pick the node.

    Without `exact`, the first node and every move are uniform.

    With `exact`, the components of a disconnected graph are weighted by their edges. Their counts
    of walks would leave nothing for any but the densest.

    Attributes:
        indptr: As in `Graph`.
        indices: As in `Graph`.
        score: The logarithm of the first node's weight over its degree, up to a constant.
        first: The alias table of the first node.
        group_ptr: Node x has the groups from `group_ptr[x]` up to `group_ptr[x + 1]`.
        groups: The groups' alias tables, for each move but the last, which is uniform.
        log_counts: The logarithm of w_r for the same moves, when `width` is more than 1.
        components: Each node's component, or None if the graph is connected.
    """

    indptr: np.ndarray
    indices: np.ndarray
    score: np.ndarray
    first: np.ndarray
    group_ptr: np.ndarray
    groups: np.ndarray
    log_counts: np.ndarray
    components: np.ndarray | None
    k: int = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __init__(self, graph: Graph, k: int, exact: bool, table_rows: int = TABLE_ROWS) -> None:
        self.indptr = graph.indptr.astype(np.int32, copy=False)
        self.indices = graph.indices.astype(np.int32, copy=False)
        self.k = k
        levels = k - 2 if exact else 0
        excess = math.ceil(levels * len(self.indices) / max(table_rows, 2 * len(self.indices)))
        self.width = 2 ** max(excess - 1, 0).bit_length()
        sizes = (graph.degrees + self.width - 1) // self.width
        self.group_ptr = np.append(0, np.cumsum(sizes)).astype(np.int32)
        starts = np.repeat(self.indptr[:-1] - self.width * self.group_ptr[:-1].astype(int), sizes)
        starts += self.width * np.arange(len(starts))
        self.groups = np.empty((levels, len(starts), 2), np.uint32)
        self.log_counts = np.empty((levels if self.width > 1 else 0, graph.num_nodes), np.float32)

        counts = graph.degrees / graph.degrees.max() if exact else np.ones(graph.num_nodes)
        for move in reversed(range(levels)):
            if self.width > 1:
                self.log_counts[move] = np.log(counts)
            totals = np.add.reduceat(counts[self.indices], starts)
            self.groups[move] = alias_tables(totals, self.group_ptr)
            counts = np.add.reduceat(totals, self.group_ptr[:-1])
            counts /= counts.max()
        count, parts = scipy.sparse.csgraph.connected_components(graph.adjacency(), directed=False)
        self.components = parts.astype(np.int32) if count > 1 else None
        if exact and count > 1:
            counts *= (np.bincount(parts, graph.degrees) / np.bincount(parts, counts))[parts]
        score = np.log(counts / graph.degrees)
        self.score = (score - score.max()).astype(np.float32)
        self.first = alias_tables(counts, np.array([0, graph.num_nodes]))

    @property
    def tail_words(self) -> int:
        """The number of random 32-bit words that one tail takes."""
        return self.k - 1 + len(self.log_counts)

    def row(self, nodes: Array) -> tuple[Array, Array]:
        """Where each node's neighbours begin in `indices`, and how many they are."""
        return _span(self.indptr, nodes)

    def neighbour(self, nodes: Array, words: Array) -> Array:
        """A uniform neighbour of each node."""
        begin, degree = self.row(nodes)
        return trees.take(self.indices, begin + _below(words, degree))

    def extend(self, pivots: Array, words: Array) -> Array:
        """Walks from n pivots as the columns of a (k, n) array, given (`tail_words`, n) words."""

        def weighted(nodes: Array, move: Array) -> tuple[Array, Array]:
            nodes = self._weighted_neighbour(nodes, move, words)
            return nodes, nodes

        def uniform(nodes: Array, move_words: Array) -> tuple[Array, Array]:
            nodes = self.neighbour(nodes, move_words)
            return nodes, nodes

        rows, nodes, levels = [pivots[None]], pivots, len(self.groups)
        if levels:
            nodes, moves = jax.lax.scan(weighted, nodes, jnp.arange(levels, dtype=jnp.int32))
            rows.append(moves)
        rows.append(jax.lax.scan(uniform, nodes, words[levels : self.k - 1])[1])
        return jnp.concatenate(rows)

    def draw(self, key: Key, n: int, pivot: ArrayLike | None = None) -> Array:
        """Independent walks as the columns of a (k, n) array, all from `pivot` if it is given."""
        words = jax.random.bits(key, (3 + self.tail_words, n), jnp.uint32)
        if pivot is None:
            pivot = self.first_nodes(words[:3])
        return self.extend(jnp.broadcast_to(jnp.asarray(pivot, jnp.int32), (n,)), words[3:])

    def first_nodes(self, words: Array) -> Array:
        """The first nodes of n independent walks, given (3, n) words."""
        size = len(self.first)
        unbiased = jnp.where(words[0] < 2**32 % size, words[1], words[0])
        slots = _below(unbiased, jnp.int32(size))
        return _resolve(trees.take(self.first, slots), slots, words[2])

    def are_apart(self, a: Array, b: Array) -> Array:
        """Whether two nodes of a disconnected graph lie in different components."""
        return trees.take(self.components, a) != trees.take(self.components, b)

    def _weighted_neighbour(self, nodes: Array, move: Array, words: Array) -> Array:
        first_group, num_groups = _span(self.group_ptr, nodes)
        word = trees.take(words, move)
        slot = _below(word, num_groups)  # the remainder is the slot, and the high bits the coin
        row = move * self.groups.shape[1] + first_group + slot
        group = _resolve(trees.take(self.groups.reshape(-1, 2), row), slot, word)
        if self.width == 1:
            return trees.take(self.indices, first_group + group)

        begin, degree = self.row(nodes)
        begin, size = begin + group * self.width, degree - group * self.width
        offsets = np.arange(self.width, dtype=np.int32)[:, None]
        members = trees.take(self.indices, begin[None] + offsets)
        logs = trees.take(self.log_counts.reshape(-1), move * self.log_counts.shape[1] + members)
        logs = jnp.where(offsets < size[None], logs, -jnp.inf)
        weights = jnp.exp(logs - logs.max(0, keepdims=True))
        running = jnp.matmul(np.tri(self.width, dtype=weights.dtype), weights, precision="highest")
        level = unit_interval(trees.take(words, self.k - 1 + move)) * running[-1]
        member = jnp.sum(running[:-1] < level[None], 0, jnp.int32)
        return trees.take(self.indices, begin + jnp.minimum(member, size - 1))


def unit_interval(words: Array) -> Array:
    """Random 32-bit words as floats in (0, 1]."""
    return (words.astype(jnp.float32) + 0.5) * 2.0**-32


def alias_tables(weights: np.ndarray, ptr: np.ndarray) -> np.ndarray:
    """Walker's alias table for each segment `weights[ptr[i]:ptr[i + 1]]`, none of them empty.

    Row j holds a threshold and a position in the segment: a draw that lands on j stays there if
    a random 32-bit word is below the threshold, and goes to that position otherwise. Against
    `AliasTable`, this gives up probabilities below 2⁻³² for a third of the memory.
    """
    table = np.empty((len(weights), 2), np.uint32)
    for part in _batches(ptr):
        rows = slice(part[0], part[-1])
        table[rows, 0], table[rows, 1] = _alias(weights[rows], part - part[0])
    return table


def _batches(ptr: np.ndarray) -> Iterator[np.ndarray]:
    """Runs of whole segments that are small enough for the cache."""
    begin = 0
    while begin < len(ptr) - 1:
        end = max(begin + 1, int(np.searchsorted(ptr, int(ptr[begin]) + 2**16)) - 1)
        yield ptr[begin : end + 1].astype(np.int64)
        begin = end


def _alias(weights: np.ndarray, ptr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lay the light entries' deficits end to end beside the heavy entries' excesses.

    Masses are integers, so each segment balances exactly and no alias crosses into the next.
    """
    full, starts, sizes = 2**32, ptr[:-1], np.diff(ptr)
    mean = np.add.reduceat(weights, starts) / sizes
    mass = (weights / np.repeat(mean, sizes) * (full - 1)).astype(np.int64)
    mass[starts] += sizes * full - np.add.reduceat(mass, starts)
    light, heavy = np.flatnonzero(mass < full), np.flatnonzero(mass >= full)
    deficits = np.append(0, np.cumsum(full - mass[light]))
    excesses = np.cumsum(mass[heavy] - full)
    alias = np.arange(len(mass))
    alias[light] = heavy[np.searchsorted(excesses, deficits[:-1], "right")]
    # A heavy entry fills its last light one completely, and the next heavy entry makes that up.
    overdrawn = deficits[np.searchsorted(deficits, excesses)] - excesses
    mass[heavy] = np.minimum(full - overdrawn, full - 1)
    alias[heavy[:-1]] = np.where(overdrawn[:-1] > 0, heavy[1:], heavy[:-1])
    return mass, alias - np.repeat(starts, sizes)


def _span(ptr: np.ndarray, nodes: Array) -> tuple[Array, Array]:
    begin = trees.take(ptr, nodes)
    return begin, trees.take(ptr, nodes + 1) - begin


def _below(words: Array, bound: Array) -> Array:
    bound = jnp.broadcast_to(bound, words.shape).astype(jnp.uint32)
    return jax.lax.rem(words, bound).astype(jnp.int32)


def _resolve(rows: Array, slots: Array, words: Array) -> Array:
    return jnp.where(words < rows[:, 0], slots, rows[:, 1].astype(jnp.int32))
