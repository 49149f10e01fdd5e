"""Edge lists in delimited text: which lines are edges, and which columns are nodes."""

import collections
import contextlib
import io
import itertools
import re
import statistics
import string
import sys
import warnings

import numpy as np
import pandas as pd

from depjax.base.checks import counted
from depjax.io.nodes import label_array, number_nodes
from depjax.io.options import find_columns
from depjax.io.sources import Notes, quote
from depjax.io.text import (
    SAMPLE_ROWS,
    Row,
    Text,
    is_integer,
    is_label_name,
    is_missing,
    is_number,
    is_total,
    is_truth,
)

_AFFIX = r"[_ .]?(?:node|vertex)?[_ .]?(?:id|name)?"
_NOUNS = "node|vertex|id|name|user|person|author|character|protein|gene|city|country|word"
_ENDS = [
    re.compile(rf"(?i)(?:{words}){_AFFIX}|(?:{_NOUNS})[_ .]?(?:id)?[_ .]?{n}")
    for words, n in [
        ("source|src|from|origin|start|head|u|i", "[1a]"),
        ("target|tgt|dst|dest|to|destination|end|tail|v|j", "[2b]"),
    ]
]
_is_weight_name = re.compile(r"(?i)(?:edge[_ .]?)?(?:w|weights?|value|count|strength)").fullmatch
_is_zero = re.compile(r"(?i)[-+]?(?:0+(?:[.,]0*)?|[.,]0+)(?:e[-+]?\d+)?|false").fullmatch
_is_tag = re.compile(r"(?i)e|a|edge|arc|link").fullmatch
_PADDED = re.compile(rb"0(?<![\w.:/-]0)\d")
_CHOOSE = "name the two node columns with columns (--column 1 --column 2)"
AS_LISTS = "if a row is a node and its neighbours, pass format='adjlist' (--format adjlist)"
_LISTS_OR_EDGES = f"{AS_LISTS}; if it is one edge, format='edgelist' (--format edgelist)"

Read = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Pairs of node numbers, the nodes' labels, and whether each pair has the weight 0."""


