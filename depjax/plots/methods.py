"""All the methods of a result on one pair of axes."""

import itertools
import json
from collections.abc import Hashable
from typing import Any

import xarray as xr
from matplotlib.axes import Axes

from depjax.analysis.combining import Results, align, combine, named_results
from depjax.analysis.costs import final, priced
from depjax.analysis.partial import is_partial
from depjax.analysis.results import (
    by_method,
    own_axes,
    pick_axis,
    pick_measure,
    setting_text,
    value_label,
)
from depjax.analysis.tuning import tuning_text
from depjax.base.checks import suggest
from depjax.plots.curves import plot_band
from depjax.plots.figures import axes_or_new
from depjax.plots.margins import add_legend, add_note
from depjax.plots.palette import method_style, shade, value_style
from depjax.plots.scales import Limits, set_limits
from depjax.plots.text import literal

MOST_CURVES = 8
PARTIAL = "Partial result: the sweep has not finished"
_LOOK = "look of the curve"


def plot_convergence(
    result: Results,
    ax: Axes | None = None,
    *,
    measure: str | None = None,
    band: str | None = "interval",
    x: str = "samples",
    compare: str | None = None,
    xlim: Limits | None = None,
    ylim: Limits | None = None,
) -> Axes:
    """Draw each method's mean against samples or another cost, with its band, and a legend below.

    Tune the result first, or select from it. If a method still has an axis, each value of that
    axis gets a curve, up to eight curves for a method. Call `ax.legend()` to move the legend.

    Args:
        result: A sweep's result, or several results, as for `depjax.analysis.report`.
        ax: The axes to draw on; by default new ones.
        measure: The measure to draw; by default the first scalar one that is not optimistic.
        band: The band around each curve, as for `plot_band`.
        x: "samples", or a cost of a timed sweep, such as "seconds". A cost is averaged over seeds.
        compare: A shared axis, such as the sampler. Each of its values gets a curve, and `result`
            must then hold one method only, as `tuned["psgd"]` does.
        xlim: The low and the high end of the x-axis. An end that is None follows the data.
        ylim: The same for the y-axis.

    Examples:
        >>> import xarray as xr
        >>> from depjax.plots import subplots
        >>> data = xr.Dataset({"gap": (("seed", "samples"), [[1.0, 0.1]])}, {"samples": [1, 100]})
        >>> plot_convergence(xr.DataTree.from_dict({"psgd": data}), subplots()[1]).get_ylabel()
        'gap'
    """
    unfinished, result = holds_partial(result), _together(result, measure, x)
    methods = by_method(result)
    axis = pick_axis(methods, pick_measure(next(iter(methods.values())), measure), compare)
    methods = by_method(priced(result, x))
    if axis is not None:
        if len(methods) > 1:
            raise ValueError(
                f"a panel compares the values of {axis!r} for one method; give result[name], or "
                "let plot_result draw a panel for each"
            )
        methods = unfolded(next(iter(methods.values())), axis)
    ax = _panel(ax, xlim, ylim, unfinished)
    return _draw(methods, dict.fromkeys(methods, "samples"), ax, measure, band)


def plot_sensitivity(
    result: Results,
    ax: Axes | None = None,
    *,
    axis: str | None = None,
    measure: str | None = None,
    band: str | None = "interval",
    xlim: Limits | None = None,
    ylim: Limits | None = None,
) -> Axes:
    """Draw each method's mean at the last checkpoint against an axis, such as the step constant.

    Args:
        result: As for `plot_convergence`. If a method has a further axis, each of its values gets
            a curve.
        ax: The axes to draw on; by default new ones.
        axis: The name of the horizontal axis. A method without that axis is left out. The default
            is each method's first numeric axis of its own.
        measure: The measure to draw; by default the first scalar one that is not optimistic.
        band: The band around each curve, as for `plot_band`.
        xlim: The low and the high end of the x-axis. An end that is None follows the data.
        ylim: The same for the y-axis.

    Examples:
        >>> import xarray as xr
        >>> from depjax.plots import subplots
        >>> gap = (("seed", "c", "samples"), [[[2.0], [1.0]]])
        >>> result = xr.DataTree.from_dict({"psgd": xr.Dataset({"gap": gap}, {"c": [0.1, 1.0]})})
        >>> plot_sensitivity(result, subplots()[1], axis="c").get_xlabel()
        'c'
    """
    methods = by_method(_together(result, measure, "samples"))
    along = {label: axis or step_axis(data) for label, data in methods.items()}
    found = {label: dim for label, dim in along.items() if dim and dim in methods[label].dims}
    if not found:
        known = {str(dim) for data in methods.values() for dim in data.dims} - {"seed", "samples"}
        cause = (
            f"no axis {axis!r}" if axis else "no numeric axis of a method's own, so name an axis"
        )
        raise ValueError(f"the result has {cause}{suggest(axis or '', sorted(known))}")
    ax = _panel(ax, xlim, ylim, holds_partial(result))
    ax.set_xlabel(ax.get_xlabel() or literal(", ".join(dict.fromkeys(found.values()))))
    return _draw(methods, found, ax, measure, band)


