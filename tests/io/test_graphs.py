import ast
import bz2
import gzip
import io
import lzma

import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import depjax as dj
from depjax.io import read_data

pytestmark = pytest.mark.filterwarnings("error")

PAIRS = [(1, 2), (2, 3), (3, 1), (3, 40), (40, 5)]
NAMES = [("José", "Zoë"), ("Zoë", "Müller"), ("Müller", "José"), ("Müller", "Bo"), ("Bo", "Al")]
KARATE = nx.Graph(nx.karate_club_graph().edges)
ADJACENCY = nx.to_scipy_sparse_array(KARATE, nodelist=range(34))


def edges(graph):
    rows, columns = graph.adjacency().nonzero()
    return as_set(zip(graph.labels[rows].tolist(), graph.labels[columns].tolist(), strict=True))


def as_set(pairs):
    return set(map(frozenset, pairs))


def lines(pairs, form):
    return "".join(form.format(*pair) + "\n" for pair in pairs)


@pytest.mark.parametrize(
    ("name", "counts"),
    {
        "facebook100/Caltech36.mat": (769, 16_656, 762, 16_651),
        "facebook100/UCLA26.mat": (20_467, 747_613, 20_453, 747_604),
        "facebook100/Wisconsin87.mat": (23_842, 835_952, 23_831, 835_946),
        "graphs/Caltech36.txt": (769, 16_656, 762, 16_651),
        "graphs/ca-GrQc.txt": (5_242, 14_484, 4_158, 13_422),
        "graphs/ca-netscience.mtx": (379, 914, 379, 914),
        "graphs/cora.edges": (2_708, 5_278, 2_485, 5_069),
        "graphs/out.moreno_propro_propro.txt": (1_870, 2_203, 1_458, 1_948),
        "graphs/flights-airport.csv": (305, 2_834, 305, 2_834),
        "graphs/dolphins.gml": (62, 159, 62, 159),
        "graphs/USAir97.net": (332, 2_126, 332, 2_126),
        "graphs/karate.adjlist": (34, 78, 34, 78),
    }.items(),
)
@pytest.mark.slow
def test_real_graphs_give_their_counts(data_dir, name, counts):
    for graph in (dj.read_graph(data_dir / name), read_data(data_dir / name)):
        largest = graph.largest_component()
        assert (graph.num_nodes, graph.num_edges, largest.num_nodes, largest.num_edges) == counts


LAYOUTS = {
    "spaces": ("", "{} {}", ""),
    "aligned": ("", "  {:>8}   {:>8} ", ""),
    "tabs": ("", "{}\t{}", ""),
    "commas": ("", "{},{}", ""),
    "comma and space": ("", "{}, {}", ""),
    "semicolons": ("", "{};{}", ""),
    "bars": ("", "{}|{}", ""),
    "quoted": ("", '"{}","{}"', ""),
    "trailing separator": ("", "{},{},", ",,\n"),
    "comments": ("# one, two\n% three\n// four\n\n", "{} {}", "# the end\n"),
    "trailing comments": ("", "{} {}  # met in 2001", ""),
    "blank lines": ("\n \n", "{} {}\n", "\n\n"),
    "header": ("Source,Target\n", "{},{}", ""),
    "numbered header": ("node1 node2\n", "{} {}", ""),
    "ends in later columns": ("weight,target,source\n", "0.5,{1},{0}", ""),
    "title": ("Friends of the club\n\nfrom,to\n", "{},{}", ""),
    "sep line": ("sep=;\nfrom;to\n", "{};{}", ""),
    "weights": ("", "{} {} 0.25", ""),
    "decimal commas": ("", "{};{};0,25", ""),
    "time stamps": ("", "{},{},1,2020-01-05 10:07", ""),
    "networkx": ("", "{} {} {{'weight': 3, 'kind': 'a b'}}", ""),
    "total": ("from,to,n\n", "{},{},2", "Total,,10\n"),
}


