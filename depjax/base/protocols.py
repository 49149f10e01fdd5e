"""What a regularizer, a stream and a method must do.

Each is an Equinox module. Its arrays and floats are traced, so new numbers need no new
compilation, and any field can hold an `Axis`.
"""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING, Protocol, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree

from depjax.base import trees
from depjax.base.types import Key, Params, Sample, Scalar, ScalarLike, State
from depjax.base.weighted import by_splitting, for_each_entry, is_one_number

if TYPE_CHECKING:
    from depjax.problems import Problem


class Component(eqx.Module):
    """An Equinox module whose methods are ordinary bound methods.

    This lets `jax.jit(box.project)` work. Equinox's own bound methods are pytrees, which `jax.jit`
    cannot hash once the module holds an array.
    """

    __getattribute__ = object.__getattribute__


class Regularizer(Component):
    """The closed convex function r in φ = f + r, equation (15).

    A subclass defines `prox` and `value`. The other methods are optional.
    """

    @abc.abstractmethod
    def prox(self, x: Params, step: ScalarLike) -> Params:
        """The minimiser over y of r(y) + ‖y − x‖² / (2·step)."""

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """The minimiser over y of r(y) + Σ_i (y_i − x_i)² / (2·steps_i). `steps` is shaped like x.

        An optimizer that scales coordinates, such as Adam, needs this map. The default finds it
        by calling `prox` some tens of times, each with a single step. A subclass that has a
        formula can define this method to save that time.
        """
        return by_splitting([self.prox], x, steps)

    @abc.abstractmethod
    def value(self, x: Params) -> Scalar:
        """r(x), which is +inf outside the domain."""

    def distance(self, x: Params, gradient: Params) -> Scalar:
        """dist(−gradient, ∂r(x)), the stationarity gap (27), which `StationarityGap` needs."""
        raise NotImplementedError(
            f"{type(self).__name__} has no distance(x, gradient); define it, or measure "
            "stationarity with MoreauGradient or GradientMapping"
        )

    def gradient_mapping(self, x: Params, gradient: Params, step: ScalarLike) -> Params:
        """(x − prox(x − step·gradient)) / step, equation (9).

        It is computed as gradient + (y − prox(y)) / step at y = x − step·gradient, which keeps
        the gradient even when step·gradient is below the spacing of the floats near x.
        """
        moved = trees.add_scaled(x, -step, gradient)
        return jax.tree.map(
            lambda g, y, z: g + (y - z) / step, gradient, moved, self.prox(moved, step)
        )


class Set(Regularizer):
    """The indicator of a closed convex set Θ. A subclass defines `project`."""

    @abc.abstractmethod
    def project(self, x: Params) -> Params:
        """The nearest point of the set, equation (2)."""

    def contains(self, x: Params) -> Scalar:
        """Whether x is in the set, up to the rounding error of a projection."""
        nearest = self.project(x)
        gap = trees.norm(jax.tree.map(jnp.subtract, x, nearest))
        return gap <= 64 * jnp.finfo(gap.dtype).eps * trees.norm(nearest)

    def prox(self, x: Params, step: ScalarLike | Params) -> Params:
        """The projection for any single step, and `weighted_prox` for a step for each entry."""
        if is_one_number(step):
            return self.project(x)
        return self.weighted_prox(x, for_each_entry(step, x))

    def value(self, x: Params) -> Scalar:
        """0 inside the set and +inf outside."""
        return jnp.where(self.contains(x), 0.0, jnp.inf)


class Stream(Component):
    """A source of dependent samples. A subclass defines `init` and `step`.

    A subclass may also define any of these members, and depjax uses the ones that it finds:

    - `law(params)` returns the stationary law as `(samples, weights)`. Measures average over this
      law. Without it, they average over a long reference sample.
    - `delta(lag)` returns the total-variation distance from the stationary law after `lag` steps,
      equation (10). The paper's bounds need it.
    - `index(state)` returns, for a finite chain, the row of `law` that the stream emitted last.
      Methods that keep a table with one row for each state need it.
    - `relaxation_time` is a number of steps, or None. A report notes when a run lasts only a few
      relaxation times.
    """

    @abc.abstractmethod
    def init(self, key: Key) -> State:
        """Return the state before the first sample."""

    @abc.abstractmethod
    def step(self, key: Key, state: State, params: Params) -> tuple[Sample, State]:
        """Return the next sample and the new state. Only a state-dependent chain reads `params`."""


