"""The benchmark problems: one contract for their constants, and what is special to each."""

import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse

import depjax as dj
from depjax.base import trees
from depjax.base.axis import cells
from depjax.problems import (
    LogisticRegression,
    PhaseRetrieval,
    PolicyEvaluation,
    RobustRegression,
    StreamingPCA,
    TokenWalk,
)

RNG = np.random.default_rng(0)
ROWS, TARGETS, LAW = RNG.normal(size=(5, 2)), RNG.normal(size=5), RNG.dirichlet(np.ones(5))
STAR = dj.Graph.from_edges([(0, 1), (0, 2), (0, 3), (3, 4)])
CONDUCTANCE = STAR.adjacency().toarray() + np.diag([1.0, 2, 3, 1, 1])
CHAIN = CONDUCTANCE / CONDUCTANCE.sum(axis=1, keepdims=True)
ONWARD = np.random.default_rng(2).dirichlet(np.full(5, 3), 5)

# In two dimensions the random search is nearly exhaustive, so the second case of each kind shows
# a constant that is slightly too small. Those with "weights" run under that law.
CASES = {
    "quartic": dj.QuarticBox,
    "pca": StreamingPCA,
    "pca with weights": lambda: StreamingPCA(ROWS, weights=LAW),
    "regression": RobustRegression,
    "regression with weights": lambda: RobustRegression(ROWS, TARGETS, scale=0.5, weights=LAW),
    "logistic": LogisticRegression,
    "logistic with weights": lambda: LogisticRegression(ROWS, TARGETS > 0, 0.1, weights=LAW),
    "nonconvex logistic": lambda: LogisticRegression(ROWS, TARGETS > 0, nonconvex=0.5),
    "phase": PhaseRetrieval,
    "phase with weights": lambda: PhaseRetrieval(ROWS, TARGETS + 4, radius=0.9, weights=LAW),
    "token": TokenWalk,
    "simple token": lambda: TokenWalk(STAR, ROWS[:, None], TARGETS[:, None], 3, "simple"),
    "policy": PolicyEvaluation,
    "policy on the boundary": lambda: PolicyEvaluation(CHAIN, TARGETS, ROWS, 0.5, radius=0.1),
    "off policy": lambda: PolicyEvaluation(CHAIN, ONWARD, ROWS, 0.5, 2, behavior=ONWARD),
    "episodic": lambda: dj.problems.boyan_chain(radius=5),
    "absorbing": lambda: PolicyEvaluation(
        np.triu(np.ones((2, 2))) / [[2], [1]], [1, 0], np.eye(2), terminal=1
    ),
    "baird": dj.problems.baird_counterexample,
    "corrected": lambda: dj.problems.TDC(CASES["off policy"](), ratio=2),
    "linear": dj.problems.LinearApproximation,
}
WITHOUT_F = {"off policy", "episodic", "baird", "corrected", "linear"}
UNBOUNDED = {"logistic with weights", "baird", "corrected", "linear"}


