"""Any optax optimizer as a method."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import optax
from jaxtyping import ArrayLike, PyTree

from depjax.base import Key, Method, Params, Sample, State, trees
from depjax.base.axis import lift
from depjax.base.checks import check_keywords, real
from depjax.optim import states
from depjax.optim.extras import example_update, extra_arguments
from depjax.optim.noise import draws, salted
from depjax.optim.pairing import is_optimizer, is_ours, paired_state, proximal_step
from depjax.optim.wrapper import init_unprojected
from depjax.problems import Problem

_UNFIT = {
    optax.LookaheadState: "keeps a fast and a slow copy as its parameters, and a sweep has one",
    optax.contrib.DifferentiallyPrivateAggregateState: (
        "takes a gradient for each example of a batch, and a sweep gives it their mean"
    ),
}


class Gradient(Method):
    """Step along G(θ, x) with an optax optimizer, then apply the problem's regularizer:

        θ_{t+1} = prox(θ_t + update(G(θ_t, x_{t+1}))).

    The prox is taken in the optimizer's own metric, as in `dj.proximal`. An optimizer that mixes
    coordinates has none, and is refused unless the problem is free of sets and penalties.

    The optimizer is built under trace, so a float keyword, or a float inside a schedule, can be
    an `Axis` and never recompiles. An integer stays a Python integer, free to set a shape, unless
    the factory annotates that argument as a float or gives it a float default.

    An `optax.GradientTransformationExtraArgs`, such as a line search or a Polyak step, gets the
    sample's `value`, `grad` and `value_fn`. An optimizer that draws random numbers draws other
    ones for each seed, wherever it keeps its key. A schedule-free optimizer is measured at its
    evaluation point.

    Args:
        factory: Returns a plain, unprojected optax transformation: `dj.sgd`, `optax.adam` or
            your own. A finished transformation works too, with its constants fixed.
        **keywords: The factory's arguments.

    Examples:
        >>> import optax, depjax as dj
        >>> psgd = dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(dj.Axis("c", [0.1, 1.0])))
        >>> adam = dj.Gradient(optax.adam, learning_rate=0.01, b1=dj.Axis("b1", [0.5, 0.9]))
    """

    factory: Callable[..., optax.GradientTransformation]
    keywords: dict[str, PyTree]

    def __init__(
        self,
        factory: Callable[..., optax.GradientTransformation] | optax.GradientTransformation,
        /,
        **keywords: object,
    ) -> None:
        if is_optimizer(factory):
            factory = eqx.Partial(_as_given, factory)
        if not callable(factory):
            raise TypeError(
                f"Gradient needs a function that returns an optimizer, such as dj.sgd; got "
                f"{factory!r:.60}"
            )
        self.factory = factory
        self.keywords = _checked(factory, keywords)

    def _optimizer(self) -> optax.GradientTransformation:
        optimizer = self.factory(**self.keywords)
        if not is_optimizer(optimizer):
            raise TypeError(
                f"the factory must return an optax.GradientTransformation; got {optimizer!r:.60}"
            )
        return optimizer

    def check(self, problem: Problem) -> None:
        optimizer = self._optimizer()
        if is_ours(optimizer):
            return
        params = jax.eval_shape(lambda: problem.initial(jax.random.key(0)))
        state = jax.eval_shape(lambda params: init_unprojected(optimizer, params), params)
        for kind, reason in _UNFIT.items():
            if states.find(state, kind):
                raise ValueError(f"this optimizer {reason}; write it as a dj.base.Method")
        jax.eval_shape(lambda params: self.init(problem, params, None), params)

    def init(self, problem: Problem, params: Params, sample: Sample) -> State:
        optimizer = self._optimizer()
        state = optimizer.init(params)
        if is_ours(optimizer):
            return state
        if draws(optimizer.init, params) or draws(example_update(optimizer), params, state, params):
            optimizer = salted(optimizer)
            state = optimizer.init(params)
        return paired_state(optimizer, problem.regularizer, state, params)

    def step(
        self, problem: Problem, key: Key, params: Params, state: State, sample: Sample
    ) -> tuple[Params, State]:
        gradient, state = problem.gradient(params, sample), states.with_keys_from(state, key)
        extras = {}
        if problem._has("loss"):
            extras = extra_arguments(
                self._optimizer(), state, lambda at: problem.loss(at, sample), params, gradient
            )
        return self.update(problem, params, state, gradient, **extras)

    def update(
        self, problem: Problem, params: Params, state: State, gradient: Params, **extra: Any
    ) -> tuple[Params, State]:
        """The step for a gradient computed elsewhere. `extra` goes to the optimizer's `update`."""
        optimizer = self._optimizer()
        if states.find(state, states.SaltedState):
            optimizer = salted(optimizer)
        new, state = proximal_step(optimizer, problem.regularizer, gradient, state, params, **extra)
        return trees.like(new, params), state

    def output(self, params: Params, state: State) -> Params:
        return states.evaluation_point(params, state)

    def output_weight(self, state: State) -> ArrayLike:
        return states.output_weight(state)

    def extrapolate(self, params: Params, state: State) -> Params:
        return states.extrapolate(params, state)


def _as_given(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    return optimizer


def _checked(factory: Callable[..., object], keywords: dict[str, object]) -> dict[str, object]:
    """Match the keywords to the factory's arguments, and turn integers meant as floats."""
    check_keywords(factory, keywords)
    named = inspect.signature(factory).parameters

    def convert(name: str, value: object) -> object:
        if name == "learning_rate" and value is not None and not callable(value):
            return real(name, value, at_least=0)
        means_float = name == "beta" or (
            name in named
            and (named[name].annotation in (float, "float") or type(named[name].default) is float)
        )
        return float(value) if means_float and type(value) is int else value

    return {name: lift(functools.partial(convert, name), v) for name, v in keywords.items()}
