"""Finding a kink in a loss, by closing in on a jump of its slope."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from depjax.base import Axis, Law, Params, Sample, Stream, trees
from depjax.base.axis import cells
from depjax.base.tracing import equations
from depjax.measures.curvature import Space, smooth_part, unit
from depjax.measures.probing import cases, start_of
from depjax.problems import Composite, Problem
from depjax.problems.benchmark import Benchmark
from depjax.problems.means import full_precision

LENGTHS = (1.0, 1.0, 4.0, 4.0, 32.0, 1000.0) * 4
"""Those of the segments that are searched, over the size of the start."""
PIECES, ROUNDS = 32, 8

_NOT_SMOOTH = {"abs", "clamp", "max", "min", "sign", "sort", "top_k", "sqrt", "floor", "round"}
_NOT_SMOOTH |= {"argmax", "argmin", "reduce_max", "reduce_min", "gt", "ge", "lt", "le"}

ADVICE = (
    "For an absolute, hinge or pinball loss, write the problem as "
    'dj.problems.Composite(residual, init, outer="absolute"), and give an ℓ₁ term as '
    "regularizer=dj.L1(weight). A ReLU network has no Moreau gradient: use a smooth activation, "
    "such as jax.nn.gelu, or measure with dj.GradientMapping()"
)


def kink_message(problem: Problem) -> str:
    """What to tell the owner of a problem for which `has_kink` holds."""
    if isinstance(problem, Composite):
        return (
            "the residual of this Composite has a kink of its own, where its gradient jumps, so "
            "the loss need not have a Moreau gradient. Leave the kink to outer=, and use a smooth "
            "activation, such as jax.nn.gelu, in place of a ReLU; or measure with dj.Objective()"
        )
    return f"the loss has a kink, where its gradient jumps, so no smoothness holds for it. {ADVICE}"


def refuse_kinks(problem: Problem | Axis, stream: Stream | Axis) -> None:
    """Raise if a search finds a kink in a loss or a residual that has to be smooth."""
    if not any(map(_is_searched, cells(problem))):
        return
    for case in cases(problem, stream):
        if case.ask(may_have_kink) and case.run(has_kink):
            raise ValueError(kink_message(case.problem))


def _is_searched(problem: Problem) -> bool:
    """A benchmark is smooth. A problem with its own mean may not use one sample's gradient."""
    has_own_mean = type(problem).mean_gradient is not Problem.mean_gradient
    return not (isinstance(problem, Benchmark) or has_own_mean)


def may_have_kink(problem: Problem, law: Law) -> bool:
    """Whether the trace of the gradient holds an operation on floats that is not smooth."""
    if not _is_searched(problem):
        return False

    def example() -> tuple[Params, Sample]:
        start = start_of(problem)
        return start, trees.row(law(start)[0], 0)

    shapes = jax.eval_shape(example)
    jaxpr = jax.make_jaxpr(lambda *both: smooth_part(problem)(*both))(*shapes).jaxpr
    return any(
        equation.primitive.name in _NOT_SMOOTH
        and jnp.issubdtype(getattr(equation.invars[0].aval, "dtype", int), jnp.inexact)
        for equation in equations(jaxpr)
    )


@full_precision()
def has_kink(problem: Problem, law: Law) -> Array:
    """Whether the slope of one sample's loss jumps on a way downhill from near the start.

    Each round cuts a segment into pieces, and closes in on the piece over which the slope changes
    most oddly, until a piece is a few roundings long. A smooth loss, however steep, then spreads
    the change over all pieces. A kink keeps it in one.
    """
    space, sample_gradient = Space(problem), smooth_part(problem)
    samples, weights = law(space.unravel(space.start))
    levels = (np.arange(len(LENGTHS)) + 0.5) / len(LENGTHS)
    rows = jnp.searchsorted(jnp.cumsum(weights), levels * jnp.sum(weights), method="compare_all")
    grid = jnp.linspace(-0.5, 0.5, PIECES + 1, dtype=space.start.dtype)
    finest = 8 * PIECES * max(float(jnp.finfo(grid.dtype).eps), 2.0**-23)

    def along(segment: tuple[Array, Array, Array]) -> Array:
        row, offset, length = segment
        sample = trees.take(samples, row)

        def gradient(point: Array) -> Array:
            return space.flat(sample_gradient(space.unravel(point), sample))

        first = space.prox(space.start + space.size / 2 * offset)
        way = space.prox(first - space.size * length * unit(gradient(first))) - first
        heading, whole = unit(way), trees.norm(way)

        def narrow(stretch: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            middle, width = stretch
            # The ends of the way may lie on the boundary, beyond which the loss does not count.
            places = jnp.clip(middle + width * grid, 1e-3 * whole, 0.999 * whole)
            slopes = jax.vmap(lambda t: gradient(first + t * heading) @ heading)(places)
            changes = jnp.diff(slopes)
            oddness = jnp.abs(changes - changes.mean())
            # A kink that only an overshoot reaches, such as that of a clipped logarithm, is let be.
            best = jnp.argmax(jnp.where((slopes[:-1] < 0) & jnp.isfinite(oddness), oddness, -1))
            jump = jnp.where(slopes[best] < 0, jnp.abs(changes[best]), 0)
            steepest = jnp.max(jnp.where(slopes < 0, -slopes, 0))
            middle = (places[best] + places[best + 1]) / 2
            width = jnp.maximum(2 * width / PIECES, finest * (space.size + middle))
            return (middle, width), jnp.stack([jump, jnp.abs(changes).sum(), steepest])

        jumps, totals, steepest = jax.lax.scan(narrow, (whole / 2, whole), length=ROUNDS)[1].T
        is_resolved = whole > PIECES * finest * space.size
        return is_resolved & (jumps[-1] > 0.4 * totals[-1]) & (jumps[-1] > 1e-3 * steepest[0])

    lengths = jnp.asarray(LENGTHS, space.start.dtype)
    return jax.lax.map(along, (rows, space.directions(len(LENGTHS), 2), lengths)).any()
