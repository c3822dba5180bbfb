"""Tables saved as text, with commas, semicolons, tabs, bars or spaces between the cells.

pyarrow reads the text in blocks. A block with anything but plain rows is first tidied row by row.
"""

from __future__ import annotations

import contextlib
import copy
import csv
import functools
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.csv

from hepinfer.errors import InputError
from hepinfer.inputs.locations import reading
from hepinfer.inputs.tables.base import Chunk, Column, EventTable, Leaf
from hepinfer.inputs.tables.cells import Notation, is_missing, notation, number, shown_signs
from hepinfer.inputs.tables.layout import Row, TextLayout, is_text, width
from hepinfer.numerics.arrays import Array

# The layout and which columns hold text are judged from this many lines.
SAMPLE_LINES = 1000
# Rows that show the whole table's decimal sign; each of their cells is examined.
DECIMAL_SIGN_ROWS = 100
MAX_LINE_LENGTH = 2**20  # keeps a file without line breaks from filling the memory
# In characters: enough to hide the cost of a call to pyarrow, while one comment slows few rows.
BLOCK_LENGTH = 2**17
# An analysis opens a table for each channel that it serves, and few tables serve in turn.
MAX_KEPT_HEADS = 4

# The label of a summary row. A spreadsheet's subtotals name their group too, as in "Run 2 Total".
_TOTAL = re.compile(
    r"(?i:(?:[^\s,;|]++ )*(?:sub-?)?totals?|(?:sub-?)?totals? [^\n\t,;|]++"
    r"|sum|mean|average|std\.? ?dev\.?|standard deviation"
    r"|(?:zwischen)?summe|gesamt(?:ergebnis)?|mittelwert|somme|moyenne|totale|suma):?"
)
# Each such label holds one of these. Looking for them first halves the time to read a table.
_TOTAL_STEMS = ("total", "sum", "mean", "average", "dev", "gesamt", "mittel", "somme", "moyenne")


class _Block(NamedTuple):
    """Successive entries: the text of the wanted columns, and each entry's line."""

    columns: list[Any]
    lines: Sequence[int]


class _Head(NamedTuple):
    """The ``text`` at the start of a table, which may be all of it, and what it has shown."""

    text: str
    is_whole: bool
    layout: TextLayout
    sample: list[list[str]]
    skipped: frozenset[int]
    holds_text: dict[int, bool]


_heads: dict[str, _Head] = {}


