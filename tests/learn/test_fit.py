"""Most tests share the shape of 16 features and 4 atoms, and so its compiled programs."""

import itertools
import json
import pickle

import chex
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import xarray as xr

import depjax as dj
from depjax.base.checks import DepjaxWarning
from depjax.learn import Dictionary, fit, sources

PLANTED = np.kron(np.eye(4), np.array([[1.0], [2.0], [3.0], [4.0]])) / np.sqrt(30)


def planted(count=3000, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.random((count, 4)) * (rng.random((count, 4)) < 0.5)) @ PLANTED.T


def recovery(dictionary):
    """The cosine between the worst-found planted atom and its match."""
    return np.abs(PLANTED.T @ dictionary.atoms).max(1).min()


@pytest.fixture(scope="module")
def trained():
    return fit(planted(), 4, samples=8192)


@pytest.fixture
def saved(trained, tmp_path):
    trained.save(tmp_path / "atoms.nc")
    return tmp_path / "atoms.nc"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "sgd"},
        {"method": "heavy_ball"},
        {"method": "smm"},
        {"loss": "kl"},
        {"nonnegative": False},
    ],
    ids=str,
)
@pytest.mark.slow
def test_planted_atoms_are_found(options):
    assert recovery(fit(planted(), 4, samples=0, holdout=0, **options)) < 0.99
    assert recovery(fit(planted(), 4, samples=20_000, holdout=0, **options)) > 0.99


@pytest.mark.slow
def test_huber_withstands_outliers():
    rows = planted()
    rows[np.random.default_rng(1).random(rows.shape) < 0.005] += 30
    squared, huber = (fit(rows, 4, loss=x, samples=20_000, holdout=0) for x in ("squared", "huber"))
    assert recovery(squared) < 0.5 < 0.95 < recovery(huber)


@pytest.mark.parametrize("unit", [1.0, 1e-25, 1e25])
@pytest.mark.slow
def test_codes_and_objective_are_in_the_units_of_the_data(unit):
    rows, l1, l2 = unit * planted(), unit * 0.1, 0.05
    dictionary = fit(rows, 4, l1=l1, l2=l2, samples=8192)
    atoms, rows = dictionary.atoms.astype(float), rows[:20]
    factor = np.linalg.cholesky(atoms.T @ atoms + l2 * np.eye(4))
    targets = np.linalg.solve(factor, (rows @ atoms - l1 / 2).T).T / unit
    codes = unit * np.array([scipy.optimize.nnls(factor.T, target)[0] for target in targets])
    total = np.sum((rows - codes @ atoms.T) ** 2) + np.sum(l1 * codes + l2 * codes**2)
    assert recovery(dictionary) > 0.99
    np.testing.assert_allclose(dictionary.encode(rows), codes, atol=1e-5 * unit)
    np.testing.assert_allclose(dictionary.encode(rows[1]), codes[1], atol=1e-5 * unit)
    np.testing.assert_allclose(dictionary.reconstruct(rows), codes @ atoms.T, atol=1e-5 * unit)
    assert dictionary.objective(rows) == pytest.approx(total / 20, rel=1e-4, abs=0)
    assert dictionary.coding_residuals(rows).max() < 1e-4
    chex.assert_shape([dictionary.encode(rows[1]), dictionary.atoms[0]], (4,))


def test_curve_scores_rows_that_training_never_sees(trained):
    rows = planted()
    feed = sources.open_feed(rows, sources.HOLDOUT, 0)
    held = np.delete(np.arange(len(rows)), feed.training)
    last = trained.curve.isel(samples=-1)
    misfit = np.linalg.norm(rows[held] - trained.reconstruct(rows[held]))
    assert last["held_out"] and last["samples"] == trained.samples == 8192
    assert last["objective"] == pytest.approx(trained.objective(rows[held]))
    assert last["error"] == pytest.approx(misfit / np.linalg.norm(rows[held]), rel=1e-4)
    rows[held] = 1
    np.testing.assert_array_equal(fit(rows, 4, samples=8192).atoms, trained.atoms)
    assert not fit(planted(20), 4, samples=10).curve["held_out"].any()


