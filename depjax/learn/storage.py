"""A dictionary's file: netCDF, with the settings as JSON. Reading one runs no code."""

import dataclasses
import json
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import jax
import numpy as np
import xarray as xr

import depjax
from depjax.base.checks import integer
from depjax.base.files import encode_netcdf, seal_holds, seal_of
from depjax.learn.settings import Settings
from depjax.learn.training import TrainingState, begin

FORMAT_VERSION = 3
"""All versions have the same variables. Version 2 added a checksum at the end. Version 3 added the
attribute `reading`, and the settings `chain`, `paths` and `columns`."""
_MATRIX = ("feature", "atom")
_DIMS = {"iterate": _MATRIX, "average": _MATRIX, "steps": (), "last_used": ("atom",)}
_UNREADABLE = (KeyError, OSError, RuntimeError, TypeError, ValueError)

Reading = dict[str, Any]
"""How `depjax learn` read its file: the flags, and the file's SHA-256 but not its name."""


class Stored(NamedTuple):
    """What a dictionary is rebuilt from."""

    settings: Settings
    state: TrainingState
    samples: int
    curve: xr.Dataset
    reading: Reading


def is_dictionary(path: Path) -> bool:
    """Whether `path` is a whole file that calls itself a dictionary."""
    if not path.is_file() or seal_holds(path) is False:  # HDF5 can hang on a damaged file
        return False
    try:
        with h5py.File(path) as content:
            return content.attrs.get("depjax_kind") in ("dictionary", b"dictionary")
    except _UNREADABLE:
        return False


def check_replaceable(path: Path) -> None:
    """Refuse to put a dictionary in the place of a result, or of any other kind of file."""
    if path.is_file() and path.stat().st_size and not is_dictionary(path):
        raise ValueError(
            f"{path} exists and is not a whole depjax dictionary, so it is never replaced; move "
            "it, or choose another output"
        )


def encode(atoms: np.ndarray, stored: Stored) -> bytes:
    """The content of the file."""
    settings, state, samples, curve, reading = stored
    data = curve.assign(atoms=(_MATRIX, atoms))
    for name, dims in _DIMS.items():
        data[name] = dims, np.asarray(getattr(state, name))
    for index, leaf in enumerate(jax.tree.leaves(state.optimizer)):
        name = f"optimizer_{index}"
        data[name] = [f"{name}_{axis}" for axis in range(leaf.ndim)], np.asarray(leaf)
    data.attrs = {
        "depjax_kind": "dictionary",
        "format_version": FORMAT_VERSION,
        "depjax_version": depjax.__version__,
        "settings": json.dumps(dataclasses.asdict(settings)),
        "trained_samples": samples,
        "reading": json.dumps(reading, sort_keys=True),
    }
    content = bytes(encode_netcdf(data))
    return content + seal_of(content)


def read(path: Path) -> Stored:
    """The content of a file of any version so far."""
    if seal_holds(path) is False:  # first, since HDF5 can hang or crash on a damaged file
        raise ValueError(
            f"{path} is damaged or cut short: it does not match its checksum, so none of its "
            "numbers can be saved; restore a copy, or learn it again"
        )
    with path.open("rb") as file:
        try:
            data = xr.open_dataset(file, engine="h5netcdf")
        except _UNREADABLE:
            raise ValueError(
                f"{path} is not a depjax dictionary, or it is cut short and nothing in it can be "
                "saved; restore a copy, or learn it again"
            ) from None
        with data:
            if data.attrs.get("depjax_kind") != "dictionary":
                raise ValueError(f"{path} is not a depjax dictionary; `depjax learn` writes those")
            version = data.attrs.get("format_version")
            if isinstance(version, int | np.integer) and version > FORMAT_VERSION:
                raise ValueError(
                    f"{path} has format version {version}, but this depjax reads up to "
                    f"{FORMAT_VERSION}; upgrade depjax"
                )
            try:
                return _unpack(data)
            except _UNREADABLE as error:
                raise ValueError(
                    f"the dictionary {path} is damaged: {error}. If xarray still reads its "
                    "`atoms`, they can start a new one, as fit(..., init=atoms)"
                ) from None


def _unpack(data: xr.Dataset) -> Stored:
    integer("format_version", data.attrs["format_version"])
    samples = integer("trained_samples", data.attrs["trained_samples"], at_least=0)
    settings = Settings(**json.loads(data.attrs["settings"]))
    atoms = jax.ShapeDtypeStruct((settings.features, settings.rank), jax.numpy.result_type(float))
    problem, method = settings.problem, settings.optimizer
    expected, structure = jax.tree.flatten(
        jax.eval_shape(lambda atoms: begin(problem, method, atoms), atoms)
    )
    names = [*_DIMS, *(f"optimizer_{index}" for index in range(len(expected) - len(_DIMS)))]
    leaves = []
    for name, leaf in zip(names, expected, strict=True):
        if name not in data or data[name].shape != leaf.shape or not np.isfinite(data[name]).all():
            raise ValueError(f"{name} must be finite numbers of the shape {leaf.shape}")
        leaves.append(data[name].values.astype(leaf.dtype))
    average = data["average"].values
    if data["atoms"].shape != average.shape or not np.allclose(
        data["atoms"].values * np.linalg.norm(average, axis=0), average, atol=1e-5
    ):
        raise ValueError("its atoms are not those of its state of training")
    curve = data[["objective", "error", "held_out"]].load().drop_encoding().drop_attrs(deep=False)
    reading = dict(json.loads(data.attrs.get("reading", "{}")))
    return Stored(settings, jax.tree.unflatten(structure, leaves), samples, curve, reading)
