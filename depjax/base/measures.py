"""What a measure and an output rule must do."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Self, TypeAlias, cast

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree

from depjax.base.axis import Axis, lift
from depjax.base.protocols import Component, Stream
from depjax.base.types import Key, Law, Params, Sample, State

if TYPE_CHECKING:
    from depjax.problems import Problem

Direction = Literal["minimize", "maximize"] | None
"""Whether less or more of a measure is better. None means that the measure does not say."""


class Reading(NamedTuple):
    """A measure's value, and whether that value can be trusted. `Measure.certify` returns one."""

    value: Array
    """The measure's value."""
    doubt: Array
    """0 if the value is certified. Otherwise a positive number for `Measure.explain`."""

    @classmethod
    def of(cls, value: ArrayLike) -> Reading:
        """Return a certified reading of `value`."""
        value = jnp.asarray(value)
        value = value.astype(jnp.result_type(value, jnp.float32))
        return cls(value, jnp.zeros((), value.dtype))


class Measure(Component):
    """A quantity that a sweep records at its checkpoints.

    What a subclass defines depends on what the measure needs to see:

    - If the measure depends on the parameters alone, define `__call__`. A plain function with the
      same arguments works too.
    - If the measure needs the method's state, define `read`.
    - If the measure follows every step, as a regret does, define `init`, `update` and `read`.
    """

    @property
    def description(self) -> str:
        """A label for plots and tables. Without one, they use the measure's name."""
        return ""

    @property
    def direction(self) -> Direction:
        """Whether less or more is better: "minimize", "maximize", or None if it is not declared."""
        return None

    @property
    def attributes(self) -> dict[str, float | str]:
        """Constants of the measure, which the result stores as attributes of its variable."""
        return {}

    @property
    def needs_solved_loss(self) -> bool:
        """Whether a reading is withheld where `Problem.stops_short` holds."""
        return True

    def prepare(self, problem: Problem, stream: Stream) -> Self:
        """Return the measure with any constants that it chooses for itself filled in.

        A sweep calls this once, before it traces anything. Both arguments may still hold axes.
        """
        return self

    def check(self, problem: Problem) -> None:
        """Raise an error if the measure does not apply to `problem`.

        A sweep calls this before the run, for each combination of its axes' values.
        """

    def __call__(self, problem: Problem, law: Law, params: Params) -> Array:
        """Return the value at `params`."""
        raise NotImplementedError(
            f"{type(self).__name__} is no function of the point alone; define __call__ or read"
        )

    def certify(self, problem: Problem, law: Law, params: Params) -> Reading:
        """Return the value at `params`, and whether that value can be trusted.

        Define this for a measure that runs an inner solver, which may fail to converge. A sweep
        stores NaN in place of a reading whose doubt is positive.
        """
        return Reading.of(self(problem, law, params))

    def explain(self, doubt: float) -> str:
        """Say why a reading with this doubt is not certified, and what the user can do about it."""
        return "the measure could not certify its value"

    def init(self, problem: Problem, params: Params, sample: Sample) -> State:
        """Return the measure's memory before the first step. `sample` shows a sample's shapes."""
        return None

    def update(
        self, problem: Problem, params: Params, state: State, sample: Sample, memory: State
    ) -> State:
        """Return the memory after a step.

        `params` and `state` are the method's iterate and state just before it received `sample`.
        """
        return memory

    def read(
        self, problem: Problem, law: Law, params: Params, state: State, memory: State
    ) -> Array:
        """Return the value at a checkpoint, given the method's state and the measure's memory."""
        return self(problem, law, params)


MeasureFunction: TypeAlias = Callable[["Problem", Law, Params], ArrayLike]
"""A plain function that can stand for a `Measure`."""


class Minimized(Measure):
    """A measure of which less is better, such as an error or the objective."""

    @property
    def direction(self) -> Direction:
        return "minimize"


