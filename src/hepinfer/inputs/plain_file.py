"""Finds plain histograms in a local ROOT file without uproot, whose import is slow for a short run.

This is only a shortcut. It refuses nothing: whatever it does not find, or does not understand in
full, is read by uproot. The layout is that of ROOT's "ROOTIO" notes on TFile, TDirectory and TKey.
"""

from __future__ import annotations

import lzma
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

from hepinfer.inputs.plain_th1 import CONTENT_TYPES, Cursor, NotPlainError, PlainTH1, decode

# Positions have 64 bits in a file, and in a directory or key, whose version is above these.
_WIDE_FILE = 999_999
_WIDE_RECORD = 1000  # for a directory or key
_FILE_HEADER_BYTES = 40  # as far as fNbytesName, in either width
_DIRECTORY_BYTES = 42  # as far as fSeekKeys, in either width
_BLOCK_HEADER_BYTES = 9  # of a compressed block: the algorithm and two sizes
_DAMAGE = (OSError, ValueError, IndexError, struct.error, zlib.error, lzma.LZMAError)


class _Key(NamedTuple):
    classname: str
    position: int  # of the record, after the key
    stored_bytes: int
    object_bytes: int


_Directory = dict[str, _Key | None]
"""Keys by name. A name that has several cycles has none."""


class PlainFile:
    """The plain histograms of a local ROOT file, which stays open until `close`."""

    def __init__(self, path: Path) -> None:
        self._stream = path.open("rb")
        self._size = path.stat().st_size
        self._directories: dict[str, _Directory] = {}

    def close(self) -> None:
        """Release the file."""
        self._stream.close()

    def histogram(self, name: str) -> PlainTH1 | None:
        """The histogram ``directory/name`` if it is there and plain, and otherwise ``None``.

        Parameters
        ----------
        name
            Its path in the file, without a cycle.
        """
        try:
            key = self._key(name)
            if key is None or key.classname not in CONTENT_TYPES:
                return None
            return decode(key.classname, self._record(key))
        except (NotPlainError, *_DAMAGE):
            return None

    def _read(self, position: int, count: int) -> bytes:
        if not 0 <= position <= position + count <= self._size:
            raise NotPlainError
        self._stream.seek(position)
        return self._stream.read(count)

    def _key(self, name: str) -> _Key | None:
        folder, _, last = name.rpartition("/")
        if folder not in self._directories:
            self._directories[folder] = {}  # so that a damaged list is tried only once
            self._directories[folder] = self._directory(folder)
        return self._directories[folder].get(last)

    def _directory(self, folder: str) -> _Directory:
        if folder:
            key = self._key(folder)
            if key is None or not key.classname.startswith("TDirectory"):
                return {}
            position = key.position
        else:
            header = Cursor(self._read(0, _FILE_HEADER_BYTES))
            version, begin = header.fields(">4xii")
            (name_bytes,) = header.fields(">24xi" if version > _WIDE_FILE else ">16xi")
            position = begin + name_bytes
        cursor = Cursor(self._read(position, _DIRECTORY_BYTES))
        version, list_bytes = cursor.fields(">H8xi4x")
        (list_position,) = cursor.fields(">16xq" if version > _WIDE_RECORD else ">8xi")
        return _keys(Cursor(self._read(list_position, list_bytes))) if list_position else {}

    def _record(self, key: _Key) -> bytes:
        stored = self._read(key.position, key.stored_bytes)
        if key.stored_bytes == key.object_bytes:
            return stored
        algorithm = stored[:2]
        block = stored[_BLOCK_HEADER_BYTES:]
        # A record of over 16 MB has several blocks.
        if algorithm not in (b"ZL", b"XZ") or int.from_bytes(stored[3:6], "little") != len(block):
            raise NotPlainError
        unpacker = zlib.decompressobj() if algorithm == b"ZL" else lzma.LZMADecompressor()
        content = unpacker.decompress(block, max(key.object_bytes, 0) + 1)
        if len(content) != key.object_bytes or not unpacker.eof:
            raise NotPlainError
        return content


def _keys(cursor: Cursor) -> _Directory:
    _next_key(cursor)  # that of the list itself
    (count,) = cursor.fields(">i")
    keys: _Directory = {}
    for _ in range(count):
        name, key = _next_key(cursor)
        # uproot reads a semicolon in a request as the start of a cycle.
        keys[name] = None if name in keys or ";" in name else key
    return keys


def _next_key(cursor: Cursor) -> tuple[str, _Key]:
    total_bytes, version, object_bytes, key_bytes = cursor.fields(">ihi4xh2x")
    (position,) = cursor.fields(">q8x" if version > _WIDE_RECORD else ">i4x")
    classname = cursor.string()
    name = cursor.string()
    cursor.string()  # the title
    return name, _Key(classname, position + key_bytes, total_bytes - key_bytes, object_bytes)
