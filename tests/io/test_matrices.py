import ast
import gzip

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

import depjax as dj
from depjax.io import read_data, sliding_windows

pytestmark = pytest.mark.filterwarnings("error")

VALUES = np.array([[1200.5, 0.25, -3], [0, 7.125, 4], [15000, 2.5, 5.5], [9.75, 1, 6]])


def rows(form, decimal="."):
    cells = [[f"{value:g}".replace(".", decimal) for value in row] for row in VALUES]
    return "".join(form.format(*row, i=i, year=1990 + i) + "\n" for i, row in enumerate(cells))


TABLES = {
    "commas": rows("{},{},{}"),
    "tabs": rows("{}\t{}\t{}"),
    "aligned": rows("{:>9} {:>9} {:>9}"),
    "quoted": rows('"{}","{}","{}"'),
    "header": "a,b,c\n" + rows("{}, {}, {}"),
    "two headers": "a,b,c\n°C,mm,%\n" + rows("{},{},{}"),
    "three headers": "a,b,c\nrain,sun,wind\nmm,h,kph\n" + rows("{},{},{}"),
    "units": "a,b,c\n°C,-,-\n" + rows("{},{},{}"),
    "title and footer": "Rain 2020\n\na,b,c\n" + rows("{},{},{}") + "\nSource: office 12\n",
    "padded by a spreadsheet": "Rain,,,\n,,,\na,b,c,\n" + rows("{},{},{},") + ",,,\n",
    "total": "name,a,b,c\n" + rows("r{i},{},{},{}") + "Total,16210.25,10.875,12.5\n",
    "comments": "# a b c\n" + rows("{} {} {}"),
    "names": "town,a,b,c\n" + rows('"Köln, {i}",{},{},{}'),
    "names last": rows("{},{},{},kind{i}"),
    "dates": "date,a,b,c\n" + rows("2020-01-1{i},{},{},{}"),
    "dotted dates": "Datum;a;b;c\n" + rows("1{i}.01.2020;{};{};{}", ","),
    "years": rows("{year},{},{},{}"),
    "years as the header": "country,1990,1991,1992\n" + rows("c{i},{},{},{}"),
    "ids": "sample_id,a,b,c\n" + rows("7{i},{},{},{}"),
    "pandas": pd.DataFrame(VALUES).to_csv(lineterminator="\n"),
    "R": '"a" "b" "c"\n' + rows('"r{i}" {} {} {}'),
    "R with row numbers": '"a" "b" "c"\n' + rows('"{i}" {} {} {}'),
    "semicolons": rows("{};{};{}"),
    "decimal commas": "a;b;c\n" + rows("{};{};{}", ","),
    "decimal commas and tabs": rows("{}\t{}\t{}", ","),
    "decimal commas and spaces": rows("{} {} {}", ","),
    "decimal commas, spaces and names": rows("r{i} {} {} {}", ","),
    "quoted decimal commas": rows('"{}","{}","{}"', ","),
    "sep line": "sep=;\n" + rows("{};{};{}", ","),
    "thousands": rows("{},{},{}").replace("1200.5", '"1,200.5"').replace("15000", '"15,000"'),
    "no-break spaces": rows("{};{};{}", ",").replace("15000", "15\xa0000"),
}


