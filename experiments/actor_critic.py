"""Actor-critic on a chain that its policy steers: the reward, and the error beside its limit."""

from pathlib import Path

import numpy as np

from depjax import analysis, plots, theory
from depjax.base.axis import cells
from depjax.experiments.common import load, run_script, save_numbers
from depjax.theory.field import flat

COLORS = ["#D55E00", "#009E73", "#0072B2"]


def main(out: Path, quick: bool = False) -> None:
    config = load("actor_critic", quick)
    result = analysis.by_method(config.run(progress=True))["averaged"]
    start, rows = config.methods["averaged"].start, []
    with plots.style():
        figure, (rewards, errors) = plots.subplots(1, 2, (9.2, 4.2))
        for problem, color, marker in zip(cells(config.problem), COLORS, "osD", strict=False):
            runs, label = result.sel(l2=problem.l2), f"l2 = {problem.l2:g}"
            plots.plot_band(
                runs["reward"], rewards, label=label, color=color, marker=marker, ls="-"
            )
            row = [f"{problem.l2:g}", f"{runs['reward'].isel(samples=-1).mean():.4f}"]
            if problem.l2 == 0:
                rows.append([*row, "none", "none", "none"])
                continue
            prediction = theory.predict(problem, problem.stream)
            points = runs["point"].sel(samples=slice(2 * start, None))
            squares = ((points - flat(prediction.solution)) ** 2).sum("point_0")
            limit, counts = np.trace(prediction.covariance), points["samples"].values
            plots.plot_band(squares, errors, label=label, color=color, marker=marker, ls="-")
            (line,) = errors.plot(counts, limit / (counts - start), "k--", linewidth=1)
            ratio = analysis.mean_interval(squares.isel(samples=-1) * (counts[-1] - start) / limit)
            gain = prediction.solution["gain"]
            rows.append(
                [*row, f"{gain:.4f}", f"{limit:.3g}", analysis.format_estimate(ratio, ".2f")]
            )
        best = problem.best_reward()
        rewards.axhline(best, color="black", linestyle=":", linewidth=1, label="best policy")
        rewards.set(title="The policy's exact reward", ylabel="average reward", yscale="linear")
        line.set_label(rf"predicted limit, $\mathrm{{tr}}\,C\,/\,(n-{start:.0f})$")
        errors.set_title("The error of the averaged parameters")
        errors.set_ylabel(r"$\mathrm{E}\,\Vert\bar\theta-\theta^*\Vert^2$")
        for ax, corner in [(rewards, "lower right"), (errors, "lower left")]:
            ax.set_xlabel("samples $n$")
            ax.legend(loc=corner)
        figure.suptitle("Actor-critic learns when to repair a machine")
        plots.save_figure(figure, out, "actor_critic")
    columns = ["l2", "Mean reward", "Predicted reward", "tr C", "Error / limit"]
    table = analysis.Table(columns, rows, f"After {config.samples:,} samples")
    save_numbers(out, "actor_critic", table, f"The best policy has the average reward {best:.4f}.")


if __name__ == "__main__":
    run_script(main)
