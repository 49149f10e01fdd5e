"""Writing files so that nothing of the user's is lost, and so that damage is seen.

A command calls `check_outputs` before it computes anything, and `write_outputs` at the end:

    check_outputs([out], inputs=[data], force=force)
    text = ...
    write_outputs({out: text.encode()}, inputs=[data], force=force)

A command that must write as it goes, as a sweep does, calls `check_outputs`, and then writes
with `write_atomically` or `write_sealed` inside `making_folder`.
"""

import contextlib
import hashlib
import os
import sys
import tempfile
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

if TYPE_CHECKING:
    import xarray as xr

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SEAL = b"depjax sha256:"
_SEAL_BYTES = len(_SEAL) + hashlib.sha256().digest_size


def check_outputs(
    paths: Iterable[Path],
    *,
    inputs: Collection[Path] = (),
    input_checksums: Collection[str] = (),
    own: Collection[Path] = (),
    force: bool = False,
) -> None:
    """Refuse outputs that cannot be written, or that would replace something of the user's.

    The check changes nothing on the disk. What happens to an existing file depends on its kind:

    - An input, a result, saved work, a config or Python code is never replaced.
    - A file that `write_outputs` wrote, and that nobody has edited, is replaced. So is an empty
      file. `write_outputs` keeps the SHA-256 of each of its files in depjax's cache folder, so a
      file is still known after it is moved, but is not known on another machine.
    - Any other file is replaced only with `force`.

    Args:
        paths: The files that the command will write. Their folders need not exist.
        inputs: The files that the command reads. Links to them are refused too.
        input_checksums: The hexadecimal SHA-256 of inputs whose places are not known, such as
            the values of the attribute `files` of a result.
        own: Outputs that the caller has itself found safe to replace, such as the dictionary
            that `depjax learn --force` trains again. They must still not be inputs.
        force: Replace files that depjax did not write.

    Raises:
        ValueError: An output would replace a file that must stay.
        OSError: An output cannot be written.
    """
    for path in paths:
        if path.is_dir():
            raise IsADirectoryError(f"cannot write {path}: it is a folder")
        if os.path.lexists(path):
            _check_replaceable(path, inputs, input_checksums, path in own, force)
        _check_folder(path)


def write_outputs(
    contents: Mapping[Path, bytes],
    *,
    inputs: Collection[Path] = (),
    input_checksums: Collection[str] = (),
    own: Collection[Path] = (),
    force: bool = False,
) -> None:
    """Write all the files of `contents`, or none of them, after the checks of `check_outputs`.

    Missing folders are made, and are removed again on failure. No file is replaced until every
    new file is on the disk.
    """
    check_outputs(contents, inputs=inputs, input_checksums=input_checksums, own=own, force=force)
    with contextlib.ExitStack() as stack:
        temporaries = {}
        for path, content in contents.items():
            with _naming_errors(path):
                stack.enter_context(making_folder(path.parent))
                temporaries[path] = stack.enter_context(_temporary_beside(path))
                _write_to_disk(temporaries[path], [content])
        for path, temporary in temporaries.items():
            with _naming_errors(path):
                temporary.replace(path)
    for content in contents.values():
        receipt = _receipt(hashlib.sha256(content).hexdigest())
        # Without its receipt a file counts as the user's, which is the safe side.
        with contextlib.suppress(OSError):
            receipt.parent.mkdir(parents=True, exist_ok=True)
            receipt.touch()


