"""A stream's law defines f: solutions, constants and the measures that need them follow it."""

import equinox as eqx
import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
import scipy.optimize

import depjax as dj
from depjax import problems, streams
from depjax.base.axis import cells, find_axes
from depjax.problems.problem import under_each
from depjax.theory import Distance, ObjectiveGap

RNG = np.random.default_rng(0)
ROWS, TARGETS, LAW = RNG.normal(size=(5, 2)), RNG.normal(size=5), RNG.dirichlet(np.ones(5))
MATRICES = np.eye(2) + RNG.normal(0, 0.3, (5, 2, 2))
KARATE = dj.Graph.from_edges(list(nx.karate_club_graph().edges))
FEATURES, LABELS = RNG.normal(size=(34, 3)), RNG.random(34) < 0.5
CONSTANTS = "smoothness", "gradient_bound", "gradient_lipschitz", "minimum", "solution"

# Each builds the problem on some of the five rows, with a law on them.
WEIGHTED = {
    "logistic": lambda i, w: problems.LogisticRegression(ROWS[i], TARGETS[i] > 0, 0.1, weights=w),
    "pca": lambda i, w: problems.StreamingPCA(ROWS[i], w),
    "regression": lambda i, w: problems.RobustRegression(ROWS[i], TARGETS[i], weights=w),
    "phase": lambda i, w: problems.PhaseRetrieval(ROWS[i], TARGETS[i], 2.0, w),
    "linear": lambda i, w: problems.LinearApproximation(MATRICES[i], ROWS[i], w),
}
DEFAULTS = {
    name: getattr(problems, name)
    for name in [
        "QuarticBox",
        "StreamingPCA",
        "RobustRegression",
        "LogisticRegression",
        "PhaseRetrieval",
        "SoftMinimum",
        "TokenWalk",
        "PolicyEvaluation",
        "LinearApproximation",
        "boyan_chain",
        "baird_counterexample",
    ]
} | {"TDC": lambda: problems.TDC(problems.garnet())}


def drawn(values, law):
    """Independent draws from a law."""
    return dj.MarkovChain(np.tile(law, (len(law), 1)), values)


def rows_of(table, index):
    return jax.tree.map(lambda x: x[index], table)


def assert_same_constants(found, expected):
    for name in CONSTANTS:
        a, b = getattr(found, name), getattr(expected, name)
        assert (a is None) == (b is None), name
        if a is not None:
            np.testing.assert_allclose(a, b, rtol=1e-8, atol=1e-12, err_msg=name)


def logistic_minimiser(weights, l2=0.01):
    def f(w):
        return weights @ np.logaddexp(0, -(2 * LABELS - 1) * (FEATURES @ w)) + l2 / 2 * w @ w

    return scipy.optimize.minimize(f, np.zeros(3), tol=1e-12).x, f


@pytest.mark.parametrize("name", DEFAULTS)
def test_its_own_law_leaves_a_problem_as_it_is(name):
    problem = DEFAULTS[name]()
    own = getattr(problem, "stream", None) or dj.Refresh(problem.states, dj.Axis("m", [1.0, 4.0]))
    assert under_each(problem, own) is problem
    one = next(cells(own))
    assert problem.under(dj.Batched(streams.Reference(one), 3)) is problem
    if not hasattr(problem, "stream"):
        count = len(jax.tree.leaves(problem.states)[0])
        twice = rows_of(problem.states, np.random.default_rng(1).permutation(2 * count) % count)
        assert problem.under(streams.Indexed(dj.IID(twice))) is problem
        assert problem.under(streams.Shuffle(jax.tree.map(np.float32, twice))) is problem


@pytest.mark.parametrize("name", WEIGHTED)
@pytest.mark.parametrize(
    ("own", "used", "law"),
    [
        ([0, 1, 2, 3, 4], [0, 1, 2, 3, 4], LAW),
        ([0, 1, 2, 3, 4], [4, 2, 2, 1, 0], LAW),
        ([0, 1, 2, 3, 4], [4, 1, 0], LAW[:3] / LAW[:3].sum()),
        ([0, 1, 2], [4, 3, 1, 0], np.full(4, 0.25)),
    ],
    ids=["weighted", "reordered with repeats", "a subset", "other rows"],
)
def test_under_a_law_a_problem_has_the_constants_of_one_built_for_it(name, own, used, law):
    wrong = np.arange(1, len(own) + 1) / np.arange(1, len(own) + 1).sum()
    problem, expected = WEIGHTED[name](own, wrong), WEIGHTED[name](used, law)
    found = problem.under(drawn(expected.states, law))
    assert_same_constants(found, expected)
    assert found.states is problem.states
    assert_same_constants(found.under(drawn(problem.states, wrong)), problem)


