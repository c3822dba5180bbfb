"""What every reader of events provides."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hepinfer.errors import InputError
from hepinfer.numerics.arrays import Array

# Entries that a reader fetches at a time, where the format lets it choose.
CHUNK_ENTRIES = 2**18


class Leaf(NamedTuple):
    """A column of numbers or text: ``members`` of the stored ``field``.

    ``sizes`` has one item for each dimension within an entry: its length, or None if that varies.
    """

    field: str
    members: tuple[str, ...] = ()
    sizes: tuple[int | None, ...] = ()
    text: bool = False

    @property
    def name(self) -> str:
        """The column's dotted name."""
        return ".".join((self.field, *self.members))

    @property
    def type_name(self) -> str:
        """Its type as messages show it, such as ``number[][3]``."""
        return ("text" if self.text else "number") + "".join(f"[{n or ''}]" for n in self.sizes)


class Column(NamedTuple):
    """Flat values and, outermost first, where each list of each dimension starts."""

    values: Array
    offsets: tuple[Array, ...] = ()

    def between(self, start: int, stop: int) -> Column:
        """The column of a range of entries.

        Parameters
        ----------
        start, stop
            The first entry, and the one after the last.
        """
        kept = []
        for offsets in self.offsets:
            kept.append(offsets[start : stop + 1] - offsets[start])
            start = offsets[start]
            stop = offsets[stop]
        return Column(self.values[start:stop], tuple(kept))


@dataclass(frozen=True)
class Chunk:
    """``size`` successive entries from number ``start`` on, with their lines if read from text."""

    start: int
    size: int
    columns: Mapping[Leaf, Column]
    lines: Sequence[int] | None = None

    def split(self, most: int) -> Iterator[Chunk]:
        """The chunk in parts of nearly equal size.

        Parameters
        ----------
        most
            The most entries in a part.
        """
        count = (self.size + most - 1) // most
        for part in range(count):
            start = self.size * part // count
            stop = self.size * (part + 1) // count
            columns = {leaf: column.between(start, stop) for leaf, column in self.columns.items()}
            lines = None if self.lines is None else self.lines[start:stop]
            yield Chunk(self.start + start, stop - start, columns, lines)

    def place(self, entry: int) -> str:
        """Where an entry, counted within the chunk, stands in its file.

        Parameters
        ----------
        entry
            Its number, from 0.
        """
        return f"entry {self.start + entry}" if self.lines is None else f"line {self.lines[entry]}"


