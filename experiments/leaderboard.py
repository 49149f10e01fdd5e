"""Ten methods on three problems at three relaxation times, tuned on held-out seeds."""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from depjax import analysis, plots
from depjax.experiments.common import load, run_script, save_numbers

MARKERS = "os^"
PARTS = ("estimate", "low", "high")


def main(out: Path, quick: bool = False) -> None:
    config = load("leaderboard", quick)
    settings = config.figure
    with warnings.catch_warnings():  # the table and the figure mark these choices
        warnings.filterwarnings("ignore", ".*on the edge of the values tried")
        scores = score(config.run(progress=True), settings["baseline"])
    groups = [
        {name: x for name, x in scores.items() if (name in settings["with_tables"]) == has_table}
        for has_table in (False, True)
    ]
    protocol = (
        f"after {config.samples:,} samples, tuned on {config.seeds // 2} seeds and scored on "
        f"{config.seeds - config.seeds // 2} others"
    )
    table = summary(groups, settings, protocol)
    save_numbers(out, "leaderboard", table)
    table.save(out / "leaderboard.tex")
    details(scores).save(out / "leaderboard.csv")
    with plots.style():
        plots.save_figure(draw(groups, settings, protocol), out, "leaderboard")


def score(result: xr.DataTree, baseline: str) -> dict[str, xr.Dataset]:
    """Each method's held-out mean, its paired ratio to the baseline, and its tuned constants."""
    analysis.check_budget(result, strict=True)
    tuned, scores = analysis.by_method(result), {}
    for name, data in tuned.items():
        last, reference = (x["moreau"].isel(samples=-1, drop=True) for x in (data, tuned[baseline]))
        ratio = analysis.compare(last, reference, ratio=True)
        axes = json.loads(data.attrs["tuned_axes"])
        extras = {f"ratio_{part}": ratio[part] for part in PARTS}
        extras |= {"diverged": data["diverged"].sum("seed"), "on_edge": data["on_edge"]}
        scores[name] = analysis.mean_interval(last).assign(extras)
        scores[name] = scores[name].assign_coords({axis: data[axis] for axis in axes})
        scores[name].attrs["axes"] = axes
    return scores


def summary(groups: list[dict[str, xr.Dataset]], settings: Any, protocol: str) -> analysis.Table:
    baseline, floor = settings["baseline"], settings["floor"]
    first, rows = groups[0][baseline], []
    for group, remark in zip(groups, ["", ", with a table"], strict=True):
        for problem in first["problem"].values:
            for name, data in group.items():
                cells = [
                    data.sel(problem=problem, relaxation_time=m) for m in first.relaxation_time
                ]
                rows.append([problem, name + remark, *(x for c in cells for x in _texts(c, floor))])
    columns = [x for m in first["relaxation_time"].values for x in (f"m = {m:g}", "ratio")]
    diverged = sum(int(data["diverged"].sum()) for group in groups for data in group.values())
    notes = [
        f"m is the relaxation time. The ratio is to {baseline} on the same seeds; * marks one "
        "whose paired 95% interval excludes 1. † A tuned value is on the edge of those tried. A "
        "method with a table keeps a row for each state, fills them all first, and is told the "
        f"stationary law. Scored runs that diverged: {diverged}."
    ]
    caption = f"Mean Moreau gradient norm at the last iterate {protocol}, with 95% intervals"
    return analysis.Table(["problem", "method", *columns], rows, caption, notes)


def _texts(cell: xr.Dataset, floor: float) -> tuple[str, str]:
    edge = " †" * bool(cell["on_edge"])
    if cell["estimate"] < floor:
        return f"< {floor:g}{edge}".replace("e-0", "e−"), ""
    differs = bool(cell["ratio_low"] > 1 or cell["ratio_high"] < 1)
    ratio = float(cell["ratio_estimate"])
    ratio_text = f"{ratio:.{2 if ratio >= 0.01 else 4}f}" + "*" * differs
    return analysis.format_estimate(cell, ".2g") + edge, ratio_text