def test_sparse_and_mapped_matrices_give_the_same_atoms(trained, tmp_path):
    np.save(tmp_path / "rows.npy", planted())
    for source in (np.load(tmp_path / "rows.npy", "r"), scipy.sparse.coo_matrix(planted())):
        np.testing.assert_allclose(fit(source, 4, samples=8192).atoms, trained.atoms, atol=1e-6)


def test_sorted_chunks_from_one_reused_array(monkeypatch):
    monkeypatch.setattr(sources, "BUFFER_ROWS", 2048)

    def chunks():
        rng, chunk = np.random.default_rng(0), np.empty((700, 16))
        for atom in PLANTED.T.repeat(8, axis=0):
            chunk[:] = rng.random((700, 1)) * atom
            yield chunk

    assert recovery(fit(chunks(), 4, l1=0.05)) > 0.99


def test_partial_fit_takes_chunks_of_any_size():
    dictionary = fit(planted(), 4, samples=0)
    for seed, count in enumerate([0, 1, 130, 5000, 5000]):
        dictionary.partial_fit(planted(count, seed))
    assert dictionary.samples == 10_131
    assert recovery(dictionary) > 0.99


@pytest.mark.slow
def test_a_network_whose_patches_are_all_alike():
    cycle = dj.Graph.from_edges([(i, (i + 1) % 4) for i in range(4)])
    with pytest.warns(DepjaxWarning, match="bipartite"):
        dictionary = fit(cycle, 4, k=4, l1=0.0, samples=2048)
    patch = (np.add.outer(range(4), range(4)) % 2).ravel()
    assert dictionary.k == 4
    np.testing.assert_allclose(dictionary.reconstruct(patch), patch, atol=1e-3)


@pytest.mark.parametrize("method", ["adagrad", "smm"])
@pytest.mark.slow
def test_a_first_batch_of_zeros_does_not_freeze_the_atoms(method):
    with pytest.warns(DepjaxWarning, match="all zero"):
        dictionary = fit([[0.0, 0.0]], 1, samples=1, holdout=0, method=method)
    for _ in range(500):
        dictionary.partial_fit([[1.0, 1.0]])
    np.testing.assert_allclose(dictionary.reconstruct([1.0, 1.0]), [1, 1], atol=1e-3)


@pytest.mark.slow
def test_the_weight_of_sparsity_has_no_half():
    """min (3 − wh)²/2 + h is 2.5, at w = 1 and h = 2."""
    dictionary = fit([[3.0, 0.0]], init=[[0.6], [0.1]], l1=2.0, samples=8192)
    np.testing.assert_allclose(dictionary.atoms.T, [[1, 0]], atol=1e-4)
    np.testing.assert_allclose(dictionary.encode([3.0, 0.0]), [2], atol=1e-4)
    assert dictionary.objective([[3.0, 0.0]]) == pytest.approx(2 * 2.5, abs=1e-4)


@pytest.mark.parametrize("method", ["adagrad", "sgd", "heavy_ball", "smm"])
@pytest.mark.slow
def test_a_dead_atom_is_revived(method):
    """The data I₂ from the atoms (1, 1) and (0, 0), beside two more of each kind."""
    rows, init = np.eye(16)[:4], np.zeros((16, 4))
    init[:2, 0] = init[2:4, 2] = 1
    for seed in range(16):
        dictionary = fit(rows, init=init, l1=0.0, method=method, samples=40_000, seed=seed)
        assert dictionary.objective(rows) < 1e-4, seed


def test_revived_atoms_differ_though_rows_repeat():
    rows, init = np.eye(16)[:4] * [[1], [2], [3], [4]], np.zeros((16, 4))
    for seed in range(8):
        atoms = fit(rows, init=init, l1=0.0, samples=128, seed=seed, holdout=0).atoms
        np.testing.assert_allclose(atoms[:4, ::-1], np.eye(4), atol=1e-6)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.slow
def test_a_copy_gives_way_to_a_row_that_is_half_coded(sign):
    rows, init = np.eye(16)[:4], np.zeros((16, 4))
    init[:4] = [[1, sign, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0.7], [0, 0, 0, 0.7]]
    for seed in range(4):
        dictionary = fit(rows, init=init, l1=0.0, nonnegative=sign > 0, samples=40_000, seed=seed)
        assert dictionary.objective(rows) < 1e-4, seed


