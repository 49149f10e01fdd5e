"""Reading a result's file, which needs no JAX, or the readings of a sweep that has not finished."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from depjax.base.files import HDF5_SIGNATURE, seal_holds
from depjax.base.imports import deferred
from depjax.base.resources import available_memory
from depjax.base.store import Store
from depjax.sweeps.saved import FORMAT_VERSION

if TYPE_CHECKING:
    import xarray as xr
else:
    xr = deferred("xarray")


class DamagedResult(ValueError):
    """A result file whose bytes are not those that were written."""


def load_result(path: str | Path, partial: bool = False) -> xr.DataTree:
    """Read a result file into memory. This runs no code from the file.

    `xarray.open_datatree` opens the same file; this also checks its kind, its format version and
    its checksum. A file that xarray has saved again has no checksum, and loads as it is.

    Args:
        path: The `out` of a sweep.
        partial: If that sweep is still running or was interrupted, return its readings so far.
            The tree then has the attribute `partial`, and readings that are still to come are NaN.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.QuarticBox()
        >>> methods = {"psgd": dj.Gradient(dj.sgd, learning_rate=0.01)}
        >>> _ = dj.sweep(problem, dj.IID(problem.states), methods, {"f": dj.Objective()},
        ...              seeds=1, samples=10, out="mine.nc")
        >>> list(dj.load_result("mine.nc"))
        ['psgd']
    """
    path = Path(path)
    if (partial or not path.exists()) and Store.beside(path).folder.is_dir():
        from depjax.sweeps.saved.store import readings_so_far  # this loads JAX

        if (so_far := readings_so_far(path)) is not None:
            if partial:
                return so_far
            raise FileNotFoundError(
                f"{path} does not exist yet, because its sweep was interrupted or is still running"
                ". Run the sweep again to finish it, or see its readings so far with --partial "
                "(partial=True in Python)"
            )
    return read_result(path)


def read_result(path: Path) -> xr.DataTree:
    """A finished result, after the checks that `load_result` describes."""
    with path.open("rb") as file:
        head = file.read(len(HDF5_SIGNATURE))
    if not head:
        raise ValueError(f"{path} is not a depjax result: it is empty")
    if seal_holds(path) is False or (head != HDF5_SIGNATURE and HDF5_SIGNATURE.startswith(head)):
        raise _damaged(path, "its checksum does not hold")
    if head != HDF5_SIGNATURE:
        raise ValueError(f"{path} is not a depjax result: it is not a netCDF-4 file")
    try:
        with xr.open_datatree(path, engine="h5netcdf", phony_dims="access") as tree:
            kind, version = tree.attrs.get("depjax_kind"), tree.attrs.get("format_version", 0)
            size = tree.nbytes
            if kind == "result" and version <= FORMAT_VERSION and size <= available_memory():
                result = tree.load()
                for node in result.subtree:  # a stored string width would cut longer labels later
                    for variable in node.variables.values():
                        variable.encoding = {}
                return result
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise _damaged(path, str(error)) from None
    if kind != "result":
        raise ValueError(f"{path} is not a depjax result" + (f" but a {kind}" if kind else ""))
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}; upgrade depjax to read it")
    raise ValueError(f"{path} holds {size / 1e9:,.1f} GB, more than the free memory")


def _damaged(path: Path, cause: str) -> DamagedResult:
    state = Store.beside(path).folder
    rescue = (
        f"running its sweep again rebuilds it from {state}"
        if any(state.glob("*.npz"))
        else f"without the folder {state.name}, none of its numbers can be saved"
    )
    return DamagedResult(f"{path} is damaged or cut short ({cause}); {rescue}")