def details(scores: dict[str, xr.Dataset]) -> analysis.Table:
    rows = []
    for name, data in scores.items():
        for problem in data["problem"].values:
            for m in data["relaxation_time"].values:
                cell = data.sel(problem=problem, relaxation_time=m)
                chosen = {axis: cell[axis].item() for axis in data.attrs["axes"]}
                constants = ", ".join(f"{axis} = {value}" for axis, value in chosen.items())
                constants += " †" if cell["on_edge"] else ""
                ratio = xr.Dataset({x: cell[f"ratio_{x}"] for x in PARTS})
                rows.append([name, problem, m, constants, cell, ratio, cell["diverged"]])
    columns = ["method", "problem", "relaxation time", "constants", "score", "ratio", "diverged"]
    return analysis.Table(columns, rows)


def draw(groups: list[dict[str, xr.Dataset]], settings: Any, protocol: str) -> Any:
    reference = groups[0][settings["baseline"]]
    problems, heights = reference["problem"].values, [len(group) + 0.4 for group in groups]
    figure, axes = plots.subplots(
        2,
        len(problems),
        figsize=(max(2.9 * len(problems) + 1.6, 7.5), 0.36 * sum(heights) + 2.3),
        height_ratios=heights,
        sharey="row",
        squeeze=False,
    )
    for column, problem in enumerate(problems):
        for ax, group in zip(axes[:, column], groups, strict=True):
            for value in reference["estimate"].sel(problem=problem).values:
                ax.axvline(value, color="#999999", linewidth=0.7, linestyle="--", zorder=1)
            draw_panel(ax, {n: x.sel(problem=problem) for n, x in group.items()}, settings["floor"])
        axes[0, column].set_title(problem)
        axes[1, column].set_title("With a table per state, and π known", fontsize=8)
        axes[0, column].xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes[0, column].xaxis.set_major_formatter("{x:g}")
        axes[1, column].set(xlim=(settings["floor"] / 2, 1), xlabel="Moreau gradient norm")
    times = zip(reference["relaxation_time"].values, MARKERS, strict=True)
    key: Any = [(f"relaxation time {m:g}", {"marker": marker}) for m, marker in times]
    key += [("tuned value on the search's edge", {"marker": "o", "markerfacecolor": "white"})]
    key += [(settings["baseline"], {"linestyle": "--", "linewidth": 0.7, "color": "#999999"})]
    plain: Any = {"color": "#333333", "linestyle": "", "markersize": 4.5}
    handles = [Line2D([], [], label=label, **(plain | style)) for label, style in key]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), columnspacing=1)
    figure.suptitle(
        f"Last iterate {protocol}\nMeans with 95% intervals; below "
        f"$10^{{{np.log10(settings['floor']):.0f}}}$ is rounding error, and is drawn there",
        fontsize=9.5,
    )
    return figure


def draw_panel(ax: Axes, group: dict[str, xr.Dataset], floor: float) -> None:
    for row, (name, data) in enumerate(group.items()):
        color = plots.method_style(name)["color"]
        for i, marker in enumerate(MARKERS):
            cell, y = data.isel(relaxation_time=i), row + 0.24 * (i - 1)
            middle, low, high = (max(cell[x].item(), floor) for x in PARTS)
            ax.plot([low, high], [y, y], color=color, linewidth=1)
            face = "white" if cell["on_edge"] else color
            ax.plot(middle, y, marker, color=color, markerfacecolor=face, markersize=4.5)
        ax.axhspan(row - 0.5, row + 0.5, color="#f4f4f4", zorder=0, visible=row % 2 == 1)
    ax.set(xscale="log", ylim=(len(group) - 0.5, -0.5))
    ax.set_yticks(range(len(group)), list(group))
    ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.grid(visible=False, axis="y")


if __name__ == "__main__":
    run_script(main)
