"""A seed mean with its band, and a power-law guide."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import cbook
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.text import Annotation
from numpy.typing import ArrayLike

from depjax.analysis.families import SEEDS_ARE
from depjax.analysis.results import COST, as_values, describe, floor, is_maximized, positions
from depjax.base.checks import counted, real, suggest
from depjax.plots.bands import DRAWN_SIZES, band_text, draw_band, summarise, worst_value
from depjax.plots.figures import axes_or_new
from depjax.plots.margins import add_note, remove_note
from depjax.plots.palette import method_style
from depjax.plots.scales import CURVES, Curve, Limits, fit, set_limits
from depjax.plots.text import literal
from depjax.plots.ticks import slant_long_names

_FLOOR = "floor: the error of the reference sample"


def plot_band(
    values: xr.DataArray,
    ax: Axes | None = None,
    *,
    label: str | None = None,
    band: str | None = "interval",
    x: str | ArrayLike | None = None,
    note: bool = True,
    xlim: Limits | None = None,
    ylim: Limits | None = None,
    **line: Any,
) -> Axes:
    """Draw a measure's mean over seeds, with a band, and say below the axes what the band is.

    An axis becomes logarithmic if the data suit that. Set any other scale after the last curve,
    and call `ax.legend()` then too. The picture shows what the mean cannot:

    - Where a run has diverged, the curve stops and the label counts the runs. A cross marks the
      top edge, or the bottom edge if the measure is maximised. A median goes on until half of
      the runs have diverged, and a quantile band that reaches those runs extends to that edge.
    - Where a run has no reading (NaN), the curve has a gap.
    - A mean that is huge beside the others, such as 1e30, is left off the scale. A triangle on the
      edge marks the place.
    - If the result stores a floor for the measure, a dotted line shows the floor.

    Args:
        values: A measure over `seed` and one other dimension.
        ax: The axes to draw on; by default new ones.
        label: The legend's entry, shown as it is written. The label also picks the method's style.
        band: Around the mean, "interval" (the 95% confidence interval at each point), "sd",
            "range" or None. "quantiles" draws the median and the middle half of the runs, and a
            text such as "10-90" draws the median and those two percentiles.
        x: The name of a coordinate, or the positions themselves, such as seconds. The default is
            the dimension's own coordinate, or the total samples of a post-processed measure.
        note: Whether to describe the band below the axes. Give False if your caption does that.
        xlim: The low and the high end of the x-axis. An end that is None follows the data.
        ylim: The same for the y-axis. Both limits also hold for curves that you add later.
        **line: Properties of the line, such as `color` or `linestyle`.

    Examples:
        >>> import xarray as xr
        >>> from depjax.plots import subplots
        >>> values = xr.DataArray([[1.0, 0.1], [2.0, 0.2]], {"seed": [0, 1], "samples": [1, 100]})
        >>> plot_band(values, subplots()[1], label="psgd").get_yscale()
        'log'
    """
    values = as_values(values, "seed")
    dims = [dim for dim in values.dims if dim != "seed"]
    dims = [dim for dim in dims if values.sizes[dim] > 1] or dims[-1:]
    if len(dims) != 1:
        raise ValueError(f"values must vary along seed and one other dimension; select from {dims}")
    values = values.squeeze([dim for dim in values.dims if dim not in ("seed", dims[0])])
    if isinstance(x, str) and x not in values.coords:
        raise ValueError(f"x names no coordinate: {x!r}{suggest(x, map(str, values.coords))}")
    if x is None:
        x = positions(values, dims[0])
    elif isinstance(x, str):
        x = values[x]
    x_name, x = getattr(x, "name", None), np.asarray(x)
    if x.shape != (values.sizes[dims[0]],):
        raise ValueError(f"x needs {values.sizes[dims[0]]} positions; got the shape {x.shape}")
    numeric = x.dtype.kind in "iuf" and bool(np.all(np.isfinite(x)))
    order = np.argsort(x, kind="stable") if numeric else np.arange(len(x))
    x = x[order] if numeric else np.array([literal(name) for name in x])
    values, is_history = values.isel({dims[0]: order}), dims == ["samples"]
    mean, low, high = summarise(values, band)
    ax = axes_or_new(ax)
    set_limits(ax, xlim, ylim)
    # Along any other dimension than time, each point has runs of its own.
    runs = (abs(values) == np.inf).any("samples") if is_history else abs(values) == np.inf
    seeds, failed = values.sizes["seed"], int(runs.sum())

    line = cbook.normalize_kwargs(line, Line2D)
    method = None if label is None or "color" in line else _method_name(str(label), ax)
    look = _look(ax, method, np.isfinite(mean)) | line
    if not numeric:
        look |= {"linestyle": "", "markevery": None, "marker": look["marker"] or "o"}
    noun = "mean" if SEEDS_ARE in values.attrs else "run"
    count = f"{failed} of {counted(runs.size, noun)} diverged"
    text = None if label is None else literal(f"{label} ({count})" if failed else label)
    (curve,) = ax.plot(x, np.where(np.isfinite(mean), mean, np.nan), label=text, **look)
    color, ends = curve.get_color(), np.empty((0, len(x)))
    if band and seeds > 1:
        joined = numeric and bool(np.any(np.isfinite(mean[1:]) & np.isfinite(mean[:-1])))
        draw_band(ax, x, low, high, color, joined)
        ends = np.array([low, high])
    ax.update_datalim(np.stack([ax.convert_xunits(x)] * 2, axis=1), updatey=False)  # gaps too
    CURVES[curve] = Curve(method, ends, is_history, numeric)
    gone = x[np.isinf(mean)][: 1 if is_history else None]
    if gone.size:
        edge, height = ax.get_xaxis_transform(), np.full(len(gone), float(worst_value(values) > 0))
        ax.plot(gone, height, "x", color=color, ms=6, transform=edge, clip_on=False)

    total = x_name == f"{values.name}_samples"
    ax.set_xlabel(ax.get_xlabel() or ("total samples" if total else literal(x_name or "")))
    ax.set_ylabel(ax.get_ylabel() or literal(measure_label(values)))
    if note:
        add_note(ax, band_text(band, seeds, values.attrs.get(SEEDS_ARE, "seed")))
    if COST in values.coords and f"{values.name}_samples" in values.coords:
        add_note(ax, "the measure's extra samples are not in the cost")
    if gone.size or (failed and label is None):
        cross = "× " if gone.size else ""
        add_note(ax, "× diverged" if label is not None else cross + count)
    if np.isnan(mean).any():
        add_note(ax, f"gaps: {no_reading(values)}")
    _draw_floor(ax, values, curve)
    fit(ax)
    note_clipping(ax, mean)
    if not numeric:
        slant_long_names(ax)
    return ax


def measure_label(values: xr.DataArray) -> str:
    """The label of a measure's axis, which says so if more is better."""
    return f"{describe(values)} (higher is better)" if is_maximized(values) else describe(values)


