"""Finding what a config names: something of depjax's, `module:name`, or `file.py:name`."""

import contextlib
import importlib
import os
import sys
import types
from pathlib import Path
from typing import Any

from depjax.base.checks import suggest
from depjax.base.files import checksum_of
from depjax.config.file import named_files
from depjax.config.paths import without_paths
from depjax.sweeps.saved.description import is_user_module

_PACKAGES = ("prox", "optim", "streams", "problems", "methods", "theory", "base", "io")
_imported: dict[str, tuple[Path, Path, bytes]] = {}


class Names:
    """Resolves the names of one config, and keeps the hash of every file that it reads."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._modules: dict[Path, types.ModuleType] = {}
        self._found: dict[str, Path] = {}
        self.files: dict[str, str] = {}

    def resolve(self, name: Any) -> Any:
        """The object that `name` stands for."""
        if not isinstance(name, str):
            raise TypeError(f'expected a name in quotes, such as "Refresh"; got {name!r:.60}')
        source, colon, attribute = name.rpartition(":")
        if not colon:
            return _built_in(name)
        found: Any = self._run_file(source) if source.endswith(".py") else self._import(source)
        for part in attribute.split("."):
            if not hasattr(found, part):
                public = [member for member in dir(found) if not member.startswith("_")]
                raise ValueError(f"{source} has no {part!r}{suggest(part, public)}")
            found = getattr(found, part)
        return found

    def path(self, name: Any) -> Path:
        """A file named relative to the config."""
        if not isinstance(name, str):
            raise TypeError(f"expected a file's name in quotes; got {name!r:.60}")
        path = self._folder / Path(name).expanduser()
        if not path.is_file():
            beside = [file.name for file in path.parent.glob(f"*{path.suffix}")]
            raise ValueError(
                f"there is no file {name!r} in {self._folder}{suggest(path.name, beside)}"
            )
        place = Path(os.path.normpath(path))  # one entry for all the spellings of a file
        if place.is_relative_to(self._folder):
            place = place.relative_to(self._folder)
        self.files[place.as_posix()] = checksum_of(path)
        self._found[name] = path.resolve()
        return path

    def inputs(self, tables: dict[str, Any]) -> dict[str, str]:
        """The hashes of `files` and of any other file that the tables name, by short names."""
        inputs: dict[str, str] = without_paths(self.files)
        for file, name in named_files(tables, self._folder, self._found).items():
            if file not in self._found.values():
                label, number = without_paths(name), 1
                while label in inputs:
                    label = f"{without_paths(name)} ({(number := number + 1)})"
                with contextlib.suppress(PermissionError):  # then the config has not read it
                    inputs[label] = checksum_of(file)
        return inputs

    def _run_file(self, name: str) -> types.ModuleType:
        """Run a file from its source: Python's bytecode cache can miss a quick edit."""
        path = self.path(name)
        if path not in self._modules:
            module = types.ModuleType(f"_depjax_user_{path.stem.replace('.', '_')}")
            module.__file__ = str(path)
            sys.modules[module.__name__] = self._modules[path] = module
            code = compile(path.read_bytes(), str(path), "exec")
            self._beside(path.parent, lambda: exec(code, vars(module)))
        return self._modules[path]

    def _import(self, name: str) -> types.ModuleType:
        if not all(part.isidentifier() for part in name.split(".")):
            raise ValueError(f"{name!r} is neither a module nor a .py file")
        try:
            return self._beside(self._folder, lambda: importlib.import_module(name))
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise ValueError(f"there is no module {name!r}; a file is named with its .py") from None

    def _beside(self, folder: Path, load: Any) -> Any:
        """Call `load` with `folder` importable, and hash the user's modules that lie there."""
        _forget_stale_modules(folder)
        before, setting = set(sys.modules), sys.dont_write_bytecode
        sys.path.insert(0, str(folder))
        sys.dont_write_bytecode = True  # as in `_run_file`
        importlib.invalidate_caches()
        try:
            loaded = load()
        finally:
            sys.path.remove(str(folder))
            sys.dont_write_bytecode = setting
        for name, module in list(sys.modules.items()):
            top = name.partition(".")[0]
            is_beside = (folder / f"{top}.py").is_file() or (folder / top).is_dir()
            if is_beside and is_user_module(name) and getattr(module, "__file__", None):
                file = Path(str(module.__file__)).resolve()
                if file.is_relative_to(folder):
                    self.path(str(file))
                    if name not in before:
                        _imported[name] = folder, file, file.read_bytes()
        return loaded


def _forget_stale_modules(folder: Path) -> None:
    """Have the modules that configs imported run again, if one was edited or lies elsewhere."""
    if any(
        home != folder or not file.is_file() or file.read_bytes() != source
        for home, file, source in _imported.values()
    ):
        for name in _imported:
            sys.modules.pop(name, None)
        _imported.clear()


def _built_in(name: str) -> Any:
    packages = [importlib.import_module(f"depjax.{package}") for package in _PACKAGES]
    homes = {export: package for package in packages for export in package.__all__}
    if name not in homes:
        hint = suggest(name, homes) or '; name other code as "module:name" or "file.py:name"'
        if hasattr(importlib.import_module("optax"), name):
            hint = f'; did you mean "optax:{name}"?'
        raise ValueError(f"depjax has nothing called {name!r}{hint}")
    return getattr(homes[name], name)
