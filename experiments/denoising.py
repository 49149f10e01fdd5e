"""A dictionary rebuilds a network and ranks its false edges, beside two classical scores."""

import itertools
import tomllib
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from depjax import analysis, learn, plots
from depjax.base.progress import progress_bar
from depjax.experiments.common import run_script, save_numbers
from depjax.experiments.networks import load_networks, output_name, save_network_figure
from depjax.streams import Graph, PivotChain

Pair = tuple[np.ndarray, np.ndarray]
UNIFORM, LEARNED = "Uniform", "Learned atoms"
LOOKS: dict[str, dict[str, Any]] = {
    LEARNED: {"color": "#D55E00"},
    "Random atoms": {"color": "#777777", "linestyle": ":"},
    "Jaccard": {"color": "#0072B2", "linestyle": "--"},
    "Adamic–Adar": {"color": "#009E73", "linestyle": "-."},
}
FLAGGED = np.linspace(0, 1, 401)
THRESHOLDS = np.linspace(0, 1, 201)


def main(out: Path, quick: bool = False) -> None:
    config = tomllib.loads((files("depjax.configs") / "denoising.toml").read_text("utf-8"))
    config |= config["quick"] if quick else {}
    network = load_networks([config["network"]])
    clean = network.values[0]
    noises = {
        UNIFORM: partial(add_random_edges, clean, round(config["added"] * clean.num_edges)),
        "Watts–Strogatz": partial(add_small_world, clean, **config["watts_strogatz"]),
    }
    runs: dict[str, list[xr.Dataset]] = {noise: [] for noise in noises}
    with progress_bar("denoising", len(noises) * config["seeds"], show=True) as advance:
        for noise, seed in itertools.product(noises, range(config["seeds"])):
            runs[noise].append(one_run(clean, noises[noise], config, seed, noise == UNIFORM))
            advance(1)
    results = {noise: xr.concat(each, "seed") for noise, each in runs.items()}
    name = output_name("denoising", network.labels)
    save_numbers(out, name, table(results), best_overlaps(results[UNIFORM]["overlap"]))
    draw(results, out, network.labels[0])


def one_run(
    clean: Graph, corrupt: Callable[..., Graph], config: dict[str, Any], seed: int, rebuild: bool
) -> xr.Dataset:
    """Every score sees the noisy network only; the clean one is for marking the answers."""
    rng = np.random.default_rng(seed)
    noisy = corrupt(rng=rng)
    k, rank, coded = config["k"], config["rank"], config["coding_samples"]
    chain = PivotChain(noisy, k, exact=False)
    shared = {"l1": config["l1"], "holdout": 0, "seed": seed, "progress": False}
    dictionaries = {
        LEARNED: learn.fit(chain, rank, samples=config["training_samples"], **shared),
        "Random atoms": learn.fit(chain, init=rng.random((k * k, rank)), samples=0, **shared),
    }
    rankings = {
        label: learn.rank_edges(dictionary, chain, coded, seed=seed, progress=False)[:2]
        for label, dictionary in dictionaries.items()
    }
    rankings |= neighbourhood_scores(noisy, rankings[LEARNED][0])
    curves = [roc(scores, clean.adjacency()[*edges.T]) for edges, scores in rankings.values()]
    variables: dict[str, Any] = {
        "auc": ("score", [np.trapezoid(found, flagged) for flagged, found in curves]),
        "found": (("score", "flagged"), [np.interp(FLAGGED, *curve) for curve in curves]),
    }
    if rebuild:
        rebuilt = (
            learn.reconstruct_network(dictionary, chain, coded, seed=seed, progress=False)
            for dictionary in dictionaries.values()
        )
        variables["overlap"] = ("atoms", "threshold"), [overlap(one, noisy) for one in rebuilt]
    labels = {"score": list(rankings), "atoms": list(dictionaries)}
    return xr.Dataset(variables, labels | {"flagged": FLAGGED, "threshold": THRESHOLDS})


def add_random_edges(graph: Graph, count: int, rng: np.random.Generator) -> Graph:
    """The graph with `count` more edges, drawn uniformly from the pairs that it does not join."""
    adjacency = graph.adjacency().toarray()
    added = rng.choice(np.argwhere(np.triu(~adjacency, 1)), count, replace=False)
    return Graph.from_edges(np.concatenate([np.argwhere(adjacency), added]))


