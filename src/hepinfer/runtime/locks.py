"""Locks that let one thread or process at a time change a file or directory."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from hepinfer.errors import InputError

POLL_SECONDS = 0.02  # too short for a person to notice, too long to occupy a core
QUIET_SECONDS = 10.0  # a longer wait is explained


@contextlib.contextmanager
def locked(lock: Path, what: str | os.PathLike[str], *, patience: float) -> Iterator[None]:
    """Hold a lock for the length of the block. The system releases that of a killed process.

    Parameters
    ----------
    lock
        A file that exists only while the lock is held.
    what
        The file or directory that it protects, for messages.
    patience
        How many seconds to wait for another holder before refusing.
    """
    began = time.monotonic()
    explained = False
    with contextlib.ExitStack() as holding:
        while obstacle := _acquire(lock, what, holding):
            waited = time.monotonic() - began
            if waited >= patience:
                raise InputError(f"{what}: another hepinfer is writing to it. {obstacle}")
            if waited > QUIET_SECONDS and not explained:
                print(f"hepinfer: waiting for another writer of {what}...", file=sys.stderr)
                explained = True
            time.sleep(POLL_SECONDS)
        yield


def _acquire(lock: Path, what: str | os.PathLike[str], holding: contextlib.ExitStack) -> str | None:
    """Take the lock until ``holding`` closes, or say what the user can do about its holder."""
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        if isinstance(error, PermissionError) and os.path.lexists(lock):
            return _if_left_over(lock)
        raise InputError(
            f"{what}: cannot be written ({error.strerror}). Choose another place."
        ) from None
    with contextlib.ExitStack() as attempt:
        attempt.callback(os.close, descriptor)
        with contextlib.suppress(OSError):  # others who may write here must be able to lock too
            lock.chmod(0o666)
        try:
            taken = _flock(descriptor, lock)
        except (ImportError, OSError):  # Windows, and network file systems mounted without locks
            attempt.close()
            return _acquire_by_folder(lock, holding)
        if not taken:
            return "Let it finish, or choose another place."
        attempt.callback(_remove, lock)
        holding.push(attempt.pop_all())
    return None


def _flock(descriptor: int, lock: Path) -> bool:
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have removed the file after it was opened here.
        return os.path.samestat(os.fstat(descriptor), lock.stat())
    except (BlockingIOError, FileNotFoundError):
        return False
    except OSError as error:
        if error.errno == errno.ESTALE:  # how NFS reports that removal
            return False
        raise


def _acquire_by_folder(lock: Path, holding: contextlib.ExitStack) -> str | None:
    """Making a folder is atomic everywhere, but a killed process leaves it behind."""
    _remove(lock)
    folder = lock.with_name(f"{lock.name}ed")
    try:
        folder.mkdir()
    except FileExistsError:
        return _if_left_over(folder)
    holding.callback(folder.rmdir)
    return None


def _if_left_over(lock: Path) -> str:
    return f"Let it finish or, if none is running, delete {lock}."


def _remove(lock: Path) -> None:
    with contextlib.suppress(OSError):
        lock.unlink()
