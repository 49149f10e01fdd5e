"""The constants that the paper's bounds are written in."""

import dataclasses
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from depjax.base import Params, Stream, trees
from depjax.base.axis import find_axes
from depjax.base.checks import real, suggest
from depjax.base.protocols import StreamWithLaw
from depjax.base.tracing import reads
from depjax.measures.envelope import smooth_envelope, typical_size
from depjax.measures.moreau import explain_doubt
from depjax.problems import Composite, Problem
from depjax.prox.products import lipschitz_constant
from depjax.streams.sampling import offers


@dataclasses.dataclass(frozen=True)
class Constants:
    """What a bound needs to know about a problem. `Constants.from_problem` collects them.

    Args:
        smoothness: ρ, a Lipschitz constant of ∇f (Assumption 2.1).
        gradient_bound: L, with ‖G(θ, x)‖ ≤ L for all θ in the set and all x (Assumption 2.3(ii)).
            A bound on the mean of ‖G‖, as in Assumption 2.3(i), is not enough.
        gradient_lipschitz: L₁, a Lipschitz constant of every G(·, x).
        gap: φ_{1/ρ̂}(θ_1) − inf φ, or more.
        rho_hat: ρ̂ > ρ. Use the one that `MoreauGradient` measures with; both default to 2ρ.
        penalty_lipschitz: L_r, a Lipschitz constant of r on its domain; 0 for a set.
        start_distance: ‖θ̂_1 − θ_1‖, or more. The default is the upper bound (L + L_r)/ρ̂.

    Examples:
        >>> from depjax.theory import Constants
        >>> Constants(smoothness=1.0, gradient_bound=3.0, gradient_lipschitz=1.0, gap=0.5).rho_hat
        2.0
    """

    smoothness: float
    gradient_bound: float
    gradient_lipschitz: float
    gap: float
    rho_hat: Any = None
    penalty_lipschitz: float = 0.0
    start_distance: Any = None

    def __post_init__(self) -> None:
        def store(name: str, default: float | None = None, **limits: Any) -> None:
            value = getattr(self, name)
            refuse_axes(name, value)
            object.__setattr__(
                self, name, real(name, default if value is None else value, **limits)
            )

        store("smoothness", above=0)
        for name in ("gradient_bound", "gradient_lipschitz", "gap", "penalty_lipschitz"):
            store(name, at_least=0)
        store("rho_hat", 2 * self.smoothness, above=self.smoothness)
        store("start_distance", self.speed / self.rho_hat, at_least=0)

    @property
    def speed(self) -> float:
        """L + L_r: a step of size α moves θ by at most α times this."""
        return self.gradient_bound + self.penalty_lipschitz

    @classmethod
    def from_problem(cls, problem: Problem, stream: Stream, **known: float) -> "Constants":
        """Read the constants that a problem carries, and compute the gap at its start.

        The constants are those of `problem.under(stream)`, so they hold for the stream's law.

        Args:
            problem: A problem without axes.
            stream: Its stream, for the law.
            **known: Constants that the problem lacks or that you know better, by the names above,
                and `minimum`, a lower bound on φ. A problem with a random start needs `gap`.

        Examples:
            >>> import depjax as dj
            >>> problem = dj.QuarticBox()
            >>> round(dj.theory.Constants.from_problem(problem, dj.IID(problem.states)).gap, 2)
            2.38
        """
        refuse_axes("the problem", problem)
        refuse_axes("the stream", stream)
        if isinstance(problem, Composite):
            raise ValueError(
                "the paper's bounds assume a smooth loss, and a Composite loss has a kink; "
                "measure its rate with dj.MoreauGradient() and analysis.fit_rate"
            )
        problem = problem.under(stream)
        names = [field.name for field in dataclasses.fields(cls)] + ["minimum"]
        if unknown := known.keys() - names:
            name = min(unknown)
            raise TypeError(f"unknown constant {name!r}{suggest(name, names)}")

        def look_up(name: str) -> float:
            value = known.get(name, getattr(problem, name, None))
            if value is None:
                raise ValueError(f"the problem has no {name}; pass {name}=")
            return value

        values = {name: look_up(name) for name in names[:3]} | {"gap": 0.0} | known
        values.pop("minimum", None)
        if "penalty_lipschitz" not in known:
            values["penalty_lipschitz"] = _penalty_lipschitz(problem)
        constants = cls(**values)
        if "gap" in known:
            return constants
        if not offers(stream, "law"):
            raise ValueError("the stream has no law; wrap it in Reference, or pass gap=")
        if reads(problem.initial, jax.random.key(0)):
            raise ValueError("the problem starts at random; pass gap=, a bound on its mean")
        minimum = real("minimum", look_up("minimum"))
        start = problem.initial(jax.random.key(0))
        envelope, distance = _envelope(problem, stream, start, constants)
        slack = 1e-4 * (abs(envelope) + abs(minimum))
        if envelope < minimum - slack:
            raise ValueError(f"minimum is {minimum:g}, but φ reaches {envelope:g}; pass minimum=")
        return cls(**{"start_distance": distance} | values | {"gap": max(envelope - minimum, 0)})


