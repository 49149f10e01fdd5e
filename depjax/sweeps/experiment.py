"""A sweep's arguments, checked and put in one form."""

import dataclasses
import functools
import itertools
import math
import numbers
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from depjax.base import Axis, Horizon
from depjax.base.axis import cells, find_axes, lift, placeholders, replace, select
from depjax.base.checks import flag, integer, warn
from depjax.base.measures import OutputRule, as_rule
from depjax.loop.cell import Cell, Stop
from depjax.methods.plain import as_method
from depjax.problems import Problem
from depjax.problems.problem import under_each
from depjax.streams import Batched, Reference
from depjax.sweeps.settings import Settings

MAX_SAMPLES = 2_000_000_000
"""The largest horizon. Counters are 32-bit integers, as optax's are."""


def default_grid(horizon: int) -> list[int]:
    """1, 2, 3, 4, 5, 6, 8, 10, 13, ...: ten points a decade, up to `horizon`."""
    points = {round(10 ** (j / 10)) for j in range(10 * len(str(horizon)) + 1)}
    return sorted(point for point in points if point <= horizon)


@dataclasses.dataclass(frozen=True)
class Experiment:
    """What to run. `cells` holds one `Cell` for each method, with its axes still in place."""

    cells: dict[str, Cell]
    seeds: int
    samples: int
    listed_checkpoints: list[int] | None
    seed: int
    timed: bool
    settings: Settings

    @functools.cached_property
    def checkpoints(self) -> list[int]:
        """The result's `samples` coordinate."""
        return self.listed_checkpoints or sorted({*default_grid(self.samples), self.samples})

    @functools.cached_property
    def readings(self) -> list[int]:
        """Where a block keeps what it reads: at the checkpoints, and at the start."""
        return sorted({0, *self.checkpoints})

    def stops(self, cell: Cell) -> list[Stop]:
        """Where a cell stops. A horizon between grid points leaves no trace in the carry."""
        last = self.checkpoints[-1]
        stratified = any(rule.stratifies for rule in cell.measures.values())
        ends = set(default_grid(last)) if stratified else set()
        lasting = set(self.listed_checkpoints or default_grid(last))
        return [Stop(n, n in ends, n in lasting) for n in sorted({0, *ends, *self.checkpoints})]

    def axes(self, label: str) -> dict[str, Axis]:
        """A method's dimensions between `seed` and `samples`: the shared ones, then its own."""
        cell = self.cells[label]
        try:
            return find_axes((cell.problem, cell.stream, cell.measures, cell.method))
        except ValueError as error:
            raise ValueError(f"method {label!r}: {error}") from None

    def own_axes(self, label: str) -> list[str]:
        """The axes that only the method has, and that can therefore be tuned."""
        cell = self.cells[label]
        shared = find_axes((cell.problem, cell.stream, cell.measures))
        shown = {x.name for x, _ in placeholders(cell) if isinstance(x, Axis) and not x.tune}
        return [name for name in self.axes(label) if name not in shared and name not in shown]

    def num_cells(self, label: str) -> int:
        """The runs of one method."""
        return self.seeds * math.prod(map(len, self.axes(label).values()))

    def check_values(self) -> None:
        """Let each method and measure refuse each combination of values, before anything runs."""
        for label, cell in self.cells.items():
            self._check(f"method {label!r}", cell.method, cell.problem)
            for stream in cells(cell.stream):
                steps = self.checkpoints[-1] // (stream.n if isinstance(stream, Batched) else 1)
                for method in cells(cell.method):
                    self._with_horizon(method).check_horizon(steps)
        for name, rule in cell.measures.items():
            self._check(f"measure {name!r}", rule, cell.problem)

    def _check(self, owner: str, component: Any, problem: Any) -> None:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                for one, its_problem in self._combinations(component, problem):
                    one.check(its_problem)
            except (ValueError, TypeError) as error:
                error.args = (f"{owner}: {error}",)
                raise
        for message in dict.fromkeys(str(warning.message) for warning in caught):
            warn(f"{owner}: {message}")

    def _combinations(self, component: Any, problem: Any) -> Iterator[tuple[Any, Any]]:
        """Each is put together once, since a product of their axes can be long."""
        shared = {k: x for k, x in find_axes(component).items() if k in find_axes(problem)}
        for indices in itertools.product(*(range(len(axis)) for axis in shared.values())):
            parts = select((component, problem), dict(zip(shared, indices, strict=True)))
            yield from itertools.product(*(map(self._with_horizon, cells(part)) for part in parts))

    def _with_horizon(self, tree: Any) -> Any:
        return replace(tree, lambda x, _: float(self.samples) if x == Horizon() else x)


