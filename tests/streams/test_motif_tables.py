"""The tables behind the motif chains: edge lookup, alias tables and walk counts."""

from types import SimpleNamespace

import equinox as eqx
import jax
import numpy as np
import pytest
from small_graphs import (
    assert_frequencies,
    quick_compilation,  # noqa: F401
    random_graph,
)

import depjax as dj
from depjax.streams.motifs.edges import BitTable, CuckooTable, EdgeTable, edge_table
from depjax.streams.motifs.enumeration import watch
from depjax.streams.motifs.walks import WalkSampler, alias_tables

contains = eqx.filter_jit(EdgeTable.contains)
draw = eqx.filter_jit(WalkSampler.draw)


@pytest.mark.parametrize("table", [BitTable, CuckooTable])
@pytest.mark.parametrize("chords", [0, 3000, 100_000])
def test_a_table_answers_every_pair(table, chords):
    graph = random_graph(256, chords)
    a, b = np.indices((256, 256), np.int32)
    np.testing.assert_array_equal(contains(table(graph), a, b), graph.adjacency().toarray())


def test_a_large_graph_gets_a_table_that_follows_its_edges():
    graph = random_graph(100_000, 200_000)
    table, adjacency = edge_table(graph), graph.adjacency()
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(table)) <= 18 * graph.num_edges
    a, b = adjacency.nonzero()
    assert contains(table, a, b).all()
    b = np.roll(b, 1)
    np.testing.assert_array_equal(contains(table, a, b), adjacency[a, b])


@pytest.mark.parametrize(("table", "k"), [(BitTable, 2), (BitTable, 5), (CuckooTable, 30)])
def test_patches_are_the_induced_adjacency_matrices(table, k):
    graph = random_graph(40, 200)
    walks = np.asarray(draw(WalkSampler(graph, k, False), jax.random.key(0), 50)).T
    expected = graph.adjacency().toarray()[walks[:, :, None], walks[:, None, :]]
    patches = eqx.filter_jit(EdgeTable.patches)(table(graph), walks.T)
    np.testing.assert_array_equal(patches, expected.reshape(50, -1))


def test_alias_tables_hold_each_segments_law():
    random = np.random.default_rng(0)
    sizes = np.concatenate([random.integers(1, 9, 30_000), [100_000, 1, 1]])
    ptr = np.append(0, np.cumsum(sizes))
    weights = random.choice([1e-200, 1e-3, 1.0, 1.0, 2.0, 3.0, 500.0], ptr[-1])
    threshold, alias = alias_tables(weights, ptr).T
    assert (alias < np.repeat(sizes, sizes)).all()
    stay = threshold / 2.0**32
    mass = stay + np.bincount(np.repeat(ptr[:-1], sizes) + alias, 1 - stay, len(weights))
    expected = weights / np.repeat(np.add.reduceat(weights, ptr[:-1]), sizes)
    np.testing.assert_allclose(mass / np.repeat(sizes, sizes), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(("rows", "width"), [(2**23, 1), (0, 4)])
def test_every_move_of_a_long_walk_has_the_uniform_walks_law(rows, width):
    graph, k = random_graph(16, 40), 9
    sampler = WalkSampler(graph, k, True, table_rows=rows)
    assert sampler.width == width < graph.degrees.max() / 2
    walks = np.asarray(draw(sampler, jax.random.key(0), 50_000))
    adjacency = graph.adjacency().toarray().astype(float)
    counts = [np.linalg.matrix_power(adjacency, steps).sum(1) for steps in range(k)]
    for i in range(k - 1):
        seen = np.bincount(16 * walks[i] + walks[i + 1], minlength=256)
        assert_frequencies(seen, np.outer(counts[i], counts[k - 2 - i]) * adjacency)


def test_walk_counts_beyond_the_range_of_float32():
    """Far along a whisker, a node has 1e-45 times as many walks as a node of the clique."""
    whisker = [(i, i + 1) for i in range(99, 140)]
    graph = dj.Graph.from_edges([*zip(*np.triu_indices(100, 1), strict=True), *whisker])
    walks = np.asarray(draw(WalkSampler(graph, 30, True, 0), jax.random.key(0), 4000, 138))
    counts = np.linalg.matrix_power(graph.adjacency().toarray().astype(float), 28).sum(1)
    assert_frequencies(np.bincount(walks[1], minlength=140)[[137, 139]], counts[[137, 139]])


def test_tables_take_memory_in_proportion_to_edges_plus_k_nodes():
    graph = random_graph(2000, 100_000)
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(WalkSampler(graph, 64, True, 0)))
    assert size <= 40 * graph.num_edges + 12 * 64 * graph.num_nodes


def test_giving_up_on_long_excursions_keeps_a_reversible_law():
    weights = np.random.default_rng(0).random((6, 6))
    weights += weights.T
    transition, keep = weights / weights.sum(1, keepdims=True), np.arange(6) < 3
    away = transition * ~keep
    expected = sum(np.linalg.matrix_power(away, j) @ transition for j in range(4))[:3, :3]
    expected += np.diag(1 - expected.sum(1))
    np.testing.assert_allclose(watch(transition, keep, 4), expected)
    np.testing.assert_allclose(weights.sum(1)[:3] @ expected, weights.sum(1)[:3])


def test_a_hash_table_that_never_fits_gives_up():
    """An edge has two places, so three copies of one edge fit no table."""
    thrice = SimpleNamespace(num_nodes=2, num_edges=3, degrees=[3, 3], indices=np.repeat([1, 0], 3))
    with pytest.raises(RuntimeError, match="fit no hash table"):
        CuckooTable(thrice)
