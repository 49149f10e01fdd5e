"""Logistic regression, against scikit-learn."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import sklearn.linear_model
import sklearn.metrics

import depjax as dj
from depjax.config import load_config
from depjax.io import bundled_table
from depjax.problems import LogisticRegression

FEATURES, SIGNS = LogisticRegression().states
LAW = np.random.default_rng(0).dirichlet(np.ones(len(SIGNS)))


@pytest.mark.parametrize(
    ("table", "l2", "weights"),
    [
        (lambda: bundled_table("breast_cancer"), 1e-3, None),
        (lambda: bundled_table("breast_cancer", standardize=True), 1e-8, None),
        (lambda: bundled_table("digits", standardize=True, positive=[1, 3, 5]), 1e-2, None),
        (lambda: (FEATURES, SIGNS), 0.0, LAW),
        (lambda: (FEATURES[:5], [0, 1, 1, 0, 1]), 0.1, None),
    ],
)
def test_the_solution_and_the_minimum_are_scikit_learns(table, l2, weights, x64):
    features, labels = table()
    problem = LogisticRegression(features, labels, l2, weights=weights)
    weights = np.full(len(labels), 1 / len(labels)) if weights is None else weights
    fit = sklearn.linear_model.LogisticRegression(
        C=1 / l2 if l2 else np.inf, fit_intercept=False, solver="newton-cholesky", tol=1e-13
    ).fit(features, labels, sample_weight=weights)
    best = fit.coef_[0]
    np.testing.assert_allclose(problem.solution, best, rtol=1e-5, atol=1e-8)
    loss = sklearn.metrics.log_loss(labels, fit.predict_proba(features), sample_weight=weights)
    assert problem.minimum == pytest.approx(loss + l2 / 2 * best @ best)
    mean = jax.jit(lambda p: p.mean_loss(lambda _: (p.states, weights), best))(problem)
    assert mean == pytest.approx(problem.minimum)


@pytest.mark.parametrize("pair", [(0, 1), (1, 2), (-7, -3), (False, True), ("no", "yes")])
def test_the_larger_of_any_two_labels_is_positive(pair):
    labels = pd.Series(np.where(SIGNS > 0, pair[1], pair[0]))
    problem, signed = LogisticRegression(FEATURES, labels), LogisticRegression()
    np.testing.assert_allclose(problem.solution, signed.solution)
    mean = jax.jit(lambda p: p.mean_loss(dj.IID(p.states).law, p.solution))(problem)
    assert mean == pytest.approx(signed.minimum, rel=1e-5)


def test_the_nonconvex_penalty():
    problem = LogisticRegression([[1.0, 0.0], [0.0, 1.0]], [0, 1], nonconvex=0.5)
    loss = problem.loss(np.array([1.0, 2.0]), (np.array([1.0, 0.0]), 0))
    assert loss == pytest.approx(np.log1p(np.e) + 0.5 * (1 / 2 + 4 / 5))
    assert problem.solution is None


def test_separable_labels_have_no_solution_even_if_only_some_rows_separate():
    one_row = np.eye(len(SIGNS), 1)
    cancer, diagnosis = bundled_table("breast_cancer", standardize=True)
    for problem in (
        LogisticRegression(FEATURES, FEATURES[:, 0] > 0),
        LogisticRegression(np.hstack([FEATURES, one_row]), SIGNS),
        LogisticRegression(np.column_stack([cancer, np.ones(569)]), diagnosis),
    ):
        assert problem.solution is None and problem.minimum == 0


def test_repeated_features_share_the_weight():
    twice = LogisticRegression(np.hstack([FEATURES, FEATURES]), SIGNS)
    np.testing.assert_allclose(twice.solution, np.tile(LogisticRegression().solution, 2) / 2)


@pytest.mark.slow
def test_a_token_on_a_real_graph_solves_a_real_table_from_a_config(tmp_path):
    (tmp_path / "run.toml").write_text("""
        seeds = 4
        samples = 50_000
        checkpoints = [50_000]
        methods.sgd = { optimizer = "sgd", learning_rate = { use = "InverseSqrt", c = 0.3 } }
        measures.f = { use = "Objective" }
        [problem]
        use = "LogisticRegression"
        features = { use = "bundled_table", name = "wine", part = "features", standardize = true }
        labels = { use = "bundled_table", name = "wine", part = "labels", positive = 1 }
        l2 = 0.1
        [stream]
        use = "Spread"
        graph = { use = "bundled_graph", name = "karate_club" }
        sort_by = 1
        walk.sweep = ["simple", "self_repellent"]
    """)
    config = load_config(tmp_path / "run.toml")
    excess = config.run(progress=False)["sgd"]["f"].mean("seed") - config.problem.minimum
    assert excess.sizes["walk"] == 2 and np.all((excess > 0) & (excess < 2e-3))


@pytest.mark.parametrize(
    ("labels", "keywords", "message"),
    [
        ([0, 1, 2], {}, "two values; got 3"),
        (["a", "a", "a"], {}, "two values; got 1"),
        ([0, 1], {}, r"labels must have shape \(3\)"),
        ([0, 1, np.nan], {}, "labels must be a number"),
        (pd.Series(["a", None, "a"]), {}, "missing values"),
        (np.ma.array([0, 1, 1], mask=[0, 0, 1]), {}, "masked"),
        ([1e9, 1e9 + 1, 1e9], {}, "too close"),
        (None, {}, "labels is missing"),
        ([0, 1, 1], {"l2": -1}, "l2 must be at least 0"),
        ([0, 1, 1], {"nonconvex": -1}, "nonconvex must be at least 0"),
    ],
)
def test_bad_input_is_refused(labels, keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LogisticRegression(FEATURES[:3], labels, **keywords)


@pytest.mark.parametrize("l2", [0.0, 0.01])
@pytest.mark.parametrize("repeated", [False, True])
def test_a_column_of_timestamps_changes_no_minimum(l2, repeated):
    rng = np.random.default_rng(0)
    time, other = rng.random(5000), rng.normal(size=5000)
    signs = np.sign(4 * (time - 0.5) + other + rng.logistic(size=5000))
    plain = np.column_stack([np.ones(5000), other, time] + repeated * [other])
    change = np.eye(plain.shape[1])
    change[[0, 2], 2] = 1.7e12, 3e10
    problem, back = LogisticRegression(plain @ change, signs, l2), np.linalg.inv(change)

    def f(w):
        return np.logaddexp(0, -signs * (plain @ w)).mean() + l2 / 2 * np.sum((back @ w) ** 2)

    fit = scipy.optimize.minimize(f, np.zeros(len(change)), tol=1e-12)
    assert problem.minimum == pytest.approx(fit.fun, abs=1e-9)
    assert f(change @ problem.solution) == pytest.approx(fit.fun, abs=1e-9)
    assert not repeated or problem.solution[1] == pytest.approx(problem.solution[3])
    assert LogisticRegression(plain @ change, time > 0.5).solution is None


def test_dummies_nullable_columns_and_sparse_tables_are_taken():
    table = pd.DataFrame({"x": FEATURES[:, 0], "kind": np.where(FEATURES[:, 1] > 0, "a", "b")})
    dummies = pd.get_dummies(table)
    plain = dummies.to_numpy(float)
    expected = LogisticRegression(plain, SIGNS).solution
    for features in (dummies, dummies.convert_dtypes(), scipy.sparse.csr_array(plain)):
        labels = pd.Series(SIGNS > 0, dtype="boolean")
        problem = LogisticRegression(features, labels)
        np.testing.assert_allclose(problem.solution, expected)
        assert problem.under(dj.IID((features, labels))) is problem
        np.testing.assert_array_equal(dj.problems.StreamingPCA(features).states, plain)
