"""Streams with a uniform law that do not mix geometrically."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from depjax.base import Axis, Key, Params, Sample, State, trees
from depjax.base.axis import lift
from depjax.base.checks import integer, real
from depjax.streams.finite.table import UniformTable, as_table, num_rows
from depjax.streams.noise import fine_uniform, uniform_index


class SlowingChain(UniformTable):
    """A chain that mixes ever more slowly: step t redraws the state with probability t^(−γ).

    The law is uniform on the n states. The distance from that law at time t, given the state k
    steps earlier, is

        Δ_[t−k,t] = (1 − 1/n)·Π_{s=t−k+1..t} (1 − s^(−γ)) ≈ exp(−k·t^(−γ)).

    The chain meets Assumption 2.2 for γ < 1, but its relaxation time t^γ keeps growing. With the
    step size c/√t, the squared Moreau gradient therefore falls only as t^(γ − 1/2). At γ = 1/2 it
    does not fall at all.

    Args:
        values: An array, or a pytree of arrays, whose first axis lists the states.
        exponent: γ, from 0 (independent draws) to 1.

    Examples:
        >>> import depjax as dj
        >>> round(dj.streams.SlowingChain([-1.0, 1.0], 0.5).delta(1, time=100), 6)
        0.45
    """

    exponent: float

    def __init__(self, values: Sample, exponent: float | Axis) -> None:
        self.values = as_table(values)
        self.exponent = real("exponent", exponent, at_least=0, at_most=1)

    def init(self, key: Key) -> tuple[Array, Array]:
        return jnp.zeros((), jnp.int32), jnp.zeros((), jnp.uint32)  # the first step always redraws

    def noise(self, key: Key, n: int) -> tuple[Array, Array]:
        index_key, coin_key = jax.random.split(key)
        # u < t^(−γ) holds until t = u^(−1/γ), which leaves no power for the step to compute.
        until = jnp.exp(-jnp.log(fine_uniform(coin_key, (n,))) / jnp.asarray(self.exponent))
        return uniform_index(index_key, (n,), num_rows(self.values)), until

    def advance(self, noise: PyTree, state: State, params: Params) -> tuple[Sample, State]:
        (fresh, until), (index, time) = noise, state
        time = time + 1
        index = jnp.where(time.astype(until.dtype) <= until, fresh, index)
        return trees.take(self.values, index), (index, time)

    def delta(self, lag: int, time: int | None = None) -> float:
        """Return Δ_[t−lag,t] of equation (10) at t = `time`, or else its supremum over t."""
        lag, exponent = integer("lag", lag, at_least=0), float(self.exponent)
        value = 1 - 1 / num_rows(self.values)
        time = None if time is None else integer("time", time, at_most=2**32)
        if lag > 0 and (exponent == 0 or (time is not None and lag >= time)):
            return 0.0
        if time is None:
            return value
        for first in range(time - lag + 1, time + 1, 2**20):
            steps = np.arange(first, min(first + 2**20, time + 1), dtype=float)
            value *= float(np.prod(1 - steps**-exponent))
            if value == 0:
                break
        return value


class ScaleMixture(UniformTable):
    """A process that mixes at a polynomial rate, built from many hidden `Refresh` chains.

    Hidden chain j has the relaxation time 2^j. Each step picks a chain j with probability w_j ∝
    2^(−a·j), and emits that chain's value. Given the states of the hidden chains, the distance from
    the uniform law after k steps is

        Δ(k) = (1 − 1/n)·Σ_j w_j·(1 − 2^(−j))^k ≍ k^(−a)    for k well below 2^scales.

    This is an upper bound on equation (10), which conditions on the samples alone. The
    autocovariance falls as k^(−2a). With the step size c/√t, the squared Moreau gradient therefore
    falls as t^(−min(a, 1/2)). A step draws random numbers only for the chain that it picks.

    Args:
        values: An array, or a pytree of arrays, whose first axis lists the n states.
        exponent: a, above 0.
        scales: The number of hidden chains, at most 31.

    Examples:
        >>> import depjax as dj
        >>> stream = dj.streams.ScaleMixture([-1.0, 1.0], exponent=1.0)
        >>> round(stream.delta(1000) / stream.delta(10_000), 1)
        10.0
    """

    exponent: float
    scales: int = eqx.field(static=True)

    def __init__(self, values: Sample, exponent: float | Axis, scales: int | Axis = 30) -> None:
        self.values = as_table(values)
        self.exponent = real("exponent", exponent, above=0)
        self.scales = integer("scales", scales, at_most=31)

    def init(self, key: Key) -> tuple[Array, Array, Array]:
        # Every chain is overdue, so its first visit draws from the law.
        hidden = jnp.zeros(self.scales, jnp.int32)
        return hidden[0], hidden, hidden.astype(jnp.uint32)

    def noise(self, key: Key, n: int) -> tuple[Array, Array, Array]:
        """The chain to pick, and the state and the lifetime that it takes if it is overdue."""
        index_key, key = jax.random.split(key)
        pick, life = fine_uniform(key, (2, n))
        rate = math.log(2) * jnp.asarray(self.exponent, jnp.float32)
        # The inverse of P(j ≥ i), written so that it keeps its digits for small and large rates.
        span = -jnp.expm1(-rate * self.scales)
        tail = jnp.exp(-rate * self.scales) + pick * span
        depth = jnp.where(tail < 0.5, -jnp.log(tail), -jnp.log1p((pick - 1) * span))
        scale = jnp.minimum(depth / rate, self.scales - 1).astype(jnp.int32)
        steps = jnp.log1p(-life) / jnp.log1p(-1 / (1 << scale).astype(jnp.float32))
        lifetime = jnp.minimum(steps, 4e9).astype(jnp.uint32)  # longer than any run
        return scale, uniform_index(index_key, (n,), num_rows(self.values)), lifetime

    def advance(self, noise: PyTree, state: State, params: Params) -> tuple[Sample, State]:
        # A lifetime is geometric, so it does not matter when an overdue chain was last redrawn.
        (scale, fresh, lifetime), (_, hidden, left) = noise, state
        redraw = (jnp.arange(self.scales) == scale) & (left == 0)
        hidden = jnp.where(redraw, fresh, hidden)
        left = jnp.where(redraw, lifetime, jnp.maximum(left, 1) - 1)
        index = trees.take(hidden, scale)
        return trees.take(self.values, index), (index, hidden, left)

    def delta(self, lag: int) -> float:
        """Return Δ(lag), given the states of the hidden chains."""
        lag, scales = integer("lag", lag, at_least=0), np.arange(self.scales)
        weights = 2.0 ** (-float(self.exponent) * scales)
        stay = np.average((1 - 2.0**-scales) ** float(lag), weights=weights)
        return float((1 - 1 / num_rows(self.values)) * stay)

    @property
    def relaxation_time(self) -> float:
        """The relaxation time of the slowest hidden chain."""
        return lift(lambda scales: 2.0 ** (scales - 1), self.scales)
