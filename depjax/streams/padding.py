"""Finite streams whose tables differ in length, padded so that agents can run together."""

from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from depjax.base import AnyArray, BlockStream, Key, Params, Sample, State
from depjax.base.axis import cells
from depjax.base.protocols import StreamLike
from depjax.streams.finite.refresh import IID, Refresh
from depjax.streams.finite.table import num_rows
from depjax.streams.noise import fine_uniform, uniform_index
from depjax.streams.wrappers import single_samples


def padding_class(stream: StreamLike) -> tuple[int, int] | None:
    """Equal for streams that may be padded to each other's lengths, and None if this one may not.

    The lengths within a class differ by less than a factor 2, so memory stays linear. Chains must
    have one number of states. A step then never reads the ends of their padded lists of moves.
    """
    from depjax.streams import MarkovChain, MetropolisWalk, RandomWalk  # they load scipy.sparse

    source = single_samples(stream)
    # Only the class that says so itself is known to draw nothing but the moves of its chain.
    chain = source.chain if vars(type(source)).get("_follows_chain") else source  # type: ignore[attr-defined]
    if type(chain) in (MarkovChain, RandomWalk, MetropolisWalk):
        return chain.transition.num_states, (len(chain.transition.indices) - 1).bit_length()  # type: ignore[union-attr]
    if type(source) not in (Refresh, IID):
        return None
    table = next(cells(cast(Refresh, source).values))
    columns = jax.tree.leaves(table, is_leaf=lambda node: isinstance(node, eqx.Module))
    return (0, (num_rows(table) - 1).bit_length()) if all(map(eqx.is_array, columns)) else None


def padded(leaf: AnyArray, length: int) -> AnyArray:
    """The array with zeros after its last row."""
    widths = [(0, length - len(leaf))] + [(0, 0)] * (leaf.ndim - 1)
    return jnp.pad(leaf, widths) if isinstance(leaf, jax.Array) else np.pad(leaf, widths)


def without_padding(stream: StreamLike, rows: AnyArray) -> StreamLike:
    """A padded stream that keeps to the first `rows` of its table, if it draws from a table."""

    def is_table(node: object) -> bool:
        return isinstance(node, Refresh)

    return jax.tree.map(
        lambda node: _FirstRows(node, rows) if is_table(node) else node, stream, is_leaf=is_table
    )


class _FirstRows(BlockStream):
    """`Refresh` on a traced number of rows, with the samples that it has on those rows alone."""

    stream: Refresh
    rows: AnyArray

    def init(self, key: Key) -> State:
        return self._draw(key, ()) if self.stream.start is None else self.stream.init(key)

    def noise(self, key: Key, n: int) -> PyTree:
        index_key, coin_key = jax.random.split(key)
        return self._draw(index_key, (n,)), fine_uniform(coin_key, (n,))

    def advance(self, noise: PyTree, state: State, params: Params) -> tuple[Sample, State]:
        return self.stream.advance(noise, state, params)

    def law(self, params: Params = None) -> tuple[Sample, Array]:
        """The padding has no weight. It repeats a true row, at which the loss is finite."""
        places = jnp.arange(num_rows(self.stream.values))
        rows = jnp.minimum(places, self.rows - 1)
        samples = jax.tree.map(lambda column: jnp.asarray(column)[rows], self.stream.values)
        return samples, jnp.where(places < self.rows, 1 / self.rows.astype(float), 0)

    def index(self, state: State) -> Array:
        raise ValueError(
            "a method with a table per state needs the same number of states at every agent; give "
            "the agents tables of one length, or use another method"
        )

    def _draw(self, key: Key, shape: tuple[int, ...]) -> Array:
        return uniform_index(key, shape, num_rows(self.stream.values), self.rows)
