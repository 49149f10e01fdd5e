"""The paper's Figure 1: four methods for online NMF on subgraphs of three networks."""

from pathlib import Path

import jax
import numpy as np
import xarray as xr

from depjax import analysis, plots
from depjax.base.axis import cells
from depjax.experiments.common import load, run_script, save_numbers
from depjax.experiments.networks import output_name, save_network_figure
from depjax.experiments.subgraphs import plot_errors, tuned_runs
from depjax.streams import sample

TABULATED = [30, 100, 300]
PAIRED = 100
TARGET = 0.15


def main(out: Path, quick: bool = False) -> None:
    config = load("figure1", quick)
    results = {
        network: {label: median_clock(runs) for label, runs in methods.items()}
        for network, methods in tuned_runs(config).items()
    }
    save_numbers(out, output_name("figure1", results), errors_table(results))
    print(f"\n{times_table(results)}")
    drawn = (sample(one.chain, jax.random.key(0), one.length) for one in cells(config.stream))
    draw(results, [np.asarray(rows)[:6].T for rows in drawn], out)


def median_clock(runs: xr.Dataset) -> xr.Dataset:
    """Charge each stretch between checkpoints its median time over the runs.

    A stretch takes about 0.1 ms, so one interruption by another process would swamp a mean.
    """
    seconds = runs["seconds"]
    stretches = seconds - seconds.shift(samples=1, fill_value=0)
    return runs.assign(seconds=stretches.median("seed").cumsum("samples").broadcast_like(seconds))


def errors_table(results: dict[str, dict[str, xr.Dataset]]) -> analysis.Table:
    rows = []
    for network, methods in results.items():
        for label, runs in methods.items():
            errors = runs["error"].sel(samples=TABULATED).values.T
            texts = [f"{error.mean():.3f}±{error.std(ddof=1):.3f}" for error in errors]
            own, adagrad = (one["error"].sel(samples=PAIRED) for one in (runs, methods["AdaGrad"]))
            paired = analysis.format_estimate(analysis.compare(own, adagrad), ".3f")
            c = runs["c"].item() if "c" in runs.coords else None
            rows.append([network, label, c, *texts, "" if label == "AdaGrad" else paired])
    after = [f"After {n}" for n in TABULATED]
    columns = ["Network", "Method", "c", *after, f"Minus AdaGrad after {PAIRED}"]
    return analysis.Table(columns, rows, "Normalised error: mean±sd, and a paired 95% interval")


def times_table(results: dict[str, dict[str, xr.Dataset]]) -> analysis.Table:
    rows = []
    for network, methods in results.items():
        for label, runs in methods.items():
            milliseconds = 1000 * runs["seconds"].mean("seed").values
            below = milliseconds[runs["error"].mean("seed").values <= TARGET]
            reached = f"{below[0]:.2f}" if len(below) else "never"
            rows.append([network, label, reached, f"{milliseconds[-1]:.2f}"])
    columns = ["network", "method", f"until the mean error is {TARGET}", "whole run"]
    return analysis.Table(columns, rows, "Milliseconds on this machine")


def draw(results: dict[str, dict[str, xr.Dataset]], patches: list[np.ndarray], out: Path) -> None:
    with plots.style():
        size = (max(3.2 * len(results) + 0.5, 6.0), 5.9)
        figure, axes = plots.subplots(2, len(results), size, sharey=True, squeeze=False)
        for (network, methods), panels, shown in zip(results.items(), axes.T, patches, strict=True):
            plot_errors(methods, *panels)
            runs = next(iter(methods.values()))
            for ax, kind in zip(panels, ("graph", "image"), strict=True):
                inset = ax.inset_axes((0.2, 0.82, 0.8, 0.15))
                plots.plot_atoms(shown, inset, kind=kind, columns=6)
                ax.set(ylim=(-0.01, 0.75), ylabel="")
            panels[0].set_title(network)
        for ax in axes[:, 0]:
            ax.set_ylabel(r"normalised error $\|X - \theta H\|_F \, / \, \|X\|_F$")
        axes[0, 0].legend(loc="center right", bbox_to_anchor=(1, 0.58))
        figure.supxlabel(
            f"Mean of {runs.sizes['seed']} runs, ±1 standard deviation, at median times. "
            "Insets: six consecutive subgraphs, and their adjacency matrices.",
            fontsize=8,
            color="#555555",
        )
        save_network_figure(figure, out, "figure1", "Online NMF on 4-node subgraphs", results)


if __name__ == "__main__":
    run_script(main)
