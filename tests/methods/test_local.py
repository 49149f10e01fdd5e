"""Agents' local steps and rounds, against plain NumPy and against linear algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from small_graphs import KITE, LINE, quick_compilation, random_graph  # noqa: F401

import depjax as dj
from depjax.methods import SRMM, Averaged, Local, MiniBatch, Romberg
from depjax.streams import Parallel
from depjax.testing import check_method

SGD = dj.Gradient(dj.sgd, learning_rate=0.05)
DIRECTED = 0.5 * np.eye(5) + 0.3 * np.roll(np.eye(5), 1, 1) + 0.2 * np.roll(np.eye(5), 2, 1)
NETWORKS = {"server": None, "graph": KITE, "sparse": random_graph(200, 40), "directed": DIRECTED}


def affine(params, sample):
    matrix, offset = sample
    return matrix @ params - offset


def problem_on(regularizer=None):
    return dj.Problem(gradient=affine, init=np.array([0.2, 0.3, 0.5]), regularizer=regularizer)


def fields(agents, skew=0.0):
    """Each agent's A_i and b_i. With `skew`, A_i is not symmetric, as in TD."""
    rng = np.random.default_rng(0)
    roots, turns = rng.normal(size=(2, agents, 3, 3))
    matrices = roots @ roots.mT / 6 + 0.3 * np.eye(3) + skew * (turns - turns.mT)
    return matrices, np.array([2.0, -1.0, 0.1]) + rng.normal(size=(agents, 3))


def run(method, problem, sample, steps, noise=None):
    """The output after each step, and the agents' last points."""

    @jax.jit
    def path(noise):
        def step(carry, shift):
            carry = method.step(problem, jax.random.key(0), *carry, (sample[0], sample[1] + shift))
            return carry, method.output(*carry)

        start = problem.initial(None)
        last, outputs = jax.lax.scan(step, (start, method.init(problem, start, sample)), noise)
        return outputs, method.query(*last).points

    return jax.tree.map(np.asarray, path(np.zeros(steps) if noise is None else noise))


def mixing_matrix(network, agents):
    if network is None:
        return np.full((agents, agents), 1 / agents)
    if not isinstance(network, dj.Graph):
        return network
    degrees = network.degrees
    matrix = network.adjacency().toarray() / (1 + np.maximum.outer(degrees, degrees))
    return matrix + np.diag(1 - matrix.sum(axis=1))


@pytest.mark.parametrize(
    ("name", "corrected"),
    [*((name, False) for name in NETWORKS), ("server", True), ("sparse", True)],
)
def test_the_steps_are_those_of_the_docstring(name, corrected, x64):
    agents = 200 if name == "sparse" else 5
    (matrices, offsets), noise = (
        fields(agents),
        np.random.default_rng(1).normal(size=(14, agents, 3)),
    )
    mixing = mixing_matrix(NETWORKS[name], agents)
    if corrected and name != "server":
        mixing = (np.eye(agents) + mixing) / 2
    points, xi, length, means = np.tile([0.2, 0.3, 0.5], (agents, 1)), 0, 0, []
    for t, shift in enumerate(noise, 1):
        gradients = np.einsum("nij,nj->ni", matrices, points) - offsets - shift
        points = np.clip(points - 0.3 / t**0.5 * (gradients + xi), -0.6, 0.6)
        length += 0.3 / t**0.5
        if t % 3 == 0:
            xi = xi + corrected * (points - mixing @ points) / length
            points, length = mixing @ points, 0
        means.append(points.mean(axis=0))

    sgd = dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(0.3))
    method = Local(sgd, 3, NETWORKS[name], corrected)
    found = run(method, problem_on(dj.Box(-0.6, 0.6)), (matrices, offsets), 14, noise)
    np.testing.assert_allclose(found[0], means, atol=1e-12)
    np.testing.assert_allclose(found[1], points, atol=1e-12)


