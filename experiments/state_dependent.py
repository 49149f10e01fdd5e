"""Projected SGD on a chain that depends on the parameters, against Theorem 3.8."""

from pathlib import Path
from typing import cast

import jax
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from depjax import analysis, plots, theory
from depjax.base.axis import cells
from depjax.experiments.common import load, run_script, save_numbers, slope_note, slope_text
from depjax.problems import SoftMinimum

COLORS = ["#0072B2", "#009E73", "#D55E00"]


def noise_floor(problem: SoftMinimum) -> float:
    """K in E‖∇φ‖² ≈ K·(2m − 1)·α_t, from the coordinate that is free at the solution."""
    variance = problem.states[:, 1].var()
    curvature, rho_hat = 1 - variance, 2 * cast(float, problem.smoothness)
    return (rho_hat / (rho_hat + curvature)) ** 2 * curvature * variance / 2


def draw_paths(ax: Axes, problem: SoftMinimum, paths: xr.DataArray, color: str) -> None:
    """The level sets of f, with the iterates at the checkpoints."""
    line = np.linspace(-1, 1, 101)
    grid = np.stack(np.meshgrid(line, line), axis=-1)
    heights = jax.jit(jax.vmap(jax.vmap(problem.objective)))(grid)
    ax.contour(line, line, heights, 12, colors="#bbbbbb", linewidths=0.6, linestyles="-")
    for path in paths.values:
        ax.plot(*np.vstack([problem.init, path]).T, color=color, linewidth=0.8, alpha=0.8)
    marks = [("start", "o", [problem.init]), ("saddle", "x", [(0, 0)])]
    minimum = np.asarray(problem.solution)
    for label, marker, points in [*marks, ("minima", "*", [minimum, -minimum])]:
        ax.plot(*np.transpose(points), marker, color="black", ms=6, label=label, clip_on=False)
    ax.set(xlabel="first coordinate", xticks=[-1, 0, 1])
    ax.set(ylabel="second coordinate", yticks=[-1, 0, 1])
    ax.grid(False)
    ax.legend(loc="lower center", ncols=3, frameon=True, columnspacing=0.8, handlelength=1)


def main(out: Path, quick: bool = False) -> None:
    config = load("state_dependent", quick)
    node = config.run(progress=True)["psgd"].dataset
    schedule = config.methods["psgd"].keywords["learning_rate"]
    shown, window, t = config.figure["paths"], config.figure["window"], node.samples.values
    problems = list(cells(config.problem))
    constants = theory.Constants.from_problem(problems[0], problems[0].stream)  # free of m
    rows = []
    with plots.style():
        figure, (left, middle, right) = plots.subplots(1, 3, (11, 3.8))
        for problem, color in zip(problems, COLORS, strict=True):
            m = problem.stream.relaxation_time
            runs = node.sel(relaxation_time=m)
            slopes = {name: slope_text(runs[name], window) for name in ("last", "output")}
            for (name, slope), ax in zip(slopes.items(), (middle, right), strict=True):
                plots.plot_band(runs[name], ax, label=f"m = {m:g}: {slope}", color=color)
            floor = noise_floor(problem) * (2 * m - 1) * schedule.c / np.sqrt(t)
            middle.plot(t[t >= 1000], floor[t >= 1000], ":", color="black", linewidth=0.9)
            bound = theory.state_dependent_bound(constants, schedule, problem.poisson_constants, t)
            right.plot(t, bound, "--", color=color, linewidth=1)
            excess = analysis.mean_interval(runs["last"].isel(samples=-1) / floor[-1])
            slack = bound[-1] / runs["output"].mean("seed").values[-1]
            rows.append([m, slopes["last"], excess, slopes["output"], f"{slack:,.0f}"])
            if m == shown["relaxation_time"]:
                draw_paths(left, problem, runs["point"][: shown["seeds"]], color)
                left.set_title(f"Level sets of $f$, and {shown['seeds']} runs at m = {m:g}")
        middle.plot([], [], ":", color="black", linewidth=0.9, label=r"$K(2m-1)\alpha_t$")
        right.plot([], [], "--", color="black", linewidth=1, label="corrected bound (180)")
        for ax, title, index in [(middle, "Last iterate", "t"), (right, "Random output", r"\tau")]:
            ax.set(title=title, ylabel=rf"$\|\nabla\varphi_{{1/\hat\rho}}(\theta_{index})\|^2$")
            ax.axvspan(*window, color="#f4f4f4", zorder=0)
            ax.legend(loc="lower left", title="slope in the shaded window", alignment="left")
            ax.set_ylim(bottom=ax.get_ylim()[0] / 50)
        plots.save_figure(figure, out, "state_dependent")
    columns = ["m", "slope, θ_t", "θ_t over its floor", "slope, θ_τ", "bound over θ_τ"]
    note = f"{slope_note(window)} The ratios are at the end."
    save_numbers(out, "state_dependent", analysis.Table(columns, rows, notes=note))


if __name__ == "__main__":
    run_script(main)
