"""Comparing along a shared axis, the summary table, and LaTeX that compiles."""

import csv
import io
import shutil
import subprocess

import numpy as np
import pytest
import scipy.stats
import xarray as xr
from synthetic import LABELS, STEPS, bowl, diverge, node, result_of, timed

from depjax import plots
from depjax.analysis import report, tune
from depjax.base.checks import DepjaxWarning

pytestmark = pytest.mark.filterwarnings("error")
SAMPLERS = ["iid", "walk", "shuffle"]
GRID = [0.001, 0.01, 0.1, 1.0, 10.0]


def column(table, name):
    return [row[table.columns.index(name)] for row in table.rows]


def estimates(table, name):
    return [cell.estimate for cell in column(table, name)]


def bold(table):
    return [[cell.bold for cell in row[1:]] for row in table.rows]


def by_sampler(*scores, **options):
    return node(lambda _: xr.DataArray(list(scores), dims="s"), shared={"s": SAMPLERS}, **options)


def tunable(seed):
    """Each sampler has another best constant, and noise of its own."""
    best = xr.DataArray([0.1, 0.01, 1.0], dims="s")
    data = node(bowl(best), seeds=10, shared={"s": SAMPLERS}, own={"c": GRID}, relaxation_time=1)
    noise = np.random.default_rng(seed).uniform(0.9, 1.1, data["gap"].shape)
    return data.assign(gap=data["gap"] * noise * xr.DataArray([1, 3, 0.5], dims="s"))


def test_samplers_are_tuned_apart_and_paired_within_each_method():
    methods = {"a": tunable(1), "b": tunable(2)}
    names = ["differences", "summary"]
    # Four seeds remain, so a difference gets Student's plain interval.
    tables = report(result_of(methods), compare="s", baseline="walk", tuning_seeds=6, tables=names)
    differences, summary = tables.values()
    assert differences.caption.startswith("Paired against walk")
    assert column(differences, "s") == SAMPLERS * 2
    assert column(differences, "constants") == ["c = 0.1", "c = 0.01", "c = 1"] * 2
    assert column(differences, "verdict") == ["lower", "baseline", "lower"] * 2
    assert column(summary, "s") == SAMPLERS
    for number, (label, data) in enumerate(methods.items()):
        last = data["gap"].values[..., -1]
        held_out = last[6:, range(3), last[:6].mean(axis=0).argmin(axis=1)]
        assert estimates(summary, label) == pytest.approx(held_out.mean(axis=0))
        for index in (0, 2):
            mine, walk = held_out[:, index], held_out[:, 1]
            found, ratio, wins, _ = differences.rows[3 * number + index][-4:]
            expected = [
                np.mean(mine - walk),
                *scipy.stats.ttest_rel(mine, walk).confidence_interval(),
            ]
            assert [found.estimate, found.low, found.high] == pytest.approx(expected)
            assert (ratio.estimate, wins) == (pytest.approx(mine.mean() / walk.mean()), 4)


def test_a_numeric_baseline_is_found_as_printed_at_each_other_setting():
    shared = {"m": [10**-2.5, 1.0], "d": [1, 2]}
    result = result_of({"a": node(lambda x: x["m"] ** x["d"], shared=shared)})
    (table,) = report(result, compare="m", baseline="0.00316", tables="differences").values()
    assert "against m = 0.00316:" in table.caption
    assert [x.estimate for x in column(table, "ratio")[1::2]] == pytest.approx([10**2.5, 1e5])


def test_the_compared_values_share_one_budget():
    price = xr.DataArray([1e-3, 1e-2, 1e-1], dims="s")
    result = result_of({"a": timed(by_sampler(1, 1, 1, noise=0), seconds=lambda _: price)})
    (table,) = report(result, compare="s", x="seconds", tables="summary").values()
    assert "after 10 seconds" in table.caption
    assert estimates(table, "a") == pytest.approx((10 / price.values) ** -0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compare": "c"}, "a constant of 'a'"),
        ({"compare": "seed"}, "no shared axis 'seed'"),
        ({"compare": "s", "select": {"s": "iid"}}, "only one value"),
        ({"compare": "s", "baseline": "a", "tuned": False}, "'s' has no value 'a'"),
        ({"select": {"method": "b"}}, "no method 'b'"),
    ],
)
def test_what_cannot_be_compared_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        report(result_of({"a": tunable(1)}), **options)


