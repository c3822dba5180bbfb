"""A bar on the terminal, once work has taken long enough to need one."""

from __future__ import annotations

import contextlib
import sys
import time
from typing import Any

QUIET_SECONDS = 1.5  # the bar of shorter work would only flicker


class ProgressBar(contextlib.ExitStack):
    """A context manager, whose exit clears the bar.

    Parameters
    ----------
    label
        What the work is called.
    """

    def __init__(self, label: str) -> None:
        super().__init__()
        self._label = label
        self._began = time.monotonic()
        self._bar: Any = None

    def show(self, done: float, total: float) -> None:
        """Say how far the work is. Call it from one thread at a time.

        Parameters
        ----------
        done, total
            The finished work and all of it, in any one unit.
        """
        slow = time.monotonic() - self._began > QUIET_SECONDS
        if self._bar is None and slow and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import Progress

            self._bar = self.enter_context(Progress(console=Console(stderr=True), transient=True))
            self._bar.add_task(self._label)
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=done, total=total)