@contextlib.contextmanager
def making_folder(folder: Path) -> Iterator[None]:
    """Make `folder` and its parents. When the block ends, remove the new ones that are empty."""
    new = [place for place in (folder, *folder.parents) if not place.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for place in new:
            with contextlib.suppress(OSError):
                place.rmdir()


def _check_replaceable(
    path: Path,
    inputs: Collection[Path],
    input_checksums: Collection[str],
    is_own: bool,
    force: bool,
) -> None:
    if not path.is_file():
        raise ValueError(f"{path} is not an ordinary file; choose another --out")
    with path.open("rb") as file:
        head = file.read(len(HDF5_SIGNATURE))
    checksum = checksum_of(path)
    if checksum in input_checksums or any(x.exists() and path.samefile(x) for x in inputs):
        raise ValueError(f"{path} is an input, and is never replaced; choose another --out")
    if is_own:
        return
    place = path.resolve()
    if head == HDF5_SIGNATURE or place.parent.suffix == ".state":
        raise ValueError(f"{path} holds results, and is never replaced; choose another --out")
    if place.suffix.lower() in (".toml", ".py"):
        raise ValueError(f"{path} is a config or code, and is never replaced; choose another --out")
    if head and not force and not _receipt(checksum).exists():
        raise ValueError(
            f"{path} exists, and is not known as an unedited output of depjax; "
            "choose another --out, or replace the file with --force"
        )


def _receipt(checksum: str) -> Path:
    """The empty file whose existence says that depjax wrote an output with this SHA-256."""
    return platformdirs.user_cache_path("depjax") / "written" / checksum


def _check_folder(path: Path) -> None:
    """Try a nameless file in the nearest folder above `path` that exists."""
    with _naming_errors(path):
        folder = next(place for place in path.parents if os.path.lexists(place))
        if folder.is_dir():
            tempfile.TemporaryFile(dir=folder).close()
            return
    raise NotADirectoryError(f"cannot write {path}: its folder is a file")


def write_atomically(path: Path, *parts: bytes | memoryview) -> None:
    """Write beside `path`, flush to the disk, and rename."""
    with _temporary_beside(path) as temporary, _naming_errors(path):
        _write_to_disk(temporary, parts)
        temporary.replace(path)


def checksum_of(path: Path) -> str:
    """The hexadecimal SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def seal_of(content: bytes | memoryview) -> bytes:
    """The ending that holds the SHA-256 of `content`. Readers of HDF5 and zip pass over it."""
    return _SEAL + hashlib.sha256(content).digest()


def write_sealed(path: Path, content: bytes | memoryview) -> None:
    """Write `content` and then its seal."""
    write_atomically(path, content, seal_of(content))


def write_netcdf(path: Path, data: "xr.Dataset | xr.DataTree") -> None:
    """Write an xarray object. It is encoded in memory, where HDF5 cannot meet a full disk."""
    write_sealed(path, encode_netcdf(data))


def encode_netcdf(data: "xr.Dataset | xr.DataTree") -> memoryview:
    """An xarray object as the bytes of a netCDF-4 file."""
    # While a dask client is open, xarray would ask its scheduler for a lock on that memory.
    dask = sys.modules.get("dask")
    with dask.config.set(scheduler="synchronous") if dask else contextlib.nullcontext():
        return data.to_netcdf(engine="h5netcdf")


def seal_holds(path: Path) -> bool | None:
    """Whether a file is as `write_sealed` wrote it; None if it has no seal.

    A file that xarray has saved again has none. An HDF5 file states its own length, so it is
    seen to be damaged even if it is cut short or its seal is overwritten.
    """
    with path.open("rb") as file:
        end, size = _hdf5_length(file.read(48)), path.stat().st_size
        has_hdf5_seal = end is not None and end < size <= end + _SEAL_BYTES
        length = file.seek(end if end and has_hdf5_seal else max(size - _SEAL_BYTES, 0))
        seal = file.read()
        if not has_hdf5_seal and not seal.startswith(_SEAL):
            return False if end is not None and size < end else None
        file.seek(0)
        checksum = hashlib.sha256()
        while part := file.read(min(2**20, length - file.tell())):
            checksum.update(part)
    return (_SEAL + checksum.digest()).startswith(seal)  # a cut may take part of the seal alone


def _hdf5_length(head: bytes) -> int | None:
    """The end-of-file address in a superblock of version 0, or of version 2 or 3."""
    if not head.startswith(HDF5_SIGNATURE):
        return None
    start = 40 if head[8:9] == b"\0" else 28
    return int.from_bytes(head[start : start + 8], "little")


@contextlib.contextmanager
def _temporary_beside(path: Path) -> Iterator[Path]:
    temporary = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def _write_to_disk(path: Path, parts: Iterable[bytes | memoryview]) -> None:
    with path.open("xb") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def _naming_errors(path: Path) -> Iterator[None]:
    """Have an error name the output, and not a temporary file."""
    try:
        yield
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from error
