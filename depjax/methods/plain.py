"""Whatever a user passes as a method, as a `Method`."""

from collections.abc import Callable
from typing import Any, TypeAlias, cast

import optax
from jaxtyping import ArrayLike

from depjax.base import Axis, Key, Method, Params, Sample, State, Stream
from depjax.base.protocols import PlainMethod
from depjax.methods.gradient import Gradient
from depjax.optim.pairing import is_optimizer
from depjax.problems import Problem

MethodLike: TypeAlias = Method | PlainMethod | optax.GradientTransformation | Axis
"""What may be given wherever a method is expected."""


def as_method(method: object) -> Method:
    """A `Method` as it is, an optimizer in a `Gradient`, and a plain object with the defaults."""
    if isinstance(method, Method):
        return method
    has_step = hasattr(method, "init") and hasattr(method, "step")
    if isinstance(method, optax.GradientTransformation) or (is_optimizer(method) and not has_step):
        return Gradient(cast(optax.GradientTransformation, method))
    if isinstance(method, type) or not has_step:
        raise TypeError(
            "a method is dj.Gradient(optimizer, ...), or an instance with init and step; got "
            f"{method!r:.60}"
        )
    return _PlainMethod(cast(PlainMethod, method))


class _PlainMethod(Method):
    method: PlainMethod

    def _member(self, name: str) -> Callable[..., Any]:
        own = getattr(self.method, name, None)
        return own if callable(own) else getattr(super(), name)

    def init(self, problem: Problem, params: Params, sample: Sample) -> State:
        return self.method.init(problem, params, sample)

    def step(
        self, problem: Problem, key: Key, params: Params, state: State, sample: Sample
    ) -> tuple[Params, State]:
        return self.method.step(problem, key, params, state, sample)

    def query(self, params: Params, state: State) -> Params:
        return self._member("query")(params, state)

    def output(self, params: Params, state: State) -> Params:
        return self._member("output")(params, state)

    def step_costs(self, state: State) -> dict[str, ArrayLike]:
        return self._member("step_costs")(state)

    def output_weight(self, state: State) -> ArrayLike:
        return self._member("output_weight")(state)

    def extrapolate(self, params: Params, state: State) -> Params:
        return self._member("extrapolate")(params, state)

    def wrap_stream(self, stream: Stream) -> Stream:
        return self._member("wrap_stream")(stream)

    def check(self, problem: Problem) -> None:
        self._member("check")(problem)

    def check_horizon(self, steps: int, samples_per_step: int) -> None:
        self._member("check_horizon")(steps, samples_per_step)
