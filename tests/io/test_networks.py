"""GML, GraphML, Pajek, adjacency lists, and adjacency matrices with labels."""

import gzip
import io
import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import depjax as dj
from depjax.io import read_data, sliding_windows

pytestmark = pytest.mark.filterwarnings("error")

WRITERS = {
    "gml": (nx.write_gml, "# made by hand\n"),
    "graphml": (nx.write_graphml, "<!-- made <by> hand -->\n"),
    "pajek": (nx.write_pajek, "% made by hand\n"),
    "adjlist": (nx.write_adjlist, "# made by hand\n"),
}


def content_of(graph):
    """The nodes and the edges, by label."""
    if not isinstance(graph, dj.Graph):
        return set(graph), {frozenset(edge) for edge in graph.edges() if edge[0] != edge[1]}
    pairs = graph.labels[np.transpose(graph.adjacency().nonzero())].tolist()
    return set(graph.labels.tolist()), set(map(frozenset, pairs))


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
@pytest.mark.parametrize("names", [range(3, 15), [f"Zoë{i}" for i in range(12)]])
@pytest.mark.parametrize("form", WRITERS)
def test_what_networkx_writes_comes_back(write, form, names, kind):
    network, file = kind(), io.BytesIO()
    network.add_nodes_from(names)
    ends = np.random.default_rng(0).integers(10, size=(25, 2))
    network.add_edges_from((names[a], names[b]) for a, b in ends)
    save, comment = WRITERS[form]
    save(network, file)
    text, name = file.getvalue().decode(), "g.adjlist" if form == "adjlist" else "g.txt"
    windows = ("\n" + comment + text).replace("\n", "\r\n")
    for saved in (text, windows.encode("utf-16"), gzip.compress(windows.encode("cp1252"))):
        for reader in (dj.read_graph, read_data):
            assert content_of(reader(write(saved, name))) == content_of(network)


def gml(nodes, edges):
    links = "".join(f"edge [ source {a} target {b} ]\n" for a, b in edges)
    return f'Creator "a graph [ tool"\ngraph\n[\n{nodes}\n{links}]\n'


PATH = ({1, 2, 3, 4}, {frozenset([1, 2]), frozenset([2, 3])})
PATHS = {
    "edges": "*vertices 4\n*edges\n1 2\n2 3 0.5\n",
    "edge lists": "*Network a path\n*Vertices 4\n*Edgeslist\n2 1 3\n",
    "arc lists": "*VERTICES 4\n*Arcslist\n1 2\n\n% more\n*Edgeslist\n3 2\n4\n",
    "arcs, then edges": '*Vertices 4\n*Arcs :1 "likes"\n1 2 1\n*Edges\n3 2 1\n',
    "shared labels": '*Vertices 4\n1 "a"\n2 "b"\n3 "a"\n4 "O\'Hare"\n*Edges\n1 2\n2 3\n',
    "some labels": ' *Vertices 4\n 2 "1"\n *Edges\n 1 2\n 2 3\n',
    "matrix": "*Vertices 4\n*Matrix\n0 1.5 0 0\n0 0 1 0\n0 0 0 0\n0 0 0 0\n",
    "gml without labels": gml(
        "node [ id 1 ] node [ id 2 ] node [ id 3 ] node [ id 4 ]", ["12", "21", "12", "23"]
    ),
    "gml with shared labels": gml(
        "\n".join(f'node [ id {i} label "x" ]' for i in "1234"), ["12", ("2", "3e+00")]
    ),
}


@pytest.mark.parametrize("form", PATHS)
def test_no_section_is_dropped_and_no_nodes_are_merged(write, form):
    assert content_of(dj.read_graph(write(PATHS[form]))) == PATH


def test_a_two_mode_pajek_matrix(write):
    graph = dj.read_graph(write("*Vertices 5 2\n*Matrix\n1 0 1\n0 1 0\n"))
    assert content_of(graph)[1] == set(map(frozenset, [(1, 3), (1, 5), (2, 4)]))


ONE = '<graph><node id="a"/><node id="b"/><edge source="a" target="b"/></graph>'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("*Vertices 3\n1 a\n2 b\n", "vertices and then edges"),
        ("*Vertices 3\n*Edges\n1 2\n2", "only one vertex"),
        ("*Vertices 3\n*Edges\n1 4\n", "declares 3 vertices and uses 4"),
        ("*Vertices 3\n*Edges\n1 2\nsecond part\n2 3\n", "line 4"),
        ("*Vertices 3\n*Matrix\n0 1 0\n1 0 0\n", "truncated"),
        ("*Vertices 2\n*Edges\n1 2\n" * 2, "one Pajek network"),
        (f"*Vertices {10**9}\n*Edges\n1 2\n", "limits"),
        (gml("node [ id 1 ]", []) * 2, "more than one graph"),
        (gml("node [ id 1 ]", ["12"]), "undefined target"),
        (f"<graphml>{ONE * 2}</graphml>", "several or nested"),
        (f'<graphml><graph><node id="c">{ONE}</node></graph></graphml>', "several or nested"),
        (f"<graphml>{ONE}", "truncated"),
        ("# a comment\ndigraph G {\n a -> b\n}\n", "not delimited text"),
    ],
)
def test_part_of_a_network_is_never_returned(write, text, message):
    with pytest.raises(ValueError, match=message):
        dj.read_graph(write(text))


def lists(network, separator=" "):
    return "".join(separator.join(map(str, [node, *network[node]])) + "\n" for node in network)