class EdgeList:
    """Where the edges are, judged from the first rows.

    Attributes:
        header: The header's cells, if there is one.
        named: The columns that the header calls source and target, if it does.
        body: The first rows of edges, which usually have `width` cells.
        ends: Their cells in each of the two node `columns`.
    """

    def __init__(self, text: Text) -> None:
        self._text, sample, options = text, text.sample, text.options
        seen = collections.Counter(cell for row in sample for cell in set(row.cells))
        shapes = [tuple(bool(is_number(cell)) for cell in row.cells) for row in sample]
        votes = collections.Counter(reversed(shapes))
        usual = max(votes, key=lambda shape: (len(shape) > 1, votes[shape], sum(shape[:2])))

        def is_edge(i: int) -> bool:
            shared = any(cell and seen[cell] > 1 for cell in sample[i].cells[:2])
            like = any(shapes[i][:2]) if all(usual[:2]) else shared
            return shapes[i] == usual or (like and len(shapes[i]) > 1)

        first, self.header, self.named = 0, [], None
        if options.header is not False:
            ends = [_named_ends(row, sample) for row in sample[:30]]
            named = [i for i, found in enumerate(ends) if found]
            first = named[0] + 1 if named else 0
            while first < len(sample) and not (is_edge(first) or (named and any(shapes[first]))):
                first += 1
            if named:
                self.header, self.named = sample[named[0]].cells, ends[named[0]]
            elif first and len(sample[first - 1].cells) >= max(2, len(usual) - 1):
                self.header = sample[first - 1].cells
            elif options.header and first < len(sample):
                self.header, first = sample[first].cells, first + 1
        self._above, self.body = sample[:first], sample[first:]
        if not self.body:
            raise ValueError(f"found no edges after {sample[-1]}")
        self.width = statistics.mode(widths := [len(row.cells) for row in self.body])
        self._filled = [j for j in range(max(widths))[:1000] if any(r.cell(j) for r in self.body)]
        if options.columns is not None:
            self.columns = find_columns("columns", options.columns, self.header, max(*widths, 2))
            if not 2 <= len(set(self.columns)) == len(self.columns) <= 3:
                raise ValueError("columns must name two node columns, and then perhaps the weights")
        else:
            counted = self.header[:1] in ([""], ["#"], ["id"], ["Id"], ["index"])
            columns = [j for j in self._filled if j or not counted or len(self._filled) < 3]
            self.columns = self.named or (columns[:2] if len(columns) > 1 else [0, 1])
        self.columns, self._weights = self.columns[:2], self.columns[2:]
        self._weights += [j for j, name in enumerate(self.header) if _is_weight_name(name)]
        self._weights = [j for j in self._weights if j not in self.columns]
        self.ends = [[row.cell(column) for row in self.body] for column in self.columns]

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of node numbers, with shape (m, 2), and the nodes' labels."""
        text, first, (a, b) = self._text, self.body[0], self.columns
        options, is_open = text.options, text.options.columns is None and not self.named
        text.note_skipped("a header" if self.header else "a title", self._above)
        if is_open and b < len(self.header) and self.header[b].lower() == "weight":
            raise ValueError(f"column {b + 1} is {quote(self.header[b])}, hardly a node; {_CHOOSE}")
        others = [j for j in self._filled if j not in self.columns]
        if ignored := sum(j < self.width for j in others):
            if is_open:
                self._check_tag()
                self._check_choice()
            beside = counted(ignored, "other column")
            text.notes.record(f"took columns {a + 1} and {b + 1} for the nodes, beside {beside}")
        if is_open and options.format is None and self._could_be_lists():
            raise ValueError(f"{first} can be read in two ways: {_LISTS_OR_EDGES}")
        column = next(iter(self._weights or self._could_be_weights(others)), None)
        pairs, labels, is_zero = self._read_integers(column) or self._read_names(column)
        if not self.header and options.header is None and not options.skip_rows:
            self._check_first_row(pairs)
        if re.match(r"\s*% *bip\b", text.comments) and np.isin(*pairs.T).any():
            text.notes.record(
                "the file is bipartite, so its ids got L on the left and R on the right"
            )
            pairs, labels = _two_sides(pairs, labels)
        if is_zero.any() and column is not None and not self._weights:
            chosen = f"--column {a + 1} --column {b + 1}"
            raise ValueError(
                f"column {column + 1} holds zeros. If it is a weight, so that those rows are not "
                f"edges, pass columns={[a + 1, b + 1, column + 1]} ({chosen} --column {column + 1})"
                f"; if every row is an edge, columns={[a + 1, b + 1]} ({chosen})"
            )
        return without_zeros(pairs, is_zero, text.notes), labels

    def _could_be_weights(self, others: list[int]) -> list[int]:
        """Columns after the nodes that have no name, or that hold nothing but 0 and 1."""
        if self._text.options.columns is not None:
            return []
        flags = {"", "0", "1", "0.0", "1.0", "true", "false"}
        return [
            j
            for j in others
            if j > max(self.columns)
            and (j >= len(self.header) or {row.cell(j).lower() for row in self.body} <= flags)
        ]

    def _could_be_lists(self) -> bool:
        """Whether each row could be a node of its own, followed by its neighbours."""
        rows = [list(itertools.takewhile(lambda c: c[:1] != "#", row.cells)) for row in self.body]
        cells, extras = [c for row in rows for c in row], [c for row in rows for c in row[2:]]
        numeric = all(map(is_integer, cells))
        is_named = len(self.header) >= max(map(len, rows))
        if not extras or is_named or not self._heads_differ():
            return False
        if not numeric and any(map(is_number, cells)):
            return False
        if len(set(map(len, rows))) > 1:
            return True
        heads = {row[0] for row in rows}
        if len(self._text.sample) < SAMPLE_ROWS:  # the whole file, in which each node has its row
            like_nodes = [cell in heads for cell in extras]
        elif numeric:
            ids = [int(cell) for row in rows for cell in row[:2]]
            low, high = min(ids), max(ids)
            like_nodes = [low <= int(cell) <= high for cell in extras]
        else:
            like_nodes = [True]
        repeats = sum(len(set(row)) < len(row) for row in rows)
        is_varied = len(set(extras)) * self.width >= len(extras)
        return statistics.mean(like_nodes) > 0.75 and is_varied and 10 * repeats < len(rows)

    def _heads_differ(self) -> bool:
        return len({row.cells[0] for row in self.body}) == len(self.body)

    def _check_first_row(self, pairs: np.ndarray) -> None:
        """Refuse a first row that may be the graph's sizes, as "n m" or "n n m", or a header."""
        first, rest = self.body[0], pairs[1:]
        if len(rest) < 2:
            return
        as_edge = "if it is an edge, header=False (--no-header)"
        if all(map(is_integer, first.cells)) and len(set(first.cells[:-1])) == 1:
            nodes, edges = int(first.cells[0]), int(first.cells[-1])
            is_count = len(rest) == edges or (len(rest) == 2 * edges and edges > 2)
            if is_count and nodes >= len(np.unique(rest)):
                raise ValueError(
                    f"{first} may give the numbers of nodes and edges; if so, pass "
                    f"skip_rows={first.line} (--skip-rows {first.line}); {as_edge}"
                )
        # Numbered names, such as n5 beside n7, are alike even if they occur once.
        stems = [[cell.rstrip(string.digits) for cell in side] for side in self.ends]
        is_unlike = not {side[0] for side in stems} & {s for side in stems for s in side[1:]}
        has_names = not any(is_number(side[0]) for side in self.ends)
        if has_names and is_unlike and not np.isin(rest, pairs[0]).any():
            raise ValueError(
                f"the names on {first} appear nowhere else; if that is a header, pass "
                f"header=True (--header); {as_edge}"
            )

    def _check_tag(self) -> None:
        """Refuse rows such as "e 1 2", in which one word stands before two columns of ids."""
        (a, b), tag = self.columns, statistics.mode(self.ends[0])
        rows = [row for row in self.body if row.cell(a) == tag]
        if is_number(tag) or b + 1 in self._weights or 2 * len(rows) <= len(self.body):
            return
        second, third = ([row.cell(j) for row in rows] for j in (b, b + 1))
        numeric = all(map(is_integer, second + third))
        named = all(cell and not is_number(cell) for cell in second + third)
        # Rows of another shape, such as remarks, may stand among rows of integers.
        others = [row for row in self.body if row.cell(a) != tag]
        if not (numeric or (named and not others)) or any(is_integer(r.cell(b)) for r in others):
            return
        # A star lists each leaf once, and its weights or kinds of edge are not leaves.
        linked = len(set(third)) > 1 and set(second) & set(third)
        if linked or len(set(second)) < len(second) or (numeric and _is_tag(tag)):
            above = rows[0].line - 1 if rows[0] is not self.body[0] else 0
            skip = f"; with either, skip_rows={above} (--skip-rows {above})" if above else ""
            raise ValueError(
                f"column {a + 1} holds {quote(tag)} on row after row. If the nodes follow it, pass "
                f"columns={[b + 1, b + 2]} (--column {b + 1} --column {b + 2}); if it is the "
                f"centre of a star, columns={[a + 1, b + 1]} (--column {a + 1} --column {b + 1})"
                f"{skip}"
            )

    def _check_choice(self) -> None:
        """Refuse rows in which the first two columns are not the evident choice."""
        row, (a, b), name = self.body[0], self.columns, self.header[0] if self.header else ""
        kinds = [bool(is_number(cell)) for cell in row.cells]
        later = {cell.removesuffix(".0") for other in self.body for cell in other.cells[b + 1 :]}
        binary = later | {cell.removesuffix(".0") for cell in self.ends[1]} == {"0", "1"}
        once = self._heads_differ()
        crossed = self.header and once and not kinds[0] and all(kinds[1:]) and (a or kinds[4:])
        truths = all(is_truth(cell) for other in self.body[1:] or [row] for cell in other.cells[b:])
        if crossed or truths or (binary and ("0" in later or not kinds[0])):
            cause = "the table looks like a matrix, but not a square one over one set of nodes"
        elif len(kinds) > 4 and all(kinds) and not self.header:
            cause = f"{row} has {len(kinds)} numbers, too many for an edge"
        elif (a, b) == (0, 1) and kinds[:3] == [True, False, False]:
            cause = f"{row} has a number and then two names"
        elif a == 0 and is_label_name(name) and not name.lower().endswith("id"):
            cause = f"column 1 is {quote(name)}, hardly a node"
        elif self._third_is_a_node():
            cause = (
                f"columns {a + 1} and {b + 1} share no node, but column {b + 2} could hold nodes"
            )
        else:
            return
        raise ValueError(f"{cause}; {_CHOOSE}")

    def _third_is_a_node(self) -> bool:
        """As in "ann knows bob", or in rows of a time and then two ids."""
        first, second = map(set, self.ends)
        third = {row.cell(self.columns[1] + 1) for row in self.body}
        if first & second or self._weights or len(third) < 2:
            return False
        if not all(map(is_integer, first | second | third)):
            return any(not is_number(cell) for cell in third & (first | second))
        return bool(second & third) and min(map(int, first)) > max(map(int, second | third))

    def _read_integers(self, weights: int | None) -> Read | None:
        """The fast path, for rows that are all alike and have plain integer ids."""
        text, width = self._text, max(self.width, max(self.columns) + 1)
        body = text.content.split(b"\n", self.body[0].line - 1)[-1]
        if text.options.text_ids or b'"' in body or _PADDED.search(body) or text.weightless_lines():
            return None
        kinds = {weights: "f8"} | dict.fromkeys(self.columns, "i8")
        fields = [(str(j), kinds.get(j, "U1")) for j in range(width)]
        # Before 2.3, NumPy cuts 3.5 to 3 with only a warning.
        with contextlib.suppress(ValueError, TypeError), warnings.catch_warnings(action="error"):
            mark = text.separator.strip(" ") or None
            rows = np.loadtxt(io.BytesIO(body), fields, comments=None, delimiter=mark)
            ids = np.column_stack([rows[str(j)] for j in self.columns])
            codes, labels = pd.factorize(ids.ravel(), sort=True)
            is_zero = np.zeros(len(ids), bool) if weights is None else rows[str(weights)] == 0
            return codes.reshape(-1, 2), labels, np.atleast_1d(is_zero)
        return None

    def _read_names(self, weights: int | None) -> Read:
        """The slow path, for ids of any kind. It also finds the line of any fault."""
        text, (a, b), cells = self._text, self.columns, self.ends[0] + self.ends[1]
        numeric = 4 * sum(map(bool, map(is_number, cells))) >= 3 * len(cells) - 6
        numeric &= all(is_number(side[0]) for side in self.ends) and not text.options.text_ids

        def is_remark(row: Row) -> object:
            ends = row.cell(a), row.cell(b)
            if (numeric or not all(ends)) and is_total(row.cells[0]):
                return True
            if numeric:
                return not any(map(is_number, ends)) and not any(map(is_missing, ends))
            return len(row.cells) == 1 != self.width and " " in row.cells[0]

        names, remarks, is_zero = list[str](), list[Row](), list[bool]()
        weightless = text.weightless_lines()
        for row in text.body(self.body[0].line, is_remark, remarks):
            if row.cells == self.header:
                text.notes.record("skipped the header where it comes again")
                continue
            if remarks:
                raise ValueError(f"{row} is not an edge; remove it or start it with #")
            names += sys.intern(row.cell(a)), sys.intern(row.cell(b))
            if not all(names[-2:]):
                raise ValueError(f"{row} has only one node; an edge needs two")
            if len(row.cells) != self.width and not row.cell(self.width).startswith("#"):
                self._check_width(row, numeric)
            weight = "" if weights is None else row.cell(weights)
            is_zero.append(row.line in weightless or bool(_is_zero(weight)))
        return *number_nodes(text, names), np.array(is_zero, bool)

    def _check_width(self, row: Row, numeric: bool) -> None:
        """An optional weight is fine. A split name or an adjacency list is not."""
        extras = row.cells[2:] if len(row.cells) > self.width else self.body[0].cells[2:]
        weights = all(map(is_number, extras)) and not is_number(row.cell(1))
        like_ids = all(map(is_integer, extras)) if numeric else not weights
        if len(row.cells) <= len(self.header) or not like_ids or (numeric and not extras):
            return
        if self._text.options.columns is None and (len(extras) > 1 or not numeric):
            raise ValueError(
                f"{row} has {counted(len(row.cells), 'cell')} and others have {self.width}; "
                f"expected one edge a line. Quote names that hold the separator, or {_CHOOSE}"
            )
        options = self._text.options
        if options.format is None and options.columns is None and self._heads_differ():
            raise ValueError(f"{row} can be read in two ways: {_LISTS_OR_EDGES}")