def make_experiment(
    problem: Any,
    stream: Any,
    methods: Mapping[str, Any],
    measures: Mapping[str, Any],
    seeds: int,
    samples: int,
    checkpoints: Sequence[int] | None,
    seed: int,
    timed: bool = False,
) -> Experiment:
    """Check the arguments of `sweep`."""
    for name, value in [("seeds", seeds), ("samples", samples), ("seed", seed), ("timed", timed)]:
        if isinstance(value, Axis):
            raise TypeError(f"{name} is one value, and cannot be an axis")
    samples = integer("samples", samples, at_most=MAX_SAMPLES)
    timed = flag("timed", timed)
    lift(_check_problem, problem)
    lift(_check_stream, stream)
    problem = under_each(problem, stream)
    rules: dict[str, OutputRule] = {
        name: lift(lambda rule: rule.prepare(problem, stream), lift(as_rule, measure))
        for name, measure in _named("measures", measures).items()
    }
    experiment = Experiment(
        cells={
            label: Cell(problem, stream, lift(as_method, method), rules, timed)
            for label, method in _named("methods", methods).items()
        },
        seeds=integer("seeds", seeds, at_most=2**31 - 1),
        samples=samples,
        listed_checkpoints=None if checkpoints is None else _checkpoints(checkpoints, samples),
        seed=integer("seed", seed, at_least=0, at_most=2**32 - 1),
        timed=timed,
        settings=Settings.current(),
    )
    for label in experiment.cells:
        for name in rules:
            if name in ("seed", "samples", "diverged", *experiment.axes(label)) or "/" in name:
                raise ValueError(
                    f"a measure cannot be called {name!r}: the name must have no '/', and differ "
                    "from the axes, 'seed', 'samples' and 'diverged'"
                )
    return experiment


def _check_problem(problem: Any) -> None:
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a dj.Problem; got {problem!r:.60}")


def _check_stream(stream: Any) -> None:
    if isinstance(stream, Batched | Reference):
        lift(_check_stream, stream.stream)
    elif isinstance(stream, type) or not (
        hasattr(stream, "init") and (hasattr(stream, "step") or hasattr(stream, "advance"))
    ):
        raise TypeError(
            "a stream is an instance with init and step, such as dj.IID(values); got "
            f"{stream!r:.60}"
        )


def _named(kind: str, components: Any) -> Mapping[str, Any]:
    if not isinstance(components, Mapping):
        raise TypeError(f"{kind} must be a dict from names to {kind}; got {components!r:.60}")
    if not components:
        raise ValueError(f"{kind} is empty; give at least one")
    for name in components:
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f"the names of {kind} must be text that is not empty; got {name!r}")
    return components


def _checkpoints(checkpoints: Any, samples: int) -> list[int]:
    if isinstance(checkpoints, numbers.Number | str | Axis) or len(checkpoints) == 0:
        raise TypeError(f"checkpoints must list numbers of samples; got {checkpoints!r}")
    points = sorted({integer("a checkpoint", n, at_least=0, at_most=samples) for n in checkpoints})
    if points[-1] < samples:
        warn(f"the run ends at its last checkpoint, {points[-1]:,}, short of samples = {samples:,}")
    return points
