"""TD on any chain, the textbook tasks, and linear stochastic approximation."""

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import depjax as dj
from depjax.problems import (
    TDC,
    LinearApproximation,
    PolicyEvaluation,
    baird_counterexample,
    boyan_chain,
    garnet,
    sutton_walk,
)
from depjax.testing import check_problem

RNG = np.random.default_rng(0)
CHAIN, OTHER = RNG.dirichlet(np.ones(4), (2, 4))
REWARDS, TABLE = RNG.normal(size=(4, 4)), np.eye(4)
VALUES = np.linalg.solve(np.eye(4) - 0.9 * CHAIN, (CHAIN * REWARDS).sum(axis=1))


def run(problem, rate, samples, stream=None):
    """The last iterate of each seed."""
    methods = {"sgd": dj.Gradient(dj.sgd, learning_rate=rate)}
    measures = {"x": dj.theory.Parameters()}
    stream = stream or problem.stream
    result = dj.sweep(
        problem, stream, methods, measures, seeds=16, samples=samples, checkpoints=[samples]
    )
    return result["sgd"]["x"].isel(samples=-1).transpose("seed", ...).values


def assert_mean(points, expected):
    error = points.std(axis=0, ddof=1) / np.sqrt(len(points))
    np.testing.assert_array_less(np.abs(points.mean(axis=0) - expected), 5 * error)
    assert error.max() < 0.02 * np.abs(expected).max()


@pytest.mark.parametrize("behavior", [None, OTHER])
def test_a_table_learns_the_policys_values_on_a_chain_that_is_not_reversible(behavior):
    problem = PolicyEvaluation(CHAIN, REWARDS, TABLE, behavior=behavior)
    np.testing.assert_allclose(problem.solution, VALUES)
    np.testing.assert_allclose(TDC(problem).solution, [VALUES, 0 * VALUES])


def test_a_note_says_when_there_is_no_f():
    problem = PolicyEvaluation(CHAIN, REWARDS, TABLE)
    assert "theorems do not apply" in problem.notes[0]
    with pytest.raises(ValueError, match="there is no f"):
        problem.mean_loss(problem.stream.law, VALUES)
    assert PolicyEvaluation().notes == PolicyEvaluation(CHAIN, REWARDS, TABLE[:, :1]).notes == ()


@pytest.mark.slow
def test_the_checks_for_users_pass_without_an_f():
    check_problem(garnet())


def test_labelled_matrices_follow_the_transition():
    names, order = list("abcd"), [2, 0, 3, 1]
    chain, rewards, other = (pd.DataFrame(x, names, names) for x in (CHAIN, REWARDS, OTHER))
    features = RNG.normal(size=(4, 2))
    mixed = PolicyEvaluation(chain, rewards.iloc[order], features, behavior=other.iloc[:, order])
    plain = PolicyEvaluation(CHAIN, REWARDS, features, behavior=OTHER)
    np.testing.assert_allclose(mixed.solution, plain.solution)


def test_the_episodic_tasks_have_their_textbook_values():
    np.testing.assert_allclose(boyan_chain().solution, [-24, -16, -8, 0], atol=1e-10)
    np.testing.assert_allclose(sutton_walk().solution, (np.arange(1, 20) - 10) / 10, atol=1e-10)


def test_bairds_counterexample_has_its_textbook_values(x64):
    task = baird_counterexample()
    assert np.sqrt(np.mean((task.features @ task.init) ** 2)) == pytest.approx(5.318432)
    matrix = jax.jit(jax.jacfwd(lambda x: task.mean_gradient(task.stream.law, x)))(task.init)
    lowest = np.sort(np.linalg.eigvals(matrix))[:2]
    np.testing.assert_allclose(lowest, [-0.239250, -0.022178], atol=1e-6)


def test_the_mean_step_of_tdc_descends_the_projected_bellman_error(x64):
    task = PolicyEvaluation(CHAIN, REWARDS, psi := RNG.normal(size=(4, 2)), behavior=OTHER)
    law = np.linalg.matrix_power(OTHER, 200)[0]
    gram, theta = psi.T @ (law[:, None] * psi), np.array([0.5, -2.0])

    def pull(x):
        return psi.T @ (law * ((CHAIN * REWARDS).sum(axis=1) + (0.9 * CHAIN - TABLE) @ psi @ x))

    slope = jax.jit(jax.grad(lambda x: pull(x) @ np.linalg.inv(gram) @ pull(x) / 2))(theta)
    params = np.stack([theta, np.linalg.solve(gram, pull(theta))])
    step = jax.jit(lambda x: TDC(task).mean_gradient(task.stream.law, x))(params)
    np.testing.assert_allclose(step, [slope, [0, 0]], atol=1e-10)