@pytest.mark.parametrize("form", TABLES)
def test_tables_give_the_clean_matrix_however_they_are_saved(write, form):
    windows = TABLES[form].replace("\n", "\r\n")
    for content in [
        TABLES[form],
        TABLES[form].rstrip("\n").replace("\n", "\r"),
        *(windows.encode(encoding) for encoding in ["utf-8-sig", "utf-16", "cp1252"]),
        gzip.compress(windows.encode()),
    ]:
        np.testing.assert_array_equal(dj.read_matrix(write(content)), VALUES, strict=True)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1\n2\n", {}, [[1], [2]]),
        ("1 2 3\n", {}, [[1, 2, 3]]),
        ("x\n0.1\n1D-2\n−3\n", {}, [[0.1], [0.01], [-3]]),
        ("x\n1,05\n2,5\n", {"decimal": ","}, [[1.05], [2.5]]),
        ("1,05\n2,5\n", {"separator": "comma"}, [[1, 5], [2, 5]]),
        ("1,234\t5\n2,345\t6\n", {"decimal": "."}, [[1234, 5], [2345, 6]]),
        ("1.234;0,5\n2;1\n", {"decimal": ","}, [[1234, 0.5], [2, 1]]),
        ("400,500\n0.5,1\n", {"header": True}, [[0.5, 1]]),
        ("9 9\n1 2\n", {"skip_rows": 1}, [[1, 2]]),
        ("year,x\n1990,5\n1991,6\n", {"labels": ()}, [[1990, 5], [1991, 6]]),
        ("p,q,r\n1,2,3\n", {"labels": "q"}, [[1, 3]]),
        ("p,q,r\n1,nan,3\n4,5,6\n", {"columns": ["r", 1]}, [[3, 1], [6, 4]]),
        ("1 2\n3 4\n5\n", {"flatten": True}, [[1], [2], [3], [4], [5]]),
        ("1 2\n3 4\n5 6\n", {"window": 2}, [[1, 2, 3, 4], [3, 4, 5, 6]]),
        ("year,x\n1990,5\n1991,6\n1992,7\n", {"window": 2}, [[5, 6], [6, 7]]),
    ],
)
def test_small_tables_and_options(write, text, options, expected):
    assert dj.read_matrix(write(text), **options).tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,NaN\n", r"line 3, column 2 \('b'\): 'NaN' is not finite"),
        ("nan,2\n3,4\n5,6\n", "line 1, column 1: 'nan' is not finite"),
        ("a,b\nNA,NA\n3,4\n", "line 2, column 1 .* 'NA'"),
        ("1,2\n3,4\n#N/A,#DIV/0!\n", "line 3, column 1: cannot read '#N/A'"),
        ("1,2\n3,1e999\n", "line 2, column 2: '1e999' is not finite"),
        ("1,2,3\n4,,6\n7,8,9\n", "line 2, column 2: the cell is empty"),
        ("1,2,3\n4,5,6\n7,8", "line 3, column 3: the row is cut short"),
        ("1,2,3\n4,5\n7,8,9\n", "line 2, column 3: the row is cut short"),
        ("1,2\n3,4,5\n6,7\n8,9\n", "line 2"),
        ("1,2\nsecond,part\n3,4\n", "line 2, column 1: cannot read 'second'"),
        ("a,b\n5%,1\n6%,2\n", "line 2, column 1 .* cannot read '5%'"),
        ("1,234\t5\n2,345\t6\n", "line 1: the comma in '1,234' may mark decimals or thousands"),
        ("1.234;0,5\n2;1\n", "line 1, column 1: .*'1.234'.*--decimal"),
        ("x\n1,5\n2,25\n", "line 2: '1,5' may be one number or two"),
        ("1,2\n3,-4\n", "line 2, column 2: -4 is negative"),
        ("level\nabout 1.5\n2\n3\n", "line 2 .* not a plain number"),
        (",rain,sun\nsunny,.1,.9\nrain,.5,.5\n", "the rows and the columns share some labels"),
        ("a,b\n", "found no numbers"),
    ],
)
def test_faults_name_the_line_and_the_cause(write, text, message):
    with pytest.raises(ValueError, match=f"data.txt: {message}"):
        dj.read_matrix(write(text), nonnegative=True)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (TABLES["title and footer"], "line 1 ('Rain 2020') for a title"),
        (TABLES["title and footer"], "line 3 ('a b c') for the header"),
        (TABLES["total"], "line 6 ('Total"),
        (TABLES["years"], "took column 1 for labels"),
        (TABLES["decimal commas"], "read commas as decimal marks"),
        ("1.5,2\n,\n3,4\n", "all empty, from line 2"),
    ],
)
def test_inspect_shows_what_was_left_out(write, inspected, text, note):
    assert note in inspected(write(text))


