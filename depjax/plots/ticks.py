"""Ticks where the values are, with labels that keep clear of each other."""

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import (
    FixedFormatter,
    FixedLocator,
    LogFormatterSciNotation,
    LogLocator,
    NullLocator,
)

from depjax.analysis.rounding import axis_texts
from depjax.plots.text import inches

MOST_TICKS = 10


def tick_at_values(ax: Axes, values: np.ndarray) -> None:
    """Put the ticks of the x-axis at the sorted `values`, if they are few."""
    if not 0 < len(values) <= MOST_TICKS:
        if isinstance(ax.xaxis.get_major_locator(), _AtValues) and ax.get_xscale() == "linear":
            ax.set_xscale("linear")  # which brings the usual ticks back
        return
    is_whole = np.all(values == values.round()) and np.abs(values).max() < 1e6
    labels = axis_texts(xr.DataArray(values.astype(int) if is_whole else values, dims="x"))
    places = ax.xaxis.get_transform().transform(values)
    # The data take nine tenths of the panel, whose width is known only roughly before the layout.
    room = 0.9 * ax.bbox.width / ax.figure.dpi
    places = room * (places - places[0]) / ((places[-1] - places[0]) or 1)
    size, end = mpl.rcParams["xtick.labelsize"], -np.inf
    for index, place in enumerate(places):
        half = inches(labels[index], size) / 2 + 0.025
        if place - half < end:
            labels[index] = ""
        else:
            end = place + half
    ax.xaxis.set_major_locator(_AtValues(values.tolist()))
    ax.xaxis.set_major_formatter(FixedFormatter([text.replace("-", "−") for text in labels]))
    ax.xaxis.set_minor_locator(NullLocator())


class _AtValues(FixedLocator):
    """Ticks that `tick_at_values` has set, as opposed to the user's own."""


def space_log_labels(ax: Axes) -> None:
    """Label a short logarithmic x-axis at 2 and 5 only, since matplotlib's 3 and 4 overlap."""
    low, high = ax.get_xbound()
    if ax.get_xscale() == "log" and ax.xaxis.isDefault_minloc and high < 10 * low:
        ax.xaxis.set_minor_locator(LogLocator(subs=(2, 5)))
        if ax.xaxis.isDefault_minfmt:
            ax.xaxis.set_minor_formatter(LogFormatterSciNotation(minor_thresholds=(2, 1)))


def slant_long_names(ax: Axes) -> None:
    """Turn the names along the x-axis if they are too long to stand side by side."""
    labels = ax.get_xticklabels()
    if len(labels) * max(len(label.get_text()) for label in labels) > 28:
        for label in labels:
            label.set(rotation=45, ha="right", rotation_mode="anchor")
