"""A stream's law as a table in float64, from which a problem works out its constants."""

import itertools
from types import SimpleNamespace
from typing import NamedTuple, cast

import equinox as eqx
import jax
import numpy as np

from depjax.base import Law, Params, Stream
from depjax.base.checks import is_abstract
from depjax.base.protocols import StreamLike
from depjax.base.tracing import reads
from depjax.problems.problem import Problem
from depjax.streams import Indexed, Reference
from depjax.streams.sampling import offers
from depjax.streams.sparse.rows import SparseRows, is_sparse
from depjax.streams.wrappers import single_samples

_SAME_WEIGHT = 1e-6
"""The relative difference up to which two weights are one: a user's may be rounded to float32."""


Column = np.ndarray | SparseRows


class Table(NamedTuple):
    """A law: one array for each part of a sample, with a row for each weight."""

    columns: tuple[Column, ...]
    weights: np.ndarray

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """The columns, with sparse ones made dense."""
        return tuple(map(np.asarray, self.columns))


class TracedLaw(ValueError):
    """The law holds tracers, so nothing can be solved for it."""


def source_of(stream: StreamLike) -> Stream:
    """The stream inside any wrappers. A reference sample only approximates that stream's law."""
    stream = single_samples(stream)
    is_sample = getattr(type(stream), "law", None) is Reference.law
    if is_sample or isinstance(stream, Indexed):
        return source_of(stream.stream)  # type: ignore[attr-defined]
    return cast(Stream, stream)


def is_unbounded(stream: Stream) -> bool:
    """Whether the stream's law is a quadrature rule, whose rows do not bound the samples."""
    return offers(source_of(stream), "law_replicates")


def fixed_law(problem: Problem, stream: Stream) -> Table | None:
    """The stream's law. It is None if there is none, or if it depends on the parameters."""
    law = getattr(source_of(stream), "law", None)
    if not callable(law):
        return None
    shapes = jax.eval_shape(lambda: problem.initial(jax.random.key(0)))
    params = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    try:
        if reads(law, params):
            return None
    except ValueError:  # as for a reducible chain; a measure that reads the law gives the cause
        return None
    return law_at(law, params)


def law_at(law: Law, params: Params) -> Table | None:
    """The law at these parameters, or None if its weights are not numbers."""
    with jax.ensure_compile_time_eval(), jax.enable_x64():
        samples, weights = law(params)
    if is_abstract((samples, weights)):
        raise TracedLaw(
            "the stream is traced, so the problem cannot be solved under its law; call "
            "problem.under(stream) outside jit, and give the measure that problem's solution"
        )
    shares = np.asarray(weights, float)
    if not np.isfinite(shares).all():
        return None
    columns = jax.tree.leaves(jax.tree.map(np.asarray, samples), is_sparse)
    return Table(tuple(columns), shares / shares.sum())


def under_law(problem: Problem, law: Law | None) -> Problem:
    """`problem.under` for a direct call of a measure. A sweep's traced problem has had its turn."""
    if law is None or is_abstract(problem):
        return problem
    owner = getattr(law, "__self__", None)
    stream = owner if getattr(law, "__name__", "") == "law" and owner is not None else None
    return problem.under(stream or SimpleNamespace(law=law))  # type: ignore[arg-type]


def has_rows_like(law: Table, columns: tuple[Column, ...]) -> bool:
    """Whether the law's samples are shaped like the rows of these columns."""
    return [x.shape[1:] for x in law.columns] == [x.shape[1:] for x in columns]


def same_law(a: Table | None, b: Table | None) -> bool:
    """Whether two tables give each sample the same weight, in any order and with any repeats."""
    if a is None or b is None or not has_rows_like(a, b.columns):
        return False
    pairs = [_comparable(x, y) for x, y in zip(a.columns, b.columns, strict=True)]
    if all(x is y or np.array_equal(x, y) for x, y in pairs):
        return np.allclose(a.weights, b.weights, rtol=_SAME_WEIGHT, atol=0)
    rows = np.hstack([_stacked(x, y) for x, y in pairs]) + 0.0  # which turns −0 into 0
    as_bytes = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    distinct, kinds = np.unique(as_bytes, return_inverse=True)
    first = np.bincount(kinds[: len(a.weights)], a.weights, len(distinct))
    second = np.bincount(kinds[len(a.weights) :], b.weights, len(distinct))
    return np.allclose(first, second, rtol=_SAME_WEIGHT, atol=0)


def _comparable(x: Column, y: Column) -> tuple[np.ndarray, np.ndarray]:
    """Two columns as arrays. Beside sparse rows, each distinct row becomes one number."""
    if not (isinstance(x, SparseRows) or isinstance(y, SparseRows)):
        return x, y
    if eqx.tree_equal(x, y):
        return np.arange(len(x)), np.arange(len(y))
    dtype = np.float32 if np.float32 in (x.dtype, y.dtype) else np.float64
    numbers: dict[tuple[bytes, bytes], int] = {}

    def numbered(column: Column) -> np.ndarray:
        from scipy.sparse import csr_array  # a dense sweep starts sooner without it

        table = column.tocsr() if isinstance(column, SparseRows) else csr_array(column)
        places, values = table.indices.astype(np.int64), table.data.astype(dtype)
        spans = itertools.starmap(slice, itertools.pairwise(table.indptr))
        rows = ((places[span].tobytes(), values[span].tobytes()) for span in spans)
        return np.array([numbers.setdefault(row, len(numbers)) for row in rows])

    return numbered(x), numbered(y)


def _stacked(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The rows of both, flat, in float32 if either has been rounded to it."""
    dtype = np.float32 if np.float32 in (x.dtype, y.dtype) else np.float64
    return np.concatenate([x, y]).astype(dtype).reshape(len(x) + len(y), -1)
