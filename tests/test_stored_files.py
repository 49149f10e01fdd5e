"""Files that a release wrote. They are never rewritten: a new format gets a new folder."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr
from watching import listing

import depjax as dj
from depjax.base import DepjaxWarning
from depjax.config import load_config
from depjax.learn import Dictionary

FIXTURES = Path(__file__).with_name("fixtures")
pytestmark = pytest.mark.filterwarnings(
    "error::depjax.base.DepjaxWarning", "ignore:method 'heavy/ball'"
)


@pytest.fixture(params=sorted(FIXTURES.glob("v?")), ids=lambda path: path.name)
def folder(request):
    return request.param


def needs_trust(folder):
    """Version 1 has no fingerprints, and another JAX may trace the same code in another way."""
    return folder.name.startswith("v1") or jax.__version__ != "0.10.2"


@pytest.mark.slow
def test_a_result_opens_whole_and_holds_what_a_fresh_run_gives(folder):
    (stored,) = dj.load_result(folder / "result.nc").children.values()
    (fresh,) = load_config(folder / "result.toml").run().children.values()
    xr.testing.assert_allclose(stored.dataset, fresh.dataset, atol=1e-5)
    assert stored.attrs.items() <= fresh.attrs.items() and stored.attrs["label"] == "heavy/ball"


def test_a_checkpoint_goes_on_where_it_stopped(folder, tmp_path, capsys):
    copy = shutil.copytree(folder, tmp_path / "copy")
    config = load_config(copy / "result.toml", ["samples=600"])
    (fresh,) = config.run().children.values()
    (resumed,) = config.run(out=copy / "result.nc", trust=needs_trust(folder)).children.values()
    assert "reused 50% of heavy/ball" in capsys.readouterr().err
    xr.testing.assert_allclose(resumed.dataset, fresh.dataset, atol=1e-5)
    assert not (copy / "result.nc.state" / "plan.json").exists()


def test_a_finished_result_is_reused(folder, tmp_path, capsys):
    copy = shutil.copytree(folder, tmp_path / "copy")
    config, before = load_config(copy / "result.toml"), listing(copy)
    if folder.name == "v1":
        with pytest.raises(FileExistsError, match="format version 1.*--update.*--trust"):
            config.run(out=copy / "result.nc")
        assert listing(copy) == before
    result = config.run(out=copy / "result.nc", trust=needs_trust(folder))
    assert capsys.readouterr().err.endswith("reused heavy/ball; computed nothing\n")
    xr.testing.assert_equal(result, dj.load_result(folder / "result.nc"))
    assert needs_trust(folder) or listing(copy) == before
    shutil.rmtree(copy / "result.nc.state")
    shutil.copy(folder / "result.nc", copy)
    xr.testing.assert_equal(config.run(out=copy / "result.nc", trust=needs_trust(folder)), result)
    assert capsys.readouterr().err.endswith("computed nothing\n")


@pytest.mark.parametrize("name", ["v1-interrupted", "v2-interrupted"])
@pytest.mark.slow
def test_an_interrupted_run_goes_on_to_the_numbers_it_would_have_had(name, tmp_path, capsys):
    """The release stopped the blocks after 100 samples, and wrote `whole.nc` without a stop."""
    copy = shutil.copytree(FIXTURES / name, tmp_path / "copy")
    with (copy / "mine.py").open("a") as file:
        file.write("# A comment is no change.\n")
    result = load_config(copy / "mine.toml").run(
        out=copy / "mine.nc", trust=needs_trust(copy.with_name(name))
    )
    assert "50% of mine; computed" in capsys.readouterr().err
    for label, node in dj.load_result(copy / "whole.nc").children.items():
        xr.testing.assert_allclose(
            result[label].to_dataset().reset_coords(drop=True), node.to_dataset(), atol=1e-5
        )
    # Version 1 never lengthened its reference sample, and this one had not mixed.
    assert np.isinf(result["mine"]["f_floor"]).all() == name.startswith("v1")


def test_an_interrupted_run_of_version_2_shows_its_readings_so_far():
    so_far = dj.load_result(FIXTURES / "v2-interrupted" / "mine.nc", partial=True)
    for label, node in dj.load_result(FIXTURES / "v2-interrupted" / "whole.nc").children.items():
        early = {"samples": slice(100)}
        xr.testing.assert_equal(so_far[label].dataset.sel(early), node.dataset.sel(early))
    assert so_far["mine"]["f"].sel(samples=200).isnull().all()


@pytest.mark.parametrize("place", [(0, 1, 0), (0, 2, 0), (1, 2, 1), (1, 3, 0)])
@pytest.mark.slow
def test_a_changed_digit_in_a_version_1_plan_is_seen(tmp_path, place):
    copy = shutil.copytree(FIXTURES / "v1", tmp_path / "copy")
    path, (block, part, dim) = copy / "result.nc.state" / "plan.json", place
    plan = json.loads(path.read_text())
    plan["blocks"][block][part][dim] += 1
    path.write_text(json.dumps(plan))
    config = load_config(copy / "result.toml", ["samples=600"])
    with pytest.warns(DepjaxWarning) as caught:
        (resumed,) = config.run(out=copy / "result.nc", trust=True).children.values()
    assert any("is damaged" in str(warning.message) for warning in caught)
    (fresh,) = config.run().children.values()
    xr.testing.assert_allclose(resumed.dataset, fresh.dataset, atol=1e-5)


def test_a_dictionary_opens_whole_and_trains_further(folder):
    """It was fitted to multiples of these two rows."""
    rows = np.array([[0.6, 0.8, 0.0], [0.0, 0.0, 1.0]])
    dictionary = Dictionary.load(folder / "dictionary.nc")
    with xr.open_dataset(folder / "dictionary.nc") as plain:
        np.testing.assert_array_equal(dictionary.atoms, plain["atoms"])
    np.testing.assert_allclose(dictionary.reconstruct(rows), rows, atol=1e-2)
    samples = dictionary.samples
    dictionary.partial_fit(np.tile(rows, (8, 1)))
    assert dictionary.samples == samples + 16
    np.testing.assert_allclose(dictionary.reconstruct(rows), rows, atol=1e-2)
