"""Small tables and numbers for people to read."""

from __future__ import annotations

import html
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

Cell = str | float | None

_TERMINAL_ROWS = 25  # about one screen
# Columns that give the uncertainty of the one before them.
_SPREADS = ("error", "sd", "± curve")
_NEAR_ERRORS = 10  # a cell within so many errors of the estimate is its quantile or band
_ROUNDING = 1e-6  # a smaller share of a number's scale is shown as 0
_MOST_DIGITS = 15  # what a double holds
# A numerical error above these shares of the value, or of its scale, could change the last digit.
_VISIBLE_IN_VALUE = 2e-5  # four digits are shown
_VISIBLE_IN_SCALE = 2e-3  # digits are shown down to a tenth of the scale


@dataclass(frozen=True)
class Table:
    """Rows of text and numbers. The first column labels the rows; the first rows matter most."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    whole: bool = False
    """Whether a terminal shows every row."""

    def cells(self) -> list[list[str]]:
        """The rows as text, with the digits that tell rows apart and that their errors call for."""
        labels = sorted({row[0] for row in self.rows if isinstance(row[0], float)})
        spacing = min((b - a for a, b in itertools.pairwise(labels)), default=0.0)
        spread = next((i for i, name in enumerate(self.columns[2:], 2) if name in _SPREADS), None)
        found = []
        for row in self.rows:
            texts = [show(row[0], 10 * spacing), *map(show, row[1:])]
            centre = row[spread - 1] if spread else None
            error = row[spread] if spread else None
            for i, cell in enumerate(row):
                if not isinstance(cell, float):
                    continue
                if self.columns[i] == "numerical error":
                    texts[i] = f"{cell:.2g}"
                elif i and i != spread and isinstance(centre, float) and isinstance(error, float):
                    # The estimate, and its quantiles or band.
                    near = abs(cell - centre) < _NEAR_ERRORS * error and error > 1e-8 * abs(centre)
                    # A quantile far below the spread is no rounding: priors can span decades.
                    scale = error if i + 1 == spread else min(error, abs(cell))
                    texts[i] = show(cell, scale if near else 0.0)
            found.append(texts)
        return found

    def text(self) -> str:
        """Aligned columns, cut to what fits a terminal."""
        count = len(self.rows) if self.whole else _TERMINAL_ROWS
        shown = [list(self.columns), *replace(self, rows=self.rows[:count]).cells()]
        widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in shown]
        if len(self.rows) > count:
            lines.append(f"  ... and {len(self.rows) - count} more rows in the JSON")
        return "\n".join([self.title, *lines])

    def html(self) -> str:
        """An HTML table, with all text escaped."""

        def line(tag: str, row: Sequence[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(c)}</{tag}>" for c in row) + "</tr>"

        head = line("th", self.columns)
        body = "".join(line("td", row) for row in self.cells())
        caption = f"<caption>{html.escape(self.title)}</caption>"
        return f"<table>{caption}<thead>{head}</thead><tbody>{body}</tbody></table>"


def show(cell: Cell, scale: float = 0.0) -> str:
    """A cell as text: four significant digits, or all the digits before the point.

    With the ``scale`` on which it is known, it gets the digits that reach a tenth of that, and
    is 0 if it is only rounding on that scale.

    Parameters
    ----------
    cell
        A number, a text, or ``None`` for a blank.
    scale
        The number's uncertainty or spacing; 0 if there is none.
    """
    if cell is None or isinstance(cell, str | int):
        return "" if cell is None else str(cell)
    if 0 < scale < math.inf and math.isfinite(cell):
        if abs(cell) < _ROUNDING * scale:
            return "0"
        if (digits := _digits(cell, scale)) > max(4, _power(cell) + 1):
            return f"{cell:#.{digits}g}"
    return f"{cell:.0f}" if 1e3 <= abs(cell) < 1e9 else f"{cell:.4g}"


def with_error(value: float, error: float | None) -> str:
    """``value ± error`` to two digits of the error; just the value if the error would not show.

    Parameters
    ----------
    value
        The central value.
    error
        Its standard error, if it has one.
    """
    if not error or not math.isfinite(value + error) or error < 1e-12 * abs(value):
        return show(float(value))
    if not 1e-3 <= max(abs(value), error) < 1e9:
        return f"{value:.{_digits(value, error) - 1}e} ± {error:.1e}"
    decimals = max(0, 1 - _power(error))
    return f"{value:.{decimals}f} ± {error:.{decimals}f}"


def with_numerical_error(value: float, error: float, scale: float = 0.0) -> str:
    """A computed value as `show` gives it, with its numerical error where that would show.

    Parameters
    ----------
    value
        The computed number.
    error
        Its numerical or Monte Carlo standard error.
    scale
        The physical scale on which it is known, as in `show`.
    """
    visible = error > min(_VISIBLE_IN_VALUE * abs(value), _VISIBLE_IN_SCALE * scale or math.inf)
    return with_error(value, error) if visible else show(float(value), min(scale, abs(value)))


def _power(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def _digits(value: float, error: float) -> int:
    """The significant digits of ``value`` down to the second of ``error``."""
    return min(_MOST_DIGITS, max(0, _power(value or error) - _power(error)) + 2)


def percent(cl: float) -> str:
    """A level such as ``95%``.

    Parameters
    ----------
    cl
        A probability between 0 and 1.
    """
    return f"{100 * cl:.6g}%"
