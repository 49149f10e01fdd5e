"""Putting the readings of blocks into the labelled tree that a sweep returns."""

from __future__ import annotations

import functools
import importlib.metadata
import io
import json
import platform
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

import depjax
from depjax.base.checks import warn
from depjax.base.files import encode_netcdf
from depjax.base.imports import deferred
from depjax.base.resources import available_memory
from depjax.sweeps.blocks import SECONDS
from depjax.sweeps.experiment import Experiment
from depjax.sweeps.outline import Outline
from depjax.sweeps.program import IS_FINITE, Box, Program
from depjax.sweeps.saved import FORMAT_VERSION
from depjax.sweeps.saved.description import Json
from depjax.sweeps.saved.record import Grid, Record
from depjax.sweeps.trace import Name

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
else:
    pd = deferred("pandas")
    xr = deferred("xarray")


class Node:
    """The arrays of one method, filled in a box of cells at a time. What is not yet read is NaN."""

    def __init__(self, record: Record, label: str, outline: Outline) -> None:
        self.outline, self._checkpoints = outline, record.checkpoints
        self._keys = record.axes(label)
        self.diverged = np.zeros((record.seeds, *map(len, outline.axes.values())), bool)
        self.attrs = dict(outline.attrs)
        self.doubts: dict[str, float] = {}
        """For each measure with readings that are not certified, the largest doubt."""
        self.withheld: dict[str, str] = {}
        """For each such measure, the reason in words."""
        self._values: dict[str, np.ndarray] = {}
        self._floors: dict[str, np.ndarray] = {}
        for name, shape in outline.shapes.items():
            self._curves(name, shape)
        for name in outline.costs:
            self._curves(name, ())

    def _curves(self, name: str, shape: Sequence[int]) -> np.ndarray:
        if name not in self._values:
            whole = (*self.diverged.shape, len(self._checkpoints), *shape)
            self._values[name] = np.full(whole, np.nan)
        return self._values[name]

    def add(
        self,
        grid: Grid,
        box: Box,
        reports: Mapping[str, np.ndarray],
        floors: Mapping[str, np.ndarray],
    ) -> None:
        """Enter what a block has read. `reports` has a row for each checkpoint that it passed.

        From a run's first number that is not finite on, the run has diverged and reads its worst.
        """
        rank = len(box)

        def of_cells(array: np.ndarray) -> np.ndarray:
            real = array[tuple(slice(len(along)) for along in box)]
            return np.broadcast_to(real, (*map(len, box), *array.shape[rank:])).astype(np.float64)

        def report(name: Name) -> np.ndarray:
            return of_cells(np.moveaxis(reports[str(name)], 0, rank))

        failed, values, doubts = report(IS_FINITE) == 0, {}, {}
        for name in self.outline.measures:
            values[name] = report(Name("readings", name, 0))
            doubts[name] = report(Name("readings", name, 1))
            is_sound = np.isfinite(values[name])
            if name in self.outline.may_be_infinite:
                is_sound |= np.isposinf(values[name])
            failed |= ~is_sound.all(tuple(range(rank + 1, is_sound.ndim))) & (doubts[name] == 0)
        failed = np.logical_or.accumulate(failed, axis=-1)
        for name, value in values.items():
            value[doubts[name] > 0] = np.nan
            value[failed] = self._worst(name)
            if doubt := float(doubts[name].max(where=~failed, initial=0)):
                self.doubts[name] = max(self.doubts.get(name, 0), doubt)
        for name in self.outline.costs:
            if name == SECONDS.group and str(SECONDS) in reports:
                values[name] = report(SECONDS)
            elif str(Name("costs", name)) in reports:  # a sum, and what rounding added to it
                values[name] = report(Name("costs", name, 0)) - report(Name("costs", name, 1))
            else:
                values[name] = np.zeros(failed.shape)
        diverged = np.asarray(failed.any(-1))
        self._put(grid, box, values, diverged, {k: of_cells(x) for k, x in floors.items()})

    def copy(self, grid: Grid, box: Box, source: xr.DataTree, record: Record, picks: Box) -> None:
        """Enter some cells of an earlier result's node, whose experiment is `record`."""
        keys, picked = record.axes(grid.method), dict(zip(["seed", *grid.axes], picks, strict=True))
        fixed = {name: keys[name].index(key) for name, key in grid.at.items()}
        fixed |= {name: 0 for name in keys if name not in picked and name not in fixed}
        data = source.to_dataset().isel(
            {name: list(along) for name, along in picked.items()} | fixed
        )
        diverged = data["diverged"].values
        values = {name: data[name].values.copy() for name in self._values}
        floors = {}
        for name in self.outline.measures:
            lost = np.isinf(values[name])
            lost[~diverged] = False
            values[name][lost] = self._worst(name)
            if "withheld" in data[name].attrs:
                self.withheld[name] = data[name].attrs["withheld"]
            if f"{name}_floor" in data.coords:
                floor = data[f"{name}_floor"].values
                floors[name] = np.broadcast_to(floor, (len(diverged), *floor.shape))
        self._put(grid, box, values, diverged, floors)
        self.attrs |= {str(k): x for k, x in source.attrs.items() if "reference_" in str(k)}

    def _worst(self, name: str) -> float:
        return -np.inf if self.outline.measures[name].get("direction") == "maximize" else np.inf

    def _put(
        self,
        grid: Grid,
        box: Box,
        values: Mapping[str, np.ndarray],
        diverged: np.ndarray,
        floors: Mapping[str, np.ndarray],
    ) -> None:
        """A program's cells are repeated along any axis that the program lacks."""
        places: dict[str, Sequence[int]] = {k: range(len(x)) for k, x in self.outline.axes.items()}
        places |= {name: [self._keys[name].index(key)] for name, key in grid.at.items()}
        places |= zip(grid.axes, box[1:], strict=True)
        index, rank = np.ix_(box[0], *places.values()), len(box)
        lacking = [i for i, name in enumerate(places, 1) if name not in grid.axes]
        self.diverged[index] = np.expand_dims(diverged, lacking)
        for name, value in values.items():
            passed: tuple[np.ndarray | slice, ...] = (*index, slice(value.shape[rank]))
            self._curves(name, value.shape[rank + 1 :])[passed] = np.expand_dims(value, lacking)
        for name, floor in floors.items():
            shape = (*self.diverged.shape, *floor.shape[rank:])
            self._floors.setdefault(name, np.full(shape, np.nan))[index] = np.expand_dims(
                floor, lacking
            )

    def _floor(self, name: str) -> np.ndarray:
        """The root mean square over the runs that have a floor. It is +inf if none has."""
        floors = self._floors[name]
        is_known = np.isfinite(floors)
        is_known[self.diverged] = False
        counts, squares = is_known.sum(0), np.square(floors).sum(0, where=is_known)
        if self.attrs.get("reference_check") == "fails":  # its error is then unknown
            return np.full(counts.shape, np.inf)
        return np.where(counts > 0, np.sqrt(squares / np.maximum(counts, 1)), np.inf)

    def dataset(self) -> xr.Dataset:
        """The node. It shares its memory with this object."""
        # Without `fastpath`, xarray looks for masks, and for that imports dask.array if it can.
        variable = functools.partial(xr.Variable, fastpath=True)
        outline, dims = self.outline, ("seed", *self.outline.axes)
        labels = {"seed": range(len(self.diverged)), **outline.axes, "samples": self._checkpoints}
        coords = {name: variable(name, _index(name, values)) for name, values in labels.items()}
        variables = {}
        for name, attrs in outline.measures.items():
            values = self._curves(name, ())
            extra = [f"{name}_{i}" for i in range(values.ndim - len(dims) - 1)]
            if name in self.withheld:
                attrs = attrs | {"withheld": self.withheld[name]}
            variables[name] = variable((*dims, "samples", *extra), values, attrs)
            if name in self._floors:
                coords[f"{name}_floor"] = variable((*dims[1:], *extra), self._floor(name))
        for name, (own_dims, counts) in outline.samples_used.items():
            coords[f"{name}_samples"] = variable(own_dims, np.array(counts))
        for name in outline.costs:
            variables[name] = variable((*dims, "samples"), self._values[name], {"cost": 1})
        variables["diverged"] = variable(dims, self.diverged)
        return xr.Dataset(variables, coords, self.attrs)


