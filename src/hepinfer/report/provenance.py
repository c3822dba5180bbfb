"""Describes a model's input files without giving away where they are or how to get in."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hepinfer.errors import without_credentials
from hepinfer.results.run import Input

# Past this many bytes in all, hashing would take longer than reading the few branches needed.
FULL_CHECKSUM_BYTES = 2**30
_END_BYTES = 2**20  # hashed at each end of a larger file, where ROOT keeps its header and keys

_FOLDERS = re.compile(r"(?<![^\s'\"(\[=,`])(?:file://|[A-Za-z]:|~)?[/\\](?:[^\s/\\]+[/\\])+")


def describe(inputs: Sequence[str]) -> tuple[Input, ...]:
    """Name, size and checksum of each input. Names are relative to the first one's folder.

    Parameters
    ----------
    inputs
        The paths and URLs that the model was read from.
    """
    base = home(inputs)
    budget = FULL_CHECKSUM_BYTES
    found = []
    for location in dict.fromkeys(inputs):
        name = _shown(location, base)
        try:
            size = Path(location).stat().st_size
            whole = size <= max(budget, 2 * _END_BYTES)
            if whole:
                budget -= size
            found.append(Input(name=name, size=size, checksum=_checksum(Path(location), whole)))
        except OSError:  # a URL, or a file that has gone since it was read
            found.append(Input(name=name))
    return tuple(found)


def home(inputs: Sequence[str]) -> Path:
    """The folder of the analysis file, which is the first input.

    Parameters
    ----------
    inputs
        The paths and URLs that the model was read from.
    """
    return _absolute(inputs[0]).parent if inputs and "://" not in inputs[0] else Path.cwd()


def private(value: Any, inputs: Sequence[str] = ()) -> Any:
    """Text, or JSON, without absolute folders and without the logins and queries of URLs.

    Parameters
    ----------
    value
        A text, or lists and dictionaries that hold texts.
    inputs
        The paths and URLs that the model was read from.
    """
    if isinstance(value, dict):
        return {key: private(item, inputs) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(private(item, inputs) for item in value)
    if not isinstance(value, str) or not ("/" in value or "\\" in value):
        return value
    base = home(inputs)
    # Known places go first, since only they can be recognised with spaces in their names.
    for location in inputs:
        if location in value:
            value = value.replace(location, _shown(location, base))
    if base.parent != base:
        value = re.sub(rf"(?<![\w./]){re.escape(f'{base}{os.sep}')}", "", value)
    return _FOLDERS.sub("…/", without_credentials(value))


def _shown(location: str, base: Path) -> str:
    if "://" in location and not location.startswith("file://"):
        return without_credentials(location.replace(" ", "%20"))
    path = _absolute(location.removeprefix("file://"))
    return path.relative_to(base).as_posix() if path.is_relative_to(base) else f"…/{path.name}"


def _absolute(location: str) -> Path:
    return Path(os.path.abspath(location))  # noqa: PTH100 (resolving would follow links)


def _checksum(path: Path, whole: bool) -> str:
    with path.open("rb") as stream:
        if whole:
            return f"sha256:{hashlib.file_digest(stream, 'sha256').hexdigest()}"
        start = stream.read(_END_BYTES)
        stream.seek(-_END_BYTES, os.SEEK_END)
        return f"sha256-of-ends:{hashlib.sha256(start + stream.read()).hexdigest()}"
