"""Robust phase retrieval under Markov data: the subgradient against the prox-linear method."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array

import depjax as dj
from depjax import analysis, plots
from depjax.base import Key, Law
from depjax.experiments.common import load, run_script, save_numbers
from depjax.plots.margins import remove_note

DIMENSION, ROWS = 10, 100
SIGNAL = np.ones(DIMENSION) / np.sqrt(DIMENSION)
STATIONARITY = r"$\Vert\nabla\varphi_{1/\hat\rho}\Vert$ at the last iterate"
LOOKS = {"subgradient": ("#D55E00", "s"), "prox-linear": ("#0072B2", "o")}


def measurements(outliers: float) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian vectors a and the intensities (aᵀθ*)², of which a share is replaced by noise."""
    rng = np.random.default_rng(0)
    vectors, noise = rng.standard_normal((ROWS, DIMENSION)), 10 * abs(rng.standard_normal(ROWS))
    return vectors, np.where(np.arange(ROWS) < outliers * ROWS, noise, (vectors @ SIGNAL) ** 2)


def residual(params: Array, sample: tuple[Array, Array]) -> Array:
    vector, intensity = sample
    return (vector @ params) ** 2 - intensity


def start(key: Key) -> Array:
    return jax.random.normal(key, (DIMENSION,)) / np.sqrt(DIMENSION)


def distance(problem: dj.Problem, law: Law, params: Array) -> Array:
    """To the nearer of θ* and −θ*, which the intensities cannot tell apart."""
    return jnp.minimum(jnp.linalg.norm(params - SIGNAL), jnp.linalg.norm(params + SIGNAL))


def working_range(distances: xr.DataArray, near: float) -> str:
    """The constants at which more than half of the runs end near the signal."""
    works = (distances < near).mean("seed") > 0.5
    found = distances["c"].values[works.values]
    return f"{len(found)}, from {found[0]:.2g} to {found[-1]:.3g}" if len(found) else "none"


def main(out: Path, quick: bool = False) -> None:
    config = load("prox_linear", quick)
    result = config.run(progress=True)
    runs = {label: result[label].to_dataset().isel(samples=-1) for label in LOOKS}
    first = runs["subgradient"]
    shares, times = first["outliers"].values, first["relaxation_time"].values
    rho_hat, near = first["moreau"].attrs["rho_hat"], config.figure["near"]

    rows = []
    with plots.style():
        figure, axes = plots.subplots(len(shares), len(times), sharex=True, sharey="row")
        for (i, j), ax in np.ndenumerate(axes):
            data = f"{shares[i]:.0%} outliers" if shares[i] else "Exact intensities"
            limits = (1e-3, 10) if shares[i] else (1e-6, 100)
            for label, (color, marker) in LOOKS.items():
                cell = runs[label].isel(outliers=i, relaxation_time=j)
                plots.plot_band(
                    cell["moreau"],
                    ax,
                    label=label,
                    band="quantiles",
                    note=False,
                    ylim=limits,
                    color=color,
                    marker=marker,
                )
                best = float(cell["moreau"].median("seed", skipna=False).min())
                diverged = int(cell["diverged"].sum())
                found = working_range(cell["distance"], near)
                rows.append([data, f"{times[j]:g}", label, f"{best:.2g}", found, diverged])
            remove_note(ax, "× diverged")  # the caption says it once
            ax.set(xscale="log", yscale="log", title=f"{data}, relaxation time {times[j]:g}")
            ax.set_xlabel("step constant c" if i == len(shares) - 1 else "")
            ax.set_ylabel(STATIONARITY if j == 0 else "")
        axes[0, 0].legend(axes[0, 0].get_legend_handles_labels()[0], LOOKS, loc="upper left")
        figure.supxlabel(
            rf"{config.samples:,} samples with steps $c/\sqrt{{t}}$, and $\hat\rho$ = {rho_hat:g}. "
            f"Lines are medians of {config.seeds} seeds, and bands hold the middle half. "
            "A cross marks where half of the runs have diverged.",
            fontsize=7.5,
            color="#555555",
        )
        plots.save_figure(figure, out, "prox_linear")

    columns = ["data", "m", "method", "least median", "constants that work", "diverged runs"]
    note = (
        f"A constant works if more than half of its runs end within {near:g} of the signal. Each "
        f"row has {first.sizes['c']} constants and {first.sizes['c'] * config.seeds} runs."
    )
    save_numbers(out, "prox_linear", analysis.Table(columns, rows, notes=note))


if __name__ == "__main__":
    run_script(main)
