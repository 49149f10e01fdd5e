"""Matrices, streams and iterables of chunks, behind one way to draw training rows."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, Protocol, TypeAlias, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from depjax.base import BlockStream, trees
from depjax.base.axis import find_axes
from depjax.base.checks import as_array, holds_numbers, suggest, warn, widened
from depjax.base.protocols import StreamLike
from depjax.learn.settings import CHAINS
from depjax.streams import Batched, GlauberChain, Graph, MotifChain, PivotChain
from depjax.streams.finite.labels import in_order, is_count, labels_of
from depjax.streams.finite.transition import Matrix
from depjax.streams.sampling import as_block_stream

DEFAULT_K = 20
DEFAULT_SAMPLES = 102_400
HOLDOUT = 1024
PREVIEW_ROWS = 512
FEWEST_TO_HOLD_OUT = 50
BUFFER_ENTRIES = 2**23
BUFFER_ROWS = 2**15
STREAM_ROWS = 1024
THINNING = 8
MOST_EMPTY_CHUNKS = 10_000

Columns = tuple[str | int, ...] | None

Source: TypeAlias = Graph | StreamLike | Matrix | Iterable[Matrix]
"""What a dictionary can be learned from."""


class Feed(Protocol):
    """A source of rows. Every row that it hands out is finite."""

    features: int
    k: int | None
    """The side of a patch, when the rows come from a motif chain."""
    columns: Columns
    """The names of the features, when the rows come from a labelled table."""
    default_samples: int | None
    """None when the source itself decides when to stop."""
    evaluation: np.ndarray
    """The rows of the learning curve."""
    held_out: bool
    """Whether training leaves those rows alone."""
    nonnegative: bool
    """Set to refuse a negative entry from then on."""

    def preview(self, rng: np.random.Generator) -> np.ndarray:
        """Training rows in random order, from which defaults and first atoms are chosen."""

    def has_negative(self) -> bool:
        """Whether the data that can be seen now holds a negative entry."""

    def blocks(self, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Training rows, at most `size` at a time."""


def motif_chain(graph: Graph, k: int | None, name: str | None, paths: bool) -> MotifChain:
    """The chain of this name, by default the exact pivot chain with patches of 20 nodes."""
    k = DEFAULT_K if k is None else k
    if name not in (None, *CHAINS):
        raise ValueError(f"unknown chain {name!r}{suggest(str(name), CHAINS)}")
    if name == "glauber":
        return GlauberChain(graph, k, paths=paths)
    return PivotChain(graph, k, exact=name != "approximate-pivot", paths=paths)


def chain_name(chain: MotifChain) -> str:
    """The name under which `motif_chain` builds a chain of this kind."""
    if isinstance(chain, PivotChain):
        return "pivot" if chain.exact else "approximate-pivot"
    return "glauber"


def open_feed(source: Source, holdout: int, seed: int, columns: Columns = None) -> Feed:
    """Recognise the kind of `source`. The held-out rows depend on it and on `seed` alone.

    Labelled tables are put in the order of `columns`, by default that of the first table.
    """
    if hasattr(source, "init") and hasattr(source, "step"):
        return StreamFeed(cast(StreamLike, source), holdout, seed)
    if isinstance(source, str | bytes) or hasattr(source, "__fspath__"):
        raise TypeError("source is a path; read it first, with read_graph or read_matrix")
    if hasattr(source, "edges") and hasattr(source, "nodes"):
        raise TypeError("source is a NetworkX graph; convert it first, with read_graph(source)")
    is_rows = isinstance(source, list | tuple) and (not source or np.ndim(source[0]) < 2)
    if is_rows or hasattr(source, "shape") or not isinstance(source, Iterable):
        columns = columns or columns_of(source)
        return MatrixFeed(as_matrix(source, columns=columns), holdout, seed, columns)
    tables = iter(source)
    head = list(itertools.islice(tables, 1))
    if head and not columns:
        columns = columns_of(head[0])
    chunks = _gather(itertools.chain(head, tables), columns)
    first, second = next(chunks), next(chunks, None)
    if second is None:
        return MatrixFeed(first, holdout, seed, columns)
    return ChunkFeed(MatrixFeed(first, holdout, seed, columns), itertools.chain([second], chunks))


def warn_if_blank(feed: Feed, preview: np.ndarray) -> None:
    """Warn if the rows from which the defaults are chosen say nothing about the data."""
    if not preview.any() and not feed.evaluation.any() and feed.default_samples:
        warn("the rows seen so far are all zero, so the defaults cannot follow the data's scale")


def columns_of(table: object, axis: int = 1) -> Columns:
    """The names of a labelled table's features, as they can be saved; None for a plain array."""
    labels = labels_of(table, axis)
    if not labels:
        return None
    return tuple(label if type(label) is int else str(label) for label in labels)


