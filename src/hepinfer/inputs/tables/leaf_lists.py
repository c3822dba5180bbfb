"""Branches that are lists of leaves with arrays among them, such as ``n/I:px[n]/F:py[n]/F``.

ROOT stores each entry leaf after leaf. uproot refuses most such branches, and reads the others as
if the elements of their arrays alternated, so they are taken apart here.
"""

from __future__ import annotations

import re
from typing import Any

import awkward as ak
import numpy as np
import uproot

from hepinfer.numerics.arrays import Array

_TYPES = {
    "TLeafO": "u1",
    "TLeafB": "i1",
    "TLeafS": "i2",
    "TLeafI": "i4",
    "TLeafL": "i8",
    "TLeafG": "i8",
    "TLeafF": "f4",
    "TLeafD": "f8",
}


def listed_leaves(branch: Any) -> list[ListedLeaf]:
    """The leaves of a branch, if it has several, all of numbers and some of them arrays.

    Parameters
    ----------
    branch
        Uproot's branch.
    """
    leaves = branch.member("fLeaves")
    if len(leaves) < 2 or not all(leaf.classname in _TYPES for leaf in leaves):
        return []
    if not any("[" in leaf.member("fTitle") for leaf in leaves):
        return []
    return [ListedLeaf(branch, leaf) for leaf in leaves]


class ListedLeaf:
    """One leaf of such a branch, which is read as uproot's branches are."""

    branches = ()

    def __init__(self, branch: Any, leaf: Any) -> None:
        self._branch = branch
        self._leaf = leaf
        self.name = str(leaf.member("fName"))
        self.member = branch.member

    @property
    def entry_offsets(self) -> list[int]:
        """The entries at which the baskets start."""
        return self._branch.entry_offsets

    def array(self, entry_start: int, entry_stop: int, array_cache: None = None) -> ak.Array:
        """The leaf's values in a range of entries.

        Parameters
        ----------
        entry_start, entry_stop
            The first entry, and the one after the last.
        array_cache
            Unused, and accepted because uproot's branches take it.
        """
        content, places = self._bytes(entry_start, entry_stop)
        starts = {}
        for leaf in self._branch.member("fLeaves"):
            starts[id(leaf)] = places
            counter = leaf.member("fLeafCount")
            if counter is None:
                counts = np.ones(len(places), int)
            elif id(counter) in starts:
                counts = _numbers(content, starts[id(counter)], _dtype(counter)).astype(int)
            else:
                counts = self._counts(counter, entry_start, entry_stop)
            if leaf is self._leaf:
                break
            places = places + counts * leaf.member("fLen") * _dtype(leaf).itemsize
        lengths = counts * leaf.member("fLen")
        within = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        positions = np.repeat(places, lengths) + within * _dtype(leaf).itemsize
        fixed = [int(size) for size in re.findall(r"\[(\d+)\]", leaf.member("fTitle"))]
        values = ak.from_numpy(_numbers(content, positions, _dtype(leaf)).reshape(-1, *fixed))
        return values if counter is None else ak.unflatten(values, counts)

    def _bytes(self, start: int, stop: int) -> tuple[Array, Array]:
        """The bytes of some entries, and where each entry begins."""
        leaves = self._branch.member("fLeaves")
        size = sum(leaf.member("fLen") * _dtype(leaf).itemsize for leaf in leaves)
        interpretation = uproot.AsDtype(("u1", (size,)))
        if any(leaf.member("fLeafCount") is not None for leaf in leaves):
            interpretation = uproot.AsJagged(uproot.AsDtype("u1"))
        entries = self._branch.array(
            interpretation, entry_start=start, entry_stop=stop, array_cache=None
        )
        sizes = ak.to_numpy(ak.num(entries))
        return ak.to_numpy(ak.flatten(entries)), np.cumsum(sizes) - sizes

    def _counts(self, counter: Any, start: int, stop: int) -> Array:
        """The values of a counting leaf of another branch."""
        branch = next(
            branch
            for branch in self._branch.tree.itervalues()
            if any(leaf is counter for leaf in branch.member("fLeaves"))
        )
        return ak.to_numpy(ListedLeaf(branch, counter).array(start, stop)).astype(int)


def _dtype(leaf: Any) -> np.dtype[Any]:
    code = _TYPES[leaf.classname]
    return np.dtype(">" + (code.replace("i", "u") if leaf.member("fIsUnsigned") else code))


def _numbers(content: Array, positions: Array, dtype: np.dtype[Any]) -> Array:
    stored = content[positions[:, None] + np.arange(dtype.itemsize)]
    return stored.view(dtype).ravel().astype(dtype.newbyteorder("="))
