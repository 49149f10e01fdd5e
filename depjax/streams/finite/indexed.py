"""A finite stream that also says which state each sample came from."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from depjax.base import Axis, BlockStream, Key, Params, Sample, State, Stream, trees
from depjax.base.axis import lift
from depjax.base.protocols import FiniteStream, StreamLike
from depjax.base.tracing import reads
from depjax.streams.sampling import as_block_stream, offers
from depjax.streams.wrappers import Batched, Reference, Stacked


class IndexedSample(eqx.Module):
    """A sample `value` of state `index`, whose stationary probability is `weight`."""

    value: PyTree
    index: Array
    weight: Array
    num_states: int = eqx.field(static=True)


class Indexed(BlockStream):
    """A finite stream whose samples also say which state i they came from, and its weight π(i).

    Use this in a method that keeps a table with one row for each state: return `Indexed(stream)`
    from the method's `wrap_stream`. Each sample then has four fields. `value` is the plain sample,
    `index` is i, `weight` is π(i), and `num_states` is the number of states as a Python integer.
    The stream visits the same states as before, so every method in a sweep still sees the same
    data.

    Args:
        stream: A stream with `index(state)` and a `law` that does not depend on the parameters.

    Examples:
        >>> import jax, depjax as dj
        >>> drawn = dj.sample(dj.streams.Indexed(dj.IID([-1.0, 1.0])), jax.random.key(0), 3)
        >>> drawn.num_states, drawn.weight.tolist()
        (2, [0.5, 0.5, 0.5])
    """

    stream: FiniteStream

    def __init__(self, stream: FiniteStream | Stream | Axis) -> None:
        self.stream = lift(_finite, stream)

    def init(self, key: Key) -> State:
        return self.stream.init(key)

    def noise(self, key: Key, n: int) -> PyTree:
        return as_block_stream(self.stream).noise(key, n)

    def advance(self, noise: PyTree, state: State, params: Params) -> tuple[Sample, State]:
        if jax.tree.leaves(params) and reads(self.stream.law, params):
            raise ValueError(
                "a method with a table per state needs a fixed law, but that of "
                f"{type(self.stream).__name__} depends on the parameters; use another method"
            )
        value, state = as_block_stream(self.stream).advance(noise, state, params)
        index = jnp.asarray(self.stream.index(state), jnp.int32)
        _, weights = self.stream.law(params)
        return IndexedSample(value, index, trees.take(weights, index), len(weights)), state


def _finite(stream: StreamLike) -> StreamLike:
    if isinstance(stream, Batched):
        raise TypeError("a method with a table per state takes single samples; remove Batched")
    if isinstance(stream, Stacked):
        raise TypeError(
            "a method with a table per state follows one chain; wrap it in dj.methods.Local, which "
            "gives each agent a table"
        )
    if not (offers(stream, "index") and offers(stream, "law")):
        name = type(stream.stream if isinstance(stream, Reference) else stream).__name__
        raise TypeError(
            "a method with a table per state needs a finite stream, with index(state) and "
            f"law(params), such as Refresh or MarkovChain; {name} is not one"
        )
    return stream
