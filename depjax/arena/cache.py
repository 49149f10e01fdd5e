"""Finished contests, kept in the user's cache folder under their fingerprints."""

import hashlib
import importlib.metadata
import json
from collections.abc import Callable
from typing import Any

import platformdirs

from depjax.base.checks import warn
from depjax.base.checksums import digest
from depjax.base.store import Damaged, Store

FORMAT_VERSION = 2
RULES = "depjax.search 1"
"""Part of every key. Change this text when the same traces would give another outcome, as after a
change to the search."""

Key = tuple[object, ...]
"""All that decides a value, as text, numbers and containers of them."""

_ABSENT = object()


class Cache:
    """Keeps plain data by name. If a file is damaged or cannot be written, only time is lost."""

    def __init__(self) -> None:
        self.folder = platformdirs.user_cache_path("depjax") / "arena"
        self._can_write = True

    def get(self, name: str | None, compute: Callable[[], Any]) -> tuple[Any, bool]:
        """Return the value, and whether it was in the cache. Without a name, nothing is kept."""
        if (value := self.read(name, _ABSENT)) is not _ABSENT:
            return value, True
        self.write(name, value := compute())
        return value, False

    def read(self, name: str | None, default: object = None) -> Any:
        """The value that is kept under a name, or else `default`."""
        try:
            return default if name is None else self._read(name)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, ValueError, KeyError, TypeError):
            warn(f"{self.folder / str(name)} is damaged, so it is computed again")
        return default

    def write(self, name: str | None, value: object) -> None:
        """Keep a value, if it has a name."""
        if name is None or not self._can_write:
            return
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            header = {"format_version": FORMAT_VERSION, "value": value}
            Store(self.folder).write(f"{name}.npz", header)
        except OSError as error:
            self._can_write = False
            warn(f"the baselines cannot be kept in {self.folder}: {error.strerror or error}")

    def _read(self, name: str) -> Any:
        if (self.folder / f"{name}.npz").exists():
            return Store(self.folder).header(f"{name}.npz")["value"]
        saved = json.loads((self.folder / f"{name}.json").read_bytes())  # version 1
        checksum = hashlib.sha256(json.dumps([name, saved["value"]]).encode()).hexdigest()
        if checksum != saved["checksum"]:
            raise Damaged
        return saved["value"]


def name_of(key: Key) -> str:
    """The name of a contest's file."""
    versions = [f"{x} {importlib.metadata.version(x)}" for x in ("jax", "optax", "equinox")]
    return digest(", ".join([RULES, *versions]), *key)
