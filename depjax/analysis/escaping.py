"""Keeping a user's text as text in each output format."""

import functools
import re
import unicodedata
from collections.abc import Callable

# pylatexenc spells these characters with commands that need no package, unlike many others.
_SPELLED = (
    "&%$#_{}\\~^<>–—…†‡°½‘’“”\u00a0×·±≤≥≈≠∝∞∇∂‖ℓ→←↑↓∈∑∆≪≫∼⟨⟩∗⋆⊤÷µßøØæÆœŒłŁı§£€"
    "αβγδεζηθικλμνξοπρςστυφχψωϵϑϱϕΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩ"
)
# pylatexenc leaves these as they are or changes their meaning. In a table, `[` and `*` after a
# row's end would be read as arguments, and two hyphens would become a dash.
_OWN_SPELLINGS = {
    **{character: "{" + character + "}" for character in "[]*-"},
    "`": r"\textasciigrave",
    "'": r"\textquotesingle",
    '"': r"\texttt{\char34}",
    "|": r"\textbar",
    "′": "$'$",
    "−": "$-$",
    "√": r"$\surd$",
    "𝒢": r"$\mathcal{G}$",
}
_ACCENTS = {"\u0302": "hat", "\u0303": "tilde", "\u0304": "bar", "\u0307": "dot"}


def printable(text: object) -> str:
    """`text` on one line, with control and direction characters written as Python escapes."""
    hidden = ("Cc", "Cf", "Cs", "Zl", "Zp")
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in hidden else character
        for character in str(text)
    )


def for_markdown(text: str) -> str:
    """`text` with no emphasis, link, tag, entity, formula or cell border left in it."""
    entities = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;", "~": "&#126;"}
    entities |= {"|": "&#124;", "\\": "&#92;", "^": "&#94;", "@": "&#64;", ":": "&#58;"}
    return re.sub(
        r"[&<>$~|\\^@`*_\[\]{}#]|:(?=\S)",
        lambda match: entities.get(match[0], "\\" + match[0]),
        printable(text),
    )


def for_latex(text: str) -> str:
    """`text` for pdfLaTeX. A character that its standard fonts lack appears as its code point."""
    encode = _latex_encoder()

    def letter(match: re.Match[str]) -> str:
        if match[2] and match[1].isalpha():
            code = encode(match[1])
            inner = code if code.startswith(r"\ensuremath") else rf"\mbox{{{code}}}"
            return rf"$\{_ACCENTS[match[2]]}{{{inner}}}$"
        return encode(match[0])

    composed = unicodedata.normalize("NFC", printable(text))
    return re.sub(f"(.)([{''.join(_ACCENTS)}]?)", letter, composed)


@functools.cache
def _latex_encoder() -> Callable[[str], str]:
    from pylatexenc import latexencode

    known = latexencode.get_builtin_uni2latex_dict()
    spellings = {ord(character): known[ord(character)] for character in _SPELLED}
    spellings |= {ord(character): code for character, code in _OWN_SPELLINGS.items()}
    return latexencode.UnicodeToLatexEncoder(
        conversion_rules=[
            latexencode.UnicodeToLatexConversionRule(latexencode.RULE_DICT, spellings)
        ],
        replacement_latex_protection="braces-after-macro",
        unknown_char_policy=_unspelled,
        unknown_char_warning=False,
    ).unicode_to_latex


def _unspelled(character: str) -> str:
    """A raised or lowered character, an accented letter that pdfLaTeX reads, or a code point."""
    kind, *codes = unicodedata.decomposition(character).split() or [""]
    if kind in ("<super>", "<sub>"):
        inner = for_latex("".join(chr(int(code, 16)) for code in codes))
        return rf"\text{kind[1:-1]}script{{{inner}}}"
    is_accented = bool(kind) and not kind.startswith("<") and ord(character) < 0x180
    if is_accented and "0328" not in codes:  # the default fonts have no ogonek
        return character
    return f"{{[}}U+{ord(character):04X}{{]}}"


def for_csv(text: str) -> str:
    """`text` behind an apostrophe if a spreadsheet would run it as a formula."""
    text = printable(text)
    formula = unicodedata.normalize("NFKC", text).lstrip().startswith(("=", "+", "-", "@"))
    return "'" + text if formula else text
