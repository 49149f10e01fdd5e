"""Passes through a table in random order."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from depjax.base import Axis, Key, Params, Sample, State, trees
from depjax.base.checks import flag
from depjax.streams.finite.table import UniformTable, as_table, num_rows
from depjax.streams.noise import random_bits


class Shuffle(UniformTable):
    """Sampling without replacement: each pass emits all n rows once, in a random order.

        x_{k·n + i} = values[σ_k(i)],   for random permutations σ_0, σ_1, ...

    The mean over a whole pass is exactly the table's mean, so the long-run covariance is 0. The
    rows do not form a Markov chain, and the stream has no `delta`. Each seed stores its own order,
    which takes n integers.

    Args:
        values: An array, or a pytree of arrays, whose first axis lists the rows.
        reshuffle: Whether each pass draws its own order. If not, all passes repeat the first.

    Examples:
        >>> import jax, depjax as dj
        >>> drawn = dj.sample(dj.streams.Shuffle([10, 20, 30]), jax.random.key(0), 6)
        >>> drawn.reshape(2, 3).sort().tolist()
        [[10, 20, 30], [10, 20, 30]]
    """

    reshuffle: bool = eqx.field(static=True)

    def __init__(self, values: Sample, reshuffle: bool | Axis = True) -> None:
        self.values = as_table(values)
        self.reshuffle = flag("reshuffle", reshuffle)

    def init(self, key: Key) -> tuple[Array, Array, Array]:
        """Return the last row emitted, the position in the pass, and the order of the pass."""
        order = jax.random.permutation(key, jnp.arange(num_rows(self.values), dtype=jnp.int32))
        return order[-1], jnp.zeros((), jnp.int32), order

    def noise(self, key: Key, n: int) -> Array:
        return random_bits(key, (n,))

    def advance(self, noise: Array, state: State, params: Params) -> tuple[Sample, State]:
        _, place, order = state
        if self.reshuffle:  # one swap of Fisher and Yates's shuffle, so that no step pays for all
            ahead = (noise % (len(order) - place).astype(jnp.uint32)).astype(jnp.int32)
            pair = jnp.stack([place, place + ahead])
            order = order.at[pair].set(trees.take(order, pair[::-1]))
        row = trees.take(order, place)
        return trees.take(self.values, row), (row, (place + 1) % len(order), order)
