"""The range and the scale of a panel, so that one huge reading does not flatten the rest."""

import dataclasses
import math
import numbers
import weakref
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.lines import Line2D

from depjax.plots.bands import DRAWN_SIZES
from depjax.plots.margins import add_note, remove_note
from depjax.plots.ticks import tick_at_values

Limits = tuple[float | None, float | None]
"""The low and the high end of an axis. None leaves that end to the data."""
OFF_THE_SCALE = "off the scale"


@dataclasses.dataclass(frozen=True)
class Curve:
    """What a panel must remember of a mean curve, besides the points of its line."""

    method: str | None
    """The name that picked the curve's style."""
    band: np.ndarray
    """The two ends of the band at each point, or no rows if there is no band."""
    is_history: bool
    """Whether the curve follows the runs through time. Otherwise each point has its own runs."""
    is_numeric: bool


CURVES: weakref.WeakKeyDictionary[Line2D, Curve] = weakref.WeakKeyDictionary()
_LIMITS: weakref.WeakKeyDictionary[Axes, dict[str, Limits]] = weakref.WeakKeyDictionary()


def checked_limits(name: str, limits: Limits | None) -> Limits:
    """`limits` as a pair, after checking it."""
    if limits is None:
        return None, None
    if isinstance(limits, Sequence | np.ndarray) and len(limits) == 2:
        ends = [end for end in limits if end is not None]
        are_numbers = all(isinstance(x, numbers.Real) and abs(x) <= DRAWN_SIZES[1] for x in ends)
        if are_numbers and (len(ends) < 2 or ends[0] < ends[1]):
            return limits[0], limits[1]
    raise ValueError(f"{name} takes a low end and a higher end, each a number; got {limits!r:.60}")


def on_the_scale(values: np.ndarray, starts: np.ndarray, limits: Limits) -> tuple[float, float]:
    """The interval of the readings that a panel shows: `limits`, or else all but the outliers.

    A reading is an outlier if its size lies far above the median size, or above a gap of six
    empty decades. It is never one within 100 times the size that the runs start from, because
    methods may converge by many decades.

    Args:
        values: All the means of the panel.
        starts: The means at the first checkpoint. If there are none, the runs start from size 1.
        limits: The user's own limits.
    """
    sizes, first = _decades(values), _decades(starts)
    cap = math.inf
    if sizes.size:
        safe = 2 + (_lower_median(first) if first.size else 0)
        middle = _lower_median(sizes)
        before_gaps = sizes[:-1][(np.diff(sizes) > 6) & (sizes[1:] > safe)]
        highest = min([middle + (middle - sizes[0]) + 3, *before_gaps])
        if np.any((values < 0) & (values >= -(10**highest))):  # the scale will be linear
            highest = min(highest, middle + 2)
        cap = 1.001 * 10 ** max(highest, safe)
    return -cap if limits[0] is None else limits[0], cap if limits[1] is None else limits[1]


def _decades(values: np.ndarray) -> np.ndarray:
    return np.sort(np.log10(np.abs(values[np.isfinite(values) & (values != 0)])))