@pytest.mark.slow
def test_on_bairds_counterexample_td_diverges_and_tdc_does_not():
    task = baird_counterexample()
    assert np.abs(run(task, 0.005, 10_000) @ task.features.T).min() > 1e3
    values = run(TDC(task), 0.005, 10_000)[:, 0] @ task.features.T
    assert np.abs(values).max() < 3
    assert np.abs(values - 0.99 * values[:, -1:]).max() < 0.05  # the Bellman error


@pytest.mark.slow
def test_td_finds_the_values_of_boyans_chain():
    assert_mean(run(boyan_chain(), dj.InverseSqrt(0.5), 50_000), [-24, -16, -8, 0])


def test_a_garnet_has_its_branching_and_depends_on_its_seed_alone():
    task = garnet(states=12, actions=1, branching=4, seed=3)
    assert np.diff(task.stream.chain.matrix().indptr).tolist() == [4] * 12
    assert eqx.tree_equal(task, garnet(states=12, actions=1, branching=4, seed=3))
    assert not np.allclose(garnet().solution, garnet(seed=1).solution)


@pytest.mark.slow
def test_linear_approximation_finds_the_root_under_the_law_of_a_chain():
    matrices, offsets = (x[:4] for x in LinearApproximation().states)
    chain = dj.MarkovChain(CHAIN, (matrices, offsets))
    problem = LinearApproximation(matrices, offsets, chain.stationary())
    assert_mean(run(problem, dj.InverseSqrt(0.1), 50_000, chain), problem.solution)


