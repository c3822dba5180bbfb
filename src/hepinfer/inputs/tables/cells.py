"""The numbers and words in the cells of a text table."""

from __future__ import annotations

import math
import re

WORDS = {
    **dict.fromkeys(("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null"), math.nan),
    "true": 1.0,
    "false": 0.0,
    **dict.fromkeys(("inf", "+inf", "infinity"), math.inf),
    **dict.fromkeys(("-inf", "-infinity"), -math.inf),
}
_GROUPING = {".": r"[,'’\s]", ",": r"[.'’\s]"}
_NUMBER = {
    sign: re.compile(
        rf"[-+−]?(?=[{sign}]?\d)(\d*|[1-9]\d{{0,2}}({group}\d{{3}})+)([{sign}]\d*)?([eE][-+−]?\d+)?"
    )
    for sign, group in _GROUPING.items()
}
# Such as #DIV/0! and #NAME?, in any language of a spreadsheet.
_SPREADSHEET_ERROR = re.compile(r"#(N/[AD]|NV|[¡¿]?[A-ZÀ-Þ][A-ZÀ-Þ/0]*[!?])")


def is_missing(cell: str) -> bool:
    """Whether a cell is empty or says that its value is unknown."""
    return math.isnan(WORDS.get(cell.strip().lower(), 0.0))


def is_number(cell: str) -> bool:
    """Whether a cell belongs in a column of numbers, if only as a missing or failed one."""
    cell = cell.strip()
    return cell.lower() in WORDS or bool(decimal_signs(cell)) or is_spreadsheet_error(cell)


def is_spreadsheet_error(cell: str) -> bool:
    """Whether a cell is what a spreadsheet writes for a formula that failed."""
    return bool(_SPREADSHEET_ERROR.fullmatch(cell.strip()))


def decimal_signs(cell: str) -> set[str]:
    """The decimal signs with which a cell reads as a number."""
    return {sign for sign, pattern in _NUMBER.items() if pattern.fullmatch(cell)}


def number(cell: str, decimal: str | None) -> float:
    """The value of a cell, given the decimal sign if that is known.

    Raises
    ------
    ValueError
        With the end of a sentence about the cell.
    """
    if cell.lower() in WORDS:
        return WORDS[cell.lower()]
    if not _NUMBER[decimal or "."].fullmatch(cell):
        raise ValueError("is not a number" + (" like the others" if decimal_signs(cell) else ""))
    if decimal is None and "," in cell:
        raise ValueError("may hold a decimal comma or a thousands separator")
    digits = re.sub(_GROUPING[decimal or "."], "", cell)
    return float(digits.replace(",", ".").replace("−", "-"))