@eqx.filter_jit
def survey(problem, samples, weights, points, shifts):
    def law(params):
        return samples, weights

    def at(point, shift):
        point = problem.regularizer.prox(point.reshape(problem.init.shape), 1e-3)
        hessians = jax.vmap(lambda x: jax.jacfwd(problem.gradient)(point, x))(samples)
        gradients = jax.vmap(lambda x: problem.gradient(point, x))(samples)
        moved = problem.regularizer.prox(point - problem.mean_gradient(law, point), 1.0)
        seen = {
            "gradients": gradients.reshape(-1, point.size),
            "hessians": hessians.reshape(-1, point.size, point.size),
            "step": trees.norm(moved - point),
        }
        if problem.minimum is None:
            return seen
        f = jax.vmap(lambda step: problem.mean_loss(law, point + step * shift))
        below, here, above = f(jax.numpy.array([-1.0, 0.0, 1.0]))
        return seen | {
            "phi": here + problem.regularizer.value(point),
            "difference": (above - below) / 2,
            "slope": problem.mean_gradient(law, point) @ shift,
        }

    return jax.vmap(at)(points, shifts)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_constants_and_gradient(name, x64):
    problem, rng = CASES[name](), np.random.default_rng(1)
    samples, weights = (getattr(problem, "stream", None) or dj.IID(problem.states)).law(None)
    weights = LAW if "weights" in name else np.asarray(weights)
    start = np.asarray(problem.init, float)
    points = rng.normal(size=(2000 if start.size == 2 else 200, start.size))
    points *= 10 ** rng.uniform(-1.5, 1, (len(points), 1))
    points[0] = np.ravel(start if problem.solution is None else problem.solution)
    seen = jax.device_get(
        survey(problem, samples, weights, points, 1e-5 * rng.normal(size=points.shape))
    )

    mean_hessians = np.einsum("x,nxij->nij", weights, seen["hessians"])
    found = {
        "gradient_bound": np.linalg.norm(seen["gradients"], axis=-1).max(),
        "gradient_lipschitz": np.linalg.norm(seen["hessians"], 2, axis=(-2, -1)).max(),
        "smoothness": np.linalg.norm(mean_hessians, 2, axis=(-2, -1)).max(),
    }
    if name in UNBOUNDED:
        assert problem.gradient_bound == np.inf
        del found["gradient_bound"]
    for constant, value in found.items():
        assert value <= getattr(problem, constant) * (1 + 1e-9), constant
        assert value >= getattr(problem, constant) / 5, f"{constant} is needlessly large"
    assert problem.solution is None or seen["step"][0] < 1e-9
    assert (problem.minimum is None) == (name in WITHOUT_F)
    if name not in WITHOUT_F:
        np.testing.assert_allclose(seen["slope"], seen["difference"], rtol=1e-6, atol=1e-12)
        assert seen["phi"].min() >= problem.minimum - 1e-12
        if problem.solution is not None:
            assert seen["phi"][0] == pytest.approx(problem.minimum, abs=1e-12)


def first_and_last(problem, measure):
    result = dj.sweep(
        problem,
        getattr(problem, "stream", None) or dj.Refresh(problem.states, 2),
        methods={"psgd": dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(0.1))},
        measures={"error": measure},
        seeds=2,
        samples=50_000,
        checkpoints=[1, 50_000],
    )
    return result["psgd"]["error"].mean("seed").values


@pytest.mark.parametrize("make", [StreamingPCA, RobustRegression, TokenWalk, PolicyEvaluation])
@pytest.mark.slow
def test_projected_sgd_solves_the_default_problem(make):
    first, last = first_and_last(make(), dj.MoreauGradient())
    assert last < first / 4


def test_projected_sgd_recovers_the_signal_up_to_its_sign():
    """The start is nearly a saddle, where the gradient is as small as at the noise floor."""

    def distance(problem, law, params):
        return jax.numpy.minimum(*(trees.norm(params - s * problem.solution) for s in (1, -1)))

    first, last = first_and_last(PhaseRetrieval(), distance)
    assert last < first / 10


@pytest.mark.parametrize(
    ("make", "keywords"),
    [
        (RobustRegression, {"l1": [0.0, 0.1], "scale": [0.5, 2.0]}),
        (LogisticRegression, {"l2": [0.0, 0.1], "nonconvex": [0.0, 0.1]}),
        (PhaseRetrieval, {"radius": [0.5, 2.0]}),
        (TokenWalk, {"radius": [0.5, 2.0], "walk": ["metropolis", "simple"]}),
        (PolicyEvaluation, {"discount": [0.5, 0.9], "radius": [0.5, 20.0]}),
        (PolicyEvaluation, {"discount": [0.5, 0.9]}),
    ],
)
def test_each_cell_of_an_axis_is_the_problem_built_alone(make, keywords):
    axes = {name: dj.Axis(name, values) for name, values in keywords.items()}
    for swept, values in cells((make(**axes), axes)):
        assert eqx.tree_equal(swept, make(**values))


