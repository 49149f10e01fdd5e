"""The tables of how fast a measure falls: slopes, samples to ε, and their exponent."""

from collections.abc import Sequence

import numpy as np

from depjax.analysis.costs import amount, at_budget
from depjax.analysis.exponents import sample_exponent
from depjax.analysis.rates import fit_rate, samples_to_reach
from depjax.analysis.results import COST, positions, tuned_axes
from depjax.analysis.rows import Cell, Rows, at, withheld_notes
from depjax.analysis.table import Interval, Table
from depjax.analysis.tuning import other_checkpoint
from depjax.base.checks import counted, real


def rates(rows: Rows, window: Sequence[float] | None) -> Table | None:
    """The slope of each mean curve on logarithmic axes."""
    usual = max(rows.horizon / 100, 1), rows.horizon
    grids = [data["samples"] for data in rows.methods.values()]
    if window is None and any(((n >= usual[0]) & (n <= usual[1])).sum() < 2 for n in grids):
        return None
    span = usual if window is None else window
    fits = rows.each(lambda x: fit_rate(x.drop_vars(COST, errors="ignore"), span, level=rows.level))
    notes = withheld_notes(fits.values())
    has_slopes = any(np.isfinite(fit.estimate).any() for fit in fits.values())
    if window is None and not has_slopes and not notes:
        return None
    windows = {fit.attrs["window"] for fit in fits.values()}
    start, stop = min(min(windows)), max(map(max, windows))
    if len(windows) > 1:
        notes.append("The methods have different checkpoints in the window.")
    means = rows.each(lambda x: x.sel(samples=slice(start, stop)).mean("seed", skipna=False))
    if any(((mean <= 0) & (mean > -np.inf)).any() for mean in means.values()):
        notes.append("n/a: the mean is not positive throughout the window.")
    notes += _what_bends_a_fit(rows, start)
    caption = f"Log-log slope of the mean {rows.title}, {start:,.0f} to {stop:,.0f} samples"
    return rows.table(
        ["slope"],
        lambda label, cell: [Interval.of(at(fits[label], cell), "diverged")],
        caption + rows.intervals,
        notes,
    )


def samples(rows: Rows, eps: float | Sequence[float] | None) -> Table | None:
    """The samples, or the cost, until each mean curve reaches the tolerances."""
    if eps is None:
        finals = rows.each(lambda x: at_budget(x).mean("seed", skipna=False).values.ravel())
        scores = np.concatenate(list(finals.values()))
        positive = scores[np.isfinite(scores) & (scores > 0)]
        if rows.first.sizes["samples"] < 2 or not positive.size or (scores < 0).any():
            return None
        eps = 10 ** min(np.ceil(np.log10(np.median(positive))), 308)
    tolerances = np.atleast_1d(real("eps", eps, array=True))
    reached = rows.each(
        lambda x: [
            samples_to_reach(x, e, level=rows.level, maximize=rows.maximized) for e in tolerances
        ]
    )
    spans = rows.each(lambda x: positions(x, "samples"))

    def fill(label: str, cell: Cell) -> list[object]:
        span = at(spans[label], cell)
        cells: list[object] = []
        for one in (at(counts, cell) for counts in reached[label]):
            at_once = one.estimate == span.min() and not one.high > span.min()
            beyond = f"> {amount(float(span.max()))}"
            cells += [f"≤ {amount(float(span.min()))}" if at_once else Interval.of(one, beyond)]
            cells += [None if np.isnan(one.estimate) else int(one.censored)]
        return cells

    columns = [f"{what} {x:g}" for x in tolerances for what in (f"{rows.x} to", "censored at")]
    spent = rows.x[:1].upper() + rows.x[1:]
    there, short = ("above", "below") if rows.maximized else ("below", "above")
    caption = f"{spent} until the mean {rows.title} stays at or {there} ε{rows.intervals}"
    limit = "the budget" if rows.x == "samples" else "the end of that method's runs"
    notes = [
        f"Censored: the runs, out of {rows.seeds}, that end {short} ε. > means beyond {limit}."
    ]
    notes += withheld_notes(one for found in reached.values() for one in found)
    if any(tuned_axes(x) and other_checkpoint(x) is not None for x in rows.methods.values()):
        notes.append(f"The constants suit {_suited(rows)}.")
    return rows.table(columns, fill, caption, notes)


def exponent(
    rows: Rows, eps: float | Sequence[float] | None, window: Sequence[float] | None
) -> Table:
    """The exponent between two tolerances, or without them in the window."""
    tolerances = np.unique([] if eps is None else real("eps", eps, array=True))
    has_range = tolerances.size > 1
    fits = rows.each(
        lambda x: sample_exponent(
            x.assign_attrs(direction="maximize" if rows.maximized else "minimize"),
            tolerances if has_range else None,
            window=None if has_range else window,
            level=rows.level,
        )
    )

    def fill(label: str, cell: Cell) -> list[object]:
        fit = at(fits[label], cell)
        found = Interval.of(fit, "diverged" if fit.diverged else "∞")
        if has_range:
            span = [None if np.isnan(fit[end]) else int(fit[end]) for end in ("first", "last")]
            return [found, *span, int(fit.censored)]
        means = [float(fit[end]) for end in ("first_eps", "last_eps")]
        return [found, *(means if np.isfinite(found.estimate) else [None, None])]

    starts, stops = (
        np.concatenate([fit[end].values.ravel() for fit in fits.values()])
        for end in ("first", "last")
    )
    caption = f"Exponent p of the {rows.x} N ∝ 1/εᵖ until the mean {rows.title} reaches ε"
    notes = withheld_notes(fits.values())
    if has_range:
        columns = ["exponent", "first checkpoint", "last checkpoint", "censored"]
        caption += f", for ε from {tolerances[-1]:g} to {tolerances[0]:g}"
        censored = f"the runs, out of {rows.seeds}, that end above {tolerances[0]:g}"
        notes.insert(0, f"Censored: {censored}. They stay in the mean.")
    else:
        columns = ["exponent", "from ε", "to ε"]
        if np.isfinite(starts).any():
            caption += f", fitted from {np.nanmin(starts):,.0f} to {np.nanmax(stops):,.0f} samples"
    notes += _what_bends_a_fit(rows, np.fmin.reduce(starts))
    return rows.table(columns, fill, caption + rows.intervals, notes)


def _what_bends_a_fit(rows: Rows, start: float) -> list[str]:
    notes = []
    if start < 10 * (time := rows.first.attrs.get("relaxation_time", 0)) < np.inf:
        each = f"{time:,.6g} sample{'' if time == 1 else 's'}"
        notes.append(f"The window starts within 10 relaxation times ({each} each).")
    if "criterion" in rows.first.attrs:
        notes.append(f"The constants suit {_suited(rows)}, which can steepen the slope.")
    return notes


def _suited(rows: Rows) -> str:
    """What the constants were chosen for."""
    usual = "the last checkpoint" if rows.x == "samples" else "the budget"
    tuned = [data for data in rows.methods.values() if tuned_axes(data)] or [rows.first]
    ends = dict.fromkeys(map(other_checkpoint, tuned))
    return " or ".join(usual if n is None else f"runs of {counted(n, 'sample')}" for n in ends)
