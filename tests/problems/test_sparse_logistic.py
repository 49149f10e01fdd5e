"""Logistic regression on sparse features, against its dense twin and scikit-learn."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import sklearn.linear_model
from all_methods import every_method
from scipy.sparse import csr_array
from sklearn.datasets import dump_svmlight_file

import depjax as dj
from depjax.config import load_config
from depjax.io import bundled_table
from depjax.problems import LogisticRegression

RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(150, 30)) * (RNG.random((150, 30)) < 0.2)
DENSE[3], DENSE[4], DENSE[:, 7] = 0, RNG.normal(size=30), 0
SIGNS = np.sign(DENSE[:, :3].sum(axis=1) + RNG.logistic(size=150))
LAW = RNG.dirichlet(np.ones(150)) * (np.arange(150) > 9)
SGD = {"sgd": dj.Gradient(dj.sgd, learning_rate=dj.Axis("c", [0.03, 0.1]))}
# The first two columns separate two rows together, though each occurs with both signs.
CORNER = np.zeros((150, 2))
CORNER[:4] = SIGNS[:4, None] * [[1, -1], [-1, 1], [1, 2], [2, 1]]
TABLES = {
    "penalised": (DENSE, SIGNS, {"l2": 0.01}),
    "nonconvex": (DENSE, SIGNS, {"nonconvex": 0.1}),
    "no penalty": (DENSE, SIGNS, {}),
    "weights": (DENSE, SIGNS, {"l2": 1e-6, "weights": LAW / LAW.sum()}),
    "collinear": (np.hstack([DENSE, 3 * DENSE[:, :5]]), SIGNS, {}),
    "units": (DENSE * np.geomspace(1e-4, 1e4, 30), SIGNS, {}),
    "timestamps": (np.column_stack([DENSE, DENSE[:, 0], 1.7e12 + 3e10 * LAW]), SIGNS, {}),
    "wide": (DENSE[:20], SIGNS[:20], {"l2": 1e-8}),
    "one column": (DENSE[:, :1], SIGNS, {}),
    "separable": (DENSE, DENSE.sum(axis=1) > 0, {}),
    "a rare word": (np.hstack([DENSE, np.eye(150, 1)]), SIGNS, {}),
    "two rows separate": (np.hstack([CORNER, DENSE]), SIGNS, {}),
    "breast cancer": (*bundled_table("breast_cancer"), {"l2": 1e-3}),
}


@pytest.mark.parametrize("name", TABLES)
def test_the_constants_are_those_of_the_dense_twin(name):
    features, labels, keywords = TABLES[name]
    sparse = LogisticRegression(csr_array(features), labels, **keywords)
    dense = LogisticRegression(features, labels, **keywords)
    for constant in ("smoothness", "gradient_lipschitz", "gradient_bound", "minimum"):
        assert getattr(sparse, constant) == pytest.approx(getattr(dense, constant), rel=1e-10)
    if name in ("nonconvex", "separable", "a rare word", "two rows separate"):
        assert sparse.solution is None and dense.solution is None
    else:
        np.testing.assert_allclose(sparse.solution, dense.solution, rtol=1e-6, atol=1e-9)


def test_the_solution_follows_the_law_of_the_stream():
    sparse, dense = (LogisticRegression(x, SIGNS, 0.01) for x in (csr_array(DENSE), DENSE))
    for same in [(DENSE, SIGNS), (csr_array(DENSE[::-1]), SIGNS[::-1]), sparse.states]:
        assert sparse.under(dj.IID(same)) is sparse
    for other in [(DENSE[:90], SIGNS[:90]), (2 * DENSE, SIGNS), (DENSE, -SIGNS)]:
        found = sparse.under(dj.IID((csr_array(other[0]), other[1])))
        np.testing.assert_allclose(found.solution, dense.under(dj.IID(other)).solution, atol=1e-9)
        assert np.linalg.norm(found.solution - sparse.solution) > 0.1
    unpenalised = LogisticRegression(csr_array(DENSE), SIGNS)
    assert not unpenalised.under(dj.IID((csr_array((2, 30)), SIGNS[:2]))).solution.any()
    with pytest.raises(ValueError, match="features is all zeros"):
        LogisticRegression(csr_array((150, 3)), SIGNS)


@pytest.fixture(scope="module")
def large():
    """Its dense twin would take 64 GB."""
    features = scipy.sparse.random_array((20_000, 400_000), density=1e-5, format="csr", rng=0)
    labels = np.random.default_rng(0).integers(2, size=20_000)
    return features, labels, LogisticRegression(features, labels, l2=1e-4)


def test_a_large_table_has_scikit_learns_solution_and_a_lean_gradient(large):
    features, labels, problem = large
    peer = sklearn.linear_model.LogisticRegression(
        C=0.5, fit_intercept=False, solver="newton-cg", tol=1e-13
    ).fit(features, labels)
    np.testing.assert_allclose(problem.solution, peer.coef_[0], atol=1e-8)
    point = jnp.asarray(problem.solution)
    gradient = jax.jit(lambda w: problem.mean_gradient(dj.IID(problem.states).law, w))
    compiled = gradient.lower(point).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 16 * point.nbytes
    assert np.linalg.norm(compiled(point)) < 1e-5 * np.linalg.norm(compiled(0 * point))


def test_what_needs_a_vector_for_each_row_is_refused(large):
    problem, measures = large[2], {"f": dj.Objective()}
    stream = dj.IID(problem.states)
    with pytest.raises(ValueError, match="at most 2,000 parameters"):
        dj.theory.predict(problem, stream)
    with pytest.raises(ValueError, match="each of 20,000 sparse rows"):
        dj.theory.poisson_solution(problem, stream, problem.solution)
    with pytest.raises(ValueError, match="MCSAG keeps 400,000 numbers for each of 20,000 rows"):
        dj.sweep(problem, stream, {"sag": dj.methods.MCSAG(0.1)}, measures, seeds=1, samples=9)


def twins(methods, measures_of, stream_of, **sizes):
    results = []
    for convert in (csr_array, np.asarray):
        problem = LogisticRegression(convert(DENSE[:100]), SIGNS[:100], l2=0.01)
        measures = measures_of(dj.IID((convert(DENSE[100:]), SIGNS[100:])))
        results.append(dj.sweep(problem, stream_of(problem.states), methods, measures, **sizes))
    for label in methods:
        for name in measures:
            found, expected = (result[label][name] for result in results)
            assert np.isfinite(found).all()
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=2e-6, err_msg=label)


@pytest.mark.slow
def test_every_measure_gives_the_numbers_of_the_dense_twin():
    def measures(test):
        features, labels = test.values
        return {
            "objective": dj.Objective(),
            "gap": dj.theory.ObjectiveGap(),
            "distance": dj.theory.Distance(),
            "mapping": dj.GradientMapping(),
            "moreau": dj.MoreauGradient(),
            "test loss": lambda problem, law, w: problem.mean_loss(test.law, w),
            "test error": lambda problem, law, w: jnp.mean(labels * (features @ w) <= 0),
        }

    twins(SGD, measures, lambda x: dj.Batched(dj.Refresh(x, 3), 4), seeds=2, samples=400)


@pytest.mark.slow
def test_methods_that_store_or_select_samples_give_the_numbers_of_the_dense_twin():
    methods = {name: every_method()[name] for name in ("RandomizedBatching", "Replay", "MCSAG")}
    point = {"point": dj.theory.Parameters()}
    twins(methods, lambda test: point, lambda x: dj.Refresh(x, 3), seeds=8, samples=200)


@pytest.mark.slow
def test_a_narrow_table_has_the_prediction_of_its_dense_twin():
    problems = [LogisticRegression(f(DENSE[:, :4]), SIGNS, 0.01) for f in (csr_array, np.asarray)]
    found, expected = (dj.theory.predict(one, dj.Refresh(one.states, 3)) for one in problems)
    np.testing.assert_allclose(found.covariance, expected.covariance, rtol=1e-8)
    np.testing.assert_allclose(found.bias, expected.bias, rtol=1e-8)


@pytest.mark.slow
def test_saved_work_goes_on_only_for_the_same_entries(tmp_path):
    def run(features, samples, out=tmp_path / "saved.nc"):
        problem = dj.Problem(lambda w, x: (x[0] @ w - x[1]) ** 2, np.zeros(30))
        stream, sizes = dj.IID((csr_array(features), SIGNS)), {"seeds": 1, "samples": samples}
        measures = {"point": dj.theory.Parameters()}
        return dj.sweep(problem, stream, SGD, measures, out=out, **sizes)["sgd"]["point"]

    run(DENSE, 64)
    np.testing.assert_array_equal(run(DENSE, 128), run(DENSE, 128, out=None))
    with pytest.raises(FileExistsError, match="stream.values"):
        run(np.roll(DENSE, 1, axis=1), 256)


def test_a_config_keeps_a_sparse_file_sparse_and_a_small_one_dense(tmp_path):
    wide = scipy.sparse.hstack([csr_array((150, 10_000)), csr_array(DENSE)], format="csr")
    (tmp_path / "run.toml").write_text("""
        seeds = 1
        samples = 10
        stream.use = "IID"
        methods.sgd = { optimizer = "sgd", learning_rate = 0.1 }
        measures.gap.use = "ObjectiveGap"
        [problem]
        use = "LogisticRegression"
        features = { use = "read_libsvm", path = "rows", part = "features" }
        labels = { use = "read_libsvm", path = "rows", part = "labels" }
        l2 = 0.01
    """)
    for table, overrides, kind in [
        (wide, [], dj.streams.SparseRows),
        (DENSE, [], np.ndarray),
        (DENSE, ["problem.features.sparse=true"], dj.streams.SparseRows),
    ]:
        dump_svmlight_file(table, SIGNS, str(tmp_path / "rows"))
        config = load_config(tmp_path / "run.toml", overrides)
        assert isinstance(config.stream.values[0], kind)
        assert config.problem.minimum == pytest.approx(
            LogisticRegression(DENSE, SIGNS, 0.01).minimum
        )


def test_a_sweep_on_a_table_of_megabytes_follows_a_numpy_loop():
    features = scipy.sparse.random_array((3000, 5000), density=0.02, format="csr", rng=0)
    targets = np.random.default_rng(0).normal(size=3000)
    problem = dj.Problem(lambda w, x: (jnp.dot(w, x[0]) - x[1]) ** 2 / 2, np.zeros(5000))
    stream = dj.streams.Recorded((features, targets))
    methods = {"sgd": dj.Gradient(dj.sgd, learning_rate=0.02)}
    result = dj.sweep(problem, stream, methods, {"f": dj.Objective()}, seeds=1, samples=200)
    point = np.zeros(5000)
    for row, target in zip(features[:200].toarray(), targets, strict=False):
        point -= 0.02 * (row @ point - target) * row
    expected = np.mean((features @ point - targets) ** 2) / 2
    assert result["sgd"]["f"][0, -1].item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_a_loss_of_ones_own_needs_no_smoothness():
    problem = dj.Problem(lambda w, x: jax.nn.softplus(-x[1] * (w @ x[0])), np.zeros(30))
    readings = []
    for table in (csr_array(DENSE), DENSE):
        stream, measures = dj.IID((table, SIGNS)), {"moreau": dj.MoreauGradient()}
        readings.append(
            dj.sweep(problem, stream, SGD, measures, seeds=1, samples=50)["sgd"]["moreau"]
        )
    assert readings[0].attrs["rho_hat"] == readings[1].attrs["rho_hat"]
    np.testing.assert_allclose(*readings, rtol=1e-4)
