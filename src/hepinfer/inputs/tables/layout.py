"""How a text table is laid out, as judged from its first lines."""

from __future__ import annotations

import collections
import contextlib
import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hepinfer.errors import InputError
from hepinfer.inputs.tables.cells import is_missing, is_number, is_spreadsheet_error

# Geant4 and other users of the `tools` library declare each column on a line of its own.
_DECLARED_COLUMN = re.compile(r"#column \S+ (\S+)\s*")
# What may be one number with a decimal comma, and one name with its unit, as in "m, GeV".
_DECIMAL_COMMA = re.compile(r"\s*[-+−]?[\d.]*\d,\d+([eE][-+]?\d+)?\s*")
_NAME_AND_UNIT = re.compile(r'[^,"]+,(\s+[^\s"]|[(\[]|[kMGT]?eV\b)')
# Enough for any set of categories, while a column of names such as #1, #2 stays cheap.
MAX_HASHED_CELLS = 100


class Row(NamedTuple):
    """The cells of a row, its first and last line, and whether it starts with an unquoted #."""

    line: int
    last_line: int
    cells: list[str]
    hashed: bool = False


class TextLayout:
    """The separator and the header of a table, and what tells its rows from comments.

    Attributes
    ----------
    names
        The name of each column; that of a data frame's index is blank.
    header_line
        The last line before the data.
    hashed_cells
        The first cells of the entries so far that start with #. A row that starts with one of
        them is an entry too, even if it is faulty.
    """

    def __init__(self, lines: Sequence[str], name: str) -> None:
        self.name = name
        self.separator = _separator(lines)
        rows = [row for row in self.split(lines, strict=False) if width(row.cells)]
        header = _declared_header(lines) or self._find_header(rows)
        self.header_line = header.last_line
        self.names = [cell.strip() for cell in header.cells]
        self._folded = _folded(self.names)
        self._known = set(self._folded)
        below = [row for row in rows if row.line > self.header_line]
        columns = len(self.names)
        self._plain = [row.cells for row in below if not row.hashed and len(row.cells) >= columns]
        self._numeric: dict[int, bool] = {}
        self._first_cells = {cells[0].strip() for cells in self._plain}
        self.hashed_cells: set[str] = set()
        self.ends_in_separator = any(len(cells) > columns for cells in self._plain)
        if columns == 2 and self.separator == ",":
            self._check_not_one_column(lines)

    def _check_not_one_column(self, lines: Sequence[str]) -> None:
        header = lines[self.header_line - 1].strip()
        below = [line for line in lines[self.header_line :] if "," in line and not _is_hashed(line)]
        numbers = [line for line in below if line.strip() != header]
        if numbers and _NAME_AND_UNIT.match(header) and all(map(_DECIMAL_COMMA.fullmatch, numbers)):
            raise InputError(
                f"{self.name}, line {self.header_line}: {header!r} may head two columns, or one "
                f"with decimal commas, as in {numbers[0].strip()}. For one, take the comma out of "
                "its name and write decimal points; for two, put each name in quotes."
            )

    def split(self, lines: Iterable[str], before: int = 0, strict: bool = True) -> Iterator[Row]:
        """The rows in ``lines``, which follow line number ``before``. It reads no line ahead.

        Parameters
        ----------
        lines
            Successive lines of the file.
        before
            The number of lines above them.
        strict
            Whether faulty quotes are refused.
        """
        last = before
        first_lines: list[str] = []

        def prepared() -> Iterator[str]:
            for line in lines:
                if not first_lines:
                    first_lines.append(line)
                    # A stray quote in a comment must not swallow the rows below.
                    if _is_hashed(line) and not _quotes_close(line, self.separator):
                        yield line.replace('"', "")
                        continue
                yield line

        reader = _reader(prepared(), self.separator, strict)
        try:
            for cells in reader:
                hashed = _is_hashed(first_lines.pop())
                yield Row(last + 1, before + reader.line_num, cells, hashed)
                last = before + reader.line_num
        except csv.Error as error:
            raise InputError(f"{self.name}, line {last + 1}: {error}. Check its quotes.") from None

    def order(self, row: Row) -> list[int] | None:
        """If a row is another header, the place in it of each column of the first.

        Parameters
        ----------
        row
            Any row below the first header.
        """
        cells = _uncommented(row.cells, self.separator) if row.hashed else row.cells
        if self._known.isdisjoint(map(_fold, cells[:2])):
            return None
        found = _folded(cells[: width(cells)])
        if found == self._folded or _folded(row.cells) == self._folded:
            return list(range(len(self.names)))
        if sorted(found) == sorted(self._folded):
            # Names that differ only in case are told apart by it.
            exact = [cell.strip() for cell in cells]
            pairs = zip(self.names, self._folded, strict=True)
            return [exact.index(name) if name in exact else found.index(low) for name, low in pairs]
        shared = [name for name in found if name and name in self._folded]
        moved = any(found.index(name) != self._folded.index(name) for name in shared)
        words_only = row.hashed and len(found) == len(self.names) and not any(map(is_number, found))
        renamed = words_only and 2 * len(shared) >= len(found)
        if renamed or (moved and len(shared) > max(1, len(found) / 2)):
            raise InputError(
                f"{self.name}, line {row.line}: is a second header, with other columns than the "
                f"one on line {self.header_line}. Keep the two tables in files of their own, "
                "or remove the line if it is a comment."
            )
        return None

    def is_comment(self, row: Row, order: Sequence[int]) -> bool:
        """Whether a row that starts with # is no entry, as ``#mu#mu,125`` and ``#DIV/0!,3`` are.

        ``order`` is the place of each column under the header that the row follows.

        Parameters
        ----------
        row
            A row that starts with an unquoted #.
        order
            The place in the row of each column of the first header.
        """
        first = row.cells[0]
        if first in self.hashed_cells or is_spreadsheet_error(first):
            return False
        label = first.lstrip().removeprefix("#")
        if not label or label[0].isspace():
            return True
        fits = self.fits(row.cells, order)
        if self._is_numeric(order.index(0)):
            # A word alone is a comment, and a number an entry that was commented out.
            return not fits or len(self.names) == 1 or is_number(label.lstrip("#") or "#")
        if not fits and not self._half_fits(row.cells, order):
            return True
        if not fits or label.strip() in self._first_cells:
            raise InputError(
                f"{self.name}, line {row.line}: {first!r} may start an entry or comment one "
                "out. Put the cell in quotes, or a space after the # of a comment."
            )
        if len(self.hashed_cells) < MAX_HASHED_CELLS:
            self.hashed_cells.add(first)
        return False

    def fits(self, cells: Sequence[str], order: Sequence[int]) -> bool:
        """Whether the cells after the first could be those of an entry.

        Parameters
        ----------
        cells
            The cells of a row.
        order
            The place in the row of each column of the first header.
        """
        columns = len(self.names)
        if len(cells) < columns or width(cells) > columns or width(cells) < min(columns, 2):
            return False
        return all(
            is_number(cells[place])
            for column, place in enumerate(order)
            if place and self._is_numeric(column)
        )

    def _half_fits(self, cells: Sequence[str], order: Sequence[int]) -> bool:
        """Whether a row has the width of an entry, and at least half of its numbers."""
        if not len(cells) >= len(self.names) >= width(cells):
            return False
        expected = [cells[place] for column, place in enumerate(order) if self._is_numeric(column)]
        found = sum(is_number(cell) and not is_missing(cell) for cell in expected)
        return 2 * found >= len(expected) > 0

    def _is_numeric(self, column: int) -> bool:
        if column not in self._numeric:
            cells = [row[column] for row in self._plain]
            self._numeric[column] = any(map(str.strip, cells)) and not is_text(cells)
        return self._numeric[column]

    def _find_header(self, rows: list[Row]) -> Row:
        """The first row as wide as the data, or failing that a comment just above it."""
        if not rows:
            raise InputError(f"{self.name}: is empty. Write it again.")
        columns = _usual([width(row.cells) for row in rows if not row.hashed])
        numeric = [is_number(row.cells[0]) for row in rows]
        if columns == 1 and 2 * sum(numeric) >= len(rows) and not numeric[0]:
            rows = rows[numeric.index(True) - 1 :]  # A title is as wide as a single column's name.
        above = None
        for row in rows:
            filled = [cell for cell in row.cells if cell.strip()]
            has_numbers = any(map(is_number, filled))
            if row.hashed and not is_spreadsheet_error(row.cells[0]):
                for cells in (_uncommented(row.cells, self.separator), row.cells):
                    if width(cells) == columns and not (above and has_numbers):
                        above = row._replace(cells=cells[:columns])
                        break
            # A data frame's index has no name, so one cell may be blank.
            elif width(row.cells) >= columns and len(filled) >= columns - 1:
                if has_numbers and above:
                    return above
                if not all(map(is_number, filled)):
                    return row._replace(cells=row.cells[: width(row.cells)])
                break
        raise InputError(
            f"{self.name}: has no header as wide as its data. Put a row above the data with a "
            f"name for each of the {columns} cells between {self.separator!r}."
        )


