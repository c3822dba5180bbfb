"""Opening ROOT files and fetching objects from them, with errors that name the cause."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from pathlib import Path
from typing import Any, Literal, Self

from hepinfer.errors import InputError, nearest, without_credentials
from hepinfer.inputs.cycles import Cycles
from hepinfer.inputs.histogram import Histogram
from hepinfer.inputs.locations import is_http, is_url, reading
from hepinfer.inputs.plain_file import PlainFile

Kind = Literal["histogram", "tree"]
CLASSES: dict[Kind, re.Pattern[str]] = {
    "histogram": re.compile(r"TH[123][CSILFD]"),
    "tree": re.compile(r"TTree|TNtupleD?|ROOT::(Experimental::)?RNTuple"),
}
MAX_OPEN_FILES = 64  # well below a process's usual limit of 256 or 1024


def kind_of(classname: str) -> Kind | None:
    """What a ROOT class can serve as, if anything.

    Parameters
    ----------
    classname
        The class's name, such as ``TH1F``.
    """
    return next((kind for kind, known in CLASSES.items() if known.fullmatch(classname)), None)


class RootFile:
    """An open ROOT file or URL; a context manager. ``options`` go to `uproot.open`."""

    def __init__(self, location: str | os.PathLike[str], **options: Any) -> None:
        location = os.fspath(location)
        self.location = without_credentials(location)  # for messages and notes
        self._cycles = Cycles()
        self._source = (location, options)
        self._plain: PlainFile | None = None
        if is_url(location):
            _ = self.directory  # an unreachable server is reported at once
        else:
            with reading(self.location):
                _check_local(Path(location))
                self._plain = PlainFile(Path(location))

    @functools.cached_property
    def directory(self) -> Any:
        """Uproot's view of the file, which plain histograms do without."""
        import uproot

        location, options = self._source
        with reading(self.location):
            if not is_url(location):
                options = {"handler": uproot.MultithreadedFileSource} | options
                options.setdefault("use_threads", False)
            elif is_http(location):
                from hepinfer.inputs.web import HttpSource

                options = {"handler": HttpSource} | options
            # The dictionary form keeps a colon in a file's name from being read as a separator.
            return uproot.open({location: None}, array_cache=None, **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the file."""
        if self._plain:
            self._plain.close()
        if "directory" in vars(self):
            self.directory.close()

    def __contains__(self, name: str) -> bool:
        return bool(self._plain and self._plain.histogram(name)) or self._key(name) is not None

    @property
    def notes(self) -> tuple[str, ...]:
        """What ROOT would have read otherwise, among the objects fetched so far."""
        return self._cycles.notes(self.location)

    def classnames(self) -> dict[str, str]:
        """The class of the newest cycle of every object, in all directories."""
        with reading(self.location):
            found = self.directory.classnames(cycle=True)
        newest: dict[str, tuple[int, str]] = {}
        for key, classname in found.items():
            name, _, cycle = key.rpartition(";")
            newest[name] = max(newest.get(name, (0, "")), (int(cycle), classname))
        return {name: classname for name, (_, classname) in newest.items()}

    def get(self, name: str, kind: Kind) -> Any:
        """Uproot's object ``directory/name``: its newest cycle, unless ``name;cycle`` is given.

        Parameters
        ----------
        name
            The object's path in the file.
        kind
            What it must be. Anything else is refused.
        """
        key = self._key(name)
        if key is None or kind_of(key.fClassName) != kind:
            names = [other for other, found in self.classnames().items() if kind_of(found) == kind]
            problem = f"has no {kind} {name!r}"
            if key is not None:
                problem = f"{name!r} is a {key.fClassName}, not a {kind} of events"
            other = key and kind_of(key.fClassName)
            remedy = f"Give it as `{other}`." if other else _suggest(name, names)
            raise InputError(f"{self.location}: {problem}. {remedy}")
        with reading(f"{self.location}:{name}"):
            return key.get()

    def histogram(self, name: str, *, root_errors: bool = False) -> Histogram:
        """A TH1, TH2 or TH3; see `Histogram.from_root` for ``root_errors``.

        Parameters
        ----------
        name
            The histogram's path in the file.
        root_errors
            Whether unknown errors follow ROOT's convention.
        """
        source = (self._plain and self._plain.histogram(name)) or self.get(name, "histogram")
        where = f"{self.location}:{name}"
        with reading(where):
            return Histogram.from_root(source, where, root_errors=root_errors)

    def efficiency(self, name: str) -> tuple[Histogram, Histogram]:
        """The passed and the total histogram of the TEfficiency of this ``name``."""
        key = self._key(name)
        if key is None or key.fClassName != "TEfficiency":
            names = [other for other, found in self.classnames().items() if found == "TEfficiency"]
            raise InputError(
                f"{self.location}: has no TEfficiency {name!r}. {_suggest(name, names)}"
            )
        where = f"{self.location}:{name}"
        with reading(where):
            stored = key.get()
            passed = Histogram.from_root(stored.member("fPassedHistogram"), f"{where} (passed)")
            total = Histogram.from_root(stored.member("fTotalHistogram"), f"{where} (total)")
        return passed, total

    def _key(self, name: str) -> Any:
        *folders, last = name.strip("/").split("/")
        directory = self.directory
        with reading(self.location), contextlib.suppress(KeyError):
            for folder in filter(None, folders):
                key = directory.key(folder)
                if not key.fClassName.startswith("TDirectory"):
                    return None
                directory = key.get()
            key = directory.key(last)
            if ";" not in last:
                self._cycles.compare(directory, key, name)
            return key
        return None


class RootFiles:
    """Keeps the files in use open, so that many histograms cost one opening; a context manager."""

    def __init__(self) -> None:
        self._open: dict[str, RootFile] = {}
        self._seen: dict[str, None] = {}
        self._notes: dict[str, None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        while self._open:
            self._close(self._open.popitem()[1])

    def __getitem__(self, location: str | os.PathLike[str]) -> RootFile:
        location = os.fspath(location)
        known = location in self._open
        self._open[location] = self._open.pop(location) if known else RootFile(location)
        self._seen[location] = None
        if len(self._open) > MAX_OPEN_FILES:
            self._close(self._open.pop(next(iter(self._open))))
        return self._open[location]

    @property
    def locations(self) -> tuple[str, ...]:
        """Every file that was opened."""
        return tuple(self._seen)

    @property
    def notes(self) -> tuple[str, ...]:
        """The notes of every file that was opened."""
        return (*self._notes, *(note for file in self._open.values() for note in file.notes))

    def _close(self, file: RootFile) -> None:
        self._notes.update(dict.fromkeys(file.notes))
        file.close()


def _suggest(name: str, names: list[str]) -> str:
    # The same name in another directory is the likeliest slip.
    leaf = name.rpartition("/")[2]
    elsewhere = [other for other in names if other.rpartition("/")[2] == leaf]
    return nearest(name, elsewhere or names)


def _check_local(path: Path) -> None:
    size = path.stat().st_size
    if not path.is_file():
        raise InputError(f"{path}: is not a file. Name a ROOT file.")
    with path.open("rb") as stream:
        header = stream.read(20)
    if not header.startswith(b"root"):
        raise InputError(f"{path}: is not a ROOT file. Check that it is the right file.")
    # The header gives the file's length, in 64 bits from format version 1000000 on.
    wide = int.from_bytes(header[4:8], signed=True) >= 1_000_000
    length = int.from_bytes(header[12 : 20 if wide else 16])
    if size < length:
        raise InputError(
            f"{path}: is truncated, with {size} of its {length} bytes. Copy or write it again."
        )
