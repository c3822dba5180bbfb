"""Friend trees: further branches for the same entries, in another tree."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from hepinfer.errors import InputError
from hepinfer.inputs.locations import is_url, reading
from hepinfer.inputs.rootfile import RootFile
from hepinfer.inputs.tables.base import Leaf
from hepinfer.inputs.tables.root import TreeTable, open_tree


class FriendTree(NamedTuple):
    """Where a friend is. ``alias`` prefixes its branches, and is by default the tree's name."""

    location: str
    tree: str | None
    alias: str = ""


class Friends:
    """The friends of a tree: those ``given``, and then those stored by ``TTree::AddFriend``.

    None is opened before a name is missing from the tree itself. ``files`` closes them.
    """

    def __init__(
        self,
        table: TreeTable,
        location: str,
        given: Sequence[tuple[str, str | None]],
        files: contextlib.ExitStack,
        *,
        threads: bool,
    ) -> None:
        self._table = table
        self._location = location
        self._given = [FriendTree(*friend) for friend in given]
        self._files = files
        self._threads = threads
        self._opened: dict[FriendTree, TreeTable] = {}
        self._unreadable: dict[str, None] = {}

    def find(self, name: str) -> Leaf | None:
        """The first friend's branch that is called ``name``, with or without the friend's alias.

        Parameters
        ----------
        name
            A name that the tree itself lacks.
        """
        for alias, friend in self._tables():
            leaf = friend.find(name)
            if leaf is None and name.startswith(f"{alias}."):
                leaf = friend.find(name.removeprefix(f"{alias}."))
            if leaf is not None:
                self._check_aligned(friend)
                return self._table.adopt(friend, leaf)
        if self._unreadable:
            raise InputError(
                f"{self._table.name}: has no branch {name!r}, unless in a friend that cannot be "
                f"read. {next(iter(self._unreadable))}"
            )
        return None

    def names(self) -> list[str]:
        """The branches of the friends that were opened."""
        return [name for friend in self._opened.values() for name in friend.names()]

    def _tables(self) -> Iterator[tuple[str, TreeTable]]:
        for friend in self._given:
            yield self._open(friend)
        for friend in self._stored:
            try:
                yield self._open(friend._replace(location=self._locate(friend.location)))
            except InputError as error:
                self._unreadable[str(error)] = None

    def _open(self, friend: FriendTree) -> tuple[str, TreeTable]:
        if friend.location != self._location:
            self._table.reads_other_files = True
        if friend not in self._opened:
            table = self._whole_tree(friend.location, friend.tree)
            self._opened[friend] = table
        table = self._opened[friend]
        return friend.alias or table.tree.name, table

    def _whole_tree(self, location: str, tree: str | None) -> TreeTable:
        """A tree with its index and its friends, which uproot skips unless asked."""
        file = RootFile(location, use_threads=self._threads, minimal_ttree_metadata=False)
        table = open_tree(self._files.enter_context(file), tree)
        if not isinstance(table, TreeTable):
            raise InputError(f"{table.name}: is an RNTuple, but a friend is a TTree. Convert it.")
        return table

    @functools.cached_property
    def _stored(self) -> list[FriendTree]:
        try:
            tree = self._whole_tree(self._location, self._table.path).tree
            with reading(self._table.name):
                return list(
                    map(_stored_friend, tree.member("fFriends", none_if_missing=True) or ())
                )
        except InputError:
            # What follows the friends in a tree may be of classes that uproot does not know.
            return []

    def _locate(self, stored: str) -> str:
        """A friend's file as it was named to ROOT, or else beside the tree's own."""
        if not stored:
            return self._location
        if is_url(stored) or is_url(self._location):
            raise InputError(f"It is in {stored}. Give its location as a friend of the source.")
        folder = Path(self._location).parent
        places = [folder / stored, Path(stored), folder / PurePosixPath(stored).name]
        return str(next((place for place in places if place.is_file()), places[0]))

    def _check_aligned(self, friend: TreeTable) -> None:
        if friend.tree.member("fTreeIndex", none_if_missing=True) is not None:
            raise InputError(
                f"{friend.name}: has an index, by which ROOT would pair its entries with those of "
                f"{self._table.name}. Write the friend in the same order, without BuildIndex."
            )
        if friend.entries != self._table.entries:
            raise InputError(
                f"{friend.name}: has {friend.entries} entries, but is a friend of "
                f"{self._table.name}, which has {self._table.entries}. Give it one for each."
            )


def _stored_friend(element: Any) -> FriendTree:
    return FriendTree(*(str(element.member(key)) for key in ("fTitle", "fTreeName", "fName")))
