"""Every use of numba beyond its documented interface. Each saves time, and none is needed.

A piece that cannot be set up, or that raises, is left out. The two shortcuts whose failure would
not be an exception are taken only with releases of numba that the tests have passed on.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np

from hepinfer.files import atomic

NEWEST_TESTED_NUMBA = (0, 68)  # raise it once the tests pass on a newer release
_RELEASE = tuple(int(number) for number in re.findall(r"\d+", numba.__version__)[:2])
_TESTED = _RELEASE <= NEWEST_TESTED_NUMBA
_TOOLCHAIN = (numba.__version__, llvmlite.__version__, np.__version__, sys.implementation.cache_tag)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def load_quickly(compiled: Any, function: Callable[..., Any]) -> None:
    """Give ``compiled``, the dispatcher of ``function``, a cache on disk if it can have one.

    Parameters
    ----------
    compiled
        What `numba.njit` returned.
    function
        The Python function, whose file and line name the cache's entries.
    """
    with contextlib.suppress(Exception):  # also if there is nowhere to write
        compiled._cache = _cache_class()(function)
    with contextlib.suppress(AttributeError):
        # Kernels take only numbers and arrays, so other packages' extensions need not load.
        compiled._compilation_chain_init_hook = lambda: None


class _Entries:
    """A kernel's machine code, in one file for each signature, processor and toolchain.

    numba's own store has an index that points to numbered files. A failed write, or two machines
    writing at once, leaves it pointing to the wrong code for good. Here a file is named after its
    key, holds that key and a checksum, and is written in one step.
    """

    def __init__(self, folder: str, function: Callable[..., Any]) -> None:
        self._folder = Path(folder)
        code = function.__code__
        self._stem = f"{Path(code.co_filename).stem}.{function.__qualname__}-{code.co_firstlineno}"

    def load(self, key: Any) -> Any:
        """What was saved under ``key``, or ``None`` if it is absent or damaged."""
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        checksum = content[:_CHECKSUM_BYTES]
        entry = content[_CHECKSUM_BYTES:]
        if hashlib.sha256(entry).digest() != checksum:
            return None
        toolchain, saved_key, code = pickle.loads(entry)
        return code if toolchain == _TOOLCHAIN and saved_key == key else None

    def save(self, key: Any, code: Any) -> None:
        """Store ``code`` under ``key``, in place of whatever was there."""
        from numba.core.serialize import dumps

        entry = dumps((_TOOLCHAIN, key, code))
        with atomic(self._path(key)) as temporary:
            temporary.write_bytes(hashlib.sha256(entry).digest() + entry)

    def _path(self, key: Any) -> Path:
        digest = hashlib.sha256(repr((_TOOLCHAIN, key)).encode()).hexdigest()
        return self._folder / f"{self._stem}.{digest[:16]}.nbc"


@functools.cache
def _cache_class() -> type:
    from numba.core.caching import FunctionCache

    class Cache(FunctionCache):
        """numba's cache, in which any failure is a miss, so that the kernel is compiled again."""

        def __init__(self, function: Callable[..., Any]) -> None:
            super().__init__(function)
            self._cache_file: Any = _Entries(self.cache_path, function)

        def load_overload(self, *arguments: Any, **keywords: Any) -> Any:
            if _TESTED:
                with contextlib.suppress(Exception):
                    return self._load_without_compiler(*arguments, **keywords)
            with contextlib.suppress(Exception):
                return super().load_overload(*arguments, **keywords)
            return None

        def save_overload(self, *arguments: Any, **keywords: Any) -> None:
            with contextlib.suppress(Exception):
                super().save_overload(*arguments, **keywords)

        def _load_without_compiler(self, sig: Any, target_context: Any) -> Any:
            """Skip the compiler's imports, which take a third of a short run.

            Kernels must therefore hash nothing: hashing is linked in only with the compiler.
            """
            from numba.core.runtime import rtsys

            rtsys.initialize(target_context)
            saved = self._cache_file.load(self._index_key(sig, target_context.codegen()))
            return saved and _rebuilt(functools.partial(self._impl.rebuild, target_context), saved)

    return Cache


def _rebuilt(rebuild: Callable[[Any], Any], saved: Any) -> Any:
    """A cached kernel, whose bitcode is parsed only if another kernel is compiled around it.

    Otherwise numba uses the bitcode just to see that the entry point exists, which a stub shows.
    """
    (name, kind, (machine_code, bitcode)), description, *rest = saved
    entry = f'define void @"{description.llvm_cpython_wrapper_name}"() {{ ret void }}'
    stub = llvmlite.binding.parse_assembly(entry).as_bitcode()
    compiled = rebuild(((name, kind, (machine_code, stub)), description, *rest))
    parsed = functools.cache(lambda: llvmlite.binding.parse_bitcode(bitcode))
    compiled.library._get_module_for_linking = parsed
    return compiled


@functools.cache
def without_reference_counts() -> dict[str, Any]:
    """The options of `numba.njit` that spare a function reference counting."""
    with contextlib.suppress(ImportError):
        from numba.core.cpu import CPUTargetOptions

        if hasattr(CPUTargetOptions, "_nrt"):
            return {"_nrt": False}
    return {}


@functools.cache
def optimised_once() -> dict[str, Any]:
    """The options of `numba.njit` that leave a function to be optimised within its kernel.

    numba would do it again for each caller on the way, and make machine code each time, which
    takes half as long again to compile.
    """
    try:
        from numba.core.compiler import Compiler
    except ImportError:
        return {}
    leading = list(inspect.signature(Compiler).parameters)[:3]
    if not _TESTED or leading != ["typingctx", "targetctx", "library"]:
        return {}

    class Part(Compiler):
        def __init__(self, typingctx: Any, targetctx: Any, library: Any, *rest: Any) -> None:
            with contextlib.suppress(Exception):
                library = targetctx.codegen().create_library("part")
                library._optimize_final_module = lambda: None
                library._finalize_final_module = functools.partial(_finish_without_code, library)
            super().__init__(typingctx, targetctx, library, *rest)

    return {"pipeline_class": Part}


def _finish_without_code(library: Any) -> None:
    """A part only runs within its kernel, so the engine gets just the variables that numba sets."""
    whole = library._final_module
    with contextlib.suppress(Exception):
        variables = [str(each) for each in whole.global_variables if "NumbaEnv" in each.name]
        if variables:
            library._final_module = llvmlite.binding.parse_assembly("\n".join(variables))
    type(library)._finalize_final_module(library)
    library._final_module = whole


def listen(kind: str, start: Callable[[Any], None], end: Callable[[], None]) -> None:
    """Call ``start(details)`` and ``end()`` around each of numba's events of this ``kind``.

    Parameters
    ----------
    kind
        The event's name, such as ``numba:compile``.
    start, end
        The callbacks. An exception in ``start`` is ignored.
    """
    with contextlib.suppress(Exception):
        from numba.core import event

        class Listener(event.Listener):
            def on_start(self, happening: Any) -> None:
                with contextlib.suppress(Exception):
                    start(happening.data)

            def on_end(self, happening: Any) -> None:
                end()

        event.register(kind, Listener())
