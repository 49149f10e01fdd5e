"""Temporal differences with a gradient correction, which are stable off the policy."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from depjax.base import Axis
from depjax.base.checks import real
from depjax.problems.algebra import second_moment
from depjax.problems.benchmark import Benchmark, Constants, derive
from depjax.problems.laws import Table
from depjax.problems.policy import Moves, PolicyEvaluation
from depjax.problems.problem import Problem


class TDC(Benchmark):
    """A `PolicyEvaluation` task rewritten so that SGD on it is TDC (Sutton et al., 2009).

    TD(0) can diverge when the data come from another policy than the one that is evaluated. TDC,
    which stands for temporal differences with a gradient correction, converges there if α is small
    and η is large enough.

    The parameters have two rows: θ, and a helper vector w that starts at 0. Let δ = R + γ·ψ′ᵀθ −
    ψᵀθ be the TD error of a move, and ρ its importance ratio. A step of size α is

        θ ← θ + α·ρ·(δ·ψ − γ·(ψᵀw)·ψ′),    w ← w + η·α·ρ·(δ − ψᵀw)·ψ.

    The problem is unconstrained, even if the task has a ball. The step is not the gradient of any
    function, so there is no f and no `minimum`. The first row of `solution` is TD's fixed point,
    and its second row is 0.

    Args:
        task: The chain, rewards, features, discount and start.
        ratio: η, the ratio of the helper's step size to the step size of θ.

    Examples:
        >>> from depjax.problems import TDC, baird_counterexample
        >>> TDC(baird_counterexample()).init.shape
        (2, 8)
    """

    task: PolicyEvaluation
    ratio: float

    def __init__(self, task: PolicyEvaluation, ratio: float | Axis = 10.0) -> None:
        if not isinstance(task, PolicyEvaluation):
            raise TypeError(f"task must be one PolicyEvaluation; got {task!r:.60}")
        self.task, self.ratio = task, real("ratio", ratio, above=0)
        Problem.__init__(self, init=_with_helper(task.init))
        law = task.stream._table()
        self._build_for(law, self._constants(law))

    def _accepts(self, law: Table) -> bool:
        return self.task._accepts(law)

    def _constants(self, law: Table) -> Constants:
        task, step = self.task, self.task._mean_step(law)
        gram = second_moment(task.features, step.visits)
        here, there = task._ends_of(law.arrays)
        lengths, onward = np.linalg.norm(here, axis=1), np.linalg.norm(there, axis=1)
        scale = lengths * task._ratios(law.arrays)

        def slope(gamma: float, eta: float) -> float:
            a = step.matrix(gamma)
            return float(np.linalg.norm(np.block([[a, gram - a.T], [eta * a, eta * gram]]), 2))

        def steepest(gamma: float, eta: float) -> float:
            """A bound from the norms of the four blocks of each move's matrix."""
            td = (scale * np.linalg.norm(here - gamma * there, axis=1)).max()
            top, bottom = gamma * (scale * onward).max(), eta * (scale * lengths).max()
            return float(np.linalg.norm([[td, top], [eta * td, bottom]], 2))

        def solution(gamma: float) -> np.ndarray | None:
            return _with_helper(step.equations(gamma).solve())

        return {
            "smoothness": derive(slope, task.discount, self.ratio),
            "gradient_bound": math.inf,
            "gradient_lipschitz": derive(steepest, task.discount, self.ratio),
            "minimum": None,
            "solution": derive(solution, task.discount),
        }

    @property
    def stream(self) -> Moves:
        """The task's stream of moves."""
        return self.task.stream

    def gradient(self, params: Array, sample: tuple[Array, Array]) -> Array:
        here, there, reward, importance = self.task._move(sample)
        error = reward + jnp.sum((self.task.discount * there - here) * params[0])
        guess = jnp.sum(here * params[1])
        main = self.task.discount * guess * there - error * here
        return importance * jnp.stack([main, self.ratio * (guess - error) * here])


def _with_helper(point: np.ndarray | None) -> np.ndarray | None:
    return None if point is None else np.stack([point, np.zeros_like(point)])