@pytest.mark.parametrize(
    ("maximize", "expected"), [(False, [[1, 0, 1], [0, 1, 1]]), (True, [[0, 1, 1], [1, 0, 1]])]
)
def test_the_best_of_each_column_is_bold_and_so_are_ties(maximize, expected):
    result = result_of({"a": by_sampler(1, 4, 2), "b": by_sampler(3, 2, 2)})
    table = report(result, tables="summary", maximize=maximize)["summary"]
    assert table.columns == ["method", *SAMPLERS]
    assert bold(table) == expected
    assert ("highest" if maximize else "lowest") in table.caption
    for format, mark in [("latex", r"\textbf"), ("text", "* ["), ("markdown", r"** \[")]:
        assert table.render(format).count(mark) == 4
    _, first, _ = csv.reader(io.StringIO(table.render("csv")))
    assert float(first[4]) == pytest.approx(result["m0"]["gap"].values[:, 1, -1].mean(), 1e-12)


def test_a_diverged_mean_is_never_the_best():
    broken = diverge(by_sampler(9, 9, 9), seed=[0, 1], s=["iid", "walk"])
    result = result_of({"a": broken, "b": diverge(by_sampler(1, 1, 1), s="walk")})
    table = report(result, tables="summary", maximize=True)["summary"]
    assert bold(table) == [[0, 0, 1], [1, 0, 0]]
    assert [cell.format() for cell in column(table, "walk")] == ["2 diverged", "8 diverged"]


def test_a_wide_summary_has_its_intervals_below_its_estimates():
    wide = node(lambda x: 100 * x["m"], shared={"m": [1, 2, 3, 4]})
    table = report(result_of({"a": wide}), tables="summary")["summary"]
    above, below = table.render("latex").split("\\midrule\n")[1].splitlines()[:2]
    for cell, top, bottom in zip(
        table.rows[0][1:], *(x.split("&")[1:] for x in (above, below)), strict=True
    ):
        middle, low, high = cell.format().replace("[", "").replace("]", "").split()
        assert f"{{{middle}}}" in top
        assert f"[{low} {high}" in bottom


def test_without_notes_the_warnings_stay_out_of_the_table(capsys):
    result = result_of({"a": node(bowl(1.0), own={"c": STEPS}, seeds=10)})
    with pytest.warns(DepjaxWarning, match="extend the grid"):
        tables = report(result, tables=["scores", "summary"], notes=False)
    for table in tables.values():
        assert not any(x in table.render("latex") for x in ("dagger", "Warning", "Note"))
    assert capsys.readouterr().err.count("relaxation time") == 1


def test_ties_and_grids_that_diverged_are_not_told_to_extend():
    assert not tune(result_of({"a": node(own={"c": STEPS})}), "gap")["m0"]["on_edge"].any()
    with pytest.warns(DepjaxWarning, match="try smaller steps") as caught:
        tune(result_of({"a": diverge(node(own={"c": STEPS}))}), "gap")
    assert len(caught) == 1


def test_one_seed_is_singular_and_promises_no_interval():
    tables = report(result_of({"a": by_sampler(1, 2, 3, seeds=1)}), compare="s")
    assert "1 seed" in tables["scores"].caption
    assert not any(x in t.caption for t in tables.values() for x in ("1 seeds", "interval"))


def test_constants_are_short_but_distinct_and_whole_in_csv():
    grid = [10**-2.5, 1.23411111, 1.23422222]
    table = report(result_of({"a": node(own={"c": grid})}), tuned=False, tables="scores")["scores"]
    assert column(table, "constants") == ["c = 0.0031623", "c = 1.2341", "c = 1.2342"]
    assert all(f"c = {c}" in table.render("csv") for c in grid)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("columns", ["onecolumn", "twocolumn"])
def test_every_table_and_a_panel_fit_the_page_in_pdflatex(columns, tmp_path):
    names = {"s": ["$5_a & b", "[τ] = 50% | a long name [x]", "*β"]}
    data = diverge(by_sampler(1e-6, 1, 1e12), s="walk", seed=0).assign_coords(names)
    small = result_of({"a_1": data})
    tables = [*report(small, compare="s").values()]
    tables += report(small, compare="s", tables="summary").values()
    tables += report(result_of(dict.fromkeys(LABELS, data)), tables="summary").values()
    figure = plots.plot_result(small, compare="s", width=3.15)
    figure.savefig(tmp_path / "panel.pdf")
    body = "\n".join(table.render("latex") for table in tables)
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass[{columns}]{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}"
        rf"\noindent\includegraphics{{panel.pdf}}{body}\end{{document}}",
        "utf-8",
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    log = (tmp_path / "paper.log").read_text("latin-1")
    assert done.returncode == 0, log
    assert "Overfull" not in log
    assert "Missing character" not in log
