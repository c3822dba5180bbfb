"""The decorator for numba kernels, which compile once per installation."""

from __future__ import annotations

import functools
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered so that they vectorise. Infinities and NaN keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz"}
_STAMP = "hepinfer_stamp"


def kernel(function: Function) -> Function:
    """Compile ``function`` with numba on first use, cached on disk and free of the GIL."""
    # numba notices changes only in a kernel's own file, not in the kernels it imports. Their
    # sources go into the name under which this one is cached.
    stamps = {getattr(value, _STAMP) for value in function.__globals__.values() if _ours(value)}
    stamp = _checksum(function.__code__.co_filename)
    for imported in sorted(stamps):
        stamp = zlib.crc32(imported.to_bytes(4), stamp)
    function.__qualname__ += f"_{stamp:08x}"
    jit = functools.partial(numba.njit, nogil=True, error_model="numpy", fastmath=_FAST_MATH)
    try:
        compiled = jit(cache=True)(function)
    except RuntimeError:  # nowhere writable to cache
        compiled = jit()(function)
    setattr(compiled, _STAMP, stamp)
    return cast(Function, compiled)


def _ours(value: object) -> bool:
    return isinstance(value, numba.core.dispatcher.Dispatcher) and hasattr(value, _STAMP)


@functools.cache
def _checksum(filename: str) -> int:
    return zlib.crc32(Path(filename).read_bytes())


class _Announcer(event.Listener):
    """Explains the pause when a kernel is not in the cache."""

    announced = False

    def on_start(self, compilation: event.Event) -> None:
        if not self.announced and _ours(compilation.data["dispatcher"]):
            self.announced = True
            print("hepinfer: compiling kernels, once per installation...", file=sys.stderr)

    def on_end(self, compilation: event.Event) -> None:
        """Nothing to say."""


event.register("numba:compile", _Announcer())


@kernel
def copy(source: Any, target: Any) -> None:
    """Fill ``target`` from ``source``. Slice assignment would take seconds longer to compile."""
    for i in range(len(target)):
        target[i] = source[i]