def test_a_sweep_measures_each_stream_of_an_axis_against_its_own_solution():
    problem = problems.LogisticRegression(FEATURES, LABELS, l2=0.01)
    walks = {"simple": streams.RandomWalk, "metropolis": streams.MetropolisWalk}
    stream = dj.Axis("walk", {name: walk(KARATE, problem.states) for name, walk in walks.items()})
    measures = {"distance": Distance(), "gap": ObjectiveGap(), "x": dj.theory.Parameters()}
    methods = {"sgd": dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(0.1))}
    ends = dj.sweep(problem, stream, methods, measures, seeds=2, samples=2000)["sgd"]
    for name, weights in [("simple", KARATE.degrees / 156), ("metropolis", np.full(34, 1 / 34))]:
        best, f = logistic_minimiser(weights)
        end = ends.dataset.sel(walk=name).isel(samples=-1, seed=0)
        assert end["distance"] == pytest.approx(np.linalg.norm(end["x"] - best), abs=1e-5)
        assert end["gap"] == pytest.approx(f(end["x"].values) - f(best), abs=1e-6)


def test_only_the_axes_that_change_the_law_reach_the_constants():
    problem = problems.LogisticRegression(FEATURES, LABELS, l2=dj.Axis("l2", [0.01, 0.1]))
    halves = [(FEATURES[part], LABELS[part]) for part in (slice(17), slice(17, 34))]
    stream = dj.Refresh(dj.Axis("half", halves), dj.Axis("m", [1.0, 4.0]))
    found = under_each(problem, stream)
    assert list(find_axes(found)) == ["l2", "half"] and found.l2.values == (0.01, 0.1)
    for one, its_stream in cells((found, stream)):
        assert_same_constants(one, problems.LogisticRegression(*its_stream.values, l2=one.l2))


def test_an_axis_that_only_the_problem_or_both_have_is_kept():
    single = problems.LogisticRegression(FEATURES, LABELS, l2=dj.Axis("l2", [0.01]))
    walk = streams.RandomWalk(KARATE, single.states)
    assert list(find_axes(under_each(single, walk))) == ["l2"]
    token = problems.TokenWalk(walk=dj.Axis("walk", ["metropolis", "simple"]))
    assert under_each(token, token.stream) is token
    with pytest.raises(ValueError, match="takes no axes"):
        single.under(walk)


def test_a_direct_call_follows_the_law_too():
    problem = problems.LogisticRegression(FEATURES, LABELS, l2=0.01)
    walk = streams.RandomWalk(KARATE, problem.states)
    (best, f), point = logistic_minimiser(KARATE.degrees / 156), problem.solution
    for law in (walk.law, lambda params: walk.law(params)):
        gap = jax.jit(lambda w, law=law: ObjectiveGap()(problem, law, w))(point)
        assert gap == pytest.approx(f(point) - f(best), rel=1e-4)
    assert Distance()(problem, walk.law, best) < 1e-5
    with pytest.raises(ValueError, match="the stream is traced"):
        eqx.filter_jit(lambda stream: Distance()(problem, stream.law, point))(walk)


@pytest.mark.parametrize("measure", [Distance, ObjectiveGap])
def test_a_typed_solution_of_another_law_is_refused(measure):
    problem = problems.LogisticRegression(FEATURES, LABELS, l2=0.01)
    walked = problem.under(streams.RandomWalk(KARATE, problem.states))
    with pytest.raises(ValueError, match=rf"write {measure.__name__}\(\), which follows"):
        measure(problem.solution).check(walked)
    measure(problem.solution).check(problem)
    measure(walked.solution).check(walked)
    Distance(point=problem.solution).check(walked)


def test_a_gap_below_a_typed_solution_is_withheld():
    problem, law = dj.Problem(lambda w, x: (w - x) ** 2, 0.0), dj.IID([1.0, 3.0]).law
    assert ObjectiveGap(1.0).certify(problem, law, 2.0) == (-1, 1)
    assert ObjectiveGap(2.0).certify(problem, law, 2.0) == (0, 0)
    assert "fell 1 below" in ObjectiveGap(1.0).explain(1.0)


UNKNOWN = {
    "no law": lambda rows: streams.KernelChain(
        lambda key, state, params: jax.random.randint(key, (), 0, 2),
        0,
        jnp.asarray(rows).__getitem__,
    ),
    "state-dependent": lambda rows: streams.StateDependentChain(
        lambda w: jax.nn.softmax(w[0] * jnp.eye(2)[jnp.array([0, 0])]), rows[:2]
    ),
    "reducible": lambda rows: dj.MarkovChain(np.eye(2), rows[:2]),
}


