"""The look of a figure, and making and saving one."""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from depjax.base.files import write_outputs
from depjax.plots.palette import COLORS
from depjax.plots.ticks import space_log_labels

# TrueType outlines: publishers refuse the Type 3 fonts that matplotlib writes by default.
_EMBEDDED: Any = {
    "pdf.fonttype": 42,
    "pdf.use14corefonts": False,
    "ps.fonttype": 42,
    "ps.useafm": False,
    "svg.fonttype": "path",
    "svg.hashsalt": "depjax",
}
_LOOK: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.7,
    "axes.edgecolor": "#333333",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=COLORS),
    "grid.color": "#e9e9e9",
    "grid.linewidth": 0.6,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "xtick.major.width": 0.7,
    "ytick.major.width": 0.7,
    "xtick.minor.width": 0.4,
    "ytick.minor.width": 0.4,
    "lines.linewidth": 1.4,
    "lines.markersize": 3.5,
    "legend.fontsize": 8,
    "legend.title_fontsize": 8,
    "legend.frameon": False,
    "legend.handlelength": 2.4,
    "legend.labelspacing": 0.35,
    "image.cmap": "viridis",
    "figure.figsize": (4.6, 3.4),
    "figure.titlesize": 10.5,
    "figure.labelsize": 9,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 200,
}


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Draw in the look of depjax's figures, with embedded fonts, until the block ends.

    Examples:
        >>> with style():
        ...     figure, ax = subplots()
    """
    with matplotlib.style.context(["default", _LOOK | _EMBEDDED]):
        yield


class _Figure(Figure):
    """A figure that embeds its fonts whenever it is saved, under any settings."""

    def draw(self, renderer: RendererBase) -> None:
        for ax in self.axes:
            space_log_labels(ax)
        super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with mpl.rc_context(_EMBEDDED):
            super().savefig(*args, **kwargs)


def subplots(
    rows: int = 1, columns: int = 1, figsize: tuple[float, float] | None = None, **options: Any
) -> tuple[Figure, Any]:
    """Make a figure and its axes, as `pyplot.subplots` does.

    pyplot does not know the figure, so you need not close it. Its `savefig` embeds the fonts.

    Args:
        rows: The number of rows of panels.
        columns: The number of columns.
        figsize: Width and height in inches; by default 3.6 by 3.1 for each panel, plus a margin.
        **options: For `Figure.subplots`, such as `sharey` or `squeeze`.

    Examples:
        >>> figure, axes = subplots(1, 2, sharey=True)
        >>> axes.shape
        (2,)
    """
    figure = _Figure(figsize or (3.6 * columns + 0.8, 3.1 * rows + 0.3), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def axes_or_new(ax: Axes | None) -> Axes:
    """`ax`, or new axes that pyplot knows, so that a notebook or `plt.show()` displays them."""
    if ax is None:
        import matplotlib.pyplot as plt

        with style():
            return plt.figure(FigureClass=_Figure).subplots()
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes; got {type(ax).__name__}")
    return ax


def save_figure(
    figure: Figure, out: str | os.PathLike[str], name: str, *, force: bool = False
) -> list[Path]:
    """Write `name`.pdf and `name`.png in the folder `out`, and return their paths.

    Both files are written, or neither is. They hold no date, so the same figure always gives the
    same bytes.

    Args:
        figure: The figure.
        out: The folder, which is made if it is new.
        name: The name of the files, without a suffix.
        force: Replace files that depjax did not write, or that were edited since. Without
            `force`, such a file raises a `ValueError`.

    Examples:
        >>> figure, ax = subplots(figsize=(1, 1))
        >>> [path.name for path in save_figure(figure, "figures", "empty")]
        ['empty.pdf', 'empty.png']
    """
    paths = [Path(out) / f"{name}.{suffix}" for suffix in ("pdf", "png")]
    write_outputs({path: render(figure, path.suffix[1:]) for path in paths}, force=force)
    return paths


def render(figure: Figure, format: str) -> bytes:
    """The bytes of `figure` as "pdf", "png" or "svg", without dates."""
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}[format]
    buffer = io.BytesIO()
    with mpl.rc_context(_EMBEDDED):
        figure.savefig(buffer, format=format, dpi=200, metadata=undated)
    return buffer.getvalue()