SPECTRA = "0.12,0.5,0.33\n0.2,0.41,0.3\n"


@pytest.mark.parametrize(
    ("text", "message", "readings"),
    [
        ("400,410,420\n" + SPECTRA, "line 1", {"header=True": (2, 3), "header=False": (3, 3)}),
        ("400.5,410.2,431.9\n" + SPECTRA, "line 1", {"header=True": (2, 3)}),
        ("400,410,420,430\n512,388,7,950\n", "line 1", {"header=True": (1, 4)}),
        ("nm,400,410\ns1,0.5,0.25\ns2,0.75,1.5\n", "line 1", {"header=True": (2, 2)}),
        ("0,1,2\n5,9,7\n", "line 1", {"header=True": (1, 3), "header=False": (2, 3)}),
        (
            "ID_Number,a,b\n17,0.5,2\n5,1.5,3\n",
            "'ID_Number'",
            {"labels=[1]": (2, 2), "labels=[]": (2, 3)},
        ),
        (
            "year,a,PatientID,target\n1990,0.5,7,1\n1991,1.5,3,0\n",
            "'PatientID'.* and .*'target'",
            {"labels=[1, 3, 4]": (2, 1), "labels=[1]": (2, 3)},
        ),
        ("".join(f"{i},0.5\n" for i in range(6)), "counts the rows", {"labels=[1]": (6, 1)}),
        ("".join(f"{1990 + i // 3},0.5\n" for i in range(6)), "years", {"labels=[]": (6, 2)}),
        ("a,b,mass\n1,2,5 kg\n3,4,6.5 kg\n", "'mass'.* units", {"labels=3": (2, 2)}),
    ],
)
def test_a_table_with_two_readings_is_refused_with_the_option_for_each(
    write, text, message, readings
):
    path = write(text)
    with pytest.raises(ValueError, match=message) as refusal:
        dj.read_matrix(path)
    for option, shape in readings.items():
        assert option in str(refusal.value)
        name, value = option.split("=")
        assert dj.read_matrix(path, **{name: ast.literal_eval(value)}).shape == shape


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("0,0,0\n" + SPECTRA, (3, 3)),
        ("0.1,0.2,0.4\n" + SPECTRA, (3, 3)),
        ("0,1,2,3\n4,5,6,7\n", (2, 4)),
        ("acid,humidity,width\n" + SPECTRA, (2, 3)),
        ("Price,Close,High\nTicker,A,A\nDate,,\n2020-01-02,1.5,2\n2020-01-03,2.5,3\n", (2, 2)),
        ("g,a,a\nh,x,y\nunit,m,s\nr1,1.5,2\nr2,2.5,3\n", (2, 2)),
        ("a,b,c\nd,e,f\ng,h,i\nj,k,l\n" + SPECTRA, (2, 3)),
        ("1\n# a remark\n2\n3\n4\n", (4, 1)),
        ("1\n\n2\n\n3\n", (3, 1)),
    ],
)
def test_the_clean_twins_of_those_tables_are_read(write, text, shape):
    assert dj.read_matrix(write(text)).shape == shape


def test_a_hole_in_a_series_is_refused(write):
    for text, options in [("1\n\n2\n3\n", {}), ("1,2\n,\n3,4\n", {"window": 2})]:
        with pytest.raises(ValueError, match="line 2 is empty"):
            dj.read_matrix(write(text), **options)


@pytest.mark.parametrize("states", [("rain", "sun"), ("target", "y"), (1, 2), ("a", "A")])
def test_a_transition_table_pairs_its_rows_and_columns_by_label(write, states):
    path = write(",{0},{1}\n{1},.1,.9\n{0},.5,.5\n".format(*states))
    for table in (dj.read_matrix(path), pd.read_csv(path, index_col=0)):
        np.testing.assert_allclose(dj.MarkovChain(table).stationary(), [5 / 6, 1 / 6])


def test_the_labels_of_a_square_table_pair_whatever_their_case(write):
    path = write(",RAIN,SUN\nsun,.1,.9\nrain,.5,.5\n")
    assert dj.read_matrix(path).tolist() == [[0.9, 0.1], [0.5, 0.5]]


