"""Small tables and numbers for people to read."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass

Cell = str | float | None

_TERMINAL_ROWS = 25


@dataclass(frozen=True)
class Table:
    """Rows of text and numbers. The first column labels the rows; the first rows matter most."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    whole: bool = False
    """Whether a terminal shows every row."""

    def text(self) -> str:
        """Aligned columns, cut to what fits a terminal."""
        count = len(self.rows) if self.whole else _TERMINAL_ROWS
        shown = [list(self.columns), *([*map(show, row)] for row in self.rows[:count])]
        widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in shown]
        if len(self.rows) > count:
            lines.append(f"  ... and {len(self.rows) - count} more rows in the JSON")
        return "\n".join([self.title, *lines])

    def html(self) -> str:
        """An HTML table, with all text escaped."""

        def line(tag: str, row: Sequence[Cell]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(show(c))}</{tag}>" for c in row) + "</tr>"

        head, body = line("th", self.columns), "".join(line("td", row) for row in self.rows)
        caption = f"<caption>{html.escape(self.title)}</caption>"
        return f"<table>{caption}<thead>{head}</thead><tbody>{body}</tbody></table>"


def show(cell: Cell) -> str:
    """A cell as text: four significant digits, or all the digits before the point."""
    if cell is None or isinstance(cell, str | int):
        return "" if cell is None else str(cell)
    return f"{cell:.0f}" if 1e3 <= abs(cell) < 1e9 else f"{cell:.4g}"


def with_error(value: float, error: float | None) -> str:
    """``value ± error`` to two digits of the error; just the value if the error would not show."""
    if not error or not math.isfinite(value + error) or error < 1e-9 * abs(value):
        return show(float(value))
    digits = min(
        12, max(0, math.floor(math.log10(abs(value) or error)) - math.floor(math.log10(error))) + 2
    )
    if max(abs(value), error) < 1e-3:
        return f"{value:.{digits - 1}e} ± {error:.1e}"
    decimals = max(0, 1 - math.floor(math.log10(error)))
    return f"{value:.{decimals}f} ± {error:.{decimals}f}"


def with_numerical_error(value: float, error: float) -> str:
    """A computed value, with its numerical error where that reaches the digits shown."""
    return with_error(value, error) if error > 2e-5 * abs(value) else show(float(value))


def percent(cl: float) -> str:
    """A level such as ``95%``."""
    return f"{100 * cl:.6g}%"
