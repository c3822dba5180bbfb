"""The exceptions that hepinfer raises on purpose."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

from hepinfer.wording import for_reader

__all__ = ["HepinferError", "InputError", "NoAnswerError", "nearest"]

_MAX_LISTED = 12  # choices in one message; more would bury the cause
_URL = re.compile(r"(\b[A-Za-z][\w+.-]{0,15}://)(?:[^\s?]*@)?([^\s?#]*)(?:[?#]\S*[^\s:,)'\"])?")


def without_credentials(text: str) -> str:
    """Remove the logins and queries of URLs, where passwords and tokens travel.

    Parameters
    ----------
    text
        Any text, which may hold several URLs.
    """
    return _URL.sub(r"\1\2", text)


class HepinferError(Exception):
    """Base of every deliberate error. The message names the cause and the remedy.

    Write it with the command's flags, as in "Use --method toys". In Python it is shown with
    keywords, as in 'Use method="toys"'.
    """

    exit_status = 2

    def __str__(self) -> str:
        return for_reader(without_credentials(super().__str__()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class InputError(HepinferError):
    """A file, option or model cannot be used as given."""


class ClusterError(InputError):
    """A Dask cluster cannot do the work. What it has finished is kept for the next attempt."""


class NoAnswerError(HepinferError):
    """The input is well formed, but no trustworthy answer was reached."""

    exit_status = 3


def nearest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choices closest to a misspelt name.

    Parameters
    ----------
    name
        What the user gave.
    choices
        The valid names. If none is close, the first of them are listed.
    """
    known = list(dict.fromkeys(choices))
    folded = {choice.casefold(): choice for choice in known}
    close = difflib.get_close_matches(name.casefold(), folded, n=3, cutoff=0.5)
    if close:
        return "Did you mean " + " or ".join(repr(folded[match]) for match in close) + "?"
    if not known:
        return "There are none to choose from."
    listed = ", ".join(map(repr, known[:_MAX_LISTED]))
    if len(known) > _MAX_LISTED:
        listed += f" and {len(known) - _MAX_LISTED} more"
    return f"Choose from {listed}."