class EventTable(ABC):
    """Open events. ``name`` serves messages, and ``weight`` multiplies every entry's."""

    name: str
    weight: float = 1.0
    aliases: Mapping[str, str] = {}
    noun = "column"
    reads_other_files = False

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed in reading the table so far."""
        return ()

    @property
    @abstractmethod
    def entries(self) -> int:
        """The number of entries."""

    @abstractmethod
    def names(self) -> list[str]:
        """The stored columns, whether usable or not."""

    @abstractmethod
    def find(self, name: str) -> Leaf | None:
        """The column of this name, or an `InputError` if it exists but cannot be used.

        Parameters
        ----------
        name
            The column as an expression names it.
        """

    def find_in_friends(self, name: str) -> Leaf | None:
        """As `find`, in other tables that have the same entries.

        Parameters
        ----------
        name
            The column as an expression names it.
        """
        return None

    def known_names(self) -> list[str]:
        """The names to offer in place of one that was not found."""
        return [*self.names(), *self.aliases]

    @abstractmethod
    def chunks(self, leaves: Collection[Leaf]) -> Iterator[Callable[[], Chunk]]:
        """Functions that each give the next few entries of these columns, on any thread.

        Parameters
        ----------
        leaves
            The columns to read, from `find`.
        """

    def counts_objects(self, leaf: Leaf) -> bool:
        """Whether a column stands for a collection, and holds its size.

        Parameters
        ----------
        leaf
            A column, from `find`.
        """
        return False

    def progress(self, chunk: Chunk) -> float:
        """The fraction of the table that a chunk makes up.

        Parameters
        ----------
        chunk
            One of the table's `chunks`.
        """
        return chunk.size / self.entries


class NestedTable(EventTable):
    """A table whose fields have awkward types, so that ``muon.pt`` can be a member of one."""

    fields: Mapping[str, Any]

    @abstractmethod
    def type_of(self, field: str) -> Any:
        """The awkward type of one entry of a field.

        Parameters
        ----------
        field
            One of ``fields``.
        """

    def names(self) -> list[str]:
        return list(self.fields)

    def find(self, name: str) -> Leaf | None:
        parts = name.split(".")
        for count in range(len(parts), 0, -1):
            field = ".".join(parts[:count])
            if field in self.fields:
                return self._leaf(field, tuple(parts[count:]))
        return None

    def _leaf(self, field: str, members: tuple[str, ...]) -> Leaf | None:
        from awkward import types

        kind = self.type_of(field)
        wanted = list(members)
        sizes = []
        while kind.parameter("__array__") not in ("string", "bytestring"):
            if isinstance(kind, types.RecordType) and wanted:
                if wanted[0] not in (kind.fields or ()):
                    return None
                kind = kind.content(wanted.pop(0))
            elif isinstance(kind, types.RegularType | types.ListType):
                sizes.append(getattr(kind, "size", None))
                kind = kind.content
            elif isinstance(kind, types.OptionType):
                kind = kind.content
            elif _is_real(kind):
                return None if wanted else Leaf(field, members, tuple(sizes))
            else:
                raise self.unusable(".".join((field, *members)), kind, getattr(kind, "fields", ()))
        return None if wanted else Leaf(field, members, tuple(sizes), text=True)

    def unusable(self, name: str, kind: object, members: Sequence[str] | None) -> InputError:
        """The refusal of a column that holds neither numbers nor text.

        Parameters
        ----------
        name
            The column as an expression names it.
        kind
            What it holds, for the message.
        members
            The parts of it that could be named in its place.
        """
        remedy = "Store the quantity as a plain number."
        if members:
            remedy = f"Name one of its members: {', '.join(members[:12])}."
        return InputError(
            f"{self.name}: the {self.noun} {name!r} holds {str(kind)[:60]}, not numbers. {remedy}"
        )

    def chunk(self, start: int, stop: int, leaves: Collection[Leaf], read: Any) -> Chunk:
        """The chunk whose fields ``read`` gives, each being asked for once.

        Parameters
        ----------
        start, stop
            The first entry, and the one after the last.
        leaves
            The columns to read, from `find`.
        read
            ``read(field)`` gives those entries of a field as an awkward array.
        """
        read = functools.cache(read)
        return Chunk(start, stop - start, {leaf: _flat(read(leaf.field), leaf) for leaf in leaves})


def _is_real(kind: Any) -> bool:
    from awkward import types

    if isinstance(kind, types.NumpyType):
        return np.dtype(kind.primitive).kind in "biuf"
    return isinstance(kind, types.UnknownType)


def _flat(array: Any, leaf: Leaf) -> Column:
    """Take an awkward array apart. Missing lists become empty, numbers NaN and text blank."""
    import awkward as ak

    layout = ak.to_layout(array)
    offsets = []
    for member in leaf.members:
        layout = layout[member]
    for _ in leaf.sizes:
        if layout.is_numpy:
            layout = layout.to_RegularArray()
        elif not layout.is_list:
            layout = ak.to_packed(ak.fill_none(layout, [], axis=0), highlevel=False)
        layout = layout.to_ListOffsetArray64(False)
        offsets.append(np.asarray(layout.offsets))
        layout = layout.content
    if leaf.text:
        present = ak.fill_none(ak.from_categorical(layout), "")
        return Column(np.asarray(ak.to_numpy(present), dtype=str), tuple(offsets))
    values = np.asarray(layout.data) if layout.is_numpy else ak.to_numpy(layout)
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(float), np.nan)
    return Column(values, tuple(offsets))
