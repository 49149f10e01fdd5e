"""A regularizer for each column, or for each part of a pytree."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from depjax.base import Axis, Params, Regularizer, ScalarLike, Set, trees
from depjax.base.axis import lift
from depjax.base.protocols import RegularizerLike
from depjax.base.weighted import for_each_entry, is_one_number
from depjax.prox.adapters import as_regularizer
from depjax.prox.boxes import Bounded, Unconstrained
from depjax.prox.vectors import as_floats


class PerColumn(Set):
    """The matrices whose every column lies in one set: Θ × … × Θ.

    The last axis of each leaf lists its columns, so a kernel of shape (h, w, in, out) has `out`
    columns. A vector is a single column.

    Args:
        constraint: The set Θ.

    Examples:
        >>> import depjax as dj, jax.numpy as jnp
        >>> dj.PerColumn(dj.Ball(1.0)).project(jnp.array([[4.0, 0.5], [0.0, 0.5]])).tolist()
        [[1.0, 0.5], [0.0, 0.5]]
    """

    constraint: Set

    def __init__(self, constraint: RegularizerLike | Axis) -> None:
        self.constraint = lift(lambda one: as_set("PerColumn", one), constraint)

    def project(self, x: Params) -> Params:
        """Project each column."""
        return _by_column(self.constraint.project, -1, x)

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """Each column's weighted projection."""
        return _by_column(self.constraint.weighted_prox, -1, x, steps)

    def contains(self, x: Params) -> Array:
        """Whether every column is in the set."""
        inside = jax.tree.leaves(_by_column(self.constraint.contains, 0, x))
        return jnp.stack([jnp.all(leaf) for leaf in inside]).all()

    def distance(self, x: Params, gradient: Params) -> Array:
        """The norm of the columns' distances (27)."""
        return trees.norm(_by_column(self.constraint.distance, 0, x, gradient))

    def _interval_distance(self, x: Params, low: PyTree, high: PyTree) -> Array:
        of_column = self.constraint._interval_distance  # type: ignore[attr-defined]
        return trees.norm(_by_column(of_column, 0, x, low, high))

    def gradient_mapping(self, x: Params, gradient: Params, step: ScalarLike) -> Params:
        """Each column's gradient mapping (9)."""
        return _by_column(
            lambda a, g: self.constraint.gradient_mapping(a, g, step), -1, x, gradient
        )


class PerLeaf(Regularizer):
    """A sum over the parts of a pytree, r(x) = Σ r_k(x_k).

    When every part is a set, so is the whole, and `project` works.

    Args:
        regularizers: A pytree shaped like the parameters or like their upper levels. Each of its
            regularizers reads the subtree at its place as one vector; None leaves that subtree
            free. A single regularizer applies to each leaf on its own.

    Examples:
        >>> import depjax as dj
        >>> from depjax.prox import PerLeaf
        >>> regularizer = PerLeaf({"w": dj.L1(0.5), "b": None})
        >>> {k: float(v) for k, v in regularizer.prox({"w": 2.0, "b": 2.0}, 1.0).items()}
        {'b': 2.0, 'w': 1.5}
    """

    regularizers: PyTree

    def __init__(self, regularizers: PyTree) -> None:
        def convert(one: RegularizerLike | None) -> Regularizer:
            return Unconstrained() if one is None else as_regularizer(one)

        self.regularizers = jax.tree.map(
            lambda part: lift(convert, part), regularizers, is_leaf=_is_part
        )

    def _map(self, function: Callable[..., PyTree], x: Params, *rest: PyTree) -> PyTree:
        if _is_part(self.regularizers):
            return jax.tree.map(lambda *leaves: function(self.regularizers, *leaves), x, *rest)
        structure: Any
        parts, structure = jax.tree.flatten(self.regularizers, is_leaf=_is_part)
        try:
            columns = [structure.flatten_up_to(tree) for tree in (x, *rest)]
        except (ValueError, TypeError):
            raise ValueError(
                f"PerLeaf has the structure {structure}, but the parameters have "
                f"{jax.tree.structure(x)}; use None for a part that is free"
            ) from None
        return structure.unflatten(
            function(*row) if jax.tree.leaves(row[1]) else row[1]
            for row in zip(parts, *columns, strict=True)
        )

    def prox(self, x: Params, step: PyTree) -> Params:
        """Each part's proximal map."""
        if not is_one_number(step):
            return self.weighted_prox(x, for_each_entry(step, x))
        return self._map(lambda part, a: part.prox(a, step), x)

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """Each part's weighted prox."""
        return self._map(lambda part, a, own: part.weighted_prox(a, own), x, steps)

    def project(self, x: Params) -> Params:
        """Each part's projection."""
        if not is_set(self):
            raise TypeError("this PerLeaf holds a penalty, so it has no projection; use prox")
        return self.prox(x, 1.0)

    def contains(self, x: Params) -> Array:
        """Whether every part is in its set."""
        return jnp.isfinite(self.value(x))

    def value(self, x: Params) -> Array:
        """The sum of the parts' values."""
        return jnp.asarray(sum(jax.tree.leaves(self._map(lambda part, a: part.value(a), x))))

    def distance(self, x: Params, gradient: Params) -> Array:
        """The norm of the parts' distances (27)."""
        return trees.norm(self._map(lambda part, a, g: part.distance(a, g), x, gradient))

    def gradient_mapping(self, x: Params, gradient: Params, step: ScalarLike) -> Params:
        """Each part's gradient mapping (9)."""
        return self._map(lambda part, a, g: part.gradient_mapping(a, g, step), x, gradient)

    def lipschitz(self, x: Params) -> Array:
        """L_r on the domain: the norm of the penalties' constants. A set adds nothing."""
        return trees.norm(self._map(lipschitz_constant, x))


