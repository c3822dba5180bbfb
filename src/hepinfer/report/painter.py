"""Draws a result's plots as SVG and PDF, in a second process while the questions go on.

Loading matplotlib and drawing take about as long as a small analysis. A plain subprocess needs no
``__main__`` guard in the user's script, and ends by itself when its pipe closes.
"""

from __future__ import annotations

import contextlib
import gc
import io
import pickle
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hepinfer.report.plots import Drawing
    from hepinfer.results.base import Result


@dataclass(frozen=True)
class Picture:
    """One drawn plot. Its size is in inches."""

    name: str
    caption: str
    svg: bytes
    pdf: bytes
    width: float
    height: float


@dataclass(frozen=True)
class Pictures:
    """A result's plots in the report, the names of its others, and any that failed."""

    drawn: list[Picture] = field(default_factory=list)
    extra: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def paint(result: Result) -> Pictures:
    """Draw here and now.

    Parameters
    ----------
    result
        The result whose plots are wanted.
    """
    from hepinfer.report.plots import drawings

    found = Pictures()
    for drawing in drawings(result):
        if drawing.extra:
            found.extra.append(drawing.name)
            continue
        try:
            found.drawn.append(_picture(result, drawing))
        except Exception as error:  # the numbers matter more than any picture of them
            found.problems.append(f"The plot {drawing.name!r} could not be drawn: {error}")
    return found


def _picture(result: Result, drawing: Drawing) -> Picture:
    from hepinfer.report.plots import render
    from hepinfer.report.plots.canvas import styled

    svg = io.BytesIO()
    pdf = io.BytesIO()
    with styled():
        figure = render(result, drawing)
        # Without dates, the same numbers give the same files.
        figure.savefig(svg, format="svg", metadata={"Date": None})
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    width, height = figure.get_size_inches()
    return Picture(drawing.name, drawing.caption, svg.getvalue(), pdf.getvalue(), width, height)


class Painter:
    """Paints results as they arrive. Whatever the other process fails at is painted here."""

    def __init__(self, *, ahead: bool = False) -> None:
        self._jobs: dict[int, Future[Pictures]] = {}
        self._courier = ThreadPoolExecutor(1)
        self._process: subprocess.Popen[bytes] | None = None
        if ahead:
            with contextlib.suppress(OSError):
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", f"import {__name__} as painter; painter.serve()"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )

    def begin(self, result: Result) -> None:
        """Start on a result, if there is a process for it.

        Parameters
        ----------
        result
            A result that `finish` will be asked for.
        """
        if self._process is not None:
            self._jobs[id(result)] = self._courier.submit(self._ask, result)

    def finish(self, result: Result) -> Pictures:
        """The result's pictures.

        Parameters
        ----------
        result
            Any result. One that was not begun is painted now.
        """
        job = self._jobs.get(id(result))
        return paint(result) if job is None or job.exception() else job.result()

    def close(self) -> None:
        """End the other process."""
        if self._process is not None:
            self._process.kill()
            self._courier.shutdown(cancel_futures=True)
            with contextlib.suppress(OSError), self._process:  # closes the pipes, and waits
                pass

    def _ask(self, result: Result) -> Pictures:
        assert self._process and self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(pickle.dumps(result))
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except Exception:
            self._process.kill()  # its next reply could belong to this request
            raise


def serve() -> None:
    """The other process: results come in on standard input, and pictures go out."""
    replies = sys.stdout.buffer
    sys.stdout = sys.stderr
    import hepinfer.report.plots  # noqa: F401 (loads while the first question is answered)

    gc.freeze()  # collections would search all of matplotlib, many times
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        replies.write(pickle.dumps(paint(pickle.load(sys.stdin.buffer))))
        replies.flush()
