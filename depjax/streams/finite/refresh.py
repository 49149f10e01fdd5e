"""Independent draws, and the chain that redraws its state at random times."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from depjax.base import Axis, Key, Params, Sample, trees
from depjax.base.axis import lift
from depjax.base.checks import integer, real, require
from depjax.streams.finite.table import UniformTable, as_table, num_rows
from depjax.streams.noise import fine_uniform, uniform_index


class Refresh(UniformTable):
    """A chain that redraws its state uniformly with probability 1/m, and otherwise stays put.

    The stationary law is uniform on the n states for every m. Sweeping m therefore changes how fast
    the chain mixes, and nothing else. After k steps, the total-variation distance from the law is

        Δ(k) = (1 − 1/n)·(1 − 1/m)^k.

    Args:
        values: An array, or a pytree of arrays, whose first axis lists the states.
        relaxation_time: m, at least 1. With m = 1 the draws are independent.
        start: The index of the state before the first step. By default it is drawn uniformly.

    Examples:
        >>> import depjax as dj
        >>> dj.Refresh([-1.0, 1.0], relaxation_time=4).delta(1)
        0.375
    """

    relaxation_time: float
    start: np.int32 | None

    def __init__(
        self, values: Sample, relaxation_time: float | Axis, start: int | Axis | None = None
    ) -> None:
        self.values = as_table(values)
        self.relaxation_time = real("relaxation_time", relaxation_time, at_least=1, at_most=1e15)
        self.start = None if start is None else lift(np.int32, integer("start", start, at_least=0))
        require(
            lambda values, start: start is None or start < num_rows(values),
            "start must be the index of a row of values; got {1}",
            self.values,
            self.start,
        )

    def init(self, key: Key) -> Array:
        if self.start is None:
            return uniform_index(key, (), num_rows(self.values))
        return jnp.asarray(self.start, jnp.int32)

    def noise(self, key: Key, n: int) -> tuple[Array, Array]:
        index_key, coin_key = jax.random.split(key)
        return uniform_index(index_key, (n,), num_rows(self.values)), fine_uniform(coin_key, (n,))

    def advance(self, noise: PyTree, state: Array, params: Params) -> tuple[Sample, Array]:
        index, coin = noise
        state = jnp.where(coin * self.relaxation_time < 1, index, state)
        return trees.take(self.values, state), state

    def stationary(self) -> np.ndarray:
        """Return the stationary law π, in float64."""
        n = num_rows(self.values)
        return np.full(n, 1 / n)

    def delta(self, lag: int) -> float:
        """Return Δ(lag), the largest total-variation distance from π after `lag` steps."""
        lag = integer("lag", lag, at_least=0)
        return (1 - 1 / num_rows(self.values)) * (1 - 1 / float(self.relaxation_time)) ** lag

    def mixing_time(self, eps: float = 0.25) -> int:
        """Return the least lag with `delta(lag)` ≤ `eps`."""
        eps = real("eps", eps, above=0)
        if self.delta(0) <= eps:
            return 0
        if self.relaxation_time == 1:
            return 1
        lag = math.floor(math.log(eps / self.delta(0)) / math.log1p(-1 / self.relaxation_time))
        return lag if self.delta(lag) <= eps else lag + 1


class IID(Refresh):
    """Independent uniform draws from the rows of `values`.

    This is `Refresh` with m = 1, so Δ(k) = 0 for every k ≥ 1.

    Examples:
        >>> import depjax as dj
        >>> dj.IID([-1.0, 1.0]).mixing_time()
        1
    """

    def __init__(self, values: Sample) -> None:
        super().__init__(values, relaxation_time=1)