class _PlainMeasure(Measure):
    """A function, or a callable object, as a measure."""

    function: MeasureFunction

    @property
    def description(self) -> str:
        return getattr(self.function, "description", "")

    def __call__(self, problem: Problem, law: Law, params: Params) -> Array:
        return cast(Array, self.function(problem, law, params))

    def check(self, problem: Problem) -> None:
        if hasattr(self.function, "check"):
            self.function.check(problem)


class Run(NamedTuple):
    """What an output rule sees when the loop stops."""

    problem: Problem
    law: Law
    stream: Stream
    stream_state: State
    method_state: State
    tracked: State
    """The measure's own memory of the steps."""
    key: Key
    samples: Array
    extra_samples: Array
    """The length of the batch that this rule may draw."""
    ends_stratum: Array
    """Whether a stratum of `RandomIterate` ends here."""
    is_lasting: Array
    """Whether this stop would be a checkpoint of a longer run too."""


class OutputRule(eqx.Module):
    """A measure at the method's output. Subclasses pick other points."""

    measure: MeasureFunction | OutputRule

    chooses: ClassVar[bool] = False
    """Whether the rule chooses among the points of a run, and so goes outermost."""
    draws: ClassVar[bool] = False
    """Whether it needs the loop to draw one of those points at random."""
    stratifies: ClassVar[bool] = False
    """Whether that draw starts anew with each stratum."""
    suffix: ClassVar[str] = ""

    def __init__(self, measure: MeasureLike) -> None:
        self.measure = lift(self._accept, lift(_with_direction_inside, measure))

    def _accept(self, measure: MeasureLike) -> MeasureLike:
        if isinstance(measure, type):
            raise TypeError(f"a measure is an instance: write {measure.__name__}()")
        if not isinstance(measure, OutputRule) and not callable(measure):
            raise TypeError(f"a measure is a function of (problem, law, params); got {measure!r}")
        if isinstance(measure, OutputRule) and measure.chooses:
            raise TypeError(
                f"{type(measure).__name__} chooses among the iterates, so it goes outermost; it "
                f"cannot stand inside {type(self).__name__}"
            )
        return measure

    def layers(self) -> list[MeasureFunction | OutputRule]:
        """This rule, the rules inside it, and last the measure."""
        inner = self.measure
        return [self, *(inner.layers() if isinstance(inner, OutputRule) else [inner])]

    def has(self, kind: type) -> bool:
        """Whether one of the layers is a `kind`."""
        return any(isinstance(layer, kind) for layer in self.layers())

    @property
    def core(self) -> Measure:
        """The measure inside all layers."""
        if isinstance(self.measure, OutputRule):
            return self.measure.core
        return self.measure if isinstance(self.measure, Measure) else _PlainMeasure(self.measure)

    @property
    def reads_state(self) -> bool:
        """Whether the measure needs more of a run than a point."""
        return type(self.core).read is not Measure.read

    @property
    def description(self) -> str:
        """A label for plots and tables; empty for a function that has none."""
        inner = (self.measure if isinstance(self.measure, OutputRule) else self.core).description
        return ", ".join(filter(None, [inner, self.suffix])) if inner else ""

    @property
    def direction(self) -> Direction:
        """Whether less or more of the measure is better."""
        return (
            self.measure.direction if isinstance(self.measure, OutputRule) else self.core.direction
        )

    @property
    def attributes(self) -> dict[str, float | str]:
        """Constants of the rule and of its measure, which the result stores as attributes."""
        return (self.measure if isinstance(self.measure, OutputRule) else self.core).attributes

    def around(self, measure: MeasureLike) -> Self:
        """The same rule around another measure."""
        rule = copy.copy(self)
        object.__setattr__(rule, "measure", measure)
        return rule

    def prepare(self, problem: Problem, stream: Stream) -> Self:
        """The rule with any constants that it or its measure chooses. See `Measure.prepare`."""

        def prepared(inner: MeasureLike) -> MeasureLike:
            if isinstance(inner, Measure | OutputRule):
                return inner.prepare(problem, stream)
            return inner

        return self.around(lift(prepared, self.measure))

    def check(self, problem: Problem) -> None:
        """Refuse a problem before the run."""
        if self.draws and self.reads_state:
            raise TypeError(
                f"{type(self).__name__} takes its measure at an earlier point, whose state and "
                f"memory are gone, and {type(self.core).__name__} reads them"
            )
        self.core.check(problem)

    def extra_samples(self, samples: int) -> int:
        """How many further samples a reading after `samples` uses."""
        return self.measure.extra_samples(samples) if isinstance(self.measure, OutputRule) else 0

    def score(self, run: Run, point: Params) -> Reading:
        """The measure for one point of the run."""
        if isinstance(self.measure, OutputRule):
            return self.measure.score(run, point)
        if self.reads_state:
            seen = run.problem, run.law, point, run.method_state, run.tracked
            return Reading.of(self.core.read(*seen))
        calls = []

        def law(params: Params) -> tuple[Sample, Array]:
            calls.append(True)
            return run.law(params)

        reading = self.core.certify(run.problem, law, point)
        if calls and self.core.needs_solved_loss:
            is_unsolved = run.problem.stops_short(run.law, point)
            if is_unsolved is not None:
                return reading._replace(doubt=jnp.where(is_unsolved, jnp.inf, reading.doubt))
        return reading

    def explain(self, doubt: float) -> str:
        """Why a reading is withheld. An infinite doubt is the problem's, and not the measure's."""
        if doubt < jnp.inf:
            return self.core.explain(doubt)
        return (
            "the inner solve behind the loss did not converge. For a dictionary, the atoms are too "
            "nearly dependent to be coded; give the problem l2 > 0 or a lower rank, or use float64"
        )

    def init(self) -> State:
        """What the rule remembers between stops. Scalars are broadcast to the measure's shape."""
        return ()

    def read(self, run: Run, point: Params, draw: PyTree, memory: State) -> tuple[Reading, State]:
        """The value to report, given the current point and the loop's draw, and the new memory."""
        return self.score(run, point), memory


