"""The whole protocol applied to results, as tables."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from depjax.analysis.combining import Results, named_results
from depjax.analysis.costs import BUDGET, budget_text, final
from depjax.analysis.directions import trend_of, undeclared
from depjax.analysis.errors import is_interval
from depjax.analysis.families import USUAL_PERCENTS
from depjax.analysis.intervals import FEWEST_FOR_SKEW, mean_interval
from depjax.analysis.notes import set_aside
from depjax.analysis.partial import is_partial
from depjax.analysis.protocol import prepare
from depjax.analysis.results import by_method, describe, direction, entry_dims, measure_names
from depjax.analysis.rows import Cell, Rows, at, withheld_notes
from depjax.analysis.solutions import find_solution, interval_names
from depjax.analysis.table import Table
from depjax.analysis.tables import speeds
from depjax.analysis.tables.coverage import coverage_table
from depjax.analysis.tables.differences import differences, find_baseline
from depjax.analysis.tables.family import family_table
from depjax.analysis.tables.summary import summary
from depjax.base.checks import counted, flag, suggest
from depjax.base.imports import deferred

if TYPE_CHECKING:
    from jaxtyping import PyTree

    from depjax.analysis import limits
else:  # it loads JAX, which only a prediction needs
    limits = deferred("depjax.analysis.limits")

USUAL = ("scores", "differences", "rates", "samples", "limit")
OWN_ROWS = ("summary", "percentiles", "coverage")
"""The tables whose rows are not one for each method in each setting."""
_NEEDS = {
    "differences": "two methods and a tuned baseline, or a shared axis to compare along",
    "rates": "a window, or an error that is positive at two checkpoints of the last two decades",
    "samples": "a tolerance eps",
    "limit": "the config to predict from",
    "percentiles": "the axis of the instances as --family (family= in Python)",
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
    family: str | None = None,
    one_constant: bool = False,
    percentiles: Sequence[float] | None = None,
    optimum: float | None = None,
    solution: PyTree = None,
    checkpoints: Sequence[float] | None = None,
    entries: Sequence[int] | None = None,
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
            measure that is maximized has no default. The table "exponent" is fitted between the
            largest and the smallest tolerance, or in the window if there are fewer than two.
        select: One value for some axes, such as `{"c": 0.3}`. A value for `samples` ends the runs
            at that checkpoint. A value for the cost `x` sets the budget. A label for `method`
            keeps only that method.
        level: The confidence level.
        x: The cost: "samples", or in a timed sweep "seconds", "updates", "gradients" or a count
            that the methods keep. Methods are tuned and compared at the largest budget that all
            their runs reach, and the table "samples" counts this cost. Rates stay against samples.
        predict: The `(problem, stream, measures)` of the sweep. This adds the table "limit", which
            divides each method's error by the least error that `depjax.theory.predict` allows. It
            also gives θ* to the table "coverage".
        compare: A shared axis, such as the sampler. Its values are compared with each other, for
            each method. Each value is tuned separately, and all values get the same budget.
        tables: The names of the tables to make. The default is all that apply, except "exponent"
            and "summary". The summary has a row for each method and a column for each setting.
            With `family`, the default is "percentiles". With `solution`, it is "coverage".
        notes: If false, nothing is written under the tables or marked with †. The notes go to
            standard error instead.
        trust: Take it as given that several results, or a result and `predict`, have the same
            problem, stream and measures, where that cannot be checked. A known difference is
            still refused.
        family: The axis whose values are the instances of a family of problems. The table
            "percentiles" has the percentiles of the instances' means, and of their samples to ε.
        one_constant: Tune one constant for the whole family, and not one for each instance.
        percentiles: The percentiles over the family; by default 10, 50 and 90.
        optimum: The value that `measure` tends to. Every table then shows the gap to this value,
            and `eps` is such a gap.
        solution: θ* for the table "coverage", as for `coverage`. By default it comes from
            `predict`.
        checkpoints: The checkpoints of the table "coverage"; by default the last.
        entries: The entries of θ*, counted from 0, that get rows of their own in the table
            "coverage". By default, a row holds the mean over all entries.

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
        family=family,
        one_constant=flag("one_constant", one_constant),
        optimum=optimum,
    )
    rows = Rows(by_method(best), name, level, axis, flag("notes", notes))
    others = [n for n in measure_names(rows.first) if n != name and not entry_dims(rows.first[n])]
    if baseline is not None:
        find_baseline(rows, baseline)
    about_intervals = []
    if rows.seeds == 1:
        about_intervals = ["Note: one seed gives no intervals."]
    elif rows.seeds < FEWEST_FOR_SKEW:
        about_intervals = [f"Note: with {rows.seeds} seeds, intervals assume nearly normal values."]
    without_intervals, small_print = small_print, small_print + about_intervals
    # Only these tables need to know whether more or less of the measure is better.
    rises = trend_of(by_method(whole), name) > 0
    if rises and (eps is not None or family or {"samples", "summary", "exponent"} & {*wanted}):
        raise undeclared(name)
    is_reward = rises or rows.maximized
    if optimum is not None and predict is not None:
        raise ValueError("the statistical limit allows for the optimum itself; leave out --optimum")
    if percentiles is not None and family is None:
        raise ValueError(f"percentiles need {_NEEDS['percentiles']}")
    asks_coverage = any(x is not None for x in (solution, checkpoints, entries))
    if not wanted and (asks_coverage or (predict and is_interval(rows.first[name]))):
        wanted = ["coverage"]
    elif not wanted and family is not None:
        wanted = ["percentiles", "limit"] if predict else ["percentiles"]

    def coverage() -> Table:
        names = interval_names(rows.first, measure)
        truth = find_solution(result, rows.first[names[0]], solution, predict, trust)
        return coverage_table(rows, names, truth, checkpoints, entries, small_print)

    percents = USUAL_PERCENTS if percentiles is None else percentiles
    makers = {
        "scores": lambda: _scores(
            rows, [name, *others] if measure is None else [name], small_print
        ),
        "differences": lambda: differences(rows, baseline),
        "rates": lambda: None if is_reward and window is None else speeds.rates(rows, window),
        "samples": lambda: None if is_reward and eps is None else speeds.samples(rows, eps),
        "exponent": lambda: speeds.exponent(rows, eps, window),
        "limit": lambda: None if predict is None else _limit(rows, result, predict, trust),
        "summary": lambda: summary(rows, small_print),
        "percentiles": lambda: (
            family_table(rows, family, percents, eps, baseline, without_intervals)
            if family
            else None
        ),
        "coverage": coverage,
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
    if "instance" in rows.shared and rows.first.sizes["instance"] > 1:
        notes.append("For percentiles over the instances, add --family instance.")
    if "level" in rows.first[rows.measure].attrs and is_interval(rows.first[rows.measure]):
        notes.append("For the coverage of the intervals, add --predict CONFIG or --solution.")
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


def _limit(rows: Rows, results: Results, setup: limits.Setup, trust: bool) -> Table:
    found = limits.statistical_limit(
        results, setup, rows.first, rows.measure, [rows.horizon], trust
    )
    found = found.isel(samples=0)
    optimum, room = found["at_solution"], found["limit"] - found["at_solution"]
    # At the limit, an error lies above its value at θ*, and a reward lies below it.
    sizes = {"minimize": room, "maximize": -room, None: abs(room)}
    size = sizes[direction(rows.first[rows.measure])]
    room = room.where((size > 1e-13 * abs(optimum)) & ~found["has_slope"])

    def ratio_to_limit(values: xr.DataArray) -> xr.Dataset:
        ends = final(values)
        ratios = ((ends - optimum) / room.fillna(1)).where(~np.isinf(ends), np.inf)
        ratios.attrs = {key: text for key, text in values.attrs.items() if key == "withheld"}
        return mean_interval(ratios, rows.level)

    ratios = rows.each(ratio_to_limit)
    notes = ["At 1, no method that sees only the stream's gradients does better on a long run."]
    if ((abs(optimum) > 1e-4 * size) & ~found["has_slope"]).any():
        gap = "shortfall from" if (room < 0).any() else "excess over"
        notes.append(f"The ratio is of the {gap} the value at θ*.")
    if found["has_slope"].any():
        notes.append(
            f"A ratio is withheld where {rows.measure} has a slope at θ*: its noise and bias are "
            "then of first order, and swamp the limit's second-order term. Use a measure that is "
            "least at θ*, such as Distance."
        )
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
