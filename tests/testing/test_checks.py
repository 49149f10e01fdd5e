"""Each check passes what is right, plain objects too, and names the fault in what is not."""

import dataclasses
import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import depjax as dj
from depjax.base import Horizon
from depjax.testing import (
    check_method,
    check_optimizer,
    check_problem,
    check_regularizer,
    check_stream,
)

VALUES = np.array([-1.0, 0.5, 2.0])
CALLS = itertools.count(1)


def scaled(scale, start=0.0, advance=lambda count: count + 1):
    """The factory of an optimizer that multiplies each gradient by `scale(c, count, gradient)`."""

    def factory(c):
        def update(gradient, count, params):
            return jax.tree.map(lambda g: scale(c, count, g) * g, gradient), advance(count)

        return optax.GradientTransformation(lambda params: start, update)

    return factory


def test_right_optimizers_pass(dtype):
    check_optimizer(dj.heavy_ball, learning_rate=dj.InverseSqrt(0.3), beta=0.1)


def test_optimizers_can_be_built_already_or_have_placeholders():
    check_optimizer(optax.adam(0.1), params=[1, 2])
    check_optimizer(lambda T: dj.adagrad_norm(T**-0.5), T=Horizon())


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (scaled(lambda c, t, g: -c if c > 0 else 0), r"jnp.where.*\n.*test_checks.py, line \d+"),
        (scaled(lambda c, t, g: -c / np.linalg.norm(g)), "jax.numpy in place of numpy"),
        (scaled(lambda c, t, g: -c / math.sqrt(t + 1)), r"drop float\(\)"),
        (scaled(lambda c, t, g: -c / jnp.sqrt(t)), "update 1 is not finite"),
        (scaled(lambda c, t, g: -c / jnp.linalg.norm(g)), "zero gradient"),
        (scaled(lambda c, t, g: c), "do not go downhill"),
        (scaled(lambda c, t, g: -c, 0, lambda t: t + 0.5), "dtype float32, against int32"),
        (scaled(lambda c, t, g: -c, 0.0, lambda t: jnp.zeros(2)), r"shape \(2,\), against \(\)"),
        (scaled(lambda c, t, g: -c, None, lambda t: 1.0), "must have the structure"),
        (scaled(lambda c, t, g: -next(CALLS)), "not a pure function"),
        (lambda c: optax.GradientTransformation(lambda p: (), lambda g, s, p: g), "the pair"),
        (lambda c: None, r"no method init\(params\)"),
    ],
)
def test_broken_optimizers_are_told_what_to_mend(factory, message):
    with pytest.raises(AssertionError, match=message):
        check_optimizer(factory, c=0.1)


def test_the_last_value_of_an_axis_is_checked_too():
    with pytest.raises(AssertionError, match="do not go downhill"):
        check_optimizer(scaled(lambda c, t, g: -c), c=dj.Axis("c", [0.1, 0.2, -0.1]))


@dataclasses.dataclass
class PlainMethod:
    def init(self, problem, params, sample):
        return jax.random.key(0)

    def step(self, problem, key, params, state, sample):
        return self.finish(problem, params - 0.1 * problem.gradient(params, sample)), key

    def finish(self, problem, params):
        return problem.regularizer.prox(params, 0.1)


def changed(base, **methods):
    return type(base.__name__, (base,), methods)()


@pytest.mark.slow
def test_right_methods_pass():
    problem = dj.QuarticBox()
    check_method(PlainMethod())
    check_method(
        dj.Gradient(dj.sgd, learning_rate=0.3), problem, dj.Batched(dj.IID(problem.states), 2)
    )


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"finish": lambda self, problem, x: x}, "outside the problem's set after step 1"),
        ({"finish": lambda self, problem, x: x / 0}, "not finite after step 1"),
        ({"finish": lambda self, problem, x: x.astype(jnp.float16)}, "dtype float16"),
        ({"output_weight": lambda self, state: -1.0}, "output_weight must be finite"),
        ({"extrapolate": lambda self, params, state: params[0]}, "result of extrapolate"),
        ({"query": lambda self, params, state: params[0]}, "result of query"),
        ({"query": lambda self, params, state: params / 0}, "query is not finite before step 1"),
        ({"step": None}, r"no method step\(problem, key"),
    ],
)
@pytest.mark.slow
def test_broken_methods_are_told_what_to_mend(methods, message):
    with pytest.raises(AssertionError, match=message):
        check_method(changed(PlainMethod, **methods))


