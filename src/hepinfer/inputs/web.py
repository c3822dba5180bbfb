"""Files on web servers, which may ignore ranges, fail for a moment or fall silent.

Requests go through fsspec's session, so its configuration (headers, certificates) applies.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import io
import math
import os
import re
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from http import HTTPStatus
from typing import IO, Any, Self, TypeVar

import aiohttp
import uproot
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem
from uproot.source.coalesce import coalesce_requests

from hepinfer.errors import InputError

Answer = TypeVar("Answer")

SILENCE_SECONDS = 20.0  # limits a pause in the data, not the length of a transfer
RETRY_PAUSES = (0.25, 1.0, 2.0, 4.0, 8.0)  # in seconds; enough for a server to restart
MAX_RETRY_AFTER = 30.0  # the longest pause that a server may ask for
BLOCK_BYTES = 2**22  # read at a time: trades the number of requests against bytes fetched in vain
_TIMEOUT_VARIABLE = "HEPINFER_HTTP_TIMEOUT"
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)  # timeouts, overload and server faults
_CONTENT_RANGE = re.compile(r"bytes[ =](\d+)-\d+/(\d+)")


def _silence_seconds() -> float:
    given = os.environ.get(_TIMEOUT_VARIABLE) or SILENCE_SECONDS
    with contextlib.suppress(ValueError):
        if 0 < float(given) < math.inf:
            return float(given)
    raise InputError(f"{_TIMEOUT_VARIABLE} is {given!r}. Set it to a positive number of seconds.")


def _timeout() -> aiohttp.ClientTimeout:
    seconds = _silence_seconds()
    return aiohttp.ClientTimeout(total=None, sock_connect=seconds, sock_read=seconds)


async def _retried(url: str, request: Callable[[], Awaitable[Answer]], *, alive: bool) -> Answer:
    """The answer to ``request()``, which is repeated after a failure that may pass.

    Only a server that has been ``alive`` is tried again after a refused connection or, once,
    after silence. For any other, the address is more likely wrong.
    """
    pauses = iter(RETRY_PAUSES)
    may_stall = alive
    while True:
        asked_pause = 0.0
        try:
            return await request()
        except TimeoutError:
            if not may_stall:
                raise InputError(
                    f"{url}: the server sent nothing for {_silence_seconds():g} s. Check the "
                    f"address, or allow more seconds in {_TIMEOUT_VARIABLE}."
                ) from None
            may_stall = False
            problem = "fell silent"
        except aiohttp.ClientResponseError as error:
            if error.status not in _TRANSIENT_STATUSES:
                raise InputError(
                    f"{url}: the server answers {error.status} {error.message}. "
                    "Check the address and your access to it."
                ) from None
            problem = f"answered {error.status} {error.message}"
            with contextlib.suppress(KeyError, TypeError, ValueError):
                asked_pause = int(error.headers["Retry-After"])  # type: ignore[index]
        except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError) as error:
            if isinstance(error, aiohttp.ClientConnectorError) and not alive:
                raise InputError(f"{url}: cannot be read ({error}). Check the address.") from None
            problem = "broke the connection"
        pause = next(pauses, None)
        if pause is None:
            raise InputError(
                f"{url}: the server {problem} at the last of {len(RETRY_PAUSES) + 1} attempts. "
                "Try again later."
            )
        await asyncio.sleep(max(pause, min(asked_pause, MAX_RETRY_AFTER)))


class _Listings(HTTPFileSystem):
    """Retries listings. A folder that stays unreadable is an error, where fsspec would skip it."""

    async def _ls(self, url: str, detail: bool = True, **options: Any) -> Any:
        request = functools.partial(super()._ls, url, detail, **options)
        return await _retried(url, request, alive=False)

    async def _info(self, url: str, **options: Any) -> dict[str, Any]:
        return {"name": url, "size": None, "type": "file"}  # a glob needs only names


def glob(pattern: str) -> list[str]:
    """The links in a server's index pages that match ``pattern``.

    Parameters
    ----------
    pattern
        A URL with ``*``.
    """
    return _Listings(timeout=_timeout()).glob(pattern)


class _RemoteFile:
    """The bytes at a URL. If the server ignores ranges, they are copied to a temporary file."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._system = HTTPFileSystem()
        self._timeout = _timeout()
        self._size: int | None = None
        self._copy: IO[bytes] | None = None
        self._copying = asyncio.Lock()
        self._pending: set[concurrent.futures.Future[list[bytes]]] = set()

    @property
    def size(self) -> int:
        if self._size is None:
            self.read(0, 1)
        return self._size or 0

    def read(self, start: int, stop: int) -> bytes:
        """The bytes from ``start`` to ``stop``, or to the end of the file if that comes first."""
        return sync(self._system.loop, self._read, start, stop)

    def submit(self, ranges: Sequence[tuple[int, int]]) -> concurrent.futures.Future[list[bytes]]:
        """Begin to `read` several ranges at once."""
        future = asyncio.run_coroutine_threadsafe(self._read_all(ranges), self._system.loop)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    def close(self) -> None:
        for future in self._pending.copy():
            future.cancel()
        if self._copy is not None:
            self._copy.close()

    async def _read_all(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._read(start, stop)) for start, stop in ranges]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [task.result() for task in tasks]

    async def _read(self, start: int, stop: int) -> bytes:
        parts = []
        # A server may send less than the range that it was asked for.
        while start < stop and (self._size is None or start < self._size):
            request = functools.partial(self._read_part, start, stop)
            parts.append(await _retried(self._url, request, alive=self._size is not None))
            start += len(parts[-1])
        return b"".join(parts)

    async def _read_part(self, start: int, stop: int) -> bytes:
        if self._copy is None:
            async with self._get(Range=f"bytes={start}-{stop - 1}") as response:
                stated = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
                if response.status == HTTPStatus.OK and not stated:
                    await self._download(response)
                elif stated and int(stated[1]) == start and (part := await response.read()):
                    self._learn_size(int(stated[2]))
                    return part[: stop - start]
        if self._copy is None:  # the answer was neither the range nor the whole file
            async with self._get() as response:
                await self._download(response)
        assert self._copy is not None
        self._copy.seek(start)
        return self._copy.read(stop - start)

    @contextlib.asynccontextmanager
    async def _get(self, **headers: str) -> AsyncIterator[aiohttp.ClientResponse]:
        options = self._system.kwargs | {"timeout": self._timeout}
        # A range of a compressed transfer would count other bytes than the file's.
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"} | headers
        session = await self._system.set_session()
        async with session.get(self._system.encode_url(self._url), **options) as response:
            if response.status == HTTPStatus.NOT_FOUND:
                raise FileNotFoundError(self._url)
            if not (headers and response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
                response.raise_for_status()
            yield response

    async def _download(self, response: aiohttp.ClientResponse) -> None:
        async with self._copying:
            if self._copy is not None:
                return
            with contextlib.ExitStack() as unless_complete:
                copy = unless_complete.enter_context(tempfile.TemporaryFile())
                async for block in response.content.iter_chunked(BLOCK_BYTES):
                    copy.write(block)
                self._learn_size(copy.tell())
                unless_complete.pop_all()
            self._copy = copy

    def _learn_size(self, size: int) -> None:
        if self._size not in (None, size):
            raise InputError(
                f"{self._url}: changed while being read. Run again once it is written."
            )
        self._size = size


class HttpSource(uproot.source.chunk.Source):
    """uproot's ``handler`` for a URL."""

    def __init__(self, file_path: str, **options: Any) -> None:
        super().__init__()
        self._file_path = file_path
        self._file = _RemoteFile(file_path)
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed = True
        self._file.close()

    @property
    def closed(self) -> bool:
        return self._closed

    @property
    def num_bytes(self) -> int:
        return self._file.size

    def chunk(self, start: int, stop: int) -> Any:
        content = uproot.source.futures.TrivialFuture(self._file.read(start, stop))
        return uproot.source.chunk.Chunk(self, start, stop, content)

    def chunks(self, ranges: list[tuple[int, int]], notifications: Any, **options: Any) -> Any:
        return coalesce_requests(ranges, self._file.submit, self, notifications)


class _Stream(io.RawIOBase):
    def __init__(self, file: _RemoteFile) -> None:
        self._file = file
        self._size = file.size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        content = self._file.read(self._position, self._position + len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def readall(self) -> bytes:
        return self.read(max(self._size - self._position, 0)) or b""


@contextlib.contextmanager
def stream(url: str) -> Iterator[IO[bytes]]:
    """The file at ``url``, open for reading.

    Parameters
    ----------
    url
        An HTTP or HTTPS address.
    """
    with (
        contextlib.closing(_RemoteFile(url)) as file,
        io.BufferedReader(_Stream(file), BLOCK_BYTES) as buffered,
    ):
        yield buffered