def test_a_clean_table_is_exact(tmp_path):
    values = np.random.default_rng(0).normal(size=(300, 4)) * [1e-300, 1, 1e3, 1e300]
    np.savetxt(tmp_path / "x.csv", values, delimiter=",")
    assert dj.read_matrix(tmp_path / "x.csv").tolist() == values.tolist()


@pytest.mark.parametrize(
    "save",
    [
        lambda f: np.save(f, np.asfortranarray(VALUES).astype(">f4")),
        lambda f: np.save(f, VALUES.reshape(4, 3, 1)),
        lambda f: np.savez_compressed(f, x=VALUES, y=np.arange(4)),
        lambda f: scipy.io.savemat(f, {"X": VALUES, "note": "text", "n": 4}),
        lambda f: scipy.io.mmwrite(f, VALUES),
        lambda f: scipy.sparse.save_npz(f, scipy.sparse.csr_array(VALUES)),
    ],
)
def test_binary_formats(tmp_path, save):
    with (tmp_path / "data").open("wb") as file:
        save(file)
    np.testing.assert_array_equal(dj.read_matrix(tmp_path / "data"), VALUES)
    with pytest.raises(ValueError, match=r"row 1, column 3: -3\.0 is negative"):
        dj.read_matrix(tmp_path / "data", nonnegative=True)


def test_npy_is_mapped_and_still_checked(tmp_path):
    values = np.ones((400_000, 3), np.float32)
    np.save(tmp_path / "good.npy", values)
    matrix = dj.read_matrix(tmp_path / "good.npy")
    assert isinstance(matrix, np.memmap)
    assert not matrix.flags.writeable
    values[399_998, 1] = np.nan
    np.save(tmp_path / "bad.npy", values)
    with pytest.raises(ValueError, match="row 399999, column 2: nan is not finite"):
        dj.read_matrix(tmp_path / "bad.npy")


def test_el_nino_loses_its_years_and_says_so(data_dir, inspected):
    path = data_dir / "series/elnino.csv"
    expected = np.loadtxt(path, delimiter=",", skiprows=1)[:, 1:]
    matrix, said = read_data(path), inspected(path)
    np.testing.assert_array_equal(matrix, expected, strict=True)
    assert matrix.shape == (61, 12)
    assert "column 1 ('YEAR') for labels" in said
    windows = dj.read_matrix(path, window=24)
    assert windows.shape == (732 - 23, 24)
    np.testing.assert_array_equal(windows[5], expected.ravel()[5:29])


def test_sunspots_form_one_series_with_their_short_last_row(data_dir, inspected):
    path = data_dir / "series/sunspots_monthly.dat"
    years = [line.split() for line in path.read_text().splitlines() if line[:4].isdigit()]
    expected = [float(cell) for year in years for cell in year[1:]]
    assert len(expected) == 3126
    assert dj.read_matrix(path, flatten=True).ravel().tolist() == expected
    assert dj.read_matrix(path, window=132)[-1].tolist() == expected[-132:]
    matrix, said = dj.read_matrix(path), inspected(path)
    assert matrix.shape == (260, 12)
    assert "left out the last row, which has 6 of 12 values" in said


