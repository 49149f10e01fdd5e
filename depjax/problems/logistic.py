"""Logistic regression on two labels."""

import math
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
import scipy.sparse
import scipy.special
from jaxtyping import Array

from depjax.base import Axis
from depjax.base.checks import as_array, holds_numbers, real
from depjax.problems.algebra import principal_axes, second_moment
from depjax.problems.benchmark import (
    Benchmark,
    Constants,
    all_or_none,
    as_data,
    as_design,
    as_weights,
    derive,
    unit_rows,
)
from depjax.problems.laws import Column, Table
from depjax.problems.problem import Problem
from depjax.problems.sparse_logistic import SparseFit
from depjax.streams.finite.labels import beside, labels_of
from depjax.streams.finite.transition import Matrix
from depjax.streams.sparse.rows import SparseRows

_NEWTON_STEPS = 200


class LogisticRegression(Benchmark):
    """The mean log-loss of a linear classifier without an intercept, with smooth penalties.

        ℓ(θ, (a, y)) = log(1 + exp(∓aᵀθ)) + (λ/2)·‖θ‖² + κ·Σ_j θ_j²/(1 + θ_j²),

    where the sign is − for the larger of the two labels and + for the smaller. The problem's
    `states` are the pair (features, labels). Labels that are text become ±1. Numeric labels stay
    as they are, so you can also build a stream from your original table.

    The `smoothness` is λ_max(E aaᵀ)/4 + λ + 2κ, and the `gradient_bound` is infinite if λ > 0.

    The `solution` comes from Newton's method, and is accurate whatever the units of the columns.
    If collinear features leave many minimisers, it is the one of least norm. The `solution` is
    None if κ > 0, since the loss is then not convex. It is also None if λ = 0 and a plane separates
    the labels, since no minimiser exists. In both cases `minimum` is only a lower bound.

    Sparse features stay sparse, as `SparseRows`, and their Newton steps come from conjugate
    gradients. If those do not converge, the `solution` is None too.

    Args:
        features: The vectors a, one a row, as an array or a SciPy sparse matrix. The default has
            128 rows in 8 dimensions.
        labels: Any two numbers, truth values or strings, one for each row.
        l2: λ, the weight of the ridge penalty.
        nonconvex: κ, the weight of the nonconvex penalty.
        weights: A probability for each of the rows, by default uniform. The `solution` and
            other constants refer to this law, until a sweep replaces it by its stream's law.

    Examples:
        >>> from depjax.problems import LogisticRegression
        >>> problem = LogisticRegression([[1.0], [1.0], [1.0]], ["yes", "yes", "no"])
        >>> problem.solution.round(4), round(problem.smoothness, 4)  # log 2
        (array([0.6931]), 0.25)
    """

    states: tuple[Column, np.ndarray]
    l2: float
    nonconvex: float
    _threshold: float

    _lowest = 0.0

    def __init__(
        self,
        features: Matrix | None = None,
        labels: npt.ArrayLike | None = None,
        l2: float | Axis = 0.0,
        nonconvex: float | Axis = 0.0,
        weights: npt.ArrayLike | None = None,
    ) -> None:
        if not all_or_none(features=features, labels=labels):
            features, labels = _generate()
        weights = beside("weights", weights, features if labels_of(features) else labels)
        labels = beside("labels", labels, features)
        features = _as_features(features)
        rows, dimension = features.shape
        labels, self._threshold = _two_labels(labels, rows)
        weights = as_weights(weights, rows)
        self.states = (features, labels)
        self.l2 = real("l2", l2, at_least=0)
        self.nonconvex = real("nonconvex", nonconvex, at_least=0)
        Problem.__init__(self, init=np.zeros(dimension))
        law = Table(self.states, weights)
        self._build_for(law, self._constants(law))

    def _constants(self, law: Table) -> Constants:
        features, labels = law.columns
        signs = np.where(np.asarray(labels, float) > self._threshold, 1.0, -1.0)
        fit: SparseFit | _DenseFit
        if isinstance(features, SparseRows):
            fit = SparseFit(features.tocsr(), signs, law.weights)
        else:
            fit = _DenseFit(np.asarray(features, float), signs, law.weights)

        def bound(l2: float, kappa: float) -> float:
            steepest = math.sqrt(27 / 64 * features.shape[1])  # the nonconvex penalty's, for κ = 1
            return math.inf if l2 else fit.longest + kappa * steepest

        bend = derive(lambda l2, kappa: l2 + 2 * kappa, self.l2, self.nonconvex)
        convex = derive(fit.solve, self.l2)
        return {
            "smoothness": derive(lambda extra: fit.widest**2 / 4 + extra, bend),
            "gradient_lipschitz": derive(lambda extra: fit.longest**2 / 4 + extra, bend),
            "gradient_bound": derive(bound, self.l2, self.nonconvex),
            "minimum": derive(itemgetter(1), convex),
            "solution": derive(
                lambda kappa, one: None if kappa else one[0], self.nonconvex, convex
            ),
        }

    def loss(self, params: Array, sample: tuple[Array, Array]) -> Array:
        features, label = sample
        is_sparse = isinstance(features, SparseRows)
        score = features @ params if is_sparse else jnp.sum(features * params)
        squares = jnp.square(params)
        penalty = jnp.sum(self.l2 / 2 * squares + self.nonconvex * (squares / (1 + squares)))
        return jax.nn.softplus(jnp.where(label > self._threshold, -score, score)) + penalty


