"""Gossip against the token walk on one graph, at equal numbers of messages."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import depjax as dj
from depjax import analysis, plots
from depjax.config import Config
from depjax.config.experiment import build
from depjax.experiments.common import load, run_script, save_numbers
from depjax.methods import Local
from depjax.streams import Parallel

LOOKS = [("#D55E00", "-"), ("#E69F00", "--"), ("#0072B2", "-"), ("#009E73", "--")]
TARGETS = 2e-2, 1e-4
FLOOR = 1e-5
"""Constants are not told apart below this value, which is near that of float32's rounding."""


class Curve(NamedTuple):
    """A method at its best constant."""

    values: xr.DataArray
    messages: np.ndarray
    constant: float


def main(out: Path, quick: bool = False) -> None:
    config = load("gossip", quick)
    walk = config.problem.stream
    moves = 1 - walk.stationary() @ walk.matrix().diagonal()  # a refused move sends nothing
    curves = {}
    for label, node in config.run(progress=True).children.items():
        data = node.to_dataset()
        curves[label] = tuned(data["mapping"], moves * data["samples"].values)
    for label, node in gossip(config, moves * config.samples).children.items():
        data = node.to_dataset()
        curves[label] = tuned(data["mapping"], data["messages"].isel(seed=0, c=0).values)
    save_numbers(out, "gossip", table(curves))
    draw(curves, out)


def gossip(config: Config, messages: float) -> xr.DataTree:
    """Every node is an agent whose one sample is its own data, so one seed is enough."""
    graph, (features, targets) = build(config.figure["graph"]), config.problem.states
    nodes = [dj.IID((features[[i]], targets[[i]])) for i in range(graph.num_nodes)]
    decaying = dj.Gradient(
        dj.sgd, learning_rate=dj.InverseSqrt(dj.Axis("c", config.figure["decaying"]))
    )
    constant = dj.Gradient(dj.sgd, learning_rate=dj.Axis("c", config.figure["constant"]))
    methods = {
        "gossip": Local(decaying, network=graph),
        "gossip, corrected": Local(constant, network=graph, corrected=True),
    }
    rounds = int(messages / (2 * graph.num_edges))
    changes: dict[str, Any] = {
        "stream": Parallel(nodes),
        "methods": methods,
        "seeds": 1,
        "samples": rounds,
    }
    return dataclasses.replace(config, timed=True, **changes).run(progress=True)


def tuned(values: xr.DataArray, messages: np.ndarray) -> Curve:
    """The constant with the least final value. Of those that reach the floor, the first to."""
    means = values.mean("seed").clip(min=FLOOR).transpose("c", "samples").values
    best = np.lexsort(means.T)[0]
    return Curve(values.isel(c=best, drop=True), messages, values["c"].values[best].item())


def table(curves: dict[str, Curve]) -> analysis.Table:
    def first_below(curve: Curve, target: float) -> list[str]:
        above = np.flatnonzero(curve.values.mean("seed").values > target)
        if above[-1] + 1 == len(curve.messages):
            return ["not reached"] * 2
        spent = curve.messages[above[-1] + 1], curve.values["samples"].values[above[-1] + 1]
        return [f"{float(f'{count:.2g}'):,.0f}" for count in spent]

    rows = [
        [label, curve.constant, *(x for target in TARGETS for x in first_below(curve, target))]
        for label, curve in curves.items()
    ]
    costs = [f"{cost} to {target:g}" for target in TARGETS for cost in ("Messages", "Steps")]
    columns = ["Method", "c", *costs]
    return analysis.Table(columns, rows, "The first checkpoint from which the mean stays below")


def draw(curves: dict[str, Curve], out: Path) -> None:
    with plots.style():
        figure, (by_messages, by_steps) = plots.subplots(1, 2, sharey=True)
        for (label, curve), (color, style) in zip(curves.items(), LOOKS, strict=True):
            is_random = curve.values.sizes["seed"] > 1
            look: dict[str, Any] = {"label": label, "color": color, "linestyle": style}
            look |= {} if is_random else {"band": None, "note": False}
            plots.plot_band(curve.values, by_messages, x=curve.messages, **look)
            plots.plot_band(curve.values, by_steps, **look)
        by_messages.set(title="At equal messages", xlabel="messages", xlim=(10, None))
        by_messages.set(ylabel="norm of the gradient mapping", ylim=(FLOOR / 10, None))
        by_steps.set(title="At equal steps", xlabel="steps of the token, or rounds", ylabel="")
        by_messages.legend(loc="lower left")
        figure.suptitle("A token against gossip on the Les Misérables graph")
        plots.save_figure(figure, out, "gossip")


if __name__ == "__main__":
    run_script(main)
