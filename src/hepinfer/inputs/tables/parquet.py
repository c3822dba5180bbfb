"""Parquet files."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import IO, Any

import awkward as ak
import pyarrow.parquet

from hepinfer.inputs.rootfile import reading
from hepinfer.inputs.tables.base import CHUNK_ENTRIES, Chunk, Leaf, NestedTable, Share


class ParquetTable(NestedTable):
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
            return ak.from_arrow_schema(pyarrow.schema([(field, kind)])).type.content(field)
        except (TypeError, ValueError, NotImplementedError):
            raise self.unusable(field, kind, ()) from None

    def chunks(self, leaves: Collection[Leaf], share: Share) -> Iterator[Chunk]:
        metadata = self._file.metadata
        groups = share.of(range(metadata.num_row_groups))
        if not groups:
            return
        start = sum(metadata.row_group(group).num_rows for group in range(groups[0]))
        fields = list({leaf.field for leaf in leaves})
        with reading(self.name):
            for batch in self._file.iter_batches(CHUNK_ENTRIES, groups, fields, use_threads=False):
                arrays = {field: ak.from_arrow(batch[field]) for field in fields}
                yield self.chunk(start, start + len(batch), leaves, arrays.__getitem__)
                start += len(batch)
