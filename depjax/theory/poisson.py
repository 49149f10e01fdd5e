"""The Poisson equation (18) of a finite chain, and the constants of Assumption 3.7."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from depjax.base import Stream
from depjax.base.conversions import in_precision
from depjax.problems import Problem
from depjax.streams.finite.table import as_table, num_rows
from depjax.theory.constants import refuse_axes
from depjax.theory.field import in_float64
from depjax.theory.kernels import kernel_of


def poisson_solution(problem: Problem, stream: Stream, params: PyTree) -> PyTree:
    """Solve the Poisson equation (18) for Ĝ(θ, x) at every state x, with mean 0 under π_θ.

        Ĝ − P_θĜ = G − ∇f,    found from (I − P_θ + 1π_θᵀ)·Ĝ = G − ∇f.

    The work is done in float64.

    Args:
        problem: The problem, which supplies the stochastic gradient G.
        stream: A `MarkovChain`, dense or sparse, a `StateDependentChain`, a `Refresh`, or the moves
            of `PolicyEvaluation` or `PolicyOptimization`, whose states are the rows of their `law`.
        params: θ.

    Returns:
        A pytree like `params`, of NumPy arrays with one more axis in front, over the states.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0)
        >>> dj.theory.poisson_solution(problem, dj.Refresh([-1.0, 1.0], 4), 0.0)
        array([ 4., -4.])
    """
    return _solve(problem, stream, params)[0]


def poisson_constants(
    problem: Problem, stream: Stream, points: PyTree
) -> tuple[float, float, float]:
    """The least C₁, C₂ and C₃ for which (19) and (20) hold at the given points.

        ‖Ĝ(θ, x)‖ ≤ C₁,    ‖P_θĜ(θ, x)‖ ≤ C₂,    ‖P_θĜ(θ, x) − P_θ′Ĝ(θ′, x)‖ ≤ C₃·‖θ − θ′‖.

    These three numbers are lower bounds on the constants over the whole set, and they approach
    those constants as the points fill the set. All of the work is done in float64, because C₃ is
    a quotient of differences.

    Args:
        problem: The problem, which supplies the stochastic gradient G.
        stream: As in `poisson_solution`.
        points: At least two different values of θ, stacked along a first axis.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0)
        >>> dj.theory.poisson_constants(problem, dj.Refresh([-1.0, 1.0], 4), [0.0, 0.5])
        (4.0, 3.0, 0.0)
    """
    refuse_axes("points", points)
    points = jax.tree.map(lambda x: np.asarray(x, float), as_table(points, "points"))
    places = _flatten(points)
    if not np.ptp(places, axis=0).any():
        raise ValueError("points must hold at least two different values of the parameters")
    solved = [
        _solve(problem, stream, jax.tree.map(lambda x, i=i: x[i], points))
        for i in range(num_rows(points))
    ]
    solution, ahead = (np.stack(list(map(_flatten, part))) for part in zip(*solved, strict=True))
    lipschitz = 0.0
    for i in range(1, len(places)):
        apart = np.linalg.norm(places[:i] - places[i], axis=1)
        change = np.linalg.norm(ahead[:i] - ahead[i], axis=2).max(axis=1)
        lipschitz = max(lipschitz, np.max(change[apart > 0] / apart[apart > 0], initial=0))
    first, second = (float(np.linalg.norm(part, axis=2).max()) for part in (solution, ahead))
    return first, second, float(lipschitz)


@in_precision()
def _solve(problem: Problem, stream: Stream, params: PyTree) -> tuple[PyTree, PyTree]:
    """Ĝ and P_θĜ."""
    refuse_axes("the problem", problem)
    refuse_axes("the stream", stream)
    params = jax.tree.map(lambda x: jnp.asarray(x, float), params)
    kernel = kernel_of(stream, params)
    if kernel is None:
        raise TypeError(
            "stream must be a StateDependentChain, a MarkovChain, a Refresh or the moves of "
            f"PolicyEvaluation or PolicyOptimization; got {type(stream).__name__}"
        )
    gradients = jax.tree.map(
        lambda g: np.asarray(g, float), _gradients(problem, params, in_float64(kernel.samples))
    )
    if not all(np.isfinite(g).all() for g in jax.tree.leaves(gradients)):
        raise ValueError("the gradient is NaN or infinite in some state at these parameters")
    centred = jax.tree.map(lambda g: g - np.tensordot(kernel.law, g, 1), gradients)
    ahead = jax.tree.map(lambda g: kernel.future(g.reshape(len(g), -1)).reshape(g.shape), centred)
    return jax.tree.map(np.add, centred, ahead), ahead


@eqx.filter_jit
def _gradients(problem: Problem, params: PyTree, samples: PyTree) -> PyTree:
    return jax.vmap(lambda sample: problem.gradient(params, sample))(samples)


def _flatten(table: PyTree) -> np.ndarray:
    return np.hstack([np.reshape(x, (len(x), -1)) for x in jax.tree.leaves(table)], dtype=float)
