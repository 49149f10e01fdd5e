"""What the asymptotic theory of stochastic approximation says of a problem on a stream."""

import dataclasses
import math
from typing import cast

import jax
import numpy as np
from jaxtyping import ArrayLike, PyTree

from depjax.base import Axis, Method, Stream
from depjax.base.axis import find_axes
from depjax.base.checks import integer, real
from depjax.base.conversions import in_precision
from depjax.base.protocols import StreamWithLaw
from depjax.loop.keys import Use, seed_keys
from depjax.problems import Problem
from depjax.streams import (
    Batched,
    Parallel,
    Reference,
    SelfRepellentWalk,
    Shuffle,
    SlowingChain,
)
from depjax.streams.wrappers import samples_per_step
from depjax.theory import noise as noises
from depjax.theory.agents import agents_answer, common_stream, shared_among
from depjax.theory.asymptotics import Answer, answer_at
from depjax.theory.estimation import estimated_answer
from depjax.theory.face import Face, settle
from depjax.theory.field import Field, check_fits, flat, given, in_float64
from depjax.theory.fixed_point import FixedPoint
from depjax.theory.gaussian import gaussian_answer
from depjax.theory.kernels import Kernel, is_plainly, kernel_of, spread_kernel
from depjax.theory.plain_sgd import is_constant_sgd

MOST_PARAMETERS = 2000
"""The work grows with the cube of this number."""


@dataclasses.dataclass(frozen=True)
class Prediction:
    """What `predict` returns: where SGD settles, and how large its error is there.

    Every number is a NumPy float64. A point is a pytree like the parameters. The rows and columns
    of a matrix run over the flattened parameters, in the order of `ravel_pytree`.

    Attributes:
        solution: θ*, the fixed point that the other attributes are about.
        long_run_covariance: Σ, the sum of the autocovariances of the gradient's noise at θ*.
        covariance: C. After n samples, the average of the iterates has the covariance C/n. No
            method that sees only the stream's gradients does better.
        last_iterate_covariance: V. An iterate of plain SGD has the covariance α_t·V, if the steps
            α_t fall more slowly than 1/t.
        bias: b. At a constant step α, the mean iterate of plain SGD is about θ* + α·b. Momentum
            changes the bias, so use `bias_for` beside any other method. The bias is None if the
            regularizer holds θ* in some direction, and for an estimate on a stream that reads θ.
        free_directions: The number of directions in which the regularizer lets θ* move.
        start: The point from which θ* was found.
        standard_errors: None if the prediction is exact. For an estimate, this dict has the
            standard errors of the first five attributes under their names, and the standard error
            of tr C under "trace".

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=1.0)
        >>> prediction = dj.theory.predict(problem, dj.Refresh([-1.0, 1.0], 4))
        >>> prediction.samples_for(0.03), prediction.runs_near([[0.02], [0.9]], radius=0.1)
        (7778, 1)
    """

    solution: PyTree
    long_run_covariance: np.ndarray
    covariance: np.ndarray
    last_iterate_covariance: np.ndarray
    bias: PyTree | None
    free_directions: int
    start: PyTree
    standard_errors: dict[str, PyTree] | None
    _point: FixedPoint = dataclasses.field(repr=False)
    _face: Face = dataclasses.field(repr=False)

    def samples_for(self, error: float) -> int:
        """Return how many samples the averaged iterate needs to reach this root mean square error.

        The answer is tr C / error².

        Raises:
            ValueError: If C is 0, as it is under `Shuffle`. The error then falls faster than 1/√n,
                at a rate that depends on the steps.
        """
        error = real("error", error, above=0)
        if np.all(self.covariance.diagonal() <= (1e-13 * self._point.size) ** 2):
            raise ValueError(
                "the 1/n term of the squared error vanishes here, so the theory gives no number of "
                "samples. That happens when the noise cancels over each pass, as under Shuffle, or "
                "when no noise can move the solution; read the number off a sweep's curve"
            )
        return math.ceil(np.trace(self.covariance) / error**2)

    def bias_for(self, method: Method | Axis) -> PyTree | None:
        """Return the attribute `bias` if it applies to this method, and otherwise None.

        The bias applies to a `Gradient` that takes the steps θ ← θ − α·G with a constant α, and
        to `Averaged` around such a method. Momentum, adaptive steps, batches and `Romberg` all
        change the bias. A method with axes must qualify at every value.
        """
        return self.bias if is_constant_sgd(method, self.solution) else None

    def runs_near(self, points: ArrayLike, radius: float) -> int:
        """Count the runs that ended near θ*. On a nonconvex problem, some may end elsewhere.

        Args:
            points: The last point of each run, along a first axis: the measure `Parameters` of a
                result, with one value of `samples` and of every axis selected.
            radius: The largest Euclidean distance that counts as near.
        """
        ends, solution = np.asarray(points, float), flat(self.solution)
        if not ends.ndim or math.prod(ends.shape[1:]) != solution.size:
            raise ValueError(
                f"points needs {solution.size} numbers for each run; got the shape {ends.shape}. "
                "Select one checkpoint, as with .isel(samples=-1), and one value of each axis"
            )
        distances = np.linalg.norm(ends.reshape(len(ends), -1) - solution, axis=1)
        return int(np.sum(distances <= real("radius", radius, above=0)))


