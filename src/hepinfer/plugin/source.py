"""One look at a model's file or mapping, which all formats share."""

from __future__ import annotations

import functools
import gzip
import json
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hepinfer.errors import InputError
from hepinfer.files import MAX_TEXT_BYTES, read_text

if TYPE_CHECKING:
    from hepinfer.formats.selection import ChannelChoice

HEAD_BYTES = 4096  # one page of the disk, which holds any format's signature
MAX_SEARCHED_BYTES = 64 * 2**20  # a longer text that is not JSON is a table of events, no model
_NAMED_OBJECT = re.compile(r"(.+\.root):(.+)", re.IGNORECASE)
_START_OF_JSON = re.compile(r"\s*[{\[]")


class ModelSource:
    """A file or mapping that may hold a model.

    Each view of it is computed once, when a format first asks. A view that does not apply is
    empty, as are all views of a file that cannot be read.

    Parameters
    ----------
    given
        A path, ``FILE.root:NAME``, or a mapping.
    selection
        The channels that the user masks or blinds.
    workers
        The number of threads that a reader may use, if the user chose one.

    Attributes
    ----------
    path
        The file, or ``None`` for a mapping.
    object_name
        The ``NAME`` of ``FILE.root:NAME``, or ``None``.
    """

    def __init__(
        self,
        given: str | os.PathLike[str] | Mapping[str, Any],
        selection: ChannelChoice,
        workers: int | None = None,
    ) -> None:
        self.selection = selection
        self.workers = workers
        self.path: Path | None = None
        self.object_name: str | None = None
        self._mapping: Mapping[str, Any] | None = None
        if isinstance(given, Mapping):
            self._mapping = given
            return
        self.path = Path(given)
        named = _NAMED_OBJECT.fullmatch(os.fspath(given))
        if named and not os.path.exists(given):  # noqa: PTH110 - Path may raise
            self.path = Path(named[1])
            self.object_name = named[2]

    def __str__(self) -> str:
        if self.path is None:
            return "The mapping"
        return f"{self.path}:{self.object_name}" if self.object_name else str(self.path)

    def hides(self, channel: str) -> bool:
        """Whether a channel is masked or blinded. Its data must then stay unopened: give zeros.

        Parameters
        ----------
        channel
            The channel's name.
        """
        return self.selection.hides(channel)

    def is_named(self, *suffixes: str) -> bool:
        """Whether the file's name has one of these ends, in either case.

        Parameters
        ----------
        *suffixes
            In lower case, such as ``".json"``.
        """
        return self.path is not None and self.path.name.lower().endswith(suffixes)

    @property
    def is_pipe(self) -> bool:
        """Whether the file can be read only once. All views then leave it alone."""
        return self.path is not None and os.path.exists(self.path) and self.path.is_fifo()  # noqa: PTH110

    @functools.cached_property
    def head(self) -> bytes:
        """The first 4096 bytes of the file, decompressed if its name ends in ``.gz``."""
        if self.path is None or not os.path.isfile(self.path):  # noqa: PTH113
            return b""
        opener = gzip.open if self.is_named(".gz") else open
        try:
            with opener(self.path, "rb") as stream:
                return stream.read(HEAD_BYTES)
        except (OSError, EOFError, zlib.error):
            return b""

    @functools.cached_property
    def text(self) -> str:
        """The content of a UTF-8 text file of up to 64 MiB, or 256 MiB of JSON."""
        if self.path is None or not self.head or b"\0" in self.head:
            return ""
        is_json = _START_OF_JSON.match(self.head.decode("utf-8-sig", errors="replace"))
        try:
            return read_text(self.path, MAX_TEXT_BYTES if is_json else MAX_SEARCHED_BYTES)
        except InputError:
            return ""

    @functools.cached_property
    def json(self) -> Any:
        """The parsed JSON object or list, or the mapping itself, or ``None``. Do not change it."""
        if not _START_OF_JSON.match(self.text):
            return self._mapping
        try:
            return json.loads(self.text)
        except (ValueError, RecursionError):
            return None

    @property
    def mapping(self) -> Mapping[str, Any]:
        """`json` if that is a mapping, and else an empty one."""
        return self.json if isinstance(self.json, Mapping) else {}

    @property
    def is_root(self) -> bool:
        """Whether the file starts as ROOT files do: ``root``, and a version number in binary."""
        return self.head.startswith(b"root\0")

    @functools.cached_property
    def root_classes(self) -> Mapping[str, str]:
        """The class of each object in a ROOT file, by the object's name."""
        if self.path is None or not self.is_root:
            return {}
        from hepinfer.inputs.rootfile import RootFile

        with RootFile(self.path) as file:
            return file.classnames()
