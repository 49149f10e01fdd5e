"""The contracts of an optax transformation and of a method."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import ArrayLike, PyTree

from depjax.base import Axis, Key, Method, Params, Sample, State, Stream, trees
from depjax.base.protocols import StreamLike
from depjax.loop.cell import Carry, Cell, Fed, Noise
from depjax.loop.keys import seed_keys
from depjax.methods import Gradient, Local
from depjax.methods.plain import MethodLike, as_method
from depjax.optim.states import find
from depjax.problems import Problem
from depjax.prox import Ball
from depjax.streams import Parallel, Refresh
from depjax.testing.contract import (
    STEPS,
    as_params,
    compiled,
    expect,
    expect_like,
    expect_methods,
    expect_pair,
    expect_same,
    first_not_finite,
    random_like,
    trial_run,
    variants,
)

OptimizerOrFactory: TypeAlias = (
    optax.GradientTransformation | Callable[..., optax.GradientTransformation]
)


def check_optimizer(
    optimizer: OptimizerOrFactory, /, params: Params = None, **keywords: object
) -> None:
    """Check that an optax transformation, or a function that makes one, works in a sweep.

    The optimizer must:

    - run under `jit` and `vmap`, with its float keywords traced;
    - keep the shapes and dtypes of its state;
    - give finite updates from the first step on, and also for a zero gradient;
    - move downhill, which means that Σ_t ⟨update_t, g⟩ < 0 for a constant gradient g.

    An optimizer that reads the loss, such as a line search, needs a problem. Wrap it in `Gradient`
    and use `check_method`.

    Args:
        optimizer: A factory such as `optax.adam`, or a transformation that is built already.
        params: An example of parameters. The default is a dict of a matrix and a vector.
        **keywords: The factory's arguments, as for `Gradient`.

    Raises:
        AssertionError: A rule is broken. The message says what to change.

    Examples:
        >>> import optax
        >>> check_optimizer(optax.sgd, learning_rate=0.1)
    """
    if keywords and not callable(optimizer):
        raise TypeError("keywords are for a factory; pass the function that makes the optimizer")
    default = {"matrix": np.ones((3, 2)), "vector": np.ones(2)}
    params = as_params(default if params is None else params)
    for cell in variants(Gradient(optimizer, **keywords).keywords if keywords else {}):
        _check_optimizer(optimizer, cell, params)


class _Applied(Method):
    """An optimizer on gradients that it is fed. Its state ends with ⟨update, gradient⟩."""

    optimizer: optax.GradientTransformation

    def init(self, problem: Problem, params: Params, sample: Sample) -> State:
        return self.optimizer.init(params), optax.tree.vdot(params, sample)

    def step(
        self, problem: Problem, key: Key, params: Params, state: State, sample: Sample
    ) -> tuple[Params, State]:
        result = self.optimizer.update(sample, state[0], params)
        updates, new = expect_pair(result, "update", "(updates, state)")
        expect_like(updates, params, "the update", "the parameters")
        expect_like(new, state[0], "the state after update", "the state from init")
        return optax.apply_updates(params, updates), (new, optax.tree.vdot(updates, sample))


def _check_optimizer(
    factory: OptimizerOrFactory, keywords: dict[str, object], params: Params
) -> None:
    def trial(keywords: dict[str, object], params: Params) -> PyTree:
        optimizer = factory(**keywords) if callable(factory) else factory
        expect_methods(optimizer, "init(params)", "update(gradient, state, params)")
        slope = random_like(0, params)
        cell = Cell(Problem(gradient=lambda _, g: g, init=0.0), Fed(), _Applied(optimizer))

        def step(carry: Carry, scale: jax.Array) -> tuple[Carry, PyTree]:
            gradient = trees.like(jax.tree.map(lambda g: scale * g, slope), params)
            carry = cell.step(Noise(gradient), carry)
            return carry, carry.method[1]

        carry = cell.prepare(params, (), slope)
        return *trial_run(step, carry, jnp.ones(STEPS)), step(carry, jnp.zeros(()))[1]

    rises, repeated, at_zero = compiled("the optimizer", trial, keywords, params)
    broken = first_not_finite(rises)
    expect(
        broken is None,
        f"update {broken} is not finite for a constant gradient; optax counts steps from 0, so "
        "divide by count + 1",
    )
    expect_same(repeated, "update")
    expect(np.isfinite(at_zero), "a zero gradient gives NaN or an infinity; add ε to the divisor")
    expect(
        rises.sum() < 0,
        "the updates do not go downhill; they are added to the parameters, so return "
        "−step·gradient, or end the chain with optax.scale_by_learning_rate",
    )


def check_method(
    method: MethodLike,
    problem: Problem | Axis | None = None,
    stream: StreamLike | Axis | None = None,
) -> None:
    """Check that a method works in a sweep, by running it for 256 steps.

    The method must:

    - run under `jit` and `vmap`, with its floats traced;
    - keep the shapes and dtypes of the parameters and of its state;
    - return finite parameters that lie in the problem's set, at every step;
    - return points shaped like the parameters from `query`, `output` and `extrapolate`;
    - return numbers of at least 0 from `output_weight` and `step_costs`.

    A query must be finite, but it may lie outside the set. If the method wraps the stream, its
    query may have any shape that its own wrapper reads.

    Args:
        method: A `Method`, or any object with its `init` and `step`.
        problem: The problem to run on. The default starts on the boundary of a ball, and its
            gradients lead out of the ball.
        stream: The stream to run on. By default it is a `Refresh` chain on the problem's `states`.
            If the method has agents, each of them gets such a chain.

    Raises:
        AssertionError: A rule is broken. The message says what to change.

    Examples:
        >>> import depjax as dj
        >>> check_method(dj.Gradient(dj.sgd, learning_rate=0.1))
    """
    is_default = stream is None
    if problem is None:
        problem = Problem(_distance, np.array([0.6, 0.8]), Ball(1.0), smoothness=1.0)
        stream = Refresh([[2.0, 3.0], [3.0, 1.0], [1.0, 2.0]], 2) if stream is None else stream
    if stream is None:
        states = getattr(problem, "states", None)
        if states is None:
            raise TypeError("this problem has no states to draw from; give a stream as well")
        stream = Refresh(states, relaxation_time=2)
    for one, own, source in variants((method, problem, stream)):
        if is_default:
            source = _with_agents(source, one)
        _check_method(one, own, source)


def _with_agents(stream: StreamLike, method: Method) -> StreamLike:
    """A copy of the stream for each agent, if the method has agents."""
    for local in find(method, Local):
        return Parallel(stream, getattr(local.network, "size", 3))
    return stream


def _distance(params: jax.Array, sample: jax.Array) -> jax.Array:
    return jnp.sum(jnp.square(params - sample)) / 2


def _check_method(method: MethodLike, problem: Problem, stream: Stream) -> None:
    expect_methods(
        method, "init(problem, params, sample)", "step(problem, key, params, state, sample)"
    )
    method = as_method(method)
    method.check(problem)
    checked = _Checked(method, wraps_stream=method.wrap_stream(stream) is not stream)
    cell = Cell(problem, stream, checked, counts_costs=True)
    (path, queries, values, weights, costs), repeated = compiled("the method", _run, cell)
    broken, lost = first_not_finite(path), first_not_finite(queries)
    expect(
        lost is None or (broken is not None and broken < lost),
        f"the query is not finite before step {lost}; it is first called on the state from init, "
        "so guard divisions by a count or a norm",
    )
    expect(
        broken is None,
        f"the parameters are not finite after step {broken}; guard divisions by a count or a "
        "norm, or take a smaller step",
    )
    expect_same(repeated, "step")
    outside = first_not_finite(values)
    expect(
        outside is None,
        f"the parameters are outside the problem's set after step {outside}; end each step with "
        "problem.regularizer.prox(params, step_size)",
    )
    expect(
        np.all(np.isfinite(weights) & (weights >= 0)),
        "output_weight must be finite and at least 0, since it is a probability up to a factor",
    )
    expect(
        all(np.all(np.diff(total, prepend=0) >= 0) for total in costs.values()),
        "each of step_costs must be a number that is at least 0",
    )


class _Checked(Method):
    """A method, with what each of its calls returns held against the contract."""

    method: Method
    wraps_stream: bool

    def init(self, problem: Problem, params: Params, sample: Sample) -> State:
        return self.method.init(problem, params, sample)

    def query(self, params: Params, state: State) -> Params:
        point = self.method.query(params, state)
        if not self.wraps_stream:
            expect_like(point, params, "the result of query", "the parameters")
        return point

    def step(
        self, problem: Problem, key: Key, params: Params, state: State, sample: Sample
    ) -> tuple[Params, State]:
        result = self.method.step(problem, key, params, state, sample)
        moved, new = expect_pair(result, "step", "(params, state)")
        expect_like(moved, params, "the first result of step", "the parameters")
        expect_like(new, state, "the state after step", "the state from init")
        for point in (self.method.output, self.method.extrapolate):
            expect_like(
                point(moved, new), params, f"the result of {point.__name__}", "the parameters"
            )
        return moved, new

    def output_weight(self, state: State) -> ArrayLike:
        weight = self.method.output_weight(state)
        expect(jnp.shape(weight) == (), "output_weight must return one number")
        return weight

    def step_costs(self, state: State) -> dict[str, ArrayLike]:
        costs = self.method.step_costs(state)
        holds = isinstance(costs, dict) and all(jnp.shape(x) == () for x in costs.values())
        expect(holds, "step_costs must return a dict with one number for each name")
        return costs

    def wrap_stream(self, stream: Stream) -> Stream:
        return self.method.wrap_stream(stream)


def _run(cell: Cell) -> PyTree:
    def step(carry: Carry, noise: Noise) -> tuple[Carry, PyTree]:
        query = cell.method.query(carry.params, carry.method)
        carry = cell.step(noise, carry)
        value = cell.problem.regularizer.value(carry.params)
        weight = cell.method.output_weight(carry.method)
        costs = {name: total[0] for name, total in carry.costs.items()}
        return carry, (carry.params, query, value, weight, costs)

    keys = seed_keys(0, np.zeros(()))
    return trial_run(step, cell.prepare(*cell.begin(keys)[:3]), cell.noise(keys, 0))
