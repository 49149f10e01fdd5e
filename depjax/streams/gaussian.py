"""The standard normal law as a weighted table, made of replicates.

The table's error on any function shows in the spread of the replicates' means.
"""

import abc
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, ArrayLike

from depjax.base import BlockStream, Params

REPLICATES, POINTS = 8, 512
"""The law is this many tables of this many points each."""

_REACH = 6.0
"""The radius that a grid covers. It leaves out a mass of at most 2·10⁻⁸."""
_ORDERS = {3: ((8, 8, 8), (7, 7, 8)), 4: ((4, 4, 4, 4), (5, 5, 5, 4))}
"""Even and odd orders err to opposite sides, so replicates take turns. Each rule keeps one even
order, and so has no point at the mean, where a norm has no gradient."""


class GaussianStream(BlockStream):
    """A stream whose stationary law is an affine image of the standard normal law."""

    @property
    @abc.abstractmethod
    def _dimension(self) -> int:
        """The number of entries in a sample."""

    @abc.abstractmethod
    def _from_standard(self, points: Array) -> Array:
        """The samples that belong to these rows of standard normal points."""

    def law(self, params: Params = None) -> tuple[Array, Array]:
        """Return a quadrature rule of 4,096 weighted points for the Gaussian law.

        The rule has the exact mean and covariance. Above 2,048 dimensions it has too few points for
        that, and only the means and the variances are exact. The rule pools the eight smaller rules
        that `law_replicates` returns.
        """
        points, weights = standard_normal(self._dimension)
        rows = jnp.asarray(points).reshape(REPLICATES * POINTS, -1)
        return self._from_standard(rows), jnp.asarray(weights.ravel() / REPLICATES)

    def law_replicates(self, params: Params = None) -> tuple[Array, Array]:
        """Return the eight rules that make up `law`, stacked.

        The weights of each rule sum to 1. To estimate the error of a mean under `law`, take that
        mean under each of the eight rules, and divide their standard deviation by √8.
        """
        samples, weights = self.law(params)
        shape = REPLICATES, POINTS
        return samples.reshape(*shape, *samples.shape[1:]), REPLICATES * weights.reshape(shape)


def standard_normal(dimension: int) -> tuple[ArrayLike, np.ndarray]:
    """Points as (replicates, points, dimension), and weights that sum to 1 in each replicate."""
    if dimension <= 2:
        return _grids(dimension)
    if dimension in _ORDERS:
        return _hermite(dimension)
    weights = np.full((REPLICATES, POINTS), 1 / POINTS)
    if dimension <= REPLICATES * POINTS // 2:
        return _sobol(dimension), weights
    # So large a table is drawn on the device, since as a constant it would slow the compiler.
    half = jax.random.normal(jax.random.key(0), (REPLICATES, POINTS // 2, dimension))
    half = half / jnp.sqrt(jnp.mean(jnp.square(half), axis=(0, 1), keepdims=True))
    return jnp.concatenate([half, -half], axis=1), weights


@functools.cache
def _grids(dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """The trapezoidal rule on a shifted and randomly turned grid.

    On a smooth function its error falls exponentially, as that of Gauss–Hermite quadrature does.
    It does much better on a kink, because it spends no points far out in the tails.

    On a line, random shifts can all put as many points between two kinks, and then agree on a wrong
    mean. So there the shifts are evenly spaced, and none is the mirror image of another.
    """
    rng, tables = np.random.default_rng(0), []
    spacing = 2 * _REACH / POINTS if dimension == 1 else _REACH * math.sqrt(math.pi / POINTS)
    side = np.arange(-math.ceil(_REACH / spacing) - 2, math.ceil(_REACH / spacing) + 2)
    grid = np.stack(np.meshgrid(*[side] * dimension), axis=-1).reshape(-1, dimension)
    for i in range(REPLICATES):
        turn = np.linalg.qr(rng.standard_normal((dimension, dimension)))[0]
        shift = (i + 1 / 4) / REPLICATES if dimension == 1 else rng.random(dimension)
        points = spacing * (grid + shift) @ turn
        squares = np.square(points).sum(axis=1)
        nearest = np.argsort(squares, kind="stable")[:POINTS]
        weights = scipy.special.softmax(-squares[nearest] / 2)
        centred = points[nearest] - weights @ points[nearest]
        roots = np.sqrt(weights)[:, None]
        values, vectors = np.linalg.eigh((roots * centred).T @ (roots * centred))
        tables.append((centred @ (vectors / np.sqrt(values) @ vectors.T), weights))
    return np.stack([x for x, _ in tables]), np.stack([w for _, w in tables])


@functools.cache
def _hermite(dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """Randomly turned products of Gauss–Hermite rules, exact for polynomials up to degree 7."""
    rng = np.random.default_rng(0)
    points, weights = np.zeros((REPLICATES, POINTS, dimension)), np.zeros((REPLICATES, POINTS))
    for i in range(REPLICATES):
        nodes, shares = zip(
            *map(scipy.special.roots_hermitenorm, _ORDERS[dimension][i % 2]), strict=True
        )
        grid = np.stack(np.meshgrid(*nodes), axis=-1).reshape(-1, dimension)
        masses = np.prod(np.meshgrid(*shares), axis=0).ravel()
        order = np.argsort(-masses, kind="stable")
        turn = np.linalg.qr(rng.standard_normal((dimension, dimension)))[0]
        points[i] = grid[np.resize(order, POINTS)] @ turn  # rows that repeat have no weight
        weights[i, : len(order)] = masses[order] / masses.sum()
    return points, weights


@functools.lru_cache(maxsize=8)
def _sobol(dimension: int) -> np.ndarray:
    """Scrambled Sobol points with their negatives, moved least so that the covariance is I.

    Each replicate gets that covariance if it has enough points, and otherwise their pool does.
    """
    from scipy.stats import qmc  # it takes a second to import

    count = POINTS // 2
    cubes = [qmc.Sobol(dimension, rng=seed).random(count) for seed in range(REPLICATES)]
    half = scipy.special.ndtri(np.stack(cubes) + 2.0**-31)  # the middle of a cell, and never 0
    groups = half if dimension <= count else half.reshape(1, -1, dimension)
    left, _, right = np.linalg.svd(groups, full_matrices=False)
    half = (math.sqrt(groups.shape[1]) * left @ right).reshape(half.shape)
    return np.concatenate([half, -half], axis=1)