def test_on_a_graph_the_correction_is_exact_diffusion(x64):
    (matrices, offsets), lazy = fields(5), (np.eye(5) + mixing_matrix(KITE, 5)) / 2
    points = adapted = np.tile([0.2, 0.3, 0.5], (5, 1))
    for _ in range(20):
        new = points - 0.05 * (np.einsum("nij,nj->ni", matrices, points) - offsets)
        points, adapted = lazy @ (new + points - adapted), new
    method = Local(SGD, network=scipy.sparse.csr_array(mixing_matrix(KITE, 5)), corrected=True)
    np.testing.assert_allclose(run(method, problem_on(), (matrices, offsets), 20)[1], points)


def test_the_drift_of_a_linear_field_solves_a_linear_system_and_the_correction_removes_it(x64):
    matrices, offsets = sample = fields(5, skew=0.3)
    solution = np.linalg.solve(matrices.mean(axis=0), offsets.mean(axis=0))
    shrunk = np.eye(3) - np.linalg.matrix_power(np.eye(3) - 0.05 * matrices, 10)
    pulls = shrunk @ np.linalg.solve(matrices, offsets[..., None])
    drifted = np.linalg.solve(shrunk.mean(axis=0), pulls.mean(axis=0)[:, 0])
    assert np.linalg.norm(drifted - solution) > 0.01
    for corrected, expected in [(False, drifted), (True, solution)]:
        found = run(Local(SGD, 10, corrected=corrected), problem_on(), sample, 2000)[0][-1]
        np.testing.assert_allclose(found, expected, atol=1e-10)


def minimiser(sample, prox):
    matrix, offset, point = sample[0].mean(axis=0), sample[1].mean(axis=0), np.zeros(3)
    for _ in range(3000):
        point = prox(point - 0.1 * (matrix @ point - offset))
    return point


REGULARIZERS = {
    "ball": (dj.Ball(1.0), lambda x: x / max(1, np.linalg.norm(x))),
    "l1": (dj.L1(0.9), lambda x: np.sign(x) * np.maximum(np.abs(x) - 0.09, 0)),
    "free": (None, lambda x: x),
}


class Bare(dj.base.Method):
    """A user's SGD, which projects if there is a set and never calls the prox."""

    projects: bool

    def init(self, problem, params, sample):
        return ()

    def step(self, problem, key, params, state, sample):
        moved = params - 0.05 * problem.gradient(params, sample)
        return problem.regularizer.project(moved) if self.projects else moved, state


def case(method, regularizer, slow=True):
    return pytest.param(method, regularizer, marks=[pytest.mark.slow] * slow)


INNER = {
    "sgd": SGD,
    "heavy ball": dj.Gradient(dj.heavy_ball, learning_rate=0.05, beta=0.1),
    "adagrad_norm": dj.Gradient(dj.adagrad_norm, learning_rate=0.5),
    "momentum": dj.Gradient(optax.sgd, learning_rate=0.005, momentum=0.9),
    "amsgrad": dj.Gradient(optax.amsgrad, learning_rate=0.05),
    "SRMM": SRMM(4.0, decay=0.2),
    "mini-batch": MiniBatch(SGD, 3),
    "bare": Bare(False),
    "projecting": Bare(True),
}


@pytest.mark.parametrize(
    ("inner", "regularizer"),
    [
        case("sgd", "ball", slow=False),
        case("sgd", "l1", slow=False),
        case("heavy ball", "l1", slow=False),
        case("heavy ball", "free"),
        case("adagrad_norm", "ball"),
        case("momentum", "l1"),
        case("amsgrad", "ball"),
        case("SRMM", "l1"),
        case("mini-batch", "ball"),
        case("bare", "free", slow=False),
        case("projecting", "ball"),
    ],
)
def test_with_the_correction_every_agent_ends_at_the_minimiser(inner, regularizer, x64):
    (region, prox), sample = REGULARIZERS[regularizer], fields(5)
    expected = np.tile(minimiser(sample, prox), (5, 1))
    assert regularizer != "l1" or 0 < np.count_nonzero(expected[0]) < 3
    for period, network in [(20, None), (1, KITE)]:
        method = Local(INNER[inner], period, network, corrected=True)
        found = run(method, problem_on(region), sample, 20_000)[1]
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("make", "regularizer"),
    [
        case(lambda rate: dj.Gradient(dj.sgd, learning_rate=rate), "ball"),
        case(lambda rate: dj.Gradient(dj.sgd, learning_rate=rate), "l1"),
        case(lambda rate: dj.Gradient(dj.heavy_ball, learning_rate=rate, beta=0.1), "free", False),
        case(lambda rate: SRMM(4.0, decay=np.log(4 * rate) / -np.log(20_000)), "free"),
    ],
)
def test_without_the_correction_the_drift_falls_with_the_step(make, regularizer, x64):
    (region, prox), sample = REGULARIZERS[regularizer], fields(5)
    ends = [
        run(Local(make(a), 20), problem_on(region), sample, 20_000)[0][-1] for a in (4e-3, 1e-3)
    ]
    large, small = np.linalg.norm(ends - minimiser(sample, prox), axis=1)
    assert small < 0.05 and large / small == pytest.approx(4, rel=0.2)


