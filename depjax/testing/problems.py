"""The contracts of a set or penalty and of a problem."""

import contextlib
from typing import Any, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from depjax.base import Axis, Params, Regularizer, Sample, Set, Stream, trees
from depjax.base.checks import real, warn
from depjax.base.protocols import RegularizerLike, StreamLike, StreamWithLaw
from depjax.base.tracing import reads
from depjax.measures.curvature import survey
from depjax.measures.kinks import has_kink, kink_message, may_have_kink
from depjax.measures.probing import Case, cases, tabulated
from depjax.problems import Composite, Problem
from depjax.prox import as_regularizer
from depjax.streams import IID, Reference
from depjax.streams.wrappers import single_samples, with_law
from depjax.testing.contract import (
    as_params,
    both_ways,
    compiled,
    expect,
    expect_like,
    expect_same,
    first_not_finite,
    random_like,
    variants,
)
from depjax.testing.steepness import steepest_slope

_POINTS = 128


def check_regularizer(
    regularizer: RegularizerLike | Axis, params: Params = None, *, tolerance: float = 1e-4
) -> None:
    """Check that a set or a penalty works in a sweep, and that its prox is right.

    The regularizer must run under `jit` and `vmap` with its floats traced, and keep shapes and
    dtypes. The check computes y = prox(x, γ) at 128 points x, whose sizes range from 0 to about
    100. Each y must be finite and have r(y) < ∞. It must also be optimal against each of the other
    results z:

        r(z) ≥ r(y) + ⟨x − y, z − y⟩/γ.

    This inequality fails for a wrong prox, and for a set or penalty that is not convex. If you
    wrote `distance`, it must be 0 at y for the gradient (y − x)/γ. If you wrote `weighted_prox`, it
    must agree with the weighted prox that depjax computes from your `prox`.

    Args:
        regularizer: A `Set` or a `Regularizer`, or any object with `project`, or with `prox` and
            `value`.
        params: An example of parameters, for its shapes. The default is a vector of 5.
        tolerance: The error allowed in y, relative to the size of x. Raise it for an inexact prox.

    Raises:
        AssertionError: A rule is broken. The message says what to change.

    Examples:
        >>> import depjax as dj
        >>> check_regularizer(dj.Ball(2.0))
    """
    params = as_params(np.zeros(5) if params is None else params)
    tolerance = real("tolerance", tolerance, above=0)
    for cell in variants(regularizer):
        _check_regularizer(as_regularizer(cell), params, tolerance)


def _check_regularizer(regularizer: Any, params: Params, tolerance: float) -> None:
    name = "project" if isinstance(regularizer, Set) else "prox"
    size, rng = sum(map(np.size, jax.tree.leaves(params))), np.random.default_rng(0)
    x = rng.standard_normal((_POINTS, size)) * np.geomspace(0.01, 100, _POINTS)[:, None]
    x[0], steps = 0, rng.choice([0.1, 1.0, 3.0], _POINTS)

    def trial(regularizer: Any, params: Params, x: Array, steps: Array) -> PyTree:
        flat, unravel = ravel_pytree(params)

        def at(row: Array, step: Array) -> tuple[Array, Array, Array]:
            point = unravel(row)
            y = regularizer.prox(point, step)
            expect_like(y, point, f"the result of {name}", "its argument")
            value, distance = regularizer.value(y), jnp.zeros(())
            advice = "value must return one number; sum over the entries"
            chex.assert_rank(value, 0, custom_message=advice)
            with contextlib.suppress(NotImplementedError):
                distance = regularizer.distance(
                    y, jax.tree.map(lambda a, b: (a - b) / step, y, point)
                )
            return ravel_pytree(y)[0], value, distance

        return both_ways(at, x.astype(flat.dtype), steps.astype(flat.dtype))

    mapped, alone = compiled("the regularizer", trial, regularizer, params, x, steps)
    y, values, distances = (np.asarray(column, np.float64) for column in alone)
    broken = first_not_finite(y)
    where = "at 0" if broken == 1 else "at a finite point"
    expect(broken is None, f"{name} gives NaN or an infinity {where}; guard divisions by a norm")
    expect_same((mapped[0], y), name)
    expect(
        np.isfinite(values),
        "the result of project is not in the set: projecting again moves it, or contains allows "
        "no rounding error"
        if name == "project"
        else "value is not finite at the result of prox; allow for rounding error at the boundary",
    )
    slopes, sizes = (x - y) / steps[:, None], np.linalg.norm(x, axis=1) + np.linalg.norm(y, axis=1)
    gains = values[:, None] - values + slopes @ y.T - np.sum(slopes * y, axis=1, keepdims=True)
    scale = (sizes / steps)[:, None] * (sizes[:, None] + sizes) + abs(values[:, None]) + abs(values)
    expect(
        gains <= tolerance * scale,
        "project does not give the nearest point, or the set is not convex"
        if name == "project"
        else "prox(x, step) does not minimise value(y) + ‖y − x‖²/(2·step), or value is not "
        "convex; does prox scale the penalty by step?",
    )
    expect(
        distances <= 10 * tolerance * sizes / steps,
        f"distance is not 0 at a point that {name} shows to be stationary; it must be the "
        "distance from −gradient to the subdifferential",
    )
    own = type(getattr(regularizer, "wrapped", regularizer))
    if getattr(own, "weighted_prox", Regularizer.weighted_prox) is not Regularizer.weighted_prox:
        _check_weighted_prox(regularizer, params, y, slopes, 100 * tolerance * sizes)


