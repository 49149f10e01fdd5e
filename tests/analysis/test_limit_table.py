"""The table "limit" gives a ratio only for a measure that is stationary at θ*."""

import jax.numpy as jnp
import numpy as np
import pytest

import depjax as dj
from depjax.analysis import report
from depjax.problems import AverageReward, PolicyOptimization
from depjax.theory import Distance
from depjax.theory.limit import read_at_limit

pytestmark = pytest.mark.slow
MEAN = {"mean": dj.Gradient(dj.sgd, learning_rate=dj.optim.InversePower(1.0, 1.0))}


def test_a_ratio_is_withheld_in_the_settings_where_the_measure_has_a_slope():
    problem, stream = dj.Problem(lambda w, x: (w - x) ** 2 / 2, 0.0), dj.IID([1.0, 3.0])
    measures = {"error": Distance(point=dj.Axis("to", [2.0, 3.0]), squared=True)}
    result = dj.sweep(problem, stream, MEAN, measures, seeds=8, samples=1000)
    table = report(result, predict=(problem, stream, measures), tables="limit")["limit"]
    (*_, kept, _), (*_, limit, withheld, _) = table.rows
    errors = result["mean"]["error"].sel(to=2.0).isel(samples=-1).values
    assert kept.estimate == pytest.approx(1000 * np.mean(errors), rel=1e-3)
    assert withheld is None and limit == pytest.approx(1 + 1 / 1000)
    assert any("error has a slope at θ*" in note for note in table.notes)


def test_agents_that_are_alike_have_a_ratio_for_the_error_and_none_for_the_reward():
    problem = PolicyOptimization([[[0.9, 0.1], [0.1, 0.9]]] * 2, [[0, 0], [1, 1]], l2=0.2)
    stream = dj.streams.Parallel(problem.stream, 2)
    measures = {"reward": AverageReward(), "error": Distance(squared=True)}
    result = dj.sweep(problem, stream, MEAN, measures, seeds=4, samples=1000)
    reward, error = (
        report(result, name, predict=(problem, stream, measures), tables="limit")["limit"]
        for name in measures
    )
    assert reward.rows[0][2] is None and any("has a slope" in note for note in reward.notes)
    alone = np.trace(dj.theory.predict(problem, problem.stream).covariance)
    assert error.rows[0][1] == pytest.approx(alone / 2000, rel=1e-3)
    assert error.rows[0][2].estimate > 0


@pytest.mark.parametrize(
    ("regularizer", "solution"),
    [(dj.Ball(1.0), [0.8, 0.6]), (dj.Box(-3.5, 3.5), [3.5, 3.0]), (dj.L1(3.5), [0.5, 0.0])],
)
def test_only_a_slope_along_the_face_counts(regularizer, solution):
    problem = dj.Problem(lambda w, x: jnp.sum((w - x) ** 2) / 2, np.zeros(2), regularizer)
    stream = dj.IID(np.array([4.0, 3.0]) + np.vstack([np.eye(2), -np.eye(2)]))
    prediction = dj.theory.predict(problem, stream)

    def has_slope(measure):
        return read_at_limit(prediction, problem, stream.law, measure, [2, 10**6]).has_slope

    assert not has_slope(dj.Objective()).any()
    assert not has_slope(Distance(np.add(solution, 2e-5))).any()
    assert not has_slope(Distance(solution, squared=True)).any()
    assert has_slope(Distance(point=[-3.0, 7.0]))[-1]


def test_the_error_of_an_estimated_solution_is_no_slope():
    problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, 1.0)
    stream = dj.streams.AutoRegressive(0.5)
    curved = dj.Problem(lambda w, x: problem.loss(w, jnp.tanh(x).sum()), 1.0)
    prediction = dj.theory.predict(curved, stream, samples=2**16)
    assert prediction.standard_errors is not None
    for point, expected in [(0.0, False), (1.0, True)]:
        measure = Distance(point=point, squared=True)
        assert read_at_limit(prediction, curved, None, measure, [10**5]).has_slope[0] == expected
