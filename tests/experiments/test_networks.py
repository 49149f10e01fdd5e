"""The parts behind the figures on networks, against NetworkX, scikit-learn and plain loops."""

import jax
import networkx as nx
import numpy as np
import pytest
import xarray as xr
from scipy.optimize import nnls
from scipy.sparse import csr_array
from sklearn.metrics import roc_auc_score
from small_graphs import quick_compilation, random_graph  # noqa: F401

from depjax import Graph, PivotChain, plots
from depjax.base.axis import cells
from depjax.config import load_config
from depjax.experiments import denoising, figure1, networks
from depjax.experiments.subgraphs import replayed, tuned_runs
from depjax.loop.keys import Use, seed_keys

GRAPH = random_graph(30, 90)
EDGES = np.argwhere(np.triu(GRAPH.adjacency().toarray()))
START = np.array([[0, 4, 1, 4, 0, 4, 1, 4, 2], [2, 3, 5, 3, 0, 3, 5, 3, 0]]).T / 10
CONFIG = f"""
seeds = 4
samples = 6
checkpoints = [0, 2, 6]
timed = true
search.trials = 3
methods.sgd = {{ optimizer = "sgd", learning_rate = {{ name = "c", sweep = [1e-4, 0.1, 1e-3] }} }}
measures.error = {{ use = "NormalizedError" }}
measures.atoms = {{ use = "Parameters" }}

[problem]
use = "DictionaryLearning"
features = 9
rank = 2
tolerance = 1e-4
init = {START.tolist()}

[stream]
use = "Batched"
n = 2

[stream.stream]
use = "depjax.experiments.subgraphs:drawn_ahead"
length = 6
held_out = 1200

[stream.stream.chain]
use = "PivotChain"
k = 3
graph.name = "network"
graph.sweep.paw = {{ use = "depjax:Graph.from_edges", edges = [[0, 1], [1, 2], [2, 0], [2, 3]] }}
"""


@pytest.mark.slow
def test_a_timed_figure_reports_the_tuned_run_on_the_later_seeds(tmp_path):
    (tmp_path / "race.toml").write_text(CONFIG)
    config = load_config(tmp_path / "race.toml")
    runs = tuned_runs(config)["paw"]["sgd"]
    stream = next(cells(config.stream))
    assert (runs["c"].item(), runs["seed"].values.tolist()) == (0.1, [2, 3])
    assert runs["samples"].values.tolist() == [0, 2, 6]
    assert (runs["seconds"].diff("samples") > 0).all()
    path, triangle = np.array([[0, 1, 0, 1, 0, 1, 0, 1, 0], [0, 1, 1, 1, 0, 1, 1, 1, 0]])
    for one in (runs.isel(seed=0), runs.isel(seed=1)):
        atoms = START
        patches, _ = stream.init(seed_keys(0, one["seed"].values)[Use.STREAM_START])
        for batch in np.reshape(np.asarray(patches), (3, 2, 9)):
            codes = np.array([nnls(atoms, patch)[0] for patch in batch])
            atoms = np.maximum(atoms - 0.1 * (codes @ atoms.T - batch).T @ codes, 0)
            atoms /= np.maximum(np.linalg.norm(atoms, axis=0), 1)
        np.testing.assert_allclose(one["atoms"][-1], atoms, atol=1e-3)
        # Of this graph's eighteen 3-walks, six go round the triangle.
        squares = 12 * nnls(atoms, path)[1] ** 2 + 6 * nnls(atoms, triangle)[1] ** 2
        assert one["error"][-1] == pytest.approx(np.sqrt(squares / (12 * 4 + 6 * 6)), rel=0.1)


def test_interruptions_do_not_move_the_clock_of_figure1():
    stretches = np.array([[0, 91, 2, 3], [0, 1, 92, 3], [0, 1, 2, 93]], float)
    runs = xr.Dataset({"seconds": (("seed", "samples"), stretches.cumsum(1))})
    assert figure1.median_clock(runs)["seconds"].values.tolist() == [[0, 1, 3, 6]] * 3


@pytest.mark.slow
def test_a_replayed_run_is_a_stretch_of_the_record_and_the_law_is_the_chains():
    stream = replayed(PivotChain(Graph.from_edges([[0, 1], [1, 2], [2, 0], [2, 3]]), 3), 40, 6000)
    record = np.tile(stream.chain.values[:, 2], 2).astype(np.int8).tobytes()  # the one chord
    runs = [np.asarray(stream.init(jax.random.key(seed))[0][:, 2], np.int8) for seed in (0, 1)]
    assert all(run.tobytes() in record for run in runs)
    assert not np.array_equal(*runs)
    patches, weights = stream.law()
    assert weights @ patches[:, 2] == pytest.approx(6 / 18, abs=0.03)


def test_without_the_data_a_figure_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("DEPJAX_DATA", raising=False)
    monkeypatch.setattr("pooch.os_cache", lambda project: tmp_path)
    axis = networks.load_networks(["Caltech36"])
    assert "depjax fetch facebook100" in capsys.readouterr().out
    assert axis.values[0].num_nodes == pytest.approx(769, rel=0.05)
    figure, _ = plots.subplots(figsize=(1, 1))
    networks.save_network_figure(figure, tmp_path, "name", "Title", axis.labels)
    assert "generated networks" in figure.get_suptitle()
    assert {path.stem for path in tmp_path.iterdir()} == {"name_generated"}
    assert networks.output_name("name", ["Caltech36"]) == "name"


def test_the_classical_scores_are_those_of_networkx():
    scores, graph = denoising.neighbourhood_scores(GRAPH, EDGES), nx.Graph(EDGES.tolist())
    for name, peer in [("Jaccard", nx.jaccard_coefficient), ("Adamic–Adar", nx.adamic_adar_index)]:
        expected = [score for _, _, score in peer(graph, EDGES.tolist())]
        np.testing.assert_allclose(scores[name][1], expected)


def test_the_area_under_the_curve_counts_ties_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    is_true = rng.random(200) < 0.8
    scores = rng.integers(4, size=200) + is_true
    flagged, found = denoising.roc(scores, is_true)
    assert np.trapezoid(found, flagged) == pytest.approx(roc_auc_score(is_true, scores))


def test_added_edges_are_all_new():
    noisy = denoising.add_random_edges(GRAPH, 200, np.random.default_rng(0))
    assert noisy.num_edges == GRAPH.num_edges + 200
    assert noisy.adjacency()[*EDGES.T].all()


def test_watts_strogatz_noise_is_a_ring_lattice_on_random_nodes_before_rewiring():
    path = Graph.from_edges([(i, i + 1) for i in range(999)])
    noisy = denoising.add_small_world(path, 20, 4, 0.0, np.random.default_rng(0))
    added = nx.Graph(np.argwhere((noisy.adjacency() > path.adjacency()).toarray()).tolist())
    assert noisy.num_edges == 999 + 40
    assert nx.is_isomorphic(added, nx.circulant_graph(20, [1, 2]))
    assert max(added) > 20


def test_overlap_compares_the_sets_of_edges():
    weights, edges = np.random.default_rng(0).random((30, 30)), GRAPH.adjacency().toarray()
    weights = np.triu(weights * (weights > 0.2), 1)
    kept = (weights + weights.T)[None] > denoising.THRESHOLDS[:, None, None]
    expected = (kept & edges).sum((1, 2)) / (kept | edges).sum((1, 2))
    np.testing.assert_allclose(denoising.overlap(csr_array(weights + weights.T), GRAPH), expected)
