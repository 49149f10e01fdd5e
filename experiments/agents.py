"""Federated TD: the linear speed-up in agents against its prediction, and the drift."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

import depjax as dj
from depjax import analysis, plots, theory
from depjax.base.axis import cells
from depjax.config import Config
from depjax.experiments.common import load, run_script, save_numbers
from depjax.methods import Averaged, Local
from depjax.problems import Moves, PolicyEvaluation
from depjax.streams import Parallel

COLORS = ["#56B4E9", "#009E73", "#0072B2", "#332288"]
PREDICTED: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 0.9}
PERIODS = [("#009E73", "o"), ("#CC79A7", "s")]
DRIFTS = {"plain": ("#D55E00", "o"), "corrected": ("#0072B2", "s")}


def main(out: Path, quick: bool = False) -> None:
    config = load("agents", quick)
    errors = config.run(progress=True)["federated"].to_dataset()["error"]
    traces = [np.trace(theory.predict(config.problem, x).covariance) for x in cells(config.stream)]
    counted = errors["samples"] - config.methods["federated"].start
    limits = xr.DataArray(traces, [errors["agents"]]) / counted.where(counted > 0)
    distances, exact, floor = drift(config)
    tables = speed_table(errors, limits), drift_table(distances, exact, floor)
    save_numbers(out, "agents", *tables)
    with plots.style():
        figure, (left, middle, right) = plots.subplots(1, 3)
        draw_speed_up(left, middle, errors, limits)
        draw_drift(right, distances, exact, floor)
        plots.save_figure(figure, out, "agents")


def drift(config: Config) -> tuple[xr.DataArray, xr.DataArray, float]:
    """The distances to θ* at a constant step, those without noise, and the statistical limit."""
    settings, problem = config.figure, config.problem
    streams = [leaning(problem.stream, lean) for lean in settings["leans"]]
    agents = Parallel(streams)
    sgd = dj.Gradient(dj.sgd, learning_rate=settings["learning_rate"])
    periods = dj.Axis("period", settings["periods"], tune=False)
    kinds = dj.Axis("kind", {"plain": False, "corrected": True}, tune=False)
    run = dataclasses.replace(
        config,
        stream=agents,
        methods={"td": Averaged(Local(sgd, periods, corrected=kinds), fraction=0.8)},
        seeds=settings["seeds"],
        samples=settings["samples"],
        checkpoints=[settings["samples"]],
    )
    squares = run.run(progress=True)["td"].to_dataset()["error"].isel(samples=-1, drop=True)
    prediction = theory.predict(problem, agents)
    fields = [mean_field(problem, stream) for stream in streams]
    ends = [cycle_mean(fields, settings["learning_rate"], n) for n in settings["periods"]]
    exact = np.linalg.norm(np.array(ends) - prediction.solution, axis=1)
    floor = np.sqrt(np.trace(prediction.covariance) / (0.8 * settings["samples"]))
    return squares**0.5, xr.DataArray(exact, [squares["period"]]), float(floor)


def leaning(moves: Moves, lean: float) -> Moves:
    """The same walk, with the odds of a move from s to s′ multiplied by exp(lean·(s′ − s))."""
    odds = moves.chain.matrix().toarray()
    odds *= np.exp(lean * np.arange(len(odds)))
    return Moves(odds / odds.sum(axis=1, keepdims=True))


def mean_field(problem: PolicyEvaluation, stream: Moves) -> tuple[np.ndarray, np.ndarray]:
    """The A and b of one agent's mean step Aθ − b."""
    weighted = problem.features.T * stream.chain.stationary()
    slopes = problem.features - problem.discount * (stream.chain.matrix() @ problem.features)
    return weighted @ slopes, weighted @ problem.rewards


def cycle_mean(fields: list[tuple[np.ndarray, np.ndarray]], rate: float, period: int) -> np.ndarray:
    """Where the averaged iterate of local TD ends without noise and without the correction.

    Agent i goes from θ to θ_i* + M_iᵏ·(θ − θ_i*) in k steps, with M_i = I − α·A_i. The θ that a
    whole round brings back to itself solves a linear system.
    """
    matrices, offsets = map(np.array, zip(*fields, strict=True))
    own, eye = np.linalg.solve(matrices, offsets[..., None]), np.eye(offsets.shape[1])
    shrunk = eye - np.linalg.matrix_power(eye - rate * matrices, period)
    start = np.linalg.solve(shrunk.mean(axis=0), (shrunk @ own).mean(axis=0))
    mean_power = (eye - rate * matrices) @ np.linalg.solve(rate * matrices, shrunk) / period
    return (own + mean_power @ (start - own)).mean(axis=0)[:, 0]


