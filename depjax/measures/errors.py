"""How far a point is from a known solution."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from depjax.base import Law, trees
from depjax.base.axis import lift
from depjax.base.checks import flag, real
from depjax.base.measures import Minimized
from depjax.measures.stationarity import Objective
from depjax.problems import Problem


class Distance(Minimized):
    """The Euclidean distance ‖θ − θ*‖ to a solution, over all leaves of the parameters.

    It is the distance to that one point: a run that finds another solution, such as −θ* in phase
    retrieval, stays far away.

    Args:
        solution: θ*, shaped like the parameters or flattened as `Parameters` does it. By default
            it is the problem's `solution`.
        squared: Return the squared distance, whose mean over seeds is the mean squared error.

    Examples:
        >>> import depjax as dj
        >>> float(dj.theory.Distance([1.0, 1.0])(None, None, {"b": 4.0, "w": 5.0}))
        5.0
    """

    solution: PyTree
    squared: bool = eqx.field(static=True)

    def __init__(self, solution: PyTree = None, squared: bool = False) -> None:
        self.solution = lift(_as_point, solution)
        self.squared = flag("squared", squared)

    @property
    def description(self) -> str:
        """A label for plots and tables."""
        return "squared distance to the solution" if self.squared else "distance to the solution"

    def check(self, problem: Problem) -> None:
        """Refuse a solution that is missing, or not shaped like the parameters."""
        _solution(self, problem, problem.initial(jax.random.key(0)))

    def __call__(self, problem: Problem, law: Law, params: PyTree) -> Array:
        size = trees.norm(jax.tree.map(jnp.subtract, params, _solution(self, problem, params)))
        return size**2 if self.squared else size


class ObjectiveGap(Minimized):
    """The excess φ(θ) − φ(θ*) of the objective φ = f + r over its value at a solution.

    It is a difference, so in float32 it is noise below about 10⁻⁷·|φ(θ*)|. It is not clipped: a
    negative value beyond that says that θ* does not minimise φ under the stream's law.

    Args:
        solution: θ*, as for `Distance`. By default it is the problem's `solution`.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2, init=0.0)
        >>> float(dj.theory.ObjectiveGap(2.0)(problem, dj.IID([1.0, 3.0]).law, 5.0))
        9.0
    """

    solution: PyTree

    def __init__(self, solution: PyTree = None) -> None:
        self.solution = lift(_as_point, solution)

    @property
    def description(self) -> str:
        """A label for plots and tables."""
        return "objective gap"

    def check(self, problem: Problem) -> None:
        """Refuse a solution that is missing, misshapen, or outside the problem's set."""
        solution = _solution(self, problem, problem.initial(jax.random.key(0)))
        if jnp.isposinf(problem.regularizer.value(solution)):
            raise ValueError("the solution is outside the problem's set, so its objective is inf")

    def __call__(self, problem: Problem, law: Law, params: PyTree) -> Array:
        best = _solution(self, problem, params)
        return Objective()(problem, law, params) - Objective()(problem, law, best)


def _as_point(point: PyTree) -> PyTree:
    """Checked numbers only: a config's list becomes one array, and a model loses its functions."""
    if isinstance(point, list | tuple) and all(map(np.isscalar, jax.tree.leaves(point))):
        is_array = not any(isinstance(part, dict) for part in point)
        point = real("solution", point, array=True) if is_array else point
    return jax.tree.map(lambda x: None if callable(x) else real("solution", x, array=True), point)


def _solution(measure: Any, problem: Problem, params: PyTree) -> PyTree:
    """The measure's solution, or else the problem's, in the structure and dtypes of `params`."""
    solution = measure.solution
    if solution is None:
        solution = _as_point(getattr(problem, "solution", None))
    if solution is None:
        raise ValueError(
            f"{type(problem).__name__} has no known solution; write {type(measure).__name__}"
            "(solution), for instance with theory.predict(problem, stream).solution"
        )
    flat, unflatten = ravel_pytree(trees.as_floats(params))
    given, wanted = _shapes(solution), _shapes(params)
    if given not in (wanted, {"": flat.shape}):
        raise ValueError(
            f"the solution must be shaped like the parameters, {wanted.get('', wanted)}, or be a "
            f"vector of their {flat.size} entries; got {given.get('', given)}"
        )
    return unflatten(ravel_pytree(solution)[0].astype(flat.dtype))


def _shapes(tree: PyTree) -> dict[str, tuple[int, ...]]:
    return {jax.tree_util.keystr(path): jnp.shape(x) for path, x in jax.tree.leaves_with_path(tree)}
