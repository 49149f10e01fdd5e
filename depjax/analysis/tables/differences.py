"""The table of each method's paired difference to a baseline."""

import dataclasses
from typing import NamedTuple

import numpy as np
import xarray as xr

from depjax.analysis.comparison import compare as paired
from depjax.analysis.costs import budget_text, final
from depjax.analysis.results import index_of, own_axes, pick_method, value_label
from depjax.analysis.rows import Cell, Rows, at, withheld_notes
from depjax.analysis.table import Interval, Table
from depjax.base.checks import counted


class Baseline(NamedTuple):
    """What the rows are compared with."""

    place: str | int
    """A method's label, or a position along the compared axis."""
    name: str
    finals: dict[str, xr.DataArray]
    """For each method, the final readings that its own are paired with."""

    def is_row(self, rows: Rows, label: str, cell: Cell) -> bool:
        """Whether this row is the baseline itself."""
        return (label if rows.axis is None else cell[rows.axis]) == self.place


def find_baseline(rows: Rows, wanted: str | float) -> str | int:
    """A method's label, or a position along the compared axis."""
    if rows.axis is None:
        return pick_method(rows.methods, str(wanted))
    return index_of(rows.first[rows.axis], wanted)


def baseline_of(rows: Rows, wanted: str | float | None) -> Baseline | None:
    """The baseline, or None if the result has nothing to compare."""
    finals = rows.each(final)
    if rows.axis is not None:
        place = 0 if wanted is None else find_baseline(rows, wanted)
        references = {label: x.isel({rows.axis: place}) for label, x in finals.items()}
        return Baseline(place, value_label(rows.first[rows.axis][place]), references)
    name = next(iter(rows.methods)) if wanted is None else str(wanted)
    data = rows.methods[name]
    loose = [axis for axis in own_axes(data) if data.sizes[axis] > 1]
    if loose and wanted is not None:
        raise ValueError(f"the baseline {name!r} is not tuned; select one value of {loose[0]!r}")
    if loose or len(rows.methods) < 2:
        return None
    reference = finals[name].squeeze(own_axes(data), drop=True)
    return Baseline(name, name, dict.fromkeys(finals, reference))


def differences(rows: Rows, wanted: str | float | None) -> Table | None:
    """Each row's difference and ratio to the baseline, with a verdict."""
    if (baseline := baseline_of(rows, wanted)) is None:
        return None
    finals, name, references = rows.each(final), baseline.name, baseline.finals
    difference, ratio = (
        {label: paired(x, references[label], as_ratio, rows.level) for label, x in finals.items()}
        for as_ratio in (False, True)
    )
    reasons: list[xr.Dataset] = []

    def fill(label: str, cell: Cell) -> list[object]:
        d, r = at(difference[label], cell), at(ratio[label], cell)
        if baseline.is_row(rows, label, cell):
            return [None, None, None, "baseline"]
        if np.isnan(d.estimate):
            reasons.append(d)
            return [d, None, None, "withheld"]
        if d.diverged or d.baseline_diverged:
            verdict = f"{int(d.diverged)} diverged against {int(d.baseline_diverged)}"
        elif np.isnan(d.low):
            verdict = "could not be checked"
        elif d.high < 0:
            verdict = "lower"
        elif d.low > 0:
            verdict = "higher"
        else:
            verdict = "not resolved"
        if np.isnan(r.estimate) and "withheld" in r.attrs:
            reasons.append(r)
        elif np.isnan(r.estimate):
            return [d, None, int(d.wins), verdict]
        return [d, Interval.of(r, against=1), int(d.wins), verdict]

    title = rows.title if rows.x == "samples" else f"{rows.title} {budget_text(rows.first)}"
    caption = f"Paired against {name}: {title}, {counted(rows.seeds, 'seed')}{rows.intervals}"
    columns = ["difference", "ratio", f"seeds {'higher' if rows.maximized else 'lower'}", "verdict"]
    table = rows.table(columns, fill, caption, [])
    notes = [*table.notes, *withheld_notes(reasons)]
    if rows.maximized:
        notes.append(f"A higher {rows.measure} is better.")
    if rows.seeds > 1:
        notes.append(
            "Each interval holds by itself; none is widened for the number of comparisons."
        )
    return dataclasses.replace(table, notes=notes)