def test_close_atoms_stay_while_every_row_is_well_coded():
    init = np.eye(16)[:, :4]
    init[:2, 1] = np.cos(0.1), np.sin(0.1)
    rows = np.vstack([init.T, np.pad([np.cos(0.4), np.sin(0.4)], (0, 14))])
    dictionary = fit(rows, init=init, l1=0.0, method="sgd", learning_rate=1e-6, samples=8192)
    np.testing.assert_allclose(dictionary.atoms, init, atol=1e-4)


@pytest.mark.parametrize("method", ["adagrad", "heavy_ball", "smm"])
def test_a_loaded_dictionary_trains_on_as_the_original_does(method, tmp_path):
    original = fit(planted(), 4, method=method, samples=1000)
    original.save(tmp_path / "atoms.nc")
    loaded = Dictionary.load(tmp_path / "atoms.nc")
    before = loaded.atoms
    np.testing.assert_array_equal(before, original.atoms)
    for dictionary in (original, loaded):
        dictionary.train(planted(), 3000)
    assert (loaded.settings, loaded.samples) == (original.settings, 4000)
    assert not np.array_equal(loaded.atoms, before)
    np.testing.assert_array_equal(loaded.atoms, original.atoms)
    xr.testing.assert_identical(loaded.curve, original.curve)


def test_the_file_opens_with_xarray_alone(trained, saved):
    with xr.open_dataset(saved) as data:
        np.testing.assert_array_equal(data["atoms"].transpose("feature", "atom"), trained.atoms)
        assert (data.attrs["format_version"], data.attrs["trained_samples"]) == (3, 8192)
        assert json.loads(data.attrs["settings"])["rank"] == 4


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("format_version", 4, "format version 4.*upgrade"),
        ("format_version", "one", "damaged"),
        ("depjax_kind", "result", "not a depjax dictionary"),
        ("settings", "{", "damaged"),
        ("settings", "[]", "damaged"),
        ("settings", {"rank": 5}, "damaged"),
        ("settings", {"k": 3}, "damaged"),
        ("settings", {"method": "mine.py:method"}, "unknown method"),
        ("trained_samples", -1, "damaged"),
    ],
)
def test_a_changed_file_is_refused(saved, name, value, message):
    data = xr.load_dataset(saved)
    if isinstance(value, dict):
        value = json.dumps(json.loads(data.attrs[name]) | value)
    data.assign_attrs({name: value}).to_netcdf(saved, engine="h5netcdf")
    with pytest.raises(ValueError, match=message):
        Dictionary.load(saved)


def test_empty_and_cut_files_are_refused(saved):
    content = saved.read_bytes()
    for length in (0, 100, len(content) // 2):
        saved.write_bytes(content[:length])
        with pytest.raises(ValueError, match="cut short"):
            Dictionary.load(saved)


def test_every_flipped_bit_is_found(saved):
    content = saved.read_bytes()
    bits = 8 * len(content)
    edges = [*range(0, 8 * 48, 7), *range(bits - 8 * 48, bits, 7)]
    for bit in [*edges, *np.random.default_rng(0).integers(bits, size=200)]:
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        saved.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"atoms\.nc is damaged.*can be saved"):
            Dictionary.load(saved)


def test_a_cut_is_found_unless_it_takes_only_the_seal(trained, saved):
    content = saved.read_bytes()
    body = content.rindex(b"depjax sha256:")
    for length in [body - 1, body - 46, *np.random.default_rng(0).integers(body, size=50)]:
        saved.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"atoms\.nc .*can be saved"):
            Dictionary.load(saved)
    saved.write_bytes(content[:-1])
    np.testing.assert_array_equal(Dictionary.load(saved).atoms, trained.atoms)


def test_a_file_saved_again_by_xarray_loads_unless_its_atoms_were_edited(trained, saved):
    data = xr.load_dataset(saved)
    data.to_netcdf(saved, engine="h5netcdf")
    np.testing.assert_array_equal(Dictionary.load(saved).atoms, trained.atoms)
    data.assign(atoms=data["atoms"][:, ::-1]).to_netcdf(saved, engine="h5netcdf")
    with pytest.raises(ValueError, match="init=atoms"):
        Dictionary.load(saved)