@pytest.mark.parametrize("separator", [" ", "\t", ","])
@pytest.mark.parametrize(
    "build", [nx.petersen_graph, nx.karate_club_graph, nx.bull_graph, nx.florentine_families_graph]
)
def test_an_adjacency_list_is_read_once_named_and_otherwise_names_the_option(
    write, build, separator
):
    for text in (lists(build(), separator), "\n".join(nx.generate_adjlist(build(), separator))):
        path = write(text)
        assert content_of(dj.read_graph(path, format="adjlist")) == content_of(build())
        for reader in (dj.read_graph, read_data):
            with pytest.raises(ValueError, match="format='adjlist'"):
                reader(path)


def test_ragged_rows_far_down_name_the_option(write):
    path = write("".join(f"{i} {i + 1}\n" for i in range(300)) + "7 8 9\n")
    with pytest.raises(ValueError, match="line 301 .*format='adjlist'"):
        dj.read_graph(path)
    assert [dj.read_graph(path, format=f).num_edges for f in ("adjlist", "edgelist")] == [301, 300]


@pytest.mark.parametrize("names", [list("abcd"), [10, 20, 30, 40], [0, 1, 2, 3], ["a", "b"]])
@pytest.mark.parametrize("weight", [1, 2.5])
def test_an_adjacency_table_is_aligned_by_label(write, names, weight):
    network = nx.path_graph(names, nx.DiGraph)
    frame = weight * nx.to_pandas_adjacency(network)
    for order in [*list(itertools.permutations(names))[::7], names[::-1]]:
        for table in (frame[list(order)], frame.loc[list(order)]):
            texts = [table.to_csv(), table.to_csv(index_label="node", sep=";", decimal=",")]
            for source in (table, *(write(text, f"{i}.csv") for i, text in enumerate(texts))):
                graph = dj.read_graph(source)
                assert content_of(graph) == content_of(network)
                assert graph.labels.tolist() == table.index.tolist()


def test_labels_that_r_has_respelled_are_aligned(write):
    graph = dj.read_graph(write('"","X7","Cy","Bo.Wu"\n"Bo Wu",1,0,0\n"7",0,1,0\n"Cy",0,0,0\n'))
    assert content_of(graph) == content_of(nx.path_graph(["Bo Wu", "7", "Cy"]))


@pytest.mark.parametrize(
    "text",
    [
        "c,b,a,\n1,1,0,a\n0,0,1,b\n0,0,1,c\n",
        ",who,C,B,A,note\n0,a,1,1,0,x\n1,b,0,0,1,x\n2,c,0,0,1,y\n",
    ],
)
def test_the_rows_labels_may_stand_in_another_column(write, text):
    assert content_of(read_data(write(text))) == content_of(nx.path_graph("bac"))


def test_labels_on_one_side_are_kept(write):
    for text in ["a,b,c\n0,1,0\n0,0,1\n0,0,0\n", ",V1,V2,V3\na,0,1,0\nb,0,0,1\nc,0,0,0\n"]:
        assert content_of(dj.read_graph(write(text))) == content_of(nx.path_graph("abc"))


@pytest.mark.parametrize("shape", [(3, 4), (4, 3), (3, 3), (5, 2), (2, 6)])
@pytest.mark.parametrize("corner", [None, "person"])
def test_a_table_of_two_sets_of_nodes_is_refused(write, shape, corner):
    frame = pd.DataFrame(
        np.tri(*shape, dtype=int), list("pqrst")[: shape[0]], list("abcdef")[: shape[1]]
    )
    for source in (frame, write(frame.to_csv(index_label=corner))):
        with pytest.raises(ValueError, match="same nodes|one set of nodes"):
            dj.read_graph(source)


@pytest.mark.parametrize("sizes", [[3, 3], [2, 2, 2]])
@pytest.mark.parametrize("data", [True, False])
def test_nodes_that_are_tuples_are_read_whole_or_refused(tmp_path, sizes, data):
    network, path = nx.grid_graph(sizes), tmp_path / "grid"
    for delimiter, reader in itertools.product(" ,", (dj.read_graph, dj.read_matrix, read_data)):
        nx.write_edgelist(network, path, delimiter=delimiter, data=data)
        with pytest.raises(ValueError, match="line 1 .* brackets"):
            reader(path)
    nx.write_edgelist(network, path, delimiter="\t", data=data)
    assert content_of(dj.read_graph(path)) == content_of(nx.relabel_nodes(network, str))


def test_a_dataframe_of_edges_is_no_adjacency_matrix():
    for edges in ([(1, 2, 1), (2, 3, 1), (3, 1, 1)], [("a", "b", 1), ("b", "c", 1), ("c", "a", 1)]):
        with pytest.raises((ValueError, TypeError), match="adjacency matrix"):
            dj.read_graph(pd.DataFrame(edges, columns=["source", "target", "weight"]))


def test_masked_entries_are_refused():
    masked = np.ma.masked_equal([[0, 1, 9], [1, 0, 1], [9, 1, 0]], 9)
    for call in (
        dj.read_graph,
        lambda x: sliding_windows(x, 2),
        lambda x: sliding_windows(list(x), 2),
        lambda x: sliding_windows([tuple(row) for row in x], 2),
        lambda x: dj.read_graph(x[:, :2]),
        lambda x: dj.Graph.from_edges(x[:, :2]),
        lambda x: dj.Graph([0, 0, 0, 0], [], labels=x[0]),
    ):
        with pytest.raises(ValueError, match="masked entries"):
            call(masked)
    assert dj.read_graph(np.ma.asarray(masked.filled(0))).num_edges == 2
