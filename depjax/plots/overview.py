"""Choosing the plots that suit a result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import xarray as xr
from matplotlib.figure import Figure

from depjax.analysis.combining import Results
from depjax.analysis.errors import is_interval
from depjax.analysis.families import folded, tuned_for
from depjax.analysis.notes import warned
from depjax.analysis.protocol import prepare
from depjax.analysis.results import (
    by_method,
    entry_dims,
    setting_text,
    shared_dims,
)
from depjax.analysis.solutions import find_solution, interval_names
from depjax.base.checks import flag, real, suggest
from depjax.base.imports import deferred
from depjax.plots.bands import percentiles
from depjax.plots.calibration import draw_coverages
from depjax.plots.layout import NARROWEST, Panel, lay_out
from depjax.plots.methods import (
    MOST_CURVES,
    PARTIAL,
    holds_partial,
    unfolded,
)
from depjax.plots.panels import convergence, heatmaps, per_setting, sensitivity, spread
from depjax.plots.scales import Limits, checked_limits

if TYPE_CHECKING:
    from jaxtyping import PyTree

    from depjax.analysis import limits
else:  # it loads JAX, which only a prediction needs
    limits = deferred("depjax.analysis.limits")

USUAL = ("convergence", "sensitivity", "heatmap")
KINDS = (*USUAL, "coverage")


class View(NamedTuple):
    """A result before and after tuning whose methods share panels, and the panels' first words."""

    label: str
    whole: xr.DataTree
    best: xr.DataTree


def plot_result(
    result: Results,
    measure: str | None = None,
    *,
    kinds: Sequence[str] | None = None,
    criterion: str | None = None,
    tuned: bool = True,
    tuning_seeds: int | None = None,
    maximize: bool | None = None,
    select: Mapping[str, object] | None = None,
    band: str | None = "interval",
    x: str = "samples",
    predict: limits.Setup | None = None,
    compare: str | None = None,
    width: float | None = None,
    share_y: bool = True,
    notes: bool = True,
    xlim: Limits | None = None,
    ylim: Limits | None = None,
    trust: bool = False,
    family: str | None = None,
    one_constant: bool = False,
    optimum: float | None = None,
    solution: PyTree = None,
) -> Figure:
    """Draw one figure with the plots that suit a result. This is what `depjax plot` saves.

    The figure has three kinds of panel. Convergence shows each tuned method on the held-out seeds.
    Sensitivity shows the last reading against a constant. A heat map shows the last reading of a
    method that has two axes.

    A setting is an axis that is not tuned: an axis of the problem or of the stream, or one with
    `tune=False`. Up to four values of the first setting get panels of their own. Any other axis
    that a panel has no room for is held at its middle value, which the panel's title states.

    Args:
        result: A sweep's result, or several results, as for `depjax.analysis.report`. The figure
            of a partial result says so in its title.
        measure: The measure to draw; by default the first scalar one that is not optimistic.
        kinds: Some of "convergence", "sensitivity" and "heatmap"; by default all that apply.
            "coverage" draws how often the intervals from one run hold θ*.
        criterion: The measure that tunes; by default `measure`.
        tuned: If false, the convergence panels show several values of each method's constant.
        tuning_seeds: How many seeds tune; by default half of them.
        maximize: True if a larger criterion is better, and False if a smaller one is. The default
            follows the direction that the result stores.
        select: One value for each of some axes, or for `method`. A value for `samples` ends the
            runs at that checkpoint.
        band: The band around each curve, as for `plot_band`.
        x: The cost, as for `depjax.analysis.report`. The curves are drawn against the mean cost.
            Tuning, sensitivity and heat maps compare the runs at an equal cost.
        predict: The problem, stream and measures, as for `depjax.analysis.report`. The convergence
            panels then show the statistical limit.
        compare: A setting, such as the sampler. Each method gets a panel, in which up to eight
            values of the setting are curves. Each value is tuned separately.
        width: The figure's exact width in inches, such as 3.25 for a journal's column. The fonts
            then have 7 and 8 points, and the default of `kinds` is convergence alone.
        share_y: Whether panels of one kind have the same y-range.
        notes: If false, warnings and small print go to standard error and not into the figure.
        xlim: The low and the high end of the x-axis of the convergence panels. An end that is
            None follows the data.
        ylim: The same for the measure, on every y-axis and on the colour scale of the heat maps.
        trust: Whether to compare results whose agreement cannot be checked.
        family: The axis whose values are the instances of a family of problems. A curve is then the
            median of the instances' means, and the band "interval" becomes "10-90".
        one_constant: Tune one constant for the whole family, and not one for each instance.
        optimum: The value that `measure` tends to. The figure then shows the gap to this value.
        solution: θ* for the kind "coverage". By default it comes from `predict`.

    Examples:
        >>> import xarray as xr
        >>> data = xr.Dataset({"gap": (("seed", "samples"), [[1.0, 0.1]])}, {"samples": [1, 100]})
        >>> len(plot_result(xr.DataTree.from_dict({"psgd": data})).axes)
        1
    """
    kinds = [kinds] if isinstance(kinds, str) else kinds
    for kind in kinds or ():
        if kind not in KINDS:
            raise ValueError(f"unknown kind of plot {kind!r}{suggest(kind, KINDS)}")
    if width is not None:
        width = real("width", width, above=0)
        if not NARROWEST <= width <= 40:
            raise ValueError(f"width is in inches, from {NARROWEST} to 40; got {width:g}")
    share_y, notes = flag("share_y", share_y), flag("notes", notes)
    xlim, ylim = checked_limits("xlim", xlim), checked_limits("ylim", ylim)
    band = "10-90" if family is not None and band == "interval" else band
    is_median = percentiles(band) is not None
    tunes = tuned and set(kinds or USUAL) != {"heatmap"}
    whole, best, name, axis, small_print = prepare(
        result,
        measure,
        criterion,
        tunes,
        tuning_seeds,
        bool(maximize),
        select,
        x,
        compare,
        minimize=maximize is False,
        trust=trust,
        family=family,
        one_constant=flag("one_constant", one_constant),
        optimum=optimum,
    )
    unfolded_whole, first = whole, next(iter(by_method(whole).values()))
    if not kinds and (solution is not None or (predict and is_interval(first[name]))):
        kinds = ["coverage"]
    elif not kinds and width is not None:
        kinds = ["convergence"]
    has_coverage = "coverage" in (kinds or ())
    if (predict or has_coverage) and (family is not None or optimum is not None):
        raise ValueError("a limit or a coverage cannot be drawn with --family or with --optimum")
    if family is not None:
        small_print.append("Each instance counts with the mean of its seeds.")
        if whom := tuned_for(by_method(best), family):
            small_print.append(f"Constants are tuned for {whom}.")
        whole, best = folded(whole, family), folded(best, family)
        first = next(iter(by_method(whole).values()))
    options = {"measure": name, "band": band, "ylim": ylim}
    shared = [dim for dim in shared_dims(first, name) if first.sizes[dim] > 1 and dim != axis]
    limit = None
    if has_coverage:
        names = interval_names(first, measure)
        truth = find_solution(result, first[names[0]], solution, predict, trust)
        draw = functools.partial(draw_coverages, names=names, solution=truth)
        settings = [dim for dim in shared if dim not in entry_dims(first[name])]
        small_print += truth.notes
    if predict is not None and set(kinds or USUAL) != {"coverage"}:
        if "convergence" not in (kinds or USUAL):
            raise ValueError(
                "the statistical limit is drawn on the convergence plot; add that kind"
            )
        counts = first["samples"].values[first["samples"].values > 0]
        counts = counts[spread(len(counts), 12)]
        found = limits.statistical_limit(result, predict, first, name, counts.tolist())
        limit, small_print = found["limit"], small_print + found.attrs["notes"]
        if is_median:
            small_print.append("Note: the limit bounds the mean; a median may lie below it.")
    small_print += _withheld(whole, best, name)
    views = _compared(whole, best, axis, small_print)
    makers: dict[str, Callable[[View], dict[Hashable, list[Panel]]]] = {
        "convergence": lambda view: {
            "": convergence(view.best, shared, options | {"xlim": xlim}, limit, axis)
        },
        "sensitivity": lambda view: sensitivity(view.whole, view.best, shared, options),
        "heatmap": lambda view: {"": heatmaps(view.whole, name, ylim)},
        "coverage": lambda view: {"": per_setting(view.best, settings, lambda _: [], draw, False)},
    }
    groups: list[list[Panel]] = []
    for kind in dict.fromkeys(kinds or USUAL[: 3 if family is None else 2]):
        alike: dict[Hashable, list[Panel]] = {}
        for view in [View("", unfolded_whole, best)] if kind == "heatmap" else views:
            for key, panels in makers[kind](view).items():
                alike.setdefault(key, []).extend(_titled(view.label, panels))
        if kinds and not any(alike.values()):
            needed = "two axes" if kind == "heatmap" else "an axis"
            raise ValueError(f"a {kind} plot needs a method with {needed} of two or more values")
        groups += filter(None, alike.values())
    held = [d for d in shared_dims(first, name) if first.sizes[d] == 1 and d in first.coords]
    pinned = setting_text({dim: first[dim][0] for dim in held})
    heading = "; ".join(filter(None, [PARTIAL if holds_partial(result) else "", pinned]))
    return lay_out(groups, heading, small_print, width, share_y, notes)


