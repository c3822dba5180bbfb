"""TTree, TNtuple and RNTuple, through uproot."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import itertools
import re
from abc import abstractmethod
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import awkward as ak

from hepinfer.errors import InputError
from hepinfer.inputs.locations import reading
from hepinfer.inputs.rootfile import RootFile, kind_of
from hepinfer.inputs.tables import packed
from hepinfer.inputs.tables.base import CHUNK_ENTRIES, Chunk, Leaf, NestedTable
from hepinfer.inputs.tables.leaf_lists import ListedLeaf, listed_leaves

if TYPE_CHECKING:
    from hepinfer.inputs.tables.friends import Friends

# Uncompressed bytes to read at a time, where the baskets allow it.
CHUNK_BYTES = 2**24
_BITS_TYPE = 15  # the streamer type of TObject::fBits
_IS_REFERENCED = 1 << 4


def open_tree(file: RootFile, name: str | None) -> NestedTable:
    """The named tree of a file, or its only one.

    Parameters
    ----------
    file
        The open file.
    name
        The tree's path in it, or ``None``.
    """
    if name is None:
        trees = [key for key, found in file.classnames().items() if kind_of(found) == "tree"]
        if not trees:
            raise InputError(f"{file.location}: holds no tree. Check that it is the right file.")
        if len(trees) > 1:
            raise InputError(f"{file.location}: holds the trees {', '.join(trees)}. Name one.")
        name = trees[0]
    tree = file.get(name, "tree")
    where = f"{file.location}:{name}"
    with reading(where):
        if hasattr(tree, "branches"):
            return TreeTable(tree, file, name)
        return _RNTuple(tree, file, name)


@contextlib.contextmanager
def quick_zlib() -> Iterator[None]:
    """Have uproot inflate with libdeflate, which takes a quarter off the time to read a tree."""
    from uproot import compression

    # The public setting, uproot.ZLIB.library, reaches only the compressor.
    inflater: Any = getattr(compression, "_decompress_ZLIB", None)
    with contextlib.ExitStack() as stack:
        if getattr(inflater, "library", None) == "zlib" and importlib.util.find_spec("deflate"):
            inflater.library = "deflate"
            stack.callback(setattr, inflater, "library", "zlib")
        yield


class _RootTable(NestedTable):
    noun = "branch"

    def __init__(self, tree: Any, file: RootFile, path: str) -> None:
        self.tree = tree
        self.path = path
        self.name = f"{file.location}:{path}"
        self._notes = file.notes

    @property
    def notes(self) -> tuple[str, ...]:
        return self._notes

    @property
    def entries(self) -> int:
        return int(self.tree.num_entries)

    @abstractmethod
    def boundaries(self, leaves: Collection[Leaf]) -> Sequence[int]:
        """The entries at which the compressed blocks of these ``leaves`` start."""

    def chunks(self, leaves: Collection[Leaf]) -> Iterator[Callable[[], Chunk]]:
        # Cutting only between blocks spares decompressing any twice.
        cuts = [0]
        with reading(self.name):
            least = self.chunk_entries(leaves)
            for boundary in self.boundaries(leaves):
                if boundary - cuts[-1] >= least and boundary < self.entries:
                    cuts.append(boundary)
        for start, stop in itertools.pairwise([*cuts, self.entries] if self.entries else []):
            yield functools.partial(self._chunk, start, stop, leaves)

    def chunk_entries(self, leaves: Collection[Leaf]) -> float:
        """The fewest entries worth reading together."""
        return 1

    def _chunk(self, start: int, stop: int, leaves: Collection[Leaf]) -> Chunk:
        with reading(self.name):
            return self.chunk(start, stop, leaves, functools.partial(self._read, start, stop))

    def _read(self, start: int, stop: int, field: str) -> Any:
        array = self._array(field, entry_start=start, entry_stop=stop, array_cache=None)
        if len(array) != stop - start:
            raise InputError(
                f"{self.name}: the branch {field!r} has fewer entries than its tree, "
                f"{start + len(array)} against {self.entries}. Write the file again."
            )
        return array

    def _array(self, field: str, **options: Any) -> Any:
        return self.fields[field].array(**options)


class TreeTable(_RootTable):
    """A TTree or TNtuple."""

    def __init__(self, tree: Any, file: RootFile, path: str) -> None:
        super().__init__(tree, file, path)
        # Geant4 writes an early version of TTree, which has no weight.
        weight = tree.member("fWeight", none_if_missing=True)
        self.weight = 1.0 if weight is None else float(weight)
        self.aliases = tree.aliases
        self.friends: Friends | None = None
        self._own: dict[str, Any] = {}
        for key, branch in tree.iteritems():
            self._own.setdefault(key, branch)  # Of two with one name, ROOT takes the first.
        self._listed = {
            f"{key}.{leaf.name}": leaf
            for key, branch in self._own.items()
            for leaf in listed_leaves(branch)
        }
        self._adopted: dict[str, Any] = {}
        self.fields = ChainMap(self._own, self._listed, self._adopted)

    def names(self) -> list[str]:
        return list(self._own)

    def known_names(self) -> list[str]:
        return super().known_names() + (self.friends.names() if self.friends else [])

    def find_in_friends(self, name: str) -> Leaf | None:
        return self.friends.find(name) if self.friends else None

    def adopt(self, friend: TreeTable, leaf: Leaf) -> Leaf:
        """A friend's column as one of this table.

        Parameters
        ----------
        friend
            A tree with the same entries.
        leaf
            One of its columns.
        """
        field = f"{friend.name}:{leaf.field}"
        self._adopted[field] = friend.fields[leaf.field]
        self._notes = tuple(dict.fromkeys(self._notes + friend.notes))
        return leaf._replace(field=field)

    def _array(self, field: str, **options: Any) -> Any:
        branch = self.fields[field]
        if isinstance(branch, ListedLeaf):
            return branch.array(**options)
        array = branch.array(packed.interpretation(branch), **options)
        is_bits = branch.member("fStreamerType", none_if_missing=True) == _BITS_TYPE
        # ROOT writes two more bytes after the bits of such an object, which shift all that follow.
        if is_bits and ak.any(array & _IS_REFERENCED):
            raise self.unusable(field, "the bits of objects that a TRef points to", ())
        return array

    @functools.cached_property
    def _leaves(self) -> dict[str, str]:
        """The first leaf of each name, also as ``branch.leaf``."""
        found: dict[str, str] = {}
        for key, branch in self._own.items():
            name = branch.name.partition("[")[0].rstrip(".")
            stored = [leaf.member("fName") for leaf in branch.member("fLeaves")]
            for leaf in stored:
                column = f"{key}.{leaf}" if len(stored) > 1 else key
                found.setdefault(leaf, column)
                if "/" not in key or name != leaf:  # pt.pt is never the member of an object
                    found.setdefault(f"{name}.{leaf}", column)
        return found

    @functools.cached_property
    def _spellings(self) -> dict[str, str]:
        """ROOT also knows a branch as ``top.branch``, and by the bare name of a leaf."""
        branches = {}
        for key, branch in reversed(self._own.items()):
            top = key.partition("/")[0].rstrip(".")
            name = branch.name.partition("[")[0]
            branches[name] = key
            if "/" in key:
                branches[f"{top}.{name}"] = key
        return self._leaves | branches

    def find(self, name: str) -> Leaf | None:
        with reading(f"{self.name}, branch {name!r}"):
            leaf = self._find(name)
            # ROOT also takes the tree's own name in front, which tells it from a friend.
            prefix = f"{self.tree.name}."
            if leaf is None and name.startswith(prefix):
                leaf = self._find(name.removeprefix(prefix))
            if leaf and leaf.members and not isinstance(self.fields[leaf.field], ListedLeaf):
                self._check_unpacked(leaf)
            return leaf

    def _check_unpacked(self, leaf: Leaf) -> None:
        if leaf.members[-1] in packed.misread_members(self.fields[leaf.field]):
            raise InputError(
                f"{self.name}: {leaf.name!r} is packed into a range or fewer bits, which is read "
                "only in a branch of its own. Write the tree with this object split."
            )

    def _check_unambiguous(self, name: str) -> None:
        """Refuse the name of a branch for which ROOT would read a leaf of another branch."""
        other = self._leaves.get(name, name)
        if re.split(r"[./]", other)[0] == name or other == name or self._own[name].branches:
            return
        own = self._own[name].member("fLeaves")[0].member("fName")
        theirs = other.replace("/", ".") if re.search(r"[./]", other) else f"{other}.{name}"
        raise InputError(
            f"{self.name}: {name!r} names a branch, but ROOT reads the leaf {name!r} of another. "
            f"Write {name}.{own} for the branch, or {theirs} for ROOT's choice."
        )

    def _find(self, name: str) -> Leaf | None:
        if name in self._own:
            self._check_unambiguous(name)
        elif name not in self.fields:
            parts = name.split(".")
            for count in range(len(parts), 0, -1):
                if key := self._spellings.get(".".join(parts[:count])):
                    return super().find(".".join([key, *parts[count:]]))
        return super().find(name)

    def type_of(self, field: str) -> Any:
        branch = self.fields[field]
        if isinstance(branch, ListedLeaf):
            return branch.array(0, 0).type.content
        if parts := listed_leaves(branch):
            raise self.unusable(field, "several leaves", [part.name for part in parts])
        try:
            kind = branch.interpretation.awkward_form(branch.file).type
        except Exception:  # uproot has many ways to say that it does not know a class
            kind = None
        # The branch above a split collection holds its size.
        if branch.branches and not hasattr(kind, "primitive"):
            raise self.unusable(field, "other branches", [part.name for part in branch.branches])
        if kind is None:
            raise self.unusable(field, f"objects of the class {branch.typename}", ())
        return kind

    def counts_objects(self, leaf: Leaf) -> bool:
        return bool(self.fields[leaf.field].branches)

    def chunk_entries(self, leaves: Collection[Leaf]) -> float:
        size = sum(self.fields[leaf.field].member("fTotBytes") for leaf in leaves)
        return max(1, min(CHUNK_ENTRIES, self.entries * CHUNK_BYTES / max(size, 1)))

    def boundaries(self, leaves: Collection[Leaf]) -> Sequence[int]:
        baskets = (self.fields[leaf.field].entry_offsets for leaf in leaves)
        return min(baskets, key=len, default=range(0, self.entries, CHUNK_ENTRIES))


class _RNTuple(_RootTable):
    def __init__(self, tree: Any, file: RootFile, path: str) -> None:
        super().__init__(tree, file, path)
        self.fields = {field.name: field for field in tree.fields}

    def type_of(self, field: str) -> Any:
        with reading(f"{self.name}, branch {field!r}"):
            return self._read(0, 0, field).type.content

    def boundaries(self, leaves: Collection[Leaf]) -> Sequence[int]:
        return [cluster.num_first_entry for cluster in self.tree.cluster_summaries]
