"""Richardson–Romberg extrapolation: two step sizes on one stream."""

import copy
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import ArrayLike, PyTree

from depjax.base import Axis, BlockStream, Key, Method, Params, Sample, State, Stream, trees
from depjax.base.axis import cells, lift
from depjax.base.checks import real, require
from depjax.base.tracing import reads
from depjax.methods.forwarding import Forwarding
from depjax.methods.gradient import Gradient
from depjax.methods.plain import MethodLike, as_method
from depjax.problems import Problem
from depjax.prox.products import is_set
from depjax.streams.sampling import as_block_stream


class RombergState(NamedTuple):
    inner: PyTree
    second_params: PyTree
    second_inner: PyTree
    combined: PyTree


class Romberg(Forwarding):
    """Run a method twice on the same samples, and combine the outputs to cancel the step's bias.

    At a constant step α, the mean iterate is θ* + α·b + o(α), where b grows with the mixing time.
    The second run multiplies the `learning_rate` by a factor f. The term in α then cancels in

        proj( (f·θ_α − θ_{fα}) / (f − 1) ),

    which is this method's output. The combination does not reduce the noise of single iterates,
    so you will usually write `Romberg(Averaged(method))`.

    Both runs get the same random keys, and both count as cost. Output rules such as
    `RandomIterate` take their weights and extrapolated points from the first run. A stream that
    reads the parameters is refused, because the two runs could not share its samples.

    Source: Dieuleveut, Durmus and Bach, "Bridging the gap between constant step size stochastic
    gradient descent and Markov chains", 2020. The projection onto the set is our extension.

    Args:
        method: A method that has a `learning_rate`, either as a keyword of a `Gradient` or as an
            attribute of your own method. The rate may be a number or a schedule, and the method
            may be inside other wrappers.
        factor: f, above 0 and not 1. The method must be stable at the step f·α too.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0)
        >>> method = dj.methods.Romberg(dj.Gradient(dj.sgd, learning_rate=0.25))
        >>> params, state = 0.0, method.init(problem, 0.0, 0.0)
        >>> for sample in [4.0, 4.0]:
        ...     params, state = method.step(problem, None, params, state, sample)
        >>> print(params, method.output(params, state))  # the second run is at 3
        1.75 0.5
    """

    method: Method
    factor: float

    def __init__(self, method: MethodLike, factor: float | Axis = 2.0) -> None:
        self.method = lift(as_method, method)
        self.factor = real("factor", factor, above=0)
        require(lambda f: f != 1, "factor must not be 1: the two runs would be one", self.factor)
        if any(with_rate_times(one, 1.0) is one for one in cells(self.method)):
            raise ValueError(
                "Romberg multiplies a learning_rate, and this method has none; write "
                "Gradient(factory, learning_rate=...), or give your own method that attribute"
            )

    @property
    def _second(self) -> Method:
        return with_rate_times(self.method, self.factor)

    def init(self, problem: Problem, params: Params, sample: Sample) -> RombergState:
        def first_step(factor: ArrayLike) -> PyTree:
            method = with_rate_times(self.method, factor)
            state = method.init(problem, params, sample)
            return method.step(problem, jax.random.key(0), params, state, sample)

        if not reads(first_step, 1.0):
            raise ValueError(
                "Romberg multiplies the method's learning_rate, but its step does not read it; "
                "use it in init or step, and not only in the constructor"
            )
        first, second = (one.init(problem, params, sample) for one in (self.method, self._second))
        return RombergState(first, params, second, self.method.output(params, first))

    def step(
        self,
        problem: Problem,
        key: Key,
        params: Params,
        state: RombergState,
        sample: Sample,
    ) -> tuple[Params, RombergState]:
        params, inner = self.method.step(problem, key, params, state.inner, sample)
        second = self._second.step(problem, key, state.second_params, state.second_inner, sample)
        point = self.method.output(params, inner)
        difference = jax.tree.map(jnp.subtract, point, self._second.output(*second))
        combined = trees.add_scaled(point, 1 / (self.factor - 1), difference)
        return params, RombergState(inner, *second, _projected(problem, combined))

    def output(self, params: Params, state: RombergState) -> Params:
        return state.combined

    def step_costs(self, state: RombergState) -> dict[str, ArrayLike]:
        second = self._second.step_costs(state.second_inner)
        return jax.tree.map(lambda a, b: a + b, self.method.step_costs(state.inner), second)

    def inner_state(self, state: RombergState) -> State:
        return state.inner

    def wrap_stream(self, stream: Stream) -> Stream:
        return _Shared(as_block_stream(self.method.wrap_stream(stream)))

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self._second.check(problem)


class _Shared(BlockStream):
    """A stream that two runs share, which therefore must not follow the parameters of one."""

    stream: BlockStream

    def init(self, key: Key) -> State:
        return self.stream.init(key)

    def noise(self, key: Key, n: int) -> PyTree:
        return self.stream.noise(key, n)

    def advance(self, noise: PyTree, state: State, params: Params) -> tuple[Sample, State]:
        if reads(lambda point: self.stream.advance(noise, state, point), params):
            raise ValueError(
                "Romberg gives two runs the same samples, but this stream reads the parameters, "
                "which differ between them; sweep the two step sizes, and combine their means"
            )
        return self.stream.advance(noise, state, params)


def with_rate_times(method: Method, factor: ArrayLike) -> Method:
    """A copy of `method` with its `learning_rate` times `factor`; `method` itself if it has none.

    The rate may be a keyword of a `Gradient`, or an attribute of the method. Failing both, the
    search goes on in the methods that the fields hold.
    """
    if isinstance(method, Gradient):
        rate = method.keywords.get("learning_rate")
        if rate is None:
            return method
        return _with(method, keywords=method.keywords | {"learning_rate": _times(rate, factor)})
    is_derived = isinstance(getattr(type(method), "learning_rate", None), property)
    if not is_derived and (rate := getattr(method, "learning_rate", None)) is not None:
        return _with(method, learning_rate=_times(rate, factor))
    fields = method._asdict() if hasattr(method, "_asdict") else getattr(method, "__dict__", {})
    inner = {name: one for name, one in fields.items() if callable(getattr(one, "step", None))}
    scaled = {name: with_rate_times(one, factor) for name, one in inner.items()}
    is_changed = any(scaled[name] is not one for name, one in inner.items())
    return _with(method, **scaled) if is_changed else method


def _times(rate: optax.ScalarOrSchedule, factor: ArrayLike) -> optax.ScalarOrSchedule:
    return (lambda count: factor * rate(count)) if callable(rate) else factor * rate


def _with(method: Method, /, **fields: object) -> Method:
    if hasattr(method, "_replace"):
        return method._replace(**fields)
    changed = copy.copy(method)
    for name, value in fields.items():
        object.__setattr__(changed, name, value)
    return changed


def _projected(problem: Problem, point: PyTree) -> PyTree:
    """The nearest point at which the regularizer is finite. A penalty does not shrink it."""
    regularizer = problem.regularizer
    nearest = trees.like(regularizer.prox(point, jnp.zeros(())), point)
    if is_set(regularizer):
        return nearest
    return trees.where(jnp.isposinf(regularizer.value(point)), nearest, point)
