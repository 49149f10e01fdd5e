"""Training that keeps its unfinished work beside its output, so that it can be interrupted."""

import contextlib
import copy
import hashlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from depjax.base.checks import warn
from depjax.base.files import locked, making_folder, write_atomically
from depjax.learn.dictionary import Dictionary
from depjax.learn.sources import Feed, as_matrix, columns_of, read_rows, slices
from depjax.streams import Graph

SAVE_SECONDS = 30.0


class Checkpoint:
    """The latest whole round of one run, saved as an ordinary dictionary."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._latest: Dictionary | None = None

    def train(self, start: Dictionary, feed: Feed, samples: int | None) -> Dictionary:
        """What `start.train` would give, without repeating the rounds that are saved."""
        dictionary, saved_at = self._load() or start, time.monotonic()
        for _ in dictionary._rounds(feed, samples, True, start.samples):
            self._latest = copy.copy(dictionary)
            if time.monotonic() - saved_at >= SAVE_SECONDS:
                self.save()
                saved_at = time.monotonic()
        return dictionary

    def save(self) -> None:
        """Write the latest round, if there is one."""
        if self._latest is not None:
            write_atomically(self.path, self._latest._to_bytes())

    def _load(self) -> Dictionary | None:
        if not self.path.exists():
            return None
        try:
            return Dictionary.load(self.path)
        except ValueError:
            warn(f"the unfinished work in {self.path.parent} is damaged, so it is done again")
            return None


@contextlib.contextmanager
def open_checkpoint(out: Path, identity: str, force: bool) -> Iterator[Checkpoint]:
    """Lock `out` for the run of this `identity`. Ctrl-C saves its work, and success clears it.

    With `force`, success also clears the work of other interrupted runs. Nothing else in the
    folder is touched, and a run that is refused on the way takes its own work with it.
    """
    folder = _folder(out)
    checkpoint, lock = Checkpoint(folder / f"learned-{identity}.nc"), folder / "lock"
    if (folder / "plan.json").exists():
        raise ValueError(f"{folder} holds the work of a sweep; choose another --out")
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file, where unfinished work must go; choose another --out")
    had_lock = lock.exists()
    with making_folder(folder), locked(lock, out):
        earlier = list(folder.glob(f"learned-{'[0-9a-f]' * len(identity)}.nc"))
        is_new = checkpoint.path not in earlier
        try:
            if earlier and is_new and not force:
                raise FileExistsError(
                    f"{folder} holds an interrupted run with other data or flags; repeat that "
                    "command, choose another --out, or discard it with --force"
                )
            yield checkpoint
        except KeyboardInterrupt:
            checkpoint.save()
            raise
        except ValueError:
            if is_new:
                checkpoint.path.unlink(missing_ok=True)
            raise
        else:
            for path in [checkpoint.path, *earlier] if force else [checkpoint.path]:
                path.unlink(missing_ok=True)
            had_lock = had_lock and not earlier  # a run that was killed left that lock
        finally:
            if not had_lock:
                lock.unlink(missing_ok=True)
    if earlier:
        with contextlib.suppress(OSError):  # the folder stays if it holds anything else
            folder.rmdir()


def identify(data: Any, resume: Path | None, **options: Any) -> str:
    """A digest of all that decides a run: a graph or a matrix, the start, and the options."""
    digest = hashlib.sha256(resume.read_bytes() if resume else b"")
    if isinstance(data, Graph):
        data = data.adjacency()
        parts = iter([data.indptr, data.indices])
    else:
        options["columns"] = columns_of(data)
        data = as_matrix(data)
        parts = (read_rows(data, part, False) for part in slices(data))
    for part in parts:
        digest.update(np.ascontiguousarray(part).data)
    described = [options, data.shape, str(data.dtype), str(jax.numpy.result_type(float))]
    digest.update(json.dumps(described, sort_keys=True).encode())
    return digest.hexdigest()[:32]


def _folder(out: Path) -> Path:
    return out.with_name(f"{out.name}.state")
