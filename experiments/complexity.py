"""Stationarity against samples for the paper's three algorithms, and samples to reach ε."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullFormatter

from depjax import analysis, plots
from depjax.config import Config
from depjax.experiments.common import load, run_script, save_numbers, slope_note

Methods = dict[str, xr.Dataset]
ERROR = r"stationarity  $\mathrm{E}\,\|\nabla\varphi_{1/\hat\rho}(\theta_{%s})\|$"
SHADE: Any = {"color": "black", "alpha": 0.045, "linewidth": 0}
GUIDES = {
    "last": ("(a) E‖∇φ(θ_t)‖", "−1/4"),
    "random": ("(b) E‖∇φ(θ_τ)‖", "−1/4"),
    "cost": ("(c) N against 1/ε", "4"),
    "last_squared": ("E‖∇φ(θ_t)‖²", "−1/2"),
    "random_squared": ("E‖∇φ(θ_τ)‖²", "−1/2"),
}
LEGEND: Any = {"alignment": "left", "handlelength": 1.6, "fontsize": 7.5}


def main(out: Path, quick: bool = False) -> None:
    config = load("complexity", quick)
    methods = analysis.by_method(config.run(progress=True))
    window = config.figure["window"]
    with plots.style():
        figure, (last, random, cost) = plots.subplots(1, 3, figsize=(10.4, 4.0))
        last.sharey(random)
        draw_curves(last, methods, "last", window)
        draw_curves(random, methods, "random", window)
        draw_cost(cost, methods, window)
        last.set(title="(a) Last iterate", ylabel=ERROR % "t")
        random.set(title="(b) Random iterate, as in the theorems", ylabel=ERROR % r"\tau")
        last.set_ylim(bottom=last.get_ylim()[0] / 1.5)
        figure.supxlabel(
            "A nonconvex quartic on a box, with Markov data of relaxation time "
            f"{config.stream.relaxation_time:g}. Means of {config.seeds} seeds; bands and brackets "
            "are 95% confidence intervals. Nothing is tuned. Fits use the shaded samples.",
            fontsize=7.5,
            color="#555555",
        )
        plots.save_figure(figure, out, "complexity")
    tables = [exponents(methods, window)]
    if "random_squared" in config.measures:
        tables.append(constants(methods["projected SGD"], config, window))
    save_numbers(out, "complexity", *tables)


def look(label: str) -> dict[str, Any]:
    """Heavy ball runs on top of projected SGD, whose wider line stays visible beneath it."""
    return plots.method_style(label) | {"linewidth": 2.4 if label == "projected SGD" else 1.1}


def draw_curves(ax: Axes, methods: Methods, measure: str, window: list[int]) -> None:
    for label, data in methods.items():
        slope = analysis.format_estimate(analysis.fit_rate(data[measure], window), ".3f")
        plots.plot_band(data[measure], ax, label=f"{slope}  {label}", note=False, **look(label))
    top = max(float(data[measure].sel(samples=window[0]).mean()) for data in methods.values())
    span = (window[0] / 10, window[1])
    plots.plot_guide(ax, -1 / 4, (window[0], 1.45 * top), span, label="$t^{-1/4}$")
    ax.axvspan(*window, **SHADE)
    ax.set(xlabel="samples $t$", xlim=(1, 1.3 * window[1]))
    plain_ticks(ax.yaxis)
    ax.legend(title="fitted slope", loc="lower left", **LEGEND)


def draw_cost(ax: Axes, methods: Methods, window: list[int]) -> None:
    """The inverse of panel (b), at tolerances that every method reaches within the budget."""
    bands = [analysis.mean_interval(data["random"]) for data in methods.values()]
    largest = min(float(band.low.sel(samples=window[0] // 100)) for band in bands)
    smallest = max(float(band.high.sel(samples=window[1])) for band in bands)
    eps = np.geomspace(largest, 1.001 * smallest, 18)
    for number, (label, data) in enumerate(methods.items()):
        cost, line = analysis.samples_to_reach(data["random"], eps), look(label)
        exponent = analysis.sample_exponent(data["random"], window=window)
        entry = f"{analysis.format_estimate(exponent, '.2f')}  {label}"
        ax.loglog(eps, cost.estimate, label=entry, markevery=(number, 3), **line)
        ax.fill_between(eps, cost.low, cost.high, color=line["color"], alpha=0.2, linewidth=0)
    # Both guides leave one point above the curves, and rise by the same factor.
    start = max(float(band.estimate.sel(samples=window[0] // 10)) for band in bands)
    anchor, halfway = (start, 0.4 * window[0]), (start * eps[-1]) ** 0.5
    plots.plot_guide(ax, -4, anchor, (start, eps[-1]))
    plots.plot_guide(ax, -8, anchor, (start, halfway), linestyle=":", linewidth=1.2)
    end = anchor[1] * (start / eps[-1]) ** 4
    above: Any = {"xytext": (4, 4), "textcoords": "offset points", "ha": "right", "fontsize": 8}
    ax.annotate("the paper\n$ε^{-4}$", (eps[-1], end), color="#555555", **above)
    ax.annotate("earlier rate\n$ε^{-8}$", (halfway, end), color="#555555", **above)
    ax.axhspan(*window, **SHADE)
    ax.set(title="(c) Samples until (b) stays below ε", xlabel="tolerance ε", ylabel="samples")
    ax.set(xlim=(1.1 * eps[0], eps[-1] / 1.2), ylim=(window[0] / 800, 6 * end))
    plain_ticks(ax.xaxis)
    ax.legend(title="fitted $p$ of $ε^{-p}$", loc="lower right", **LEGEND)


def plain_ticks(axis: Axis) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def exponents(methods: Methods, window: list[int]) -> analysis.Table:
    columns = []
    for data in methods.values():
        data = data.drop_vars("diverged").assign(last_squared=data["last"] ** 2)
        fits = {name: analysis.fit_rate(data[name], window) for name in map(str, data)}
        columns.append(fits | {"cost": analysis.sample_exponent(data["random"], window=window)})
    rows = [
        [*texts, *(analysis.format_estimate(column[name], ".3f") for column in columns)]
        for name, texts in GUIDES.items()
        if name in columns[0]
    ]
    return analysis.Table(["slope of", "guide", *methods], rows, notes=slope_note(window))


def constants(data: xr.Dataset, config: Config, window: list[int]) -> analysis.Table:
    """Projected SGD's constants, against the noise floor E‖∇φ(θ_t)‖² ≈ K(2m − 1)α_t.

    Averaged with the weights α_t, that floor gives (Σα_t)·E‖∇φ(θ_τ)‖² ≈ A + K(2m − 1)c²·log t.
    """
    c = config.methods["projected SGD"].keywords["learning_rate"].c
    rho_hat = 2 * config.problem.smoothness
    floor = 3 * (rho_hat / (rho_hat + 1)) ** 2 * (2 * config.stream.relaxation_time - 1)
    data = data.sel(samples=slice(*window))
    t = data["samples"]
    level = (data["last"] ** 2 * t**0.5 / c).mean("samples")
    total = c * np.cumsum(np.arange(1, window[1] + 1) ** -0.5)[t.values - 1]
    log_t = np.log(t) - np.log(t).mean()
    growth = xr.dot(data["random_squared"] * total, log_t) / (log_t**2).sum()
    rows = [
        ["E‖∇φ(θ_t)‖² / α_t", analysis.mean_interval(level), floor],
        ["growth of (Σα_t)·E‖∇φ(θ_τ)‖² with log t", analysis.mean_interval(growth), floor * c**2],
    ]
    return analysis.Table(["projected SGD", "measured", "predicted"], rows)


if __name__ == "__main__":
    run_script(main)