@pytest.mark.parametrize("kind", UNKNOWN)
@pytest.mark.parametrize("name", ["QuarticBox", "StreamingPCA", "SoftMinimum"])
def test_without_a_fixed_law_no_solution_is_claimed(name, kind):
    problem = DEFAULTS[name]()
    found = problem.under(UNKNOWN[kind](problem.states))
    assert found.solution is found.minimum is None and found.smoothness >= problem.smoothness
    with pytest.raises(ValueError, match="no known solution under this stream"):
        Distance().check(found)
    Distance(problem.solution).check(found)


def test_a_subclass_with_another_loss_claims_no_solution_under_another_law():
    class Shifted(problems.StreamingPCA):
        def loss(self, params, sample):
            return super().loss(params, sample) + params[0]

    class Named(problems.StreamingPCA):
        pass

    assert Shifted(ROWS).under(drawn(ROWS, LAW)).solution is None
    assert_same_constants(Named(ROWS).under(drawn(ROWS, LAW)), problems.StreamingPCA(ROWS, LAW))


def test_your_own_problem_can_follow_an_axis_of_laws():
    class Mean(dj.Problem):
        solution: float

        def __init__(self, solution=0.0):
            super().__init__(lambda w, x: (w - x) ** 2, 0.0)
            self.solution = solution

        def under(self, stream):
            return eqx.tree_at(lambda p: p.solution, self, stream.mean)

    found = under_each(Mean(), streams.AutoRegressive(0.5, mean=dj.Axis("mean", [1.0, 2.0])))
    assert found.solution.values == (1.0, 2.0)


def test_the_quartic_has_the_global_minimiser_for_noise_with_any_mean():
    mean = np.array([0.0, 0.2, -0.3, 0.5, -0.6, 0.9, 1.0, 0.45])
    found = dj.QuarticBox().under(streams.AutoRegressive(0.5, 8, mean))
    grid = np.linspace(-1.5, 1.5, 30_001)[:, None]
    values = grid**2 / 2 - grid**4 / 12 + (mean - [0, 0, 0, 0, 0, 0, 1, 1]) * grid
    np.testing.assert_allclose(found.solution, grid[values.argmin(0), 0], atol=1e-4)
    assert found.minimum == pytest.approx(values.min(0).sum(), abs=1e-7)
    assert found.gradient_bound == np.inf


def test_pca_under_a_gaussian_stream_finds_its_top_component_with_either_sign():
    stream = streams.VectorAutoRegressive([[0.5, 0.3], [0.0, 0.8]])
    found = problems.StreamingPCA(ROWS).under(stream)
    values, vectors = np.linalg.eigh(stream.stationary_covariance())
    assert found.minimum == pytest.approx(-values[-1] / 2) and found.gradient_bound == np.inf
    assert max(Distance()(found, None, sign * vectors[:, -1]) for sign in (1, -1)) < 1e-6


def test_the_soft_minimum_under_a_fixed_law_is_a_mean_of_squares():
    problem, point = problems.SoftMinimum(), np.array([0.3, 0.5])
    stream = drawn(problem.states, law := np.array([0.5, 0.4, 0.05, 0.05]))
    np.testing.assert_allclose(problem.under(stream).solution, [1.0, 0.07])
    expected = law @ np.square(problem.states - point).sum(1) / 2
    assert dj.Objective()(problem, stream.law, point) == pytest.approx(expected)
    assert_same_constants(problem.under(stream).under(problem.stream), problem)


def test_the_soft_minimum_keeps_its_objective_under_any_kernel_with_its_law():
    problem = problems.SoftMinimum()

    def kernel(w):
        law = jax.nn.softmax(-jnp.sum((problem.states[::-1] - w[None]) ** 2, axis=1) / 2)
        return jnp.tile(law, (4, 1))

    assert problem.under(streams.StateDependentChain(kernel, problem.states[::-1])) is problem
    assert problem.under(problems.SoftMinimum(relaxation_time=9).stream) is problem


def test_policy_evaluation_follows_the_moves_of_another_chain():
    one, other = np.random.default_rng(1).dirichlet(np.ones(5), (2, 5))
    task, expected = (problems.PolicyEvaluation(x, TARGETS, ROWS, radius=9) for x in (one, other))
    assert_same_constants(task.under(expected.stream), expected)
    assert_same_constants(problems.TDC(task).under(expected.stream), problems.TDC(expected))
    assert task.under(dj.IID(([0, 7], [1, 0]))).solution is None


def test_a_token_on_other_nodes_has_their_smoothness():
    token = problems.TokenWalk()
    features = token.states[0][3]
    found = token.under(dj.IID(rows_of(token.states, np.array([3])))).smoothness
    assert found == pytest.approx(np.linalg.norm(features, 2) ** 2 / 4)