def no_reading(values: xr.DataArray) -> str:
    """What a NaN in `values` means, for the small print."""
    return "readings that were withheld" if "withheld" in values.attrs else "no reading"


def _look(ax: Axes, method: str | None, is_drawn: np.ndarray) -> dict[str, Any]:
    """The method's style, with few markers on a long curve, and one on each lone point."""
    look: dict[str, Any] = {"marker": "o"}
    if method is not None:
        lines = [line for panel in ax.figure.axes for line in panel.lines if line in CURVES]
        look = method_style(method, filter(None, (CURVES[line].method for line in lines)))
    if len(is_drawn) > 16:
        padded = np.pad(is_drawn, 1)
        marked = is_drawn & ~padded[:-2] & ~padded[2:]
        if method is None and not marked.any():
            look["marker"] = ""
        # Curves that coincide stay visible when their markers take turns.
        stride = len(is_drawn) // 6
        marked[2 * sum(line in CURVES for line in ax.lines) % stride :: stride] = True
        look["markevery"] = marked.tolist()
    return look


def _draw_floor(ax: Axes, values: xr.DataArray, curve: Line2D) -> None:
    """A dotted line at the measure's floor. The highest floor of a panel bears the label."""
    stored = floor(values, values.name)
    if stored is None or not np.any(stored.values > 0):
        return
    x, mean = np.asarray(curve.get_xydata()).T
    floors = np.broadcast_to(stored.values, x.shape)
    (line,) = ax.plot([], [], color=curve.get_color(), linestyle=":", linewidth=1, zorder=1.9)
    line.set_data(x, floors)
    if not CURVES[curve].is_numeric:
        line.set(linestyle="", marker="_", markersize=12)
    # A floor far below the curve must not stretch the panel, and only the small print gives it.
    if np.any((mean >= 0) & (mean < 30 * floors)):
        ax.update_datalim(line.get_xydata())
    else:
        line.set_gid("far")
    highest = int(np.nanargmax(floors))
    labels = [x for x in ax.texts if isinstance(x, Annotation) and x.get_gid() == "floor"]
    if all(label.xy[1] < floors[highest] for label in labels):
        for label in labels:
            label.remove()
        side = "left" if highest < len(x) / 2 else "right"
        look: Any = {"fontsize": 7, "color": "#555555", "ha": side, "gid": "floor"}
        ax.annotate(
            "floor", (x[highest], floors[highest]), (0, 2), textcoords="offset points", **look
        )
        remove_note(ax, _FLOOR)
        add_note(ax, f"{_FLOOR}, up to {floors[highest]:.2g}")


