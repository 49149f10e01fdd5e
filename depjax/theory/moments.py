"""The exact mean and covariance of an affine method on a finite chain, at any time."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from scipy.sparse import csr_array

from depjax.base import Method, Stream
from depjax.base.axis import replace
from depjax.base.checks import integer, warn
from depjax.base.conversions import in_precision
from depjax.methods.plain import as_method
from depjax.methods.romberg import with_rate_times
from depjax.problems import Problem
from depjax.streams import Batched
from depjax.theory.affine import Affine, Dynamics, cell_on_rows
from depjax.theory.field import compiled
from depjax.theory.kernels import Kernel, kernel_of
from depjax.theory.prediction import check_arguments, source_of
from depjax.theory.stability import stable_multiple

if TYPE_CHECKING:
    import xarray as xr

_MOST_PATHS = 2**16
_MOST_ENTRIES = 2**26  # of the moments of all rows, which a step holds several times over


def exact_moments(
    problem: Problem, stream: Stream, method: Method, checkpoints: Sequence[int]
) -> "xr.Dataset":
    """The mean and covariance of a method's output after any number of samples, with no seeds.

    Let z hold the parameters, the method's state and a 1, and let the step on the sample of state
    j be affine: z′ = F_t(j)·z. Then M_t(i) = E[zzᵀ; X_t = i] obeys

        M_{t+1}(j) = F_t(j)·(Σ_i P_ij·M_t(i))·F_t(j)ᵀ.

    F is read from the method's own `step`, in float64. Whenever F may have changed, the step is
    checked to be affine at points near and far. So SGD, heavy ball, mini-batches, averaging and
    your own linear method all work, with any schedule. The time grows with the last checkpoint,
    with the number of states, and with the cube of the length of z.

    Args:
        problem: Its gradient must be affine in θ. It needs a fixed start and no constraint.
        stream: A `MarkovChain`, `Refresh`, `IID` or `Recorded`, the moves of `PolicyEvaluation`,
            or one of these in a `Batched` whose batch can take at most 65,536 paths.
        method: A method, as in a sweep. Its horizon is the last checkpoint.
        checkpoints: Numbers of samples.

    Returns:
        A dataset with three variables. `expectation` and `covariance` run over `samples` and the
        flattened parameters. `stable_multiple` is the largest factor on the method's
        `learning_rate` at which the second moment stays bounded. That factor is 0 if no step is
        stable. It is NaN if the method has no constant `learning_rate`, or if its updates are more
        than 256 samples apart.

    Raises:
        ValueError: If the step or the output is not affine, or the step draws random numbers.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=1.0)
        >>> method = dj.Gradient(dj.sgd, learning_rate=0.5)
        >>> moments = dj.theory.exact_moments(problem, dj.IID([-1.0, 1.0]), method, [1, 2])
        >>> moments["covariance"].values.ravel(), round(moments["stable_multiple"].item(), 6)
        (array([0.25  , 0.3125]), 4.0)
    """
    import xarray as xr

    check_arguments(problem, stream, method)
    if isinstance(checkpoints, numbers.Number | str) or len(checkpoints) == 0:
        raise TypeError(f"checkpoints must list numbers of samples; got {checkpoints!r}")
    stops = sorted({integer("a checkpoint", n, at_least=0, at_most=2**31 - 1) for n in checkpoints})
    method = replace(as_method(method), lambda *_: float(stops[-1]))
    batch, source = stream.n if isinstance(stream, Batched) else None, source_of(stream)
    problem = problem.under(source)
    with in_precision():
        kernel = kernel_of(source, problem.initial(jax.random.key(0)))
        if kernel is None or kernel.steering:
            raise ValueError(
                "exact moments need a finite chain that does not read the parameters, such as a "
                f"MarkovChain or a Refresh; got {type(source).__name__}"
            )
        method.check(problem)
        paths, rows = _paths(kernel, batch)

        def dynamics_at(multiple: ArrayLike) -> Dynamics:
            return Dynamics(cell_on_rows(problem, kernel, with_rate_times(method, multiple), batch))

        steps = np.array(stops) // (batch or 1)
        means, covariances = _recursion(lambda: dynamics_at(1.0), paths, rows, steps)
        multiple = math.nan
        if with_rate_times(method, 1.0) is not method:
            multiple = stable_multiple(dynamics_at, paths, rows, int(steps[-1]), means.shape[1])
    if (is_lost := ~np.isfinite(covariances).all(axis=(1, 2))).any():
        warn(f"the moments overflow by {stops[is_lost.argmax()]:,} samples, and read +inf there")
        means[is_lost] = covariances[is_lost] = np.inf
    variables = {
        "expectation": (("samples", "parameter"), means),
        "covariance": (("samples", "parameter", "other_parameter"), covariances),
        "stable_multiple": ((), multiple),
    }
    return xr.Dataset(variables, {"samples": stops})


def _paths(kernel: Kernel, batch: int | None) -> tuple[Kernel, np.ndarray]:
    """The kernel whose rows are all that one step can see, and those as rows of the table."""
    if batch is None:
        return kernel, np.arange(len(kernel.target), dtype=np.int32)
    refusal = ValueError(
        f"a batch of {batch} has more than {_MOST_PATHS:,} paths; methods.MiniBatch takes the "
        "same steps one sample at a time"
    )
    emit, states = kernel.emit, len(kernel.first)
    if kernel.redraw and states**2 > _MOST_PATHS:
        raise refusal
    emit = csr_array(emit.toarray() + kernel.redraw / states) if kernel.redraw else emit
    origin = end = np.arange(states)
    odds, rows = np.ones(states), np.zeros((states, 0), np.int32)
    for _ in range(batch):
        if np.diff(emit.indptr)[end].sum() > _MOST_PATHS:
            raise refusal
        onward = emit[end].tocoo()
        path, row = onward.coords
        origin, odds, end = origin[path], odds[path] * onward.data, kernel.target[row]
        rows = np.column_stack([rows[path], row.astype(np.int32)])
    emit = csr_array((odds, (origin, np.arange(len(end)))), shape=(states, len(end)))
    return dataclasses.replace(kernel, emit=emit, target=end, redraw=0.0), rows


class _Moments(NamedTuple):
    centre: Array
    """A point near the mean of z. About it, no variance is a small difference of moments."""
    by_state: Array
    """M(i), flattened."""
    clock: list[Array]
    is_affine: Array


def _recursion(
    make: Callable[[], Dynamics], kernel: Kernel, rows: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The output's mean and covariance after each number of steps."""
    emit, arrive = _times(csr_array(kernel.emit.T)), _times(kernel.arrive)

    def run(counts: Array) -> tuple[Array, Array, Array]:
        dynamics = make()
        width = len(dynamics.start) + 1
        if len(rows) * width**2 > _MOST_ENTRIES:
            raise ValueError(
                f"the moments of {width - 1:,} numbers in each of {len(rows):,} states do not fit "
                "in memory; theory.predict gives their limit"
            )
        one, usual = jnp.eye(width)[-1], dynamics.step(dynamics.start, dynamics.clock, rows)

        def read(now: _Moments) -> Affine:
            if dynamics.reads_clock:
                return dynamics.step(now.centre, now.clock, rows)
            return usual._replace(value=usual.value + usual.slope @ (now.centre - dynamics.start))

        def step(now: _Moments) -> _Moments:
            drawn = emit(now.by_state)
            if kernel.redraw:
                drawn += kernel.redraw * now.by_state.mean(axis=0, keepdims=True)
            drawn = drawn.reshape(-1, width, width)
            value, slope, holds = read(now)
            masses, shift = drawn[:, -1, -1], now.by_state.sum(axis=0)[-width:-1]
            centre = masses @ value + jnp.tensordot(masses, slope, 1) @ shift
            maps = jnp.concatenate([slope, (value - centre[None])[..., None]], axis=2)
            maps = jnp.concatenate([maps, jnp.broadcast_to(one, (len(rows), 1, width))], axis=1)
            maps = jax.lax.optimization_barrier(maps)
            moved = arrive((maps @ drawn @ maps.mT).reshape(len(rows), -1))
            moved, clock = moved / moved[:, -1].sum(), dynamics.tick(now.clock, rows)
            return _Moments(centre, moved, clock, now.is_affine & holds)

        def stage(now: _Moments, count: Array) -> tuple[_Moments, tuple[Array, Array, Array]]:
            _, now = jax.lax.while_loop(
                lambda carry: (carry[0] < count) & carry[1].is_affine,
                lambda carry: (carry[0] + 1, step(carry[1])),
                (0, now),
            )
            (value,), (slope,), holds = dynamics.output(now.centre, now.clock)
            second = now.by_state.sum(axis=0).reshape(width, width)
            shift = slope @ second[-1, :-1]
            covariance = slope @ second[:-1, :-1] @ slope.T - jnp.outer(shift, shift)
            return now, (value + shift, covariance, now.is_affine & holds)

        first = jnp.outer(kernel.first, jnp.outer(one, one))
        start = _Moments(dynamics.start, first, dynamics.clock, jnp.array(True))
        return jax.lax.scan(stage, start, counts)[1]

    means, covariances, is_affine = compiled(run)(np.diff(steps, prepend=0))
    if not is_affine.all():
        raise ValueError(
            "the method's step or output is not affine in the parameters and its state. It needs "
            "a gradient that is affine in θ, no constraint or ℓ₁ penalty, and no adaptive step"
        )
    return means.copy(), (covariances + covariances.mT) / 2


def _times(matrix: csr_array) -> Callable[[Array], Array]:
    """The product with a fixed matrix, in JAX."""
    if matrix.nnz > 0.2 * math.prod(matrix.shape):
        dense = matrix.toarray()
        return lambda x: dense @ x
    row, column = matrix.tocoo().coords
    return lambda x: jax.ops.segment_sum(matrix.data[:, None] * x[column], row, matrix.shape[0])