def add_small_world(
    graph: Graph, nodes: int, degree: int, rewiring: float, rng: np.random.Generator
) -> Graph:
    """The union of the graph and a Watts–Strogatz network on random nodes of it."""
    chosen = rng.choice(graph.num_nodes, nodes, replace=False)
    added = chosen[np.array(nx.watts_strogatz_graph(nodes, degree, rewiring, seed=rng).edges)]
    return Graph.from_edges(np.concatenate([np.transpose(graph.adjacency().nonzero()), added]))


def neighbourhood_scores(graph: Graph, edges: np.ndarray) -> dict[str, Pair]:
    """Shared neighbours over all neighbours, and the sum of 1/log(degree) over shared ones."""
    adjacency, degrees = graph.adjacency().astype(float), graph.degrees
    shared = adjacency[edges[:, 0]] * adjacency[edges[:, 1]]
    return {
        "Jaccard": (edges, shared.sum(1) / (degrees[edges].sum(1) - shared.sum(1))),
        "Adamic–Adar": (edges, shared @ (1 / np.log(np.maximum(degrees, 2)))),
    }


def roc(scores: np.ndarray, is_true: np.ndarray) -> Pair:
    """The shares of true and of false edges at or below each score. Ties make one straight leg."""
    levels = np.append(-np.inf, np.unique(scores))
    flagged, found = (
        np.searchsorted(np.sort(group), levels, "right") / len(group)
        for group in (scores[is_true], scores[~is_true])
    )
    return flagged, found


def overlap(weights: csr_array, graph: Graph) -> np.ndarray:
    """At each threshold, the edges in both the rebuilt network and `graph` over those in either."""
    kept, both = (
        len(values) - np.searchsorted(np.sort(values), THRESHOLDS, "right")
        for values in (weights.data, weights[graph.adjacency().nonzero()])
    )
    return both / (kept + 2 * graph.num_edges - both)


def spread(values: xr.DataArray) -> str:
    return f"{values.mean().item():.3f}±{values.std(ddof=1).item():.3f}"


def table(results: dict[str, xr.Dataset]) -> analysis.Table:
    rows = []
    for noise, result in results.items():
        for label in LOOKS:
            one, learned = result.sel(score=label), result["auc"].sel(score=LEARNED)
            paired = analysis.format_estimate(analysis.compare(one["auc"], learned), ".3f")
            found = spread(one["found"].sel(flagged=0.1, method="nearest"))
            difference = "" if label == LEARNED else paired
            rows.append([noise, label, spread(one["auc"]), difference, found])
    columns = ["Noise", "Score", "AUC", "Minus learned atoms", "Found at 10% flagged"]
    return analysis.Table(columns, rows, "Mean±sd, and a paired 95% interval")


def best_overlaps(overlaps: xr.DataArray) -> str:
    texts = []
    for label in overlaps["atoms"].values:
        best = overlaps.sel(atoms=label).mean("seed").idxmax().item()
        value = spread(overlaps.sel(atoms=label, threshold=best))
        texts.append(f"{value} with {label.lower()} (threshold {best:.3g})")
    return f"The best overlap is {' and '.join(texts)}."


def draw(results: dict[str, xr.Dataset], out: Path, network: str) -> None:
    with plots.style():
        figure, (left, *others) = plots.subplots(1, 1 + len(results))
        looks: dict[str, Any] = {
            label: look | {"band": "sd", "marker": ""} for label, look in LOOKS.items()
        }
        overlaps = results[UNIFORM]["overlap"]
        for label in overlaps["atoms"].values.tolist():
            plots.plot_band(overlaps.sel(atoms=label), left, label=label, **looks[label])
        left.set(title="Rebuilding, under uniform noise", xlabel="least weight of a kept edge")
        left.set(ylabel="edges in both / edges in either")
        for ax, (noise, result) in zip(others, results.items(), strict=True):
            for label, look in looks.items():
                one = result.sel(score=label)
                text = f"{label}: AUC {one['auc'].mean().item():.3f}"
                plots.plot_band(one["found"], ax, label=text, **look)
            ax.set(title=f"Finding added edges: {noise}", xlabel="share of true edges flagged")
            ax.set(ylabel="share of added edges flagged")
        for ax in figure.axes:
            ax.set(xscale="linear", xlim=(0, 1), yscale="linear", ylim=(0, 1.02))
            ax.legend(loc="upper right" if ax is left else "lower right")
        save_network_figure(figure, out, "denoising", f"{network}, with edges added", [network])


if __name__ == "__main__":
    run_script(main)