class PlainChain:
    """Two states with the law (2/3, 1/3), which it reaches from state 1."""

    def init(self, key):
        return jnp.int32(1)

    def step(self, key, state, params):
        state = jnp.where(jax.random.uniform(key) < 0.1 * (1 + state), 1 - state, state)
        return jnp.asarray(VALUES)[state], state

    def law(self, params):
        return VALUES[:2], np.array([2 / 3, 1 / 3])


@pytest.mark.parametrize(
    "stream",
    [
        PlainChain(),
        dj.Batched(dj.Refresh({"x": VALUES, "y": np.eye(3, dtype=int)}, 10**6), 2),
        dj.MarkovChain([[0, 1], [1, 0]], start=0),
    ],
    ids=["plain", "frozen", "periodic"],
)
@pytest.mark.slow
def test_right_streams_pass_however_dependent(stream):
    check_stream(stream)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"law": lambda self, p: (VALUES[:2], np.array([0.6, 0.4]))}, "do not follow law"),
        ({"law": lambda self, p: (VALUES[:2], np.array([2.0, 1.0]))}, "sum to 3"),
        ({"law": lambda self, p: (VALUES, np.array([0.5, 0.5]))}, "one weight for each row"),
        ({"index": lambda self, state: 1 - state}, r"index\(state\) must be"),
        ({"step": lambda self, key, s, p: (VALUES[s], s)}, "jax.numpy in place of numpy"),
        ({"step": lambda self, key, s, p: (jnp.log(-1.0 * s), s)}, "sample 1 holds NaN"),
        ({"step": lambda self, key, s, p: (float(next(CALLS)), s)}, "pure"),
    ],
)
@pytest.mark.slow
def test_broken_streams_are_told_what_to_mend(methods, message):
    with pytest.raises(AssertionError, match=message):
        check_stream(changed(PlainChain, **methods))


@pytest.mark.slow
def test_a_slow_stream_that_starts_away_from_its_law_needs_a_longer_burn_in():
    stream = dj.Refresh(VALUES, relaxation_time=50, start=0)
    with pytest.raises(AssertionError, match="raise burn_in"):
        check_stream(stream, runs=512, burn_in=0)
    check_stream(stream, runs=512, burn_in=400)


class PlainSet:
    def project(self, x):
        return jnp.clip(x, -1, 1)


class PlainPenalty:
    def prox(self, x, step):
        return x / (1 + step)

    def value(self, x):
        return jnp.sum(x**2) / 2


@pytest.mark.parametrize("regularizer", [PlainSet(), PlainPenalty(), dj.Simplex(1.0), dj.L1(0.5)])
@pytest.mark.slow
def test_right_regularizers_pass(regularizer):
    check_regularizer(regularizer)


class WrongSign(dj.L1):
    def distance(self, x, gradient):
        return super().distance(x, -gradient)


@pytest.mark.parametrize(
    ("regularizer", "message"),
    [
        (changed(PlainSet, project=lambda self, x: x / jnp.linalg.norm(x)), "NaN .* at 0"),
        (changed(PlainSet, project=lambda self, x: x / 2), "not in the set"),
        (changed(PlainSet, project=lambda self, x: x / jnp.maximum(abs(x).max(), 1)), "nearest"),
        (changed(PlainSet, project=lambda self, x: jnp.where(x < 0, -1.0, 1.0)), "not convex"),
        (changed(PlainPenalty, prox=lambda self, x, step: x / 2), "scale the penalty by step"),
        (changed(PlainPenalty, value=lambda self, x: x**2 / 2), "one number"),
        (WrongSign(0.5), "distance is not 0"),
        (changed(PlainPenalty, weighted_prox=lambda self, x, steps: x / 2), "weighted_prox"),
    ],
)
def test_broken_regularizers_are_told_what_to_mend(regularizer, message):
    with pytest.raises(AssertionError, match=message):
        check_regularizer(regularizer)


