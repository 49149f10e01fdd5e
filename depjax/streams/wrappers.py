"""Streams made from other streams."""

import abc
import math
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree

from depjax.base import Axis, BlockStream, Key, Law, Params, Sample, State, trees
from depjax.base.axis import lift
from depjax.base.checks import integer
from depjax.base.protocols import StreamLike, StreamWithLaw
from depjax.streams.sampling import as_block_stream, offers

RUNS, REPLICATES = 64, 8
"""A reference sample comes from so many independent runs, and is split so to show its error."""


class Stacked(BlockStream):
    """A stream that emits several samples in one step, along a new first axis.

    In a sweep the method sees their mean loss, while measures keep to single samples.
    """

    @property
    @abc.abstractmethod
    def unstacked(self) -> StreamLike:
        """A stream with the same state and the same law, whose samples lack that axis."""

    @property
    @abc.abstractmethod
    def samples_per_step(self) -> int:
        """How many of a sweep's samples one step counts."""

    def costs(self, spent: dict[str, ArrayLike]) -> dict[str, ArrayLike]:
        """What a step costs, given what the method says that it spent."""
        return spent


def single_samples(stream: StreamLike) -> StreamLike:
    """The stream of single samples behind any batches or agents."""
    return single_samples(stream.unstacked) if isinstance(stream, Stacked) else stream


def samples_per_step(stream: StreamLike) -> int:
    """How many of a sweep's samples one step of any stream counts."""
    return stream.samples_per_step if isinstance(stream, Stacked) else 1


class Batched(Stacked):
    """Emit n consecutive samples in each step, stacked along a new first axis.

    A sweep counts such a step as n samples. The method sees the batch's mean loss, (1/n)·Σ ℓ(θ,
    x_i), while the measures still refer to single samples. A checkpoint that falls between two
    batches reports the iterate after the earlier batch.

    Args:
        stream: The source of the samples.
        n: The batch size. If it is an `Axis`, each size compiles its own program.

    Examples:
        >>> import jax, depjax as dj
        >>> dj.sample(dj.Batched(dj.IID([-1.0, 1.0]), 3), jax.random.key(0), 5).shape
        (5, 3)
    """

    stream: StreamLike
    n: int = eqx.field(static=True)

    def __init__(self, stream: StreamLike | Axis, n: int | Axis) -> None:
        if isinstance(stream, Batched):
            raise TypeError("this stream is batched already; batch its source once")
        lift(lambda one: _refuse_agents("Batched", one), stream)
        self.stream = cast(StreamLike, stream)
        self.n = integer("n", n)

    @property
    def unstacked(self) -> StreamLike:
        """The source of the samples."""
        return self.stream

    @property
    def samples_per_step(self) -> int:
        """The batch size."""
        return self.n

    def init(self, key: Key) -> State:
        return self.stream.init(key)

    def noise(self, key: Key, n: int) -> PyTree:
        noise = as_block_stream(self.stream).noise(key, n * self.n)
        return jax.tree.map(lambda x: x.reshape(n, self.n, *x.shape[1:]), noise)

    def advance(self, noise: PyTree, state: State, params: Params) -> tuple[Sample, State]:
        return as_block_stream(self.stream).advance_many(noise, state, params)


