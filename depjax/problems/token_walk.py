"""Decentralised learning by a token that carries the parameters around a network."""

from operator import itemgetter

import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array

from depjax.base import Axis, Sample
from depjax.base.checks import real, suggest
from depjax.problems.algebra import top_eigenvalue
from depjax.problems.benchmark import (
    Benchmark,
    Constants,
    all_or_none,
    as_data,
    as_design,
    derive,
    in_axis_order,
    in_state_order,
    unit_rows,
)
from depjax.problems.laws import Table
from depjax.problems.problem import Problem
from depjax.problems.regression import cauchy
from depjax.prox import Ball
from depjax.streams import Graph, MarkovChain, MetropolisWalk, RandomWalk
from depjax.streams.finite.labels import labels_of

_WALKS = {"metropolis": MetropolisWalk, "simple": RandomWalk}


class TokenWalk(Benchmark):
    """Decentralised regression, in which a token carries the parameters around a network.

    This is the application to networks that section 1 of the paper names. Each node i keeps n
    examples of its own. The token takes one step on the loss of its present node, and then moves to
    a neighbour:

        ℓ(θ, i) = (1/n)·Σ_j log(1 + (a_ijᵀθ − y_ij)²)/2  on  ‖θ‖ ≤ R.

    The problem's `stream` is the token's walk. The Metropolis walk weights all nodes equally. The
    simple walk weights each node by its degree, so it minimises a different function unless all
    nodes have the same data.

    The `smoothness` is valid under both walks, so a sweep over both can share one measure. No
    global minimiser is known, so `solution` is None and `minimum` is the lower bound 0.

    Args:
        graph: A connected `Graph`. The default has 64 nodes, by preferential attachment.
        features: An array of shape (nodes, n, dimension). By default each node gets 4 generated
            examples in 4 dimensions, from a linear model that shifts with its degree.
        targets: An array of shape (nodes, n).
        radius: R, the radius of the ball.
        walk: "metropolis" or "simple".

    Examples:
        >>> import depjax as dj
        >>> path = dj.Graph.from_edges([(0, 1), (1, 2)])
        >>> dj.problems.TokenWalk(path, walk="simple").stream.stationary()
        array([0.25, 0.5 , 0.25])
    """

    states: tuple[np.ndarray, np.ndarray]
    stream: MarkovChain

    _lowest = 0.0

    def __init__(
        self,
        graph: Graph | None = None,
        features: npt.ArrayLike | None = None,
        targets: npt.ArrayLike | None = None,
        radius: float | Axis = 1.0,
        walk: str | Axis = "metropolis",
    ) -> None:
        graph = _generate_graph() if graph is None else graph
        if not isinstance(graph, Graph):
            raise TypeError(f"graph must be a Graph, as read_graph returns; got {graph!r:.60}")
        if not all_or_none(features=features, targets=targets):
            features, targets = _generate_data(graph)
        targets = in_axis_order("targets", targets, labels_of(features, 1), 1)
        features, targets = in_state_order(graph.labels, features=features, targets=targets)
        features = as_design("features", features, graph.num_nodes, "examples", "dimension")
        _, examples, dimension = features.shape
        self.states = (features, as_data("targets", targets, graph.num_nodes, examples))
        self.stream = derive(lambda name: _walk(name, graph, self.states), walk)
        Problem.__init__(
            self, init=np.zeros(dimension), regularizer=Ball(real("radius", radius, above=0))
        )
        visits = {"metropolis": np.ones(len(features)), "simple": graph.degrees}
        laws = {name: Table(self.states, x / x.sum()) for name, x in visits.items()}
        constants = max(map(self._constants, laws.values()), key=itemgetter("smoothness"))
        self._build_for(derive(lambda name: laws[name], walk), constants)

    def _constants(self, law: Table) -> Constants:
        features = np.asarray(law.columns[0], float)
        moments = features.mT @ features / features.shape[1]
        steepest = top_eigenvalue(moments)
        return {
            "smoothness": top_eigenvalue(np.tensordot(law.weights, moments, 1)),
            "gradient_lipschitz": steepest,
            # G = Aᵀψ/n with every |ψ_j| ≤ 1/2, so ‖G‖ ≤ ‖A‖·√n/(2n).
            "gradient_bound": steepest**0.5 / 2,
            "minimum": 0.0,
            "solution": None,
        }

    def loss(self, params: Array, sample: tuple[Array, Array]) -> Array:
        features, targets = sample
        return cauchy(jnp.sum(features * params[None, :], axis=1) - targets, 1.0).mean()


def _walk(name: object, graph: Graph, states: Sample) -> MarkovChain:
    if not isinstance(name, str) or name not in _WALKS:
        raise ValueError(f"unknown walk {name!r:.60}{suggest(str(name), _WALKS)}")
    return _WALKS[name](graph, states)


def _generate_graph(nodes: int = 64) -> Graph:
    rng = np.random.default_rng(0)
    ends = [0, 1, 1, 2, 2, 0]  # a node appears once for each of its edges
    for node in range(3, nodes):
        for neighbour in set(rng.choice(ends, 2).tolist()):
            ends += [node, neighbour]
    return Graph.from_edges(np.reshape(ends, (-1, 2)))


def _generate_data(graph: Graph, examples: int = 4) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(1)
    features = 2 * unit_rows(rng, graph.num_nodes, examples, 4)
    size = np.log(np.maximum(graph.degrees, 1))
    models = np.array([1.0, -0.5, 0.5, 0.0]) + np.outer(size - size.mean(), [0, 0, 0, 1])
    targets = np.einsum("ijp,ip->ij", features, models)
    return features, targets + 0.3 * rng.standard_normal(targets.shape)
