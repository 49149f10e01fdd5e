"""Network reconstruction and denoising, against a loop over patches with SciPy's solver."""

import collections
import itertools

import jax
import numpy as np
import pytest
from scipy.optimize import nnls
from small_graphs import quick_compilation  # noqa: F401

import depjax as dj
from depjax.base import DepjaxWarning
from depjax.learn import fit, network, rank_edges, reconstruct_network

K = 5
FALSE_EDGES = [(0, 8), (9, 16), (1, 17)]
CLIQUES = [pair for c in range(3) for pair in itertools.combinations(range(8 * c, 8 * c + 8), 2)]
GRAPH = dj.Graph.from_edges(CLIQUES + FALSE_EDGES)


@pytest.fixture(scope="module")
def dictionary():
    """Fixed atoms that are not symmetric. Nothing is trained."""
    atoms = np.random.default_rng(0).random((K * K, 4)) ** 3
    return fit(np.ones((4, K * K)), init=atoms, samples=0, holdout=0)


def by_hand(dictionary, chain, samples, chords):
    """Each visited pair's list of reconstructed entries."""
    adjacency, entries = GRAPH.adjacency().toarray(), collections.defaultdict(list)
    keys = [jax.random.fold_in(jax.random.key(0), run) for run in range(2)]
    walks = [dj.sample(chain.with_walks(), key, network.RUN_LENGTH)[0] for key in keys]
    mask = np.abs(np.subtract.outer(range(K), range(K))).ravel() > chords
    for walk in np.concatenate(walks)[:samples].tolist():
        patch = adjacency[np.ix_(walk, walk)].ravel()
        code = nnls(dictionary.atoms[mask], patch[mask])[0]
        crossed = [{a, b} for a, b in itertools.pairwise(walk)]
        for (a, b), value in zip(
            itertools.product(walk, walk), dictionary.atoms @ code, strict=True
        ):
            if a != b and not (chords and ({a, b} in crossed or not adjacency[a, b])):
                entries[min(a, b), max(a, b)].append(value)
    return entries


@pytest.mark.slow
def test_reconstruction_is_the_mean_of_the_coded_patches(dictionary, monkeypatch):
    monkeypatch.setattr(network, "MERGE_PAIRS", 1)
    chain = dj.PivotChain(GRAPH, K)
    expected = np.zeros((24, 24))
    for (a, b), values in by_hand(dictionary, chain, 2100, chords=False).items():
        expected[a, b] = expected[b, a] = np.mean(values)
    weights = reconstruct_network(dictionary, chain, 2100)
    np.testing.assert_allclose(weights.toarray(), expected, atol=1e-4)


@pytest.mark.slow
def test_scores_are_the_means_over_chords_and_put_the_bridges_first(dictionary):
    chain = dj.PivotChain(GRAPH, K)
    expected = by_hand(dictionary, chain, 2100, chords=True)
    edges, scores, visits = rank_edges(dictionary, chain, 2100)
    assert sorted(map(tuple, edges)) == sorted(CLIQUES + FALSE_EDGES)
    assert sorted(map(tuple, edges[:3])) == sorted(FALSE_EDGES)
    assert (np.diff(scores) >= 0).all()
    assert visits.tolist() == [len(expected[tuple(edge)]) // 2 for edge in edges]
    np.testing.assert_allclose(scores, [np.mean(expected[tuple(e)] or 0) for e in edges], atol=1e-4)


def test_results_keep_the_node_numbers_of_a_graph_with_isolated_nodes(dictionary):
    chain = dj.PivotChain(dj.Graph.from_edges(np.array(CLIQUES + FALSE_EDGES) + 3), K)
    whole = dj.PivotChain(GRAPH, K)
    weights = reconstruct_network(dictionary, chain, 500).toarray()
    expected = reconstruct_network(dictionary, whole, 500).toarray()
    np.testing.assert_array_equal(weights, np.pad(expected, (3, 0)))
    edges = rank_edges(dictionary, chain, 500).edges
    np.testing.assert_array_equal(edges, rank_edges(dictionary, whole, 500).edges + 3)


def test_every_component_is_ranked(dictionary):
    edges, _, visits = rank_edges(dictionary, dj.PivotChain(dj.Graph.from_edges(CLIQUES), K), 2048)
    assert sorted(map(tuple, edges)) == CLIQUES
    assert visits.all()


def test_too_few_samples_are_refused_and_a_lack_of_cycles_is_pointed_out(dictionary):
    with pytest.raises(ValueError, match="never a chord in 1 samples"):
        rank_edges(dictionary, dj.PivotChain(GRAPH, K), 1)
    tree = dj.Graph.from_edges([(i // 2, i) for i in range(1, 12)])
    with pytest.warns(DepjaxWarning, match="few short cycles"):
        assert not rank_edges(dictionary, dj.PivotChain(tree, K), 100).scores.any()


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        (GRAPH, {}, ValueError, "learned from a matrix"),
        (np.ones((3, 3)), {}, TypeError, "Graph or a motif chain"),
        (dj.PivotChain(GRAPH, 4), {}, ValueError, "25 features, but the chain has k=4"),
        (dj.PivotChain(GRAPH, K), {"samples": 0}, ValueError, "samples"),
        (dj.PivotChain(GRAPH, K), {"l1": -1}, ValueError, "l1"),
    ],
)
def test_refusals(dictionary, source, options, error, message):
    with pytest.raises(error, match=message):
        rank_edges(dictionary, source, **options)
