"""The rival that the figure of the best walk computes for itself."""

import cvxpy as cp
import numpy as np
import pytest

import depjax as dj
from depjax.experiments.best_walk import fastest_mixing_walk


def test_the_fastest_mixing_walk_has_the_gap_that_cvxpy_finds():
    graph = dj.io.bundled_graph("florentine_families")
    allowed, matrix = (
        graph.adjacency().toarray() + np.eye(15),
        cp.Variable((15, 15), symmetric=True),
    )
    rules = [matrix >= 0, matrix <= allowed, cp.sum(matrix, axis=1) == 1]
    least = cp.Problem(cp.Minimize(cp.sigma_max(matrix - 1 / 15)), rules).solve(cp.CLARABEL)
    found = fastest_mixing_walk(graph).matrix().toarray()
    assert np.all(found <= allowed) and np.allclose(found, found.T)
    assert np.linalg.norm(found - 1 / 15, 2) == pytest.approx(least, abs=1e-5)