@pytest.mark.parametrize(("shape", "step"), [((9,), 1), ((9,), 4), ((9, 2), 1), ((9, 3), 2)])
def test_sliding_windows_match_slices(shape, step):
    series = np.random.default_rng(0).random(shape)
    windows = sliding_windows(series, 4, step)
    assert windows.tolist() == [series[i : i + 4].ravel().tolist() for i in range(0, 6, step)]
    assert np.shares_memory(windows, series)
    with pytest.raises(ValueError, match="longer than the series"):
        sliding_windows(series, 10)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("1 2\n2 3\n", "graph"),
        ("1 2 0.5\n2 3 1.5\n", "graph"),
        ("ann bob\ncy dee\n", "graph"),
        ("source,target,weight\n1,2,7\n3,4,8\n", "graph"),
        ("0 1 1\n1 0 0\n1 0 0\n", "graph"),
        ("1 2 1600000000\n2 3 1600000007\n", "graph"),
        ("user,friend\n1,2\n2,3\n", "graph"),
        ("0.5 2\n2 3\n", "matrix"),
        ("5\n6\n", "matrix"),
        ("1 2 3 4 5\n2 3 4 5 6\n", "matrix"),
        ("year,count\n1990,5\n1991,6\n", "matrix"),
        ("name,x\nann,0.5\nbob,1\n", "matrix"),
    ],
)
def test_read_data_tells_a_graph_from_a_matrix(write, text, kind):
    data = read_data(write(text))
    assert isinstance(data, dj.Graph if kind == "graph" else np.ndarray)


def test_read_data_asks_when_it_could_be_either(write):
    path = write("255 0 12\n12 40 7\n")
    with pytest.raises(ValueError, match="--as graph or --as matrix"):
        read_data(path)
    assert (read_data(path, "graph").num_edges, read_data(path, "matrix").shape) == (2, (2, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seperator": ","}, "did you mean 'separator'"),
        ({"separator": "tabs"}, "did you mean 'tab'"),
        ({"kind": "network"}, "'graph' or 'matrix'"),
        ({"kind": "graph", "window": 2}, "window applies to a matrix"),
        ({"columns": ["rian"]}, "did you mean 'rain'"),
        ({"columns": [0]}, "counted from 1"),
        ({"format": "adjlst"}, "did you mean 'adjlist'"),
        ({"format": "gml", "kind": "matrix"}, "holds a graph"),
        ({"header": "no"}, "true or false"),
        ({"variable": "x"}, "variable applies to"),
    ],
)
def test_wrong_options_are_refused(write, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read_data(write("rain,sun\n0.5,1\n1.5,2\n"), **options)


DUMMIES = pd.get_dummies(
    pd.DataFrame({"size": [1.5, 2.5, 0.5, 3.5], "age": [31, 7, 52, 7], "city": list("ABCA")})
)
FRAMES = {
    "numbers first": DUMMIES,
    "whole numbers first": DUMMIES.iloc[:, 1:],
    "numbers last": DUMMIES.iloc[:, ::-1],
    "no numbers": DUMMIES.iloc[:, 2:],
    "two columns": DUMMIES.iloc[:, 3:],
    "one column": DUMMIES.iloc[:, 4:],
    "one row": DUMMIES.iloc[:1],
    "numbered columns": pd.DataFrame(DUMMIES.iloc[:, 2:].to_numpy()),
}


@pytest.mark.parametrize("spell", [str, str.upper, str.lower])
@pytest.mark.parametrize("form", FRAMES)
def test_true_and_false_are_one_and_zero(write, form, spell):
    frame = FRAMES[form]
    expected = frame.to_numpy(float).tolist()
    for options in [{}, {"header": False}, {"sep": ";", "decimal": ","}, {"sep": " "}]:
        path = write(spell(frame.to_csv(index=False, **options)))
        assert dj.read_matrix(path).tolist() == read_data(path).tolist() == expected
    if len(frame) > 1:
        assert dj.read_matrix(write(spell(frame.to_csv()))).tolist() == expected


def test_inspect_takes_dummies_for_a_matrix(write, inspected):
    assert "4 samples of 5 values" in inspected(write(DUMMIES.to_csv(index=False)))
    with pytest.raises(ValueError, match="--as matrix"):
        read_data(write("name,member\nann,True\nbob,False\ncy,True\n"))
    with pytest.raises(ValueError, match="--as matrix"):
        read_data(write(DUMMIES.astype(int).to_csv(index=False)))


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x,p,q\n1.5,True,False\n2.5,False,True\n", {"labels": "p"}, [[1.5, 0], [2.5, 1]]),
        ("x,p,q\n1.5,True,False\n2.5,False,True\n", {"columns": "p"}, [[1], [0]]),
        ("x,label\n1.5,True\n2.5,False\n", {}, [[1.5], [2.5]]),
        ("Trial\n\np,q\nTRUE,FALSE\nTRUE,TRUE\n\nSource: us\n", {}, [[1, 0], [1, 1]]),
        ("True,Predicted\n1.5,2\n2.5,3\n", {}, [[1.5, 2], [2.5, 3]]),
        ("sex,False,True\nf,5,2\nm,1,7\n", {}, [[5, 2], [1, 7]]),
        ("wet,False,True\nFalse,5,2\nTrue,1,7\n", {}, [[5, 2], [1, 7]]),
        (",True,False\nFalse,5,2\nTrue,1,7\n", {}, [[2, 5], [7, 1]]),
        ('"FALSE" "TRUE"\n"FALSE" 5 2\n"TRUE" 1 7\n', {}, [[5, 2], [1, 7]]),
        ("word,n\nthe,9\nof,5\ntrue,2\n", {}, [[9], [5], [2]]),
    ],
)
def test_true_and_false_as_values_and_as_names(write, text, options, expected):
    assert dj.read_matrix(write(text), **options).tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,target\n1.5,True\n2.5,False\n", r"named like a target.*labels=\[2\]"),
        ("a,b\n1.5,True\n2.5,NA\n3.5,False\n", "line 3, column 2 .*'NA'"),
        ("a,b\n1.5,True\n2.5,Maybe\n3.5,False\n", "line 3, column 2 .*'Maybe'.*--label"),
        ("a,b,c\n1.5,True,1\n2.5,,2\n3.5,False,3\n", "line 3, column 2 .* empty"),
        ("a,b\n1.5,2\n2.5,TRUE\n3.5,4\n", "line 3, column 2 .*'TRUE'"),
        ("a,b\nTrue,True\nFalse,True\nTrue", "line 4, column 2 .* cut short"),
    ],
)
def test_faults_among_true_and_false_are_refused(write, text, message):
    with pytest.raises(ValueError, match=message):
        dj.read_matrix(write(text))


