"""The base class of the methods that choose which gradients an optimizer sees, and when."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, PyTree

from depjax.base import Axis, Key, Method, Params, Sample, State, trees
from depjax.base.axis import lift
from depjax.base.checks import counted, integer, is_abstract
from depjax.methods.forwarding import Forwarding
from depjax.methods.gradient import Gradient
from depjax.optim.pairing import is_optimizer
from depjax.optim.states import with_keys_from
from depjax.problems import Problem

LARGEST_SIZE = 2**24
"""Sizes are traced as floats, and float32 holds every whole number up to this one."""

Optimizer: TypeAlias = Gradient | optax.GradientTransformation | Axis
"""What a `Wrapper` accepts as the method that takes its steps."""


class WrapperState(NamedTuple):
    inner: PyTree
    weight: Array
    memory: PyTree


class Wrapper(Forwarding):
    """A method that hands gradients to a `Gradient`, whose schedule therefore counts updates.

    An iterate that is held for several samples shares its output weight between them, so the
    random output index has the same law over the updates as for the optimizer alone.
    """

    method: Gradient

    _uses_every_gradient: ClassVar[bool] = False

    def __init__(self, method: Optimizer) -> None:
        self.method = lift(self._checked, method)

    @classmethod
    def _checked(cls, method: Optimizer) -> Gradient:
        if is_optimizer(method) and not isinstance(method, Method):
            return Gradient(method)
        if not isinstance(method, Gradient):
            raise TypeError(
                f"{cls.__name__} wraps a Gradient, such as Gradient(sgd, learning_rate=0.1); "
                f"method is a {type(method).__name__}"
            )
        return method

    def _start(
        self, problem: Problem, params: Params, sample: Sample, memory: PyTree
    ) -> WrapperState:
        return WrapperState(self.method.init(problem, params, sample), jnp.zeros(()), memory)

    def _update(
        self,
        problem: Problem,
        key: Key,
        params: Params,
        state: WrapperState,
        gradient: Params,
        sample: Sample,
    ) -> tuple[PyTree, PyTree]:
        """The optimizer's step for a gradient that belongs to no one sample, so has no loss."""
        try:
            return self.method.update(problem, params, with_keys_from(state.inner, key), gradient)
        except TypeError as error:
            # Any other fault in the optimizer is raised again by a step that has the loss.
            self.method.step(problem, key, params, state.inner, sample)
            raise TypeError(
                f"{type(self).__name__} hands on gradients only, and this optimizer needs the loss "
                "too; run it on Batched(stream, n), which gives both"
            ) from error

    def _commit(
        self,
        params: Params,
        state: WrapperState,
        step: Callable[[], tuple[PyTree, PyTree]],
        *,
        due: Array | bool,
        held: Array | float,
        memory: PyTree,
    ) -> tuple[PyTree, WrapperState]:
        """Take the optimizer's `step` if it is `due`. The present iterate lasts `held` samples."""
        stepped, kept = step(), (params, state.inner)
        weight = jnp.asarray(self.method.output_weight(stepped[1]) / held, state.weight.dtype)
        if is_abstract(due):  # of `stepped`, only the weight is then computed
            params, inner = jax.lax.cond(
                due, lambda: trees.promoted(step(), kept), lambda: trees.promoted(kept, stepped)
            )
        else:
            params, inner = stepped if due else kept
        return params, WrapperState(inner, weight, memory)

    def inner_state(self, state: WrapperState) -> State:
        return state.inner

    def step_costs(self, state: WrapperState) -> dict[str, ArrayLike]:
        due = self._updated(state.memory)
        costs = self.method.step_costs(state.inner)
        spent: dict[str, ArrayLike] = {name: jnp.where(due, x, 0) for name, x in costs.items()}
        if self._uses_every_gradient:
            spent["gradients"] = 1
        return spent

    def _updated(self, memory: PyTree) -> Array | bool:
        """Whether the step that left this memory was due."""
        return True

    def output_weight(self, state: WrapperState) -> Array:
        return state.weight

    def _require_an_update(self, steps: int, first: float, setting: str) -> None:
        """Refuse a run that ends before step `first`, at which the first update comes."""
        if steps < first:
            raise ValueError(
                f"{type(self).__name__} makes its first update at step {first:,.0f}, but the run "
                f"has only {counted(steps, 'step')}; lower {setting}, or raise samples"
            )


def traced_size(name: str, value: int | Axis, at_least: int = 1) -> float:
    """A whole number that sets no shape, as a float, so that an axis of them runs together."""
    return lift(float, integer(name, value, at_least=at_least, at_most=LARGEST_SIZE))
