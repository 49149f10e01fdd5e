"""Masks, labels and narrow dtypes keep their meaning at every door, or are refused."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import depjax as dj
from depjax import problems, prox, streams, theory
from depjax.learn import fit
from depjax.learn.sources import open_feed

pytestmark = pytest.mark.filterwarnings("error::depjax.base.DepjaxWarning")

P = np.array([[0.5, 0.5, 0.0], [0.25, 0.25, 0.5], [0.0, 0.125, 0.875]])
LAW = np.array([1, 2, 8]) / 11
ROWS = np.array([[1.0, 2.0], [3.0, 5.0], [4.0, 1.0]])
NAMES, SHUFFLED = ["a", "b", "c"], ["c", "a", "b"]
PATH = dj.Graph.from_edges([(0, 1), (1, 2)])
NAMED_PATH = dj.Graph(PATH.indptr, PATH.indices, np.array(NAMES))
TABLE = pd.DataFrame(P, NAMES, NAMES)


def untrained():
    return fit(ROWS, 1, samples=0, holdout=0)


DOORS = {
    "IID": (dj.IID, ROWS),
    "a tuple": (lambda x: dj.Refresh((ROWS, x), 2), ROWS),
    "a list of rows": (lambda x: dj.IID(list(x)), ROWS),
    "a list of numbers": (lambda x: dj.IID(list(x)), LAW),
    "an axis of tables": (lambda x: dj.IID(dj.Axis("data", [ROWS, x])), ROWS),
    "Recorded": (streams.Recorded, ROWS),
    "SlowingChain": (lambda x: streams.SlowingChain(x, 0.5), ROWS),
    "ScaleMixture": (lambda x: streams.ScaleMixture(x, 0.5), ROWS),
    "StateDependentChain": (lambda x: streams.StateDependentChain(lambda _: P, x), ROWS),
    "transition": (dj.MarkovChain, P),
    "stationary": (lambda x: dj.MarkovChain(P, stationary=x), LAW),
    "RandomWalk": (lambda x: streams.RandomWalk(PATH, x), ROWS),
    "NonBacktrackingWalk": (lambda x: streams.NonBacktrackingWalk(PATH, x), ROWS),
    "SelfRepellentWalk": (lambda x: streams.SelfRepellentWalk(PATH, x), ROWS),
    "Shuffle": (streams.Shuffle, ROWS),
    "Spread": (lambda x: streams.Spread(PATH, ROWS, sort_by=x), LAW),
    "KernelChain": (lambda x: streams.KernelChain(max, x), LAW),
    "target": (lambda x: streams.MetropolisWalk(PATH, target=x), LAW),
    "edges": (dj.Graph.from_edges, np.array([[0, 1], [1, 2]])),
    "AutoRegressive": (lambda x: streams.AutoRegressive(0.5, 3, mean=x), LAW),
    "VectorAutoRegressive": (streams.VectorAutoRegressive, P / 2),
    "spectral_gap": (theory.spectral_gap, P),
    "series": (theory.autocorrelation_time, np.random.default_rng(0).random(2000)),
    "boolean series": (theory.autocorrelation_time, np.random.default_rng(0).random(2000) < 0.5),
    "Box": (lambda x: dj.Box(0, {"w": x}), LAW),
    "Affine": (prox.Affine, P),
    "GroupLasso": (lambda x: prox.GroupLasso(1.0, x), np.arange(3)),
    "a radius": (dj.Ball, np.array(1.0)),
    "a count": (lambda x: streams.Batched(dj.IID(ROWS), x), np.array(2)),
    "init": (lambda x: dj.Problem(lambda w, _: w @ w, x), LAW),
    "StreamingPCA": (problems.StreamingPCA, ROWS),
    "RobustRegression": (lambda x: problems.RobustRegression(ROWS, x), LAW),
    "LinearApproximation": (lambda x: problems.LinearApproximation([P], x), LAW[None]),
    "rewards": (lambda x: problems.PolicyEvaluation(P, x, ROWS), P),
    "behavior": (lambda x: problems.PolicyEvaluation(P, LAW, ROWS, behavior=x), P),
    "fit": (lambda x: fit(x, 1, samples=0, holdout=0), ROWS),
    "chunks": (lambda x: fit(iter([ROWS, x]), 1, samples=0, holdout=0), ROWS),
    "encode": (lambda x: untrained().encode(x), ROWS[0]),
    "objective": (lambda x: untrained().objective(x), ROWS),
    "train": (lambda x: untrained().train(x, samples=0), ROWS),
}


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.slow
def test_masked_entries_are_refused_and_an_empty_mask_is_not(door):
    enter, array = DOORS[door]
    mask = np.arange(array.size).reshape(array.shape) == 0
    with pytest.raises(ValueError, match="masked entries"):
        enter(np.ma.array(array, mask=mask))
    enter(np.ma.array(array, mask=False))


@pytest.mark.parametrize(
    "table",
    [
        TABLE[SHUFFLED],
        xr.DataArray(TABLE[SHUFFLED]),
        pd.DataFrame(P, columns=NAMES),
        TABLE.add_prefix("to "),
    ],
)
def test_a_labelled_chain_is_matched_by_label_and_keeps_its_labels(table):
    values, law = pd.DataFrame(ROWS, NAMES).loc[SHUFFLED], pd.Series(LAW, NAMES)[SHUFFLED]
    chain = dj.MarkovChain(table, {"x": values, "y": ROWS}, stationary=law)
    assert chain.labels == tuple(NAMES)
    np.testing.assert_array_equal(chain.matrix().toarray(), P)
    np.testing.assert_allclose(chain.stationary(), LAW)
    np.testing.assert_array_equal([chain.values["x"], chain.values["y"]], [ROWS, ROWS])
    assert theory.spectral_gap(table) == theory.spectral_gap(P)


def test_numbers_match_the_text_of_a_header():
    table = pd.DataFrame(P, [1, 2, 3], ["1", "2", "3"])[["3", "1", "2"]]
    np.testing.assert_array_equal(dj.MarkovChain(table).matrix().toarray(), P)
    np.testing.assert_array_equal(dj.MarkovChain(pd.DataFrame(P)[[2, 0, 1]]).matrix().toarray(), P)


PAIRED = {
    "a table": lambda rows, law: dj.IID((rows, law)),
    "RandomWalk": lambda _, law: streams.RandomWalk(NAMED_PATH, law),
    "MetropolisWalk": lambda _, law: streams.MetropolisWalk(NAMED_PATH, law, target=law),
    "VAR": lambda _, law: streams.VectorAutoRegressive(TABLE[SHUFFLED] / 2, mean=law),
    "StreamingPCA": problems.StreamingPCA,
    "RobustRegression": lambda rows, law: problems.RobustRegression(rows, law, weights=law),
    "PhaseRetrieval": lambda rows, law: problems.PhaseRetrieval(rows, law, weights=law),
    "PolicyEvaluation": lambda rows, law: problems.PolicyEvaluation(TABLE, law, rows),
    "TokenWalk": lambda _, law: problems.TokenWalk(NAMED_PATH, ROWS[:, None], pd.DataFrame(law)),
}


@pytest.mark.parametrize("name", PAIRED)
def test_the_order_of_labelled_rows_changes_nothing(name):
    rows, law = pd.DataFrame(ROWS, NAMES), pd.Series(LAW, NAMES)
    found, expected = PAIRED[name](rows, law[SHUFFLED]), PAIRED[name](rows, LAW)
    chex.assert_trees_all_equal(jax.tree.leaves(found), jax.tree.leaves(expected))
    with pytest.raises(ValueError, match="lack 'c'"):
        PAIRED[name](rows, law.rename({"c": "d"}))


def test_a_shuffled_count_beside_a_plain_one_is_refused():
    with pytest.raises(ValueError, match="may be labels or positions"):
        dj.IID((pd.DataFrame(ROWS), pd.Series(LAW, [2, 0, 1])))
    table = pd.DataFrame(P, [2, 0, 1], [2, 0, 1])
    with pytest.raises(ValueError, match="default labels"):
        dj.MarkovChain(table, pd.Series(LAW))
    chain = dj.MarkovChain(table, pd.Series(LAW).loc[table.index])
    np.testing.assert_array_equal(chain.values, LAW[[2, 0, 1]])


def test_chunks_follow_the_columns_of_the_first():
    feed = open_feed(iter([TABLE, TABLE[SHUFFLED]]), 0, 0)
    np.testing.assert_array_equal(feed.matrix, np.vstack([P, P]))


NARROW = [np.uint8, np.int8, np.int16, np.uint32, np.uint64, np.float16, jnp.bfloat16]


@pytest.mark.parametrize("dtype", NARROW)
def test_samples_of_a_narrow_dtype_neither_wrap_nor_round(dtype):
    x = dj.sample(streams.Recorded(np.array([3, 127], dtype)), jax.random.key(0), 2)
    assert [float(x[0] - x[1]), float(x[1] * x[1] * x[0])] == [-124, 48387]


@pytest.mark.parametrize("dtype", [*NARROW, bool])
def test_defaults_for_narrow_rows_are_those_of_their_values(dtype):
    rows = np.random.default_rng(0).integers(-128 if dtype is np.int8 else 0, 9, (60, 2))
    rows = rows.astype(dtype)
    found, expected = (fit(x, 1, samples=0, holdout=0).settings for x in (rows, rows.astype(float)))
    assert (found.scale, found.l1) == pytest.approx((expected.scale, expected.l1), rel=1e-5)


def test_repeated_sparse_entries_do_not_wrap():
    rows = scipy.sparse.coo_array((np.full(2, 200, np.uint8), ([0, 0], [0, 0])), (1, 2))
    assert fit(rows, 1, samples=0, holdout=0).settings.scale == 400


@pytest.mark.parametrize("value", [2**31, -(2**31) - 1, 1e39])
def test_a_number_that_jax_cannot_hold_is_refused(value):
    with pytest.raises(ValueError, match="do not fit"):
        dj.sample(dj.IID([0, value]), jax.random.key(0), 1)
    with jax.enable_x64():
        assert dj.IID([0, value]).values[1] == value


ROUNDED = np.array([[0.3333, 0.3333, 0.3332], [0.2, 0.8, 0.0], [0.0, 0.5, 0.5]])


@pytest.mark.parametrize(
    "form", [np.ndarray.tolist, np.float16, pd.DataFrame, xr.DataArray, scipy.sparse.csr_matrix]
)
def test_the_advice_for_rounded_rows_can_be_followed(form):
    with pytest.raises(ValueError, match="divide each row by its sum: ") as error:
        dj.MarkovChain(form(ROUNDED))
    recipe = str(error.value).rpartition(": ")[2]
    chain = dj.MarkovChain(eval(recipe, {"P": form(ROUNDED), "np": np, "scipy": scipy}))
    np.testing.assert_allclose(chain.matrix().toarray(), ROUNDED, atol=1e-3)


def test_a_zero_row_and_a_rounded_transpose_get_their_own_advice():
    with pytest.raises(ValueError, match=r"row 2 .* put a 1 on its diagonal"):
        dj.MarkovChain(ROUNDED * [[1], [1], [0]])
    with pytest.raises(ValueError, match="transpose it"):
        dj.MarkovChain(ROUNDED.T)
