"""The part of an unfinished sweep's result on which its methods can be compared."""

import numpy as np
import xarray as xr

from depjax.analysis.results import by_method, measure_names, with_methods


def is_partial(result: xr.DataTree) -> bool:
    """Whether the result is that of a sweep that has not finished."""
    return bool(result.root.attrs.get("partial", 0))


def so_far(result: xr.DataTree, cut_runs: bool) -> xr.DataTree:
    """`result` without the seeds that no method has begun.

    With `cut_runs`, it also ends at the last checkpoint that every run which has begun has reached.
    """
    methods = by_method(result)
    reached = [last_checkpoint(data) for data in methods.values()]
    seeds = sorted(
        {seed for last in reached for seed in last.dropna("seed", how="all")["seed"].values}
    )
    if not seeds:
        raise ValueError("the sweep has no readings yet; wait until it has saved some")
    end = np.nanmin([float(last.min()) for last in reached]) if cut_runs else np.inf
    for label, data in methods.items():
        is_kept = data["samples"] <= max(end, data["samples"].min())
        methods[label] = data.sel(seed=seeds, samples=is_kept.values)
    return with_methods(result, methods)


def last_checkpoint(data: xr.Dataset) -> xr.DataArray:
    """For each run, the last checkpoint with any reading. It is NaN if the run has not begun."""
    has_reading = xr.DataArray(False)
    for name in measure_names(data):
        dims = data[name].dims
        has_reading = has_reading | data[name].notnull().any(dims[dims.index("samples") + 1 :])
    return data["samples"].where(has_reading).max("samples")