def _index(name: str, values: Sequence[Json]) -> object:
    """An axis's labels, in a form that xarray takes without first importing dask."""
    array = np.array(values)
    return array if array.dtype.kind == "U" else pd.Index(array, name=name)


def check_fits(experiment: Experiment, programs: Sequence[Program] = ()) -> None:
    """Refuse a result too large for memory. Without `programs`, each measure counts as a scalar."""
    widths = {label: len(cell.measures) for label, cell in experiment.cells.items()}
    for program in programs:
        readings = sum(reading.value.size for reading in program.shapes["readings"].values())
        costs = 1 + len(program.shapes["costs"]) if experiment.timed else 0
        widths[program.label] = readings + costs
    runs = {label: experiment.num_cells(label) for label in widths}
    size = 8 * len(experiment.checkpoints) * sum(runs[label] * widths[label] for label in widths)
    if 2 * size > (free := available_memory()):
        raise ValueError(
            f"the result would take {size / 1e9:,.1f} GB ({sum(runs.values()):,} runs at "
            f"{len(experiment.checkpoints)} checkpoints), twice that while it is written, and "
            f"{free / 1e9:,.1f} GB of memory is free; use fewer seeds, axis values or checkpoints"
        )


def check_names(nodes: Mapping[str, Node], in_file: bool) -> None:
    """Refuse now any name or label that the result, or its file, could not hold."""
    for label, name in _node_names(nodes).items():
        if name != label:
            warn(
                f"method {label!r} is result[{name!r}], since a tree's names are paths; "
                "dj.analysis.by_method(result) has it under its own label"
            )
    try:
        tree = _tree({k: x.dataset().isel(seed=[0], samples=[0]) for k, x in nodes.items()}, {})
        if in_file:
            with xr.open_datatree(io.BytesIO(encode_netcdf(tree)), engine="h5netcdf") as read:
                if not read.equals(tree):
                    raise ValueError("it would read back with others")
    except Exception as error:  # xarray, h5netcdf and HDF5 each fail in their own way
        names = {k for x in nodes.values() for k in [*x.outline.axes, *x.outline.measures]}
        raise ValueError(
            f"a result cannot hold one of the names {sorted({*nodes, *names})}, or an axis's "
            f"labels: {error}"
        ) from None


