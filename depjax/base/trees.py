"""Arithmetic on pytrees, each read as one long vector."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, PyTree

from depjax.base.tracing import cached

Leaf = TypeVar("Leaf")
FlatProx = Callable[[Array, Array], Array]


def on_vectors(
    prox: Callable[[PyTree, Array], PyTree], unravel: Callable[[Array], PyTree]
) -> FlatProx:
    """A prox of pytrees as one of the vectors that `unravel` reads."""
    return lambda vector, step: ravel_pytree(prox(unravel(vector), step))[0]


def where(condition: ArrayLike, new: PyTree, old: PyTree) -> PyTree:
    """`new` where the scalar `condition` holds, and `old` otherwise."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)


def take(tree: PyTree, index: ArrayLike | tuple[ArrayLike, ...]) -> PyTree:
    """Row `index` of every leaf. The index must be in range: it is not checked."""
    return jax.tree.map(
        lambda leaf: jnp.asarray(leaf).at[index].get(mode="clip", wrap_negative_indices=False), tree
    )


def row(tree: PyTree, index: ArrayLike) -> PyTree:
    """Row `index` of every leaf, for one index that is in range."""
    return jax.tree.map(
        lambda x: jax.lax.dynamic_index_in_dim(
            x, index, keepdims=False, allow_negative_indices=False
        ),
        tree,
    )


def add_exactly(total: Array, error: Array, term: ArrayLike) -> tuple[Array, Array]:
    """Kahan's summation: the new total, and what rounding has added to it."""
    added = jnp.asarray(term, total.dtype) - error
    new = total + added
    return new, (new - total) - added


@cached()
def standing_for(value: Array, exact: Array) -> Array:
    """`value`, marked in the trace as a stand-in for `exact`, which lies within rounding of it.

    A sweep keeps what rounding takes from a small step only if the new point adds to the old one.
    A point that must be computed in another way, so as to lie in a set, can stand for such a sum.
    """
    return _stand_in(value, exact)


@jax.jit
def _stand_in(value: Array, exact: Array) -> Array:
    return jax.lax.select(True, value, exact)  # an unused argument would be pruned from the trace


def is_stand_in(equation: JaxprEqn) -> bool:
    """Whether a traced operation is `standing_for`."""
    is_named = equation.primitive.name == "jit" and equation.params["name"] == "_stand_in"
    return is_named and (len(equation.invars), len(equation.outvars)) == (2, 1)


def rounded(product: Array) -> Array:
    """The same numbers, which XLA cannot fuse into the sum that follows.

    XLA may compute a + b·c once for its value and once for its error, and round b·c in only one of
    the two. The error then belongs to another value, and that can trap a run that has few digits
    left to gain.
    """
    return jax.lax.select(jax.lax.is_finite(product), product, product + product)


def add_scaled(x: PyTree, scale: ArrayLike, y: PyTree) -> PyTree:
    """x + scale·y, in the dtypes of x."""
    return jax.tree.map(lambda a, b: jnp.asarray(a + scale * b, jnp.result_type(a, float)), x, y)


def norm(tree: PyTree) -> Array:
    """The Euclidean norm, without overflow or underflow in the squares."""
    return _norm(jax.tree.leaves(tree))


@cached()
@jax.jit
def _norm(leaves: list[Array]) -> Array:
    leaves = list(map(jnp.abs, leaves))
    largest = jax.lax.stop_gradient(jnp.stack([jnp.max(leaf, initial=0) for leaf in leaves]).max())
    scale = jnp.where(largest > 0, largest, 1)
    return scale * jnp.sqrt(sum(jnp.sum(jnp.square(leaf / scale)) for leaf in leaves))


def all_finite(tree: PyTree) -> Array:
    """Whether no leaf holds NaN or an infinity."""
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)], bool).all()


def like(tree: PyTree, model: PyTree) -> PyTree:
    """`tree` in the dtypes of `model`."""
    return jax.tree.map(lambda a, b: jnp.asarray(a, jnp.result_type(b)), tree, model)


def promoted(tree: PyTree, other: PyTree) -> PyTree:
    """`tree` in the shapes and dtypes that can hold both it and `other`."""

    def widen(a: ArrayLike, b: ArrayLike) -> Array:
        a = a if is_key(a) else jnp.asarray(a, jnp.result_type(a, b))
        return jnp.broadcast_to(a, jnp.broadcast_shapes(jnp.shape(a), jnp.shape(b)))

    return jax.tree.map(widen, tree, other)


def as_floats(tree: PyTree) -> PyTree:
    """Every leaf as an array of floats. One that is such an array keeps its precision."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf, float)), tree)


def is_traced(leaf: object) -> bool:
    """Whether a component's leaf is an argument of its program: floats and arrays are."""
    return isinstance(leaf, float | np.generic | np.ndarray | jax.Array)


def as_arrays(component: PyTree) -> PyTree:
    """A component with its floats as arrays, so that `equinox.filter_jit` traces them."""
    return jax.tree.map(lambda x: jnp.asarray(in_range(x)) if is_traced(x) else x, component)


def in_range(array: Leaf) -> Leaf:
    """`array`, after checking that JAX's precision neither wraps it nor makes it infinite."""
    if isinstance(array, np.ndarray) and array.dtype.kind in "iuf":
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        if dtype != array.dtype:
            limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
            low, high = (float(end(array, initial=0)) for end in (np.min, np.max))
            if -np.inf < low < float(limits.min) or float(limits.max) < high < np.inf:
                raise ValueError(
                    f"an array holds numbers from {low:g} to {high:g}, which do not fit in 32 "
                    "bits; rescale them, make integers floats, or run in float64"
                )
    return array


def is_key(leaf: object) -> bool:
    """Whether an array, or the description of one, holds random keys."""
    return jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)
