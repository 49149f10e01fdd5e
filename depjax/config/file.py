"""A config as plain data: reading, overriding and summarising it. Nothing here runs user code."""

import os
import re
import tomllib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from depjax.base.checks import suggest

MAX_BYTES = 16 * 2**20
AXIS_KEYS = ("sweep", "geomspace", "linspace", "arange")

_TABLES = ("problem", "stream", "methods", "measures", "search", "figure", "quick")
_KEYS = ("seeds", "samples", "seed", "checkpoints", "precision", "timed", *_TABLES)
_SEARCH_KEYS = ("criterion", "trials", "tuning_seeds", "maximize", "bounds")
_REQUIRED = ("seeds", "samples", "problem", "methods", "measures")


def read_config(path: Path, overrides: Sequence[str] = (), quick: bool = False) -> dict[str, Any]:
    """The file's tables after `[quick]` and the overrides, with its top level checked."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if len(content) > MAX_BYTES:
            raise ValueError("a config is at most 16 MB; keep data in a file of its own")
        config = _parse(content.decode("utf-8-sig"))
        _check_top_level(config, required=())
        shortcuts = config.pop("quick", {})
        if quick:
            config = _merge(config, shortcuts)
        for override in overrides:
            _override(config, override)
        _check_top_level(config, _REQUIRED)
    except UnicodeDecodeError:
        raise ValueError(f"{path}: a config is TOML saved as UTF-8, and this is not") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return config


def describe_config(path: str | Path) -> str:
    """What a config would run, and which code it names, without loading any of that code."""
    config = read_config(Path(path))
    sizes = [
        f"{config[noun + 's']} {noun if config[noun + 's'] == 1 else noun + 's'}"
        for noun in ("seed", "sample")
    ]
    lines = [f"{path}: a config with {' and '.join(sizes)}"]
    if "search" in config:
        lines.append("  search: the methods' axes are only a first grid")
    parts: dict[str, Any] = {key: config[key] for key in ("problem", "stream") if key in config}
    for section in ("methods", "measures"):
        parts |= {f"{section}.{name}": table for name, table in config[section].items()}
    code = set()
    for title, part in parts.items():
        names, axes = [], []
        for key, value in _walk(title.rpartition(".")[2], part):
            if isinstance(value, str) and (key in ("use", "optimizer", "ref") or ".py:" in value):
                names.append(value)
            elif isinstance(value, dict):
                name = value.get("name", usual_name(key))
                axes += [f"{name}: {k} {_outline(value[k])}" for k in AXIS_KEYS if k in value]
        code |= {name for name in names if ":" in name}
        lines += [f"  {title}: {', '.join(names)}", *(f"    axis {axis}" for axis in axes)]
    lines.append(
        f"Running it runs this code: {', '.join(sorted(code))}"
        if code
        else "It names no code outside depjax."
    )
    return "\n".join(lines)


def usual_name(key: str) -> str:
    """The name of an axis that stands at `key`. In every result, "seed" already names the runs."""
    return "instance" if key == "seed" else key


def data_files(path: Path) -> list[Path]:
    """The files that a config names, without loading any of its code."""
    tables = _parse(path.read_text(encoding="utf-8-sig"))
    return list(named_files(tables, path.parent))


def named_files(
    tables: dict[str, Any], folder: Path, settled: Collection[str] = ()
) -> dict[Path, str]:
    """Each existing file that a string names, with that string.

    A function that is given the string may look in the working folder, or in the config's `folder`.
    The values of `path` that are in `settled` were found already, and are left out.
    """
    found: dict[Path, str] = {}
    for key, name in _walk("", tables):
        if isinstance(name, str) and not (key in ("path", "sweep") and name in settled):
            # Unlike the methods of Path, these two functions take any text without raising.
            expanded = os.path.expanduser(name)  # noqa: PTH111
            for place in filter(os.path.isfile, [Path(expanded), folder / expanded]):
                found.setdefault(place.resolve(), name)
    return found


def _outline(values: Any) -> str:
    text = str(list(values) if isinstance(values, dict) else values)
    return text if len(text) <= 70 else f"{text[:66]} ..."


def _walk(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    yield key, value
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _walk(name, item)
    elif isinstance(value, list):
        for item in value:
            yield from _walk(key, item)


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # The line's repr shows what an editor hides, such as a no-break space.
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].rstrip("\r") if place else ""
        shown = f"; the line is {line[:80]!r}" if line else ""
        raise ValueError(f"not valid TOML: {error}{shown}") from None


def _check_top_level(config: dict[str, Any], required: Sequence[str]) -> None:
    for key, value in config.items():
        if key not in _KEYS:
            raise ValueError(f"unknown key {key!r}{suggest(key, _KEYS)}")
        if key in _TABLES and not isinstance(value, dict):
            raise ValueError(f"{key} must be a table, written [{key}]; got {value!r:.60}")
    for key in config.get("search", ()):
        if key not in _SEARCH_KEYS:
            raise ValueError(f"search: unknown key {key!r}{suggest(key, _SEARCH_KEYS)}")
    for key in required:
        if key not in config:
            where = f"[{key}]" if key in _TABLES else f"{key} = ..., above the first table,"
            raise ValueError(f"{where} is missing")
    if config.get("precision", "float32") not in ("float32", "float64"):
        raise ValueError(f"precision must be 'float32' or 'float64'; got {config['precision']!r}")


def _merge(base: Any, changes: Any) -> Any:
    """Tables merge key by key. An axis or another component replaces; `false` removes a table."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    if any(key in changes for key in AXIS_KEYS):
        return {key: base[key] for key in ("name", "tune") if key in base} | changes
    if "use" in changes and changes["use"] != base.get("use"):
        return changes
    merged = base | {key: _merge(base.get(key), value) for key, value in changes.items()}
    return {k: v for k, v in merged.items() if not (v is False and isinstance(base.get(k), dict))}


def _override(config: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    try:
        nested: Any = _parse(f"{key} = 0")
    except ValueError:
        nested = None
    if not equals or not nested:
        raise ValueError(
            f"--set needs KEY=VALUE, such as stream.relaxation_time=4; got {override!r}"
        )
    try:
        value = _parse(f"value = {text}")["value"]
    except ValueError as error:
        if text.strip().startswith(("[", "{", '"', "'")):
            raise ValueError(f"--set {key}: {error}") from None
        value = text.strip()  # a bare word, so that the shell needs no second pair of quotes
    table = config
    while True:
        name, nested = next(iter(nested.items()))
        if not isinstance(nested, dict):
            table[name] = value
            return
        if not isinstance(table.get(name), dict):
            tables = [key for key, value in table.items() if isinstance(value, dict)]
            raise ValueError(f"--set {key}: there is no table {name!r}{suggest(name, tables)}")
        table = table[name]