def predict(
    problem: Problem,
    stream: Stream,
    start: PyTree = None,
    samples: int | None = None,
    seed: int = 0,
) -> Prediction:
    """Predict where SGD settles on this stream, and how large its error is, without a sweep.

    The method is θ ← prox_{αr}(θ − α·G(θ, x)), where G need not be a gradient. Let ḡ be the mean of
    G, and A its Jacobian at the fixed point θ*. Let Q be a basis of the directions that the
    regularizer leaves free, and H = QᵀAQ plus the regularizer's curvature. Then

        C = SΣSᵀ with S = QH⁻¹Qᵀ,     V = QWQᵀ with HW + WHᵀ = QᵀΣQ,
        b = S·(Σ_i π_i·∂u(i)/∂θ·ε_i − ½·ḡ″[V]),

    where ε is the noise in G, and u(i) is the sum of the noise still to come from state i.

    The prediction is exact for `MarkovChain` and the walks built on it, a `Spread` over such a
    walk, `Refresh`, `IID`, `Recorded`, `Shuffle`, `StateDependentChain` and the moves of
    `PolicyEvaluation` and `PolicyOptimization`. It is also exact for the two autoregressions, if G
    is affine in the sample. In any other case, `predict` runs the stream until its estimate has
    settled, and the prediction has `standard_errors`.

    Under `Batched`, Σ and C are for one sample, while V and b are for steps along a batch's mean.
    Under `Parallel`, a sample is one step of every agent, and Σ = (1/N²)·Σ_i Σ_i. Then V and b are
    for a server that averages at every step. The prediction is exact if it is so for each agent.
    The work is done in float64, and leaves JAX's settings as they are.

    Args:
        problem: Gives G and the regularizer. It may have up to 2,000 parameters, or up to 500 for
            an estimate. It needs no `smoothness`.
        stream: The source of the samples.
        start: θ* is the point that the mean flow reaches from here, so on a nonconvex problem the
            start chooses the solution. The default is the problem's own start, for seed 0.
        samples: The total length of the 32 runs that an estimate begins with. The default is 2²⁰,
            or less for more than 16 parameters.
        seed: The seed of those runs.

    Raises:
        ValueError: If the problem has no solution, or the solution is unstable, is not isolated or
            lies on a kink. Also if the problem is too large, or an estimate does not settle.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=1.0)
        >>> prediction = dj.theory.predict(problem, dj.Refresh([-1.0, 1.0], 4))
        >>> prediction.covariance.round(9), prediction.last_iterate_covariance.round(9)
        (array([[7.]]), array([[3.5]]))
    """
    check_arguments(problem, stream)
    batch, stream = samples_per_step(stream), source_of(stream)
    seed = integer("seed", seed, at_least=0, at_most=2**32 - 1)
    samples = None if samples is None else integer("samples", samples, at_least=2**12)
    _check_forgets(stream)
    problem.check_solvable()
    own = problem.initial(seed_keys(0, np.zeros(1))[0, Use.START])
    if (size := flat(own).size) > MOST_PARAMETERS:
        raise ValueError(
            f"predict handles at most {MOST_PARAMETERS:,} parameters, and this problem has "
            f"{size:,}; predict for a smaller model"
        )
    problem = problem.under(stream)
    with in_precision():
        is_fixed = start is None and problem.has_fixed_start
        start = _as_start(problem.init if is_fixed else own if start is None else start, own)
        answer = _answer(problem, stream, start, batch, samples, seed)
        return Prediction(
            **answer.limits.shaped(answer.field),
            free_directions=answer.face.dimension,
            start=answer.field.tree(flat(start)),
            standard_errors=answer.standard_errors,
            _point=answer.point,
            _face=answer.face,
        )


