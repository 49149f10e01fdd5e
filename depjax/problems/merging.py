"""Putting the results for each value of an axis back into one component."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from depjax.base import Axis, trees
from depjax.base.axis import find_axes, select


def map_cells(function: Callable[[PyTree], PyTree], tree: PyTree) -> PyTree:
    """`function` of each cell of `tree`, with an axis only at the leaves that vary along it."""
    axes = list(find_axes(tree).values())
    if not axes:
        return function(tree)
    first = axes[0]
    parts = [select(tree, {first.name: i}) for i in range(len(first))]
    return merge(first, [map_cells(function, part) for part in parts])


def merge(axis: Axis, values: Sequence[PyTree]) -> PyTree:
    """One tree that is `values[i]` at position i of `axis`. Leaves of one shape stay traced."""
    first = values[0]
    if all(are_equal(first, other) for other in values[1:]):
        return first
    if not any(jax.tree_util.all_leaves([value]) for value in values):
        children, structures = zip(*map(eqx.tree_flatten_one_level, values), strict=True)
        if all(structure == structures[0] for structure in structures):
            merged = [merge(axis, parts) for parts in zip(*children, strict=True)]
            return jax.tree.unflatten(structures[0], merged)
    return along(axis, values)


def along(axis: Axis, values: Sequence[PyTree]) -> Axis:
    """The same dimension with other values."""
    remaining = iter(values)
    return axis.map(lambda _: next(remaining))


def are_equal(a: PyTree, b: PyTree) -> bool:
    """Whether two trees, which may hold axes, have the same structure and numbers."""
    if a is b:
        return True
    (first, structure), (second, other) = jax.tree.flatten(a), jax.tree.flatten(b)
    return structure == other and all(map(_are_equal_leaves, first, second))  # type: ignore[operator]


def _are_equal_leaves(a: PyTree, b: PyTree) -> bool:
    if a is b:
        return True
    if isinstance(a, Axis) and isinstance(b, Axis):
        return a.name == b.name and are_equal(a.values, b.values)
    if trees.is_traced(a) and trees.is_traced(b) and not (trees.is_key(a) or trees.is_key(b)):
        return np.array_equal(a, b)
    return type(a) is type(b) and isinstance(a, int | str) and a == b
