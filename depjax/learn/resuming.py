"""Training that keeps its unfinished work beside its output, so that it can be interrupted."""

import contextlib
import copy
import dataclasses
import hashlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from depjax.base.checks import warn
from depjax.base.files import write_atomically
from depjax.base.store import Store
from depjax.learn.dictionary import Dictionary
from depjax.learn.sources import Columns, Feed, as_matrix, read_rows, slices
from depjax.streams import Graph

SAVE_SECONDS = 30.0


class Checkpoint:
    """The latest whole round of one run, saved as an ordinary dictionary."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._latest: Dictionary | None = None

    def train(self, start: Dictionary, feed: Feed, samples: int | None) -> Dictionary:
        """What `start.train` would give, without repeating the rounds that are saved."""
        dictionary, saved_at = self._load(start) or start, time.monotonic()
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

    def _load(self, start: Dictionary) -> Dictionary | None:
        if not self.path.exists():
            return None
        try:
            saved = Dictionary.load(self.path)
        except ValueError:
            warn(f"the unfinished work in {self.path.parent} is damaged, so it is done again")
            return None
        # These describe the data and decide no step, and format version 2 did not record them.
        names = {name: getattr(start.settings, name) for name in ("chain", "paths", "columns")}
        saved.settings = dataclasses.replace(saved.settings, **names)
        saved._reading = start._reading
        return saved


@contextlib.contextmanager
def open_checkpoint(out: Path, identity: str, force: bool) -> Iterator[Checkpoint]:
    """Lock `out` for the run of this `identity`. Ctrl-C saves its work, and success clears it.

    With `force`, success also clears the work of other interrupted runs. Nothing else in the
    folder is touched, and a run that is refused on the way takes its own work with it.
    """
    store = Store.beside(out)
    if store.names("block-*.npz") or store.names("unfinished"):
        raise ValueError(f"{store.folder} holds the work of a sweep; choose another --out")
    name = f"learned-{identity}.nc"
    checkpoint = Checkpoint(store.folder / name)
    with store.locked():
        earlier = store.names(f"learned-{'[0-9a-f]' * len(identity)}.nc")
        if earlier and name not in earlier and not force:
            raise FileExistsError(
                f"{store.folder} holds an interrupted run with other data or flags; repeat that "
                "command, choose another --out, or discard it with --force"
            )
        try:
            yield checkpoint
        except KeyboardInterrupt:
            checkpoint.save()
            raise
        except ValueError:
            if name not in earlier:
                store.remove(name)
            raise
        for finished in [name, *earlier] if force else [name]:
            store.remove(finished)


def identify(data: Any, columns: Columns, resume: Path | None, **options: Any) -> str:
    """A digest of all that decides a run: a graph or a matrix, the start, and the options.

    The digest names the saved work, so it must stay the same from one release to the next.
    """
    digest = hashlib.sha256(resume.read_bytes() if resume else b"")
    if isinstance(data, Graph):
        data = data.adjacency()
        parts = iter([data.indptr, data.indices])
    else:
        data = as_matrix(data, columns=columns)
        parts = (read_rows(data, part, False) for part in slices(data))
    for part in parts:
        digest.update(np.ascontiguousarray(part).data)
    described = [options, data.shape, str(data.dtype), str(jax.numpy.result_type(float))]
    digest.update(json.dumps(described, sort_keys=True).encode())
    return digest.hexdigest()[:32]
