"""``--plot FILE``: a result's figures in a file."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from hepinfer.errors import InputError
from hepinfer.files import atomic, check_writable

if TYPE_CHECKING:
    from hepinfer.results.base import Result

SUFFIXES = (".pdf", ".png", ".svg")
_DOTS_PER_INCH = 150  # sharp on a slide


def check_plot(path: str) -> None:
    """Refuse, before the work, a file that no figure can be written to.

    Parameters
    ----------
    path
        The file to write.
    """
    if Path(path).suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: is no name for a plot. End it in {', '.join(SUFFIXES)}.")
    check_writable(path)


def save_plot(result: Result, path: str) -> None:
    """Write a result's main figure, or into a PDF all those that its report would show.

    Parameters
    ----------
    result, path
        The answer, and the file to write or replace.
    """
    from matplotlib.backends.backend_pdf import PdfPages

    from hepinfer.report.plots import drawings, render
    from hepinfer.report.plots.canvas import styled

    first = result.plot()
    with styled(), atomic(path) as temporary:
        if temporary.suffix.lower() != ".pdf":
            first.savefig(temporary, dpi=_DOTS_PER_INCH)
            return
        with PdfPages(temporary, metadata={"CreationDate": None}) as pages:
            pages.savefig(first)
            for drawing in list(drawings(result))[1:]:
                if not drawing.extra:
                    pages.savefig(render(result, drawing))