@pytest.mark.parametrize("pairs", [PAIRS, NAMES], ids=["numbers", "names"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_clean_graph(write, layout, pairs):
    head, form, foot = LAYOUTS[layout]
    assert edges(dj.read_graph(write(head + lines(pairs, form) + foot))) == as_set(pairs)


@pytest.mark.parametrize("pairs", [PAIRS, NAMES], ids=["numbers", "names"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_line_endings(write, pairs, ending, encoding):
    content = lines(pairs, "{},{}").strip().replace("\n", ending).encode(encoding)
    for saved in (content, *(kind.compress(content) for kind in (gzip, bz2, lzma))):
        assert edges(dj.read_graph(write(saved))) == as_set(pairs)


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("a#1 b\nb c\n", [("a#1", "b"), ("b", "c")]),
        ("1,2\n2,3\n", [(1, 2), (2, 3)]),
        ("1 2", [(1, 2)]),
        ("a b # old\nb c\nc d\n", ["ab", "bc", "cd"]),
        ("node1 node2\nnode3 node4\n", [("node1", "node2"), ("node3", "node4")]),
        ("Name 1,Name 2\na,b\n", ["ab"]),
        ("u v\nv w\n", ["uv", "vw"]),
        ("from,to\nup,to\nto,be\n", [("up", "to"), ("to", "be")]),
        ("from,to\na,b\nfrom,to\nb,c\n", ["ab", "bc"]),
        ("person,friend\n1,2\n2,3\n", [(1, 2), (2, 3)]),
        (",a,b\n0,5,6\n1,6,7\n", [(5, 6), (6, 7)]),
        ('"Lee, Ann",Bo Wu\nBo Wu,Cy\n', [("Lee, Ann", "Bo Wu"), ("Bo Wu", "Cy")]),
        ("New York\tBoston\nBoston\tSan Jose\n", [("New York", "Boston"), ("Boston", "San Jose")]),
        ("1.000000000000000000e+00 2.0\n2 3\n", [(1, 2), (2, 3)]),
        ("1 2\n2 3 0.5\n3 4\n", [(1, 2), (2, 3), (3, 4)]),
        ("-1 0\n0 1\n", [(-1, 0), (0, 1)]),
        (f"{2**53} {2**53 + 1}\n", [(2**53, 2**53 + 1)]),
        (f"{2**70} {2**70 + 1}\n1 {2**70}\n", [(2**70, 2**70 + 1), (1, 2**70)]),
        ("1 a\n2 a\n2 b\n", [("1", "a"), ("2", "a"), ("2", "b")]),
        ("0 1 0 0\n1 0 1 1\n0 1 0 0\n0 1 0 0\n", [(0, 1), (1, 2), (1, 3)]),
    ],
)
def test_small_files(write, text, pairs):
    assert edges(dj.read_graph(write(text))) == as_set(pairs)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("1 2\n3 3\n", "dropped 1 loop"),
        ("1 2\n1 2\n1 2\n", "dropped 2 repeated edges"),
        ("1 2\n2 1\n2 3\n", "merging 1 pair of opposite edges"),
        ("1 2 5\n2 3 7\n", "beside 1 other column"),
        ("from,to,weight\n1,2,0\n2,3,1\n", "left out 1 pair of weight 0"),
    ],
)
def test_what_is_merged_or_dropped_is_noted(write, text, note):
    assert any(note in kept for kept in dj.read_graph(write(text)).notes)