def check_arguments(problem: Problem, stream: Stream, *others: object) -> None:
    """Refuse what is not one problem and one stream."""
    if axes := find_axes((problem, stream, others)):
        raise ValueError(f"the arguments hold the axes {list(axes)}; give each one value")
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a dj.Problem; got {problem!r:.60}")
    if isinstance(stream, type) or not hasattr(stream, "init"):
        raise TypeError(f"stream must be a stream, such as dj.IID(values); got {stream!r:.60}")


def source_of(stream: Stream) -> Stream:
    """The stream of single samples inside any wrappers."""
    if isinstance(stream, Batched | Reference):
        return source_of(cast(Stream, stream.stream))
    return stream


def _check_forgets(stream: Stream) -> None:
    """Refuse the streams whose memory grows with time, which a run of fixed length would miss."""
    for part in jax.tree.leaves(stream, lambda x: isinstance(x, SelfRepellentWalk | SlowingChain)):
        if isinstance(part, SelfRepellentWalk):
            raise ValueError(
                "a self-repellent walk remembers all its visits, so this theory does not cover it. "
                "Predict for the Metropolis walk: the part of its Σ that lies between the nodes "
                "falls by the factor 2·strength + 1"
            )
        if isinstance(part, SlowingChain) and np.any(part.exponent > 0):
            raise ValueError(
                "a SlowingChain mixes ever more slowly, so its long-run variance is infinite and "
                "the error does not fall as 1/√n; measure the rate with a sweep"
            )


def _as_start(start: PyTree, model: PyTree) -> PyTree:
    """`start` in float64, with the shapes of `model`."""
    numbers = [leaf for leaf in jax.tree.leaves(start) if not callable(leaf)]
    vector, shapes = real("start", flat(numbers), array=True), jax.tree.leaves(model)
    if vector.size != flat(model).size:
        raise ValueError(f"start has {vector.size} numbers, and the parameters {flat(model).size}")
    parts = np.split(vector, np.cumsum([leaf.size for leaf in shapes])[:-1])
    leaves = [part.reshape(leaf.shape) for part, leaf in zip(parts, shapes, strict=True)]
    return in_float64(jax.tree.unflatten(jax.tree.structure(model), leaves))


def _answer(
    problem: Problem, stream: Stream, start: PyTree, batch: int, samples: int | None, seed: int
) -> Answer:
    if isinstance(stream, Parallel):
        if (common := common_stream(stream)) is None:
            return agents_answer(problem, stream, start, batch, samples, seed)
        return shared_among(_answer(problem, common, start, batch, samples, seed), stream.n)
    if is_plainly(stream, Shuffle):
        return _shuffled(problem, stream, start, batch)
    if kernel := kernel_of(stream, start) or spread_kernel(stream):
        return _exact(problem, stream, start, batch, kernel)
    exact = gaussian_answer(problem, stream, start, batch)
    return exact or estimated_answer(problem, stream, start, batch, samples, seed)


def _exact(problem: Problem, stream: Stream, start: PyTree, batch: int, kernel: Kernel) -> Answer:
    check_fits(len(kernel.law), start)
    if kernel.steering:
        law = cast(StreamWithLaw, stream).law
        field, data = Field(problem, start, lambda _, params: law(params)), None
        point, face = settle(field, data, start)
        kernel = kernel_of(stream, field.unravel(point.x)) or kernel
    else:
        field = Field(problem, start, given)
        data = jax.device_put(in_float64((kernel.samples, kernel.law)))
        point, face = settle(field, data, start)
    noise = noises.exact_noise(field, point.x, kernel, batch)
    return answer_at(field, data, point, face, noise, batch)


def _shuffled(problem: Problem, stream: Shuffle, start: PyTree, batch: int) -> Answer:
    field, data = Field(problem, start, given), jax.device_put(in_float64(stream.law()))
    check_fits(len(data[1]), start)
    point, face = settle(field, data, start)
    noise = noises.shuffled_noise(field, point.x, stream, batch)
    return answer_at(field, data, point, face, noise, batch)
