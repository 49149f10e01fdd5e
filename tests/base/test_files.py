"""The guard that every output passes."""

import hashlib
import os

import pytest
import xarray as xr

from depjax.base.files import check_outputs, making_folder, write_netcdf, write_outputs


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def listing(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("suffix", ["pdf", "png", "svg", "md", "tex", "csv", "txt"])
def test_only_an_unedited_output_is_replaced_without_force(folder, suffix):
    path = folder / "new" / f"paper.{suffix}"
    write_outputs({path: b"first"})
    write_outputs({path: b"second"})
    assert listing(folder) == {path.parent: False, path: b"second"}
    path.write_bytes(b"second, edited")
    with pytest.raises(ValueError, match="--force"):
        write_outputs({path: b"third"})
    assert path.read_bytes() == b"second, edited"
    write_outputs({path: b"third"}, force=True)
    assert path.read_bytes() == b"third"


def test_an_empty_file_is_replaced(folder):
    (folder / "table.txt").touch()
    write_outputs({folder / "table.txt": b"text"})
    assert (folder / "table.txt").read_bytes() == b"text"


@pytest.mark.parametrize(
    "name", ["data.csv", "link.csv", "hard.csv", "far.csv", "r.txt", "r.nc.state/a", "c.toml"]
)
def test_force_replaces_no_input_result_or_config(folder, name):
    write_outputs({folder / "data.csv": b"1,2"})
    (folder / "link.csv").symlink_to("data.csv")
    os.link(folder / "data.csv", folder / "hard.csv")
    write_netcdf(folder / "r.txt", xr.Dataset({"a": 1}))
    (folder / "r.nc.state").mkdir()
    for other in ("far.csv", "r.nc.state/a", "c.toml"):
        (folder / other).write_text(other)
    before = listing(folder)
    with pytest.raises(ValueError, match="never replaced"):
        write_outputs(
            {folder / "new" / "fine.md": b"x", folder / name: b"x"},
            inputs=[folder / "data.csv"],
            input_checksums=[hashlib.sha256(b"far.csv").hexdigest()],
            force=True,
        )
    assert listing(folder) == before


def test_a_caller_may_replace_its_own_result_unless_that_is_an_input(folder):
    path = folder / "atoms.nc"
    write_netcdf(path, xr.Dataset({"a": 1}))
    with pytest.raises(ValueError, match="is an input"):
        check_outputs([path], own=[path], inputs=[path])
    write_outputs({path: b"new"}, own=[path])
    assert path.read_bytes() == b"new"


def test_a_check_makes_no_folder_and_names_what_is_in_the_way(folder):
    check_outputs([folder / "a" / "b" / "c.pdf"])
    assert not listing(folder)
    (folder / "a").touch()
    with pytest.raises(OSError, match="its folder is a file"):
        check_outputs([folder / "a" / "b" / "c.pdf"])
    with pytest.raises(OSError, match="it is a folder"):
        check_outputs([folder])


def test_a_full_disk_leaves_the_old_files_and_no_new_folder(folder, monkeypatch):
    write_outputs({folder / "old.md": b"old"})
    before, room = listing(folder), [True, True]

    def fsync(descriptor):
        if not room:
            raise OSError(28, "No space left on device")
        room.pop()

    monkeypatch.setattr(os, "fsync", fsync)
    names = "old.md", "a/b/one.pdf", "a/two.png"
    with pytest.raises(OSError, match=r"cannot write .*two\.png: No space"):
        write_outputs({folder / name: b"new" for name in names})
    assert listing(folder) == before


def test_a_folder_stays_only_if_something_was_written_in_it(folder):
    with making_folder(folder / "a" / "b"):
        (folder / "a" / "file").touch()
    assert set(listing(folder)) == {folder / "a", folder / "a" / "file"}
