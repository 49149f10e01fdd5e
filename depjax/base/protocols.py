"""What a regularizer, a stream and a method must do.

Each is an Equinox module: its arrays and floats are traced, so new numbers never recompile,
and any field can hold an `Axis`.
"""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from depjax.base import trees

Law = Callable[[PyTree], tuple[PyTree, Array]]
"""Maps parameters to `(samples, weights)`: a stream's stationary law π as a weighted table."""


class Component(eqx.Module):
    """A module with Python's own bound methods, so that `jax.jit(box.project)` works.

    Equinox's are pytrees, which `jax.jit` cannot hash once the module holds an array.
    """

    __getattribute__ = object.__getattribute__


class Regularizer(Component):
    """The closed convex function r in φ = f + r, equation (15). Write `prox` and `value`."""

    @abc.abstractmethod
    def prox(self, x: PyTree, step: ArrayLike) -> PyTree:
        """The minimiser over y of r(y) + ‖y − x‖² / (2·step)."""

    @abc.abstractmethod
    def value(self, x: PyTree) -> Array:
        """r(x), which is +inf outside the domain."""

    def distance(self, x: PyTree, gradient: PyTree) -> Array:
        """dist(−gradient, ∂r(x)), the stationarity gap (27). Optional."""
        raise NotImplementedError(
            f"{type(self).__name__} has no distance(x, gradient); define it, or measure "
            "stationarity with MoreauGradient or GradientMapping"
        )

    def gradient_mapping(self, x: PyTree, gradient: PyTree, step: ArrayLike) -> PyTree:
        """(x − prox(x − step·gradient)) / step, equation (9).

        It is computed as gradient + (y − prox(y)) / step at y = x − step·gradient, which keeps
        the gradient even when step·gradient is below the spacing of the floats near x.
        """
        moved = trees.add_scaled(x, -step, gradient)  # type: ignore[operator]
        return jax.tree.map(
            lambda g, y, z: g + (y - z) / step, gradient, moved, self.prox(moved, step)
        )


class Set(Regularizer):
    """The indicator of a closed convex set Θ. Write `project`."""

    @abc.abstractmethod
    def project(self, x: PyTree) -> PyTree:
        """The nearest point of the set, equation (2)."""

    def contains(self, x: PyTree) -> Array:
        """Whether x is in the set, up to the rounding error of a projection."""
        nearest = self.project(x)
        gap = trees.norm(jax.tree.map(jnp.subtract, x, nearest))
        return gap <= 64 * jnp.finfo(gap.dtype).eps * trees.norm(nearest)

    def prox(self, x: PyTree, step: ArrayLike) -> PyTree:
        """The projection, whatever the step."""
        return self.project(x)

    def value(self, x: PyTree) -> Array:
        """0 inside the set and +inf outside."""
        return jnp.where(self.contains(x), 0.0, jnp.inf)


class Stream(Component):
    """A source of dependent samples. Write `init` and `step`.

    These are used when present:

    - `law(params)`: the stationary law, as a `Law`. Without it, measures use a reference sample.
    - `delta(lag)`: the total-variation distance (10) from the law after `lag` steps.
    - `index(state)`: for a finite chain, the row of `law` that was last emitted.
    - `relaxation_time`: a number, or None; reports warn when a run spans too few of them.
    """

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray) -> PyTree:
        """The state before the first sample."""

    @abc.abstractmethod
    def step(self, key: PRNGKeyArray, state: PyTree, params: PyTree) -> tuple[PyTree, PyTree]:
        """Return the next sample and the new state. Only a state-dependent chain reads `params`."""


class BlockStream(Stream):
    """A stream that draws its random numbers many steps at a time, which is several times faster.

    Write `init`, `noise` and `advance`.
    """

    @abc.abstractmethod
    def noise(self, key: PRNGKeyArray, n: int) -> PyTree:
        """The random numbers of `n` steps, along the first axis."""

    @abc.abstractmethod
    def advance(self, noise: PyTree, state: PyTree, params: PyTree) -> tuple[PyTree, PyTree]:
        """Like `step`, with one row of `noise` in place of the key."""

    def step(self, key: PRNGKeyArray, state: PyTree, params: PyTree) -> tuple[PyTree, PyTree]:
        """Draw one row of noise and advance."""
        return self.advance(jax.tree.map(lambda x: x[0], self.noise(key, 1)), state, params)

    def advance_many(self, noise: PyTree, state: PyTree, params: PyTree) -> tuple[PyTree, PyTree]:
        """One step for each row of `noise`, at fixed `params`: the samples and the last state."""
        state, samples = jax.lax.scan(
            lambda s, row: self.advance(row, s, params)[::-1], state, noise
        )
        return samples, state


class Method(Component):
    """An algorithm that takes one sample a step. Write `init` and `step`."""

    @abc.abstractmethod
    def init(self, problem: Any, params: PyTree, sample: PyTree) -> PyTree:
        """The state before the first step. `sample` is there for its shapes, and is not counted."""

    @abc.abstractmethod
    def step(
        self, problem: Any, key: PRNGKeyArray, params: PyTree, state: PyTree, sample: PyTree
    ) -> tuple[PyTree, PyTree]:
        """Return the next parameters, inside the problem's set, and the new state."""

    def query(self, params: PyTree, state: PyTree) -> PyTree:
        """The point that the stream sees when it draws the next sample. By default, the iterate.

        A method that explores, such as a zeroth-order one, returns its trial point. The `step`
        that gets the sample has the same `params` and `state`, so it knows what was tried.
        """
        return params

    def output(self, params: PyTree, state: PyTree) -> PyTree:
        """The point at which measures are taken. By default it is the iterate."""
        return params

    def step_costs(self, state: PyTree) -> dict[str, ArrayLike]:
        """What the step that led to `state` spent. A timed sweep records the sum of each count."""
        return {"updates": 1, "gradients": 1}

    def output_weight(self, state: PyTree) -> ArrayLike:
        """The unnormalised P(τ = t) of the iterate θ_t, given the state after step t."""
        return 1.0

    def extrapolate(self, params: PyTree, state: PyTree) -> PyTree:
        """The point that the method's theorem is about: for heavy ball, not the iterate."""
        return params

    def wrap_stream(self, stream: Any) -> Any:
        """The stream as this method wants to see it, for instance with the index of each state."""
        return stream

    def check(self, problem: Any) -> None:
        """Refuse a problem before the run. A sweep calls this for each combination of values."""

    def check_horizon(self, steps: int) -> None:
        """Refuse a run of so few steps that the method would never do what its name says."""