def refuse_axes(name: str, tree: object) -> None:
    """A bound is about one cell of a sweep."""
    if axes := find_axes(tree):
        raise ValueError(f"{name} holds the axes {list(axes)}; a bound needs one value of each")


def _penalty_lipschitz(problem: Problem) -> float:
    start = problem.initial(jax.random.key(0))
    try:
        return float(lipschitz_constant(problem.regularizer, start))
    except ValueError as error:
        raise ValueError(f"{error}; pass penalty_lipschitz=, one that holds on the set") from None


def _envelope(
    problem: Problem, stream: Stream, params: Params, constants: Constants
) -> tuple[float, float]:
    """φ_{1/ρ̂}(θ) and ‖θ̂ − θ‖."""
    found = _evaluate(problem, cast(StreamWithLaw, stream), params, constants.rho_hat)
    inside, value, distance, slope, doubt = map(float, found)
    if not np.isfinite(inside):
        raise ValueError("the bounds need a start inside the problem's set; project init onto it")
    if slope > 1.001 * constants.smoothness:
        raise ValueError(
            f"the smoothness is too small: ∇f changes by {slope:.4g} per unit of distance between "
            "two points of the set. dj.testing.check_problem(problem, stream) searches for the "
            "steepest pair, and tells a steep loss from one with a kink"
        )
    if doubt > 0:
        raise ValueError(explain_doubt(doubt))
    if not np.isfinite([value, distance]).all():
        raise ValueError("the Moreau envelope is not finite, since the loss is not; pass gap=")
    return value, distance


@eqx.filter_jit
def _evaluate(
    problem: Problem, stream: StreamWithLaw, params: Params, rho_hat: float
) -> tuple[Array, ...]:
    """r(θ), the envelope, ‖θ̂ − θ‖, the slope of ∇f between θ and θ̂, and the solve's doubt."""
    regularizer, law = problem.regularizer, stream.law
    gradient, doubt = smooth_envelope(problem, law, params, rho_hat)
    nearest = trees.add_scaled(params, -1 / rho_hat, gradient)
    distance = trees.norm(gradient) / rho_hat
    penalty = regularizer.value(regularizer.prox(nearest, 0.0))  # rounding can leave θ̂ outside
    value = problem.mean_loss(law, nearest) + penalty + rho_hat * distance**2 / 2
    here, there = (problem.mean_gradient(law, point) for point in (params, nearest))
    terms = rho_hat * trees.norm(params) + typical_size(problem.gradient, law, params)
    noise = jnp.finfo(distance.dtype).eps ** 0.5 * terms
    slope = (trees.norm(trees.add_scaled(here, -1, there)) - noise) / distance
    return regularizer.value(params), value, distance, slope, doubt
