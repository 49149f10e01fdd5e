"""Panels arranged in a figure, with room for their legends and small print."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from depjax.analysis.notes import set_aside
from depjax.plots.figures import style, subplots
from depjax.plots.margins import NOTE_LOOK, add_legend, note_of
from depjax.plots.text import inches, literal, wrapped

COLUMNS = 4
# In inches: a panel's width when the figure may grow, the least in print, and its y-axis's share.
_ROOMY, NARROWEST, _Y_AXIS = 4.6, 2.1, 0.75
_IN_PRINT: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "legend.handlelength": 1.9,
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
}


class Panel(NamedTuple):
    title: str
    draw: Callable[[Axes], Axes]


def lay_out(
    groups: list[list[Panel]],
    heading: str,
    small_print: list[str],
    width: float | None,
    share_y: bool,
    notes: bool,
) -> Figure:
    """A figure in which each group starts a row. Its curves share a y-range if `share_y`."""
    if width is not None and sum(map(len, groups)) == 1:  # one title is enough for one panel
        title, draw = groups[0][0]
        groups, heading = [[Panel("; ".join(filter(None, [title, heading])), draw)]], ""
    most = COLUMNS if width is None else min(int(width / NARROWEST), COLUMNS)
    columns = min(max(map(len, groups)), most)
    if len(groups) == 1:  # four panels stand two by two, and not three and one
        row_count = math.ceil(len(groups[0]) / columns)
        columns = math.ceil(len(groups[0]) / row_count)
    rows = [(g, g[i : i + columns]) for g in groups for i in range(0, len(g), columns)]
    whole = width or _ROOMY * columns
    room = whole / columns - _Y_AXIS
    tall = min(max(0.68 * room, 1.3), 2.7)
    with style(), mpl.rc_context({} if width is None else _IN_PRINT):
        figure, axes = subplots(len(rows), columns, (whole, (tall + 1) * len(rows)), squeeze=False)
        leaders: dict[int, Axes] = {}
        drawn: list[tuple[Axes, str]] = []
        for row, (group, panels) in zip(axes, rows, strict=True):
            for ax, (title, draw) in zip(row, panels, strict=False):
                if share_y and id(group) in leaders:
                    ax.sharey(leaders[id(group)])
                if draw(ax).get_legend():
                    leaders.setdefault(id(group), ax)
                    add_legend(ax, room)
                drawn.append((ax, title))
            for ax in row[len(panels) :]:
                ax.remove()
        aside: list[str] = []
        for ax, title in drawn:  # only now, since a panel may change the notes of its neighbours
            _fit_texts(ax, title, room, tall)
            if (note := note_of(ax)) and not notes:
                aside += note.get_text().replace(r"\$", "$").split("\n")
                note.remove()
            elif note:
                note.set_text(wrapped(note.get_text(), _width(ax, room), note.get_fontsize()))
        if heading:
            figure.suptitle(
                wrapped(literal(heading), whole - 0.2, mpl.rcParams["figure.titlesize"])
            )
        if not notes:
            set_aside([*aside, *small_print])
        elif small_print:
            text = "\n".join(map(literal, small_print))
            figure.supxlabel(wrapped(text, 0.95 * whole, NOTE_LOOK["fontsize"]), **NOTE_LOOK)
        _fit_height(figure, [row[: len(p)] for row, (_, p) in zip(axes, rows, strict=True)], tall)
    return figure


def _width(ax: Axes, room: float) -> float:
    """What is left of `room` for a panel. A heat map's names and colour bar take their share."""
    if ax.get_legend():
        return room
    names = [inches(name.get_text(), name.get_fontsize()) for name in ax.get_yticklabels()]
    return max(room - max(names, default=0) - 0.4, 1.1)


def _fit_texts(ax: Axes, title: str, room: float, tall: float) -> None:
    ax.set_title(wrapped(literal(title), _width(ax, room), mpl.rcParams["axes.titlesize"]))
    for label, length in [(ax.xaxis.label, room), (ax.yaxis.label, tall + 0.2)]:
        label.set_text(wrapped(label.get_text(), length, label.get_fontsize()))


def _fit_height(figure: Figure, rows: list[Any], tall: float) -> None:
    """Make the figure as high as panels of `tall` inches need, with all that stands around them."""
    renderer, around = FigureCanvasAgg(figure).get_renderer(), 0.0
    for row in rows:
        boxes = [ax.get_tightbbox(renderer, for_layout_only=True) for ax in row]
        around += max(box.y1 for box in boxes) - min(box.y0 for box in boxes) - row[0].bbox.height
    around += sum(
        text.get_window_extent(renderer).height + 0.1 * figure.dpi for text in figure.texts
    )
    figure.set_figheight(around / figure.dpi + (tall + 0.1) * len(rows))
