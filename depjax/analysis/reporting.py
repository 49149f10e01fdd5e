"""The whole protocol applied to results, as tables."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from depjax.analysis.combining import Results, named_results
from depjax.analysis.comparison import compare as paired
from depjax.analysis.costs import BUDGET, amount, budget_text, final
from depjax.analysis.directions import trend_of, undeclared
from depjax.analysis.intervals import FEWEST_FOR_SKEW, mean_interval
from depjax.analysis.notes import set_aside
from depjax.analysis.partial import is_partial
from depjax.analysis.protocol import prepare
from depjax.analysis.rates import fit_rate, samples_to_reach
from depjax.analysis.results import (
    COST,
    by_method,
    describe,
    direction,
    entry_dims,
    index_of,
    measure_names,
    own_axes,
    pick_method,
    positions,
    value_label,
)
from depjax.analysis.rows import Cell, Rows, at, withheld_notes
from depjax.analysis.summary import summary
from depjax.analysis.table import Interval, Table
from depjax.base.checks import counted, flag, real, suggest
from depjax.base.imports import deferred

if TYPE_CHECKING:
    from depjax.analysis import limits
else:  # it loads JAX, which only a prediction needs
    limits = deferred("depjax.analysis.limits")

USUAL = ("scores", "differences", "rates", "samples", "limit")
_NEEDS = {
    "differences": "two methods and a tuned baseline, or a shared axis to compare along",
    "rates": "a window, or an error that is positive at two checkpoints of the last two decades",
    "samples": "a tolerance eps",
    "limit": "the config to predict from",
}


def report(
    result: Results,
    measure: str | None = None,
    *,
    criterion: str | None = None,
    tuned: bool = True,
    tuning_seeds: int | None = None,
    maximize: bool | None = None,
    baseline: str | float | None = None,
    window: Sequence[float] | None = None,
    eps: float | Sequence[float] | None = None,
    select: Mapping[str, object] | None = None,
    level: float = 0.95,
    x: str = "samples",
    predict: limits.Setup | None = None,
    compare: str | None = None,
    tables: Sequence[str] | None = None,
    notes: bool = True,
    trust: bool = False,
) -> dict[str, Table]:
    """Tune each method on some seeds, and tabulate the other seeds, as `depjax report` does.

    Each table has a row for every method in every setting. A setting is one value of each axis that
    is not tuned. A number that cannot be trusted reads "n/a", and a note under the table gives the
    reason. Warnings are written under the first table too, so that they are saved with it.

    Args:
        result: A sweep's result, or a list or dict of results with the same problem, stream and
            seeds. If two results use one label, their keys are added to that label.
        measure: The measure to compare. The default is the first scalar measure that is not
            optimistic, and the table "scores" then shows the other scalar measures beside it.
        criterion: The measure that tunes; by default `measure`.
        tuned: If false, every value of a method's own axes gets a row, and all seeds count.
        tuning_seeds: How many seeds tune; by default half.
        maximize: Whether more is better, for a criterion that declares no direction. It also
            applies to a `measure` that declares none and that the runs drive upwards.
        baseline: The method that the others are compared with; by default the first. With
            `compare`, give a value of that axis instead.
        window: The first and last checkpoint of the rate fit; by default the last two decades.
        eps: Tolerances for samples to ε; by default the power of ten above the median score. A
            measure that is maximized has no default.
        select: One value for some axes, such as `{"c": 0.3}`. A value for `samples` ends the runs
            at that checkpoint. A value for the cost `x` sets the budget. A label for `method`
            keeps only that method.
        level: The confidence level.
        x: The cost: "samples", or in a timed sweep "seconds", "updates", "gradients" or a count
            that the methods keep. Methods are tuned and compared at the largest budget that all
            their runs reach, and the table "samples" counts this cost. Rates stay against samples.
        predict: The `(problem, stream, measures)` of the sweep. This adds the table "limit", which
            divides each method's error by the least error that `depjax.theory.predict` allows.
        compare: A shared axis, such as the sampler. Its values are compared with each other, for
            each method. Each value is tuned separately, and all values get the same budget.
        tables: The names of the tables to make. The default is all that apply, except "summary".
            The summary has a row for each method and a column for each setting.
        notes: If false, nothing is written under the tables or marked with †. The notes go to
            standard error instead.
        trust: Take it as given that several results, or a result and `predict`, have the same
            problem, stream and measures, where that cannot be checked. A known difference is
            still refused.

    Returns:
        The tables by name: "scores" and, where they apply, "differences", "rates", "samples" and
        "limit". With `tables`, only those tables are returned.

    Examples:
        >>> import xarray as xr
        >>> data = xr.Dataset({"gap": (("seed", "samples"), [[1.0]] * 8)}, {"samples": [1000]})
        >>> report(xr.DataTree.from_dict({"psgd": data}))["scores"].columns
        ['method', 'gap', 'diverged']
    """
    wanted = list(dict.fromkeys([tables] if isinstance(tables, str) else tables or ()))
    whole, best, name, axis, small_print = prepare(
        result,
        measure,
        criterion,
        tuned,
        tuning_seeds,
        bool(maximize),
        select,
        x,
        compare,
        minimize=maximize is False,
        trust=flag("trust", trust),
    )
    rows = Rows(by_method(best), name, level, axis, flag("notes", notes))
    others = [n for n in measure_names(rows.first) if n != name and not entry_dims(rows.first[n])]
    if baseline is not None:
        _find_baseline(rows, baseline)
    if rows.seeds == 1:
        small_print.append("Note: one seed gives no intervals.")
    elif rows.seeds < FEWEST_FOR_SKEW:
        small_print.append(f"Note: with {rows.seeds} seeds, intervals assume nearly normal values.")
    # Only these tables need to know whether more or less of the measure is better.
    rises = trend_of(by_method(whole), name) > 0
    if rises and (eps is not None or {"samples", "summary"} & set(wanted)):
        raise undeclared(name)
    is_reward = rises or rows.maximized
    makers = {
        "scores": lambda: _scores(
            rows, [name, *others] if measure is None else [name], small_print
        ),
        "differences": lambda: _differences(rows, baseline),
        "rates": lambda: None if is_reward and window is None else _rates(rows, window),
        "samples": lambda: None if is_reward and eps is None else _samples(rows, eps),
        "limit": lambda: None if predict is None else _limit(rows, result, predict, trust),
        "summary": lambda: summary(rows, small_print),
    }
    made = {}
    for key in wanted or USUAL:
        if key not in makers:
            raise ValueError(f"there is no table {key!r}{suggest(key, makers)}")
        if (table := makers[key]()) is not None:
            made[key] = table
        elif wanted:
            raise ValueError(f"this result gives no table {key!r}, which needs {_NEEDS[key]}")
    if any(map(is_partial, named_results(result).values())):
        for key, table in made.items():
            made[key] = dataclasses.replace(table, caption=f"Partial result. {table.caption}")
    if not notes:
        set_aside([*(note for table in made.values() for note in table.notes), *small_print])
        made = {key: dataclasses.replace(table, notes=()) for key, table in made.items()}
    return made


def _scores(rows: Rows, names: list[str], small_print: list[str]) -> Table:
    scores = {name: rows.each(rows.score, name) for name in names}
    has_budget = rows.x != "samples"

    def fill(label: str, cell: Cell) -> list[object]:
        cells = [at(scores[name][label], cell) for name in names]
        budget = [at(rows.first[BUDGET], cell)] if has_budget else []
        return [*budget, *cells, rows.diverged(label, cell)]

    columns, notes = [rows.x] if has_budget else [], []
    for name in names:
        text = describe(rows.first[name])
        columns.append(f"{name} (optimistic)" if "optimistic" in text else name)
        text += _extra_samples(rows, name)
        if text != name:
            notes.append(f"{name}: {text}.")
    notes += withheld_notes(one for found in scores.values() for one in found.values())
    notes += rows.tuning + small_print
    caption = f"Mean of {rows.scored} {budget_text(rows.first)}{rows.intervals}"
    return rows.table([*columns, "diverged"], fill, caption, notes)


def _extra_samples(rows: Rows, name: str) -> str:
    """What a post-processed measure spends beyond the run."""
    totals = [data.coords.get(f"{name}_samples") for data in rows.methods.values()]
    most = max((int(total.max()) for total in totals if total is not None), default=None)
    if most is None:
        return ""
    if rows.x != "samples":
        return f", whose extra samples are not in the {rows.x}"
    return f", using up to {most:,} samples in all"


def _find_baseline(rows: Rows, wanted: str | float) -> str | int:
    """A method's label, or a position along the compared axis."""
    if rows.axis is None:
        return pick_method(rows.methods, str(wanted))
    return index_of(rows.first[rows.axis], wanted)


