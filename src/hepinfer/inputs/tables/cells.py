"""The numbers and words in the cells of a text table."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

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
# The decimal sign that goes with a separator in a spreadsheet's files.
_USUAL_SIGN = {",": ".", ";": ","}


class Notation(NamedTuple):
    """A column's decimal sign, and whether the other sign is known to separate thousands.

    It is ``borrowed`` if only other columns show it.
    """

    decimal: str
    grouped: bool
    borrowed: bool = True

    def guesses_thousands(self, cell: str) -> bool:
        """Whether a cell such as 91.188 is read as thousands on the word of other columns.

        Parameters
        ----------
        cell
            The text of one cell.
        """
        other = "," if self.decimal == "." else "."
        return self.borrowed and other in cell and len(decimal_signs(cell)) > 1


def is_missing(cell: str) -> bool:
    """Whether a cell is empty or says that its value is unknown.

    Parameters
    ----------
    cell
        The text of one cell.
    """
    return math.isnan(WORDS.get(cell.strip().lower(), 0.0))


def is_number(cell: str) -> bool:
    """Whether a cell belongs in a column of numbers, if only as a missing or failed one.

    Parameters
    ----------
    cell
        The text of one cell.
    """
    cell = cell.strip()
    return cell.lower() in WORDS or bool(decimal_signs(cell)) or is_spreadsheet_error(cell)


def is_spreadsheet_error(cell: str) -> bool:
    """Whether a cell is what a spreadsheet writes for a formula that failed.

    Parameters
    ----------
    cell
        The text of one cell.
    """
    return bool(_SPREADSHEET_ERROR.fullmatch(cell.strip()))


def decimal_signs(cell: str) -> set[str]:
    """The decimal signs with which a cell reads as a number.

    Parameters
    ----------
    cell
        The text of one cell.
    """
    return {sign for sign, pattern in _NUMBER.items() if pattern.fullmatch(cell)}


def shown_signs(cells: Iterable[str]) -> set[str]:
    """The decimal signs that cells such as 1,5 or 1.5 show; 1,234 reads either way.

    Parameters
    ----------
    cells
        The texts of some cells.
    """
    readings = (decimal_signs(cell.strip()) for cell in set(cells))
    return {signs.pop() for signs in readings if len(signs) == 1}


def notation(own: set[str], table: set[str], separator: str) -> Notation:
    """The notation of a column, from the signs that its ``own`` cells and the table's show.

    Another column may hold dates or lists, such as 15.03 or 1,2. So it turns 91,188 into thousands
    only if no column and not the separator speak against that.

    Parameters
    ----------
    own, table
        The `shown_signs` of the column, and of all columns.
    separator
        The character between the cells of a row.
    """
    if own:
        return Notation("." if "." in own else ",", True, borrowed=False)
    if len(table) == 1:
        (sign,) = table
        return Notation(sign, sign == _USUAL_SIGN.get(separator, sign))
    return Notation(_USUAL_SIGN.get(separator, ".") if table else ".", False)


def number(cell: str, written: Notation) -> float:
    """The value of a cell.

    Parameters
    ----------
    cell
        The text of one cell.
    written
        The notation of its column.

    Raises
    ------
    ValueError
        With the end of a sentence about the cell.
    """
    if cell.lower() in WORDS:
        return WORDS[cell.lower()]
    if not _NUMBER[written.decimal].fullmatch(cell):
        raise ValueError("is not a number" + (" like the others" if decimal_signs(cell) else ""))
    other = "," if written.decimal == "." else "."
    if not written.grouped and other in cell:
        word = "comma" if other == "," else "point"
        raise ValueError(f"may hold a decimal {word} or a thousands separator")
    digits = re.sub(_GROUPING[written.decimal], "", cell)
    return float(digits.replace(",", ".").replace("−", "-"))