class BlockStream(Stream):
    """A stream that draws the random numbers of many steps at once, which is several times faster.

    A subclass defines `init`, `noise` and `advance`, and inherits `step`.
    """

    @abc.abstractmethod
    def noise(self, key: Key, n: int) -> PyTree:
        """Return the random numbers of `n` steps, with one row for each step."""

    @abc.abstractmethod
    def advance(self, noise: PyTree, state: State, params: Params) -> tuple[Sample, State]:
        """Return the next sample and the new state, given one row of the noise."""

    def step(self, key: Key, state: State, params: Params) -> tuple[Sample, State]:
        """Draw one row of noise, and advance with it."""
        return self.advance(jax.tree.map(lambda x: x[0], self.noise(key, 1)), state, params)

    def advance_many(self, noise: PyTree, state: State, params: Params) -> tuple[Sample, State]:
        """Take one step for each row of `noise`. Return the stacked samples and the last state."""

        def one_step(state: State, row: PyTree) -> tuple[State, Sample]:
            sample, state = self.advance(row, state, params)
            return state, sample

        state, samples = jax.lax.scan(one_step, state, noise)
        return samples, state


class Method(Component):
    """An algorithm that takes one sample at each step. A subclass defines `init` and `step`.

    The other members have defaults, which suit a method that updates its iterate at every step.
    """

    @abc.abstractmethod
    def init(self, problem: Problem, params: Params, sample: Sample) -> State:
        """Return the state before the first step.

        `sample` shows the shapes of a sample. It does not count towards the run's samples.
        """

    @abc.abstractmethod
    def step(
        self, problem: Problem, key: Key, params: Params, state: State, sample: Sample
    ) -> tuple[Params, State]:
        """Return the next parameters, which must lie in the problem's set, and the new state."""

    def query(self, params: Params, state: State) -> Params:
        """Return the point that the stream sees when it draws the next sample.

        By default it is the iterate. A method that explores, such as a zeroth-order one, returns
        its trial point. The `step` that gets the sample has the same `params` and `state`, so it
        knows what was tried.
        """
        return params

    def output(self, params: Params, state: State) -> Params:
        """Return the point at which measures are taken. By default it is the iterate."""
        return params

    def step_costs(self, state: State) -> dict[str, ArrayLike]:
        """Count what the last step spent, by name. A timed sweep records the sum of each count."""
        return {"updates": 1, "gradients": 1}

    def output_weight(self, state: State) -> ArrayLike:
        """Return the weight of the iterate θ_t, given the state after step t.

        The paper's theorems are about a random iterate θ_τ. `RandomIterate` and `SampledIterate`
        take P(τ = t) to be proportional to this weight. By default all iterates weigh the same.
        """
        return 1.0

    def extrapolate(self, params: Params, state: State) -> Params:
        """Return the point that the method's theorem is about, which `Extrapolated` measures.

        By default it is the iterate. For the heavy ball it lies a little beyond the iterate.
        """
        return params

    def wrap_stream(self, stream: Stream) -> Stream:
        """Return the stream that feeds this method. By default it is the sweep's own stream.

        For example, return `Indexed(stream)` to receive each state's index with its sample.
        """
        return stream

    def check(self, problem: Problem) -> None:
        """Raise an error if the method cannot solve `problem`.

        A sweep calls this before the run, for each combination of its axes' values.
        """

    def check_horizon(self, steps: int, samples_per_step: int) -> None:
        """Raise an error if `steps` is too few for the method, as when a batch would never fill.

        Each step takes `samples_per_step` samples, which is more than 1 under `Batched`.
        """


class PlainSet(Protocol):
    """An object of any class that can stand for a `Set`."""

    def project(self, x: Params, /) -> Params: ...


class PlainPenalty(Protocol):
    """An object of any class that can stand for a `Regularizer`."""

    def prox(self, x: Params, step: ScalarLike, /) -> Params: ...

    def value(self, x: Params, /) -> Array: ...


RegularizerLike: TypeAlias = Regularizer | PlainSet | PlainPenalty


class PlainStream(Protocol):
    """An object of any class that can stand for a `Stream`."""

    def init(self, key: Key, /) -> State: ...

    def step(self, key: Key, state: State, params: Params, /) -> tuple[Sample, State]: ...


StreamLike: TypeAlias = Stream | PlainStream


class StreamWithLaw(PlainStream, Protocol):
    """A stream that knows its stationary law."""

    def law(self, params: Params, /) -> tuple[Sample, Array]: ...


class FiniteStream(StreamWithLaw, Protocol):
    """A stream that can say which row of its law it emitted last."""

    def index(self, state: State, /) -> Array: ...


class StreamWithDelta(StreamWithLaw, Protocol):
    """A stream that knows how fast it mixes."""

    def delta(self, lag: int, /) -> float: ...


class PlainMethod(Protocol):
    """An object of any class that can stand for a `Method`."""

    def init(self, problem: Problem, params: Params, sample: Sample, /) -> State: ...

    def step(
        self, problem: Problem, key: Key, params: Params, state: State, sample: Sample, /
    ) -> tuple[Params, State]: ...