def bowl(params, sample):
    return jnp.sum(jnp.array([1.0, 1.0, 1.0, 3.0]) * (params - sample) ** 2) / 2


@pytest.mark.slow
def test_right_problems_pass():
    check_problem(dj.QuarticBox())
    check_problem(dj.Problem(bowl, np.ones(4), None, 3, gradient=jax.grad(bowl)), dj.IID(VALUES))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"smoothness": 2.8}, "smoothness is 2.8, but ∇f changes by 3 "),
        ({"regularizer": dj.Ball(1.0)}, "init is outside"),
        ({"loss": lambda w, x: jnp.linalg.norm(w - 1)}, "NaN or infinite at init"),
        ({"gradient": lambda w, x: w - x}, "not the derivative of f"),
        ({"gradient": lambda w, x: w[:2]}, r"the gradient has shape \(2,\)"),
        ({"loss": eqx.Partial(lambda k, w, x: max(k, 0) * w[0], 1.0)}, "jnp.where"),
    ],
)
@pytest.mark.slow
def test_broken_problems_are_told_what_to_mend(options, message):
    with pytest.raises(AssertionError, match=message):
        check_problem(dj.Problem(**({"loss": bowl, "init": np.ones(4)} | options)), dj.IID(VALUES))


SPIKE = np.append(np.ones(499), 1.3)
STEEP = {  # a loss, its start, its set and its true smoothness
    "a narrow valley": (lambda w, x: jnp.logaddexp(0, 80 * (w - 0.37)), 0.0, None, 1600),
    "one coordinate of 500": (lambda w, x: SPIKE @ w**2 / 2, np.ones(500), None, 1.3),
}


@pytest.mark.parametrize("name", STEEP)
@pytest.mark.slow
def test_a_smoothness_a_tenth_too_small_is_caught_and_the_true_one_passes(name):
    *parts, true = STEEP[name]
    check_problem(dj.Problem(*parts, smoothness=true), dj.IID([1.0]))
    with pytest.raises(AssertionError, match="raise it to at least"):
        check_problem(dj.Problem(*parts, smoothness=0.9 * true), dj.IID([1.0]))


@pytest.mark.slow
def test_a_kink_is_told_apart_from_a_steep_loss():
    stream = dj.IID([1.0, 2.0])
    with pytest.raises(AssertionError, match="has a kink.*Composite"):
        check_problem(dj.Problem(lambda w, x: jnp.abs(w - x), 0.0, smoothness=1e9), stream)
    check_problem(dj.problems.Composite(lambda w, x: w**2 - x, 0.5, weak_convexity=2), stream)
    with pytest.raises(AssertionError, match="weak_convexity is 1.5.*−2"):
        check_problem(dj.problems.Composite(lambda w, x: w**2 - x, 0.5, weak_convexity=1.5), stream)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: check_method(PlainMethod), r"write PlainMethod\(...\)"),
        (lambda: check_method(PlainMethod(), dj.Problem(bowl, np.ones(4))), "give a stream"),
        (lambda: check_problem(dj.Problem(bowl, np.ones(4))), "give a stream"),
        (lambda: check_problem(bowl), "must be a Problem"),
        (lambda: check_optimizer(optax.sgd(0.1), c=1.0), "keywords are for a factory"),
    ],
)
def test_a_wrong_call_is_not_a_failed_check(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_every_combination_of_axes_is_checked():
    class Scaled(dj.Box):
        def project(self, x):
            return super().project(x) * jnp.where(self.lower + self.upper == 1, 0.5, 1)

    with pytest.raises(AssertionError, match="project"):
        check_regularizer(Scaled(dj.Axis("a", [-1.0, -2.0]), dj.Axis("b", [1.0, 2.0])))


@pytest.mark.slow
def test_a_check_that_could_not_look_says_so():
    tiny = dj.Problem(lambda w, x: 50 * (w - x) ** 2, 1.0, dj.Box(1, 1 + 1e-6), smoothness=1.0)
    with pytest.warns(dj.base.DepjaxWarning, match="smoothness could not be checked"):
        check_problem(tiny, dj.IID([1.0]))
    with pytest.raises(ValueError, match="law could not be checked"):
        check_stream(dj.IID([0.0, 1.0]), runs=16)
