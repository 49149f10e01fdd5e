"""A folder of checksummed files, in which sweeps, `learn` and the arena keep their work."""

import contextlib
import glob
import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from depjax.base.files import making_folder, seal_holds, write_sealed


class Damaged(ValueError):
    """A saved file whose bytes are not those that were written."""


class Store:
    """Files that each hold a JSON header and some arrays, as a NumPy archive with a checksum.

    Each file is replaced atomically, so a kill at any moment leaves only whole files. A store
    touches no file in its folder but those that it is asked to.

    Examples:
        >>> from pathlib import Path
        >>> store = Store.beside(Path("mine.nc"))
        >>> with store.locked():
        ...     store.write("work.npz", {"step": 3})
        >>> store.header("work.npz")
        {'step': 3}
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def beside(cls, out: Path) -> Self:
        """The folder `<out>.state`, which holds the work behind an output."""
        return cls(out.with_name(f"{out.name}.state"))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out, or refuse at once if one is here. The lock leaves nothing behind."""
        import filelock

        out, path = self.folder.with_suffix(""), self.folder / "lock"
        if self.folder.exists() and not self.folder.is_dir():
            raise OSError(
                f"{self.folder} is a file, where saved work must go; choose another --out"
            )
        lock, had_lock = filelock.FileLock(path), path.exists()
        with making_folder(self.folder):
            try:
                lock.acquire(timeout=0)
            except filelock.Timeout:
                raise OSError(
                    f"another run is writing {out}; wait for it, or choose another output"
                ) from None
            try:
                yield
                had_lock = False  # a run that was killed left the lock, and perhaps half a file
                beside = out.parent.glob(f".{glob.escape(out.name)}.????????.tmp")
                for leftover in [*self.folder.glob(".*.????????.tmp"), *beside]:
                    leftover.unlink()
            finally:
                if not had_lock:
                    with contextlib.suppress(OSError):  # Windows keeps a file that is open
                        path.unlink()
                lock.release()
        with contextlib.suppress(OSError):  # the folder stays if it holds anything
            self.folder.rmdir()

    def names(self, pattern: str) -> list[str]:
        """The names of the files that match a pattern such as `block-*.npz`."""
        return sorted(path.name for path in self.folder.glob(pattern))

    def write(self, name: str, header: Any, arrays: Mapping[str, ArrayLike] | None = None) -> None:
        """Replace a file. `header` is anything that JSON can hold."""
        content = io.BytesIO()
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        np.savez(content, allow_pickle=False, json=text, **arrays or {})
        write_sealed(self.folder / name, content.getbuffer())

    @contextlib.contextmanager
    def arrays(self, name: str) -> Iterator[Mapping[str, np.ndarray]]:
        """A file's arrays, each of which is read when it is asked for."""
        path = self.folder / name
        with path.open("rb") as raw:
            try:
                is_sealed = seal_holds(path)
                file = np.load(raw, allow_pickle=False)
                # Without its seal, a file still has the checksums of a zip archive.
                is_whole = file.zip.testzip() is None if is_sealed is None else is_sealed
            except (zipfile.BadZipFile, EOFError, ValueError, OSError, RuntimeError):
                is_whole = False
            if not is_whole:
                raise Damaged(f"{path} is damaged")
            with file:
                yield file

    def header(self, name: str) -> Any:
        """The header of a file, or None if the archive has none."""
        with self.arrays(name) as file:
            return json.loads(file["json"].tobytes()) if "json" in file else None

    def remove(self, name: str) -> None:
        """Delete a file, if it is there."""
        (self.folder / name).unlink(missing_ok=True)