@pytest.mark.parametrize(
    ("text", "message", "readings"),
    [
        ("007 1\n7 2\n", "'007' and '7'", {"text_ids=True": (4, 2), "text_ids=False": (3, 2)}),
        ("ann bob\nAnn cy\nbob cy\n", "'ann' and 'Ann'", {"text_ids=True": (4, 3)}),
        ("DE FR\nFR NA\nZA DE\n", "line 2: 'NA'", {"text_ids=True": (4, 3)}),
        (
            "follower,followee\na,b\nb,c\nc,a\n",
            "line 1",
            {"header=True": (3, 3), "header=False": (5, 4)},
        ),
        (
            "5 6\n0 1\n1 2\n2 3\n3 4\n4 0\n0 2\n",
            "numbers of nodes and edges",
            {"skip_rows=1": (5, 6), "header=False": (7, 7)},
        ),
        ("90 3\n1 2 0.5\n2 3 1.5\n3 1 2.5\n", "numbers of nodes", {"skip_rows=1": (3, 3)}),
        ("a b\n#python b\nb c\n", "line 2", {"comments=False": (4, 3), "comments=True": (3, 2)}),
        (
            "1 2 1\n1 3 0\n2 3 1\n",
            "column 3 holds zeros",
            {"columns=[1, 2, 3]": (3, 2), "columns=[1, 2]": (3, 3)},
        ),
        (
            "from,to,met\na,b,True\na,c,False\n",
            "column 3 holds zeros",
            {"columns=[1, 2, 3]": (3, 1), "columns=[1, 2]": (3, 2)},
        ),
        (
            "1 2 3\n2 3 4\n3 4 1\n4 1 2\n",
            "two ways",
            {"format='adjlist'": (4, 6), "format='edgelist'": (4, 4)},
        ),
    ],
)
def test_a_file_with_two_readings_is_refused_with_the_option_for_each(
    write, text, message, readings
):
    path = write(text)
    with pytest.raises(ValueError, match=message) as refusal:
        dj.read_graph(path)
    for option, counts in readings.items():
        assert option in str(refusal.value)
        name, value = option.split("=")
        graph = dj.read_graph(path, **{name: ast.literal_eval(value)})
        assert (graph.num_nodes, graph.num_edges) == counts


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("#source target\nann bob\nbob cy\n# the end\n", (3, 2)),
        ("1 2\n#2 4\n2 3\n", (3, 2)),
        ("1 2 1\n2 3 1\n3 4 2\n", (4, 3)),
        ("a b friend\nb c foe\nc d friend\n", (4, 3)),
        ("from,to,time\n1,2,0\n2,3,5\n", (3, 2)),
        ("% bip unweighted\n% 5 3 3\n1 1\n1 2\n2 2\n3 2\n3 3\n", (6, 5)),
    ],
)
def test_the_clean_twins_of_those_files_are_read(write, text, counts):
    graph = dj.read_graph(write(text))
    assert (graph.num_nodes, graph.num_edges) == counts


@pytest.mark.parametrize("text", ["a knows b\nb likes c\n", "900 1 2\n900 2 3\n920 3 1\n"])
def test_nodes_in_other_columns_than_the_first_two_are_asked_about(write, text):
    with pytest.raises(ValueError, match="column 3 could hold nodes.*--column"):
        dj.read_graph(write(text))


@pytest.mark.parametrize("form", ["csv", "names", "braces", "gml", "graphml", "pajek", "object"])
def test_a_pair_of_weight_zero_is_no_edge(write, form):
    pairs = nx.complete_graph(34)
    nx.set_edge_attributes(pairs, {e: int(e in KARATE.edges) for e in pairs.edges}, "weight")
    table = nx.to_pandas_edgelist(pairs)
    sources = {
        "csv": lambda: write(table.to_csv(index=False)),
        "names": lambda: write(lines(table.values, "n{};n{};{},0").join(["from;to;Weight\n", ""])),
        "braces": lambda: write(saved(lambda f: nx.write_edgelist(pairs, f))),
        "object": lambda: pairs,
    }
    stored = lambda: write(saved(lambda f: getattr(nx, f"write_{form}")(pairs, f)))  # noqa: E731
    graph = dj.read_graph(sources.get(form, stored)())
    assert (graph.num_nodes, graph.num_edges) == (34, 78)


def test_zeros_beside_an_array_of_pairs_are_asked_about():
    rows = np.array([[1, 2, 1], [2, 3, 0], [3, 4, 1], [4, 1, 1]])
    with pytest.raises(ValueError, match="column 3 holds zeros"):
        dj.read_graph(rows)
    assert [dj.read_graph(rows, columns=c).num_edges for c in ([1, 2, 3], [1, 2])] == [3, 4]