def _differences(rows: Rows, wanted: str | float | None) -> Table | None:
    finals = rows.each(final)
    if rows.axis is not None:
        baseline = 0 if wanted is None else _find_baseline(rows, wanted)
        name = value_label(rows.first[rows.axis][baseline])
        references = {label: x.isel({rows.axis: baseline}) for label, x in finals.items()}
    else:
        baseline = name = next(iter(rows.methods)) if wanted is None else str(wanted)
        data = rows.methods[name]
        loose = [axis for axis in own_axes(data) if data.sizes[axis] > 1]
        if loose and wanted is not None:
            raise ValueError(
                f"the baseline {name!r} is not tuned; select one value of {loose[0]!r}"
            )
        if loose or len(rows.methods) < 2:
            return None
        references = dict.fromkeys(finals, finals[name].squeeze(own_axes(data), drop=True))
    difference, ratio = (
        {label: paired(x, references[label], as_ratio, rows.level) for label, x in finals.items()}
        for as_ratio in (False, True)
    )
    reasons: list[xr.Dataset] = []

    def fill(label: str, cell: Cell) -> list[object]:
        d, r = at(difference[label], cell), at(ratio[label], cell)
        if (label if rows.axis is None else cell[rows.axis]) == baseline:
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


def _rates(rows: Rows, window: Sequence[float] | None) -> Table | None:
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
    if start < 10 * (time := rows.first.attrs.get("relaxation_time", 0)) < np.inf:
        each = f"{time:,.6g} sample{'' if time == 1 else 's'}"
        notes.append(f"The window starts within 10 relaxation times ({each} each).")
    if "criterion" in rows.first.attrs:
        end = "last checkpoint" if rows.x == "samples" else "budget"
        notes.append(f"The constants suit the {end}, which can steepen the slope.")
    caption = f"Log-log slope of the mean {rows.title}, {start:,.0f} to {stop:,.0f} samples"
    return rows.table(
        ["slope"],
        lambda label, cell: [Interval.of(at(fits[label], cell), "diverged")],
        caption + rows.intervals,
        notes,
    )


