"""The tables of pandas and SciPy are accepted wherever an array is."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import depjax as dj

pytestmark = pytest.mark.filterwarnings("error")

RAW = pd.DataFrame({"size": [0.5, 1.5, 2.0, 0.25], "kind": ["a", "b", "a", "b"]})
PLAIN = np.array([[0.5, 1, 0], [1.5, 0, 1], [2.0, 1, 0], [0.25, 0, 1]])
TABLES = {
    "dummies": (pd.get_dummies(RAW), PLAIN),
    "dummies as an array": (pd.get_dummies(RAW).to_numpy(), PLAIN),
    "sparse dummies": (pd.get_dummies(RAW, sparse=True), PLAIN),
    "dummies alone": (pd.get_dummies(RAW["kind"]), PLAIN[:, 1:]),
    "nullable": (pd.get_dummies(RAW).convert_dtypes(), PLAIN),
    "nullable integers": (pd.DataFrame(4 * PLAIN).astype("Int64"), 4 * PLAIN),
    "csr": (scipy.sparse.csr_array(PLAIN), PLAIN),
    "coo matrix": (scipy.sparse.coo_matrix(PLAIN), PLAIN),
}


@pytest.mark.parametrize("form", TABLES)
def test_streams_and_problems_take_the_numbers_of_a_table(form):
    table, expected = TABLES[form]
    np.testing.assert_array_equal(dj.IID(table).values, expected)
    labels = pd.Series([True, False, False, True], dtype="boolean")
    given = dj.problems.LogisticRegression(table, labels, l2=0.1)
    plain = dj.problems.LogisticRegression(expected, [1, 0, 0, 1], l2=0.1)
    np.testing.assert_array_equal(given.states[0], plain.states[0])
    np.testing.assert_array_equal(given.states[1], plain.states[1])


def test_a_missing_entry_and_a_column_of_text_are_refused():
    with pytest.raises(ValueError, match="row 1 of values holds NaN"):
        dj.IID(pd.DataFrame({"a": [1, None], "b": [True, False]}).convert_dtypes())
    with pytest.raises(TypeError, match="must hold numbers"):
        dj.IID(RAW)


def test_a_sparse_table_that_is_too_large_to_make_dense_is_refused():
    with pytest.raises(ValueError, match="100,000 × 100,000, which is over 2 GiB"):
        dj.problems.StreamingPCA(scipy.sparse.eye_array(100_000))


def test_a_default_index_beside_a_shuffled_one_is_refused_with_both_ways_out():
    features, labels = pd.get_dummies(RAW).sort_values("size"), pd.Series([1, 0, 2, 3])
    with pytest.raises(ValueError, match=r"\.loc\[data.index\].*\.to_numpy\(\)"):
        dj.IID((features, labels))
    assert dj.IID((features, labels.loc[features.index])).values[1].tolist() == [3, 1, 0, 2]
    assert dj.IID((features, labels.to_numpy())).values[1].tolist() == [1, 0, 2, 3]
