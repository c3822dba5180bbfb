"""Events already in memory: awkward arrays, data frames and dictionaries of arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import awkward as ak
import numpy as np

from hepinfer.errors import InputError
from hepinfer.inputs.tables.base import CHUNK_ENTRIES, Chunk, Leaf, NestedTable

UNCONVERTIBLE = (TypeError, ValueError, LookupError, NotImplementedError, OverflowError)


class MemoryTable(NestedTable):
    """Columns are converted when first named, so that the others may hold anything."""

    def __init__(self, events: Any, name: str) -> None:
        self.name = name
        self.fields = _columns(events)
        self._arrays: dict[str, ak.Array] = {}
        lengths = {field: _length(column) for field, column in self.fields.items()}
        self._entries = max(lengths.values(), default=0)
        for field, length in lengths.items():
            if length != self._entries:
                raise InputError(
                    f"{name}: the column {field!r} has {length} entries, and others have "
                    f"{self._entries}. Give arrays of one length."
                )

    @property
    def entries(self) -> int:
        return self._entries

    def type_of(self, field: str) -> Any:
        if field not in self._arrays:
            try:
                self._arrays[field] = _as_awkward(self.fields[field])
            except UNCONVERTIBLE:
                raise self.unusable(field, "mixed or unknown objects", ()) from None
        return self._arrays[field].type.content

    def chunks(self, leaves: Collection[Leaf]) -> Iterator[Callable[[], Chunk]]:
        for start in range(0, self.entries, CHUNK_ENTRIES):
            stop = min(start + CHUNK_ENTRIES, self.entries)
            part = {field: array[start:stop] for field, array in self._arrays.items()}
            yield functools.partial(self.chunk, start, stop, leaves, part.__getitem__)


def _columns(events: Any) -> dict[str, Any]:
    if isinstance(events, ak.Array):
        names = events.fields
    elif isinstance(events, np.ndarray):
        names = events.dtype.names
    elif isinstance(events, Mapping):
        names = list(events)
    else:
        names = list(getattr(events, "column_names", getattr(events, "columns", ())))
    if not names:
        raise InputError(
            f"Events cannot be read from this {type(events).__name__}, which has no named "
            "columns. Give file names, an awkward array of records, a data frame or a "
            "dictionary of arrays."
        )
    if len(set(names)) < len(names):
        raise InputError("The events have two columns of one name. Rename one.")
    return {str(name): events[name] for name in names}


def _length(column: Any) -> int:
    try:
        return len(column)
    except TypeError:
        raise InputError(f"A column is the single value {column!r}. Give an array.") from None


def _as_awkward(column: Any) -> ak.Array:
    if isinstance(column, ak.Array | list | tuple):
        return ak.Array(column)
    if isinstance(column, np.ndarray) and column.dtype != object:
        return ak.from_numpy(column.astype(column.dtype.newbyteorder("="), copy=False))
    import pyarrow

    # Arrow understands the nullable, categorical and text columns of every data frame library.
    if not isinstance(column, pyarrow.ChunkedArray):
        column = pyarrow.array(column, from_pandas=True)
    return from_arrow(column)


def from_arrow(column: Any) -> ak.Array:
    """An Arrow column with its categories written out, since awkward fails on their small codes.

    Parameters
    ----------
    column
        An Arrow array, whole or chunked.
    """
    return ak.from_arrow(column.cast(_decoded(column.type)))


def _decoded(kind: Any) -> Any:
    import pyarrow

    if pyarrow.types.is_dictionary(kind):
        return _decoded(kind.value_type)
    return pyarrow.large_string() if pyarrow.types.is_string_view(kind) else kind
