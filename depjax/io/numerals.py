"""Numbers as spreadsheets write them: decimal commas, and marks between the thousands."""

import re
from collections.abc import Callable

from depjax.io.sources import quote
from depjax.io.text import Text, is_number

could_be_thousands = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}").fullmatch


def number_parser(text: Text, start: int, columns: list[int]) -> Callable[[str], float]:
    """A parser for these columns. Beside decimal commas, 1.234 is 1234 only if the user says so."""
    given, has_commas = text.options.decimal, b'"' if text.separator == "," else b","
    decimal = given or (_guess_decimal(text, start, columns) if has_commas in text.content else ".")
    marks = re.compile(f"[{'.' if decimal == ',' else ','}' \xa0\u202f]")
    grouped = re.compile(rf"[-+−]?[1-9]\d{{0,2}}(?:{marks.pattern}\d{{3}})+(?:[{decimal}]\d+)?")

    def parse(cell: str) -> float:
        if marks.search(cell):
            doubtful = decimal == "," and not given and cell.count(".") == 1 and "," not in cell
            if doubtful or not grouped.fullmatch(cell):
                raise ValueError(cell)
            cell = marks.sub("", cell)
        return float(cell.replace(",", ".").replace("−", "-").replace("D", "e").replace("d", "e"))

    return parse


def _guess_decimal(text: Text, start: int, columns: list[int]) -> str:
    """The decimal mark, from the first number whose comma can mean only one thing."""
    doubtful, points = None, False
    for line, cell in ((row.line, row.cell(j)) for row in text.rows(start) for j in columns):
        if "," not in cell or not is_number(cell):
            points = points or ("." in cell and bool(is_number(cell)))
        elif text.separator != ";" and could_be_thousands(cell):
            doubtful = doubtful or f"line {line}: the comma in {quote(cell)}"
        elif cell.count(",") > 1 or cell.rfind(".") > cell.rfind(","):
            return "."
        else:
            text.notes.record("read commas as decimal marks")
            return ","
    if doubtful and not points:
        raise ValueError(f"{doubtful} may mark decimals or thousands; give decimal (--decimal)")
    return "."
