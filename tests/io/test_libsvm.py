"""LIBSVM text, through every door that takes a matrix."""

import bz2
import gzip
import lzma
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

import depjax as dj
from depjax.config import load_config
from depjax.io import read_data

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "1 1:0.5 3:2\n-1 2:1 3:4\n"
FEATURES = [[0.5, 0, 2], [0, 1, 4]]
SAVED = {
    "clean": CLEAN,
    "signs and padding": "+1  1:+5e-1\t3:2. \n\n-1.0 2:1 3:4",
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bz2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "indices out of order": "1 3:2 1:0.5\n-1 2:1 3:4\n",
    "comments": "# two rows\n1 1:0.5 3:2 # é, 7:1\n# and\n-1 2:1 3:4\n",
    "query ids": "1 qid:7 1:0.5 3:2\n-1 qid:7 2:1 3:4\n",
    "from zero": "1 0:0.5 2:2\n-1 1:1 2:4\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_every_reader_takes_the_features(write, form):
    path = write(SAVED[form], "data.csv")
    features, labels = dj.read_libsvm(path)
    assert (features.tolist(), labels.tolist()) == (FEATURES, [1, -1])
    assert dj.read_libsvm(path, sparse=True)[0].toarray().tolist() == FEATURES
    for reader in (dj.read_matrix, read_data):
        assert reader(path).tolist() == FEATURES


def test_files_that_are_read_together_share_a_base_and_a_width(write):
    texts = {"train": "1 0:1 2:3\n-1 1:2\n", "test": "1 1:2\n-1 2:3\n", "narrow": "2 1:5\n"}
    tables = dj.read_libsvm([write(text, name) for name, text in texts.items()])
    assert [(features.tolist(), labels.tolist()) for features, labels in tables] == [
        ([[1, 0, 3], [0, 2, 0]], [1, -1]),
        ([[0, 2, 0], [0, 0, 3]], [1, -1]),
        ([[0, 5, 0]], [2]),
    ]
    with pytest.raises(ValueError, match="second: line 1"):
        dj.read_libsvm([write(CLEAN, "first"), write("1 2:", "second")])
    with pytest.raises(ValueError, match="is empty"):
        dj.read_libsvm([])


@pytest.mark.parametrize("seed", range(20))
def test_random_sparse_tables_come_back(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "table"
    shape = rng.integers(1, 6, 2)
    values = rng.integers(1, 60, shape) * (rng.random(shape) < 0.4) / rng.choice([1, 8])
    values[-1, -1], targets = 1, rng.integers(-2, 3, len(values)) / rng.choice([1, 4])
    dump_svmlight_file(values, targets, str(path), zero_based=False)
    features, labels = dj.read_libsvm(path)
    assert (features.tolist(), labels.tolist()) == (values.tolist(), targets.tolist())
    assert read_data(path).tolist() == values.tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "1 2:", "line 3 .* index:value"),
        (CLEAN + "1 2:nan\n", "line 3"),
        (CLEAN + "1 2:1e999\n", "line 3 has a value that is not finite"),
        (CLEAN + "1e999 2:1\n", "line 3 has a label that is not finite"),
        (CLEAN + "1 2:0,5\n", "line 3"),
        (CLEAN + "\n1 3:1 2:1 3:5\n", "line 4 has the same index twice"),
        ("My table\n" + CLEAN, "line 1"),
        ("1,2 1:1 2:1\n3 1:1\n", "line 1 has several labels"),
        ("1:1 2:1\n1:2 3:1\n", "line 1 .* one label"),
    ],
)
def test_a_faulty_file_is_never_read_as_its_labels(write, text, message):
    for reader in (dj.read_libsvm, dj.read_matrix, read_data):
        with pytest.raises(ValueError, match=message):
            reader(write(text))


