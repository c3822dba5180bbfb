"""An output directory that may hold other people's files too."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from hepinfer.errors import InputError
from hepinfer.files import atomic, read_text, write_text
from hepinfer.runtime.locks import locked

MANIFEST = ".hepinfer-files.json"
RESULTS = "results.json"
_LOCK = ".hepinfer.lock"
_VERSION = 1  # of the manifest's format
# The manifest is a file that anyone can edit, so it can only name what a run can write.
_WRITABLE = re.compile(r"results\.json|report\.html|(plots|tables|hepdata)/\w[\w.-]*")


class Directory(contextlib.ExitStack):
    """Writes a run's files, and lists them with their checksums in a hidden manifest.

    Only a listed file that nobody has changed is ever deleted. Any other file that is in the way
    is renamed, and `notes` says so. It is a context manager, and until it exits, any other run
    into the same place is refused: one of the two would lose its results.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self.path = Path(path)
        self.notes: list[str] = []
        if os.path.isfile(self.path):  # noqa: PTH113
            raise InputError(f"{self.path} is a file. Give a directory for the results.")
        with contextlib.ExitStack() as opening:
            opening.enter_context(locked(self.path / _LOCK, self.path, patience=0))
            self._written = self._read_manifest()
            self._write_manifest()  # a place that cannot be written fails before the work
            self.push(opening.pop_all())

    def begin(self, results: str) -> None:
        """Write ``results.json``, and only then remove the rest of an earlier run.

        Parameters
        ----------
        results
            The run as JSON text.
        """
        with self._reporting():
            for name, checksum in list(self._written.items()):
                path = self.path / name
                if (
                    path.is_symlink()
                    or not path.is_file()
                    or _checksum(path.read_bytes()) != checksum
                ):
                    self._set_aside(name)
                    del self._written[name]
            self.write({RESULTS: results + "\n"})
            for name in self._written.keys() - {RESULTS}:
                (self.path / name).unlink()
                del self._written[name]
        self._write_manifest()

    def write(self, files: Mapping[str, str | bytes]) -> None:
        """Add files, given by their relative paths.

        Parameters
        ----------
        files
            The text or bytes of each file, by its path within the directory.
        """
        contents = {name: c.encode() if isinstance(c, str) else c for name, c in files.items()}
        with self._reporting():
            for name in contents:
                if name in self._written:
                    continue
                folder = Path(name).parent
                if not (self.path / folder).is_dir():
                    self._set_aside(str(folder))
                self._set_aside(name)
        # Listed first, so that the next run clears up after one that was killed here.
        self._written |= {name: _checksum(content) for name, content in contents.items()}
        self._write_manifest()
        for name, content in contents.items():
            with atomic(self.path / name) as temporary:
                temporary.write_bytes(content)

    def _set_aside(self, name: str) -> None:
        path = self.path / name
        if os.path.lexists(path):
            spares = (path.with_stem(f"{path.stem}.kept{n}") for n in itertools.count(1))
            spare = next(spare for spare in spares if not os.path.lexists(spare))
            path.rename(spare)
            self.notes.append(f"{name} was not from a run, or was edited. It is now {spare.name}.")

    def _read_manifest(self) -> dict[str, str]:
        path = self.path / MANIFEST
        if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises without permission)
            return {}
        try:
            stored = json.loads(read_text(path))
            if stored["format_version"] == _VERSION:
                return {n: c for n, c in stored["files"].items() if _WRITABLE.fullmatch(n)}
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        raise InputError(
            f"{path}: this list of an earlier run's files is damaged or from a newer hepinfer. "
            "Delete it, or choose another directory."
        )

    def _write_manifest(self) -> None:
        stored = {"format_version": _VERSION, "files": self._written}
        write_text(self.path / MANIFEST, json.dumps(stored, indent=1))

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"{error.filename}: cannot be replaced ({error.strerror}). "
                "Remove it, or choose another directory."
            ) from None


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class FileNames:
    """Turns any text into distinct file names that are safe on every system."""

    def __init__(self, *reserved: str) -> None:
        self._taken = set(reserved)

    def __call__(self, text: str) -> str:
        stem = "_".join(re.findall(r"[A-Za-z0-9]+", text))[:80] or "unnamed"
        candidates = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
        name = next(name for name in candidates if name.lower() not in self._taken)
        self._taken.add(name.lower())
        return name
