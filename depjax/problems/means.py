"""Weighted sums over a law's table: at full precision, and in a sweep a few rows at a time."""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from depjax.base import Law, Params, Sample, trees
from depjax.base.tracing import size_in_bytes, widest
from depjax.streams.sparse.rewriting import keeping_sparse
from depjax.streams.sparse.rows import holds_sparse

PASS_BYTES, TABLE_BYTES = 2**15, 2**22
"""What the rows of one pass may take: in the widest array made for one point, and as data."""
FEWEST_ROWS, MOST_ROWS = 32, 512
MOST_SPARSE_ROWS = 2048
"""Each pass also touches all parameters, which are many more than a sparse row has entries."""

_in_passes = contextvars.ContextVar("in_passes", default=False)


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """A GPU's default products keep ten bits, which would be a floor of 10⁻³ under a measure."""
    with jax.default_matmul_precision("highest"):
        yield


@contextlib.contextmanager
def measuring() -> Iterator[None]:
    """The context in which a sweep traces its measures. Outside `jit`, a loop would be slow."""
    token = _in_passes.set(True)
    try:
        with full_precision():
            yield
    finally:
        _in_passes.reset(token)


def over_table(
    total_of: Callable[[PyTree, Array], PyTree],
    of_row: Callable[[PyTree, PyTree], PyTree],
    params: Params,
    law: Law,
    model: PyTree,
) -> PyTree:
    """`total_of(samples, weights)`, a sum like `model`, in passes that each stay in the cache.

    `of_row(params, sample)` is the work for one row, whose trace tells how many fit.
    """
    samples, weights = law(params)
    count = len(weights)
    with full_precision():
        rows = count
        if (_in_passes.get() or holds_sparse(samples)) and count > 2 * FEWEST_ROWS:
            rows = _rows(of_row, params, samples)
        if count <= 2 * rows:
            return total_of(samples, weights)
        passes = math.ceil(count / rows)
        rows = min(rows, 16 * math.ceil(count / (16 * passes)))

        def add(sums: tuple[PyTree, PyTree], first: Array) -> tuple[PyTree, None]:
            # The last pass ends at the last row, and gives no weight to rows that it repeats.
            start = jnp.minimum(first, count - rows)
            part, shares = jax.tree.map(
                lambda x: jax.lax.dynamic_slice_in_dim(
                    x, start, rows, allow_negative_indices=False
                ),
                (samples, weights),
            )
            term = total_of(part, jnp.where(start + jnp.arange(rows) >= first, shares, 0))
            added = jax.tree.map(trees.add_exactly, *sums, term)
            return jax.tree.transpose(structure, jax.tree.structure((0, 0)), added), None

        zero = jax.tree.map(jnp.zeros_like, model)
        structure = jax.tree.structure(zero)
        return jax.lax.scan(add, (zero, zero), rows * jnp.arange(passes))[0][0]


def _rows(of_row: Callable[[PyTree, PyTree], PyTree], params: Params, samples: Sample) -> int:
    row = jax.eval_shape(lambda table: trees.row(table, 0), samples)
    jaxpr = jax.make_jaxpr(keeping_sparse(of_row))(params, row).jaxpr
    tags = [frozenset([i]) for i, tree in enumerate((params, row)) for _ in jax.tree.leaves(tree)]
    if holds_sparse(samples):  # a loss that needs its row dense gets only a few rows at a time
        fitting = TABLE_BYTES // max(widest(jaxpr, tags, frozenset([1])), 1)
        return max(FEWEST_ROWS, min(fitting, MOST_SPARSE_ROWS))
    made = widest(jaxpr, tags, frozenset([0, 1]))
    given = sum(map(size_in_bytes, jax.tree.leaves(row)))
    fitting = min(PASS_BYTES // max(made, 1), TABLE_BYTES // max(given, 1))
    return max(FEWEST_ROWS, min(fitting, MOST_ROWS))
