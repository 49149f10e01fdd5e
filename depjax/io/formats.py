"""Which format a file has, and its content as that format's parser gives it."""

import re
from typing import IO, Any

from depjax.io import arrays, market, networks
from depjax.io.libsvm import as_tables, is_libsvm, parse_libsvm
from depjax.io.options import Options
from depjax.io.sources import Notes, quote, read_text, starts_with
from depjax.io.text import Text

_COMMENTS = re.compile(rb"(?:\s*(?:[#%]|//)[^\n]*)*")
_STARTS = {
    "gml": rb'(?:\w+\s+(?:"[^"]*"|[\d.]+)\s+|#.*\s+)*+graph\s*\[',
    "graphml": rb"(?s:<[?!](?:--.*?--|[^>]*)>\s*)*+<graphml",
    "pajek": rb"\*vertices\b|\*network\b",
    "dimacs": rb"(?:c.*\s+)*+p[ \t]+(?:edges?|col|sp|max|min|asn)[ \t]+\d+[ \t]+\d",
    "other": rb"<\?xml|<!doctype|<html|<gexf|(?:strict )?(?:di)?graph(?:\s+\w+)?\s*\{"
    rb'|[\[{]\s*[\[{"]|version https://git-lfs',
}


def load(file: IO[bytes], suffixes: list[str], options: Options, notes: Notes) -> Any:
    """A `Text`, an array or a NetworkX graph. A format that holds one kind sets `options.kind`."""
    if starts_with(file, b"\x89HDF"):
        raise ValueError("it is a netCDF or HDF5 file, such as a result, not a graph or a matrix")
    if starts_with(file, *arrays.MAGIC):
        options.refuse("format", what="a binary file")
        graph = options.kind == "graph" if options.kind else None
        return arrays.read_array(file, options.variable, graph, notes)
    text = read_text(file, notes)
    if options.format is None and re.match(b"(?i)" + market.BANNER, text):
        return market.read_market(text)
    if options.variable is not None:
        raise ValueError("variable applies to a .mat or .npz file, and this one is text")
    skipped = min(options.skip_rows, text.count(b"\n"))
    text = b"\n" * skipped + text.split(b"\n", skipped)[-1]
    end = _COMMENTS.match(text).end()  # type: ignore[union-attr]
    if options.format is None and ".adjlist" in suffixes:
        options.format = "adjlist"
    name = options.format or _recognise(text[end : end + 2**20].lstrip())
    if name != "table":
        kind = "matrix" if name == "libsvm" else "graph"
        if options.kind not in (None, kind):
            raise ValueError(f"it is {name}, which holds a {kind}; if not, give format (--format)")
        options.kind = kind
        notes.record(f"format: {name}")
    if name in ("table", "edgelist", "adjlist"):
        return Text(text, options, notes)
    options.refuse("separator", "header", "decimal", what=f"the format {name}")
    text = b"\n" * text.count(b"\n", 0, end) + text[end:]
    if name == "libsvm":
        notes.record(
            "took the LIBSVM text's features and left out its labels; read_libsvm has both"
        )
        return as_tables([parse_libsvm(text)])[0][0]
    options.refuse("columns", what=f"the format {name}")
    return networks.read_network(name, text, bool(options.text_ids), notes)


def _recognise(start: bytes) -> str:
    name = next((name for name in _STARTS if re.match(b"(?i)" + _STARTS[name], start)), None)
    if name == "other":
        raise ValueError(
            f"it starts with {quote(start[:99].decode(errors='ignore'))}, so it is not delimited "
            "text. For GEXF, DOT or JSON, give read_graph the graph that NetworkX reads"
        )
    return name or ("libsvm" if is_libsvm(start) else "table")
