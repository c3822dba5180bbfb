"""Parquet files."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator
from typing import IO, Any

import pyarrow.parquet

from hepinfer.inputs.locations import reading
from hepinfer.inputs.tables.base import CHUNK_ENTRIES, Chunk, Leaf, NestedTable
from hepinfer.inputs.tables.memory import UNCONVERTIBLE, from_arrow


class ParquetTable(NestedTable):
    """The columns of one Parquet file, read in batches."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self.name = name
        with reading(name):
            self._file = pyarrow.parquet.ParquetFile(stream)
            self.fields = {field.name: field for field in self._file.schema_arrow}

    @property
    def entries(self) -> int:
        return self._file.metadata.num_rows

    def type_of(self, field: str) -> Any:
        kind = self.fields[field].type
        try:
            return from_arrow(pyarrow.nulls(0, kind)).type.content
        except UNCONVERTIBLE:
            raise self.unusable(field, kind, ()) from None

    def chunks(self, leaves: Collection[Leaf]) -> Iterator[Callable[[], Chunk]]:
        start = 0
        fields = list({leaf.field for leaf in leaves})
        with reading(self.name):
            for batch in self._file.iter_batches(CHUNK_ENTRIES, columns=fields, use_threads=False):
                arrays = {field: from_arrow(batch[field]) for field in fields}
                stop = start + len(batch)
                yield functools.partial(self.chunk, start, stop, leaves, arrays.__getitem__)
                start = stop
