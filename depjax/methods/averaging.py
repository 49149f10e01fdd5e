"""Polyak–Ruppert averaging around any method."""

import math
from typing import NamedTuple, cast

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from depjax.base import (
    Axis,
    BlockStream,
    Horizon,
    Key,
    Method,
    Params,
    Sample,
    State,
    Stream,
    trees,
)
from depjax.base.axis import lift
from depjax.base.checks import integer, real, require
from depjax.methods.forwarding import Forwarding
from depjax.methods.plain import MethodLike, as_method
from depjax.optim import states
from depjax.optim.running import RunningMean
from depjax.problems import Problem
from depjax.streams.finite.indexed import IndexedSample
from depjax.streams.sampling import as_block_stream
from depjax.streams.wrappers import samples_per_step

_LATEST_START = 2_000_000_000


class AveragedState(NamedTuple):
    inner: PyTree
    mean: RunningMean


class Averaged(Forwarding):
    """Run a method unchanged, and output a weighted mean of its iterates.

    For example, `Averaged(sgd, start=1000)` runs `sgd`, and is measured at the mean of the
    iterates that follow sample 1,000. At earlier checkpoints it is measured where `sgd` is.

    Let θ_k be the method's output after the k-th step that ends beyond sample `start`. Then

        θ̄_k = θ̄_{k−1} + γ_k·(θ_k − θ̄_{k−1}),    γ_k = (1 + p)/(k + p).

    With p = 0, θ̄ is the plain mean. The plain mean attains the statistical limit when the steps
    are those of `InversePower` with a power between ½ and 1. The sum is compensated for rounding,
    so it stays accurate over 10⁸ samples in float32.

    Sources: Polyak and Juditsky, "Acceleration of stochastic approximation by averaging", 1992;
    for p > 0, Shamir and Zhang, "Stochastic gradient descent for non-smooth optimization", 2013.

    Args:
        method: Any method. If the method keeps an iterate for several samples, that iterate
            counts once for each of them.
        start: The number of samples to leave out. It counts samples under `Batched` too. A
            sweep that would leave out all of its samples is refused.
        fraction: An alternative to `start`. With 0.5, the mean is over the last half of the
            sweep's samples. Such a run starts again when you raise the number of samples.
        power: p, at least 0. The weight of θ_k is k·(k + 1)···(k + p − 1), which is about k^p.
        half_life: An alternative to `power`. The weight of an iterate halves each time that this
            many more samples arrive. The weights are scaled to sum to 1, so the first iterates
            get no extra weight.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0)
        >>> method = dj.methods.Averaged(dj.Gradient(dj.sgd, learning_rate=1.0), start=1)
        >>> params, state = 0.0, method.init(problem, 0.0, 0.0)
        >>> for sample in [9.0, 1.0, 3.0]:
        ...     params, state = method.step(problem, None, params, state, sample)
        ...     print(params, method.output(params, state))
        9.0 9.0
        1.0 1.0
        3.0 2.0
    """

    method: Method
    start: float
    fraction: float | None
    power: float | None
    half_life: float | None
    _horizon: Horizon | float | None

    def __init__(
        self,
        method: MethodLike,
        start: int | Axis = 0,
        fraction: float | Axis | None = None,
        power: float | Axis = 0,
        half_life: float | Axis | None = None,
    ) -> None:
        self.method = lift(as_method, method)
        self.start = lift(float, integer("start", start, at_least=0, at_most=_LATEST_START))
        self.power = real("power", power, at_least=0)
        if isinstance(self.power, float) and self.power == 0:
            self.power = None
        self.fraction = self.half_life = self._horizon = None
        if fraction is not None:
            self.fraction = real("fraction", fraction, above=0, at_most=1)
            self._horizon = Horizon()
            require(lambda start: start == 0, "give start or fraction, not both", self.start)
        if half_life is not None:
            self.half_life = real("half_life", half_life, above=0)
            require(lambda power: not power, "give power or half_life, not both", self.power)

    def init(self, problem: Problem, params: Params, sample: Sample) -> AveragedState:
        if isinstance(self._horizon, Horizon):
            raise ValueError("only a sweep knows the horizon that a fraction is of; give start")
        sample, batch_size = _unpacked(sample)
        inner = self.method.init(problem, params, sample)
        is_weighted = self.power is not None or self.half_life is not None
        mean = RunningMean.at(
            self.method.output(params, inner),
            count=-(self._samples_left_out() // batch_size),
            is_plain=not is_weighted and not states.find(inner, RunningMean),
        )
        return AveragedState(inner, mean)

    def step(
        self,
        problem: Problem,
        key: Key,
        params: Params,
        state: AveragedState,
        sample: Sample,
    ) -> tuple[Params, AveragedState]:
        sample, batch_size = _unpacked(sample)
        params, inner = self.method.step(problem, key, params, state.inner, sample)
        share = self._share(jnp.maximum(state.mean.count + 1, 1).astype(float), batch_size)
        mean = state.mean.including(self.method.output(params, inner), share)
        return params, AveragedState(inner, mean)

    def check_horizon(self, steps: int, samples_per_step: int) -> None:
        if self.start and self.start // samples_per_step >= steps:
            raise ValueError(
                f"Averaged leaves out the first {self.start:,.0f} samples, but the run gives it "
                f"only {steps * samples_per_step:,}, so nothing would be averaged; lower start, "
                "raise samples, or give a fraction in place of start"
            )
        super().check_horizon(steps, samples_per_step)

    def _samples_left_out(self) -> Array:
        if self.fraction is None:
            return jnp.asarray(self.start).astype(jnp.int32)
        return jnp.round((1 - self.fraction) * cast(float, self._horizon)).astype(jnp.int32)

    def _share(self, count: Array, batch_size: int) -> Array:
        """γ_k: the newest iterate's part of all the weight so far."""
        if self.half_life is None:
            return 1 / count if self.power is None else (1 + self.power) / (count + self.power)
        rate = math.log(2) * batch_size / self.half_life
        return jnp.expm1(-rate) / jnp.expm1(-rate * count)

    def output(self, params: Params, state: AveragedState) -> Params:
        return trees.like(state.mean.value, self.method.output(params, state.inner))

    def inner_state(self, state: AveragedState) -> State:
        return state.inner

    def wrap_stream(self, stream: Stream) -> Stream:
        wrapped, size = self.method.wrap_stream(stream), samples_per_step(stream)
        return _Sized(as_block_stream(wrapped), size) if size > 1 else wrapped


class _Batch(IndexedSample):
    """A batch with its size. Measures see only the `value`, as with any `IndexedSample`."""

    inner: PyTree
    size: int = eqx.field(static=True)


class _Sized(BlockStream):
    """A batched stream whose samples carry the batch size, which a method could not tell."""

    stream: BlockStream
    size: int = eqx.field(static=True)

    def init(self, key: Key) -> State:
        return self.stream.init(key)

    def noise(self, key: Key, n: int) -> PyTree:
        return self.stream.noise(key, n)

    def advance(self, noise: PyTree, state: State, params: Params) -> tuple[_Batch, PyTree]:
        batch, state = self.stream.advance(noise, state, params)
        value = batch.value if isinstance(batch, IndexedSample) else batch
        return _Batch(value, jnp.int32(0), jnp.ones(()), 1, batch, self.size), state


def _unpacked(sample: Sample) -> tuple[PyTree, int]:
    return (sample.inner, sample.size) if isinstance(sample, _Batch) else (sample, 1)
