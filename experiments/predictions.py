"""Measured errors against the predicted limits, and the exact transient of a linear problem."""

import dataclasses
from pathlib import Path

import numpy as np
import xarray as xr
from jaxtyping import Array
from matplotlib.axes import Axes

from depjax import analysis, plots, theory
from depjax.base.axis import find_axes, select
from depjax.config import Config
from depjax.config.experiment import build
from depjax.experiments.common import load, run_script, save_numbers

TITLES = {"none": "Unconstrained", "ball": "On a ball", "l1": r"With an $\ell_1$ penalty"}
COLORS = ["#D55E00", "#009E73", "#0072B2"]


def loss(params: Array, row: Array) -> Array:
    """Least squares, with the target in a row's last column."""
    return (row[:-1] @ params - row[-1]) ** 2 / 2


def squared_error(points: xr.DataArray, solution: np.ndarray) -> xr.DataArray:
    return ((points - solution) ** 2).sum("point_0")


def ratio(measured: xr.DataArray, predicted: float) -> str:
    return analysis.format_estimate(analysis.mean_interval(measured / predicted), ".2f")


def draw_limits(ax: Axes, config: Config, result: dict[str, xr.Dataset], name: str) -> list[str]:
    """Draw one regularizer's panel, and return its row of the table."""
    index = find_axes(config.problem)["regularizer"].labels.index(name)
    prediction = theory.predict(select(config.problem, {"regularizer": index}), config.stream)
    shown = {"samples": slice(100, None), "regularizer": name}
    n = result["last"]["point"].sel(shown)["samples"].values
    steps = np.asarray(config.methods["last"].keywords["learning_rate"](n - 1))
    limit, spread = map(np.trace, (prediction.covariance, prediction.last_iterate_covariance))
    row = [name, f"{spread:.3g}", f"{limit:.3g}"]
    for method, label, line, formula, color, dashes in [
        ("last", "last iterate", spread * steps, r"$\alpha_n\,\mathrm{tr}\,V$", COLORS[0], ":"),
        ("averaged", "average", limit / n, r"$\mathrm{tr}\,C\,/\,n$", COLORS[2], "--"),
    ]:
        errors = squared_error(result[method]["point"].sel(shown), prediction.solution)
        plots.plot_band(errors, ax, label=label, color=color)
        ax.plot(n, line, color="black", linestyle=dashes, linewidth=1, label=formula)
        row.append(ratio(errors.isel(samples=-1), line[-1]))
    ax.set_title(f"{TITLES[name]}: {prediction.free_directions} of 3 directions free")
    return row


def draw_transients(ax: Axes, config: Config) -> analysis.Table:
    problem = select(config.problem, {"regularizer": 0})
    methods = {label: build(table) for label, table in config.figure["transients"].items()}
    samples = config.figure["transient_samples"]
    linear = dataclasses.replace(config, problem=problem, methods=methods, samples=samples)
    result = analysis.by_method(linear.run())
    solution, rows = theory.predict(problem, config.stream).solution, []
    for (label, method), color in zip(methods.items(), COLORS, strict=False):
        errors = squared_error(result[label]["point"], solution)
        counts = errors["samples"].values.tolist()
        moments = theory.exact_moments(problem, config.stream, method, counts)
        exact = ((moments["expectation"] - solution) ** 2).sum("parameter")
        exact += np.trace(moments["covariance"].values, axis1=1, axis2=2)
        plots.plot_band(errors, ax, label=label, color=color)
        (line,) = ax.plot(exact["samples"], exact, color="black", linestyle="--", linewidth=0.8)
        band = analysis.mean_interval(errors)
        inside = (band["low"] <= exact) & (exact <= band["high"])
        stable = f"{moments['stable_multiple']:.3g}"
        rows.append([label, f"{int(inside.sum())} of {inside.size}", stable])
    line.set_label("exact moments")
    ax.set_title("Unconstrained, at the constant step 0.05")
    columns = ["method", "intervals holding the exact error", "largest stable multiple of the step"]
    return analysis.Table(columns, rows)


def main(out: Path, quick: bool = False) -> None:
    config = load("predictions", quick)
    result = analysis.by_method(config.run(progress=True))
    with plots.style():
        figure, grid = plots.subplots(2, 2, (8.4, 7))
        names = result["last"]["regularizer"].values.tolist()
        rows = [draw_limits(grid.flat[i], config, result, name) for i, name in enumerate(names)]
        transients = draw_transients(grid.flat[len(names)], config)
        for ax in grid.flat[len(names) + 1 :]:
            ax.remove()
        for ax in figure.axes:
            ax.set(xlabel="samples $n$", ylabel=r"$\mathrm{E}\,\Vert\theta-\theta^*\Vert^2$")
            ax.legend(loc="lower left")
        plots.save_figure(figure, out, "predictions")
    limits = analysis.Table(
        ["regularizer", "tr V", "tr C", "last iterate", "average"],
        rows,
        notes=f"Each error is divided by its prediction, after {config.samples:,} samples.",
    )
    save_numbers(out, "predictions", limits, transients)


if __name__ == "__main__":
    run_script(main)