def by_feature(name: str, table: Any, columns: Columns, axis: int = 1) -> Any:
    """`table` with its features in the order of `columns`, if both have names."""
    own = columns_of(table, axis)
    if own and columns and not is_count(own) and not is_count(columns):
        known = set(map(str, own))
        if missing := [column for column in columns if str(column) not in known]:
            raise ValueError(
                f"the features of {name} are matched by name, and they lack {missing[0]!r}; "
                "rename them, or pass an array to match them by position"
            )
    return in_order(name, table, columns, axis)


def as_matrix(rows: Any, name: str = "the data", columns: Columns = None) -> Any:
    """A two-dimensional array or sparse matrix of numbers, without copying an array."""
    rows = by_feature(name, rows, columns)
    # A sparse matrix is widened first, since converting it adds up its repeated entries.
    is_sparse = scipy.sparse.issparse(rows)
    matrix = scipy.sparse.csr_array(widened(rows)) if is_sparse else as_array(name, rows)
    if not holds_numbers(matrix):
        raise TypeError(f"{name} must be a matrix of real numbers; got {rows!r:.60}")
    if matrix.ndim != 2:
        hint = "; for a time series, use depjax.io.sliding_windows" if matrix.ndim == 1 else ""
        raise ValueError(f"{name} must have one sample a row; got shape {matrix.shape}{hint}")
    return matrix


def read_rows(matrix: Any, index: Any, nonnegative: bool, name: str = "the data") -> np.ndarray:
    """`matrix[index]` as a dense array, after checking its entries."""
    rows = matrix[index]
    rows = widened(as_array(f"one block of {name}", rows))
    low, high = rows.min(initial=0), rows.max(initial=0)
    finite = np.isfinite(low) and np.isfinite(high)
    if not finite or (nonnegative and low < 0):
        row, column = np.argwhere(rows < 0 if finite else ~np.isfinite(rows))[0]
        place = index.start + row if isinstance(index, slice) else index[row]
        cause = (
            "but the model is nonnegative; learn a signed one, with nonnegative=False"
            if finite
            else "but every entry must be finite; drop that row or fill it in"
        )
        raise ValueError(
            f"row {place} of {name} has {rows[row, column]} in column {column}, {cause}"
        )
    return rows


