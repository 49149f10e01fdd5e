"""Linear stochastic approximation."""

import math

import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array

from depjax.problems.algebra import Equations
from depjax.problems.benchmark import (
    Benchmark,
    Constants,
    all_or_none,
    as_data,
    as_design,
    as_weights,
    in_axis_order,
)
from depjax.problems.laws import Table
from depjax.problems.problem import Problem
from depjax.streams.finite.labels import beside, in_order, labels_of


class LinearApproximation(Benchmark):
    """Linear stochastic approximation: solve Āθ = b̄ from samples of a matrix A and a vector b.

    Ā and b̄ are the means of A(x) and b(x) under the stream's law. A step follows

        G(θ, x) = A(x)·θ − b(x).

    Small steps converge if every eigenvalue of Ā has a positive real part. The matrices need not be
    symmetric, so the problem has no loss and no `minimum`. Measure it with `Distance()`, or with
    `GradientMapping`, which here is ‖Āθ − b̄‖.

    The problem's `states` are the pair (matrices, offsets), and its `smoothness` is ‖Ā‖. If Ā is
    singular, `solution` is the solution of least norm, or None if there is no solution.

    Args:
        matrices: A(x), with shape (states, d, d). The default has 8 states and d = 3.
        offsets: b(x), with shape (states, d).
        weights: A probability for each of the states, by default uniform. The `solution` and
            other constants refer to this law, until a sweep replaces it by its stream's law.
        init: θ_1, by default 0.

    Examples:
        >>> from depjax.problems import LinearApproximation
        >>> LinearApproximation([[[3.0]], [[-1.0]]], [[1.0], [3.0]]).solution
        array([2.])
    """

    states: tuple[np.ndarray, np.ndarray]

    def __init__(
        self,
        matrices: npt.ArrayLike | None = None,
        offsets: npt.ArrayLike | None = None,
        weights: npt.ArrayLike | None = None,
        init: npt.ArrayLike | None = None,
    ) -> None:
        if not all_or_none(matrices=matrices, offsets=offsets):
            rng = np.random.default_rng(0)
            matrices, offsets = np.eye(3) + rng.normal(0, 0.5, (8, 3, 3)), rng.normal(size=(8, 3))
        equations, unknowns = labels_of(matrices, 1), labels_of(matrices, 2)
        if equations and unknowns and set(equations) == set(unknowns):
            unknowns = equations  # equation i moves unknown i
        weights = beside("weights", weights, matrices if labels_of(matrices) else offsets)
        offsets = beside("offsets", in_axis_order("offsets", offsets, equations, 1), matrices)
        matrices = in_order("matrices", matrices, unknowns, 2)
        init = in_order("init", init, unknowns)
        offsets = as_data("offsets", offsets, "states", "dimension")
        states, dimension = offsets.shape
        matrices = as_design("matrices", matrices, states, dimension, dimension)
        weights = as_weights(weights, states)
        as_design("the mean of matrices", np.tensordot(weights, matrices, 1), "d", "d")
        Problem.__init__(
            self, init=np.zeros(dimension) if init is None else as_data("init", init, dimension)
        )
        self.states = (matrices, offsets)
        law = Table(self.states, weights)
        self._build_for(law, self._constants(law))

    def _constants(self, law: Table) -> Constants:
        matrices, offsets = (np.asarray(x, float) for x in law.columns)
        mean, sizes = (np.tensordot(law.weights, x, 1) for x in (matrices, np.abs(matrices)))
        return {
            "smoothness": float(np.linalg.norm(mean, 2)),
            "gradient_bound": math.inf,
            "gradient_lipschitz": float(np.linalg.norm(matrices, 2, axis=(1, 2)).max()),
            "minimum": None,
            "solution": Equations(mean, law.weights @ offsets, sizes, np.eye(len(mean))).solve(),
        }

    def gradient(self, params: Array, sample: tuple[Array, Array]) -> Array:
        matrix, offset = sample
        return jnp.sum(matrix * params[None, :], axis=1) - offset
