"""The intersection of several sets, by Dykstra's algorithm."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from depjax.base import Axis, Params, Set, trees
from depjax.base.axis import lift
from depjax.base.checks import integer, is_abstract, real
from depjax.base.iterated import with_exact_move
from depjax.base.protocols import RegularizerLike
from depjax.prox.compiling import compiled_once
from depjax.prox.products import as_set
from depjax.prox.vectors import as_floats, precision
from depjax.prox.weighted import split


class Intersection(Set):
    """The points that lie in all of several sets.

    Dykstra's algorithm projects on each set in turn, with a correction p_k for each:

        y⁺ = proj_k(y + p_k),    p_k ← y + p_k − y⁺.

    The residual is the sum of the moves ‖y⁺ − y‖ in the last round. It bounds the distance to
    every set, is 0 only at the projection, and stays positive if the intersection is empty. When
    it ends above tolerance·‖y‖, `project` raises an error, or under `jit` returns NaN, which a
    sweep counts as divergence.

    Args:
        sets: A list of sets.
        iterations: The most rounds. The loop stops sooner once the residual is rounding error;
            a derivative runs them all.
        tolerance: The largest relative residual that `project` accepts.

    Examples:
        >>> import depjax as dj, jax.numpy as jnp
        >>> from depjax.prox import Intersection
        >>> both = Intersection([dj.Ball(1.0), dj.NonNegative()])
        >>> point, residual = both.solve(jnp.array([4.0, -3.0]))
        >>> [round(v, 4) for v in point.tolist()], bool(residual < 1e-5)
        ([1.0, 0.0], True)
    """

    sets: tuple[Set, ...]
    iterations: int = eqx.field(static=True)
    tolerance: float

    def __init__(
        self,
        sets: Sequence[RegularizerLike | Axis],
        iterations: int | Axis = 5000,
        tolerance: float | Axis = 1e-5,
    ) -> None:
        if not isinstance(sets, list | tuple) or not sets:
            raise TypeError(f"sets must be a list of at least one set; got {sets!r:.60}")
        self.sets = tuple(lift(lambda one: as_set("Intersection", one), part) for part in sets)
        self.iterations = integer("iterations", iterations)
        self.tolerance = real("tolerance", tolerance, above=0)

    def solve(self, x: Params) -> tuple[PyTree, Array]:
        """The last iterate and its residual, whether or not the algorithm converged."""
        return _dykstra(self, as_floats(x))

    def project(self, x: Params) -> Params:
        """The nearest point of the intersection."""
        point, residual = self.solve(x)
        converged = residual <= self._allowance(x, point)
        if not is_abstract(converged) and not converged and jnp.isfinite(residual):
            raise ValueError(
                f"the projection on an Intersection left a residual of {residual:.3g} after "
                f"{self.iterations} rounds; the sets do not meet, or iterations is too small"
            )
        return jax.tree.map(lambda leaf: jnp.where(converged, leaf, jnp.nan), point)

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """One loop over all the sets' projections, and then `project` to meet them all."""
        near = split(self.sets, x, steps)
        return jax.tree.map(trees.standing_for, self.project(near), near)

    def contains(self, x: Params) -> Array:
        """Whether x is as near to every set as `project` promises."""
        gaps = [trees.norm(trees.add_scaled(x, -1, part.project(x))) for part in self.sets]
        return jnp.stack(gaps).max() <= 2 * self._allowance(1.0, x)

    def _allowance(self, x: Params, point: PyTree) -> Array:
        # The second term serves a projection at the origin. Its cap keeps a distant x from
        # excusing a gap between the sets.
        floor = 8 * precision(point) * jnp.minimum(trees.norm(x), 1)
        return self.tolerance * trees.norm(point) + floor


class _Round(NamedTuple):
    point: PyTree
    corrections: list[PyTree]
    residual: Array


def _first_round(intersection: Intersection, x: Params) -> _Round:
    zeros = jax.tree.map(jnp.zeros_like, x)
    return _next_round(intersection, _Round(x, [zeros] * len(intersection.sets), jnp.zeros(())))


def _next_round(intersection: Intersection, last: _Round) -> _Round:
    point, corrections, moves = last.point, [], []
    for part, correction in zip(intersection.sets, last.corrections, strict=True):
        shifted = trees.add_scaled(point, 1, correction)
        previous, point = point, part.project(shifted)
        corrections.append(trees.add_scaled(shifted, -1, point))
        moves.append(trees.norm(jax.lax.stop_gradient(trees.add_scaled(point, -1, previous))))
    return _Round(point, corrections, jnp.stack(moves).sum())


def _rounding(x: Params, point: PyTree) -> Array:
    return 4 * precision(x) * (trees.norm(x) + trees.norm(point))


@compiled_once
def _until_settled(intersection: Intersection, x: Params, first: _Round) -> _Round:
    def unfinished(carry: tuple[Array, _Round]) -> Array:
        count, (point, _, residual) = carry
        goal = jnp.minimum(_rounding(x, point), intersection._allowance(x, point))
        return (count < intersection.iterations) & (residual > goal)

    return jax.lax.while_loop(
        unfinished,
        lambda carry: (carry[0] + 1, _next_round(intersection, carry[1])),
        (jnp.int32(1), first),
    )[1]


@compiled_once
def _every_round(intersection: Intersection, x: Params) -> PyTree:
    first = _first_round(intersection, x)
    return jax.lax.fori_loop(
        1, intersection.iterations, lambda _, last: _next_round(intersection, last), first
    ).point


@compiled_once
def _result(intersection: Intersection, x: Params, last: _Round) -> PyTree:
    """The last point. The corrections sum to its move from x, and each is normal to its set."""
    start, unravel = ravel_pytree(x)
    terms = [
        (trees.on_vectors(part.prox, unravel), ravel_pytree(correction)[0])
        for part, correction in zip(intersection.sets, last.corrections, strict=True)
    ]
    return unravel(with_exact_move(ravel_pytree(last.point)[0], start, 1.0, terms, 1.0))


@eqx.filter_custom_jvp
def _dykstra(intersection: Intersection, x: Params) -> tuple[PyTree, Array]:
    # The first round is outside the compiled loop, where a set can still raise its own errors.
    first = _first_round(intersection, x)
    last = _until_settled(intersection, x, first)
    return _result(intersection, x, last), last.residual


@_dykstra.def_jvp
def _dykstra_jvp(primals: PyTree, tangents: PyTree) -> tuple[PyTree, PyTree]:
    """Reverse mode cannot pass a loop that stops early, so differentiate one that does not."""
    point, residual = _dykstra(*primals)
    _, move = eqx.filter_jvp(_every_round, primals, tangents)
    return (point, residual), (move, jnp.zeros_like(residual))