def _check_weighted_prox(
    regularizer: Regularizer, params: Params, y: np.ndarray, slopes: np.ndarray, allowed: np.ndarray
) -> None:
    """Each slope is a subgradient at its y, so y is the weighted prox of y + steps·slope."""
    steps = np.random.default_rng(1).choice([0.3, 1.0, 3.0], y.shape)

    def trial(regularizer: Regularizer, params: Params, x: Array, steps: Array) -> Array:
        flat, unravel = ravel_pytree(params)

        def at(row: Array, step: Array) -> Array:
            return ravel_pytree(regularizer.weighted_prox(unravel(row), unravel(step)))[0]

        return jax.vmap(at)(x.astype(flat.dtype), steps.astype(flat.dtype))

    found = compiled("weighted_prox", trial, regularizer, params, y + steps * slopes, steps)
    expect(
        np.linalg.norm(np.asarray(found, np.float64) - y, axis=1) <= allowed,
        "weighted_prox(x, steps) does not minimise r(y) + Σ (y − x)²/(2·steps); mend it, or leave "
        "it out, and depjax computes it from the plain prox",
    )


def check_problem(problem: Problem, stream: StreamLike | Axis | None = None) -> None:
    """Check a problem at its start and at 32 random points of its set.

    The gradient must run under `jit` and `vmap` with the problem's floats traced, be finite, and
    have the shapes and dtypes of the parameters. The start must lie in the set. The mean gradient
    must be the derivative of f, where there is an f.

    If the problem states a `smoothness` ρ, the loss must have no kink, and a search for the
    steepest pair of points must not refute ‖∇f(a) − ∇f(b)‖ ≤ ρ·‖a − b‖. The search cannot prove
    that bound. The residual of a `Composite` must have no kink, and its curvature must not refute
    a stated `weak_convexity`. Check the set itself with `check_regularizer`.

    Args:
        problem: A `Problem`.
        stream: The stream whose law defines f. By default, uniform on the problem's `states`.

    Raises:
        AssertionError: A rule is broken. The message says what to change.

    Examples:
        >>> import depjax as dj
        >>> check_problem(dj.Problem(lambda w, x: (w - x) ** 2, 0.0, smoothness=2), dj.IID([1.0]))
    """
    for one, source in variants((problem, stream)):
        if not isinstance(one, Problem):
            raise TypeError(
                f"problem must be a Problem(loss, init), or a subclass; got {type(one).__name__}"
            )
        source = getattr(one, "stream", None) if source is None else source
        if source is None and not hasattr(one, "states"):
            raise TypeError("this problem has no states to draw from; give a stream as well")
        source = IID(one.states) if source is None else source  # type: ignore[attr-defined]
        _check_problem(one.under(source), with_law(single_samples(source)))


