"""Figure 1's comparison on 20-node subgraphs, the atoms it learns, and Corollary L.2."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree
from matplotlib.axes import Axes

import depjax as dj
from depjax import analysis, plots
from depjax.base import BlockStream
from depjax.base.axis import cells
from depjax.experiments.common import load, run_script, save_numbers, slope_text
from depjax.experiments.networks import output_name, save_network_figure
from depjax.experiments.subgraphs import plot_errors, tuned_runs
from depjax.problems import DictionaryLearning
from depjax.streams import Batched
from depjax.theory import PostProcessed, SampledIterate, StationarityGap

RUNS = 10


class Counted(BlockStream):
    """A motif chain whose law is the frequency of each distinct patch in `size` samples."""

    chain: Any
    patches: np.ndarray
    frequencies: np.ndarray
    """A row for each of the independent runs that the samples come from."""

    def __init__(self, chain: Any, size: int) -> None:
        keys, length = jax.random.split(jax.random.key(1), RUNS), size // RUNS
        bits = np.vstack(
            [np.packbits(np.asarray(dj.sample(chain, k, length)) > 0, 1) for k in keys]
        )
        _, first, kinds = np.unique(bits.view(f"V{bits.shape[1]}").ravel(), True, True)
        counts = [np.bincount(run, minlength=len(first)) for run in kinds.reshape(RUNS, length)]
        self.chain, self.frequencies = chain, np.array(counts) / length
        self.patches = np.unpackbits(bits[first], 1, chain.k**2).astype(float)

    def init(self, key: PRNGKeyArray) -> PyTree:
        return self.chain.init(key)

    def noise(self, key: PRNGKeyArray, n: int) -> PyTree:
        return self.chain.noise(key, n)

    def advance(self, noise: PyTree, state: PyTree, params: PyTree) -> tuple[Array, PyTree]:
        return self.chain.advance(noise, state, params)

    def advance_many(self, noise: PyTree, state: PyTree, params: PyTree) -> tuple[Array, PyTree]:
        return self.chain.advance_many(noise, state, params)

    def law(self, params: PyTree = None) -> tuple[ArrayLike, ArrayLike]:
        return self.patches, self.frequencies.mean(axis=0)

    def law_replicates(self, params: PyTree = None) -> tuple[ArrayLike, ArrayLike]:
        """The law of each run. Their spread gives the measures' floor."""
        return jnp.broadcast_to(self.patches, (RUNS, *self.patches.shape)), self.frequencies


def main(out: Path, quick: bool = False) -> None:
    config = load("dictionary", quick)
    results = tuned_runs(config)
    graph = next(iter(cells(config.stream))).stream.chain.component()
    gaps = corollary(graph, config.figure["corollary"])
    draw(results, gaps, out)
    name = output_name("dictionary", results)
    save_numbers(out, name, errors_table(results, config.samples), corollary_table(gaps))


def corollary(graph: dj.Graph, setup: dict[str, Any]) -> dict[str, xr.DataArray]:
    """Each algorithm's distance to stationarity at θ_τ, after the step of Theorem 3.9."""
    # β = 1 is projected SGD, so one program serves two algorithms.
    beta, rate = dj.Axis("beta", setup["beta"]), dj.InverseSqrt(setup["heavy_ball"])
    methods = {"momentum": dj.Gradient(dj.heavy_ball, learning_rate=rate, beta=beta)}
    if setup["adagrad"]:
        methods["AdaGrad"] = dj.Gradient(dj.adagrad_norm, learning_rate=setup["adagrad"], v0=1e-8)
    chain = Counted(dj.PivotChain(graph, setup["k"], exact=False), setup["counted"])
    result = dj.sweep(
        DictionaryLearning(setup["k"] ** 2, **setup["problem"]),
        Batched(chain, setup["batch_size"]),
        methods,
        {"gap": SampledIterate(PostProcessed(StationarityGap(), step=setup["post_step"]))},
        seeds=setup["seeds"],
        samples=setup["checkpoints"][-1],
        checkpoints=setup["checkpoints"],
        progress=True,
    )
    gaps = {label: result[label].dataset["gap"] for label in methods}
    momentum = gaps.pop("momentum")
    return gaps | {label: momentum.sel(beta=label) for label in setup["beta"]}