def build_tree(nodes: Mapping[str, Node], attrs: Mapping[str, Json]) -> xr.DataTree:
    """The result, with one child for each method."""
    header = {
        "depjax_kind": "result",
        "format_version": FORMAT_VERSION,
        "versions": _versions(),
        "precision": " or ".join(sorted({node.attrs["precision"] for node in nodes.values()})),
        "diverged_runs": sum(int(node.diverged.sum()) for node in nodes.values()),
    }
    return _tree({label: node.dataset() for label, node in nodes.items()}, {**header, **attrs})


def _tree(nodes: Mapping[str, xr.Dataset], attrs: Mapping[str, Json]) -> xr.DataTree:
    children = {name: xr.DataTree(nodes[label]) for label, name in _node_names(nodes).items()}
    return xr.DataTree(xr.Dataset(attrs=attrs), children)


def _node_names(labels: Collection[str]) -> dict[str, str]:
    """A node's name is a path in the tree and in the file; its attribute `label` is exact."""
    names: dict[str, str] = {}
    for label in labels:
        name = label.replace("/", "∕").replace("\0", " ")
        while name in (".", "..") or name in names.values():
            name += "_"
        names[label] = name
    return names


@functools.cache
def _versions() -> str:
    packages = ("jax", "jaxlib", "optax", "equinox", "numpy", "scipy", "xarray")
    versions = {"depjax": depjax.__version__, "python": platform.python_version()}
    return json.dumps(versions | {name: importlib.metadata.version(name) for name in packages})
