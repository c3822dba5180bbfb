"""Temporary changes to settings of the whole process, safe in several threads at once.

Saving a setting and restoring it later is not enough: a second thread would save the first one's
change, and restore that.
"""

from __future__ import annotations

import contextlib
import functools
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_blas_lock = threading.Lock()
_blas_users = 0
_shared_limit: Any = None


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread until the last of any overlapping blocks has ended.

    Some libraries have one limit for the process, and others one for each thread. The first kind
    is set and restored from a passing thread, which does not touch the second kind. That also
    suits threadpoolctl, which lets only one living thread change OpenBLAS's limit.
    """
    global _blas_users, _shared_limit
    pools = _thread_pools()
    own_limit = contextlib.ExitStack()
    with _blas_lock:
        if not _blas_users:
            _shared_limit = _in_passing_thread(lambda: pools.limit(limits=1))
        own_limit.enter_context(pools.limit(limits=1))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            own_limit.close()
            if not _blas_users:
                _in_passing_thread(_shared_limit.restore_original_limits)


def _in_passing_thread(function: Callable[[], Any]) -> Any:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@functools.cache
def _thread_pools() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


@contextlib.contextmanager
def ignoring_warnings(*, message: str = "", module: str = "") -> Iterator[None]:
    """Add one warnings filter for the block, and afterwards remove only that.

    Parameters
    ----------
    message, module
        Regular expressions for the start of a warning's text, and of its module's name.
    """
    entry = ("ignore", re.compile(message), Warning, re.compile(module), 0)
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # the filters were reset meanwhile
            filters.remove(entry)
