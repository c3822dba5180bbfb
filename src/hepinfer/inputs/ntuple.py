"""Where events are: ROOT trees, tables on disk, or arrays in memory."""

from __future__ import annotations

import contextlib
import gzip
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from hepinfer.errors import InputError, without_credentials
from hepinfer.inputs.locations import expand, is_http, is_url, reading
from hepinfer.inputs.rootfile import RootFile
from hepinfer.inputs.tables.base import EventTable

_DELIMITED = tuple(
    suffix + packing for suffix in (".csv", ".tsv", ".txt", ".dat") for packing in ("", ".gz")
)
_PARQUET = (".parquet", ".parq", ".pq")


@dataclass(frozen=True, eq=False)
class Ntuple:
    """A chain of files that hold the same columns, or ``events`` in memory. Make it with `of`.

    ``friends`` have further branches for the same entries, and a file for each of ``files``.
    """

    files: tuple[str, ...] = ()
    tree: str | None = None
    events: Any = field(default=None, repr=False)
    friends: tuple[Ntuple, ...] = ()

    @classmethod
    def of(cls, source: Any, tree: str | None = None) -> Ntuple:
        """From a path, glob or URL, a list of those, or a table of events in memory.

        ``tree`` may be left out for tables, and for ROOT files that hold only one.

        Parameters
        ----------
        source
            The files, or an awkward array, a data frame or a dictionary of arrays.
        tree
            The name of the tree in each file.
        """
        if isinstance(source, Ntuple):
            return source
        patterns = [source] if isinstance(source, str | os.PathLike) else source
        if not isinstance(patterns, list | tuple):
            return cls(events=source)
        if not patterns or not all(isinstance(item, str | os.PathLike) for item in patterns):
            raise InputError("A list of ntuples holds one or more file names and nothing else.")
        files: dict[str, str] = {}
        # Patterns that overlap must not count events twice.
        for file in (file for pattern in patterns for file in expand(os.fspath(pattern))):
            files.setdefault(file if is_url(file) else os.path.realpath(file), file)
        return cls(tuple(files.values()), tree)

    def with_friend(self, files: Sequence[str], tree: str | None) -> Ntuple:
        """The same events with a friend tree, in their own files unless others are given.

        Parameters
        ----------
        files
            The friend's file for each of this ntuple's, or none.
        tree
            The friend's name, which may be left out if its file holds only one tree.
        """
        if not self.files or any(map(_is_table, self.files)):
            raise InputError(f"{self.name}: only a TTree has friends. Join the columns beforehand.")
        if files and len(files) != len(self.files):
            raise InputError(
                f"{self.name}: has {len(self.files)} file(s), and its friend {len(files)}. Give "
                "the friend one file for each, in the same order."
            )
        return replace(self, friends=(*self.friends, Ntuple(tuple(files) or self.files, tree)))

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for the same events."""
        friends = (friend.key for friend in self.friends)
        return (self.files, self.tree, *friends) if self.files else (id(self.events),)

    @property
    def name(self) -> str:
        """The ntuple as messages call it."""
        if not self.files:
            return "the events in memory"
        others = f" and {len(self.files) - 1} more" if len(self.files) > 1 else ""
        return without_credentials(self.files[0]) + (f":{self.tree}" if self.tree else "") + others

    def parts(self) -> Sequence[Ntuple]:
        """One ntuple for each file."""
        friends = [friend.parts() for friend in self.friends]
        return [
            Ntuple((location,), self.tree, friends=tuple(parts[number] for parts in friends))
            for number, location in enumerate(self.files)
        ] or [self]

    @contextlib.contextmanager
    def open(self, *, threads: bool = False) -> Iterator[EventTable]:
        """The table of the first file, whose chunks several ``threads`` may read if asked.

        Parameters
        ----------
        threads
            Whether chunks will be read at the same time.
        """
        if not self.files:
            from hepinfer.inputs.tables.memory import MemoryTable

            yield MemoryTable(self.events, self.name)
            return
        location = self.files[0]
        shown = without_credentials(location)
        if shown.lower().endswith(_DELIMITED):
            from hepinfer.inputs.tables.delimited import DelimitedTable

            with _stream(location) as stream:
                yield DelimitedTable(stream, shown)
        elif shown.lower().endswith(_PARQUET):
            from hepinfer.inputs.tables.parquet import ParquetTable

            with _stream(location) as stream:
                yield ParquetTable(stream, shown)
        else:
            with contextlib.ExitStack() as files:
                yield self._open_root(files, threads)

    def _open_root(self, files: contextlib.ExitStack, threads: bool) -> EventTable:
        from hepinfer.inputs.tables.friends import Friends
        from hepinfer.inputs.tables.root import TreeTable, open_tree, quick_zlib

        location = self.files[0]
        files.enter_context(quick_zlib())
        table = open_tree(files.enter_context(RootFile(location, use_threads=threads)), self.tree)
        given = [(friend.files[0], friend.tree) for friend in self.friends]
        if isinstance(table, TreeTable):
            table.friends = Friends(table, location, given, files, threads=threads)
        elif given:
            raise InputError(f"{table.name}: is an RNTuple, but only a TTree has friends.")
        return table


def _is_table(location: str) -> bool:
    return without_credentials(location).lower().endswith(_DELIMITED + _PARQUET)


@contextlib.contextmanager
def _stream(location: str) -> Iterator[IO[bytes]]:
    with contextlib.ExitStack() as stack:
        stream: Any
        with reading(location):
            if is_http(location):
                from hepinfer.inputs import web

                stream = stack.enter_context(web.stream(location))
            elif is_url(location):
                import fsspec

                stream = stack.enter_context(fsspec.open(location))
            else:
                stream = stack.enter_context(Path(location).open("rb"))
        if without_credentials(location).lower().endswith(".gz"):
            stream = stack.enter_context(gzip.open(stream))
        yield stream
