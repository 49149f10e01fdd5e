"""The proximal point of a smooth loss, found from gradients alone and with no constant given.

The solve minimises F(z) = f(z) + r(z) + ρ̂/2·‖z − θ‖² by proximal gradient steps. Each step yields a
subgradient of F, the residual, whose size over the convexity of F bounds the distance to θ̂.

While the curvature of f stays within ±ρ̂/2, the solve is called mild: steps of length 1/ρ̂ halve the
error, and with Anderson's extrapolation a few of them are enough. Once the solve meets more
curvature than that, it shortens its steps and goes on with Nesterov's momentum.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from depjax.base import Law, Params, Sample, ScalarLike, trees
from depjax.base.tracing import cached
from depjax.problems import Problem
from depjax.problems.means import full_precision

UNSOLVED = 1e30
"""The doubt of a solve that did not converge. A smaller doubt is a negative curvature's size."""

MOST_GRADIENTS = 100_000


class _Setting(NamedTuple):
    """What stays the same during a solve."""

    rho_hat: Array
    center: Array
    """θ."""
    size: Array
    """‖θ‖."""
    terms: Array
    """The size of the terms that ∇f(θ) is a sum of, which sets its rounding error."""

    @property
    def eps(self) -> float:
        return float(jnp.finfo(self.size.dtype).eps)

    @property
    def stiffest(self) -> Array:
        """The curvature beyond which the floats cannot tell a smooth loss from one with a kink."""
        return min(1 / self.eps, 1e9) * self.rho_hat


class _Point(NamedTuple):
    """A point z of the set, with what is known about F there."""

    place: Array
    """z."""
    offset: Array
    """z − θ, which float32 resolves even where z and θ round to the same number."""
    gradient: Array
    """∇f(z) + ρ̂·(z − θ)."""
    residual: Array
    error: Array
    """The norm of the residual."""


class _Solve(NamedTuple):
    """The solve after `steps` gradients."""

    steps: Array
    point: _Point
    first: tuple[Array, Array]
    """The offset and the residual of the first point."""
    guess: Array
    """The gradient for the next step: the point's own, and a shift that extrapolates."""
    closing: Array
    """The same for a last step, which takes no momentum."""
    secant: tuple[Array, Array]
    """A unit change of the residual, and the change of the step that goes with it."""
    stiffness: Array
    """The inverse of the step's length: at least ρ̂, and about the largest curvature of F."""
    convexity: Array
    """The least curvature of F that the solve has met or suspects, and at most ρ̂/2."""
    damping: Array
    """What the momentum's memory is divided by. It grows if momentum drives the error up."""
    terms: Array
    """As in `_Setting`, but smaller once the solve has left a steep place."""
    record: Array
    """The error when it last halved."""
    waited: Array
    """The steps since then, in units of the time that the error should take to fall by e."""
    is_done: Array
    goes_on: Array


@full_precision()
def smooth_envelope(
    problem: Problem, law: Law, params: Params, rho_hat: ScalarLike
) -> tuple[Params, Array]:
    """∇φ_{1/ρ̂}(θ) = ρ̂·(θ − θ̂), and the `doubt` of a `Reading`."""
    params = trees.as_floats(params)
    center, unravel = ravel_pytree(params)
    weight = jnp.asarray(rho_hat, center.dtype)
    start = trees.like(problem.regularizer.prox(params, 1 / weight), params)
    terms = typical_size(problem.gradient, law, start).astype(center.dtype)
    setting = _Setting(weight, center, trees.norm(center), terms)

    def flat(tree: Params) -> Array:
        return ravel_pytree(trees.like(tree, params))[0]

    def mapping(last: _Solve, gradient: Array) -> Array:
        point, length = unravel(last.point.place), 1 / last.stiffness
        return flat(problem.regularizer.gradient_mapping(point, unravel(gradient), length))

    def iterate(last: _Solve) -> _Solve:
        step = mapping(last, last.guess)
        place, offset = _move(setting, last, step)
        slope = flat(problem.mean_gradient(law, unravel(place)))
        return _advance(setting, last, step, place, offset, slope)

    last = jax.lax.while_loop(lambda x: x.goes_on, iterate, _begin(setting))
    gradient, doubt = _conclude(setting, last, mapping(last, last.closing))
    return unravel(gradient), doubt


def typical_size(function: Callable[[Params, Sample], Params], law: Law, params: Params) -> Array:
    """The mean norm of `function(params, sample)` over eight samples spread through the table."""
    samples, weights = law(params)
    rows = np.arange(8) * (len(weights) - 1) // 7
    picked, shares = trees.take((samples, weights), rows)
    sizes = jax.vmap(lambda sample: trees.norm(function(params, sample)))(picked)
    return _mean_size(sizes, shares * len(weights))


# The functions below call none of the user's code, so JAX traces each of them only once.


@cached()
@jax.jit
def _mean_size(sizes: Array, shares: Array) -> Array:
    return jnp.mean(jnp.where(shares > 0, jnp.minimum(shares, 1) * sizes, 0))