def column_named(name, cells):
    return f"{name};night\n" + "".join(f"{cell};12\n" for cell in cells.split())


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("day", "21.5 22.5 19.1"),
        ("Day", "21,5 22,5 19,1"),
        ("day", "-3 2 -1"),
        ("day", "True False True"),
        ("month", "0.4 0.9 0.2"),
        ("year", "4.1 2.5 3.8"),
        ("index", "3501.2 3499.8 3510.4"),
        ("ID", "12.7 9.5 15.9"),
    ],
)
def test_a_column_whose_values_contradict_its_name_is_asked_about(write, name, cells):
    path = write(column_named(name, cells))
    with pytest.raises(ValueError, match=rf"'{name}'.*labels=\[1\].*labels=\[\]"):
        dj.read_matrix(path)
    assert [dj.read_matrix(path, labels=x).shape for x in ([1], [])] == [(3, 1), (3, 2)]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("year", "1990.04 1990.13 1990.21"),
        ("year", "1991.5 1990.5 1993.5"),
        ("timestamp", "1600000007.5 1600000000.25 1600000009.5"),
        ("date", "30.12 31.12 01.01"),
        ("day", "30 31 1"),
        ("day", "3.0 1.0 2.0"),
        ("day", "-1 0 1"),
        ("day", "2.5 1.5 0.5"),
        ("day", "0 0.5 1 0 0.5 1"),
        ("month", "202003 202001 202002"),
        ("user_id", "7 -1 3"),
        ("id", "7,120 1,305 3,999"),
        ("label", "0.3 -1.2 0.8"),
    ],
)
def test_ordinary_labels_are_left_out(write, name, cells):
    assert dj.read_matrix(write(column_named(name, cells))).shape[1] == 1


def test_a_state_may_be_named_like_a_label(write):
    path = write(",day,night\nday,.1,.9\nnight,.5,.5\n")
    assert dj.read_matrix(path).tolist() == [[0.1, 0.9], [0.5, 0.5]]
