"""The legend and the small print, which stand below a panel and so never on its curves."""

import functools
import math
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.transforms import Bbox, BboxBase

from depjax.plots.text import inches, wrapped

NOTE_LOOK: Any = {"fontsize": 7, "color": "#555555"}


class _Below(Legend):
    """A legend that hangs from the label of the x-axis, wherever the layout puts that."""

    def get_bbox_to_anchor(self) -> BboxBase:
        if getattr(self, "_bbox_to_anchor", None) is not None:
            return super().get_bbox_to_anchor()
        ax: Any = self.axes
        bottom = ax.xaxis.label.get_window_extent().y0
        return Bbox.from_extents(ax.bbox.x0, bottom, ax.bbox.x1, bottom)


def add_legend(ax: Axes, room: float | None = None) -> None:
    """Put the legend below the panel, in as many columns as fit in `room` inches."""
    handles, labels = ax.get_legend_handles_labels()
    figure: Any = ax.figure
    room = room or ax.get_position().width * figure.bbox.width / figure.dpi
    size = mpl.rcParams["legend.fontsize"]
    handle = (mpl.rcParams["legend.handlelength"] + 1.2) * inches("—", size)
    labels = [wrapped(label, max(room - handle, 1), size) for label in labels]
    most = max(int(room / (handle + max(inches(label, size) for label in labels))), 1)
    rows = math.ceil(len(labels) / most)
    spacing: Any = {
        "columnspacing": 1,
        "handletextpad": 0.5,
        "borderaxespad": 0.2,
        "borderpad": 0.2,
    }
    columns = math.ceil(len(labels) / rows)
    ax.legend_ = legend = _Below(ax, handles, labels, loc="upper center", ncols=columns, **spacing)
    legend._remove_method = ax._remove_legend  # type: ignore[attr-defined]


def add_note(ax: Axes, text: str) -> None:
    """Add a line to the small print below the axes, unless it is there."""
    note = note_of(ax)
    if note is None:
        above = ("axes fraction", functools.partial(_lowest, ax))
        place: Any = {"xycoords": above, "textcoords": "offset points", "annotation_clip": False}
        ax.annotate(
            text, (0.5, 0), (0, -3), gid="note", ha="center", va="top", **place, **NOTE_LOOK
        )
    elif text not in note.get_text().split("\n"):
        note.set_text(f"{note.get_text()}\n{text}")


def remove_note(ax: Axes, words: str) -> None:
    """Take the lines that hold `words` out of the small print."""
    if note := note_of(ax):
        note.set_text("\n".join(line for line in note.get_text().split("\n") if words not in line))
        if not note.get_text():
            note.remove()


def note_of(ax: Axes) -> Text | None:
    """The small print of a panel, or None."""
    return next((artist for artist in ax.texts if artist.get_gid() == "note"), None)


def _lowest(ax: Axes, renderer: RendererBase) -> Bbox:
    legend = ax.get_legend()
    return (legend if isinstance(legend, _Below) else ax.xaxis.label).get_window_extent(renderer)