@cached()
@jax.jit
def _begin(setting: _Setting) -> _Solve:
    none, zero = jnp.zeros_like(setting.center), jnp.zeros_like(setting.size)
    return _Solve(
        steps=jnp.zeros((), jnp.int32),
        point=_Point(setting.center, none, none, none, zero),
        first=(none, none),
        guess=none,
        closing=none,
        secant=(none, none),
        stiffness=setting.rho_hat,
        convexity=setting.rho_hat / 2,
        damping=zero + 1,
        terms=setting.terms,
        record=zero,
        waited=zero,
        is_done=jnp.zeros((), bool),
        goes_on=jnp.ones((), bool),
    )


@cached()
@jax.jit
def _move(setting: _Setting, last: _Solve, step: Array) -> tuple[Array, Array]:
    """The next z and z − θ. Far from θ, the sum θ + (z − θ) would lose the digits of z."""
    move = step / last.stiffness
    offset = last.point.offset - move
    is_near = trees.norm(offset) <= setting.size / 2
    return jnp.where(is_near, setting.center + offset, last.point.place - move), offset


@cached()
@jax.jit
def _advance(
    setting: _Setting, last: _Solve, step: Array, place: Array, offset: Array, slope: Array
) -> _Solve:
    """The solve after the gradient mapping `step` has led to `place`, where ∇f is `slope`."""
    rho_hat, eps, old, is_first = setting.rho_hat, setting.eps, last.point, last.steps == 0
    gradient = slope + rho_hat * offset
    residual = gradient + (step - last.guess)
    has_room = jnp.all(jnp.abs(residual) < jnp.finfo(residual.dtype).max / 16)  # for sums and norms
    error = jnp.where(has_room, trees.norm(residual), jnp.inf)
    new = _Point(place, offset, gradient, residual, error)

    # The rounding error of the gradient, and a wider margin for a gradient that is itself inexact.
    distance, size = trees.norm(offset), jnp.maximum(trees.norm(place), trees.norm(old.place))
    terms = last.terms * jnp.where(2 * size < setting.size, 2 * size / setting.size, 1)
    noise = eps * ((last.stiffness * size + rho_hat * distance) / 2 + terms)
    wide_noise = eps**0.5 * (rho_hat * (size + distance) / 2 + terms) + 16 * noise
    was_mild = (last.stiffness == rho_hat) & (last.convexity == rho_hat / 2)
    margin = jnp.where(was_mild, wide_noise, 16 * noise)
    blur = 16 * eps * (size + distance + trees.norm(gradient) / last.stiffness)
    least, most = _curvatures(last, new, step, wide_noise, margin, blur)
    convexity = jnp.where(
        least < 0.49 * rho_hat, jnp.minimum(least, last.convexity), last.convexity
    )

    # A step that was far too long is taken back. Curvature met far from θ̂ is forgotten.
    is_kept = most <= 2 * last.stiffness
    has_halved = is_first | (is_kept & (new.error <= last.record / 2))
    is_short = has_halved & (most < last.stiffness / 2) & (new.error > 64 * noise)
    is_short |= (last.stiffness > setting.stiffest) & (last.steps < 250)
    is_long = most > jnp.where(was_mild, 1.52, 1.1) * last.stiffness
    stiffness = jnp.where(is_short, jnp.maximum(last.stiffness / 2, rho_hat), last.stiffness)
    stiffness = jnp.where(is_long, jnp.minimum(1.2 * most, 8 * last.stiffness), stiffness)
    condition = stiffness / (2 * convexity)

    # Momentum can be unstable where G is no gradient and rotates, as in TD learning.
    is_unstable = (
        is_kept & ~is_first & (new.error > 8 * jnp.sqrt(condition) * (last.record + noise))
    )
    damping = jnp.where(is_unstable, 4 * last.damping, last.damping)
    memory = jnp.maximum(jnp.sqrt(condition) / damping, 1)

    # Extrapolate: by Anderson's rule while that keeps halving the error, and else by momentum.
    effect = gradient - old.gradient + step * (stiffness / last.stiffness)
    is_mild = was_mild & (condition == 1)
    turn = jnp.where(is_first | ~is_mild, 0, residual - old.residual)
    anderson, secant = _anderson(new, turn, effect, last.secant)
    is_uphill = (_unit(step) @ residual < 0) & (new.error > 16 * noise)
    momentum = jnp.where(is_uphill | is_first, 0, (memory - 1) / (memory + 1))
    shift = jnp.where(is_mild & (has_halved | (last.waited < 1)), anderson, momentum * effect)

    # Where rounding hides the residual, the flat directions still need time to settle.
    waited = jnp.where(has_halved | is_long | is_unstable, 0, last.waited + memory / condition)
    settled = waited - jnp.log(condition)
    tolerance = jnp.minimum(max(8 * eps, 1e-12) * condition, max(80 * eps, 1e-10))
    target = tolerance * 2 * convexity * distance
    has_converged = (new.error <= target) | ((new.error <= target + noise) & (settled >= 0))

    # The last step is free. If it should end near rounding, a looser bound is enough before it.
    reading, forecast = rho_hat * distance, new.error * _ratio(new.error, old.error)
    is_bounded = new.error <= 3 * eps**0.5 * reading
    has_converged |= is_mild & is_bounded & (forecast <= 80 * eps * reading + noise)

    # A solve that stalls has met the errors of the gradient, or a flatter F than it assumed.
    is_near = new.error <= 2e-3 * convexity * distance + jnp.where(is_mild, margin, 8 * noise)
    has_stalled = settled >= 12
    is_flatter = has_stalled & ~is_near
    convexity = jnp.where(is_flatter, convexity / 4, convexity)
    is_done = is_kept & ~is_first & jnp.isfinite(noise) & (has_converged | (has_stalled & is_near))

    point, guess = trees.where(is_kept, (new, gradient + shift), (old, old.gradient))

    # At a kink the stiffness grows without end. Far from θ̂ it is large only for a while.
    is_hopeless = (stiffness > setting.stiffest) & (last.steps >= 500)
    is_sound = jnp.isfinite(point.error) & (convexity > 1e-4 * rho_hat)
    return _Solve(
        steps=last.steps + 1,
        point=point,
        first=trees.where(is_first, (offset, residual), last.first),
        guess=guess,
        closing=jnp.where(is_mild, guess, point.gradient),
        secant=secant,
        stiffness=stiffness,
        convexity=convexity,
        damping=damping,
        terms=jnp.minimum(setting.terms, last.terms * (stiffness / last.stiffness)),
        record=jnp.where(has_halved | is_unstable, new.error, last.record),
        waited=jnp.where(is_flatter, 0, waited),
        is_done=is_done,
        goes_on=~is_done & is_sound & ~is_hopeless & (last.steps < MOST_GRADIENTS),
    )