def holds_partial(results: Results) -> bool:
    """Whether one of `results` holds only the readings so far of an unfinished sweep."""
    trees = named_results(results).values()
    return any(isinstance(tree, xr.DataTree) and is_partial(tree) for tree in trees)


def _panel(ax: Axes | None, xlim: Limits | None, ylim: Limits | None, unfinished: bool) -> Axes:
    ax = axes_or_new(ax)
    set_limits(ax, xlim, ylim)
    if unfinished:
        add_note(ax, PARTIAL)
    return ax


def _together(result: Results, measure: str | None, x: str) -> xr.DataTree:
    if isinstance(result, xr.DataTree):
        return result
    return align(combine(result, measure, x=x), x)


def unfolded(data: xr.Dataset, axis: str) -> dict[str, xr.Dataset]:
    """One method's runs at each value of `axis`, as if each were a method named by that value."""
    grid, parts = data[axis], {}
    ordered = grid.dtype.kind in "iuf"
    ranks = grid.values.argsort().argsort() if ordered else range(grid.size)
    for index, rank in enumerate(ranks):
        name, look = value_label(grid[index]), value_style(rank, grid.size, ordered)
        parts[name] = data.isel({axis: index}).assign_attrs({"label": name, _LOOK: look})
    return parts


def look_of(label: str, methods: dict[str, xr.Dataset]) -> dict[str, Any]:
    """The style of a method, or of a value that stands in for one."""
    return methods[label].attrs.get(_LOOK) or method_style(label, methods)


def step_axis(data: xr.Dataset) -> str | None:
    """The method's own axis that is most likely its step constant."""
    varied = [name for name in own_axes(data) if data.sizes[name] > 1]
    numeric = [name for name in varied if data[name].dtype.kind in "iuf"]
    usual = [name for name in numeric if name in ("c", "learning_rate", "alpha", "step")]
    return next(iter(usual + numeric), None)


def _draw(
    methods: dict[str, xr.Dataset],
    along: dict[str, str],
    ax: Axes,
    measure: str | None,
    band: str | None,
) -> Axes:
    for label, dim in along.items():
        data = methods[label]
        values = data[pick_measure(data, measure)]
        values = values if dim == "samples" else final(values)
        loose = [d for d in values.dims if d not in ("seed", dim) and values.sizes[d] > 1]
        cells = list(itertools.product(*(range(values.sizes[d]) for d in loose)))
        if len(cells) > MOST_CURVES:
            raise ValueError(
                f"{label!r} would get {len(cells)} curves; tune or select from {loose}"
            )
        values = values.squeeze([d for d in values.dims if d not in ("seed", dim, *loose)])
        tuned: list[Hashable] = json.loads(data.attrs.get("tuned_axes", "[]"))
        for number, cell in enumerate(cells):
            curve = values.isel(dict(zip(loose, cell, strict=True)))
            setting = {name: curve[name] for name in tuned if curve[name].size == 1}
            setting |= {d: values[d][i] for d, i in zip(loose, cell, strict=True)}
            unchosen = [name for name, value in setting.items() if value.isnull().all()]
            remarks = [setting_text({k: x for k, x in setting.items() if k not in unchosen})]
            remarks += [f"no {name} chosen" for name in unchosen]
            if len(set(along.values())) > 1:
                remarks.append(f"against {dim}")
            remark = ", ".join(filter(None, remarks))
            if len(along) == 1 < len(cells):  # no other method needs the colours
                look = value_style(number, len(cells), ordered=True)
            else:
                look = shade(look_of(label, methods), number, len(cells))
            plot_band(
                curve, ax, label=f"{label} ({remark})" if remark else label, band=band, **look
            )
        if tuned:
            add_note(ax, literal(tuning_text(data)))
    add_legend(ax)
    return ax
