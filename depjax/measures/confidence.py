"""Confidence intervals for θ* from one averaged run."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.lax import clz
from jaxtyping import Array, PyTree

from depjax.base import Axis, Law, Measure, trees
from depjax.base.checks import integer, real, require
from depjax.measures.hovering import offset_from_face
from depjax.optim import states
from depjax.optim.running import RunningMean
from depjax.problems import Problem
from depjax.prox import Unconstrained

UNBOUNDED = float(np.finfo(np.float32).max)
"""The half-width while the iterates are too few. A sweep would take +inf for divergence."""


class Interval(Measure):
    """θ̄ ± (q·s + h) for each parameter.

    The scale s comes from the path of θ̄, and the quantile q is exact for that scale. The term h is
    how far θ̄ hovers off a face that holds θ*, and is 0 where there is no such face.
    """

    level: float = eqx.field(static=True)

    def __init__(self, level: float | Axis = 0.95) -> None:
        self.level = real("level", level, above=0)
        require(lambda x: x < 1, "level must be below 1, such as 0.95; got {0:g}", self.level)

    @property
    def attributes(self) -> dict[str, float | str]:
        """The `level` that the interval promises."""
        return {"level": self.level}

    @abc.abstractmethod
    def critical_value(self, level: float) -> float:
        """The q for which |θ̄ − θ*| ≤ q·s has the probability `level`, in the limit."""

    @abc.abstractmethod
    def _scale(self, mean: Array, count: Array, memory: PyTree) -> Array:
        """s, given the mean of `count` iterates; +inf if they are too few."""

    def read(
        self, problem: Problem, law: Law, params: PyTree, state: PyTree, memory: PyTree
    ) -> Array:
        """The estimate and the half-width of each flattened parameter, as two rows."""
        mean = _flat(params)
        width = self.critical_value(self.level) * self._scale(mean, self._count(state), memory)
        if not isinstance(problem.regularizer, Unconstrained):
            width += jnp.abs(offset_from_face(problem, law, params))
        return jnp.stack([mean, jnp.minimum(width, UNBOUNDED).astype(mean.dtype)])

    def _count(self, state: PyTree) -> Array:
        """How many iterates the method's output is the mean of."""
        means = states.find(state, RunningMean)
        if not means or not all(mean.is_plain for mean in means):
            raise ValueError(
                f"{type(self).__name__} is an interval around the plain mean of the iterates; wrap "
                "every method of the sweep in Averaged, once, and without power or half_life"
            )
        count = means[0].count  # inside `Local`, each agent has the same one
        return jnp.maximum(count[0] if count.ndim else count, 0)