def tuned_text(runs: xr.Dataset) -> str:
    return f"{runs['c'].item():g}" + "†" * runs["on_edge"].item() if "c" in runs.coords else "–"


def errors_table(results: dict[str, dict[str, xr.Dataset]], samples: int) -> analysis.Table:
    rows = []
    for label in next(iter(results.values())):
        runs = [methods[label] for methods in results.values()]
        errors = [run["error"].isel(samples=-1) for run in runs]
        texts = [f"{error.mean():.4f} ± {error.std(ddof=1):.4f}" for error in errors]
        rows.append([label, ", ".join(map(tuned_text, runs)), *texts])
    note = f"Mean error ± standard deviation after {samples:,} subgraphs."
    edge = " † On the grid's edge." if any("†" in row[1] for row in rows) else ""
    return analysis.Table(["method", "tuned c", *results], rows, notes=note + edge)


def corollary_table(gaps: dict[str, xr.DataArray]) -> analysis.Table:
    window = next(iter(gaps.values()))["samples"].values[[0, -1]].tolist()
    rows = []
    for label, values in gaps.items():
        ends = values.sel(samples=window).mean("seed").values
        rows.append([label, *(f"{end:.2f}" for end in ends), slope_text(values, window)])
    return analysis.Table(["mean distance", *(f"n = {n:,}" for n in window), "slope"], rows)


def draw(
    results: dict[str, dict[str, xr.Dataset]], gaps: dict[str, xr.DataArray], out: Path
) -> None:
    with plots.style():
        figure, placeholder = plots.subplots(figsize=(10, 11.5))
        placeholder.remove()
        rows = figure.add_gridspec(2, height_ratios=(8, 3.5))
        top, bottom = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
        axes = top.subplots(3, len(results), squeeze=False, height_ratios=(1, 1, 1.45))
        for (network, methods), panels in zip(results.items(), axes.T, strict=True):
            draw_errors(network, methods, *panels[:2])
            plots.plot_atoms(last_atoms(methods["AdaGrad"]), panels[2], kind="image")
            panels[2].set_title("AdaGrad's atoms, one run")
        axes[0, 0].legend()

        left, right = bottom.subplots(1, 2, width_ratios=(1, 1.7))
        network = next(iter(results))
        plots.plot_atoms(last_atoms(results[network]["SMM"]), left, kind="graph")
        left.set_title(f"SMM's atoms as graphs\n{network}, one run")
        draw_corollary(gaps, right)
        right.set_title(f"Corollary L.2, with κ₂ > 0\n{network}, 5-node subgraphs")
        save_network_figure(figure, out, "dictionary", "Online NMF on 20-node subgraphs", results)


def last_atoms(runs: xr.Dataset) -> np.ndarray:
    return runs["atoms"].isel(seed=0, samples=-1).values


def draw_errors(
    network: str, methods: dict[str, xr.Dataset], by_time: Axes, by_samples: Axes
) -> None:
    plot_errors(methods, by_time, by_samples)
    later = np.array([runs["error"].mean("seed")[1:] for runs in methods.values()])
    margin = 0.15 * np.ptp(later)  # the common start lies far above
    for ax in (by_time, by_samples):
        ax.set(ylabel="normalised error", ylim=(later.min() - margin, later.max() + margin))
    runs = methods["AdaGrad"]
    by_time.set_title(f"{network}\nmean of {runs.sizes['seed']} runs, ±1 standard deviation")


def draw_corollary(gaps: dict[str, xr.DataArray], ax: Axes) -> None:
    for label, values in gaps.items():
        window = values["samples"].values[[0, -1]].tolist()
        plots.plot_band(values, ax, label=f"{label} (slope {slope_text(values, window)})")
    first = values.mean("seed").values[0]
    plots.plot_guide(ax, -0.25, (ax.dataLim.xmin, 1.8 * first), label="$n^{-1/4}$")
    ax.set(
        xlabel="samples, with the post-processing batch counted",
        ylabel=r"dist$(0, \partial\varphi)$ after post-processing",
    )
    ax.legend(loc="lower left")


if __name__ == "__main__":
    run_script(main)
