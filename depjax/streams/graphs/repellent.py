"""A walk that avoids the nodes where it has been too often."""

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, PyTree

from depjax.base import Axis, BlockStream, Key, Params, Sample, State, trees
from depjax.base.checks import real
from depjax.streams.finite.alias import random_words
from depjax.streams.finite.transition import Transition
from depjax.streams.graphs.graph import Graph
from depjax.streams.graphs.walks import MetropolisWalk, RandomWalk
from depjax.streams.noise import fine_uniform


class SelfRepellentWalk(BlockStream):
    """A Metropolis walk on a graph that avoids the nodes which it has visited too often.

    Let μ be the target law, and let x_i be one more than the number of visits to node i so far.
    Each step is a Metropolis step towards the law that is proportional to

        μ_i·(x_i/μ_i)^(−a).

    This is the history-driven walk of Hu, Ma and Eun (2025). The share of the visits that each node
    gets still tends to μ. The long-run covariance of a sample mean is 2a + 1 times smaller than
    under `MetropolisWalk`. The nodes visited do not form a Markov chain, so the walk has no
    `matrix` and no `delta`.

    Args:
        graph: A connected `Graph`, or an `Axis` of them.
        values: An array, or a pytree of arrays, with a row for each node. By default, its index.
        strength: a ≥ 0. With 0 this is the plain Metropolis walk.
        target: A positive weight for each node, proportional to μ. By default all are equal.
        start: The node before the first step. By default it is drawn from μ.

    Examples:
        >>> import depjax as dj
        >>> path = dj.Graph.from_edges([(0, 1), (1, 2)])
        >>> dj.streams.SelfRepellentWalk(path, strength=4, target=[1, 1, 2]).stationary()
        array([0.25, 0.25, 0.5 ])
    """

    _plain: MetropolisWalk
    strength: float
    _proposal: Transition

    def __init__(
        self,
        graph: Graph | Axis,
        values: Sample = None,
        strength: float | Axis = 1.0,
        target: npt.ArrayLike | Axis | None = None,
        start: int | Axis | None = None,
    ) -> None:
        self._plain = MetropolisWalk(graph, values, target, start)
        self.strength = real("strength", strength, at_least=0)
        self._proposal = RandomWalk(graph).transition

    def init(self, key: Key) -> tuple[Array, Array]:
        """Return the first node, and the counts x."""
        return self._plain.init(key), jnp.ones(self._proposal.num_states, jnp.uint32)

    def noise(self, key: Key, n: int) -> tuple[Array, Array]:
        move_key, coin_key = jax.random.split(key)
        return random_words(move_key, n), jnp.log(fine_uniform(coin_key, (n,)))

    def advance(self, noise: PyTree, state: State, params: Params) -> tuple[Sample, State]:
        (words, log_coin), (node, counts) = noise, state
        pair = jnp.stack([node, self._proposal.next(node, words)])
        tables = self._plain.transition.weights, self._proposal.weights, counts
        target, degree, visits = (jnp.log(x[1] / x[0]) for x in trees.take(tables, pair))
        accept = log_coin < target - degree - self.strength * (visits - target)
        node = jnp.where(accept, pair[1], node)
        sample = node if self._plain.values is None else trees.take(self._plain.values, node)
        return sample, (node, counts.at[node].add(1))

    def index(self, state: State) -> Array:
        """Return the number of the row of `values` that the stream emitted last."""
        return state[0]

    def law(self, params: Params = None) -> tuple[Sample, Array]:
        """Return every node's value, and the weights μ."""
        return self._plain.law(params)

    def stationary(self) -> np.ndarray:
        """Return μ, the share of the visits that each node gets in the limit, in float64."""
        return self._plain.stationary()
