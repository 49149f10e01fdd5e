"""The flags that say how to read a data file, shared by `inspect` and `learn`."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

_FLAGS: dict[str, tuple[Any, str, str | None, str]] = {
    "kind": (str, "--as", "KIND", "graph or matrix, for a file that could be either."),
    "window": (int, "--window", "WIDTH", "Read a series, and cut it into sliding windows."),
    "flatten": (bool, "--flatten/--no-flatten", None, "The rows, in turn, form one series."),
    "separator": (str, "--separator", "MARK", "A character, or tab, comma, semicolon, bar, space."),
    "decimal": (str, "--decimal", "MARK", "The decimal mark: . or ,"),
    "header": (bool, "--header/--no-header", None, "The first row names the columns."),
    "skip_rows": (int, "--skip-rows", "N", "Ignore this many lines at the top."),
    "columns": (list[str], "--column", "NAME|N", "Read this column; repeat it for each."),
    "labels": (list[str], "--label", "NAME|N", "Leave out this column; 'none' keeps them all."),
    "variable": (str, "--variable", "NAME", "The array to take from a .mat or .npz file."),
    "text_ids": (bool, "--text-ids/--number-ids", None, "Compare node ids as text: 007 is not 7."),
    "comments": (bool, "--comments/--no-comments", None, "#, % and // start comments."),
    "format": (str, "--format", "NAME", "adjlist, edgelist, table, libsvm, gml, graphml or pajek."),
}


def with_reader_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's parameter `reader` by the flags; it gets the keywords of `read_data`."""

    @functools.wraps(command)
    def flagged(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _FLAGS}
        reader = {name: value for name, value in given.items() if value not in (None, [])}
        if reader.get("labels") == ["none"]:
            reader["labels"] = []
        command(**arguments, reader=reader)

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "reader"]
    for name, (kind, flag, metavar, text) in _FLAGS.items():
        annotation = Annotated[kind | None, typer.Option(flag, metavar=metavar, help=text)]  # type: ignore[valid-type]
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, keyword, default=None, annotation=annotation))
    flagged.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flagged.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flagged
