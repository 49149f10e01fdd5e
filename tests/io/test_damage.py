"""Missing, damaged and oversized files, and seeded fuzzing. DEPJAX_FUZZ multiplies its length."""

import contextlib
import gzip
import io
import os
import random
import struct
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import depjax as dj
from depjax.io import read_data

pytestmark = pytest.mark.filterwarnings("error")

READERS = [dj.read_graph, dj.read_matrix, read_data]
ROUNDS = 150 * int(os.environ.get("DEPJAX_FUZZ", "1"))
MIB = 2**20
RING = np.roll(np.eye(6), 1, 0) + np.roll(np.eye(6), -1, 0)
SPARSE = scipy.sparse.csc_array(RING)
BANNER = "%%MatrixMarket matrix coordinate pattern general\n"


def saved(save, *arguments, **options):
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


BINARY = {
    "npy": saved(np.save, RING),
    "npz": saved(np.savez, A=RING),
    "sparse npz": saved(scipy.sparse.save_npz, SPARSE),
    "mat": saved(scipy.io.savemat, {"Problem": {"A": SPARSE, "name": "ring"}}),
    "packed mat": saved(scipy.io.savemat, {"A": RING}, do_compression=True),
    "gzip": gzip.compress(b"1 2\n2 3\n" * 9, mtime=0),
}
TEXT = {
    "edges": b"# a graph\n1 2\n2 3\n3 10\n10 1\n",
    "names": b'from,to,n\n"a, b",c,1\nc,d,2\nd,e,3\n',
    "table": b"Title\n\nyear;a;b\n1990;1,5;2\n1991;2,5;3\n1992;1.000,5;4\nTotal;5;9\n",
    "series": b"Year Jan Feb\n----\n1990 1.5 2\n1991 2.5 3\n1992 4\nA note\n",
    "square": b",a,b,c\na,0,1,1\nb,1,0,0\nc,1,0,0\n",
    "market": saved(scipy.io.mmwrite, SPARSE),
    "dense market": saved(scipy.io.mmwrite, RING),
    "libsvm": b"1 1:0.5 3:2\n-1 2:1 3:4\n",
    "gml": b'graph [\nnode [ id 1 label "a" ]\nnode [ id 2 ]\nedge [ source 1 target 2 ]\n]\n',
    "graphml": b'<graphml><graph><node id="1"/><edge source="1" target="1"/></graph></graphml>',
    "pajek": b'*Vertices 3\n1 "a"\n*Arcs\n1 2 1\n*Edgeslist\n2 1 3\n',
}
PIECES = [
    *(bytes([byte]) for byte in b'\n\r\t ,;|"#%-.e0179{\0\xff'),
    *(b"nan", b"1e999", b"9" * 13, b"9" * 30, b"\xef\xbb\xbf", b"Total", b"\xff\xff\xff\x7f"),
    *(text.encode() for text in ["²", "−", "\xa0", "٣", "\n\n"]),
]
OPTIONS = [
    *[{}] * 4,
    *({"header": True}, {"header": False}, {"skip_rows": 2}, {"columns": [2, 1]}),
    *({"window": 2}, {"labels": 1}, {"decimal": ","}, {"separator": ","}, {"text_ids": True}),
    {"format": "adjlist"},
]


@contextlib.contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 64 * MIB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("reader", READERS)
def test_a_missing_file_and_a_folder(tmp_path, reader):
    with pytest.raises(FileNotFoundError, match=r"cannot read .*absent\.csv: No such file"):
        reader(tmp_path / "absent.csv")
    with pytest.raises(IsADirectoryError, match="it is a folder"):
        reader(tmp_path)


