"""LIBSVM text: on each line a label, and then index:value for the features that are not zero."""

import re
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from depjax.io.sources import check_lines, line_at

_NUMBER = rb"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LINE = rb"(?:%b(?:[ \t]+qid:\d+)?(?:[ \t]+\d+:%b)*+)?[ \t]*(?:#.*)?" % (_NUMBER, _NUMBER)
# Looser than a valid line, so that a faulty file is refused and not read as a column of labels.
_ALIKE = re.compile(rb"[-+]?[\d.,:]+(?:e\S+)?\s+(?:qid:|(?!0\d)\d+:[^\s:;|]*(?:\s+\d+:|\s*#|$))")


def is_libsvm(text: bytes) -> bool:
    """Whether at least half of the first lines that have two words start as LIBSVM's do."""
    lines = (line.strip() for line in text[: 2**20].replace(b"\xc2\xa0", b" ").split(b"\n", 2000))
    votes = [bool(_ALIKE.match(line)) for line in lines if re.match(rb"[^#%\s]+[ \t]+[^#\s]", line)]
    return 2 * sum(votes) >= len(votes) > 0


class Entries(NamedTuple):
    """One file's labels, and the row, the index as written and the value of each pair."""

    labels: np.ndarray
    rows: np.ndarray
    indices: np.ndarray
    values: np.ndarray


def parse_libsvm(text: bytes) -> Entries:
    """The numbers of the text. The pairs of a line may come in any order."""
    text = text.replace(b"\xc2\xa0", b" ")
    if several := re.search(rb"(?m)^[ \t]*\d+(?:,\d+)+[ \t]+\d+:", text):
        raise ValueError(
            f"line {line_at(text, several.start())} has several labels, and only one label a line "
            "is read; sklearn.datasets.load_svmlight_file(path, multilabel=True) reads such a file"
        )
    check_lines(text, _LINE, "one label and then index:value pairs, all finite numbers")
    text = re.sub(rb"#.*|qid:\d+", b"", text)
    pairs = {n: row.count(b":") for n, row in enumerate(text.split(b"\n"), 1) if row.strip()}
    lines, counts = np.array(list(pairs), int), np.array(list(pairs.values()), int)
    if not counts.any():
        raise ValueError("found no index:value pair, so it is not LIBSVM text")
    numbers = np.fromstring(text.replace(b":", b" "), sep=" ")
    starts = np.cumsum(2 * counts + 1) - (2 * counts + 1)
    labels, rows = numbers[starts], np.repeat(np.arange(len(counts)), counts)
    indices, values = np.delete(numbers, starts).reshape(-1, 2).T
    if indices.max() >= 1e9:
        raise ValueError(
            "a feature's index has over 9 digits, so even one row is over 2 GiB when dense; number "
            "the features that occur from 1"
        )
    indices = indices.astype(np.int64)
    places = np.sort(rows * 10**9 + indices)
    faults = {
        "a label that is not finite": np.flatnonzero(~np.isfinite(labels)),
        "a value that is not finite": rows[~np.isfinite(values)],
        "the same index twice": places[1:][np.diff(places) == 0] // 10**9,
    }
    for fault, found in faults.items():
        if len(found):
            raise ValueError(f"line {lines[found[0]]} has {fault}; mend it or remove the line")
    return Entries(labels, rows, indices, values)


def as_tables(files: list[Entries]) -> list[tuple[csr_array, np.ndarray]]:
    """Each file's sparse features and its labels. All the files share one base and one width."""
    base = min(1, *(file.indices.min() for file in files))
    width = max(file.indices.max() for file in files) + 1 - base
    tables = []
    for labels, rows, indices, values in files:
        places = rows.astype(np.int32), (indices - base).astype(np.int32)  # as scikit-learn needs
        tables.append((csr_array((values, places), (len(labels), width)), labels))
    return tables
