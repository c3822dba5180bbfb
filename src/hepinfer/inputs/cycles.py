"""Objects of which ROOT reads another cycle than the newest.

ROOT takes the first key of a name in a directory's list, and itself lists the newest first.
uproot appends a new cycle, so that in its files ROOT takes the oldest.
"""

from __future__ import annotations

from typing import Any


class Cycles:
    """Collects the objects of one file whose newest cycle differs from the first in the list."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, ...], dict[str, int]] = {}
        self._differing: dict[str, tuple[int, int]] = {}

    def compare(self, directory: Any, newest: Any, name: str) -> None:
        """Take note of ``name`` if ROOT would read other contents than those of this key.

        Parameters
        ----------
        directory
            Uproot's directory that holds the object.
        newest
            The key of its newest cycle.
        name
            Its path in the file, for the note.
        """
        if abs(newest.fCycle) == 1:
            return
        if directory.path not in self._first:
            listed = (key.rpartition(";") for key in directory.keys(recursive=False, cycle=True))
            cycles = [(key, int(cycle)) for key, _, cycle in listed]
            self._first[directory.path] = dict(reversed(cycles))
        first = self._first[directory.path][newest.fName]
        if first == newest.fCycle:
            return
        if _payload(directory.key(f"{newest.fName};{first}")) != _payload(newest):
            self._differing[name] = (first, newest.fCycle)

    def notes(self, location: str) -> tuple[str, ...]:
        """One note for the whole file, if any object differs.

        Parameters
        ----------
        location
            The file, as messages call it.
        """
        if not self._differing:
            return ()
        (name, (first, newest)), *others = self._differing.items()
        more = f" and of {len(others)} more" if others else ""
        return (
            f"{location}: the cycles of {name!r}{more} differ. The newest is read "
            f"({name};{newest}), but ROOT and Combine read {name};{first} from this file. "
            "Add the cycle to the name, or write the file with each object once.",
        )


def _payload(key: Any) -> bytes:
    chunk, _ = key.get_uncompressed_chunk_cursor()
    return bytes(chunk.raw_data)
