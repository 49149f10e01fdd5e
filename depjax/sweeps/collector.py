"""Gathering the blocks' reports into each method's labelled arrays."""

from __future__ import annotations

import functools
import json
import numbers
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from depjax.base import Axis
from depjax.base.axis import cells
from depjax.base.imports import deferred
from depjax.measures.outputs import BestCheckpoint, may_leave_set
from depjax.streams import Reference
from depjax.sweeps.blocks import SECONDS, Block, Progress
from depjax.sweeps.jobs import Job
from depjax.sweeps.program import IS_FINITE
from depjax.sweeps.reference import summarise
from depjax.sweeps.stages import Name

if TYPE_CHECKING:
    import xarray as xr
else:
    xr = deferred("xarray")


class Measured(NamedTuple):
    """A block's cells, then the checkpoints that it has passed, then a measure's own shape."""

    values: dict[str, np.ndarray]
    costs: dict[str, np.ndarray]
    diverged: np.ndarray
    excess_slope: np.ndarray


def measured(job: Job, block: Block, progress: Progress) -> Measured:
    """What a block has read. From a run's first non-finite number on, it reads +inf."""
    rank, experiment = len(block.size), job.experiment
    passed = sum(n <= progress.samples for n in experiment.readings)
    rows = slice(len(experiment.readings) - len(experiment.checkpoints), passed)
    real = tuple(slice(len(x)) for x in block.cells)

    def report(name: Name) -> np.ndarray:
        array = progress.reports[name][rows]
        array = np.broadcast_to(array, (len(array), *block.size, *array.shape[1 + rank :]))
        return np.moveaxis(array, 0, rank)[real].astype(np.float64)

    failed, values, slopes = report(IS_FINITE) == 0, {}, {}
    for name, rule in job.cell.measures.items():
        values[name], slopes[name] = (report(Name("readings", name, i)) for i in range(2))
        # The objective is rightly +inf at an extrapolated point outside the set.
        is_sound = np.isfinite(values[name]) | (np.isposinf(values[name]) & may_leave_set(rule))
        failed |= ~is_sound.all(tuple(range(rank + 1, is_sound.ndim))) & (slopes[name] == 0)
    failed = np.logical_or.accumulate(failed, axis=-1)
    for name, value in values.items():
        value[slopes[name] > 0] = np.nan
        value[failed] = -np.inf if job.cell.measures[name].direction == "maximize" else np.inf
    costs = {"seconds": report(SECONDS)} if experiment.timed else {}
    for name in job.program.shapes["costs"]:
        costs[name] = report(Name("costs", name, 0)) - report(Name("costs", name, 1))
    diverged, slope = failed.any(-1), np.max(list(slopes.values()), axis=(0, -1), initial=0)
    return Measured(values, costs, np.asarray(diverged), np.where(diverged, 0, slope))


