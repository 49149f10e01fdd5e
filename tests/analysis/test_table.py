import csv
import html
import io
import re

import markdown_it
import numpy as np
import pytest
import rich.cells
import xarray as xr
from synthetic import LABELS

from depjax.analysis import Table, format_estimate

SHOWN = {label: label for label in LABELS} | {LABELS[-1]: r"two\nlines\t\x1b[31m"}


def estimate(middle, low, high):
    return xr.Dataset({"estimate": middle, "low": low, "high": high})


def everywhere(label):
    return Table([label, "n"], [[label, 1], ["plain", 2]], caption=label, notes=[label])


@pytest.mark.parametrize("label", LABELS)
def test_a_label_is_text_in_the_terminal(label):
    caption, *grid, note = everywhere(label).render("text").splitlines()
    assert caption == note == SHOWN[label]
    assert [line.startswith(SHOWN[label]) for line in grid] == [True, False, True, False]
    assert len({rich.cells.cell_len(line) for line in grid}) == 1


@pytest.mark.parametrize("label", LABELS)
def test_a_label_is_text_once_markdown_is_rendered(label):
    source = everywhere(label).render("markdown")
    page = markdown_it.MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source)
    texts = re.findall(r"<(?:strong|em|th|td)\b[^>]*>([^<]*)</", page)
    shown = SHOWN[label]
    assert list(map(html.unescape, texts)) == [shown, shown, "n", shown, "1", "plain", "2", shown]
    assert "$" not in source


@pytest.mark.parametrize("label", LABELS)
def test_a_label_leaves_nothing_active_in_latex(label):
    lines = everywhere(label).render("latex").splitlines()
    cell, number = lines[lines.index(r"\midrule") + 1].rsplit(" & ", 1)
    assert number == r"1 \\"
    assert rf"\caption{{{cell}}}" in lines
    harmless = r"\\[&%$#_{}]|\\text[a-z]+\{\}|\\texttt\{\\char34\}|\$\\surd\$|"
    harmless += r"\\ensuremath\{(\\beta|<|>)\}|\{[][*-]\}"
    assert re.fullmatch(r"[A-Za-z0-9 =()+:@/,;]*", re.sub(harmless, "", cell))


@pytest.mark.parametrize(
    ("label", "latex"),
    [
        ("50% of a_b & $c", r"50\% of a\_b \& \$c"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("[1]--2", "{[}1{]}{-}{-}2"),
        ("Hölder ε⁴", r"Hölder \ensuremath{\varepsilon}\textsuperscript{4}"),
        ("ρ̂ ą ℝ", r"$\hat{\ensuremath{\rho}}$ {[}U+0105{]} {[}U+211D{]}"),
        ("两", "{[}U+4E24{]}"),
    ],
)
def test_latex_spells_characters_out(label, latex):
    assert f"\n{latex} \\\\\n" in Table(["method"], [[label]]).render("latex")


@pytest.mark.parametrize("label", [*LABELS, "+1", "  =1", "＝1"])
def test_a_label_is_text_in_a_spreadsheet(label):
    guard = "'" * (label in ["=SUM(A1:A9)", "-2+3", "@cmd", "+1", "  =1", "＝1"])
    cell = guard + SHOWN.get(label, label)
    rows = list(csv.reader(io.StringIO(everywhere(label).render("csv"))))
    assert rows == [[cell, "n"], [cell, "1"], ["plain", "2"]]


def test_csv_keeps_numbers_whole_and_gives_an_interval_three_columns():
    rows = [[-1 / 3, estimate(0.1 + 0.2, -1e-30, np.inf)], [np.int64(12345), None]]
    text = Table(["x", "gap"], rows).render("csv")
    assert list(csv.reader(io.StringIO(text), quoting=csv.QUOTE_NONNUMERIC)) == [
        ["x", "gap", "gap low", "gap high"],
        [-1 / 3, 0.1 + 0.2, -1e-30, np.inf],
        [12345, "", "", ""],
    ]


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((0.123456, 0.1, 0.2), "0.123 [0.1, 0.2]"),
        ((-1.59371, -1.59373, -1.59369), "−1.59371 [−1.59373, −1.59369]"),
        ((123456.0, 100000.0, np.inf), "123,000 [100,000, ∞]"),
        ((2e-9, np.nan, np.nan), "2e−9"),
        ((np.inf, np.inf, np.inf), "∞"),
        ((np.nan, np.nan, np.nan), "n/a"),
    ],
)
def test_an_estimate_shows_enough_digits_to_tell_its_ends_apart(numbers, text):
    assert str(Table(["x"], [[estimate(*numbers)]])).splitlines()[-1] == text


@pytest.mark.parametrize(
    ("name", "format"),
    [("t.txt", "text"), ("t.md", "markdown"), ("t.TEX", "latex"), ("t.csv", "csv")],
)
def test_the_suffix_picks_the_format(tmp_path, name, format):
    everywhere("ε").save(tmp_path / "new" / name)
    assert (tmp_path / "new" / name).read_text("utf-8") == everywhere("ε").render(format)


def test_a_saved_table_replaces_its_own_file_and_no_other(tmp_path):
    path = tmp_path / "t.md"
    for label in ("first", "second"):
        everywhere(label).save(path)
    path.write_text("my own notes")
    with pytest.raises(ValueError, match="force"):
        everywhere("third").save(path)
    assert path.read_text() == "my own notes"
    everywhere("third").save(path, force=True)
    assert "third" in path.read_text()


def test_mistakes_are_named(tmp_path):
    with pytest.raises(ValueError, match="row 2 has 1 cell for 2 columns"):
        Table(["a", "b"], [[1, 2], [3]])
    with pytest.raises(ValueError, match="did you mean 'markdown'"):
        everywhere("a").render("markdwn")
    with pytest.raises(ValueError, match="cannot tell the format"):
        everywhere("a").save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="single cell"):
        format_estimate(estimate(*[("c", [1.0, 2.0])] * 3))


@pytest.mark.parametrize("format", ["text", "markdown", "latex"])
@pytest.mark.parametrize(
    "labels", [["007", "1e3", "1.50"], ["nan", "inf", "1,000"], ["True", "True"]]
)
def test_labels_that_look_like_values_stay_as_written(format, labels):
    text = Table([labels[0]], [[label] for label in labels]).render(format)
    cells = [line.strip("|\\ ") for line in text.splitlines()]
    assert [cell for cell in cells if cell in labels] == [labels[0], *labels]


@pytest.mark.parametrize("format", ["text", "markdown", "latex"])
def test_a_table_without_rows_keeps_its_headings(format):
    assert re.search("method.*gap", Table(["method", "gap"], []).render(format))