class BatchMeans(Interval):
    """A confidence interval for each entry of θ*, from the means of consecutive batches of a run.

    An `Averaged` method has averaged n iterates into θ̄. These iterates are cut into B batches of
    nearly equal sizes n_j, which grow with the run. Let θ̄_j be the mean of batch j, and t Student's
    quantile for B − 1 degrees of freedom. Then the interval is

        θ̄ ± (t·√(Ĉ/n) + h),    Ĉ = Σ_j n_j·(θ̄_j − θ̄)² / (B − 1).

    Ĉ estimates the diagonal of the statistical limit C. The term h is 0 unless a constraint or a
    penalty holds θ* on a face. The iterates then hover on one side of the face, and h is the
    distance from θ̄ to it. The measure tells which face that is from the mean gradient under the
    stream's law.

    In a result, the dimension `<name>_0` is 0 for θ̄ and 1 for the half-width, and `<name>_1` runs
    over the flattened parameters. With fewer than B iterates there is no interval yet, and the
    half-width is 3.4·10³⁸, the largest float32. The measure keeps 4B + 1 copies of the parameters,
    however long the run is.

    The level is reached in the limit of a long run. A batch must span many multiples of 1/α and of
    the relaxation time, and `analysis.coverage` shows when it does. A constant step moves the mean
    of the iterates away from θ*, so use steps that decay, or `Romberg(Averaged(method))`.

    Args:
        level: The confidence level of each entry's interval.
        batches: B, at least 2. Fewer batches reach the level sooner, with wider intervals.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0)
        >>> sgd = dj.Gradient(dj.sgd, learning_rate=dj.optim.InversePower(1.0, 0.6))
        >>> methods = {"sgd": dj.methods.Averaged(sgd, start=100)}
        >>> result = dj.sweep(problem, dj.IID([1.0, 3.0]), methods, {"ci": dj.theory.BatchMeans()},
        ...                   seeds=1, samples=10_000)
        >>> estimate, half_width = result["sgd"]["ci"].values[0, -1, :, 0]
        >>> print(f"{estimate:.1f}", half_width < 0.05)
        2.0 True
    """

    batches: int = eqx.field(static=True)

    def __init__(self, level: float | Axis = 0.95, batches: int | Axis = 10) -> None:
        super().__init__(level)
        self.batches = integer("batches", batches, at_least=2, at_most=10_000)

    @property
    def description(self) -> str:
        """A label for plots and tables."""
        return f"interval from {self.batches} batch means at level {self.level}"

    def critical_value(self, level: float) -> float:
        """Student's two-sided quantile for B − 1 degrees of freedom."""
        import scipy.special

        return float(scipy.special.stdtrit(self.batches - 1, (1 + level) / 2))

    def init(self, problem: Problem, params: PyTree, sample: PyTree) -> Array:
        """A table that holds the mean of the first k iterates in row k mod (4B + 1).

        Only multiples of the spacing are kept. It is a power of two and the table's length is odd,
        so they never share a row, and nothing has to move when the spacing doubles.
        """
        mean = _flat(params)
        return jnp.zeros((4 * self.batches + 1, mean.size), mean.dtype)

    def update(
        self, problem: Problem, params: PyTree, state: PyTree, sample: PyTree, memory: Array
    ) -> Array:
        """Keep the mean if its count is a multiple of the spacing. Row 0 takes the others."""
        count = self._count(state)
        row = jnp.where(count % self._spacing(count) == 0, count % len(memory), 0)
        return memory.at[row].set(_flat(params), mode="promise_in_bounds")

    def _spacing(self, count: Array) -> Array:
        """The least power of two with fewer than 4B multiples up to `count`."""
        return 1 << (32 - clz(count // (4 * self.batches)))

    def _scale(self, mean: Array, count: Array, memory: Array) -> Array:
        spacing, batches = self._spacing(count), self.batches
        ends = jnp.arange(1, batches) * (count // spacing) // batches * spacing
        means, ends = jnp.vstack([memory[ends % len(memory)], mean]), jnp.append(ends, count)
        # Each batch adds this weight times the squared move of the mean to the sum of squares.
        weights = ends[1:] / jnp.diff(ends) * ends[:-1] / count
        squares = jnp.sum(weights[:, None] * jnp.diff(means, axis=0) ** 2, axis=0)
        return jnp.where(count >= batches, jnp.sqrt(squares / (batches - 1)), jnp.inf)


class _Path(NamedTuple):
    """The mean and the variance of θ̄_1, θ̄_2, ..., with the weight k² on θ̄_k."""

    centre: RunningMean
    variance: RunningMean


class RandomScaling(Interval):
    """A confidence interval for each entry of θ*, scaled by how far the run's mean has wandered.

    An `Averaged` method has averaged n iterates. Let θ̄_k be the mean of the first k of them. Then
    the interval is

        θ̄_n ± (q·√(V/n) + h),    V = Σ_k k²·(θ̄_k − θ̄_n)² / n².

    V does not converge, but the ratio of the error to √(V/n) has a known law, which gives
    q = 6.747 at the level 0.95. The term h allows for a face that holds θ*, as in `BatchMeans`.

    There is nothing to tune. The interval tends to be wider than that of `BatchMeans`, and to reach
    its level sooner. It has the same layout in a result, and it too needs steps that decay or
    `Romberg`. The measure keeps four copies of the parameters, and needs at least two iterates.

    Source: Lee, Liao, Seo and Shin, "Fast and robust online inference with stochastic gradient
    descent via random scaling", AAAI 2022.

    Args:
        level: The confidence level of each entry's interval.

    Examples:
        >>> import depjax as dj
        >>> round(dj.theory.RandomScaling().critical_value(0.95), 3)
        6.747
    """

    @property
    def description(self) -> str:
        """A label for plots and tables."""
        return f"interval from random scaling at level {self.level}"

    def critical_value(self, level: float) -> float:
        """The quantile of |W(1)| / √∫(W(r) − r·W(1))² dr, for a Brownian motion W.

        Craig's form of the normal tail and the Laplace transform of the integral give the tail at
        q as the mean of √(u/sinh u), at u = q/sin φ, over φ in (0, π/2).
        """
        import scipy.optimize

        sines = np.sin((np.arange(4096) + 0.5) * np.pi / 8192)

        def excess(q: float) -> float:
            u = q / sines
            return np.mean(np.sqrt(2 * u * np.exp(-u) / -np.expm1(-2 * u))) - (1 - level)

        return scipy.optimize.brentq(excess, 1e-300, 100) if level > 0 else 0.0

    def init(self, problem: Problem, params: PyTree, sample: PyTree) -> _Path:
        """An empty path."""
        empty = RunningMean.at(jnp.zeros_like(_flat(params)))
        return _Path(empty, empty)

    def update(
        self, problem: Problem, params: PyTree, state: PyTree, sample: PyTree, memory: _Path
    ) -> _Path:
        """Welford's update, which works on deviations and so loses no digits far from 0."""
        count, mean = self._count(state), _flat(params)
        k = jnp.maximum(count, 1).astype(mean.dtype)
        share = 6 / (k + 1) * k / (2 * k + 1)
        square = (1 - share) * memory.centre.deviation(mean) ** 2
        new = _Path(memory.centre.including(mean, share), memory.variance.including(square, share))
        return trees.where(count > 0, new, memory)

    def _scale(self, mean: Array, count: Array, memory: _Path) -> Array:
        n = count.astype(mean.dtype)
        weight = (1 - 1 / n) * (2 - 1 / n) / 6  # the sum of k² over k < n, divided by n³
        squares = memory.variance.value + memory.centre.deviation(mean) ** 2
        return jnp.where(count >= 2, jnp.sqrt(weight * squares), jnp.inf)


def _flat(params: PyTree) -> Array:
    flat = ravel_pytree(params)[0]
    return flat.astype(jnp.promote_types(flat.dtype, jnp.float32))
