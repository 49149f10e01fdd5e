"""The labelled tree that a sweep returns."""

from __future__ import annotations

import functools
import importlib.metadata
import io
import json
import platform
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import depjax
from depjax.base.checks import warn
from depjax.base.files import encode_netcdf
from depjax.base.imports import deferred
from depjax.base.resources import available_memory
from depjax.measures.stationarity import smoothness_error
from depjax.sweeps.collector import Collector
from depjax.sweeps.experiment import Experiment
from depjax.sweeps.jobs import Job
from depjax.sweeps.loading import FORMAT_VERSION

if TYPE_CHECKING:
    import xarray as xr
else:
    xr = deferred("xarray")


class VoidMeasures(ValueError):
    """Every run's readings rest on a smoothness that is too small."""


def check_fits(experiment: Experiment, jobs: list[Job] | None = None) -> None:
    """Refuse a result too large for memory. Without `jobs`, each measure counts as a scalar."""
    widths = {label: len(cell.measures) for label, cell in experiment.cells.items()}
    for job in jobs or ():
        widths[job.label] = sum(r.value.size for r in job.program.shapes["readings"].values())
        widths[job.label] += experiment.timed + len(job.program.shapes["costs"])
    runs = {label: experiment.num_cells(label) for label in widths}
    size = 8 * len(experiment.checkpoints) * sum(runs[label] * widths[label] for label in widths)
    if 2 * size > (free := available_memory()):
        raise ValueError(
            f"the result would take {size / 1e9:,.1f} GB ({sum(runs.values()):,} runs at "
            f"{len(experiment.checkpoints)} checkpoints), twice that while it is written, and "
            f"{free / 1e9:,.1f} GB of memory is free; use fewer seeds, axis values or checkpoints"
        )


def check_names(collectors: dict[str, Collector], in_file: bool) -> None:
    """Refuse now any name or label that the result, or its file, could not hold."""
    for label, name in _node_names(collectors).items():
        if name != label:
            warn(
                f"method {label!r} is result[{name!r}], since a tree's names are paths; "
                "dj.analysis.by_method(result) has it under its own label"
            )
    try:
        nodes = {k: c.dataset().isel(seed=[0], samples=[0]) for k, c in collectors.items()}
        tree = _tree(nodes, {})
        if in_file:
            with xr.open_datatree(io.BytesIO(encode_netcdf(tree)), engine="h5netcdf") as read:
                if not read.equals(tree):
                    raise ValueError("it would read back with others")
    except Exception as error:  # xarray, h5netcdf and HDF5 each fail in their own way
        names = sorted({str(name) for c in collectors.values() for name in c.names})
        raise ValueError(
            f"a result cannot hold one of the names {names}, or an axis's labels: {error}"
        ) from None


def _node_names(labels: Collection[str]) -> dict[str, str]:
    """A node's name is a path in the tree and in the file; its attribute `label` is exact."""
    names: dict[str, str] = {}
    for label in labels:
        name = label.replace("/", "∕").replace("\0", " ") + "_" * (label in (".", ".."))
        while name in names.values():
            name += "_"
        names[label] = name
    return names


def _tree(nodes: dict[str, xr.Dataset], attrs: dict[str, Any]) -> xr.DataTree:
    children = {name: xr.DataTree(nodes[label]) for label, name in _node_names(nodes).items()}
    return xr.DataTree(xr.Dataset(attrs=attrs), children)


def build_result(
    collectors: dict[str, Collector], attrs: dict[str, Any], computed: Collection[str] | None = None
) -> xr.DataTree:
    """The finished tree. Says which new runs diverged, and refuses a smoothness that fails all."""
    uncertified = sum(int((c.excess_slope > 0).sum()) for c in collectors.values())
    if uncertified:
        message = smoothness_error(max(c.excess_slope.max() for c in collectors.values()))
        if uncertified == sum(int((~c.diverged).sum()) for c in collectors.values()):
            raise VoidMeasures(message)
        warn(f"{uncertified} runs read NaN at some checkpoints, because there {message}")
    for label in collectors if computed is None else computed:
        if count := int(collectors[label].diverged.sum()):
            total = collectors[label].diverged.size
            warn(f"method {label!r}: {count} of {total} runs diverged, and read +inf from then on")
    nodes = {label: collector.dataset() for label, collector in collectors.items()}
    header = {
        "depjax_kind": "result",
        "format_version": FORMAT_VERSION,
        "versions": _versions(),
        "precision": " or ".join(sorted({node.attrs["precision"] for node in nodes.values()})),
        "diverged_runs": sum(int(c.diverged.sum()) for c in collectors.values()),
    }
    return _tree(nodes, header | attrs)


@functools.cache
def _versions() -> str:
    packages = ("jax", "jaxlib", "optax", "equinox", "numpy", "scipy", "xarray")
    versions = {"depjax": depjax.__version__, "python": platform.python_version()}
    return json.dumps(versions | {name: importlib.metadata.version(name) for name in packages})
