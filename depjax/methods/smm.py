"""Stochastic majorization-minimization for dictionaries."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array

from depjax.base import Axis, Key, Method, Set
from depjax.base.checks import real
from depjax.problems import Problem
from depjax.problems.coding import transposed
from depjax.problems.dictionary import DictionaryLearning, rows_of
from depjax.problems.divergences import Squared

PATIENCE = 10
"""An atom that is still unused after this many samples for each atom is replaced."""


class SMMState(NamedTuple):
    """The running means A of hhᵀ and Bᵀ of hxᵀ, their total weight, and the number of steps."""

    code_moments: Array
    cross_moments: Array
    weight: Array
    steps: Array


class SMM(Method):
    """Online dictionary learning by stochastic majorization-minimization: Figure 1's baseline.

    This is the algorithm of Mairal, Bach, Ponce and Sapiro (2010), and it has no step size to tune.
    For each sample x it finds the code h, updates the running mean A of hhᵀ and the running mean B
    of xhᵀ, and then updates each atom once:

        θ_j ← proj(θ_j + (B_j − θA_j) / A_jj),    j = 1, ..., rank.

    The problem must be a `DictionaryLearning` with the squared loss. A batch of samples enters the
    running means through its own mean.

    An atom that no code has used has A_jj = 0, and the update leaves it alone. If such an atom is
    zero, or is still unused after 10·rank samples, it is replaced by the sample that the dictionary
    fits worst. That rule is our addition.

    Args:
        forgetting: Step t multiplies the weight of all earlier samples by (1 − 1/t)^forgetting. The
            default, 0, gives plain means. With a value of about 10, the method sooner forgets the
            codes that it found while its atoms were still poor.

    Examples:
        >>> import depjax as dj
        >>> methods = {"SMM": dj.methods.SMM(), "forgetful": dj.methods.SMM(forgetting=10)}
    """

    forgetting: float

    def __init__(self, forgetting: float | Axis = 0.0) -> None:
        self.forgetting = real("forgetting", forgetting, at_least=0)

    def check(self, problem: Problem) -> None:
        if not isinstance(problem, DictionaryLearning):
            raise TypeError(f"SMM needs a DictionaryLearning problem; got {type(problem).__name__}")
        if not isinstance(problem.coder.divergence, Squared):
            raise ValueError("SMM needs the loss 'squared'; for the others use a gradient method")

    def init(self, problem: DictionaryLearning, params: Array, sample: Array) -> SMMState:  # type: ignore[override]
        self.check(problem)
        code_moments = jnp.zeros((problem.rank, problem.rank), params.dtype)
        weight = jnp.zeros((), params.dtype)
        return SMMState(code_moments, jnp.zeros_like(params.T), weight, jnp.int32(0))

    def step(
        self,
        problem: DictionaryLearning,  # type: ignore[override]
        key: Key,
        params: Array,
        state: SMMState,
        sample: Array,
    ) -> tuple[Array, SMMState]:
        rows = rows_of(sample).astype(params.dtype)
        return self.update(problem, params, state, rows, problem.training_codes(params, rows))

    def update(
        self, problem: DictionaryLearning, params: Array, state: SMMState, rows: Array, codes: Array
    ) -> tuple[Array, SMMState]:
        """The step for a batch of rows that was coded elsewhere."""
        count = state.steps + 1
        weight = 1 + state.weight * (1 - 1 / count.astype(params.dtype)) ** self.forgetting
        a, b = state.code_moments, state.cross_moments
        left = transposed(codes / len(rows))
        a += (left @ codes - a) / weight
        b += (left @ rows - b) / weight
        usage = jnp.diag(a)
        used = usage > jnp.finfo(a.dtype).eps ** 2 * usage.max()

        overdue = count > PATIENCE * problem.rank // len(rows)
        dead = ~used & (overdue | ~params.any(0))
        params = jax.lax.cond(
            dead.any(), lambda: problem.revive(params, rows, codes, dead)[0], lambda: params
        )
        rates = jnp.where(used, self._step_sizes(usage), 0)

        def update_atom(j: Array, atoms: Array) -> Array:  # atoms are rows here, for locality
            moved = atoms[j] + rates[j] * (b[j] - a[j] @ atoms)
            return atoms.at[j].set(cast(Set, problem.regularizer).project(moved[:, None])[:, 0])

        params = jax.lax.fori_loop(0, problem.rank, update_atom, params.T).T
        return params, SMMState(a, b, weight, count)

    def _step_sizes(self, usage: Array) -> Array:
        """The step of each atom, given the diagonal of A."""
        return 1 / usage
