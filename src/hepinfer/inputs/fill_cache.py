"""Filled histograms kept on disk, and served only while their input is provably the same.

Each file and tree has one NumPy archive, which a change of the file or of this package voids.
URLs, arrays in memory and friends in other files give no such proof, and are never cached.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from hepinfer import files
from hepinfer.errors import InputError
from hepinfer.inputs.draw.program import Chain
from hepinfer.inputs.locations import is_url, reading
from hepinfer.inputs.ntuple import Ntuple
from hepinfer.inputs.tally import FillJob, FillTally

VERSION = 1  # of the archive's layout
MAX_STORED_CELLS = 2**21  # 32 MiB for each file, whose archive is always read and written whole
# A file up to twice this size is known by all its bytes; a larger one by its ends and its status.
END_BYTES = 2**22
# The coarsest clock of any file system. Within it, a second change leaves the status as it was.
SETTLING_SECONDS = 2.0


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@functools.cache
def _code() -> str:
    package = Path(__file__).parents[1]
    folders = (package / "inputs", package / "expressions")
    sources = sorted(path for folder in folders for path in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _status(path: Path) -> tuple[int, ...]:
    # Tools such as cp -p and rsync restore the modification time, but none can set st_ctime.
    status = path.stat()
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _identity(path: Path) -> str | None:
    status = _status(path)
    changed, _, size, _ = status
    with path.open("rb") as stream:
        content = hashlib.sha256(stream.read(END_BYTES))
        stream.seek(max(END_BYTES, size - END_BYTES))
        content.update(stream.read(END_BYTES))
    if size <= 2 * END_BYTES:
        return _digest(VERSION, _code(), content.hexdigest())
    if time.time() - changed / 1e9 < SETTLING_SECONDS:
        return None
    return _digest(VERSION, _code(), content.hexdigest(), status)


class FillCache:
    """The stored tallies of one file of an ntuple. A cache that cannot be used is passed over."""

    def __init__(self, ntuple: Ntuple, chain: Chain | None, *, enabled: bool) -> None:
        self._chain = chain
        self._identity = None
        self._source = None
        self._friends = [friend.key for friend in ntuple.friends]
        if ntuple.files and not is_url(ntuple.files[0]):
            self._source = Path(ntuple.files[0])
            with reading(ntuple.files[0]):
                self._opened = _status(self._source)
                self._identity = _identity(self._source) if enabled else None
            name = _digest(os.path.realpath(self._source), self._source.name, ntuple.tree)
            self._path = files.cache_directory() / "histograms" / f"{name[:32]}.npz"

    def get(self, jobs: Iterable[FillJob]) -> dict[FillJob, FillTally]:
        """The tallies that are stored for this very file.

        Parameters
        ----------
        jobs
            The histograms that are wanted. Those not stored are left out of the answer.
        """
        stored = self._load()
        return {job: stored[key] for job in jobs if stored and (key := self._key(job)) in stored}

    def put(self, tallies: Mapping[FillJob, FillTally]) -> None:
        """Store tallies just filled, or refuse them if the file changed under the reader.

        Parameters
        ----------
        tallies
            The sums of each histogram.
        """
        if self._source is None:
            return
        with reading(str(self._source)):
            now = _status(self._source)
        if now[1:] != self._opened[1:]:
            raise InputError(
                f"{self._source}: changed while being read. Run again once it is written."
            )
        if self._identity is None or now != self._opened:
            return
        fresh = {self._key(job): tally for job, tally in tallies.items() if tally.self_contained}
        kept = {}
        cells = 0
        for key, tally in (fresh | self._load()).items():
            cells += len(tally.sums)
            if cells <= MAX_STORED_CELLS:
                kept[key] = tally
        contents = {
            key: [len(tally.sums), tally.invalid, tally.notes] for key, tally in kept.items()
        }
        index = json.dumps({"version": VERSION, "identity": self._identity, "contents": contents})
        sums = np.concatenate([np.zeros((0, 2)), *(tally.sums for tally in kept.values())])
        with contextlib.suppress(InputError), files.atomic(self._path) as temporary:
            np.savez(temporary, index=np.bytes_(index), sums=sums)

    def _key(self, job: FillJob) -> str:
        return _digest(job, self._friends, self._chain if job.selection.needs_chain else None)

    def _load(self) -> dict[str, FillTally]:
        if self._identity is None:
            return {}
        # The archive's checksums turn damage into an exception, of one of many kinds.
        with contextlib.suppress(Exception), self._path.open("rb") as stream:
            archive = np.load(stream, allow_pickle=False)
            index = json.loads(archive["index"][()])
            if index["identity"] == self._identity:
                sums = archive["sums"]
                tallies = {}
                start = 0
                for key, (cells, invalid, notes) in index["contents"].items():
                    tallies[key] = FillTally(
                        sums[start : start + cells], Counter(invalid), tuple(notes)
                    )
                    start += cells
                return tallies
        return {}
