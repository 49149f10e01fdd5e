"""Choosing the plots that suit a result."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from depjax.analysis.combining import Results
from depjax.analysis.costs import budget_text, final
from depjax.analysis.notes import warned
from depjax.analysis.protocol import prepare
from depjax.analysis.results import (
    by_method,
    own_axes,
    setting_text,
    shared_dims,
    with_methods,
)
from depjax.base.checks import flag, real, suggest
from depjax.base.imports import deferred
from depjax.plots.bands import percentiles
from depjax.plots.heatmap import color_scale, first_means, plot_heatmap, seed_mean
from depjax.plots.layout import COLUMNS, NARROWEST, Panel, lay_out
from depjax.plots.methods import (
    MOST_CURVES,
    PARTIAL,
    holds_partial,
    look_of,
    plot_convergence,
    plot_sensitivity,
    step_axis,
    unfolded,
)
from depjax.plots.scales import Limits, checked_limits

if TYPE_CHECKING:
    from depjax.analysis import limits
else:  # it loads JAX, which only a prediction needs
    limits = deferred("depjax.analysis.limits")

KINDS = ("convergence", "sensitivity", "heatmap")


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
        width, kinds = real("width", width, above=0), kinds or ["convergence"]
        if not NARROWEST <= width <= 40:
            raise ValueError(f"width is in inches, from {NARROWEST} to 40; got {width:g}")
    share_y, notes = flag("share_y", share_y), flag("notes", notes)
    xlim, ylim = checked_limits("xlim", xlim), checked_limits("ylim", ylim)
    is_median = percentiles(band) is not None
    tunes = tuned and set(kinds or KINDS) != {"heatmap"}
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
    )
    first = next(iter(by_method(whole).values()))
    options = {"measure": name, "band": band, "ylim": ylim}
    shared = [dim for dim in shared_dims(first, name) if first.sizes[dim] > 1 and dim != axis]
    limit = None
    if predict is not None:
        if "convergence" not in (kinds or KINDS):
            raise ValueError(
                "the statistical limit is drawn on the convergence plot; add that kind"
            )
        counts = first["samples"].values[first["samples"].values > 0]
        counts = counts[_spread(len(counts), 12)]
        found = limits.statistical_limit(result, predict, first, name, counts.tolist())
        limit, small_print = found["limit"], small_print + found.attrs["notes"]
        if is_median:
            small_print.append("Note: the limit bounds the mean; a median may lie below it.")
    small_print += _withheld(whole, best, name)
    views = _compared(whole, best, axis, small_print)
    makers: dict[str, Callable[[View], dict[Hashable, list[Panel]]]] = {
        "convergence": lambda view: {
            "": _convergence(view.best, shared, options | {"xlim": xlim}, limit, axis)
        },
        "sensitivity": lambda view: _sensitivity(view.whole, view.best, shared, options),
        "heatmap": lambda view: {"": _heatmaps(view.whole, name, ylim)},
    }
    groups: list[list[Panel]] = []
    for kind in dict.fromkeys(kinds or KINDS):
        alike: dict[Hashable, list[Panel]] = {}
        for view in [View("", whole, best)] if kind == "heatmap" else views:
            for key, panels in makers[kind](view).items():
                alike.setdefault(key, []).extend(_titled(view.label, panels))
        if kinds and not any(alike.values()):
            needed = "two axes" if kind == "heatmap" else "an axis"
            raise ValueError(f"a {kind} plot needs a method with {needed} of two or more values")
        groups += filter(None, alike.values())
    pinned = setting_text({d: first[d][0] for d in shared_dims(first, name) if first.sizes[d] == 1})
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
            unfolded(one.isel({axis: _spread(size, MOST_CURVES)}), axis)
            for one in (data, tuned[label])
        ]
        trees = [{f"value {i}": one for i, one in enumerate(part.values())} for part in parts]
        views.append(View(label, *map(xr.DataTree.from_dict, trees)))
    return views


def _titled(label: str, panels: list[Panel]) -> list[Panel]:
    return [Panel("; ".join(filter(None, [label, title])), draw) for title, draw in panels]


def _spread(size: int, most: int) -> list[int]:
    return np.linspace(0, size - 1, min(size, most)).round().astype(int).tolist()


def _hold(data: xr.Dataset, dims: Sequence[Hashable]) -> dict[Hashable, int]:
    """The middle index of each of `dims`."""
    return {dim: data.sizes[dim] // 2 for dim in dims}


def _text(data: xr.Dataset, cell: Mapping[Hashable, int]) -> str:
    return setting_text({dim: data[dim][index] for dim, index in cell.items()})


def _panels(
    result: xr.DataTree,
    shared: list[Hashable],
    free: Callable[[xr.Dataset], list[str]],
    draw: Callable[..., Axes],
    at_budget: bool,
) -> list[Panel]:
    """A panel for values of the first of `shared`, with own axes held unless `free` lists them."""
    methods = by_method(result)
    first, held = next(iter(methods.values())), []
    for label, data in methods.items():
        varied = [name for name in own_axes(data) if data.sizes[name] > 1]
        if cell := _hold(data, [name for name in varied if name not in free(data)]):
            held.append(f"{label}: {_text(data, cell)}")
            methods[label] = data.isel(cell)
    panels: list[Panel] = []
    for index in _spread(first.sizes[shared[0]], COLUMNS) if shared else [0]:
        cell = dict.fromkeys(shared[:1], index) | _hold(first, shared[1:])
        part = with_methods(result, {label: data.isel(cell) for label, data in methods.items()})
        heading = budget_text(first.isel(cell)) if at_budget else ""
        title = "; ".join(filter(None, [heading, _text(first, cell), *held]))
        panels.append(Panel(title, functools.partial(draw, part)))
    return panels


def _first_axis(data: xr.Dataset) -> list[str]:
    varied = [name for name in own_axes(data) if data.sizes[name] > 1]
    return [step_axis(data) or varied[0]] if varied else []


def _convergence(
    result: xr.DataTree,
    shared: list[Hashable],
    options: dict,
    limit: xr.DataArray | None,
    axis: str | None,
) -> list[Panel]:
    methods = by_method(result)
    most = min(MOST_CURVES, math.ceil(12 / len(methods)))
    for label, data in methods.items():
        thinned = {name: _spread(data.sizes[name], max(most, 2)) for name in _first_axis(data)}
        methods[label] = data.isel(thinned)

    def draw(part: xr.DataTree, ax: Axes) -> Axes:
        if limit is not None:
            _draw_limit(ax, limit, by_method(part), each=axis in limit.dims)
        return plot_convergence(part, ax, **options)

    return _panels(with_methods(result, methods), shared, _first_axis, draw, False)


def _draw_limit(ax: Axes, limit: xr.DataArray, curves: dict[str, xr.Dataset], each: bool) -> None:
    """The limit that all `curves` share, or that of `each` in its colour."""
    look: Any = {"linestyle": "--", "linewidth": 1, "zorder": 3}
    for label, data in list(curves.items())[: None if each else 1]:
        line = limit.sel({dim: data[dim].item() for dim in limit.dims[:-1]})
        if each:
            ax.plot(line["samples"], line, color=look_of(label, curves)["color"], **look)
        elif line.notnull().any():
            ax.plot(line["samples"], line, color="k", label="statistical limit", **look)
    if each:
        ax.plot([], [], color="#777777", label="statistical limit", **look)


def _sensitivity(
    result: xr.DataTree, best: xr.DataTree, shared: list[Hashable], options: dict
) -> dict[Hashable, list[Panel]]:
    """Against the step constants, against each other own axis, and tuned against a shared axis."""
    methods = by_method(result).values()

    def against(source: xr.DataTree, axis: Any, across: list[Hashable]) -> list[Panel]:
        draw = functools.partial(plot_sensitivity, axis=axis, **options)
        return _panels(source, across, lambda data: [axis or step_axis(data) or ""], draw, True)

    groups: dict[Hashable, list[Panel]] = {
        "steps": against(result, None, shared) if any(map(step_axis, methods)) else []
    }
    named = [name for data in methods if not step_axis(data) for name in _first_axis(data)]
    groups |= {("own", name): against(result, name, shared) for name in named}
    singles = []
    for dim in shared[:COLUMNS]:
        rest = [other for other in shared if other != dim]
        middle = _hold(next(iter(methods)), rest)
        parts = {label: data.isel(middle) for label, data in by_method(best).items()}
        ((title, draw),) = against(with_methods(best, parts), dim, [])
        singles.append(
            Panel("; ".join(filter(None, [title, _text(next(iter(methods)), middle)])), draw)
        )
    return groups | {"shared": singles}


def _heatmaps(result: xr.DataTree, measure: str, limits: Limits) -> list[Panel]:
    maps, starts = {}, []
    for label, data in by_method(result).items():
        axes = [*_first_axis(data), *shared_dims(data, measure), *own_axes(data)]
        varied = [dim for dim in dict.fromkeys(axes) if data.sizes[dim] > 1]
        if len(varied) >= 2:
            cell = _hold(data, varied[2:])
            starts.append(first_means(data[measure].isel(cell)))
            values = final(data[measure].isel(cell))
            values = values.squeeze([dim for dim in axes if values.sizes.get(dim) == 1])
            title = [label, budget_text(data.isel(cell)), _text(data, cell)]
            maps["; ".join(filter(None, title))] = values.transpose("seed", varied[1], varied[0])
    if not maps:
        return []
    means = np.ma.concatenate([seed_mean(x.values).ravel() for x in maps.values()])
    norm = color_scale(means, np.concatenate(starts), limits)
    return [
        Panel(title, functools.partial(plot_heatmap, x, norm=norm)) for title, x in maps.items()
    ]