@cached()
@jax.jit
def _conclude(setting: _Setting, last: _Solve, step: Array) -> tuple[Array, Array]:
    """The envelope's gradient after one more step, which needs no new ∇f, and its doubt."""
    rho_hat, is_finite = setting.rho_hat, jnp.isfinite(last.point.error)
    gradient = step * (rho_hat / last.stiffness) - rho_hat * last.point.offset
    doubt = jnp.where(is_finite & ~last.is_done, np.float32(UNSOLVED), 0)
    doubt = jnp.where(last.convexity <= 0, rho_hat - last.convexity, doubt)
    return jnp.where(is_finite, gradient, jnp.nan), doubt


def _curvatures(
    last: _Solve, new: _Point, step: Array, wide_noise: Array, margin: Array, blur: Array
) -> tuple[Array, Array]:
    """What a step proves beyond rounding: F has a curvature this low, and one this high.

    `blur` is the rounding error of a point. At a face or a kink of r the residual jumps, and a
    point that is rounded to the wrong side would turn that jump into a negative curvature.
    """
    is_first = last.steps == 0
    is_finite = jnp.isfinite(new.error)
    moved, change = trees.norm(step / last.stiffness), new.gradient - last.point.gradient
    rise, changed = -_unit(step) @ change, jnp.maximum(trees.norm(change) - margin, 0)
    is_seen = ~is_first & (moved > 0) & is_finite
    # Rounding hides a slight negative curvature from one short step, but not from the whole way.
    way, jump = new.offset - last.first[0], new.residual - last.first[1]
    allowed = wide_noise + trees.norm(jump) * _ratio(blur, trees.norm(way))
    overall = (_unit(way) @ jump + allowed) / trees.norm(way)
    least = jnp.where(is_seen, jnp.fmin((rise + wide_noise) / moved, overall), jnp.inf)
    most = jnp.where(is_seen, _ratio(changed, rise + margin) * changed / moved, 0)
    return least, jnp.where(is_first | is_finite, most, jnp.inf)


def _anderson(
    point: _Point, turn: Array, effect: Array, older: tuple[Array, Array]
) -> tuple[Array, tuple[Array, Array]]:
    """Anderson's shift of depth 2, and the newest secant.

    `turn` is the last change of the residual, and `effect` that of the plain step. The answer lies
    within the point's error of the plain step, so the shift is cut to that length.
    """
    overlap = turn @ older[0]
    turn, effect = turn - overlap * older[0], effect - overlap * older[1]
    scale = _ratio(1, trees.norm(turn))
    newer = scale * turn, scale * effect
    shift = -(point.residual @ older[0]) * older[1] - (point.residual @ newer[0]) * newer[1]
    length = trees.norm(shift)
    shift = jnp.minimum(_ratio(point.error, length), 1) * shift
    return jnp.where(jnp.isfinite(length), shift, 0), newer


def _unit(vector: Array) -> Array:
    return _ratio(1, trees.norm(vector)) * vector


def _ratio(a: ScalarLike, b: Array) -> Array:
    return jnp.where(b > 0, a / jnp.where(b > 0, b, 1), 0)
