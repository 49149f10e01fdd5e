"""Reading a pytree as one vector, and fitting a regularizer's own numbers to it."""

import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from depjax.base import Axis, Params
from depjax.base.axis import lift
from depjax.base.checks import real


def as_floats(x: Params) -> PyTree:
    """`x` with an array at each leaf. Floats keep their dtype, and integers get the default."""

    def convert(given: ArrayLike) -> Array:
        leaf = jnp.asarray(given)
        if jnp.iscomplexobj(leaf):
            raise TypeError(f"sets and penalties need real parameters; got {leaf.dtype}")
        return leaf.astype(jnp.result_type(leaf, float))

    return jax.tree.map(convert, x)


def flatten(x: Params) -> tuple[Array, Callable[[Array], PyTree]]:
    """`x` as one vector of at least single precision, and the function that undoes this."""
    leaves, structure = jax.tree.flatten(as_floats(x))
    if not leaves:
        raise ValueError(f"the parameters hold no numbers; got {x!r}")
    dtype = jnp.result_type(jnp.float32, *(leaf.dtype for leaf in leaves))
    parts = [leaf.ravel().astype(dtype) for leaf in leaves]

    def restore(vector: Array) -> PyTree:
        ends = np.cumsum([leaf.size for leaf in leaves])
        pieces = (
            vector[end - leaf.size : end].reshape(leaf.shape).astype(leaf.dtype)
            for leaf, end in zip(leaves, ends, strict=True)
        )
        return jax.tree.unflatten(structure, pieces)

    return (parts[0] if len(parts) == 1 else jnp.concatenate(parts)), restore


def scalar(name: str, value: ArrayLike | Axis, like: Array) -> Array:
    """A regularizer's number, in the dtype of `like`."""
    if isinstance(value, Axis):
        raise TypeError(f"{name} is {value!r}, which only a sweep can run; give it one value")
    return jnp.asarray(value, like.dtype)


def real_tree(name: str, value: PyTree | Axis, **limits: Any) -> PyTree:
    """Check a number, an array or a pytree of them. A list of numbers is an array."""

    def is_table(node: object) -> bool:
        return isinstance(node, list) and all(
            isinstance(item, numbers.Real) or is_table(item) for item in node
        )

    def convert(one: PyTree) -> PyTree:
        return jax.tree.map(
            lambda leaf: real(name, leaf, array=True, **limits),
            one,
            is_leaf=lambda node: node is None or is_table(node),
        )

    return lift(convert, value)


def spread(name: str, value: PyTree, x: Params) -> PyTree:
    """`value` with the structure, shapes and dtypes of `x`, which holds arrays.

    `value` is a number, an array that broadcasts against a single leaf, a vector with one entry
    for each entry of `x`, or a pytree of those whose structure is a prefix of that of `x`.
    """
    leaves = jax.tree.leaves(x)
    if isinstance(value, tuple | list) and isinstance(x, jax.Array):
        value = jnp.asarray(value)
    structure: Any = jax.tree.structure(value)
    if structure.num_nodes > 1:
        try:
            parts = structure.flatten_up_to(x)
        except (ValueError, TypeError):
            raise ValueError(
                f"{name} has the structure {structure}, but the parameters have "
                f"{jax.tree.structure(x)}"
            ) from None
        pairs = zip(jax.tree.leaves(value), parts, strict=True)
        return structure.unflatten(spread(name, one, part) for one, part in pairs)
    shape = np.shape(value) if not isinstance(value, Axis) else ()
    if not shape or (len(leaves) == 1 and _broadcasts(shape, leaves[0].shape)):
        return jax.tree.map(lambda a: jnp.broadcast_to(scalar(name, value, a), a.shape), x)
    if shape == (sum(leaf.size for leaf in leaves),):
        return flatten(x)[1](jnp.asarray(value))
    shapes = ", ".join(str(leaf.shape) for leaf in leaves)
    raise ValueError(f"{name} has shape {shape}, but the parameters have shape {shapes}")


def _broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    return len(shape) <= len(target) and all(
        size in (1, wanted) for size, wanted in zip(shape[::-1], target[::-1], strict=False)
    )


def precision(x: Params) -> float:
    """The machine epsilon of the coarsest leaf."""
    return max(float(jnp.finfo(jnp.result_type(leaf, float)).eps) for leaf in jax.tree.leaves(x))