def slices(matrix: Any, most_entries: int = 2**20) -> Iterator[slice]:
    """Ranges of rows that cover `matrix`, each small enough for memory."""
    size = max(most_entries // matrix.shape[1], 1)
    return (slice(start, start + size) for start in range(0, matrix.shape[0], size))


class MatrixFeed:
    """Shuffled passes over a matrix, of which only the rows in use are in memory."""

    k: int | None = None

    def __init__(self, matrix: Any, holdout: int, seed: int, columns: Columns = None) -> None:
        if 0 in matrix.shape:
            raise ValueError(f"the data is empty: it has the shape {matrix.shape}")
        self.matrix, self.columns, self.nonnegative = matrix, columns, False
        count, self.features = matrix.shape
        self.held_out = count >= FEWEST_TO_HOLD_OUT
        held = min(holdout, count // 10 if self.held_out else count)
        chosen = np.sort(np.random.default_rng(seed).choice(count, held, replace=False))
        self.evaluation = read_rows(matrix, chosen, False)
        self.training = np.delete(np.arange(count), chosen if self.held_out else [])
        self.default_samples: int | None = max(len(self.training), DEFAULT_SAMPLES)

    def preview(self, rng: np.random.Generator) -> np.ndarray:
        count = min(len(self.training), PREVIEW_ROWS)
        return read_rows(self.matrix, rng.choice(self.training, count, replace=False), False)

    def has_negative(self) -> bool:
        return any(read_rows(self.matrix, part, False).min() < 0 for part in slices(self.matrix))

    def blocks(self, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        order = self.training[:0]
        while True:
            if passes := max(math.ceil((size - len(order)) / len(self.training)), 0):
                fresh = rng.permuted(np.tile(self.training, (passes, 1)), axis=1)
                order = np.concatenate([order, fresh.ravel()])
            yield read_rows(self.matrix, order[:size], self.nonnegative)
            order = order[size:]


class ChunkFeed:
    """One pass over buffers of rows, in any order.

    A reservoir keeps a uniform sample of all rows so far. Each buffer is shuffled together with
    it, and training ends on it alone, so sorted data does not make the atoms forget its start.
    """

    k: int | None = None
    default_samples: int | None = None

    def __init__(self, first: MatrixFeed, rest: Iterator[np.ndarray]) -> None:
        self.first, self.rest, self.nonnegative = first, rest, False
        self.features, self.evaluation = self.first.features, self.first.evaluation
        self.held_out, self.columns = self.first.held_out, self.first.columns

    def preview(self, rng: np.random.Generator) -> np.ndarray:
        return self.first.preview(rng)

    def has_negative(self) -> bool:
        return self.first.has_negative()

    def blocks(self, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        read_rows(self.first.matrix, slice(0, None), self.nonnegative)
        seen, capacity = len(self.first.matrix), len(self.first.training)
        reservoir = self.first.matrix[self.first.training]
        priorities = rng.random(capacity)
        yield from _shuffled(reservoir, size, rng)
        for buffer in self.rest:
            name = f"the data after row {seen - 1}"
            rows = np.concatenate(
                [reservoir, read_rows(buffer, slice(0, None), self.nonnegative, name)]
            )
            yield from _shuffled(rows, size, rng)
            priorities = np.concatenate([priorities, rng.random(len(buffer))])
            kept = np.argpartition(priorities, capacity - 1)[:capacity]
            reservoir, priorities, seen = rows[kept], priorities[kept], seen + len(buffer)
        yield from _shuffled(reservoir, size, rng)


def _shuffled(rows: np.ndarray, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    order = rng.permutation(len(rows))
    return (rows[order[start : start + size]] for start in range(0, len(rows), size))


def _gather(chunks: Iterable[Matrix], columns: Columns) -> Iterator[np.ndarray]:
    """Cut and join chunks of any sizes into buffers of about one size."""
    pieces: list[np.ndarray] = []
    features, held, empty = None, 0, 0
    for number, chunk in enumerate(chunks):
        columns = columns or columns_of(chunk)
        matrix = as_matrix(chunk, f"chunk {number}", columns)
        if features not in (None, matrix.shape[1]) or not matrix.shape[1]:
            raise ValueError(
                f"chunk {number} has {matrix.shape[1]} columns; expected {features or 'at least 1'}"
            )
        features, empty = matrix.shape[1], 0 if matrix.shape[0] else empty + 1
        if empty > MOST_EMPTY_CHUNKS:
            raise ValueError(
                f"the iterable gave over {MOST_EMPTY_CHUNKS:,} empty chunks in a row; make it "
                "stop at the end of its data, and leave out chunks with no rows"
            )
        for part in slices(matrix, min(2**20, BUFFER_ROWS * features // 8)):
            # A copy, because a reader may fill the same array with its next chunk.
            pieces.append(np.array(read_rows(matrix, part, False, f"chunk {number}")))
            held += len(pieces[-1])
            if held >= min(BUFFER_ROWS, max(BUFFER_ENTRIES // features, PREVIEW_ROWS)):
                yield np.concatenate(pieces)
                pieces, held = [], 0
    if features is None:
        raise ValueError("the iterable gave no chunks; a generator can be used only once")
    yield np.concatenate(pieces) if pieces else np.zeros((0, features), np.float32)


class StreamFeed:
    """Consecutive samples of a stream. The held-out rows come from a separate, thinned run."""

    default_samples: int | None = DEFAULT_SAMPLES
    held_out = True
    columns: Columns = None

    def __init__(self, stream: StreamLike, holdout: int, seed: int) -> None:
        if axes := find_axes(stream):
            raise ValueError(f"fit needs one stream, but this one has the axes {list(axes)}")
        if isinstance(stream, Batched):
            raise TypeError("fit batches the stream itself; pass its source, and batch_size=")
        self.stream = trees.as_arrays(stream)
        self.k, self.nonnegative = getattr(stream, "k", None), False
        run = self._run(np.random.default_rng(seed))
        self.sampled = next(run)
        self.features = self.sampled.shape[1]
        self.k = self.k if self.k and self.k**2 == self.features else None
        further = itertools.islice(run, math.ceil(holdout * THINNING / STREAM_ROWS))
        thinned = [self.sampled[:0], *(rows[::THINNING].copy() for rows in further)]
        self.evaluation = np.concatenate(thinned)[:holdout]

    def preview(self, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(self.sampled)[:PREVIEW_ROWS]

    def has_negative(self) -> bool:
        return min(self.sampled.min(), self.evaluation.min(initial=0)) < 0

    def blocks(self, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        rows = self.sampled[:0]
        for fresh in self._run(rng):
            rows = np.concatenate([rows, fresh]) if len(rows) else fresh
            while len(rows) >= size:
                yield rows[:size]
                rows = rows[size:]

    def _run(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        state, key = _start(self.stream, rng.integers(2**32, size=2, dtype=np.uint32))
        while True:
            rows, state, key = _draw(self.stream, state, key)
            yield read_rows(
                np.asarray(rows), slice(0, None), self.nonnegative, "a draw of the stream"
            )


@eqx.filter_jit
def _start(stream: BlockStream, words: ArrayLike) -> tuple[PyTree, PRNGKeyArray]:
    start_key, key = jax.random.split(
        jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")
    )
    # A weak type in the first state would compile `_draw` a second time.
    state = jax.tree.map(
        lambda x: jnp.asarray(x).astype(jnp.asarray(x).dtype), stream.init(start_key)
    )
    return state, key


@eqx.filter_jit
def _draw(
    stream: BlockStream, state: PyTree, key: PRNGKeyArray
) -> tuple[Array, PyTree, PRNGKeyArray]:
    noise_key, key = jax.random.split(key)
    stream = as_block_stream(stream)
    rows, state = stream.advance_many(stream.noise(noise_key, STREAM_ROWS), state, None)
    if not eqx.is_array(rows) or rows.ndim != 2:
        shapes = jax.tree.map(lambda x: x.shape[1:], rows)
        raise ValueError(f"the stream's samples must be vectors; got the shape {shapes}")
    return rows, state, key
