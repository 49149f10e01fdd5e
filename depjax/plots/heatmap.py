"""A measure's seed mean over two axes."""

import math

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm, Normalize, SymLogNorm
from matplotlib.ticker import Locator

from depjax.analysis.results import as_values
from depjax.analysis.rounding import axis_texts
from depjax.base.checks import suggest
from depjax.plots.bands import clip
from depjax.plots.curves import measure_label, no_reading, note_clipping
from depjax.plots.figures import axes_or_new
from depjax.plots.margins import add_note
from depjax.plots.scales import Limits, checked_limits, off_scale_text, on_the_scale
from depjax.plots.text import literal
from depjax.plots.ticks import slant_long_names

_DIVERGED, _ABOVE, _BELOW = "#cccccc", "#f7b6a8", "#cfc4f5"


def plot_heatmap(
    values: xr.DataArray,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    norm: Normalize | None = None,
    colorbar: bool = True,
    limits: Limits | None = None,
) -> Axes:
    """Colour a grid by a measure's mean over seeds.

    A cell with diverged runs is grey, and shows their number. A cell without a reading is white.
    A mean that is huge beside the others, or that lies outside `limits`, is left off the colour
    scale and shows a triangle. To draw on the map, use the point (i, j) for the centre of the cell
    of the i-th x and the j-th y.

    Args:
        values: A measure over `seed` and two axes. If the measure also has `samples`, the map
            shows the last checkpoint.
        ax: The axes to draw on; by default new ones.
        x: The name of the horizontal axis; by default the later of the two axes.
        norm: The colour scale; by default logarithmic if the means suit that.
        colorbar: Whether to add a colour bar.
        limits: The low and the high end of the default colour scale. An end that is None follows
            the data.

    Examples:
        >>> import numpy as np, xarray as xr
        >>> from depjax.plots import subplots
        >>> values = xr.DataArray(np.ones((4, 2, 3)), dims=["seed", "m", "c"])
        >>> plot_heatmap(values, subplots()[1]).get_xlabel()
        'c'
    """
    values = as_values(values, "seed")
    if norm is not None and limits is not None:
        raise ValueError("give either norm or limits; a norm has limits of its own")
    starts = np.empty(0)
    if "samples" in values.dims and values.ndim > 3:
        starts, values = first_means(values), values.isel(samples=-1)
    dims = [str(dim) for dim in values.dims if dim != "seed"]
    if len(dims) != 2:
        raise ValueError(f"values must vary along seed and two axes; it has {dims}")
    if x is not None and x not in dims:
        raise ValueError(f"values has no axis {x!r}{suggest(x, dims)}")
    y, x = dims[::-1] if x == dims[0] else dims
    values = values.sortby([dim for dim in dims if values[dim].dtype.kind in "iuf"])
    table, ax = values.transpose("seed", y, x).values, axes_or_new(ax)
    mean = seed_mean(table)
    failed = np.sum(np.isinf(table), axis=0)
    norm = norm or color_scale(mean, starts, limits)
    colors = mpl.colormaps["viridis"].with_extremes(bad="none", over=_ABOVE, under=_BELOW)
    edges = np.arange(mean.shape[1] + 1) - 0.5, np.arange(mean.shape[0] + 1) - 0.5
    ax.grid(False)
    mesh = ax.pcolormesh(*edges, mean, cmap=colors, norm=norm)
    if failed.any():
        ax.pcolormesh(*edges, np.ma.masked_equal(failed, 0), cmap=ListedColormap([_DIVERGED]))
    low, high = np.array([norm.vmin, norm.vmax], float)
    above, below = np.ma.filled(mean > high, False), np.ma.filled(mean < low, False)
    marks = np.select([failed > 0, above, below], [failed.astype(str), "▲", "▼"], "")
    if max(mean.shape) <= 24:
        for row, column in np.argwhere(marks != ""):
            ax.text(column, row, marks[row, column], ha="center", va="center", fontsize=6.5)
    for axis, dim in [(ax.xaxis, x), (ax.yaxis, y)]:
        names = axis_texts(values[dim])
        ticks = range(0, len(names), math.ceil(len(names) / 12))
        axis.set_ticks(ticks, [literal(names[i]) for i in ticks])
        axis.set_label_text(literal(dim))
    slant_long_names(ax)
    if colorbar:
        extend = [["neither", "max"], ["min", "both"]][int(below.any())][int(above.any())]
        bar = ax.figure.colorbar(mesh, ax=ax, label=literal(measure_label(values)), extend=extend)
        assert bar.solids is not None
        # For each rasterized bar, a PDF would keep a bitmap of the whole page in memory.
        bar.solids.set(rasterized=False, edgecolor="face")
    add_note(ax, f"mean of {len(table)} seeds" if len(table) > 1 else "one seed")
    note_clipping(ax, mean.compressed())
    if failed.any():
        add_note(ax, "grey: cells with diverged runs, and their number")
    if np.any(np.ma.getmaskarray(mean) & (failed == 0)):
        add_note(ax, f"white: {no_reading(values)}")
    if text := off_scale_text(mean.data[above], mean.data[below]):
        add_note(ax, text)
    return ax


def seed_mean(table: np.ndarray) -> np.ma.MaskedArray:
    """The mean along the first axis, masked where a run has diverged or has no reading."""
    broken = ~np.isfinite(table)
    mean = np.sum(np.where(broken, 0, table) / len(table), axis=0)
    return np.ma.masked_array(clip(mean), broken.any(axis=0))


def first_means(values: xr.DataArray) -> np.ndarray:
    """The means that the runs start from, which tell a huge reading from an ordinary one."""
    return seed_mean(values.isel(samples=0).transpose("seed", ...).values).compressed()


def color_scale(means: np.ma.MaskedArray, starts: np.ndarray, limits: Limits | None) -> Normalize:
    """A scale without the outliers, which is logarithmic where the means span a wide range."""
    data, limits = means.compressed(), checked_limits("limits", limits)
    low, high = on_the_scale(data, starts, limits)
    data = np.append(data[(low <= data) & (data <= high)], [x for x in limits if x is not None])
    if not data.size:
        return Normalize(0, 1)
    positive = data[data > 0]
    if data.min() < 0 or 0 in limits or not positive.size or positive.max() < 5 * positive.min():
        return Normalize(*Locator().nonsingular(data.min(), data.max()))
    if data.min() == 0:
        return SymLogNorm(10 ** np.floor(np.log10(positive.min())), vmin=0, vmax=data.max())
    return LogNorm(data.min(), data.max())
