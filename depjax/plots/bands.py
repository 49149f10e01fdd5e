"""What a curve and its band are: a mean or a median over seeds, and two ends."""

import re
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import Collection, LineCollection, PolyCollection
from matplotlib.transforms import Transform
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from depjax.analysis.families import percentile_of
from depjax.analysis.intervals import mean_interval
from depjax.analysis.results import is_maximized
from depjax.base.checks import suggest

_AROUND_MEAN = {"interval": "95% confidence band", "sd": "±1 standard deviation", "range": "range"}
DRAWN_SIZES = (1e-100, 1e100)


def percentiles(band: str | None) -> tuple[float, float] | None:
    """The two ends of a quantile band, or None for a band around the mean; after checking it."""
    if band is None or (isinstance(band, str) and band in _AROUND_MEAN):
        return None
    ends = re.fullmatch(r"(\d+(?:\.\d+)?)[-–](\d+(?:\.\d+)?)%?", str(band))
    if band == "quantiles":
        return 25, 75
    if ends is None:
        known = suggest(str(band), [*_AROUND_MEAN, "quantiles", "10-90"])
        raise ValueError(f"unknown band {band!r}{known}")
    low, high = map(float, ends.groups())
    if not low < 50 < high <= 100:
        raise ValueError(f"a band's percentiles must lie either side of 50, as 10-90; got {band}")
    return low, high


def band_text(band: str | None, seeds: int, noun: str = "seed") -> str:
    """What is drawn, for the small print."""
    if seeds == 1:
        return f"one {noun}, no band"
    if ends := percentiles(band):
        return f"median of {seeds} {noun}s, {ends[0]:g}–{ends[1]:g}% quantiles"
    return f"mean of {seeds} {noun}s" + (f", {_AROUND_MEAN[band]}" if band else "")


def summarise(values: xr.DataArray, band: str | None) -> tuple[np.ndarray, ...]:
    """The curve and the band's ends, which are NaN where they cannot be drawn.

    The curve is infinite where runs have diverged, and NaN where a run has no reading. An end of
    a quantile band is infinite where it falls among the diverged runs.
    """
    table, worst = values.transpose("seed", ...).values, worst_value(values)
    table = np.where(np.isinf(table), worst, table)
    with np.errstate(all="ignore"):
        middle = np.where(np.isinf(table).any(axis=0), worst, np.sum(table / len(table), axis=0))
        if ends := percentiles(band):
            ranked = np.where(np.isnan(table).any(axis=0), np.nan, np.sort(table, axis=0))
            middle, low, high = (percentile_of(ranked, share) for share in (50, *ends))
        elif band == "interval":
            interval = mean_interval(values)
            low, high = interval.low.values, interval.high.values
        elif band == "sd" and len(table) > 1:
            low, high = middle - table.std(axis=0, ddof=1), middle + table.std(axis=0, ddof=1)
        else:
            low, high = table.min(axis=0), table.max(axis=0)
    drawn = np.isfinite(middle) & ~np.isnan(low) & ~np.isnan(high)
    low, high = (
        np.where(drawn, np.where(np.isinf(end) & bool(ends), end, clip(end)), np.nan)
        for end in (low, high)
    )
    return np.where(np.isfinite(middle), clip(middle), middle), low, high


def worst_value(values: xr.DataArray) -> float:
    """What a diverged run reads: −inf if the measure is maximised, and +inf if it is not."""
    return -np.inf if is_maximized(values) else np.inf


def clip(values: np.ndarray) -> np.ndarray:
    """`values` with sizes from 1e-100 to 1e100, or zero: further out, axis limits overflow."""
    return np.sign(values) * np.clip(np.abs(values), *DRAWN_SIZES)


def draw_band(
    ax: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray, color: ColorType, joined: bool
) -> None:
    """Shade between the ends, or draw a bar at each x. An infinite end is the panel's edge."""
    is_open = np.isinf(low) | np.isinf(high)
    closed = np.where(is_open, np.nan, [low, high])
    if joined:
        band: Collection = ax.fill_between(x, *closed, color=color, alpha=0.2, lw=0)
    else:
        band = ax.vlines(x, *closed, color=color, alpha=0.4, linewidth=3)
    band.set_transform(_NearThePanel(ax, reach=20))  # a PDF cannot hold a corner at 1e30
    if not is_open.any():
        return
    x = np.asarray(ax.convert_xunits(x), float)
    finite_end = np.where(np.isinf(low), high, low)
    ax.update_datalim(np.stack([x, finite_end], axis=1)[is_open])
    low, high = np.clip([low, high], -1e200, 1e200)
    look: Any = {"color": color, "transform": _NearThePanel(ax, reach=0)}
    if joined:
        steps = (is_open[:-1] | is_open[1:]) & np.isfinite(low[:-1] + low[1:])
        stretches = np.flatnonzero(np.diff(steps, prepend=False, append=False)).reshape(-1, 2)
        below, above = np.stack([x, low], axis=1), np.stack([x, high], axis=1)
        shapes = [np.vstack([below[i : j + 1], above[i : j + 1][::-1]]) for i, j in stretches]
        rest: Collection = PolyCollection(shapes, alpha=0.2, linewidth=0, **look)
    else:
        bars = [[(x[i], low[i]), (x[i], high[i])] for i in np.flatnonzero(is_open)]
        rest = LineCollection(bars, alpha=0.4, linewidth=3, **look)
    ax.add_collection(rest, autolim=False)


class _NearThePanel(Transform):
    """From data to the display, with every point moved to within `reach` heights of the panel."""

    input_dims = output_dims = 2

    def __init__(self, ax: Axes, reach: float) -> None:
        super().__init__()
        self._ax, self._reach = ax, reach

    def transform_non_affine(self, values: ArrayLike) -> np.ndarray:
        box, points = self._ax.bbox, self._ax.transData.transform(values)
        margin = self._reach * box.height
        return np.clip(points, [-np.inf, box.y0 - margin], [np.inf, box.y1 + margin])
