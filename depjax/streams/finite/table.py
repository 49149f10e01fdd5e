"""The table of values that a finite stream emits from."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from depjax.base import Axis, BlockStream, Params, Sample, State
from depjax.base.axis import lift
from depjax.base.checks import as_array, holds_numbers, is_abstract, is_scipy_sparse, widened
from depjax.streams.finite.labels import Labels, beside, in_order, labels_of
from depjax.streams.sparse.rows import SparseRows


class UniformTable(BlockStream):
    """A stream whose law is uniform on the rows of `values`, and whose state begins with a row."""

    values: Sample

    def index(self, state: State) -> Array:
        """Return the number of the row of `values` that the stream emitted last."""
        return jax.tree.leaves(state)[0]

    def law(self, params: Params = None) -> tuple[Sample, Array]:
        """Return every row of `values`, with equal weights."""
        n = num_rows(self.values)
        return self.values, jnp.full(n, 1 / n)


def as_table(values: Sample | Axis, name: str = "values") -> Sample:
    """Check an array, or a pytree of arrays, whose first axis lists the states.

    A list is read as one array; use a tuple or a dict for several. Labelled arrays take the order
    of the first. A SciPy sparse matrix becomes `SparseRows`.
    """

    def convert(one: Sample) -> Sample:
        first = first_labelled(one)
        table = jax.tree.map(
            lambda leaf: _column(name, beside(name, leaf, first)), one, is_leaf=_is_column
        )
        lengths = sorted({len(leaf) for leaf in jax.tree.leaves(table)})
        if len(lengths) != 1:
            raise ValueError(f"{name} needs arrays with one number of rows; got {lengths}")
        return table

    return lift(convert, values)


def by_state(values: Sample | Axis, owner: object) -> Sample:
    """`values` with its labelled arrays in the order of `owner.labels`. Either may be an axis."""

    def arrange(table: PyTree, labels: Labels) -> PyTree:
        return jax.tree.map(lambda x: in_order("values", x, labels), table, is_leaf=_is_column)

    def convert(table: PyTree) -> PyTree:
        if first_labelled(table) is None:
            return table
        return lift(lambda one: arrange(table, one.labels), owner)

    return lift(convert, values)


def first_labelled(table: PyTree) -> object:
    """The array whose labels give a table its order, or None if no array has labels."""
    leaves = jax.tree.leaves(table, _is_column)
    return next((leaf for leaf in leaves if labels_of(leaf) is not None), None)


def _is_column(node: object) -> bool:
    return isinstance(node, list | SparseRows)


def _column(name: str, leaf: object) -> object:
    """One array of a table, in a dtype in which JAX neither wraps nor rounds its numbers away."""
    if is_scipy_sparse(leaf) and getattr(leaf, "ndim", 0) == 2:
        return SparseRows(leaf, name)
    if isinstance(leaf, SparseRows) and leaf.ndim > 1 and len(leaf):
        return leaf
    if is_abstract(leaf):
        return widened(leaf) if isinstance(leaf, jax.Array) else leaf
    array = as_array(name, leaf)
    if not holds_numbers(array):
        raise TypeError(f"{name} must hold numbers; got {leaf!r:.60}")
    if array.ndim == 0 or len(array) == 0:
        raise ValueError(f"{name} needs at least one row; got shape {array.shape}")
    array = widened(array)
    if not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise ValueError(f"row {row} of {name} holds NaN or an infinity")
    is_small = array.dtype.kind == "u" and array.max(initial=0) < 2**31
    return array.astype(np.int32) if is_small else array


def num_rows(table: PyTree) -> int:
    """The number of states in a table."""
    return len(jax.tree.leaves(table)[0])
