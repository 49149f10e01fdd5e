"""Temporal differences with a gradient correction, which are stable off the policy."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from depjax.base.checks import real
from depjax.problems.algebra import second_moment
from depjax.problems.benchmark import Benchmark, Constants, derive
from depjax.problems.laws import Table
from depjax.problems.policy import Moves, PolicyEvaluation
from depjax.problems.problem import Problem


class TDC(Benchmark):
    """A `PolicyEvaluation` task on which SGD is TDC (Sutton et al., 2009) in place of TD(0).

    The parameters have two rows: θ, and a helper w that starts at 0. With the TD error
    δ = R + γ·ψ′ᵀθ − ψᵀθ and the importance ratio ρ of a move, a step of size α is

        θ ← θ + α·ρ·(δ·ψ − γ·(ψᵀw)·ψ′),    w ← w + η·α·ρ·(δ − ψᵀw)·ψ.

    Off the policy this converges for small α and large enough η, where TD(0) may diverge. The
    task's ball is not used. The step follows no gradient, so there is no f and no `minimum`. The
    `solution` is TD's fixed point above a row of zeros.

    Args:
        task: The chain, rewards, features, discount and start.
        ratio: η, the helper's step size over that of θ.

    Examples:
        >>> from depjax.problems import TDC, baird_counterexample
        >>> TDC(baird_counterexample()).init.shape
        (2, 8)
    """

    task: PolicyEvaluation
    ratio: Any

    def __init__(self, task: PolicyEvaluation, ratio: Any = 10.0) -> None:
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
        here, there = task._ends_of(law.columns)
        lengths, onward = np.linalg.norm(here, axis=1), np.linalg.norm(there, axis=1)
        scale = lengths * task._ratios(law.columns)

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
