"""Node ids in text: which are numbers, and which spellings are one node."""

import decimal
import re
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from depjax.io.sources import quote
from depjax.io.text import Text, is_integer, is_missing, is_number

_AS_TEXT = "if the ids are names, pass text_ids=True (--text-ids)"
_AS_WRITTEN = "pass text_ids=True (--text-ids) to take every name as it is written"


def label_array(labels: Sequence) -> np.ndarray:
    """Integers in int64 if they all fit; anything else as it is."""
    plain = all(type(label) is int and abs(label) < 2**63 for label in labels)
    return np.fromiter(labels, np.int64 if plain else object, len(labels))


def plain_ids(names: list, text_ids: bool | None) -> list:
    """The names as integers, if that loses nothing."""
    plain = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", str(name)) for name in names)
    return list(map(str if text_ids else int, names)) if plain else names


def number_nodes(text: Text, ends: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The ends as pairs of node numbers, and the sorted labels: integers if the ids are numbers."""
    codes, found = pd.factorize(np.array(ends, object))
    names: list = found.tolist()
    words = [i for i, name in enumerate(names) if not is_number(name)]
    wordy = 4 * np.isin(codes, words).sum() > len(ends) and not all(map(is_missing, found[words]))
    if wordy and not text.options.text_ids:
        _check_names(text, names)
    elif not text.options.text_ids:
        names = [int(name) if is_integer(name) else _whole(text, name) for name in names]
        twins = _twins({name: int(name) for name in found if is_integer(name)}, text)
        if twins and text.options.text_ids is None:
            raise ValueError(
                f"the ids {twins} may be one node or two; pass text_ids=True (--text-ids) for two, "
                "and text_ids=False (--number-ids) for one"
            )
    ranks, labels = pd.factorize(label_array(names), sort=True)
    return ranks[codes].reshape(-1, 2), labels


def _line(text: Text, name: str) -> str:
    return next((f"line {row.line}" for row in text.rows() if name in row.cells), "a line")


def _whole(text: Text, name: str) -> int:
    value = decimal.Decimal(re.sub(r",0{1,2}$", "", name), decimal.Context(traps=[]))
    if not is_number(name):
        cause = f"{quote(name)} is not a number like the other ids; {_AS_TEXT}"
    elif abs(value.adjusted()) > 100 or value != value.to_integral_value():
        cause = f"the id {quote(name)} is not a plain integer; {_AS_TEXT}"
    elif value.adjusted() >= 11 and 0 < int(value.as_tuple().exponent) < value.adjusted():
        cause = f"the id {quote(name)} has lost digits, as in a spreadsheet; export the ids as text"
    else:
        return int(value)
    raise ValueError(f"{_line(text, name)}: {cause}")


def _twins(plain: Mapping[str, object], text: Text) -> str | None:
    """The first two names that have one plain form."""
    first: dict[object, str] = {}
    for name, form in plain.items():
        if (other := first.setdefault(form, name)) != name:
            return f"{quote(other)} and {quote(name)} ({_line(text, name)})"
    return None


def _check_names(text: Text, names: list[str]) -> None:
    """Refuse a name that looks like a gap, several cells or another name."""
    plain = {name: unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in names}
    if twins := _twins(plain, text):
        raise ValueError(f"{twins} may be one node; spell them alike, or {_AS_WRITTEN}")
    for name in names:
        first, *more = re.split(r"[\s,;:]+", name)
        joined = more and all(map(is_number, more)) and (first in plain or is_number(first))
        if joined or is_missing(name):
            looks = "several cells" if joined else "a missing value"
            raise ValueError(
                f"{_line(text, name)}: {quote(name)} looks like {looks}; mend it, or {_AS_WRITTEN}"
            )