def plot_guide(
    ax: Axes,
    exponent: float,
    through: tuple[float, float],
    span: tuple[float, float] | None = None,
    label: str | None = None,
    below: bool = False,
    **line: Any,
) -> Axes:
    """Draw the power law y = y₀·(x/x₀)^exponent on logarithmic axes, labelled along the line.

    Args:
        ax: The axes, which hold the data already.
        exponent: The slope on logarithmic axes.
        through: A point (x₀, y₀) of the line.
        span: The first and last x; by default those of the data.
        label: The text, in which mathtext works, such as "$t^{-1/4}$".
        below: Whether the text goes below the line.
        **line: Properties of the line.

    Examples:
        >>> from depjax.plots import subplots
        >>> ax = plot_guide(subplots()[1], -0.5, through=(1, 1), span=(1, 100))
        >>> ax.lines[0].get_ydata().round(2).tolist()
        [1.0, 0.1]
    """
    exponent = real("exponent", exponent)
    x0, y0 = (real("through", float(value), above=0) for value in through)
    x = real("span", ax.dataLim.intervalx if span is None else span, above=0, array=True)
    y = y0 * (x / x0) ** exponent
    look = {"color": "#555555", "linestyle": "--", "linewidth": 0.9, "zorder": 1.8}
    (guide,) = ax.loglog(x, y, **look | cbook.normalize_kwargs(line, Line2D))
    if label:
        middle = np.sqrt(x.prod()), np.sqrt(y.prod())
        # The text takes the free corner beside the line, whatever the aspect of the axes.
        right = (exponent <= 0) != below
        ax.annotate(
            label,
            middle,
            (2 if right else -2, -2 if below else 2),
            textcoords="offset points",
            ha="left" if right else "right",
            va="top" if below else "bottom",
            color=guide.get_color(),
        )
    return ax


def _method_name(label: str, ax: Axes) -> str:
    """`label` without a remark such as "(c = 0.3)", unless that is what tells two curves apart."""
    name = label.partition(" (")[0]
    is_taken = any(CURVES[line].method == name for line in ax.lines if line in CURVES)
    return label if is_taken else name


def note_clipping(ax: Axes, drawn: np.ndarray) -> None:
    """Say so if `clip` has moved one of these values."""
    if np.isin(np.abs(drawn), DRAWN_SIZES).any():
        add_note(ax, "sizes are cut off at 1e−100 and 1e100")