class _DenseFit:
    """A law on dense rows with signs. It has the members of `SparseFit`."""

    def __init__(self, features: np.ndarray, signs: np.ndarray, weights: np.ndarray) -> None:
        self._spread, basis = principal_axes(np.sqrt(weights)[:, None] * features)
        self._whiten, self._weights = basis / self._spread, weights[weights > 0]
        self._signed = (signs[:, None] * features)[weights > 0] @ self._whiten
        self.widest = float(self._spread.max(initial=0))
        self.longest = float(np.linalg.norm(features, axis=1).max())

    def solve(self, l2: float) -> tuple[np.ndarray | None, float]:
        point, minimum = _minimise(self._signed, self._weights, l2 / self._spread**2)
        return None if point is None else self._whiten @ point, minimum


def _as_features(features: Matrix | SparseRows) -> Column:
    if scipy.sparse.issparse(features):
        features = SparseRows(features, "features")
    if not isinstance(features, SparseRows) or features.ndim != 2:
        return as_design("features", features, "rows", "dimension")
    if not features.tocsr().nnz:
        raise ValueError("features is all zeros, so the loss does not depend on the parameters")
    return features


def _two_labels(labels: object, rows: int) -> tuple[np.ndarray, float]:
    """The labels as floats, and a number between the two."""
    if isinstance(labels, Axis):
        raise TypeError("labels cannot be an axis; make an axis of whole problems instead")
    array = as_array("labels", labels)
    if array.dtype == object:
        if len({isinstance(label, str) for label in array.flat}) > 1:
            raise ValueError("labels mixes text with numbers or missing values")
        array = np.array(array.tolist())
    if array.dtype.kind in "US":
        kinds, codes = np.unique(array, return_inverse=True)
        array = as_data("labels", 2 * codes - 1, rows)
    else:
        array = as_data("labels", array.astype(float) if holds_numbers(array) else array, rows)
        kinds = np.unique(array)
    if len(kinds) != 2:
        raise ValueError(f"labels must take two values; got {len(kinds)}: {kinds.tolist()!r:.60}")
    low, middle, high = array.min(), (array.min() + array.max()) / 2, array.max()
    if not np.float32(low) < np.float32(middle) < np.float32(high):
        raise ValueError(f"labels {low} and {high} are too close for float32; use 0 and 1")
    return array, float(middle)


def _minimise(
    signed: np.ndarray, weights: np.ndarray, ridge: np.ndarray
) -> tuple[np.ndarray | None, float]:
    """The minimiser and the minimum by Newton's method, or (None, 0) for separable rows.

    A small gradient proves nothing, since it also vanishes on the way to infinity. There every
    Newton step moves some margin by 1 or more, so the test is on the margins. The rows are
    whitened, so the Hessian becomes singular only on that way.
    """

    def value(point: np.ndarray) -> float:
        return float(weights @ np.logaddexp(0, -signed @ point) + ridge @ point**2 / 2)

    point = np.zeros(signed.shape[1])
    if not len(point):
        return point, value(point)
    for _ in range(_NEWTON_STEPS):
        miss = scipy.special.expit(-signed @ point)
        gradient = ridge * point - (weights * miss) @ signed
        hessian = second_moment(signed, weights * miss * (1 - miss)) + np.diag(ridge)
        if not ridge.any() and np.linalg.eigvalsh(hessian)[0] < 1e-13:
            break
        step = np.linalg.solve(hessian, gradient)
        if np.abs(signed @ step).max() < 1e-6:
            return point - step, value(point - step)
        ceiling = value(point) * (1 + 1e-12)
        while value(point - step) > ceiling - gradient @ step / 4:
            step /= 2
        point -= step
    return None, 0.0


def _generate(rows: int = 128, dimension: int = 8) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    features = np.sqrt(dimension) * unit_rows(rng, rows, dimension)
    return features, np.sign(features[:, :3] @ [1.0, -1.0, 0.5] + rng.logistic(size=rows))
