"""No reader passes off part of a file, or a changed value, as the whole in silence."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.io

import depjax as dj

pytestmark = pytest.mark.filterwarnings("error")

LOOK_LIKE_SYNTAX = [
    "#ai",
    "%cpu",
    "//host",
    "Lot 5 # 2",
    "a  #b",
    "a\n# b",
    "x\n----\ny",
    "a {}\nb",
]


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("name", LOOK_LIKE_SYNTAX)
def test_a_quoted_cell_is_data_whatever_it_holds(write, name, separator):
    rows = [["from", "to"], [f'"{name}"', "p"], ["p", "q"], ["q", f'"{name}"']]
    graph = dj.read_graph(write("\n".join(map(separator.join, rows))))
    assert (set(graph.labels), graph.num_edges) == ({name, "p", "q"}, 3)


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("mark", ["#", "%", "//"])
@pytest.mark.parametrize("at", range(4))
def test_a_row_that_looks_like_a_comment_is_asked_about(write, at, mark, separator):
    rows = [["a", "b"], ["b", "c"], ["c", "a"]]
    rows.insert(at, [f"{mark}ai", f"{mark}ml"])
    path = write("\n".join(map(separator.join, rows)))
    with pytest.raises(ValueError, match=f"line {at + 1} .* could be data or a comment"):
        dj.read_graph(path)
    counts = [dj.read_graph(path, comments=c, header=False).num_edges for c in (True, False)]
    assert counts == [3, 4]


def test_a_header_may_start_with_a_comment_mark(write):
    assert dj.read_matrix(write("#,a,b\n1,5,6\n2,6,7\n")).tolist() == [[5, 6], [6, 7]]
    assert dj.read_graph(write("#,a,b\n1,5,6\n2,6,7\n")).labels.tolist() == [5, 6, 7]
    for text in ("#\ta\tb\n1\t5\t6\n2\t6\t7\n", "5,Lot 5 # 2,6\n6,Lot 6 # 1,7\n"):
        with pytest.raises(ValueError, match="could be data"):
            dj.read_matrix(write(text))
        assert dj.read_matrix(write(text), comments=False).tolist() == [[5, 6], [6, 7]]
    assert dj.read_matrix(write('# a, "b\n# x,y\n1.5,2 # so\n3,4\n')).shape == (2, 2)


@pytest.mark.parametrize("gaps", list(itertools.product(" \t", repeat=3)))
def test_tabs_and_spaces_may_be_mixed(write, gaps):
    rows = [(1, 2, 1, 1234), (2, 3, 1, 1235), (3, 4, 1, 1236)]
    path = write("".join("{0}{4}{1}{5}{2}{6}{3}\n".format(*row, *gaps) for row in rows))
    assert dj.read_graph(path).labels.tolist() == [1, 2, 3, 4]
    assert dj.read_matrix(path).tolist() == list(map(list, rows))


@pytest.mark.parametrize("text", ["ann\tbob 1 12\nbob\tcy 1 13\n", "1;2 1 12\n2;3 1 13\n"])
def test_a_name_that_looks_like_several_cells_is_refused(write, text):
    with pytest.raises(ValueError, match="line 1: .*1 12' looks like several cells"):
        dj.read_graph(write(text))


@pytest.mark.parametrize(("stray", "encoding"), [(b"\xe9", "cp1252"), (b"\x81", "latin-1")])
def test_text_that_is_not_utf8_is_noted(write, stray, encoding):
    graph = dj.read_graph(write(b"a b\nb Jos" + stray))
    assert f"the file is not UTF-8; read all of it as {encoding}" in graph.notes


def market(entry, field="real"):
    return f"%%MatrixMarket matrix coordinate {field} general\n% a+b\n1 1 1\n1 1 {entry}\n"


@pytest.mark.parametrize(
    ("entry", "value"), [("+2", 2), ("1.5D+02", 150), ("-25d-1", -2.5), ("+.5E+1", 5), ("3.", 3)]
)
def test_matrix_market_takes_fortran_numbers(write, entry, value):
    for text in (market(entry), f"%%MatrixMarket matrix array real general\n1 1\n{entry}\n"):
        assert dj.read_matrix(write(text)).tolist() == [[value]]


@pytest.mark.parametrize("field", ["real", "integer"])
def test_a_matrix_market_value_is_read_whole_or_refused(write, field):
    for entry in map("".join, itertools.product("15.+-e, ", repeat=3)):
        try:
            matrix = dj.read_matrix(write(market(f"2{entry}", field)))
        except ValueError:
            continue
        assert matrix.tolist() == [[float(f"2{entry}".rstrip(", "))]], entry


def test_matrix_market_entries_are_not_dropped_or_added(write):
    both = "%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 2 3\n2 1 3\n"
    for text, message in [(market(7, "pattern"), "there are values"), (both, "more than once")]:
        with pytest.raises(ValueError, match=message):
            dj.read_matrix(write(text))
    for values in (np.ones((3, 3)), np.arange(6.0).reshape(2, 3), np.tri(3) - np.tri(3).T):
        scipy.io.mmwrite(file := io.BytesIO(), values)
        lines = file.getvalue().splitlines(keepends=True)
        assert dj.read_matrix(write(b"".join(lines))).tolist() == values.tolist()
        for changed in (lines[:-1], [*lines, b"1\n"]):
            with pytest.raises(ValueError, match="promises"):
                dj.read_matrix(write(b"".join(changed)))


def test_two_arrays_in_one_npy_file_are_refused(write):
    file = io.BytesIO()
    for block in np.ones((2, 3, 3)):
        np.save(file, block)
    with pytest.raises(ValueError, match="more follows"):
        dj.read_matrix(write(file.getvalue()))


def test_a_printed_list_is_not_read_without_its_ends(write):
    with pytest.raises(ValueError, match="brackets"):
        dj.read_matrix(write("[1.5, 2, 3]\n[4, 5, 6]\n"))


@pytest.mark.parametrize("name", ["target", "Target", "y", "labels", "true_class", "Outcome"])
def test_a_column_named_like_a_target_is_asked_about(write, name):
    path = write(f"a,b,{name}\n0.5,2,1\n1.5,3,0\n")
    with pytest.raises(ValueError, match=f"{name!r}. is named like a target"):
        dj.read_matrix(path)
    assert dj.read_matrix(path, labels=3).shape == (2, 2)
    assert dj.read_matrix(write("x,y\n0.5,2\n1.5,3\n")).shape == (2, 2)


def test_a_shuffled_index_is_no_feature(write):
    frame = pd.DataFrame(np.arange(12).reshape(6, 2) / 4, columns=["a", "b"]).iloc[[3, 0, 5, 1]]
    assert dj.read_matrix(write(frame.to_csv())).tolist() == frame.to_numpy().tolist()
