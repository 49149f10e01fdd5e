"""The inputs of policy evaluation: its terminal states, rewards, features and behaviour."""

import numbers
from collections.abc import Hashable

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from depjax.base.checks import as_array, holds_numbers, integer, suggest
from depjax.problems.algebra import row_space
from depjax.problems.benchmark import as_data, as_design
from depjax.streams.finite.labels import as_square, in_order
from depjax.streams.finite.transition import as_stochastic

Names = tuple[Hashable, ...] | None


def terminal_mask(terminal: ArrayLike | None, n: int, labels: Names) -> np.ndarray:
    """Whether each state is terminal, from a mask, or from the states' indices or labels."""
    ends = np.zeros(n, bool)
    if terminal is None:
        return ends
    given = as_array("terminal", terminal)
    # As indices, n zeros and ones would repeat a state or name every state.
    if given.shape == (n,) and holds_numbers(given) and np.isin(given, (0, 1)).all():
        ends = as_array("terminal", in_order("terminal", terminal, labels)).astype(bool)
    elif given.dtype == bool or len(set(given.flat)) < given.size:
        raise ValueError(
            f"terminal must be a mask with one entry for each of the {n} states, or list the "
            f"terminal states once each; got {given.tolist()!r:.60}"
        )
    else:
        ends[[_place(state, n, labels) for state in given.ravel().tolist()]] = True
    if ends.all():
        raise ValueError("every state is terminal, so there is no value to learn")
    return ends


def _place(state: object, n: int, labels: Names) -> int:
    is_number = isinstance(state, numbers.Real)
    if labels is None or (is_number and state not in labels):
        return integer("terminal", state, at_least=0, at_most=n - 1)
    if state not in labels:
        raise ValueError(f"no state is called {state!r}{suggest(str(state), map(str, labels))}")
    place = labels.index(state)
    if is_number and state != place and state in range(n):
        raise ValueError(
            f"terminal = {state} may be a state's label or its position, and they differ; give a "
            f"mask instead, such as transition.index == {state}"
        )
    return place


def restarting(matrix: csr_array, ends: np.ndarray, labels: Names) -> csr_array:
    """The chain in which an absorbing terminal state leads uniformly to the other states."""
    absorbing = (np.diff(matrix.indptr) == 1) & (matrix.diagonal() > 0) & (len(ends) > 1)
    if (unmarked := np.flatnonzero(absorbing & ~ends)).size:
        names = [_name(state, labels) for state in unmarked]
        raise ValueError(
            f"state {names[0]!r} is absorbing, so a run would stay there and learn no other "
            f"state's value; if episodes end there, pass terminal={names!r:.200}"
        )
    if not absorbing.any():
        return matrix
    starts = csr_array(absorbing[:, None].astype(float)) @ csr_array(~ends[None] / (~ends).sum())
    return csr_array(_only_rows(matrix, ~absorbing) + starts)


def behavior_matrix(behavior: ArrayLike, n: int, labels: Names) -> csr_array:
    """B, in the order of the policy's states."""
    matrix = as_stochastic(as_square("behavior", behavior, labels), "behavior")
    if matrix.shape != (n, n):
        raise ValueError(f"behavior must have shape {(n, n)}; got {matrix.shape}")
    return matrix


def importance_ratios(policy: csr_array, behavior: csr_array, ends: np.ndarray) -> np.ndarray:
    """ρ = P/B. The start of the next episode is no choice of the policy, so there ρ = 1."""
    made = behavior.toarray()
    wanted = np.where(ends[:, None], made, policy.toarray())
    if len(unseen := np.argwhere((wanted > 0) & (made == 0))):
        here, there = unseen[0]
        raise ValueError(
            f"transition moves from {here} to {there} and behavior never does, so the data cannot "
            "tell the policy's values"
        )
    return wanted / np.where(made > 0, made, 1)


def reward_table(rewards: object, ends: np.ndarray, labels: Names) -> np.ndarray:
    """R(s), or the matrix of R(s, s′)."""
    n = len(ends)
    table = as_data("rewards", rewards, *((n, n) if is_matrix(rewards) else (n,)))
    for end in np.flatnonzero(ends):
        if table[end].any():
            raise ValueError(
                f"the terminal state {_name(end, labels)!r} has a reward, which would never be "
                "paid; put it on the moves into that state, in a matrix of rewards"
            )
    return table


def is_matrix(rewards: object) -> bool:
    """Whether the rewards belong to moves rather than to states."""
    shape = as_array("rewards", rewards).shape
    return len(shape) == 2 and shape[1] > 1


def feature_table(features: object, ends: np.ndarray) -> np.ndarray:
    """Ψ, in which a terminal state keeps only the features that no other state has."""
    psi = as_design("features", features, len(ends), "dimension")
    as_design("features, outside the terminal states,", psi[~ends], "states", "dimension")
    psi[np.ix_(ends, psi[~ends].any(axis=0))] = 0
    return psi


def check_visited(psi: np.ndarray, law: np.ndarray, ends: np.ndarray, labels: Names) -> None:
    """Refuse a state that a long run never visits, unless the visited states fix its value."""
    missed = np.flatnonzero((law == 0) & ~ends)
    if not missed.size:
        return
    rows = psi / np.maximum(np.abs(psi).max(axis=0), np.finfo(float).tiny)
    space = row_space(rows[law > 0])
    outside = np.linalg.norm(rows[missed] - rows[missed] @ space @ space.T, axis=1) > 1e-8
    if outside.any():
        raise ValueError(
            f"a long run never visits state {_name(missed[outside][0], labels)!r}, and the other "
            "states' features do not fix its value; remove that state, or let the row of a "
            "terminal state start episodes there"
        )


def _only_rows(matrix: csr_array, kept: np.ndarray) -> csr_array:
    return scipy.sparse.diags_array(kept.astype(float)) @ matrix


def _name(state: int | np.integer, labels: Names) -> object:
    return int(state) if labels is None else labels[state]