MeasureLike: TypeAlias = Measure | MeasureFunction | OutputRule | Axis
"""What may be given wherever a measure is expected."""


class Maximize(OutputRule):
    """Declare that more of a measure is better, as it is for an accuracy or a reward.

    The result stores this direction, and tuning, tables, plots and `BestCheckpoint` follow it. A
    run that diverges reads −inf. `Maximize` may stand inside or outside other output rules.

    Args:
        measure: A measure, a function of `(problem, law, params)`, or an output rule.

    Examples:
        >>> import jax.numpy as jnp, depjax as dj
        >>> reward = dj.theory.Maximize(lambda problem, law, w: jnp.exp(-((w - 2) ** 2)))
        >>> reward.direction
        'maximize'
    """

    def __init__(self, measure: MeasureLike) -> None:
        self.measure = lift(
            lambda one: one if isinstance(one, OutputRule) else self._accept(one), measure
        )

    @property
    def direction(self) -> Direction:
        return "maximize"


def _with_direction_inside(measure: MeasureLike) -> MeasureLike:
    """Move a `Maximize` inside the rules that it wraps, so that each of them can see it."""
    if not isinstance(measure, Maximize):
        return measure
    if isinstance(measure.measure, Axis):
        return measure.measure.map(lambda one: _with_direction_inside(Maximize(one)))
    if not isinstance(measure.measure, OutputRule):
        return measure
    rule = measure.measure
    if isinstance(rule, Maximize):
        return _with_direction_inside(rule)
    return rule.around(_with_direction_inside(Maximize(rule.measure)))


def as_rule(measure: MeasureLike) -> OutputRule:
    """A rule as it is, and a plain measure at the method's output."""
    measure = _with_direction_inside(measure)
    if isinstance(measure, Axis):
        return measure  # type: ignore[return-value]
    return measure if isinstance(measure, OutputRule) else OutputRule(measure)
