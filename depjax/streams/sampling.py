"""Drawing a stream's noise a chunk at a time, and running a stream outside a sweep."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree

from depjax.base import BlockStream, Key, Params, Sample, State, trees
from depjax.base.axis import find_axes
from depjax.base.checks import integer
from depjax.base.protocols import StreamLike

CHUNK = 256
"""Noise is drawn this many steps at a time. Changing it changes every seeded result."""


class _PlainStream(BlockStream):
    """Any stream as a `BlockStream`. The noise of one that has only `step` is a key a step."""

    stream: Any  # a `PlainStream`, whose optional members are looked up as they are needed

    def init(self, key: Key) -> State:
        return self.stream.init(key)

    def noise(self, key: Key, n: int) -> PyTree:
        if offers(self.stream, "advance"):
            return self.stream.noise(key, n)
        return jax.random.split(key, n)

    def advance(self, noise: PyTree, state: State, params: Params) -> tuple[Sample, State]:
        step = self.stream.advance if offers(self.stream, "advance") else self.stream.step
        return step(noise, state, params)

    def advance_many(self, noise: PyTree, state: State, params: Params) -> tuple[Sample, State]:
        if offers(self.stream, "advance_many"):
            return self.stream.advance_many(noise, state, params)
        return super().advance_many(noise, state, params)


def as_block_stream(stream: StreamLike) -> BlockStream:
    """A `BlockStream` as it is, and any other stream with the rest of that protocol."""
    return stream if isinstance(stream, BlockStream) else _PlainStream(stream)


def offers(stream: object, name: str) -> bool:
    """Whether a stream has this optional method. A field or a named tuple's `index` is not one."""
    return callable(getattr(stream, name, None)) and (
        getattr(type(stream), name, None) is not tuple.index
    )


def chunk_noise(stream: StreamLike, key: Key, chunk: ArrayLike) -> PyTree:
    """The noise of the steps from `chunk`·CHUNK on. It depends on nothing but its position."""
    return as_block_stream(stream).noise(jax.random.fold_in(key, chunk), CHUNK)


def over_rows(
    step: Callable[[PyTree, PyTree], PyTree],
    noise: PyTree,
    carry: PyTree,
    first: Array | int,
    last: Array | int,
) -> PyTree:
    """carry ← step(row, carry) for the rows first ≤ i < last of `noise`."""

    def one(index: Array, carry: PyTree) -> PyTree:
        return step(trees.row(noise, index), carry)

    return jax.lax.fori_loop(first, last, one, carry)


def over_steps(
    step: Callable[[PyTree, PyTree], PyTree],
    noise_of: Callable[[Array], PyTree],
    carry: PyTree,
    first: Array | int,
    last: Array | int,
    after_chunk: Callable[[PyTree], PyTree] = lambda carry: carry,
) -> PyTree:
    """The steps first ≤ t < last, with `noise_of(chunk)` called once for each chunk among them."""

    def one(chunk: Array, carry: PyTree) -> PyTree:
        rows = jnp.maximum(first - chunk * CHUNK, 0), jnp.minimum(last - chunk * CHUNK, CHUNK)
        return after_chunk(over_rows(step, noise_of(chunk), carry, *rows))

    return jax.lax.fori_loop(first // CHUNK, (last + CHUNK - 1) // CHUNK, one, carry)


def over_whole_chunks(
    step: Callable[[PyTree, PyTree], PyTree],
    noise: PyTree,
    carry: PyTree,
    first: Array | int,
    last: Array | int,
) -> PyTree:
    """`over_rows` for an accelerator, which runs a loop of fixed length without asking the host.

    A chunk takes all of its steps, and those outside first ≤ i < last change nothing.
    """

    def masked(carry: PyTree, index: Array) -> tuple[PyTree, None]:
        stepped = step(trees.row(noise, index), carry)
        return trees.where((first <= index) & (index < last), stepped, carry), None

    def one(chunk: Array, carry: PyTree) -> PyTree:
        return jax.lax.scan(masked, carry, chunk * CHUNK + jnp.arange(CHUNK))[0]

    return jax.lax.fori_loop(first // CHUNK, (last + CHUNK - 1) // CHUNK, one, carry)


def sample(stream: StreamLike, key: Key, n: int, params: Params = None) -> Sample:
    """Draw n consecutive samples x_1, ..., x_n from a stream, stacked along a new first axis.

    With the same key, a longer draw begins with the samples of a shorter one.

    Args:
        stream: Any stream without axes.
        key: A JAX random key.
        n: The number of steps.
        params: The fixed parameters that a state-dependent chain reads.

    Examples:
        >>> import jax, depjax as dj
        >>> dj.sample(dj.Refresh([-1.0, 1.0], 4), jax.random.key(0), 5).shape
        (5,)
    """
    if axes := find_axes(stream):
        raise ValueError(f"sample needs one stream, but this one has the axes {list(axes)}")
    return _sample(trees.as_arrays(stream), key, integer("n", n), params)


@eqx.filter_jit
def _sample(stream: StreamLike, key: Key, n: int, params: Params) -> Sample:
    start_key, noise_key = jax.random.split(key)
    blocks = as_block_stream(stream)

    def one(state: State, chunk: Array) -> tuple[PyTree, PyTree]:
        samples, state = blocks.advance_many(chunk_noise(blocks, noise_key, chunk), state, params)
        return state, samples

    _, samples = jax.lax.scan(one, blocks.init(start_key), jnp.arange(math.ceil(n / CHUNK)))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:n], samples)
