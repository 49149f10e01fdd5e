"""Finished contests, kept in the user's cache folder under their fingerprints."""

import hashlib
import importlib.metadata
import json
from collections.abc import Callable
from typing import Any

import platformdirs

from depjax.base.checks import warn
from depjax.base.store import Damaged, Store

FORMAT_VERSION = 2
RULES = "depjax 0b6ef9de753e09e6"
"""Part of every key. Change this text when the same traces would give another outcome, as after a
change to the search. Its present value is the one under which version 1 stored its contests."""

Key = tuple[object, ...]
"""All that decides a value, as text, numbers and containers of them."""


class Cache:
    """Plain data by key. A file that is damaged or cannot be written costs only time."""

    def __init__(self) -> None:
        self.folder = platformdirs.user_cache_path("depjax") / "arena"
        self._can_write = True

    def get(self, name: str | None, compute: Callable[[], Any]) -> tuple[Any, bool]:
        """The value, and whether it was found. With no name it is computed and not kept."""
        if name is None:
            return compute(), False
        try:
            return self._read(name), True
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, ValueError, KeyError, TypeError):
            warn(f"{self.folder / name} is damaged, so it is computed again")
        value = compute()
        try:
            if self._can_write:
                self.folder.mkdir(parents=True, exist_ok=True)
                header = {"format_version": FORMAT_VERSION, "value": value}
                Store(self.folder).write(f"{name}.npz", header)
        except OSError as error:
            self._can_write = False
            warn(f"the baselines cannot be kept in {self.folder}: {error.strerror or error}")
        return value, False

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


def digest(*parts: object) -> str:
    """A short hash of text, numbers and containers of them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
