"""The paper's Table 1: each stated exponent of the sample complexity beside a measured one."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import equinox as eqx
import xarray as xr

import depjax as dj
from depjax import analysis
from depjax.config import Config
from depjax.config.experiment import build
from depjax.experiments.common import load, run_script, save_numbers


def run(config: Config, name: str, data: str, method: str, measures: list[str], free: bool) -> Any:
    """One method on one problem; `free` removes the problem's regularizer."""
    problem = config.problem if name == "box" else build(config.figure["problems"][name])
    if data == "state-dep.":
        stream = problem.stream
    else:
        stream = dj.Refresh(
            problem.states, config.stream.relaxation_time if data == "Markov" else 1
        )
    if free:
        problem = eqx.tree_at(lambda p: p.regularizer, problem, dj.prox.Unconstrained())
    return dataclasses.replace(
        config,
        problem=problem,
        stream=stream,
        methods={method: config.methods[method]},
        measures={key: config.measures[key] for key in measures},
        seeds=config.figure["unconstrained_seeds"] if free else config.seeds,
    ).run(progress=True)[method]


def exponent(values: xr.DataArray, window: list[int]) -> str:
    """The p of the samples N ∝ 1/εᵖ that an error of ε takes, and its interval."""
    return analysis.format_estimate(analysis.sample_exponent(values, window=window), ".1f")


def main(out: Path, quick: bool = False) -> None:
    config = load("table1", quick)
    window, seeds = config.figure["window"], config.figure["unconstrained_seeds"]
    extra = ["moreau"] if "moreau" in config.measures else []

    @functools.cache  # without a regularizer, several rows are the same run
    def unconstrained(problem: str, data: str, method: str) -> str:
        if not seeds:
            return "not run"
        return exponent(run(config, problem, data, method, ["raw"], free=True)["raw"], window)

    rows = []
    for label, changes in config.figure["rows"].items():
        row = config.figure["row"] | changes
        data, method, measures = row["data"], row["method"], [row["measure"], *extra]
        left, right = row["unconstrained"], row["constrained"]
        cells = [label, data, left["stated"], unconstrained(left["problem"], data, method)]
        if right:
            node = run(config, right["problem"], data, method, measures, free=False)
            cells += [right["stated"], *(exponent(node[key], window) for key in measures)]
        else:
            cells += ["–"] * (1 + len(measures))
        rows.append(cells)

    table = analysis.Table(
        ["Method", "Data", "Stated", "Unconstrained", "Stated", "Constrained"]
        + ["Moreau"] * len(extra),
        rows,
        caption="The exponent p of the samples N ∝ 1/εᵖ that reach an error of ε, as stated for "
        "the worst case and as measured, with 95% intervals.",
        notes=[
            "The error is E‖∇f‖ without constraints, and E dist(0, ∂φ) with them, after the "
            "post-processing of Theorem 3.9 except for SMM. Moreau is the mean norm of the "
            "Moreau gradient in the constrained run. All are taken at the random iterate.",
            f"Fitted from {window[0]:,} to {window[1]:,} samples, on {seeds} seeds without "
            f"constraints and {config.seeds} with them. A stated exponent is an upper bound up to "
            "logarithms; one problem can neither prove it nor show that it is tight.",
        ],
    )
    save_numbers(out, "table1", table)
    table.save(out / "table1.tex")


if __name__ == "__main__":
    run_script(main)
