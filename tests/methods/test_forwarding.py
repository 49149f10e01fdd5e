"""What all methods that are built around another have in common."""

import inspect

import pytest

import depjax as dj
from depjax.arena.entrants import entrant_of
from depjax.base import Method
from depjax.methods import (
    Averaged,
    DataDrop,
    MiniBatch,
    RandomizedBatching,
    ReverseReplay,
)
from depjax.methods.forwarding import Forwarding

MEMBERS = [name for name, x in vars(Method).items() if inspect.isfunction(x) and name[0] != "_"]
PROBLEM = dj.Problem(lambda w, x: (w - x) ** 2 / 2, 0.0)
SGD = dj.Gradient(dj.sgd, learning_rate=0.5)


class Echo:
    """Answers each call with its name and arguments, and remembers them."""

    def __init__(self):
        self.calls = []

    def __getattr__(self, name):
        def answer(*arguments):
            self.calls.append((name, *arguments))
            return self.calls[-1]

        return answer


class Around(Forwarding):
    method: object


@pytest.mark.parametrize("name", MEMBERS)
def test_every_member_of_the_protocol_is_forwarded(name):
    signature, inner = inspect.signature(getattr(Method, name)), Echo()
    arguments = list(signature.parameters)[1:]
    answer = getattr(Around(inner), name)(*arguments)
    assert inner.calls == [(name, *arguments)]
    if signature.return_annotation != "None":
        assert answer == (name, *arguments)


def test_every_wrapper_has_the_one_base_class():
    kinds = [getattr(dj.methods, name) for name in dj.methods.__all__]
    wrappers = [kind for kind in kinds if "method" in inspect.signature(kind).parameters]
    assert len(wrappers) >= 8 and all(issubclass(kind, Forwarding) for kind in wrappers)


def test_the_arena_counts_the_costs_of_the_method_that_it_enters():
    entered = entrant_of(lambda c: DataDrop(dj.sgd(c), 2), {}).method
    method = next(dj.base.axis.cells(dj.base.axis.replace(entered, fill_horizon)))
    state = method.step(PROBLEM, None, 0.0, method.init(PROBLEM, 0.0, 1.0), 1.0)[1]
    assert method.step_costs(state)["updates"] == 0


def fill_horizon(placeholder, is_static):
    return 10.0 if isinstance(placeholder, dj.base.Horizon) else placeholder


def last_point(method, samples, batch=None):
    stream = dj.IID([2.0] * 5) if batch is None else dj.Batched(dj.IID([2.0] * 5), batch)
    measures = {"w": dj.theory.Parameters()}
    result = dj.sweep(PROBLEM, stream, {"a": method}, measures, seeds=1, samples=samples)
    return result["a"]["w"].isel(samples=-1).item()


@pytest.mark.filterwarnings("error::depjax.base.DepjaxWarning")
@pytest.mark.parametrize(
    ("method", "batch", "fewest", "advice"),
    [
        (MiniBatch(SGD, 8), None, 8, "lower batch_size"),
        (Averaged(DataDrop(SGD, 8)), 3, 24, "lower period"),
        (Averaged(SGD, start=7), None, 8, "nothing would be averaged; lower start"),
        (Averaged(Averaged(SGD, start=10), half_life=2), 4, 12, "lower start"),
        (RandomizedBatching(SGD, 8, cap=1), None, 8, "lower batch_size"),
        (ReverseReplay(SGD, 5, gap=2), None, 8, "lower buffer_size or gap"),
    ],
)
@pytest.mark.slow
def test_a_run_that_ends_before_the_first_update_is_refused(method, batch, fewest, advice):
    with pytest.raises(ValueError, match=advice):
        last_point(method, fewest - 1, batch)
    assert last_point(method, fewest, batch) > 0