def without_zeros(pairs: np.ndarray, is_zero: np.ndarray, notes: Notes) -> np.ndarray:
    """The pairs that are edges. As in an adjacency matrix, one of weight 0 is not."""
    if not is_zero.any():
        return pairs
    notes.record(f"left out {counted(int(is_zero.sum()), 'pair')} of weight 0")
    return pairs[~is_zero]


def _two_sides(pairs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the nodes afresh, so that an id in the first column is not that id in the second."""
    (left, a), (right, b) = (np.unique(side, return_inverse=True) for side in pairs.T)
    names = [f"L{name}" for name in labels[left]] + [f"R{name}" for name in labels[right]]
    return np.column_stack([a, b + len(left)]), label_array(names)


def _named_ends(row: Row, sample: list[Row]) -> list[int] | None:
    """The columns that a header calls source and target. Names that other rows use are nodes."""
    found = [[j for j, cell in enumerate(row.cells) if end.fullmatch(cell)] for end in _ENDS]
    if not all(found) or all(len(row.cells[js[0]]) == 1 for js in found):
        return None
    ends = [js[0] for js in found]
    # The stems show that "node1 node2" is an edge if "node3 node4" follows.
    stems = {row.cells[j].rstrip(string.digits) for j in ends}
    others = (other.cell(j) for other in sample if other.cells != row.cells for j in ends)
    recurs = any(cell.rstrip(string.digits) in stems for cell in others)
    words = " ".join(row.cells[j].lower() for j in ends)
    certain = row is sample[0] and words in ("source target", "from to")
    return ends if certain or not recurs else None
