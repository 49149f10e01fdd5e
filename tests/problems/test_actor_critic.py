"""Actor-critic, against relative value iteration and a transcription in NumPy."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.special
import xarray as xr

import depjax as dj
from depjax.config import load_config
from depjax.problems import AverageReward, PolicyOptimization
from depjax.testing import check_problem, check_stream


def process(seed, states=3, actions=2):
    rng = np.random.default_rng(seed)
    return rng.dirichlet(np.ones(states), (states, actions)), rng.normal(size=(states, actions))


P, R = process(0, states=4)
P[:3, :, 3] = P[0, 0, 0] = 0  # state 3 is left for good
P /= P.sum(axis=2, keepdims=True)
PROBLEM = PolicyOptimization(P, R, l2=0.1)
POINT = {"gain": 0.3, "logits": process(1, 4)[1], "values": np.array([0.5, -1.0, 2.0, 0.7])}
STAY_OR_SWITCH = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]


def relative_value_iteration(transitions, rewards):
    """The best reward and a best action for each state. Half steps make any chain aperiodic."""
    values = np.zeros(len(rewards))
    for _ in range(2000):
        worth = rewards + transitions @ values
        values = (values + worth.max(axis=1) - worth[0].max()) / 2
    return worth[0].max(), worth.argmax(axis=1)


def law_and_reward(logits, transitions=P, rewards=R):
    policy = scipy.special.softmax(logits, axis=1)
    law = np.linalg.matrix_power(np.einsum("sa,sat->st", policy, transitions), 4096)[0]
    return law[:, None, None] * policy[..., None] * transitions, law @ np.sum(policy * rewards, 1)


def ascent(params, s, a, following, l2=0.1):
    values, logits = params["values"], params["logits"]
    delta = R[s, a] - params["gain"] + values[following] - values[s]
    actor, critic = -l2 * logits, -np.append(3 * [values[:3].mean()], values[3]) / 4
    actor[s] += delta * (np.eye(2)[a] - scipy.special.softmax(logits[s]))
    critic[s] += delta
    return np.concatenate([[R[s, a] - params["gain"]], actor.ravel(), critic])


def flat(params):
    return np.concatenate([np.ravel(params[name]) for name in ("gain", "logits", "values")])


def test_the_step_the_law_and_the_reward_follow_their_definitions(x64):
    @jax.jit
    def observe(params):
        moves, weights = PROBLEM.stream.law(params)
        gradients = jax.vmap(PROBLEM.gradient, (None, 0))(params, moves)
        return moves, weights, gradients, AverageReward()(PROBLEM, None, params)

    (moves, weights, gradients, reward), expected = observe(POINT), law_and_reward(POINT["logits"])
    np.testing.assert_allclose(weights, expected[0][moves], atol=1e-12)
    assert len(weights) == 25 and reward == pytest.approx(expected[1])
    for k, move in enumerate(np.transpose(moves)):
        found = flat({name: x[k] for name, x in gradients.items()})
        np.testing.assert_allclose(-found, ascent(POINT, *move), atol=1e-12)
    np.testing.assert_allclose(
        PROBLEM.stream.at(POINT).stationary(), expected[0].sum((1, 2)), atol=1e-12
    )


@pytest.mark.parametrize(("seed", "states", "actions"), [(1, 1, 3), (2, 5, 3), (3, 12, 4)])
def test_the_best_policy_is_that_of_relative_value_iteration(seed, states, actions):
    transitions, rewards = process(seed, states, actions)
    best, choices = relative_value_iteration(transitions, rewards)
    problem = PolicyOptimization(transitions, rewards, l2=1e-5)
    assert problem.best_reward() == pytest.approx(best, abs=1e-9)
    assert problem.policy(problem.solution).argmax(axis=1).tolist() == choices.tolist()
    assert best - 2e-3 < problem.solution["gain"] < best


@pytest.fixture(scope="module")
def prediction():
    return dj.theory.predict(PROBLEM, PROBLEM.stream)


@pytest.mark.slow
def test_predict_finds_the_maximum_of_the_penalised_reward(prediction):
    def loss(logits):
        return 0.05 * logits @ logits - law_and_reward(logits.reshape(4, 2))[1]

    best = scipy.optimize.minimize(loss, np.zeros(8), jac="3-point", tol=1e-10).x
    np.testing.assert_allclose(prediction.solution["logits"].ravel(), best, atol=1e-5)
    np.testing.assert_allclose(flat(PROBLEM.solution), flat(prediction.solution), atol=1e-6)
    assert prediction.standard_errors is None


@pytest.mark.slow
def test_the_prediction_is_that_of_a_dense_chain_on_the_moves(prediction):
    here, action, there = moves = np.nonzero(P)

    def kernel(params):
        odds = jax.nn.softmax(params["logits"])[here, action] * P[moves]
        return (there[:, None] == here[None]) * odds[None]

    dense = dj.theory.predict(PROBLEM, dj.streams.StateDependentChain(kernel, moves))
    np.testing.assert_allclose(prediction.covariance, dense.covariance, atol=1e-9)
    np.testing.assert_allclose(flat(prediction.bias), flat(dense.bias), atol=1e-9)


@pytest.mark.slow
def test_runs_reach_the_limit_and_the_best_reward(prediction):
    problem = PolicyOptimization(P, R, l2=dj.Axis("l2", [0.0, 0.1]))
    steps = dj.Gradient(dj.sgd, learning_rate=dj.optim.InversePower(2.0, 0.65, offset=10))
    methods = {"a": dj.methods.Averaged(steps, start=2000)}
    measures = {"reward": AverageReward(), "point": dj.theory.Parameters()}
    result = dj.sweep(problem, problem.stream, methods, measures, seeds=128, samples=50_000)
    ends, (best, choices) = result["a"].isel(samples=-1), relative_value_iteration(P, R)
    assert ends["reward"].attrs["direction"] == "maximize"
    assert best - 0.02 < ends["reward"].sel(l2=0).mean() < best
    chosen = problem.policy(ends["point"].sel(l2=0)).mean(axis=0).argmax(axis=1)
    assert chosen[:3].tolist() == choices[:3].tolist()
    errors = ((ends["point"].sel(l2=0.1) - flat(prediction.solution)) ** 2).sum("point_0")
    ratios = errors.values * 48_000 / np.trace(prediction.covariance)
    assert abs(ratios.mean() - 1) < 3 * ratios.std() / np.sqrt(128) < 0.3


@pytest.mark.slow
def test_the_contracts_hold():
    check_problem(PROBLEM)
    check_stream(PROBLEM.stream, POINT, burn_in=16)


@pytest.mark.slow
def test_a_config_runs_and_resumes(tmp_path):
    (tmp_path / "mine.toml").write_text(f"""
        seeds = 2
        samples = 600
        methods.a = {{ optimizer = "sgd", learning_rate = 0.1 }}
        measures = {{ reward = {{ use = "AverageReward" }}, error = {{ use = "Distance" }} }}
        [problem]
        use = "PolicyOptimization"
        transitions = {P.tolist()}
        rewards = {R.tolist()}
        l2.sweep = [0.1, 0.2]
    """)
    load_config(tmp_path / "mine.toml", ["samples=300"]).run(out=tmp_path / "mine.nc")
    config = load_config(tmp_path / "mine.toml")
    resumed = config.run(out=tmp_path / "mine.nc")["a"].to_dataset()
    xr.testing.assert_equal(resumed, config.run()["a"].to_dataset())
    assert resumed["error"].sizes["l2"] == 2 and np.isfinite(resumed["error"]).all()


def test_a_solution_is_claimed_only_where_it_is_known():
    two_homes = PolicyOptimization(STAY_OR_SWITCH, [[1, -5], [0.9, -5]], l2=1e-3)
    assert two_homes.solution is None and two_homes.best_reward() == pytest.approx(1)
    assert PolicyOptimization(P, R).solution is None
    assert PROBLEM.under(dj.Batched(PolicyOptimization(P, -R).stream, 2)) is PROBLEM
    assert PROBLEM.under(dj.streams.Parallel(dj.Batched(PROBLEM.stream, 2), 3)) is PROBLEM
    assert PROBLEM.under(dj.IID(PROBLEM.stream.moves)).solution is None
    assert PROBLEM.under(PolicyOptimization(*process(5, 4)).stream).solution is None


def test_a_reward_that_rounding_has_spoilt_is_in_doubt():
    problem = PolicyOptimization(STAY_OR_SWITCH, [[0, 0], [1, 0]])
    certify = jax.jit(lambda logits: AverageReward().certify(problem, None, {"logits": logits}))
    stay = np.array([[1.0, 0.0], [1.0, 0.0]])
    assert certify(60 * stay) == (pytest.approx(0.5), 0)
    assert certify(200 * stay).doubt > 0


def test_labelled_tables_are_paired_by_label():
    states, actions = ["w", "x", "y", "z"], ["go", "wait"]
    table = xr.DataArray(P, {"s": states, "a": actions, "t": states}).sel(t=["z", "x", "w", "y"])
    problem = PolicyOptimization(table, pd.DataFrame(R, states, actions).iloc[::-1, ::-1], l2=0.1)
    np.testing.assert_allclose(flat(problem.solution), flat(PROBLEM.solution), atol=1e-6)


def changed(place, row):
    table = P.copy()
    table[place] = row
    return table


@pytest.mark.parametrize(
    ("transitions", "rewards", "message"),
    [
        (P.transpose(1, 0, 2), R, r"put the states first"),
        (P[:, 0], R, r"shape \(states, actions, states\)"),
        (P, R.T, r"rewards must have shape \(4, 2\)"),
        (P, R * np.nan, "rewards must be a number"),
        (changed((1, 0), [1.5, -0.5, 0, 0]), R, r"transitions\[1, 0, 1\] is -0.5"),
        (changed((2, 1), [1, 2, 1, 0]), R, r"transitions\[2, 1\] sums to 4"),
        (changed((2, 1), 0), R, "action is not allowed"),
        (np.stack([np.eye(4)] * 2, 1), R, "no policy leads from state 0 to state 1"),
        ([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[1, 0], [0, 0]], "keeps away from state 1"),
        (changed(2, [0, 0, 1, 0]), R * [[1], [1], [0], [1]], "absorbing state 2"),
    ],
)
def test_a_bad_process_is_refused_with_the_cause(transitions, rewards, message):
    with pytest.raises(ValueError, match=message):
        PolicyOptimization(transitions, rewards)


def test_what_has_no_answer_is_refused():
    free, sgd = PolicyOptimization(P, R), dj.Gradient(dj.sgd, learning_rate=0.1)
    with pytest.raises(ValueError, match="no solution exists without l2"):
        dj.theory.predict(free, free.stream)
    with pytest.raises(ValueError, match="does not read the parameters"):
        dj.theory.exact_moments(PROBLEM, PROBLEM.stream, sgd, [1])
    with pytest.raises(ValueError, match="there is no f; measure AverageReward"):
        dj.Objective()(PROBLEM, PROBLEM.stream.law, POINT)
    with pytest.raises(ValueError, match="the problem is a QuarticBox"):
        AverageReward().check(dj.QuarticBox())
    with pytest.raises(ValueError, match="follows a policy"):
        PROBLEM.stream.law(np.zeros(3))
