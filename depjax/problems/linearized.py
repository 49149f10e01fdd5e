"""The convex model of a `Composite` loss at a point y, and the step Δ that minimises it:

    Σ_i w_i·h(c_i + ⟨∇c_i, Δ⟩) + r(y + Δ) + ⟨pull, Δ⟩ + ‖Δ‖²/(2α).

Each h(u) is the largest λu over an interval of multipliers λ. Given the multipliers, Δ is one
proximal step, so the work is to find them: a concave problem on a box, with one λ a residual.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike

from depjax.base import Params, trees
from depjax.problems.composite import Composite

MOST_ITERATIONS = 20_000


class Dual(NamedTuple):
    """Multipliers, and what follows from them."""

    multipliers: Array
    move: Array
    """Δ."""
    residuals: Array
    """The linearised residuals at y + Δ, which are the slopes of the dual function."""


class _Ascent(NamedTuple):
    steps: Array
    dual: Dual
    velocity: tuple[Array, Array]
    """The last change of the multipliers, and that of the residuals."""
    run: Array
    """The steps since the momentum was last dropped."""
    rate: Array
    done: Array


def relative_tolerance(dtype: jnp.dtype) -> float:
    """The error, over the length of the step, that a duality gap has to certify."""
    return max(float(jnp.finfo(dtype).eps) ** 0.5, 1e-6)


class Model:
    """The model at `params`. Points and steps are flat vectors, in the order of `ravel_pytree`.

    Args:
        problem: Gives h and r.
        residuals: Maps parameters to an array of residuals c_i.
        weights: The w_i, in a shape that broadcasts to that array's.
        params: y.
        step: α.
        pull: The linear term.
    """

    def __init__(
        self,
        problem: Composite,
        residuals: Callable[[Params], Array],
        weights: ArrayLike,
        params: Params,
        step: ArrayLike,
        pull: ArrayLike = 0.0,
    ) -> None:
        self.problem, self.params, self.pull = problem, params, pull
        self.point, self.unravel = ravel_pytree(params)
        dtype = self.point.dtype
        self.step = jnp.asarray(step, dtype)
        self.lower, self.upper = (jnp.asarray(x, dtype) for x in (problem.lower, problem.upper))
        self.values, self._forward = jax.linearize(
            lambda x: residuals(self.unravel(x)).astype(dtype), self.point
        )
        self._backward = jax.linear_transpose(self._forward, self.point)
        self.weights = jnp.broadcast_to(jnp.asarray(weights, dtype), self.values.shape)

        # Eight random directions give each ‖∇c_i‖² closely enough to scale the steps.
        size = self.point.size
        directions = np.linalg.qr(np.random.default_rng(0).standard_normal((size, 8)))[0].T
        slopes = jax.vmap(self._forward)(jnp.asarray(directions, dtype))
        squares = size * jnp.mean(slopes**2, axis=0)
        mean = jnp.sum(self.weights * squares)
        self._squares = jnp.maximum(squares, jnp.where(mean > 0, 1e-6 * mean, 1))
        self.slope = jnp.sum(self.weights * jnp.sqrt(squares))

    def gradient(self, multipliers: Array) -> Array:
        """Σ_i w_i·λ_i·∇c_i."""
        return self._backward(self.weights * multipliers)[0]

    def at(self, multipliers: Array) -> Dual:
        """The best step for these multipliers."""
        gradient = self.unravel(self.gradient(multipliers) + self.pull)
        mapping = self.problem.regularizer.gradient_mapping(self.params, gradient, self.step)
        move = -self.step * ravel_pytree(trees.like(mapping, self.params))[0]
        return Dual(multipliers, move, self.values + self._forward(move))

    def resolution(self, move: Array) -> Array:
        """The distance that rounding alone leaves between y + Δ and the minimiser."""
        eps = jnp.finfo(move.dtype).eps
        return 2 * eps * (trees.norm(self.point + move) + self.step * self.slope)

    def gap(self, multipliers: Array, residuals: Array, move: Array) -> Array:
        """Σ_i w_i·(h(c_i) − λ_i·c_i), where a residual within its rounding error counts as 0."""
        rounding = jnp.sqrt(self._squares) * self.resolution(move)
        clear = residuals - jnp.clip(residuals, -rounding, rounding)
        slack = jnp.where(clear > 0, self.upper, self.lower) - multipliers
        return jnp.sum(self.weights * slack * clear)

    def solve(
        self,
        tolerance: Callable[[Array], Array],
        multipliers: Array | None = None,
        most: ArrayLike = MOST_ITERATIONS,
    ) -> tuple[Dual, Array]:
        """Raise the dual function until its gap puts Δ within `tolerance(Δ)` of the minimiser.

        The method is projected ascent with momentum. Its rate grows as multipliers come to rest at
        the ends of their interval. Returns the number of iterations too, which is at most `most`.
        """
        weights, squares = self.weights, self._squares
        safe_rate = 0.01 / (self.step * jnp.sum(weights))

        def is_done(dual: Dual) -> Array:
            error = jnp.sqrt(2 * self.step * self.gap(dual.multipliers, dual.residuals, dual.move))
            return ~(error > tolerance(dual.move) + self.resolution(dual.move))

        def iterate(last: _Ascent) -> _Ascent:
            old, is_first = last.dual, last.steps == 0
            momentum = last.run / (last.run + 3)
            ahead = old.multipliers + momentum * last.velocity[0]
            slopes = old.residuals + momentum * last.velocity[1]
            new = self.at(jnp.clip(ahead + last.rate * slopes / squares, self.lower, self.upper))
            moved, changed = new.multipliers - old.multipliers, new.residuals - old.residuals

            fall = -jnp.sum(weights * moved * changed)
            felt = jnp.sum(jnp.where(moved != 0, weights * changed**2 / squares, 0))
            is_long = (fall > 0) & (last.rate * felt > 1.2 * fall) & (last.rate > safe_rate)
            is_kept = is_first | ~is_long
            is_downhill = jnp.sum(weights * squares * (new.multipliers - ahead) * moved) < 0
            run = jnp.where(is_first | is_downhill, 0, last.run + 1)
            dual, velocity, run = trees.where(
                is_kept, (new, (moved, changed), run), (old, last.velocity, last.run)
            )
            return _Ascent(
                last.steps + 1,
                dual,
                velocity,
                run,
                jnp.where(is_kept, jnp.minimum(1.1 * last.rate, 1e14 * safe_rate), last.rate / 2),
                is_kept & is_done(new),
            )

        none = jnp.zeros_like(self.values)
        if multipliers is None:
            multipliers = self.values / (self.step * squares * jnp.sum(weights))
        first = _Ascent(
            jnp.zeros((), jnp.int32),
            Dual(multipliers, jnp.zeros_like(self.point), none),
            (none, none),
            jnp.zeros_like(self.step),
            100 * safe_rate,
            jnp.zeros((), bool),
        )
        last = jax.lax.while_loop(lambda x: ~x.done & (x.steps < most), iterate, first)
        return last.dual, last.steps
