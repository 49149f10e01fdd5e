"""A problem's best walk, beside the Metropolis, fastest-mixing and self-repellent walks."""

from pathlib import Path

import networkx as nx
import numpy as np
import xarray as xr
from jaxtyping import PyTree
from matplotlib.axes import Axes

from depjax import analysis, plots, theory
from depjax.base.axis import find_axes
from depjax.experiments.common import load, run_script, save_numbers
from depjax.streams import Graph, MarkovChain, SelfRepellentWalk

COLORS = ["#D55E00", "#E69F00", "#009E73", "#56B4E9", "#332288"]
MARKERS = "osDv^"
PLAIN, BEST = "Metropolis", "Best"


def fastest_mixing_walk(graph: Graph, values: PyTree = None) -> MarkovChain:
    """The symmetric walk with the largest spectral gap (Boyd, Diaconis and Xiao, 2004).

    It minimises s subject to −s·I ≼ I − L(w) − 11ᵀ/n ≼ s·I, by Newton's method on a logarithmic
    barrier. Many walks share the least s, and the barrier leads to the centre of their set.
    """
    identity = np.eye(graph.num_nodes)
    first, second = np.nonzero(np.triu(graph.adjacency().toarray()))
    signed, ends = identity[first] - identity[second], identity[first] + identity[second]

    def matrix(w: np.ndarray) -> np.ndarray:
        return identity - signed.T * w @ signed

    def newton_step(w: np.ndarray, s: float, weight: float) -> tuple[np.ndarray, float]:
        room = 1 - ends.T @ w
        slope = np.append(ends @ (1 / room) - 1 / w, weight)
        hessian = np.pad(ends / room**2 @ ends.T + np.diag(1 / w**2), (0, 1))
        for sign in (1, -1):
            inverse = np.linalg.inv(s * identity - sign * (matrix(w) - 1 / len(identity)))
            pairs, mixed = signed @ inverse @ signed.T, sign * np.sum((signed @ inverse) ** 2, 1)
            slope -= np.append(sign * pairs.diagonal(), inverse.trace())
            hessian += np.block([[pairs**2, mixed[:, None]], [mixed, np.sum(inverse**2)]])
        step = -np.linalg.solve(hessian, slope)
        return step, np.sqrt(abs(slope @ step))

    point = np.append(np.full(len(first), 0.5 / graph.degrees.max()), 2.0)
    for weight in np.geomspace(1, 1e8, 17):
        for _ in range(200):
            step, decrement = newton_step(point[:-1], point[-1], weight)
            point += step / (1 + decrement)
            if decrement < 1e-2:
                break
    return MarkovChain(matrix(point[:-1]), values)


def main(out: Path, quick: bool = False) -> None:
    config = load("best_walk", quick)
    axis = find_axes(config.stream)["walk"]
    walks = dict(zip(axis.labels, axis.values, strict=True))
    limits: dict[str, float] = {}
    for label, walk in walks.items():
        if isinstance(walk, SelfRepellentWalk):  # Hu, Ma and Eun, 2025
            limits[label] = limits[PLAIN] / (2 * walk.strength + 1)
        else:
            prediction = theory.predict(config.problem, walk)
            limits[label] = float(np.trace(prediction.covariance))
    points = config.run(progress=True)["averaged"]["point"].sel(samples=slice(1000, None))
    scaled = ((points - prediction.solution) ** 2).sum("point_0") * points["samples"]
    proof = (
        f"No reversible walk with the uniform law has a limit below {walks[BEST].lower_bound:.4g}."
    )
    save_numbers(out, "best_walk", table(walks, limits, scaled.isel(samples=-1)), proof)
    chains = {label: walk for label, walk in walks.items() if isinstance(walk, MarkovChain)}
    with plots.style():
        figure, whole = plots.subplots(figsize=(9.2, 6.8))
        halves = whole.get_subplotspec().subgridspec(2, 1, height_ratios=[2, 3])
        whole.remove()
        top = halves[0].subgridspec(1, len(chains)).subplots()
        bottom = halves[1].subgridspec(1, 2, width_ratios=[3, 2]).subplots()
        draw_walks(list(top), chains)
        draw_errors(bottom[0], bottom[1], scaled, limits)
        figure.suptitle("Robust regression by a token on the karate club")
        plots.save_figure(figure, out, "best_walk")


def table(
    walks: dict[str, MarkovChain | SelfRepellentWalk], limits: dict[str, float], last: xr.DataArray
) -> analysis.Table:
    rows = []
    for label, walk in walks.items():
        time = f"{walk.relaxation_time:.3g}" if isinstance(walk, MarkovChain) else "none"
        measured = analysis.mean_interval(last.sel(walk=label))
        rows.append([label, time, f"{limits[label]:.4g}", measured])
    caption = f"n·E‖θ̄ − θ*‖² at n = {last['samples'].item():,}, with a 95% interval"
    return analysis.Table(["Walk", "Relaxation time", "Predicted", "Measured"], rows, caption)


def draw_walks(axes: list[Axes], chains: dict[str, MarkovChain]) -> None:
    """Each chain as a network, in which the width of an edge shows its probability."""
    layout = nx.kamada_kawai_layout(nx.from_scipy_sparse_array(chains[PLAIN].matrix()), weight=None)
    for ax, (label, chain), color in zip(axes, chains.items(), COLORS, strict=False):
        network = nx.from_numpy_array(np.triu(chain.matrix().toarray(), 1))
        widths = [8 * odds for *_, odds in network.edges(data="weight")]
        nx.draw_networkx_edges(network, layout, ax=ax, width=widths, edge_color=color)
        nx.draw_networkx_nodes(network, layout, ax=ax, node_size=22, node_color="black")
        ax.set_title(label, loc="center")
        ax.set_axis_off()


def draw_errors(curves: Axes, ends: Axes, scaled: xr.DataArray, limits: dict[str, float]) -> None:
    last = analysis.mean_interval(scaled.isel(samples=-1))
    for place, (label, color, marker) in enumerate(zip(limits, COLORS, MARKERS, strict=False)):
        values = scaled.sel(walk=label)
        plots.plot_band(values, curves, label=label, linestyle="-", color=color, marker=marker)
        mean, low, high = (last[x].sel(walk=label).item() for x in ("estimate", "low", "high"))
        ends.errorbar(
            place, mean, [[mean - low], [high - mean]], color=color, marker=marker, ms=4.5
        )
    places, name = np.arange(len(limits)), r"predicted limit, $\mathrm{tr}\,C$"
    ends.hlines(list(limits.values()), places - 0.35, places + 0.35, "black", lw=1, label=name)
    ends.set_xticks(places, list(limits), rotation=25, ha="right")
    ends.set_title(f"At $n$ = {last['samples'].item():,}")
    curves.set(title="Averaged SGD, with the same steps under each walk", yscale="linear")
    curves.set(xlabel="samples $n$", ylabel=r"$n\;\mathrm{E}\,\Vert\bar\theta-\theta^*\Vert^2$")
    curves.set_ylim(0, 1.2 * curves.dataLim.ymax)
    curves.legend(loc="upper right", ncols=2)
    ends.set_ylim(0, 1.2 * ends.dataLim.ymax)
    ends.legend(loc="upper right")


if __name__ == "__main__":
    run_script(main)
