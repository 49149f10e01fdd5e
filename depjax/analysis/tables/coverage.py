"""The table of how often the intervals from one run hold the solution, and how wide they are."""

import itertools
from collections.abc import Sequence

import numpy as np
import xarray as xr

from depjax.analysis.errors import coverage, errors_and_widths
from depjax.analysis.intervals import mean_interval
from depjax.analysis.results import describe, entry_dims, index_of
from depjax.analysis.rows import Cell, Rows, at, withheld_notes
from depjax.analysis.solutions import Solution, shares_covered
from depjax.analysis.table import Table
from depjax.base.checks import integer


def coverage_table(
    rows: Rows,
    names: list[str],
    solution: Solution,
    checkpoints: Sequence[float] | None,
    entries: Sequence[int] | None,
    small_print: list[str],
) -> Table:
    """A row for each of the measures `names`, at each checkpoint, and for each entry or for all."""
    grid, size = rows.first["samples"], rows.first.sizes[f"{names[0]}_1"]
    wanted = [rows.horizon] if checkpoints is None else np.atleast_1d(checkpoints).tolist()
    counts = grid.values[sorted({index_of(grid, count) for count in wanted})].tolist()
    picked: list[int | None] = [None]
    if entries is not None:
        listed = np.atleast_1d(entries).tolist()
        picked = [integer("entry", entry, at_least=0, at_most=size - 1) for entry in listed]
    is_pooled = entries is None and size > 1
    found = {
        (label, name, entry): _summary(data[name].sel(samples=counts), solution, entry, rows.level)
        for label, data in rows.methods.items()
        for name, entry in itertools.product(names, picked)
    }

    def fill(label: str, cell: Cell) -> list[list[object]]:
        lines = []
        for name, count, entry in itertools.product(names, counts, picked):
            share, width = (at(x, cell).sel(samples=count) for x in found[label, name, entry])
            line: list[object] = [name, count, *([] if entry is None else [entry]), share]
            if is_pooled:
                line.append(None if np.isnan(share["estimate"]) else float(share["lowest"]))
            is_early = np.isinf(width["estimate"]) and not share["diverged"]
            lines.append([*line, None if is_early else width, int(share["diverged"])])
        return lines

    columns = ["interval", "samples", *([] if entries is None else ["entry"]), "coverage"]
    columns += [*(["lowest entry"] if is_pooled else []), "mean width", "diverged"]
    notes = [f"{name}: {text}." for name in names if (text := describe(rows.first[name])) != name]
    if is_pooled:
        notes.append(
            f"Coverage and width are means over the {size} entries of θ*. Chance alone puts the "
            "coverage of the lowest entry a little below that mean."
        )
    shares = [share for share, _ in found.values()]
    if any(share["diverged"].any() for share in shares):
        notes.append("A diverged run counts as a miss, and its width is infinite.")
    notes += withheld_notes(shares) + solution.notes + rows.tuning + small_print
    caption = (
        f"Share of {rows.scored} whose interval holds θ*, and the interval's full width"
        f"{rows.intervals}"
    )
    return rows.without(entry_dims(rows.first[rows.measure])).long_table(
        columns, fill, caption, notes
    )


def _summary(
    values: xr.DataArray, solution: Solution, entry: int | None, level: float
) -> tuple[xr.Dataset, xr.Dataset]:
    """The coverage and the width, of one entry or on average."""
    along, point = f"{values.name}_1", solution.point_for(values)
    if entry is not None:
        values, point = values.isel({along: [entry]}), point.isel({along: [entry]})
        solution = solution.of_entry(entry)
    share = shares_covered(values, solution, level)
    half_widths = errors_and_widths(values, point)[1]
    share["lowest"] = coverage(values, point)["estimate"].min(along, skipna=False)
    share["diverged"] = (abs(values) == np.inf).any([f"{values.name}_0", along]).sum("seed")
    widths = 2 * half_widths.mean(along, skipna=False).reset_coords(drop=True)
    return share, mean_interval(widths, level)
