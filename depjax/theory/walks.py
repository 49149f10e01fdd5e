"""The reversible walk on a graph under which a problem's limiting error is least."""

import jax
import numpy as np
import scipy.sparse
from jaxtyping import PyTree

from depjax.base import Axis, Params
from depjax.base.axis import find_axes, select
from depjax.base.conversions import in_precision
from depjax.problems import Problem
from depjax.streams import Graph, MarkovChain, MetropolisWalk
from depjax.theory.conductances import Design, Edges, least_energy
from depjax.theory.field import Field, flat, given, in_float64
from depjax.theory.prediction import check_arguments, predict

MOST_NODES = 5000
"""Each step of the solver factors a dense matrix with a row for each node."""
MOST_ENTRIES = 10**8
"""Of the edges times the parameters, which is the rest of a step's work."""


class BestWalk(MarkovChain):
    """What `best_walk` returns: a Markov chain, with the proof of how good it is."""

    limit: float
    lower_bound: float

    def __init__(self, edges: Edges, design: Design, values: PyTree, independent: float) -> None:
        n = edges.num_nodes
        moves = scipy.sparse.coo_array((design.conductances, (edges.first, edges.second)), (n, n))
        stays = scipy.sparse.diags_array(np.maximum(1 - edges.at_nodes(design.conductances), 0))
        super().__init__(moves + moves.T + stays, values, stationary=np.full(n, 1 / n))
        self.limit, self.lower_bound = independent * design.cost, independent * design.lower_bound


def best_walk(
    problem: Problem | Axis, graph: Graph | Axis, values: PyTree, start: Params = None
) -> BestWalk | Axis:
    """The reversible walk on a graph that gives averaged SGD the least error on this problem.

    Every node has one row of `values`, and the walk visits all nodes equally often. Such a walk is
    P = I − L(w), where L is the Laplacian of the conductances w_ij = P_ij = P_ji on the edges. Let
    the rows of E be the n nodes' centred gradients at θ*, and let S be as in `predict`. The walk
    minimises the limit of the samples times the mean squared error,

        tr C = (1/n)·tr(S·Eᵀ(2·L(w)⁺ − I)·E·Sᵀ),

    which is convex in w. The solver stops when a bound from the dual problem proves that the walk
    is within 0.5% of the best one, or within 10⁻⁵ of the tr C of independent samples. Every edge
    keeps a small positive probability, so the walk reaches all nodes. The walk may be periodic.

    Args:
        problem: Gives the gradients and θ*. It must be one that `predict` accepts.
        graph: A connected `Graph` with up to 5,000 nodes. The number of its edges times the number
            of parameters may be up to 10⁸.
        values: An array, or a pytree of arrays, with a row for each node.
        start: As for `predict`: on a nonconvex problem, θ* is the solution reached from here.

    Returns:
        A `MarkovChain` that emits the rows of `values`. Its attribute `limit` is its tr C, and no
        reversible walk with the uniform law has a tr C below its attribute `lower_bound`. If the
        arguments hold axes, the result is an `Axis` with a walk for each of their values.

    Raises:
        ValueError: If the graph is not connected or is too large, or if `predict` refuses.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0)
        >>> path = dj.Graph.from_edges([(0, 1), (1, 2)])
        >>> walk = dj.theory.best_walk(problem, path, [3.0, -2.0, -1.0])
        >>> walk.matrix().toarray().round(2)[1], round(walk.limit, 2)
        (array([0.75, 0.  , 0.25]), 6.0)
    """
    arguments = problem, graph, values, start
    for name, axis in find_axes(arguments).items():
        walks = (best_walk(*select(arguments, {name: i})) for i in range(len(axis)))
        return Axis(name, dict(zip(axis.labels, walks, strict=True)), axis.tune)
    assert not isinstance(problem, Axis) and not isinstance(graph, Axis)
    if isinstance(graph, Graph) and graph.num_nodes > MOST_NODES:
        raise ValueError(
            f"best_walk handles graphs of at most {MOST_NODES:,} nodes, and this one has "
            f"{graph.num_nodes:,}; use a smaller graph, or a SelfRepellentWalk, which has no limit"
        )
    metropolis = MetropolisWalk(graph, values)
    check_arguments(problem, metropolis)
    _check_work(graph, problem)
    effects = _effects(problem, metropolis, start)
    moves = scipy.sparse.triu(metropolis.matrix(), k=1, format="coo")
    edges, size = Edges(moves.row, moves.col, graph.num_nodes), float(np.linalg.norm(effects))
    if size == 0:  # no noise moves the solution, so all walks are equally good
        design = Design(moves.data, 0.0, 0.0)
    else:
        design = least_energy(edges, effects / size, moves.data)
    return BestWalk(edges, design, metropolis.values, size**2 / graph.num_nodes)


def _check_work(graph: Graph, problem: Problem) -> None:
    shapes = jax.eval_shape(lambda: problem.initial(jax.random.key(0)))
    size = sum(leaf.size for leaf in jax.tree.leaves(shapes))
    if graph.num_edges * size > MOST_ENTRIES:
        raise ValueError(
            f"best_walk handles at most {MOST_ENTRIES:,} edges times parameters, and this is "
            f"{graph.num_edges:,} edges by {size:,} parameters; use a smaller graph or model"
        )


def _effects(problem: Problem, walk: MarkovChain, start: Params) -> np.ndarray:
    """E·Sᵀ: for each node, how far its gradient would move θ*."""
    prediction = predict(problem, walk, start)
    with in_precision():
        field = Field(problem.under(walk), prediction.solution, given)
        gradients = field.gradients(flat(prediction.solution), in_float64(walk.law()[0]))
    effects = (gradients - gradients[0]) @ prediction._face.sensitivity().T
    return effects - effects.mean(axis=0)
