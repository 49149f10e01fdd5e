"""Streams made from other streams."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from depjax.base import BlockStream, Law, Stream, trees
from depjax.base.checks import integer
from depjax.streams.sampling import as_block_stream, offers

RUNS, REPLICATES = 64, 8
"""A reference sample comes from so many independent runs, and is split so to show its error."""


class Batched(BlockStream):
    """Emit n consecutive samples in one step, along a new first axis, and count n.

    In a sweep the method sees the batch's mean loss, (1/n)·Σ ℓ(θ, x_i), while measures keep to
    single samples. A checkpoint between two batches reports the iterate after the earlier one.

    Args:
        stream: The source of the samples.
        n: The batch size. As an `Axis` it is looped over.

    Examples:
        >>> import jax, depjax as dj
        >>> dj.sample(dj.Batched(dj.IID([-1.0, 1.0]), 3), jax.random.key(0), 5).shape
        (5, 3)
    """

    stream: Any
    n: int = eqx.field(static=True)

    def __init__(self, stream: Any, n: int) -> None:
        if isinstance(stream, Batched):
            raise TypeError("this stream is batched already; batch its source once")
        self.stream = stream
        self.n = integer("n", n)

    def init(self, key: PRNGKeyArray) -> PyTree:
        return self.stream.init(key)

    def noise(self, key: PRNGKeyArray, n: int) -> PyTree:
        noise = as_block_stream(self.stream).noise(key, n * self.n)
        return jax.tree.map(lambda x: x.reshape(n, self.n, *x.shape[1:]), noise)

    def advance(self, noise: PyTree, state: PyTree, params: PyTree) -> tuple[PyTree, PyTree]:
        return as_block_stream(self.stream).advance_many(noise, state, params)


class Reference(BlockStream):
    """Give a stream a law: a fixed sample of it, so that ∇f ≈ (1/size)·Σ G(θ, x_i).

    A sweep wraps any stream without a `law` in this, with the defaults. Make one yourself to
    choose its size or its burn-in. If the runs have not mixed, the sweep lengthens them, and if
    that does not help it stops. The sample's own error, about σ/√size for gradients of spread σ,
    is a floor under every stationarity measure, and the result stores that floor.

    Args:
        stream: The stream to run and to sample.
        size: The number of reference samples, drawn from up to 64 independent runs.
        burn_in: The steps that each run takes first.
        thin: The steps between two samples of a run.
        seed: The sample's own seed. It is the same for all seeds of a sweep.

    Examples:
        >>> import depjax as dj
        >>> samples, weights = dj.streams.Reference(dj.IID([-1.0, 1.0]), size=512).law(None)
        >>> samples.shape
        (512,)
    """

    stream: Any
    size: int = eqx.field(static=True)
    burn_in: int = eqx.field(static=True)
    thin: int = eqx.field(static=True)
    seed: int = eqx.field(static=True)

    def __init__(
        self, stream: Any, size: int = 4096, burn_in: int = 1024, thin: int = 64, seed: int = 0
    ) -> None:
        if isinstance(stream, Batched):
            raise TypeError("a law is over single samples; write Batched(Reference(stream), n)")
        self.stream = stream
        self.size = integer("size", size)
        self.burn_in = integer("burn_in", burn_in, at_least=0)
        self.thin = integer("thin", thin)
        self.seed = integer("seed", seed, at_least=0, at_most=2**31 - 1)

    @property
    def relaxation_time(self) -> Any:
        """That of the wrapped stream, if it has one."""
        return getattr(self.stream, "relaxation_time", None)

    def init(self, key: PRNGKeyArray) -> PyTree:
        return self.stream.init(key)

    def noise(self, key: PRNGKeyArray, n: int) -> PyTree:
        return as_block_stream(self.stream).noise(key, n)

    def advance(self, noise: PyTree, state: PyTree, params: PyTree) -> tuple[PyTree, PyTree]:
        return as_block_stream(self.stream).advance(noise, state, params)

    def advance_many(self, noise: PyTree, state: PyTree, params: PyTree) -> tuple[PyTree, PyTree]:
        return as_block_stream(self.stream).advance_many(noise, state, params)

    def law(self, params: PyTree = None) -> tuple[PyTree, Array]:
        """The reference sample, drawn at `params`, with equal weights."""
        return draw_reference(self, params)[0]


def with_law(stream: Any) -> Any:
    """A stream that has a law as it is, and any other in a `Reference`."""
    return stream if offers(stream, "law") else Reference(stream)


def is_approximate(stream: Stream) -> bool:
    """Whether a stream's `law` has an error of its own, which `replicates` can show."""
    return isinstance(stream, Reference) or offers(stream, "law_replicates")


