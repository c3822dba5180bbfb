"""Decodes the commonest ROOT histograms from their bytes, several times as fast as uproot.

A plain histogram is a TH1F or TH1D in a layout of ROOT 5 or 6, without bin labels, attached
functions or buffered entries. Anything else raises `NotPlainError` and is left to uproot. The
result offers the part of uproot's interface that `Histogram.from_root` uses.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepinfer.numerics.arrays import Array

CONTENT_TYPES = {"TH1F": ">f4", "TH1D": ">f8"}
# The class versions whose members are those read here. Later ones of these only append members.
_LEAF_VERSIONS = (1, 2, 3)
_TH1_VERSIONS = (6, 7, 8)  # of the base class TH1
_TAXIS_VERSIONS = (9, 10)  # of TAxis
_HAS_BYTE_COUNT = 0x40000000  # ROOT's kByteCountMask, in an object's first word
_IS_REFERENCED = 1 << 4  # in TObject::fBits; a process identifier follows
_LONG_STRING = 255  # in place of a length, says that one of 32 bits follows


class NotPlainError(Exception):
    """The bytes are unusual or damaged, which is for uproot to tell."""


class Cursor:
    """Reads ROOT's big-endian fields in turn."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.position = 0

    def fields(self, layout: str) -> tuple[Any, ...]:
        """The numbers in a `struct` ``layout``.

        Parameters
        ----------
        layout
            A format string, starting with ``>``.
        """
        found = struct.unpack_from(layout, self.content, self.position)
        self.position += struct.calcsize(layout)
        return found

    def string(self) -> str:
        """A TString."""
        length = self.content[self.position]
        self.position += 1
        if length == _LONG_STRING:
            (length,) = self.fields(">I")
        self.position += length
        return self.content[self.position - length : self.position].decode(errors="surrogateescape")

    def array(self, dtype: str) -> Array:
        """A TArray, as doubles.

        Parameters
        ----------
        dtype
            The NumPy type of the stored elements.
        """
        (count,) = self.fields(">I")
        found = np.frombuffer(self.content, dtype, count, self.position)
        self.position += found.nbytes
        return found.astype(float)

    def enter(self, versions: tuple[int, ...] | None = None) -> int:
        """Pass the header of an object in one of these ``versions``, and return where it ends.

        Parameters
        ----------
        versions
            The class versions that are understood; by default any.
        """
        count, version = self.fields(">IH")
        if not count & _HAS_BYTE_COUNT or (versions and version not in versions):
            raise NotPlainError
        return self.position - 2 + (count & ~_HAS_BYTE_COUNT)

    def skip(self, objects: int) -> None:
        """Pass so many whole ``objects``.

        Parameters
        ----------
        objects
            Their number.
        """
        for _ in range(objects):
            self.position = self.enter()


@dataclass(frozen=True)
class _Members:
    members: dict[str, Any]

    def member(self, name: str, none_if_missing: bool = False) -> Any:
        """A member by its name in ROOT."""
        return self.members.get(name) if none_if_missing else self.members[name]


class PlainAxis(_Members):
    """A TAxis without labels."""

    def __len__(self) -> int:
        return int(self.members["fNbins"])

    def edges(self) -> Array:
        """The stored edges, or else equal steps."""
        if len(self.members["fXbins"]) == len(self) + 1:
            return np.asarray(self.members["fXbins"])
        return np.linspace(self.members["fXmin"], self.members["fXmax"], len(self) + 1)


@dataclass(frozen=True)
class PlainTH1(_Members):
    """A plain histogram."""

    axes: tuple[PlainAxis]
    contents: Array

    @property
    def weighted(self) -> bool:
        """Whether it has Sumw2."""
        return len(self.members["fSumw2"]) == len(self.contents)

    def values(self, flow: bool) -> Array:
        """The sums of weights.

        Parameters
        ----------
        flow
            Whether to include the underflow and overflow.
        """
        return self.contents if flow else self.contents[1:-1]

    def variances(self, flow: bool) -> Array:
        """The sums of squared weights, or |contents| without Sumw2.

        Parameters
        ----------
        flow
            Whether to include the underflow and overflow.
        """
        squares = self.members["fSumw2"]
        found = np.where(squares > 0, squares, 0.0) if self.weighted else np.abs(self.contents)
        return found if flow else found[1:-1]


def decode(classname: str, content: bytes) -> PlainTH1:
    """The histogram in one uncompressed record.

    Parameters
    ----------
    classname
        One of `CONTENT_TYPES`.
    content
        The record, after its key.
    """
    cursor = Cursor(content)
    end = cursor.enter(_LEAF_VERSIONS)
    end_of_base = cursor.enter(_TH1_VERSIONS)
    cursor.skip(4)  # the name, and the attributes of lines, fills and markers
    (cells,) = cursor.fields(">i")
    axis = _axis(cursor)
    cursor.skip(2)  # the other axes
    total, total_squares = cursor.fields(">12x2d40x")  # among the other statistics
    cursor.array(">f8")  # contour levels
    squares = cursor.array(">f8")
    cursor.string()  # drawing options
    _pass_empty_list(cursor)  # of functions
    (buffer_size,) = cursor.fields(">i")
    cursor.position = end_of_base
    contents = cursor.array(CONTENT_TYPES[classname])
    is_whole = cursor.position == end == len(content) and len(contents) == cells == len(axis) + 2
    if buffer_size or not is_whole:
        raise NotPlainError
    members = {"fTsumw": total, "fTsumw2": total_squares, "fSumw2": squares}
    return PlainTH1(members, (axis,), contents)


def _axis(cursor: Cursor) -> PlainAxis:
    end = cursor.enter(_TAXIS_VERSIONS)
    end_of_name = cursor.enter((1,))
    _pass_tobject(cursor)
    cursor.string()  # the name
    title = cursor.string()
    if cursor.position != end_of_name:
        raise NotPlainError
    cursor.skip(1)  # drawing attributes
    bins, low, high = cursor.fields(">idd")
    edges = cursor.array(">f8")
    cursor.fields(">11x")  # the range that is shown, and flags
    cursor.string()  # the format of times
    (labels,) = cursor.fields(">I")
    if labels or bins < 1 or cursor.position > end:
        raise NotPlainError
    cursor.position = end
    return PlainAxis(
        {"fTitle": title, "fNbins": bins, "fXmin": low, "fXmax": high, "fXbins": edges}
    )


def _pass_tobject(cursor: Cursor) -> None:
    version, bits = cursor.fields(">H4xI")
    if version != 1 or bits & _IS_REFERENCED:
        raise NotPlainError


def _pass_empty_list(cursor: Cursor) -> None:
    end = cursor.enter((5,))
    _pass_tobject(cursor)
    cursor.string()  # the name
    (length,) = cursor.fields(">i")
    if length or cursor.position != end:
        raise NotPlainError