def test_a_node_seen_only_in_a_loop_is_isolated(write):
    assert dj.read_graph(write("1 2\n3 3\n")).degrees.tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2\n2 3\n3", "line 3 .* only one node"),
        ("1,2\n,3\n3,4\n", "line 2 .* only one node"),
        ("1 2\n2 nan\n3 4\n", "line 2: 'nan' is not a number"),
        ("1 2\n2 3.5\n3 4\n", "line 2: the id '3.5' is not a plain integer"),
        ("1,2\n1.23457E+14,3\n", "line 2: .* lost digits"),
        ("1 2\n2 3\nsecond part\n3 4\n4 5\n", "line 3 .* is not an edge"),
        ("1 2\n2 3 4 5\n2 4\n", "line 2 .* one edge a line"),
        ("ann bob\nbob mary ann\nann cy\n", "line 2 .* one edge a line"),
        ("1 2 3 4 5 6\n2 3 4 5 6 7\n", "line 1 .* too many for an edge"),
        ('a,b\n"b,c\nc,d\n', "line 2 has a stray quote"),
        ("1,2,x\n" * 300 + '2,3,"y\n3,4,z\n', "line 301 has a stray quote"),
        ("source,target\n", "no edges"),
        ("target,weight\na,1.5\nb,2\n", "'weight', hardly a node"),
        ("# nothing\n\n", "no data"),
        ('<?xml version="1.0"?>\n<gexf a="b">\n', "not delimited text"),
        ('<?xml version="1.0"?>\n<graphml a="b">\n', "GraphML is truncated"),
        ("*Vertices 2\n1 a\n2 b\n*Edges\n1", "Pajek"),
        ("graph [\n node [\n", "GML"),
        (b"PAR1\x15\x04\x15\x20", "a Parquet file"),
        (bz2.compress(b"1 2\n" * 99)[:-9], "bz2 data is truncated"),
        (lzma.compress(b"1 2\n" * 99)[:-20], "xz data is truncated"),
        ("version https://git-lfs.github.com/spec/v1\nsize 12\n", "git-lfs"),
    ],
)
def test_faults_name_the_line_and_the_cause(write, text, message):
    with pytest.raises(ValueError, match=f"data.txt: .*{message}"):
        dj.read_graph(write(text))


def test_a_fault_far_down_is_found(write):
    text = lines(((i, i + 1) for i in range(5000)), "{}\t{}")
    with pytest.raises(ValueError, match="line 5003 "):
        dj.read_graph(write("# a\n# b\n" + text + "7\n" + text))


@pytest.mark.parametrize(
    ("text", "options", "pairs"),
    [
        ("007 1\n7 1.5\n", {"text_ids": True}, [("007", "1"), ("7", "1.5")]),
        ("who whom\na b\n", {"header": True}, ["ab"]),
        ("from to\na b\n", {"header": False}, [("from", "to"), "ab"]),
        ("3 1\n1 2\n", {"skip_rows": 1}, [(1, 2)]),
        ("a:b\nb:c\n", {"separator": ":"}, ["ab", "bc"]),
        ("9 1 2\n8 2 3\n", {"columns": [2, 3]}, [(1, 2), (2, 3)]),
        ("day,p,q\n9,1,2\n8,2,3\n", {"columns": ["p", "Q"]}, [(1, 2), (2, 3)]),
        ("n,p,q\n9,a,b\n8,b,c\n", {"columns": ["p", "q"]}, ["ab", "bc"]),
    ],
)
def test_options_settle_a_doubt(write, text, options, pairs):
    assert edges(dj.read_graph(write(text), **options)) == as_set(pairs)


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


FORMATS = {
    "market": lambda f: scipy.io.mmwrite(f, ADJACENCY, symmetry="general"),
    "symmetric pattern": lambda f: scipy.io.mmwrite(f, ADJACENCY, "", "pattern", None, "symmetric"),
    "dense market": lambda f: scipy.io.mmwrite(f, ADJACENCY.toarray()),
    "mat": lambda f: scipy.io.savemat(f, {"local_info": np.ones((34, 7)), "A": 1.0 * ADJACENCY}),
    "packed mat": lambda f: scipy.io.savemat(f, {"W": ADJACENCY > 0}, do_compression=True),
    "suitesparse": lambda f: scipy.io.savemat(f, {"Problem": {"name": "x", "A": 1.0 * ADJACENCY}}),
    "sparse npz": lambda f: scipy.sparse.save_npz(f, ADJACENCY),
    "npz": lambda f: np.savez(f, features=np.ones((34, 3)), adj=ADJACENCY.toarray()),
    "edge index": lambda f: np.savez(f, edge_index=np.array(KARATE.edges).T),
    "npy": lambda f: np.save(f, ADJACENCY.toarray()),
    "npy pairs": lambda f: np.save(f, np.array(KARATE.edges)),
    "savetxt": lambda f: np.savetxt(f, ADJACENCY.toarray()),
    "networkx": lambda f: nx.write_edgelist(nx.karate_club_graph(), f),
    "pandas": lambda f: nx.to_pandas_edgelist(KARATE).to_csv(f),
    "pandas adjacency": lambda f: nx.to_pandas_adjacency(KARATE, range(34)).to_csv(f),
    "booleans": lambda f: np.savetxt(f, ADJACENCY.toarray() > 0, "%s"),
    "pandas booleans": lambda f: nx.to_pandas_adjacency(KARATE, range(34), bool).to_csv(f),
}


