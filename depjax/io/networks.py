"""GML, GraphML, Pajek, DIMACS and adjacency lists as NetworkX graphs. Ids tell the nodes apart."""

import io
import re
from typing import TYPE_CHECKING
from xml.etree import ElementTree

import numpy as np

from depjax.io.nodes import plain_ids
from depjax.io.sources import Notes, RefusalError, check_lines, parsing
from depjax.io.text import Text

if TYPE_CHECKING:
    from networkx import Graph as Network

MAX_UNLISTED = 1_000_000
_VERTEX = re.compile(r'(?m)^[ \t]*(\d+)[ \t]*(?:"(.*?)"|(\S*))')


def read_network(name: str, text: bytes, text_ids: bool, notes: Notes) -> "Network":
    """The network, with labels in place of its ids if each node has one of its own."""
    import networkx as nx

    network = _READERS[name](text)
    labels = [str(label) for _, label in network.nodes(data="label", default="")]
    if name == "graphml" or len(set(labels) - {""}) < len(network):
        if name != "graphml" and any(labels):
            notes.record("named the nodes by their ids, since labels are missing or repeated")
        labels = list(map(str, network))
    if len(set(labels)) < len(network):
        raise ValueError("an id is used both as a number and as text")
    return nx.relabel_nodes(network, dict(zip(network, plain_ids(labels, text_ids), strict=True)))


def _read_gml(text: bytes) -> "Network":
    import networkx as nx

    # NetworkX takes repeated edges only in a multigraph, and 1e3 for the number 1 and a key.
    content = re.sub(r'(?m)^([^"#\n]*\bgraph\s*\[)', r"\1 multigraph 1 ", text.decode(), count=1)
    content = re.sub(r"(?<=\s)([-+]?\d+)(?=[eE][-+]?\d+(?:\s+[^\"\n]*)?\n)", r"\1.", content)
    with parsing("GML"):
        network = nx.parse_gml(content.split("\n"), label=None)
    nx.set_edge_attributes(network, nx.get_edge_attributes(network, "value"), "weight")
    return network


def _read_graphml(text: bytes) -> "Network":
    import networkx as nx

    content = re.sub(r"<\?xml\s.*?\?>", "", text.decode(), count=1)
    with parsing("GraphML"):
        network = nx.parse_graphml(content, force_multigraph=True)
        root = ElementTree.fromstring(content)
    nodes = {node.get("id") for node in root.iterfind(".//{*}node")}
    edges = ((edge.get("source"), edge.get("target")) for edge in root.iterfind(".//{*}edge"))
    whole = nodes == set(network) and all(network.has_edge(*edge) for edge in edges)
    if not whole or len(root.findall("{*}graph")) > 1:
        raise ValueError("the GraphML has several or nested graphs, or an edge to an unknown node")
    return network


def _read_pajek(text: bytes) -> "Network":
    """Section by section, since NetworkX drops the lists and merges vertices that share a label."""
    import networkx as nx

    text = re.sub(rb"(?m)^[ \t]*%.*", b"", text.replace(b"\xc2\xa0", b" "))
    check_lines(text, rb"\*\w.*|[-+.\d].*", "a Pajek section's name, or numbers")
    sections = re.findall(r"(?m)^[ \t]*\*(\w+)(.*)((?:\n(?![ \t]*\*).*)*)", text.decode())
    order = " ".join(name.lower() for name, _, _ in sections)
    if not re.fullmatch(r"(network )?vertices( (edges|arcs)(list)?| matrix)+", order):
        raise ValueError(f"expected one Pajek network, vertices and then edges; got {order:.99}")
    (_, sizes, listed), *links = sections[order.startswith("network") :]
    network = nx.MultiDiGraph() if "arcs" in order else nx.MultiGraph()
    with parsing("Pajek file"):
        n, first_mode = [*map(int, sizes.split()), 0][:2]
        names = {int(node): quoted or bare for node, quoted, bare in _VERTEX.findall(listed)}
        if n > len(text) + MAX_UNLISTED:
            raise RefusalError(f"it claims {n:,} vertices, which is past the limits for its size")
        network.add_nodes_from(names if len(names) == n else [*range(1, n + 1), *names])
        for name, _, body in links:
            lines = [line for line in body.split("\n") if line.strip()]
            if name.lower() == "matrix":
                part = np.loadtxt(io.StringIO(body)).reshape(first_mode or n, n - first_mode)
                edges = [(i + 1, j + 1 + first_mode, part[i, j]) for i, j in np.argwhere(part)]
            elif name.lower().endswith("list"):
                edges = nx.parse_adjlist(lines, create_using=nx.MultiDiGraph).edges(data="weight")
            else:
                edges = nx.parse_pajek(["*vertices 0", "*arcs", *lines]).edges(data="weight")
                if len(edges) < len(lines):
                    raise ValueError("an edge has only one vertex")
            network.add_weighted_edges_from((int(a), int(b), weight) for a, b, weight in edges)
    if len(network) != n:
        raise ValueError(f"the Pajek file declares {n:,} vertices and uses {len(network):,}")
    nx.set_node_attributes(network, names, "label")
    return network


def _read_dimacs(text: bytes) -> "Network":
    """The line "p edge n m" declares the nodes 1 to n. One number after a pair is its weight."""
    import networkx as nx

    edge = rb"(?:[ea][ \t]+)?(\d{1,18})[ \t]+(\d{1,18})((?:[ \t]+[-+.\d]\S*)*)"
    check_lines(text, rb"[cpndvx].*|" + edge, "a DIMACS line, such as 'e 1 2'")
    sizes = re.findall(rb"(?m)^[ \t]*p[ \t]+\w+[ \t]+(\d+)", text)
    if len(sizes) != 1:
        raise ValueError(f"a DIMACS file has one line that starts with p; got {len(sizes)}")
    if (n := int(sizes[0])) > len(text) + MAX_UNLISTED:
        raise ValueError(f"it claims {n:,} nodes, which is past the limits for its size")
    network = nx.empty_graph(range(1, n + 1), nx.MultiGraph)
    with parsing("DIMACS file"):
        for a, b, rest in re.findall(rb"(?m)^[ \t]*" + edge, text):
            network.add_edge(int(a), int(b), weight=float(rest) if len(rest.split()) == 1 else 1)
    if len(network) > n:
        raise ValueError(f"the DIMACS file declares the nodes 1 to {n}, and uses {[*network][n]}")
    return network


_READERS = {
    "gml": _read_gml,
    "graphml": _read_graphml,
    "pajek": _read_pajek,
    "dimacs": _read_dimacs,
}


def read_adjlist(text: Text) -> "Network":
    """Rows of a node and its neighbours. Comments, separators and quotes are as in any table."""
    import networkx as nx

    start = text.sample[0].line + (1 if text.options.header else 0)
    rows = ([row.cells[0].removesuffix(":"), *row.cells[1:]] for row in text.rows(start))
    lines = ("\0".join(filter(None, cells)) for cells in rows)
    return nx.parse_adjlist(lines, comments="\r", delimiter="\0", create_using=nx.MultiDiGraph)
