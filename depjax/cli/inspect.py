"""`depjax inspect`: what a file holds. It runs no code from the file, or that the file names."""

import dataclasses
import json
import math
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from depjax.cli import selection
from depjax.cli.reading import with_reader_flags

if TYPE_CHECKING:
    import xarray as xr

_CONFIG_LINE = re.compile(rb"(?m)^[ \t]*(?:\[(?:problem|methods|measures)[\].]|problem\b[.\w ]*=)")


@with_reader_flags
def command(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A graph, matrix, config, result or dictionary.")
    ],
    partial: selection.Partial = False,
    *,
    reader: dict[str, Any],
) -> None:
    """Show what was understood of a file. This runs no code that the file names."""
    text = "\n  ".join(_describe(file.expanduser(), reader, partial))
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _describe(file: Path, reader: dict[str, Any], partial: bool) -> Iterator[str]:
    from depjax.base.store import Store

    start = b""
    if file.is_file():  # A pipe can be read only once.
        with file.open("rb") as stream:
            start = stream.read(2**16)
    is_unfinished = not file.exists() and Store.beside(file).folder.is_dir()
    is_netcdf = is_unfinished or start.startswith(b"\x89HDF")
    if partial and file.exists() and not is_netcdf:
        raise ValueError(f"{file} is not the result of a sweep, so it takes no --partial")
    if not (is_netcdf or file.suffix.lower() == ".toml" or _CONFIG_LINE.search(start)):
        yield from _data(file, reader)
    elif reader:
        raise ValueError(f"{file} is not a graph or a matrix, so it takes no flags")
    elif is_netcdf:
        is_dictionary = _netcdf_kind(file) == "dictionary"
        yield from _dictionary(file) if is_dictionary else _result(file, partial)
    else:
        from depjax.config.file import describe_config

        yield describe_config(file)


def _data(file: Path, reader: dict[str, Any]) -> Iterator[str]:
    from depjax.io.kinds import headline
    from depjax.io.options import Options
    from depjax.io.readers import understand
    from depjax.io.sources import Notes
    from depjax.streams import Graph

    data = understand(file, Options(**reader, sparse="auto"), notes := Notes())
    yield f"{file}: {headline(data)}"
    yield from _graph(data) if isinstance(data, Graph) else _matrix(data)
    if notes:
        yield "how it was read:"
        yield from (f"  {note}" for note in notes)


def _graph(graph: Any) -> Iterator[str]:
    from depjax.base.checks import counted

    if not graph.num_nodes:
        return
    largest, degrees = graph.largest_component(), graph.degrees
    sizes = f"{counted(largest.num_nodes, 'node')} and {counted(largest.num_edges, 'edge')}"
    yield "connected" if largest is graph else f"largest component: {sizes}"
    yield f"degrees: {degrees.min():,} to {degrees.max():,}, mean {degrees.mean():.1f}"
    if isolated := int((degrees == 0).sum()):
        yield f"isolated nodes: {isolated:,}"
    yield f"node ids: {_outline(graph.labels)}"


def _matrix(matrix: Any) -> Iterator[str]:
    import scipy.sparse

    is_sparse = scipy.sparse.issparse(matrix)
    mean = (matrix.data if is_sparse else matrix).sum(dtype=float) / math.prod(matrix.shape)
    yield f"{matrix.dtype.name} values from {matrix.min():g} to {matrix.max():g}, mean {mean:g}"
    if is_sparse:
        lengths = matrix.count_nonzero(axis=1)
        spread = f"{lengths.min():,} to {lengths.max():,}, mean {lengths.mean():.1f}"
        yield f"nonzero values in a sample: {spread}"
    else:
        yield f"first sample: {_outline(matrix[0])}"
        yield f"last sample: {_outline(matrix[-1])}"


def _netcdf_kind(file: Path) -> str:
    import h5py

    try:
        with h5py.File(file) as content:
            kind = content.attrs.get("depjax_kind", "")
    except (OSError, KeyError, RuntimeError):
        return ""  # `load_result` says what is wrong.
    return kind.decode() if isinstance(kind, bytes) else str(kind)


def _result(file: Path, partial: bool) -> Iterator[str]:
    from depjax.analysis.partial import is_partial
    from depjax.base.checks import counted
    from depjax.sweeps import load_result

    result = load_result(file, partial=partial)
    attrs = result.attrs
    kind = "a partial result" if is_partial(result) else "a result"
    yield f"{file}: {kind} with {counted(len(result.children), 'method')}"
    for name, node in result.children.items():
        diverged = node["diverged"]
        runs = f"{counted(diverged.size, 'run')}, {int(diverged.sum()):,} diverged"
        yield f"method {node.attrs.get('label', name)!r}: {runs}"
        if is_partial(result):
            yield f"  so far: {_progress(node.to_dataset())}"
        for dim in (*diverged.dims, "samples"):
            yield f"  {dim} ({node.sizes[dim]:,}): {_outline(list(node.dataset[dim].values))}"
        for measure, values in node.data_vars.items():
            if measure != "diverged":
                yield f"  measure {measure}: {values.attrs.get('description', '')}"
        yield f"  law behind the measures: {node.attrs.get('law', 'not recorded')}"
    yield from (f"{key}: {attrs[key]}" for key in ("precision", "device") if key in attrs)
    versions = json.loads(attrs.get("versions", "{}"))
    yield f"written by: {', '.join(f'{name} {version}' for name, version in versions.items())}"
    for path, digest in (json.loads(attrs.get("files", "{}")) or {}).items():
        yield f"used {path}, with the hash {digest[:16]}"
    yield f"format version: {attrs.get('format_version')}"


def _progress(data: "xr.Dataset") -> str:
    from depjax.analysis.partial import last_checkpoint

    reached = last_checkpoint(data)
    if not (begun := int(reached.count())):
        return "no run has a reading"
    least, most = int(reached.min()), int(reached.max())
    span = f"{most:,}" if least == most else f"{least:,} to {most:,}"
    return f"{begun:,} of {reached.size:,} runs have readings, up to sample {span}"


def _dictionary(file: Path) -> Iterator[str]:
    from depjax.base.checks import counted
    from depjax.learn import Dictionary

    dictionary = Dictionary.load(file)
    features, rank = dictionary.atoms.shape
    yield f"{file}: a dictionary with {counted(rank, 'atom')} of {counted(features, 'value')}"
    if dictionary.k is not None:
        yield f"learned from a network, in patches of {dictionary.k} nodes"
    yield f"trained on {counted(dictionary.samples, 'sample')}"
    if dictionary.curve.sizes["samples"]:
        last = dictionary.curve.isel(samples=-1)
        rows = "held-out" if last["held_out"] else "training"
        scores = f"objective {float(last['objective']):.4g}, error {float(last['error']):.4g}"
        yield f"on {rows} rows: {scores}"
    yield "settings:"
    for name, value in dataclasses.asdict(dictionary.settings).items():
        if value is not None:
            yield f"  {name}: {_outline(value if isinstance(value, tuple) else [value])}"


def _outline(values: Sequence[Any]) -> str:
    """The first few values and the last one."""
    import numpy as np

    from depjax.io.sources import quote

    def show(value: Any) -> str:
        if isinstance(value, float | np.floating):
            return f"{value:g}"
        return quote(value) if isinstance(value, str) else str(value)

    if len(values) <= 8:
        return ", ".join(map(show, values))
    return ", ".join([*map(show, values[:5]), "...", show(values[-1])])
