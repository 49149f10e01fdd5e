"""A finite Markov decision process, and the stream of its moves under a softmax policy."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree
from scipy.sparse import csr_array

from depjax.base import BlockStream, Key, Params, trees
from depjax.base.conversions import in_precision
from depjax.problems.benchmark import as_data, in_axis_order
from depjax.streams import MarkovChain
from depjax.streams.finite.alias import AliasTable, random_words
from depjax.streams.finite.labels import labels_of
from depjax.streams.finite.state_dependent import traced_stationary
from depjax.streams.finite.structure import closed_classes
from depjax.streams.finite.transition import ROW_SUM_TOLERANCE
from depjax.streams.noise import fine_uniform, uniform_index

Move = tuple[Array, Array, Array]
"""A state s, an action a and the next state s′."""

_RESTART = (
    "If an episode ends there, let every action of that state lead to the start of the next episode"
)


class Decisions(BlockStream):
    """The moves (s, a, s′) of a decision process, with a drawn from softmax(params["logits"][s]).

    The first state is drawn uniformly. A step costs the same for any number of states.

    Attributes:
        moves: Every (s, a, s′) that can occur, as three arrays.
        chances: P(s′ | s, a) for each of those moves.
        shape: The numbers of states and of actions.
    """

    moves: tuple[np.ndarray, np.ndarray, np.ndarray]
    chances: np.ndarray
    shape: tuple[int, int]
    _table: AliasTable

    def __init__(self, transitions: np.ndarray) -> None:
        here, action, there = (index.astype(np.int32) for index in np.nonzero(transitions))
        self.moves, self.chances = (here, action, there), transitions[here, action, there]
        self.shape = transitions.shape[0], transitions.shape[1]
        ends = np.cumsum(np.count_nonzero(transitions, axis=2))
        self._table = AliasTable(np.append(0, ends), there, self.chances)

    def init(self, key: Key) -> Array:
        return uniform_index(key, (), self.shape[0])

    def noise(self, key: Key, n: int) -> tuple[Array, Array]:
        """A Gumbel variable for each action, and the words that draw the next state."""
        action_key, state_key = jax.random.split(key)
        waits = 1e-30 - jnp.log1p(-fine_uniform(action_key, (n, self.shape[1])))
        return -jnp.log(waits), random_words(state_key, n)

    def advance(self, noise: PyTree, state: Array, params: Params) -> tuple[Move, Array]:
        gumbels, words = noise
        action = jnp.argmax(trees.take(self._logits(params), state) + gumbels).astype(jnp.int32)
        following = self._table.draw(state * self.shape[1] + action, words)
        return (state, action, following), following

    def odds(self, params: Params) -> Array:
        """The probability of each of `moves`, given its first state."""
        here, action, _ = self.moves
        return jax.nn.softmax(self._logits(params))[here, action] * self.chances

    def law(self, params: Params) -> tuple[PyTree, Array]:
        """Every move, weighted by how often it occurs in a long run of the policy."""
        (here, _, there), odds, n = self.moves, self.odds(params), self.shape[0]
        matrix = jnp.zeros((n, n), odds.dtype).at[here, there].add(odds)
        return self.moves, traced_stationary(matrix)[here] * odds

    def at(self, params: Params) -> MarkovChain:
        """The chain of the states under a fixed policy, with its exact π, Δ and mixing time."""
        (here, _, there), n = self.moves, self.shape[0]
        with in_precision():
            odds = np.asarray(self.odds(params))
        return MarkovChain(csr_array((odds, (here, there)), (n, n)))

    def visited(self) -> np.ndarray:
        """A mask of the states that a long run visits, under any softmax policy."""
        (here, _, there), n = self.moves, self.shape[0]
        return closed_classes(csr_array((self.chances, (here, there)), (n, n))) >= 0

    def _logits(self, params: Params) -> Array:
        logits = params.get("logits") if isinstance(params, dict) else None
        if logits is None or jnp.shape(logits) != self.shape:
            raise ValueError(
                f'this stream follows a policy, so it needs parameters whose "logits" have the '
                f"shape {self.shape}, such as those of its PolicyOptimization"
            )
        return jnp.asarray(logits, float)


def as_process(transitions: ArrayLike, rewards: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Checked arrays of P(s′ | s, a) and r(s, a). Labelled tables are paired by label."""
    states, actions = labels_of(transitions), labels_of(transitions, 1)
    transitions = in_axis_order("transitions", transitions, states, 2)
    rewards = in_axis_order("rewards", in_axis_order("rewards", rewards, states, 0), actions, 1)
    table = as_data("transitions", transitions, "states", "actions", "states")
    if table.shape[0] != table.shape[2]:
        is_by_action = table.shape[1] == table.shape[2]
        raise ValueError(
            f"transitions must have shape (states, actions, states); got {table.shape}"
            + ("; put the states first, with .transpose(1, 0, 2)" if is_by_action else "")
        )
    if (table < 0).any():
        place = np.argwhere(table < 0)[0].tolist()
        raise ValueError(
            f"transitions{place} is {table[*place]:g}; a probability lies between 0 and 1"
        )
    sums = table.sum(axis=2)
    if (is_off := np.abs(sums - 1) > ROW_SUM_TOLERANCE).any():
        place = np.argwhere(is_off)[0].tolist()
        advice = (
            "it lists the probabilities of the next states, so divide it by its sum"
            if sums[*place]
            else "if that action is not allowed in that state, copy another action's row and reward"
        )
        raise ValueError(f"transitions{place} sums to {sums[*place]:g}, not 1; {advice}")
    return table / sums[..., None], as_data("rewards", rewards, *table.shape[:2])


def recurrent_states(transitions: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """A mask of the states that a long run visits, which are the same for all softmax policies.

    A process is refused if one long run cannot learn its best average reward.
    """
    is_possible = transitions > 0
    classes = closed_classes(csr_array(is_possible.any(axis=1)))
    one = int(np.argmax(classes == 0))
    if classes.max() > 0:
        other = int(np.argmax(classes == 1))
        raise ValueError(
            f"no policy leads from state {one} to state {other}, or back, so the average reward "
            f"depends on where a run gets stuck. {_RESTART}"
        )
    is_recurrent = classes == 0
    can_stay_out = ~is_recurrent
    for _ in range(can_stay_out.sum()):
        stays = ~is_possible[can_stay_out][:, :, ~can_stay_out].any(axis=2)
        if stays.any(axis=1).all():
            break
        can_stay_out[can_stay_out] = stays.any(axis=1)
    if can_stay_out.any():
        raise ValueError(
            f"some policy keeps away from state {one} for ever, but a softmax policy gets there in "
            f"the end and can never return to state {int(can_stay_out.argmax())}, so one run "
            f"cannot compare the two. {_RESTART}"
        )
    if is_recurrent.sum() == 1 < len(rewards) and not np.ptp(rewards[one]):
        raise ValueError(
            f"every run ends in the absorbing state {one}, so all policies have the same average "
            f"reward. {_RESTART}"
        )
    return is_recurrent
