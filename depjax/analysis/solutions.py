"""The θ* against which a report or a figure checks the intervals from one run."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from depjax.analysis.combining import Results
from depjax.analysis.costs import cost_name
from depjax.analysis.errors import as_point, coverage, errors_and_widths, is_interval
from depjax.analysis.results import measure_names
from depjax.analysis.withholding import withhold
from depjax.base.imports import deferred

if TYPE_CHECKING:
    from jaxtyping import PyTree

    from depjax.analysis import limits
else:  # it loads JAX, which only a prediction needs
    limits = deferred("depjax.analysis.limits")

ENTRY = "entry of the solution"
_BLURRED = 0.1
"""An error in θ* of this many half-widths lowers a coverage of 0.95 by about 0.005."""


class Solution(NamedTuple):
    """θ* and its standard error, over the settings and `ENTRY`. θ* is NaN where it is not known."""

    point: xr.DataArray
    error: xr.DataArray
    notes: list[str]

    def point_for(self, values: xr.DataArray) -> xr.DataArray:
        """θ* along the entries of the measure `values`."""
        return self.point.rename({ENTRY: f"{values.name}_1"})

    def at(self, data: xr.Dataset | xr.DataArray) -> Solution:
        """θ* in the settings that `data` has."""
        settings = {dim: data[dim].values for dim in self.point.indexes}
        point, error = (x.sel(settings) for x in (self.point, self.error))
        return Solution(point, error, self.notes)

    def of_entry(self, entry: int) -> Solution:
        """One entry of θ*."""
        point, error = (x.isel({ENTRY: [entry]}) for x in (self.point, self.error))
        return Solution(point, error, self.notes)


def interval_names(data: xr.Dataset, measure: str | None) -> list[str]:
    """`measure` after checking that it is an interval; by default all measures that are."""
    names = [name for name in measure_names(data) if is_interval(data[name])]
    if not names:
        raise ValueError(
            "coverage needs an interval from one run; add the measure BatchMeans or RandomScaling"
        )
    if measure is not None and measure not in names:
        raise ValueError(f"{measure!r} is no interval, so it has no coverage; choose {names[0]!r}")
    return names if measure is None else [measure]


def find_solution(
    results: Results,
    values: xr.DataArray,
    given: PyTree,
    setup: limits.Setup | None,
    trust: bool,
) -> Solution:
    """The θ* that is `given`, or else that of the problem and the stream behind `values`."""
    if (cost := cost_name(values)) != "samples":
        raise ValueError(f"coverage is read at a checkpoint, and not at a budget of {cost}")
    along = f"{values.name}_1"
    if given is not None:
        entries = xr.DataArray(np.zeros(values.sizes[along]), dims=along)
        point = (as_point(given, values, [along]) + entries).rename({along: ENTRY})
        return Solution(point, xr.zeros_like(point), []).at(values)
    if setup is None:
        raise ValueError(
            "coverage needs θ*; give the config with --predict, or the numbers with --solution "
            "(predict= or solution= in Python)"
        )
    found = limits.solutions(results, setup, values, trust).rename({along: ENTRY})
    return Solution(found["point"], found["error"], found.attrs["notes"])


def shares_covered(values: xr.DataArray, solution: Solution, level: float = 0.95) -> xr.Dataset:
    """The coverage over all entries, withheld where θ* is not known well enough to judge it."""
    along, point = f"{values.name}_1", solution.point_for(values)
    is_unknown = point.isnull().any(along)
    found = coverage(values, point.fillna(0), level, pooled=True)
    found = withhold(found, is_unknown, "θ* is not known in this setting")
    half_widths = errors_and_widths(values, point)[1].median("seed").rename({along: ENTRY})
    reason = (
        "θ* is estimated, and its error is more than a tenth of the intervals' half-width; give "
        "θ* with --solution, or take an earlier checkpoint"
    )
    return withhold(found, (solution.error > _BLURRED * half_widths).any(ENTRY), reason)