class DelimitedTable(EventTable):
    """A header row of names, perhaps under a title, and then one row for each entry.

    Blank rows and comments are passed over. A second header gives the order of the columns below.
    """

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self.name = name
        self._text = io.TextIOWrapper(stream, encoding="utf-8-sig")
        self._thousands: dict[str, str] = {}
        self._notations: dict[str, Notation] = {}
        head = _heads.get(name)
        if head is None or not self._starts_with(head):
            head = self._read_head()
            if len(_heads) >= MAX_KEPT_HEADS:
                _heads.clear()
            _heads[name] = head
        self._adopt(copy.copy(head.layout))
        self._layout.hashed_cells = set(head.layout.hashed_cells)
        self._skipped.update(head.skipped)
        self._sample = head.sample
        self._holds_text = head.holds_text

    def _adopt(self, layout: TextLayout) -> None:
        self._layout = layout
        self._names = layout.names
        self._order = list(range(len(self._names)))
        self._skipped: set[int] = set()

    def _starts_with(self, head: _Head) -> bool:
        length = len(head.text) if head.is_whole else len(head.text) - 1
        return self._read(length) == head.text

    def _read_head(self) -> _Head:
        self._adopt(TextLayout(self._first_lines(SAMPLE_LINES), self.name))
        self._rewind()
        rows = self._entries(self._layout.split(self._lines(), self._layout.header_line))
        sample = list(itertools.islice(rows, SAMPLE_LINES))
        is_whole = len(sample) < SAMPLE_LINES
        text = "".join(self._first_lines(None if is_whole else sample[-1].last_line))
        cells = [row.cells for row in sample]
        return _Head(text, is_whole, self._layout, cells, frozenset(self._skipped), {})

    def _first_lines(self, count: int | None) -> list[str]:
        with reading(self.name):
            self._text.seek(0)
        return list(itertools.islice(self._lines(), count))

    @functools.cached_property
    def entries(self) -> int:
        return sum(len(block.lines) for block in self._blocks([0]))

    @property
    def notes(self) -> tuple[str, ...]:
        if not self._skipped:
            return tuple(self._thousands.values())
        more = f" and {len(self._skipped) - 1} more" if len(self._skipped) > 1 else ""
        skipped = f"{self.name}: the entry on line {min(self._skipped)}{more} is commented out."
        return (*self._thousands.values(), skipped)

    def progress(self, chunk: Chunk) -> float:
        return 0.0  # Counting the rows would take a pass of its own.

    def names(self) -> list[str]:
        return list(filter(None, self._names))

    def find(self, name: str) -> Leaf | None:
        alike = [other for other in self.names() if other.casefold() == name.casefold()]
        matches = [other for other in alike if other == name] or alike
        if len(matches) > 1:
            raise InputError(f"{self.name}: has {len(matches)} columns named {name!r}. Rename one.")
        if not matches:
            return None
        position = self._names.index(matches[0])
        if position not in self._holds_text:
            self._holds_text[position] = is_text(row[position] for row in self._sample)
        return Leaf(matches[0], text=self._holds_text[position])

    def chunks(self, leaves: Collection[Leaf]) -> Iterator[Callable[[], Chunk]]:
        start = 0
        for block in self._blocks([self._names.index(leaf.field) for leaf in leaves] or [0]):
            columns = {
                leaf: Column(self._values(leaf, cells, block.lines))
                for leaf, cells in zip(leaves, block.columns, strict=False)
            }
            yield functools.partial(Chunk, start, len(block.lines), columns, block.lines)
            start += len(block.lines)

    def _read(self, length: int = 0) -> str:
        """The next ``length`` characters, and on to the end of a line."""
        with reading(self.name):
            try:
                start = self._text.read(length)
                end = self._text.readline(MAX_LINE_LENGTH)
                if len(end) == MAX_LINE_LENGTH:
                    raise ValueError(f"a line passes the limit of {len(end):,} characters")
                if "\0" in start or "\0" in end:  # UTF-16 without its mark decodes as UTF-8
                    raise UnicodeError
            except UnicodeError:
                raise InputError(f"{self.name}: is not UTF-8 text. Save it as UTF-8.") from None
        return start + end

    def _lines(self) -> Iterator[str]:
        return iter(self._read, "")

    def _rewind(self) -> None:
        """Go to the line below the header."""
        with reading(self.name):
            self._text.seek(0)
        for _ in range(self._layout.header_line):
            self._read()
        self._order.sort()

    def _blocks(self, wanted: Sequence[int]) -> Iterator[_Block]:
        self._rewind()
        before = self._layout.header_line
        while text := self._read(BLOCK_LENGTH):
            end = before + text.count("\n")
            if not text.endswith("\n"):
                end += 1
            block = self._plain_block(text, before, wanted)
            if block is None:
                # A quoted cell may run on past the end of the block.
                lines = itertools.chain(io.StringIO(text), self._lines())
                rows = list(_until(self._layout.split(lines, before), end))
                end = rows[-1].last_line
                block = self._tidied_block(rows, wanted)
            if block is not None:
                yield block
            before = end

    def _may_be_irregular(self, text: str) -> bool:
        """Whether a line of a text may be a comment, a blank row, a header or a summary."""
        separator = re.escape(self._layout.separator)
        names = "|".join(map(re.escape, self._names))
        entries = "".join(f"(?!{re.escape(c)}{separator})" for c in self._layout.hashed_cells)
        padding = '[ "\ufeff]*'
        comment = f"(?=#){entries}"
        blank = rf'[{separator} \t"]*\n'
        header = rf"(?i:{names}){padding}[{separator}\n]"
        starts = [comment, blank, header]
        lower = text.lower()
        if any(stem[0] in lower and stem in lower for stem in _TOTAL_STEMS):
            starts.append(rf'[{separator} \t"]*+{_TOTAL.pattern}[ \t"]*[{separator}\n]')
        return bool(re.search(rf"\n{padding}(?:{'|'.join(starts)})", "\n" + text))

    def _plain_block(self, text: str, before: int, wanted: Sequence[int]) -> _Block | None:
        """The entries of a text that has one on each line, or else None."""
        separator = self._layout.separator
        text, lines = _without_empty_lines(text, before)
        quotes = text.count('"')
        if quotes and (quotes % 2 or separator == " " or ' "' in text):
            return None
        if separator == " " and any(gap in "\n" + text for gap in ("  ", "\t", "\n ", " \n")):
            text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
        if self._layout.ends_in_separator:
            text = text.replace(separator + "\n", "\n")
        if self._may_be_irregular(text):
            return None
        try:
            columns = _parse(text, separator, len(self._names), [self._order[i] for i in wanted])
        except pyarrow.ArrowInvalid:
            return None
        if len(columns[0]) != len(lines):
            return None
        (last,) = self._layout.split([text[text.rfind("\n", 0, -1) + 1 :]], strict=False)
        if not width(last.cells):
            return None
        return _Block(columns, lines)

    def _tidied_block(self, rows: Iterable[Row], wanted: Sequence[int]) -> _Block | None:
        entries = list(self._entries(rows))
        if not entries:
            return None
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_ALL)
        writer.writerows([row.cells[i] for i in wanted] for row in entries)
        columns = _parse(text.getvalue(), ",", len(wanted), range(len(wanted)))
        return _Block(columns, [row.line for row in entries])

    def _entries(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The rows that are entries, with their cells in the order of the first header."""
        columns = len(self._names)
        first_order = list(range(columns))
        for row in rows:
            if not width(row.cells):
                continue
            if order := self._layout.order(row):
                self._order = order
                continue
            cells = row.cells
            first = next(filter(None, map(str.strip, cells)))
            if not row.hashed and _TOTAL.fullmatch(first):
                raise InputError(
                    f"{self.name}, line {row.line}: {first!r} starts a summary. Remove every such "
                    "row, or give it another label if it is an entry."
                )
            fits = len(cells) >= columns >= width(cells)
            if fits and self._order != first_order:
                cells = [cells[place] for place in self._order]
            if row.hashed and self._layout.is_comment(row, self._order):
                if columns > 1 and self._layout.fits(row.cells, self._order):
                    self._skipped.add(row.line)
            elif fits:
                yield row if cells is row.cells else row._replace(cells=cells)
            else:
                raise InputError(
                    f"{self.name}, line {row.line}: has {len(cells)} cells, but the header on line "
                    f"{self._layout.header_line} has {columns}. Complete or remove the row, and "
                    "quote any cell that holds the separator."
                )

    @functools.cached_property
    def _signs(self) -> set[str]:
        return shown_signs(cell for row in self._sample[:DECIMAL_SIGN_ROWS] for cell in row)

    def _notation(self, name: str) -> Notation:
        if name not in self._notations:
            position = self._names.index(name)
            own = shown_signs(row[position] for row in self._sample)
            table = own or self._signs
            self._notations[name] = notation(own, table, self._layout.separator)
        return self._notations[name]

    def _values(self, leaf: Leaf, cells: Any, lines: Sequence[int]) -> Array:
        cells = pyarrow.compute.utf8_trim_whitespace(cells)
        if not leaf.text:
            with contextlib.suppress(pyarrow.ArrowInvalid):
                return _numbers(cells, self._notation(leaf.field).decimal)
        # Words and numbers in other notations are looked at once each.
        coded = pyarrow.compute.dictionary_encode(cells)
        codes: Array = np.from_dlpack(coded.indices)
        distinct = coded.dictionary.to_pylist()
        if leaf.text:
            return np.array(["" if is_missing(cell) else cell for cell in distinct])[codes]
        values = np.empty(len(distinct))
        written = self._notation(leaf.field)
        for code, cell in enumerate(distinct):
            try:
                values[code] = number(cell, written)
            except ValueError as problem:
                raise InputError(
                    f"{self.name}, line {lines[int(np.argmax(codes == code))]}: {cell[:40]!r} in "
                    f"the column {leaf.field!r} {problem}. Write it as in 1234.5, or leave the "
                    "cell empty if it is unknown."
                ) from None
            if leaf.field not in self._thousands and written.guesses_thousands(cell):
                self._thousands[leaf.field] = (
                    f"{self.name}: {cell!r} in the column {leaf.field!r} is ambiguous, and is read "
                    f"as {values[code]:g} since other columns have {written.decimal!r} as their "
                    "decimal sign. If that is wrong, write all columns with one decimal sign."
                )
        return values[codes]


def _without_empty_lines(text: str, before: int) -> tuple[str, Sequence[int]]:
    """The other lines of a text that follows line number ``before``, and their numbers."""
    text = text.rstrip("\n") + "\n"
    if "\n\n" not in "\n" + text:
        return text, range(before + 1, before + 1 + text.count("\n"))
    lines = text.split("\n")
    numbers = [count for count, line in enumerate(lines, before + 1) if line]
    return "\n".join(filter(None, lines)) + "\n", numbers


def _until(rows: Iterable[Row], last_line: int) -> Iterator[Row]:
    for row in rows:
        yield row
        if row.last_line >= last_line:
            return


def _parse(text: str, separator: str, columns: int, wanted: Iterable[int]) -> list[Any]:
    """The cells of some columns of a text with no header, as Arrow's strings."""
    content = text.encode()
    names = [str(place) for place in wanted]
    table = pyarrow.csv.read_csv(
        pyarrow.BufferReader(content),
        pyarrow.csv.ReadOptions(
            column_names=[str(place) for place in range(columns)],
            block_size=len(content) + 1,
            use_threads=False,
        ),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            include_columns=names,
            column_types=dict.fromkeys(names, pyarrow.string()),
            check_utf8=False,
        ),
    )
    return [column.combine_chunks() for column in table.columns]


def _numbers(cells: Any, decimal: str) -> Array:
    """Cells that are all plain numbers or empty; raises `pyarrow.ArrowInvalid` otherwise."""
    if decimal == ",":
        # A point then separates thousands, and must not pass for a decimal point.
        cells = pyarrow.compute.replace_substring(cells, ".", "'")
        cells = pyarrow.compute.replace_substring(cells, ",", ".")
    try:
        values = cells.cast(pyarrow.float64())
    except pyarrow.ArrowInvalid:
        filled = pyarrow.compute.replace_substring_regex(cells, "^(NA|N/A|null)?$", "nan")
        values = filled.cast(pyarrow.float64())
    return np.from_dlpack(values)
