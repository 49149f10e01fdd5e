"""How far a point is from stationary. A measure is called as `measure(problem, law, params)`."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.flatten_util
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from depjax.base import Law, Measure, trees
from depjax.base.checks import flag, is_abstract, real, require
from depjax.base.measures import Minimized, Reading
from depjax.problems import Problem
from depjax.problems.means import full_precision


def smoothness_error(slope: float) -> str:
    """The message for a `Reading` that is not certified."""
    return (
        f"the problem's smoothness is too small: the inner solve of MoreauGradient met a slope "
        f"of {slope:.4g} in the mean gradient. smoothness must be a Lipschitz constant of "
        "that gradient on the whole set, so raise it to at least this value"
    )


class MoreauGradient(Minimized):
    """The paper's measure: the norm of the gradient of the Moreau envelope, equation (6).

        ‖∇φ_{1/ρ̂}(θ)‖ = ρ̂·‖θ − θ̂‖,   θ̂ = argmin_y φ(y) + ρ̂/2·‖y − θ‖².

    The map from g to ∇f(prox_{r/ρ̂}(θ − g/ρ̂)) contracts at the rate q = ρ/ρ̂, so its residual,
    times q/(1 − q), bounds the error. It is iterated, with Anderson acceleration, until that bound
    is down to a relative 1e-6 (1e-12 in float64) or to the rounding error of ∇f. Every step also
    tests ρ, and a value that rests on too small a ρ is never returned: the call raises, or gives
    NaN under `jit`.

    Args:
        rho_hat: ρ̂, above the problem's smoothness ρ. By default it is 2ρ.
        squared: Return the squared norm, which is what the theorems bound.

    Examples:
        >>> import numpy as np, depjax as dj
        >>> problem = dj.QuarticBox()
        >>> law = dj.IID(problem.states).law
        >>> round(float(dj.MoreauGradient()(problem, law, problem.solution)), 5)
        0.0
    """

    rho_hat: Any
    squared: bool = eqx.field(static=True)

    def __init__(self, rho_hat: Any = None, squared: bool = False) -> None:
        self.rho_hat = None if rho_hat is None else real("rho_hat", rho_hat, above=0)
        self.squared = flag("squared", squared)

    @property
    def description(self) -> str:
        """A label for plots and tables."""
        return _norm_label("Moreau gradient", self.squared)

    def check(self, problem: Problem) -> None:
        """Refuse a problem without ρ, or with ρ ≥ ρ̂."""
        _rho_hat(problem, self.rho_hat)

    def certify(self, problem: Problem, law: Law, params: PyTree) -> Reading:
        """The value together with the verdict of the inner solve."""
        gradient, slope = _solve(problem, law, params, _rho_hat(problem, self.rho_hat))
        return Reading(_size(gradient, self.squared), slope)

    def explain(self, doubt: float) -> str:
        return smoothness_error(doubt)

    def __call__(self, problem: Problem, law: Law, params: PyTree) -> Array:
        return _certified(*self.certify(problem, law, params))


def proximal_point(problem: Problem, law: Law, params: PyTree, rho_hat: Any = None) -> PyTree:
    """θ̂ = prox_{φ/ρ̂}(θ), equation (5), by the certified solve of `MoreauGradient`.

    Examples:
        >>> import numpy as np, depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0, smoothness=1.0)
        >>> round(float(dj.theory.proximal_point(problem, dj.IID([3.0]).law, 0.0)), 4)
        1.0
    """
    rho_hat = _rho_hat(problem, rho_hat)
    gradient, slope = _solve(problem, law, params, rho_hat)
    return _certified(trees.add_scaled(params, -1 / rho_hat, gradient), slope)


class GradientMapping(Minimized):
    """The norm of the gradient mapping, equation (9): ‖θ − prox_{γr}(θ − γ·∇f(θ))‖ / γ.

    At γ = 1/ρ̂ it lies within the factors 1 ± ρ/ρ̂ of `MoreauGradient`, and needs no inner solve.

    Args:
        step: γ. By default it is 1/(2ρ).
        squared: Return the squared norm.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: w * x, init=0.0, regularizer=dj.Box(-1, 1))
        >>> float(dj.GradientMapping(step=1.0)(problem, dj.IID([3.0]).law, 0.0))
        1.0
    """

    step: Any
    squared: bool = eqx.field(static=True)

    def __init__(self, step: Any = None, squared: bool = False) -> None:
        self.step = None if step is None else real("step", step, above=0)
        self.squared = flag("squared", squared)

    @property
    def description(self) -> str:
        """A label for plots and tables."""
        return _norm_label("gradient mapping", self.squared)

    @full_precision()
    def __call__(self, problem: Problem, law: Law, params: PyTree) -> Array:
        step = default_step(problem, self.step, "GradientMapping")
        gradient = problem.mean_gradient(law, params)
        return _size(problem.regularizer.gradient_mapping(params, gradient, step), self.squared)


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

    @full_precision()
    def __call__(self, problem: Problem, law: Law, params: PyTree) -> Array:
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

    def __call__(self, problem: Problem, law: Law, params: PyTree) -> Array:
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

    def __call__(self, problem: Problem, law: Law, params: PyTree) -> Array:
        return params if eqx.is_array(params) else jax.flatten_util.ravel_pytree(params)[0]


def default_step(problem: Problem, step: Any, owner: str) -> Any:
    """`step` if it is given, and otherwise 1/ρ̂ at ρ̂ = 2ρ."""
    if step is None and problem.smoothness is None:
        raise ValueError(f"{owner} needs its own step=, or smoothness= on the problem")
    return 1 / (2 * problem.smoothness) if step is None else step


def _rho_hat(problem: Problem, rho_hat: Any) -> Any:
    if problem.smoothness is None:
        raise ValueError(
            "MoreauGradient needs smoothness= on the problem: a Lipschitz constant of the mean "
            "gradient. GradientMapping(step=...) and Objective() work without one"
        )
    if rho_hat is None:
        return 2 * problem.smoothness
    message = "rho_hat must be greater than the problem's smoothness; got {0} and {1}"
    require(lambda a, b: a > b, message, rho_hat, problem.smoothness)
    return rho_hat


def _norm_label(name: str, squared: bool) -> str:
    return f"squared {name} norm" if squared else f"{name} norm"


def _size(tree: PyTree, squared: bool) -> Array:
    return trees.norm(tree) ** 2 if squared else trees.norm(tree)


def _certified(value: PyTree, slope: Array) -> PyTree:
    if not is_abstract(slope) and slope > 0:
        raise ValueError(smoothness_error(float(slope)))
    return jax.tree.map(lambda leaf: jnp.where(slope > 0, jnp.nan, leaf), value)


class _Solve(NamedTuple):
    """The inner solve after `count` gradients, the last of them at `point`."""

    count: Any
    guess: PyTree
    """The g to try next."""
    point: PyTree
    gradient: PyTree
    residual: PyTree
    """The last gradient, less the g that it was found for."""
    secant: tuple[PyTree, PyTree]
    """A unit change of the residual, and the change of the gradient that goes with it."""
    promised: Array
    """Twice the size that plain steps would have brought the residual down to."""
    error: Array
    target: Array
    slope: Array


@full_precision()
def _solve(problem: Problem, law: Law, params: PyTree, rho_hat: Any) -> tuple[PyTree, Array]:
    """∇φ_{1/ρ̂}(θ), and the `doubt` of a `Reading`.

    The unknown is the gradient g at θ̂ rather than θ̂, so that nothing cancels in float32, and so
    that an extrapolated guess still gives a point inside the set, where alone ρ holds.
    """
    params = trees.as_floats(params)
    regularizer, rho, step = problem.regularizer, problem.smoothness, 1 / rho_hat
    q = rho / rho_hat
    size = trees.norm(params)
    eps = float(jnp.finfo(size.dtype).eps)
    tolerance = max(8 * eps, 1e-12)
    # An accelerated step that fails can set the residual back by a factor of about 20/(1 − q).
    limit = jnp.minimum(jnp.log(tolerance * (1 - q) ** 2 / 20) / jnp.log(q) + 3, 100_000)
    # ∇f is a sum of terms of about this size, which sets its rounding error.
    start = trees.like(regularizer.prox(params, step), params)
    scale = rho * size + _typical_gradient(problem, law, start)

    def unfinished(last: _Solve) -> Array:
        return (
            (last.count < limit)
            & ((last.error > last.target) | (last.count < 2))
            & (last.slope == 0)
        )

    def iterate(last: _Solve) -> _Solve:
        mapping = regularizer.gradient_mapping(params, last.guess, step)
        point, length = trees.add_scaled(params, -step, mapping), trees.norm(mapping)
        gradient = trees.like(problem.mean_gradient(law, point), params)
        residual, change = _minus(gradient, last.guess), _minus(gradient, last.gradient)
        left, changed, moved = map(trees.norm, (residual, change, _minus(point, last.point)))
        too_steep = changed > 1.001 * rho * moved + eps**0.5 * (scale + length)
        promised = jnp.where(last.count == 0, 2 * left, q * last.promised)

        # Anderson's step of depth 2. The answer lies within `error` of the gradient, so the step
        # is cut to that, and it is taken only while the solve is ahead of plain steps.
        error, turn = q * left / (1 - q), _minus(residual, last.residual)
        newer = trees.add_scaled(
            (turn, change), -optax.tree.vdot(turn, last.secant[0]), last.secant
        )
        unit = jnp.where(last.count > 0, _ratio(1, trees.norm(newer[0])), 0)
        secant, shift = trees.like(optax.tree.scale(unit, newer), newer), none
        for direction, effect in (last.secant, secant):
            shift = trees.add_scaled(shift, -optax.tree.vdot(residual, direction), effect)
        share = jnp.minimum(_ratio(error, trees.norm(shift)), 1)
        is_ahead = (left <= promised) & trees.all_finite(shift)
        guess = trees.where(is_ahead, trees.add_scaled(gradient, share, shift), gradient)
        scalars = (
            promised,
            error,
            tolerance * length + eps * scale,
            jnp.where(too_steep & (last.count > 0), changed / moved, 0),
        )
        return _Solve(
            last.count + 1,
            guess,
            point,
            gradient,
            residual,
            secant,
            *(x.astype(size.dtype) for x in scalars),
        )

    none, zero = jax.tree.map(jnp.zeros_like, params), jnp.zeros_like(size)
    last = jax.lax.while_loop(
        unfinished, iterate, _Solve(0, none, none, none, none, (none, none), *[zero] * 4)
    )
    # A solve that a valid ρ would have finished was held up by a slope of about ρ̂ or more.
    stalled = (last.slope == 0) & (last.error * (1 - q) / q > last.target * eps**-0.5)
    slope = jnp.where(stalled | (q >= 1), rho_hat, last.slope).astype(size.dtype)
    return regularizer.gradient_mapping(params, last.gradient, step), slope


def _ratio(a: Any, b: Array) -> Array:
    return jnp.where(b > 0, a / jnp.where(b > 0, b, 1), 0)


def _minus(a: PyTree, b: PyTree) -> PyTree:
    return jax.tree.map(jnp.subtract, a, b)


def _typical_gradient(problem: Problem, law: Law, params: PyTree) -> Array:
    """The mean of ‖G(θ, x)‖ over eight samples spread through the law's table."""
    samples, weights = law(params)
    rows = jnp.arange(8) * (len(weights) - 1) // 7
    size = jax.vmap(lambda i: trees.norm(problem.gradient(params, trees.take(samples, i))))(rows)
    shares = jnp.minimum(jnp.asarray(weights)[rows] * len(weights), 1)
    return jnp.mean(jnp.where(shares > 0, shares * size, 0))
