"""Puts the cycles of each key of a ROOT file in the order that ROOT expects.

ROOT takes the first key of a name in a directory's list, and writes the newest cycle first. uproot
takes the highest cycle, and writes it last. So ROOT reads the oldest cycle of a file that uproot
wrote, unless the list is sorted.
"""

from __future__ import annotations

import struct
from pathlib import Path
from typing import IO, NamedTuple

# A TKey begins with Nbytes, Version, ObjLen, Datime, KeyLen and Cycle.
_KEY_START = struct.Struct(">ihiIhh")
_WIDE_VERSION = 1000  # above it, a key's two positions in the file have 64 bits
_LONG_STRING = 255  # in place of a length, says that one of 32 bits follows


class _ListedKey(NamedTuple):
    name: bytes
    cycle: int
    content: bytes


def put_newest_first(path: Path) -> None:
    """Sort the key lists of a ROOT file in place. No object moves or is dropped.

    Parameters
    ----------
    path
        A ROOT file that nobody else has open.
    """
    import uproot

    with uproot.open({path: None}, handler=uproot.MultithreadedFileSource) as top:
        folders = [top, *top.values(filter_classname="TDirectory*")]
        starts = [folder.fSeekKeys for folder in folders if folder.fSeekKeys]
    with path.open("r+b") as stream:
        for start in starts:
            stream.seek(start)
            keys = _sorted_list(stream)
            stream.seek(start)
            stream.write(keys)


def _sorted_list(record: IO[bytes]) -> bytes:
    header = _read_key(record).content
    count = record.read(4)
    keys = [_read_key(record) for _ in range(int.from_bytes(count))]
    first_place: dict[bytes, int] = {}
    for place, key in enumerate(keys):
        first_place.setdefault(key.name, place)
    # A negative cycle marks a key that ROOT's Purge must keep.
    keys.sort(key=lambda key: (first_place[key.name], -abs(key.cycle)))
    return header + count + b"".join(key.content for key in keys)


def _read_key(record: IO[bytes]) -> _ListedKey:
    start = record.tell()
    _, version, _, _, _, cycle = _KEY_START.unpack(record.read(_KEY_START.size))
    record.read(16 if version > _WIDE_VERSION else 8)
    _classname, name, _title = (_read_string(record) for _ in range(3))
    size = record.tell() - start
    record.seek(start)
    return _ListedKey(name, cycle, record.read(size))


def _read_string(record: IO[bytes]) -> bytes:
    length = record.read(1)[0]
    if length == _LONG_STRING:
        length = int.from_bytes(record.read(4))
    return record.read(length)