class Reference(BlockStream):
    """Give a stream a law, in the form of a fixed sample: ∇f(θ) ≈ (1/size)·Σ G(θ, x_i).

    A sweep wraps every stream that has no `law` in a `Reference` with the default settings. Wrap
    the stream yourself to choose the size or the burn-in.

    The sample comes from independent runs of the stream. If those runs have not mixed, the sweep
    lengthens them, and if that does not help, the sweep stops.

    The sample has an error of its own, about σ/√size for gradients whose standard deviation is σ.
    No measure of stationarity can show progress below that error, and the result stores it as the
    measure's floor.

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

    stream: StreamLike
    size: int = eqx.field(static=True)
    burn_in: int = eqx.field(static=True)
    thin: int = eqx.field(static=True)
    seed: int = eqx.field(static=True)

    def __init__(
        self,
        stream: StreamLike | Axis,
        size: int | Axis = 4096,
        burn_in: int | Axis = 1024,
        thin: int | Axis = 64,
        seed: int | Axis = 0,
    ) -> None:
        if isinstance(stream, Batched):
            raise TypeError("a law is over single samples; write Batched(Reference(stream), n)")
        lift(lambda one: _refuse_agents("Reference", one), stream)
        self.stream = cast(StreamLike, stream)
        self.size = integer("size", size)
        self.burn_in = integer("burn_in", burn_in, at_least=0)
        self.thin = integer("thin", thin)
        self.seed = integer("seed", seed, at_least=0, at_most=2**31 - 1)

    @property
    def relaxation_time(self) -> float | None:
        """The relaxation time of the wrapped stream, or None if it has none."""
        return getattr(self.stream, "relaxation_time", None)

    def init(self, key: Key) -> State:
        return self.stream.init(key)

    def noise(self, key: Key, n: int) -> PyTree:
        return as_block_stream(self.stream).noise(key, n)

    def advance(self, noise: PyTree, state: State, params: Params) -> tuple[Sample, State]:
        return as_block_stream(self.stream).advance(noise, state, params)

    def advance_many(self, noise: PyTree, state: State, params: Params) -> tuple[Sample, State]:
        return as_block_stream(self.stream).advance_many(noise, state, params)

    def law(self, params: Params = None) -> tuple[Sample, Array]:
        """Return the reference sample, drawn at `params`, with equal weights."""
        return draw_reference(self, params)[0]


def _refuse_agents(wrapper: str, stream: StreamLike) -> None:
    if isinstance(stream, Stacked) and not isinstance(stream, Batched):
        raise TypeError(
            f"{wrapper} goes around the stream of each agent; write "
            f"Parallel({wrapper}(stream, ...), n)"
        )


def with_law(stream: StreamLike) -> StreamWithLaw:
    """A stream that has a law as it is, and any other in a `Reference`."""
    return cast(StreamWithLaw, stream) if offers(stream, "law") else Reference(stream)


def is_approximate(stream: StreamLike) -> bool:
    """Whether a stream's `law` has an error of its own, which `replicates` can show."""
    return isinstance(stream, Reference) or offers(stream, "law_replicates")


def replicates(stream: StreamLike, law: Law, params: Params) -> tuple[PyTree, Array]:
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
    reference: Reference, params: Params, stretch: Array | int | None = None
) -> tuple[tuple[PyTree, Array], tuple[Array, Array]]:
    """The law of a `Reference`, with its burn-in and thinning `stretch` times as long.

    Also returns what tells whether it has mixed: some features of each sample, and their means
    over all the steps before it, as (runs, times, features).
    """
    size, thin = reference.size, reference.thin
    kept, skipped = math.ceil(size / RUNS), math.ceil(reference.burn_in / thin)
    watched = max(kept, 8)  # however small the sample is, its runs are long enough to be judged

    def stride(key: Key, state: State) -> tuple[PyTree, PyTree]:
        return reference.advance_many(reference.noise(key, thin), state, params)

    def run(number: Array) -> PyTree:
        def leap(state: State, key: Key) -> tuple[PyTree, PyTree]:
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


def _features(samples: Sample) -> Array:
    """Up to 128 entries of each array of a sample, and their sizes, which show a slow scale."""
    leaves = [x.reshape(len(x), -1) for x in jax.tree.leaves(samples) if not trees.is_key(x)]
    columns = [x[:, :: max(1, math.ceil(x.shape[1] / 128))].real.astype(float) for x in leaves]
    return jnp.hstack([*columns, *map(jnp.abs, columns)]) if leaves else jnp.zeros((1, 1))
