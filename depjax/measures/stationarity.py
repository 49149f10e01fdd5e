"""How far a point is from stationary. A measure is called as `measure(problem, law, params)`."""

from typing import Self

import equinox as eqx
import jax
import jax.flatten_util
from jaxtyping import Array

from depjax.base import Axis, Law, Measure, Params, ScalarLike, Stream, trees
from depjax.base.checks import flag, real
from depjax.base.measures import Minimized, Reading
from depjax.measures.duality import composite_mapping
from depjax.measures.moreau import certified, explain_doubt
from depjax.measures.scales import Stepped
from depjax.problems import Composite, Problem
from depjax.problems.means import full_precision
from depjax.prox import Unconstrained


class GradientMapping(Minimized, Stepped):
    """The norm of the gradient mapping, equation (9): ‖θ − prox_{γr}(θ − γ·∇f(θ))‖ / γ.

    At γ = 1/ρ̂ it lies within the factors 1 ± ρ/ρ̂ of `MoreauGradient`, and needs no inner solve.
    Without a regularizer it is ‖∇f(θ)‖. For a `Composite` loss, a prox-linear step on the whole sum
    takes the place of the gradient step, so that the measure vanishes at a stationary kink too.

    Args:
        step: γ. By default it is 1/(2ρ), where ρ is the problem's `smoothness`, or else an estimate
            of its largest curvature. The result's variable holds γ in its attribute `step`.
        squared: Return the squared norm.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: w * x, init=0.0, regularizer=dj.Box(-1, 1))
        >>> float(dj.GradientMapping(step=1.0)(problem, dj.IID([3.0]).law, 0.0))
        1.0
    """

    step: float | None
    squared: bool = eqx.field(static=True)

    def __init__(self, step: float | Axis | None = None, squared: bool = False) -> None:
        self.step = None if step is None else real("step", step, above=0)
        self.squared = flag("squared", squared)

    @property
    def description(self) -> str:
        """A label for plots and tables."""
        return "squared gradient mapping norm" if self.squared else "gradient mapping norm"

    @property
    def attributes(self) -> dict[str, float | str]:
        """The γ that `prepare` has chosen, as `step`."""
        return self._recorded_as("step")

    def prepare(self, problem: Problem, stream: Stream) -> Self:
        """The measure with its γ chosen."""
        return self._with_constant(problem, stream)

    def certify(self, problem: Problem, law: Law, params: Params) -> Reading:
        """The value, which only for a `Composite` loss rests on an inner solve."""
        if not isinstance(problem, Composite):
            return super().certify(problem, law, params)
        mapping, doubt = composite_mapping(problem, law, params, self._value(problem, law))
        return Reading(self._size(mapping), doubt)

    def explain(self, doubt: float) -> str:
        """Why a reading with this doubt is not certified, and what to do about it."""
        return explain_doubt(doubt)

    @full_precision()
    def __call__(self, problem: Problem, law: Law, params: Params) -> Array:
        if isinstance(problem, Composite):
            return certified(*self.certify(problem, law, params))
        step, gradient = self._value(problem, law), problem.mean_gradient(law, params)
        return self._size(problem.regularizer.gradient_mapping(params, gradient, step))

    def _stated(self, problem: Problem) -> ScalarLike | None:
        is_free = isinstance(problem.regularizer, Unconstrained)
        if is_free and problem.smoothness is None and not isinstance(problem, Composite):
            return 1.0  # every step gives ‖∇f‖
        return super()._stated(problem)

    def _size(self, mapping: Params) -> Array:
        return trees.norm(mapping) ** 2 if self.squared else trees.norm(mapping)


class StationarityGap(Minimized):
    """The direct measure dist(0, ∂φ(θ)) = dist(−∇f(θ), ∂r(θ)), equation (27).

    It jumps where a constraint becomes active, so along the raw iterates of a stochastic method
    it need not fall. Theorem 3.9 bounds it at the `PostProcessed` point.

    Args:
        squared: Return the squared distance.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: w * x, init=0.0, regularizer=dj.Box(-1, 1))
        >>> gap, law = dj.theory.StationarityGap(), dj.IID([3.0]).law
        >>> float(gap(problem, law, -0.999)), float(gap(problem, law, -1.0))
        (3.0, 0.0)
    """

    squared: bool = eqx.field(static=True)

    def __init__(self, squared: bool = False) -> None:
        self.squared = flag("squared", squared)

    @property
    def description(self) -> str:
        """A label for plots and tables."""
        return "squared stationarity gap" if self.squared else "stationarity gap"

    def check(self, problem: Problem) -> None:
        """Refuse a `Composite` loss."""
        if isinstance(problem, Composite):
            raise ValueError(
                "StationarityGap does not fall near a kink, and a Composite loss usually has one "
                "at its minimiser; measure with dj.MoreauGradient() or dj.GradientMapping()"
            )

    @full_precision()
    def __call__(self, problem: Problem, law: Law, params: Params) -> Array:
        self.check(problem)
        gap = problem.regularizer.distance(params, problem.mean_gradient(law, params))
        return gap**2 if self.squared else gap


class Objective(Minimized):
    """The objective φ(θ) = f(θ) + r(θ), equation (15).

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2, init=0.0, regularizer=dj.L1(0.5))
        >>> float(dj.Objective()(problem, dj.IID([1.0, 3.0]).law, 2.0))
        2.0
    """

    @property
    def description(self) -> str:
        """A label for plots and tables."""
        return "objective"

    def __call__(self, problem: Problem, law: Law, params: Params) -> Array:
        return problem.mean_loss(law, params) + problem.regularizer.value(params)


class Parameters(Measure):
    """The point θ itself. A pytree of several arrays is flattened as `ravel_pytree` does it.

    In a result it has the further dimensions `<name>_0`, `<name>_1`, ... after `samples`.

    Examples:
        >>> import depjax as dj
        >>> dj.theory.Parameters()(None, None, {"b": 1.0, "w": [2.0, 3.0]}).tolist()
        [1.0, 2.0, 3.0]
    """

    @property
    def description(self) -> str:
        """A label for plots and tables."""
        return "parameters"

    def __call__(self, problem: Problem, law: Law, params: Params) -> Array:
        return params if eqx.is_array(params) else jax.flatten_util.ravel_pytree(params)[0]
