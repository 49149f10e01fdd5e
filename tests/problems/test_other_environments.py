"""Rewards, default balls and the critic's anchor follow the stream's law, against NumPy."""

import itertools

import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.special

import depjax as dj
from depjax.base.axis import cells
from depjax.problems import (
    AverageReward,
    Moves,
    PhaseRetrieval,
    PolicyEvaluation,
    PolicyOptimization,
)
from depjax.problems.problem import under_each
from depjax.streams import Parallel
from depjax.theory import Distance, Parameters

RNG = np.random.default_rng(0)
HOME, AWAY = RNG.dirichlet(np.ones(3), (2, 3, 2))
HOME[:, :, 2] = 0  # at home, state 2 is left for good
HOME /= HOME.sum(axis=2, keepdims=True)
PAY, LOGITS = RNG.normal(size=(2, 3, 2))
POINT = {"gain": 0.0, "logits": LOGITS, "values": np.zeros(3)}
TASK, ABROAD = PolicyOptimization(HOME, PAY, l2=0.1), PolicyOptimization(AWAY, PAY).stream


def stationary(matrix):
    return np.linalg.matrix_power(matrix, 4096)[0]


def reward(transitions, policy):
    return stationary(np.einsum("sa,sat->st", policy, transitions)) @ (policy * PAY).sum(axis=1)


@pytest.mark.parametrize(
    ("stream", "tables"), [(ABROAD, [AWAY]), (Parallel([TASK.stream, ABROAD]), [HOME, AWAY])]
)
def test_the_reward_is_earned_in_the_streams_environments(stream, tables):
    expected = np.mean([reward(one, scipy.special.softmax(LOGITS, axis=1)) for one in tables])
    found = jax.jit(lambda params: AverageReward()(TASK, stream.law, params))(POINT)
    assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_a_sweep_scores_each_stream_of_an_axis_in_its_own_environment():
    streams = {"home": TASK.stream, "away": ABROAD, "both": Parallel([TASK.stream, ABROAD])}
    methods = {"sgd": dj.Gradient(dj.sgd, learning_rate=0.1)}
    measures = {"reward": AverageReward(), "point": Parameters()}
    result = dj.sweep(TASK, dj.Axis("in", streams), methods, measures, seeds=1, samples=50)
    for name, tables in {"home": [HOME], "away": [AWAY], "both": [HOME, AWAY]}.items():
        end = result["sgd"].dataset.sel({"in": name}).isel(samples=-1, seed=0)
        expected = np.mean([reward(one, TASK.policy(end["point"].values)) for one in tables])
        assert end["reward"] == pytest.approx(expected, abs=1e-5)


def test_the_best_reward_is_that_of_the_streams_environment():
    policies = [np.eye(2)[list(choice)] for choice in itertools.product(range(2), repeat=3)]
    moved = TASK.under(Parallel(ABROAD, 2))
    assert moved.best_reward() == pytest.approx(max(reward(AWAY, one) for one in policies))
    assert eqx.tree_equal(moved.under(TASK.stream), TASK)
    for stream in Parallel([TASK.stream, ABROAD]), dj.IID(ABROAD.moves):
        with pytest.raises(ValueError, match="known only for one decision process"):
            TASK.under(stream).best_reward()


def test_the_exact_critic_stands_still_where_other_states_are_visited():
    matrix, paid = AWAY.mean(axis=1), PAY.mean(axis=1)
    gain = stationary(matrix) @ paid
    values = np.linalg.lstsq(np.eye(3) - matrix, paid - gain)[0]
    exact = {"gain": gain, "logits": np.zeros((3, 2)), "values": values - values.mean()}
    step = jax.jit(lambda params: TASK.under(ABROAD).mean_gradient(ABROAD.law, params))(exact)
    np.testing.assert_allclose(step["values"], 0, atol=1e-6)


@pytest.mark.parametrize("stream", [TASK.stream, dj.Batched(TASK.stream, 2)])
def test_agents_that_are_alike_keep_the_solution_in_a_direct_call(stream):
    expected = np.sqrt(sum(np.sum((POINT[k] - TASK.solution[k]) ** 2) for k in POINT))
    for agents in Parallel(stream, 2), Parallel([stream, stream]):
        found = jax.jit(lambda params, law=agents.law: Distance()(TASK, law, params))(POINT)
        assert found == pytest.approx(expected, rel=1e-5)


def walk(up):
    return np.array([[1 - up, up, 0], [1 - up, 0, up], [0, 1 - up, up]])


def evaluation(**options):
    return PolicyEvaluation(walk(0.5), [-1.0, 0.0, 1.0], np.eye(3), **options)


def fixed_point(ups, discount=0.9):
    laws = [(stationary(walk(up)), walk(up)) for up in ups]
    matrix = sum(law[:, None] * (np.eye(3) - discount * moves) for law, moves in laws)
    return np.linalg.solve(matrix, sum(law * [-1, 0, 1] for law, _ in laws))


@pytest.mark.parametrize("ups", [[0.9], [0.5, 0.8, 0.9]])
def test_a_default_ball_holds_the_fixed_point_of_the_streams_law(ups):
    problem, stream = evaluation(), Parallel([Moves(walk(up)) for up in ups])
    found = problem.under(stream)
    np.testing.assert_allclose(found.solution, fixed_point(ups), rtol=1e-6)
    given = evaluation(radius=found.regularizer.radius).under(stream)
    assert found.gradient_bound == given.gradient_bound
    assert found.under(problem.stream).regularizer.radius == problem.regularizer.radius


def test_a_default_ball_follows_each_cell_and_stays_where_it_is_large_enough():
    problem = evaluation(discount=dj.Axis("discount", [0.8, 0.9]))
    stream = dj.Axis("up", {str(up): Moves(walk(up)) for up in (0.52, 0.9)})
    found = under_each(problem, stream)
    for one, before, up in cells((found, problem, dj.Axis("up", {"0.52": 0.52, "0.9": 0.9}))):
        np.testing.assert_allclose(one.solution, fixed_point([up], one.discount), rtol=1e-6)
        assert (one.regularizer.radius == before.regularizer.radius) == (up == 0.52)


def test_a_radius_that_was_given_stays():
    default, stream = evaluation().regularizer.radius, Moves(walk(0.9))
    assert evaluation(radius=default).under(stream).regularizer.radius == default
    replaced = eqx.tree_at(lambda problem: problem.regularizer, evaluation(), dj.Ball(3.0))
    assert replaced.under(stream).regularizer.radius == 3


def test_without_a_law_td_has_no_default_ball():
    stream = dj.streams.KernelChain(lambda key, state, params: (state + 1) % 3, 0, lambda s: (s, s))
    found = evaluation().under(stream)
    assert found.regularizer.radius == found.gradient_bound == np.inf
    assert evaluation(radius=2.0).under(stream).regularizer.radius == 2


def test_the_default_ball_of_phase_retrieval_holds_the_streams_signal():
    vectors, signal = np.random.default_rng(1).normal(size=(200, 2)), np.array([3.0, 4.0])
    loud = vectors, (vectors @ signal) ** 2
    found = PhaseRetrieval(vectors, loud[1] / 25).under(dj.IID(loud))
    assert np.linalg.norm(signal) < found.regularizer.radius
    assert found.smoothness == pytest.approx(PhaseRetrieval(*loud).smoothness)
    assert PhaseRetrieval(vectors, loud[1] / 25, 1.5).under(dj.IID(loud)).regularizer.radius == 1.5
