"""Lets terms sum roughly far from their best fit, while a search only looks for starting points."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass
class Permission:
    """A term that gives a rough value sets ``used``."""

    used: bool = False


_permission = contextvars.ContextVar[Permission | None]("rough sums", default=None)


@contextlib.contextmanager
def allowed() -> Iterator[Permission]:
    """A block in which ln L may be rough. No value from it may be part of an answer unchecked."""
    granted = Permission()
    token = _permission.set(granted)
    try:
        yield granted
    finally:
        _permission.reset(token)


def permission() -> Permission | None:
    """That of the innermost `allowed` block, if any."""
    return _permission.get()