def test_averaging_inside_or_outside_gives_the_mean_of_the_outputs(x64):
    sample, noise = fields(5), np.random.default_rng(1).normal(size=(12, 5, 3))
    plain = run(Local(SGD, 4, KITE, True), problem_on(), sample, 12, noise)[0]
    for method in Averaged(Local(SGD, 4, KITE, True), 2), Local(Averaged(SGD, 2), 4, KITE, True):
        found = run(method, problem_on(), sample, 12, noise)[0]
        np.testing.assert_allclose(found[-1], plain[2:].mean(axis=0), atol=1e-12)


def test_each_agent_has_a_key_of_its_own():
    class Jitter(Bare):
        def step(self, problem, key, params, state, sample):
            return jax.random.normal(key, (3,)), state

    points = run(Local(Jitter(False), 2), problem_on(), fields(5), 1)[1]
    assert len(np.unique(points)) == points.size


def test_the_check_for_users_passes():
    check_method(Averaged(Local(SGD, 3, KITE, corrected=True)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": [[0.5, 0.5], [0.2, 0.8]]}, "not doubly stochastic: column"),
        ({"network": [[0.5, 0.2], [0.5, 0.8]]}, "row 0 of network sums to 0.7.*doubly stochastic"),
        ({"network": [[1.5, -0.5], [-0.5, 1.5]]}, "holds -0.5"),
        ({"network": [[0, 1], [1, 2], [2, 0]]}, "square matrix.*Graph.from_edges"),
        ({"network": np.eye(2)}, "not connected"),
        ({"network": dj.Graph.from_edges([(0, 1), (2, 3)])}, "not connected.*largest_component"),
        ({"network": [[0, 1], [1, 0]]}, "periodic"),
        ({"network": DIRECTED, "corrected": True}, "symmetric"),
        ({"network": "ring"}, "read_graph"),
        ({"period": 0}, "period must be at least 1"),
        ({"method": Averaged(Romberg(SGD))}, r"write Romberg\(Local"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ValueError, match=message):
        Local(**{"method": SGD} | settings)


def test_ordinary_networks_are_accepted():
    rounded = [[0.6667, 0.3333, 0], [0.3333, 0.3333, 0.3333], [0, 0.3333, 0.6667]]
    sample, problem = fields(3), problem_on()
    ends = [run(Local(SGD, 1, w, True), problem, sample, 9)[1] for w in (rounded, LINE)]
    np.testing.assert_allclose(*ends, atol=1e-4)
    Local(SGD, network=[[0, 1], [1, 0]], corrected=True)  # which is made lazy
    Local(SGD, network=dj.Graph.from_edges([], num_nodes=1))
    Local(SGD, network=dj.Axis("network", {"server": "server", "kite": KITE}))


@pytest.mark.parametrize(
    ("method", "stream", "message"),
    [
        (Local(SGD), dj.IID([1.0]), r"Parallel\(stream, n\)"),
        (Local(SGD, network=KITE), Parallel(dj.IID([1.0]), 4), "5 nodes.*4 agents"),
        (dj.methods.MCSAG(0.1), Parallel(dj.IID([1.0]), 4), "wrap it in dj.methods.Local"),
    ],
)
def test_a_sweep_refuses_a_stream_that_does_not_fit(method, stream, message):
    problem = dj.Problem(lambda w, x: jnp.square(w - x), 0.0)
    with pytest.raises((ValueError, TypeError), match=message):
        dj.sweep(problem, stream, {"a": method}, {"f": dj.Objective()}, seeds=1, samples=2)
