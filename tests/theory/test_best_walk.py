"""The best walk, against cvxpy and closed forms."""

import cvxpy as cp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from small_graphs import KITE, LINE, quick_compilation  # noqa: F401

import depjax as dj
from depjax.config import load_config
from depjax.testing import check_stream
from depjax.theory import best_walk

MEAN = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0)


def graph_of(network):
    return dj.Graph.from_edges(list(nx.convert_node_labels_to_integers(network).edges))


def least_squares(nodes, size, regularizer=None):
    rng = np.random.default_rng(nodes)
    rows, targets = (
        rng.normal(size=(nodes, size)) * np.geomspace(1, 5, size),
        rng.normal(size=nodes),
    )
    problem = dj.Problem(lambda w, x: (x[0] @ w - x[1]) ** 2 / 2, np.zeros(size), regularizer)
    return problem, (rows, targets)


def effects_of(rows, targets):
    solution = np.linalg.lstsq(rows, targets)[0]
    return rows * (rows @ solution - targets)[:, None] @ np.linalg.inv(rows.T @ rows / len(rows))


def limit_of(matrix, effects):
    n = len(matrix)
    return (
        2 * np.vdot(effects, np.linalg.solve(np.eye(n) - matrix + 1 / n, effects))
        - np.vdot(effects, effects)
    ) / n


def least_limit(graph, effects):
    n, (first, second) = graph.num_nodes, np.nonzero(np.triu(graph.adjacency().toarray()))
    incidence, weights = np.eye(n)[first] - np.eye(n)[second], cp.Variable(len(first), nonneg=True)
    energy = cp.matrix_frac(effects, incidence.T @ cp.diag(weights) @ incidence + 1 / n)
    least = cp.Problem(cp.Minimize(energy), [abs(incidence).T @ weights <= 1]).solve(cp.CLARABEL)
    return (2 * least - np.sum(effects**2)) / n


def assert_is_a_walk(walk, graph):
    matrix = walk.matrix().toarray()
    np.testing.assert_allclose(matrix, matrix.T, rtol=1e-12)
    np.testing.assert_allclose(walk.stationary(), 1 / graph.num_nodes)
    np.testing.assert_array_equal(
        matrix - np.diag(matrix.diagonal()) > 0, graph.adjacency().toarray()
    )


@pytest.mark.parametrize(
    ("network", "size"),
    [
        (nx.florentine_families_graph(), 3),
        (nx.complete_graph(8), 1),
        (nx.grid_2d_graph(3, 4), 2),
        (nx.barbell_graph(4, 2), 6),
    ],
    ids=["florentine", "complete", "grid", "barbell"],
)
def test_the_walk_and_its_bound_enclose_the_optimum_of_cvxpy(network, size):
    graph = graph_of(network)
    problem, values = least_squares(graph.num_nodes, size)
    walk, effects = best_walk(problem, graph, values), effects_of(*values)
    least = least_limit(graph, effects)
    assert_is_a_walk(walk, graph)
    assert walk.limit == pytest.approx(limit_of(walk.matrix().toarray(), effects))
    assert walk.lower_bound * (1 - 1e-5) <= least <= walk.limit <= 1.005 * walk.lower_bound


def test_only_the_free_directions_count():
    problem, values = least_squares(5, 3, dj.Ball(0.05))
    walk = best_walk(problem, KITE, values)
    prediction = dj.theory.predict(problem, walk)
    assert prediction.free_directions == 2
    assert walk.limit == pytest.approx(np.trace(prediction.covariance))


def test_axes_labels_and_cases_without_noise():
    named = dj.read_graph(nx.path_graph("abc"))
    tables = {"labelled": pd.Series({"c": -1.0, "a": 3.0, "b": -2.0}), "equal": [0.1] * 3}
    labelled, equal = best_walk(MEAN, named, dj.Axis("table", tables)).values
    # On a line, each conductance is proportional to the current through its edge.
    np.testing.assert_allclose(labelled.matrix().toarray()[1], [0.75, 0, 0.25], atol=1e-3)
    assert labelled.lower_bound <= 6 <= labelled.limit <= 6 * 1.005
    assert equal.limit == 0
    assert_is_a_walk(equal, LINE)


def test_the_walk_stays_connected_where_the_optimum_falls_apart():
    graph = graph_of(nx.complete_graph(4))
    walk = best_walk(MEAN, graph, [1.0, -1.0, 3.0, -3.0])
    assert_is_a_walk(walk, graph)
    assert 0 <= walk.lower_bound <= walk.limit <= 5e-5


@pytest.mark.slow
def test_a_config_runs_resumes_and_reaches_the_limit(tmp_path):
    (tmp_path / "mine.py").write_text("def loss(w, x):\n    return (w - x) ** 2 / 2\n")
    (tmp_path / "mine.toml").write_text(f"""
        seeds = 2000
        samples = 2000
        problem = {{ loss = "mine.py:loss", init = 0.0 }}
        measures.mean = {{ use = "Parameters" }}
        [methods.a]  # the running mean
        optimizer = "sgd"
        learning_rate = {{ use = "InversePower", c = 1.0, power = 1.0 }}
        [stream]
        use = "best_walk"
        graph = {{ use = "bundled_graph", name = "florentine_families" }}
        values = {(np.arange(15.0) - 7).tolist()}
    """)
    load_config(tmp_path / "mine.toml", ["samples=300"]).run(out=tmp_path / "mine.nc")
    config = load_config(tmp_path / "mine.toml")
    means = config.run(out=tmp_path / "mine.nc")["a"]["mean"]
    xr.testing.assert_equal(means, config.run()["a"]["mean"])
    measured = 2000 * float((means.isel(samples=-1) ** 2).mean())
    assert measured == pytest.approx(config.stream.limit, rel=4 * np.sqrt(2 / 2000))
    check_stream(config.stream, burn_in=0, runs=512)


@pytest.mark.slow
def test_the_walk_on_a_facebook_network_is_certified(data_dir):
    graph = dj.read_graph(data_dir / "facebook100/Caltech36.mat").largest_component()
    problem, values = least_squares(graph.num_nodes, 10)
    walk, effects = best_walk(problem, graph, values), effects_of(*values)
    assert graph.num_edges > 16_000 and walk.limit <= 1.005 * walk.lower_bound
    assert walk.limit == pytest.approx(limit_of(walk.matrix().toarray(), effects))
    assert walk.limit < limit_of(dj.streams.MetropolisWalk(graph).matrix().toarray(), effects) / 2


def test_bad_input_is_refused_with_the_cause():
    with pytest.raises(ValueError, match="2 components"):
        best_walk(MEAN, dj.Graph.from_edges([(0, 1), (2, 3)]), np.arange(4.0))
    with pytest.raises(ValueError, match="values has 4 rows"):
        best_walk(MEAN, LINE, np.arange(4.0))
    with pytest.raises(ValueError, match="at most 5,000 nodes"):
        best_walk(MEAN, graph_of(nx.path_graph(5001)), np.arange(5001.0))
    wide = dj.Problem(lambda w, x: w.sum() * x, np.zeros(10**6))
    with pytest.raises(ValueError, match="edges times parameters"):
        best_walk(wide, graph_of(nx.complete_graph(20)), np.arange(20.0))
    with pytest.raises(TypeError, match="graph must be a Graph"):
        best_walk(MEAN, [(0, 1)], [0.0, 1.0])
    with pytest.raises(TypeError, match="problem must be a dj.Problem"):
        best_walk(MEAN.loss, LINE, np.arange(3.0))
