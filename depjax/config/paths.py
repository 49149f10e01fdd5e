"""Keeping the paths that a config names out of its result, which people publish."""

from collections.abc import Iterable
from pathlib import PureWindowsPath
from typing import Any


def short_names(texts: Iterable[str]) -> dict[str, str]:
    """For each text that is a path out of the config's folder, its shortest distinct ending.

    Examples:
        >>> short_names(["/home/ann/a/x.csv", "~/b/x.csv", "../mine.py:loss", "data/y.csv"])
        {'/home/ann/a/x.csv': 'a/x.csv', '~/b/x.csv': 'b/x.csv', '../mine.py:loss': 'mine.py:loss'}
    """
    # This class reads both kinds of slash, on any system.
    paths = {text: PureWindowsPath(text) for text in texts}
    names = {}
    for text, path in paths.items():
        if len(path.parts) > 1 and (path.root or path.parts[0] == ".." or text.startswith("~")):
            others = [other.parts for other in paths.values() if other.parts != path.parts]
            length = 1
            while any(parts[-length:] == path.parts[-length:] for parts in others):
                length += 1
            names[text] = "/".join(part.strip("\\") for part in path.parts[-length:])
    return names


def without_paths(data: Any) -> Any:
    """A config's tables with a short name for each path. Neighbours in a list stay distinct."""
    if isinstance(data, dict):
        return dict(zip(without_paths(list(data)), map(without_paths, data.values()), strict=True))
    if isinstance(data, list):
        names = short_names(item for item in data if isinstance(item, str))
        return [names.get(x, x) if isinstance(x, str) else without_paths(x) for x in data]
    return short_names([data]).get(data, data) if isinstance(data, str) else data
