"""Tables as LaTeX that needs no package but longtable, and that only for long ones."""

from __future__ import annotations

import re
import unicodedata

from hepinfer.results.table import Cell, Table

_ROWS_ON_A_PAGE = 40  # a floating table cannot break, so a longer one would run off the page
_MATH = {
    "−": "-", "±": r"\pm", "×": r"\times", "≈": r"\approx", "≤": r"\le", "≥": r"\ge",
    "∞": r"\infty", "√": r"\surd", "→": r"\to", "·": r"\cdot", "ℓ": r"\ell", "µ": r"\mu",
}  # fmt: skip
_SYMBOLS = {
    **{c: "\\" + c for c in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': "''",
    "…": r"\ldots{}",
    "–": "--",
    # After a line break, LaTeX would read these two as its arguments.
    **{c: f"{{{c}}}" for c in "[*"},
    **{c: f"${c}$" for c in "<>|"},
    **{c: f"${command}$" for c, command in _MATH.items()},
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[+-]\d+)?"


def escape(text: str) -> str:
    """``text`` as LaTeX that prints it and does nothing else.

    Parameters
    ----------
    text
        Any text. A character that LaTeX cannot set is given by its code point.
    """
    return "".join(map(_character, unicodedata.normalize("NFC", text)))


def _character(c: str) -> str:
    if c in _SYMBOLS:
        return _SYMBOLS[c]
    if c in _GREEK:
        name = unicodedata.name(c).split()[-1].replace("LAMDA", "LAMBDA")
        return f"$\\{name.capitalize() if c.isupper() else name.lower()}$"
    if not c.isprintable():
        return " "
    kind, _, code = unicodedata.decomposition(c).partition(" ")
    if kind in ("<sub>", "<super>") and " " not in code:
        return f"\\text{kind[1:-1]}script{{{_character(chr(int(code, 16)))}}}"
    # Every LaTeX can set accented Latin letters; any other character would stop it.
    known = c.isascii() or c in "ßøØæÆ" or (bool(kind) and "À" <= c <= "ÿ")
    return c if known else f"U+{ord(c):04X}"


def _cell(cell: Cell, text: str) -> str:
    if not re.fullmatch(rf"{_NUMBER} ± {_NUMBER}" if isinstance(cell, str) else _NUMBER, text):
        return escape(text)
    text = re.sub(r"e([+-]\d+)", lambda found: rf"\times10^{{{int(found[1])}}}", text)
    return "$" + text.replace("±", r"\pm") + "$"


def latex(table: Table) -> str:
    """A ``table`` environment, or a ``longtable`` if it would not fit a page.

    Parameters
    ----------
    table
        One of a result's ``tables()``.
    """
    layout = "".join(
        "r" if any(isinstance(row[i], float | int) for row in table.rows) else "l"
        for i in range(len(table.columns))
    )
    pairs = [(table.columns, table.columns), *zip(table.rows, table.cells(), strict=True)]
    head, *body = (" & ".join(map(_cell, *pair)) + r" \\" for pair in pairs)
    caption = rf"\caption{{{escape(table.title)}}}"
    rule = r"\hline"
    if len(body) > _ROWS_ON_A_PAGE:
        opening = [rf"\begin{{longtable}}{{{layout}}}", caption + r" \\", rule, head, rule]
        opening += [r"\endfirsthead", rule, head, rule, r"\endhead"]
        closing = [r"\end{longtable}"]
    else:
        opening = [r"\begin{table}[htbp]", r"\centering", caption]
        opening += [rf"\begin{{tabular}}{{{layout}}}", rule, head, rule]
        closing = [r"\end{tabular}", r"\end{table}"]
    return "\n".join([*opening, *body, rule, *closing, ""])
