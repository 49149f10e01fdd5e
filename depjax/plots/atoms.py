"""A dictionary's atoms, side by side in one panel."""

import math
from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
import numpy.typing as npt
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle

from depjax.base.checks import counted, integer, real, suggest
from depjax.plots.figures import axes_or_new
from depjax.plots.text import literal

KINDS = ("curve", "image", "graph")
_POSITIVE, _NEGATIVE, _FAINT = "#0072B2", "#D55E00", "#bbbbbb"
_FAINTEST_EDGE = 0.1


def plot_atoms(
    atoms: npt.ArrayLike,
    ax: Axes | None = None,
    *,
    kind: str = "curve",
    columns: int | None = None,
    labels: Sequence[str] | None = None,
    shape: tuple[int, int] | None = None,
) -> Axes:
    """Draw each column of `atoms` in a grid, row by row, scaled by its own largest entry.

    Args:
        atoms: An array of shape (features, rank), such as `Dictionary.atoms`.
        ax: The axes to draw on; by default new ones.
        kind: "curve" plots the entries in order, beside a line at zero. For k² features, "image"
            shows the k×k matrix, and "graph" shows it as a weighted graph whose nodes run
            clockwise from the top; edges below a tenth of the heaviest are left out. Negative
            entries of an image or a graph are orange.
        columns: The number of atoms in a row; by default the grid is about square.
        labels: A caption for each atom.
        shape: The height and width of an image, whose rows the features list in turn. With it,
            atoms are drawn as images.

    Examples:
        >>> from depjax.plots import subplots
        >>> path = [[entry] for entry in (0, 1, 0, 1, 0, 1, 0, 1, 0)]
        >>> ax = plot_atoms(path, subplots()[1], kind="graph")
        >>> len(ax.collections[0].get_segments())
        2
    """
    atoms = real("atoms", atoms, array=True)
    if np.ndim(atoms) != 2 or not atoms.size:
        raise ValueError(f"atoms must have the shape (features, rank); got {np.shape(atoms)}")
    features, rank = atoms.shape
    if kind not in KINDS:
        raise ValueError(f"unknown kind {kind!r}{suggest(str(kind), KINDS)}")
    k = math.isqrt(features)
    if shape is not None:
        if kind == "graph":
            raise ValueError("shape is for images; a graph's atoms are k×k")
        kind, shape = "image", image_shape(shape, features)
    elif kind != "curve" and k * k != features:
        raise ValueError(f"kind={kind!r} needs k² features; got {features}. Use kind='curve'")
    if labels is not None and len(labels) != rank:
        raise ValueError(f"labels needs one entry for each of the {rank} atoms; got {len(labels)}")
    columns = math.isqrt(rank - 1) + 1 if columns is None else integer("columns", columns)

    ax = axes_or_new(ax)
    peaks = np.abs(atoms).max(0)
    scaled = (atoms / np.where(peaks > 0, peaks, 1)).T
    row, column = np.divmod(np.arange(rank), columns)
    # Each atom fills a unit square, whose lower left corner this is.
    corners = np.stack([1.15 * column, -(1.15 if labels is None else 1.35) * row], axis=1)
    if kind == "curve":
        _draw_curves(ax, scaled, corners)
    else:
        draw = _draw_images if kind == "image" else _draw_graphs
        draw(ax, scaled.reshape(rank, *shape or (k, k)), corners)
    for label, (x, y) in zip([] if labels is None else labels, corners, strict=False):
        ax.text(x + 0.5, y - 0.05, literal(label), ha="center", va="top", fontsize=6.5)
    ax.set_xlim(-0.05, 1.15 * columns - 0.1)
    ax.set_ylim(corners[-1, 1] - (0.05 if labels is None else 0.3), 1.05)
    ax.set_aspect("auto" if kind == "curve" else "equal", anchor="N")
    ax.set_axis_off()
    return ax


def image_shape(shape: Sequence[int], features: int) -> tuple[int, int]:
    """The height and the width in `shape`, after checking that they hold `features` pixels."""
    if np.shape(shape) != (2,):
        raise ValueError(f"shape must be a height and a width, such as (8, 8); got {shape!r}")
    height, width = (integer("each side of the shape", side) for side in shape)
    if height * width != features:
        hint = "; is one of them a label?" if features == height * width + 1 else ""
        raise ValueError(
            f"the shape {height}x{width} has {counted(height * width, 'pixel')}, but the data has "
            f"{counted(features, 'feature')}{hint}"
        )
    return height, width


def _draw_curves(ax: Axes, atoms: np.ndarray, corners: np.ndarray) -> None:
    zero, height = (0.5, 0.5) if atoms.min() < 0 else (0.0, 1.0)
    steps = np.linspace(0, 1, atoms.shape[1])
    for atom, (x, y) in zip(atoms, corners, strict=True):
        ax.plot([x, x + 1], [y + zero] * 2, color=_FAINT, linewidth=0.5)
        marker = "o" if len(atom) <= 16 else ""
        ax.plot(x + steps, y + zero + height * atom, color=_POSITIVE, lw=1, marker=marker, ms=2)


def _draw_images(ax: Axes, matrices: np.ndarray, corners: np.ndarray) -> None:
    colors = mpl.colors.LinearSegmentedColormap.from_list("atoms", [_NEGATIVE, "white", "black"])
    height, width = np.divide(matrices.shape[1:], max(matrices.shape[1:]))
    for matrix, (x, y) in zip(matrices, corners + np.array([(1 - width) / 2, 0]), strict=True):
        place = (x, x + width, y, y + height)
        ax.imshow(
            matrix, colors, vmin=-1, vmax=1, extent=place, origin="upper", interpolation="none"
        )
        ax.add_patch(Rectangle((x, y), width, height, fill=False, edgecolor=_FAINT, linewidth=0.5))


def _draw_graphs(ax: Axes, matrices: np.ndarray, corners: np.ndarray) -> None:
    k = matrices.shape[1]
    angles = 2 * np.pi * (np.arange(k) + 0.5) / k
    nodes = corners[:, None] + 0.5 + 0.48 * np.stack([np.sin(angles), np.cos(angles)], axis=1)
    weights = np.triu(matrices + matrices.transpose(0, 2, 1), 1) / 2
    atom, first, second = np.nonzero(np.abs(weights) >= _FAINTEST_EDGE)
    weights = weights[atom, first, second]
    colors = mpl.colors.to_rgba_array([_POSITIVE, _NEGATIVE])[(weights < 0).astype(int)]
    colors[:, 3] = np.abs(weights)
    edges = list(np.stack([nodes[atom, first], nodes[atom, second]], axis=1))
    widths = np.abs(weights) * np.clip(16 / k, 0.6, 1.8)
    ax.add_collection(LineCollection(edges, colors=colors, linewidths=widths))
    x, y = nodes.reshape(-1, 2).T
    ax.scatter(x, y, s=min(50 / k, 12), color="#333333", linewidths=0, zorder=3)
