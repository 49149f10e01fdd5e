"""The paper's measure of stationarity: the gradient of the Moreau envelope."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from depjax.base import Axis, Law, Params, ScalarLike, Stream, trees
from depjax.base.checks import flag, is_abstract, real, require
from depjax.base.measures import Minimized, Reading
from depjax.measures import kinks
from depjax.measures.curvature import Curvature
from depjax.measures.duality import GAP_OPEN, composite_envelope
from depjax.measures.envelope import UNSOLVED, smooth_envelope
from depjax.measures.scales import Scaled
from depjax.problems import Composite, Problem


class MoreauGradient(Minimized, Scaled):
    """The paper's measure: the norm of the gradient of the Moreau envelope, equation (6).

        ‖∇φ_{1/ρ̂}(θ)‖ = ρ̂·‖θ − θ̂‖,   θ̂ = argmin_y φ(y) + ρ̂/2·‖y − θ‖².

    An inner solve finds θ̂ and bounds its own error: by a subgradient for a smooth loss, and by a
    duality gap for a `Composite` one. The bound holds if the curvature of f is above −ρ̂, which the
    solve tests at every step. A value that is not certified is never returned. A direct call
    raises a ValueError, and under `jit` or in a sweep the reading is NaN.

    Args:
        rho_hat: ρ̂, any number above the size of f's most negative curvature. By default it is 2ρ
            for a problem that states a `smoothness` or a `weak_convexity` ρ. For any other problem
            the measure estimates the curvature, and chooses one power of 2 for the whole sweep.
            A saved sweep keeps that choice when it is extended. The result's variable holds ρ̂ in
            its attribute `rho_hat`.
        squared: Return the squared norm, which is what the theorems bound.

    Examples:
        >>> import depjax as dj
        >>> problem, stream = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0), dj.IID([3.0])
        >>> round(float(dj.MoreauGradient(rho_hat=0.5)(problem, stream.law, 0.0)), 4)
        1.0
        >>> dj.MoreauGradient().prepare(problem, stream).attributes
        {'rho_hat': 2.0}
    """

    rho_hat: float | None
    squared: bool = eqx.field(static=True)

    constant = "rho_hat"

    def __init__(self, rho_hat: ScalarLike | Axis | None = None, squared: bool = False) -> None:
        self.rho_hat = None if rho_hat is None else real("rho_hat", rho_hat, above=0)
        self.squared = flag("squared", squared)

    @property
    def description(self) -> str:
        """A label for plots and tables."""
        return "squared Moreau gradient norm" if self.squared else "Moreau gradient norm"

    @property
    def attributes(self) -> dict[str, float | str]:
        """The ρ̂ that `prepare` has chosen, as `rho_hat`."""
        return self._recorded_as("rho_hat")

    def prepare(self, problem: Problem, stream: Stream) -> Self:
        """The measure with its ρ̂ chosen. A plain loss with a kink is refused."""
        kinks.refuse_kinks(problem, stream)
        return self._with_constant(problem, stream)

    def check(self, problem: Problem) -> None:
        """Refuse a ρ̂ that is not above the weak convexity that the problem states."""
        stated = problem.weak_convexity if isinstance(problem, Composite) else None
        if stated is not None and self.rho_hat is not None:
            message = "rho_hat must be greater than the problem's weak_convexity; got {0} and {1}"
            require(lambda a, b: a > b, message, self.rho_hat, stated)

    def certify(self, problem: Problem, law: Law, params: Params) -> Reading:
        """The value together with the verdict of the inner solve."""
        self.check(problem)
        gradient, doubt = _envelope(problem, law, params, self._value(problem, law))
        size = trees.norm(gradient)
        return Reading(size**2 if self.squared else size, doubt)

    def explain(self, doubt: float) -> str:
        """Why a reading with this doubt is not certified, and what to do about it."""
        return explain_doubt(doubt)

    def __call__(self, problem: Problem, law: Law, params: Params) -> Array:
        if not self._is_prepared:
            _refuse_kink(problem, law, params)
        return certified(*self.certify(problem, law, params))

    def _stated(self, problem: Problem) -> ScalarLike | None:
        stated = problem.weak_convexity if isinstance(problem, Composite) else problem.smoothness
        return None if stated is None else 2 * stated

    def _estimated(self, found: Curvature) -> ScalarLike:
        """Twice the usual curvature keeps the inner solve short."""
        return jnp.maximum(4 * found.negative, 2 * found.usual)


def proximal_point(
    problem: Problem, law: Law, params: Params, rho_hat: ScalarLike | None = None
) -> Params:
    """θ̂ = prox_{φ/ρ̂}(θ), equation (5), by the certified solve of `MoreauGradient`.

    Examples:
        >>> import numpy as np, depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0, smoothness=1.0)
        >>> round(float(dj.theory.proximal_point(problem, dj.IID([3.0]).law, 0.0)), 4)
        1.0
    """
    measure = MoreauGradient(rho_hat)
    measure.check(problem)
    _refuse_kink(problem, law, params)
    weight = measure._value(problem, law)
    gradient, doubt = _envelope(problem, law, params, weight)
    return certified(trees.add_scaled(params, -1 / weight, gradient), doubt)


def explain_doubt(doubt: float) -> str:
    """The message for a `Reading` that an inner solve did not certify."""
    if doubt > GAP_OPEN / 2:
        return (
            "the inner solve could not close its duality gap. Scale the features to like sizes, "
            "run in float64, or give MoreauGradient a larger rho_hat or GradientMapping a smaller "
            "step"
        )
    if doubt > UNSOLVED / 2:
        return (
            "the inner solve of MoreauGradient did not converge. Either the curvature there is "
            "millions of times rho_hat, as it is in a run that is blowing up, and a larger rho_hat "
            f"or float64 helps; or the loss has a kink. {kinks.ADVICE}"
        )
    return (
        f"rho_hat is too small: the inner solve of MoreauGradient met the curvature −{doubt:.4g} "
        f"in f, and rho_hat must exceed its size. Write MoreauGradient(rho_hat={4 * doubt:.2g}). "
        "If that curvature grows with rho_hat, the loss has a kink, and no rho_hat will do: see "
        "dj.problems.Composite, or for a ReLU network dj.GradientMapping()"
    )


def certified(value: PyTree, doubt: Array) -> PyTree:
    """The value of a reading. One in doubt raises, or is NaN under a trace."""
    if not is_abstract(doubt) and doubt > 0:
        raise ValueError(explain_doubt(float(doubt)))
    return jax.tree.map(lambda leaf: jnp.where(doubt > 0, jnp.nan, leaf), value)


def _refuse_kink(problem: Problem, law: Law, params: Params) -> None:
    """The refusal of `prepare`, for a direct call. Under a trace, only the solve can object."""
    if not is_abstract(params) and kinks.may_have_kink(problem, law):
        found = jax.jit(lambda: kinks.has_kink(problem, law))()
        if not is_abstract(found) and found:
            raise ValueError(kinks.kink_message(problem))


def _envelope(
    problem: Problem, law: Law, params: Params, rho_hat: ScalarLike
) -> tuple[Params, Array]:
    if isinstance(problem, Composite):
        return composite_envelope(problem, law, params, rho_hat)
    return smooth_envelope(problem, law, params, rho_hat)
