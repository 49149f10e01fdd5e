"""Random numbers that are fine enough for rare events and large tables."""

import functools
import math
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from depjax.base import AnyArray, Key
from depjax.base.tracing import cached

Words = TypeVar("Words", Array, np.ndarray)

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


@cached()
@functools.partial(jax.jit, static_argnums=1)
def random_bits(key: Key, shape: tuple[int, ...]) -> Array:
    """Exactly `jax.random.bits(key, shape, uint32)`, about three times as fast on a CPU.

    There JAX runs the twenty rounds of Threefry (Salmon et al., 2011) as a loop through memory.
    Written out, they are one kernel.
    """
    is_default = str(jax.random.key_impl(key)) == "threefry2x32"
    if not is_default or not getattr(jax.config, "jax_threefry_partitionable", True):
        return jax.random.bits(key, shape, jnp.uint32)
    counts = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    first, second = jax.random.key_data(key)
    a, b = threefry(first, second, counts)
    return a ^ b


def threefry(first: Words, second: Words, counts: Words) -> tuple[Words, Words]:
    """The words that the key (first, second) gives the counters (0, counts), in NumPy or JAX."""
    words = first, second, first ^ second ^ _PARITY
    a, b = first, counts + second
    for group in range(1, 6):
        for turn in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = ((b << turn) | (b >> (32 - turn))) ^ a
        a, b = a + words[group % 3], b + (words[(group + 1) % 3] + group)
    return a, b


@cached()
@functools.partial(jax.jit, static_argnums=1)
def fine_uniform(key: Key, shape: tuple[int, ...]) -> Array:
    """Float32 uniforms on [0, 1) for which `u < p` has probability p down to about 1e-17.

    `jax.random.uniform` lies on a grid of 2⁻²³, so it would make any rarer event too common.
    """
    high, low = random_bits(key, (2, *shape)).astype(jnp.float32)
    return jnp.minimum((high + low * 2.0**-32) * 2.0**-32, 1 - 2.0**-24)


@cached()
@functools.partial(jax.jit, static_argnums=(1, 2))
def uniform_index(
    key: Key, shape: tuple[int, ...], size: int, below: AnyArray | None = None
) -> Array:
    """Int32 draws from 0, ..., size − 1, or else from below a traced number of at most `size`."""
    limit = size if below is None else below.astype(jnp.uint32)
    if size > 2**12:  # one 32-bit word would favour some indices by more than a part in 10⁶
        return jax.random.randint(key, shape, 0, limit, jnp.int32)
    return (random_bits(key, shape) % limit).astype(jnp.int32)
