"""Ranges, ticks, directions, floors and missing readings."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from synthetic import SAMPLES, STEPS, bowl, node, result_of, two_methods

from depjax import plots
from depjax.arena import figure as arena_figure
from depjax.arena.contest import JUDGING_SEEDS, LAW, Outcome
from depjax.arena.standings import Standings
from depjax.cli import main

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def ax():
    return plots.subplots()[1]


def notes(ax):
    return "\n".join(text.get_text() for text in ax.texts)


def marked(ax, marker):
    lines = [line for line in ax.lines if line.get_marker() == marker and not line.get_clip_on()]
    return [point for line in lines for point in line.get_xydata().tolist()]


def along(dim, means):
    return xr.DataArray([means], {"seed": [0], dim: np.arange(1, len(means) + 1)}, name="gap")


@pytest.mark.parametrize(
    ("means", "shown"),
    [
        ([0.02, 0.01, 0.03, 1e30], (0.01, 0.03)),
        ([0.01, 1e30, 1e30], (0.01, 0.01)),
        ([1e-3, 1e-2, 1, 1e8, 1e30], (1e-3, 1)),
        ([-2, -3, 1, 1e30], (-3, 1)),
        ([0.9, 0.99, -1e30], (0.9, 0.99)),
        ([1e7, 3e7, 2e7, 1e30], (1e7, 3e7)),
    ],
)
def test_a_huge_mean_is_marked_as_off_the_scale(ax, means, shown):
    plots.plot_band(along("c", means), ax)
    low, high = ax.get_ylim()
    assert low <= shown[0] and shown[1] <= high
    assert max(abs(low), abs(high)) < 2 * max(map(abs, shown))
    places = [[c, float(x > 0)] for c, x in enumerate(means, 1) if not low <= x <= high]
    assert marked(ax, "^") + marked(ax, "v") == places
    assert re.search(r"off the scale, (up to |down to −)1e\+30", notes(ax))


@pytest.mark.parametrize(
    ("dim", "means"),
    [
        ("samples", [1e5, 1e-14, 1e-14, 1e-14]),
        ("samples", [1, 1e2, 1e4, 1e6]),
        ("samples", [0, 1e-9, 1e-3, 1]),
        ("samples", [1e30, 1e29, 1e28]),
        ("c", [1, 1e-14, 1e-14, 1e-14]),
        ("c", [1e5, 1e6, 1e8]),
    ],
)
def test_an_ordinary_wide_range_is_shown_whole(ax, dim, means):
    plots.plot_band(along(dim, means), ax)
    assert ax.get_ylim()[0] <= min(means) and max(means) <= ax.get_ylim()[1]
    assert len(ax.lines) == 1 and "scale" not in notes(ax)


@pytest.mark.parametrize("order", [1, -1])
def test_a_huge_curve_flattens_no_panel_that_shares_its_range(order):
    axes = plots.subplots(1, 2, sharey=True)[1]
    for ax, size in zip(axes, [1, 1e30][::order], strict=True):
        plots.plot_band(node(lambda _, size=size: size)["gap"], ax)
    usual, huge = axes[::order]
    assert 1e-3 < usual.get_ylim()[0] < usual.get_ylim()[1] < 2
    assert marked(huge, "^") == [[1, 1]] and "off the scale" in notes(huge)
    assert "off the scale" not in notes(usual)


def test_a_huge_cell_is_off_the_colour_scale(ax):
    values = node(lambda x: x["m"] * x["c"], shared={"m": [1, 4]}, own={"c": STEPS}, noise=0)["gap"]
    values.loc[{"m": 4, "c": 1.0}] = 1e30
    norm = plots.plot_heatmap(values, ax).collections[0].norm
    assert (norm.vmin, norm.vmax) == pytest.approx((1e-4, 1e-2))
    assert (ax.texts[0].get_text(), ax.texts[0].get_position()) == ("▲", (2, 1))


def test_limits_hold_on_every_panel_and_the_open_end_follows_what_is_seen():
    result = two_methods(shared={"m": [1, 4]}, noise=0)
    figure = plots.plot_result(result, xlim=(100, None), ylim=(0.008, None))
    curves = [ax for ax in figure.axes if ax.get_legend()]
    assert {ax.get_ylim()[0] for ax in curves} == {0.008}
    assert curves[0].get_xlim()[0] == 100 and 0.1 < curves[0].get_ylim()[1] < 0.15
    assert all("▼ off the scale" in notes(ax) for ax in curves)
    assert figure.axes[len(curves)].collections[0].norm.vmin == 0.008


def test_a_range_from_zero_is_linear_and_set_ylim_stays_in_charge():
    left, right = plots.subplots(1, 2)[1]
    plots.plot_convergence(result_of({"a": node()}), left, ylim=(0, 2))
    assert (left.get_yscale(), left.get_ylim()) == ("linear", (0, 2))
    right.set_ylim(0.5, 7)
    plots.plot_band(along("c", [1, 2, 1e30]), right)
    assert right.get_ylim() == (0.5, 7)


@pytest.mark.parametrize("limits", [(2, 1), (1, 1), (np.nan, 1), (0, np.inf), 3, ("a", "b")])
def test_bad_limits_are_refused(ax, limits):
    with pytest.raises(ValueError, match="ylim takes a low end and a higher end"):
        plots.plot_band(node()["gap"], ax, ylim=limits)


def test_the_command_takes_limits_and_writes_no_path(tmp_path):
    files = [tmp_path / "private" / "r.nc", tmp_path / "private" / "r.svg"]
    files[0].parent.mkdir()
    two_methods(relaxation_time=1).to_netcdf(files[0], engine="h5netcdf")
    flags = ["--kind", "convergence", "--ylim", "-1", "0.5", "--xlim", "auto", "100"]
    assert main(["plot", str(files[0]), "--out", str(files[1]), *flags]) == 0
    text = Path(files[1]).read_text("utf-8")
    assert "off the scale" in text and "<!-- −1.0 -->" in text and "private" not in text


def test_a_few_values_get_the_ticks_and_many_do_not():
    few, many = plots.subplots(1, 2)[1]
    for m in ([1, 4, 16], [4, 64]):
        plots.plot_band(node(shared={"m": m})["gap"].isel(samples=-1), few)
    assert few.get_xticks().tolist() == [1, 4, 16, 64] and not len(few.get_xticks(minor=True))
    assert [label.get_text() for label in few.get_xticklabels()] == ["1", "4", "16", "64"]
    for m in ([50, 51], range(50, 90)):
        plots.plot_band(node(shared={"m": m})["gap"].isel(samples=-1), many)
    assert 2 < len(many.get_xticks()) < 12


def test_a_maximised_measure_diverges_at_the_bottom(ax):
    values = (1 - node(seeds=9, noise=1)["gap"]).assign_attrs(direction="maximize")
    values[:3, 2:] = values[:5, 4:] = -np.inf
    plots.plot_band(values, ax, band="quantiles", label="a")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [*np.sort(values, axis=0)[4, :4], np.nan])
    assert ax.lines[0].get_label() == "a (5 of 9 runs diverged)"
    assert marked(ax, "x") == [[10_000, 0]]
    open_band = ax.collections[1]
    corners = open_band.get_transform().transform(open_band.get_paths()[0].vertices)
    assert corners[:, 1].min() == pytest.approx(ax.bbox.y0) and corners[:, 1].max() < ax.bbox.y1
    assert ax.get_ylabel() == "gap (higher is better)"


def test_the_best_constant_of_a_reward_is_its_highest():
    data = node(bowl(0.1), own={"c": STEPS})
    data["gap"] = (1 - data["gap"]).assign_attrs(direction="maximize")
    (ax,) = plots.plot_result(result_of({"a": data}), kinds="convergence").axes
    assert ax.get_legend().get_texts()[0].get_text() == "a (c = 0.1)"


@pytest.mark.parametrize("band", ["interval", "quantiles", "sd", "range"])
def test_a_missing_reading_is_a_gap_and_no_divergence(ax, band):
    values = node()["gap"]
    values[3, 2] = np.nan
    (line,) = plots.plot_band(values, ax, band=band, label="a").lines
    assert np.isnan(line.get_ydata()).tolist() == [False, False, True, False, False]
    assert line.get_label() == "a" and "gaps" in notes(ax)
    assert SAMPLES[2] not in np.vstack([x.vertices for x in ax.collections[0].get_paths()])[:, 0]


def test_a_figure_gives_the_reason_for_a_gap():
    data = node()
    data["gap"][3, 2] = np.nan
    data["gap"].attrs["withheld"] = "it was not certified"
    figure = plots.plot_result(result_of({"a": data}))
    assert "Withheld: it was not certified." in figure.get_supxlabel()


@pytest.mark.parametrize(("size", "is_in_view"), [(0.004, True), (1e-7, False)])
def test_the_floor_is_drawn_and_does_not_stretch_the_panel(ax, size, is_in_view):
    data = node(shared={"m": [1, 4]})
    data.coords["gap_floor"] = "m", [size / 2, size]
    plots.plot_convergence(result_of({"a": data}), ax)
    floors = [line.get_ydata() for line in ax.lines if line.get_linestyle() == ":"]
    np.testing.assert_allclose(floors, [[size / 2] * 5, [size] * 5])
    assert [text.xy[1] for text in ax.texts if text.get_text() == "floor"] == [size]
    assert f"reference sample, up to {size:.2g}" in notes(ax)
    assert (ax.get_ylim()[0] < size) == is_in_view


def test_a_partial_result_says_so_even_without_notes(ax):
    data = node()
    data["gap"][:, 3:] = np.nan
    result = result_of({"a": data})
    result.attrs["partial"] = 1
    assert "Partial result" in plots.plot_result(result, notes=False).get_suptitle()
    assert "Partial result" in notes(plots.plot_convergence(result, ax))
    assert not plots.plot_result(result_of({"a": node()}), notes=False).get_suptitle()


def test_a_setting_of_one_method_gets_panels_in_which_the_others_appear():
    score = bowl(xr.DataArray([0.03, 0.1], dims="batch"))
    own = {"c": [0.01, 0.03, 0.1, 1]}
    methods = {"a": node(bowl(0.1), own=own), "b": node(score, shared={"batch": [1, 8]}, own=own)}
    axes = plots.plot_result(result_of(methods), kinds="convergence").axes
    assert [ax.get_title("left") for ax in axes] == ["batch = 1", "batch = 8"]
    assert [[text.get_text() for text in ax.get_legend().get_texts()] for ax in axes] == [
        ["a (c = 0.1)", "b (c = 0.03)"],
        ["a (c = 0.1)", "b (c = 0.1)"],
    ]


def test_a_heat_maps_pdf_holds_no_bitmap(ax):
    """Each bitmap would cost the memory of a whole page."""
    plots.plot_heatmap(node(shared={"m": [1, 4]}, own={"c": STEPS})["gap"], ax)
    buffer = io.BytesIO()
    ax.figure.savefig(buffer, format="pdf")
    assert b"/Subtype /Image" not in buffer.getvalue()


@pytest.mark.parametrize("worst", [3, 60])
def test_the_arenas_profile_ends_near_its_last_step_and_explains_its_dagger(worst):
    errors = {"A": 1, "B": worst, "C": worst, "Straggler": 5000, "Table": 0.5}
    outcomes = {
        (method, "i"): Outcome(errors=[x] * JUDGING_SEEDS, knows=[LAW] if x < 1 else [])
        for method, x in errors.items()
    }
    figure = arena_figure.draw(Standings(list(errors), ["i"], outcomes, {"i": None}, None, 36))
    (profile,) = [ax for ax in figure.axes if "profile" in ax.get_title()]
    assert worst < profile.get_xlim()[1] < 1.5 * worst
    assert figure.get_supxlabel().startswith("† ") and LAW in figure.get_supxlabel()
