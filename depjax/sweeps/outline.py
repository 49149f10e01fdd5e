"""What a method's node of the result will hold, as the traces tell it before anything runs."""

from __future__ import annotations

import dataclasses
import json
import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np

from depjax.base import Axis
from depjax.base.axis import cells
from depjax.base.imports import deferred
from depjax.measures.outputs import BestCheckpoint, may_leave_set
from depjax.streams.wrappers import Reference, is_approximate
from depjax.sweeps.program import Program
from depjax.sweeps.saved.description import Json
from depjax.sweeps.saved.record import Record

if TYPE_CHECKING:
    import xarray as xr
else:
    xr = deferred("xarray")


@dataclasses.dataclass
class Outline:
    """A method's node without its numbers, as plain data."""

    axes: dict[str, list[Json]]
    measures: dict[str, dict[str, Json]]
    """The attributes of each measure."""
    attrs: dict[str, Json]
    shapes: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    costs: list[str] = dataclasses.field(default_factory=list)
    may_be_infinite: list[str] = dataclasses.field(default_factory=list)
    """The measures that are taken outside the set, where the objective is rightly +inf."""
    samples_used: dict[str, tuple[list[str], Json]] = dataclasses.field(default_factory=dict)
    """For a measure that draws further samples, the dimensions and the values of their count."""


def outline_of(programs: Sequence[Program]) -> Outline:
    """The outline of a method's node, from all of the method's programs."""
    experiment, label = programs[0].experiment, programs[0].label
    axes = experiment.axes(label)
    dtypes = {x.dtype.name for one in programs for x in jax.tree.leaves(one.shapes["params"])}
    attrs: dict[str, Json] = {
        "label": label,
        "method_axes": json.dumps(experiment.tuned_axes(label)),
        "law": " or ".join(dict.fromkeys(map(_law, programs))),
        "precision": " and ".join(sorted(dtypes)),
    }
    outline = Outline({name: _coordinate(axis) for name, axis in axes.items()}, {}, attrs)
    for name in programs[0].cell.measures:
        rules = [program.cell.measures[name] for program in programs]
        shapes = {program.shapes["readings"][name].value.shape for program in programs}
        if len(shapes) > 1:
            raise ValueError(f"measure {name!r} changes shape along an axis: {sorted(shapes)}")
        if len({rule.direction == "maximize" for rule in rules}) > 1:
            raise ValueError(f"measure {name!r} changes direction along an axis; make it two")
        outline.shapes[name] = list(shapes.pop())
        found = [
            {"description": rule.description, "direction": rule.direction} | rule.attributes
            for rule in rules
        ]
        outline.measures[name] = {"description": name} | {
            key: value
            for key, value in found[0].items()
            if isinstance(value, str | float | int)
            if value != "" and all(other.get(key) == value for other in found)
        }
        if any(rule.has(BestCheckpoint) for rule in rules):
            outline.measures[name]["optimistic"] = 1
        if any(map(may_leave_set, rules)):
            outline.may_be_infinite.append(name)
        if any(rule.extra_samples(1) for rule in rules):
            outline.samples_used[name] = _samples_used(programs, name)
    counts = dict.fromkeys(name for program in programs for name in program.shapes["costs"])
    outline.costs = ["seconds", *counts] if experiment.timed else []
    _check_variables(outline, programs)
    return outline


def guessed_outline(record: Record, label: str) -> Outline:
    """An outline from a description alone, for an interrupted run of version 2."""

    def coordinate(keys: list[str]) -> list[Json]:
        try:
            return list(map(float, keys))
        except ValueError:
            return keys

    shared = json.dumps([record.identity[name] for name in ("problem", "stream", "measures")])
    axes = {name: coordinate(keys) for name, keys in record.axes(label).items()}
    own = [name for name in axes if f'"axis": {json.dumps(name)}' not in shared]
    measures = {name: {"description": name} for name in record.identity["measures"]}
    attrs = {
        "label": label,
        "method_axes": json.dumps(own),
        "precision": record.identity["precision"],
    }
    return Outline(axes, measures, attrs)


def _check_variables(outline: Outline, programs: Sequence[Program]) -> None:
    taken = ["seed", "samples", "diverged", *outline.axes, *outline.measures]
    floors = dict.fromkeys(f"{x.owner}_floor" for one in programs for x in one.names("floors"))
    for name in [*outline.costs, *floors]:
        if name in taken or "/" in name:
            raise ValueError(
                f"the sweep records {name!r} for method {programs[0].label!r}, so that name must "
                "have no '/', and differ from the measures, the axes and the other variables"
            )
        taken.append(name)


def _samples_used(programs: Sequence[Program], name: str) -> tuple[list[str], Json]:
    """The samples behind each reading, along `samples` and any axis that changes them."""
    experiment, looped = programs[0].experiment, list(programs[0].looped)
    counts = [
        [n + program.cell.measures[name].extra_samples(n) for n in experiment.checkpoints]
        for program in programs
    ]
    shape = [len(experiment.axes(programs[0].label)[axis]) for axis in looped]
    used = xr.Variable((*looped, "samples"), np.reshape(counts, (*shape, -1)))
    used = used.isel({axis: 0 for axis in looped if (used == used.isel({axis: 0})).all()})
    return list(map(str, used.dims)), used.values.tolist()


def _coordinate(axis: Axis) -> list[Json]:
    """Numbers or texts: a label of another kind, such as a tuple, becomes its text."""
    if all(isinstance(label, numbers.Real) for label in axis.labels):
        return list(axis.labels)
    if len(texts := list(dict.fromkeys(map(str, axis.labels)))) < len(axis):
        raise ValueError(f"two labels of axis {axis.name!r} have the same text")
    return texts


def _law(program: Program) -> str:
    stream = program.cell.law_stream
    if isinstance(stream, Reference):
        return f"reference sample of {stream.size}"
    return "quadrature" if is_approximate(stream) else "exact"


def relaxation_time(programs: Sequence[Program]) -> dict[str, float]:
    """The longest relaxation time of any stream as an attribute, if every stream states one."""
    sources = {id(program.cell.source): program.cell.source for program in programs}
    streams = (stream for source in sources.values() for stream in cells(source))
    times = [getattr(stream, "relaxation_time", None) for stream in streams]
    longest = np.max([np.nan if time is None else float(time) for time in times])
    return {} if np.isnan(longest) else {"relaxation_time": float(longest)}
