"""Whatever a user passes as a method, as a `Method`."""

from typing import Any

import optax
from jaxtyping import ArrayLike, PyTree

from depjax.base import Method
from depjax.methods.gradient import Gradient
from depjax.optim.pairing import is_optimizer


def as_method(method: Any) -> Method:
    """A `Method` as it is, an optimizer in a `Gradient`, and a plain object with the defaults."""
    if isinstance(method, Method):
        return method
    has_step = hasattr(method, "init") and hasattr(method, "step")
    if isinstance(method, optax.GradientTransformation) or (is_optimizer(method) and not has_step):
        return Gradient(method)
    if isinstance(method, type) or not has_step:
        raise TypeError(
            "a method is dj.Gradient(optimizer, ...), or an instance with init and step; got "
            f"{method!r:.60}"
        )
    return _PlainMethod(method)


class _PlainMethod(Method):
    method: Any

    def _member(self, name: str) -> Any:
        own = getattr(self.method, name, None)
        return own if callable(own) else getattr(super(), name)

    def init(self, *arguments: Any) -> PyTree:
        return self.method.init(*arguments)

    def step(self, *arguments: Any) -> tuple[PyTree, PyTree]:
        return self.method.step(*arguments)

    def query(self, params: PyTree, state: PyTree) -> PyTree:
        return self._member("query")(params, state)

    def output(self, params: PyTree, state: PyTree) -> PyTree:
        return self._member("output")(params, state)

    def step_costs(self, state: PyTree) -> dict[str, ArrayLike]:
        return self._member("step_costs")(state)

    def output_weight(self, state: PyTree) -> ArrayLike:
        return self._member("output_weight")(state)

    def extrapolate(self, params: PyTree, state: PyTree) -> PyTree:
        return self._member("extrapolate")(params, state)

    def wrap_stream(self, stream: Any) -> Any:
        return self._member("wrap_stream")(stream)

    def check(self, problem: Any) -> None:
        self._member("check")(problem)

    def check_horizon(self, steps: int) -> None:
        self._member("check_horizon")(steps)
