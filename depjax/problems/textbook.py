"""The standard tasks of policy evaluation. Each is unconstrained unless it is given a radius."""

import math

import numpy as np
from scipy.sparse import csr_array

from depjax.base import Axis
from depjax.base.checks import integer
from depjax.problems.policy import PolicyEvaluation


def garnet(
    states: int = 30,
    actions: int = 2,
    branching: int = 3,
    dimension: int = 8,
    discount: float | Axis = 0.9,
    radius: float | Axis = math.inf,
    seed: int = 0,
) -> PolicyEvaluation:
    """A random Markov decision process, under the policy that picks its actions uniformly.

    Each action leads from each state to `branching` random states, with probabilities that are
    uniform on the simplex. Rewards and features are drawn uniformly from [0, 1]. Each state's
    feature vector is then scaled to length 1.

    Args:
        states: The number of states.
        actions: The number of actions.
        branching: The number of states that an action can lead to.
        dimension: The number of features.
        discount: The discount factor γ.
        radius: The radius of the ball that holds θ, as for `PolicyEvaluation`.
        seed: The seed from which the process is drawn.

    Examples:
        >>> from depjax.problems import garnet
        >>> garnet(states=10, dimension=3).solution.shape
        (3,)
    """
    states, actions = integer("states", states), integer("actions", actions)
    branching = integer("branching", branching, at_most=states)
    rng = np.random.default_rng(integer("seed", seed, at_least=0))
    here = np.repeat(np.arange(states), actions * branching)
    there = [rng.choice(states, branching, replace=False) for _ in range(states * actions)]
    odds = rng.dirichlet(np.ones(branching), states * actions) / actions
    transition = csr_array((odds.ravel(), (here, np.ravel(there))), (states, states))
    rewards, features = rng.random(states), rng.random((states, integer("dimension", dimension)))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    return PolicyEvaluation(transition, rewards, features, discount, radius)


def boyan_chain(radius: float | Axis = math.inf) -> PolicyEvaluation:
    """Boyan's episodic chain of 13 states, with γ = 1 and the values V(i) = −2i.

    An episode starts at state 12. Each move goes down by 1 or 2 with equal probability, and pays
    −3. State 1 leads to the terminal state 0, and pays −2. The four features interpolate between
    the states 12, 8, 4 and 0, so they can express the values exactly.

    Args:
        radius: The radius of the ball that holds θ, as for `PolicyEvaluation`.

    Examples:
        >>> from depjax.problems import boyan_chain
        >>> boyan_chain().solution.round().astype(int).tolist()
        [-24, -16, -8, 0]
    """
    transition = (np.eye(13, k=-1) + np.eye(13, k=-2)) / 2
    transition[1, 0] = transition[0, 12] = 1
    features = np.maximum(1 - np.abs(np.arange(13)[:, None] - [12, 8, 4, 0]) / 4, 0)
    return PolicyEvaluation(transition, [0, -2] + 11 * [-3], features, 1.0, radius, terminal=0)


def sutton_walk(radius: float | Axis = math.inf) -> PolicyEvaluation:
    """Sutton's episodic walk on the states 1 to 19, with γ = 1 and a feature for each of them.

    An episode starts at 10 and moves left or right with equal odds. It ends at 0 with a reward of
    −1, or at 20 with +1, so V(i) = (i − 10)/10.

    Args:
        radius: The radius of the ball that holds θ, as for `PolicyEvaluation`.

    Examples:
        >>> from depjax.problems import sutton_walk
        >>> sutton_walk().solution[:3].round(6)
        array([-0.9, -0.8, -0.7])
    """
    transition, rewards = (np.eye(21, k=-1) + np.eye(21, k=1)) / 2, np.zeros((21, 21))
    transition[[0, 20]] = np.eye(21)[10]
    rewards[1, 0], rewards[19, 20] = -1, 1
    return PolicyEvaluation(transition, rewards, np.eye(21)[:, 1:20], 1.0, radius, terminal=[0, 20])


def baird_counterexample(
    discount: float | Axis = 0.99, radius: float | Axis = math.inf
) -> PolicyEvaluation:
    """Baird's seven states, on which off-policy TD(0) diverges at γ = 0.99, and `TDC` does not.

    The policy always moves to the last state, while the data move to a uniformly drawn state. All
    rewards and values are 0. The start is (1, 1, 1, 1, 1, 1, 10, 1).

    There are eight features for seven states, so every θ with Ψθ = 0 is as good as the `solution` θ
    = 0. Measure the values Ψθ, and not the distance to the solution.

    Args:
        discount: The discount factor γ.
        radius: The radius of the ball that holds θ, as for `PolicyEvaluation`.

    Examples:
        >>> from depjax.problems import baird_counterexample
        >>> task = baird_counterexample()
        >>> (task.features @ task.init).tolist()
        [3.0, 3.0, 3.0, 3.0, 3.0, 3.0, 12.0]
    """
    features = np.column_stack([np.diag(6 * [2.0] + [1.0]), 6 * [1.0] + [2.0]])
    return PolicyEvaluation(
        np.eye(7)[7 * [6]],
        np.zeros(7),
        features,
        discount,
        radius,
        behavior=np.full((7, 7), 1 / 7),
        init=6 * [1.0] + [10.0, 1.0],
    )
