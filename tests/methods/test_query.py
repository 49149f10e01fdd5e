"""The point that the stream sees."""

import inspect

import numpy as np
import pytest

import depjax as dj
from depjax.base import Method
from depjax.methods import Averaged, Romberg
from depjax.methods.plain import as_method

PROBLEM = dj.Problem(lambda w, x: w * x, 1.0)


class Mirror(dj.base.Stream):
    """Emits the point that it is shown."""

    def init(self, key):
        return ()

    def step(self, key, state, params):
        return params, state


class PlainProbe:
    """Queries the iterate plus the number of steps so far, and moves to the answer."""

    learning_rate = 1.0

    def init(self, problem, params, sample):
        return 0.0

    def query(self, params, state):
        return params + state

    def step(self, problem, key, params, state, sample):
        return self.learning_rate * sample, state + 1


class Probe(Method):
    learning_rate: float = 1.0
    init, query, step = PlainProbe.init, PlainProbe.query, PlainProbe.step


def paths(methods):
    measures = {"w": dj.theory.Parameters()}
    result = dj.sweep(
        PROBLEM, Mirror(), methods, measures, seeds=1, samples=4, checkpoints=range(5)
    )
    return {name: result[name]["w"].isel(seed=0).values for name in methods}


def test_the_stream_sees_the_query_and_by_default_the_iterate():
    found = paths(
        {
            "module": Probe(),
            "plain": PlainProbe(),
            "wrapped": Averaged(PlainProbe()),
            "default": Averaged(dj.Gradient(dj.sgd, learning_rate=0.5)),
        }
    )
    np.testing.assert_array_equal([found["module"], found["plain"]], [[1, 1, 2, 4, 7]] * 2)
    np.testing.assert_allclose(found["wrapped"][1:], np.cumsum([1, 2, 4, 7]) / [1, 2, 3, 4])
    halves = np.cumsum(0.5 ** np.arange(1, 5)) / [1, 2, 3, 4]
    np.testing.assert_allclose(found["default"][1:], halves)


def test_two_runs_cannot_share_the_answers_to_the_queries_of_one():
    with pytest.raises(ValueError, match="this stream reads the parameters"):
        paths({"a": Romberg(Probe())})


def test_a_plain_object_can_have_every_member_of_the_protocol():
    names = [name for name, x in vars(Method).items() if inspect.isfunction(x) and name[0] != "_"]
    calls = []
    members = {name: lambda self, *_, name=name: calls.append(name) for name in names}
    method = as_method(type("Plain", (), members)())
    for name in names:
        getattr(method, name)(*list(inspect.signature(getattr(Method, name)).parameters)[1:])
    assert calls == names