@pytest.mark.parametrize("form", FORMATS)
def test_files_that_other_libraries_write(write, form):
    content = saved(FORMATS[form])
    for stored in (content, gzip.compress(content)):
        assert edges(dj.read_graph(write(stored))) == as_set(KARATE.edges)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_scipy_objects(form):
    for matrix in (ADJACENCY, scipy.sparse.csr_matrix(scipy.sparse.triu(ADJACENCY))):
        assert edges(dj.read_graph(matrix.asformat(form))) == as_set(KARATE.edges)


def test_a_stored_zero_is_no_edge_and_nan_is_refused():
    assert dj.read_graph(scipy.sparse.coo_array(([0, 2], ([0, 1], [1, 2])), (3, 3))).num_edges == 1
    with pytest.raises(ValueError, match=r"entry \[0, 1\] is nan"):
        dj.read_graph(np.array([[0, np.nan], [1, 0]]))


def test_networkx_objects():
    network = nx.MultiDiGraph([("a", (0, 1)), ("a", (0, 1)), ((0, 1), "a"), (3, 3), (4, 5)])
    network.add_node("alone")
    graph = dj.read_graph(network)
    said = " ".join(graph.notes)
    assert (graph.labels.tolist(), edges(graph)) == (list(network), as_set([("a", (0, 1)), (4, 5)]))
    assert all(part in said for part in ["1 loop", "1 repeated edge", "directions"])


def test_several_candidates_need_a_choice(write):
    path = write(saved(lambda f: np.savez(f, early=1 - np.eye(3), late=1 - np.eye(4))))
    with pytest.raises(ValueError, match=r"'early'.*'late'.*--variable"):
        dj.read_graph(path)
    with pytest.raises(ValueError, match="did you mean 'late'"):
        dj.read_graph(path, variable="lat")
    assert dj.read_graph(path, variable="late").num_edges == 6