def workbook(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")


REFUSED = {
    "is empty": b"",
    "only blank lines": b"\xef\xbb\xbf \r\n",
    "a binary file": random.Random(0).randbytes(5000),
    "line 101 has a NUL byte": b"1 2\n" * 100 + b"\0\0",
    "text is truncated": "1 2\n".encode("utf-16")[:-1],
    "compressed twice": gzip.compress(BINARY["gzip"]),
    "save the sheet as CSV": saved(workbook),
    "'-v7'": b"MATLAB 7.3 MAT-file".ljust(600),
    "pickled objects": saved(np.save, np.array([{}, {}])),
    "expected real numbers": saved(np.save, RING * 1j),
    "promises 3 entries": f"{BANNER}3 3 3\n1 2\n".encode(),
    "not valid Matrix Market: Line 3": f"{BANNER}3 3 1\n1 4\n".encode(),
}


@pytest.mark.parametrize("message", REFUSED)
def test_unreadable_files_get_their_cause(write, message):
    for reader in READERS:
        with pytest.raises(ValueError, match=f"data.txt: .*{message}"):
            reader(write(REFUSED[message]))


@pytest.mark.parametrize("form", BINARY)
def test_a_binary_file_cut_anywhere_is_refused(write, form):
    for length in range(12, len(BINARY[form]) - 8, 7):
        with pytest.raises(ValueError, match=r"truncated|cut off|no array"):
            dj.read_graph(write(BINARY[form][:length]))


def gzip_bomb(file):
    file.write(gzip.compress(b"1 2\n" * MIB) * 1024)


def npz_bomb(file):
    archive = zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED)
    with archive, archive.open("A.npy", "w") as member:
        header = {"descr": "|u1", "fortran_order": False, "shape": (260, MIB)}
        np.lib.format.write_array_header_1_0(member, header)
        for _ in range(260):
            member.write(bytes(MIB))


def mat_bomb(file):
    stream = zlib.compressobj()
    first, block = (stream.compress(bytes(MIB)) + stream.flush(zlib.Z_FULL_FLUSH) for _ in "ab")
    data = first + block * 4095
    file.write(BINARY["mat"][:128] + struct.pack("=II", 15, len(data)) + data)


@pytest.mark.parametrize("bomb", [gzip_bomb, npz_bomb, mat_bomb])
@pytest.mark.slow
def test_decompression_bombs_are_refused_in_little_memory(write, bomb):
    path = write(saved(bomb))
    with little_memory(), pytest.raises(ValueError, match="decompression bomb"):
        read_data(path)


def test_huge_ids_in_an_edge_list_just_work(write):
    with little_memory():
        graph = dj.read_graph(write(f"1 {10**12}\n{10**12} 5\n"))
    assert (graph.labels.tolist(), graph.degrees.tolist()) == ([1, 5, 10**12], [1, 1, 2])


HUGE = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
CLAIMS = {
    "nodes": f"{BANNER}{10**12} {10**12} 1\n1 {10**12}\n",
    "isolated nodes": f"{BANNER}{10**8} {10**8} 1\n1 2\n",
    "entries": f"{BANNER}3 3 {10**12}\n1 2\n",
    "dense market": "%%MatrixMarket matrix array real general\n1000000 1000000\n1\n",
    "npy": saved(np.lib.format.write_array_header_1_0, HUGE),
    "npz": saved(scipy.sparse.save_npz, scipy.sparse.coo_array(([1], ([0], [1])), (10**12,) * 2)),
}


@pytest.mark.parametrize("claim", CLAIMS)
def test_huge_claims_are_refused_in_little_memory(write, claim):
    for reader in READERS:
        with little_memory(), pytest.raises(ValueError, match=r"limits|promises|2 GiB"):
            reader(write(CLAIMS[claim]))


@pytest.mark.parametrize("index", [10**8, 2**31, 10**30])
def test_a_wide_libsvm_file_is_refused_in_little_memory(write, index):
    dj.read_libsvm(write("1 1:1\n"))  # The parser's import is not the file's doing.
    for reader in (dj.read_libsvm, dj.read_matrix, read_data):
        with little_memory(), pytest.raises(ValueError, match="2 GiB when dense"):
            reader(write(f"1 1:1 {index}:1\n" * 3))


