"""Data that was recorded once, played in order."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from depjax.base import Axis, Key, Params, Sample, trees
from depjax.base.axis import lift
from depjax.streams.finite.markov import as_row
from depjax.streams.finite.table import UniformTable, as_table, num_rows
from depjax.streams.noise import uniform_index


class Recorded(UniformTable):
    """Emit the n rows of a recorded data set in order, and go back to row 0 after the last.

        x_t = values[(first + t − 1) mod n].

    The stream's law gives every row the same weight. Measures therefore refer to the mean loss over
    the record, and not to the process that produced the record. A record has no `delta`; use
    `depjax.theory.autocorrelation_time` to estimate how dependent its rows are.

    Args:
        values: An array, or a pytree of arrays, whose first axis is time.
        first: The row to emit first, the same for every seed. With None, each seed draws its own.

    Examples:
        >>> import jax, depjax as dj
        >>> dj.sample(dj.streams.Recorded([10, 20, 30]), jax.random.key(0), 5).tolist()
        [10, 20, 30, 10, 20]
    """

    first: np.int32 | None

    def __init__(self, values: Sample, first: int | Axis | None = 0) -> None:
        self.values = as_table(values)
        self.first = as_row("first", first, lift(num_rows, self.values))

    def init(self, key: Key) -> Array:
        n = num_rows(self.values)
        if self.first is None:
            return uniform_index(key, (), n)
        return (jnp.asarray(self.first, jnp.int32) - 1) % n

    def noise(self, key: Key, n: int) -> Array:
        return jnp.zeros(n, bool)  # never read; a loop takes its length from it

    def advance(self, noise: Array, state: Array, params: Params) -> tuple[Sample, Array]:
        state = jnp.where(state + 1 < num_rows(self.values), state + 1, 0)
        return trees.take(self.values, state), state
