"""The best policies of a decision process, found from its tables in float64."""

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.sparse
import scipy.special
from scipy.sparse import csr_array

from depjax.problems.decisions import Decisions

MOST_SOLVED = 256
"""The most states for which the regularized optimum is searched: each trial costs their cube."""


def best_reward(process: Decisions, rewards: np.ndarray) -> float:
    """The largest average reward of any policy, by a linear program in the shares of the (s, a)."""
    (here, action, there), (states, actions) = process.moves, process.shape
    pairs, shape = np.arange(rewards.size), (states, rewards.size)
    arrives = csr_array((process.chances, (there, here * actions + action)), shape)
    leaves = csr_array((np.ones(rewards.size), (pairs // actions, pairs)), shape)
    lowest, spread = rewards.min(), np.ptp(rewards) or 1.0
    found = scipy.optimize.linprog(
        (lowest - rewards.ravel()) / spread,
        A_eq=scipy.sparse.vstack([np.ones((1, rewards.size)), arrives - leaves]),
        b_eq=np.append(1.0, np.zeros(states)),
    )
    return float(lowest - spread * found.fun)


def regularized_optimum(
    transitions: np.ndarray, rewards: np.ndarray, is_recurrent: np.ndarray, l2: float
) -> dict[str, np.ndarray] | None:
    """The logits that maximise J − l2·‖logits‖²/2, with their values and their gain.

    The function is not concave. The answer is None unless eight searches end at one point: from
    the uniform policy, from the opposite of what that search found, and from random policies.
    """
    if l2 == 0 or is_recurrent.sum() > MOST_SOLVED:
        return None
    inner = transitions[is_recurrent][:, :, is_recurrent]
    paid = rewards[is_recurrent] - rewards[is_recurrent].mean()

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        gain, _, slope = _evaluate(inner, paid, flat.reshape(paid.shape))
        return flat @ flat / 2 - gain / l2, flat - slope.ravel() / l2

    def search(start: np.ndarray) -> np.ndarray:
        options = {"ftol": 0, "gtol": 1e-9, "maxcor": 20, "maxiter": 2000}
        bounds = scipy.optimize.Bounds(-15, 15)  # beyond these, a chain falls apart in float64
        found = scipy.optimize.minimize(loss, start, jac=True, bounds=bounds, options=options)
        return found.x

    best = search(np.zeros(paid.size))
    if np.abs(best).max() >= 15:
        return None
    random = np.random.default_rng(0).normal(0, 2, (3, paid.size))
    for start in [-best, *random, *-random]:
        if not np.abs(search(start) - best).max() < 1e-3:
            return None
    gain, inner_values, _ = _evaluate(inner, rewards[is_recurrent], best.reshape(paid.shape))
    logits, values = np.zeros_like(rewards), np.zeros(len(rewards))
    logits[is_recurrent], values[is_recurrent] = best.reshape(paid.shape), inner_values
    return {"gain": np.asarray(gain), "logits": logits, "values": values}


def _evaluate(
    transitions: np.ndarray, rewards: np.ndarray, logits: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """A policy's average reward J, its values with the mean 0, and the gradient of J."""
    policy, n = scipy.special.softmax(logits, axis=1), len(logits)
    matrix = (policy[:, None, :] @ transitions)[:, 0]
    factors = scipy.linalg.lu_factor(np.eye(n) - matrix + 1 / n)
    law = scipy.linalg.lu_solve(factors, np.full(n, 1 / n), trans=1)
    shifted = scipy.linalg.lu_solve(factors, np.sum(policy * rewards, axis=1))
    gain = float(shifted.mean())
    advantages = rewards - gain + transitions @ shifted - shifted[:, None]
    return gain, shifted - gain, law[:, None] * policy * advantages