class Collector:
    """The arrays of one method's node, filled in a block at a time."""

    def __init__(self, jobs: list[Job]) -> None:
        self._jobs, self._label, self._experiment = jobs, jobs[0].label, jobs[0].experiment
        self._axes = self._experiment.axes(self._label)
        grid = (self._experiment.seeds, *map(len, self._axes.values()))
        curve = (*grid, len(self._experiment.checkpoints))
        self._values = {}
        for name in jobs[0].cell.measures:
            shapes = {job.program.shapes["readings"][name].value.shape for job in jobs}
            if len(shapes) > 1:
                raise ValueError(f"measure {name!r} changes shape along an axis: {sorted(shapes)}")
            self._values[name] = np.full((*curve, *shapes.pop()), np.nan)
        self._costs = {name: np.zeros(curve) for name in self._cost_names()}
        self.diverged = np.zeros(grid, bool)
        self.reference: dict[str, Any] = {}
        """The attributes that say how good the reference sample is, if there is one."""
        self.excess_slope = np.zeros(grid)
        """In each run that did not diverge, the largest slope that its smoothness rules out."""

    @property
    def names(self) -> list[str]:
        """The names that the user chose."""
        return [self._label, *self._axes, *self._values]

    def _cost_names(self) -> list[str]:
        names = ["seconds"] * self._experiment.timed
        counts = dict.fromkeys(name for job in self._jobs for name in job.program.shapes["costs"])
        taken = ["seed", "samples", "diverged", *self._axes, *self._values]
        for name in [*names, *counts]:
            if name in taken or "/" in name:
                raise ValueError(
                    f"a timed sweep records {name!r} for method {self._label!r}, so that name must "
                    "have no '/', and differ from the measures, the axes and the other variables"
                )
            taken.append(name)
        return [*names, *counts]

    def examine_reference(self) -> None:
        """Draw and judge the samples that stand for the law, unless an earlier result did."""
        self.reference = self.reference or summarise(
            [x for j in self._jobs for x in j.references.findings(j)]
        )

    def add(self, job: Job, block: Block, progress: Progress) -> None:
        """Enter a finished block. Its cells are repeated along any axis that its job lacks."""
        found, index = measured(job, block, progress), self._index(job, block)
        lacking = [i for i, name in enumerate(self._axes, 1) if name not in job.traced]
        pairs = [(self.diverged, found.diverged), (self.excess_slope, found.excess_slope)]
        pairs += [(self._values[name], x) for name, x in found.values.items()]
        for target, value in pairs + [(self._costs[name], x) for name, x in found.costs.items()]:
            target[index] = np.expand_dims(value, lacking)

    def part(self, job: Job, block: Block) -> dict[str, np.ndarray]:
        """The values of a block's cells, as `measured` gives them."""
        pick = (slice(None), *(slice(None) if name in job.traced else 0 for name in self._axes))
        return {name: x[self._index(job, block)][pick] for name, x in self._values.items()}

    def _index(self, job: Job, block: Block) -> tuple[np.ndarray, ...]:
        places: dict[str, Any] = {name: range(len(axis)) for name, axis in self._axes.items()}
        places |= {name: [index] for name, index in job.looped.items()}
        places |= zip(job.traced, block.cells[1:], strict=True)
        return np.ix_(block.cells[0], *places.values())

    def adopt(self, node: Any) -> bool:
        """Take the numbers of an earlier result's node, if it has all of them."""
        own = self.dataset()
        if node is None or not all(
            name in node and node[name].dims == x.dims and node[name].shape == x.shape
            for name, x in own.data_vars.items()
        ):
            return False
        for name, x in own.data_vars.items():
            x.values[...] = node[name].values
        self.reference = {k: x for k, x in node.attrs.items() if k.startswith("reference_")}
        return True

    def dataset(self) -> xr.Dataset:
        """The node. It shares its memory with this collector."""
        experiment, dims = self._experiment, ("seed", *self._axes)
        coords: dict[str, Any] = {"seed": np.arange(experiment.seeds)}
        coords |= {name: _coordinate(axis) for name, axis in self._axes.items()}
        coords["samples"] = experiment.checkpoints
        coords = {name: xr.Variable(name, np.array(x), fastpath=True) for name, x in coords.items()}
        variables: dict[str, Any] = {}
        for name, values in self._values.items():
            rules = [job.cell.measures[name] for job in self._jobs]
            descriptions = {rule.description for rule in rules}
            attrs: dict[str, Any] = {
                "description": (len(descriptions) == 1 and descriptions.pop()) or name
            }
            attrs |= {k: x for k, x in rules[0].core.attributes.items() if not isinstance(x, Axis)}
            if rules[0].direction:
                attrs["direction"] = rules[0].direction
            if np.isnan(values).any() and self.excess_slope.any():
                attrs["withheld"] = rules[0].core.explain(float(self.excess_slope.max()))
            if any(rule.has(BestCheckpoint) for rule in rules):
                attrs["optimistic"] = 1
            extra = [f"{name}_{i}" for i in range(values.ndim - len(dims) - 1)]
            variables[name] = ((*dims, "samples", *extra), values, attrs)
            if any(rule.extra_samples(1) for rule in rules):
                coords[f"{name}_samples"] = self._samples_used(name)
        variables |= {k: ((*dims, "samples"), x, {"cost": 1}) for k, x in self._costs.items()}
        variables["diverged"] = (dims, self.diverged)
        attrs = {
            "label": self._label,
            "method_axes": json.dumps(experiment.own_axes(self._label)),
            "law": " or ".join(dict.fromkeys(_law(job) for job in self._jobs)),
            "precision": " or ".join(sorted({job.program.precision for job in self._jobs})),
        }
        if not np.isnan(self._relaxation_time):
            attrs["relaxation_time"] = self._relaxation_time
        # Otherwise xarray looks for masks, and for that imports dask.array if it is installed.
        plain: Any = functools.partial(xr.Variable, fastpath=True)
        variables = {name: plain(*parts) for name, parts in variables.items()}
        return xr.Dataset(variables, coords, attrs | self.reference)

    @functools.cached_property
    def _relaxation_time(self) -> float:
        """The longest, or NaN if any is unknown. Each can cost an eigenvalue problem."""
        streams = (stream for job in self._jobs for stream in cells(job.cell.source))
        times = [getattr(stream, "relaxation_time", None) for stream in streams]
        return float(np.max([np.nan if time is None else float(time) for time in times]))

    def _samples_used(self, name: str) -> xr.Variable:
        """The samples behind each reading, along `samples` and any axis that changes them."""
        looped = list(self._jobs[0].looped)
        counts = [
            [n + job.cell.measures[name].extra_samples(n) for n in self._experiment.checkpoints]
            for job in self._jobs
        ]
        shape = [len(self._axes[axis]) for axis in looped]
        used = xr.Variable((*looped, "samples"), np.reshape(counts, (*shape, -1)))
        return used.isel({axis: 0 for axis in looped if (used == used.isel({axis: 0})).all()})


def _coordinate(axis: Axis) -> list[Any]:
    """Numbers or texts: a label of another kind, such as a tuple, becomes its text."""
    if all(isinstance(label, numbers.Real) for label in axis.labels):
        return list(axis.labels)
    if len(texts := list(dict.fromkeys(map(str, axis.labels)))) < len(axis):
        raise ValueError(f"two labels of axis {axis.name!r} have the same text")
    return texts


def _law(job: Job) -> str:
    stream = job.cell.law_stream
    return f"reference sample of {stream.size}" if isinstance(stream, Reference) else "exact"