def _samples(rows: Rows, eps: float | Sequence[float] | None) -> Table | None:
    if eps is None:
        finals = rows.each(lambda x: final(x).mean("seed", skipna=False).values.ravel())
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
    return rows.table(columns, fill, caption, notes)


def _limit(rows: Rows, results: Results, setup: limits.Setup, trust: bool) -> Table:
    found = limits.statistical_limit(
        results, setup, rows.first, rows.measure, [rows.horizon], trust
    )
    found = found.isel(samples=0)
    optimum, room = found["at_solution"], found["limit"] - found["at_solution"]
    # At the limit, an error lies above its value at θ*, and a reward lies below it.
    sizes = {"minimize": room, "maximize": -room, None: abs(room)}
    size = sizes[direction(rows.first[rows.measure])]
    room = room.where(size > 1e-13 * abs(optimum))

    def ratio_to_limit(values: xr.DataArray) -> xr.Dataset:
        ends = final(values)
        ratios = ((ends - optimum) / room.fillna(1)).where(~np.isinf(ends), np.inf)
        ratios.attrs = {key: text for key, text in values.attrs.items() if key == "withheld"}
        return mean_interval(ratios, rows.level)

    ratios = rows.each(ratio_to_limit)
    notes = ["At 1, no method that sees only the stream's gradients does better on a long run."]
    if (abs(optimum) > 1e-4 * size).any():
        gap = "shortfall from" if (room < 0).any() else "excess over"
        notes.append(f"The ratio is of the {gap} the value at θ*.")
    notes += withheld_notes(ratios.values())
    notes += found.attrs["notes"]

    def fill(label: str, cell: Cell) -> list[object]:
        here, data = at(found, cell), at(rows.methods[label], cell)
        if np.isnan(here["limit"]):
            return [np.nan, None, None]
        ends, radius = limits.distances(data, setup, rows.measure, here), limits.near_radius(here)
        if ends is None:
            notes.append("Whether the runs ended near θ* could not be checked; record Parameters.")
        if errors := here["prediction"].item().standard_errors:
            share = errors["trace"] / (np.trace(here["prediction"].item().covariance) or np.inf)
            notes.append(f"A limit is estimated to {share:.1%}, which its interval leaves out.")
        near = None if ends is None else f"{np.sum(ends <= radius)} within {radius:.2g}"
        ratio = None if np.isnan(at(room, cell)) else at(ratios[label], cell)
        return [float(here["limit"]), ratio, near]

    caption = f"Mean {rows.title} over its statistical limit {budget_text(rows.first)}"
    caption += f", {counted(rows.seeds, 'seed')}{rows.intervals}"
    table = rows.table(["limit", "ratio to limit", "runs near θ*"], fill, caption, notes)
    return dataclasses.replace(table, notes=list(dict.fromkeys(table.notes)))