def test_a_file_past_the_size_limit_is_refused_unread(write):
    path = write("1 2\n")
    os.truncate(path, 3 * 2**30)
    with little_memory(), pytest.raises(ValueError, match="limit of 2 GiB"):
        read_data(path)


def test_an_endless_line_is_refused(write):
    with pytest.raises(ValueError, match="line 2 is longer than 16 MiB"):
        read_data(write(b"1 2\n" + b"1 " * 9 * MIB))
    with pytest.raises(ValueError, match="line 1 has over 1,048,576 cells"):
        read_data(write(b"1 " * (MIB + 1)))


def mutate(content, rng, keep_length):
    data = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        at, piece = rng.randrange(len(data) + 1), rng.choice([*PIECES, b"", rng.randbytes(1)])
        data[at : at + (len(piece) if keep_length else rng.choice([0, 0, 1, 1, 3, 12]))] = piece
    return bytes(data)


@pytest.mark.parametrize("form", [*TEXT, *BINARY])
@pytest.mark.slow
def test_fuzzed_files_give_valid_data_or_a_short_message(write, form):
    rng = random.Random(form)
    for _ in range(ROUNDS):
        content = mutate((TEXT | BINARY)[form], rng, keep_length=form in BINARY)
        kind, options = rng.choice(["graph", "matrix", None]), rng.choice(OPTIONS)
        path = write(content)
        try:
            data = read_data(path, kind, **options)
        except ValueError as error:
            message = str(error).removeprefix(f"{path}: ")
            assert 10 < len(message) < 400, (content, kind, options)
            continue
        if not isinstance(data, dj.Graph):
            assert data.ndim == 2 and data.size and np.isfinite(data).all(), (content, options)


def test_random_tables_are_read_exactly_or_refused(write):
    rng, refused = random.Random(0), 0
    for _ in range(ROUNDS):
        height, width, digits = rng.randint(1, 8), rng.randint(1, 6), rng.randint(1, 4)
        values = [
            [round(rng.uniform(-50, 900), digits) for _ in range(width)] for _ in range(height)
        ]
        separator = rng.choice(",;\t |")
        decimal = "." if separator == "," or width == 1 else rng.choice(".,")
        rows = [[str(value).replace(".", decimal) for value in row] for row in values]
        if rng.random() < 0.5:
            rows.insert(0, [f"x{j}" for j in range(width)])
        if rng.random() < 0.5:
            rows = [["row" + "abcdefghi"[i], *row] for i, row in enumerate(rows)]
        text = rng.choice(["", "A title\n\n"]) + "\n".join(map(separator.join, rows))
        try:
            assert dj.read_matrix(write(text)).tolist() == values, text
        except ValueError as error:
            assert "line" in str(error), text
            refused += 1
    assert refused < ROUNDS / 10


def test_random_edge_lists_are_read_exactly(write):
    rng = random.Random(0)
    for _ in range(ROUNDS):
        prefix, top = rng.choice(["", "", "n", "node", "a#"]), rng.choice([9, 1000, 10**12])
        nodes = [f"{prefix}{i}" for i in rng.sample(range(top), 6)]
        pairs = [rng.sample(nodes, 2) for _ in range(rng.randint(1, 12))]
        separator, extra = rng.choice([*",;\t |", ", "]), rng.choice([[], ["2.5"], ["1", "x"]])
        header = rng.choice([[], [["source", "target", *"pq"[: len(extra)]]]])
        text = "\n".join(map(separator.join, [*header, *(pair + extra for pair in pairs)]))
        graph = dj.read_graph(write(text))
        ends = graph.labels.astype(str)[np.transpose(graph.adjacency().nonzero())]
        assert set(map(frozenset, ends)) == set(map(frozenset, pairs)), text
