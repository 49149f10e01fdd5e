"""Edge lookup in a fixed number of probes, and the patches that it builds."""

import abc
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from depjax.base import trees
from depjax.streams.graphs.graph import Graph

Nodes = TypeVar("Nodes", Array, np.ndarray)

_DOUBLINGS = 8  # each makes a failure rarer, and the first size nearly always serves


class EdgeTable(eqx.Module):
    """The edges of a graph as a set that compiled code can query."""

    @abc.abstractmethod
    def locate(self, low: Array, high: Array) -> PyTree:
        """Where to look for each pair of unsigned nodes with low ≤ high. It reads no table."""

    @abc.abstractmethod
    def probe(self, location: PyTree) -> Array:
        """Whether the pairs are there."""

    def contains(self, a: Array, b: Array) -> Array:
        """Whether each pair of nodes is an edge."""
        return self.probe(self.locate(*_ordered(a, b)))

    def patches(self, walks: Array) -> Array:
        """The flattened adjacency matrix on each column of `walks`, shaped (k, n) → (n, k²)."""
        k, n = walks.shape
        # Close the walk into a ring with one spare node. Turning the ring by 2, 3, ... up to half
        # way meets every pair but those of the diagonal and of the walk's own edges.
        ring = jnp.concatenate([walks, walks[:1]])
        twice = jnp.concatenate([ring, ring])
        turns = np.arange(2, (k + 1) // 2 + 1, dtype=np.int32)

        def locate(turn: Array) -> PyTree:
            turned = jax.lax.dynamic_slice_in_dim(twice, turn, k + 1, allow_negative_indices=False)
            return self.locate(*_ordered(ring, turned))

        # Two loops keep XLA from fusing it all into the last gather, which would probe k² times
        # and put the arithmetic between the cache misses.
        found = jax.lax.map(self.probe, jax.lax.map(locate, turns))
        known = jnp.broadcast_to(np.array([[False], [True]]), (2, n))
        entries = jnp.concatenate([known, found.reshape(-1, n)])
        rows = np.eye(k + 1, k=1, dtype=np.int32) + np.eye(k + 1, k=-1, dtype=np.int32)
        i = np.tile(np.arange(k + 1), len(turns))
        j = (i + np.repeat(turns, k + 1)) % (k + 1)
        rows[i, j] = rows[j, i] = 2 + np.arange(len(i))
        return trees.take(entries, rows[:k, :k].ravel()).T.astype(float)


class BitTable(EdgeTable):
    """One bit for each unordered pair of nodes."""

    words: np.ndarray

    def __init__(self, graph: Graph) -> None:
        bits = self.locate(*_edges(graph))
        self.words = np.zeros(graph.num_nodes * (graph.num_nodes + 1) // 64 + 1, np.uint32)
        np.bitwise_or.at(self.words, bits >> 5, np.uint32(1) << (bits & 31))

    def locate(self, low: Nodes, high: Nodes) -> Nodes:
        return (high * (high + 1) >> 1) + low

    def probe(self, location: Array) -> Array:
        return (trees.take(self.words, location >> 5) >> (location & 31)) & 1 == 1


class CuckooTable(EdgeTable):
    """A hash table with two places for each edge, in 9 to 18 bytes an edge.

    A place holds only the edge's larger node. For a given larger node, the place is a
    one-to-one function of the smaller node, so a match proves the edge.
    """

    places: np.ndarray
    salts: np.ndarray

    def __init__(self, graph: Graph) -> None:
        low, high = _edges(graph)
        fewest = max(graph.num_nodes, graph.num_edges * 9 // 8).bit_length()
        random = np.random.default_rng(0)
        for bits in range(fewest, fewest + _DOUBLINGS):
            self.salts = random.integers(2**32, size=2, dtype=np.uint32)
            owners = _insert([_place(low, high, salt, bits) for salt in self.salts], 2**bits)
            if owners is not None:
                break
        else:
            raise RuntimeError("the graph's edges fit no hash table; number its nodes another way")
        self.places = np.append(high, np.uint32(2**32 - 1))[owners]

    def locate(self, low: Array, high: Array) -> tuple[Array, Array, Array]:
        size = self.places.shape[1]
        first, second = (_place(low, high, salt, size.bit_length() - 1) for salt in self.salts)
        return first, size + second, high

    def probe(self, location: tuple[Array, Array, Array]) -> Array:
        (first, second, high), places = location, self.places.reshape(-1)
        return (trees.take(places, first) == high) | (trees.take(places, second) == high)


def edge_table(graph: Graph) -> EdgeTable:
    """The faster bit table if it takes at most 1 MiB or 48 bytes an edge, else the hash table."""
    affordable = graph.num_nodes**2 / 16 <= max(2**20, 48 * graph.num_edges)
    return BitTable(graph) if affordable and graph.num_nodes < 2**16 else CuckooTable(graph)


def _edges(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Each edge's smaller and larger node."""
    rows = np.repeat(np.arange(graph.num_nodes, dtype=np.int32), graph.degrees)
    upper = rows < graph.indices
    return rows[upper].astype(np.uint32), graph.indices[upper].astype(np.uint32)


def _ordered(a: Array, b: Array) -> tuple[Array, Array]:
    return jnp.minimum(a, b).astype(jnp.uint32), jnp.maximum(a, b).astype(jnp.uint32)


def _place(low: Nodes, high: Nodes, salt: np.uint32, bits: int) -> Nodes:
    """A permutation of `low` on `bits` bits, keyed by `high`. It runs in NumPy and in JAX."""
    mask = np.uint32(2**bits - 1)
    key = (high ^ salt) * np.uint32(0x9E3779B1)
    key = (key ^ (key >> 15)) * np.uint32(0x85EBCA6B)
    mixed = ((low ^ (key >> (32 - bits))) * np.uint32(0xC2B2AE35)) & mask
    mixed = (mixed ^ (mixed >> (bits + 1) // 2)) * np.uint32(0x27D4EB2F)
    return ((mixed + key) & mask).astype(np.int32)


def _insert(choices: list[np.ndarray], size: int) -> np.ndarray | None:
    """Give each item one of its two choices: the item in each place or −1, or None on failure."""
    owners = np.full((2, size), -1, np.int32)
    homeless = np.arange(len(choices[0]), dtype=np.int32)
    for turn in range(1000):
        side, wanted = owners[turn % 2], choices[turn % 2][homeless]
        evicted = side[wanted]
        side[wanted] = homeless
        won = side[wanted] == homeless
        homeless = np.concatenate([homeless[~won], evicted[won & (evicted >= 0)]])
        if not len(homeless):
            return owners
    return None
