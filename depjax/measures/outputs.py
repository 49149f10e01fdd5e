"""Output rules: each wraps a measure and picks the point at which a sweep takes it.

`Extrapolated` and `PostProcessed` move a point. `RandomIterate`, `SampledIterate` and
`BestCheckpoint` choose among the points of a run, and go outermost.
"""

import functools
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from depjax.base import Axis, Stream, trees
from depjax.base.checks import integer, real
from depjax.base.measures import Maximize, MeasureLike, OutputRule, Reading, Run
from depjax.measures.scales import Stepped
from depjax.problems import Problem
from depjax.streams.sampling import as_block_stream, chunk_noise, over_steps


class Draw(NamedTuple):
    """One of the points seen so far, each with a probability proportional to its weight.

    A point taken at the running total W survives to the total W' with probability W/W', so one
    uniform u settles how long it stays: until the total passes W/u.
    """

    point: PyTree
    total: Array
    carried: Array
    """What rounding has added to `total`."""
    threshold: Array

    @classmethod
    def empty(cls, point: PyTree) -> "Draw":
        """A draw that holds `point` until it sees a positive weight."""
        zero = jnp.zeros((), jnp.result_type(jnp.float32, *jax.tree.leaves(point)))
        return cls(point, zero, zero, zero)

    def offer(self, point: PyTree, weight: ArrayLike, uniform: ArrayLike) -> "Draw":
        """Account for one more point."""
        total, carried = trees.add_exactly(self.total, self.carried, weight)
        taken = total > self.threshold
        threshold = jnp.where(taken, total / (1 - uniform), self.threshold)
        return Draw(trees.where(taken, point, self.point), total, carried, threshold)

    def restart(self, condition: Array) -> "Draw":
        """Forget the points so far, if `condition` holds."""
        return trees.where(condition, Draw.empty(self.point), self)


class RandomIterate(OutputRule):
    """The expectation of a measure over the theorems' random output index τ.

        Σ_{t ≤ n} w_t·measure(θ_t) / Σ_{t ≤ n} w_t,

    where w_t is α_t for `sgd` and `heavy_ball` and 1 otherwise, and θ_1 is the start. The run is
    cut into strata, ten a decade. The measure is taken at one iterate of each, drawn in proportion
    to w_t and independently of the data, so the estimate is unbiased at every checkpoint.

    Examples:
        >>> import depjax as dj
        >>> dj.RandomIterate(dj.MoreauGradient(squared=True)).description
        'squared Moreau gradient norm, random iterate'
    """

    chooses = draws = stratifies = True
    suffix = "random iterate"

    def _accept(self, measure: MeasureLike) -> MeasureLike:
        if isinstance(measure, OutputRule) and measure.has(PostProcessed):
            raise TypeError(
                "post-processing acts on one point, with a batch sized for the whole run; write "
                "SampledIterate(PostProcessed(...))"
            )
        return super()._accept(measure)

    def init(self) -> PyTree:
        return jnp.zeros((), jnp.float32), jnp.zeros((), jnp.float32), jnp.zeros((), jnp.float32)

    def read(
        self, run: Run, point: PyTree, draw: Draw | None, memory: PyTree
    ) -> tuple[Reading, PyTree]:
        assert draw is not None
        mean, total, doubt = memory
        value, new_doubt = self.score(run, draw.point)
        total = total + draw.total
        share = jnp.where(total > 0, draw.total / total, 1)
        new = (mean * (1 - share) + value * share, total, jnp.maximum(doubt, new_doubt))
        return Reading(new[0], new[2]), trees.where(run.ends_stratum, new, memory)


class SampledIterate(OutputRule):
    """A measure at θ_τ, for one τ a seed with P(τ = t) ∝ w_t: line 2 of Algorithms 1 to 3.

    `SampledIterate(Parameters())` is the algorithm's actual output. For a mean over seeds,
    `RandomIterate` has the same expectation and far less variance.

    Examples:
        >>> from depjax.theory import Parameters, SampledIterate
        >>> SampledIterate(Parameters()).description
        'parameters, sampled iterate'
    """

    chooses = draws = True
    suffix = "sampled iterate"

    def read(
        self, run: Run, point: PyTree, draw: Draw | None, memory: PyTree
    ) -> tuple[Reading, PyTree]:
        assert draw is not None
        return self.score(run, draw.point), memory


