"""Reading and writing files so that failures are clear and nothing is lost."""

from __future__ import annotations

import contextlib
import gzip
import os
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path

from hepinfer.errors import InputError

__all__ = ["atomic", "read_text", "write_text"]

MAX_TEXT_BYTES = 256 * 2**20  # so that a small compressed file cannot fill the memory


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """The UTF-8 text of a file, decompressed if its name ends in ``.gz``.

    Parameters
    ----------
    path
        The file.
    limit
        The most bytes to accept, after decompression.
    """
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as stream:
            content = stream.read(limit + 1)
        if len(content) > limit:
            raise InputError(
                f"{path}: holds more than {limit / 2**20:g} MiB of text, the limit for this "
                "kind of file. Check that it is the right file, or split it."
            )
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, ValueError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read ({reason}). Check the path and file.") from None


@contextlib.contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write; it replaces ``path`` only if the block succeeds.

    A link is followed, permissions are kept, and a device or pipe is written to, not replaced.

    Parameters
    ----------
    path
        The file to write or replace.
    """
    target = Path(path)
    real = Path(os.path.realpath(path))
    special = os.path.exists(target) and not target.is_file()  # noqa: PTH110 - Path may raise
    folder = Path(tempfile.gettempdir()) if special else real.parent
    # The suffix stays last because writers choose their format from it.
    temporary = folder / f".{target.stem[:64]}.{uuid.uuid4().hex[:8]}{target.suffix}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield temporary
        if special:
            target.write_bytes(temporary.read_bytes())
            return
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(real, temporary)
        temporary.replace(real)
    except OSError as error:
        raise InputError(
            f"{target}: cannot be written ({error.strerror or error}). "
            "Free some space or choose another place."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write UTF-8 text atomically.

    Parameters
    ----------
    path
        The file to write or replace.
    text
        Its whole content.
    """
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def has_content(path: str | os.PathLike[str]) -> bool:
    """Whether there is a file at ``path`` that holds something to lose.

    Parameters
    ----------
    path
        Any path. A directory, a device and an empty file hold nothing.
    """
    return os.path.isfile(path) and Path(path).stat().st_size > 0  # noqa: PTH113 - Path may raise


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse, before the work, an output that is write-protected or has nowhere to go.

    Parameters
    ----------
    path
        The file to write or replace.
    """
    real = Path(os.path.realpath(path))
    if os.path.isdir(path):  # noqa: PTH112
        raise InputError(f"{path}: is a directory. Name a file.")
    if os.path.isfile(path):  # noqa: PTH113
        # A rename would replace it all the same.
        if not (os.access(path, os.W_OK) and real.stat().st_mode & 0o222):
            raise InputError(f"{path}: is write-protected. Write to another file.")
    elif os.path.exists(path):  # noqa: PTH110
        return  # a device or pipe
    folder = next(folder for folder in real.parents if os.path.exists(folder))  # noqa: PTH110
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(
            f"{path}: cannot be written ({folder} is no writable directory). Choose another place."
        )


def cache_directory() -> Path:
    """Where filled histograms and checkpoints go: ``HEPINFER_CACHE`` or the user's cache."""
    import platformdirs

    return Path(os.environ.get("HEPINFER_CACHE") or platformdirs.user_cache_dir("hepinfer"))
