"""Projected SGD on streams that mix geometrically, polynomially, ever more slowly or never."""

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

import depjax as dj
from depjax import analysis, plots
from depjax.experiments.common import load, run_script, save_numbers, slope_note, slope_text

LOOKS = [
    {"color": "#D55E00", "marker": "s"},
    {"color": "#0072B2", "marker": "o"},
    {"color": "#009E73", "marker": "^"},
]
BASELINE = {"color": "#777777"}


def deltas(stream: Any, lags: np.ndarray, horizon: int) -> np.ndarray:
    """Δ at each lag; for a chain that changes with time, at the end of the run."""
    slowing = isinstance(stream, dj.streams.SlowingChain)
    delta = functools.partial(stream.delta, time=horizon) if slowing else stream.delta
    return np.array([max(delta(lag), 1e-10) for lag in lags])


def main(out: Path, quick: bool = False) -> None:
    config = load("slow_mixing", quick)
    moreau = config.run(progress=True)["psgd"]["moreau"].sel(samples=slice(10, None))
    streams = dict(zip(config.stream.labels, config.stream.values, strict=True))
    window = config.figure["window"]
    slopes = {name: slope_text(moreau.sel(stream=name), window) for name in streams}
    trapped = np.array(config.figure["trapped"])
    measure, law = config.measures["moreau"], streams["geometric"].law
    plateau = float(jax.jit(lambda point: measure(config.problem, law, point))(trapped))
    reached = moreau.sel(stream="reducible").isel(samples=-1).mean()
    table = analysis.Table(
        ["stream", "Assumption 2.2", "expected", "slope"],
        [[name, *config.figure["expected"][name], slope] for name, slope in slopes.items()],
        notes=slope_note(window),
    )
    ending = f"The reducible chain ends at {reached:.3f}, against a predicted {plateau:.3f}."
    save_numbers(out, "slow_mixing", table, ending)

    lags = np.unique(np.geomspace(1, config.samples / 10, 120).round().astype(int))
    with plots.style():
        figure, axes = plots.subplots(2, 3, (11, 6), sharey="row", height_ratios=[1, 2])
        for (title, names), (top, bottom) in zip(
            config.figure["panels"].items(), axes.T, strict=True
        ):
            for name, look in [*zip(names, LOOKS, strict=False), ("geometric", BASELINE)]:
                dashes = "--" if name == "period 2" else "-"  # its Δ is the reducible chain's
                delta = deltas(streams[name], lags, config.samples)
                top.loglog(lags, delta, color=look["color"], linestyle=dashes)
                values, label = moreau.sel(stream=name), f"{name}: {slopes[name]}"
                note = bottom is axes[1, 1]
                line: Any = {**look, "linestyle": dashes}
                plots.plot_band(values, bottom, label=label, note=note, **line)
            top.set(title=title, xlabel="lag $k$", ylim=(3e-3, 1.4))
            bottom.axvspan(*window, color="#f4f4f4", zorder=0)
            bottom.legend(loc="lower left", title="slope in the shaded window", alignment="left")
            bottom.set_ylabel("")
        axes[1, 0].set_ylim(bottom=axes[1, 0].get_ylim()[0] / 2)
        axes[0, 0].set_ylabel(r"$\Delta(k)$")
        axes[1, 0].set_ylabel(r"$\|\nabla\varphi_{1/\hat\rho}(\theta_t)\|^2$ at the last iterate")
        axes[0, 1].set_xlabel(f"lag $k$, at t = {config.samples:,}")
        axes[1, 2].axhline(plateau, color="black", linestyle=":", linewidth=0.9)
        axes[1, 2].text(config.samples, 1.4 * plateau, f"predicted: {plateau:.3f}", ha="right")
        plots.save_figure(figure, out, "slow_mixing")


if __name__ == "__main__":
    run_script(main)
