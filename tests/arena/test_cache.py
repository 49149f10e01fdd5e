"""Kept contests come back as they were, or are computed again."""

import json
import math
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

from depjax.arena.cache import Cache
from depjax.base import DepjaxWarning

VALUE = {"errors": [0.1, math.inf, 1e-300], "refusal": "é"}


@pytest.fixture
def cache(tmp_path):
    cache = Cache()
    cache.folder = tmp_path / "arena"
    return cache


def test_a_value_is_computed_once_for_its_key(cache):
    assert cache.get("a", lambda: VALUE) == (VALUE, False)
    assert cache.get("a", lambda: 2) == (VALUE, True)
    assert cache.get("b", lambda: 2) == (2, False)
    assert [cache.get(None, lambda n=n: n) for n in (3, 4)] == [(3, False), (4, False)]


def test_damage_never_gives_other_numbers(cache):
    cache.get("a", lambda: VALUE)
    path, rng = cache.folder / "a.npz", np.random.default_rng(0)
    whole = path.read_bytes()
    for place in rng.integers(len(whole), size=60):
        flipped = bytearray(whole)
        flipped[place] ^= 1 << rng.integers(8)
        for content in (flipped, whole[:place]):
            path.write_bytes(content)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                value, was_found = cache.get("a", lambda: VALUE)
            assert value == VALUE
            assert was_found or "is damaged" in str(caught[0].message)


def test_a_folder_that_cannot_be_written_costs_only_time(cache):
    cache.folder.write_text("a file")
    with pytest.warns(DepjaxWarning, match="cannot be kept"):
        assert cache.get("a", lambda: 1) == (1, False)


@pytest.mark.filterwarnings("error")
def test_a_cache_of_version_1_is_used_and_a_changed_digit_in_it_is_seen(cache):
    """A release wrote these files for `depjax arena --instance short.toml --only PSGD`."""
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "arena-v1", cache.folder)
    contest, limit = sorted(cache.folder.glob("*.json"))
    for path in (contest, limit):
        assert cache.get(path.stem, list) == (json.loads(path.read_text())["value"], True)
    assert len(cache.get(contest.stem, list)[0]["errors"]) == 32
    contest.write_text(contest.read_text().replace('"trials": ', '"trials": 1'))
    with pytest.warns(DepjaxWarning, match="is damaged"):
        assert cache.get(contest.stem, list) == ([], False)
