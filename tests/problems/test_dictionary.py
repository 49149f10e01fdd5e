import cvxpy as cp
import equinox as eqx
import jax
import numpy as np
import pytest
from sklearn.decomposition import sparse_encode

import depjax as dj
from depjax.problems import CodingResidual, DictionaryLearning, NormalizedError

pytestmark = pytest.mark.usefixtures("x64")

FEATURES, RANK, ROWS = 6, 8, 10
THRESHOLD, OFFSET = 0.3, 0.01
WEIGHTS = np.arange(1, ROWS + 1) / np.arange(1, ROWS + 1).sum()
MODELS = [("squared", True), ("squared", False), ("huber", True), ("huber", False), ("kl", True)]
models = pytest.mark.parametrize(("loss", "nonnegative"), MODELS)


def make(loss="squared", nonnegative=True, l1=0.2, l2=0.05, **options):
    return DictionaryLearning(
        FEATURES, RANK, loss, l1, l2, nonnegative, threshold=THRESHOLD, offset=OFFSET, **options
    )


def data(nonnegative=True):
    """More atoms than features, of uneven norms; sparse rows, and a zero one."""
    rng = np.random.default_rng(0)
    draw = rng.random if nonnegative else rng.standard_normal
    atoms = draw((FEATURES, RANK)) * (rng.random((FEATURES, RANK)) < 0.8)
    rows = 2 * draw((ROWS, FEATURES)) * (rng.random((ROWS, FEATURES)) < 0.8)
    rows[0] = 0
    return atoms / np.linalg.norm(atoms, axis=0) * rng.uniform(0.3, 1, RANK), rows


@eqx.filter_jit
def _evaluate(problem, atoms, rows):
    codes, residuals = problem.code(atoms, rows)
    losses = problem.coder.losses(atoms, rows, codes)
    return codes, residuals, losses, problem.gradient_at(atoms, rows, codes)


def traced(problem):
    return jax.tree.map(lambda x: np.asarray(x) if isinstance(x, float) else x, problem)


def evaluate(problem, atoms, rows):
    return [np.asarray(x) for x in _evaluate(traced(problem), atoms, rows)]


def cvxpy_objective(loss, atoms, rows, codes, l1, l2):
    fitted = codes @ atoms.T
    misfit = {
        "squared": lambda: cp.square(fitted - rows),
        "huber": lambda: cp.huber(fitted - rows, THRESHOLD),
        "kl": lambda: cp.kl_div(rows + OFFSET, fitted + OFFSET),
    }[loss]()
    return cp.sum(misfit) + l1 * cp.sum(cp.abs(codes)) + l2 * cp.sum_squares(codes)


@models
@pytest.mark.parametrize(("l1", "l2"), [(0.0, 0.0), (0.3, 0.0), (0.0, 0.1), (0.2, 0.05)])
@pytest.mark.parametrize("degenerate", [False, True])
@pytest.mark.slow
def test_codes_agree_with_cvxpy(loss, nonnegative, l1, l2, degenerate):
    atoms, rows = data(nonnegative)
    if degenerate:
        atoms[:, 0], atoms[:, 1] = 0, atoms[:, 2]
    codes, residuals, losses, _ = evaluate(make(loss, nonnegative, l1, l2), atoms, rows)
    variable = cp.Variable((ROWS, RANK), nonneg=nonnegative)
    objective = cvxpy_objective(loss, atoms, rows, variable, l1, l2)
    best = cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    assert losses.sum() == pytest.approx(best, abs=1e-5)
    assert residuals.max() < 1e-7
    assert not codes[0].any()
    if l2:
        np.testing.assert_allclose(codes, variable.value, atol=2e-3)
    variable.value = codes  # cvxpy refuses a negative entry here
    assert objective.value == pytest.approx(losses.sum(), abs=1e-10)


@pytest.mark.slow
def test_residual_is_the_distance_from_the_optimality_conditions():
    atoms, rows = data()
    with jax.enable_x64(False):  # rounding then leaves something to measure
        codes, residuals, _, _ = evaluate(make(l1=0.2, l2=0.0), atoms, rows)
    slope = (2 * (codes @ atoms.T - rows) @ atoms + 0.2) / np.linalg.norm(atoms, axis=0)
    gaps = np.linalg.norm(np.where(codes > 0, slope, np.minimum(slope, 0)), axis=1)
    expected = gaps[1:] / np.linalg.norm(2 * rows[1:], axis=1)
    np.testing.assert_allclose(residuals[1:], expected, atol=3e-7)
    assert 0 < residuals.max() < 1e-5


@pytest.mark.slow
def test_residual_does_not_pass_a_row_that_cannot_be_coded():
    atoms, rows = data()
    rows[3, 0] = np.nan
    passed = evaluate(make(), atoms, rows)[1] < 1e-7
    assert passed.tolist() == [index != 3 for index in range(ROWS)]


@models
@pytest.mark.slow
def test_danskin_gradient_agrees_with_finite_differences(loss, nonnegative):
    problem, (atoms, rows) = make(loss, nonnegative), data(nonnegative)
    atoms += 0.01
    differences = np.zeros_like(atoms)
    for index in np.ndindex(atoms.shape):
        step = np.zeros_like(atoms)
        step[index] = 1e-6
        above, below = (evaluate(problem, atoms + s, rows)[2].mean() for s in (step, -step))
        differences[index] = (above - below) / 2e-6
    np.testing.assert_allclose(evaluate(problem, atoms, rows)[3], differences, atol=1e-6)