def test_data_are_leaves():
    one, other = RobustRegression(ROWS, TARGETS), RobustRegression(2 * ROWS, -TARGETS)
    assert jax.tree.structure(one) == jax.tree.structure(other)
    for problem in (one, StreamingPCA(), PhaseRetrieval(), TokenWalk(), PolicyEvaluation()):
        assert all(isinstance(leaf, np.ndarray | float) for leaf in jax.tree.leaves(problem))


def test_the_robust_fit_ignores_the_outliers_that_spoil_least_squares():
    features, targets = RobustRegression().states
    truth = np.array([1.0, -1.0, 0.5, 0, 0, 0, 0, 0])
    fit = scipy.optimize.least_squares(lambda w: features @ w - targets, 0 * truth, loss="cauchy")
    assert np.linalg.norm(fit.x - truth) < 0.3
    assert np.linalg.norm(np.linalg.lstsq(features, targets)[0] - truth) > 1
    loss = jax.jit(lambda p: p.mean_loss(dj.IID(p.states).law, fit.x))(RobustRegression())
    assert loss == pytest.approx(fit.cost / len(targets), rel=1e-5)


def test_tabular_policy_evaluation_solves_the_bellman_equation():
    problem = PolicyEvaluation(scipy.sparse.csr_array(CHAIN), TARGETS, np.eye(5), discount=0.8)
    np.testing.assert_allclose(problem.solution, np.linalg.solve(np.eye(5) - 0.8 * CHAIN, TARGETS))


def test_repeated_features_give_the_same_value_function():
    once = PolicyEvaluation(CHAIN, TARGETS, ROWS)
    twice = PolicyEvaluation(CHAIN, TARGETS, np.hstack([ROWS, ROWS]))
    np.testing.assert_allclose(twice.features @ twice.solution, ROWS @ once.solution)


def test_moves_follow_the_chain_on_pairs():
    stream = PolicyEvaluation(CHAIN, TARGETS, ROWS).stream
    (here, there), weights = stream.law()
    on_pairs = dj.MarkovChain((there[:, None] == here[None, :]) * CHAIN[here, there][None, :])
    np.testing.assert_allclose(weights, on_pairs.stationary(), rtol=1e-6)
    for lag in range(5):
        assert stream.delta(lag) == pytest.approx(on_pairs.delta(lag))
    first, second = map(np.asarray, dj.sample(stream, jax.random.key(0), 40_000))
    np.testing.assert_array_equal(first[1:], second[:-1])
    shares = [np.mean((first == i) & (second == j)) for i, j in zip(here, there, strict=True)]
    np.testing.assert_allclose(shares, weights, atol=0.02)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: StreamingPCA([1.0, 2.0]), r"data must have shape \(rows, dimension\)"),
        (lambda: StreamingPCA(np.zeros((0, 2))), "data must have shape"),
        (lambda: StreamingPCA([[np.nan, 1.0]]), "data must be a number"),
        (lambda: StreamingPCA([[0.0, 0.0]]), "data is all zeros"),
        (lambda: StreamingPCA(dj.Axis("d", [ROWS, 2 * ROWS])), "data cannot be an axis"),
        (lambda: StreamingPCA(ROWS, weights=np.ones(5)), "weights must sum to 1"),
        (lambda: StreamingPCA(ROWS, weights=[2, -1, 0, 0, 0]), "weights must be at least 0"),
        (lambda: RobustRegression(ROWS), "targets is missing"),
        (lambda: RobustRegression(ROWS, TARGETS[:, None]), r"targets must have shape \(5\)"),
        (lambda: RobustRegression(l1=-1), "l1 must be at least 0"),
        (lambda: RobustRegression(scale=0), "scale must be greater than 0"),
        (lambda: PhaseRetrieval(ROWS, np.zeros(5)), "give the radius"),
        (lambda: TokenWalk(np.eye(3)), "graph must be a Graph"),
        (lambda: TokenWalk(STAR, ROWS, TARGETS), r"shape \(5, examples, dimension\)"),
        (lambda: TokenWalk(dj.Graph.from_edges([(0, 1), (2, 3)])), "2 components"),
        (lambda: TokenWalk(walk="metroplis"), "did you mean 'metropolis'"),
        (lambda: PolicyEvaluation(discount=1), "discount must be below 1"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
