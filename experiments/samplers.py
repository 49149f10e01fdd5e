"""Logistic regression by a token on a real graph under each walk, beside its predicted limit."""

from pathlib import Path
from typing import Any, cast

import jax
import numpy as np
import xarray as xr

from depjax import analysis, plots, theory
from depjax.base.axis import cells, find_axes
from depjax.experiments.common import load, run_script, save_numbers
from depjax.problems import Problem
from depjax.streams import SelfRepellentWalk, Spread

COLORS = ["#D55E00", "#E69F00", "#009E73", "#56B4E9", "#0072B2", "#332288", "#777777", "#CC79A7"]
MARKERS = "osD^v<PX"
PLAIN = "Metropolis"


def main(out: Path, quick: bool = False) -> None:
    config = load("samplers", quick)
    streams = dict(
        zip(find_axes(config.stream)["sampler"].labels, cells(config.stream), strict=True)
    )
    limits = predicted_limits(config.problem, config.problem.solution, streams)
    points = config.run(progress=True)["averaged"]["point"].sel(samples=slice(100, None))
    scaled = ((points - config.problem.solution) ** 2).sum("point_0") * points["samples"]
    save_numbers(out, "samplers", table(scaled.isel(samples=-1), limits))
    draw(scaled, limits, out)


def predicted_limits(problem: Problem, solution: Any, streams: dict[str, Any]) -> dict[str, float]:
    """tr C for each stream. Those that repel take it from the stream labelled `PLAIN`."""
    limits: dict[str, float] = {}
    for label, stream in streams.items():
        if isinstance(getattr(stream, "walk", None), SelfRepellentWalk):
            limits[label] = repelled_limit(problem, solution, stream, limits[PLAIN])
        else:
            limits[label] = float(np.trace(theory.predict(problem, stream).covariance))
    return limits


def repelled_limit(problem: Problem, solution: Any, stream: Spread, plain: float) -> float:
    """tr C under a self-repellent walk, from its value under the Metropolis walk.

    Repulsion divides the covariance of a mean over the nodes by 2a + 1 (Hu, Ma and Eun, 2025).
    It leaves the noise of drawing a row at a node as it is.
    """

    def gradients(params: jax.Array) -> jax.Array:
        return jax.vmap(problem.gradient, (None, 0))(params, stream.values)

    rows, slopes = jax.jit(lambda x: (gradients(x), jax.jacfwd(gradients)(x)))(solution)
    errors = np.linalg.solve(np.mean(slopes, axis=0), np.transpose(rows)).T
    by_node = stream.shares() @ errors
    within = np.mean(errors**2, axis=0).sum() - stream.walk.stationary() @ (by_node**2).sum(axis=1)
    strength = cast(SelfRepellentWalk, stream.walk).strength
    return float(within + (plain - within) / (2 * strength + 1))


def table(scaled: xr.DataArray, limits: dict[str, float]) -> analysis.Table:
    rows = [
        [label, float(f"{limit:.3g}"), analysis.mean_interval(scaled.sel(sampler=label))]
        for label, limit in limits.items()
    ]
    caption = f"n·E‖θ̄ − θ*‖² at n = {scaled['samples'].item():,}, with a 95% interval"
    return analysis.Table(["Sampler", "Predicted", "Measured"], rows, caption)


def draw(scaled: xr.DataArray, limits: dict[str, float], out: Path) -> None:
    last = analysis.mean_interval(scaled.isel(samples=-1))
    with plots.style():
        figure, (curves, ends) = plots.subplots(1, 2, (9.2, 4.4), sharey=True, width_ratios=[3, 2])
        for place, label in enumerate(limits):
            look: dict[str, Any] = {"color": COLORS[place], "marker": MARKERS[place]}
            plots.plot_band(scaled.sel(sampler=label), curves, label=label, linestyle="-", **look)
            mean, low, high = (
                last[x].sel(sampler=label).item() for x in ("estimate", "low", "high")
            )
            ends.errorbar(place, mean, [[mean - low], [high - mean]], markersize=4.5, **look)
        places = np.arange(len(limits))
        look = {"color": "black", "linewidth": 1, "label": r"predicted limit, $\mathrm{tr}\,C$"}
        ends.hlines(list(limits.values()), places - 0.35, places + 0.35, **look)
        ends.set_xticks(places, list(limits), rotation=35, ha="right")
        ends.set_title(f"At $n$ = {last['samples'].item():,}")
        curves.set(title="Averaged SGD, with the same steps under each sampler", yscale="linear")
        curves.set(xlabel="samples $n$", ylabel=r"$n\;\mathrm{E}\,\Vert\bar\theta-\theta^*\Vert^2$")
        curves.set_ylim(-0.03 * curves.dataLim.ymax, 1.3 * curves.dataLim.ymax)
        curves.legend(loc="upper left", ncols=3)
        ends.legend(loc="upper right")
        figure.suptitle("Logistic regression by a token on the Les Misérables graph")
        plots.save_figure(figure, out, "samplers")


if __name__ == "__main__":
    run_script(main)
