"""The leading principal component of a stream."""

import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array

from depjax.problems.algebra import second_moment
from depjax.problems.benchmark import Benchmark, Constants, as_design, as_weights, unit_rows
from depjax.problems.laws import Table
from depjax.problems.problem import Problem
from depjax.prox import Ball
from depjax.streams.finite.labels import beside
from depjax.streams.finite.transition import Matrix


class StreamingPCA(Benchmark):
    """Find the top eigenvector of Σ = E_π zzᵀ, by minimising a concave loss over a ball.

        ℓ(θ, z) = −(zᵀθ)²/2  on  ‖θ‖ ≤ 1.

    Projected SGD on this problem is Oja's rule. The `gradient_bound` and `gradient_lipschitz` are
    both max ‖z‖², the `smoothness` is λ_max(Σ), and the `minimum` is −λ_max(Σ)/2. If the top
    eigenvalue is simple, the `solution` is unique up to its sign, and `Distance()` measures to the
    nearer of the two signs.

    Args:
        data: The vectors z, one a row. They are not centred. The default has 64 rows in 8
            dimensions, with eigenvalues 1, 1/2, ..., 1/8.
        weights: A probability for each of the rows, by default uniform. The `solution` and
            other constants refer to this law, until a sweep replaces it by its stream's law.

    Examples:
        >>> from depjax.problems import StreamingPCA
        >>> problem = StreamingPCA([[2.0, 0.0], [0.0, 1.0]])
        >>> problem.minimum, problem.solution.tolist()
        (-1.0, [1.0, 0.0])
    """

    states: np.ndarray

    _is_even = True

    def __init__(self, data: Matrix | None = None, weights: npt.ArrayLike | None = None) -> None:
        weights = beside("weights", weights, data)
        data = as_design("data", _generate() if data is None else data, "rows", "dimension")
        start = 0.5 * unit_rows(np.random.default_rng(1), data.shape[1])
        Problem.__init__(self, init=start, regularizer=Ball(1.0))
        self.states = data
        law = Table((data,), as_weights(weights, len(data)))
        self._build_for(law, self._constants(law))

    def _constants(self, law: Table) -> Constants:
        data = np.asarray(law.columns[0], float)
        spectrum, vectors = np.linalg.eigh(second_moment(data, law.weights))
        top, longest = vectors[:, -1], float(np.square(data).sum(1).max())
        return {
            "smoothness": float(spectrum[-1]),
            "gradient_bound": longest,
            "gradient_lipschitz": longest,
            "minimum": -float(spectrum[-1]) / 2,
            "solution": top * np.sign(top[np.abs(top).argmax()]),
        }

    def loss(self, params: Array, sample: Array) -> Array:
        return -jnp.square(jnp.sum(sample * params)) / 2


def _generate(rows: int = 64, dimension: int = 8) -> np.ndarray:
    gaussian = np.random.default_rng(0).standard_normal((rows, dimension))
    left, _, right = np.linalg.svd(gaussian, full_matrices=False)
    return (left * np.sqrt(rows / np.arange(1, dimension + 1))) @ right
