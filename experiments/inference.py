"""How often the confidence intervals from one run hold the solution."""

from pathlib import Path
from typing import Any

from depjax import analysis, plots, theory
from depjax.base.axis import cells
from depjax.experiments.common import load, run_script, save_numbers

MEASURES = {
    "batch_means": ("batch means", "#0072B2"),
    "random_scaling": ("random scaling", "#D55E00"),
}


def main(out: Path, quick: bool = False) -> None:
    config = load("inference", quick)
    result = config.run(progress=True)
    node = result["averaged"].dataset.sel(samples=slice(20, None))
    solution = theory.predict(config.problem, next(cells(config.stream))).solution
    times, shown = node["relaxation_time"].values, (config.figure["early"], config.samples)
    table = analysis.report(result, solution=solution, checkpoints=shown)["coverage"]
    save_numbers(out, "inference", table)

    with plots.style():
        figure, axes = plots.subplots(2, 3, (11, 6.4))
        for (left, *panels), m in zip(axes, times, strict=True):
            for name, (label, color) in MEASURES.items():
                values = node[name].sel(relaxation_time=m)
                seen = solution, config.measures[name]
                look: dict[str, Any] = {"label": label, "color": color}
                plots.plot_coverage(values, *seen, left, **look)
                for ax, n in zip(panels, shown, strict=True):
                    plots.plot_qq(values.sel(samples=n), *seen, ax, markersize=2.5, **look)
                    ax.set(title=f"QQ plot after {n:,} samples, m = {m:g}")
            left.set(title=f"95% intervals at relaxation time m = {m:g}", ylim=(0, 1))
            left.legend(loc="lower right")
        plots.save_figure(figure, out, "inference")


if __name__ == "__main__":
    run_script(main)