def map_parts(
    function: Callable[..., PyTree], regularizer: Regularizer, x: Params, *rest: PyTree
) -> PyTree:
    """`function(part, subtree, ...)` for each part of any nesting of `PerLeaf`."""
    if isinstance(regularizer, PerLeaf):
        return regularizer._map(lambda *row: map_parts(function, *row), x, *rest)
    return function(regularizer, x, *rest)


def factors(regularizer: Regularizer) -> Iterator[Regularizer]:
    """The sets and penalties inside any nesting of `PerColumn` and `PerLeaf`."""
    if isinstance(regularizer, PerColumn):
        yield from factors(regularizer.constraint)
    elif isinstance(regularizer, PerLeaf):
        for part in jax.tree.leaves(regularizer.regularizers, is_leaf=_is_part):
            yield from factors(part)
    elif isinstance(regularizer, Axis):
        for value in regularizer.values:
            yield from factors(value)
    else:
        yield regularizer


def is_set(regularizer: Regularizer) -> bool:
    """Whether the regularizer is an indicator, so that its prox ignores the step."""
    return all(isinstance(factor, Set) for factor in factors(regularizer))


def is_box(regularizer: Regularizer) -> bool:
    """Whether the regularizer is known to be a product of intervals."""
    return all(isinstance(factor, Bounded) for factor in factors(regularizer))


def lipschitz_constant(regularizer: Regularizer, x: Params) -> ScalarLike:
    """L_r on the domain, for parameters shaped like x. It is 0 for a set."""
    if is_set(regularizer):
        return 0.0
    if not hasattr(regularizer, "lipschitz"):
        raise ValueError(f"{type(regularizer).__name__} has no finite Lipschitz constant L_r")
    return regularizer.lipschitz(x)


def as_set(owner: str, constraint: RegularizerLike) -> Regularizer:
    """`as_regularizer`, for an argument of `owner` that cannot be a penalty."""
    constraint = as_regularizer(constraint)
    if not is_set(constraint):
        raise TypeError(f"{owner} needs a set, but {type(constraint).__name__} is a penalty")
    return constraint


def _is_part(node: object) -> bool:
    return (
        node is None or isinstance(node, Axis) or hasattr(node, "prox") or hasattr(node, "project")
    )


def _by_column(function: Callable[..., PyTree], out_axis: int, *arguments: PyTree) -> PyTree:
    def apply(*leaves: Array) -> PyTree:
        if leaves[0].ndim < 2:
            return function(*leaves)
        return jax.vmap(function, in_axes=-1, out_axes=out_axis)(*leaves)

    return jax.tree.map(apply, *as_floats(arguments))
