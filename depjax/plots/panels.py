"""The panels of each kind that a result gets."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from depjax.analysis.costs import budget_text, final
from depjax.analysis.results import (
    by_method,
    own_axes,
    setting_text,
    shared_dims,
    with_methods,
)
from depjax.plots.heatmap import color_scale, first_means, plot_heatmap, seed_mean
from depjax.plots.layout import COLUMNS, Panel
from depjax.plots.methods import (
    MOST_CURVES,
    look_of,
    plot_convergence,
    plot_sensitivity,
    step_axis,
)
from depjax.plots.scales import Limits


def spread(size: int, most: int) -> list[int]:
    """At most `most` indices below `size`, evenly spread."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(int).tolist()


def _hold(data: xr.Dataset, dims: Sequence[Hashable]) -> dict[Hashable, int]:
    """The middle index of each of `dims`."""
    return {dim: data.sizes[dim] // 2 for dim in dims}


def _text(data: xr.Dataset, cell: Mapping[Hashable, int]) -> str:
    return setting_text({dim: data[dim][index] for dim, index in cell.items()})


def per_setting(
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
    for index in spread(first.sizes[shared[0]], COLUMNS) if shared else [0]:
        cell = dict.fromkeys(shared[:1], index) | _hold(first, shared[1:])
        part = with_methods(result, {label: data.isel(cell) for label, data in methods.items()})
        heading = budget_text(first.isel(cell)) if at_budget else ""
        title = "; ".join(filter(None, [heading, _text(first, cell), *held]))
        panels.append(Panel(title, functools.partial(draw, part)))
    return panels


def _first_axis(data: xr.Dataset) -> list[str]:
    varied = [name for name in own_axes(data) if data.sizes[name] > 1]
    return [step_axis(data) or varied[0]] if varied else []


def convergence(
    result: xr.DataTree,
    shared: list[Hashable],
    options: dict,
    limit: xr.DataArray | None,
    axis: str | None,
) -> list[Panel]:
    """The curves in each setting, with the statistical limit if there is one."""
    methods = by_method(result)
    most = min(MOST_CURVES, math.ceil(12 / len(methods)))
    for label, data in methods.items():
        thinned = {name: spread(data.sizes[name], max(most, 2)) for name in _first_axis(data)}
        methods[label] = data.isel(thinned)

    def draw(part: xr.DataTree, ax: Axes) -> Axes:
        if limit is not None:
            _draw_limit(ax, limit, by_method(part), each=axis in limit.dims)
        return plot_convergence(part, ax, **options)

    return per_setting(with_methods(result, methods), shared, _first_axis, draw, False)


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


def sensitivity(
    result: xr.DataTree, best: xr.DataTree, shared: list[Hashable], options: dict
) -> dict[Hashable, list[Panel]]:
    """Against the step constants, against each other own axis, and tuned against a shared axis."""
    methods = by_method(result).values()

    def against(source: xr.DataTree, axis: Any, across: list[Hashable]) -> list[Panel]:
        draw = functools.partial(plot_sensitivity, axis=axis, **options)
        return per_setting(source, across, lambda data: [axis or step_axis(data) or ""], draw, True)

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


def heatmaps(result: xr.DataTree, measure: str, limits: Limits) -> list[Panel]:
    """A map of the final means for each method that has two axes, on one colour scale."""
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
