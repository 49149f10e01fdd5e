"""What slow mixing costs: Δ against the lag, and the error against the relaxation time."""

from pathlib import Path

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

import depjax as dj
from depjax import analysis, plots
from depjax.config import Config
from depjax.experiments.common import load, run_script, save_numbers

ERROR = r"squared stationarity  $\mathrm{E}\,\|\nabla\varphi_{1/\hat\rho}\|^2$"
TUNED = "random iterate, tuned c"


def main(out: Path, quick: bool = False) -> None:
    config = load("mixing", quick)
    result = config.run(progress=True)
    analysis.check_budget(result)
    data = result["psgd"].to_dataset()
    # The variance of a long average grows by 2m − 1, so the power laws are in that, not in m.
    data = data.assign_coords(inflation=2 * data["relaxation_time"] - 1)
    tuned = analysis.tune(data, "random").isel(samples=-1)
    choice = tuned.reset_coords("c")["c"]
    held_out = data.sel(seed=tuned["seed"].values)
    c = config.figure["fixed_c"]
    fixed = held_out.sel(c=c)
    curves = {
        f"last iterate, c = {c:g}": fixed["last"].isel(samples=-1),
        f"random iterate, c = {c:g}": fixed["random"].isel(samples=-1),
        TUNED: tuned["random"],
    }
    exponents = {
        name: analysis.format_estimate(analysis.fit_rate(values, dim="inflation"), ".2f")
        for name, values in (curves | {"tuned c": choice}).items()
    }
    rho_hat = 2 * config.problem.smoothness
    floor = 3 * (rho_hat / (rho_hat + 1)) ** 2 * data["inflation"] * c / data["samples"] ** 0.5

    with plots.style():
        figure, ((lags, error), (steps, grid)) = plots.subplots(2, 2, figsize=(9.4, 7.2))
        draw_delta(lags, config, data["relaxation_time"].values)
        draw_error(error, curves, exponents, floor.isel(samples=-1))
        error.set_title(f"(b) Error after {config.samples:,} samples")
        draw_choice(steps, choice, exponents["tuned c"])
        draw_grid(grid, held_out["random"], choice)
        figure.supxlabel(
            r"Projected SGD with steps $c/\sqrt{t}$ on a nonconvex quartic on a box. "
            f"{tuned.attrs['tuning_seeds']} seeds tune c; (b) and (d) show {tuned.sizes['seed']} "
            "others. Brackets are 95% confidence intervals.",
            fontsize=7.5,
            color="#555555",
        )
        plots.save_figure(figure, out, "mixing")

    expected = zip(exponents.items(), ["1", "none", "1/2", "−1/2"], strict=True)
    powers = [[name, power, text] for (name, text), power in expected]
    ratio = (fixed["last"] / floor).sel(samples=slice(config.samples // 10, None)).mean("samples")
    scores = [analysis.mean_interval(values) for values in (curves[TUNED], ratio)]
    rows = [
        [m, f"{choice[i]:.2g}", *(score.isel(relaxation_time=i) for score in scores)]
        for i, m in enumerate(data["relaxation_time"].values)
    ]
    save_numbers(
        out,
        "mixing",
        analysis.Table(["exponent in 2m − 1", "expected", "measured"], powers),
        analysis.Table(
            ["m", "tuned c", "random iterate there", f"last iterate over its floor, c = {c:g}"],
            rows,
            notes="The last column averages the final decade, since one checkpoint is noisy.",
        ),
    )


def draw_delta(ax: Axes, config: Config, times: np.ndarray) -> None:
    lags = np.unique(np.geomspace(1, config.figure["largest_lag"], 150).round().astype(int))
    colors = mpl.colormaps["plasma"](np.linspace(0, 0.85, len(times)))
    for m, color in zip(times, colors, strict=True):
        chain = dj.Refresh(config.problem.states, m)
        ax.semilogx(lags, [chain.delta(lag) for lag in lags], color=color, label=f"{m:g}")
    ax.set(title="(a) How fast each chain forgets, exactly", xlim=(1, 2 * lags[-1]))
    ax.set(xlabel="lag k", ylabel="distance to the stationary law  Δ(k)", ylim=(-0.03, 1))
    ax.legend(title="relaxation\ntime m", loc="upper right", handlelength=1.4)


def draw_error(
    ax: Axes, curves: dict[str, xr.DataArray], exponents: dict[str, str], floor: xr.DataArray
) -> None:
    looks = [("#0072B2", "-", "o"), ("#56B4E9", "--", "s"), ("#332288", "-", "D")]
    for (name, values), (color, dash, marker) in zip(curves.items(), looks, strict=True):
        entry = f"{exponents[name]}  {name}"
        plots.plot_band(values, ax, label=entry, x="inflation", color=color, ls=dash, marker=marker)
    label = "predicted last iterate, $K(2m-1)α_t$"
    ax.plot(floor["inflation"], floor, ":", color="black", linewidth=1, label=label)
    start = float(curves[TUNED].mean("seed")[0])
    plots.plot_guide(ax, 0.5, (1, 3 * start), (1, 60), "$(2m-1)^{1/2}$")
    ax.set(ylabel=ERROR, ylim=(float(floor.min()) / 8, None))
    label_times(ax, floor)
    ax.legend(title="exponent in 2m − 1", alignment="left", loc="lower right", fontsize=7.5)


def draw_choice(ax: Axes, choice: xr.DataArray, exponent: str) -> None:
    ax.loglog(choice["inflation"], choice, "D-", color="#332288", label=f"{exponent}  tuned c")
    plots.plot_guide(ax, -0.5, (1, float(choice[0]) / 1.6), label="$(2m-1)^{-1/2}$", below=True)
    ax.set(title="(c) The best c for the random iterate", ylabel="step constant c")
    label_times(ax, choice)
    ax.legend(title="exponent in 2m − 1", alignment="left", loc="upper right", fontsize=7.5)


def draw_grid(ax: Axes, values: xr.DataArray, choice: xr.DataArray) -> None:
    plots.plot_heatmap(values.assign_attrs(description="squared stationarity"), ax, x="c")
    columns = np.searchsorted(values["c"].values, choice.values)
    ax.plot(columns, range(len(columns)), "D", color="white", markeredgecolor="black", ms=5)
    ax.set_xticks(range(values.sizes["c"]), [f"{c:.2g}" for c in values["c"].values])
    ax.set_title("(d) Error of the random iterate; ◇ marks the tuned c")
    ax.set(xlabel="step constant c", ylabel="relaxation time m")


def label_times(ax: Axes, values: xr.DataArray) -> None:
    ax.set_xticks(values["inflation"], [f"{m:g}" for m in values["relaxation_time"].values])
    ax.set_xticks([], minor=True)
    ax.set_xlabel("relaxation time m, placed at 2m − 1")


if __name__ == "__main__":
    run_script(main)