def test_loading_never_unpickles(tmp_path):
    class Marks:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "atoms.nc").write_bytes(pickle.dumps(Marks()))
    with pytest.raises(ValueError, match="not a depjax dictionary"):
        Dictionary.load(tmp_path / "atoms.nc")
    assert not (tmp_path / "ran").exists()


def spoiled(value):
    rows = planted()
    rows[2500, 3] = value
    return rows


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (spoiled(np.nan), {}, "row 2500 of the data has nan in column 3"),
        (spoiled(-1.0), {"nonnegative": True}, "row 2500 .* nonnegative=False"),
        ([planted(), planted()[:, :5]], {}, "chunk 1 has 5 columns"),
        (itertools.repeat(np.zeros((0, 16))), {}, "empty chunks in a row"),
        (iter([]), {}, "no chunks"),
        (np.zeros((0, 16)), {}, "empty"),
        (np.arange(9.0), {}, "sliding_windows"),
        ("rows.csv", {}, "read it first"),
        (planted(), {"k": 4}, "only to a Graph"),
        (planted(), {"method": "adagard"}, "did you mean 'adagrad'"),
        (planted(), {"method": "smm", "loss": "kl"}, "SMM needs the loss"),
        (planted(), {"threshold": 1.0}, "only to loss='huber'"),
        (planted(), {"l1": dj.Axis("l1", [0.0, 1.0])}, "use a sweep"),
        (planted(), {"init": np.ones((4, 16))}, "init must have the shape"),
    ],
)
def test_mistakes_are_named(source, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(source, 4, **options)


def test_rows_of_another_length_are_refused(trained):
    with pytest.raises(ValueError, match="16 features, but these rows have 5"):
        trained.encode(np.ones((16, 5)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("names", [list("abcdefghijklmnop"), list(range(16))])
def test_a_tables_columns_are_matched_by_name(trained, tmp_path, names):
    table = pd.DataFrame(planted(), columns=names)
    turned = table[[*names[5:], *names[:5]]]
    fit(table, 4, samples=8192).save(tmp_path / "named.nc")
    named = Dictionary.load(tmp_path / "named.nc")
    np.testing.assert_array_equal(named.atoms, trained.atoms)
    np.testing.assert_array_equal(named.encode(turned), trained.encode(planted()))
    np.testing.assert_array_equal(named.encode(turned.iloc[1]), trained.encode(planted()[1]))
    rebuilt = np.roll(trained.reconstruct(planted()), -5, axis=1)
    np.testing.assert_array_equal(named.reconstruct(turned), rebuilt)
    assert named.objective(turned) == trained.objective(planted())
    twin = Dictionary.load(tmp_path / "named.nc").partial_fit(planted()).train(planted(), 500)
    named.partial_fit(turned).train(iter([turned]), 500)
    np.testing.assert_array_equal(named.atoms, twin.atoms)


def test_a_table_with_other_columns_is_refused():
    table = pd.DataFrame(planted(100)).add_prefix("a")
    with pytest.raises(ValueError, match="they lack 'a0'"):
        fit(table, 4, samples=0).encode(table.add_prefix("b"))


def test_saving_replaces_only_a_dictionary(trained, saved, tmp_path):
    trained.save(saved)
    xr.Dataset({"mine": 1.0}).to_netcdf(path := tmp_path / "mine.nc", engine="h5netcdf")
    before = path.read_bytes()
    with pytest.raises(ValueError, match="never replaced"):
        trained.save(path)
    assert path.read_bytes() == before


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spread", [1e-4, 1e-5])
def test_nearly_dependent_atoms_still_give_the_least_squares_loss(spread):
    rng = np.random.default_rng(0)
    atoms = rng.standard_normal((16, 1)) + spread * rng.standard_normal((16, 4))
    rows = rng.standard_normal((50, 16))
    dictionary = fit(rows, init=atoms, l1=0.0, samples=0, holdout=0)
    expected = np.linalg.lstsq(dictionary.atoms.astype(float), rows.T)[1].mean()
    assert dictionary.objective(rows) == pytest.approx(expected, rel=1e-5)
