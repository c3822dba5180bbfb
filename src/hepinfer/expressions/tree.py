"""The tree of an expression, in which equal subexpressions are one object."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An operation on earlier nodes, or a ``number``, ``text`` or ``name`` with its value."""

    operation: str
    arguments: tuple[Node, ...]
    value: Any


_NODES: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()


def node(operation: str, *arguments: Node, value: Any = None) -> Node:
    """The one node with these parts, so that a cache keyed by node shares work between cuts.

    Parameters
    ----------
    operation
        An operator, a function's name, or the kind of a leaf.
    *arguments
        Its operands.
    value
        The number, text or name of a leaf.
    """
    return _NODES.setdefault((operation, arguments, value), Node(operation, arguments, value))


def walk(*roots: Node, enter: Callable[[Node], bool] = lambda _: True) -> Iterator[Node]:
    """Each distinct node once, left to right, after its arguments if ``enter`` accepts it.

    A sum of a thousand terms is a thousand levels deep, so this does not recurse.

    Parameters
    ----------
    *roots
        The trees.
    enter
        Whether to visit a node's arguments.
    """
    seen = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        current, finished = stack.pop()
        if finished:
            yield current
        elif current not in seen:
            seen.add(current)
            stack.append((current, True))
            if enter(current):
                stack.extend((argument, False) for argument in reversed(current.arguments))