@pytest.mark.parametrize("nonnegative", [True, False])
def test_l1_is_twice_the_alpha_of_scikit_learn(nonnegative):
    atoms, rows = data(nonnegative)
    options = {"algorithm": "lasso_cd", "positive": nonnegative, "max_iter": 100_000}
    theirs = sparse_encode(rows, atoms.T, alpha=0.25, **options)
    ours = evaluate(make(nonnegative=nonnegative, l1=0.5, l2=0.0), atoms, rows)[0]
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_l1_is_twice_lambda1_of_spams_and_l2_is_lambda2():
    spams = pytest.importorskip("spams")
    atoms, rows = data()
    columns = np.asfortranarray(rows.T)
    theirs = spams.lasso(
        columns, D=np.asfortranarray(atoms), lambda1=0.25, lambda2=0.1, pos=True, numThreads=1
    )
    ours = evaluate(make(l1=0.5, l2=0.1), atoms, rows)[0]
    np.testing.assert_allclose(ours, theirs.toarray().T, atol=1e-6)


@pytest.mark.slow
def test_means_and_measures_weight_the_law():
    problem, (atoms, rows) = make(), data()
    codes, residuals, _, _ = evaluate(problem, atoms, rows)

    @eqx.filter_jit
    def measure(problem, atoms, rows):
        def law(params):
            return rows, WEIGHTS

        measures = [NormalizedError(), CodingResidual(), dj.Objective()]
        return problem.mean_gradient(law, atoms), *(m(problem, law, atoms) for m in measures)

    gradient, error, residual, objective = measure(traced(problem), atoms, rows)
    misfit = codes @ atoms.T - rows
    squares = np.sum(misfit**2, axis=1)
    np.testing.assert_allclose(gradient, 2 * misfit.T @ (WEIGHTS[:, None] * codes), atol=1e-10)
    assert error == pytest.approx(np.sqrt(WEIGHTS @ squares / (WEIGHTS @ np.sum(rows**2, axis=1))))
    assert objective == pytest.approx(WEIGHTS @ (squares + (0.2 * codes + 0.05 * codes**2).sum(1)))
    assert residual == pytest.approx(residuals.max(), abs=1e-12)


def test_rough_gradient_approaches_the_exact_one():
    atoms, rows = data()
    exact = evaluate(make(), atoms, rows)[3]
    gradient = eqx.filter_jit(DictionaryLearning.gradient)
    for tolerance in (0.04, 1e-6):
        rough = gradient(traced(make(tolerance=tolerance)), atoms, rows)
        assert np.linalg.norm(rough - exact) < 10 * tolerance * np.linalg.norm(exact)


def test_atoms_and_codes_have_separate_signs():
    semi = make(nonnegative=False, nonnegative_codes=True)
    assert semi.coder.nonnegative
    assert isinstance(semi.regularizer.constraint, dj.Ball)
    assert not make(nonnegative_codes=False).coder.nonnegative


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "hubert"}, "did you mean 'huber'"),
        ({"loss": "kl", "nonnegative": False}, "needs nonnegative"),
        ({"l1": dj.Axis("l1", [0.1, -0.1])}, "l1 must be at least 0"),
        ({"tolerance": 0.0}, "tolerance must be greater than 0"),
        ({"init": np.ones((RANK, FEATURES))}, r"\(features, rank\) = \(6, 8\)"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        make(**options)


def test_samples_of_the_wrong_length_are_refused():
    with pytest.raises(ValueError, match="features=6"):
        make().loss(data()[0], np.ones(2 * FEATURES))


@pytest.mark.slow
def test_a_sweep_withholds_what_rests_on_codes_that_are_not_optimal():
    """The one step moves the atoms to within `spread` of a line, where float32 can stall."""
    rng = np.random.default_rng(0)
    line, apart, rows = (rng.standard_normal(shape) for shape in [(16, 1), (16, 4), (50, 16)])

    class Squeeze(dj.base.Method):
        spread: float

        def init(self, problem, params, sample):
            return ()

        def step(self, problem, key, params, state, sample):
            return (line + self.spread * apart) / 16, state

    problem = DictionaryLearning(16, 4, nonnegative=False, init=apart / 16)
    methods = {"a": Squeeze(dj.Axis("spread", [1.0, 1e-4, 1e-5]))}
    measures = {"f": dj.Objective(), "error": NormalizedError(), "residual": CodingResidual()}
    with jax.enable_x64(False), pytest.warns(dj.base.DepjaxWarning, match="nearly dependent"):
        ends = dj.sweep(problem, dj.IID(rows), methods, measures, seeds=1, samples=1)["a"]
    clean, stalled = (ends.dataset.isel(seed=0, samples=-1, spread=i) for i in (0, [1, 2]))
    assert clean["f"] == pytest.approx(np.linalg.lstsq(line + apart, rows.T)[1].mean(), rel=1e-5)
    assert clean["error"] == pytest.approx(np.sqrt(50 * clean["f"].item() / np.sum(rows**2)), 1e-5)
    assert stalled["f"].isnull().all() and stalled["error"].isnull().all()
    assert (stalled["residual"] > 1e-4).all() and not stalled["diverged"].any()
