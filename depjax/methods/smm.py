"""Stochastic majorization-minimization for dictionaries."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from depjax.base import Axis, Method
from depjax.base.checks import real
from depjax.problems import Problem
from depjax.problems.coding import transposed
from depjax.problems.dictionary import DictionaryLearning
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
    """Online dictionary learning as in Mairal, Bach, Ponce and Sapiro (2010): Figure 1's baseline.

    It codes each sample, updates the running means A of hhᵀ and B of xhᵀ, and makes one sweep
    over the atoms, with no step size to tune:

        θ_j ← proj(θ_j + (B_j − θA_j) / A_jj),    j = 1, ..., rank.

    The problem must be a `DictionaryLearning` with the squared loss. A batch enters the running
    means as its own mean.

    An atom that no code has used has A_jj = 0, and stays as it is. If such an atom is zero, or is
    still unused after 10·rank samples, the sample that is fitted worst replaces it. That rule is
    our own.

    Args:
        forgetting: Step t scales the weight of the past by (1 − 1/t)^forgetting. The default, 0,
            gives plain means; about 10 forgets the codes of the first, poor atoms sooner.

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
        key: PRNGKeyArray,
        params: Array,
        state: SMMState,
        sample: Array,
    ) -> tuple[Array, SMMState]:
        rows = jnp.atleast_2d(sample).astype(params.dtype)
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
        rates = jnp.where(used, 1 / usage, 0)

        def update_atom(j: Array, atoms: Array) -> Array:  # atoms are rows here, for locality
            moved = atoms[j] + rates[j] * (b[j] - a[j] @ atoms)
            return atoms.at[j].set(problem.regularizer.project(moved[:, None])[:, 0])

        params = jax.lax.fori_loop(0, problem.rank, update_atom, params.T).T
        return params, SMMState(a, b, weight, count)
