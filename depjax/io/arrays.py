"""One array, dense or sparse, out of a .npy, .npz or .mat file. Never unpickles."""

import io
import math
import zipfile
from typing import IO, Any

import numpy as np
import scipy.sparse

from depjax.base.checks import suggest
from depjax.io.matlab import read_matlab
from depjax.io.sources import Notes, RefusalError, check_expansion, parsing, quote, starts_with

MAGIC = (b"\x93NUMPY", b"PK\x03\x04", b"MATLAB 5.0", b"MATLAB 7.3")
_ADJACENCY_NAMES = {"A", "Problem.A", "adj", "adjacency", "network", "edges", "edge_index"}


def read_array(file: IO[bytes], variable: str | None, graph: bool | None, notes: Notes) -> Any:
    """The file's array. `graph` says what is wanted, which helps to choose among several."""
    size, _ = file.seek(0, io.SEEK_END), file.seek(0)
    if starts_with(file, b"\x93NUMPY"):
        array: Any = _read_npy(file, size, getattr(file, "name", None))
    else:
        found = _read_npz(file, size) if starts_with(file, b"PK") else read_matlab(file.read())
        array = _choose(found, variable, graph, notes)
    if array.dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded; save plain numbers")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"the array holds {array.dtype!s:.40}; expected real numbers")
    if hasattr(array, "check_format"):
        with parsing("sparse matrix"):
            array.check_format(full_check=True)
            if np.any(array.indptr[1:] < array.indptr[:-1]):
                raise ValueError("indptr falls")
    elif scipy.sparse.issparse(array) and array.format == "coo":
        array.sum_duplicates()  # as SciPy defines repeated entries
    return array


def _read_npy(file: IO[bytes], size: int, path: str | None = None) -> np.ndarray:
    """The array, mapped if it has a path. Of pickled objects, only the shape is read."""
    with parsing("array"):
        old = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
        if dtype.hasobject:
            return np.broadcast_to(np.array(None), shape)
        if spare := size - file.tell() - math.prod(shape) * dtype.itemsize:
            cause = "more follows, as if saved twice" if spare > 0 else "the file is cut off"
            raise RefusalError(f"the header promises shape {shape!s:.60}, but {cause}")
        file.seek(0)
        return np.load(path, mmap_mode="r") if path and all(shape) else np.load(file)


def _read_npz(file: IO[bytes], size: int) -> dict[str, Any]:
    with parsing(".npz file"), zipfile.ZipFile(file) as archive:
        members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
        if not members:
            raise RefusalError("it is a zip or Excel file; unzip it, or save the sheet as CSV")
        if any(member.compress_type > zipfile.ZIP_DEFLATED for member in members.values()):
            raise RefusalError("it is not compressed as NumPy does it; save it with np.savez")
        check_expansion(size, sum(m.file_size for m in members.values()))
        found = {name: _read_npy(archive.open(m), m.file_size) for name, m in members.items()}
        if {"format", "shape", "data"} <= found.keys():
            file.seek(0)
            return {"sparse": scipy.sparse.load_npz(file)}
    return {name: array for name, array in found.items() if array.dtype.kind in "biufO"}


def _choose(found: dict[str, Any], name: str | None, graph: bool | None, notes: Notes) -> Any:
    """The named variable, or the only one that suits."""
    if name is not None:
        if name not in found:
            raise ValueError(f"there is no numeric variable {name!r}{suggest(str(name), found)}")
        return found[name]
    if not found:
        raise ValueError("it holds no array of real numbers")
    arrays = [key for key in found if math.prod(found[key].shape) > 1] or list(found)
    tables = [key for key in arrays if sum(n > 1 for n in found[key].shape) > 1] or arrays
    square = [key for key in tables if len(set(found[key].shape)) == 1]
    sparse = [key for key in square if scipy.sparse.issparse(found[key])]
    usual = [key for key in tables if key in _ADJACENCY_NAMES]
    tiers = {True: [sparse, usual, square, tables], None: [sparse, tables], False: [tables]}[graph]
    name = next((tier[0] for tier in tiers if len(tier) == 1), None)
    if name is None:
        listed = ", ".join(f"{quote(key)} {found[key].shape}" for key in tables[:8])
        raise ValueError(f"it holds {listed}; choose one with variable (--variable)")
    if len(arrays) > 1:
        notes.record(f"read the variable {quote(name)} and no other")
    return found[name]