def width(cells: Sequence[str]) -> int:
    """The number of cells up to the last filled one.

    Parameters
    ----------
    cells
        The cells of a row.
    """
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def is_text(cells: Iterable[str]) -> bool:
    """Whether most of the cells that are given are not numbers.

    Parameters
    ----------
    cells
        The cells of a column. Missing ones do not count.
    """
    given = [cell for cell in cells if not is_missing(cell)]
    return 2 * sum(map(is_number, given)) < len(given)


def _is_hashed(line: str) -> bool:
    return line.lstrip(" ").startswith("#")


def _quotes_close(line: str, separator: str) -> bool:
    try:
        list(_reader([line], separator, strict=True))
    except csv.Error:
        return False
    return True


def _uncommented(cells: list[str], separator: str) -> list[str]:
    first = cells[0].lstrip("# ")
    return [first, *cells[1:]] if first or separator not in " \t" else cells[1:]


def _fold(cell: str) -> str:
    # A file that was appended to another brings its byte order mark along.
    return cell.strip().removeprefix("\ufeff").casefold()


def _folded(cells: Iterable[str]) -> list[str]:
    return list(map(_fold, cells))


def _declared_header(lines: Sequence[str]) -> Row | None:
    found = [
        (n, m[1]) for n, line in enumerate(lines, 1) if (m := _DECLARED_COLUMN.fullmatch(line))
    ]
    if not found or not lines[0].startswith("#class tools::"):
        return None
    return Row(found[0][0], found[-1][0], [name for _, name in found])


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _separator(lines: Sequence[str]) -> str:
    # Commas and spaces come last, since they also stand inside numbers and labels.
    lines = [line for line in lines if line.strip() and not _is_hashed(line)]
    for separator in "\t;|, ":
        with contextlib.suppress(csv.Error):
            widths = [len(row) for row in _reader(lines, separator)]
            if _usual(widths) > 1 and (separator != " " or widths[-1] > 1):
                return separator
    return ","


def _usual(widths: list[int]) -> int:
    counts = collections.Counter(widths)
    return max(counts, key=lambda width: (counts[width], width), default=0)
