import io
import itertools
import xml.etree.ElementTree as ET

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from synthetic import LABELS, STEPS, node, result_of, two_methods

from depjax import plots

pytestmark = pytest.mark.filterwarnings("error")

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISION = {
    "normal": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
PAPER = ["psgd", "adagrad", "heavy ball", "smm"]
BASELINES = ["mini-batch", "data drop", "replay", "reverse replay", "MAG", "randomised batching"]
BASELINES += ["MC-SAG", "RMISO", "SRMM"]


def seen(color, vision):
    """CIELAB coordinates, in which a distance of 2.3 is just noticeable."""
    linear = np.clip(np.dot(VISION[vision], np.array(to_rgb(color)) ** 2.2), 0, 1)
    to_xyz = [[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]]
    x, y, z = np.cbrt(np.maximum(np.dot(to_xyz, linear), 0.009))
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def drawn_texts(figure):
    """What a reader sees: mathtext would be split into glyphs, and a hidden label be missing."""
    buffer = io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        Figure.savefig(figure, buffer, format="svg")
    texts = ET.fromstring(buffer.getvalue()).iter("{http://www.w3.org/2000/svg}text")
    return [(text.text or "").replace("\u200b", "") for text in texts]


@pytest.mark.parametrize("vision", VISION)
def test_colour_blind_readers_can_tell_the_methods_apart(vision):
    for first, second in itertools.combinations(PAPER + BASELINES, 2):
        a, b = plots.method_style(first), plots.method_style(second)
        distance = np.linalg.norm(seen(a["color"], vision) - seen(b["color"], vision))
        assert a["marker"] != b["marker"]
        assert distance > 10 or a["linestyle"] != b["linestyle"], (first, second)


def apart(first, second, vision="normal"):
    return np.linalg.norm(seen(first, vision) - seen(second, vision))


def test_built_in_methods_and_five_others_all_have_clearly_different_colours():
    labels = [*"abcde", *PAPER, *BASELINES]
    colors = [plots.method_style(label, labels)["color"] for label in labels]
    assert min(apart(a, b) for a, b in itertools.combinations(colors, 2)) > 20


@pytest.mark.parametrize("count", [2, 5, 8])
def test_every_reader_can_tell_neighbouring_values_of_an_axis_apart(count):
    values = {"c": list(range(count))}
    own, shared = plots.subplots(1, 2)[1]
    plots.plot_convergence(result_of({"a": node(own=values)}), own, band=None)
    plots.plot_convergence(result_of({"a": node(shared=values)}), shared, band=None, compare="c")
    for ax, vision in itertools.product((own, shared), VISION):
        colors = [line.get_color() for line in ax.lines]
        assert min(apart(a, b, vision) for a, b in itertools.pairwise(colors)) > 20


def test_the_curves_of_one_method_among_several_differ_in_shade_and_dashes():
    result = result_of(dict.fromkeys(["psgd", "adagrad"], node(own={"c": [1, 2, 3, 4]})))
    ax = plots.plot_convergence(result, plots.subplots()[1], band=None)
    for a, b in itertools.pairwise(ax.lines):
        assert apart(a.get_color(), b.get_color()) > 10
        assert a.get_linestyle() != b.get_linestyle()


def test_a_method_keeps_its_colour_in_every_plot_and_order():
    data = node(own={"c": STEPS})
    colors = []
    for labels in (["psgd", "mine", "adagrad"], ["adagrad", "mine"], ["mine", "psgd"]):
        _, (left, right) = plots.subplots(1, 2)
        plots.plot_sensitivity(result_of(dict.fromkeys(labels, data)), left)
        for label in labels:
            plots.plot_band(data["gap"].sel(c=0.1), right, label=f"{label} (c = 0.1)", band=None)
        for ax in (left, right):
            colors += zip(labels, [line.get_color() for line in ax.lines], strict=True)
    assert len(set(colors)) == len({color for _, color in colors}) == 3


def test_methods_in_one_figure_never_look_alike():
    labels = ["sgd", "psgd", *(f"rule {i}" for i in range(20))]
    assert len({tuple(plots.method_style(x, labels).values()) for x in labels}) == len(labels)


def test_any_label_is_drawn_literally():
    data = node(samples=[1, 2], seeds=1)
    figure = plots.plot_result(result_of(dict.fromkeys(LABELS, data)))
    # What the font lacks is spelled out, and not drawn as an empty box.
    escaped = [r"\u4e24\u4e2a \U0001f642", r"two\nlines\t\x1b[31m"]
    assert set(drawn_texts(figure)) >= {*LABELS[:-2], *escaped}


def test_names_of_axes_values_and_measures_are_drawn_literally():
    data = node(shared={"$x^$": ["$a$", "_b"]}, own={"_y$$": ["$c^$", "d"]}, samples=[1], seeds=1)
    data["gap"].attrs["description"] = "$cost_$"
    figure = plots.plot_result(result_of({"$m^$": data}), tuned=False)
    texts = set(drawn_texts(figure))
    assert texts >= {"$x^$", "_y$$", "$a$", "_b", "$c^$", "$cost_$", "$x^$ = $a$"}


def test_fonts_are_embedded_as_truetype_whatever_the_settings(tmp_path):
    figure, ax = plots.subplots(figsize=(1, 1))
    ax.set(title=r"ε and $\varphi^2$", xticks=[], yticks=[])
    with mpl.rc_context({"pdf.fonttype": 3, "pdf.use14corefonts": True}):
        figure.savefig(tmp_path / "direct.pdf")
        saved, _ = plots.save_figure(figure, tmp_path, "saved")
    for content in (saved.read_bytes(), (tmp_path / "direct.pdf").read_bytes()):
        assert content.count(b"/FontFile2") == content.count(b"/Type /FontDescriptor") > 0
        assert b"/Type3" not in content


def test_the_same_figure_gives_the_same_bytes(tmp_path):
    def files(folder):
        figure, ax = plots.subplots(figsize=(1, 1))
        ax.set(title="a", xticks=[], yticks=[])
        return [path.read_bytes() for path in plots.save_figure(figure, tmp_path / folder, "a")]

    first = files("first")
    assert first == files("second")
    assert b"CreationDate" not in first[0]


def test_a_png_keeps_every_colour_of_a_heat_map(tmp_path):
    figure, ax = plots.subplots(figsize=(3, 0.5))
    ax.pcolormesh([np.arange(256)], cmap="viridis")
    ax.set(xticks=[], yticks=[], title="antialiased")
    pixels = plt.imread(plots.save_figure(figure, tmp_path, "a")[1]).reshape(-1, 4)
    drawn = set(map(tuple, (255 * pixels).round().astype(int)))
    assert drawn >= set(map(tuple, (255 * mpl.colormaps["viridis"](range(256))).round()))


def test_global_settings_are_left_alone(tmp_path):
    with mpl.rc_context({"font.size": 17, "lines.linewidth": 3}):
        before, figures = dict(mpl.rcParams), plt.get_fignums()
        figure = plots.plot_result(two_methods(), kinds=["convergence"], band=None)
        plots.save_figure(figure, tmp_path, "overview")
        with pytest.raises(ValueError, match="unknown band"):
            plots.plot_result(two_methods(), band="wide")
        assert plt.get_fignums() == figures
        ax = plots.plot_band(node()["gap"])
        assert plt.gcf() is ax.figure
        plt.close(ax.figure)
        assert dict(mpl.rcParams) == before
