"""Paths, globs and URLs, and errors that name the one that could not be read."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from hepinfer.errors import HepinferError, InputError, nearest, without_credentials


def is_url(location: str | os.PathLike[str]) -> bool:
    """Whether a location is a URL and not a local path.

    Parameters
    ----------
    location
        A path or URL.
    """
    return "://" in os.fspath(location)


def is_http(location: str) -> bool:
    """Whether a location is on a web server.

    Parameters
    ----------
    location
        A path or URL.
    """
    return location.startswith(("http://", "https://"))


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged or unreachable file into one clear error.

    Parameters
    ----------
    what
        The file or object that the block reads, as messages call it.
    """
    try:
        yield
    except HepinferError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        path = Path(what)
        siblings = [other.name for other in path.parent.glob("*" + glob.escape(path.suffix))]
        advice = nearest(path.name, siblings) if siblings else "Check the path."
        raise InputError(f"{what}: no such file. {advice}") from None
    except Exception as error:
        # Damage surfaces as any exception of uproot, struct, a decompressor or a transport.
        reason = " ".join(without_credentials(str(error)).split())[:200] or type(error).__name__
        remedy = "Check that the file is complete and reachable."
        if isinstance(error, ImportError):
            remedy = "Install the package that this kind of URL needs."
        raise InputError(f"{what}: cannot be read ({reason}). {remedy}") from None


def friend_location(text: str) -> tuple[str | None, str | None]:
    """The file and the tree in ``FILE.root:TREE``, ``FILE.root`` or ``TREE``.

    Parameters
    ----------
    text
        A friend as the user gave it. The part that it lacks is returned as ``None``.
    """
    match = re.fullmatch(r"(.+\.root)(?::(.+))?", text, re.IGNORECASE)
    return (match[1], match[2]) if match else (None, text)


def expand(pattern: str, directory: Path = Path()) -> list[str]:
    """The files that a path, glob or URL stands for. A relative one starts from ``directory``.

    Parameters
    ----------
    pattern
        A path, glob or URL. A glob must match something.
    directory
        The folder of the file that names it.
    """
    if is_url(pattern):
        if "*" not in pattern.partition("?")[0]:
            return [pattern]
        with reading(pattern):
            matches = _remote_matches(pattern)
    else:
        # pathlib raises on an unknown user or an overlong name, and its glob finds hidden files
        # such as the "._" copies of macOS.
        name = os.path.expanduser(pattern)  # noqa: PTH111
        pattern = str(directory / name)
        if not glob.has_magic(name) or os.path.lexists(pattern):
            return [pattern]
        found = glob.glob(name, root_dir=directory, recursive=True)  # noqa: PTH207
        matches = [str(directory / match) for match in found]
    if not matches:
        raise InputError(f"{pattern}: no file matches. Check the pattern.")
    return sorted(matches)


def _remote_matches(pattern: str) -> list[str]:
    if is_http(pattern):
        from hepinfer.inputs import web

        return web.glob(pattern)
    import fsspec

    system, stem = fsspec.url_to_fs(pattern)
    # Most file systems drop the scheme and the server from the names they list.
    return [n if is_url(n) else pattern.removesuffix(stem) + n for n in system.glob(stem)]
