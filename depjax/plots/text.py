"""Text that is drawn as it was written, and that fits its room."""

import re
import textwrap
from typing import Any

from matplotlib import font_manager
from matplotlib.textpath import text_to_path

from depjax.analysis.escaping import printable


def literal(text: object) -> str:
    """`text` as matplotlib must get it to show it unchanged, in a legend too."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    shown = "".join(c if font.get_char_index(ord(c)) else ascii(c)[1:-1] for c in printable(text))
    # A legend skips a label that starts with an underscore; a zero-width space hides it.
    return ("\u200b" if shown.startswith("_") else "") + shown.replace("$", r"\$")


def inches(text: str, size: float | str, math: bool = False) -> float:
    """The width of the longest line of `text`, at a font size."""
    font = font_manager.FontProperties(size=size)
    measure = text_to_path.get_text_width_height_descent
    return max(measure(line, font, math)[0] if line else 0 for line in text.split("\n")) / 72


def wrapped(text: str, room: float, size: float | str) -> str:
    """`text` in lines of at most `room` inches. "c = 0.3" stays on one line if it can."""
    return "\n".join(_wrapped_line(line, room, size) for line in text.split("\n"))


def _wrapped_line(text: str, room: float, size: float | str) -> str:
    length = inches(text, size)
    if length <= room:
        return text
    # textwrap may break at a vertical tab, and never breaks at a no-break space.
    words = text.replace(" = ", "\xa0=\xa0").split(" ")
    marked = " ".join(_with_breaks(word, room, size) for word in words)
    keep: Any = {"replace_whitespace": False, "break_long_words": False, "break_on_hyphens": False}
    for width in range(int(1.15 * len(marked) * room / length) + 1, 0, -1):
        text = "\n".join(textwrap.wrap(marked, width, **keep))
        text = text.replace("\v", "").replace("\xa0", " ")
        if inches(text, size) <= room:
            break
    return text


def _with_breaks(word: str, room: float, size: float | str) -> str:
    """`word` with places to break, if it is wider than `room`. A number stays whole."""
    if inches(word, size) <= room:
        return word
    if "\xa0" in word:
        return " ".join(_with_breaks(part, room, size) for part in word.split("\xa0"))
    return "\v".join(re.findall(r"-?\d[\d.,]{0,12}(?:e[-+]?\d+)?|\\\$|.", word))
