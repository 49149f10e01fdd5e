"""Losses with a kink: a piecewise linear function of a smooth residual."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from depjax.base import Axis, Key, Params, Regularizer, Sample
from depjax.base.axis import lift
from depjax.base.checks import real, suggest
from depjax.problems.problem import Problem
from depjax.streams.sparse.rewriting import keeping_sparse

_SLOPES = {"absolute": (-1.0, 1.0), "hinge": (0.0, 1.0)}


class Composite(Problem):
    """A loss with a kink, written as a convex function h of a smooth residual c:

        ℓ(θ, x) = h(c(θ, x)).

    | `outer` | h(u) | A typical residual |
    |---|---|---|
    | `"absolute"` | abs(u) | prediction − target |
    | `"hinge"` | max(0, u) | 1 − label·score |
    | A level τ | max(τu, (τ − 1)u), the pinball loss | target − prediction, for the τ-quantile |

    If the residual is an array, the loss is the sum of h over its entries. Such a loss has no
    `smoothness`, but it is weakly convex, so `MoreauGradient` is defined and certifies its
    readings. `methods.ProxLinear` uses the structure, and any other method steps along a
    subgradient.

    Args:
        residual: c(params, sample), a number or an array. It must have no kink of its own.
        init: The starting parameters, or a function from a key to them, as for `Problem`.
        outer: "absolute", "hinge", or a pinball level strictly between 0 and 1.
        regularizer: A set or a penalty. By default there is none.
        weak_convexity: A number ρ for which f + ρ/2·‖θ‖² is convex, such as a Lipschitz constant of
            ∇c. `MoreauGradient` then takes ρ̂ = 2ρ. Without it, the measure chooses ρ̂.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.problems.Composite(lambda w, x: w**2 - x, init=2.0)
        >>> float(problem.loss(2.0, 1.0))
        3.0
        >>> round(float(dj.MoreauGradient(4.0)(problem, dj.IID([1.0]).law, 1.25)), 4)  # θ̂ = 1
        1.0
    """

    residual_fn: Callable[[Params, Sample], ArrayLike]
    lower: float
    """The slope of h to the left of 0."""
    upper: float
    """The slope of h to the right of 0."""
    weak_convexity: float | None

    def __init__(
        self,
        residual: Callable[[Params, Sample], ArrayLike] | Axis,
        init: Params,
        outer: str | float | Axis = "absolute",
        regularizer: Regularizer | Axis | None = None,
        weak_convexity: float | Axis | None = None,
    ) -> None:
        self.residual_fn = lift(_as_residual, residual)
        self.lower = lift(lambda one: _slopes(one)[0], outer)
        self.upper = lift(lambda one: _slopes(one)[1], outer)
        self.weak_convexity = (
            None if weak_convexity is None else real("weak_convexity", weak_convexity, at_least=0)
        )
        super().__init__(init=init, regularizer=regularizer)

    def residual(self, params: Params, sample: Sample) -> Array:
        """c(θ, x), as a vector."""
        value = self.residual_fn(params, sample)
        if not jax.tree_util.all_leaves([value]) or jnp.iscomplexobj(value):
            raise ValueError(
                "the residual must return one real number or one real array; join several with "
                "jnp.hstack, and write a complex magnitude as real**2 + imag**2"
            )
        return jnp.ravel(jnp.asarray(value, jnp.result_type(value, float)))

    def outer(self, residual: Array) -> Array:
        """h, entry by entry."""
        return jnp.maximum(self.lower * residual, self.upper * residual)

    def loss(self, params: Params, sample: Sample) -> Array:
        return jnp.sum(self.outer(self.residual(params, sample)))

    def batched(self) -> "Composite":
        """The same problem for a `Batched` stream, with the residuals of a batch in one vector."""
        return _Stacked(self)


class _Stacked(Composite):
    """Since h(c)/n = h(c/n), the mean loss of a batch is a composite loss too."""

    single: Composite

    def __init__(self, single: Composite) -> None:
        self.single, self.residual_fn = single, single.residual_fn
        self.lower, self.upper = single.lower, single.upper
        self.weak_convexity = single.weak_convexity
        Problem.__init__(self, regularizer=single.regularizer)

    def initial(self, key: Key) -> Params:
        return self.single.initial(key)

    def residual(self, params: Params, sample: Sample) -> Array:
        rows = jax.vmap(lambda x: keeping_sparse(self.single.residual)(params, x))(sample)
        return rows.ravel() / len(rows)


def _as_residual(residual: object) -> object:
    if not callable(residual):
        raise TypeError(f"residual must be a function of (params, sample); got {residual!r:.60}")
    return residual


def _slopes(outer: str | float) -> tuple[float, float]:
    if isinstance(outer, str) and outer in _SLOPES:
        return _SLOPES[outer]
    choices = 'outer must be "absolute", "hinge", or a pinball level between 0 and 1, such as 0.9'
    if isinstance(outer, str):
        hint = suggest(outer, _SLOPES)
        raise ValueError(f"{choices}; got {outer!r:.60}{hint if 'mean' in hint else ''}")
    if callable(outer):
        raise TypeError(f"{choices}; got a function")
    level = real("outer", outer)
    if isinstance(level, float) and not 0 < level < 1:
        raise ValueError(f"{choices}; got {level:g}")
    return level - 1, level
