"""The table of percentiles over a family of problems."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from depjax.analysis.comparison import compare as paired
from depjax.analysis.costs import budget_text, final
from depjax.analysis.families import between, percentiles, tuned_for
from depjax.analysis.rates import samples_to_reach
from depjax.analysis.results import positions
from depjax.analysis.rows import Cell, Rows, at, withheld_notes
from depjax.analysis.table import Interval, Rounded, Table
from depjax.analysis.tables.differences import baseline_of
from depjax.analysis.withholding import withhold
from depjax.base.checks import counted, real


def family_table(
    rows: Rows,
    family: str,
    percents: Sequence[float],
    eps: float | Sequence[float] | None,
    baseline: str | float | None,
    small_print: list[str],
) -> Table:
    """Percentiles of each instance's final mean, and of its samples to each tolerance."""
    size = rows.first.sizes[family]
    quantities = {rows.measure: rows.each(lambda x: percentiles(final(x), family, percents))}
    for tolerance in [] if eps is None else np.atleast_1d(real("eps", eps, array=True)):
        quantities[f"{rows.x} to {tolerance:g}"] = {
            label: _costs(rows, data[rows.measure], tolerance, family, percents)
            for label, data in rows.methods.items()
        }
    everything = [found for each in quantities.values() for found in each.values()]
    counts = ["diverged"] if eps is None else ["diverged", "censored"]
    if any(found["unknown"].any() for found in everything):
        counts.append("unknown")
    rival, wins = baseline_of(rows, baseline), {}
    if rival is not None:
        for label, values in rows.each(final).items():
            difference = paired(values, rival.finals[label])["estimate"]
            won = difference > 0 if rows.maximized else difference < 0
            is_withheld = difference.isnull() & ~(abs(values) == np.inf).any("seed")
            wins[label] = won.sum(family).where(~is_withheld.any(family))

    def fill(label: str, cell: Cell) -> list[list[object]]:
        lines = []
        for name, each in quantities.items():
            found = at(each[label], cell)
            line: list[object] = [] if eps is None else [name]
            line += [_cell(found.sel(percentile=percent)) for percent in found["percentile"]]
            line += [int(found[kind]) if kind in found else None for kind in counts]
            if rival is not None:
                is_compared = name == rows.measure and not rival.is_row(rows, label, cell)
                count = float(at(wins[label], cell)) if is_compared else np.nan
                line.append(None if np.isnan(count) else int(count))
            lines.append(line)
        return lines

    columns = [] if eps is None else ["of"]
    columns += [f"{percent:g}%" for percent in everything[0]["percentile"].values]
    columns += counts
    notes = [f"Diverged: the instances, out of {size}, that have a diverged run."]
    if "censored" in counts:
        notes.append("Censored: the other instances whose mean does not reach ε.")
    if "unknown" in counts:
        notes.append(
            "Unknown: the instances whose number is withheld. A percentile that depends on them is "
            "shown as the range in which it lies."
        )
    if rival is not None:
        side = "higher" if rows.maximized else "lower"
        columns.append(f"{side} than {rival.name}")
        notes.append(f"The last column counts the instances with a {side} mean than {rival.name}.")
    notes.append("The percentiles describe these instances, and are no confidence interval.")
    notes += withheld_notes(everything) + rows.tuning + small_print
    caption = (
        f"Percentiles over {counted(size, 'instance')} of the mean {rows.title} "
        f"{budget_text(rows.first)}, on {rows.scored} each"
    )
    heading = "constants"
    if whom := tuned_for(rows.methods, family):
        heading, caption = f"constants for {whom}", f"{caption}, with constants tuned for {whom}"
    return rows.without([family]).long_table(columns, fill, caption, notes, heading)


def _costs(
    rows: Rows, values: xr.DataArray, eps: float, family: str, percents: Sequence[float]
) -> xr.Dataset:
    """Percentiles of the cost of ε. Beyond either end of the checkpoints, only a bound is known."""
    reached = samples_to_reach(values, eps, maximize=rows.maximized)
    cost, span = reached["estimate"], positions(values, "samples")
    has_diverged = (abs(values.isel(samples=-1, drop=True)) == np.inf).any("seed")
    least = cost.where(cost > span.min("samples"), -np.inf)
    least = least.where((cost < np.inf) | cost.isnull() | has_diverged, span.max("samples"))
    found = between(least, cost.fillna(np.inf), family, percents)
    found["censored"] = ((cost == np.inf) & ~has_diverged).sum(family)
    found["unknown"] = cost.isnull().sum(family)
    if "withheld" in reached.attrs:
        found = withhold(found, found["estimate"].isnull(), reached.attrs["withheld"], ["estimate"])
    return found


def _cell(found: xr.Dataset) -> float | Interval:
    estimate = float(found["estimate"])
    if np.isnan(estimate):
        return Interval.of(found)
    return Rounded(estimate, "diverged") if np.isinf(estimate) else estimate
