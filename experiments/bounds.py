"""Measurements beside the bounds of Theorems 3.1, 3.5 and 3.8, Proposition C.2 and Lemma 2.4."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

import depjax as dj
from depjax import analysis, plots, theory
from depjax.config import Config
from depjax.config.experiment import build
from depjax.experiments.common import load, run_script, save_numbers

BLUE, ORANGE, GREEN, PINK, GREY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#555555"
Curves = dict[str, tuple[xr.DataArray, np.ndarray]]


def projected(config: Config, rate: Any, constants: theory.Constants) -> Curves:
    measured, curves = config.run(progress=True)["sgd"].dataset["squared"], {}
    for time in measured.relaxation_time.values:
        delta = dj.Refresh(config.problem.states, time).delta
        label = "independent data" if time == 1 else f"relaxation time {time:g}"
        bound = theory.sgd_bound(constants, rate, delta, measured.samples.values)
        curves[label] = measured.sel(relaxation_time=time), bound
    return curves


def corrected(config: Config, rate: Any) -> Curves:
    def measure(problem: Any, stream: Any) -> tuple[xr.DataArray, theory.Constants]:
        result = dataclasses.replace(config, problem=problem, stream=stream).run(progress=True)
        return result["sgd"].dataset["squared"], theory.Constants.from_problem(problem, stream)

    problem = build(config.figure["proximal"]["problem"])
    stream = build(config.figure["proximal"]["stream"], problem.states)
    measured, constants = measure(problem, stream)
    samples = measured.samples.values
    curves = {"proximal SGD": (measured, theory.sgd_bound(constants, rate, stream.delta, samples))}
    problem = build(config.figure["state_dependent"]["problem"])
    measured, constants = measure(problem, problem.stream)
    bound = theory.state_dependent_bound(constants, rate, problem.poisson_constants, samples)
    return curves | {"state-dependent data": (measured, bound)}


def draw_theorem(ax: Axes, title: str, curves: Curves, colors: list[str]) -> None:
    for (label, (measured, bound)), color in zip(curves.items(), colors, strict=True):
        plots.plot_band(measured, ax, label=label, color=color)
        ax.plot(measured.samples, bound, "--", color=color)
    ax.plot([], "--", color=GREY, label="bound")
    ax.set(
        title=title,
        xlabel="samples $T$",
        ylabel=r"$\mathbb{E}\,\|\nabla\varphi_{1/\hat\rho}(\theta_\tau)\|^2$",
    )
    ax.yaxis.set_tick_params(labelleft=True)
    ax.legend(loc="lower left")


def draw_bias(ax: Axes, lags: np.ndarray, bias: Any, label: str, **texts: str) -> None:
    ax.errorbar(lags, bias.measured, 1.96 * bias.error, fmt="o-", color=ORANGE, label=label)
    ax.plot(lags, bias.bound, "--", color=ORANGE, label="bound")
    ax.set(xlabel="lag $k$", yscale="log", **texts)
    ax.legend(loc="best")


def theorem_table(curves: Curves, samples: int) -> analysis.Table:
    rows = []
    for label, (measured, bound) in curves.items():
        ratio, last = bound / measured.mean("seed").values, measured.isel(samples=-1)
        ratios = f"{ratio[-1]:,.0f}", f"{ratio.min():,.0f}"
        rows.append([label, analysis.mean_interval(last), f"{bound[-1]:.3g}", *ratios])
    columns = [f"after {samples:,} samples", "measured", "bound", "ratio", "least ratio ever"]
    return analysis.Table(columns, rows)


def bias_table(lags: np.ndarray, listed: list[int], gradient: Any, lemma: Any) -> analysis.Table:
    columns = gradient.measured, gradient.bound, lemma.measured, lemma.bound
    rows = [
        [lag, *(f"{column[i]:.3g}" for column in columns)]
        for i, lag in enumerate(lags)
        if lag in listed
    ]
    note = f"The standard errors for Lemma 2.4 are at most {lemma.error.max():.2g}."
    return analysis.Table(["lag", "C.2", "bound", "Lemma 2.4", "bound"], rows, notes=note)


def main(out: Path, quick: bool = False) -> None:
    config = load("bounds", quick)
    problem, rate = config.problem, config.methods["sgd"].keywords["learning_rate"]
    settings = config.figure["bias"]
    stream, lags = build(settings["stream"], problem.states), np.array(settings["lags"])
    constants = theory.Constants.from_problem(problem, stream)
    first, second = projected(config, rate, constants), corrected(config, rate)
    at_start = problem, stream, constants, problem.init, lags
    gradient = theory.gradient_bias(*at_start)
    step, runs = settings["learning_rate"], settings["runs"]
    lemma = theory.key_lemma_bias(*at_start, step, jax.random.key(config.seed), runs)
    biases = bias_table(lags, settings["listed"], gradient, lemma)
    save_numbers(out, "bounds", theorem_table(first | second, config.samples), biases)

    with plots.style():
        figure, ((a, b), (c, d)) = plots.subplots(2, 2)
        b.sharey(a)
        a.axhline(
            constants.gradient_bound**2, color=GREY, ls=":", lw=1, label="trivial bound $L^2$"
        )
        draw_theorem(a, "(a) Theorem 3.1, bound (91)", first, [BLUE, ORANGE])
        draw_theorem(b, "(b) Theorems 3.5 and 3.8, as corrected", second, [GREEN, PINK])
        a.set_ylim(bottom=a.get_ylim()[0] / 10)
        time = f"relaxation time {stream.relaxation_time:g}"
        draw_bias(
            c,
            lags,
            gradient,
            "exact, from the worst state",
            title=f"(c) Proposition C.2, {time}",
            ylabel=r"bias of $G$ at a fixed $\theta$",
        )
        draw_bias(
            d,
            lags,
            lemma,
            f"mean of {runs:,} runs, 95% bars",
            title=rf"(d) Lemma 2.4, {time}, $\alpha$ = {step:g}",
            ylabel=r"bias of $\langle\hat\theta_t - \theta_t,\ G\rangle$ after $k$ steps",
        )
        plots.save_figure(figure, out, "bounds")


if __name__ == "__main__":
    run_script(main)
