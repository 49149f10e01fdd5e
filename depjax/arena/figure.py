"""The arena's figure: ranks, errors over the statistical limit, and the performance profile."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from depjax import plots
from depjax.arena.standings import Standings
from depjax.arena.tables import marked
from depjax.plots.margins import NOTE_LOOK
from depjax.plots.text import literal, wrapped

_COLUMNS = 4
_LOWEST, _HIGHEST = 0.1, 1e4
"""Ratios beyond these are drawn at the edge of their panel."""


def draw(standings: Standings) -> Figure:
    """Ranks and the profile above, and a panel for each instance below."""
    rows, height = math.ceil(len(standings.instances) / _COLUMNS), 0.17 * len(standings.methods)
    sizes = [max(height + 0.9, 2.6), rows * (height + 0.75)]
    notes = wrapped(literal(" ".join(_notes(standings))), 9, NOTE_LOOK["fontsize"])
    figure, first = plots.subplots(figsize=(9.5, sum(sizes) + 0.15 * len(notes.splitlines())))
    first.remove()
    grid = figure.add_gridspec(2, height_ratios=sizes)
    above, below = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    ranks, profile = above.subplots(1, 2, width_ratios=[2, 3])
    _draw_ranks(ranks, standings)
    _draw_profile(profile, standings)
    columns = min(_COLUMNS, len(standings.instances))
    panels = list(below.subplots(rows, columns, sharey=True, squeeze=False).flat)
    for instance in standings.instances:
        _draw_errors(panels.pop(0), standings, instance)
    for unused in panels:
        unused.set_visible(False)
    if notes:
        figure.supxlabel(notes, **NOTE_LOOK)
    return figure


def _notes(standings: Standings) -> Iterator[str]:
    """What the daggers, the dashed lines and the arrows mean."""
    if informed := [method for method in standings.order if standings.is_informed(method)]:
        facts = sorted({fact for method in informed for fact in standings.knows(method)})
        yield (
            f"† Reads more than the samples ({', '.join(facts)}), so it can beat the statistical "
            "limit, and does not set the least error."
        )
    if any(standings.unit(instance) for instance in standings.instances):
        yield "Dashed lines mark a ratio of 1, and an arrow is a ratio beyond the panel."


def _style(standings: Standings, method: str) -> dict[str, Any]:
    if method == standings.new:
        return {"color": "black", "linestyle": "-", "marker": "o", "linewidth": 2.4, "zorder": 4}
    baselines = [label for label in standings.methods if label != standings.new]
    style = plots.method_style(method, baselines) | {"linewidth": 1.1}
    return style | {"color": "#C9A800"} if style["color"] == "#000000" else style


def _label_rows(ax: Axes, standings: Standings) -> None:
    labels = [literal(marked(standings, method)) for method in standings.order]
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.grid(visible=False, axis="y")
    if standings.new is not None:
        row = standings.order.index(standings.new)
        ax.axhspan(row - 0.5, row + 0.5, color="#fff3c4", zorder=0)


def _draw_interval(ax: Axes, row: int, ends: Any, style: dict[str, Any]) -> None:
    ax.plot(ends[1:], [row, row], color=style["color"], linewidth=1.2)
    ax.plot(ends[0], row, style["marker"], color=style["color"], markersize=4.5, clip_on=False)


def _draw_ranks(ax: Axes, standings: Standings) -> None:
    for row, method in enumerate(standings.order):
        ranks = standings.ranks.sel(entrant=method)
        each = ranks["rank"].values[0]
        ax.plot(each, [row] * len(each), "|", color="#999999", alpha=0.7, markersize=6)
        _draw_interval(ax, row, ranks["mean"].values, _style(standings, method))
    _label_rows(ax, standings)
    ax.set_xticks(range(1, len(standings.methods) + 1))
    ax.set(
        title="Mean rank, from all ties won to all lost",
        xlabel="rank; grey ticks are single instances",
    )


def _draw_profile(ax: Axes, standings: Standings) -> None:
    widest = _widest_factor(standings)
    for place, method in enumerate(standings.order):
        ratios, style = np.maximum(standings.profile(method), 1), _style(standings, method)
        x = np.sort(np.concatenate([[1, widest], ratios[ratios < widest]]))
        share = np.searchsorted(ratios, x, side="right") / max(len(ratios), 1)
        apart = 0.004 * (len(standings.methods) / 2 - place)  # so that equal curves all show
        label = literal(marked(standings, method))
        look = {"markersize": 3, "markevery": slice(1, -1), "label": label, **style}
        ax.step(x, share + apart, where="post", **look)
    ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside right center")
    ax.set(xscale="log", xlim=(widest**-0.015, widest), ylim=(-0.05, 1.05))
    ax.set(title="Performance profile", ylabel="share of instances\nwithin the factor")
    has_daggers = any(map(standings.is_informed, standings.methods))
    whose = " of a method without †" if has_daggers else ""
    ax.set_xlabel(f"factor over the least error{whose}")
    steps = [1, 1.2, 1.5, 2, 3, 5, 7] if widest < 8 else [1, 2, 5] if widest < 300 else [1]
    ticks = [tick for tick in np.outer(10 ** np.arange(5), steps).flat if tick <= widest]
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set_xticks([], minor=True)


def _widest_factor(standings: Standings) -> float:
    """Just past the last step of the profiles, but a straggler does not squeeze the others."""
    last_steps = {}
    for method in standings.methods:
        ratios = standings.profile(method)
        last_steps[method] = ratios[ratios < _HIGHEST].max(initial=1)
    usual = np.median(list(last_steps.values()))
    shown = [x for method, x in last_steps.items() if x <= 5 * usual or method == standings.new]
    return max(float(max(shown)) ** 1.08, 2)


def _draw_errors(ax: Axes, standings: Standings, instance: str) -> None:
    unit, means = standings.unit(instance), standings.means.sel(instance=instance)
    for row, method in enumerate(standings.order):
        outcome, style = standings.outcomes[method, instance], _style(standings, method)
        ends = np.array([means[end].sel(entrant=method) for end in ("estimate", "low", "high")])
        if outcome.mean == np.inf:
            text, place = "cannot run" if outcome.refusal else "diverges", ax.get_yaxis_transform()
            ax.text(0.98, row, text, transform=place, ha="right", va="center", fontsize=7)
        elif unit is None:
            _draw_interval(ax, row, ends, style)
        else:
            shown = np.clip(ends / unit, _LOWEST, _HIGHEST)
            beyond = {_LOWEST: "$←$", _HIGHEST: "$→$"}.get(shown[0], style["marker"])
            ax.plot(shown[1:], [row, row], color=style["color"], linewidth=1.2)
            size = 4.5 if beyond == style["marker"] else 8
            ax.plot(shown[0], row, marker=beyond, color=style["color"], markersize=size)
    _label_rows(ax, standings)
    ax.set_title(literal(instance))
    ax.set_xlabel("error")
    if unit is not None:
        ax.axvline(1, color="#555555", linewidth=0.7, linestyle="--")
        ax.set_xscale("log")
        low, high = ax.get_xlim()
        ax.set_xlim(min(low, 0.8), max(high, 12))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.tick_params(axis="x", which="minor", labelbottom=False)
        ax.set_xlabel(f"error / {'limit' if standings.limits[instance] else 'least error'}")
