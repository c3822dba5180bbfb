"""A clock that stands still while code is being imported, loaded or compiled."""

from __future__ import annotations

import threading
import time

_lock = threading.Lock()
_pauses = 0  # how many are under way, in all threads
_paused_at = 0.0
_lost = 0.0  # the seconds spent in pauses that have ended


def now() -> float:
    """Seconds from an arbitrary origin."""
    with _lock:
        return (_paused_at if _pauses else time.perf_counter()) - _lost


def pause() -> None:
    """Stop the clock until the matching `resume`."""
    global _pauses, _paused_at
    with _lock:
        if not _pauses:
            _paused_at = time.perf_counter()
        _pauses += 1


def resume() -> None:
    """End one `pause`."""
    global _pauses, _lost
    with _lock:
        _pauses -= 1
        if not _pauses:
            _lost += time.perf_counter() - _paused_at
