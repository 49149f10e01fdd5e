"""One colour, dash and marker for each method, the same in every figure."""

import itertools
import re
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.colors import to_hex, to_rgb

# Most colours are from Okabe and Ito's and Paul Tol's colour-blind-safe sets, and any two are far
# apart in normal vision. No thirteen colours are safe for every reader, so each method also has
# its own marker, and colours that some readers confuse have different dashes.
_KNOWN = {
    "(p|proj|projected|prox|proximal)?sgd": ("#0072B2", "-", "o"),
    "adagrad(norm)?": ("#D55E00", "-", "s"),
    "s?hb|(stochastic)?heavyball|momentum": ("#009E73", "-", "^"),
    "smm": ("#CC79A7", "-", "D"),
    "minibatch(ing|sgd)?": ("#E69F00", "--", "v"),
    "(data|sgd)?drop|sgddd": ("#56B4E9", "--", "P"),
    "(experience)?replay": ("#882255", "--", "<"),
    "reverse(experience)?replay": ("#999933", "-.", ">"),
    "mag|(mlmc|multilevel)(montecarlo)?(adagrad)?": ("#332288", "-.", "p"),
    "randomi[sz]edbatch(ing)?": ("#00CED1", "-.", "h"),
    "(mc)?sag": ("#1B4D1B", ":", "X"),
    "rmiso": ("#AA4499", ":", "d"),
    "srmm|(stochastic)?regulari[sz]edmm": ("#777777", "--", "*"),
}
_OTHERS = [
    ("#000000", "-", "X"),
    ("#EE3377", "-", "P"),
    ("#8C510A", "-", "*"),
    ("#7B3FF2", "--", "d"),
    ("#5CC400", "-", "v"),
]
COLORS = [color for color, _, _ in _KNOWN.values()]
# From cool to warm, and by turns dark and light, so that neighbours differ for every reader.
_RISING = ["#332288", "#56B4E9", "#117733", "#E6B800", "#CC3311", "#F5A3C7", "#882255", "#999999"]
_DASHES, _MARKERS = ["-", "--", "-.", ":"], "os^vDPX*"


def value_style(rank: int, count: int, ordered: bool) -> dict[str, Any]:
    """The look of one of the `count` values of an axis. Numbers run from cool to warm."""
    if ordered and count <= len(_RISING):
        place = round(rank * max(count - 1, 4) / max(count - 1, 1))
        return {"color": _RISING[place], "linestyle": "-", "marker": _MARKERS[rank]}
    style = list(_KNOWN.values())[rank % len(_KNOWN)]
    return dict(zip(("color", "linestyle", "marker"), style, strict=True))


def shade(look: dict[str, Any], number: int, count: int) -> dict[str, Any]:
    """One of a method's several curves: its colour from light to dark, with its own dashes."""
    if count == 1:
        return look
    color = np.array(to_rgb(look["color"]))
    tint = 0.55 - 0.9 * number / (count - 1)
    color = color + tint * (1 - color) if tint > 0 else color * (1 + tint)
    dashes = _DASHES[(count - 1 - number) % len(_DASHES)]
    return {"color": to_hex(tuple(color)), "linestyle": dashes, "marker": _MARKERS[number]}


def method_style(label: str, among: Iterable[str] = ()) -> dict[str, Any]:
    """The `color`, `linestyle` and `marker` of the method called `label`.

    A built-in method is recognised by its usual names, in any spelling ("psgd", "Projected SGD"),
    and a remark in brackets is ignored. Any other label gets its style from a checksum of the
    label, so that your own method also looks the same in every figure.

    Args:
        label: The method's label.
        among: The labels that share the figure, in order. If two of them would have the same
            colour, the later one gets a free colour.

    Examples:
        >>> method_style("psgd") == method_style("Projected SGD")
        True
    """
    styles: dict[str, tuple[str, str, str]] = {}
    labels = dict.fromkeys([*among, label])
    for name in sorted(labels, key=lambda name: not _built_in(name)):
        start = zlib.crc32(name.encode(errors="replace")) % len(_OTHERS)
        spare = zip(COLORS[::-1] * 4, itertools.cycle([":", "-.", "--"]), itertools.cycle("1x+2"))
        choices = [*_built_in(name), *_OTHERS[start:], *_OTHERS[:start], *spare]
        used_colors = {color for color, _, _ in styles.values()}
        new_colors = [style for style in choices if style[0] not in used_colors]
        new_styles = [style for style in choices if style not in styles.values()]
        styles[name] = (new_colors or new_styles or choices)[0]
    return dict(zip(("color", "linestyle", "marker"), styles[label], strict=True))


def _built_in(label: str) -> list[tuple[str, str, str]]:
    """The style of the built-in method of this name, if there is one."""
    key = re.sub(r"\(.*\)|[\W_]", "", label.lower())
    return [style for pattern, style in _KNOWN.items() if re.fullmatch(pattern, key)]
