"""A problem's mean field over flat float64 parameters. Use all of it under x64."""

import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from depjax.base import Set, trees
from depjax.base.tracing import afresh
from depjax.problems import Problem
from depjax.theory.directions import over_directions

Table = tuple[PyTree, Array]
"""Samples along a first axis, and their weights."""
MOST_ENTRIES = 10**8
"""Of the gradients of all states, which are held a few times over."""


def in_float64(tree: PyTree) -> PyTree:
    """`tree` with its floats as float64 arrays."""

    def widen(leaf: object) -> object:
        is_float = isinstance(leaf, float) or eqx.is_inexact_array(leaf)
        return jnp.asarray(leaf, jnp.float64) if is_float else leaf

    return jax.tree.map(widen, tree)


def flat(tree: PyTree) -> np.ndarray:
    """The leaves as one float64 vector in `ravel_pytree`'s order, whatever JAX's precision."""
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)], dtype=float)


def check_fits(states: int, start: PyTree) -> None:
    """Refuse a table whose gradients would not fit in memory."""
    if states * (size := flat(start).size) > MOST_ENTRIES:
        raise ValueError(
            f"predict holds a gradient for each state, at most {MOST_ENTRIES:,} numbers, and "
            f"this is {states:,} states by {size:,} parameters; predict for a subset of the rows"
        )


def given(table: Table, params: PyTree) -> Table:
    """The law of a `Field` whose data is the table itself."""
    return table


class Field:
    """G, its mean ḡ, and their derivatives.

    Args:
        problem: Gives G and the regularizer.
        params: Gives the shapes.
        law: Maps `data` and the parameters to the `Table` that ḡ is the mean over.
    """

    def __init__(
        self, problem: Problem, params: PyTree, law: Callable[[PyTree, PyTree], Table]
    ) -> None:
        self.unravel: Callable[..., PyTree] = ravel_pytree(in_float64(params))[1]
        self._problem, self._law = problem, law
        self.mean = compiled(self._mean)
        self.linearised = compiled(self._linearised)
        self.gradients = compiled(jax.vmap(self._gradient, (None, 0)))
        self.response = compiled(self._response)
        self.curvature = compiled(self._curvature)
        self._prox = compiled(self._prox_of_rows)
        self._size = len(flat(params))

    def tree(self, x: np.ndarray) -> PyTree:
        """A flat vector as parameters of NumPy arrays."""
        return jax.tree.map(np.array, self.unravel(x))

    def prox(self, points: np.ndarray, steps: np.ndarray | float) -> np.ndarray:
        """The prox of each row. All the `coupled` coordinates must be given the same step."""
        found = np.empty_like(points)
        for step in np.unique(steps):
            found = np.where(steps == step, self._prox(points, step), found)
        return found

    @functools.cached_property
    def coupled(self) -> np.ndarray:
        """For each coordinate, whether its prox depends on another one, as on a ball.

        This is observed at points near and far. Some coordinates of a point are replaced by those
        of another, in patterns that between them part every pair of coordinates.
        """
        rng, found = np.random.default_rng(0), np.zeros(self._size, bool)
        lengths = np.repeat([1e-8, 1.0, 1e8, 1e30], 8)[:, None]
        first, second = lengths * rng.normal(size=(2, len(lengths), self._size))
        ends = self.prox(first, 1.0), self.prox(second, 1.0)
        for bit in range((self._size - 1).bit_length()):
            is_first = np.arange(self._size) >> bit & 1 == 1
            mixed = self.prox(np.where(is_first, first, second), 1.0)
            found |= (mixed != np.where(is_first, *ends)).any(axis=0)
        return found

    def _gradient(self, x: Array, sample: PyTree) -> Array:
        return ravel_pytree(self._problem.gradient(self.unravel(x), sample))[0]

    def _mean(self, data: PyTree, x: Array) -> Array:
        table = in_float64(self._law(data, self.unravel(x)))
        mean = ravel_pytree(self._problem.mean_gradient(lambda _: table, self.unravel(x)))[0]
        if mean.shape != x.shape:
            raise ValueError(f"the gradient has {mean.size} entries, and the parameters {x.size}")
        return mean

    def _linearised(self, data: PyTree, x: Array) -> tuple[Array, Array, Array]:
        """ḡ, its Jacobian with the change of the law included, and the mean of |G|."""
        mean, derivative = jax.linearize(lambda x: self._mean(data, x), x)
        samples, weights = in_float64(self._law(data, self.unravel(x)))
        sizes = jnp.abs(jax.vmap(self._gradient, (None, 0))(x, samples))
        return mean, over_directions(derivative, jnp.eye(len(x))).T, weights @ sizes

    def _response(self, x: Array, samples: PyTree, shifts: Array) -> Array:
        """Σ_j A_j·shifts_j, where A_j is the Jacobian of G(·, sample j)."""

        def one(sample: PyTree, shift: Array) -> Array:
            return jax.jvp(lambda x: self._gradient(x, sample), (x,), (shift,))[1]

        return jax.vmap(one)(samples, shifts).sum(axis=0)

    def _curvature(self, data: PyTree, x: Array, covariance: Array) -> Array:
        """The second derivative of ḡ + ∇r, contracted with `covariance`."""
        regularizer = self._problem.regularizer

        def drift(x: Array) -> Array:
            if isinstance(regularizer, Set):
                return self._mean(data, x)
            return self._mean(data, x) + jax.grad(lambda x: regularizer.value(self.unravel(x)))(x)

        def along(first: Array, second: Array) -> Array:
            return jax.jvp(lambda x: jax.jvp(drift, (x,), (first,))[1], (x,), (second,))[1]

        return over_directions(along, jnp.eye(len(x)), covariance).sum(axis=0)

    def _prox_of_rows(self, points: Array, step: Array) -> Array:
        prox = trees.on_vectors(self._problem.regularizer.prox, self.unravel)
        return jax.lax.map(lambda y: prox(y, step), points)


def compiled(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`function` under `jit`, with NumPy results. No earlier trace of the user's code is used."""

    def anew(*arguments: PyTree) -> PyTree:
        with afresh():
            return function(*arguments)

    program = jax.jit(anew)
    return lambda *arguments: jax.tree.map(np.asarray, program(*arguments))