def test_a_singular_system_has_its_shortest_solution_or_none():
    np.testing.assert_allclose(LinearApproximation([np.ones((2, 2))], [[2, 2]]).solution, [1, 1])
    assert LinearApproximation([np.ones((2, 2))], [[2, 3]]).solution is None


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"terminal": 4}, "terminal must be at most 3"),
        ({"terminal": [0, 0, 1]}, "one entry for each of the 4 states"),
        ({"terminal": 1}, "terminal state 1 has a reward"),
        ({"terminal": [1, 1, 1, 1]}, "every state is terminal"),
        ({"discount": 1}, "discount must be below 1"),
        ({"behavior": TABLE[[1, 2, 3, 0]]}, "from 0 to 0 and behavior never does"),
        ({"behavior": np.eye(3)}, r"behavior must have shape \(4, 4\)"),
        ({"behavior": 2 * OTHER}, "row 0 of behavior sums to 2"),
        ({"rewards": REWARDS[:, :3]}, r"rewards must have shape \(4, 4\)"),
        ({"init": [1.0]}, r"init must have shape \(4\)"),
    ],
)
def test_a_bad_task_is_refused(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        PolicyEvaluation(**{"transition": CHAIN, "rewards": REWARDS, "features": TABLE} | keywords)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: TDC(dj.QuarticBox()), "task must be one PolicyEvaluation"),
        (lambda: garnet(states=2), "branching must be at most 2"),
        (lambda: LinearApproximation(np.ones((4, 2, 3)), np.ones((4, 2))), r"shape \(4, 2, 2\)"),
        (lambda: LinearApproximation([[[1]], [[-1]]], [[1], [1]]), "mean of matrices is all zeros"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_a_reward_that_pulls_along_a_flat_direction_ends_on_the_ball():
    """Off the policy, A = diag(5 − 6γ, 1 − γ)/3 is singular at γ = 5/6, and b = (1/3, 0)."""
    features, uniform = [[1.0, 0.0], [2.0, 0.0], [0.0, 1.0]], np.full((3, 3), 1 / 3)
    task = dj.problems.PolicyEvaluation(
        np.eye(3)[[1, 1, 2]], [1.0, 0.0, 0.0], features, 5 / 6, radius=3.0, behavior=uniform
    )
    np.testing.assert_allclose([*task.solution, task.minimum], [3, 0, -1], atol=1e-9)


LINE = np.array([[0.5, 0.5, 0, 0], [0.25, 0.25, 0.5, 0], [0, 0.25, 0.25, 0.5], [0, 0, 0, 1]])
RESTARTING = np.vstack([LINE[:3], [1, 0, 0, 0]])


def episode_values(rewards):
    return [*np.linalg.solve(np.eye(3) - 0.9 * LINE[:3, :3], rewards[:3]), 0]


def test_an_absorbing_state_must_be_marked_as_terminal():
    with pytest.raises(ValueError, match=r"state 3 is absorbing.* pass terminal=\[3\]"):
        PolicyEvaluation(LINE, [-1, -1, -1, 0], TABLE)
    task = PolicyEvaluation(LINE, [-1, -1, -1, 0], TABLE, terminal=[3])
    np.testing.assert_allclose(task.solution, [-5.36, -4.32, -2.55, 0], atol=0.005)


@pytest.mark.parametrize("terminal", [3, [3], [0, 0, 0, 1], np.arange(4) == 3])
@pytest.mark.parametrize("transition", [LINE, RESTARTING])
@pytest.mark.parametrize("behavior", [None, OTHER, np.vstack([OTHER[:3], LINE[3]])])
def test_an_episode_ends_on_reaching_a_terminal_state(terminal, transition, behavior):
    task = PolicyEvaluation(transition, [0, 0, 1, 0], TABLE, terminal=terminal, behavior=behavior)
    np.testing.assert_allclose(task.solution, episode_values([0, 0, 1, 0]), atol=1e-12)


def test_a_terminal_states_own_feature_is_drawn_to_zero_so_that_theory_applies():
    task = PolicyEvaluation(RESTARTING, [0, 0, 1, 0], TABLE, terminal=3)
    found = dj.theory.predict(task, task.stream)
    np.testing.assert_allclose(found.solution, [1.032, 1.262, 1.657, 0], atol=5e-4)
    np.testing.assert_allclose(found.covariance[3], 0, atol=1e-9)


def test_terminal_states_go_by_label():
    names = list("abcd")
    chain, rewards = pd.DataFrame(LINE, names, names), pd.Series([0, 1, 0, 0], list("dcba"))
    for terminal in ("d", pd.Series([True, False, False, False], list("dcba"))):
        task = PolicyEvaluation(chain, rewards, TABLE, terminal=terminal)
        np.testing.assert_allclose(task.solution, episode_values([0, 0, 1, 0]), atol=1e-12)
    from_one = pd.DataFrame(LINE, range(1, 5), range(1, 5))
    assert PolicyEvaluation(from_one, [0, 0, 1, 0], TABLE, terminal=4).solution[2] > 1
    with pytest.raises(ValueError, match="label or its position"):
        PolicyEvaluation(from_one, [0, 0, 1, 0], TABLE, terminal=3)


def test_labelled_inputs_that_an_unlabelled_chain_cannot_place_are_refused():
    features, rewards = pd.DataFrame(TABLE, list("abcd")), pd.Series(VALUES, list("abcd"))
    PolicyEvaluation(CHAIN, rewards, features)
    with pytest.raises(ValueError, match="list their labels differently"):
        PolicyEvaluation(CHAIN, rewards[::-1], features)


def test_labelled_starts_and_equations_pair_by_label():
    features, start = pd.DataFrame(TABLE, columns=list("abcd")), pd.Series(VALUES, list("abcd"))
    task = PolicyEvaluation(CHAIN, REWARDS, features, init=start[::-1])
    np.testing.assert_array_equal(task.init, VALUES)
    names = {"state": ["s", "t"], "row": ["x", "y"], "column": ["x", "y"]}
    matrices = xr.DataArray([[[2.0, 1], [0, 3]], [[1, 0], [1, 1]]], names)
    offsets = pd.DataFrame([[1.0, 2], [3, 5]], names["state"], names["row"])
    mixed = LinearApproximation(matrices[:, :, ::-1], offsets.iloc[::-1, ::-1])
    np.testing.assert_allclose(mixed.solution, np.linalg.solve([[3, 1], [1, 4]], [4, 7]))


@pytest.mark.parametrize("n", [30, 200])
@pytest.mark.parametrize("basis", ["table", "rotated", "in odd units"])
def test_a_rare_state_has_its_value(n, basis):
    queue = 0.2 * np.eye(n, k=1) + 0.8 * np.eye(n, k=-1)
    queue[0, 0], queue[-1, -1] = 0.8, 0.2
    features = {
        "table": np.eye(n),
        "rotated": np.linalg.qr(np.random.default_rng(0).normal(size=(n, n)))[0],
        "in odd units": np.tri(n) * np.geomspace(1e-9, 1e12, n),
    }[basis]
    expected = np.linalg.solve(np.eye(n) - 0.9 * queue, -np.arange(n))
    task = PolicyEvaluation(queue, -np.arange(n), features)
    np.testing.assert_allclose(features @ task.solution, expected, rtol=1e-8)
    np.testing.assert_allclose(features @ TDC(task).solution[0], expected, rtol=1e-8)
    assert n != 30 or expected[-1] == pytest.approx(-233.8, abs=0.05)


def test_a_state_that_is_never_visited_is_refused_unless_the_features_fix_its_value():
    chain = [[0, 1, 0], [0, 0.5, 0.5], [0, 0.5, 0.5]]
    with pytest.raises(ValueError, match="never visits state 0"):
        PolicyEvaluation(chain, [1, 1, 1], np.eye(3))
    np.testing.assert_allclose(PolicyEvaluation(chain, [1, 1, 1], np.ones((3, 1))).solution, [10])


def test_units_do_not_change_the_root_of_a_linear_system():
    matrices, offsets = LinearApproximation().states
    units = np.array([1e12, 1.0, 1e-6])
    scaled = LinearApproximation(matrices * units * units[:, None], offsets * units)
    np.testing.assert_allclose(scaled.solution * units, LinearApproximation().solution)
