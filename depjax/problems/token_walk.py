"""Decentralised learning by a token that carries the parameters around a network."""

from operator import itemgetter
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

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
from depjax.streams import Graph, MetropolisWalk, RandomWalk
from depjax.streams.finite.labels import labels_of

_WALKS = {"metropolis": MetropolisWalk, "simple": RandomWalk}


class TokenWalk(Benchmark):
    """Each node keeps its own examples; a token takes one step there and moves to a neighbour.

    This is the networked use that the paper's section 1 names. Node i has n examples, and

        ℓ(θ, i) = (1/n)·Σ_j log(1 + (a_ijᵀθ − y_ij)²)/2  on  ‖θ‖ ≤ R.

    The problem's `stream` is the walk. The Metropolis walk counts all nodes equally. The simple
    walk counts them by degree, so it minimises another function unless the nodes' data agree.

    The `smoothness` holds under both walks, so that an axis of walks shares one measure. No
    minimiser is certified, so `solution` is None and `minimum` is the lower bound 0.

    Args:
        graph: A connected `Graph`. The default has 64 nodes, by preferential attachment.
        features: An array of shape (nodes, n, dimension). By default each node gets 4 generated
            examples in 4 dimensions, from a linear model that shifts with its degree.
        targets: An array of shape (nodes, n).
        radius: R.
        walk: "metropolis" or "simple".

    Examples:
        >>> import depjax as dj
        >>> path = dj.Graph.from_edges([(0, 1), (1, 2)])
        >>> dj.problems.TokenWalk(path, walk="simple").stream.stationary()
        array([0.25, 0.5 , 0.25])
    """

    states: tuple[np.ndarray, np.ndarray]
    stream: Any

    _lowest = 0.0

    def __init__(
        self,
        graph: Graph | None = None,
        features: Any = None,
        targets: Any = None,
        radius: Any = 1.0,
        walk: Any = "metropolis",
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
        laws = [Table(self.states, x / x.sum()) for x in (np.ones(len(features)), graph.degrees)]
        constants = max(map(self._constants, laws), key=itemgetter("smoothness"))
        self._build_for(derive(lambda name: laws[name == "simple"], walk), constants)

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


def _walk(name: Any, graph: Graph, states: Any) -> Any:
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