def test_from_edges_agrees_with_networkx():
    pairs = np.random.default_rng(0).integers(60, size=(50, 2))
    network = nx.Graph(pairs.tolist())
    network.remove_edges_from(list(nx.selfloop_edges(network)))
    graph = dj.Graph.from_edges(pairs, 60)
    largest = network.subgraph(max(nx.connected_components(network), key=len))
    assert edges(graph) == as_set(network.edges)
    assert edges(graph.largest_component()) == as_set(largest.edges)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dj.Graph.from_edges([(0, -1)]), "from 0"),
        (lambda: dj.Graph.from_edges([(0, 10**12)]), "read_graph takes any ids"),
        (lambda: dj.Graph.from_edges([(0, 1.5)]), "whole numbers"),
        (lambda: dj.Graph.from_edges([(0, 3)], 2), "num_nodes must be at least 4"),
        (lambda: dj.Graph([0, 1, 1], [1], [0, 1]), "symmetric"),
        (lambda: dj.read_graph([(0, 1)]), "Graph.from_edges"),
        (lambda: dj.read_graph(np.ones((4, 5))), "square"),
    ],
)
def test_wrong_objects_are_refused(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


@pytest.mark.parametrize(
    "pairs",
    [
        [("True", "False"), ("False", "Maybe")],
        [("True", "False"), ("False", "Maybe"), ("True", "Maybe")],
        [("a", "True"), ("True", "b"), ("b", "False")],
        [("Maybe", "True"), ("True", "False")],
    ],
)
def test_true_and_false_stay_names_in_an_edge_list(write, pairs):
    for head, form in [("", "{} {}"), ("", "{} {} 0.5"), ("from,to\n", "{},{}")]:
        path = write(head + lines(pairs, form))
        assert edges(dj.read_graph(path)) == edges(read_data(path)) == as_set(pairs)


def test_a_table_of_true_and_false_is_no_edge_list_unless_its_header_says_so(write):
    assert read_data(write("source,target\nTrue,False\n")).labels.tolist() == ["False", "True"]
    with pytest.raises(ValueError, match="looks like a matrix"):
        dj.read_graph(write("True,False,True\nFalse,True,True\n" * 2))


@pytest.mark.parametrize(
    ("head", "form"),
    [
        ("p edge 41 5\n", "e {} {}"),
        ("c a graph\nc\nc 5 6\n\np col 41 5\nn 1 7\n", "e\t{}\t{} \r\nc so"),
        ("c roads\np sp 41 10\nc arcs\n", "a {0} {1} 7\na {1} {0} 7"),
        ("p min 41 5\nn 1 4\n", "a {} {} 0 4 2"),
    ],
)
def test_dimacs_files_keep_their_isolated_nodes(write, head, form):
    path = write(head + lines(PAIRS, form))
    for graph in (dj.read_graph(path), read_data(path)):
        assert (edges(graph), graph.labels.tolist()) == (as_set(PAIRS), list(range(1, 42)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("c x\np edge 3 2\ne 1 2\ne 2\n", "line 4"),
        ("p edge 3 2\ne 1 2\ne 2 4\n", "nodes 1 to 3, and uses 4"),
        ("p edge 3 1\ne 1 2\np edge 3 1\ne 2 3\n", "one line that starts with p"),
        ("p edge 999999999999 1\ne 1 2\n", "past the limits"),
    ],
)
def test_faulty_dimacs_files_are_refused(write, text, message):
    with pytest.raises(ValueError, match=message):
        dj.read_graph(write(text))


@pytest.mark.parametrize(
    ("head", "form", "pairs"),
    [
        ("", "e {} {}", PAIRS),
        ("", "e {} {}", [(1, 2), (3, 4)]),
        ("", "a {} {} 7", PAIRS),
        ("", "friend {} {}", NAMES),
        ("", "rated {} {}", [(1, 70), (1, 80), (2, 70)]),
        ("kind,p,q\n", "road,{},{}", PAIRS),
        ("c one\nc two\np other 40 5\n", "e {} {}", PAIRS),
    ],
)
def test_one_word_before_two_columns_of_ids_is_asked_about(write, head, form, pairs):
    path = write(head + lines(pairs, form))
    with pytest.raises(ValueError, match=r"columns=\[2, 3\].*columns=\[1, 2\]") as refusal:
        dj.read_graph(path)
    skip_rows = head.count("\n") if "skip_rows=3" in str(refusal.value) else 0
    assert edges(dj.read_graph(path, columns=[2, 3], skip_rows=skip_rows)) == as_set(pairs)
    star = dj.read_graph(path, columns=[1, 2], skip_rows=skip_rows)
    assert star.degrees.max() == star.num_edges == len({a for a, _ in pairs})


@pytest.mark.parametrize(
    "text",
    [
        "e 1\ne 2\ne 3\n",
        "hub a 1\nhub b 2\nhub c 1\n",
        "hub 1 0.5\nhub 2 1\nhub 3 2\n",
        "hub 1 10\nhub 2 25\nhub 3 10\n",
        "hub 1 1\nhub 2 1\nhub 3 1\n",
        "hub a friend\nhub b foe\nhub c friend\n",
        "p,q,weight\nhub,1,2\nhub,2,3\nhub,3,1\n",
        "from,to,n\nhub,1,2\nhub,2,3\nhub,3,1\n",
        "0 1 2\n0 2 3\n0 3 1\n",
    ],
)
def test_a_star_is_read(write, text):
    assert sorted(dj.read_graph(write(text)).degrees.tolist()) == [1, 1, 1, 3]