def test_other_files_are_not_taken_for_libsvm(write):
    assert dj.read_matrix(write("1.5 09:30\n2.5 10:30 x\n3.5 11:00:05\n")).shape == (3, 1)
    assert dj.read_matrix(write("1.5 10:30\n2.5 11:30\n"), format="table").shape == (2, 1)
    with pytest.raises(ValueError, match="no index:value pair"):
        dj.read_libsvm(write("1\n2\n"))
    with pytest.raises(ValueError, match="libsvm, which holds a matrix"):
        dj.read_graph(write(CLEAN))


def test_options_apply_to_the_features(write):
    path = write("My table\n" + CLEAN)
    assert dj.read_matrix(path, skip_rows=1, columns=[3]).tolist() == [[2], [4]]
    with pytest.raises(ValueError, match="header does not apply"):
        dj.read_matrix(path, header=True)


def test_a_config_takes_the_features(write):
    write("1 1:0.5 8:2\n-1 2:1\n", "rows")
    config = write(
        'seeds = 1\nsamples = 2\nproblem.use = "QuarticBox"\nmeasures.f.use = "Objective"\n'
        'methods.sgd = { optimizer = "sgd", learning_rate = 0.1 }\n'
        'stream = { use = "IID", values = { use = "read_matrix", path = "rows" } }\n',
        "sweep.toml",
    )
    values = np.asarray(load_config(config).stream.values)
    assert values.tolist() == [[0.5, 0, 0, 0, 0, 0, 0, 2], [0, 1, 0, 0, 0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("name", "shape", "total", "label_total"),
    [
        ("heart_scale", (270, 13), -666.4009, -30),
        ("a1a", (1_605, 119), 22_249, -815),
        ("mushrooms", (8_124, 112), 170_604, 12_332),
    ],
)
def test_real_tables_give_their_sums(data_dir, name, shape, total, label_total):
    features, labels = dj.read_libsvm(data_dir / "libsvm" / name)
    assert (features.shape, round(features.sum(), 4), labels.sum()) == (shape, total, label_total)
    np.testing.assert_array_equal(read_data(data_dir / "libsvm" / name), features)


def test_importing_the_readers_loads_none_of_their_parsers():
    heavy = {"scipy.stats", "scipy.signal", "sklearn", "networkx", "bs4"}
    code = f"import sys, depjax.io; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_sparse_files_that_are_read_together_share_their_columns(write):
    paths = [write("1 0:1 900000000:3\n-1 1:2\n", "train"), write("1 1:2\n-1\n", "test")]
    (train, labels), (test, _) = dj.read_libsvm(paths, sparse=True)
    assert (train.format, train.shape, test.shape) == ("csr", *[(2, 900_000_001)] * 2)
    assert (train.indices.tolist(), train.data.tolist()) == ([0, 900_000_000, 1], [1, 3, 2])
    assert (test.indptr.tolist(), test.indices.tolist()) == ([0, 1, 1], [1])
    assert dj.read_libsvm(paths[0], part="labels").tolist() == labels.tolist() == [1, -1]
    with pytest.raises(ValueError, match="read it with sparse=True"):
        dj.read_libsvm(paths)


def test_a_sparse_matrix_is_checked_and_cut_as_a_dense_one_is(write):
    path = write("1 1:0.5 2000000:2\n-1 2:1 3:-4\n")
    assert dj.read_matrix(path, sparse="auto").shape == (2, 2_000_000)
    assert dj.read_matrix(path, sparse=True, columns=[3, 1]).toarray().tolist() == [
        [0, 0.5],
        [-4, 0],
    ]
    assert dj.read_matrix(write("0.5,0\n0,2.5\n", "table.csv"), sparse=True).nnz == 2
    with pytest.raises(ValueError, match="row 2, column 3: -4.0 is negative"):
        dj.read_matrix(path, sparse=True, nonnegative=True)
    with pytest.raises(ValueError, match='true, false or "auto"'):
        dj.read_libsvm(path, sparse="no")
    with pytest.raises(ValueError, match="did you mean 'labels'"):
        dj.read_libsvm(path, part="label")
