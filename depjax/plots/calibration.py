"""Whether the intervals of single runs keep their promise: coverage, and a QQ plot."""

from typing import Any

import numpy as np
import xarray as xr
from jaxtyping import PyTree
from matplotlib.axes import Axes

from depjax.analysis.errors import coverage, errors_and_widths
from depjax.analysis.results import by_method
from depjax.analysis.solutions import Solution, shares_covered
from depjax.base.checks import counted
from depjax.measures.confidence import Interval
from depjax.plots.figures import axes_or_new
from depjax.plots.margins import add_legend, add_note
from depjax.plots.methods import look_of
from depjax.plots.palette import shade, value_style
from depjax.plots.text import literal

_GUIDE: Any = {"color": "#555555", "linestyle": "--", "linewidth": 0.9, "zorder": 1.8}


def plot_coverage(
    values: xr.DataArray,
    solution: PyTree,
    measure: Interval,
    ax: Axes | None = None,
    *,
    entry: int = 0,
    label: str | None = None,
    **line: Any,
) -> Axes:
    """Draw the share of seeds whose interval holds the solution, against the samples.

    A dashed line shows the share that the intervals promise, such as 0.95.

    Args:
        values: The readings of `BatchMeans` or `RandomScaling`, at one value of each axis.
        solution: θ*, shaped like the parameters or flattened.
        measure: The measure that gave `values`.
        ax: The axes to draw on; by default new ones.
        entry: Which of the flattened parameters to show.
        label: The legend's entry, shown literally.
        **line: Properties of the line, such as `color`.

    Examples:
        >>> import numpy as np, xarray as xr, depjax as dj
        >>> values = xr.DataArray(np.ones((4, 2, 2, 1)), {"samples": [10, 100]},
        ...                       ["seed", "samples", "ci_0", "ci_1"], name="ci")
        >>> ax = plot_coverage(values, 0.5, dj.theory.BatchMeans(), dj.plots.subplots()[1])
        >>> ax.lines[0].get_ydata().tolist()
        [1.0, 1.0]
    """
    shares = coverage(values, solution)
    _check_measure(values, measure)
    ax = axes_or_new(ax)
    _draw_shares(ax, shares.isel({f"{values.name}_1": entry}), measure.level, label, line)
    return ax


def draw_coverages(result: xr.DataTree, ax: Axes, names: list[str], solution: Solution) -> Axes:
    """A curve for each method and each of the intervals `names`, in one setting of a result."""
    methods = by_method(result)
    for label, data in methods.items():
        for number, name in enumerate(names):
            shares = shares_covered(data[name], solution.at(data))
            if len(methods) == 1 < len(names):  # no other method needs the colours
                look = value_style(number, len(names), ordered=False)
            else:
                look = shade(look_of(label, methods), number, len(names))
            text = label if len(names) == 1 else f"{label}, {name}"
            _draw_shares(ax, shares, data[name].attrs.get("level"), text, look | {"marker": ""})
            if (size := data.sizes[f"{name}_1"]) > 1:
                add_note(ax, f"mean over {size} entries")
            if "withheld" in shares.attrs:
                add_note(ax, literal(f"gaps: {shares.attrs['withheld']}"))
    ax.set_ylim(0, 1.02)
    add_legend(ax)
    return ax


def _draw_shares(
    ax: Axes, shares: xr.Dataset, level: float | None, label: str | None, line: dict[str, Any]
) -> None:
    estimate, low, high = (_along("samples", shares[name]) for name in ("estimate", "low", "high"))
    samples = shares["samples"].values
    (curve,) = ax.semilogx(samples, estimate, label=label and literal(label), **line)
    ax.fill_between(samples, low, high, color=curve.get_color(), alpha=0.2, linewidth=0)
    if level is not None:
        ax.axhline(level, **_GUIDE)
    ax.set(xlabel="samples", ylabel="coverage")
    add_note(ax, f"share of {counted(shares.attrs['seeds'], 'seed')}, 95% confidence band")


def plot_qq(
    values: xr.DataArray,
    solution: PyTree,
    measure: Interval,
    ax: Axes | None = None,
    *,
    entry: int = 0,
    label: str | None = None,
    **line: Any,
) -> Axes:
    """Draw a QQ plot that shows whether the intervals of single runs have the right width.

    Each seed gives the ratio (θ̄ − θ*) / half-width. The sorted ratios are drawn against the
    quantiles that theory gives for long runs of this measure, which are not those of a normal law.
    If the points lie on the diagonal, the intervals are right at every level. A steeper line means
    that the intervals are too short, and a shifted line means that θ̄ is biased.

    Args:
        values: The readings of `BatchMeans` or `RandomScaling`, at one value of each axis. If
            there are several checkpoints, the last one is shown.
        solution: θ*, shaped like the parameters or flattened.
        measure: The measure that gave `values`.
        ax: The axes to draw on; by default new ones.
        entry: Which of the flattened parameters to show.
        label: The legend's entry, shown literally.
        **line: Properties of the points, such as `color`.

    Examples:
        >>> import xarray as xr, depjax as dj
        >>> runs = [[[1.0], [2.0]], [[-0.5], [2.0]]]  # 1 ± 2 and −0.5 ± 2
        >>> values = xr.DataArray(runs, dims=["seed", "ci_0", "ci_1"], name="ci")
        >>> ax = plot_qq(values, 0.0, dj.theory.RandomScaling(), dj.plots.subplots()[1])
        >>> ax.lines[0].get_ydata().tolist()
        [-0.25, 0.5]
    """
    errors, widths = errors_and_widths(values, solution)
    _check_measure(values, measure)
    ratios = (errors / widths).where(widths < np.inf).isel(samples=-1, missing_dims="ignore")
    runs = _along("seed", ratios.isel({f"{values.name}_1": entry}))
    found = np.sort(runs[np.isfinite(runs)])
    if not found.size:
        raise ValueError("no run has an interval of finite, positive width at this checkpoint")
    signed_levels = (2 * np.arange(found.size) + 1) / found.size - 1
    limit = np.sign(signed_levels) * [measure.critical_value(x) for x in abs(signed_levels)]
    limit /= measure.critical_value(measure.level)
    ax = axes_or_new(ax)
    look: Any = {"marker": ".", "linestyle": ""}
    ax.plot(limit, found, label=label and literal(label), **look | line)
    ax.axline((0, 0), slope=1, **_GUIDE)
    ax.set(xlabel="quantile in the limit", ylabel="error / half-width")
    if missing := runs.size - found.size:
        add_note(ax, f"left out for want of an interval: {missing} of {runs.size} runs")
    return ax


def _check_measure(values: xr.DataArray, measure: Interval) -> None:
    if not isinstance(measure, Interval):
        raise TypeError(f"measure must be a BatchMeans or a RandomScaling; got {measure!r:.60}")
    if (recorded := values.attrs.get("description", measure.description)) != measure.description:
        raise ValueError(f"values are the {recorded}, but measure is the {measure.description}")


def _along(dim: str, table: xr.DataArray) -> np.ndarray:
    """The numbers of `table`, which must vary along `dim` alone."""
    if others := [name for name, size in table.sizes.items() if name != dim and size > 1]:
        raise ValueError(f"values must have one value of each axis; select from {others}")
    return table.values.ravel()
