"""A sweep's arguments, checked and put in one form."""

import contextlib
import dataclasses
import functools
import itertools
import math
import numbers
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import PyTree

from depjax.base import Axis, Horizon, Stream, trees
from depjax.base.axis import cells, find_axes, lift, placeholders, replace, select
from depjax.base.checks import flag, integer, warn
from depjax.base.conversions import in_precision
from depjax.base.measures import MeasureLike, as_rule
from depjax.base.protocols import StreamLike
from depjax.loop.cell import Cell, Stop
from depjax.loop.keys import GENERATOR
from depjax.methods.plain import MethodLike, as_method
from depjax.problems import Problem
from depjax.problems.problem import under_each
from depjax.streams import Batched, Reference
from depjax.streams.finite.checked import kernel_checks
from depjax.streams.wrappers import samples_per_step

MAX_SAMPLES = 2_000_000_000
"""The largest horizon. Counters are 32-bit integers, as optax's are."""


def default_grid(horizon: int) -> list[int]:
    """1, 2, 3, 4, 5, 6, 8, 10, 13, ...: ten points a decade, up to `horizon`."""
    points = {round(10 ** (j / 10)) for j in range(10 * len(str(horizon)) + 1)}
    return sorted(point for point in points if point <= horizon)


@dataclasses.dataclass(frozen=True)
class Settings:
    """JAX's settings where the sweep was called. Each of its threads must be given them."""

    x64: bool
    matmul_precision: str | None
    threefry_partitionable: bool
    debug_nans: bool
    debug_infs: bool
    may_rearrange: bool
    """False forces the plain layout. It changes the speed alone."""

    @classmethod
    def current(cls) -> "Settings":
        """The settings of this thread."""
        config: Any = jax.config
        return cls(
            bool(config.jax_enable_x64),
            config.jax_default_matmul_precision,
            bool(config.jax_threefry_partitionable),
            bool(config.jax_debug_nans),
            bool(config.jax_debug_infs),
            os.environ.get("DEPJAX_PLAIN_LAYOUT", "0") in ("", "0"),
        )

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Put the settings in force in this thread."""
        with (
            in_precision(self.x64),
            jax.default_matmul_precision(self.matmul_precision),
            jax.threefry_partitionable(self.threefry_partitionable),
            jax.default_prng_impl(GENERATOR),
            jax.debug_nans(self.debug_nans),
            jax.debug_infs(self.debug_infs),
        ):
            yield

    def recorded(self) -> dict[str, str | bool | None]:
        """The settings that change numbers, as a result records them."""
        return {
            "precision": "float64" if self.x64 else "float32",
            "matmul_precision": self.matmul_precision,
            "threefry_partitionable": self.threefry_partitionable,
        }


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
        """The axes that only the method has."""
        cell = self.cells[label]
        shared = find_axes((cell.problem, cell.stream, cell.measures))
        return [name for name in self.axes(label) if name not in shared]

    def tuned_axes(self, label: str) -> list[str]:
        """The method's own axes, without those that the user wants to see."""
        found = placeholders(self.cells[label].method)
        shown = {axis.name for axis, _ in found if isinstance(axis, Axis) and not axis.tune}
        return [name for name in self.own_axes(label) if name not in shown]

    def loops(self, label: str) -> Iterator[dict[str, int]]:
        """Each combination of positions along the axes that cannot run under `vmap`."""
        looped = {
            axis.name
            for axis, is_static in placeholders(self.cells[label])
            if isinstance(axis, Axis) and (is_static or not _can_stack(axis))
        }
        axes = {name: axis for name, axis in self.axes(label).items() if name in looped}
        return _positions(axes)

    def num_cells(self, label: str) -> int:
        """The runs of one method."""
        return self.seeds * math.prod(map(len, self.axes(label).values()))

    def check_values(self) -> None:
        """Let each method and measure refuse each combination of values, before anything runs."""
        cell = next(iter(self.cells.values()))
        sizes = lift(samples_per_step, cell.stream)
        for label, own in self.cells.items():
            with _speaking_of(f"method {label!r}"):
                for method, problem in self._combinations(own.method, cell.problem):
                    method.check(problem)
                for method, size in self._combinations(own.method, sizes):
                    method.check_horizon(self.samples // size, size)
        for name, rules in cell.measures.items():
            with _speaking_of(f"measure {name!r}"):
                for rule, problem in self._combinations(rules, cell.problem):
                    rule.check(problem)
        if any(map(kernel_checks, cells(cell.stream))):
            for stream, problem in self._combinations(cell.stream, cell.problem):
                start = problem.regularizer.prox(problem.initial(jax.random.key(0)), 0.0)
                for check in kernel_checks(stream):
                    with _speaking_of("the stream's kernel at the problem's start"):
                        check(start)

    def _combinations(self, first: PyTree, second: PyTree) -> Iterator[tuple[PyTree, PyTree]]:
        """Every pair of values. Each value is built once, since there can be very many pairs."""
        shared = {name: x for name, x in find_axes(first).items() if name in find_axes(second)}
        for positions in _positions(shared):
            firsts, seconds = select((first, second), positions)
            yield from itertools.product(self._values_of(firsts), self._values_of(seconds))

    def _values_of(self, tree: PyTree) -> list[PyTree]:
        horizon = float(self.samples)
        return [replace(one, lambda x, _: horizon if x == Horizon() else x) for one in cells(tree)]


def _positions(axes: Mapping[str, Axis]) -> Iterator[dict[str, int]]:
    for positions in itertools.product(*(range(len(axis)) for axis in axes.values())):
        yield dict(zip(axes, positions, strict=True))


def _can_stack(axis: Axis) -> bool:
    is_numeric = all(map(trees.is_traced, axis.values))
    return is_numeric and len({np.shape(value) for value in axis.values}) == 1


@contextlib.contextmanager
def _speaking_of(owner: str) -> Iterator[None]:
    """Name `owner` in every error and warning, and give each warning once."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            yield
        except (ValueError, TypeError) as error:
            error.args = (f"{owner}: {error}",)
            raise
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        warn(f"{owner}: {message}")


def make_experiment(
    problem: Problem | Axis,
    stream: StreamLike | Axis,
    methods: Mapping[str, MethodLike],
    measures: Mapping[str, MeasureLike],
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
    rules = {}
    for name, measure in _named("measures", measures).items():
        with _speaking_of(f"measure {name!r}"):
            rules[name] = lift(lambda rule: rule.prepare(problem, stream), lift(as_rule, measure))
    experiment = Experiment(
        cells={
            label: Cell(problem, cast(Stream, stream), lift(as_method, method), rules, timed)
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


def _check_problem(problem: object) -> None:
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a dj.Problem; got {problem!r:.60}")


def _check_stream(stream: object) -> None:
    if isinstance(stream, Batched | Reference):
        lift(_check_stream, stream.stream)
    elif isinstance(stream, type) or not (
        hasattr(stream, "init") and (hasattr(stream, "step") or hasattr(stream, "advance"))
    ):
        raise TypeError(
            "a stream is an instance with init and step, such as dj.IID(values); got "
            f"{stream!r:.60}"
        )


def _named(kind: str, components: Mapping[str, PyTree]) -> Mapping[str, PyTree]:
    if not isinstance(components, Mapping):
        raise TypeError(f"{kind} must be a dict from names to {kind}; got {components!r:.60}")
    if not components:
        raise ValueError(f"{kind} is empty; give at least one")
    for name in components:
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f"the names of {kind} must be text that is not empty; got {name!r}")
    return components


def _checkpoints(checkpoints: Sequence[int], samples: int) -> list[int]:
    if isinstance(checkpoints, numbers.Number | str | Axis) or len(checkpoints) == 0:
        raise TypeError(f"checkpoints must list numbers of samples; got {checkpoints!r}")
    points = sorted({integer("a checkpoint", n, at_least=0, at_most=samples) for n in checkpoints})
    if points[-1] < samples:
        warn(f"the run ends at its last checkpoint, {points[-1]:,}, short of samples = {samples:,}")
    return points
