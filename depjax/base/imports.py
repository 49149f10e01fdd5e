"""Importing a module when it is first used, so that a command pays only for what it needs."""

import importlib
from collections.abc import Callable
from typing import Any

import lazy_loader

from depjax.base.resources import collector_paused


def exports_on_demand(
    package: str, file: str
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, for the imports listed in its `__init__.pyi`.

    Editors and type checkers read the same file. To export a name, import it there, and add it to
    `__all__` in `__init__.py`, which sets what the manual's reference shows.
    """
    find, list_names, _ = lazy_loader.attach_stub(package, file)
    return collector_paused()(find), list_names


class deferred:
    """Stands for the module `name`, which is imported when one of its members is first read.

    `lazy_loader.load` cannot serve here: its modules are not safe to load from two threads on
    Python 3.11, and they enter `sys.modules` before they are loaded.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, member: str) -> Any:
        if member.startswith("__"):  # tools that inspect a module's globals ask for these
            raise AttributeError(member)
        with collector_paused():
            value = getattr(importlib.import_module(self._name), member)
        setattr(self, member, value)
        return value
