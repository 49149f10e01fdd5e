"""A penalty together with a set."""

import jax
from jaxtyping import Array, PyTree

from depjax.base import Axis, Params, Regularizer, ScalarLike, Set
from depjax.base.axis import cells, lift
from depjax.base.protocols import RegularizerLike
from depjax.base.weighted import for_each_entry, is_one_number
from depjax.prox.adapters import as_regularizer
from depjax.prox.balls import Ball, NonNegativeBall
from depjax.prox.boxes import Bounded
from depjax.prox.groups import GroupLasso
from depjax.prox.penalties import L1, ElasticNet, Separable, SquaredL2
from depjax.prox.products import PerColumn, as_set, is_set, lipschitz_constant
from depjax.prox.simplices import CappedSimplex, L1Ball, Simplex
from depjax.prox.spectral import NuclearBall, NuclearNorm
from depjax.prox.vectors import as_floats
from depjax.prox.weighted import split

_FIXED_SUM = (Simplex, CappedSimplex)


class Constrained(Regularizer):
    """A penalty p on a set Θ, r = p + the indicator of Θ, with prox_r = proj_Θ ∘ prox_p.

    That identity holds for the pairs below, and any other is refused.

    - `SquaredL2` with any set.
    - `L1` or `ElasticNet` with a box, `Ball`, `NonNegativeBall`, `L1Ball`, `Simplex` or
      `CappedSimplex`, also per column. On the last two ‖x‖₁ is constant and is left out.
    - `GroupLasso` with `Ball`, and `NuclearNorm` with `Ball` or `NuclearBall`. These have no
      `distance`.

    Args:
        penalty: p.
        constraint: Θ.

    Examples:
        >>> import depjax as dj, jax.numpy as jnp
        >>> from depjax.prox import Constrained
        >>> Constrained(dj.L1(0.5), dj.Box(-1, 1)).prox(jnp.array([2.0, -1.0]), 1.0).tolist()
        [1.0, -0.5]
    """

    penalty: Regularizer
    constraint: Set

    def __init__(self, penalty: RegularizerLike | Axis, constraint: RegularizerLike | Axis) -> None:
        self.penalty = lift(as_regularizer, penalty)
        self.constraint = lift(lambda one: as_set("Constrained's constraint", one), constraint)
        for cell in cells((self.penalty, self.constraint)):
            _check_exact(*cell)

    def _varying(self) -> Regularizer:
        """The part of the penalty that is not constant on the set."""
        if isinstance(_column_set(self.constraint), _FIXED_SUM):
            if isinstance(self.penalty, L1):
                return SquaredL2(0.0)
            if isinstance(self.penalty, ElasticNet):
                return SquaredL2(self.penalty.l2)
        return self.penalty

    def prox(self, x: Params, step: PyTree) -> Params:
        """The penalty's prox, and then the projection."""
        if not is_one_number(step):
            return self.weighted_prox(x, for_each_entry(step, x))
        return self.constraint.project(self._varying().prox(x, step))

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """The two weighted maps in turn, for a penalty that treats each entry on its own."""
        penalty = self._varying()
        if not isinstance(penalty, Separable):
            return split([self], x, steps)
        damped = jax.tree.map(penalty._damped, as_floats(steps))
        return self.constraint.weighted_prox(penalty.weighted_prox(x, steps), damped)

    def value(self, x: Params) -> Array:
        """The penalty inside the set, and +inf outside."""
        return self.penalty.value(x) + self.constraint.value(x)

    def gradient_mapping(self, x: Params, gradient: Params, step: ScalarLike) -> Params:
        """Equation (9): the set's mapping of the penalty's mapping."""
        inner = self._varying().gradient_mapping(x, gradient, step)
        return self.constraint.gradient_mapping(x, inner, step)

    def distance(self, x: Params, gradient: Params) -> Array:
        """dist(−gradient, ∂p(x) + N_Θ(x)), equation (27); +inf outside the set."""
        penalty = self._varying()
        if isinstance(penalty, SquaredL2):
            return self.constraint.distance(x, penalty._subgradients(x, gradient)[0])
        if isinstance(penalty, L1 | ElasticNet):
            return self.constraint._interval_distance(x, *penalty._subgradients(x, gradient))  # type: ignore[attr-defined]
        raise NotImplementedError(
            f"{type(penalty).__name__} on a set has no exact distance; measure stationarity with "
            "MoreauGradient or GradientMapping"
        )

    def lipschitz(self, x: Params) -> ScalarLike:
        """The penalty's L_r."""
        return lipschitz_constant(self.penalty, x)


def _column_set(constraint: Regularizer) -> Regularizer:
    return _column_set(constraint.constraint) if isinstance(constraint, PerColumn) else constraint


def _check_exact(penalty: Regularizer, constraint: Regularizer) -> None:
    names = type(penalty).__name__, type(_column_set(constraint)).__name__
    if is_set(penalty):
        raise TypeError(f"penalty is the set {names[0]}; for two sets use Intersection")
    if isinstance(penalty, L1 | ElasticNet):
        exact = isinstance(
            _column_set(constraint), (Bounded, Ball, NonNegativeBall, L1Ball, *_FIXED_SUM)
        )
    elif isinstance(penalty, GroupLasso):
        exact = isinstance(constraint, Ball)
    elif isinstance(penalty, NuclearNorm):
        exact = isinstance(constraint, Ball | NuclearBall)
    else:
        exact = isinstance(penalty, SquaredL2)
    if not exact:
        where = " per column" if isinstance(constraint, PerColumn) else ""
        raise ValueError(
            f"the prox of {names[0]} followed by the projection on {names[1]}{where} is not "
            "the prox of their sum, so a run would converge to the wrong point; help(Constrained) "
            "lists the exact pairs"
        )
