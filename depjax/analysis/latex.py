"""What surrounds a table's cells in LaTeX."""

import re
import textwrap
from collections.abc import Sequence

from depjax.analysis.escaping import for_latex, printable

Cells = list[list[str]]

# The characters of \small that fit a journal's column, and the narrowest usual page.
_COLUMN, _PAGE = 48, 70
_HEADINGS = textwrap.TextWrapper(16, break_long_words=False, break_on_hyphens=False)
_SHRINK = [
    r"\providecommand{\resizebox}[3]{#3}% with graphicx, a table too wide for the page shrinks",
    r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
]


def number(text: str) -> str:
    """Formatted numbers, with powers of ten as a paper prints them."""

    def power(match: re.Match[str]) -> str:
        return rf"${{\times}}10^{{{'-' if match[1] else ''}{match[2]}}}$"

    return re.sub(r"(?<=\d)e(\$-\$)?(\d+)", power, for_latex(text))


def bold(code: str) -> str:
    has_maths = "$" in code or r"\ensuremath" in code
    return rf"\textbf{{\boldmath {code}}}" if has_maths else rf"\textbf{{{code}}}"


def width_of(plain: Cells) -> int:
    """The characters that a table with these cells needs across."""
    return sum(max(map(len, column)) + 3 for column in zip(*plain, strict=True))


def stacked(code: Cells, plain: Cells) -> tuple[Cells, Cells]:
    """A table of names and estimates that is too wide for a page, made narrower.

    Each interval moves to a line below its estimate, and long headings break. The cells are given
    and returned as LaTeX `code` and as the `plain` lines that measure it, with the headings first.
    """
    if width_of(plain) <= _PAGE:
        return code, plain
    headings = [_HEADINGS.wrap(printable(x).replace(" = ", "\0=\0")) for x in plain[0]]
    headings = [[line.replace("\0", " ") for line in lines] or [""] for lines in headings]
    rows = [[_lines(lines) for lines in headings]]
    sizes = [[max(lines, key=len) for lines in headings]]
    for (name, *cells), (text, *texts) in zip(code[1:], plain[1:], strict=True):
        parts = [cell.partition(" {[}") for cell in cells]
        rows.append([name, *(estimate for estimate, _, _ in parts)])
        if any(rest for _, _, rest in parts):
            rows.append(
                ["", *(rf"{{\scriptsize [{rest}}}" if rest else "" for _, _, rest in parts)]
            )
        pairs = [one.split(" [")[:2] for one in texts]
        # \scriptsize is about four fifths as wide as \small.
        sizes.append(
            [text, *(max([a, *(x[len(x) // 5 :] for x in b)], key=len) for a, *b in pairs)]
        )
    return rows, sizes


def _lines(lines: list[str]) -> str:
    code = r"\\".join(map(for_latex, lines))
    return rf"\begin{{tabular}}[b]{{@{{}}l@{{}}}}{code}\end{{tabular}}" if len(lines) > 1 else code


def floated(tabular: str, width: int, caption: str, notes: Sequence[str]) -> str:
    """A float around `tabular`, which spans both columns of a page if its `width` needs them."""
    kind = "table*" if width > _COLUMN else "table"
    lines = [rf"\begin{{{kind}}}", r"\centering\small"]
    if caption:
        lines += [rf"\caption{{{for_latex(caption)}}}", r"\smallskip"]
    lines += [*_SHRINK, tabular + "}"] if width > _PAGE else [tabular]
    if notes:
        lines.append(r"\par\smallskip\footnotesize\raggedright")
        lines += [for_latex(note) + r"\par" for note in notes]
    lines.append(rf"\end{{{kind}}}")
    return "\n".join(lines)