def _withheld(whole: xr.DataTree, best: xr.DataTree, measure: str) -> list[str]:
    """The reasons for the readings, and for the choices of a constant, that are missing."""
    drawn = [data[measure] for result in (whole, best) for data in by_method(result).values()]
    reasons = [x.attrs["withheld"] for x in drawn if "withheld" in x.attrs and x.isnull().any()]
    return [f"Withheld: {reason.rstrip('.')}." for reason in dict.fromkeys(reasons)]


def _compared(
    whole: xr.DataTree, best: xr.DataTree, axis: str | None, notes: list[str]
) -> list[View]:
    """The result as it is, or for each method one whose "methods" are the values of `axis`."""
    if axis is None:
        return [View("", whole, best)]
    views, tuned = [], by_method(best)
    size = next(iter(tuned.values())).sizes[axis]
    if size > MOST_CURVES:
        notes.append(warned(f"only {MOST_CURVES} of the {size} values of {axis!r} are drawn"))
    for label, data in by_method(whole).items():
        parts = [
            unfolded(one.isel({axis: spread(size, MOST_CURVES)}), axis)
            for one in (data, tuned[label])
        ]
        trees = [{f"value {i}": one for i, one in enumerate(part.values())} for part in parts]
        views.append(View(label, *map(xr.DataTree.from_dict, trees)))
    return views


def _titled(label: str, panels: list[Panel]) -> list[Panel]:
    return [Panel("; ".join(filter(None, [label, title])), draw) for title, draw in panels]