def replicates(stream: Stream, law: Law, params: PyTree) -> tuple[PyTree, Array]:
    """Independent tables that each stand for a stream's `law`, along a new first axis."""
    if not isinstance(stream, Reference):
        return stream.law_replicates(params)  # type: ignore[attr-defined]
    samples, weights = law(params)  # its rows are ordered by run
    count = min(REPLICATES, len(weights))
    rows = len(weights) // count
    samples, weights = jax.tree.map(
        lambda x: jnp.asarray(x)[: count * rows].reshape(count, rows, *x.shape[1:]),
        (samples, weights),
    )
    return samples, weights / weights.sum(axis=1, keepdims=True)


def draw_reference(
    reference: Reference, params: PyTree, stretch: Any = None
) -> tuple[tuple[PyTree, Array], tuple[Array, Array]]:
    """The law of a `Reference`, with its burn-in and thinning `stretch` times as long.

    Also returns what tells whether it has mixed: some features of each sample, and their means
    over all the steps before it, as (runs, times, features).
    """
    size, thin = reference.size, reference.thin
    kept, skipped = -(-size // RUNS), -(-reference.burn_in // thin)
    watched = max(kept, 8)  # however small the sample is, its runs are long enough to be judged

    def stride(key: PRNGKeyArray, state: PyTree) -> tuple[PyTree, PyTree]:
        return reference.advance_many(reference.noise(key, thin), state, params)

    def run(number: Array) -> PyTree:
        def leap(state: PyTree, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
            if stretch is not None:
                state = jax.lax.fori_loop(
                    1, stretch, lambda i, s: stride(jax.random.fold_in(key, 2**30 + i), s)[1], state
                )
            samples, state = stride(key, state)
            # Each run keeps another phase, so that a periodic stream shows all of its cycle.
            return state, (trees.take(samples, number % thin), _features(samples).mean(0))

        keys = jax.random.split(jax.random.fold_in(root, number), 1 + skipped + watched)
        found = jax.lax.scan(leap, reference.init(keys[0]), keys[1:])[1]
        return jax.tree.map(lambda x: x[skipped:], found)

    # Sweeps fold seed numbers below 2³¹ into their root key, so this key is none of theirs.
    root = jax.random.key(reference.seed, impl="threefry2x32")
    root = jax.random.fold_in(root, jnp.uint32(2**32 - 1))
    samples, means = jax.vmap(run)(jnp.arange(RUNS))
    table = jax.tree.map(lambda x: x[:, :kept].reshape(-1, *x.shape[2:])[:size], samples)
    if watched > kept:
        samples = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), samples)
    features = _features(samples if watched > kept else table)
    return (table, jnp.full(size, 1 / size)), (features, means)


def _features(samples: PyTree) -> Array:
    """Up to 128 entries of each array of a sample, and their sizes, which show a slow scale."""
    leaves = [x.reshape(len(x), -1) for x in jax.tree.leaves(samples) if not trees.is_key(x)]
    columns = [x[:, :: max(1, -(-x.shape[1] // 128))].real.astype(float) for x in leaves]
    return jnp.hstack([*columns, *map(jnp.abs, columns)]) if leaves else jnp.zeros((1, 1))