class BestCheckpoint(OutputRule):
    """The best value of a measure over the checkpoints so far: min_{s ≤ n} measure(θ_s).

    For a measure inside `Maximize`, it is the largest value.

    It is optimistic, and results label it so. It rewards lucky noise, falls as checkpoints are
    added, and needs the true gradient, which a real run does not have.

    Examples:
        >>> import depjax as dj
        >>> dj.theory.BestCheckpoint(dj.Objective()).description
        'objective, best checkpoint (optimistic)'
    """

    chooses = True
    suffix = "best checkpoint (optimistic)"

    def init(self) -> PyTree:
        worst = -jnp.inf if self.direction == "maximize" else jnp.inf
        return jnp.full((), worst, jnp.float32)

    def read(
        self, run: Run, point: PyTree, draw: Draw | None, memory: PyTree
    ) -> tuple[Reading, PyTree]:
        value, doubt = self.score(run, point)
        if value.ndim:
            raise ValueError(f"BestCheckpoint needs a scalar measure; got shape {value.shape}")
        better = jnp.maximum if self.direction == "maximize" else jnp.minimum
        best = better(memory, value)
        return Reading(best, doubt), jnp.where(run.is_lasting & (doubt == 0), best, memory)


class Extrapolated(OutputRule):
    """A measure at the point that Theorem F.2 bounds for heavy ball,

        θ̄_t = θ_t + (1 − β)/β·(θ_t − θ_{t−1}).

    θ̄ can lie outside the set, where the Moreau gradient is defined and the objective is +inf.
    For other methods it is the iterate itself.

    Examples:
        >>> import depjax as dj
        >>> dj.RandomIterate(dj.theory.Extrapolated(dj.MoreauGradient())).description
        'Moreau gradient norm, extrapolated, random iterate'
    """

    suffix = "extrapolated"


class PostProcessed(OutputRule, Stepped):
    """A measure after the post-processing step of Theorem 3.9, equation (21):

        θ̆ = prox_{γr}(θ − γ/N̂·Σ_i G(θ, x_i)).

    The N̂ samples continue the chain at fixed θ, on a side branch that leaves the run as it is.
    The result counts them in the coordinate `<name>_samples`. The paper takes γ = 1, which depends
    on the scale of f; here the default is that of `GradientMapping`, 1/(2ρ). The result's variable
    holds γ in its attribute `postprocessing_step`.

    Args:
        measure: Usually `StationarityGap()`.
        batch_size: N̂. By default it is ⌈factor·√n⌉ after n samples, the theorem's order ε⁻².
        factor: See `batch_size`. Raise it in proportion to the relaxation time.
        step: γ.

    Examples:
        >>> from depjax.theory import PostProcessed, SampledIterate, StationarityGap
        >>> SampledIterate(PostProcessed(StationarityGap())).extra_samples(10_000)
        1000
    """

    batch_size: int | None = eqx.field(static=True)
    factor: float = eqx.field(static=True)
    step: float | None

    suffix = "post-processed"

    def __init__(
        self,
        measure: MeasureLike,
        batch_size: int | Axis | None = None,
        factor: float | Axis = 10.0,
        step: float | Axis | None = None,
    ) -> None:
        super().__init__(measure)
        if batch_size is not None:
            batch_size = integer("batch_size", batch_size, at_most=10**9)
        self.batch_size = batch_size
        self.factor = real("factor", factor, above=0, at_most=10**4)
        self.step = None if step is None else real("step", step, above=0)

    def _accept(self, measure: MeasureLike) -> MeasureLike:
        if isinstance(measure, OutputRule) and not (measure.chooses or type(measure) is Maximize):
            raise TypeError(f"PostProcessed takes a plain measure, not {type(measure).__name__}")
        return super()._accept(measure)

    @property
    def attributes(self) -> dict[str, float | str]:
        return super().attributes | self._recorded_as("postprocessing_step")

    def prepare(self, problem: Problem, stream: Stream) -> Self:
        return super().prepare(problem, stream)._with_constant(problem, stream)

    def extra_samples(self, samples: int) -> int:
        return self.batch_size or max(1, int(np.ceil(self.factor * np.sqrt(samples))))

    def score(self, run: Run, point: PyTree) -> Reading:
        step = self._value(run.problem, run.law)
        key = jax.random.fold_in(run.key, run.samples)
        zero = jax.tree.map(jnp.zeros_like, point)

        stream = as_block_stream(run.stream)

        def add_sample(noise: PyTree, carry: tuple[PyTree, ...]) -> tuple[PyTree, ...]:
            state, subtotal, total = carry
            sample, state = stream.advance(noise, state, point)
            return state, trees.add_scaled(subtotal, 1, run.problem.gradient(point, sample)), total

        def add_chunk(carry: tuple[PyTree, ...]) -> tuple[PyTree, ...]:
            state, subtotal, total = carry  # summing in two levels keeps float32 accurate
            return state, zero, trees.add_scaled(total, 1, subtotal)

        noise_of, first = (
            functools.partial(chunk_noise, stream, key),
            (run.stream_state, zero, zero),
        )
        *_, total = over_steps(add_sample, noise_of, first, 0, run.extra_samples, add_chunk)
        moved = trees.add_scaled(point, -step / run.extra_samples, total)
        return super().score(run, run.problem.regularizer.prox(moved, step))


def may_leave_set(rule: OutputRule) -> bool:
    """Whether the rule's point can lie outside the set, where +inf is no sign of divergence."""
    return rule.has(Extrapolated) and not rule.has(PostProcessed)
