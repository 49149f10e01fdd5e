"""How far a point is from a known solution."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from depjax.base import Law, trees
from depjax.base.axis import lift
from depjax.base.checks import flag, real
from depjax.base.measures import Minimized, Reading
from depjax.measures.stationarity import Objective
from depjax.problems import Problem
from depjax.problems.benchmark import has_built_in_loss
from depjax.problems.laws import under_law

_ANOTHER_LAW = (
    "the given solution is problem.solution, which holds for the law that the problem was built "
    "for, and this stream's law has another solution"
)
_ROUNDING = 1e-4
"""How far below a given solution's objective a point may lie, relative to the two values."""


class Distance(Minimized):
    """The Euclidean distance ‖θ − θ*‖ to a solution, over all leaves of the parameters.

    By default θ* is the problem's solution under the law of the stream that it is run with. If
    −θ* is a solution too, as in PCA and phase retrieval, the distance is to the nearer of the two.

    Args:
        solution: θ*, for a problem that does not know it. It is shaped like the parameters, or
            flattened as `Parameters` does it. A sweep refuses `problem.solution` here if the
            stream's law has another solution.
        squared: Return the squared distance, whose mean over seeds is the mean squared error.
        point: In place of `solution`, any point, such as the solution under another law.

    Examples:
        >>> import depjax as dj
        >>> float(dj.theory.Distance([1.0, 1.0])(None, None, {"b": 4.0, "w": 5.0}))
        5.0
    """

    solution: PyTree
    squared: bool = eqx.field(static=True)
    _is_any_point: bool = eqx.field(static=True)

    def __init__(
        self, solution: PyTree = None, squared: bool = False, point: PyTree = None
    ) -> None:
        if solution is not None and point is not None:
            raise TypeError("Distance takes a solution or a point, but not both")
        self._is_any_point = point is not None
        self.solution = lift(_as_point, point if self._is_any_point else solution)
        self.squared = flag("squared", squared)

    @property
    def description(self) -> str:
        """A label for plots and tables."""
        text = "distance to the given point" if self._is_any_point else "distance to the solution"
        return f"squared {text}" if self.squared else text

    def check(self, problem: Problem) -> None:
        """Refuse a solution that is missing, misshapen, or that of another law."""
        solution = _solution(self, problem, problem.initial(jax.random.key(0)))
        if not self._is_any_point and _is_of_another_law(solution, problem):
            raise ValueError(
                f"{_ANOTHER_LAW}; write Distance(), which follows the stream, or "
                "Distance(point=...) if you mean that point"
            )

    def __call__(self, problem: Problem, law: Law, params: PyTree) -> Array:
        if self.solution is None:
            problem = under_law(problem, law)
        best = _solution(self, problem, params)
        size = trees.norm(jax.tree.map(jnp.subtract, params, best))
        if self.solution is None and _is_even(problem):
            size = jnp.minimum(size, trees.norm(jax.tree.map(jnp.add, params, best)))
        return size**2 if self.squared else size


class ObjectiveGap(Minimized):
    """The excess φ(θ) − φ(θ*) of the objective φ = f + r over its value at a solution.

    By default θ* is the problem's solution under the law of the stream that it is run with. The
    gap is a difference, so in float32 its last digits are about 10⁻⁷·|φ(θ*)|.

    Args:
        solution: θ*, for a problem that does not know it, shaped as for `Distance`. A sweep
            withholds a reading that is clearly negative, since this point is then no minimiser.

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
        """Refuse a solution that is missing, misshapen, outside the set, or that of another law."""
        solution = _solution(self, problem, problem.initial(jax.random.key(0)))
        if jnp.isposinf(problem.regularizer.value(solution)):
            raise ValueError("the solution is outside the problem's set, so its objective is inf")
        if _is_of_another_law(solution, problem):
            raise ValueError(f"{_ANOTHER_LAW}; write ObjectiveGap(), which follows the stream")

    def __call__(self, problem: Problem, law: Law, params: PyTree) -> Array:
        return self.certify(problem, law, params).value

    def certify(self, problem: Problem, law: Law, params: PyTree) -> Reading:
        """The gap. Its doubt is how far it lies below 0, if the solution was given."""
        if self.solution is None:
            problem = under_law(problem, law)
        best = _solution(self, problem, params)
        here, there = Objective()(problem, law, params), Objective()(problem, law, best)
        reading = Reading.of(here - there)
        if self.solution is None:
            return reading
        is_below = jnp.isfinite(here) & (there - here > _ROUNDING * (abs(here) + abs(there)))
        return reading._replace(doubt=jnp.where(is_below, -reading.value, 0))

    def explain(self, doubt: float) -> str:
        """Why a negative gap is withheld."""
        return (
            f"a run's objective fell {doubt:.3g} below that of the given solution, which therefore "
            "does not minimise φ under this stream's law; give one that does, such as "
            "theory.predict(problem, stream).solution, or measure Objective()"
        )


def _is_even(problem: Problem) -> bool:
    return getattr(problem, "_is_even", False) and has_built_in_loss(problem)


def _is_of_another_law(solution: PyTree, problem: Problem) -> bool:
    """Whether this is the solution that the problem was built with, and the law has moved it."""
    stated, present = getattr(problem, "_stated_solution", None), getattr(problem, "solution", None)
    if stated is None or present is None:
        return False

    def are_close(a: PyTree, b: PyTree) -> bool:
        a, b = (np.ravel(np.asarray(x, float)) for x in (a, b))
        gaps = [np.linalg.norm(a - sign * b) for sign in ((1, -1) if _is_even(problem) else (1,))]
        return bool(min(gaps) <= 1e-5 * np.linalg.norm(b))

    return are_close(solution, stated) and not are_close(solution, present)


def _as_point(point: PyTree) -> PyTree:
    """Checked numbers only: a config's list becomes one array, and a model loses its functions."""
    if isinstance(point, list | tuple) and all(map(np.isscalar, jax.tree.leaves(point))):
        is_array = not any(isinstance(part, dict) for part in point)
        point = real("solution", point, array=True) if is_array else point
    return jax.tree.map(lambda x: None if callable(x) else real("solution", x, array=True), point)


def _solution(measure: Distance | ObjectiveGap, problem: Problem, params: PyTree) -> PyTree:
    """The measure's solution, or else the problem's, in the structure and dtypes of `params`."""
    solution = measure.solution
    if solution is None:
        solution = _as_point(getattr(problem, "solution", None))
    if solution is None:
        kind, owner = type(measure).__name__, type(problem).__name__
        if getattr(problem, "_stated_solution", None) is not None:
            raise ValueError(
                f"{owner} has no known solution under this stream: either the stream has no fixed "
                f"law, or no solution is certified for its law. If you know one, write {kind}"
                "(solution); problem.solution is one if the stream follows the problem's own law"
            )
        raise ValueError(
            f"{owner} has no known solution; write {kind}(solution), for instance with "
            "theory.predict(problem, stream).solution"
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