def _check_problem(problem: Problem, stream: StreamWithLaw) -> None:
    start_value, repeated, found = compiled("the problem", _probe, problem, stream)
    expect(np.isfinite(start_value), "init is outside the regularizer's set; start inside it")
    broken = first_not_finite(found["gradient"])
    expect(
        broken is None,
        f"the gradient is NaN or infinite at {'init' if broken == 1 else 'a point of the set'}; "
        "look for a square root, a norm or a logarithm at 0",
    )
    expect_same(repeated, "the loss or its gradient")
    # The law of a Reference is a sample, so its f is off by a few parts in a hundred.
    slack = 0.1 if isinstance(stream, Reference) else 0.01
    expect(
        np.abs(found["mismatch"]) <= slack * found["gradient"].max(),
        "the mean of the gradient under the stream's law is not the derivative of f; mend the "
        "gradient, or give the objective that it descends",
    )
    (case,) = cases(problem, cast(Stream, stream))
    if isinstance(problem, Composite):
        _check_composite(problem, case)
    elif problem.smoothness is not None:
        _check_smoothness(problem, case, slack)


def _check_smoothness(problem: Problem, case: Case, slack: float) -> None:
    expect(not _has_kink(case), kink_message(problem))
    steepest = case.run(steepest_slope)
    if steepest == -np.inf:
        warn("smoothness could not be checked: no two points of the set were far enough apart")
    expect(
        steepest <= (1 + slack) * cast(float, problem.smoothness),
        f"smoothness is {problem.smoothness:g}, but ∇f changes by {steepest:.3g} per unit of "
        "distance between two points of the set; raise it to at least that, or leave it out, "
        "since the measures need none",
    )


def _check_composite(problem: Composite, case: Case) -> None:
    expect(not _has_kink(case), kink_message(problem))
    if problem.weak_convexity is not None:
        negative = case.run(survey).negative
        expect(
            negative <= 1.01 * problem.weak_convexity,
            f"weak_convexity is {problem.weak_convexity:g}, but the residuals, weighted by the "
            f"slopes of the outer function, have the curvature −{negative:.3g}; raise it to at "
            "least that size, or leave it out",
        )


def _has_kink(case: Case) -> bool:
    return case.ask(may_have_kink) and bool(case.run(has_kink))


def _probe(problem: Problem, stream: StreamWithLaw) -> PyTree:
    start = problem.initial(jax.random.key(0))
    size = jnp.maximum(trees.norm(start), 1)
    law, moves = tabulated(stream.law, start), reads(stream.law, start)
    has_f = problem._has("objective") or (problem._has("loss") and not moves)

    def gradient(sample: Sample) -> PyTree:
        result = problem.gradient(start, sample)
        expect_like(result, start, "the gradient", "the parameters")
        return result

    def moved(point: PyTree, length: Array, direction: PyTree) -> PyTree:
        scale = length / jnp.maximum(trees.norm(direction), 1e-30)
        return trees.like(
            problem.regularizer.prox(trees.add_scaled(point, scale, direction), 0.0), start
        )

    def at(radius: Array, offset: PyTree, direction: PyTree) -> dict[str, Array]:
        a = moved(start, radius * size, offset)
        slope, mismatch = problem.mean_gradient(law, a), jnp.zeros(())
        if has_f and (problem._has("objective") or problem._has("gradient")):
            rise = jax.jvp(lambda p: problem.mean_loss(law, p), (a,), (direction,))[1]
            mismatch = (rise - optax.tree.vdot(slope, direction)) / trees.norm(direction)
        return {"gradient": trees.norm(slope), "mismatch": mismatch}

    repeated = both_ways(gradient, jax.tree.map(lambda x: x[:8], law(start)[0]))
    radii = np.concatenate([[0], np.geomspace(0.1, 4, 32)])
    rows = radii, *(random_like(seed, start, len(radii)) for seed in (0, 1))
    found = jax.lax.map(lambda row: at(*row), rows)
    return problem.regularizer.value(start), repeated, found