def _lower_median(ranked: np.ndarray) -> float:
    return float(ranked[(len(ranked) - 1) // 2])


def off_scale_text(above: np.ndarray, below: np.ndarray) -> str:
    """The small print for readings above and below a panel's range."""
    parts = []
    for sign, words, values in [("▲", "up to", above), ("▼", "down to", below)]:
        if values.size:
            furthest = values.max() if sign == "▲" else values.min()
            reach = f", {words} {furthest:.2g}" if abs(furthest) < DRAWN_SIZES[1] else ""
            parts.append(f"{sign} {OFF_THE_SCALE}{reach}".replace("-", "−"))
    return "; ".join(parts)


def set_limits(ax: Axes, xlim: Limits | None, ylim: Limits | None) -> None:
    """Have `fit` keep to these limits, for all the curves that `ax` gets."""
    for name, limits in [("xlim", xlim), ("ylim", ylim)]:
        if (checked := checked_limits(name, limits)) != (None, None):
            _LIMITS.setdefault(ax, {})[name] = checked


def fit(ax: Axes) -> None:
    """Choose the scales and ranges for the curves on `ax` and on the panels that share its axes."""
    _fit_x(ax)
    _fit_y(ax)


def _fit_x(ax: Axes) -> None:
    lines = _curves(ax.get_shared_x_axes().get_siblings(ax))
    if not all(CURVES[line].is_numeric for line in lines):
        return
    limits = _limits([ax], "xlim")
    x = np.unique(np.concatenate([_points(line)[:, 0] for line in lines]))
    x = x[_between(x, limits)]
    if scale := _scale(x, limits):
        ax.set_xscale(**scale)
    if limits != (None, None):
        ax.autoscale(axis="x")
        ax.set_xlim(*limits)
    if not any(CURVES[line].is_history for line in lines):
        tick_at_values(ax, x)


def _fit_y(ax: Axes) -> None:
    panels = ax.get_shared_y_axes().get_siblings(ax)
    lines, limits = _curves(panels), _limits(panels, "ylim")
    means = np.concatenate([_seen(line, _points(line)[:, 1]) for line in lines])
    starts = np.array([_points(line)[0, 1] for line in lines if CURVES[line].is_history])
    interval = on_the_scale(means, starts, limits)
    if scale := _scale(means[_between(means, interval)], limits):
        ax.set_yscale(**scale)
    bands = np.concatenate([_seen(line, CURVES[line].band) for line in lines])
    drawn = np.concatenate([means, bands])
    is_narrowed = any(panel in _LIMITS or _marks(panel) for panel in panels)
    if not is_narrowed and _between(drawn, interval).all():
        return
    # Narrowing the limits of the data, and not of the view, leaves a user's `set_ylim` in charge.
    drawn = np.concatenate([drawn, *map(_guides, panels)])
    shown = drawn[_between(drawn, interval)]
    shown = np.append(shown, [end for end in limits if end is not None])
    if shown.size:
        for panel in panels:
            panel.dataLim.intervaly = shown.min(), shown.max()
    if limits != (None, None):
        ax.set_autoscaley_on(True)
    ax.autoscale_view(scalex=False)
    if limits != (None, None):
        ax.set_ylim(*limits)
    for panel in panels:
        _mark_off_scale(panel)


def _curves(panels: Sequence[Axes]) -> list[Line2D]:
    return [line for panel in panels for line in panel.lines if line in CURVES]


def _points(line: Line2D) -> np.ndarray:
    return np.asarray(line.get_xydata())


def _limits(panels: Sequence[Axes], name: str) -> Limits:
    found = [_LIMITS[panel][name] for panel in panels if name in _LIMITS.get(panel, ())]
    return found[0] if found else (None, None)


def _between(values: np.ndarray, limits: Limits) -> np.ndarray:
    low, high = limits
    return (values >= (-np.inf if low is None else low)) & (
        values <= (np.inf if high is None else high)
    )


def _seen(line: Line2D, values: np.ndarray) -> np.ndarray:
    """The finite `values`, given at the points of `line`, that lie within its panel's `xlim`."""
    assert isinstance(line.axes, Axes)
    values = values[..., _between(_points(line)[:, 0], _limits([line.axes], "xlim"))]
    return values[np.isfinite(values)]


def _guides(ax: Axes) -> np.ndarray:
    """The heights of the panel's other lines, such as a limit, that count towards its range."""
    lines = [x for x in ax.lines if x.get_transform() == ax.transData and x.get_gid() != "far"]
    return np.concatenate([[], *(_seen(x, _points(x)[:, 1]) for x in lines if x not in CURVES)])


def _scale(values: np.ndarray, limits: Limits) -> dict | None:
    """Logarithmic where the values span a wide range, and never so that a point is lost."""
    ends = [end for end in limits if end is not None]
    values = np.append(values, ends)
    positive = values[values > 0]
    if not values.size:
        return None
    if not positive.size or values.min() < 0 or 0 in ends:
        return {"value": "linear"}
    if positive.size == values.size:
        return {"value": "log"} if positive.max() >= 5 * positive.min() else None
    if positive.max() < 30 * positive.min():
        return {"value": "linear"}
    smallest = 10 ** np.floor(np.log10(max(positive.min(), positive.max() * 1e-30)))
    return {"value": "symlog", "linthresh": smallest}


class _OffScale(Line2D):
    """Triangles on a panel's top or bottom edge, where a curve lies beyond that edge."""

    def __init__(self, ax: Axes, curve: Line2D, is_top: bool) -> None:
        super().__init__(
            [], [], linestyle="", marker="^" if is_top else "v", markersize=5.5, clip_on=False
        )
        self.set(color=curve.get_color(), transform=ax.get_xaxis_transform(), in_layout=False)
        self._points, self._is_history = _points(curve), CURVES[curve].is_history
        self._is_top = is_top

    def place(self, ax: Axes) -> np.ndarray:
        """Follow the panel's present range, and return the readings that lie beyond the edge."""
        (x, y), (bottom, top) = self._points.T, sorted(ax.get_ylim())
        beyond = (y > top if self._is_top else y < bottom) & _between(x, ax.get_xbound())
        marked = beyond
        if self._is_history:  # one triangle for each stretch, beside the part that is seen
            edges = np.diff(beyond, prepend=True) | np.diff(beyond, append=True)
            marked = beyond & edges if (beyond & edges).any() else beyond & (beyond.cumsum() == 1)
        self.set_data(x[marked], np.full(marked.sum(), float(self._is_top)))
        return y[beyond]

    def draw(self, renderer: RendererBase) -> None:
        assert isinstance(self.axes, Axes)
        self.place(self.axes)
        super().draw(renderer)


def _marks(ax: Axes) -> list[_OffScale]:
    return [line for line in ax.lines if isinstance(line, _OffScale)]


def _mark_off_scale(ax: Axes) -> None:
    for old in _marks(ax):
        old.remove()
    remove_note(ax, OFF_THE_SCALE)
    beyond: dict[bool, list[float]] = {True: [], False: []}
    for curve in _curves([ax]):
        for is_top in beyond:
            mark = _OffScale(ax, curve, is_top)
            if (readings := mark.place(ax)).size:
                ax.add_artist(mark)
                beyond[is_top].extend(readings)
    if text := off_scale_text(np.array(beyond[True]), np.array(beyond[False])):
        add_note(ax, text)