def speed_table(errors: xr.DataArray, limits: xr.DataArray) -> analysis.Table:
    last, limit = errors.isel(samples=-1), limits.isel(samples=-1)
    ratios, periods = last / limit, last["period"].values.tolist()
    rows = [
        [
            n,
            f"{limit.sel(agents=n):.3g}",
            *(analysis.mean_interval(ratios.sel(agents=n, period=period)) for period in periods),
        ]
        for n in last["agents"].values.tolist()
    ]
    columns = ["Agents", "Predicted", *(f"Measured / predicted, H = {h}" for h in periods)]
    caption = f"The mean squared error after {last['samples'].item():,} steps of each agent"
    return analysis.Table(columns, rows, caption)


def drift_table(distances: xr.DataArray, exact: xr.DataArray, floor: float) -> analysis.Table:
    rows = [
        [
            period,
            f"{exact.sel(period=period):.4f}",
            *(analysis.mean_interval(distances.sel(period=period, kind=kind)) for kind in DRIFTS),
        ]
        for period in exact["period"].values.tolist()
    ]
    columns = ["Period", "Drift without noise", "Plain", "Corrected"]
    note = f"The statistical limit is {floor:.4f}."
    return analysis.Table(columns, rows, "The distance to θ* at a constant step", notes=note)


def draw_speed_up(left: Axes, middle: Axes, errors: xr.DataArray, limits: xr.DataArray) -> None:
    errors, limits = (x.sel(samples=slice(1000, None)) for x in (errors, limits))
    counts = errors["agents"].values
    for n, color in zip(counts, COLORS, strict=False):
        runs = errors.sel(agents=n, period=1)
        plots.plot_band(runs, left, label=f"N = {n}", color=color, linestyle="-")
        left.plot(limits["samples"], limits.sel(agents=n), **PREDICTED)
    left.plot([], [], label="predicted", **PREDICTED)
    label = r"$\mathrm{E}\,\Vert\bar\theta-\theta^*\Vert^2$"
    left.set(title="N agents that are alike, H = 1", xlabel="steps of each agent", ylabel=label)
    left.set_ylim(bottom=left.get_ylim()[0] / 4)
    left.legend(loc="lower left", ncols=2)

    last = errors.isel(samples=-1, drop=True)
    for period, (color, marker) in zip(last["period"].values, PERIODS, strict=True):
        look: dict[str, Any] = {"color": color, "marker": marker, "linestyle": "-"}
        plots.plot_band(last.sel(period=period), middle, label=f"H = {period}", **look)
    middle.plot(counts, limits.isel(samples=-1), label=r"predicted, $\propto 1/N$", **PREDICTED)
    middle.set(title=f"After {errors['samples'][-1].item():,} steps", xscale="log", yscale="log")
    middle.set(xlabel="agents N", ylabel=label)
    mark(middle, counts)
    middle.legend()


def draw_drift(ax: Axes, distances: xr.DataArray, exact: xr.DataArray, floor: float) -> None:
    for kind, (color, marker) in DRIFTS.items():
        runs = distances.sel(kind=kind)
        plots.plot_band(runs, ax, label=kind, color=color, marker=marker, linestyle="-")
    drifted = exact.sel(period=slice(2, None))
    ax.plot(drifted["period"], drifted, label="drift without noise", **PREDICTED)
    ax.axhline(floor, color="#777777", linestyle=":", linewidth=1, label="statistical limit")
    ax.set(title="Agents that differ, at a constant step", xscale="log", yscale="log")
    ax.set(xlabel="local steps H in a round", ylabel=r"$\mathrm{E}\,\Vert\bar\theta-\theta^*\Vert$")
    ax.set_ylim(bottom=floor / 3)
    mark(ax, exact["period"].values)
    ax.legend(loc="upper left")


def mark(ax: Axes, values: np.ndarray) -> None:
    ax.set_xticks(values, [f"{value:,}" for value in values])
    ax.set_xticks([], minor=True)


if __name__ == "__main__":
    run_script(main)
