"""The decorator for numba kernels, which compile once per installation."""

from __future__ import annotations

import functools
import sys
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import is_jitted, register_jitable

from hepinfer.numerics import numba_internals
from hepinfer.runtime import clock

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    # Sums may be reordered so that they vectorise. Infinities and NaN keep their meaning.
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    # A call that is not inlined goes to the copy that was loaded first, which may round otherwise.
    "forceinline": True,
    "no_cfunc_wrapper": True,  # nothing is called through a C pointer
}
_STAMP = "hepinfer_stamp"
_COMPILING = "hepinfer: compiling kernels, once per installation (about half a minute)..."


def kernel(function: Function) -> Function:
    """Compile ``function`` with numba on first use, cached on disk and free of the GIL.

    Parameters
    ----------
    function
        A module-level function of numbers, arrays and named tuples of those.
    """
    stamp = _stamp(function)
    function.__qualname__ += f"_{stamp:08x}"
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    numba_internals.load_quickly(compiled, function)
    setattr(compiled, _STAMP, stamp)
    return cast(Function, compiled)


def inner(function: Function) -> Function:
    """Make ``function`` usable by kernels. It must neither allocate nor return an array.

    It is then spared reference counting, which dominates short loops over tuples of arrays.

    Parameters
    ----------
    function
        A module-level function. Python can still call it, uncompiled.
    """
    return _part(function, **numba_internals.without_reference_counts())


def allocating(function: Function) -> Function:
    """Like `inner`, for a function that makes arrays. Unlike a `kernel`, it is not cached.

    Parameters
    ----------
    function
        A module-level function. Python can still call it, uncompiled.
    """
    return _part(function)


def _part(function: Function, **options: Any) -> Function:
    setattr(function, _STAMP, _stamp(function))
    options |= _OPTIONS | numba_internals.optimised_once()
    return cast(Function, register_jitable(**options)(function))


def _stamp(function: Callable[..., Any]) -> int:
    """A checksum of the function's file, of the compiled code that it imports, and of this file.

    numba notices changes only in a kernel's own file, so this goes into its cached name.
    """
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    visible = [*function.__globals__.values(), *enclosed]
    imported = {vars(value)[_STAMP] for value in visible if _ours(value)}
    stamp = _checksum(function.__code__.co_filename)
    for other in [_checksum(__file__), *sorted(imported)]:
        stamp = zlib.crc32(other.to_bytes(4), stamp)
    return stamp


def _ours(value: Any) -> bool:
    is_function = is_jitted(value) or isinstance(value, types.FunctionType)
    return is_function and hasattr(value, _STAMP)


@functools.cache
def _checksum(filename: str) -> int:
    return zlib.crc32(Path(filename).read_bytes())


@functools.cache
def _announce_once() -> None:
    print(_COMPILING, file=sys.stderr)


def _announce(compilation: dict[str, Any]) -> None:
    """Explain the pause when a kernel is not in the cache."""
    if _ours(compilation["dispatcher"]):
        _announce_once()


numba_internals.listen("numba:compile", _announce, lambda: None)
# Loading and compiling kernels is kept out of the time that a result reports.
numba_internals.listen("numba:compiler_lock", lambda _: clock.pause(), clock.resume)


@inner
def copy(source: Any, target: Any) -> None:
    """Fill ``target`` from ``source``. Slice assignment would take seconds longer to compile.

    Parameters
    ----------
    source, target
        One-dimensional arrays. The source is at least as long.
    """
    for i in range(len(target)):
        target[i] = source[i]


@inner
def span(start: Any, item: Any) -> range:
    """The range from ``start[item]`` to the next. Unsigned indices need no check for negatives.

    Parameters
    ----------
    start
        Where each item's entries begin in a flat array, and then that array's length.
    item
        The item's number.
    """
    return range(np.uint64(start[item]), np.uint64(start[item + 1]))
