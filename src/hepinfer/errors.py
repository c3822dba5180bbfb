"""The exceptions that hepinfer raises on purpose."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

_URL = re.compile(r"(\b[A-Za-z][\w+.-]{0,15}://)(?:[^\s?]*@)?([^\s?#]*)(?:[?#]\S*[^\s:,)'\"])?")


def without_credentials(text: str) -> str:
    """``text`` without the logins and queries of its URLs, where passwords and tokens travel."""
    return _URL.sub(r"\1\2", text)


class HepinferError(Exception):
    """Base of every deliberate error. The message names the cause and the remedy."""

    exit_status = 2

    def __str__(self) -> str:
        return without_credentials(super().__str__())


class InputError(HepinferError):
    """A file, option or model cannot be used as given."""


class ClusterError(InputError):
    """A Dask cluster cannot do the work. What it has finished is kept for the next attempt."""


class NoAnswerError(HepinferError):
    """The input is well formed, but no trustworthy answer was reached."""

    exit_status = 3


def nearest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choices closest to a misspelt ``name``."""
    known = list(dict.fromkeys(choices))
    folded = {choice.casefold(): choice for choice in known}
    close = difflib.get_close_matches(name.casefold(), folded, n=3, cutoff=0.5)
    if close:
        return "Did you mean " + " or ".join(repr(folded[match]) for match in close) + "?"
    if not known:
        return "There are none to choose from."
    more = f" and {len(known) - 12} more" if len(known) > 12 else ""
    return "Choose from " + ", ".join(map(repr, known[:12])) + more + "."
