"""Saves the finished tasks of a long run, so that running it again resumes.

A task is stored under a digest of everything that determines its output, so nothing of another
model, seed or version is ever mixed in. Pickle only feeds the digest; the files are plain npz.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import hashlib
import io
import pickle
import shutil
import sys
import time
import types
import uuid
import zipfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from hepinfer.errors import ClusterError, HepinferError, InputError
from hepinfer.files import atomic, cache_directory
from hepinfer.plugin.options import Options

Output = dict[str, Any]

SAVE_SECONDS = 5.0  # the work that a crash may lose; a shorter run writes no files at all
_KEEP_DAYS = 30  # how long an interrupted run may wait to be resumed before its files go
_SECONDS_PER_DAY = 24 * 60 * 60  # for the ages of files
_question: contextvars.ContextVar[_Question | None] = contextvars.ContextVar(
    "question", default=None
)


class _Question:
    """The checkpoints of one question's runners, which stay until it is answered."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.checkpoints: list[Checkpoint] = []
        self.interrupted = False


@contextlib.contextmanager
def resumable() -> Iterator[None]:
    """Keep the checkpoints made in this block until all of it is answered or refused.

    They outlast what another attempt may not meet: Ctrl-C, a lack of memory, a failing cluster.
    """
    outer = _question.get()
    question = outer or _Question()
    token = _question.set(question)
    try:
        yield
    except BaseException as error:
        if isinstance(error, ClusterError) or not isinstance(error, HepinferError):
            question.interrupted = True
        raise
    finally:
        _question.reset(token)
        if outer is None and not question.interrupted:
            for checkpoint in question.checkpoints:
                checkpoint.remove()


class _Unversioned(Exception):
    """The work involves a user's code, which may change without any trace in a digest."""


class _Digester(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        from hepinfer.model.model import Model

        if isinstance(value, Model):  # what it has cached so far is no part of its identity
            return tuple, ((value.spec,),)
        if isinstance(value, Options):  # its class may have been made at run time
            given = [(key, item, key in value.model_fields_set) for key, item in value]
            return tuple, ([entry for entry in given if entry[0] not in ("workers", "scheduler")],)
        if isinstance(value, type | types.FunctionType):
            package = value.__module__.partition(".")[0]
            if package not in sys.stdlib_module_names and package not in _versioned():
                raise _Unversioned
        return NotImplemented


@functools.cache
def _versioned() -> dict[str, str]:
    plugins = metadata.entry_points(group="hepinfer")
    found = {e.module.partition(".")[0]: e.dist.version for e in plugins if e.dist}
    return found | {n: metadata.version(n) for n in ("hepinfer", "numpy", "scipy", "pydantic")}


def _digest(value: Any) -> str | None:
    stream = io.BytesIO()
    digester = _Digester(stream)
    digester.fast = True  # so that equal values give equal bytes, however they are shared
    try:
        digester.dump((sorted(_versioned().items()), value))
    except (_Unversioned, pickle.PicklingError, AttributeError, TypeError, ValueError):
        return None
    return hashlib.sha256(stream.getvalue()).hexdigest()[:32]


class Checkpoint:
    """The saved tasks of the runs that share one input.

    Parameters
    ----------
    shared
        What all the tasks read.
    enabled
        Whether to save and find anything.
    """

    def __init__(self, shared: Any, *, enabled: bool) -> None:
        self._shared = shared
        self._enabled = enabled
        self._root = cache_directory() / "checkpoints-1"
        self._pending: list[tuple[Any, Output]] = []
        self._saved_at = time.monotonic()
        self._used: set[Path] = set()
        self._question = _question.get()
        if self._question and enabled:
            self._question.checkpoints.append(self)

    @functools.cached_property
    def _folder(self) -> Path | None:
        digest = _digest(self._shared) if self._enabled else None
        return self._root / digest if digest else None

    @functools.cached_property
    def _index(self) -> dict[str, Path]:
        index: dict[str, Path] = {}
        if self._enabled and any(self._root.glob("*")) and self._folder:
            for path in self._folder.glob("[!.]*.npz"):
                with (
                    contextlib.suppress(OSError, zipfile.BadZipFile),
                    zipfile.ZipFile(path) as saved,
                ):
                    index |= {name.partition("/")[0]: path for name in saved.namelist()}
        return index

    def find(self, work: Any, job: Any) -> Output | None:
        """The saved output of a task, if there is a readable one.

        Parameters
        ----------
        work, job
            The function, and its task with the random stream.
        """
        key = _digest((work, job)) if self._index else None
        if key is None or key not in self._index:
            return None
        self._used.add(self._index[key])
        with (
            contextlib.suppress(OSError, EOFError, ValueError, zipfile.BadZipFile),
            np.load(self._index[key]) as saved,
        ):
            return {name[len(key) + 1 :]: saved[name] for name in saved if name.startswith(key)}
        return None

    def record(self, work: Any, job: Any, output: Output) -> None:
        """Note a finished task, and save all such every few seconds.

        Parameters
        ----------
        work, job
            The function, and its task with the random stream.
        output
            What the function returned.
        """
        if self._enabled:
            self._pending.append(((work, job), output))
            if time.monotonic() - self._saved_at > SAVE_SECONDS:
                self._save()

    def close(self, *, interrupted: bool) -> None:
        """Save what an unfinished question could need again; otherwise clear up.

        Parameters
        ----------
        interrupted
            Whether the work ended in an exception.
        """
        question = self._question
        if interrupted or (question and time.monotonic() - question.began > SAVE_SECONDS):
            self._save()
        elif question is None:
            self.remove()
        self._pending = []

    def remove(self) -> None:
        """Delete this run's files, and those of runs abandoned long ago.

        Runs of the same model with other seeds or questions share the folder, and keep theirs.
        """
        if not (self._used and self._folder):
            return
        for path in self._used:
            with contextlib.suppress(OSError):
                path.unlink()
        with contextlib.suppress(OSError):
            self._folder.rmdir()
        with contextlib.suppress(OSError):
            for folder in self._root.iterdir():
                if time.time() - folder.stat().st_mtime > _KEEP_DAYS * _SECONDS_PER_DAY:
                    shutil.rmtree(folder)

    def _save(self) -> None:
        arrays: Output = {}
        for task, output in self._pending:
            if self._folder and (key := _digest(task)):
                arrays |= {f"{key}/{name}": value for name, value in output.items()}
        if arrays and self._folder:
            path = self._folder / f"{uuid.uuid4().hex}.npz"
            self._used.add(path)
            # A run that cannot be saved can still finish.
            with contextlib.suppress(InputError), atomic(path) as temporary:
                np.savez(temporary, allow_pickle=False, **arrays)
        self._pending = []
        self._saved_at = time.monotonic()
